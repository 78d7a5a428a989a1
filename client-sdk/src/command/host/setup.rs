//! Environments that are prepared once on a host, and kept.
//!
//! Each is a folder named by a hash. Beside it is a record of the same name, which is locked while
//! the folder is being made, and then says how that went.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use jinni_proto::v1::CommandBase;
use prost::Message;

use super::{Refusal, scratch::remove_tree};

const RECORD: &str = "state";
const READY: &[u8] = b"ready";
/// An environment that no job has used for this long is removed when another is made.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Setups {
    folder: PathBuf,
    /// The one that the current job is known to have.
    current: Option<(CommandBase, PathBuf)>,
}

impl Setups {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, current: None }
    }

    pub fn begin_job(&mut self) {
        self.current = None;
    }

    /// The folder for `base`, which `prepare` fills unless some runner has. A failure is kept for
    /// the rest of `job`, so that it costs each host one attempt.
    pub fn ensure(
        &mut self,
        base: &CommandBase,
        job: &[u8],
        prepare: impl FnOnce(&Path) -> Result<(), Refusal>,
    ) -> Result<PathBuf, Refusal> {
        if let Some((_, folder)) = self.current.as_ref().filter(|(known, _)| known == base) {
            return Ok(folder.clone());
        }
        let trouble = Refusal::because("it cannot keep a set-up");
        let folder = self.folder.join(&blake3::hash(&base.encode_to_vec()).to_hex()[..24]);
        let (record, state) = self.lock(&folder).map_err(&trouble)?;
        let failed = [b"failed ", job].concat();
        if let Some(reason) = state.strip_prefix(&*failed) {
            return Err(Refusal::Unfit(String::from_utf8_lossy(reason).into()));
        }
        if state != READY || !folder.is_dir() {
            self.prune();
            let emptied = record.set_len(0).and_then(|()| remove_tree(&folder));
            emptied.and_then(|()| fs::create_dir(&folder)).map_err(&trouble)?;
            if let Err(Refusal::Unfit(reason) | Refusal::Invalid(reason)) = prepare(&folder) {
                let _ = remove_tree(&folder);
                let _ = record.write_all_at(&[&failed, reason.as_bytes()].concat(), 0);
                return Err(Refusal::Unfit(reason));
            }
        }
        // This also dates its last use.
        record.write_all_at(READY, 0).map_err(&trouble)?;
        self.current = Some((base.clone(), folder.clone()));
        Ok(folder)
    }

    /// Waits for any other runner that is preparing `folder`, and reads its record.
    fn lock(&self, folder: &Path) -> io::Result<(File, Vec<u8>)> {
        fs::create_dir_all(&self.folder)?;
        let path = folder.with_extension(RECORD);
        let mut record =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        record.lock()?;
        let mut state = Vec::new();
        record.read_to_end(&mut state)?;
        Ok((record, state))
    }

    fn prune(&self) {
        let is_stale = |record: &File| {
            let used = record.metadata().and_then(|it| it.modified());
            used.is_ok_and(|used| used + LIFETIME < SystemTime::now()) && record.try_lock().is_ok()
        };
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.path());
        for path in paths.filter(|path| path.extension() == Some(RECORD.as_ref())) {
            if let Some(_locked) = File::open(&path).ok().filter(is_stale) {
                let _ = fs::remove_file(&path).and_then(|()| remove_tree(&path.with_extension("")));
            }
        }
    }
}
