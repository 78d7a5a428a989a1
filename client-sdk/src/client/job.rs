//! Keeps a job going: its stream to a broker, and then to the next if that one is lost.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jinni_net::{Connection, Outbox};
use jinni_proto::{
    ServiceId,
    v1::{
        BlobWanted, CloseLane, Exclusion, FromBroker, OpenLane, Output, Receipt, Results, Stalled,
        ToBroker, broker_client::BrokerClient, from_broker, to_broker::Frame,
    },
};
use rustc_hash::FxHashMap;
use tokio::time::Instant;
use tonic::{Code, Status, Streaming};

use super::{
    Command, Desk,
    flow::Flow,
    output::{Printer, notice},
    route::{PATIENCE, Route},
    transfer::{Transferred, Transfers},
};
use crate::{Error, TaskFailure, error::inert};

/// How long unanswered tasks wait for a broker after one is lost.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Job<'a> {
    desk: Arc<Desk>,
    route: &'a Route,
    flows: FxHashMap<u64, Flow>,
    /// Lanes with answers to deliver or tasks to send.
    touched: Vec<u64>,
    printer: Printer,
    /// The exclusions that the user has been told of.
    told: HashSet<(String, String)>,
}

/// The stream to one broker.
pub(super) struct Session {
    broker: ServiceId,
    outbox: Outbox<ToBroker>,
    frames: Streaming<FromBroker>,
    transfers: Transfers,
}

impl Session {
    fn send(&mut self, frame: Frame) {
        self.outbox.send(ToBroker { frame: Some(frame) });
    }

    async fn next(
        frames: &mut Streaming<FromBroker>,
    ) -> Result<Option<from_broker::Frame>, Status> {
        let message = frames.message().await?;
        Ok(message.ok_or_else(|| Status::unavailable("it has stopped"))?.frame)
    }
}

impl<'a> Job<'a> {
    pub fn new(desk: Arc<Desk>, route: &'a Route) -> Self {
        let (flows, touched, printer, told) = Default::default();
        Self { desk, route, flows, touched, printer, told }
    }

    pub async fn connect_first(&mut self) -> Result<Session, Error> {
        // An embedded grid is sure to answer, however busy the machine is.
        self.connect(if self.route.is_embedded() { OUTAGE_PATIENCE } else { PATIENCE }).await
    }

    pub async fn run(mut self, mut session: Session) {
        loop {
            let Err(status) = self.converse(&mut session).await;
            self.route.brokers.set_aside(session.broker);
            drop(session);
            self.flows.values_mut().for_each(Flow::rewind);
            match refusal(&status) {
                Some(error) => self.fail_all(&error),
                None => notice(
                    "the broker has stopped answering; its tasks will start again on another",
                ),
            }
            session = loop {
                match self.connect(OUTAGE_PATIENCE).await {
                    Ok(session) => break session,
                    Err(error) => self.fail_all(&error),
                }
                self.desk.bell.notified().await;
            };
            self.touched.extend(self.flows.keys());
        }
    }

    async fn connect(&mut self, patience: Duration) -> Result<Session, Error> {
        let deadline = Instant::now() + patience;
        loop {
            let connection = self.route.broker(deadline).await?;
            let broker = connection.peer().node.into();
            let status = match self.begin(connection).await {
                Ok(session) => return Ok(session),
                Err(status) => status,
            };
            if let Some(error) = refusal(&status) {
                return Err(error);
            }
            if Instant::now() >= deadline {
                return Err(Error::Unreachable(format!("the broker failed: {}", status.message())));
            }
            self.route.brokers.set_aside(broker);
        }
    }

    async fn begin(&mut self, connection: Connection) -> Result<Session, Status> {
        let (mut outbox, outgoing) = Outbox::new();
        outbox.send(ToBroker { frame: Some(Frame::Start(self.route.program.clone())) });
        let mut frames = BrokerClient::new(connection.clone()).run(outgoing).await?.into_inner();
        loop {
            if let Some(from_broker::Frame::Slots(slots)) = Session::next(&mut frames).await?
                && (slots > 0 || !self.route.is_embedded())
            {
                self.on_slots(slots);
                let transfers = Transfers::new(self.route, &connection);
                return Ok(Session {
                    broker: connection.peer().node.into(),
                    outbox,
                    frames,
                    transfers,
                });
            }
        }
    }

    async fn converse(
        &mut self,
        session: &mut Session,
    ) -> Result<std::convert::Infallible, Status> {
        loop {
            for lane in self.obey() {
                session.send(Frame::Close(CloseLane { lane }));
            }
            self.tend_lanes(session);
            tokio::select! {
                () = self.desk.bell.notified() => {}
                frame = Session::next(&mut session.frames) => {
                    if let Some(frame) = frame? {
                        self.on_frame(frame, session).await;
                    }
                }
                Some(transferred) = session.transfers.next() => self.on_transfer(transferred, session),
            }
        }
    }

    /// Carries out the program's commands, and returns the lanes that the broker must close.
    fn obey(&mut self) -> Vec<u64> {
        let mut cancelled = Vec::new();
        let commands = std::mem::take(&mut *self.desk.commands.lock());
        for command in commands {
            match command {
                Command::Open { lane, filter, mailbox } => {
                    self.flows.insert(lane, Flow::new(filter, mailbox));
                }
                Command::Collect(lane) => self.touched.push(lane),
                Command::Release(lane) => {
                    self.flows.entry(lane).and_modify(|flow| flow.is_released = true);
                    self.touched.push(lane);
                }
                Command::Cancel(lane) => {
                    self.printer.forget(lane);
                    cancelled
                        .extend(self.flows.remove(&lane).filter(|it| it.is_open).map(|_| lane));
                }
            }
        }
        cancelled
    }

