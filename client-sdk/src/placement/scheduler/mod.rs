//! Decides which host gets which task, and when. It has no sockets, and is given the time.

mod adaptive;
mod fixed;
mod outlook;
#[cfg(test)]
mod tests;
mod uplink;
mod worker;

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    ops::Range,
    time::Duration,
};

use self::{
    uplink::Uplink,
    worker::{Attempt, Demand, Worker},
};
use super::{HostReport, Placement, Policy, Profile, Report, division::sending_order};

/// How much a host may hold of tasks and their results, beyond one for each slot and one to
/// follow; and how much all hosts may.
const HOST_BYTES: f64 = (64 << 20) as f64;
const JOB_BYTES: f64 = (256 << 20) as f64;
/// Bounds the queue when tasks are too small for their bytes to.
const MAX_TASKS_PER_SLOT: usize = 4096;
/// A link is given its next task this many seconds before it is free, since timers are late.
const LEAD: f64 = 0.002;

/// A host's number: how many joined before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub usize);

/// One task on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The task's index.
    pub task: usize,
    /// Where it runs.
    pub host: HostId,
}

/// What a [`Scheduler`] wants done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make the task, send it, and call [`Scheduler::on_sent`].
    Send(Assignment),
    /// Drop the task, or kill it.
    Cancel(Assignment),
}

/// The decisions behind [`Grid::place`](crate::Grid::place), for simulations to drive as well.
///
/// Tell it what happens, and then carry out its [`plan`](Self::plan) in order, until that is
/// empty. Times count from any fixed moment.
#[derive(Debug)]
pub struct Scheduler {
    placement: Placement,
    seed: u64,
    may_repeat: bool,
    count: usize,
    fresh: Range<usize>,
    /// Tasks that hosts gave back. They go before fresh ones.
    returned: VecDeque<usize>,
    unfinished: usize,
    workers: Vec<Worker>,
    /// The hosts that take tasks, in sending order.
    order: Vec<usize>,
    demand: Demand,
    uplink: Uplink,
    /// Under a fixed policy: how many more tasks each host gets. `None` if that is to be decided.
    shares: Option<Vec<usize>>,
    actions: Vec<Action>,
    deadline: Option<f64>,
    moved: usize,
    rerun: usize,
}

impl Scheduler {
    /// For tasks numbered from 0 to `count`, and no hosts yet.
    pub fn new(count: usize, placement: Placement) -> Self {
        Self {
            placement,
            seed: placement.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            may_repeat: true,
            count,
            fresh: 0..count,
            returned: VecDeque::new(),
            unfinished: count,
            workers: Vec::new(),
            order: Vec::new(),
            demand: Demand::default(),
            uplink: Uplink::default(),
            shares: None,
            actions: Vec::new(),
            deadline: None,
            moved: 0,
            rerun: 0,
        }
    }

    /// No task is sent twice, unless it is [returned](Self::on_returned).
    pub fn at_most_once(self) -> Self {
        Self { may_repeat: false, ..self }
    }

    /// A host can take tasks. Under a fixed policy, the unsent ones are divided anew.
    pub fn on_host_joined(&mut self, profile: Profile) -> HostId {
        // What stands for any host of the broker's choice has no link of its own.
        if profile.bandwidth_mbit.is_finite() {
            self.uplink.at_least(profile.link_mbit());
        }
        self.workers.push(Worker::new(profile));
        self.reorder();
        HostId(self.workers.len() - 1)
    }

    /// A host gets no more tasks. Those that it holds must still finish or be returned.
    pub fn on_host_left(&mut self, host: HostId) {
        self.workers[host.0].has_left = true;
        self.reorder();
    }

    /// A task of this size has been handed to the network.
    pub fn on_sent(&mut self, sent: Assignment, bytes: usize, now: Duration) {
        let (worker, now) = (&mut self.workers[sent.host.0], now.as_secs_f64());
        self.demand.task_bytes.add(bytes as f64);
        worker.on_sent(sent.task, bytes as f64, now);
        if worker.is_slow_to_reach(&self.demand) {
            self.uplink.on_sent(sent, bytes, worker.link_mbit, now);
        }
    }

    /// A task is whole on its host. A client hears that only of tasks of over 256 KiB.
    pub fn on_delivered(&mut self, delivered: Assignment, now: Duration) {
        self.uplink.on_arrived(delivered, now.as_secs_f64());
        self.workers[delivered.host.0].on_delivered(delivered.task, now.as_secs_f64());
    }

    /// A host has said that a task runs. It says so up to 10 ms late, and need not at all.
    pub fn on_started(&mut self, started: Assignment, now: Duration) {
        self.uplink.on_arrived(started, now.as_secs_f64());
        self.workers[started.host.0].on_started(started.task, now.as_secs_f64());
    }

