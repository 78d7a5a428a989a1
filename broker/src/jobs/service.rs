//! The Jobs and Detached services.

use std::sync::Arc;

use futures::stream;
use jinni_net::{Peer, Role};
use jinni_proto::{
    BlobId, JobId, UserId,
    v1::{
        BlobPart, CancelJob, CollectJob, Consignment, JobCancelled, JobDetail, JobRef, JobReleased,
        JobSummary, JobsRequest, JournalEntry, ReadResult, ReleaseJob, ShowJob, Usage,
        detached_server::{Detached, DetachedServer},
        job_summary::State,
        jobs_server::{Jobs, JobsServer},
    },
};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Keeper,
    collect::{self, Replies},
    kept::Kept,
    off_thread,
};
use crate::{Broker, Caller};

const ORIGIN_CHARS: usize = 200;

type Rows<T> = stream::Iter<std::vec::IntoIter<Result<T, Status>>>;

/// Serves a broker's jobs.
pub struct JobsService {
    broker: Broker,
    keeper: Option<Keeper>,
}

impl JobsService {
    /// The gRPC service.
    pub fn server(broker: Broker, keeper: Option<Keeper>) -> JobsServer<Self> {
        JobsServer::new(Self { broker, keeper })
    }

    async fn detail(&self, user: UserId, id: JobId) -> Result<JobDetail, Status> {
        let live = self.broker.job(user, id).await;
        let Some(keeper) = &self.keeper else { return live.ok_or_else(unknown) };
        let Some(job) = keeper.get((user, id)).await? else { return live.ok_or_else(unknown) };
        let mut kept = off_thread(move || job.detail()).await?;
        let Some(mut live) = live.filter(|_| kept.summary.as_ref().is_some_and(is_running)) else {
            return Ok(kept);
        };
        kept.waiting.append(&mut live.waiting);
        let summary = kept.summary.map(|kept| merge(kept, live.summary.as_ref()));
        Ok(JobDetail { summary, waiting: kept.waiting, failures: kept.failures, ..live })
    }
}

#[tonic::async_trait]
impl Jobs for JobsService {
    type ListStream = Rows<JobSummary>;

    async fn list(
        &self,
        request: Request<JobsRequest>,
    ) -> Result<Response<Self::ListStream>, Status> {
        let mut jobs = self.broker.jobs().await;
        if let Some(keeper) = &self.keeper {
            for job in keeper.all().await? {
                let kept = job.standing.borrow().summary();
                let place = jobs.iter().position(|it| it.id == kept.id && it.user == kept.user);
                let live = place.map(|place| jobs.swap_remove(place));
                jobs.push(merge(kept, live.as_ref()));
            }
        }
        Ok(visible(Peer::of(&request)?, jobs, |job| &job.user))
    }

    type TallyStream = Rows<Usage>;

    async fn tally(
        &self,
        request: Request<JobsRequest>,
    ) -> Result<Response<Self::TallyStream>, Status> {
        Ok(visible(Peer::of(&request)?, self.broker.usage().await, |usage| &usage.user))
    }

    async fn show(&self, request: Request<ShowJob>) -> Result<Response<JobDetail>, Status> {
        let ShowJob { job, output_from } = request.get_ref();
        let (user, id) = resolve(Peer::of(&request)?, job.as_ref())?;
        let mut detail = self.detail(user, id).await?;
        let seen = output_from.saturating_sub(detail.output_offset).min(detail.output.len() as u64);
        detail.output = detail.output.slice(seen as usize..);
        detail.output_offset += seen;
        Ok(Response::new(detail))
    }

    async fn cancel(&self, request: Request<CancelJob>) -> Result<Response<JobCancelled>, Status> {
        let CancelJob { job, origin } = request.get_ref();
        let (user, id) = resolve(Peer::of(&request)?, job.as_ref())?;
        let origin: String = origin.chars().take(ORIGIN_CHARS).collect();
        let reason = format!("the job was cancelled by {origin}");
        let mut was_running = self.broker.cancel(user, Some(id), reason.clone()).await;
        if let Some(keeper) = &self.keeper {
            was_running |= keeper.cancel(user, Some(id), &reason).await;
        }
        Ok(Response::new(JobCancelled { was_running }))
    }
}

impl Keeper {
    /// The gRPC service.
    pub fn into_server(self) -> DetachedServer<Self> {
        DetachedServer::new(self)
    }

