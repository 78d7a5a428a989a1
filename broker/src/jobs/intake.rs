//! Taking a job onto the disk. Until the last step it is scrap, and a failure leaves nothing.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use jinni_lookup::Filter;
use jinni_proto::{
    BlobId, JobId, limits,
    v1::{Blob, JobPlan, JournalEntry, Tasks, consignment::Part},
};
use prost::Message;
use tempfile::TempDir;
use tonic::Status;

use super::{
    folder::{self, Folder, Key},
    journal::Writer,
    unix_nanos,
};
use crate::Caller;

/// With more inputs than this, one sync of the whole file system is quicker than one for each.
const SYNCED_SINGLY: u64 = 64;

pub(super) struct Draft {
    key: Key,
    plan: JobPlan,
    folder: Folder,
    tasks: Writer,
    arriving: Option<Arriving>,
    inputs: u64,
    is_whole: bool,
    scrap: TempDir,
}

struct Arriving {
    blob: BlobId,
    file: File,
    hasher: blake3::Hasher,
    missing: u64,
}

impl Draft {
    pub fn begin(root: &Path, caller: Caller, plan: JobPlan) -> Result<Self, Status> {
        let id = JobId::from_wire(plan.start.as_ref().map_or(&[], |start| &start.job))?;
        Filter::parse(&plan.filter).map_err(|it| Status::invalid_argument(it.to_string()))?;
        check(plan.encoded_len() < limits::LANE_BYTES / 2, "the job's description is too long")?;
        check(plan.start.as_ref().is_some_and(|it| !it.name.is_empty()), "the job has no name")?;
        let plan = JobPlan { is_guest: caller.is_guest, tasks: 0, kind: None, ..plan };
        let create = || {
            fs::create_dir_all(root)?;
            let scrap = TempDir::with_prefix_in(folder::SCRAP, root)?;
            let folder = Folder(scrap.path().into());
            [folder.inputs(), folder.results()].iter().try_for_each(fs::create_dir)?;
            let (key, tasks) = ((caller.user, id), Writer::new(File::create(folder.tasks())?)?);
            Ok(Self { key, plan, folder, tasks, arriving: None, inputs: 0, is_whole: false, scrap })
        };
        create().map_err(unwritten)
    }

    pub fn take(&mut self, part: Part) -> Result<(), Status> {
        let is_due = self.arriving.is_some() == matches!(part, Part::Data(_));
        check(is_due && !self.is_whole, "a part of the job is out of place")?;
        match part {
            Part::Plan(_) => check(false, "a job has one plan"),
            Part::Tasks(tasks) => self.take_tasks(tasks),
            Part::Blob(blob) => {
                let blob = BlobId::from_wire(Some(&blob))?;
                folder::need_room(&self.folder.0, blob.size).map_err(unwritten)?;
                let file = File::create(self.folder.input(blob)).map_err(unwritten)?;
                let (hasher, missing) = (blake3::Hasher::new(), blob.size);
                self.take_data(Arriving { blob, file, hasher, missing }, &[])
            }
            Part::Data(data) => self.arriving.take().map_or(Ok(()), |it| self.take_data(it, &data)),
            Part::End(count) => {
                self.is_whole = true;
                check(count == self.plan.tasks, "some of the job's tasks are missing")
            }
        }
    }

    fn take_tasks(&mut self, batch: Tasks) -> Result<(), Status> {
        let mut blobs = HashSet::new();
        for task in &batch.tasks {
            check(task.id == self.plan.tasks, "the tasks' ids do not count from 0")?;
            let is_small = task.body.len() <= limits::INLINE_BYTES
                && task.named_blobs().count() <= limits::HANDLES;
            check(is_small, "a task is too large")?;
            self.plan.kind =
                Some(task.kind).filter(|it| task.id == 0 || self.plan.kind == Some(*it));
            self.plan.tasks += 1;
            if self.plan.policy.as_ref().is_some_and(|it| it.command) && task.large_body.is_some() {
                // Whoever collects a command needs it, and the inputs are gone by then.
                let body = BlobId::from_wire(task.large_body.as_deref())?;
                fs::hard_link(self.folder.input(body), self.folder.result(body))
                    .map_err(unwritten)?;
            }
            for blob in task.blobs() {
                if blobs.insert(&blob.hash) {
                    self.require(Some(blob))?;
                }
            }
        }
        folder::need_room(&self.folder.0, batch.encoded_len() as u64).map_err(unwritten)?;
        self.tasks.append(&[batch]).map_err(unwritten)
    }

    fn take_data(&mut self, mut arriving: Arriving, data: &[u8]) -> Result<(), Status> {
        let Arriving { blob, file, hasher, missing } = &mut arriving;
        check(data.len() as u64 <= *missing, "a blob is longer than it says")?;
        *missing -= data.len() as u64;
        file.write_all(data).map_err(unwritten)?;
        hasher.update(data);
        if *missing > 0 {
            self.arriving = Some(arriving);
            return Ok(());
        }
        check(blob.is_transient || hasher.finalize() == blob.hash, "a blob has another hash")?;
        if blob.is_transient {
            folder::vouch(&self.folder.input(*blob), hasher.finalize()).map_err(unwritten)?;
        }
        self.inputs += 1;
        if self.inputs <= SYNCED_SINGLY { file.sync_data().map_err(unwritten) } else { Ok(()) }
    }

    fn require(&self, blob: Option<&Blob>) -> Result<(), Status> {
        check(self.folder.input(BlobId::from_wire(blob)?).exists(), "a blob of the job is missing")
    }

    /// Returns once the job would outlast a power cut.
    pub fn finish(mut self, root: &Path) -> Result<Key, Status> {
        check(self.is_whole, "the job broke off before its end")?;
        let program = self.plan.start.iter().flat_map(|start| &start.program);
        program
            .flat_map(|it| &it.builds)
            .try_for_each(|it| self.require(it.executable.as_ref()))?;
        let home = Folder::of(root, self.key);
        check(!home.0.exists(), "another job has this id")?;
        let mut store = || {
            if self.inputs > SYNCED_SINGLY {
                rustix::fs::syncfs(File::open(root)?)?;
            }
            folder::sync(&self.folder.inputs())?;
            folder::sync(&self.folder.results())?;
            self.tasks.commit(&[] as &[Tasks])?;
            Writer::new(File::create(self.folder.journal())?)?.commit(&[] as &[JournalEntry])?;
            let plan = JobPlan { accepted_unix_nanos: unix_nanos(), ..self.plan.clone() };
            self.folder.write_plan(plan)?;
            // The folders above may be as new as this job.
            root.ancestors().skip(1).take(2).try_for_each(folder::sync)?;
            fs::rename(self.scrap.path(), &home.0)?;
            folder::sync(root).inspect_err(|_| drop(home.remove()))
        };
        store().map_err(unwritten)?;
        Ok(self.key)
    }
}

fn check(holds: bool, fault: &str) -> Result<(), Status> {
    holds.then_some(()).ok_or_else(|| Status::invalid_argument(fault))
}

fn unwritten(cause: io::Error) -> Status {
    Status::resource_exhausted(folder::refusal(&cause))
}
