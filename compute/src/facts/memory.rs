//! The memory that this process may use: the machine's, within any cgroup limit or Slurm job.

use sysinfo::{CGroupLimits, MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

pub(super) struct Memory {
    system: System,
    /// The cgroup's limit, if it is below the machine's memory.
    limit: Option<u64>,
    /// What Slurm has given the job.
    allotment: Option<u64>,
}

impl Memory {
    pub(super) fn new() -> Option<Self> {
        let mut system = System::new().ok()?;
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        // `System::cgroup_limits` sees only the root cgroup, and so misses systemd's and Slurm's.
        let this = [sysinfo::get_current_pid().ok()?];
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&this), false, nothing);
        let limit = cgroup(&system).map(|cgroup| cgroup.total_memory);
        let limit = limit.filter(|limit| *limit < system.total_memory());
        let allotment = super::slurm::Allocation::here().memory;
        (system.total_memory() > 0).then_some(Self { system, limit, allotment })
    }

    pub(super) fn total(&self) -> u64 {
        self.limit.unwrap_or(self.system.total_memory()).min(self.allotment.unwrap_or(u64::MAX))
    }

    /// What could be allocated now. File cache counts as free, since the kernel gives it up.
    pub(super) fn available(&mut self) -> u64 {
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let within_limit = self.limit.map_or(u64::MAX, |limit| {
            limit.saturating_sub(cgroup(&self.system).map_or(0, |cgroup| cgroup.rss))
        });
        self.system.available_memory().min(within_limit).min(self.total())
    }
}

fn cgroup(system: &System) -> Option<CGroupLimits> {
    system.process(sysinfo::get_current_pid().ok()?)?.cgroup_limits()
}
