//! Handing a job to a broker, which runs it from its own disk.

use std::{
    collections::HashSet,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, future, stream};
use jinni_proto::{
    BlobId, JobId, Weigh,
    v1::{
        Consignment, JobPlan, JobSummary, Policy, Start, Task, Tasks, consignment::Part,
        detached_client::DetachedClient,
    },
};
use jinni_store::{Content, Original};
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{Job, brokers::Brokers, choice::choose};
use crate::{Blob, Error, Grid, Submit, client::Encoder, error::inert};

const KEEP: Duration = Duration::from_secs(7 * 24 * 3600);
const PART_BYTES: usize = 1 << 20;
/// This many parts' tasks are read before a broker is chosen, to learn how much room they need.
const PARTS_AHEAD: usize = 16;

/// How [`Grid::detach_with`] hands a job over.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DetachOptions {
    /// The name of the broker to keep it. The default has room for its inputs, and if possible is
    /// on another machine, with no battery.
    pub broker: Option<String>,
    /// How long its results are kept after its end, unless they are collected. The default is a week.
    pub keep: Duration,
    /// A few bytes for whoever collects it, as [`Collection::note`](super::Collection::note).
    pub note: Vec<u8>,
}

impl Default for DetachOptions {
    fn default() -> Self {
        Self { broker: None, keep: KEEP, note: Vec::new() }
    }
}

/// Some tasks, and the blobs that no earlier task has named.
#[derive(Default)]
struct Lot {
    tasks: Vec<Task>,
    blobs: Vec<Blob>,
}

impl Grid {
    /// Starts a job that goes on when this program has ended. Any machine of the grid can
    /// [collect](super::Jobs::collect) its results and events later, by its id.
    ///
    /// It returns once the tasks, their blobs and this program are on one broker's disk. This
    /// view's filter and options apply, but not its listeners.
    ///
    /// # Errors
    ///
    /// [`Error::Job`] if no broker takes it, and on an embedded grid, inside a task, on a host's
    /// proxy or after [`Grid::on_hosts`]. Any task that cannot be serialized is an error too, and
    /// leaves no job.
    pub async fn detach<I: IntoIterator<Item: Submit>>(&self, tasks: I) -> Result<Job, Error> {
        self.detach_with(tasks, DetachOptions::default()).await
    }

    /// [`Grid::detach`], with options.
    pub async fn detach_with<I: IntoIterator<Item: Submit>>(
        &self,
        tasks: I,
        options: DetachOptions,
    ) -> Result<Job, Error> {
        self.try_detach(tasks.into_iter().map(Ok), options).await
    }

    /// [`Grid::detach_with`], for tasks whose making may fail. After an error there is no job.
    #[doc(hidden)]
    pub async fn try_detach<T: Submit, E: From<Error>>(
        &self,
        tasks: impl IntoIterator<Item = Result<T, E>>,
        options: DetachOptions,
    ) -> Result<Job, E> {
        let plan = self.plan(T::IS_COMMAND, &options)?;
        let (mut tasks, mut encoder, mut named) =
            (tasks.into_iter().zip(0..).fuse(), Encoder::default(), HashSet::new());
        let mut next_lot = || -> Result<Option<Lot>, E> {
            let (mut lot, mut bytes) = (Lot::default(), 0);
            while bytes < PART_BYTES
                && let Some((task, id)) = tasks.next()
            {
                let (task, mut blobs) = encoder.encode(id, None, task?).into_parts()?;
                blobs.retain(|blob| blob.id().is_transient || named.insert(blob.id()));
                let held = blobs.iter().filter(|blob| blob.id().is_transient);
                bytes += task.weight() + held.map(|blob| blob.len() as usize).sum::<usize>();
                lot.blobs.append(&mut blobs);
                lot.tasks.push(task);
            }
            Ok((!lot.tasks.is_empty()).then_some(lot))
        };
        let ahead = std::iter::from_fn(|| next_lot().transpose()).take(PARTS_AHEAD);
        let ahead = ahead.collect::<Result<Vec<_>, E>>()?;
        let needed = ahead.iter().flat_map(|lot| &lot.blobs).map(Blob::len).sum();

        // `None` ends the job. A channel that just closes abandons it.
        let (lots, arriving) = mpsc::channel(1);
        let feed = async move {
            let mut ahead = ahead.into_iter();
            loop {
                let lot = ahead.next().map_or_else(&mut next_lot, |lot| Ok(Some(lot)))?;
                let is_last = lot.is_none();
                if lots.send(lot).await.is_err() || is_last {
                    return Ok::<_, E>(());
                }
            }
        };
        let brokers = self.jobs().brokers;
        let sent = self.engine().run(send(brokers, plan, options.broker, needed, arriving));
        let (fed, job) = future::join(feed, sent).await;
        fed.and_then(|()| Ok(job?))
    }

