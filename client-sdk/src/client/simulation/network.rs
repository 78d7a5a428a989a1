//! Machines, processes, and connections that behave as TCP's do: what is sent arrives in order, or
//! the connection ends.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::{Duration, Instant},
};

use fastrand::Rng;
use jinni_lookup::{Item, LeaseId, WatchEvent};
use jinni_proto::v1::{from_broker, from_host, to_broker, to_host};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// HTTP/2's pings, which only the end that dialled is quick to give up on.
const KEEPALIVE: Duration = Duration::from_secs(11);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Lookup,
    Broker,
    Compute,
}

#[derive(Debug)]
pub enum Message {
    Open,
    Accepted,
    Closed(Closing),
    HealthCheck,
    Healthy,
    Register(Item),
    Renew(LeaseId),
    Leased(Option<LeaseId>),
    Watch,
    Watched(WatchEvent),
    ToBroker(to_broker::Frame),
    FromBroker(from_broker::Frame),
    ToHost(to_host::Frame),
    FromHost(from_host::Frame),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closing {
    /// By the other end, or by its kernel when it died.
    Ended,
    Refused,
    Broken,
}

/// One end of a connection. Connections are numbered in the order that they were dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket {
    pub connection: usize,
    pub is_server: bool,
}

/// Of a machine or of a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Up,
    Paused,
    Down,
}

struct Connection {
    service: Service,
    ends: [End; 2],
    is_accepted: bool,
    is_broken: bool,
    /// When a ping could last have been answered.
    last_sound: Instant,
}

#[derive(Default)]
struct End {
    node: usize,
    is_open: bool,
    inbox: VecDeque<(Instant, Message)>,
    is_scheduled: bool,
}

pub struct Network {
    pub now: Instant,
    pub machines: Vec<State>,
    /// Each node's machine, and the state of its process.
    pub nodes: Vec<(usize, State)>,
    /// From one machine to another, nothing passes, or all is late.
    pub cuts: Vec<[usize; 2]>,
    pub delays: Vec<([usize; 2], Duration)>,
    pub random: Rng,
    connections: Vec<Connection>,
    arrivals: BinaryHeap<Reverse<(Instant, Socket)>>,
}

impl Socket {
    fn far(self) -> Self {
        Self { is_server: !self.is_server, ..self }
    }
}

impl Network {
    pub fn new(now: Instant, random: Rng) -> Self {
        let (machines, nodes, cuts, delays, connections, arrivals) = Default::default();
        Self { now, machines, nodes, cuts, delays, random, connections, arrivals }
    }

    pub fn machine(&self, node: usize) -> usize {
        self.nodes[node].0
    }

    pub fn is_running(&self, node: usize) -> bool {
        let (machine, state) = self.nodes[node];
        state == State::Up && self.machines[machine] == State::Up
    }

    /// Whether a call from one node would be answered by the other.
    pub fn answers(&self, from: usize, to: usize) -> bool {
        self.is_running(to) && self.passes(from, to) && self.passes(to, from)
    }

    pub fn service(&self, socket: Socket) -> Service {
        self.connections[socket.connection].service
    }

    pub fn owner(&self, socket: Socket) -> usize {
        self.end(socket).node
    }

    pub fn peer(&self, socket: Socket) -> usize {
        self.owner(socket.far())
    }

    pub fn dial(&mut self, from: usize, to: usize, service: Service) -> Socket {
        let socket = Socket { connection: self.connections.len(), is_server: false };
        let ends = [
            End { node: from, is_open: true, ..End::default() },
            End { node: to, ..End::default() },
        ];
        self.connections.push(Connection {
            service,
            ends,
            is_accepted: false,
            is_broken: false,
            last_sound: self.now,
        });
        self.send(socket, Message::Open);
        socket
    }

    pub fn send(&mut self, from: Socket, message: Message) {
        if self.end(from).is_open && !self.connections[from.connection].is_broken {
            self.post(from.far(), message);
        }
    }

    /// What has been sent may still arrive, however much later.
    pub fn close(&mut self, socket: Socket) {
        self.send(socket, Message::Closed(Closing::Ended));
        self.end_mut(socket).is_open = false;
    }

    /// A process has died. The end of what it sent goes with it.
    pub fn sever(&mut self, node: usize, closing: Closing) {
        for socket in self.open_sockets().filter(|it| self.owner(*it) == node).collect::<Vec<_>>() {
            if !self.connections[socket.connection].is_broken {
                self.cut_short(socket.far(), closing);
            }
            self.end_mut(socket).is_open = false;
        }
    }

    /// Breaks a connection between two nodes. False if they have none that carries tasks.
    pub fn reset(&mut self, nodes: [usize; 2]) -> bool {
        let is_theirs = |it: &Socket| {
            [self.owner(*it), self.peer(*it)] == nodes && self.service(*it) != Service::Lookup
        };
        let sockets: Vec<_> = self.open_sockets().filter(is_theirs).collect();
        let Some(socket) = self.random.choice(sockets) else { return false };
        self.connections[socket.connection].is_broken = true;
        self.cut_short(socket, Closing::Broken);
        self.cut_short(socket.far(), Closing::Broken);
        true
    }

