//! A member's side of a group: joining before its task starts, and leaving after it ends.

use std::ops::Deref;

use jinni_net::{Dialer, Identity, Token};
use jinni_proto::v1::{Seat, failure::Cause, group_header::Kind};
use jinni_store::Courier;
use parking_lot::Mutex;
use prost::Message;

use super::{
    GroupError, Messenger, Party, exchange::Exchange, frame::Frame, freight::Freight, inbox::Topic,
};
use crate::{Error, TaskContext, client::Reactor, runner::Station};

/// A runner has one task in hand, and a member shares its runner with no child.
static CURRENT: Mutex<Option<Member>> = Mutex::new(None);

/// A task's place in its group. It leads to a [`Messenger`], which sends and receives.
#[derive(Clone, Debug)]
pub struct Member {
    rank: usize,
    messenger: Messenger,
}

impl TaskContext {
    /// This task's place in the group whose [`start`](super::Group::start) started it.
    ///
    /// # Errors
    ///
    /// [`GroupError::NotAMember`] if none did.
    pub fn group(&self) -> Result<Member, Error> {
        Ok(CURRENT.lock().clone().ok_or(GroupError::NotAMember)?)
    }
}

impl Member {
    /// Its number, from 0 to one less than the group's size.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Waits until every member has called this as often as this one has.
    ///
    /// # Errors
    ///
    /// [`GroupError::Finished`] if a member ends without coming, and as for any
    /// [wait](Messenger#errors).
    pub async fn barrier(&self) -> Result<(), Error> {
        let (size, frame) = (self.size(), Frame::signal(Kind::Barrier(true)));
        // Each round doubles the number of members that this one has heard of.
        for step in (0..).map(|round| 1 << round).take_while(|step| *step < size) {
            let [ahead, behind] =
                [step, size - step].map(|it| Party::Rank((self.rank + it) % size));
            self.post(ahead, || Topic::Barrier, &frame).await?;
            self.take(&[(Topic::Barrier, Some(behind))]).await?;
        }
        Ok(())
    }

    /// Its links get a thread of their own, so that no task can keep them from showing it alive.
    fn join(station: &Station) -> Result<(Self, Reactor), Error> {
        let context = station.lane.lock().policy.as_ref().map(|policy| policy.context.clone());
        let Seat { rank, hosts, token } =
            Seat::decode(context.unwrap_or_default()).map_err(Error::setup)?;
        let token: Token = token.parse().map_err(Error::setup)?;
        let key = Identity::ephemeral(&token.credential).map_err(Error::setup)?;
        let dialer = Dialer::through(station.tunnel.clone()).map_err(Error::setup)?;
        let reactor = Reactor::start()?;
        let runtime = reactor.spawner.runtime.clone();
        let _inside = runtime.enter();
        let door = station.tunnel.open_door(&key).map_err(Error::setup)?;

        let rank = rank as usize;
        let store = Some(crate::runner::path(&station.setup.blobs));
        let freight = Freight { courier: Courier::new(dialer.clone(), None), store };
        let exchange = Exchange::new(rank.into(), hosts, key, dialer, runtime.clone(), freight);
        let to_owner = exchange.update(|state| exchange.add_link(state, Party::Owner));
        tokio::spawn(exchange.clone().answer(door, to_owner));
        Ok((Self { rank, messenger: Messenger(exchange) }, reactor))
    }

    /// Waits until all that it sent has arrived, since its result tells the others just that.
    async fn leave(&self) -> Result<(), GroupError> {
        let exchange = &self.messenger.0;
        let (links, was_broken) = exchange.update(|state| {
            state.inbox.finish(exchange.me);
            (state.links.clone(), state.inbox.fault().is_some())
        });
        // The owner's link is the first, and goes last: it says which others need no goodbye.
        let (owners, others) = links.split_at(1);
        for links in [others, owners] {
            links.iter().for_each(|link| link.say_goodbye());
            let closed = exchange.until(|state| match state.inbox.fault() {
                Some(fault) => Some(Err(fault.clone())),
                None => links.iter().all(|link| link.is_closed()).then_some(Ok(())),
            });
            match closed.await {
                // Perhaps only this member knows that its last values did not arrive.
                Err(lost @ GroupError::Lost { .. }) if !was_broken => return Err(lost),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Deref for Member {
    type Target = Messenger;

    fn deref(&self) -> &Messenger {
        &self.messenger
    }
}

/// Whether the task in hand is a member of a group.
pub(super) fn is_one() -> bool {
    CURRENT.lock().is_some()
}

/// Runs a task whose lane has a seat in a group.
pub(crate) async fn attend<T>(
    station: &Station,
    task: impl Future<Output = Result<T, (Cause, String)>>,
) -> Result<T, (Cause, String)> {
    let (member, _reactor) = Member::join(station)
        .map_err(|cause| (Cause::Error, format!("it cannot join its group: {cause}")))?;
    *CURRENT.lock() = Some(member.clone());
    let mut outcome = task.await;
    CURRENT.lock().take();
    if outcome.is_ok()
        && let Err(fault) = member.leave().await
    {
        outcome = Err((Cause::Error, fault.to_string()));
    }
    // A thread that outlives the task may still have a clone.
    member.messenger.0.update(|state| state.inbox.fail(GroupError::Over));
    outcome
}
