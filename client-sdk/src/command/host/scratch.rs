//! The folder that a command runs in.
//!
//! It is one folder that is scrubbed and renamed after each command, so that base files are copied
//! once for a runner and not once for each command.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Metadata, OpenOptions, Permissions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use jinni_proto::{
    BlobId,
    v1::{Command, Extent, FileList, PackedFile},
};
use prost::Message;
use walkdir::{DirEntry, WalkDir};

use crate::command::paths::{as_path, climb, to_wire};

/// The folders between the top and the command, which paths that begin with `..` climb out of.
const LEVEL: &str = ".jinni-level";
/// Base files are dated this far back, so that a write shows however coarse the clock is.
const BACKDATING: Duration = Duration::from_secs(4);

pub(super) struct Scratch {
    home: PathBuf,
    blobs: PathBuf,
    serial: u64,
    top: PathBuf,
    top_mode: Option<u32>,
    depth: usize,
    /// The list that `base` was read from, and how far its paths climb.
    source: (Option<Extent>, usize),
    base: Vec<PackedFile>,
    /// The base files that are in place, by their paths below the top. A folder has only its mode.
    in_place: HashMap<PathBuf, Stamp>,
    is_furnished: bool,
}

#[derive(PartialEq)]
struct Stamp(u32, Option<(u64, u64, [i64; 4])>);

impl Stamp {
    fn of(it: &Metadata) -> Self {
        let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
        Self(it.mode(), (!it.is_dir()).then(|| (it.ino(), it.size(), times)))
    }
}

impl Scratch {
    /// `blobs` is the folder with the user's blobs.
    pub fn new(home: PathBuf, blobs: PathBuf) -> Self {
        let (source, base, in_place) = Default::default();
        let (top, top_mode, is_furnished) = (home.join("task-0"), None, false);
        Self {
            home,
            blobs,
            serial: 0,
            top,
            top_mode,
            depth: 0,
            source,
            base,
            in_place,
            is_furnished,
        }
    }

    /// Puts the command's base files in place, and returns the folder for it to start in.
    pub fn furnish(&mut self, command: &Command) -> io::Result<PathBuf> {
        let list = command.base.as_ref().and_then(|base| base.files.as_ref());
        if self.source.0.as_ref() != list {
            let mut bytes = Vec::new();
            list.map_or(Ok(()), |list| self.copy(list, &mut bytes))?;
            self.base = FileList::decode(bytes::Bytes::from(bytes))?.files;
            let depth = self.base.iter().map(|file| climb(&file.path)).max();
            self.source = (list.cloned(), depth.unwrap_or(0));
            self.discard();
        }
        let inputs = command.inputs.iter().map(|file| &file.path);
        let paths = inputs.chain(command.returns.iter().map(|it| &it.path));
        let depth = paths.map(|path| climb(path)).fold(self.source.1, usize::max);
        if depth > self.depth {
            self.depth = depth;
            self.discard();
        }
        if self.top_mode.is_none() {
            fs::create_dir(&self.top)?;
            self.top_mode = Some(fs::metadata(&self.top)?.mode());
        }
        if !self.is_furnished {
            self.place_base()?;
        }
        Ok(std::iter::repeat_n(LEVEL, self.depth)
            .fold(self.top.clone(), |it, level| it.join(level)))
    }

