//! What a detached job has recorded, as results, events or commands' reports.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
};

use futures::{Stream, stream};
use jinni_proto::v1::{self, JobPlan, Outcome, failure::Cause, journal_entry::Entry};
use prost::Message;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::{
    Job, Jobs,
    journal::Source,
    replay::{News, Replay},
};
use crate::{
    AnyOutput, Command, CommandOutput, Error, Event, EventKind, TaskFailure, TaskId,
    blob::Packed,
    command,
    error::inert,
    registry::{Registration, TASKS},
};

/// A detached job's record, from its beginning. Each way to read it is a stream, which ends in an
/// error if the job was cancelled or is damaged.
///
/// Results and events need a program that has the job's task types, such as the one that sent it.
pub struct Collection {
    jobs: Jobs,
    source: Source,
    plan: JobPlan,
    arriving: mpsc::Receiver<Result<Vec<Entry>, Error>>,
    entries: VecDeque<Entry>,
    replay: Replay,
    last_type: Option<&'static Registration>,
}

/// One of [`Collection::commands`].
#[derive(Debug)]
#[non_exhaustive]
pub struct EndedCommand {
    /// Its place in the input, from 0.
    pub index: u64,
    /// Enough of it for a [`Placer`](command::Placer). It cannot be submitted again.
    pub command: Command,
    /// Its result.
    pub result: Result<CommandOutput, Error>,
}

/// What [`Collection::log`] says of a command.
#[doc(hidden)]
#[derive(Debug)]
pub enum Logged {
    /// It has printed this, which its result will have too.
    Preview(command::Stream, crate::Bytes),
    /// That attempt has been given up.
    Retried,
    /// It has ended.
    Result(Result<Box<CommandOutput>, Error>),
}

impl Jobs {
    /// All that a detached job has recorded and will record. It waits for the job's end, and for
    /// its broker if that goes down.
    ///
    /// # Errors
    ///
    /// [`Error::Job`] if the job is not detached, or its broker no longer has it.
    pub async fn collect(&self, job: &Job) -> Result<Collection, Error> {
        self.read(job, true).await
    }

    /// What a detached job has recorded so far.
    ///
    /// # Errors
    ///
    /// As for [`Jobs::collect`], and [`Error::Unreachable`] if its broker is down.
    pub async fn recorded(&self, job: &Job) -> Result<Collection, Error> {
        self.read(job, false).await
    }

    async fn read(&self, job: &Job, follows: bool) -> Result<Collection, Error> {
        job.require_detached()?;
        let source = Source { brokers: self.brokers.clone(), job: Arc::new(job.clone()), follows };
        let (sink, mut arriving) = mpsc::channel(1);
        self.engine.spawner().runtime.spawn(source.clone().pump(sink));
        let mut entries = VecDeque::from(arriving.recv().await.ok_or(Error::Stopped)??);
        let Some(Entry::Plan(plan)) = entries.pop_front() else {
            return Err(Error::Job("the broker sent no plan of the job".into()));
        };
        let (jobs, replay) = (self.clone(), Replay::default());
        Ok(Collection { jobs, source, plan, arriving, entries, replay, last_type: None })
    }
}

impl Collection {
    /// The [note](super::DetachOptions::note) that the job was sent with.
    pub fn note(&self) -> &[u8] {
        &self.plan.note
    }

    /// Whether its tasks are [`Command`]s.
    pub fn has_commands(&self) -> bool {
        self.plan.policy.as_ref().is_some_and(|policy| policy.command)
    }

    /// Whether a guest sent it, and this program is not that guest's. Its commands' files should
    /// then not be placed, since the guest chose their paths.
    pub fn is_strangers(&self) -> bool {
        self.plan.is_guest && self.source.job.summary.user != self.jobs.engine.route.user.to_wire()
    }

