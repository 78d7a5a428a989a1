//! A lane as the program's threads see it, and the mailbox that they share with the engine's.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
};

use parking_lot::Mutex;

use super::{Answer, Client, Command, Desk, Spec, Submission, observer::Herald};
use crate::{Bytes, Error, EventKind, TaskId, command::Stream};

/// With this many tasks out, results will soon wake the engine's thread, which then empties the
/// mailbox. So new tasks may gather there, up to the same number, without waking it.
const PLENTY: usize = 1024;
/// With this much unread in a mailbox, hosts get no more credit for the lane.
const UNREAD_BYTES: usize = 32 << 20;

/// A task's id, and some of its output.
type Overheard = (u64, Stream, Bytes);

/// A point in a task's course that shows how its large data travel.
#[derive(Clone, Copy)]
pub(crate) enum Milestone {
    /// The last of its large arguments is on its host.
    Delivered,
    /// It has ended, and its large result is about to be fetched.
    Computed,
}

pub(crate) struct Lane {
    client: Arc<Client>,
    number: u64,
    spec: Arc<Spec>,
    mailbox: Arc<Mailbox>,
    indices: AtomicU64,
}

#[derive(Default)]
pub(super) struct Mailbox(Mutex<Mail>);

#[derive(Default)]
struct Mail {
    stage: Stage,
    tasks: Vec<Submission>,
    cancelled: Vec<u64>,
    answers: Vec<Answer>,
    /// What the tasks of a live lane have written. It counts in `answer_bytes`.
    overheard: Vec<Overheard>,
    answer_bytes: usize,
    /// With their tasks' ids. They are kept only once somebody has asked for them.
    milestones: Option<Vec<(u64, Milestone)>>,
    reader: Option<Waker>,
    /// Whether a `Collect` is on its way.
    is_flagged: bool,
    /// How many tasks the engine's thread holds.
    unanswered: usize,
    /// How many tasks the lane will have in all, at least.
    expected: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// The engine has not heard of it. Most lanes inside recursive tasks stay so.
    #[default]
    Unused,
    Open,
    Abandoned,
}

/// What the engine's thread finds in a mailbox, besides tasks.
pub(super) struct Visit {
    pub cancelled: Vec<u64>,
    /// Whether there is room for more answers. If not, a `Collect` comes when there is.
    pub has_room: bool,
}

