//! A lane as the engine's thread sees it: every unanswered task, and the credit at the broker.

mod adoption;
mod news;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use jinni_proto::{
    BlobId, Pace, batches, limits,
    v1::{Allow, Cancel, CloseLane, OpenLane, Receipt, Task, Tasks, to_broker::Frame},
};
use jinni_store::Parcel;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Answer, Mailbox, Spec, Submission, observer::Herald};
use crate::{Error, EventKind, HostInfo, blob::Packed};

const RECEIPTS_REMEMBERED: usize = 1024;

pub(super) struct Flow {
    lane: u64,
    pub spec: Arc<Spec>,
    pub mailbox: Arc<Mailbox>,
    /// Whether the current broker has been told of the lane.
    is_open: bool,
    pub is_released: bool,
    /// The hosts that the broker has been told pass the predicates.
    allowed: Vec<Bytes>,
    /// Stops the lane's transfers when it closes.
    pub closed: CancellationToken,
    _closer: DropGuard,
    waiting: VecDeque<Submission>,
    sent: FxHashMap<u64, Submission>,
    sent_bytes: usize,
    answers: Vec<Answer>,
    herald: Herald,
    /// Large results that are being fetched, and the receipts for the batches that named them.
    fetching: FxHashSet<u64>,
    receipts: Vec<Receipt>,
    /// The latest receipts for large results, which may be lost with the broker.
    released: VecDeque<Receipt>,
    /// The serial of each host's last message.
    heard: FxHashMap<Bytes, u64>,
    /// The host of each attempt whose start a listener has heard.
    followed: FxHashMap<u64, Bytes>,
    /// From the loss of a broker until the next has been asked to adopt `sent`.
    is_adrift: bool,
    /// The tasks that went to a lost broker, and have not been answered since.
    doubted: FxHashSet<u64>,
    pace: Pace,
    concluded: u64,
    /// Tasks that the broker is about to run again, and must not.
    forsaken: Vec<u64>,
}

/// What a lane needs to know of its broker.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// How many slots the grid has, if the job could ever move to another broker.
    pub movable_slots: Option<usize>,
    /// How long ago the last broker that was lost had any word from this client.
    pub since_parting: Duration,
    /// Whether it is that same broker, with fewer slots than it had. It may have just restarted.
    pub lacks_hosts: bool,
}

impl Flow {
    pub fn new(lane: u64, spec: Arc<Spec>, mailbox: Arc<Mailbox>) -> Self {
        let closed = CancellationToken::new();
        Self {
            lane,
            spec,
            mailbox,
            is_open: false,
            is_released: false,
            allowed: Vec::new(),
            _closer: closed.clone().drop_guard(),
            closed,
            waiting: VecDeque::new(),
            sent: FxHashMap::default(),
            sent_bytes: 0,
            answers: Vec::new(),
            herald: Herald::new(lane),
            fetching: FxHashSet::default(),
            receipts: Vec::new(),
            released: VecDeque::new(),
            heard: FxHashMap::default(),
            followed: FxHashMap::default(),
            is_adrift: false,
            doubted: FxHashSet::default(),
            pace: Pace::default(),
            concluded: 0,
            forsaken: Vec::new(),
        }
    }

    /// Trades answers for new tasks with the program, and says what the broker must now be told.
    pub fn tend(&mut self, terms: Terms, mut send: impl FnMut(Frame)) {
        let lane = self.lane;
        let (has_room, cancelled) = self.visit_mailbox();
        if self.has_tasks() && !std::mem::replace(&mut self.is_open, true) {
            self.open(terms, &mut send);
        }
        for ids in cancelled.chunks(limits::IDS_PER_MESSAGE) {
            send(Frame::Cancel(Cancel { lane, ids: ids.into() }));
        }
        let is_due =
            |it: &mut Receipt| has_room && !it.fetched.iter().any(|id| self.fetching.contains(id));
        for receipt in self.receipts.extract_if(.., is_due) {
            if !receipt.fetched.is_empty() {
                self.released.drain(..self.released.len().saturating_sub(RECEIPTS_REMEMBERED));
                // A slice would keep its whole receive buffer alive.
                self.released.push_back(Receipt {
                    host: Bytes::copy_from_slice(&receipt.host),
                    ..receipt.clone()
                });
            }
            send(Frame::Receipt(receipt));
        }
        let window = self.window(terms);
        let next = || -> Option<Task> {
            let has_credit =
                self.sent.len() < window && self.sent_bytes < limits::LANE_CREDIT_BYTES;
            let submission = self.waiting.pop_front_if(|_| has_credit)?;
            let task = submission.to_wire();
            self.sent_bytes += submission.inline_bytes();
            self.sent.insert(submission.id, submission);
            Some(task)
        };
        batches(std::iter::from_fn(next))
            .for_each(|tasks| send(Frame::Tasks(Tasks { lane, tasks, doubted: false })));
    }

