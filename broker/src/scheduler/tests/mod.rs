//! The scheduler against scripted hosts and clients, and against seeded chaos.

mod adoption;
mod arbitrary;
mod locality;
mod placing;
mod policies;
mod shares;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_lookup::Item;
use jinni_proto::{
    BlobId, JobId, ServiceId, UserId, Value, limits,
    v1::{
        Build, CloseLane, Draining, OpenLane, Outcome, Policy, Program, Refusal, Results, Returned,
        Start, Stock, Suspension, Task, Tasks, Welcome, failure::Cause, from_broker, from_host,
        to_broker, to_host,
    },
};

use super::{Action, Caller, JobKey, Scheduler};

const MICROSECOND: Duration = Duration::from_micros(1);
const SECOND: Duration = Duration::from_secs(1);

/// A scheduler with one job, and a record of what it has told whom.
struct Rig {
    scheduler: Scheduler,
    now: Instant,
    job: JobKey,
    user: UserId,
    next_task: u64,
    /// What each host holds, as the broker's lane number and the task's id.
    held: BTreeMap<ServiceId, Vec<(u64, u64)>>,
    recalls: Vec<(ServiceId, u64, usize)>,
    answers: Vec<Outcome>,
    notices: Vec<String>,
    grants: Vec<u32>,
    receipts: Vec<(u64, Vec<u64>)>,
}

fn program() -> BlobId {
    BlobId::of(b"program")
}

impl Rig {
    fn new() -> Self {
        let (job, user) = (JobKey::unique(), UserId::random());
        let mut scheduler = Scheduler::default();
        let build = Build { executable: Some(program().to_wire()), ..<_>::default() };
        let (program, now) =
            (Some(Program { builds: vec![build], ..<_>::default() }), Instant::now());
        let start =
            Start { program, job: JobId::random().to_wire(), name: "job".into(), ..<_>::default() };
        scheduler.on_job_started(job, Caller { user, is_guest: false }, start, now).unwrap();
        let (held, recalls, answers, notices, grants, receipts) = Default::default();
        Self {
            scheduler,
            now,
            job,
            user,
            next_task: 0,
            held,
            recalls,
            answers,
            notices,
            grants,
            receipts,
        }
    }

    /// A host that has the program.
    fn host(&mut self, name: &str, slots: u32, attributes: &[(&str, Value)]) -> ServiceId {
        let id = self.cold_host(name, slots, attributes);
        self.gains(id, program());
        id
    }

    fn gains(&mut self, host: ServiceId, blob: BlobId) {
        let gained = vec![blob.to_wire().stock_number(self.user)];
        self.host_says(host, from_host::Frame::Stock(Stock { gained, lost: Vec::new() }));
    }

    fn cold_host(&mut self, name: &str, slots: u32, attributes: &[(&str, Value)]) -> ServiceId {
        let mut item = Item::new(ServiceId::random(), Vec::new());
        let usual = [("name", name.into()), ("cores", slots.into()), ("speed", 1000.into())];
        let all = usual.iter().chain(attributes);
        item.attributes.extend(all.map(|(name, value)| (name.to_string(), value.clone())));
        let id = item.id;
        self.held.insert(id, Vec::new());
        self.scheduler.on_host_listed(Arc::new(item));
        self.host_says(id, from_host::Frame::Welcome(Welcome { slots, ..<_>::default() }));
        id
    }

    fn lose(&mut self, host: ServiceId) {
        self.held.remove(&host);
        self.recalls.retain(|(other, ..)| *other != host);
        self.scheduler.on_host_lost(host, None, self.now);
        self.settle();
    }

    fn client_says(&mut self, frame: to_broker::Frame) -> Result<(), tonic::Status> {
        let outcome = self.scheduler.on_client_frame(self.job, frame, self.now);
        self.settle();
        outcome
    }

    fn host_says(&mut self, host: ServiceId, frame: from_host::Frame) {
        self.scheduler.on_host_frame(host, frame, self.now);
        self.settle();
    }

