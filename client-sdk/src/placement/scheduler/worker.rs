//! What the scheduler knows of one host: the tasks that it holds, and how long its tasks take.
//!
//! Times here are seconds.

use std::collections::VecDeque;

use super::LEAD;
use crate::placement::Profile;

/// How late a host may be in saying that a task has started.
pub(super) const START_LAG: f64 = 0.010;
/// No task is taken to be quicker, so that rates stay finite.
pub(super) const INSTANT: f64 = 1e-6;
/// The weight of the latest task in a host's pace.
const RECENCY: f64 = 0.5;
/// A task that has not started after this many times its transfer is held up by something else.
const LONGEST_TRANSFER: f64 = 16.0;
/// A link is taken to carry this part of its bandwidth, until a task has crossed it.
const FIRST_YIELD: f64 = 0.5;
/// Times that differ by less than this factor are taken to be the same.
const JITTER: f64 = 1.1;
/// The most by which one task raises a link's bandwidth.
const MAX_GAIN: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1.0;
    }

    pub fn get(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }
}

/// What the job's tasks have been seen to need.
#[derive(Debug, Default)]
pub(super) struct Demand {
    pub task_bytes: Mean,
    pub result_bytes: Mean,
    /// Time on a slot, multiplied by that slot's speed.
    pub work: Mean,
}

impl Demand {
    /// Until one has come, a result is taken to be as large as its task.
    fn result_bytes(&self) -> Option<f64> {
        self.result_bytes.get().or(self.task_bytes.get())
    }

    /// The memory that one unanswered task may take.
    pub fn bytes_held(&self) -> Option<f64> {
        Some(self.task_bytes.get()? + self.result_bytes()?)
    }
}

/// How long one task spends in each stage, on one host.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stages {
    pub upload: f64,
    pub compute: f64,
    pub download: f64,
}

impl Stages {
    /// The time between results, when the stages overlap.
    pub fn interval(self, slots: usize) -> f64 {
        (self.compute / slots as f64).max(self.upload).max(self.download)
    }
}

/// A task that a host holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub task: usize,
    /// `None` while it is only planned. Those are the last that a host holds.
    sent: Option<f64>,
    /// When it should be on the host.
    pub arrives: f64,
    /// When the host said that it had started.
    pub started: Option<f64>,
    /// Another host that runs it too.
    pub twin: Option<usize>,
    /// Whether a copy has failed, so that no more are made.
    pub is_last: bool,
    /// The host that it was taken from, which never gets it back.
    pub origin: Option<usize>,
}

impl Attempt {
    pub fn new(task: usize, origin: Option<usize>, now: f64) -> Self {
        Self { task, sent: None, arrives: now, started: None, twin: None, is_last: false, origin }
    }

    /// When it started, or should, if a slot was free from `slot_free` on.
    pub fn start(&self, slot_free: f64) -> f64 {
        let expected = self.arrives.max(slot_free);
        self.started.map_or(expected, |heard| expected.clamp(heard - START_LAG, heard))
    }
}

#[derive(Debug)]
pub(super) struct Worker {
    pub profile: Profile,
    pub has_left: bool,
    /// In the order sent.
    pub attempts: VecDeque<Attempt>,
    /// As measured, unless tasks have shown it to be more.
    pub link_mbit: f64,
    /// When the latest task should have crossed its link: of those planned, and of those sent.
    pub link_free: f64,
    sent_until: f64,
    /// The part of its bandwidth at which its latest task arrived.
    pub link_yield: f64,
    /// When its latest tasks started: up to one time for each slot, oldest first.
    starts: VecDeque<f64>,
    /// When its latest tasks gave up their slots: one time for each slot, oldest first.
    pub slots_free: VecDeque<f64>,
    /// The recent time for a task on a slot.
    pub pace: Option<f64>,
    pub first_sent: Option<f64>,
    pub last_finished: f64,
    pub finished: usize,
}

impl Worker {
    pub fn new(profile: Profile) -> Self {
        Self {
            slots_free: vec![0.0; profile.slots.max(1)].into(),
            link_mbit: profile.link_mbit(),
            profile,
            has_left: false,
            attempts: VecDeque::new(),
            link_free: 0.0,
            sent_until: 0.0,
            link_yield: FIRST_YIELD,
            starts: VecDeque::new(),
            pace: None,
            first_sent: None,
            last_finished: 0.0,
            finished: 0,
        }
    }

    pub fn slots(&self) -> usize {
        self.slots_free.len()
    }

    fn transfer(&self, bytes: Option<f64>) -> f64 {
        bytes.unwrap_or(0.0) * 8e-6 / self.link_mbit
    }

    /// What its speed and its link promise, for a task of this much work.
    pub fn stages(&self, demand: &Demand, work: f64) -> Stages {
        Stages {
            upload: self.transfer(demand.task_bytes.get()),
            compute: (work / self.profile.slot_speed()).max(INSTANT),
            download: self.transfer(demand.result_bytes()),
        }
    }

