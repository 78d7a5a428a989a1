//! What has really happened to each task, and the promises that this must keep.

use std::{collections::BTreeMap, fmt};

use super::workload::{LanePlan, TaskPlan};
use crate::{Error, FailureKind, client::Answer};

pub struct Ledger {
    pub lanes: Vec<LanePlan>,
    pub tasks: Vec<Task>,
    pub attempts: Vec<Attempt>,
    pub tally: Tally,
    pub is_traced: bool,
}

pub struct Task {
    pub plan: TaskPlan,
    attempts: Vec<usize>,
    pub is_answered: bool,
}

pub struct Attempt {
    pub task: u64,
    pub host: usize,
    is_running: bool,
    ending: Option<Ending>,
    /// Nothing has happened that would excuse giving it up.
    is_spared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    Failed,
    Killed,
}

/// How often things have happened, to show that the seeds reach them.
#[derive(Debug, Default, PartialEq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Ledger {
    pub fn new(lanes: Vec<LanePlan>, plans: Vec<TaskPlan>, is_traced: bool) -> Self {
        let task = |plan| Task { plan, attempts: Vec::new(), is_answered: false };
        let tasks = plans.into_iter().map(task).collect();
        Self { lanes, tasks, attempts: Vec::new(), tally: Tally::default(), is_traced }
    }

    pub fn trace(&self, text: fmt::Arguments) {
        if self.is_traced {
            println!("{:.400}", text.to_string());
        }
    }

    pub fn lane_of(&self, task: u64) -> &LanePlan {
        &self.lanes[self.tasks[task as usize].plan.lane]
    }

    pub fn begin(&mut self, task: u64, host: usize) -> usize {
        let (attempt, policy) = (self.attempts.len(), &self.lane_of(task).policy);
        self.trace(format_args!("    n{host} starts task {task} as attempt {attempt}"));
        for earlier in self.attempts_at(task) {
            assert!(!policy.at_most_once, "an at-most-once task started twice: task {task}");
            assert!(
                !(policy.command && earlier.is_running),
                "a command ran on two hosts at once: task {task}"
            );
            assert!(
                !earlier.is_spared || earlier.ending == Some(Ending::Failed),
                "a task started again though only its broker was lost: task {task}"
            );
        }
        self.tally.count("attempts", 1);
        self.tasks[task as usize].attempts.push(attempt);
        self.attempts.push(Attempt {
            task,
            host,
            is_running: false,
            ending: None,
            is_spared: false,
        });
        attempt
    }

    pub fn set_running(&mut self, attempt: usize, is_running: bool) {
        let task = self.attempts[attempt].task;
        self.trace(format_args!(
            "    attempt {attempt} {}",
            if is_running { "runs" } else { "stops" }
        ));
        self.attempts[attempt].is_running = is_running;
        if self.lane_of(task).policy.command {
            self.tally.count("stopped commands", u64::from(!is_running));
            let is_latest = self.tasks[task as usize].attempts.last() == Some(&attempt);
            assert!(
                is_latest || !is_running,
                "a command went on after its rerun began: task {task}"
            );
        }
    }

    pub fn finish(&mut self, attempt: usize) -> Ending {
        let Task { plan, attempts, .. } = &self.tasks[self.attempts[attempt].task as usize];
        let fails = attempts.iter().take(plan.failures).any(|it| *it == attempt);
        let ending = if fails { Ending::Failed } else { Ending::Succeeded };
        self.end(attempt, ending);
        ending
    }

    pub fn end(&mut self, attempt: usize, ending: Ending) {
        self.trace(format_args!("    attempt {attempt} ends: {ending:?}"));
        (self.attempts[attempt].is_running, self.attempts[attempt].ending) = (false, Some(ending));
    }

    /// Only a broker has been lost, so what runs now must be adopted, if it is worth keeping.
    pub fn spare_running(&mut self) {
        for attempt in self.attempts.iter_mut().filter(|attempt| attempt.is_running) {
            attempt.is_spared = self.tasks[attempt.task as usize].plan.length.as_millis() > 0;
            self.tally.count("spared tasks", u64::from(attempt.is_spared));
        }
    }

    /// Checks what the program is given. Returns the attempt that it came from, if any did.
    pub fn answer(&mut self, Answer { id, value, .. }: Answer) -> Option<usize> {
        self.trace(format_args!(
            "    task {id} is answered: {:?}",
            value.as_ref().map(|it| &it.bytes)
        ));
        self.tally.count("tasks", 1);
        let was_answered = std::mem::replace(&mut self.tasks[id as usize].is_answered, true);
        assert!(!was_answered, "a task was answered twice: task {id}");
        let LanePlan { policy, retries, .. } = self.lane_of(id);
        let (text, ending) = match value.map_err(|error| *error) {
            Ok(value) => (String::from_utf8_lossy(&value.bytes).into_owned(), Ending::Succeeded),
            Err(Error::Cancelled) if self.tasks[id as usize].plan.cancelled.is_some() => {
                return None;
            }
            Err(Error::Task(it)) if it.kind == FailureKind::Error => (it.message, Ending::Failed),
            Err(Error::Task(it)) if it.kind == FailureKind::Crash => (it.message, Ending::Killed),
            Err(Error::Task(it))
                if it.kind == FailureKind::OutcomeUnknown && policy.at_most_once =>
            {
                let is_spared = self.attempts_at(id).any(|attempt| attempt.is_spared);
                assert!(
                    !is_spared,
                    "an outcome is unknown though only its broker was lost: task {id}"
                );
                self.tally.count("unknown outcomes", 1);
                return None;
            }
            Err(error) => panic!("a result was lost: task {id}, {error}"),
        };
        let attempt: usize = text.parse().unwrap();
        let real = &self.attempts[attempt];
        assert!(
            (real.task, real.ending) == (id, Some(ending)),
            "a result is not what the task gave: task {id}"
        );
        let setbacks =
            self.attempts_at(id).filter(|it| it.ending != Some(Ending::Succeeded)).count();
        assert!(
            ending == Ending::Succeeded || policy.at_most_once || setbacks > *retries as usize,
            "a failure was counted twice: task {id}"
        );
        Some(attempt)
    }

    fn attempts_at(&self, task: u64) -> impl Iterator<Item = &Attempt> {
        self.tasks[task as usize].attempts.iter().map(|attempt| &self.attempts[*attempt])
    }

    /// How many times an attempt wrote, if it ran to its end.
    pub fn writes_of(&self, attempt: usize) -> Option<u32> {
        let Attempt { task, ending, .. } = self.attempts[attempt];
        (ending != Some(Ending::Killed)).then_some(self.tasks[task as usize].plan.writes)
    }
}

impl Tally {
    pub fn count(&mut self, event: &'static str, times: u64) {
        *self.0.entry(event).or_default() += times;
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(event, times)| self.count(event, *times));
    }

    pub fn get(&self, event: &str) -> u64 {
        self.0.get(event).copied().unwrap_or(0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(event, times)| writeln!(f, "{times:>12} {event}"))
    }
}
