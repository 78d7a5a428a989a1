//! The owner's side of a group's tasks: starting them, and telling each how the others end.

use std::{fmt, marker::PhantomData, ops::Deref, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use jinni_net::{Authority, CredentialError, Identity, Role, Token};
use jinni_proto::v1::{GroupFault, Seat, group_header::Kind};
use prost::Message;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Group, GroupError, Messenger, Party, exchange::Exchange, frame::Frame, freight::Freight,
    link::INQUEST, outlet::Outlet,
};
use crate::{
    Error, FailureKind, HostInfo, Submit, TaskHandle,
    blob::{Handles, Packed},
    client::Lane,
    registry::Registration,
    runner::block_on,
};

/// An output that has yet to be decoded, on the thread of whoever asks for it.
type Encoded = (&'static Registration, Packed);

/// The tasks that [`Group::start`] started. Dropping it cancels those that have not ended.
///
/// It leads to the owner's [`Messenger`]. Asking for the results ends the owner's part, so members
/// that then wait for a value from it fail.
#[must_use = "dropping it cancels the tasks"]
pub struct Running<T> {
    messenger: Messenger,
    endings: FuturesUnordered<AbortOnDropHandle<(usize, Result<Encoded, Error>)>>,
    lanes: Vec<Arc<Lane>>,
    _group: Group,
    _task: PhantomData<fn() -> T>,
}

impl<T: Submit + 'static> Running<T> {
    pub(super) fn start(group: &Group, task: impl FnMut(usize) -> T) -> Result<Self, Error> {
        // All are made first, so that a panic in `task` starts none.
        let tasks: Vec<_> = (0..group.size()).map(task).collect();
        let (token, key) = mint().map_err(Error::setup)?;
        let hosts: Vec<_> = group.hosts().map(HostInfo::reference).collect();
        let dialer = group.engine.route.discovery.dialer().clone();
        let runtime = group.engine.spawner().runtime.clone();
        let freight = Freight { courier: group.engine.route.courier.clone(), store: None };
        let exchange = Exchange::new(Party::Owner, hosts.clone(), key, dialer, runtime, freight);
        // No member may end, and be announced, before there is a link to every other.
        let link = |rank: usize| exchange.update(|state| exchange.add_link(state, rank.into()));
        let outlets: Vec<_> = (0..group.size()).map(link).collect();

        let (endings, mut lanes) = (FuturesUnordered::new(), Vec::new());
        let mut seat = Seat { rank: 0, hosts, token };
        for (rank, (task, outlet)) in tasks.into_iter().zip(outlets).enumerate() {
            let (host, hold) = &group.members[rank];
            seat.rank = rank as u32;
            let view = host.at_most_once().with(|spec| {
                spec.policy.start_at_once = true;
                spec.policy.context = seat.encode_to_vec().into();
            });
            let (handle, lost) = (view.submit(Undecoded(task)), hold.lost());
            let watch = supervise(exchange.clone(), rank, outlet, handle, lost);
            endings.push(AbortOnDropHandle::new(exchange.runtime.spawn(watch)));
            lanes.push(view.lane);
        }
        let messenger = Messenger(exchange);
        Ok(Self { messenger, endings, lanes, _group: group.clone(), _task: PhantomData })
    }

    /// The outputs, by rank. At the first failure it returns that, and cancels the other tasks.
    pub async fn results(mut self) -> Result<Vec<T::Output>, Error> {
        let mut outputs = Vec::new();
        self.retire();
        while let Some((rank, output)) = self.next().await {
            outputs.push((rank, Ok(output?)));
        }
        decode::<T>(outputs).collect()
    }

    /// [`Running::results`], for code that is not async.
    pub fn wait(self) -> Result<Vec<T::Output>, Error> {
        block_on(self.results())
    }

    /// How each task ended, by rank. After a failure it still waits for the others.
    pub async fn outcomes(mut self) -> Vec<Result<T::Output, Error>> {
        let mut outputs = Vec::new();
        self.retire();
        while let Some(ending) = self.next().await {
            outputs.push(ending);
        }
        decode::<T>(outputs).collect()
    }

    fn retire(&self) {
        announce(&self.messenger.0, Party::Owner);
    }

    async fn next(&mut self) -> Option<(usize, Result<Encoded, Error>)> {
        Some(self.endings.next().await?.unwrap_or((usize::MAX, Err(Error::Stopped))))
    }
}

