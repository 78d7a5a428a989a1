//! A forecast for one host: when its tasks will finish, and when one more would.

use std::collections::VecDeque;

use super::worker::{START_LAG, Stages, Worker};

/// What is late is expected to take this many times its lateness again.
const LATENESS: f64 = 2.0;
/// A result that takes over this many times its transfer is held up by more than a crowded link.
const SLOWEST_RETURN: f64 = 16.0;

#[derive(Clone, Debug)]
pub(super) struct Outlook {
    pub stages: Stages,
    /// When the result of each task that the host holds should be here.
    pub finishes: Vec<f64>,
    /// When each stage is free for another task; the slots earliest first.
    upload_free: f64,
    slots_free: VecDeque<f64>,
    download_free: f64,
}

impl Outlook {
    pub fn new(worker: &Worker, stages: Stages, now: f64) -> Self {
        let mut outlook = Self {
            stages,
            finishes: Vec::with_capacity(worker.attempts.len()),
            upload_free: worker.link_free.max(now),
            slots_free: worker.slots_free.clone(),
            download_free: 0.0,
        };
        let extended = |due: f64, by: f64| due.max(by + LATENESS * (by - due));
        for (place, attempt) in worker.attempts.iter().enumerate() {
            let start = attempt.start(outlook.slots_free[0]);
            let successor = worker.attempts.get(place + worker.slots()).and_then(|it| it.started);
            let due = attempt.ended.map(|ended| ended + SLOWEST_RETURN * stages.download);
            if let Some(due) = due.filter(|due| *due < now - START_LAG) {
                outlook.download_free = outlook.download_free.max(extended(due, now - START_LAG));
            }
            let end = match (attempt.ended, attempt.started, successor) {
                (Some(ended), ..) => ended,
                (_, None, _) => extended(start, now - START_LAG) + outlook.stages.compute,
                (.., Some(successor)) => successor.min(start + stages.compute),
                (.., None) => {
                    let end = extended(start + stages.compute, now - stages.download - START_LAG);
                    // The host may have slowed, and then the tasks behind this one are slow too.
                    outlook.stages.compute = outlook.stages.compute.max(end - start);
                    end
                }
            };
            outlook.occupy(end, now);
        }
        outlook
    }

    /// When one more task could start, if it were sent now.
    fn next_start(&self) -> f64 {
        (self.upload_free + self.stages.upload).max(self.slots_free[0])
    }

    /// When its result would be here.
    pub fn next_finish(&self) -> f64 {
        (self.next_start() + self.stages.compute).max(self.download_free) + self.stages.download
    }

    /// Adds one more task.
    pub fn extend(&mut self, now: f64) {
        let end = self.next_start() + self.stages.compute;
        self.upload_free += self.stages.upload;
        self.occupy(end, now);
    }

    /// How many more tasks the host could have answered before `time`.
    pub fn capacity(&self, time: f64) -> f64 {
        let Stages { upload, compute, download } = self.stages;
        let first = self.next_finish();
        if first >= time {
            return 0.0;
        }
        let on_slot = |(free, place): (&f64, u32)| {
            let start = free.max(self.upload_free + upload * f64::from(place));
            ((time - download - start) / compute).floor().max(0.0)
        };
        let by_slots: f64 = self.slots_free.iter().zip(1..).map(on_slot).sum();
        by_slots.min(((time - first) / upload.max(download)).ceil())
    }

    /// At least the [capacity](Self::capacity), and quick to find.
    pub fn capacity_at_most(&self, time: f64, now: f64) -> f64 {
        (time - now) / self.stages.interval(self.slots_free.len())
    }

    fn occupy(&mut self, end: f64, now: f64) {
        self.slots_free.pop_front();
        self.slots_free.insert(self.slots_free.partition_point(|free| *free <= end), end);
        self.download_free = (self.download_free.max(end) + self.stages.download).max(now);
        self.finishes.push(self.download_free);
    }
}
