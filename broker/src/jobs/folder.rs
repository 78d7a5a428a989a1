//! Where a detached job's files lie.
//!
//! `plan`, `tasks` and `inputs/` are whole and synced before the folder gets its name. Then
//! `journal` and `results/` grow. `ending` comes last, and the inputs go.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use jinni_proto::{
    BlobId, JobId, UserId,
    v1::{JobEnding, JobPlan, Task, Tasks},
};
use jinni_store::file_name;
use prost::Message;

use super::journal::{Fault, Reader, Writer};

/// Begins the name of a folder that is not yet a job, or no longer.
pub(super) const SCRAP: &str = ".scrap-";
/// Jobs leave this much of the disk free, or a twentieth of a small one.
const RESERVE_BYTES: u64 = 1 << 30;

pub(super) type Key = (UserId, JobId);

#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn of(root: &Path, (user, job): Key) -> Self {
        Self(root.join(format!("{job}.{user}")))
    }

    pub fn key(&self) -> Option<Key> {
        let (job, user) = self.0.file_name()?.to_str()?.split_once('.')?;
        Some((user.parse().ok()?, job.parse().ok()?))
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn tasks(&self) -> PathBuf {
        self.0.join("tasks")
    }

    pub fn inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    pub fn results(&self) -> PathBuf {
        self.0.join("results")
    }

    pub fn input(&self, blob: BlobId) -> PathBuf {
        self.inputs().join(file_name(blob))
    }

    pub fn result(&self, blob: BlobId) -> PathBuf {
        self.results().join(file_name(blob))
    }

    pub fn plan(&self) -> Result<JobPlan, Fault> {
        Reader::open(&self.0.join("plan"))?.expect()
    }

    pub fn ending(&self) -> Result<Option<JobEnding>, Fault> {
        match Reader::open(&self.0.join("ending")) {
            Err(Fault::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            reader => reader?.expect().map(Some),
        }
    }

    /// Notes that a journal shorter than this has lost what was synced. The note need not be synced
    /// itself, since an older one is true too.
    pub fn set_floor(&self, length: u64) -> io::Result<()> {
        let file =
            File::options().write(true).create(true).truncate(false).open(self.0.join("floor"));
        file?.write_all_at([length, !length].map(u64::to_le_bytes).as_flattened(), 0)
    }

    pub fn floor(&self) -> u64 {
        match fs::read(self.0.join("floor")).unwrap_or_default().as_chunks().0 {
            [length, check] if *check == length.map(|byte: u8| !byte) => {
                u64::from_le_bytes(*length)
            }
            _ => 0,
        }
    }

    pub fn write_plan(&self, plan: JobPlan) -> io::Result<()> {
        self.replace("plan", plan)
    }

    pub fn write_ending(&self, ending: JobEnding) -> io::Result<()> {
        self.replace("ending", ending)
    }

    fn replace(&self, name: &str, record: impl Message) -> io::Result<()> {
        let (file, draft) = tempfile::NamedTempFile::new_in(&self.0)?.into_parts();
        Writer::new(file)?.commit(&[record])?;
        draft.persist(self.0.join(name))?;
        sync(&self.0)
    }

    pub fn drop_inputs(&self) {
        // What is left goes with the job.
        let _ = fs::remove_dir_all(self.inputs());
    }

    /// A job that is half deleted must not be taken for a damaged one.
    pub fn remove(&self) -> io::Result<()> {
        let scrap = self.0.with_file_name(format!("{SCRAP}{}", JobId::random()));
        fs::rename(&self.0, &scrap)?;
        self.0.parent().map(sync).transpose()?;
        fs::remove_dir_all(scrap)
    }
}

/// Notes the hash of a transient blob, whose name says nothing of its bytes.
pub(super) fn vouch(path: &Path, hash: blake3::Hash) -> io::Result<()> {
    fs::write(path.with_extension("hash"), hash.to_hex().as_bytes())
}

/// Opens a blob, unless it differs from a hash that was noted. It blocks.
pub(super) fn open_blob(path: &Path) -> io::Result<File> {
    let noted = fs::read(path.with_extension("hash")).ok();
    if let Some(hash) = noted.and_then(|hex| blake3::Hash::from_hex(hex).ok())
        && blake3::Hasher::new().update_reader(File::open(path)?)?.finalize() != hash
    {
        return Err(io::Error::other("it is damaged"));
    }
    File::open(path)
}

/// Makes the names in a folder outlast a power cut.
pub(super) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// How many bytes jobs may still write under `path`, which need not exist yet.
pub(super) fn room(path: &Path) -> u64 {
    let disk = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok());
    // Some file systems tell no size.
    disk.filter(|disk| disk.f_blocks > 0).map_or(u64::MAX, |disk| {
        let [free, size] =
            [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        free.saturating_sub(RESERVE_BYTES.min(size / 20))
    })
}

pub(super) fn need_room(path: &Path, bytes: u64) -> io::Result<()> {
    let room = room(path);
    if bytes <= room {
        return Ok(());
    }
    let reason = match room {
        0 => "jobs have no room left".into(),
        _ => format!("{bytes} bytes are needed, and jobs have {room} left"),
    };
    Err(io::Error::new(io::ErrorKind::StorageFull, reason))
}

/// What to tell people of a write that failed.
pub(super) fn refusal(cause: &io::Error) -> String {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    match cause.kind() {
        StorageFull | QuotaExceeded => format!("the broker's disk is full: {cause}"),
        _ => format!("the broker cannot write to its disk: {cause}"),
    }
}

/// A job's tasks, read a batch at a time.
pub(super) struct Backlog {
    reader: Reader,
    /// How many have been read.
    pub read: u64,
}

impl Backlog {
    pub fn open(folder: &Folder) -> Result<Self, Fault> {
        Ok(Self { reader: Reader::open(&folder.tasks())?, read: 0 })
    }

    /// The plan must say that there are more.
    pub fn next(&mut self) -> Result<Vec<Task>, Fault> {
        let Tasks { tasks, .. } = self.reader.expect()?;
        self.read += tasks.len() as u64;
        Ok(tasks)
    }
}
