//! Keeping a service served and listed.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use futures::StreamExt;
use jinni_lookup::{Item, JoinManager, LEASE};
use jinni_net::{ListenError, Server};
use jinni_proto::{Attributes, ServiceId, Value};
use tokio::{
    runtime::Handle,
    sync::watch,
    task::JoinHandle,
    time::{interval, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Offer, ServiceInfo, Template, info::NODE, offer::check_own, refused};
use crate::{Error, Lookup, client::Engine, runner::block_on};

/// How often the machine's addresses are looked at.
const REFRESH: Duration = Duration::from_secs(2);

/// A published service. It is withdrawn when this is dropped, or within one lease of the
/// program's death.
#[must_use = "the service is withdrawn when this is dropped"]
pub struct Publication {
    /// Closing it tells the keeper to withdraw.
    item: watch::Sender<Item>,
    keeper: JoinHandle<()>,
    /// Last, since it waits for the keeper.
    _engine: Arc<Engine>,
}

/// A server that is running.
struct Serving {
    task: AbortOnDropHandle<Infallible>,
    locate: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

impl Lookup {
    /// Lists a service under a lease that is renewed for you, and returns once a lookup has it.
    ///
    /// gRPC handlers run on the Tokio runtime that this is called in, or else on the client's own
    /// thread. Either way they must not block.
    ///
    /// # Errors
    ///
    /// [`Error::Service`] if the offer is over a limit or uses a name of Jinni's own, or its port
    /// cannot be had. [`Error::Refused`] for a guest, and [`Error::Unreachable`] if no lookup lists
    /// it.
    pub async fn publish(&self, offer: Offer) -> Result<Publication, Error> {
        self.engine.route.refuse_guest("publish a service")?;
        let mut item = offer.item()?;
        let serving = (!offer.mounts.is_empty()).then(|| self.serve(offer, &mut item));
        let serving = serving.transpose()?;
        let mut listings = self.watch(Template::of_id(item.id))?;
        let (spawner, discovery) = (self.engine.spawner(), &self.engine.route.discovery);
        let manager = {
            let _inside = spawner.runtime.enter();
            JoinManager::start(discovery, item.clone()).map_err(refused)?
        };
        let (item, versions) = watch::channel(item);
        let keep = keep(manager, versions, serving);
        let keeper = spawner.tracker.spawn_on(keep, &spawner.runtime);
        let publication = Publication { item, keeper, _engine: self.engine.clone() };

        let listed = async move {
            let unlisted = |_| Error::Unreachable(format!("no lookup listed it within {LEASE:?}"));
            timeout(LEASE, listings.next()).await.map_err(unlisted)
        };
        self.engine.run(listed).await.map(|_| publication)
    }

    /// [`Lookup::publish`], for programs with no async code.
    pub fn publish_blocking(&self, offer: Offer) -> Result<Publication, Error> {
        block_on(self.publish(offer))
    }

    fn serve(&self, offer: Offer, item: &mut Item) -> Result<Serving, Error> {
        let runtime = Handle::try_current().unwrap_or(self.engine.spawner().runtime.clone());
        let _inside = runtime.enter();
        let dialer = self.engine.route.discovery.dialer();
        let listener = dialer.listen(offer.port).map_err(|cause| match cause {
            ListenError::InUse(port) => refused(format!("port {port} is in use")),
            ListenError::Refused(port, cause) => {
                refused(format!("cannot listen on port {port}: {cause}"))
            }
            other => refused(other),
        })?;
        let locate = Box::new(listener.locator());
        item.addresses = locate();
        item.attributes.insert(NODE.into(), dialer.identity().peer().node.to_string().into());
        let server = Server::new(dialer.identity());
        let server = offer.mounts.into_iter().fold(server, |server, mount| mount(server));
        Ok(Serving { task: AbortOnDropHandle::new(runtime.spawn(server.serve(listener))), locate })
    }
}

impl Publication {
    /// The id under which it is listed.
    pub fn id(&self) -> ServiceId {
        self.item.borrow().id
    }

    /// Its current attributes, and the addresses that it was published with.
    pub fn info(&self) -> ServiceInfo {
        ServiceInfo(Arc::new(self.item.borrow().clone()))
    }

    /// Adds or changes one attribute.
    ///
    /// # Errors
    ///
    /// As for [`Publication::update`].
    pub fn set(&self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        self.update(|attributes| drop(attributes.insert(name.into(), value.into())))
    }

    /// Changes any attributes, which watchers see as one change. `change` must not use this
    /// publication.
    ///
    /// # Errors
    ///
    /// [`Error::Service`] if the result is over a limit or has `jinni_node`. Nothing then changes.
    pub fn update(&self, change: impl FnOnce(&mut Attributes)) -> Result<(), Error> {
        let mut outcome = Ok(());
        self.item.send_if_modified(|item| {
            outcome = edited(item.clone(), change).map(|edited| *item = edited);
            outcome.is_ok()
        });
        outcome
    }

    /// Like dropping it, but waits up to a second for the lookups to confirm.
    pub async fn withdraw(self) {
        drop(self.item);
        // It fails only if the client has stopped.
        let _ = self.keeper.await;
    }
}

impl fmt::Debug for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publication").field(&self.id()).finish()
    }
}

fn edited(mut item: Item, change: impl FnOnce(&mut Attributes)) -> Result<Item, Error> {
    let node = item.attributes.remove_entry(NODE);
    change(&mut item.attributes);
    check_own(&item.attributes)?;
    item.attributes.extend(node);
    item.check().map(|()| item).map_err(refused)
}

/// Serves until the leases are cancelled, so that callers hear of the end before they feel it.
async fn keep(manager: JoinManager, mut item: watch::Receiver<Item>, mut serving: Option<Serving>) {
    let mut ticks = interval(REFRESH);
    loop {
        let server_ended = async { Some((&mut serving.as_mut()?.task).await) };
        tokio::select! {
            changed = item.changed() => if changed.is_err() { break },
            // Its runtime has been shut down.
            Some(_) = server_ended => break,
            _ = ticks.tick() => {}
        }
        // The attributes were checked when they were set, and the system's addresses are sound.
        let _ = manager.update(|listed| {
            listed.attributes = item.borrow().attributes.clone();
            serving.iter().for_each(|serving| listed.addresses = (serving.locate)());
        });
    }
    manager.stop().await;
}
