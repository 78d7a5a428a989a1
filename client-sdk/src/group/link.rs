//! A connection between two parties: making it, and carrying frames until one says goodbye.

use std::{io, time::Duration};

use jinni_lookup::LEASE;
use jinni_net::{DialError, Passage};
use jinni_proto::{
    NodeId,
    v1::{GroupFault, group_header::Kind},
};
use tokio::{
    io::{AsyncWriteExt, ReadHalf},
    time::{Instant, sleep},
};

use super::{
    GroupError, Party,
    exchange::Exchange,
    frame::{self, Frame},
    inbox::Topic,
    outlet::Outlet,
};
use crate::error::inert;

const HEARTBEAT: Duration = Duration::from_secs(1);
const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// When a link breaks, the owner waits this long for the member's task to say why. Members wait
/// twice as long for the owner to pass that on.
pub(super) const INQUEST: Duration = Duration::from_secs(1);

impl Exchange {
    /// Connects to a member, and carries frames until it says goodbye.
    pub async fn call(&self, rank: usize, outlet: &Outlet) -> Result<(), GroupError> {
        let party = Party::Rank(rank);
        let is_over = self.until(|state| state.inbox.has_finished(party).then_some(()));
        tokio::select! {
            reached = self.reach(rank) => match reached? {
                Some(passage) => self.carry(party, passage, outlet).await,
                None => Ok(()),
            },
            () = is_over => Ok(()),
        }
    }

    /// A member's door stays closed for as long as its program takes to arrive and start.
    /// `None` if it is already leaving.
    async fn reach(&self, rank: usize) -> Result<Option<Passage>, GroupError> {
        let (host, lost) = (&self.hosts[rank], |cause: &str| self.lost(rank.into(), cause));
        let node = NodeId::from_wire(&host.id).map_err(|cause| lost(&cause.to_string()))?;
        let mut last_seen = Instant::now();
        loop {
            match self.dialer.knock(&host.addresses, node, &self.key).await {
                Ok(mut passage) => {
                    say(&mut passage, self.hello()).await;
                    match frame::read(&mut passage).await {
                        Ok((Some(Kind::Hello(_)), _)) => return Ok(Some(passage)),
                        Ok((Some(Kind::Goodbye(_)), _)) => return Ok(None),
                        _ => last_seen = Instant::now(),
                    }
                }
                Err(DialError::DoorClosed(_)) => last_seen = Instant::now(),
                Err(cause) if last_seen.elapsed() >= LEASE => {
                    return Err(lost(&format!("it cannot be reached by {} ({cause})", self.me)));
                }
                Err(_) => {}
            }
            sleep(REDIAL_PAUSE).await;
        }
    }

    pub fn hello(&self) -> Kind {
        Kind::Hello(self.me.to_wire())
    }

    /// Carries frames both ways until either end has said goodbye.
    pub async fn carry(
        &self,
        party: Party,
        passage: Passage,
        outlet: &Outlet,
    ) -> Result<(), GroupError> {
        let (reader, writer) = tokio::io::split(passage);
        let beat = async {
            loop {
                sleep(HEARTBEAT).await;
                if outlet.has_room() {
                    outlet.push(&Frame::signal(None));
                }
            }
        };
        tokio::select! {
            biased;
            ended = self.listen(party, reader, outlet) => ended,
            never = outlet.pump(writer) => match never {},
            never = beat => never,
        }
    }

    async fn listen(
        &self,
        party: Party,
        mut reader: ReadHalf<Passage>,
        outlet: &Outlet,
    ) -> Result<(), GroupError> {
        loop {
            // Frames that TLS has already buffered would otherwise never yield to other links.
            tokio::task::coop::consume_budget().await;
            self.until(|state| state.inbox.has_room_for(party).then_some(())).await;
            let (kind, body) = match frame::read(&mut reader).await {
                Ok(frame) => frame,
                // Closing is the answer to a goodbye.
                Err(cause)
                    if cause.kind() != io::ErrorKind::TimedOut && outlet.has_said_goodbye() =>
                {
                    return Ok(());
                }
                Err(cause) => return Err(self.lost(party, &cause.to_string())),
            };
            let put = |topic, body| self.update(|state| state.inbox.put(party, topic, body));
            match kind {
                Some(Kind::Value(name)) => put(Topic::Named(name), body)?,
                Some(Kind::Barrier(_)) => put(Topic::Barrier, body)?,
                Some(Kind::Stored(value)) => {
                    let lost = |cause| self.lost(party, &format!("its value is gone: {cause}"));
                    let body = self.freight.open(&value).map_err(lost)?;
                    outlet.push(&Frame::signal(Kind::Opened(true)));
                    put(Topic::Named(value.name), body)?;
                }
                Some(Kind::Opened(_)) => outlet.repay(),
                Some(Kind::Goodbye(_)) => return Ok(()),
                Some(Kind::Finished(other)) => {
                    self.update(|state| state.inbox.finish(Party::from_wire(other)));
                }
                Some(Kind::Fault(fault)) => {
                    _ = self.update(|state| state.inbox.fail(GroupError::from_wire(fault)))
                }
                Some(Kind::Hello(_)) | None => {}
            }
        }
    }
}

/// Writes the first frame. If that fails, so does the next read.
pub(super) async fn say(passage: &mut Passage, kind: Kind) {
    let _ = passage.write_all(&Frame::signal(kind).bytes).await;
    let _ = passage.flush().await;
}

impl GroupError {
    pub(super) fn from_wire(GroupFault { rank, lost, reason }: GroupFault) -> Self {
        let (rank, reason) = (rank as usize, inert(&reason));
        if lost { Self::Lost { party: rank.into(), reason } } else { Self::Failed { rank, reason } }
    }
}
