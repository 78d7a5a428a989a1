//! A host's copy of one blob: finding out what state it is in, and filling it piece by piece.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use jinni_proto::{
    BlobId,
    v1::{Need, Piece, Span},
};
use parking_lot::Mutex;
use rustix::{fs::FallocateFlags, io::Errno};
use tokio::sync::watch;

use super::{Store, ledger::Key};
use crate::{
    Content, Error,
    content::off_thread,
    tree::{Layout, Tree},
};

/// Any blob may be a program.
const WHOLE_MODE: u32 = 0o500;
const PARTIAL_MODE: u32 = 0o700;
/// A file that nothing has written to is hashed again after this long, in case the disk has erred.
const TRUST: Duration = Duration::from_secs(3600);
/// A file's time is when it was last used, to within this, so that the order outlasts a restart.
const USE_GRAIN: Duration = Duration::from_secs(60);
const MAX_SPANS: usize = 1024;

#[derive(Default)]
pub(super) struct Copy {
    state: watch::Sender<State>,
    /// Held during any work on the file. While it is filling, this is the only handle that writes.
    writer: Mutex<Option<File>>,
}

#[derive(Default)]
pub(crate) struct State {
    phase: Phase,
    pub tree: Option<Tree>,
    /// How many calls are bringing pieces.
    pub suppliers: usize,
}

#[derive(Default)]
enum Phase {
    #[default]
    Absent,
    /// There is a partial file, in which any piece may be right.
    Leftover,
    /// There is a file with the blob's name.
    Unchecked,
    Filling {
        has: Vec<bool>,
        bytes: u64,
        has_leftovers: bool,
    },
    Whole {
        stamp: Stamp,
        checked: Instant,
    },
}

/// Changes when a file is touched in any way, and no program can set it back.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp(u64, i64, i64);

impl Stamp {
    fn of(facts: &fs::Metadata) -> Self {
        Self(facts.len(), facts.ctime(), facts.ctime_nsec())
    }
}

impl Copy {
    /// Nothing uses it any more, so a file that is partial is closed.
    pub fn rest(&self) {
        if self.writer.lock().take().is_some() {
            self.state.send_modify(|state| state.phase = Phase::Leftover);
        }
    }
}

impl State {
    pub fn is_whole(&self) -> bool {
        matches!(self.phase, Phase::Whole { .. })
    }

    pub fn has(&self, index: u32) -> bool {
        match &self.phase {
            Phase::Filling { has, .. } => has.get(index as usize) == Some(&true),
            _ => self.is_whole(),
        }
    }
}

/// A claim on a blob: while it lives, the store does not evict the blob.
pub struct Pin {
    store: Store,
    key: Key,
    copy: Arc<Copy>,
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
        if self.is_whole() {
            return Ok(fs::remove_file(file)?);
        }
        let (blob, mut writer) = (self.blob(), self.copy.writer.lock());
        if let (Err(error), false) = (self.store.make_room(blob.size, 0), blob.is_transient) {
            return Err(error);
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

    /// Counts as a supplier until the result is dropped.
    pub(crate) fn supply(&self) -> impl Drop + '_ {
        self.copy.state.send_modify(|state| state.suppliers += 1);
        scopeguard::guard((), |()| self.copy.state.send_modify(|state| state.suppliers -= 1))
    }

    /// How many bytes are here, and what is not.
    pub(crate) fn standing(&self) -> (u64, Need) {
        let state = self.copy.state.borrow();
        let Phase::Filling { has, bytes, has_leftovers } = &state.phase else {
            return (if state.is_whole() { self.blob().size } else { 0 }, Need::default());
        };
        let mut pieces: Vec<Span> = Vec::new();
        for (index, _) in (0..).zip(has).filter(|(_, has)| !**has && !has_leftovers) {
            let is_full = pieces.len() == MAX_SPANS;
            match pieces.last_mut().filter(|last| last.end == index || is_full) {
                Some(last) => last.end = index + 1,
                None => pieces.push(Span { start: index, end: index + 1 }),
            }
        }
        (*bytes, Need { tree: state.tree.is_none() && !self.blob().is_transient, pieces })
    }

    /// Checks and stores pieces, and returns how long the disk took.
    pub(crate) async fn store(&self, pieces: Vec<Piece>) -> Result<Duration, Error> {
        self.work(|pin, writer| pieces.into_iter().map(|it| pin.accept(it, writer)).sum()).await
    }

    /// Stores a transient blob in one write, and so in the largest pages that there are.
    pub(crate) async fn store_whole(&self, bytes: bytes::Bytes) -> Result<(), Error> {
        let store = move |pin: &Self, writer: &mut Option<File>| {
            pin.open(writer)?;
            let Some(file) = writer.take() else { return Ok(()) };
            file.write_all_at(&bytes, 0)?;
            Ok(pin.finish()?)
        };
        self.work(store).await
    }

    /// The file, for reading those pieces that it has.
    pub(crate) fn open_file(&self) -> io::Result<File> {
        let [partial, whole] = self.store.paths(self.key);
        File::open(partial).or_else(|_| File::open(whole))
    }

    /// Waits until what is here is on the disk itself, with its name if it is whole.
    pub(crate) async fn sync(&self) -> io::Result<()> {
        let (file, is_whole) = (self.open_file()?, self.is_whole());
        let folders = [self.store.folder(self.key.0), self.store.0.root.clone()];
        off_thread(move || {
            file.sync_data()?;
            folders.iter().filter(|_| is_whole).try_for_each(|it| File::open(it)?.sync_all())
        })
        .await
    }