    fn tend_lanes(&mut self, session: &mut Session) {
        for lane in self.touched.drain(..) {
            let Some(flow) = self.flows.get_mut(&lane) else { continue };
            flow.visit_mailbox().into_iter().for_each(|it| session.send(Frame::Receipt(it)));
            if flow.is_finished() {
                self.flows.remove(&lane);
                session.send(Frame::Close(CloseLane { lane }));
                continue;
            }
            if !std::mem::replace(&mut flow.is_open, true) {
                session.send(Frame::Open(OpenLane { lane, filter: flow.filter.clone() }));
            }
            flow.dispatch(lane).for_each(|tasks| session.send(Frame::Tasks(tasks)));
        }
    }

    async fn on_frame(&mut self, frame: from_broker::Frame, session: &mut Session) {
        match frame {
            from_broker::Frame::Slots(slots) => self.on_slots(slots),
            from_broker::Frame::Results(results) => self.on_results(results, session).await,
            from_broker::Frame::Output(output) => self.on_output(output, session).await,
            from_broker::Frame::BlobWanted(wanted) => self.on_blob_wanted(wanted, session),
            from_broker::Frame::Stalled(stalled) => self.on_stalled(&stalled, session),
            from_broker::Frame::Excluded(Exclusion { host, reason }) => {
                let name = host.unwrap_or_default().name;
                let message = format!("leaving out {name}: {reason}");
                if self.told.insert((name, reason)) {
                    notice(&message);
                }
            }
        }
    }

    fn on_slots(&mut self, slots: u32) {
        self.desk.slots.store(slots as usize, Ordering::Relaxed);
        self.flows.values().for_each(|flow| flow.mailbox.wake());
    }

    async fn on_results(&mut self, results: Results, session: &mut Session) {
        let credit = results.cost() as u64;
        let Results { lane, outcomes, host, .. } = results;
        self.printer.finish(lane, outcomes.iter().map(|outcome| outcome.id)).await;
        let Some(flow) = self.flows.get_mut(&lane) else { return };
        if let Some(host) = &host {
            let fetched = outcomes.iter().filter(|it| it.large_value.is_some()).map(|it| it.id);
            flow.owe(Receipt { lane, host: host.id.clone(), credit, fetched: fetched.collect() });
        }
        for outcome in outcomes {
            match (outcome.large_value, &host) {
                (Some(blob), Some(host)) => {
                    session.transfers.fetch(host, &blob, (lane, outcome.id), &flow.closed);
                }
                _ => flow.answer(outcome.id, |task| match outcome.failure {
                    None => Ok(outcome.value),
                    Some(it) => {
                        Err(Box::new(TaskFailure::new(task.registration.name(), *it).into()))
                    }
                }),
            }
        }
        self.touched.push(lane);
    }

    async fn on_output(&mut self, output: Output, session: &mut Session) {
        let (lane, credit) = (output.lane, output.cost() as u64);
        let receipt = Receipt { lane, host: output.host.clone(), credit, fetched: Vec::new() };
        if !self.flows.contains_key(&lane) {
            return;
        }
        match self.printer.print(output).await {
            Ok(()) => session.send(Frame::Receipt(receipt)),
            Err(error) => self.fail_lane(lane, &error, session),
        }
    }

    fn on_blob_wanted(&mut self, wanted: BlobWanted, session: &mut Session) {
        let (Some(host), Some(flow)) = (wanted.host, self.flows.get(&wanted.lane)) else { return };
        match wanted.task.map(|id| flow.sent(id)) {
            None => session.transfers.send_program(&host),
            Some(Some(task)) => session.transfers.send_body(&host, task, &flow.closed),
            Some(None) => {}
        }
    }

    fn on_stalled(&mut self, Stalled { lane, reason }: &Stalled, session: &mut Session) {
        if self.route.is_embedded() {
            self.fail_lane(*lane, &Error::NoHost(inert(reason)), session);
        } else if self.flows.contains_key(lane) {
            notice(&format!("waiting: {reason}"));
        }
    }

    fn on_transfer(&mut self, transferred: Transferred, session: &mut Session) {
        let Transferred { host, result_of, outcome } = transferred;
        if let Err(status) = &outcome {
            let reason = format!("a transfer failed: {}", status.message());
            session.send(Frame::Exclude(Exclusion { host: Some(host), reason }));
        }
        if let Some((lane, id)) = result_of
            && let Some(flow) = self.flows.get_mut(&lane)
        {
            flow.fetched(id, outcome.as_ref().cloned().map_err(Status::message));
            self.touched.push(lane);
        }
    }

    /// Ends a lane's unanswered tasks. It opens again for any later ones.
    fn fail_lane(&mut self, lane: u64, error: &Error, session: &mut Session) {
        if let Some(flow) = self.flows.get_mut(&lane) {
            session.send(Frame::Close(CloseLane { lane }));
            flow.fail(error);
        }
    }

    fn fail_all(&mut self, error: &Error) {
        self.obey();
        self.flows.values_mut().for_each(|flow| flow.fail(error));
    }
}

/// The error, if another broker would say the same.
fn refusal(status: &Status) -> Option<Error> {
    use Code::{
        FailedPrecondition, InvalidArgument, OutOfRange, PermissionDenied, ResourceExhausted,
    };
    matches!(
        status.code(),
        FailedPrecondition | InvalidArgument | OutOfRange | PermissionDenied | ResourceExhausted
    )
    .then(|| Error::Refused(inert(status.message())))
}
