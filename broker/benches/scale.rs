//! The scheduler's cost for each task, with 20 simulated hosts and with 20,000.
//!
//! Tasks last 50 to 150 ms, so each is placed and answered alone, with no batch to share the cost.
//! A tenth of the hosts change their load each second.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    sync::Arc,
    time::{Duration, Instant},
};

use jinni_broker::{Action, Caller, JobKey, Scheduler};
use jinni_lookup::Item;
use jinni_proto::{
    JobId, ServiceId, UserId,
    v1::{
        OpenLane, Outcome, Program, Results, Start, Task, Tasks, Welcome, from_host, to_broker,
        to_host,
    },
};

const SLOTS: u32 = 4;
const TASKS: u64 = 1_000_000;
const JOB: JobKey = JobKey(0);
const LABEL: &str = "built in";

struct World {
    scheduler: Scheduler,
    now: Instant,
    random: fastrand::Rng,
    hosts: Vec<Arc<Item>>,
    /// When each running task ends, with its host, lane and id.
    running: BinaryHeap<Reverse<(Instant, ServiceId, u64, u64)>>,
    submitted: u64,
    /// Real time spent in the scheduler.
    spent: Duration,
}

impl World {
    fn new(count: usize) -> Self {
        let (mut scheduler, now, mut random) =
            (Scheduler::default(), Instant::now(), fastrand::Rng::with_seed(1));
        let host = |number| {
            let mut item = Item::new(ServiceId::random(), Vec::new());
            let facts = [
                ("name", format!("h{number}").into()),
                ("cores", SLOTS.into()),
                ("speed", random.u32(500..2000).into()),
            ];
            item.attributes.extend(facts.map(|(name, value)| (name.into(), value)));
            Arc::new(item)
        };
        let hosts: Vec<_> = (0..count).map(host).collect();
        for item in &hosts {
            scheduler.on_host_listed(item.clone());
            let welcome =
                Welcome { slots: SLOTS, preinstalled: LABEL.into(), ..Welcome::default() };
            scheduler.on_host_frame(item.id, from_host::Frame::Welcome(welcome), now);
        }
        let program = Some(Program { preinstalled: LABEL.into(), ..Program::default() });
        let start = Start { program, job: JobId::random().to_wire(), ..Start::default() };
        scheduler
            .on_job_started(JOB, Caller { user: UserId::random(), is_guest: false }, start, now)
            .unwrap();
        let open = OpenLane { filter: "cores >= 2".into(), ..OpenLane::default() };
        scheduler.on_client_frame(JOB, to_broker::Frame::Open(open), now).unwrap();
        Self {
            scheduler,
            now,
            random,
            hosts,
            running: BinaryHeap::new(),
            submitted: 0,
            spent: Duration::ZERO,
        }
    }

    fn step(&mut self, event: impl FnOnce(&mut Scheduler, Instant)) {
        let started = Instant::now();
        event(&mut self.scheduler, self.now);
        self.scheduler.schedule(self.now);
        self.spent += started.elapsed();
        for action in self.scheduler.drain_actions() {
            if let Action::ToHost(host, to_host::Frame::Tasks(Tasks { lane, tasks, .. })) = action {
                let mut end = || self.now + Duration::from_micros(self.random.u64(50_000..150_000));
                self.running.extend(tasks.iter().map(|task| Reverse((end(), host, lane, task.id))));
            }
        }
    }

    fn submit(&mut self, count: u64) {
        let tasks = (self.submitted..self.submitted + count)
            .map(|id| Task { id, ..Task::default() })
            .collect();
        self.submitted += count;
        let frame = to_broker::Frame::Tasks(Tasks { tasks, ..Tasks::default() });
        self.step(|scheduler, now| scheduler.on_client_frame(JOB, frame, now).unwrap());
    }

    /// Nanoseconds for each task, while the client keeps this many out for each slot.
    fn cost(mut self, load: f64) -> f64 {
        self.submit((self.hosts.len() as f64 * f64::from(SLOTS) * load) as u64);
        let between_changes = Duration::from_secs(10) / self.hosts.len() as u32;
        let mut next_change = self.now;
        for _ in 0..TASKS {
            let Reverse((end, host, lane, id)) = self.running.pop().expect("tasks are running");
            self.now = end;
            while next_change < end {
                next_change += between_changes;
                let mut item = Item::clone(&self.hosts[self.random.usize(..self.hosts.len())]);
                item.attributes.insert("load".into(), self.random.u32(..SLOTS).into());
                self.step(|scheduler, _| scheduler.on_host_listed(item.into()));
            }
            let outcomes = vec![Outcome { id, ..Outcome::default() }];
            let results = Results { lane, outcomes, busy_nanos: 100_000_000, ..Results::default() };
            self.step(|scheduler, now| {
                scheduler.on_host_frame(host, from_host::Frame::Results(results), now)
            });
            self.submit(1);
        }
        self.spent.as_nanos() as f64 / TASKS as f64
    }
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    for (grid, load) in [("full", 2.0), ("half full", 0.5)] {
        let [few, many] = [20, 20_000].map(|hosts| World::new(hosts).cost(load));
        println!(
            "{grid}: {few:.0} ns a task with 20 hosts, {many:.0} ns with 20,000: {:.2}x",
            many / few
        );
    }
}