    fn open(&mut self, lane: u64, filter: &str) {
        let open = OpenLane { lane, filter: filter.into(), ..OpenLane::default() };
        self.client_says(to_broker::Frame::Open(open)).unwrap();
    }

    fn open_with(&mut self, lane: u64, policy: Policy) {
        let open = OpenLane { lane, policy: Some(policy.into()), ..OpenLane::default() };
        self.client_says(to_broker::Frame::Open(open)).unwrap();
    }

    /// The host's oldest task begins to wait for its children.
    fn suspend(&mut self, host: ServiceId) {
        let (lane, task) = self.held[&host][0];
        self.host_says(
            host,
            from_host::Frame::Suspension(Suspension { lane, task, suspended: true }),
        );
    }

    fn submit(&mut self, lane: u64, count: u64) {
        let ids = self.next_task..self.next_task + count;
        self.next_task += count;
        let tasks = ids.map(|id| Task { id, ..Task::default() }).collect();
        self.client_says(to_broker::Frame::Tasks(Tasks { lane, tasks, doubted: false })).unwrap();
    }

    /// The host answers its oldest task.
    fn answer(&mut self, host: ServiceId, took: Duration, failure: Option<Cause>) {
        let (lane, id) = self.held.get_mut(&host).unwrap().remove(0);
        let outcome = match failure {
            Some(cause) => Outcome::failed(id, cause, String::new()),
            None => Outcome { id, ..Outcome::default() },
        };
        let busy_nanos = took.as_nanos() as u64;
        let results = Results { lane, outcomes: vec![outcome], busy_nanos, ..Results::default() };
        self.host_says(host, from_host::Frame::Results(results));
    }

    /// Each host gives back what was recalled.
    fn obey_recalls(&mut self) {
        for (host, lane, count) in std::mem::take(&mut self.recalls) {
            let held = self.held.get_mut(&host).unwrap();
            let newest = held.iter().rev().filter(|it| it.0 == lane).take(count);
            let ids: Vec<_> = newest.map(|it| it.1).collect();
            held.retain(|(_, id)| !ids.contains(id));
            self.host_says(
                host,
                from_host::Frame::Returned(Returned { lane, ids, recalled: true }),
            );
        }
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.scheduler.deadline().filter(|it| *it <= end) {
            self.now = deadline;
            self.settle();
        }
        self.now = end;
    }

    fn settle(&mut self) {
        self.scheduler.schedule(self.now);
        for action in self.scheduler.drain_actions() {
            match action {
                Action::ToHost(host, frame) => match (self.held.get_mut(&host).unwrap(), frame) {
                    (held, to_host::Frame::Tasks(Tasks { lane, tasks, .. })) => {
                        held.extend(tasks.iter().map(|task| (lane, task.id)));
                    }
                    (held, to_host::Frame::Close(close)) => held.retain(|it| it.0 != close.lane),
                    (held, to_host::Frame::Cancel(it)) => {
                        held.retain(|(_, id)| !it.ids.contains(id))
                    }
                    (_, to_host::Frame::Receipt(it)) => self.receipts.push((it.serial, it.fetched)),
                    (_, to_host::Frame::Recall(it)) => {
                        self.recalls.push((host, it.lane, it.count as usize + it.stranded.len()));
                    }
                    _ => {}
                },
                Action::ToClient(_, from_broker::Frame::Results(it)) => {
                    self.answers.extend(it.outcomes)
                }
                Action::ToClient(_, from_broker::Frame::Stalled(it)) => {
                    self.notices.push(it.reason)
                }
                Action::ToClient(_, from_broker::Frame::Excluded(it)) => {
                    self.notices.push(it.reason)
                }
                Action::ToClient(_, from_broker::Frame::Grant(idle)) => self.grants.push(idle),
                Action::ToClient(..) => {}
            }
        }
    }

    fn holds(&self, host: ServiceId) -> Vec<u64> {
        self.held[&host].iter().map(|(_, id)| *id).collect()
    }
}
