//! The task that is one detached job's client: it carries a [`Flow`] to the disk and the scheduler.

use std::{io, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt, TryFutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::{self, BoxStream},
};
use jinni_net::Outbox;
use jinni_proto::{
    BlobId,
    v1::{
        BlobWanted, Exclusion, FromBroker, JobDetail, JobPlan, Shortage, Task, ToBroker,
        from_broker, job_summary::State, to_broker::Frame,
    },
};
use jinni_store::{Courier, Error};
use tonic::{Code, Status};

use super::{
    flow::{Flow, LANE, Step},
    folder::{self, Backlog, Folder, Key},
    freight::{Freight, Transferred},
    journal::{Fault, Writer},
    kept::{Kept, Tally},
    ledger::Ledger,
    off_thread,
};
use crate::{Broker, Caller};

/// How often a disk that has refused is tried again.
pub(super) const DISK_RETRY: Duration = Duration::from_secs(1);

/// An unfinished job, as its files have it.
pub(super) struct Resumed {
    plan: JobPlan,
    flow: Flow,
    backlog: Backlog,
    journal: Writer,
}

impl Resumed {
    /// `ledger` has the first `length` bytes of the journal, which are all that is good. It blocks.
    pub fn new(folder: &Folder, plan: JobPlan, ledger: Ledger, length: u64) -> Result<Self, Fault> {
        let (mut backlog, mut tasks) = (Backlog::open(folder)?, Vec::new());
        while backlog.read < ledger.released {
            let batch = backlog.next()?.into_iter();
            tasks.extend(
                batch.filter(|it| it.id >= ledger.released || ledger.open.contains_key(&it.id)),
            );
        }
        let path = folder.journal();
        let journal = Writer::resume(&path, length).map_err(Fault::at(&path))?;
        Ok(Self { flow: Flow::new(&plan, ledger, tasks), plan, backlog, journal })
    }

    pub fn caller(&self, (user, _): Key) -> Caller {
        Caller { user, is_guest: self.plan.is_guest }
    }

    /// How long the results are to be kept.
    pub fn keep(&self) -> Duration {
        Duration::from_secs(self.plan.keep_seconds)
    }
}

type Pending<T> = Fuse<BoxFuture<'static, T>>;

pub(super) struct Steward {
    job: Arc<Kept>,
    broker: Broker,
    flow: Flow,
    freight: Freight,
    plan: JobPlan,
    /// Each of these two is here, or else at work in the future after it.
    backlog: Option<Backlog>,
    reading: Pending<(Backlog, Result<Vec<Task>, Fault>)>,
    journal: Option<Writer>,
    committing: Pending<(Writer, Step, io::Result<()>)>,
    /// What the job will have come to, once that commit is done.
    staged: Tally,
    outbox: Outbox<Result<ToBroker, Status>>,
    frames: BoxStream<'static, Result<FromBroker, Status>>,
}

/// Why a job stops short.
type Stop = (State, String);

impl Steward {
    pub fn new(
        job: Arc<Kept>,
        resumed: Resumed,
        caller: Caller,
        broker: Broker,
        courier: Courier,
    ) -> Self {
        let Resumed { plan, flow, backlog, journal } = resumed;
        let ((outbox, outgoing), attached) = (Outbox::new(), broker.clone());
        // A node that is stopping must not seem to end the job, or hosts would kill its tasks.
        let outgoing = outgoing.chain(stream::pending());
        let frames = async move { attached.attach(caller, outgoing).await };
        Self {
            freight: Freight::new(courier, job.clone()),
            job,
            broker,
            flow,
            plan,
            backlog: Some(backlog),
            reading: Fuse::terminated(),
            journal: Some(journal),
            committing: Fuse::terminated(),
            staged: Tally::default(),
            outbox,
            frames: frames.try_flatten_stream().boxed(),
        }
    }

    /// Runs the job to its end, and returns all that is to be remembered of it.
    pub async fn run(mut self) -> JobDetail {
        let stop = self.work().await.err();
        let (user, id) = self.job.key;
        let live = self.broker.hand_over(user, id).await.unwrap_or_default();
        self.outbox.send(Err(Status::cancelled("the job has ended")));
        if !self.committing.is_terminated() {
            let (journal, _, outcome) = (&mut self.committing).await;
            outcome.iter().for_each(|()| self.job.publish(&self.staged, journal.length()));
        }
        let (state, reason) = stop.unzip();
        let standing = self.job.standing.borrow();
        let mut summary = standing.summary();
        summary.set_state(state.unwrap_or(State::Ended));
        JobDetail {
            summary: Some(summary),
            waiting: reason.into_iter().collect(),
            hosts: self.flow.ledger.shares(),
            failures: standing.tally.failures.to_vec(),
            ..live
        }
    }

    async fn work(&mut self) -> Result<(), Stop> {
        let mut cancellation = self.job.cancellation.subscribe();
        loop {
            self.advance();
            if self.journal.is_some() && self.flow.ledger.is_finished() {
                return Ok(());
            }
            tokio::select! {
                Ok(reason) = cancellation.wait_for(Option::is_some) => {
                    return Err((State::Cancelled, reason.clone().unwrap_or_default()));
                }
                Some(frame) = self.frames.next() => self.on_frame(frame)?,
                (journal, step, outcome) = &mut self.committing => {
                    self.on_commit(journal, step, outcome);
                }
                (backlog, tasks) = &mut self.reading => {
                    self.backlog = Some(backlog);
                    self.flow.feed(tasks.map_err(|fault| (State::Broken, fault.to_string()))?);
                }
                Some(transferred) = self.freight.next() => self.on_transfer(transferred)?,
            }
        }
    }

