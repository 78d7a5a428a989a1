//! The Jobs service.

use futures::stream;
use jinni_net::{Peer, Role};
use jinni_proto::{
    JobId, UserId,
    v1::{
        CancelJob, JobCancelled, JobDetail, JobRef, JobSummary, JobsRequest, ShowJob, Usage,
        jobs_server::{Jobs, JobsServer},
    },
};
use tonic::{Request, Response, Status};

use crate::Broker;

const ORIGIN_CHARS: usize = 200;

type Rows<T> = stream::Iter<std::vec::IntoIter<Result<T, Status>>>;

/// Serves a broker's jobs.
pub struct JobsService {
    broker: Broker,
}

impl JobsService {
    /// The gRPC service.
    pub fn server(broker: Broker) -> JobsServer<Self> {
        JobsServer::new(Self { broker })
    }
}

#[tonic::async_trait]
impl Jobs for JobsService {
    type ListStream = Rows<JobSummary>;

    async fn list(
        &self,
        request: Request<JobsRequest>,
    ) -> Result<Response<Self::ListStream>, Status> {
        Ok(visible(Peer::of(&request)?, self.broker.jobs().await, |job| &job.user))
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
        let mut detail = self.broker.job(user, id).await.ok_or_else(unknown)?;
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
        let was_running = self.broker.cancel(user, Some(id), reason).await;
        Ok(Response::new(JobCancelled { was_running }))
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
pub(super) fn resolve(peer: Peer, job: Option<&JobRef>) -> Result<(UserId, JobId), Status> {
    let job = job.ok_or_else(|| Status::invalid_argument("no job is named"))?;
    let (user, id) = (UserId::from_wire(&job.user)?, JobId::from_wire(&job.id)?);
    may_see(peer, user).then_some((user, id)).ok_or_else(unknown)
}

pub(super) fn unknown() -> Status {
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
