//! A lane as the client's thread sees it: every unanswered task, and the credit at the broker.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use jinni_proto::{
    batches,
    v1::{Receipt, Task, Tasks},
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Answer, Mailbox, submission::Submission};
use crate::Error;

/// How much of one lane the broker is asked to hold. The rest waits here.
const CREDIT_TASKS: usize = 1 << 16;
const CREDIT_BYTES: usize = 64 << 20;

const MAX_LOSSES: u8 = 3;

pub(super) struct Flow {
    pub filter: String,
    pub mailbox: Arc<Mailbox>,
    /// Whether the current broker has been told of the lane.
    pub is_open: bool,
    pub is_released: bool,
    /// Stops the lane's transfers when it closes.
    pub closed: CancellationToken,
    _closer: DropGuard,
    waiting: VecDeque<Submission>,
    sent: FxHashMap<u64, Submission>,
    sent_bytes: usize,
    answers: Vec<Answer>,
    /// Large results that are being fetched, and the receipts for the batches that named them.
    fetching: FxHashSet<u64>,
    receipts: Vec<Receipt>,
}

impl Flow {
    pub fn new(filter: String, mailbox: Arc<Mailbox>) -> Self {
        let closed = CancellationToken::new();
        Self {
            filter,
            mailbox,
            is_open: false,
            is_released: false,
            _closer: closed.clone().drop_guard(),
            closed,
            waiting: VecDeque::new(),
            sent: FxHashMap::default(),
            sent_bytes: 0,
            answers: Vec::new(),
            fetching: FxHashSet::default(),
            receipts: Vec::new(),
        }
    }

    /// Hands over the answers so far, takes new tasks, and returns the receipts that are due.
    pub fn visit_mailbox(&mut self) -> Vec<Receipt> {
        let has_room = self.mailbox.visit(&mut self.answers, &mut self.waiting, self.sent.len());
        let is_due =
            |it: &mut Receipt| has_room && !it.fetched.iter().any(|id| self.fetching.contains(id));
        self.receipts.extract_if(.., is_due).collect()
    }

    /// Keeps a receipt until its large results are here, and the program has room for more.
    pub fn owe(&mut self, receipt: Receipt) {
        self.fetching.extend(&receipt.fetched);
        self.receipts.push(receipt);
    }

    /// Answers a task with its large result, or runs it again if that was lost.
    pub fn fetched(&mut self, id: u64, value: Result<Bytes, &str>) {
        self.fetching.remove(&id);
        let Some(task) = self.sent.get_mut(&id) else { return };
        task.losses += 1;
        match value {
            Err(_) if task.losses < MAX_LOSSES => self.resend(id),
            _ => self.answer(id, |task| {
                let lost = |cause| format!("its output cannot be fetched: {cause}");
                value.map_err(|cause| task.registration.encoding_error(lost(cause)).into())
            }),
        }
    }

    /// The waiting tasks that there is credit for.
    pub fn dispatch(&mut self, lane: u64) -> impl Iterator<Item = Tasks> {
        let next = move || -> Option<Task> {
            let has_credit = self.sent.len() < CREDIT_TASKS && self.sent_bytes < CREDIT_BYTES;
            let submission = self.waiting.pop_front_if(|_| has_credit)?;
            let task = submission.to_wire();
            self.sent_bytes += submission.inline_bytes();
            self.sent.insert(submission.id, submission);
            Some(task)
        };
        batches(std::iter::from_fn(next)).map(move |tasks| Tasks { lane, tasks })
    }

    pub fn is_finished(&self) -> bool {
        self.is_released && self.waiting.is_empty() && self.sent.is_empty()
    }

    pub fn sent(&self, id: u64) -> Option<&Submission> {
        self.sent.get(&id)
    }

    /// The first answer to a task is its only one.
    pub fn answer(
        &mut self,
        id: u64,
        value: impl FnOnce(&Submission) -> Result<Bytes, Box<Error>>,
    ) {
        if let Some(submission) = self.take_back(id) {
            let value = value(&submission);
            self.answers.extend(submission.answer(value));
        }
    }

    fn resend(&mut self, id: u64) {
        if let Some(submission) = self.take_back(id) {
            self.waiting.push_front(submission);
        }
    }

    /// The broker is gone: every unanswered task goes to the next one.
    pub fn rewind(&mut self) {
        let mut ids: Vec<_> = self.sent.keys().copied().collect();
        ids.sort_unstable();
        ids.into_iter().rev().for_each(|id| self.resend(id));
        self.is_open = false;
        self.fetching.clear();
        self.receipts.clear();
    }

    /// Answers every task with `error`. The broker must no longer have the lane.
    pub fn fail(&mut self, error: &Error) {
        self.rewind();
        self.visit_mailbox();
        while !self.waiting.is_empty() {
            let fail = |submission: Submission| submission.answer(Err(Box::new(error.clone())));
            self.answers.extend(self.waiting.drain(..).filter_map(fail));
            self.visit_mailbox();
        }
    }

    fn take_back(&mut self, id: u64) -> Option<Submission> {
        self.sent.remove(&id).inspect(|submission| self.sent_bytes -= submission.inline_bytes())
    }
}
