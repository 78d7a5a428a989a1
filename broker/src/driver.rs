//! The task that owns the scheduler: it feeds it events and the time, and sends what it says.

use std::{sync::Arc, time::Instant};

use jinni_lookup::Item;
use jinni_net::{Alarm, Outbox, clock};
use jinni_proto::{
    JobId, ServiceId, UserId,
    v1::{FromBroker, Start, ToHost, from_host, to_broker},
};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, watch};
use tonic::Status;

use crate::scheduler::{Action, Caller, JobKey, Scheduler};

/// How well a broker would serve a new client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// How many hosts it reaches.
    pub hosts: usize,
    /// Whether it has had a client.
    pub in_use: bool,
}

type ClientOutbox = Outbox<Result<FromBroker, Status>>;

pub(crate) enum Event {
    JobStarted {
        job: JobKey,
        caller: Caller,
        start: Start,
        outbox: ClientOutbox,
    },
    FromClient(JobKey, to_broker::Frame),
    JobEnded(JobKey, Option<Status>),
    HostConnected(Arc<Item>, Outbox<ToHost>),
    HostChanged(Arc<Item>),
    FromHost(ServiceId, from_host::Frame),
    /// With the reason, for as long as the host is listed.
    HostLost(ServiceId, Option<String>),
    /// The process of a host that is lost has ended.
    HostDead(ServiceId),
    Errand(Errand),
}

pub(crate) type Errand = Box<dyn FnOnce(&mut Driver, Instant) + Send>;

#[derive(Default)]
pub(crate) struct Driver {
    pub scheduler: Scheduler,
    clients: FxHashMap<JobKey, ClientOutbox>,
    hosts: FxHashMap<ServiceId, Outbox<ToHost>>,
    in_use: bool,
}

pub(crate) async fn drive(mut inbox: mpsc::Receiver<Event>, standing: watch::Sender<Standing>) {
    let mut driver = Driver::default();
    let mut events = Vec::new();
    let mut alarm = Alarm::on(clock::now);
    loop {
        tokio::select! {
            biased;
            count = inbox.recv_many(&mut events, usize::MAX) => if count == 0 { return },
            () = alarm.ring(driver.scheduler.deadline()) => {}
        }
        let now = clock::now();
        for event in events.drain(..) {
            driver.handle(event, now);
            // An action is for the connection of the moment, which the next event may replace.
            driver.send();
        }
        driver.scheduler.schedule(now);
        driver.send();
        let current = Standing { hosts: driver.hosts.len(), in_use: driver.in_use };
        standing.send_if_modified(|old| std::mem::replace(old, current) != current);
    }
}

impl Driver {
    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::JobStarted { job, caller, start, outbox } => {
                self.in_use = true;
                self.clients.insert(job, outbox);
                if let Err(fault) = self.scheduler.on_job_started(job, caller, start, now) {
                    self.end_job(job, Some(fault), now);
                }
            }
            Event::FromClient(job, frame) => {
                if let Err(fault) = self.scheduler.on_client_frame(job, frame, now) {
                    self.end_job(job, Some(fault), now);
                }
            }
            Event::JobEnded(job, fault) => self.end_job(job, fault, now),
            Event::HostDead(host) => self.scheduler.on_host_dead(host, now),
            Event::Errand(errand) => errand(self, now),
            Event::HostConnected(item, outbox) => {
                self.hosts.insert(item.id, outbox);
                self.scheduler.on_host_listed(item);
            }
            Event::HostChanged(item) => self.scheduler.on_host_listed(item),
            Event::FromHost(host, frame) => self.scheduler.on_host_frame(host, frame, now),
            Event::HostLost(host, reason) => {
                self.hosts.remove(&host);
                self.scheduler.on_host_lost(host, reason, now);
            }
        }
    }

    /// Returns whether any job was chosen.
    pub fn cancel(
        &mut self,
        is_chosen: impl Fn(UserId, JobId) -> bool,
        reason: &str,
        now: Instant,
    ) -> bool {
        let jobs = self.scheduler.streams(is_chosen);
        for job in &jobs {
            self.scheduler.on_job_cancelled(*job, reason);
            self.end_job(*job, Some(Status::aborted(reason)), now);
        }
        !jobs.is_empty()
    }

    fn end_job(&mut self, job: JobKey, fault: Option<Status>, now: Instant) {
        self.scheduler.on_job_ended(job, now);
        if let (Some(mut client), Some(fault)) = (self.clients.remove(&job), fault) {
            client.send(Err(fault));
        }
    }

    fn send(&mut self) {
        for action in self.scheduler.drain_actions() {
            match action {
                Action::ToClient(job, frame) => {
                    if let Some(client) = self.clients.get_mut(&job) {
                        client.send(Ok(FromBroker { frame: Some(frame) }));
                    }
                }
                Action::ToHost(host, frame) => {
                    if let Some(host) = self.hosts.get_mut(&host) {
                        host.send(ToHost { frame: Some(frame) });
                    }
                }
            }
        }
    }
}