    fn plan(&self, is_command: bool, options: &DetachOptions) -> Result<JobPlan, Error> {
        let view = if is_command { self.for_commands() } else { self.clone() };
        let spec = view.spec();
        let obstacles = [
            (self.is_embedded(), "an embedded grid ends with its program"),
            (spec.scope.is_some(), "a task's own tasks end with it"),
            (!spec.predicates.is_empty(), "on_hosts() needs this program; use a filter"),
            (self.lane.client().is_direct(), "a host's proxy uses no broker; use a filter"),
        ];
        if let Some((_, obstacle)) = obstacles.iter().find(|(applies, _)| *applies) {
            return Err(Error::Job(format!("the job cannot be detached: {obstacle}")));
        }
        Ok(JobPlan {
            filter: spec.filter.clone(),
            // A command's output comes whole, in its result, and a preview before that.
            policy: Some(Policy {
                listened: !is_command,
                previewed: is_command,
                ..spec.policy.clone()
            }),
            retries: spec.retries,
            keep_seconds: options.keep.as_secs(),
            note: options.note.clone().into(),
            ..JobPlan::default()
        })
    }
}

async fn send(
    brokers: Arc<Brokers>,
    plan: JobPlan,
    wanted: Option<String>,
    needed: u64,
    mut lots: mpsc::Receiver<Option<Lot>>,
) -> Result<Job, Error> {
    let (id, route) = (JobId::random(), &brokers.route);
    let is_command = plan.policy.as_ref().is_some_and(|policy| policy.command);
    let code = if is_command { None } else { Some(route.code().await?) };
    let builds = code.iter().flat_map(|code| &code.executables).filter_map(|it| it.original());
    let builds = Vec::from_iter(builds);
    let needed = needed + builds.iter().map(|build| build.blob().size).sum::<u64>();
    let (item, connection) = choose(&brokers, wanted.as_deref(), needed).await?;

    let program = code.map(|code| code.program.clone());
    let start = Start { job: id.to_wire(), program, ..route.start.clone() };
    let (name, origin) = (start.name.clone(), start.origin.clone());
    let (parts, mut outgoing) = mpsc::channel(4);
    // A broker that refuses stops reading, and its answer says why.
    let supply = async move {
        let _ = parts.send(Part::Plan(JobPlan { start: Some(start), ..plan })).await;
        send_blobs(builds, &parts).await?;
        let mut count = 0;
        while let Some(Lot { tasks, blobs }) = lots.recv().await.ok_or(Error::Cancelled)? {
            let mut originals = Vec::new();
            for blob in blobs {
                originals.push(original(&blob).await?);
            }
            send_blobs(originals, &parts).await?;
            count += tasks.len() as u64;
            let _ = parts.send(Part::Tasks(Tasks { tasks, ..Tasks::default() })).await;
        }
        let _ = parts.send(Part::End(count)).await;
        Ok::<_, Error>(count)
    };
    let outgoing = stream::poll_fn(move |cx| outgoing.poll_recv(cx));
    let submit = async {
        let consignment = outgoing.map(|part| Consignment { part: Some(part) });
        DetachedClient::new(connection).submit(consignment).await.map_err(|status| {
            let (broker, reason) = (item.name(), inert(status.message()));
            Error::Job(format!("the broker on {broker} did not acknowledge job {id}: {reason}"))
        })
    };
    let (accepted, expected) = future::try_join(submit, supply).await?;
    let user = accepted.into_inner().user;
    let summary = JobSummary { name, origin, user, expected, detached: true, ..<_>::default() };
    Ok(Job { id, broker: item.name(), summary: JobSummary { id: id.to_wire(), ..summary }, item })
}

/// A blob's bytes, from the host that has them if this process does not.
async fn original(blob: &Blob) -> Result<Original, Error> {
    match blob.parcel().original() {
        Some(original) => Ok(original),
        None => Original::hash(Content::Memory(blob.read().await?.into())).map_err(Error::setup),
    }
}

async fn send_blobs(blobs: Vec<Original>, parts: &mpsc::Sender<Part>) -> Result<(), Error> {
    struct Sink(mpsc::Sender<Part>);
    impl Write for Sink {
        fn write(&mut self, data: &[u8]) -> io::Result<usize> {
            let data = &data[..data.len().min(PART_BYTES)];
            let sent = self.0.blocking_send(Part::Data(Bytes::copy_from_slice(data)));
            sent.map(|()| data.len()).map_err(io::Error::other)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut sink = Sink(parts.clone());
    let copy = move || {
        blobs.iter().try_for_each(|original| {
            let blob: BlobId = original.blob();
            let _ = sink.0.blocking_send(Part::Blob(blob.to_wire()));
            match original.copy_to(&mut sink) {
                Err(cause) if !sink.0.is_closed() => {
                    Err(crate::blob::lost(blob, &cause.to_string()))
                }
                _ => Ok(()),
            }
        })
    };
    spawn_blocking(copy).await.map_err(Error::setup)?
}
