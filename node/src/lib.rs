//! A node: any of lookup, broker and compute in one process, behind one port, under one lease.

mod admin;
mod bandwidth;
mod description;
mod doctor;
mod holds;
mod keeping;
mod ousting;
mod summons;
mod vitals;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use futures::FutureExt;
use jinni_broker::{Broker, JobsService};
use jinni_compute::{Compute, ComputeOptions, LoadMeter, Surroundings};
use jinni_lookup::{Discovery, DiscoveryOptions, Item, ItemError, JoinManager, LookupService};
use jinni_net::{Dialer, Listener, Server, spawn};
use jinni_proto::{
    Attributes, names, service,
    v1::{admin_server::AdminServer, compute_server::ComputeServer, doctor_server::DoctorServer},
};
use jinni_store::{Absent, Addresses, Courier, Meter, Store, StoreService};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::{admin::EditsError, vitals::Vitals};
use self::{
    admin::{Admin, Steward},
    description::Description,
    doctor::Doctor,
    holds::Holds,
};

/// What a node does.
#[derive(Default)]
pub struct NodeOptions {
    /// Whether it is a lookup.
    pub lookup: bool,
    /// Whether it is a broker.
    pub broker: bool,
    /// Where a broker keeps detached jobs. Without it, it takes none.
    pub jobs: Option<PathBuf>,
    /// Present if it is a host.
    pub compute: Option<ComputeOptions>,
    /// Its detected attributes.
    pub facts: Attributes,
    /// Its owner's attributes, which win over any that are detected or measured.
    pub overrides: Attributes,
    /// The file that keeps the edits made to its host. Without one, they end with the node.
    pub edits: Option<PathBuf>,
    /// How it finds lookups. Its own lookup is added, and announced if mDNS is on.
    pub discovery: DiscoveryOptions,
}

