//! What a lane's policy means, to brokers and hosts alike.

use std::time::Duration;

use crate::{Attributes, Pace, Value, limits::LANE_CREDIT_TASKS, v1::Policy};

/// Amounts of resources cross the wire in thousandths, so that their sums are exact.
const PARTS: f64 = 1000.0;
/// A broker holds only this much work for each slot of a lane whose tasks, if it is lost, must wait
/// for a fence or fail.
const GUARDED_WORK: Duration = Duration::from_millis(50);
const SHORTEST_GUARDED_TASK: Duration = Duration::from_micros(10);

/// An amount of a resource, as [`Policy::resources`] has it.
pub fn amount(units: f64) -> u64 {
    (units * PARTS).round() as u64
}

/// How much of a resource a host with these attributes has.
pub fn capacity(attributes: &Attributes, resource: &str) -> u64 {
    attributes.get(resource).and_then(Value::as_number).map_or(0, amount)
}

/// Which lane goes first: the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(bool, i32, u32);

impl Rank {
    /// Whether its tasks wait for no others, not even their equals.
    pub fn starts_at_once(self) -> bool {
        self.0
    }

    /// The same, less the depth, which means nothing between one job and another.
    pub fn between_jobs(self) -> Self {
        Self(self.0, self.1, 0)
    }
}

impl Policy {
    /// Deeper tasks go first, so that recursion neither deadlocks nor grows breadth-first.
    pub fn rank(&self) -> Rank {
        Rank(self.start_at_once, self.priority, self.depth)
    }

    /// Takes away what would put a guest's tasks ahead of others'.
    pub fn restrain_guest(&mut self) {
        (self.priority, self.start_at_once) = (self.priority.min(0), false);
    }

    /// How many slots one task takes up, on a host that has this many.
    pub fn width(&self, slots: usize) -> usize {
        (if self.whole_host { slots } else { self.cores as usize }).max(1)
    }

    /// The most tasks that may run at once on one host.
    pub fn most_per_host(&self) -> usize {
        if self.per_host == 0 { usize::MAX } else { self.per_host as usize }
    }

    /// Whether a task must be known to have ended before it is started again.
    pub fn is_fenced(&self) -> bool {
        self.command && !self.at_most_once
    }

    /// Whether a task that may be running somewhere must not simply be started again.
    pub fn is_guarded(&self) -> bool {
        self.command || self.at_most_once
    }

    /// How many tasks may be with a broker that could be lost, on a grid with this many slots.
    pub fn window(&self, pace: Pace, slots: usize) -> usize {
        if !self.is_guarded() || self.start_at_once {
            return LANE_CREDIT_TASKS;
        }
        let each = pace.within(SHORTEST_GUARDED_TASK, GUARDED_WORK);
        // A command's files come while the one before it runs.
        let depth = GUARDED_WORK.div_duration_f64(each) as usize + usize::from(!self.at_most_once);
        LANE_CREDIT_TASKS.min(slots.max(1) * depth)
    }

    /// Whether its tasks yield a resource to a task ahead of them that is waiting for it. Those
    /// whose ancestors hold some must not, since that is freed only once they have run.
    pub fn yields(&self, resource: &str) -> bool {
        self.resources.contains_key(resource) && !self.is_held_above(resource)
    }

    /// Whether an ancestor of its tasks holds some of a resource.
    pub fn is_held_above(&self, resource: &str) -> bool {
        self.ancestors.iter().any(|ancestor| ancestor.resources.contains_key(resource))
    }

    /// How long a host lets a task run. A command is timed by its runner, which keeps its output.
    pub fn timeout(&self) -> Option<Duration> {
        (self.timeout_nanos > 0 && !self.command).then(|| Duration::from_nanos(self.timeout_nanos))
    }

    /// Why a host with these slots and attributes could never run one of the tasks.
    pub fn shortfall(&self, slots: usize, attributes: &Attributes) -> Option<String> {
        let width = self.width(slots);
        if width > slots {
            return Some(format!("it has {slots} slots, and a task needs {width}"));
        }
        self.resources.iter().find_map(|(name, &needed)| {
            let has = capacity(attributes, name);
            let [has_units, units] = [has, needed].map(|it| it as f64 / PARTS);
            (has < needed).then(|| format!("it has {has_units} {name}, and a task needs {units}"))
        })
    }
}
