//! A lane as the client's thread sees it: every unanswered task, and the credit at the broker.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use jinni_proto::{
    batches,
    v1::{Task, Tasks},
};
use rustc_hash::FxHashMap;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Answer, Mailbox, submission::Submission};
use crate::Error;

/// How much of one lane the broker is asked to hold. The rest waits here.
const CREDIT_TASKS: usize = 1 << 16;
const CREDIT_BYTES: usize = 64 << 20;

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
        }
    }

    /// Hands over the answers so far, and takes new tasks.
    pub fn visit_mailbox(&mut self) {
        self.mailbox.visit(&mut self.answers, &mut self.waiting, self.sent.len());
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

    /// Sends a task again, whose result was lost on its way here.
    pub fn resend(&mut self, id: u64) {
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
