//! Seeing one blob onto one host, from whichever source the blob's plan names.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future, stream};
use jinni_proto::{
    NodeId, intern,
    v1::{
        HostRef, Need, Offer, Piece, Progress, Setback, Supply, Upstream,
        store_client::StoreClient, supply::Frame,
    },
};
use tokio::{sync::mpsc, time::interval};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::Courier;
use crate::{
    Content, Error, Original, Parcel, Pin, Store,
    content::{BATCH_BYTES, wanted},
    plan::Source,
    tree::Layout,
};

/// How often a host that says nothing is judged.
const TICK: Duration = Duration::from_millis(25);

/// Why a blob is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// A task on the host needs it. The delivery ends early if that ceases to be so.
    ForTasks,
    /// The host must have it.
    Plain,
    /// The host must have it on the disk itself.
    Durable,
}

/// A finished delivery. Until it is dropped, the host keeps the blob.
#[derive(Default)]
pub struct Delivery {
    /// How many bytes the host lacked and received, before any compression.
    pub received: u64,
    /// How many of them left this process.
    pub emitted: u64,
    /// The time spent reading them at their source.
    pub read: Duration,
    /// From the host's first answer until it had them all.
    pub transfer: Duration,
    /// The time that the host spent writing and syncing them.
    pub disk: Duration,
    _call: Option<(mpsc::Sender<Supply>, parking_lot::Mutex<Streaming<Progress>>)>,
    _pin: Option<Pin>,
}

impl Courier {
    /// Gets `parcel` onto `host`. Deliveries of one parcel share its plan, and so feed each other.
    ///
    /// `on_progress` is told how many of the blob's bytes the host has.
    pub async fn deliver(
        &self,
        parcel: &Parcel,
        host: &HostRef,
        terms: Terms,
        on_progress: impl Fn(u64),
    ) -> Result<Delivery, Error> {
        let link = self.link(host)?;
        let turn = intern(&mut link.deliveries.lock(), parcel.blob(), Arc::default);
        let _turn = turn.lock().await;
        let queue = if parcel.blob().is_transient { &link.arguments } else { &link.blobs };
        let _place = queue.acquire().await;
        if let Some(store) = &self.0.local {
            return self.deliver_locally(parcel, host, store, terms).await;
        }
        let name = Source::Host(link.node);
        let mut errand =
            Errand { courier: self, parcel, host, name, terms, delivery: Delivery::default() };
        loop {
            let received = errand.delivery.received;
            match errand.attempt(&on_progress).await {
                Ok(()) => return Ok(errand.delivery),
                // The host keeps what it has, so the next attempt goes on from there.
                Err(Error::Host(_)) if errand.delivery.received > received => {}
                Err(Error::Damaged(_)) => return Err(Error::changed()),
                Err(error) => return Err(error),
            }
        }
    }

    async fn deliver_locally(
        &self,
        parcel: &Parcel,
        host: &HostRef,
        store: &Store,
        terms: Terms,
    ) -> Result<Delivery, Error> {
        let (pin, started) = (store.pin(self.user(), parcel.blob()), Instant::now());
        let mut delivery = Delivery::default();
        if terms == Terms::ForTasks && pin.is_only_pin() {
            return Ok(delivery);
        }
        if let Some(Content::Memory(bytes)) = parcel.original().map(|it| it.content)
            && parcel.blob().is_transient
        {
            return pin.store_whole(bytes).await.map(|()| Delivery { _pin: Some(pin), ..delivery });
        }
        while !pin.prepare().await? {
            let original = parcel.original().ok_or_else(Error::absent)?;
            let mut batches = pin!(pieces(original, pin.standing().1, false).ready_chunks(16));
            while let Some(batch) = batches.next().await {
                let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
                delivery.received += batch.iter().map(|it| it.data.len() as u64).sum::<u64>();
                delivery.read += Duration::from_nanos(batch.iter().map(|it| it.read_nanos).sum());
                delivery.disk += pin.store(batch).await.map_err(|error| match error {
                    Error::Damaged(_) => Error::changed(),
                    other => other,
                })?;
            }
        }
        delivery.transfer = started.elapsed();
        if terms == Terms::Durable {
            pin.sync().await?;
            delivery.disk += started.elapsed() - delivery.transfer;
        }
        // This host's cache is small, and its copy costs nothing to keep.
        parcel.held_by(host, Some(pin.clone().into()));
        Ok(Delivery { emitted: delivery.received, _pin: Some(pin), ..delivery })
    }

