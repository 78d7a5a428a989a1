//! A claim on a blob, and finding out whether the host's copy is right.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use jinni_proto::BlobId;
use tokio::sync::watch;

use super::{
    Store,
    copy::{Copy, Phase, Stamp, State},
    ledger::Key,
};
use crate::{Content, Error, content::off_thread};

/// Any blob may be a program.
const WHOLE_MODE: u32 = 0o500;
/// A file that nothing has written to is hashed again after this long, in case the disk has erred.
const TRUST: Duration = Duration::from_secs(3600);
/// A file's time is when it was last used, to within this, so that the order outlasts a restart.
const USE_GRAIN: Duration = Duration::from_secs(60);

/// A claim on a blob: while it lives, the store does not evict the blob.
pub struct Pin {
    pub(super) store: Store,
    pub(super) key: Key,
    pub(super) copy: Arc<Copy>,
}

impl Pin {
    pub(super) fn new(store: Store, key: Key, copy: Arc<Copy>) -> Self {
        let pin = Self { store, key, copy };
        pin.reconsider();
        pin
    }

    /// Which blob this is.
    pub fn blob(&self) -> BlobId {
        self.key.1
    }

    /// Where the blob is, once whole.
    pub fn path(&self) -> PathBuf {
        let [_, whole] = self.store.paths(self.key);
        whole
    }

    /// Whether the whole blob is here, and known to be right.
    pub fn is_whole(&self) -> bool {
        self.copy.state.borrow().is_whole()
    }

    /// Whether the blob seems to be here. It has perhaps not been checked.
    pub fn is_here(&self) -> bool {
        matches!(self.copy.state.borrow().phase, Phase::Whole { .. } | Phase::Unchecked)
    }

    /// Resolves when the blob is whole.
    pub async fn completed(&self) {
        let _ = self.watch().wait_for(State::is_whole).await;
    }

    /// Checks what is here. Returns whether the blob is whole; if not, there is now room for it.
    pub async fn prepare(&self) -> Result<bool, Error> {
        let prepare = |pin: &Self, writer: &mut _| pin.verify().and_then(|()| pin.open(writer));
        if !self.is_whole() {
            self.work(prepare).await?;
        }
        Ok(self.is_whole())
    }

    /// Makes a finished file on the same file system the blob. A transient one is taken even if
    /// that passes the quota, since it is about to be fetched.
    pub fn adopt(&self, file: &Path) -> Result<(), Error> {
        // A copy that is here and locked is being hashed, which may take long.
        if self.is_whole() || (self.is_here() && self.copy.writer.is_locked()) {
            return Ok(fs::remove_file(file)?);
        }
        let (blob, mut writer) = (self.blob(), self.copy.writer.lock());
        let is_new = matches!(self.copy.state.borrow().phase, Phase::Absent);
        let room = self.store.make_room(if is_new { blob.size } else { 0 }, 0);
        if !blob.is_transient {
            room?;
        }
        *writer = None;
        let [partial, _] = self.store.paths(self.key);
        fs::create_dir_all(self.store.folder(self.key.0))?;
        fs::rename(file, partial)?;
        Ok(self.finish()?)
    }

    /// Checks what is here, and returns whether the blob is whole.
    pub(crate) async fn check(&self) -> Result<bool, Error> {
        if self.needs_hashing() {
            self.work(|pin, _| pin.verify()).await?;
        }
        Ok(self.is_whole())
    }

    /// Has the next user hash the file.
    pub(crate) fn doubt(&self) {
        if self.is_whole() && !self.blob().is_transient {
            self.enter(Phase::Unchecked);
        }
    }

    pub(crate) fn is_only_pin(&self) -> bool {
        self.store.0.ledger.lock().pins(self.key) == 1
    }

    pub(crate) fn watch(&self) -> watch::Receiver<State> {
        self.copy.state.subscribe()
    }

    /// The file, for reading those pieces that it has.
    pub(crate) fn open_file(&self) -> io::Result<File> {
        let [partial, whole] = self.store.paths(self.key);
        File::open(partial).or_else(|_| File::open(whole))
    }