    /// Ends the connections whose diallers have waited long enough.
    pub fn time_out(&mut self) {
        for socket in self.open_sockets().filter(|it| !it.is_server).collect::<Vec<_>>() {
            let (node, now) = (self.owner(socket), self.now);
            let (is_sound, is_awake) =
                (self.answers(node, self.peer(socket)), self.is_running(node));
            let connection = &mut self.connections[socket.connection];
            let patience = if connection.is_accepted { KEEPALIVE } else { DIAL_TIMEOUT };
            if !is_awake || (is_sound && connection.is_accepted) {
                connection.last_sound = now;
            } else if now - connection.last_sound >= patience {
                self.send(socket, Message::Closed(Closing::Ended));
                self.connections[socket.connection].is_broken = true;
                self.end_mut(socket).inbox = [(now, Message::Closed(Closing::Broken))].into();
                self.schedule(socket, now);
            }
        }
    }

    /// After a repair each connection takes up again by itself, some as late as this.
    pub fn retransmit(&mut self, within: Duration) {
        for socket in self.sockets().collect::<Vec<_>>() {
            let at = self.now + within.mul_f64(self.random.f64().powi(2));
            self.schedule(socket, at);
        }
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.arrivals.peek().map(|Reverse((at, _))| *at)
    }

    /// The message that is due, unless it is held up or nobody is left to read it.
    pub fn arrive(&mut self) -> Option<(Socket, Message)> {
        let Reverse((_, socket)) = self.arrivals.pop()?;
        let (node, now) = (self.owner(socket), self.now);
        self.end_mut(socket).is_scheduled = false;
        let (_, first) = self.end(socket).inbox.front()?;
        let is_own_verdict = matches!(first, Message::Closed(Closing::Broken))
            && self.connections[socket.connection].is_broken
            && self.machines[self.machine(node)] == State::Up;
        if self.nodes[node].1 == State::Paused
            || !(is_own_verdict || self.passes(self.peer(socket), node))
        {
            return None;
        }
        let (_, message) = self.end_mut(socket).inbox.pop_front()?;
        self.schedule(socket, now);
        match message {
            Message::Open if self.nodes[node].1 == State::Down => {
                self.post(socket.far(), Message::Closed(Closing::Refused));
                return None;
            }
            Message::Open => {
                self.end_mut(socket).is_open = true;
                self.send(socket, Message::Accepted);
            }
            _ if !self.end(socket).is_open => return None,
            Message::Accepted => self.connections[socket.connection].is_accepted = true,
            Message::Closed(_) => self.end_mut(socket).is_open = false,
            _ => {}
        }
        Some((socket, message))
    }

    fn passes(&self, from: usize, to: usize) -> bool {
        let path = [self.machine(from), self.machine(to)];
        self.machines[path[0]] == State::Up
            && self.machines[path[1]] == State::Up
            && !self.cuts.contains(&path)
    }

    fn post(&mut self, to: Socket, message: Message) {
        let path = [self.machine(self.peer(to)), self.machine(self.owner(to))];
        let delay = self.delays.iter().find(|(it, _)| *it == path).map(|(_, delay)| *delay);
        let at =
            self.now + Duration::from_micros(self.random.u64(50..500)) + delay.unwrap_or_default();
        self.end_mut(to).inbox.push_back((at, message));
        self.schedule(to, at);
    }

    fn cut_short(&mut self, to: Socket, closing: Closing) {
        let kept = self.random.usize(..=self.end(to).inbox.len());
        self.end_mut(to).inbox.truncate(kept);
        self.post(to, Message::Closed(closing));
    }

    fn schedule(&mut self, socket: Socket, earliest: Instant) {
        let end = self.end_mut(socket);
        if let Some(at) = end.inbox.front().map(|(at, _)| earliest.max(*at))
            && !std::mem::replace(&mut end.is_scheduled, true)
        {
            self.arrivals.push(Reverse((at, socket)));
        }
    }

    fn sockets(&self) -> impl Iterator<Item = Socket> {
        let both = |connection| [false, true].map(|is_server| Socket { connection, is_server });
        (0..self.connections.len()).flat_map(both)
    }

    fn open_sockets(&self) -> impl Iterator<Item = Socket> {
        self.sockets().filter(|socket| self.end(*socket).is_open)
    }

    fn end(&self, socket: Socket) -> &End {
        &self.connections[socket.connection].ends[usize::from(socket.is_server)]
    }

    fn end_mut(&mut self, socket: Socket) -> &mut End {
        &mut self.connections[socket.connection].ends[usize::from(socket.is_server)]
    }
}
