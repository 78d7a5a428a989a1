//! Keeps a job going: on one broker, and then on the next if that one is lost.

mod news;

use std::{
    collections::HashSet,
    convert::Infallible,
    pin::pin,
    sync::{Arc, Weak, atomic::Ordering},
    time::{Duration, Instant},
};

use futures::{StreamExt, channel::oneshot, future::OptionFuture};
use jinni_lookup::{CacheEvents, Discovery};
use jinni_net::clock;
use jinni_proto::{ServiceId, v1::to_broker::Frame};
use rustc_hash::FxHashMap;
use scopeguard::ScopeGuard;
use tonic::Status;

use super::{
    Command, Desk, Engine,
    engine::Spawner,
    flow::{Flow, Terms},
    output::{Printer, notice},
    route::Route,
    session::{Session, refusal},
    transfer::Transfers,
};
use crate::{Error, HostInfo, runner::Nest};

/// How long unanswered tasks wait for a broker after one is lost. A broker waits as long for them.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Job {
    desk: Arc<Desk>,
    route: Arc<Route>,
    /// For handles in results, which outlive the job.
    engine: Weak<Engine>,
    spawner: Spawner,
    /// The only host, in direct mode.
    host: Option<ServiceId>,
    flows: FxHashMap<u64, Flow>,
    /// Lanes with answers to deliver or tasks to send.
    touched: Vec<u64>,
    /// Present once a lane has had a predicate.
    host_changes: Option<CacheEvents>,
    /// The children that the broker has been offered.
    offered: Option<&'static Nest>,
    /// They outlast a broker.
    transfers: Transfers,
    /// How many brokers the job has been taken to.
    epoch: u64,
    /// When the last one was lost.
    parting: Instant,
    /// Which that was, and how many slots it had.
    parted_from: Option<(ServiceId, usize)>,
    printer: Printer,
    /// The exclusions that the user has been told of.
    told: HashSet<(String, String)>,
}

impl Job {
    pub fn new(desk: Arc<Desk>, engine: &Arc<Engine>, host: Option<ServiceId>) -> Self {
        let spawner = engine.spawner().clone();
        let (route, engine) = (engine.route.clone(), Arc::downgrade(engine));
        let (flows, touched, host_changes, offered, printer, told) = Default::default();
        let (transfers, epoch, parting) = (Transfers::new(route.courier.clone()), 0, clock::now());
        Self {
            desk,
            route,
            engine,
            spawner,
            host,
            transfers,
            epoch,
            parting,
            parted_from: None,
            flows,
            touched,
            host_changes,
            offered,
            printer,
            told,
        }
    }

    /// With `started` it connects at once, and says how that went. Without, it waits for work.
    pub async fn run(mut self, started: Option<oneshot::Sender<Result<(), Error>>>) {
        let route = self.route.clone();
        let error = tokio::select! {
            biased;
            error = route.bypass.cancellation.wait() => error.clone(),
            error = self.carry_on(started) => error,
        };
        let _ = route.bypass.cancellation.set(error.clone());
        loop {
            self.fail_all(&error);
            self.flows.retain(|_, flow| !flow.is_finished());
            self.touched.clear();
            self.desk.bell.notified().await;
        }
    }

    /// Returns only if somebody cancels the job.
    async fn carry_on(&mut self, mut started: Option<oneshot::Sender<Result<(), Error>>>) -> Error {
        // An embedded grid is sure to answer, however busy the machine is, and a task's grid has.
        let is_known = self.route.is_embedded || (started.is_none() && self.host.is_none());
        let mut patience = if is_known { OUTAGE_PATIENCE } else { Discovery::PATIENCE };
        loop {
            while started.is_none() && !self.has_work() {
                tokio::select! {
                    () = self.desk.bell.notified() => {}
                    () = self.route.bypass.bell.notified(), if self.is_root() => break,
                }
            }
            self.epoch += u64::from(self.host.is_none() && !self.route.is_embedded);
            let Some(opened) = self.open(patience, started.is_some()).await else { continue };
            opened.iter().for_each(|session| self.on_slots(session.slots));
            let outcome = opened.as_ref().map(drop).map_err(Error::clone);
            started.take().map(|started| started.send(outcome));
            let session = match opened {
                Ok(session) => session,
                Err(error @ Error::Aborted(_)) => return error,
                Err(error) => {
                    self.fail_all(&error);
                    continue;
                }
            };
            let mut session = scopeguard::guard(session, self.farewell());
            let Err(status) = self.converse(&mut session).await;
            let session = ScopeGuard::into_inner(session);
            (self.offered, self.parting, patience) = (None, clock::now(), OUTAGE_PATIENCE);
            let refused = refusal(&status);
            if let Some(error @ Error::Aborted(_)) = refused {
                // A runner goes on to serve other jobs.
                if self.is_root() {
                    return error;
                }
                self.fail_all(&error);
                continue;
            }
            self.parted_from = session.broker.zip(Some(self.desk.slots.load(Ordering::Relaxed)));
            session.broker.inspect(|broker| self.route.brokers.set_aside(*broker));
            if let Some(error) = refused {
                self.fail_all(&error);
                continue;
            }
            self.flows.values_mut().for_each(Flow::cast_adrift);
            if self.flows.values().any(Flow::has_tasks) {
                notice("the broker has stopped answering; the job carries on with the next");
            }
            // A broker that is only out of reach must not see the stream end, and kill the tasks,
            // before the next has adopted them.
            session.linger();
        }
    }