    /// A task has given up its slot, and its result is on its way. A client hears that only of
    /// results of over 256 KiB.
    pub fn on_computed(&mut self, Assignment { task, host }: Assignment, now: Duration) {
        if let Some(attempt) = self.workers[host.0].find(task) {
            attempt.ended = Some(now.as_secs_f64());
        }
    }

    /// A task has ended, with a result of this size or with an error. Returns whether this is the
    /// task's answer, which it is not if it crossed a cancellation, or is an error while another
    /// copy runs: the fault may be this host's, such as too little memory.
    pub fn on_finished(&mut self, done: Assignment, bytes: Option<usize>, now: Duration) -> bool {
        let (bytes, now) = (bytes.map(|bytes| bytes as f64), now.as_secs_f64());
        if bytes.is_none()
            && let Some(twin) = self.workers[done.host.0].find(done.task).and_then(|it| it.twin)
        {
            self.on_returned(done);
            self.workers[twin].find(done.task).into_iter().for_each(|other| other.is_last = true);
            return false;
        }
        let worker = &mut self.workers[done.host.0];
        let Some(attempt) = worker.on_finished(done.task, bytes, &mut self.demand, now) else {
            return false;
        };
        attempt.twin.inspect(|twin| self.cancel(done.task, *twin));
        self.unfinished -= 1;
        true
    }

    /// A host will not run a task after all.
    pub fn on_returned(&mut self, Assignment { task, host }: Assignment) {
        match self.workers[host.0].remove(task).map(|attempt| attempt.twin) {
            Some(Some(twin)) => {
                self.workers[twin].find(task).into_iter().for_each(|other| other.twin = None);
            }
            Some(None) => {
                self.returned.push_back(task);
                self.shares = None;
            }
            None => {}
        }
    }

    /// What to do now.
    pub fn plan(&mut self, now: Duration) -> Vec<Action> {
        self.deadline = None;
        match self.placement.policy {
            Policy::Adaptive => self.plan_adaptively(now.as_secs_f64()),
            _ => self.plan_by_shares(now.as_secs_f64()),
        }
        std::mem::take(&mut self.actions)
    }

    /// When to plan again, if nothing happens before.
    pub fn deadline(&self) -> Option<Duration> {
        self.deadline.map(duration)
    }

    /// How many tasks have no answer yet.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// What each host has done so far.
    pub fn report(&self) -> Report {
        let began = self.workers.iter().filter_map(|it| it.first_sent).fold(f64::MAX, f64::min);
        let describe = |worker: &Worker| HostReport {
            profile: worker.profile.clone(),
            tasks: worker.finished,
            share: worker.finished as f64 / self.count.max(1) as f64,
            predicted: duration(worker.predicted_end(&self.demand) - began),
            actual: duration(worker.last_finished - began),
            has_left: worker.has_left,
        };
        let hosts: Vec<_> = self.everyone().map(|host| describe(&self.workers[host])).collect();
        let elapsed = hosts.iter().map(|host| host.actual).max().unwrap_or_default();
        Report { placement: self.placement, hosts, moved: self.moved, rerun: self.rerun, elapsed }
    }

    /// Every host that ever joined, in sending order.
    fn everyone(&self) -> impl Iterator<Item = usize> + use<> {
        let profiles: Vec<_> = self.workers.iter().map(|it| it.profile.clone()).collect();
        sending_order(&profiles, self.placement.order, self.seed).into_iter()
    }

    fn reorder(&mut self) {
        self.order = self.everyone().filter(|host| !self.workers[*host].has_left).collect();
        self.shares = None;
    }

    fn unsent(&self) -> usize {
        self.returned.len() + self.fresh.len()
    }

    /// Whether memory allows a host one more task. The first task goes alone, to learn its size.
    fn has_memory(&self, host: usize) -> bool {
        let Some(bytes) = self.demand.bytes_held() else {
            return self.workers.iter().all(|worker| worker.attempts.is_empty());
        };
        let (held, slots) = (self.workers[host].attempts.len(), self.workers[host].slots());
        let allowance = HOST_BYTES.min(JOB_BYTES / self.order.len() as f64);
        held <= slots || (held + 1) as f64 * bytes <= allowance
    }

    fn send_next(&mut self, host: usize, now: f64) {
        if let Some(task) = self.returned.pop_front().or_else(|| self.fresh.next()) {
            self.send(Attempt::new(task, None, now), host);
        }
    }

    fn send(&mut self, attempt: Attempt, host: usize) {
        self.actions.push(Action::Send(Assignment { task: attempt.task, host: HostId(host) }));
        self.workers[host].add(attempt, &self.demand);
    }

    fn cancel(&mut self, task: usize, host: usize) {
        self.workers[host].remove(task);
        self.actions.push(Action::Cancel(Assignment { task, host: HostId(host) }));
    }

    fn wake_at(&mut self, time: f64) {
        self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(u32::MAX.into())).unwrap_or_default()
}