    async fn offer(
        &self,
        host: &HostRef,
        offer: Offer,
    ) -> Result<(mpsc::Sender<Supply>, Streaming<Progress>), Error> {
        let (supply, frames) = mpsc::channel(2);
        let offer = stream::iter([Supply { frame: Some(Frame::Offer(offer)) }]);
        let mut client = StoreClient::new(self.connect(host, self.relay()).await?);
        Ok((supply, client.receive(offer.chain(ReceiverStream::new(frames))).await?.into_inner()))
    }
}

struct Errand<'a> {
    courier: &'a Courier,
    parcel: &'a Parcel,
    host: &'a HostRef,
    name: Source,
    terms: Terms,
    delivery: Delivery,
}

impl Errand<'_> {
    async fn attempt(&mut self, on_progress: &impl Fn(u64)) -> Result<(), Error> {
        let Self { courier, parcel, host, name, terms, .. } = *self;
        let offer = Offer {
            blob: Some(parcel.blob().to_wire()),
            for_tasks: terms == Terms::ForTasks,
            durable: terms == Terms::Durable,
            compress: parcel.is_compressible,
            doubted: false,
        };
        if !courier.connect(host, courier.relay()).await?.is_direct() {
            parcel.plan.send_modify(|plan| plan.on_far(name));
        }
        let (supply, mut reports) = courier.offer(host, offer).await?;
        let seat = scopeguard::guard((), |()| parcel.plan.send_modify(|plan| plan.on_left(name)));
        let is_whole = self.follow(&supply, &mut reports, on_progress).await?;
        if is_whole {
            scopeguard::ScopeGuard::into_inner(seat);
            parcel.held_by(host, None);
            self.delivery._call = Some((supply, reports.into()));
        }
        (is_whole || terms == Terms::ForTasks).then_some(()).ok_or_else(Error::broken_off)
    }

    /// Returns false if the host ends the call.
    async fn follow(
        &mut self,
        supply: &mpsc::Sender<Supply>,
        reports: &mut Streaming<Progress>,
        on_progress: &impl Fn(u64),
    ) -> Result<bool, Error> {
        let (parcel, name, size) = (self.parcel, self.name, self.parcel.blob().size);
        let Some(mut progress) = reports.message().await? else { return Ok(false) };
        if !progress.whole {
            parcel.plan.send_modify(|plan| plan.on_joined(name, self.host, progress.bytes));
        }
        let (mut changes, mut ticks) = (parcel.plan.subscribe(), interval(TICK));
        let (mut feed, mut fed) = (future::pending().boxed(), None);
        let mut trouble = "no host has it, and nor does this program".to_owned();
        while !progress.whole {
            on_progress(progress.bytes);
            let need = progress.need.clone().unwrap_or_default();
            let order = parcel.plan.borrow().source(name).map(|(it, host)| (it, host.clone()));
            // A host with leftovers is sent the tree first, and only then says what else it needs.
            let wish = order.as_ref().map(|(source, _)| (*source, need.pieces.is_empty()));
            if progress.bytes < size && (wish.is_none() || wish != fed) {
                let (source, host) = order.ok_or_else(|| Error::Lost(trouble.clone()))?;
                (feed, fed) = (self.feed(source, host, need, supply.clone()).boxed(), wish);
            }
            let (since, mut report) = (Instant::now(), None);
            tokio::select! {
                biased;
                next = reports.message() => report = Some(next?),
                Err(error) = &mut feed => return Err(error),
                _ = changes.changed() => {}
                _ = ticks.tick() => {}
            }
            if progress.bytes < size {
                self.delivery.transfer += since.elapsed();
            }
            if let Some(report) = report {
                let Some(report) = report else { return Ok(false) };
                self.count(&progress, &report, fed.is_some_and(|it| it.0 == Source::Sender));
                if let Some(setback) = report.setback.as_ref()
                    && report.setback != progress.setback
                {
                    trouble = self.set_back(setback)?;
                }
                progress = report;
            }
            parcel.plan.send_if_modified(|it| it.on_progress(name, progress.bytes, Instant::now()));
        }
        on_progress(size);
        Ok(true)
    }

    fn count(&mut self, earlier: &Progress, report: &Progress, is_from_here: bool) {
        let gain = |field: fn(&Progress) -> u64| field(report).saturating_sub(field(earlier));
        self.delivery.received += gain(|it| it.received);
        self.delivery.emitted += gain(|it| it.received) * u64::from(is_from_here);
        self.delivery.read += Duration::from_nanos(gain(|it| it.read_nanos));
        self.delivery.disk += Duration::from_nanos(gain(|it| it.disk_nanos));
    }

    /// Returns what to say if no other source is left.
    fn set_back(&self, setback: &Setback) -> Result<String, Error> {
        let source = Source::Host(NodeId::from_wire(&setback.source)?);
        let holder = self.parcel.holders().into_iter().find(|it| it.id == setback.source);
        self.parcel.plan.send_modify(|plan| match holder {
            Some(_) if setback.absent || setback.damaged => plan.on_left(source),
            _ => plan.on_setback(self.name, source),
        });
        let name = holder.as_ref().map_or("another host", |holder| &holder.name);
        let trouble = format!("it cannot be read from {name}: {}", setback.reason);
        if let Some(holder) = holder.filter(|_| setback.damaged) {
            let (courier, blob) = (self.courier.clone(), Some(self.parcel.blob().to_wire()));
            let doubt = Offer { blob, for_tasks: true, doubted: true, ..Offer::default() };
            tokio::spawn(async move { courier.offer(&holder, doubt).await.map(drop) });
        }
        Ok(trouble)
    }

    fn feed(
        &self,
        source: Source,
        host: HostRef,
        need: Need,
        supply: mpsc::Sender<Supply>,
    ) -> impl Future<Output = Result<Infallible, Error>> + use<> {
        let frames = match self.parcel.original() {
            Some(original) if source == Source::Sender => {
                let pieces = pieces(original, need, self.parcel.is_compressible);
                pieces.map_ok(Frame::Piece).boxed()
            }
            original => {
                // This process is a better way round than the broker.
                let relay = self.courier.relay().filter(|_| original.is_none());
                stream::iter([Ok(Frame::Upstream(Upstream { source: Some(host), relay }))]).boxed()
            }
        };
        async move {
            let mut frames = frames;
            // If the call has failed, the host's side of it says why.
            while let Some(frame) = frames.try_next().await?
                && supply.send(Supply { frame: Some(frame) }).await.is_ok()
            {}
            future::pending().await
        }
    }
}

fn pieces(
    original: Original,
    need: Need,
    compress: bool,
) -> impl Stream<Item = Result<Piece, Error>> + Send {
    let layout = Layout::of(original.blob());
    let tree = original.tree.filter(|_| need.tree);
    let tree = tree.map(|tree| Ok(Piece { tree: tree.to_wire(), ..Piece::default() }));
    let batch = BATCH_BYTES.div_ceil(layout.piece_bytes) as usize;
    let batches = stream::iter(wanted(need, layout)).chunks(batch).map(Ok);
    stream::iter(tree).chain(original.content.pieces(layout, batches, compress))
}