    /// Tells a broker of the lane, and of the tasks that hosts may have from the last one.
    fn open(&mut self, terms: Terms, send: &mut impl FnMut(Frame)) {
        let (lane, Spec { filter, policy, predicates, retries, .. }) = (self.lane, &*self.spec);
        send(Frame::Open(OpenLane {
            lane,
            filter: filter.clone(),
            policy: Some(policy.clone().into()),
            restricted: !predicates.is_empty(),
            retried: *retries > 0,
            expected: self.mailbox.expected().saturating_sub(self.concluded),
        }));
        if std::mem::take(&mut self.is_adrift) {
            self.reclaim(terms, send);
        }
    }

    /// How many tasks may be out.
    fn window(&self, terms: Terms) -> usize {
        let window = |slots| self.spec.policy.window(self.pace, slots);
        let window = terms.movable_slots.map_or(limits::LANE_CREDIT_TASKS, window);
        window + self.doubted.len() + self.fetching.len()
    }

    /// Hands over answers and events, and takes new tasks and cancellations. Returns whether the
    /// program has room for more, and the cancelled tasks that the broker holds.
    pub fn visit_mailbox(&mut self) -> (bool, Vec<u64>) {
        let mut at_broker = std::mem::take(&mut self.forsaken);
        loop {
            self.herald.flush();
            let known = self.waiting.len();
            let visit = self.mailbox.visit(&mut self.answers, &mut self.waiting, self.sent.len());
            if self.spec.policy.listened {
                self.waiting
                    .range(known..)
                    .for_each(|it| self.herald.tell(it, || EventKind::Queued));
                self.herald.flush();
            }
            if visit.cancelled.is_empty() {
                return (visit.has_room, at_broker);
            }
            let ids = FxHashSet::from_iter(visit.cancelled);
            let (mut doomed, kept): (VecDeque<_>, _) =
                self.waiting.drain(..).partition(|task| ids.contains(&task.id));
            self.waiting = kept;
            for id in ids {
                doomed.extend(self.take_back(id).inspect(|_| at_broker.push(id)));
            }
            doomed.into_iter().for_each(|task| self.conclude(task, Err(Error::Cancelled.into())));
        }
    }

    /// Tests the predicates, and says what to tell the broker if the answer has changed.
    pub fn allow(&mut self, hosts: impl FnOnce() -> Vec<HostInfo>) -> Option<Frame> {
        if !self.is_open || self.spec.predicates.is_empty() {
            return None;
        }
        let accepted = hosts().into_iter().filter(|host| self.spec.accepts(host));
        let hosts: Vec<_> = accepted.map(|host| host.service_id().to_wire()).collect();
        (std::mem::replace(&mut self.allowed, hosts.clone()) != hosts)
            .then_some(Frame::Allow(Allow { lane: self.lane, hosts }))
    }

    pub fn is_finished(&self) -> bool {
        self.is_released && self.waiting.is_empty() && self.sent.is_empty()
    }

    pub fn has_tasks(&self) -> bool {
        !self.waiting.is_empty() || (self.is_adrift && !self.sent.is_empty())
    }

    /// A blob that the task with this id needs or, if that has gone, any other.
    pub fn parcel(&self, id: u64, blob: BlobId) -> Option<Arc<Parcel>> {
        let mut tasks = self.sent.get(&id).into_iter().chain(self.sent.values());
        tasks.find_map(|task| task.parcel(blob)).cloned()
    }

    /// Answers every task with `error`, and says what to tell the broker. Later tasks reopen it.
    pub fn fail(&mut self, error: &Error) -> Option<Frame> {
        let close =
            self.is_open.then_some(Frame::Close(CloseLane { lane: self.lane, keep: false }));
        let mut doomed = self.take_all_back();
        loop {
            doomed.into_iter().for_each(|task| self.conclude(task, Err(error.clone().into())));
            self.visit_mailbox();
            doomed = self.waiting.drain(..).collect();
            if doomed.is_empty() {
                return close;
            }
        }
    }

    fn conclude(&mut self, task: Submission, value: Result<Packed, Box<Error>>) {
        self.concluded += 1;
        self.answers.extend(task.answer(value, &mut self.herald));
    }

    fn take_back(&mut self, id: u64) -> Option<Submission> {
        if !self.doubted.is_empty() {
            self.doubted.remove(&id);
        }
        if !self.followed.is_empty() {
            self.followed.remove(&id);
        }
        self.sent.remove(&id).inspect(|submission| self.sent_bytes -= submission.inline_bytes())
    }

    /// Forgets all that the broker has been told.
    fn take_all_back(&mut self) -> Vec<Submission> {
        (self.is_open, self.is_adrift, self.sent_bytes) = (false, false, 0);
        self.doubted.clear();
        self.followed.clear();
        self.allowed.clear();
        self.fetching.clear();
        self.receipts.clear();
        self.released.clear();
        let mut tasks: Vec<_> = self.sent.drain().map(|(_, task)| task).collect();
        tasks.sort_unstable_by_key(|task| task.id);
        tasks
    }
}
