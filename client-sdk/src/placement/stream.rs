//! Drives the scheduler with a real grid.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream};
use jinni_proto::ServiceId;
use tokio::time::{Sleep, sleep};

use super::{
    Action, Assignment, HostId, Placement, Policy, Profile, Report, Scheduler,
    outpost::Outpost,
    roster::{News, Recruit, Roster, profile},
};
use crate::{
    Error, FailureKind, Grid, HostInfo, Submit,
    client::{Answer, Milestone},
};

/// Once one host is ready, how long the others are waited for. Later ones join the running job,
/// but under a fixed policy they share only what is still unsent.
const ADAPTIVE_PATIENCE: Duration = Duration::from_millis(100);
const FIXED_PATIENCE: Duration = Duration::from_secs(10);

/// The results of [`Grid::place`] or [`Grid::try_place`], each with its task's index, as they
/// finish: one for each task, failed or not.
///
/// Dropping it cancels the tasks that are unfinished.
#[must_use = "tasks are placed only as far as their results are consumed"]
pub struct Placed<'a, T, E = Error> {
    make: Box<dyn FnMut(usize) -> Result<T, E> + Send + 'a>,
    scheduler: Scheduler,
    began: Instant,
    alarm: Pin<Box<Sleep>>,
    /// `None` on an embedded grid, whose one host needs no trial.
    roster: Option<Roster>,
    patience: Duration,
    /// Until when hosts are waited for, once one has joined.
    muster: Option<Duration>,
    /// By [`HostId`].
    outposts: Vec<Outpost>,
    /// Whether anything has happened since the last plan.
    has_news: bool,
    ready: VecDeque<(usize, Result<Answer, E>)>,
    arrivals: Vec<Answer>,
    /// Last, because the rest use its runtime.
    grid: Grid,
}

impl<'a, T: Submit, E: From<Error>> Placed<'a, T, E> {
    pub(super) fn new(
        grid: &Grid,
        count: usize,
        make: impl FnMut(usize) -> Result<T, E> + Send + 'a,
        placement: Placement,
    ) -> Self {
        let _inside = grid.engine().spawner().runtime.enter();
        let scheduler = Scheduler::new(count, placement);
        let is_single = grid.spec().policy.at_most_once;
        let route = &grid.engine().route;
        // An embedded grid's host is looked up for the report alone, so nothing waits for that.
        route.hosts();
        route.bypass.expect(scheduler.unfinished());
        Self {
            make: Box::new(make),
            scheduler: if is_single { scheduler.at_most_once() } else { scheduler },
            began: Instant::now(),
            alarm: Box::pin(sleep(Duration::ZERO)),
            roster: (!route.is_embedded).then(|| Roster::new(grid)),
            patience: match placement.policy {
                Policy::Adaptive => ADAPTIVE_PATIENCE,
                _ => FIXED_PATIENCE,
            },
            muster: None,
            outposts: Vec::new(),
            has_news: true,
            ready: VecDeque::new(),
            arrivals: Vec::new(),
            grid: grid.clone(),
        }
    }

    /// Each host's speed, bandwidth, share, and predicted and actual time, so far.
    pub fn report(&self) -> Report {
        let mut report = self.scheduler.report();
        let route = &self.grid.engine().route;
        if let (true, [host], [item]) =
            (route.is_embedded, &mut report.hosts[..], &route.hosts().items()[..])
        {
            host.profile = profile(&self.grid, &HostInfo::new(item.clone()), f64::INFINITY);
        }
        report
    }

    /// The results as an iterator, for programs with no async code.
    pub fn blocking(&mut self) -> impl Iterator<Item = (usize, Result<T::Output, E>)> {
        crate::runner::block_on_stream(self)
    }

    fn follow_hosts(&mut self, cx: &mut Context<'_>) {
        while let Some(news) = self.roster.as_mut().and_then(|roster| roster.poll_news(cx)) {
            match news {
                News::Joined(Recruit { profile, outpost }) => {
                    self.retire(None);
                    self.enlist(profile, outpost);
                    self.muster.get_or_insert(self.began.elapsed() + self.patience);
                }
                News::Left(id) => self.retire(Some(id)),
            }
        }
        if self.roster.as_ref().is_none_or(Roster::is_settled) {
            self.has_news |= self.muster.replace(Duration::ZERO) != Some(Duration::ZERO);
            // With no host to choose, the broker has the tasks. It waits for one, or says why not.
            if self.outposts.iter().all(|outpost| outpost.is_retired) {
                let slots = self.grid.slots() / self.grid.spec().policy.width(self.grid.slots());
                let name = "(any)".into();
                let profile = Profile { name, slots, speed: 1.0, bandwidth_mbit: f64::INFINITY };
                self.enlist(profile, Outpost::new(&self.grid, None));
            }
        }
    }

    fn enlist(&mut self, profile: Profile, outpost: Outpost) {
        self.scheduler.on_host_joined(profile);
        self.outposts.push(outpost);
        self.has_news = true;
    }

