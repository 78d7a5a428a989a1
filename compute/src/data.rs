//! A blob that a lane needs on this host, from asking for it until its last task is done.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use jinni_net::spawn;
use jinni_proto::{BlobId, UserId};
use jinni_store::{Pin, Store};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::host::{Event, LaneKey};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Datum {
    pub pin: Pin,
    stage: Arc<Mutex<Stage>>,
    _waiter: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unprepared,
    Coming,
    Ready,
}

/// Where a host's lanes get their data.
#[derive(Clone)]
pub(crate) struct Depot {
    pub store: Store,
    events: mpsc::Sender<Event>,
    /// Room is given in the order of the tasks, or two could each take half of what both need.
    turn: Arc<tokio::sync::Mutex<()>>,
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
    pub fn blob(&self) -> BlobId {
        self.pin.blob()
    }

    pub fn has_room(&self) -> bool {
        *self.stage.lock() >= Stage::Coming
    }

    pub fn is_ready(&self) -> bool {
        *self.stage.lock() == Stage::Ready
    }

    /// Whether it was ready, and its file has been touched since.
    pub fn has_spoiled(&self) -> bool {
        self.pin.reconsider();
        self.is_ready() && !self.pin.is_whole()
    }
}

impl Depot {
    pub fn new(store: Store, events: mpsc::Sender<Event>) -> Self {
        Self { store, events, turn: Arc::default() }
    }

    pub fn claim(&self, lane: LaneKey, user: UserId, blob: BlobId) -> Arc<Datum> {
        let pin = self.store.pin(user, blob);
        let is_whole = pin.is_whole();
        let stage = Arc::new(Mutex::new(if is_whole { Stage::Ready } else { Stage::Unprepared }));
        let wait = || spawn(self.clone().wait(lane, pin.clone(), stage.clone()));
        let _waiter = (!is_whole).then(wait).map(AbortOnDropHandle::new);
        Arc::new(Datum { pin, stage, _waiter })
    }

    async fn wait(self, lane: LaneKey, pin: Pin, stage: Arc<Mutex<Stage>>) -> Option<()> {
        let tell = async |word| self.events.send(Event::OfDatum(lane, pin.blob(), word)).await.ok();
        let mut turn = OptionFuture::from((!pin.is_here()).then(|| self.turn.lock())).await;
        loop {
            match pin.prepare().await {
                Ok(true) => break,
                Ok(false) => {
                    *stage.lock() = Stage::Coming;
                    turn.take();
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
        *stage.lock() = Stage::Ready;
        tell(Word::Arrived).await
    }
}
