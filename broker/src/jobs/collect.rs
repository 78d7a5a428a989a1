//! Reading a detached job back for whoever collects it.

use std::{fs::File, io::Read, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jinni_proto::{
    BlobId,
    v1::{BlobPart, CollectJob, JobEnding, JournalEntry, Tasks, journal_entry::Entry},
};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use super::{
    folder::Backlog,
    journal::{Fault, Reader},
    kept::{Kept, Standing},
    off_thread,
};

/// How much is read in one turn on another thread.
const TURN_BYTES: usize = 1 << 20;

pub(super) type Replies<T> = BoxStream<'static, Result<T, Status>>;

struct Collection {
    job: Arc<Kept>,
    follow: bool,
    standing: watch::Receiver<Standing>,
    journal: Reader,
    /// Present if the tasks are sent too.
    backlog: Option<Backlog>,
    /// The journal has told of the tasks before this.
    released: u64,
}

pub(super) async fn entries(
    job: Arc<Kept>,
    request: CollectJob,
) -> Result<Replies<JournalEntry>, Status> {
    let CollectJob { skip, follow, .. } = request;
    let open = move || {
        let (plan, standing) = (job.folder.plan()?, job.standing.subscribe());
        let has_commands = plan.policy.as_ref().is_some_and(|policy| policy.command);
        let backlog = (has_commands || plan.kind.is_none()).then(|| Backlog::open(&job.folder));
        let (journal, backlog) =
            (Reader::open_growing(&job.folder.journal())?, backlog.transpose()?);
        Ok::<_, Fault>((plan, Collection { job, follow, standing, journal, backlog, released: 0 }))
    };
    let (plan, collection) = off_thread(open).await?;
    let turns = stream::unfold(Some(collection), |collection| async { collection?.next().await });
    let entries = stream::iter([Ok(Entry::Plan(plan))]).chain(turns.flat_map(stream::iter));
    let mut skip = skip;
    let is_had = move |entry: &Result<_, _>| {
        std::future::ready(entry.is_ok() && skip.checked_sub(1).map(|rest| skip = rest).is_some())
    };
    Ok(entries.skip_while(is_had).map_ok(|entry| JournalEntry { entry: Some(entry) }).boxed())
}

impl Collection {
    /// The next entries, and itself unless they are the last.
    async fn next(mut self) -> Option<(Vec<Result<Entry, Status>>, Option<Self>)> {
        loop {
            let (end, is_running) = {
                let standing = self.standing.borrow_and_update();
                (standing.journal_bytes, standing.is_running())
            };
            self.journal.extend(end);
            if self.journal.offset() < end || self.owes_tasks() {
                return Some(off_thread(move || self.read()).await);
            } else if !is_running {
                return Some((vec![off_thread(move || self.ending()).await], None));
            }
            self.follow.then_some(())?;
            self.standing.changed().await.ok()?;
        }
    }

    fn owes_tasks(&self) -> bool {
        self.backlog.as_ref().is_some_and(|backlog| backlog.read < self.released)
    }

    fn read(mut self) -> (Vec<Result<Entry, Status>>, Option<Self>) {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while bytes < TURN_BYTES {
            match self.read_one() {
                Ok(Some(record)) => {
                    bytes += record.encoded_len() + size_of::<Entry>();
                    entries.extend(record.entry.map(Ok));
                }
                Ok(None) => break,
                Err(fault) => {
                    entries.push(Err(fault.into()));
                    return (entries, None);
                }
            }
        }
        (entries, Some(self))
    }

    fn read_one(&mut self) -> Result<Option<JournalEntry>, Fault> {
        if let Some(backlog) = self.backlog.as_mut().filter(|it| it.read < self.released) {
            let tasks = Tasks { tasks: backlog.next()?, ..Tasks::default() };
            return Ok(Some(JournalEntry { entry: Some(Entry::Tasks(tasks)) }));
        }
        let record = self.journal.next()?;
        if let Some(JournalEntry { entry: Some(Entry::Released(released)) }) = record {
            self.released = released;
        }
        Ok(record)
    }

    fn ending(self) -> Result<Entry, Status> {
        let detail = Some(self.job.detail()?);
        Ok(Entry::Ending(JobEnding { detail, ..JobEnding::default() }))
    }
}

pub(super) async fn blob(job: &Kept, blob: BlobId) -> Result<Replies<BlobPart>, Status> {
    let path = job.folder.result(blob);
    let opened = path.clone();
    let file =
        off_thread(move || super::folder::open_blob(&opened).map_err(Fault::at(&opened))).await?;
    let read = move |file: File| {
        let path = path.clone();
        off_thread(move || {
            let mut data = Vec::with_capacity(TURN_BYTES.min(blob.size as usize));
            (&file).take(TURN_BYTES as u64).read_to_end(&mut data).map_err(Fault::at(&path))?;
            Ok((!data.is_empty()).then(|| (BlobPart { data: data.into() }, file)))
        })
    };
    Ok(stream::try_unfold(file, read).boxed())
}
