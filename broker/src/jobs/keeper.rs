//! A broker's detached jobs, from their arrival until their results expire.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, TryStreamExt, future::join_all};
use jinni_proto::{
    JobId, UserId,
    v1::{Consignment, JobDetail, JobEnding, consignment::Part, job_summary::State},
};
use jinni_store::Courier;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use super::{
    folder::{self, Folder, Key},
    intake::Draft,
    kept::Kept,
    off_thread,
    steward::{DISK_RETRY, Resumed, Steward},
    unix_nanos,
};
use crate::{Broker, Caller};

const JOBS_PER_USER: usize = 1000;
/// A collection that went wrong at the last moment can be repeated for this long.
const KEPT_ONCE_COLLECTED: Duration = Duration::from_secs(3600);
/// Timers stand still while a machine sleeps, so the calendar is looked at this often.
const EXPIRY_CHECK: Duration = Duration::from_secs(600);
const PARTS_AT_ONCE: usize = 16;

/// Makes a courier that moves one user's blobs.
type Couriers = dyn Fn(Caller) -> Courier + Send + Sync;

/// Runs a broker's detached jobs. When the last clone is dropped they stop, as in a crash.
#[derive(Clone)]
pub struct Keeper {
    shelf: Arc<Shelf>,
    _stop: Arc<DropGuard>,
}

struct Shelf {
    root: PathBuf,
    broker: Broker,
    couriers: Box<Couriers>,
    jobs: Mutex<HashMap<Key, Arc<Kept>>>,
    /// Present once the folder has been read.
    loaded: watch::Sender<Option<Result<(), String>>>,
    stop: CancellationToken,
}

impl Keeper {
    /// Takes up the jobs in the folder `root`, which is made when it is first needed. No other
    /// process may be using it.
    pub fn start(root: PathBuf, broker: Broker, couriers: Box<Couriers>) -> Self {
        let is_new = matches!(root.try_exists(), Ok(false));
        let (jobs, loaded) = (Mutex::default(), watch::Sender::new(is_new.then_some(Ok(()))));
        let stop = CancellationToken::new();
        let shelf = Arc::new(Shelf { root, broker, couriers, jobs, loaded, stop: stop.clone() });
        if !is_new {
            shelf.spawn(shelf.clone().load());
        }
        Self { shelf, _stop: Arc::new(stop.drop_guard()) }
    }

    /// How many more bytes its disk has for jobs.
    pub fn room(&self) -> u64 {
        folder::room(&self.shelf.root)
    }

    /// Cancels one of a user's jobs, or else all of them, and returns once that is on the disk.
    /// Returns whether any was running, or broken.
    pub async fn cancel(&self, user: UserId, job: Option<JobId>, reason: &str) -> bool {
        let mut jobs = self.all().await.unwrap_or_default();
        jobs.retain(|it| it.key.0 == user && job.is_none_or(|job| job == it.key.1));
        jobs.retain(|job| job.standing.borrow().is_open());
        let cancel = async |job: &Arc<Kept>| {
            job.cancellation.send_replace(Some(reason.into()));
            drop(job.standing.subscribe().wait_for(|it| !it.is_open()).await);
        };
        !join_all(jobs.iter().map(cancel)).await.is_empty()
    }

    pub(super) async fn all(&self) -> Result<Vec<Arc<Kept>>, Status> {
        self.shelf.ready().await?;
        Ok(self.shelf.jobs.lock().values().cloned().collect())
    }

    pub(super) async fn get(&self, key: Key) -> Result<Option<Arc<Kept>>, Status> {
        self.shelf.ready().await?;
        Ok(self.shelf.jobs.lock().get(&key).cloned())
    }