    async fn named(&self, peer: Peer, job: Option<&JobRef>) -> Result<Arc<Kept>, Status> {
        self.get(resolve(peer, job)?).await?.ok_or_else(unknown)
    }
}

#[tonic::async_trait]
impl Detached for Keeper {
    async fn submit(
        &self,
        request: Request<Streaming<Consignment>>,
    ) -> Result<Response<JobRef>, Status> {
        let Peer { user, role, .. } = Peer::of(&request)?;
        let caller = Caller { user, is_guest: role == Role::Guest };
        // If the caller leaves, this sees its stream end, and deletes the draft off the node's thread.
        let keeper = self.clone();
        let accepted =
            tokio::spawn(async move { keeper.accept(caller, request.into_inner()).await });
        let (user, id) = accepted.await.map_err(|cause| Status::internal(cause.to_string()))??;
        Ok(Response::new(JobRef { user: user.to_wire(), id: id.to_wire() }))
    }

    type CollectStream = Replies<JournalEntry>;

    async fn collect(
        &self,
        request: Request<CollectJob>,
    ) -> Result<Response<Self::CollectStream>, Status> {
        let job = self.named(Peer::of(&request)?, request.get_ref().job.as_ref()).await?;
        collect::entries(job, request.into_inner()).await.map(Response::new)
    }

    type ReadStream = Replies<BlobPart>;

    async fn read(
        &self,
        request: Request<ReadResult>,
    ) -> Result<Response<Self::ReadStream>, Status> {
        let ReadResult { job, blob } = request.get_ref();
        let job = self.named(Peer::of(&request)?, job.as_ref()).await?;
        collect::blob(&job, BlobId::from_wire(blob.as_ref())?).await.map(Response::new)
    }

    async fn release(&self, request: Request<ReleaseJob>) -> Result<Response<JobReleased>, Status> {
        let ReleaseJob { job, at_once } = request.get_ref();
        let job = self.named(Peer::of(&request)?, job.as_ref()).await?;
        self.let_go(job, *at_once).await.map(|()| Response::new(JobReleased {}))
    }
}

fn is_running(job: &JobSummary) -> bool {
    matches!(job.state(), State::Running | State::Paused)
}

/// A detached job's line in a list. The scheduler's own goes back only to the last restart.
fn merge(kept: JobSummary, live: Option<&JobSummary>) -> JobSummary {
    match live.filter(|_| is_running(&kept)) {
        Some(live) => JobSummary { queued: live.queued, running: live.running, ..kept },
        None => kept,
    }
}

fn may_see(peer: Peer, user: UserId) -> bool {
    peer.role != Role::Guest || peer.user == user
}

fn visible<T>(peer: Peer, rows: Vec<T>, user: impl Fn(&T) -> &[u8]) -> Response<Rows<T>> {
    let is_visible = |row: &T| UserId::from_wire(user(row)).is_ok_and(|it| may_see(peer, it));
    Response::new(stream::iter(rows.into_iter().filter(is_visible).map(Ok).collect::<Vec<_>>()))
}

/// The job that a request names, if its caller may know of it.
fn resolve(peer: Peer, job: Option<&JobRef>) -> Result<(UserId, JobId), Status> {
    let job = job.ok_or_else(|| Status::invalid_argument("no job is named"))?;
    let (user, id) = (UserId::from_wire(&job.user)?, JobId::from_wire(&job.id)?);
    may_see(peer, user).then_some((user, id)).ok_or_else(unknown)
}

fn unknown() -> Status {
    Status::not_found("this broker has no such job")
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, executor::block_on};
    use jinni_proto::NodeId;

    use super::*;

    #[test]
    fn a_guest_reaches_only_its_own_jobs_and_a_member_reaches_all() {
        let [own, other] = [UserId::random(), UserId::random()];
        let jobs = [own, other].map(|it| JobRef { user: it.to_wire(), id: it.to_wire() });
        for (role, count) in [(Role::Guest, 1), (Role::Member, 2)] {
            let peer = Peer { node: NodeId::random(), user: own, role };
            let listed = visible(peer, jobs.to_vec(), |job| &job.user).into_inner();
            let listed: Vec<_> = block_on(listed.map(Result::unwrap).collect());
            assert_eq!(listed, jobs[..count]);
            let named = jobs.iter().filter(|job| resolve(peer, Some(job)).is_ok());
            assert!(named.eq(&jobs[..count]));
        }
    }
}