    fn retire(&mut self, host: Option<ServiceId>) {
        for (number, outpost) in self.outposts.iter_mut().enumerate() {
            if outpost.host == host && !std::mem::replace(&mut outpost.is_retired, true) {
                self.scheduler.on_host_left(HostId(number));
                self.has_news = true;
            }
        }
    }

    /// Returns whether any answer came.
    fn collect(&mut self, cx: &mut Context<'_>) -> bool {
        let (now, mut arrivals) = (self.began.elapsed(), std::mem::take(&mut self.arrivals));
        let mut has_answers = false;
        for host in (0..self.outposts.len()).map(HostId) {
            for (task, milestone) in self.outposts[host.0].poll_milestones(cx) {
                let assignment = Assignment { task: task as usize, host };
                match milestone {
                    Milestone::Delivered => self.scheduler.on_delivered(assignment, now),
                    Milestone::Computed => self.scheduler.on_computed(assignment, now),
                }
                self.has_news = true;
            }
            while let Some(task) = self.outposts[host.0].poll_start(cx) {
                self.scheduler.on_started(Assignment { task, host }, now);
                self.has_news = true;
            }
            self.outposts[host.0].poll_answers(&mut arrivals, cx);
            has_answers |= !arrivals.is_empty();
            arrivals.drain(..).for_each(|answer| self.on_answer(host, answer, now));
        }
        self.arrivals = arrivals;
        self.has_news |= has_answers;
        has_answers
    }

    fn on_answer(&mut self, host: HostId, answer: Answer, now: Duration) {
        let assignment = Assignment { task: answer.id as usize, host };
        let outpost = &self.outposts[host.0];
        if let (Some(id), Err(error)) = (outpost.host, &answer.value)
            && is_refusal(error)
        {
            if !outpost.is_retired {
                self.retire(Some(id));
                self.roster.iter_mut().for_each(|roster| roster.exclude(id));
            }
            return self.scheduler.on_returned(assignment);
        }
        let bytes = answer.value.is_ok().then(|| answer.value_bytes());
        if self.scheduler.on_finished(assignment, bytes, now) {
            self.ready.push_back((assignment.task, Ok(answer)));
        }
    }

    fn carry_out_plan(&mut self) {
        let actions = self.scheduler.plan(self.began.elapsed());
        self.has_news = !actions.is_empty();
        for action in actions {
            match action {
                Action::Cancel(Assignment { task, host }) => self.outposts[host.0].cancel(task),
                Action::Send(assignment) => self.send(assignment),
            }
        }
    }

    fn send(&mut self, assignment: Assignment) {
        match (self.make)(assignment.task) {
            Ok(task) => {
                let bytes = self.outposts[assignment.host.0].send(assignment.task, task);
                self.scheduler.on_sent(assignment, bytes, self.began.elapsed());
            }
            Err(error) => {
                if self.scheduler.on_finished(assignment, None, self.began.elapsed()) {
                    self.ready.push_back((assignment.task, Err(error)));
                }
            }
        }
    }

    /// Whether `time` has come. If not, the stream is woken then.
    fn has_come(&mut self, time: Duration, cx: &mut Context<'_>) -> bool {
        let time = self.began + time;
        if time <= Instant::now() {
            return true;
        }
        if self.alarm.deadline() != time.into() {
            self.alarm.as_mut().reset(time.into());
        }
        self.alarm.poll_unpin(cx).is_ready()
    }

    /// Returns whether there may be more to do at once.
    fn step(&mut self, cx: &mut Context<'_>) -> bool {
        let has_answers = self.collect(cx);
        self.follow_hosts(cx);
        if !self.muster.is_some_and(|until| self.has_come(until, cx)) {
            return has_answers;
        }
        let is_due =
            self.has_news || self.scheduler.deadline().is_some_and(|at| self.has_come(at, cx));
        if is_due {
            self.carry_out_plan();
        }
        is_due
    }
}

/// Whether an error is the host's and not the task's. A task that may not run twice gets such an
/// error only if it has not run.
fn is_refusal(error: &Error) -> bool {
    match error {
        Error::Task(failure) => failure.kind == FailureKind::NoRoom,
        _ => matches!(error, Error::NoHost(_) | Error::Unreachable(_)),
    }
}

impl<T, E> Unpin for Placed<'_, T, E> {}

impl<T: Submit, E: From<Error>> Stream for Placed<'_, T, E> {
    type Item = (usize, Result<T::Output, E>);

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // Nothing new is sent while results lie unread, which bounds their number.
        loop {
            if let Some((index, answer)) = self.ready.pop_front() {
                return Poll::Ready(Some((index, answer.and_then(|it| Ok(it.decode::<T>()?)))));
            }
            if self.scheduler.unfinished() == 0 {
                self.roster = None;
                self.outposts.clear();
                return Poll::Ready(None);
            }
            if !self.step(cx) {
                return Poll::Pending;
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.scheduler.unfinished() + self.ready.len();
        (left, Some(left))
    }
}

impl<T, E> fmt::Debug for Placed<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Placed").finish_non_exhaustive()
    }
}
