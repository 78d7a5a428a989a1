//! The real registry and tracker, with stand-ins for the tasks that carry their messages.

use std::time::{Duration, Instant};

use jinni_lookup::{
    Change, Item, LEASE, LeaseId, WatchEvent,
    cores::{After, Registry, Tracker, Transition},
};
use jinni_net::{Peer, Role};
use tokio::sync::broadcast::Receiver;

use super::{
    network::{Message, Network, Service, Socket},
    node::{id_of, user},
};

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
/// A renewal's time-out, and then a health check's.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(2250);
const REDIAL_DELAYS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(2)];

pub struct Lookup {
    registry: Registry,
    transitions: Receiver<Transition>,
    watchers: Vec<Socket>,
    epoch: u64,
    pub next_sweep: Instant,
}

impl Lookup {
    pub fn new(epoch: u64, now: Instant) -> Self {
        let registry = Registry::default();
        let (_, transitions) = registry.snapshot(now.into());
        Self { registry, transitions, watchers: Vec::new(), epoch, next_sweep: now }
    }

    pub fn on_message(&mut self, socket: Socket, message: Message, network: &mut Network) {
        let now = network.now.into();
        let caller =
            Peer { node: id_of(network.peer(socket)).into(), user: user(), role: Role::Member };
        match message {
            Message::Register(item) => {
                let lease = self.registry.register(caller, item, LEASE, now).ok();
                network.send(socket, Message::Leased(lease));
            }
            Message::Renew(lease) => {
                let renewed = self.registry.renew(caller, lease, LEASE, now);
                network.send(socket, Message::Leased(renewed.is_ok().then_some(lease)));
            }
            Message::Watch => {
                let (records, _) = self.registry.snapshot(now);
                self.publish(network);
                let mut items: Vec<_> = records.iter().map(|record| record.item.clone()).collect();
                items.sort_by_key(|item| item.id);
                let snapshot = WatchEvent::Snapshot { epoch: self.epoch, items };
                network.send(socket, Message::Watched(snapshot));
                self.watchers.push(socket);
            }
            Message::Closed(_) => self.watchers.retain(|other| *other != socket),
            _ => {}
        }
        self.publish(network);
    }

    pub fn tend(&mut self, network: &mut Network) {
        if self.next_sweep <= network.now {
            let deadline = self.registry.sweep(network.now.into());
            self.next_sweep = deadline.map_or(network.now + LEASE, |it| it.into_std());
            self.publish(network);
        }
    }

    fn publish(&mut self, network: &mut Network) {
        let mut changes = Vec::new();
        while let Ok(Transition { before, after }) = self.transitions.try_recv() {
            changes.extend(match (before.map(|it| it.item.id), after) {
                (None, After::Listed(it)) => Some((it.item.id, Change::Added(it.item.clone()))),
                (Some(id), After::Listed(it)) => Some((id, Change::Changed(it.item.clone()))),
                (id, After::Cancelled) => id.map(|id| (id, Change::Left(id))),
                (id, After::Expired) => id.map(|id| (id, Change::Expired(id))),
            });
        }
        if changes.is_empty() {
            return;
        }
        // A sweep's order is its table's, which no seed decides.
        changes.sort_by_key(|(id, _)| *id);
        for watcher in &self.watchers {
            let changes = changes.iter().map(|(_, change)| change.clone()).collect();
            network.send(*watcher, Message::Watched(WatchEvent::Changes(changes)));
        }
    }
}

/// One node's dealings with every lookup: its registration, and its cache.
pub struct Membership {
    node: usize,
    item: Option<Item>,
    pub tracker: Tracker,
    posts: Vec<Post>,
}

struct Post {
    lookup: usize,
    socket: Option<Socket>,
    lease: Option<LeaseId>,
    /// When to dial, renew, or give up on an answer.
    due: Option<Instant>,
    is_waiting: bool,
    delay: Duration,
}

impl Membership {
    pub fn new(node: usize, item: Option<Item>, lookups: &[usize], now: Instant) -> Self {
        let post = |&lookup| Post {
            lookup,
            socket: None,
            lease: None,
            due: Some(now),
            is_waiting: false,
            delay: REDIAL_DELAYS[0],
        };
        Self { node, item, tracker: Tracker::default(), posts: lookups.iter().map(post).collect() }
    }

    pub fn on_message(&mut self, socket: Socket, message: Message, network: &mut Network) {
        let now = network.now;
        let Some(post) = self.posts.iter_mut().find(|it| it.socket == Some(socket)) else { return };
        match message {
            Message::Accepted => {
                network.send(socket, Message::Watch);
                (post.due, post.delay) = (self.item.as_ref().map(|_| now), REDIAL_DELAYS[0]);
            }
            Message::Leased(lease) => {
                (post.lease, post.is_waiting) = (lease, false);
                post.due = Some(lease.map_or(now, |_| now + RENEWAL_PERIOD));
            }
            Message::Watched(event) => {
                self.tracker.on_event(id_of(post.lookup).into(), event, now.into())
            }
            Message::Closed(_) => post.lose(&mut self.tracker, network),
            _ => {}
        }
    }

    pub fn tend(&mut self, network: &mut Network) {
        let now = network.now;
        for post in &mut self.posts {
            if post.due.take_if(|at| *at <= now).is_none() {
                continue;
            }
            match (post.socket, &self.item) {
                (Some(socket), Some(item)) if !post.is_waiting => {
                    let register = || Message::Register(item.clone());
                    network.send(socket, post.lease.map_or_else(register, Message::Renew));
                    (post.due, post.is_waiting) = (Some(now + ANSWER_TIMEOUT), true);
                }
                (Some(socket), _) => {
                    network.close(socket);
                    post.lose(&mut self.tracker, network);
                }
                (None, _) => {
                    post.socket = Some(network.dial(self.node, post.lookup, Service::Lookup))
                }
            }
        }
        self.tracker.on_time(now.into());
    }

    pub fn deadline(&self) -> Option<Instant> {
        let tracker = self.tracker.next_deadline().map(|it| it.into_std());
        self.posts.iter().filter_map(|post| post.due).chain(tracker).min()
    }
}

impl Post {
    fn lose(&mut self, tracker: &mut Tracker, network: &mut Network) {
        let now = network.now;
        tracker.on_lost(id_of(self.lookup).into(), now.into());
        (self.socket, self.lease, self.is_waiting) = (None, None, false);
        self.due = Some(now + self.delay.mul_f64(1.0 - network.random.f64() / 2.0));
        self.delay = REDIAL_DELAYS[1].min(self.delay * 2);
    }
}