impl Lane {
    pub(super) fn new(client: Arc<Client>, spec: Arc<Spec>) -> Arc<Self> {
        static LANES: AtomicU64 = AtomicU64::new(0);
        let number = LANES.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { client, number, spec, mailbox: Arc::default(), indices: AtomicU64::new(0) })
    }

    /// A new lane whose tasks are run the same way.
    pub fn sibling(&self) -> Arc<Self> {
        Self::new(self.client.clone(), self.spec.clone())
    }

    /// A new lane of the same job.
    pub fn cousin(&self, spec: Spec) -> Arc<Self> {
        Self::new(self.client.clone(), spec.into())
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn id(&self, index: u64) -> TaskId {
        TaskId { lane: self.number, index }
    }

    pub fn next_index(&self) -> u64 {
        self.indices.fetch_add(1, Ordering::Relaxed)
    }

    /// Unless `is_urgent`, the task may wait for company while the grid has plenty to do.
    pub fn push(self: &Arc<Self>, mut task: Submission, is_urgent: bool) {
        if let Some(error) = task.fault.take() {
            self.reject(task, *error);
        } else if self.spec.could_be_repeated() {
            self.reject(task, Error::RepeatableParent);
        } else if let Some(nest) = self.spec.nest.filter(|nest| nest.takes(&self.spec, &task)) {
            nest.adopt(self.clone(), task);
        } else {
            self.send(task, is_urgent);
        }
    }

    /// Sends a task out of this process.
    pub fn send(&self, mut task: Submission, is_urgent: bool) {
        task.name_large_body();
        let mut mail = self.mailbox.0.lock();
        if mail.stage == Stage::Unused {
            mail.stage = self.open();
        }
        if mail.stage == Stage::Abandoned {
            drop(mail);
            return self.reject(task, Error::Cancelled);
        }
        mail.tasks.push(task);
        if is_urgent || mail.unanswered < PLENTY || mail.tasks.len() >= PLENTY {
            self.flag(&mut mail);
        }
    }

    /// Hands over an answer that did not come through the engine.
    pub fn deliver(&self, answer: Option<Answer>) {
        if let Some(answer) = answer {
            self.mailbox.0.lock().answers.push(answer);
            self.mailbox.wake();
        }
    }

    pub fn expect(&self, tasks: usize) {
        // An endless iterator says the most that it can.
        self.mailbox.0.lock().expected = if tasks == usize::MAX { 0 } else { tasks as u64 };
    }

    pub fn flush(&self) {
        let mut mail = self.mailbox.0.lock();
        if !mail.tasks.is_empty() {
            self.flag(&mut mail);
        }
    }

    /// Swaps an empty vector for the answers that have come. If there are none, `reader` is woken
    /// when there are, or when the grid's size changes.
    pub fn exchange(&self, answers: &mut Vec<Answer>, reader: &Waker) {
        let mut mail = self.mailbox.0.lock();
        std::mem::swap(&mut mail.answers, answers);
        if answers.is_empty() {
            mail.reader = Some(reader.clone());
        }
        let was_full = std::mem::take(&mut mail.answer_bytes) >= UNREAD_BYTES;
        if was_full || (answers.is_empty() && !mail.tasks.is_empty()) {
            self.flag(&mut mail);
        }
    }

    pub fn overheard(&self) -> Vec<Overheard> {
        std::mem::take(&mut self.mailbox.0.lock().overheard)
    }

    /// Those passed since the last call. `reader` is woken by the next.
    pub fn milestones(&self, reader: &Waker) -> Vec<(u64, Milestone)> {
        let mut mail = self.mailbox.0.lock();
        mail.reader = Some(reader.clone());
        mail.milestones.replace(Vec::new()).unwrap_or_default()
    }

    pub fn cancel(&self, index: u64) {
        self.spec.nest.inspect(|nest| nest.cancel(self.number, Some(index)));
        let mut mail = self.mailbox.0.lock();
        if mail.stage == Stage::Open {
            mail.cancelled.push(index);
            self.flag(&mut mail);
        }
    }

    /// Cancels every task, present and future.
    pub fn abandon(&self) {
        self.spec.nest.inspect(|nest| nest.cancel(self.number, None));
        self.mailbox.abandon(&self.client.desk, self.number);
    }

    fn open(&self) -> Stage {
        let entry = || (self.client.desk.clone(), self.number, Arc::downgrade(&self.mailbox));
        if self.spec.scope.as_ref().is_some_and(|scope| !scope.enlist(entry())) {
            return Stage::Abandoned;
        }
        let (spec, mailbox) = (self.spec.clone(), self.mailbox.clone());
        self.client.desk.post(Command::Open { lane: self.number, spec, mailbox });
        Stage::Open
    }

    fn reject(&self, task: Submission, error: Error) {
        let mut herald = Herald::new(self.number);
        herald.tell(&task, || EventKind::Queued);
        self.deliver(task.answer(Err(Box::new(error)), &mut herald));
        herald.flush();
    }

    fn flag(&self, mail: &mut Mail) {
        if !std::mem::replace(&mut mail.is_flagged, true) {
            self.client.desk.post(Command::Collect(self.number));
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.mailbox.0.lock().stage == Stage::Open {
            self.client.desk.post(Command::Release(self.number));
        }
    }
}

impl Mailbox {
    /// Leaves `answers`, and adds new tasks to `waiting`. `sent` is how many the broker holds.
    pub fn visit(
        &self,
        answers: &mut Vec<Answer>,
        waiting: &mut VecDeque<Submission>,
        sent: usize,
    ) -> Visit {
        let bytes: usize = answers.iter().map(Answer::value_bytes).sum();
        let mut mail = self.0.lock();
        waiting.extend(mail.tasks.drain(..));
        mail.is_flagged = false;
        mail.unanswered = waiting.len() + sent;
        mail.answer_bytes += bytes;
        let has_room = mail.answer_bytes < UNREAD_BYTES;
        let visit = Visit { cancelled: std::mem::take(&mut mail.cancelled), has_room };
        if !answers.is_empty() {
            mail.answers.append(answers);
            drop(mail);
            self.wake();
        }
        visit
    }

    pub fn overhear(&self, output: Overheard) {
        let mut mail = self.0.lock();
        mail.answer_bytes += output.2.len() + size_of::<Overheard>();
        mail.overheard.push(output);
        drop(mail);
        self.wake();
    }

    /// `task` is called only if the lane's milestones are wanted.
    pub fn pass(&self, milestone: Milestone, task: impl FnOnce() -> Option<u64>) {
        let mut mail = self.0.lock();
        if let Some(milestones) = &mut mail.milestones
            && let Some(task) = task()
        {
            milestones.push((task, milestone));
            drop(mail);
            self.wake();
        }
    }

    pub fn expected(&self) -> u64 {
        self.0.lock().expected
    }

    pub fn wake(&self) {
        let reader = self.0.lock().reader.take();
        reader.into_iter().for_each(Waker::wake);
    }

    pub fn abandon(&self, desk: &Desk, lane: u64) {
        if std::mem::replace(&mut self.0.lock().stage, Stage::Abandoned) == Stage::Open {
            desk.post(Command::Abandon(lane));
        }
    }
}

/// The program's side, for the simulation, which has no engine to wake.
#[cfg(test)]
impl Mailbox {
    pub fn post(&self, task: Submission) {
        self.0.lock().tasks.push(task);
    }

    pub fn post_cancel(&self, id: u64) {
        self.0.lock().cancelled.push(id);
    }

    pub fn take_answers(&self) -> Vec<Answer> {
        std::mem::take(&mut self.0.lock().answers)
    }
}
