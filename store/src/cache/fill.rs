//! Filling a host's copy of a blob, piece by piece, on top of whatever is left of an earlier one.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{FileExt, PermissionsExt},
    time::{Duration, Instant},
};

use jinni_proto::v1::{Need, Piece, Span};
use rustix::{fs::FallocateFlags, io::Errno};

use super::{Pin, copy::Phase};
use crate::{
    Content, Error,
    tree::{Layout, Tree},
};

const PARTIAL_MODE: u32 = 0o700;
const MAX_SPANS: usize = 1024;

impl Pin {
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

    pub(super) fn open(&self, writer: &mut Option<File>) -> Result<(), Error> {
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
}
