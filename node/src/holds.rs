//! The Holds service, which lets one group at a time hold this host.

use std::{convert::Infallible, sync::Arc};

use futures::{Stream, StreamExt};
use jinni_lookup::LEASE;
use jinni_net::{Outbox, Outgoing, spawn};
use jinni_proto::v1::{
    HoldReply, HoldRequest,
    hold_reply::State,
    holds_server::{self, HoldsServer},
};
use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
    time::timeout,
};
use tonic::{Request, Response, Status, Streaming};

type Replies = Outgoing<Result<HoldReply, Status>>;

#[derive(Clone)]
pub(crate) struct Holds {
    /// Its one permit goes to claims in the order that they came.
    turn: Arc<Semaphore>,
    /// Whether the owner that has the permit has its whole group.
    is_kept: watch::Sender<bool>,
}

struct Hold<'a> {
    holds: &'a Holds,
    _permit: SemaphorePermit<'a>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.holds.is_kept.send_replace(false);
    }
}

impl Holds {
    pub fn new() -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), is_kept: watch::Sender::new(false) }
    }

    /// Grants no more holds.
    pub fn close(&self) {
        self.turn.close();
    }

    pub fn into_server(self) -> HoldsServer<Self> {
        HoldsServer::new(self)
    }

    fn attach(
        &self,
        requests: impl Stream<Item = HoldRequest> + Send + Unpin + 'static,
    ) -> Replies {
        let (holds, (mut outbox, replies)) = (self.clone(), Outbox::new());
        let say = move |state: State| outbox.send(Ok(HoldReply { state: state.into() }));
        spawn(async move { holds.converse(requests, say).await });
        replies
    }

    /// Ends when the owner leaves, falls silent or is refused.
    async fn converse(
        &self,
        mut requests: impl Stream<Item = HoldRequest> + Unpin,
        mut say: impl FnMut(State),
    ) -> Option<Infallible> {
        let mut is_kept = self.is_kept.subscribe();
        if *is_kept.borrow() {
            say(State::Taken);
            tokio::select! {
                _ = is_kept.wait_for(|is_kept| !is_kept) => {}
                _ = requests.next() => return None,
            }
        }
        if self.turn.is_closed() {
            return None;
        }
        say(State::Free);
        let mut request = requests.next().await?;
        let _hold = tokio::select! {
            permit = self.turn.acquire() => Hold { holds: self, _permit: permit.ok()? },
            _ = is_kept.wait_for(|is_kept| *is_kept) => {
                say(State::Taken);
                return None;
            }
            _ = requests.next() => return None,
        };
        loop {
            self.is_kept.send_if_modified(|kept| request.keep && !std::mem::replace(kept, true));
            say(State::Granted);
            request = timeout(LEASE, requests.next()).await.ok()??;
        }
    }
}

#[tonic::async_trait]
impl holds_server::Holds for Holds {
    type HoldStream = Replies;

    async fn hold(
        &self,
        request: Request<Streaming<HoldRequest>>,
    ) -> Result<Response<Replies>, Status> {
        let requests = request.into_inner().scan((), |(), it| std::future::ready(it.ok()));
        Ok(Response::new(self.attach(requests)))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    struct Owner(Outbox<HoldRequest>, Replies);

    impl Owner {
        fn new(holds: &Holds) -> Self {
            let (outbox, requests) = Outbox::new();
            Self(outbox, holds.attach(requests))
        }

        /// One that has been granted its claim.
        async fn claiming(holds: &Holds) -> Self {
            let mut owner = Self::new(holds);
            assert_eq!(owner.hear().await, Some(State::Free));
            assert_eq!(owner.ask(false).await, Some(State::Granted));
            owner
        }

        async fn hear(&mut self) -> Option<State> {
            self.1.next().await.map(|reply| reply.unwrap().state())
        }

        async fn ask(&mut self, keep: bool) -> Option<State> {
            self.0.send(HoldRequest { keep });
            self.hear().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_claim_waits_for_a_rivals_and_fails_if_that_is_kept() {
        let holds = Holds::new();
        let first = Owner::claiming(&holds).await;
        let [mut second, mut third] = [(); 2].map(|()| Owner::new(&holds));
        for owner in [&mut second, &mut third] {
            assert_eq!(owner.hear().await, Some(State::Free));
            assert!(timeout(LEASE / 4, owner.ask(false)).await.is_err());
        }
        drop(first);
        assert_eq!(second.hear().await, Some(State::Granted));
        assert_eq!(second.ask(true).await, Some(State::Granted));
        assert_eq!(third.hear().await, Some(State::Taken));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_lasts_while_it_is_renewed_and_one_lease_more() {
        let holds = Holds::new();
        let mut owner = Owner::claiming(&holds).await;
        for _ in 0..5 {
            tokio::time::sleep(LEASE / 2).await;
            assert_eq!(owner.ask(true).await, Some(State::Granted));
        }
        let (mut rival, renewed) = (Owner::new(&holds), Instant::now());
        assert_eq!(rival.hear().await, Some(State::Taken));
        assert_eq!(rival.hear().await, Some(State::Free));
        assert_eq!(renewed.elapsed().as_secs(), LEASE.as_secs());
        assert_eq!(owner.hear().await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_draining_host_keeps_its_hold_and_grants_no_other() {
        let holds = Holds::new();
        let mut owner = Owner::claiming(&holds).await;
        holds.close();
        assert_eq!(owner.ask(true).await, Some(State::Granted));
        drop(owner);
        let mut late = Owner::new(&holds);
        while let Some(state) = late.hear().await {
            assert_eq!(state, State::Taken);
        }
    }
}
