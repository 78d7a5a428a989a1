//! What a command gives back: as much as fits inside its result, and the rest as blobs.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jinni_compute::wire;
use jinni_proto::{
    BlobId, limits,
    v1::{Extent, PackedFile, Return},
};
use tempfile::NamedTempFile;

use crate::command::{
    files::{ALONE_BYTES, INLINE_BYTES, is_executable, walk},
    paths::{as_path, shown},
};

/// How much of a stream is kept in memory, and so rides in the result.
const STREAM_BYTES: usize = INLINE_BYTES / 3;
/// The disk is looked at each time that this much more has been written.
const CHECK_BYTES: u64 = 4 << 20;

/// Where a runner leaves blobs, and how much of that disk must stay free.
#[derive(Clone)]
pub(super) struct Dock {
    pub folder: PathBuf,
    pub reserve: u64,
}

/// A standard stream, or several files end to end.
#[derive(Default)]
pub(super) struct Spool {
    start: Vec<u8>,
    file: Option<NamedTempFile>,
    size: u64,
}

impl Spool {
    pub fn write(&mut self, data: &[u8], dock: &Dock) -> io::Result<()> {
        let size = self.size + data.len() as u64;
        if self.file.is_none() && size <= STREAM_BYTES as u64 {
            self.start.extend(data);
        } else {
            if size / CHECK_BYTES > self.size / CHECK_BYTES {
                dock.check_room(size)?;
            }
            self.file(dock)?.write_all(data)?;
        }
        self.size = size;
        Ok(())
    }

    /// Keeps only what is in memory.
    pub fn cut_short(&mut self) {
        self.file = None;
    }

    pub fn is_empty(&self) -> bool {
        self.size == 0
    }

    fn file(&mut self, dock: &Dock) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let mut file = NamedTempFile::new_in(&dock.folder)?;
                file.write_all(&self.start)?;
                file
            }
        };
        Ok(self.file.insert(file).as_file_mut())
    }
}

impl Dock {
    fn check_room(&self, size: u64) -> io::Result<()> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        if size > limits::BLOB_BYTES {
            Err(io::Error::other(format!(
                "it is over the limit of {} GiB",
                limits::BLOB_BYTES >> 30
            )))
        } else if disk.f_bavail * disk.f_frsize < self.reserve {
            Err(io::Error::other(format!(
                "the host's disk is nearly full after {} MiB",
                size >> 20
            )))
        } else {
            Ok(())
        }
    }
}

/// The blobs of one result. Unless they are [delivered](Self::deliver), they are removed.
pub(super) struct Cargo<'a> {
    dock: &'a Dock,
    task: u64,
    inline_room: usize,
    blobs: Vec<BlobId>,
}

impl<'a> Cargo<'a> {
    pub fn new(dock: &'a Dock, task: u64) -> Self {
        Self { dock, task, inline_room: INLINE_BYTES, blobs: Vec::new() }
    }

    /// `None` if it is empty.
    pub fn load(&mut self, spool: Spool) -> io::Result<Option<Extent>> {
        let Some(file) = spool.file else {
            self.inline_room -= spool.start.len();
            return Ok((!spool.start.is_empty()).then(|| Bytes::from(spool.start).into()));
        };
        self.take(file.path(), spool.size).map(Some)
    }

    /// Takes the files that a command has made in `folder`. Large ones are moved out of it if that
    /// is a scratch folder.
    pub fn load_files(
        &mut self,
        folder: &Path,
        returns: &[Return],
        is_scratch: bool,
    ) -> io::Result<Vec<PackedFile>> {
        let mut found = Vec::new();
        for Return { path, .. } in returns {
            let listed = walk(&folder.join(as_path(path)), as_path(path));
            found.extend(listed.map_err(|cause| match cause.kind() {
                io::ErrorKind::NotFound => io::Error::other(format!("it made no {}", shown(path))),
                _ => io::Error::other(format!("{} cannot be returned: {cause}", shown(path))),
            })?);
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);

        let (mut files, mut pack, mut packed) = (Vec::new(), Spool::default(), Vec::new());
        let mut movable = Vec::new();
        for (index, file) in found.iter().enumerate() {
            let size = file.metadata.len();
            let is_own = || {
                let real = [&file.source, folder].map(|it| fs::canonicalize(it).ok());
                matches!(real, [Some(real), Some(folder)] if real == folder.join(as_path(&file.name)))
            };
            let content = if file.metadata.is_dir() {
                None
            } else if size <= self.inline_room as u64 {
                let mut bytes = vec![0; size as usize];
                File::open(&file.source)?.read_exact(&mut bytes)?;
                self.inline_room -= bytes.len();
                Some(Bytes::from(bytes).into())
            } else if size >= ALONE_BYTES && is_scratch && file.metadata.nlink() == 1 && is_own() {
                movable.push(index);
                None
            } else {
                self.dock.check_room(pack.size + size)?;
                let length = io::copy(&mut File::open(&file.source)?, pack.file(self.dock)?)?;
                packed.push((index, pack.size, length));
                pack.size += length;
                None
            };
            let executable = is_executable(&file.metadata);
            files.push(PackedFile { path: file.name.clone(), content, executable });
        }
        // Last, since a link among the others may lead to one of these.
        for index in movable {
            files[index].content =
                Some(self.take(&found[index].source, found[index].metadata.len())?);
        }
        let pack = self.load(pack)?.unwrap_or_default();
        for (index, offset, length) in packed {
            files[index].content = Some(Extent { offset, length, ..pack.clone() });
        }
        Ok(files)
    }

    /// Leaves the blobs for the host, and names them.
    pub fn deliver(mut self) -> Vec<BlobId> {
        std::mem::take(&mut self.blobs)
    }

    fn take(&mut self, file: &Path, length: u64) -> io::Result<Extent> {
        if length > limits::BLOB_BYTES {
            self.dock.check_room(length)?;
        }
        let blob = BlobId::transient(length as usize);
        fs::rename(file, self.path_of(blob))?;
        self.blobs.push(blob);
        Ok(Extent { blob: Some(blob.to_wire()), length, ..Extent::default() })
    }

    fn path_of(&self, blob: BlobId) -> PathBuf {
        self.dock.folder.join(wire::result_name(self.task, blob))
    }
}

impl Drop for Cargo<'_> {
    fn drop(&mut self) {
        self.blobs.iter().for_each(|blob| drop(fs::remove_file(self.path_of(*blob))));
    }
}