    pub(super) async fn accept(
        &self,
        caller: Caller,
        parts: impl Stream<Item = Result<Consignment, Status>> + Unpin,
    ) -> Result<Key, Status> {
        if self.all().await?.iter().filter(|job| job.key.0 == caller.user).count() >= JOBS_PER_USER
        {
            return Err(Status::resource_exhausted(format!(
                "a broker keeps {JOBS_PER_USER} detached jobs for each user; remove some"
            )));
        }
        let unknown = || Status::invalid_argument("a part of the job is of an unknown kind");
        let mut parts = parts.map(|part| part?.part.ok_or_else(unknown));
        let Some(Part::Plan(plan)) = parts.try_next().await? else {
            return Err(Status::invalid_argument("a job begins with its plan"));
        };
        let (shelf, root) = (self.shelf.clone(), self.shelf.root.clone());
        let mut draft = off_thread(move || Draft::begin(&root, caller, plan)).await?;
        let mut batches = parts.ready_chunks(PARTS_AT_ONCE);
        while let Some(batch) = batches.next().await {
            let take = move || batch.into_iter().try_for_each(|it| draft.take(it?)).map(|()| draft);
            draft = off_thread(take).await?;
        }
        // A job that is on the disk must be running too, even if its caller has left by then.
        off_thread(move || draft.finish(&shelf.root).inspect(|key| shelf.take_up(*key))).await
    }

    /// Deletes an ended job, now or soon.
    pub(super) async fn let_go(&self, job: Arc<Kept>, at_once: bool) -> Result<(), Status> {
        if job.standing.borrow().is_running() {
            return Err(Status::failed_precondition("the job is still running; cancel it first"));
        }
        if at_once {
            return self.shelf.remove(&job).await.map_err(|it| Status::internal(it.to_string()));
        }
        let expiry = unix_nanos() + KEPT_ONCE_COLLECTED.as_nanos() as u64;
        if job.standing.borrow().expiry_unix_nanos.is_none_or(|earlier| earlier <= expiry) {
            return Ok(());
        }
        off_thread(move || {
            let Some(ending) = job.folder.ending()? else { return Ok(()) };
            let written =
                job.folder.write_ending(JobEnding { expiry_unix_nanos: expiry, ..ending });
            written.map_err(|cause| Status::internal(folder::refusal(&cause)))?;
            job.standing.send_modify(|standing| standing.expiry_unix_nanos = Some(expiry));
            Ok(())
        })
        .await
    }
}

impl Shelf {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        jinni_net::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    async fn ready(&self) -> Result<(), Status> {
        let mut loaded = self.loaded.subscribe();
        let outcome = loaded.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or(Ok(())).map_err(Status::data_loss)
    }

    async fn load(self: Arc<Self>) {
        let shelf = self.clone();
        let read = move || {
            for entry in fs::read_dir(&shelf.root)? {
                let folder = Folder(entry?.path());
                match folder.key() {
                    Some(key) => shelf.take_up(key),
                    None => sweep(&folder.0),
                }
            }
            Ok(())
        };
        let outcome = off_thread(read).await.map_err(|cause: io::Error| {
            format!("cannot read the detached jobs in {}: {cause}", self.root.display())
        });
        outcome.as_ref().err().inspect(|fault| tracing::error!("{fault}"));
        self.loaded.send_replace(Some(outcome));
    }

    /// It blocks.
    fn take_up(self: &Arc<Self>, key: Key) {
        let (job, resumed) = Kept::load(key, Folder::of(&self.root, key));
        if resumed.is_some() {
            let leftovers = fs::read_dir(job.folder.results()).into_iter().flatten().flatten();
            leftovers.for_each(|entry| sweep(&entry.path()));
        }
        // Nobody could collect it while this broker was down.
        let earliest = unix_nanos() + KEPT_ONCE_COLLECTED.as_nanos() as u64;
        job.standing.send_modify(|it| {
            it.expiry_unix_nanos = it.expiry_unix_nanos.map(|it| it.max(earliest))
        });
        let job = Arc::new(job);
        self.jobs.lock().insert(key, job.clone());
        self.spawn(self.clone().tend(job, resumed.map(Box::new)));
    }

