//! Real flows, mailboxes and observers, with stand-ins for the program, `job.rs` and `session.rs`.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use jinni_lookup::cores::Tracker;
use jinni_proto::{
    service,
    tenure::{CLIENT_LEAVE, PULSE},
    v1::{Receipt, Results, Start, from_broker, to_broker::Frame},
};

use super::{
    listener::Hearing,
    network::{Message, Network, Service, Socket},
    node::{Outside, id_of, node_of},
};
use crate::{
    Error, Task, TaskContext, TaskResult,
    client::{
        Encoder, Inbox, Observer, Spec,
        flow::{Flow, Terms},
        route::STAGGER,
        session::{GREETING_PATIENCE, LINGER},
    },
    registry::{Registered, Registration},
};

#[derive(serde::Serialize, serde::Deserialize)]
struct Errand;

impl Task for Errand {
    type Output = ();

    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        unreachable!("runners are simulated")
    }
}

impl Registered for Errand {
    fn registration() -> &'static Registration {
        static REGISTRATION: Registration = Registration::of::<Errand>();
        &REGISTRATION
    }
}

pub struct Client {
    node: usize,
    flows: BTreeMap<u64, Flow>,
    /// What the program has yet to do, the next thing last: when, to which task, and whether that
    /// is to cancel it.
    agenda: Vec<(Instant, u64, bool)>,
    observer: (Arc<Observer>, Arc<Inbox>),
    hearings: BTreeMap<u64, Hearing>,
    stage: Stage,
    due: Option<Instant>,
    epoch: u64,
    slots: usize,
    parting: Instant,
    parted_from: Option<(usize, usize)>,
    lingering: Vec<(Instant, Socket)>,
    has_news: bool,
}

enum Stage {
    Idle,
    Dialling(Vec<Socket>),
    Greeting(Socket),
    Talking { socket: Socket, missed: u32, has_spoken: bool },
}

impl Client {
    pub fn new(node: usize, Outside { network, ledger, .. }: &Outside) -> Self {
        let (now, mut flows, mut agenda) = (network.now, BTreeMap::new(), Vec::new());
        for (lane, plan) in (0..).zip(&ledger.lanes).filter(|(_, plan)| plan.client == node) {
            let spec =
                Spec { policy: plan.policy.clone(), retries: plan.retries, ..Spec::default() };
            flows.insert(lane, Flow::new(lane, spec.into(), Arc::default()));
        }
        for (id, task) in
            (0..).zip(&ledger.tasks).filter(|(id, _)| ledger.lane_of(*id).client == node)
        {
            agenda.push((now + task.plan.submitted, id, false));
            agenda.extend(task.plan.cancelled.map(|at| (now + at, id, true)));
        }
        agenda.sort_by(|a, b| b.cmp(a));
        Self {
            node,
            flows,
            agenda,
            observer: Observer::for_stream(None),
            hearings: BTreeMap::new(),
            stage: Stage::Idle,
            due: None,
            epoch: 0,
            slots: 0,
            parting: now,
            parted_from: None,
            lingering: Vec::new(),
            has_news: true,
        }
    }

    pub fn broker(&self, network: &Network) -> Option<usize> {
        let Stage::Talking { socket, .. } = self.stage else { return None };
        Some(network.peer(socket))
    }

    pub fn on_message(
        &mut self,
        socket: Socket,
        message: Message,
        brokers: &mut Tracker,
        outside: &mut Outside,
    ) {
        let (now, network) = (outside.network.now, &mut outside.network);
        self.has_news = true;
        match (&mut self.stage, message) {
            (Stage::Dialling(sockets), Message::Accepted) if sockets.contains(&socket) => {
                sockets.iter().filter(|it| **it != socket).for_each(|other| network.close(*other));
                let job = id_of(self.node).to_wire();
                let start = Start { job, epoch: self.epoch, name: "job".into(), ..<_>::default() };
                network.send(socket, Message::ToBroker(Frame::Start(start)));
                (self.stage, self.due) = (Stage::Greeting(socket), Some(now + GREETING_PATIENCE));
            }
            (Stage::Dialling(sockets), Message::Closed(_)) if sockets.contains(&socket) => {
                sockets.retain(|other| *other != socket);
                brokers.set_aside(id_of(network.peer(socket)), now.into());
            }
            (Stage::Greeting(ours), Message::FromBroker(frame)) if *ours == socket => {
                self.stage = Stage::Talking { socket, missed: 0, has_spoken: true };
                self.due = Some(now + PULSE);
                self.on_frame(socket, frame, network);
            }
            (Stage::Talking { socket: ours, has_spoken, .. }, Message::FromBroker(frame))
                if *ours == socket =>
            {
                *has_spoken = true;
                self.on_frame(socket, frame, network);
            }
            (Stage::Greeting(ours) | Stage::Talking { socket: ours, .. }, Message::Closed(_))
                if *ours == socket =>
            {
                self.part(socket, brokers, network);
            }
            _ => {}
        }
    }

