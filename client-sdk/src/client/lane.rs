//! A lane as the program's threads see it, and the mailbox that they share with the client's.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
};

use parking_lot::{Mutex, MutexGuard};

use super::{Answer, Client, Command, submission::Submission};

/// With this many tasks out, results will soon wake the client's thread, which then empties the
/// mailbox. So new tasks may gather there, up to the same number, without waking it.
const PLENTY: usize = 1024;

/// With this much unread in a mailbox, hosts get no more credit for the lane.
const UNREAD_BYTES: usize = 32 << 20;

pub(crate) struct Lane {
    client: Arc<Client>,
    number: u64,
    filter: String,
    mailbox: Arc<Mailbox>,
    ids: AtomicU64,
    on_drop: fn(u64) -> Command,
}

#[derive(Default)]
pub(super) struct Mailbox(Mutex<Mail>);

#[derive(Default)]
struct Mail {
    tasks: Vec<Submission>,
    answers: Vec<Answer>,
    answer_bytes: usize,
    reader: Option<Waker>,
    /// Whether a `Collect` is on its way.
    is_flagged: bool,
    /// How many tasks the client's thread holds.
    unanswered: usize,
}

impl Lane {
    pub(super) fn open(client: Arc<Client>, filter: &str, on_drop: fn(u64) -> Command) -> Self {
        let number = client.lanes_opened.fetch_add(1, Ordering::Relaxed);
        let mailbox = Arc::<Mailbox>::default();
        client.command(Command::Open {
            lane: number,
            filter: filter.into(),
            mailbox: mailbox.clone(),
        });
        Self { client, number, filter: filter.into(), mailbox, ids: AtomicU64::new(0), on_drop }
    }

    /// A new lane with the same filter, whose tasks are cancelled when it is dropped.
    pub fn sibling(&self) -> Self {
        Self::open(self.client.clone(), &self.filter, Command::Cancel)
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    pub fn next_id(&self) -> u64 {
        self.ids.fetch_add(1, Ordering::Relaxed)
    }

    /// Unless `is_urgent`, the task may wait for company while the grid has plenty to do.
    pub fn push(&self, task: Submission, is_urgent: bool) {
        let mut mail = self.mailbox.0.lock();
        mail.tasks.push(task);
        if is_urgent || mail.unanswered < PLENTY || mail.tasks.len() >= PLENTY {
            self.flag(mail);
        }
    }

    pub fn flush(&self) {
        self.flag(self.mailbox.0.lock());
    }

    /// Swaps an empty vector for the answers that have come. If there are none, `reader` is woken
    /// when there are, or when the grid's size changes.
    pub fn exchange(&self, answers: &mut Vec<Answer>, reader: &Waker) {
        let mut mail = self.mailbox.0.lock();
        std::mem::swap(&mut mail.answers, answers);
        if std::mem::take(&mut mail.answer_bytes) >= UNREAD_BYTES {
            drop(mail);
            self.client.command(Command::Collect(self.number));
        } else if answers.is_empty() {
            mail.reader = Some(reader.clone());
            self.flag(mail);
        }
    }

    fn flag(&self, mut mail: MutexGuard<'_, Mail>) {
        if !mail.tasks.is_empty() && !std::mem::replace(&mut mail.is_flagged, true) {
            drop(mail);
            self.client.command(Command::Collect(self.number));
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.client.command((self.on_drop)(self.number));
    }
}

impl Mailbox {
    /// Leaves `answers`, and adds new tasks to `waiting`. `sent` is how many the broker holds.
    ///
    /// Returns whether there is room for more answers. If not, a `Collect` comes when there is.
    pub fn visit(
        &self,
        answers: &mut Vec<Answer>,
        waiting: &mut VecDeque<Submission>,
        sent: usize,
    ) -> bool {
        let bytes: usize = answers.iter().map(Answer::value_bytes).sum();
        let mut mail = self.0.lock();
        waiting.extend(mail.tasks.drain(..));
        mail.is_flagged = false;
        mail.unanswered = waiting.len() + sent;
        mail.answer_bytes += bytes;
        let has_room = mail.answer_bytes < UNREAD_BYTES;
        if !answers.is_empty() {
            mail.answers.append(answers);
            drop(mail);
            self.wake();
        }
        has_room
    }

    pub fn wake(&self) {
        let reader = self.0.lock().reader.take();
        reader.into_iter().for_each(Waker::wake);
    }
}
