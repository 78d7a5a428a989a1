//! The watcher's side of a watch: whole snapshots, checked changes, and the upkeep of its lease.

use std::collections::BTreeMap;

use jinni_net::spawn;
use jinni_proto::{
    NodeId, ServiceId,
    v1::{self, item_change::Transition, watch_frame::Frame},
};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use crate::{
    Item, Lease, LookupError, Registrar, Template,
    item::check_addresses,
    lease::millis,
    limits::{LONGEST_LEASE, REFERRALS},
    registrar::{decode_item, decode_page},
};

/// Lookups, and where they are.
pub(crate) type Directory = BTreeMap<NodeId, Vec<String>>;

/// A stream of what one lookup holds for one template. Dropping it ends the watch.
pub struct Watch {
    frames: Streaming<v1::WatchFrame>,
    snapshot: Vec<Item>,
    changes_seen: u64,
    _renewer: AbortOnDropHandle<()>,
}

/// What a [`Watch`] reports.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchEvent {
    /// All that matches. It comes first, and again if the watcher falls far behind.
    Snapshot {
        /// Differs each time that the lookup starts.
        epoch: u64,
        /// In no order.
        items: Vec<Item>,
    },
    /// What happened next, in order, with nothing missed.
    Changes(Vec<Change>),
}

/// One transition of one item.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// It started to match.
    Added(Item),
    /// It changed, and still matches.
    Changed(Item),
    /// It is still registered, but no longer matches.
    Unmatched(ServiceId),
    /// Its lease was cancelled.
    Left(ServiceId),
    /// Its lease ran out, so it may have failed.
    Expired(ServiceId),
}

/// A watch's events, and what only discovery asks for.
pub(crate) enum Heard {
    Event(WatchEvent),
    Referrals(Directory),
}

impl Watch {
    /// The lease is long, and so cheap to keep: it matters only if the watcher falls silent, since
    /// a closed connection ends the watch at once.
    pub(crate) async fn open(
        registrar: &Registrar,
        template: &Template,
        referrals: bool,
    ) -> Result<Self, LookupError> {
        let asked_at = Instant::now();
        let (template, lease_millis) = (Some(template.to_wire()), millis(LONGEST_LEASE));
        let request = v1::WatchRequest { template, lease_millis, referrals };
        let mut frames = registrar.client().watch(request).await?.into_inner();
        let lease = match frames.message().await?.and_then(|it| it.frame) {
            Some(Frame::Lease(grant)) => Lease::from_wire(&grant, asked_at),
            _ => None,
        };
        let lease = lease.ok_or(LookupError::Malformed("no lease"))?;
        let _renewer = AbortOnDropHandle::new(spawn(keep(registrar.clone(), lease)));
        Ok(Self { frames, snapshot: Vec::new(), changes_seen: 0, _renewer })
    }

    /// The next event. After an error the watch is over. Safe to cancel.
    pub async fn next(&mut self) -> Result<WatchEvent, LookupError> {
        loop {
            if let Heard::Event(event) = self.hear().await? {
                return Ok(event);
            }
        }
    }

    pub(crate) async fn hear(&mut self) -> Result<Heard, LookupError> {
        loop {
            let frame = self.frames.message().await?;
            match frame.ok_or_else(|| LookupError::Transport("the watch ended".into()))?.frame {
                Some(Frame::Snapshot(v1::SnapshotPage { items, last, epoch })) => {
                    decode_page(items, &mut self.snapshot)?;
                    if last {
                        let items = std::mem::take(&mut self.snapshot);
                        return Ok(Heard::Event(WatchEvent::Snapshot { epoch, items }));
                    }
                }
                Some(Frame::Changes(v1::ItemChanges { first, changes })) => {
                    if first != self.changes_seen {
                        return Err(LookupError::Malformed("changes with a gap in their numbers"));
                    }
                    self.changes_seen += changes.len() as u64;
                    let changes = changes.into_iter().map(read_change).collect::<Result<_, _>>()?;
                    return Ok(Heard::Event(WatchEvent::Changes(changes)));
                }
                Some(Frame::Referrals(referrals)) => {
                    let bad = |_| LookupError::Malformed("referrals that are not valid");
                    return referrals_from_wire(referrals).map(Heard::Referrals).map_err(bad);
                }
                Some(Frame::Lease(_)) | None => {}
            }
        }
    }
}

/// If this fails, the stream does too: with its connection, or when its lease runs out.
async fn keep(registrar: Registrar, mut lease: Lease) -> Result<(), LookupError> {
    loop {
        sleep_until(lease.renew_at()).await;
        let renewal =
            async { registrar.renewals().await?.renew_one(lease.id, LONGEST_LEASE).await };
        // Boxed, so that the many watches that are only sleeping stay small.
        lease = Box::pin(renewal).await?;
    }
}

fn read_change(change: v1::ItemChange) -> Result<Change, LookupError> {
    let id = |id: &[u8]| ServiceId::from_wire(id).map_err(|_| LookupError::Malformed("a bad id"));
    Ok(match change.transition.ok_or(LookupError::Malformed("an unknown kind of change"))? {
        Transition::Added(item) => Change::Added(decode_item(item)?),
        Transition::Changed(item) => Change::Changed(decode_item(item)?),
        Transition::Unmatched(bytes) => Change::Unmatched(id(&bytes)?),
        Transition::Left(bytes) => Change::Left(id(&bytes)?),
        Transition::Expired(bytes) => Change::Expired(id(&bytes)?),
    })
}

pub(crate) fn referrals_from_wire(referrals: v1::Referrals) -> Result<Directory, Status> {
    if referrals.lookups.len() > REFERRALS {
        return Err(Status::invalid_argument(format!("there are at most {REFERRALS} referrals")));
    }
    let read = |v1::Referral { id, addresses }| {
        check_addresses(&addresses)?;
        Ok((NodeId::from_wire(&id)?, addresses))
    };
    referrals.lookups.into_iter().map(read).collect()
}

pub(crate) fn referrals_into_wire(directory: Directory) -> v1::Referrals {
    let referral = |(id, addresses): (NodeId, _)| v1::Referral { id: id.to_wire(), addresses };
    v1::Referrals { lookups: directory.into_iter().take(REFERRALS).map(referral).collect() }
}