    /// Looks for a broker, and obeys the program meanwhile. `None` if that leaves nothing to do.
    async fn open(
        &mut self,
        patience: Duration,
        is_needed: bool,
    ) -> Option<Result<Session, Error>> {
        let (route, desk) = (self.route.clone(), self.desk.clone());
        let mut opening = pin!(Session::open(&route, self.host, self.epoch, patience));
        let had_tasks = self.flows.values().any(Flow::has_tasks);
        loop {
            tokio::select! {
                biased;
                opened = &mut opening => return Some(opened),
                () = desk.bell.notified(), if had_tasks && !is_needed => if !self.has_work() { return None },
            }
        }
    }

    /// What becomes of the stream when the program drops the job: its broker hears of the last
    /// tasks that went straight to hosts.
    fn farewell(&self) -> impl FnOnce(Session) + use<> {
        let (route, spawner, is_root) = (self.route.clone(), self.spawner.clone(), self.is_root());
        move |session| {
            if is_root && route.bypass.is_used() {
                let parting = session.part_with(Frame::Bypassed(route.bypass.take()));
                spawner.tracker.spawn_on(parting, &spawner.runtime);
            }
        }
    }

    /// Whether this is the stream by which the grid knows the job.
    fn is_root(&self) -> bool {
        self.host.is_none() && !self.route.start.name.is_empty()
    }

    /// While there is no broker.
    fn has_work(&mut self) -> bool {
        let mut has_offer = false;
        self.obey(|frame| has_offer |= matches!(frame, Frame::Offer(_)));
        self.offered = None;
        self.touched.clear();
        self.flows.values_mut().for_each(|flow| drop(flow.visit_mailbox()));
        self.flows.retain(|_, flow| !flow.is_finished());
        has_offer || self.flows.values().any(Flow::has_tasks)
    }

    async fn converse(&mut self, session: &mut Session) -> Result<Infallible, Status> {
        let mut vanishing = pin!(session.vanishing(&self.route));
        loop {
            self.catch_up(session);
            tokio::select! {
                () = &mut vanishing => return Err(Status::unavailable("it does not answer")),
                () = self.desk.bell.notified() => {}
                () = self.route.bypass.bell.notified(), if self.is_root() => {
                    session.send(Frame::Bypassed(self.route.bypass.take()));
                }
                frame = session.frames.next() => {
                    if let Some(frame) = frame? {
                        self.on_frame(frame, session).await;
                    }
                }
                Some(transferred) = self.transfers.next() => self.on_transfer(transferred, session),
                Some(_) = OptionFuture::from(self.host_changes.as_mut().map(StreamExt::next)) => {
                    let allow = |flow: &mut Flow| flow.allow(|| hosts(&self.route));
                    self.flows.values_mut().filter_map(allow).for_each(|frame| session.send(frame));
                }
            }
        }
    }

    /// Carries out the program's commands, and attends to the lanes that have news.
    fn catch_up(&mut self, session: &mut Session) {
        self.obey(|frame| session.send(frame));
        let slots = self.desk.slots.load(Ordering::Relaxed);
        let terms = Terms {
            movable_slots: (self.epoch > 0).then_some(slots),
            lacks_hosts: self
                .parted_from
                .is_some_and(|(id, had)| session.broker == Some(id) && slots < had),
            since_parting: if self.epoch > 1 {
                clock::now() - self.parting
            } else {
                Duration::ZERO
            },
        };
        for lane in self.touched.drain(..) {
            let Some(flow) = self.flows.get_mut(&lane) else { continue };
            let mut has_opened = false;
            flow.tend(terms, |frame| {
                has_opened |= matches!(frame, Frame::Open(_));
                session.send(frame);
            });
            if has_opened {
                self.route.measure_links_for(&flow.spec.filter);
            }
            if has_opened && !flow.spec.predicates.is_empty() {
                self.host_changes.get_or_insert_with(|| self.route.hosts().events());
                flow.allow(|| hosts(&self.route)).into_iter().for_each(|frame| session.send(frame));
            }
            if flow.is_finished() {
                flow.fail(&Error::Cancelled).into_iter().for_each(|close| session.send(close));
                self.flows.remove(&lane);
            }
        }
    }

    fn obey(&mut self, mut send: impl FnMut(Frame)) {
        let commands = std::mem::take(&mut *self.desk.commands.lock());
        for command in commands {
            match command {
                Command::Open { lane, spec, mailbox } => {
                    self.flows.insert(lane, Flow::new(lane, spec, mailbox));
                }
                Command::Collect(lane) => self.touched.push(lane),
                Command::Release(lane) => {
                    self.flows.entry(lane).and_modify(|flow| flow.is_released = true);
                    self.touched.push(lane);
                }
                Command::Abandon(lane) => {
                    self.printer.forget(lane);
                    let flow = self.flows.remove(&lane);
                    flow.and_then(|mut flow| flow.fail(&Error::Cancelled)).map(&mut send);
                }
                Command::Offer(nest) => {
                    if self.offered.replace(nest).is_none() {
                        send(Frame::Offer(true));
                    }
                }
            }
        }
    }

    fn fail_all(&mut self, error: &Error) {
        self.obey(drop);
        self.flows.values_mut().for_each(|flow| drop(flow.fail(error)));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.fail_all(&Error::Cancelled);
    }
}

fn hosts(route: &Route) -> Vec<HostInfo> {
    route.hosts().items().into_iter().map(HostInfo::new).collect()
}