    pub(super) fn rediscover(&self, is_whole: bool) {
        self.enter(if is_whole { Phase::Unchecked } else { Phase::Leftover });
    }

    /// The work goes on, under its own pin, even if the future is dropped.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Option<File>) -> T + Send + 'static,
    ) -> T {
        let pin = self.clone();
        off_thread(move || work(&pin, &mut pin.copy.writer.lock())).await
    }

    /// Doubts a whole file that has been touched, or has not been hashed for a long time.
    fn reconsider(&self) {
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
        let hash = |file: File| {
            let size = file.metadata()?.len();
            Content::stored(file, size).hash()
        };
        match File::open(&whole).and_then(hash) {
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

    fn open(&self, writer: &mut Option<File>) -> Result<(), Error> {
        let has_leftovers = match self.copy.state.borrow().phase {
            Phase::Absent => false,
            Phase::Leftover => true,
            _ => return Ok(()),
        };
        let reopened = has_leftovers.then(|| self.reopen().ok()).flatten();
        let has_leftovers = reopened.is_some();
        *writer = Some(reopened.map_or_else(|| self.create(), Ok)?);
        let has = vec![false; Layout::of(self.blob()).count() as usize];
        self.enter(Phase::Filling { has, bytes: 0, has_leftovers });
        self.take_stock(writer)
    }

    fn reopen(&self) -> io::Result<File> {
        let [partial, _] = self.store.paths(self.key);
        fs::set_permissions(&partial, Permissions::from_mode(PARTIAL_MODE))?;
        let file = File::options().read(true).write(true).open(partial)?;
        file.set_len(self.blob().size).map(|()| file)
    }

    fn create(&self) -> Result<File, Error> {
        let ([partial, _], size) = (self.store.paths(self.key), self.blob().size);
        let _turn = self.store.0.allotment.lock();
        self.store.unlink(self.key);
        self.enter(Phase::Absent);
        self.store.make_room(size, size)?;
        fs::create_dir_all(self.store.folder(self.key.0))?;
        let file = File::create_new(&partial)?;
        // Taking all the room now turns a disk that would fill into a quick refusal.
        let allotted = match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP | Errno::INVAL) => file.set_len(size),
            other => other.map_err(io::Error::from),
        };
        allotted.inspect_err(|_| drop(fs::remove_file(partial)))?;
        self.enter(Phase::Leftover);
        Ok(file)
    }

    fn accept(&self, piece: Piece, writer: &mut Option<File>) -> Result<Duration, Error> {
        let (blob, index, mut took) = (self.blob(), piece.index, Duration::ZERO);
        let Some(file) = writer else { return Ok(took) };
        if !piece.tree.is_empty() {
            let tree = Tree::from_wire(blob, &piece.tree)?;
            self.copy.state.send_modify(|state| state.tree = Some(tree));
        } else if !piece.data.is_empty() && !self.copy.state.borrow().has(index) {
            let tree = self.copy.state.borrow().tree.clone();
            let data = crate::tree::unpack(blob, tree.as_ref(), piece)?;
            let started = Instant::now();
            file.write_all_at(&data, Layout::of(blob).range(index).start)?;
            took = started.elapsed();
            self.gain(index);
        }
        self.take_stock(writer).map(|()| took)
    }

    /// Finds the good pieces among leftovers once the tree is known, and finishes a full file.
    fn take_stock(&self, writer: &mut Option<File>) -> Result<(), Error> {
        let (layout, state) = (Layout::of(self.blob()), self.copy.state.borrow());
        let has_leftovers = matches!(state.phase, Phase::Filling { has_leftovers: true, .. });
        let tree = state.tree.clone().filter(|_| has_leftovers);
        drop(state);
        if let Some(tree) = tree {
            let content = Content::stored(self.open_file()?, self.blob().size);
            for (index, leaf) in (0..).zip(tree.leaves()) {
                let data = content.read(layout.range(index));
                if data.is_ok_and(|data| layout.leaf(index, &data) == *leaf) {
                    self.gain(index);
                }
            }
            self.copy.state.send_modify(|state| {
                if let Phase::Filling { has_leftovers, .. } = &mut state.phase {
                    *has_leftovers = false;
                }
            });
        }
        let size = self.blob().size;
        if matches!(self.copy.state.borrow().phase, Phase::Filling { bytes, .. } if bytes == size) {
            // Closed first: a file that is open for writing cannot be run.
            *writer = None;
            self.finish().inspect_err(|_| self.enter(Phase::Leftover))?;
        }
        Ok(())
    }

    fn gain(&self, index: u32) {
        self.copy.state.send_modify(|state| {
            if let Phase::Filling { has, bytes, .. } = &mut state.phase
                && !std::mem::replace(&mut has[index as usize], true)
            {
                *bytes += Layout::of(self.blob()).length(index) as u64;
            }
        });
    }

    fn finish(&self) -> io::Result<()> {
        let [partial, whole] = self.store.paths(self.key);
        fs::set_permissions(&partial, Permissions::from_mode(WHOLE_MODE))?;
        fs::rename(partial, &whole)?;
        let stamp = Stamp::of(&whole.metadata()?);
        self.enter(Phase::Whole { stamp, checked: Instant::now() });
        Ok(())
    }

    fn enter(&self, phase: Phase) {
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
