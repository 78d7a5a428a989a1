//! What a detached job records and sends. It has no files or sockets.
//!
//! Nothing is said to the scheduler until all that was recorded before it is on the disk. So a host
//! forgets no result that a restart would lose, and no task is out unless the journal says so.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use jinni_proto::{
    Pace, Weigh, batches,
    limits::{LANE_CREDIT_BYTES, LOSSES},
    tenure::{CLIENT_LEAVE, CUSTODY, HOST_FENCE},
    v1::{
        Cancel, Exclusion, HostRef, JobPlan, JournalEntry, OpenLane, Outcome, Output, Policy,
        Receipt, Requeued, Rerun, Results, Start, Task, Tasks, failure::Cause,
        journal_entry::Entry, rerun::Charge, to_broker::Frame,
    },
};
use jinni_store::Error;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::Ledger;

pub(super) const LANE: u64 = 1;
/// After a restart, hosts have this long to come back with the tasks that are safe to repeat.
const REUNION: Duration = CLIENT_LEAVE;

/// A task that prints without end must not fill the disk that all jobs share.
pub(super) const PRINTED_BYTES: u64 = 256 << 20;

pub(super) struct Flow {
    pub ledger: Ledger,
    /// How many slots the grid has.
    pub slots: usize,
    policy: Policy,
    retries: u32,
    /// Read from the disk, and not yet released.
    ahead: VecDeque<Task>,
    sent: FxHashMap<u64, Task>,
    sent_bytes: usize,
    /// Guarded tasks from before a restart, which may wait long and must not hold up the rest.
    doubted: FxHashSet<u64>,
    pace: Pace,
    /// By host id.
    held: FxHashMap<Bytes, Held>,
    step: Step,
}

/// Entries to commit, and what to say after that.
#[derive(Default)]
pub(super) struct Step {
    pub entries: Vec<JournalEntry>,
    pub frames: Vec<Frame>,
}

/// A host's messages from the first whose blobs are not here yet. They are recorded in order,
/// since a host takes word of one to stand for all before it.
struct Held {
    host: HostRef,
    fetching: Option<Vec<News>>,
    later: Vec<News>,
}

enum News {
    Results(Results),
    Output(Output),
}

impl Flow {
    /// Takes up a job. `tasks` has, in order, the open ones and any number of the next.
    pub fn new(plan: &JobPlan, ledger: Ledger, tasks: Vec<Task>) -> Self {
        let (policy, retries) = (plan.policy.clone().unwrap_or_default(), plan.retries);
        let (slots, sent, sent_bytes, doubted, pace, held, step) = Default::default();
        let ahead = tasks.into();
        let mut flow = Self {
            ledger,
            slots,
            policy,
            retries,
            ahead,
            sent,
            sent_bytes,
            doubted,
            pace,
            held,
            step,
        };
        flow.open(plan);
        flow
    }

    fn open(&mut self, plan: &JobPlan) {
        let epoch = self.ledger.epoch + 1;
        self.record(Entry::Epoch(epoch));
        self.say(Frame::Start(Start { epoch, ..plan.start.clone().unwrap_or_default() }));
        self.say(Frame::Open(OpenLane {
            lane: LANE,
            filter: plan.filter.clone(),
            policy: Some(self.policy.clone().into()),
            restricted: false,
            retried: self.retries > 0,
            expected: plan.tasks - self.ledger.succeeded - self.ledger.failed,
        }));
        let count = self.ahead.partition_point(|task| task.id < self.ledger.released);
        if count == 0 {
            return;
        }
        let open = Vec::from_iter(self.ahead.drain(..count));
        // The last run of this broker has ended, and so has given no leave since this one began.
        let wait = match (self.policy.command, self.policy.at_most_once) {
            (_, true) => CUSTODY,
            (true, _) => HOST_FENCE,
            _ => REUNION,
        };
        self.doubted.extend(open.iter().map(|task| task.id).filter(|_| self.policy.is_guarded()));
        self.send(open, true);
        self.say(Frame::Reclaim(self.ledger.reclaim(LANE, wait)));
    }

    /// Whether it could soon use more of the job's tasks.
    pub fn is_hungry(&self) -> bool {
        self.ahead.is_empty()
    }

