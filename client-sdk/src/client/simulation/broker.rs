//! The real scheduler, with stand-ins for the broker's driver and its proxies.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_broker::{Action, Caller, JobKey, Scheduler};
use jinni_lookup::{CacheEvent, Item};
use jinni_proto::{ServiceId, service, v1::to_broker::Frame};

use super::{
    network::{Closing, Message, Network, Service, Socket},
    node::{node_of, user},
};

const BACKOFFS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Broker {
    node: usize,
    pub scheduler: Scheduler,
    links: BTreeMap<ServiceId, Link>,
    has_news: bool,
}

struct Link {
    listing: Option<Arc<Item>>,
    /// The item that was dialled, or for which the host has since answered.
    trusted: Arc<Item>,
    stage: Stage,
    socket: Option<Socket>,
    due: Option<Instant>,
    backoff: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Resting,
    Dialling,
    Connected,
    /// Connected, and a health check is out.
    Probing,
    /// The host has closed the connection, and is dead if it now refuses one.
    Knocking,
}

impl Broker {
    pub fn new(node: usize) -> Self {
        Self { node, scheduler: Scheduler::default(), links: BTreeMap::new(), has_news: false }
    }

    pub fn on_client_message(&mut self, socket: Socket, message: Message, network: &mut Network) {
        let (job, now) = (JobKey(socket.connection as u64), network.now);
        let caller = Caller { user: user(), is_guest: false };
        match message {
            Message::ToBroker(Frame::Start(start)) => {
                self.scheduler.on_job_started(job, caller, start, now).unwrap()
            }
            Message::ToBroker(frame) => self.scheduler.on_client_frame(job, frame, now).unwrap(),
            Message::Closed(_) => self.scheduler.on_job_ended(job, now),
            _ => {}
        }
        self.has_news = true;
        self.send(network);
    }

    pub fn on_host_message(&mut self, socket: Socket, message: Message, network: &mut Network) {
        let (scheduler, now) = (&mut self.scheduler, network.now);
        let mut links = self.links.iter_mut();
        let Some((&id, link)) = links.find(|(_, it)| it.socket == Some(socket)) else { return };
        match (message, link.stage) {
            (Message::FromHost(frame), _) => scheduler.on_host_frame(id, frame, now),
            (Message::Accepted, Stage::Dialling) => {
                link.stage = Stage::Connected;
                scheduler.on_host_listed(link.trusted.clone());
            }
            (Message::Healthy, _) => {
                link.stage = Stage::Connected;
                link.due = link.listing.is_none().then_some(now + PROBE_PATIENCE);
                link.trusted = link.listing.clone().unwrap_or(link.trusted.clone());
            }
            (message, Stage::Knocking) => {
                if matches!(message, Message::Closed(Closing::Refused)) {
                    scheduler.on_host_dead(id, now);
                }
                link.rest(network);
            }
            (Message::Closed(closing), _) => {
                scheduler.on_host_lost(id, Some("it is lost".into()), now);
                if closing == Closing::Ended {
                    (link.stage, link.due) = (Stage::Knocking, None);
                    link.socket = Some(network.dial(self.node, node_of(id), Service::Compute));
                } else {
                    link.rest(network);
                }
            }
            _ => {}
        }
        self.has_news = true;
        self.send(network);
    }

    pub fn tend(&mut self, changes: Vec<CacheEvent>, network: &mut Network) {
        let now = network.now;
        changes.into_iter().for_each(|change| self.on_change(change));
        self.links.retain(|&id, link| {
            let has_moved = link.listing.as_ref().is_none_or(|it| it.stamp != link.trusted.stamp);
            let is_due = link.due.take_if(|at| *at <= now).is_some();
            match (link.stage, link.socket, &link.listing) {
                (Stage::Resting, _, None) => {
                    self.scheduler.on_host_lost(id, None, now);
                    return false;
                }
                (Stage::Resting, _, Some(item)) if is_due || has_moved => {
                    link.backoff =
                        if has_moved { BACKOFFS[0] } else { BACKOFFS[1].min(link.backoff * 2) };
                    (link.stage, link.due, link.trusted) = (Stage::Dialling, None, item.clone());
                    link.socket = Some(network.dial(self.node, node_of(id), Service::Compute));
                }
                (Stage::Connected, Some(socket), _) if has_moved && link.due.is_none() => {
                    network.send(socket, Message::HealthCheck);
                    (link.stage, link.due) = (Stage::Probing, Some(now + PROBE_PATIENCE));
                }
                (Stage::Probing, ..) if is_due => {
                    self.scheduler.on_host_lost(id, Some("it does not answer".into()), now);
                    self.has_news = true;
                    link.rest(network);
                }
                _ => {}
            }
            true
        });
        if std::mem::take(&mut self.has_news)
            || self.scheduler.deadline().is_some_and(|at| at <= now)
        {
            self.scheduler.schedule(now);
            self.send(network);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.links.values().filter_map(|link| link.due).chain(self.scheduler.deadline()).min()
    }

    fn on_change(&mut self, change: CacheEvent) {
        let (id, listing) = match change {
            CacheEvent::Added(item) | CacheEvent::Changed(item) => (item.id, Some(item)),
            CacheEvent::Removed(id) => (id, None),
        };
        if let Some(link) = self.links.get_mut(&id) {
            link.listing = listing;
        } else if listing.as_ref().is_some_and(|item| item.offers(service::COMPUTE)) {
            // No item has this stamp, so the host is dialled at once.
            let trusted = Arc::new(Item::new(id, Vec::new()));
            let (stage, backoff) = (Stage::Resting, BACKOFFS[0]);
            self.links
                .insert(id, Link { listing, trusted, stage, socket: None, due: None, backoff });
        }
    }

    fn send(&mut self, network: &mut Network) {
        for action in self.scheduler.drain_actions() {
            match action {
                Action::ToClient(JobKey(connection), frame) => {
                    let socket = Socket { connection: connection as usize, is_server: true };
                    network.send(socket, Message::FromBroker(frame));
                }
                Action::ToHost(id, frame) => {
                    if let Some(Link {
                        stage: Stage::Connected | Stage::Probing,
                        socket: Some(socket),
                        ..
                    }) = self.links.get(&id)
                    {
                        network.send(*socket, Message::ToHost(frame));
                    }
                }
            }
        }
    }
}

impl Link {
    fn rest(&mut self, network: &mut Network) {
        self.socket.take().into_iter().for_each(|socket| network.close(socket));
        (self.stage, self.due) = (Stage::Resting, Some(network.now + self.backoff));
    }
}