    pub fn tend(&mut self, brokers: &mut Tracker, outside: &mut Outside) {
        let now = outside.network.now;
        while let Some((_, task, is_cancel)) = self.agenda.pop_if(|(at, ..)| *at <= now) {
            self.obey(task, is_cancel, outside);
        }
        for (_, socket) in self.lingering.extract_if(.., |(until, _)| *until <= now) {
            outside.network.close(socket);
        }
        if self.due.take_if(|at| *at <= now).is_some() {
            self.on_time(brokers, outside);
        }
        if std::mem::take(&mut self.has_news) {
            self.catch_up(outside);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let lingering = self.lingering.iter().map(|(until, _)| *until);
        lingering.chain(self.agenda.last().map(|(at, ..)| *at)).chain(self.due).min()
    }

    fn obey(&mut self, task: u64, is_cancel: bool, Outside { ledger, .. }: &Outside) {
        let lane_of = |task: u64| ledger.tasks[task as usize].plan.lane as u64;
        let Some(flow) = self.flows.get_mut(&lane_of(task)) else { return };
        self.has_news = true;
        if is_cancel {
            return flow.mailbox.post_cancel(task);
        }
        let observer = flow.spec.policy.listened.then(|| self.observer.0.clone());
        flow.mailbox.post(Encoder::default().encode(task, observer, Errand));
        let is_more =
            |(_, other, is_cancel): &(_, _, bool)| lane_of(*other) == lane_of(task) && !is_cancel;
        flow.is_released = !ledger.lane_of(task).is_kept && !self.agenda.iter().any(is_more);
    }

    fn on_time(&mut self, brokers: &mut Tracker, Outside { network, random, .. }: &mut Outside) {
        match &mut self.stage {
            Stage::Idle => {}
            Stage::Dialling(sockets) => {
                let listed = brokers.items().filter(|item| item.offers(service::BROKER));
                let is_untried = |node: &usize| sockets.iter().all(|it| network.peer(*it) != *node);
                let untried: Vec<_> =
                    listed.map(|item| node_of(item.id)).filter(is_untried).collect();
                sockets.extend(
                    random.choice(untried).map(|it| network.dial(self.node, it, Service::Broker)),
                );
                self.due = Some(network.now + STAGGER);
            }
            &mut Stage::Greeting(socket) => self.part(socket, brokers, network),
            Stage::Talking { socket, missed, has_spoken } => {
                let socket = *socket;
                let answers = *missed > 1 && network.answers(self.node, network.peer(socket));
                *missed = if std::mem::take(has_spoken) || answers { 0 } else { *missed + 1 };
                self.due = Some(network.now + PULSE);
                if PULSE * *missed >= CLIENT_LEAVE {
                    self.part(socket, brokers, network);
                }
            }
        }
    }

    fn part(&mut self, socket: Socket, brokers: &mut Tracker, network: &mut Network) {
        let now = network.now;
        brokers.set_aside(id_of(network.peer(socket)), now.into());
        if let Stage::Greeting(_) = self.stage {
            network.close(socket);
            (self.stage, self.due) = (Stage::Dialling(Vec::new()), Some(now));
        } else {
            self.flows.values_mut().for_each(Flow::cast_adrift);
            self.parted_from = Some((network.peer(socket), self.slots));
            self.lingering.push((now + LINGER, socket));
            (self.stage, self.due, self.parting, self.has_news) = (Stage::Idle, None, now, true);
        }
    }

    fn on_frame(&mut self, socket: Socket, frame: from_broker::Frame, network: &mut Network) {
        let mut send = |frame| network.send(socket, Message::ToBroker(frame));
        match frame {
            from_broker::Frame::Slots(slots) => self.slots = slots as usize,
            from_broker::Frame::Ping(ping) => send(Frame::Pong(ping)),
            from_broker::Frame::Results(results)
                if let Some(flow) = self.flows.get_mut(&results.lane) =>
            {
                flow.receive(&results);
                let Results { outcomes, host, .. } = results;
                for outcome in outcomes {
                    host.iter()
                        .for_each(|host| flow.started(outcome.id, &host.name.as_str().into()));
                    flow.answer(outcome);
                }
            }
            from_broker::Frame::Output(mut output)
                if let Some(flow) = self.flows.get_mut(&output.lane) =>
            {
                let (host, lane, serial) =
                    (output.host.take().unwrap(), output.lane, output.serial);
                flow.output(&output, &host);
                send(Frame::Receipt(Receipt { lane, host: host.id, serial, fetched: Vec::new() }));
            }
            from_broker::Frame::Requeued(requeued)
                if let Some(flow) = self.flows.get_mut(&requeued.lane) =>
            {
                requeued.ids.iter().for_each(|id| flow.requeued(*id, &requeued.reason));
            }
            _ => {}
        }
    }

    fn catch_up(&mut self, Outside { network, ledger, .. }: &mut Outside) {
        let (now, mut answers) = (network.now, Vec::new());
        let since_parting = if self.epoch > 1 { now - self.parting } else { Duration::ZERO };
        let lacks_hosts = self
            .parted_from
            .is_some_and(|(node, had)| self.broker(network) == Some(node) && self.slots < had);
        let terms = Terms { movable_slots: Some(self.slots), since_parting, lacks_hosts };
        self.flows.retain(|_, flow| {
            let mut is_finished = false;
            match self.stage {
                Stage::Talking { socket, .. } => {
                    let mut send = |frame| network.send(socket, Message::ToBroker(frame));
                    flow.tend(terms, &mut send);
                    is_finished = flow.is_finished();
                    is_finished.then(|| flow.fail(&Error::Cancelled).map(send));
                }
                Stage::Idle => {
                    flow.visit_mailbox();
                    is_finished = flow.is_finished();
                }
                _ => {}
            }
            answers.extend(flow.mailbox.take_answers());
            !is_finished
        });
        if matches!(self.stage, Stage::Idle) && self.flows.values().any(Flow::has_tasks) {
            (self.stage, self.due, self.epoch) =
                (Stage::Dialling(Vec::new()), Some(now), self.epoch + 1);
        }
        while let Poll::Ready(Some(event)) = self.observer.1.poll_next(Waker::noop()) {
            let task = event.task.index;
            self.hearings.entry(task).or_default().hear(task, event.kind, ledger);
        }
        for answer in answers {
            let (task, attempt) = (answer.id, ledger.answer(answer));
            if ledger.lane_of(task).policy.listened {
                self.hearings.entry(task).or_default().conclude(task, attempt, ledger);
            }
        }
    }
}
