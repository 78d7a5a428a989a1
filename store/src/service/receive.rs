//! Taking in one blob, from the caller or from the hosts that the caller refers to.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future, stream};
use jinni_net::Peer;
use jinni_proto::{
    BlobId, NodeId,
    v1::{
        Offer, Piece, Progress, ReadRequest, Setback, Supply, Upstream, store_client::StoreClient,
        supply::Frame,
    },
};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{interval, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{Replies, StoreService, read::HEARTBEAT};
use crate::{Courier, Error, Pin, traffic::Transfer, tree::Layout};

const REPORT_INTERVAL: Duration = Duration::from_millis(25);
/// A durable blob is synced this often as it comes, so that little is left to do at its end.
const SYNC_PAUSE: Duration = Duration::from_millis(100);
/// A source that has sent nothing for this long is given up.
const SILENCE: Duration = HEARTBEAT.saturating_mul(4);
/// The most pieces that are handed to the disk's thread at once.
const BATCH: usize = 16;

pub(super) async fn begin(
    service: &StoreService,
    caller: Peer,
    mut supply: Streaming<Supply>,
) -> Result<Replies<Progress>, Status> {
    let Some(Supply { frame: Some(Frame::Offer(offer)) }) = supply.message().await? else {
        return Err(Status::invalid_argument("a delivery begins with its offer"));
    };
    let pin = service.store()?.pin(caller.user, BlobId::from_wire(offer.blob.as_ref())?);
    if offer.doubted {
        pin.doubt();
    }
    let (reports, outgoing) = mpsc::channel(1);
    let (service, tally) = (service.clone(), Mutex::default());
    let transfer = service.traffic.begin(false, caller.node, pin.blob().size);
    let reception = Reception { service, caller, offer, pin, reports, tally, transfer };
    // The work is part of the reply, so it ends when the caller goes.
    let work = async move { reception.run(supply).await.err().map(|error| Err(error.into())) };
    let ending = work.into_stream().filter_map(future::ready);
    Ok(stream::select(ReceiverStream::new(outgoing).map(Ok), ending).boxed())
}

struct Reception {
    service: StoreService,
    caller: Peer,
    offer: Offer,
    pin: Pin,
    reports: mpsc::Sender<Progress>,
    tally: Mutex<Tally>,
    transfer: Transfer,
}

#[derive(Default)]
struct Tally {
    progress: Progress,
    /// When the first and the latest pieces came, and how much crossed the link after the first.
    flow: Option<(Instant, Instant, u64)>,
}

impl Reception {
    async fn run(&self, mut supply: Streaming<Supply>) -> Result<(), Error> {
        if self.is_unwanted() {
            return Ok(());
        }
        let _supplier = self.pin.supply();
        if !self.pin.prepare().await? {
            self.report(false).await;
            tokio::select! {
                biased;
                () = self.pin.completed() => {}
                ended = self.take_in(&mut supply) => return ended,
                () = self.keep_reporting() => return Ok(()),
                Err(error) = self.keep_syncing(), if self.offer.durable => return Err(error),
            }
        }
        self.transfer.end();
        if let Some((first, last, bytes)) = self.tally.lock().flow {
            self.service.meter.on_transfer(bytes, last - first);
        }
        if self.offer.durable {
            self.report(false).await;
            self.sync().await?;
        }
        self.report(true).await;
        while supply.message().await?.is_some() {}
        Ok(())
    }

    fn courier(&self) -> Courier {
        self.service.courier.for_addresses_from(self.caller)
    }

    fn is_unwanted(&self) -> bool {
        self.offer.for_tasks && !self.pin.is_here() && self.pin.is_only_pin()
    }

    /// Resolves when the caller ends its side.
    async fn take_in(&self, supply: &mut Streaming<Supply>) -> Result<(), Error> {
        let mut batches = supply.ready_chunks(BATCH);
        let mut upstream = None;
        loop {
            let batch = match upstream.take() {
                None => batches.next().await,
                Some(upstream) => tokio::select! {
                    batch = batches.next() => batch,
                    followed = self.follow(upstream) => followed.map(|()| Some(Vec::new()))?,
                },
            };
            let Some(batch) = batch else { return Ok(()) };
            let mut pieces = Vec::new();
            for frame in batch {
                upstream = None;
                match frame?.frame {
                    Some(Frame::Piece(piece)) => pieces.push(piece),
                    Some(Frame::Upstream(next)) => upstream = Some(next),
                    _ => {}
                }
            }
            if !pieces.is_empty() {
                self.transfer.redirect(self.caller.node);
            }
            self.store(pieces).await?;
        }
    }

    /// Reads from another host until that fails. An error is this host's own.
    async fn follow(&self, upstream: Upstream) -> Result<(), Error> {
        let source = upstream.source.clone().unwrap_or_default();
        if let Ok(node) = NodeId::from_wire(&source.id) {
            self.transfer.redirect(node);
        }
        let error = loop {
            let had = self.pin.standing();
            let outcome = self.read_from(&upstream).await?;
            if matches!(outcome, Some(Error::Host(_))) {
                self.courier().hang_up(&source).await;
            }
            match outcome {
                None | Some(Error::Host(_)) if self.pin.standing() != had => {}
                error => break error.unwrap_or_else(Error::broken_off),
            }
        };
        self.tally.lock().progress.setback = Some(Setback {
            source: source.id,
            reason: error.to_string(),
            absent: matches!(error, Error::Lost(_)),
            damaged: matches!(error, Error::Damaged(_)),
        });
        self.report(false).await;
        Ok(())
    }

    /// Asks once for what is missing. Returns the source's fault, if it has one.
    async fn read_from(&self, upstream: &Upstream) -> Result<Option<Error>, Error> {
        let (need, compress) = (Some(self.pin.standing().1), self.offer.compress);
        let request = ReadRequest { blob: self.offer.blob.clone(), need, compress };
        let source = upstream.source.clone().unwrap_or_default();
        let call = async {
            let via = self.courier().connect_to_source(&source, upstream.relay.clone()).await?;
            let via = via.acting_for(self.caller.user, self.caller.role);
            Ok::<_, Status>(StoreClient::new(via).read(request).await?.into_inner())
        };
        let mut batches = pin!(futures::TryFutureExt::try_flatten_stream(call).ready_chunks(BATCH));
        loop {
            let batch = match timeout(SILENCE, batches.next()).await {
                Ok(Some(batch)) => batch.into_iter().collect::<Result<_, _>>(),
                Ok(None) => return Ok(None),
                Err(_) => Err(Status::unavailable(format!("it has been silent for {SILENCE:?}"))),
            };
            match batch {
                Ok(pieces) => match self.store(pieces).await {
                    Err(damage @ Error::Damaged(_)) => return Ok(Some(damage)),
                    other => other?,
                },
                Err(status) => return Ok(Some(status.into())),
            }
        }
    }

    async fn store(&self, pieces: Vec<Piece>) -> Result<(), Error> {
        let (layout, now) = (Layout::of(self.pin.blob()), Instant::now());
        let has_tree = pieces.iter().any(|piece| !piece.tree.is_empty());
        for piece in pieces.iter().filter(|piece| !piece.data.is_empty()) {
            self.transfer.count(piece.data.len());
            let Tally { progress, flow } = &mut *self.tally.lock();
            progress.received += layout.length(piece.index) as u64;
            progress.read_nanos = progress.read_nanos.saturating_add(piece.read_nanos);
            let (first, last, bytes) = flow.get_or_insert((now, now, 0));
            (*last, *bytes) = (now, *bytes + piece.data.len() as u64 * u64::from(now > *first));
        }
        let took = self.pin.store(pieces).await?;
        self.tally.lock().progress.disk_nanos += took.as_nanos() as u64;
        if has_tree {
            self.report(false).await;
        }
        Ok(())
    }

    /// Resolves once the blob is no longer wanted.
    async fn keep_reporting(&self) {
        let (mut ticks, mut reported) = (interval(REPORT_INTERVAL), self.pin.standing());
        while !self.is_unwanted() {
            ticks.tick().await;
            if std::mem::replace(&mut reported, self.pin.standing()) != reported {
                self.report(false).await;
            }
        }
    }

    async fn keep_syncing(&self) -> Result<std::convert::Infallible, Error> {
        loop {
            sleep(SYNC_PAUSE).await;
            self.sync().await?;
        }
    }

    async fn sync(&self) -> Result<(), Error> {
        let started = Instant::now();
        // It counts even if it is cut short, since the next one then waits for the same work.
        let _timer = scopeguard::guard((), |()| {
            self.tally.lock().progress.disk_nanos += started.elapsed().as_nanos() as u64;
        });
        self.pin.sync().await
    }

    async fn report(&self, whole: bool) {
        if let Ok(permit) = self.reports.reserve().await {
            let ((bytes, need), tally) = (self.pin.standing(), self.tally.lock());
            permit.send(Progress { whole, bytes, need: Some(need), ..tally.progress.clone() });
        }
    }
}
