//! A blob that a lane needs on this host, from asking for it until its last task is done.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jinni_proto::BlobId;
use jinni_store::Pin;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::host::{Event, LaneKey};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Datum {
    pub pin: Pin,
    is_ready: Arc<AtomicBool>,
    _waiter: Option<AbortOnDropHandle<Option<()>>>,
}

/// What the host hears of a datum that was not ready.
pub(crate) enum Word {
    /// There is room for it, and the client must see to the rest.
    Wanted,
    Arrived,
    /// It cannot be stored. An answer has that tried again.
    Trouble(jinni_store::Error, oneshot::Sender<()>),
}

impl Datum {
    pub fn new(pin: Pin, lane: LaneKey, events: &mpsc::Sender<Event>) -> Arc<Self> {
        let is_ready = Arc::new(AtomicBool::new(pin.is_whole()));
        let wait = || tokio::spawn(wait(pin.clone(), is_ready.clone(), lane, events.clone()));
        let _waiter = (!is_ready.load(Ordering::Relaxed)).then(wait).map(AbortOnDropHandle::new);
        Arc::new(Self { pin, is_ready, _waiter })
    }

    pub fn blob(&self) -> BlobId {
        self.pin.blob()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }
}

async fn wait(
    pin: Pin,
    is_ready: Arc<AtomicBool>,
    lane: LaneKey,
    events: mpsc::Sender<Event>,
) -> Option<()> {
    let tell = async |word| events.send(Event::OfDatum(lane, pin.blob(), word)).await.ok();
    loop {
        match pin.prepare().await {
            Ok(true) => break,
            Ok(false) => {
                tell(Word::Wanted).await?;
                pin.completed().await;
            }
            Err(error) => {
                let (answer, retry) = oneshot::channel();
                tell(Word::Trouble(error, answer)).await?;
                retry.await.ok()?;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
    is_ready.store(true, Ordering::Relaxed);
    tell(Word::Arrived).await
}