    pub fn feed(&mut self, tasks: Vec<Task>) {
        self.ahead.extend(tasks);
    }

    /// Releases the tasks that there is credit for, and gives up all that is to be committed.
    pub fn step(&mut self) -> Step {
        let held = self.held.values().flat_map(|it| it.fetching.iter().flatten().chain(&it.later));
        let answered: usize = held.map(|news| news.outcomes().len()).sum();
        let window = self.policy.window(self.pace, self.slots) + self.doubted.len() + answered;
        let (mut count, mut bytes) = (self.sent.len(), self.sent_bytes);
        let next = || {
            let task = self.ahead.pop_front_if(|_| count < window && bytes < LANE_CREDIT_BYTES)?;
            (count, bytes) = (count + 1, bytes + task.weight());
            Some(task)
        };
        let tasks = Vec::from_iter(std::iter::from_fn(next));
        if let Some(last) = tasks.last() {
            self.record(Entry::Released(last.id + 1));
            self.send(tasks, false);
        }
        std::mem::take(&mut self.step)
    }

    pub fn on_results(&mut self, results: Results) {
        self.pace.observe(&results);
        self.on_news(News::Results(results));
    }

    pub fn on_output(&mut self, output: Output) {
        self.on_news(News::Output(output));
    }

    pub fn on_requeued(&mut self, Requeued { ids, reason, .. }: Requeued) {
        // What the last attempt printed must not be recorded after the start of the next.
        let lists =
            self.held.values_mut().flat_map(|it| it.fetching.iter_mut().chain([&mut it.later]));
        let is_stale = |news: &mut News| matches!(news, News::Output(it) if ids.contains(&it.task));
        for news in lists.flat_map(|list| list.extract_if(.., is_stale)) {
            self.step.frames.extend(news.receipt());
        }
        self.record(Entry::Rerun(Rerun { ids, reason, charge: Charge::None.into() }));
    }

    fn on_news(&mut self, news: News) {
        let has_blobs = news.outcomes().iter().any(Outcome::has_blobs);
        match news.host().filter(|host| has_blobs || self.held.contains_key(&host.id)).cloned() {
            Some(host) => {
                let (id, held) = (host.id.clone(), Held { host, fetching: None, later: vec![] });
                self.held.entry(id).or_insert(held).later.push(news);
            }
            None => self.settle(news, &[]),
        }
    }

    /// A host, and outcomes of its whose blobs are to be fetched now.
    pub fn next_fetch(&mut self) -> Option<(HostRef, Vec<Outcome>)> {
        let held = self.held.values_mut().find(|held| held.fetching.is_none())?;
        let group = held.fetching.insert(std::mem::take(&mut held.later));
        let outcomes = group.iter().flat_map(News::outcomes).filter(|it| it.has_blobs());
        Some((held.host.clone(), outcomes.cloned().collect()))
    }

    /// Those blobs are on the disk, but for the tasks in `lost`.
    pub fn on_fetched(&mut self, host: HostRef, lost: &[(u64, Error)]) {
        let Some(held) = self.held.get_mut(&host.id) else { return };
        let group = held.fetching.take().unwrap_or_default();
        if held.later.is_empty() {
            self.held.remove(&host.id);
        }
        let is_hosts = |fault: &&Error| matches!(fault, Error::Host(_) | Error::Damaged(_));
        if let Some(fault) = lost.iter().map(|(_, fault)| fault).find(is_hosts) {
            let reason = format!("a transfer failed: {fault}");
            self.say(Frame::Exclude(Exclusion { host: Some(host), reason }));
        }
        group.into_iter().for_each(|news| self.settle(news, lost));
    }