    /// Waits until what is here is on the disk itself, with its name if it is whole.
    pub(crate) async fn sync(&self) -> Result<(), Error> {
        let (pin, is_whole) = (self.clone(), self.is_whole());
        let folders = [self.store.folder(self.key.0), self.store.0.root.clone()];
        off_thread(move || {
            if let Err(cause) = pin.open_file()?.sync_data() {
                pin.copy.state.send_modify(|state| state.sync_failure = Some(cause.into()));
            }
            pin.copy.state.borrow().sync_failure.clone().map_or(Ok(()), Err)?;
            Ok(folders.iter().filter(|_| is_whole).try_for_each(|it| File::open(it)?.sync_all())?)
        })
        .await
    }

    pub(super) fn rediscover(&self, is_whole: bool) {
        self.enter(if is_whole { Phase::Unchecked } else { Phase::Leftover });
    }

    /// The work goes on, under its own pin, even if the future is dropped.
    pub(super) async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Option<File>) -> T + Send + 'static,
    ) -> T {
        let pin = self.clone();
        off_thread(move || work(&pin, &mut pin.copy.writer.lock())).await
    }

    /// Doubts a whole file that has been touched, or has not been hashed for a long time.
    pub fn reconsider(&self) {
        // Two threads at once would take each other's note of use for tampering.
        let Some(_turn) = self.copy.writer.try_lock() else { return };
        let Phase::Whole { stamp, checked } = self.copy.state.borrow().phase else { return };
        let is_intact = |facts: &fs::Metadata| Stamp::of(facts) == stamp;
        let Some(facts) = self.path().metadata().ok().filter(is_intact) else {
            return self.doubt();
        };
        if checked.elapsed() > TRUST && self.is_only_pin() {
            self.doubt();
        } else if facts.modified().is_ok_and(|it| it.elapsed().is_ok_and(|it| it > USE_GRAIN)) {
            let _ = self.note_use(checked);
        }
    }

    fn note_use(&self, checked: Instant) -> io::Result<()> {
        let file = File::open(self.path())?;
        file.set_modified(SystemTime::now())?;
        self.enter(Phase::Whole { stamp: Stamp::of(&file.metadata()?), checked });
        Ok(())
    }

    /// An adopted blob is whole, and yet has no tree to send.
    fn needs_hashing(&self) -> bool {
        let state = self.copy.state.borrow();
        let lacks_tree = state.is_whole() && state.tree.is_none() && !self.blob().is_transient;
        lacks_tree || matches!(state.phase, Phase::Unchecked)
    }

    fn verify(&self) -> Result<(), Error> {
        if !self.needs_hashing() {
            return Ok(());
        }
        let [partial, whole] = self.store.paths(self.key);
        match File::open(&whole).and_then(Content::of_file).and_then(|content| content.hash()) {
            Ok((found, tree)) if found == self.blob() => {
                self.copy.state.send_modify(|state| state.tree = Some(tree));
                fs::set_permissions(&whole, Permissions::from_mode(WHOLE_MODE))?;
                self.note_use(Instant::now())?;
            }
            _ => {
                tracing::warn!("the cached blob {} is damaged or gone", self.blob());
                let is_kept = fs::rename(whole, partial).is_ok();
                self.enter(if is_kept { Phase::Leftover } else { Phase::Absent });
            }
        }
        Ok(())
    }

    pub(super) fn finish(&self) -> io::Result<()> {
        let [partial, whole] = self.store.paths(self.key);
        fs::set_permissions(&partial, Permissions::from_mode(WHOLE_MODE))?;
        fs::rename(partial, &whole)?;
        let stamp = Stamp::of(&whole.metadata()?);
        self.enter(Phase::Whole { stamp, checked: Instant::now() });
        Ok(())
    }

    pub(super) fn enter(&self, phase: Phase) {
        let is_whole = matches!(phase, Phase::Whole { .. } | Phase::Unchecked);
        self.store.edit(|it| it.record(self.key, !matches!(phase, Phase::Absent), is_whole));
        self.copy.state.send_modify(|state| state.phase = phase);
    }
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        let copy = self.store.0.ledger.lock().pin(self.key);
        Self { store: self.store.clone(), key: self.key, copy }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.store.release(self.key);
    }
}
