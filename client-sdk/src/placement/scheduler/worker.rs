//! What the scheduler knows of one host: the tasks that it holds, and how long its tasks take.
//!
//! Times here are seconds.

use std::collections::VecDeque;

use crate::placement::Profile;

/// How late a host may be in saying that a task has started.
pub(super) const START_LAG: f64 = 0.010;
/// No task is taken to be quicker, so that rates stay finite.
pub(super) const INSTANT: f64 = 1e-6;
/// The weight of the latest task in a host's pace.
const RECENCY: f64 = 0.5;
/// Times that differ by less than this factor are taken to be the same.
const JITTER: f64 = 1.1;
/// How many results may be on their way from a host before they count against its room.
const RETURNING: usize = 2;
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
    /// When the host said that it had ended, if that was before its result came.
    pub ended: Option<f64>,
    /// Another host that runs it too.
    pub twin: Option<usize>,
    /// Whether a copy has failed, so that no more are made.
    pub is_last: bool,
    /// The host that it was taken from, which never gets it back.
    pub origin: Option<usize>,
}

impl Attempt {
    pub fn new(task: usize, origin: Option<usize>, now: f64) -> Self {
        let (sent, started, ended, twin, is_last) = Default::default();
        Self { task, sent, arrives: now, started, ended, twin, is_last, origin }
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

    /// Whether a task's transfer is long enough to time. Briefer ones delay each other very little.
    pub fn is_slow_to_reach(&self, demand: &Demand) -> bool {
        self.transfer(demand.task_bytes.get()) > START_LAG
    }

    /// How many tasks take up its room. A crowded way back is no reason to leave its slots idle.
    pub fn load(&self) -> usize {
        let oldest = self.attempts.iter().take(self.slots() + RETURNING);
        self.attempts.len() - oldest.filter(|it| it.ended.is_some()).take(RETURNING).count()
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

    pub fn on_delivered(&mut self, task: usize, now: f64) {
        let Some(attempt) = self.find(task).copied() else { return };
        self.on_arrived(attempt, now);
        self.find(task).into_iter().for_each(|attempt| attempt.arrives = now);
    }

    pub fn on_started(&mut self, task: usize, now: f64) {
        let Some(attempt) = self.find(task) else { return };
        attempt.started = Some(now);
        let attempt = *attempt;
        self.on_arrived(attempt, now);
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
        let inferred = (now - self.transfer(bytes)).min(successor.unwrap_or(now));
        let ended = attempt.ended.unwrap_or(inferred);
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