    fn settle(&mut self, news: News, lost: &[(u64, Error)]) {
        self.step.frames.extend(news.receipt());
        let brief = |host: &mut Option<Box<HostRef>>| {
            host.iter_mut().for_each(|it| (it.addresses, it.bandwidth_mbit) = Default::default());
        };
        match news {
            News::Output(output) if !self.sent.contains_key(&output.task) => {}
            News::Output(mut output) => {
                brief(&mut output.host);
                let (id, host) = (output.task, output.host.clone());
                self.record(Entry::Output(output));
                let printed = self.ledger.open.get(&id).map_or(0, |it| it.printed);
                // A runner bounds each attempt's preview.
                let is_preview = self.policy.command && !self.policy.listened;
                if printed > PRINTED_BYTES && !is_preview {
                    let limit = PRINTED_BYTES >> 20;
                    let reason = format!("it printed over {limit} MiB, a detached task's limit");
                    let name = host.as_ref().map_or("", |host| &host.name);
                    let outcomes = vec![Outcome::failed(id, Cause::Encoding, reason).on(name)];
                    self.say(Frame::Cancel(Cancel { lane: LANE, ids: vec![id] }));
                    self.settle(News::Results(Results { outcomes, host, ..<_>::default() }), &[]);
                }
            }
            News::Results(mut results) => {
                brief(&mut results.host);
                let host = results.host.as_ref().map_or("", |host| &host.name);
                results.outcomes.retain_mut(|outcome| {
                    let loss = lost.iter().find(|(id, _)| *id == outcome.id);
                    self.is_final(outcome, host, loss.map(|(_, fault)| fault))
                });
                self.record(Entry::Results(results));
            }
        }
    }

    /// Whether this is the task's answer. If it is only an attempt's, the task goes out again.
    fn is_final(&mut self, outcome: &mut Outcome, host: &str, loss: Option<&Error>) -> bool {
        let id = outcome.id;
        let Some(task) = self.sent.remove(&id) else { return false };
        self.sent_bytes -= task.weight();
        if !self.doubted.is_empty() {
            self.doubted.remove(&id);
        }
        let charges = || self.ledger.open.get(&id).copied().unwrap_or_default();
        let (reason, charge) = match loss {
            None if self.retries == 0 || charges().retries >= self.retries => return true,
            None if !outcome.may_be_retried(&self.policy) => return true,
            None => (outcome.complaint(&self.policy).unwrap_or_default(), Charge::Failure),
            Some(fault) => {
                let reason = format!("its output cannot be fetched: {fault}");
                let cause = match fault {
                    _ if self.policy.at_most_once => Some(Cause::OutcomeUnknown),
                    _ => (charges().losses + 1 >= LOSSES).then_some(Cause::Encoding),
                };
                if let Some(cause) = cause {
                    *outcome = Outcome::failed(id, cause, reason).on(host);
                    return true;
                }
                (reason, Charge::Loss)
            }
        };
        self.record(Entry::Rerun(Rerun { ids: vec![id], reason, charge: charge.into() }));
        self.send(vec![task], false);
        false
    }

    fn send(&mut self, tasks: Vec<Task>, doubted: bool) {
        self.sent_bytes += tasks.iter().map(Weigh::weight).sum::<usize>();
        self.sent.extend(tasks.iter().map(|task| (task.id, task.clone())));
        batches(tasks)
            .for_each(|tasks| self.say(Frame::Tasks(Tasks { lane: LANE, tasks, doubted })));
    }

    fn record(&mut self, entry: Entry) {
        self.ledger.apply(&entry);
        self.step.entries.push(JournalEntry { entry: Some(entry) });
    }

    fn say(&mut self, frame: Frame) {
        self.step.frames.push(frame);
    }
}

impl News {
    fn host(&self) -> Option<&HostRef> {
        match self {
            Self::Results(Results { host, .. }) | Self::Output(Output { host, .. }) => {
                host.as_deref()
            }
        }
    }

    fn outcomes(&self) -> &[Outcome] {
        match self {
            Self::Results(results) => &results.outcomes,
            Self::Output(_) => &[],
        }
    }

    fn receipt(&self) -> Option<Frame> {
        let (Self::Results(Results { serial, .. }) | Self::Output(Output { serial, .. })) = *self;
        let with_blobs = self.outcomes().iter().filter(|outcome| outcome.has_blobs());
        let fetched = Vec::from_iter(with_blobs.map(|outcome| outcome.id));
        let host = self.host().filter(|_| serial != 0 || !fetched.is_empty())?.id.clone();
        Some(Frame::Receipt(Receipt { lane: LANE, host, serial, fetched }))
    }
}
