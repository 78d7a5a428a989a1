//! The jobs of a whole grid, whichever brokers hold them, and detached jobs.
//!
//! [`Grid::detach`] leaves a job with a broker. [`Jobs`] finds it again, and gives a [`Collection`]
//! of its results.
//!
//! ```no_run
//! use jinni::{jobs::Jobs, prelude::*};
//!
//! #[jinni::task]
//! fn square(n: u64) -> u64 {
//!     n * n
//! }
//!
//! # async fn overnight(grid: Grid) -> Result<(), jinni::Error> {
//! let id = grid.detach((0..1000).map(square)).await?.id.to_string();
//!
//! // Later, on any machine of the grid:
//! let jobs = Jobs::connect().await?;
//! let collection = jobs.collect(&jobs.find(&id).await?).await?;
//! let squares: Vec<u64> = collection.results::<u64>().try_collect().await?;
//! # Ok(()) }
//! ```

mod brokers;
mod choice;
mod collect;
mod detach;
mod job;
mod journal;
mod replay;

use std::{collections::HashMap, fmt, sync::Arc};

use futures::TryStreamExt;
use jinni_lookup::Item;
use jinni_net::Connection;
use jinni_proto::v1::{
    CancelJob, JobDetail, JobSummary, JobsRequest, ReleaseJob, ShowJob, Usage,
    detached_client::DetachedClient, jobs_client::JobsClient,
};
pub use jinni_proto::{BadId, JobId};
use tonic::Status;

use self::brokers::{Brokers, Survey};
pub use self::{
    brokers::Unanswered,
    collect::{Collection, EndedCommand, Logged},
    detach::DetachOptions,
    job::{Counts, Job, State},
};
use crate::{Error, Grid, GridOptions, client::Engine, error::inert};

/// Lists, collects and cancels jobs. It starts none, and keeps its connections for the next call.
///
/// All text in its answers is other people's, and may hold anything.
#[derive(Clone)]
pub struct Jobs {
    engine: Arc<Engine>,
    brokers: Arc<Brokers>,
}

/// What the grid's brokers said, together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answers<T> {
    /// From the brokers that answered.
    pub rows: Vec<T>,
    /// The brokers that are listed, and did not.
    pub unanswered: Vec<Unanswered>,
}

impl Grid {
    /// The jobs of this grid.
    pub fn jobs(&self) -> Jobs {
        Jobs::new(self.engine().clone())
    }
}

impl Jobs {
    /// Finds the grid that this machine has joined.
    ///
    /// # Errors
    ///
    /// [`Error::Setup`] if it has joined none, and [`Error::Unreachable`] if no lookup answers
    /// within three seconds.
    pub async fn connect() -> Result<Self, Error> {
        Self::open(GridOptions::default()).await
    }

    /// [`Jobs::connect`], with options.
    pub async fn open(options: GridOptions) -> Result<Self, Error> {
        // An embedded grid would be new, and so could only ever be empty.
        let membership = jinni_net::Home::locate().and_then(|home| home.membership());
        membership.and_then(|it| it.ok_or(jinni_net::HomeError::NoGrid)).map_err(Error::setup)?;
        Ok(Self::new(Engine::start(options).await?))
    }

    fn new(engine: Arc<Engine>) -> Self {
        Self { brokers: Arc::new(Brokers::new(engine.route.clone())), engine }
    }

    /// Every job that is running or has lately ended, the oldest first. All brokers are asked at
    /// once, and none is waited for longer than two seconds.
    ///
    /// # Errors
    ///
    /// [`Error::Unreachable`] if no lookup answers. A broker that does not is
    /// [unanswered](Answers::unanswered).
    pub async fn list(&self) -> Result<Answers<Job>, Error> {
        let Survey { answers, unanswered } = self.ask_all(summaries).await?;
        let mut reports = Vec::from_iter(answers.into_iter().flat_map(|(at, it)| held(at, it)));
        // A job that has moved is known to each broker that it has been on.
        reports.sort_by_key(|job| job.summary.epoch);
        let current: HashMap<_, _> =
            reports.into_iter().map(|job| ((job.summary.user.clone(), job.id), job)).collect();
        let mut rows = Vec::from_iter(current.into_values());
        rows.retain(|job| !job.is_empty());
        rows.sort_by_key(|job| (std::cmp::Reverse(job.summary.age_nanos), job.id));
        Ok(Answers { rows, unanswered })
    }

    /// The jobs that one broker knows, some of which may since have moved. For a caller that
    /// follows the brokers itself, and [hangs up](Self::hang_up) on those that it has done with.
    #[doc(hidden)]
    pub async fn list_at(&self, broker: Arc<Item>) -> Result<Vec<Job>, Error> {
        let brokers = self.brokers.clone();
        let list = async move {
            let summaries = brokers.ask(&broker, summaries).await?;
            Ok(held(broker, summaries).collect())
        };
        self.engine.run(list).await
    }

    /// Closes any connection that is kept to this broker.
    #[doc(hidden)]
    pub fn hang_up(&self, broker: jinni_proto::ServiceId) {
        self.brokers.hang_up(broker);
    }

    /// What each user has of the grid, over all brokers.
    #[doc(hidden)]
    pub async fn usage(&self) -> Result<Answers<Usage>, Error> {
        let tally = |broker| async {
            JobsClient::new(broker).tally(JobsRequest {}).await?.into_inner().try_collect().await
        };
        let Survey::<Vec<Usage>> { answers, unanswered } = self.ask_all(tally).await?;
        let mut rows = Vec::from_iter(answers.into_iter().flat_map(|(_, usage)| usage));
        rows.sort_by(|one, other| one.user.cmp(&other.user));
        rows.dedup_by(|part, sum| {
            let is_same = part.user == sum.user;
            let pairs = [
                (&mut sum.jobs, part.jobs),
                (&mut sum.running, part.running),
                (&mut sum.queued, part.queued),
                (&mut sum.answered, part.answered),
                (&mut sum.busy_nanos, part.busy_nanos),
            ];
            for (sum, part) in pairs.into_iter().filter(|_| is_same) {
                *sum = sum.saturating_add(part);
            }
            is_same
        });
        Ok(Answers { rows, unanswered })
    }