impl<T> Deref for Running<T> {
    type Target = Messenger;

    fn deref(&self) -> &Messenger {
        &self.messenger
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        if !self.endings.is_empty() {
            self.lanes.iter().for_each(|lane| lane.abandon());
        }
        // A clone of the messenger may outlive this.
        self.messenger.0.update(|state| state.inbox.fail(GroupError::Over));
    }
}

impl<T> fmt::Debug for Running<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// Follows one member to its end, and tells the others.
async fn supervise<T: Submit>(
    exchange: Arc<Exchange>,
    rank: usize,
    outlet: Arc<Outlet>,
    mut handle: TaskHandle<Undecoded<T>>,
    hold_lost: impl Future<Output = String>,
) -> (usize, Result<Encoded, Error>) {
    let lost = |cause: &str| Error::Group(exchange.lost(rank.into(), cause));
    let link_lost = async {
        let ended = exchange.call(rank, &outlet).await;
        outlet.close();
        let fault = ended.err()?;
        sleep(INQUEST).await;
        Some(fault)
    };
    let outcome = tokio::select! {
        biased;
        outcome = &mut handle => outcome.map_err(|error| match error {
            Error::Task(it) if it.kind == FailureKind::OutcomeUnknown => lost(&it.message),
            other => other,
        }),
        reason = hold_lost => Err(lost(&reason)),
        Some(fault) = link_lost => Err(fault.into()),
    };
    outlet.close();
    let Err(error) = &outcome else {
        announce(&exchange, rank.into());
        return (rank, outcome);
    };
    handle.cancel();
    let (lost, reason) = match error {
        Error::Group(GroupError::Lost { reason, .. }) => (true, reason.clone()),
        other => (false, other.to_string()),
    };
    let fault = GroupFault { rank: rank as u32, lost, reason };
    if exchange.update(|state| state.inbox.fail(GroupError::from_wire(fault.clone()))) {
        tell_members(&exchange, Kind::Fault(fault));
    }
    (rank, outcome)
}

fn announce(exchange: &Exchange, finished: Party) {
    exchange.update(|state| state.inbox.finish(finished));
    tell_members(exchange, Kind::Finished(finished.to_wire()));
}

fn tell_members(exchange: &Exchange, news: Kind) {
    let frame = Frame::signal(news);
    exchange.update(|state| state.links.clone()).iter().for_each(|link| link.push(&frame));
}

fn decode<T: Submit>(
    mut outputs: Vec<(usize, Result<Encoded, Error>)>,
) -> impl Iterator<Item = Result<T::Output, Error>> {
    outputs.sort_by_key(|(rank, _)| *rank);
    outputs.into_iter().map(|(_, output)| output.and_then(|(task, value)| T::decode(task, value)))
}

/// A new authority's only token, and the owner's key under it.
fn mint() -> Result<(String, Identity), CredentialError> {
    let credential = Authority::generate()?.issue("group", Role::Member)?;
    let key = Identity::ephemeral(&credential)?;
    Ok((Token { credential, locators: Vec::new() }.reveal(), key))
}

struct Undecoded<T>(T);

impl<T: Submit> Submit for Undecoded<T> {
    type Output = Encoded;

    fn encode(self, buffer: &mut Vec<u8>) -> (&'static Registration, Result<Handles, Error>) {
        self.0.encode(buffer)
    }

    fn decode(task: &'static Registration, value: Packed) -> Result<Encoded, Error> {
        Ok((task, value))
    }
}
