//! A record of the blobs that cross a host's link, for people to look at.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use jinni_proto::{
    NodeId,
    v1::{TrafficReport, TransferReport},
};
use parking_lot::Mutex;

const UNDER_WAY: usize = 50;
const ENDED: usize = 20;

/// What one node has sent and received. Clones share it.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    received: u64,
    sent: u64,
    begun: u64,
    under_way: BTreeMap<u64, Entry>,
    /// The latest first.
    ended: VecDeque<Entry>,
}

struct Entry {
    is_outgoing: bool,
    peer: NodeId,
    size: u64,
    bytes: u64,
    began: Instant,
    latest: Instant,
}

/// One transfer, which ends when this is dropped.
pub(crate) struct Transfer(Traffic, u64);

impl Traffic {
    /// The totals, and the transfers that have moved anything.
    pub fn report(&self) -> TrafficReport {
        let record = self.0.lock();
        let moving = record.under_way.values().filter(|it| it.bytes > 0).take(UNDER_WAY);
        let ended = record.ended.iter().map(|entry| entry.report(true));
        TrafficReport {
            received_bytes: record.received,
            sent_bytes: record.sent,
            transfers: moving.map(|entry| entry.report(false)).chain(ended).collect(),
        }
    }

    pub(crate) fn begin(&self, is_outgoing: bool, peer: NodeId, size: u64) -> Transfer {
        let record = &mut *self.0.lock();
        record.begun += 1;
        record.under_way.insert(record.begun, Entry::new(is_outgoing, peer, size));
        Transfer(self.clone(), record.begun)
    }
}

impl Transfer {
    pub fn count(&self, bytes: usize) {
        let Record { received, sent, under_way, .. } = &mut *self.0.0.lock();
        if let Some(entry) = under_way.get_mut(&self.1) {
            *(if entry.is_outgoing { sent } else { received }) += bytes as u64;
            (entry.bytes, entry.latest) = (entry.bytes + bytes as u64, Instant::now());
        }
    }

    /// From now on, the pieces come from this node. What another has sent is listed apart.
    pub fn redirect(&self, peer: NodeId) {
        let record = &mut *self.0.0.lock();
        if let Some(entry) = record.under_way.get_mut(&self.1).filter(|it| it.peer != peer) {
            let next = Entry::new(entry.is_outgoing, peer, entry.size);
            let earlier = std::mem::replace(entry, next);
            record.remember(earlier);
        }
    }

    pub fn end(&self) {
        let mut record = self.0.0.lock();
        if let Some(entry) = record.under_way.remove(&self.1) {
            record.remember(entry);
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.end();
    }
}

impl Record {
    fn remember(&mut self, entry: Entry) {
        if entry.bytes > 0 {
            self.ended.truncate(ENDED - 1);
            self.ended.push_front(entry);
        }
    }
}

impl Entry {
    fn new(is_outgoing: bool, peer: NodeId, size: u64) -> Self {
        let began = Instant::now();
        Self { is_outgoing, peer, size, bytes: 0, began, latest: began }
    }

    fn report(&self, ended: bool) -> TransferReport {
        TransferReport {
            outgoing: self.is_outgoing,
            peer: self.peer.to_wire(),
            size: self.size,
            bytes: self.bytes,
            age_nanos: self.began.elapsed().as_nanos() as u64,
            elapsed_nanos: (self.latest - self.began).as_nanos() as u64,
            ended,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_totals_outlast_the_transfers_that_are_remembered() {
        let (traffic, peer) = (Traffic::default(), NodeId::random());
        (1..=30).for_each(|size| traffic.begin(true, peer, size).count(10));
        let (_waiting, moving) = (traffic.begin(false, peer, 98), traffic.begin(false, peer, 99));
        moving.count(7);
        let report = traffic.report();
        assert_eq!((report.sent_bytes, report.received_bytes), (300, 7));
        let listed = report.transfers.iter().map(|it| (it.size, it.ended));
        assert!(listed.eq([(99, false)].into_iter().chain((11..=30).rev().map(|it| (it, true)))));
    }
}
