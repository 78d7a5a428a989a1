//! Keeps the tasks that go straight to hosts part of their job: its broker hears of them, and they
//! end when it is cancelled.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use jinni_proto::{
    ServiceId,
    v1::{Bypassed, DirectRun, Policy, Results},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::Error;

/// Less work than this waits for the broker's next ping.
const WORTH_TELLING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Bypass {
    news: Mutex<Bypassed>,
    is_used: AtomicBool,
    pub(super) bell: Notify,
    pub(super) cancellation: SetOnce<Error>,
}

impl Bypass {
    pub(super) fn note(&self, host: ServiceId, results: &Results, policy: &Policy) {
        let (host, Bypassed { runs, unfinished }) = (host.to_wire(), &mut *self.news.lock());
        *unfinished = unfinished.saturating_sub(results.outcomes.len() as u64);
        let place = runs.iter().position(|run| run.host == host).unwrap_or(runs.len());
        runs.extend((place == runs.len()).then(|| DirectRun { host, ..DirectRun::default() }));
        let failed = results.outcomes.iter().filter_map(|it| it.complaint(policy)).count() as u32;
        self.is_used.store(true, Relaxed);
        let run = &mut runs[place];
        run.succeeded = run.succeeded.saturating_add(results.outcomes.len() as u32 - failed);
        run.failed = run.failed.saturating_add(failed);
        run.busy_nanos = run.busy_nanos.saturating_add(results.busy_nanos);
        if Duration::from_nanos(run.busy_nanos) >= WORTH_TELLING {
            self.bell.notify_one();
        }
    }

    /// This many more tasks are to go straight to hosts.
    pub fn expect(&self, tasks: usize) {
        self.news.lock().unfinished += tasks as u64;
        self.bell.notify_one();
    }

    /// Whether there has ever been news, the last of which may not have reached the broker.
    pub(super) fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    pub(super) fn has_news(&self) -> bool {
        !self.news.lock().runs.is_empty()
    }

    pub(super) fn take(&self) -> Bypassed {
        let news = &mut *self.news.lock();
        Bypassed { runs: std::mem::take(&mut news.runs), unfinished: news.unfinished }
    }
}
