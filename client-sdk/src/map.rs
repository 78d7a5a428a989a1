//! A stream of results for an iterator of tasks, in flat memory.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::Stream;

use crate::{
    Error, Grid, Submit,
    client::{Answer, Encoder, Lane, Observer},
};

/// How far a map reads ahead of its consumer: in tasks, and in bytes of arguments and results.
const CREDIT_TASKS: usize = 1 << 15;
const CREDIT_BYTES: usize = 64 << 20;
/// Bulky tasks get more than the usual credit, up to this, to give each slot one.
const BULK_CREDIT_BYTES: usize = 1 << 30;
const FIRST_CREDIT_TASKS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Input,
    Completion,
}

/// The results of [`Grid::map`](crate::Grid::map) or
/// [`Grid::map_unordered`](crate::Grid::map_unordered): one for each task, failed or not.
///
/// Dropping it cancels the tasks that are unfinished.
#[must_use = "a map runs only as far as its results are consumed"]
pub struct Map<I> {
    lane: Arc<Lane>,
    observer: Option<Arc<Observer>>,
    tasks: Option<I>,
    encoder: Encoder,
    order: Order,
    /// The next results to yield. In input order, a task that is unanswered leaves a gap.
    line: VecDeque<Option<Answer>>,
    /// Swapped with the lane's answers, so that neither is allocated again.
    arrivals: Vec<Answer>,
    credit: Credit,
}

/// The tasks that have been read from the iterator and not yet yielded.
#[derive(Default)]
struct Credit {
    submitted: usize,
    answered: usize,
    yielded: usize,
    argument_bytes: usize,
    /// The results that have come.
    held_bytes: usize,
    /// A guess at the size of one that has not, quick to rise and slow to fall.
    result_bytes: usize,
}

impl Credit {
    fn in_flight(&self) -> usize {
        self.submitted - self.yielded
    }

    fn on_answered(&mut self, bytes: usize) {
        self.answered += 1;
        self.held_bytes += bytes;
        self.result_bytes = bytes.max(self.result_bytes - self.result_bytes.div_ceil(16));
    }

    /// The window widens with each answer, so that sizes are known before many tasks are out.
    /// Behind a slow task it would fill with results and idle the grid, so there only bytes count.
    fn allows_another(&self, slots: usize, is_held_up: bool) -> bool {
        let (tasks, unanswered) = (self.in_flight(), self.submitted - self.answered);
        let results = self.held_bytes + unanswered * self.result_bytes;
        let bytes = self.argument_bytes + results + tasks * size_of::<Answer>();
        let window = 2 * slots + (FIRST_CREDIT_TASKS + self.answered).min(CREDIT_TASKS);
        let is_running_dry = is_held_up && unanswered < window / 4;
        ((tasks < window || is_running_dry) && bytes < CREDIT_BYTES)
            || (tasks <= slots && bytes < BULK_CREDIT_BYTES)
    }
}

impl<I: Iterator<Item: Submit>> Map<I> {
    pub(crate) fn start(grid: &Grid, tasks: I, order: Order) -> Self {
        let mut map = Self {
            lane: grid.lane_for::<I::Item>().sibling(),
            observer: grid.observer.clone(),
            tasks: Some(tasks),
            encoder: Encoder::default(),
            order,
            line: VecDeque::new(),
            arrivals: Vec::new(),
            credit: Credit::default(),
        };
        map.lane.expect(map.size_hint().0);
        map.refill();
        map.lane.flush();
        map
    }

    /// The same results as an iterator, for programs with no async code.
    pub fn blocking(self) -> impl Iterator<Item = Result<<I::Item as Submit>::Output, Error>> {
        crate::runner::block_on_stream(self)
    }

    fn refill(&mut self) {
        let slots = self.lane.client().slots();
        let is_held_up = matches!(self.line.front(), Some(None));
        while let Some(tasks) = &mut self.tasks
            && self.credit.allows_another(slots, is_held_up)
        {
            let Some(task) = tasks.next() else {
                // With the observer gone, a stream of events ends when the last task does.
                (self.tasks, self.observer) = (None, None);
                return self.lane.flush();
            };
            let id = self.credit.submitted as u64;
            self.credit.submitted += 1;
            let submission = self.encoder.encode(id, self.observer.clone(), task);
            self.credit.argument_bytes += submission.body.size();
            self.lane.push(submission, false);
        }
    }

    fn line_up(&mut self, answer: Answer) {
        self.credit.on_answered(answer.value_bytes());
        let place = match self.order {
            Order::Input => answer.id as usize - self.credit.yielded,
            Order::Completion => self.line.len(),
        };
        if place >= self.line.len() {
            self.line.resize_with(place + 1, || None);
        }
        self.line[place] = Some(answer);
    }
}

impl<I> Unpin for Map<I> {}

impl<I> Drop for Map<I> {
    fn drop(&mut self) {
        if self.credit.answered < self.credit.submitted {
            self.lane.abandon();
        }
    }
}

impl<I: Iterator<Item: Submit>> Stream for Map<I> {
    type Item = Result<<I::Item as Submit>::Output, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            self.refill();
            if let Some(Some(answer)) = self.line.pop_front_if(|next| next.is_some()) {
                self.credit.yielded += 1;
                self.credit.argument_bytes -= answer.body_bytes;
                self.credit.held_bytes -= answer.value_bytes();
                return Poll::Ready(Some(answer.decode::<I::Item>()));
            }
            if self.credit.in_flight() == 0 {
                return Poll::Ready(None);
            }
            let mut arrivals = std::mem::take(&mut self.arrivals);
            self.lane.exchange(&mut arrivals, cx.waker());
            let is_empty = arrivals.is_empty();
            arrivals.drain(..).for_each(|answer| self.line_up(answer));
            self.arrivals = arrivals;
            if is_empty {
                return Poll::Pending;
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = self.tasks.as_ref().map_or((0, Some(0)), Iterator::size_hint);
        let in_flight = self.credit.in_flight();
        (least.saturating_add(in_flight), most.and_then(|most| most.checked_add(in_flight)))
    }
}

impl<I> fmt::Debug for Map<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("in_flight", &self.credit.in_flight()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rare_large_results_behind_a_slow_task_stay_within_the_credit() {
        let (mut credit, mut held) = (Credit { submitted: 1, ..Credit::default() }, 0);
        while credit.allows_another(2, true) {
            credit.submitted += 1;
            let bytes = if credit.submitted % 1000 == 0 { 1 << 20 } else { 8 };
            credit.on_answered(bytes);
            held += bytes;
        }
        assert!((CREDIT_BYTES / 2..=CREDIT_BYTES).contains(&held), "{held}");
    }
}