    /// Adds a command's own files to `folder`, and the folders for those that it will return.
    pub fn add_inputs(&self, folder: &Path, command: &Command) -> io::Result<()> {
        for file in &command.inputs {
            let path = folder.join(as_path(&file.path));
            match self.write(&path, file) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    path.parent().map_or(Ok(()), fs::create_dir_all)?;
                    self.write(&path, file)?
                }
                written => written?,
            };
        }
        let parents = command.returns.iter().filter_map(|it| as_path(&it.path).parent());
        parents
            .filter(|parent| parent.is_relative() && !parent.as_os_str().is_empty())
            .try_for_each(|parent| fs::create_dir_all(folder.join(parent)))
    }

    /// The path of some file that a command has made in `folder`, outside its base files.
    pub fn any_product(&self, folder: &Path, command: &Command) -> Option<bytes::Bytes> {
        let inputs: HashSet<_> =
            command.inputs.iter().map(|file| folder.join(as_path(&file.path))).collect();
        let is_base = |path: &Path| {
            path.strip_prefix(&self.top).is_ok_and(|below| self.in_place.contains_key(below))
        };
        // Python leaves its cache beside every module that it imports.
        let may_be_new = |it: &DirEntry| !is_base(it.path()) && it.file_name() != "__pycache__";
        let entries = WalkDir::new(folder).min_depth(1).into_iter().filter_entry(may_be_new);
        let made =
            entries.flatten().find(|it| it.file_type().is_file() && !inputs.contains(it.path()))?;
        made.path().strip_prefix(folder).ok().map(to_wire)
    }

    /// Removes all that a command has made or changed, and takes the folder's name away.
    pub fn clear(&mut self) {
        self.serial += 1;
        let next = self.home.join(format!("task-{}", self.serial));
        let mut before = std::mem::take(&mut self.in_place);
        let cleared = fs::symlink_metadata(&self.top).and_then(|top| {
            if Some(top.mode()) != self.top_mode {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            self.scrub(Path::new(""), &mut before)?;
            fs::rename(&self.top, &next)
        });
        self.is_furnished &= before.is_empty();
        if cleared.is_err() {
            self.discard();
        }
        self.top = next;
    }

    /// Moves the files that are as they were from `before` to `in_place`, and removes the rest.
    fn scrub(&mut self, below: &Path, before: &mut HashMap<PathBuf, Stamp>) -> io::Result<()> {
        for entry in fs::read_dir(self.top.join(below))? {
            let entry = entry?;
            let (path, is_folder) = (below.join(entry.file_name()), entry.file_type()?.is_dir());
            let is_same = |old: &Stamp| entry.metadata().is_ok_and(|new| Stamp::of(&new) == *old);
            if before.get(&path).is_some_and(is_same) {
                self.in_place.extend(before.remove_entry(&path));
                if is_folder {
                    self.scrub(&path, before)?;
                }
            } else if is_folder {
                remove_tree(&entry.path())?;
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn discard(&mut self) {
        // What cannot be removed goes with the runner's folder.
        let _ = remove_tree(&self.top).or_else(|_| fs::remove_file(&self.top));
        (self.top_mode, self.is_furnished) = (None, false);
        self.in_place.clear();
    }

    fn place_base(&mut self) -> io::Result<()> {
        let mut start = PathBuf::new();
        for _ in 0..self.depth {
            start.push(LEVEL);
            self.place(&start, &PackedFile::default())?;
        }
        for file in self.base.clone() {
            let (mut path, mut parts) =
                (start.clone(), as_path(&file.path).components().peekable());
            while let Some(part) = parts.next() {
                match part {
                    Component::Normal(name) => path.push(name),
                    Component::ParentDir => _ = path.pop(),
                    _ => {}
                }
                let folder = PackedFile::default();
                self.place(&path, if parts.peek().is_some() { &folder } else { &file })?;
            }
        }
        self.is_furnished = true;
        Ok(())
    }

    fn place(&mut self, below: &Path, file: &PackedFile) -> io::Result<()> {
        if !below.as_os_str().is_empty() && !self.in_place.contains_key(below) {
            let path = self.top.join(below);
            if let Some(written) = self.write(&path, file)? {
                written.set_modified(SystemTime::now() - BACKDATING)?;
            }
            self.in_place.insert(below.into(), Stamp::of(&fs::metadata(path)?));
        }
        Ok(())
    }

    /// Returns the file, unless it is a folder.
    fn write(&self, path: &Path, file: &PackedFile) -> io::Result<Option<File>> {
        let Some(content) = &file.content else { return fs::create_dir_all(path).map(|()| None) };
        let mode = if file.executable { 0o777 } else { 0o666 };
        let mut copy =
            OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)?;
        self.copy(content, &mut copy).map(|()| Some(copy))
    }

    /// From file to file the kernel copies, or shares the blocks where the file system can.
    fn copy(&self, extent: &Extent, sink: &mut impl Write) -> io::Result<()> {
        let Some(blob) = &extent.blob else { return sink.write_all(&extent.inline) };
        let blob = BlobId::from_wire(Some(blob)).map_err(io::Error::other)?;
        let mut source = File::open(self.blobs.join(jinni_store::file_name(blob)))?;
        source.seek(SeekFrom::Start(extent.offset))?;
        match io::copy(&mut source.take(extent.length), sink)? == extent.length {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Removes a folder, even if a command has left parts of it read-only.
pub(super) fn remove_tree(path: &Path) -> io::Result<()> {
    fn unlock(folder: &Path) -> io::Result<()> {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(folder)?.flatten();
        let mut folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.try_for_each(|entry| unlock(&entry.path()))
    }
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            unlock(path).and_then(|()| fs::remove_dir_all(path))
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