    /// Starts whatever can be started. All that gathers during one commit goes into the next.
    fn advance(&mut self) {
        while let Some((host, outcomes)) = self.flow.next_fetch() {
            self.freight.fetch(host, outcomes);
        }
        if let Some(journal) = self.journal.take() {
            let step = self.flow.step();
            if step.entries.is_empty() {
                step.frames.into_iter().for_each(|frame| self.send(frame));
                self.journal = Some(journal);
            } else {
                self.staged.update(&self.flow.ledger);
                self.commit(journal, step, Duration::ZERO);
            }
        }
        let is_wanted = |it: &mut Backlog| it.read < self.plan.tasks && self.flow.is_hungry();
        if let Some(mut backlog) = self.backlog.take_if(is_wanted) {
            let read = move || {
                let tasks = backlog.next();
                (backlog, tasks)
            };
            self.reading = off_thread(read).boxed().fuse();
        }
    }

    fn commit(&mut self, mut journal: Writer, step: Step, pause: Duration) {
        let folder = self.job.folder.clone();
        let is_strict = self.plan.policy.as_ref().is_some_and(|policy| policy.at_most_once);
        let commit = move || {
            let start = journal.length();
            let outcome =
                folder::need_room(&folder.0, 1).and_then(|()| journal.commit(&step.entries));
            if outcome.is_ok() {
                // Some disks lose their last write though it was synced. Only an at-most-once job
                // cannot go on after that. A floor that is not written is merely lower.
                let _ = folder.set_floor(if is_strict { journal.synced() } else { start });
            }
            (journal, step, outcome)
        };
        let later = async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            off_thread(commit).await
        };
        self.committing = later.boxed().fuse();
    }

    fn on_commit(&mut self, journal: Writer, step: Step, outcome: io::Result<()>) {
        // With no receipts and no new tasks, the hosts soon pause, and nothing piles up here.
        if let Err(cause) = outcome {
            self.job.report(format!("{}; it goes on when that is mended", folder::refusal(&cause)));
            return self.commit(journal, step, DISK_RETRY);
        }
        self.job.publish(&self.staged, journal.length());
        step.frames.into_iter().for_each(|frame| self.send(frame));
        self.journal = Some(journal);
    }

    fn on_frame(&mut self, frame: Result<FromBroker, Status>) -> Result<(), Stop> {
        use from_broker::Frame::{BlobWanted, Output, Ping, Requeued, Results, Slots};
        let frame = frame.map_err(|status| match status.code() {
            Code::Aborted => (State::Cancelled, status.message().to_owned()),
            _ => (State::Broken, status.message().to_owned()),
        })?;
        match frame.frame {
            Some(Slots(slots)) => self.flow.slots = slots as usize,
            Some(Ping(ping)) => self.send(Frame::Pong(ping)),
            Some(Results(results)) => self.flow.on_results(results),
            Some(Output(output)) => self.flow.on_output(output),
            Some(Requeued(requeued)) => self.flow.on_requeued(requeued),
            Some(BlobWanted(wanted)) => self.on_blob_wanted(wanted),
            // The scheduler tells of stalls and exclusions when it is asked about the job.
            _ => {}
        }
        Ok(())
    }

    fn on_blob_wanted(&mut self, BlobWanted { blob, host, .. }: BlobWanted) {
        if let (Ok(blob), Some(host)) = (BlobId::from_wire(blob.as_ref()), host) {
            self.freight.deliver(host, blob, self.is_program(blob));
        }
    }

    fn on_transfer(&mut self, transferred: Transferred) -> Result<(), Stop> {
        match transferred {
            Transferred::Fetched(host, lost) => self.flow.on_fetched(host, &lost),
            Transferred::Delivered(.., Ok(())) => {}
            Transferred::Delivered(_, blob, Err(Error::Lost(reason))) if self.is_program(blob) => {
                return Err((State::Broken, reason));
            }
            Transferred::Delivered(host, blob, Err(Error::Lost(reason))) => {
                let (host, blob) = (host.id, Some(blob.to_wire()));
                self.send(Frame::Shortage(Shortage { lane: LANE, host, blob, reason }));
            }
            Transferred::Delivered(host, _, Err(fault)) => {
                let reason = format!("a transfer failed: {fault}");
                self.send(Frame::Exclude(Exclusion { host: Some(host), reason }));
            }
        }
        Ok(())
    }

    fn is_program(&self, blob: BlobId) -> bool {
        let builds = self.plan.start.iter().flat_map(|it| &it.program).flat_map(|it| &it.builds);
        builds.flat_map(|build| BlobId::from_wire(build.executable.as_ref())).any(|it| it == blob)
    }

    fn send(&mut self, frame: Frame) {
        self.outbox.send(Ok(ToBroker { frame: Some(frame) }));
    }
}