    /// When its speed and its link say that the last of its results should have come.
    pub fn predicted_end(&self, demand: &Demand) -> f64 {
        let (Some(began), Some(later)) = (self.first_sent, self.finished.checked_sub(1)) else {
            return 0.0;
        };
        let Stages { upload, compute, download } =
            self.stages(demand, demand.work.get().unwrap_or(0.0));
        let (rounds, transfer) = (later / self.slots(), upload.max(download));
        let by_slots = rounds as f64 * compute + (later % self.slots()) as f64 * transfer;
        began + upload + compute + download + by_slots.max(later as f64 * transfer)
    }

    pub fn add(&mut self, attempt: Attempt, demand: &Demand) {
        let upload = self.transfer(demand.task_bytes.get());
        self.link_free = self.link_free.max(attempt.arrives) + upload;
        self.attempts.push_back(Attempt { arrives: self.link_free, ..attempt });
    }

    pub fn find(&mut self, task: usize) -> Option<&mut Attempt> {
        self.attempts.iter_mut().find(|attempt| attempt.task == task)
    }

    pub fn remove(&mut self, task: usize) -> Option<Attempt> {
        self.attempts.remove(self.attempts.iter().position(|attempt| attempt.task == task)?)
    }

    /// Making the task may have taken a while, and only now is its size known.
    pub fn on_sent(&mut self, task: usize, bytes: f64, now: f64) {
        self.first_sent.get_or_insert(now);
        self.sent_until = self.sent_until.max(now) + self.transfer(Some(bytes));
        self.link_free = self.sent_until;
        let planned = self.attempts.partition_point(|attempt| attempt.sent.is_some());
        if let Some(attempt) = self.attempts.range_mut(planned..).find(|it| it.task == task) {
            (attempt.sent, attempt.arrives) = (Some(now), self.sent_until);
        }
    }

    /// A task that is there before it should be shows that the link is wider than was thought.
    fn on_arrived(&mut self, Attempt { sent, arrives, .. }: Attempt, now: f64) {
        let Some(sent) = sent else { return };
        let gain = ((arrives - sent) / (now - sent).max(INSTANT)).min(MAX_GAIN);
        if gain > JITTER {
            self.link_mbit *= gain;
            let times = self.attempts.iter_mut().map(|attempt| &mut attempt.arrives);
            for time in times.chain([&mut self.sent_until, &mut self.link_free]) {
                *time = time.min(now + (*time - arrives).max(0.0) / gain);
            }
        }
    }

    pub fn on_started(&mut self, task: usize, demand: &Demand, now: f64) {
        let Some(attempt) = self.find(task) else { return };
        attempt.started = Some(now);
        let attempt = *attempt;
        self.on_arrived(attempt, now);
        let late = (now - START_LAG - attempt.arrives).max(0.0);
        let upload = self.transfer(demand.task_bytes.get()).max(INSTANT);
        // A task that waited for a slot may have arrived much earlier.
        let has_waited = !self.has_free_slot(JITTER, now - START_LAG);
        self.link_yield =
            (upload / (upload + late)).max(if has_waited { self.link_yield } else { 0.0 });
        if self.starts.len() == self.slots() {
            self.starts.pop_front();
        }
        self.starts.push_back(now);
    }

    /// Whether a slot is free at `time`, if tasks take this many times their usual time.
    fn has_free_slot(&self, stretch: f64, time: f64) -> bool {
        self.starts.len() < self.slots()
            || self.pace.is_some_and(|pace| self.starts[0] + stretch * pace < time)
    }

    /// Whether a task should still be on its way here, or would have started if it were not.
    pub fn is_receiving(&self, demand: &Demand, now: f64) -> bool {
        let patience = LONGEST_TRANSFER * self.transfer(demand.task_bytes.get());
        self.attempts.iter().find(|attempt| attempt.started.is_none()).is_some_and(|next| {
            self.link_free > now + 2.0 * LEAD
                || (self.has_free_slot(1.0, now) && now < next.arrives + patience)
        })
    }

    /// Learns from a task that has a result. One that failed says nothing of how long others take.
    pub fn on_finished(
        &mut self,
        task: usize,
        bytes: Option<f64>,
        demand: &mut Demand,
        now: f64,
    ) -> Option<Attempt> {
        let attempt = self.remove(task)?;
        (self.finished, self.last_finished) = (self.finished + 1, now);
        // The task that took its slot shows when it ended, however slowly its result came.
        let successor = self.attempts.get(self.slots() - 1).and_then(|next| next.started);
        let ended = (now - self.transfer(bytes)).min(successor.unwrap_or(now));
        let started = attempt.start(self.slots_free.pop_front().unwrap_or(0.0));
        self.slots_free.push_back(ended);
        if let Some(bytes) = bytes {
            let took = (ended - started).max(INSTANT);
            let recency = RECENCY / self.slots() as f64;
            self.pace = Some(self.pace.map_or(took, |pace| pace + recency * (took - pace)));
            demand.result_bytes.add(bytes);
            demand.work.add(took * self.profile.slot_speed());
        }
        Some(attempt)
    }
}
