//! The seeded grids and the jobs that both the simulation and the LAN run.

use fastrand::Rng;
use jinni::placement::Profile;

/// How many hosts the paper has.
pub const HOSTS: usize = 8;
/// How many tasks its jobs have.
pub const JOBS: [usize; 3] = [20, 60, 100];
/// The speed of the fastest host that a grid can have.
pub const TOP_SPEED: f64 = 1000.0;
/// The fastest host that a grid can have over the slowest, and the widest link over the narrowest.
const SPEED_RANGE: f64 = 4.0;
const LINK_RANGE: f64 = 10.0;
pub const SLOWDOWN: f64 = 0.25;
/// How far a measured speed or bandwidth may be from the truth.
const ERROR: f64 = 0.1;

/// A host with one slot.
#[derive(Clone, Debug)]
pub struct Host {
    pub speed: f64,
    /// Of its own link, in each direction.
    pub mbit: f64,
    /// What the scheduler is told.
    pub measured: Profile,
}

/// A sender, its hosts, and a job of equal tasks.
#[derive(Clone, Debug)]
pub struct World {
    pub seed: u64,
    /// In each direction. All tasks and results share it.
    pub sender_mbit: f64,
    pub hosts: Vec<Host>,
    pub tasks: usize,
    /// Of a task, and of its result.
    pub bytes: usize,
    /// A task's time at the top speed.
    pub seconds: f64,
    /// When the first host drops to [`SLOWDOWN`] of its speed.
    pub slows_at: Option<f64>,
}

/// What limits a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    Compute,
    Mixed,
    Transfer,
}

impl Load {
    pub const ALL: [Self; 3] = [Self::Compute, Self::Mixed, Self::Transfer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute-bound",
            Self::Mixed => "mixed",
            Self::Transfer => "transfer-bound",
        }
    }

    /// A task's time at the top speed, over its time on the sender's link.
    pub fn ratio(self) -> f64 {
        match self {
            Self::Compute => 64.0,
            Self::Mixed => 8.0,
            Self::Transfer => 1.0,
        }
    }
}

impl World {
    /// A sender on 100 Mbit/s, and tasks of 400 kB.
    pub fn seeded(seed: u64, load: Load, tasks: usize) -> Self {
        let (mut rng, sender_mbit, bytes) = (Rng::with_seed(seed), 100.0, 400_000);
        let host = |number| {
            let speed = TOP_SPEED / SPEED_RANGE.powf(rng.f64());
            let mbit = sender_mbit / LINK_RANGE.powf(rng.f64());
            let mut measure = |truth: f64| truth * (1.0 + ERROR * (2.0 * rng.f64() - 1.0));
            let measured = Profile {
                name: format!("h{number}"),
                slots: 1,
                speed: measure(speed),
                bandwidth_mbit: measure(mbit),
            };
            Host { speed, mbit, measured }
        };
        let hosts = (1..=HOSTS).map(host).collect();
        let mut world =
            Self { seed, sender_mbit, hosts, tasks, bytes, seconds: 0.0, slows_at: None };
        world.seconds = load.ratio() * world.transfer(sender_mbit);
        world
    }

    pub fn with_hosts(mut self, count: usize) -> Self {
        self.hosts.truncate(count);
        self
    }

    /// Every link is as wide as the sender's, as on a wired office network.
    pub fn with_equal_links(mut self) -> Self {
        for host in &mut self.hosts {
            host.measured.bandwidth_mbit *= self.sender_mbit / host.mbit;
            host.mbit = self.sender_mbit;
        }
        self
    }

    /// The first host slows half-way through a job that would have taken this long.
    pub fn slowed_amid(&self, seconds: f64) -> Self {
        Self { slows_at: Some(seconds / 2.0), ..self.clone() }
    }

    /// The time for a task, or a result, alone on a link.
    pub fn transfer(&self, mbit: f64) -> f64 {
        self.bytes as f64 * 8e-6 / mbit.min(self.sender_mbit)
    }

    pub fn compute(&self, host: &Host) -> f64 {
        self.seconds * TOP_SPEED / host.speed
    }

    /// No schedule is quicker than this, even one that knows every true speed, and when a host
    /// will slow.
    ///
    /// Two things must hold at the end. The hosts, each with its link to itself and its three
    /// stages overlapped, can have answered all the tasks. And for every `k`, they can have
    /// answered the tasks from the `k`th to arrive onwards, none of which is whole on a host before
    /// `k` tasks have crossed the sender's link.
    pub fn lower_bound(&self) -> f64 {
        let is_possible = |end: f64| {
            let answers = |arrival: &dyn Fn(f64) -> f64| -> f64 {
                let count = |(number, host): (usize, &Host)| {
                    let (link, compute) = (self.transfer(host.mbit), self.compute(host));
                    let spare = end - (arrival(link) + compute + link);
                    let slows_at = self.slows_at.filter(|_| number == 0).unwrap_or(end);
                    let slowed = (end - link - slows_at.max(arrival(link))).max(0.0);
                    let by_work = (spare - (1.0 - SLOWDOWN) * slowed) / compute;
                    ((spare / link).min(by_work) + 1.0).floor().max(0.0)
                };
                self.hosts.iter().enumerate().map(count).sum()
            };
            (1..=self.tasks).all(|k| {
                let crossed = k as f64 * self.transfer(self.sender_mbit);
                answers(&|link| link.max(crossed)) >= (self.tasks - k + 1) as f64
            })
        };
        let (mut low, mut high) = (0.0, 1e6);
        while high - low > 1e-6 {
            let middle = f64::midpoint(low, high);
            *(if is_possible(middle) { &mut high } else { &mut low }) = middle;
        }
        low
    }
}