    /// The one job whose id begins with `prefix`.
    ///
    /// # Errors
    ///
    /// [`Error::Job`] if there are none, or several.
    pub async fn find(&self, prefix: &str) -> Result<Job, Error> {
        let Answers { mut rows, unanswered } = self.list().await?;
        let wanted = prefix.trim().to_ascii_lowercase();
        rows.retain(|job| !wanted.is_empty() && job.id.to_string().starts_with(&wanted));
        if rows.len() > 1 {
            let ids = Vec::from_iter(rows.iter().take(5).map(|job| job.id.to_string())).join(", ");
            let count = rows.len();
            return Err(Error::Job(format!("{count} jobs' ids begin with {prefix:?}: {ids}")));
        }
        rows.pop().ok_or_else(|| {
            let silent: String = unanswered.iter().map(|it| format!("; {it}")).collect();
            Error::Job(format!("no broker has a job whose id begins with {prefix:?}{silent}. A detached job is listed only while its broker is up"))
        })
    }

    /// All that its broker now knows of a job, less its output before the offset `output_from`.
    #[doc(hidden)]
    pub async fn show(&self, job: &Job, output_from: u64) -> Result<JobDetail, Error> {
        let request = ShowJob { job: Some(job.reference()), output_from };
        let show = |broker| async {
            match JobsClient::new(broker).show(request).await {
                Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
                reply => reply.map(|reply| Some(reply.into_inner())),
            }
        };
        let (brokers, item) = (self.brokers.clone(), job.item.clone());
        let detail = self.engine.run(async move { Ok(brokers.ask(&item, show).await?) }).await?;
        detail.ok_or_else(|| {
            Error::Job(format!("the broker on {} no longer has the job", job.broker))
        })
    }

    /// Ends a job, and kills its tasks. Returns whether it was running.
    ///
    /// # Errors
    ///
    /// [`Error::Unreachable`] if its broker does not answer.
    pub async fn cancel(&self, job: &Job) -> Result<bool, Error> {
        let origin = self.engine.route.origin().to_owned();
        let request = CancelJob { job: Some(job.reference()), origin };
        let cancel = move |broker| {
            let request = request.clone();
            async { Ok(JobsClient::new(broker).cancel(request).await?.into_inner().was_running) }
        };
        let was_kept = job.is_detached() && self.record(job, cancel.clone()).await?;
        // Its tasks may have sent their own to any broker.
        let Survey { answers, unanswered } = self.ask_all(cancel).await?;
        if answers.iter().any(|(item, _)| item.id == job.item.id) {
            return Ok(was_kept || answers.iter().any(|(_, was_running)| *was_running));
        }
        let gone = Unanswered { broker: job.broker.clone(), reason: "it has left".into() };
        Err(unanswered.into_iter().find(|it| it.broker == job.broker).unwrap_or(gone).into())
    }

    /// Says that a detached job's results have been collected, so that it is deleted within an hour.
    ///
    /// # Errors
    ///
    /// As for [`Jobs::remove`].
    pub async fn mark_collected(&self, job: &Job) -> Result<(), Error> {
        self.release(job, false).await
    }

    /// Deletes a detached job that has ended, with its results.
    ///
    /// # Errors
    ///
    /// [`Error::Job`] if it is not detached or has not ended, and [`Error::Unreachable`] if its
    /// broker does not answer.
    pub async fn remove(&self, job: &Job) -> Result<(), Error> {
        self.release(job, true).await
    }

    async fn release(&self, job: &Job, at_once: bool) -> Result<(), Error> {
        job.require_detached()?;
        let request = ReleaseJob { job: Some(job.reference()), at_once };
        let release = |broker| async { DetachedClient::new(broker).release(request).await };
        self.record(job, release).await.map(drop)
    }

    /// Tells a detached job's broker something. It answers only once that is on its disk, which may
    /// be slow.
    async fn record<T: Send + 'static, F: Future<Output = Result<T, Status>> + Send>(
        &self,
        job: &Job,
        tell: impl FnOnce(Connection) -> F + Send + 'static,
    ) -> Result<T, Error> {
        let (brokers, item) = (self.brokers.clone(), job.item.clone());
        let recorded = async move {
            let answer = tell(brokers.reach(&item).await?).await;
            answer.map_err(|status| Error::Job(inert(status.message())))
        };
        self.engine.run(recorded).await
    }

    async fn ask_all<T: Send + 'static, F: Future<Output = Result<T, Status>> + Send>(
        &self,
        ask: impl Fn(Connection) -> F + Send + Sync + 'static,
    ) -> Result<Survey<T>, Error> {
        let brokers = self.brokers.clone();
        self.engine.run(async move { brokers.ask_all(ask).await }).await
    }
}

async fn summaries(broker: Connection) -> Result<Vec<JobSummary>, Status> {
    JobsClient::new(broker).list(JobsRequest {}).await?.into_inner().try_collect().await
}

fn held(item: Arc<Item>, summaries: Vec<JobSummary>) -> impl Iterator<Item = Job> {
    summaries.into_iter().filter_map(move |summary| {
        let id = JobId::from_wire(&summary.id).ok()?;
        Some(Job { id, broker: item.name(), summary, item: item.clone() })
    })
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jobs").finish_non_exhaustive()
    }
}