    /// The tasks' results in the order of the input, as from [`Grid::map`](crate::Grid::map). Once
    /// all have been read, the job counts as [collected](Jobs::mark_collected).
    pub fn results<O: DeserializeOwned + 'static>(
        self,
    ) -> impl Stream<Item = Result<O, Error>> + Unpin {
        let start = (self, BTreeMap::new(), 0, true);
        Box::pin(stream::unfold(start, |(mut this, mut early, due, is_whole)| async move {
            let mut outcome = early.remove(&due);
            while outcome.is_none() {
                match this.next().await {
                    Some(Ok((id, News::Ended(it)))) if id == due => outcome = Some(it),
                    Some(Ok((id, News::Ended(it)))) => drop(early.insert(id, it)),
                    Some(Ok(_)) => {}
                    Some(Err(error)) => return Some((Err(error), (this, early, due, false))),
                    None => {
                        if is_whole && due == this.plan.tasks {
                            // Otherwise it is only kept longer.
                            let _ = this.jobs.mark_collected(&this.source.job).await;
                        }
                        return None;
                    }
                }
            }
            let output = this.output(outcome?).await.and_then(|output| output.downcast());
            // Results that were asked for as the wrong type have not been collected.
            let is_whole = is_whole && matches!(output, Ok(_) | Err(Error::Task(_)));
            Some((output, (this, early, due + 1, is_whole)))
        }))
    }

    /// Every task's events, as a [`Listener`](crate::Listener) would have heard them.
    pub fn events(mut self) -> impl Stream<Item = Result<Event, Error>> + Unpin {
        self.replay.tell_events();
        Box::pin(stream::unfold(self, |mut this| async move {
            let (index, kind) = match this.next().await? {
                Ok((index, News::Event(kind))) => (index, kind),
                Ok((index, News::Ended(outcome))) => (
                    index,
                    this.output(outcome).await.map_or_else(EventKind::Failed, EventKind::Succeeded),
                ),
                Err(error) => return Some((Err(error), this)),
            };
            Some((Ok(Event { task: TaskId { lane: 0, index }, kind }), this))
        }))
    }

    /// What its tasks have printed, and nothing else. Any program can read this.
    #[doc(hidden)]
    pub fn printed(
        mut self,
    ) -> impl Stream<Item = Result<(command::Stream, crate::Bytes), Error>> + Unpin {
        self.replay.tell_events();
        Box::pin(stream::unfold(self, |mut this| async move {
            loop {
                let printed = match this.next().await? {
                    Ok((_, News::Event(EventKind::Stdout(it)))) => {
                        Ok((command::Stream::Stdout, it))
                    }
                    Ok((_, News::Event(EventKind::Stderr(it)))) => {
                        Ok((command::Stream::Stderr, it))
                    }
                    Ok((id, News::Ended(_))) => {
                        this.replay.tasks.remove(&id);
                        continue;
                    }
                    Ok(_) => continue,
                    Err(error) => Err(error),
                };
                return Some((printed, this));
            }
        }))
    }

    /// The previews of its commands' output, and their results.
    #[doc(hidden)]
    pub fn log(mut self) -> impl Stream<Item = Result<(u64, Logged), Error>> + Unpin {
        use command::Stream::{Stderr, Stdout};
        self.replay.tell_events();
        Box::pin(stream::unfold(self, |mut this| async move {
            loop {
                let logged = match this.next().await? {
                    Ok((id, News::Event(EventKind::Stdout(it)))) => {
                        (id, Logged::Preview(Stdout, it))
                    }
                    Ok((id, News::Event(EventKind::Stderr(it)))) => {
                        (id, Logged::Preview(Stderr, it))
                    }
                    Ok((id, News::Event(EventKind::Retried { .. }))) => (id, Logged::Retried),
                    Ok((id, News::Ended(outcome))) => {
                        this.replay.tasks.remove(&id);
                        let value = this.value(&command::REGISTRATION, outcome).await;
                        (id, Logged::Result(value.and_then(CommandOutput::decode).map(Box::new)))
                    }
                    Ok(_) => continue,
                    Err(error) => return Some((Err(error), this)),
                };
                return Some((Ok(logged), this));
            }
        }))
    }

    /// Each command with its result, in the order that they ended. It fails unless the job
    /// [has commands](Self::has_commands).
    pub fn commands(self) -> impl Stream<Item = Result<EndedCommand, Error>> + Unpin {
        Box::pin(stream::unfold(self, |mut this| async move {
            loop {
                let report = match this.next().await? {
                    Ok((_, News::Ended(outcome))) => this.report(outcome).await,
                    Ok(_) => continue,
                    Err(error) => Err(error),
                };
                return Some((report, this));
            }
        }))
    }

    async fn report(&mut self, outcome: Outcome) -> Result<EndedCommand, Error> {
        let (index, unreadable) =
            (outcome.id, || Error::Job("the job's tasks are no commands".into()));
        let task = self
            .replay
            .tasks
            .remove(&index)
            .filter(|_| self.has_commands())
            .ok_or_else(unreadable)?;
        let body = Outcome { value: task.body, large_value: task.large_body, ..Outcome::default() };
        let body = self.value(&command::REGISTRATION, body).await?.bytes;
        let command = Command::from_wire(v1::Command::decode(body).map_err(|_| unreadable())?);
        let result =
            self.value(&command::REGISTRATION, outcome).await.and_then(CommandOutput::decode);
        Ok(EndedCommand { index, command, result })
    }

    async fn output(&mut self, outcome: Outcome) -> Result<AnyOutput, Error> {
        let kind = self.replay.tasks.remove(&outcome.id).map(|task| task.kind).or(self.plan.kind);
        let mut known = self.last_type.into_iter().chain(TASKS.iter().copied());
        self.last_type = known.find(|task| Some(task.kind()) == kind);
        let task = self.last_type.ok_or_else(|| {
            Error::Job("this program does not have the type of the job's tasks".into())
        })?;
        Ok(AnyOutput::new(task, &self.value(task, outcome).await?))
    }

    async fn value(&self, task: &'static Registration, outcome: Outcome) -> Result<Packed, Error> {
        match outcome.failure {
            Some(it) if it.cause() == Cause::BlobLost => Err(Error::Blob(inert(&it.message))),
            Some(failure) => Err(TaskFailure::new(task.name(), *failure).into()),
            None if !outcome.has_blobs() => Ok(outcome.value.into()),
            None => {
                let (source, is_command) = (self.source.clone(), self.has_commands());
                self.jobs.engine.run(async move { source.value(outcome, is_command).await }).await
            }
        }
    }

    async fn next(&mut self) -> Option<Result<(u64, News), Error>> {
        loop {
            if let Some(news) = self.replay.ready.pop_front() {
                return Some(Ok(news));
            }
            let step = match self.entries.pop_front() {
                Some(entry) => self.replay.take(entry),
                None if self.replay.has_ended => return None,
                None => self.arriving.recv().await?.map(|entries| self.entries.extend(entries)),
            };
            if let Err(error) = step {
                self.replay.has_ended = true;
                return Some(Err(error));
            }
        }
    }
}

impl fmt::Debug for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Collection").field(&self.source.job.id).finish()
    }
}
