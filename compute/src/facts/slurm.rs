//! What Slurm has given to the job that this process is in. Many clusters only count it, and set
//! no affinity or cgroup to enforce it.

#[derive(Debug, Default, PartialEq)]
pub(super) struct Allocation {
    pub cores: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
}

impl Allocation {
    pub fn here() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        // A job that asks for no memory, as `--mem=0`, has all of the node's.
        let number = |name| variable(name)?.parse::<u32>().ok().filter(|number| *number > 0);
        // `srun` may start several hosts on one node, which then share what that has.
        let hosts = tasks_on_node(&variable).unwrap_or(1);
        let share = |name| number(name).map(|whole| (whole / hosts).max(1));
        let cores = number("SLURM_CPUS_PER_TASK").or_else(|| share("SLURM_CPUS_ON_NODE"));
        let by_core = || number("SLURM_MEM_PER_CPU")?.checked_mul(cores?);
        let mib = share("SLURM_MEM_PER_NODE").or_else(by_core);
        Self { cores, memory: mib.map(|mib| u64::from(mib) << 20) }
    }
}

/// Slurm writes the counts of four nodes as `2(x3),1`.
fn tasks_on_node(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    let mut node: u32 = variable("SLURM_NODEID")?.parse().ok()?;
    for run in variable("SLURM_STEP_TASKS_PER_NODE")?.split(',') {
        let (tasks, nodes) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok().filter(|tasks| *tasks > 0),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> (Option<u32>, Option<u64>) {
        let find = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| name == format!("SLURM_{}", pair.0)).map(|pair| pair.1.into())
        };
        let Allocation { cores, memory } = Allocation::read(find);
        (cores, memory.map(|bytes| bytes >> 20))
    }

    #[test]
    fn each_way_of_asking_for_cores_and_memory_is_read() {
        assert_eq!(read(""), (None, None));
        assert_eq!(read("CPUS_ON_NODE=8 MEM_PER_NODE=500"), (Some(8), Some(500)));
        assert_eq!(read("CPUS_ON_NODE=8 CPUS_PER_TASK=2 MEM_PER_CPU=100"), (Some(2), Some(200)));
        assert_eq!(read("CPUS_ON_NODE=64 MEM_PER_NODE=0"), (Some(64), None));
    }

    #[test]
    fn the_hosts_of_one_step_share_their_node() {
        let step = "CPUS_ON_NODE=8 MEM_PER_NODE=800 STEP_TASKS_PER_NODE=4(x2),1,16";
        let on = |node| read(&format!("{step} NODEID={node}"));
        assert_eq!(on(1), (Some(2), Some(200)));
        assert_eq!(on(2), (Some(8), Some(800)));
        assert_eq!(on(3), (Some(1), Some(50)));
    }
}