/// A node could not start.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// Its attributes are over a limit.
    #[error(transparent)]
    Item(#[from] ItemError),
    /// Its host's stored edits are unusable.
    #[error(transparent)]
    Edits(#[from] EditsError),
    /// Its folder is unusable.
    #[error("cannot prepare the host's folder {0}: {1}")]
    Folder(String, io::Error),
}

/// A running node. Dropping it is a crash; [`Node::stop`] is the clean way.
pub struct Node {
    discovery: Discovery,
    compute: Option<Compute>,
    holds: Holds,
    vitals: Vitals,
    draining: CancellationToken,
    stop: tokio::sync::oneshot::Sender<()>,
    registration: AbortOnDropHandle<()>,
    _survey: Option<AbortOnDropHandle<()>>,
    _summonses: JoinSet<()>,
    _ousting: AbortOnDropHandle<()>,
    _server: AbortOnDropHandle<()>,
}

impl Node {
    /// Serves on `listener`, and registers with the lookups that it finds.
    pub fn start(
        listener: Listener,
        dialer: Dialer,
        options: NodeOptions,
    ) -> Result<Self, NodeError> {
        let NodeOptions {
            lookup,
            broker,
            jobs,
            compute,
            mut facts,
            overrides,
            edits,
            mut discovery,
        } = options;
        let node = dialer.identity().peer().node;
        let locate = listener.locator();
        let mut server = Server::new(dialer.identity());
        let mut types = Vec::new();

        if lookup {
            // The last address is loopback, which works whatever becomes of the others.
            discovery.hints.splice(..0, locate().pop());
            discovery.announce = listener.port();
            server = server.with(LookupService::start().into_server());
            types.push(service::LOOKUP.to_owned());
        }
        let discovery = Discovery::start(dialer.clone(), discovery);
        let broker = broker.then(|| Broker::start(&discovery));
        let keep = |(folder, broker)| keeping::start(folder, broker, dialer.clone(), &listener);
        let keeper = jobs.zip(broker.clone()).map(keep);
        if let Some(keeper) = &keeper {
            server = server.with(keeper.clone().into_server());
            facts.insert(names::HAS_BATTERY.into(), keeping::has_battery().into());
        }
        if let Some(broker) = &broker {
            server = server.with(broker.clone().into_server());
            server = server.with(JobsService::server(broker.clone(), keeper.clone()));
            types.push(service::BROKER.to_owned());
        }
        let start_host = |options: ComputeOptions| {
            facts.insert(names::SLOTS.into(), options.slots.into());
            let folder = options.folder.display().to_string();
            let lookups = discovery.clone();
            let surroundings = Surroundings {
                attributes: facts.clone().into_iter().chain(overrides.clone()).collect(),
                dialer: dialer.clone(),
                doors: server.doors().clone(),
                addresses: Box::new(listener.locator()),
                lookups: Box::new(move || lookups.addresses()),
            };
            Compute::start(options, surroundings).map_err(|cause| NodeError::Folder(folder, cause))
        };
        let compute = compute.map(start_host).transpose()?;
        let holds = Holds::new();
        if compute.is_some() {
            server = server.with(holds.clone().into_server());
            types.push(service::COMPUTE.to_owned());
        }

        let (mut _summonses, draining) = (JoinSet::new(), CancellationToken::new());
        if let (Some(broker), Some(_)) = (&broker, listener.port()) {
            server.doors().take_callbacks(&dialer);
            let locate = listener.locator();
            _summonses.spawn(summons::issue(discovery.clone(), broker.unreached(), locate).boxed());
        }
        if let (Some(_), Some(caller)) = (&compute, listener.caller()) {
            _summonses.spawn(summons::answer(discovery.clone(), caller, draining.clone()).boxed());
        }
        let doctor = DoctorServer::new(Doctor {
            discovery: discovery.clone(),
            broker: broker.clone(),
            store: compute.as_ref().map(|compute| compute.store().clone()),
        });

        let revocations = dialer.identity().revocations().clone();
        let ousting =
            ousting::enforce(revocations, broker.clone(), keeper.clone(), compute.clone());
        let _ousting = AbortOnDropHandle::new(spawn(ousting));

        let (courier, link) = (Courier::new(dialer, None), Meter::default());
        let is_measured = compute.is_some() && !overrides.contains_key(names::BANDWIDTH);
        let survey = bandwidth::keep_measured(discovery.clone(), courier.clone(), link.clone());
        let _survey = (is_measured && listener.port().is_some())
            .then(|| AbortOnDropHandle::new(spawn(survey)));
        let mut description = Description {
            link: link.watch(),
            locate: Box::new(locate),
            meter: compute.as_ref().map(|_| LoadMeter::new()),
            standing: broker.as_ref().map(Broker::standing),
            keeper,
            overrides,
            steward: None,
        };
        let mut item = Item { attributes: facts, ..Item::new(node.into(), types) };
        description.refresh(&mut item);
        let store = compute.as_ref().map(|compute| compute.store().clone());
        let store = StoreService::new(store, courier, link);
        if let Some(compute) = compute.clone() {
            let plain = item.attributes.clone();
            description.steward = Some(Steward::start(edits, compute, store.traffic(), plain)?);
        }
        let steward = description.steward.clone();
        let manager = JoinManager::start(&discovery, description.edited(&item))?;
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let registration = AbortOnDropHandle::new(spawn(async move {
            tokio::select! {
                () = description.keep_current(&manager, item) => {}
                _ = stopped => {}
            }
            manager.stop().await;
        }));

        let vitals = Vitals {
            discovery: discovery.clone(),
            steward: steward.clone(),
            broker: broker.clone(),
        };
        let hosts = broker.map(|it| Arc::new(move |host| it.addresses(host)) as Addresses);
        let store = store.into_server(hosts);
        let admin = store.alongside(AdminServer::new(Admin(steward)));
        let server = match compute.clone() {
            Some(compute) => server.with(store.alongside(compute.into_server())),
            None => server.with(store.alongside(Absent::<ComputeServer<Compute>>::default())),
        };
        let server = server.with(store.alongside(doctor)).with(admin).with(store);
        let _server = AbortOnDropHandle::new(spawn(server.serve(listener)));
        Ok(Self {
            discovery,
            compute,
            holds,
            vitals,
            draining,
            stop,
            registration,
            _survey,
            _summonses,
            _ousting,
            _server,
        })
    }

    /// The node's view of the lookups.
    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    /// Reads its figures.
    pub fn vitals(&self) -> Vitals {
        self.vitals.clone()
    }

    /// Its blobs, if it is a host.
    pub fn store(&self) -> Option<&Store> {
        self.compute.as_ref().map(Compute::store)
    }

    /// Resolves once its host has had no work for this long; never, if it is no host.
    pub async fn idled(&self, limit: Duration) {
        let Some(compute) = &self.compute else { return std::future::pending().await };
        while let Some(rest) = limit.checked_sub(compute.survey().await.idle) {
            tokio::time::sleep(rest).await;
        }
    }

    /// Takes no more tasks, and waits for those that are running.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.holds.close();
        if let Some(compute) = &self.compute {
            compute.drain().await;
        }
    }

    /// Cancels the node's leases and stops it. Tasks that still run here are rerun elsewhere.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.registration.await;
        self.discovery.shutdown().await;
    }
}