    async fn tend(self: Arc<Self>, job: Arc<Kept>, resumed: Option<Box<Resumed>>) {
        if let Some(resumed) = resumed {
            // Boxed, so that a job that has ended takes next to no memory.
            Box::pin(self.run(&job, *resumed)).await;
        }
        let mut changes = job.standing.subscribe();
        tokio::select! {
            biased;
            _ = changes.wait_for(|standing| standing.is_removed) => return,
            () = Box::pin(end_if_broken(&job)) => {}
        }
        loop {
            let Some(expiry) = changes.borrow_and_update().expiry_unix_nanos else { return };
            match expiry.checked_sub(unix_nanos()).map(Duration::from_nanos) {
                Some(rest) => _ = timeout(rest.min(EXPIRY_CHECK), changes.changed()).await,
                None => {
                    if let Err(cause) = self.remove(&job).await {
                        return tracing::warn!("cannot delete {}: {cause}", job.folder.0.display());
                    }
                }
            }
        }
    }

    async fn run(&self, job: &Arc<Kept>, resumed: Resumed) {
        let (caller, keep) = (resumed.caller(job.key), resumed.keep());
        let courier = (self.couriers)(caller);
        let steward = Steward::new(job.clone(), resumed, caller, self.broker.clone(), courier);
        let mut detail = steward.run().await;
        if detail.summary.as_ref().is_some_and(|it| it.state() == State::Broken) {
            let reason = detail.waiting.pop().unwrap_or_default();
            return job.standing.send_modify(|standing| standing.break_down(reason));
        }
        conclude(job, detail, keep).await;
    }

    async fn remove(&self, job: &Kept) -> io::Result<()> {
        let folder = job.folder.clone();
        match off_thread(move || folder.remove()).await {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => self.jobs.lock().remove(&job.key),
        };
        job.standing.send_modify(|it| (it.expiry_unix_nanos, it.is_removed) = (None, true));
        Ok(())
    }
}

/// A broken job stays as it is until somebody cancels it.
async fn end_if_broken(job: &Kept) {
    if !job.standing.borrow().is_open() {
        return;
    }
    let mut cancellation = job.cancellation.subscribe();
    let reason = cancellation.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
    let folder = job.folder.clone();
    let plan = off_thread(move || folder.plan()).await;
    let keep = plan.map_or(KEPT_ONCE_COLLECTED, |plan| Duration::from_secs(plan.keep_seconds));
    conclude(job, job.epitaph(reason.unwrap_or_default()), keep).await;
}

/// Puts a job's ending on the disk, however long that takes, and deletes its inputs.
async fn conclude(job: &Kept, detail: JobDetail, keep: Duration) {
    let ending = JobEnding {
        detail: Some(detail),
        journal_bytes: job.standing.borrow().journal_bytes,
        expiry_unix_nanos: unix_nanos()
            .saturating_add(keep.as_nanos().try_into().unwrap_or(u64::MAX)),
    };
    loop {
        let (folder, record) = (job.folder.clone(), ending.clone());
        // The ending counts the journal's last seal, which no commit has synced.
        let write = move || {
            if record.journal_bytes > 0 {
                folder::sync(&folder.journal())?;
            }
            folder.write_ending(record)
        };
        match off_thread(write).await {
            Ok(()) => {
                job.standing.send_modify(|standing| standing.end(&ending));
                let folder = job.folder.clone();
                return off_thread(move || folder.drop_inputs()).await;
            }
            Err(cause) => job.report(folder::refusal(&cause)),
        }
        sleep(DISK_RETRY).await;
    }
}

/// Deletes what an earlier run left half made or half deleted.
fn sweep(path: &Path) {
    if path
        .file_name()
        .is_some_and(|it| it.as_encoded_bytes().starts_with(folder::SCRAP.as_bytes()))
    {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
}
