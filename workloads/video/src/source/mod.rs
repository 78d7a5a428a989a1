//! The input: Y4M, which is read here, or anything else, which ffmpeg reads.

mod frames;
mod length;
pub mod y4m;

use std::{
    fs::{self, File},
    io::{self, Cursor, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
    thread,
};

pub use self::frames::Frames;
use crate::{
    JobError,
    ffmpeg::{
        self,
        probe::{FirstFrame, Probe},
    },
    job::quoted,
};

/// A pipe, behind the bytes that were taken from it to see what it holds.
pub type Pipe = io::Chain<Cursor<Vec<u8>>, File>;

pub struct Source {
    /// For messages.
    pub name: String,
    pub kind: Kind,
}

pub enum Kind {
    Y4mFile { reader: y4m::Reader<File>, path: PathBuf, length: u64, frames: u64 },
    Y4mPipe(y4m::Reader<Pipe>),
    Media(Box<Media>),
}

/// A file that ffmpeg can read.
pub struct Media {
    pub path: PathBuf,
    pub probe: Probe,
    pub first: FirstFrame,
    /// Whether damage is passed over.
    pub salvage: bool,
}

impl Media {
    fn open(path: PathBuf, name: &str, salvage: bool) -> Result<Self, JobError> {
        // Most of what ffprobe takes is in starting, so the two run side by side.
        let (probe, first) = thread::scope(|scope| {
            let first = scope.spawn(|| FirstFrame::of(&path, name));
            (Probe::of(&path, name), first.join().expect("probing does not panic"))
        });
        let media = Self { probe: probe?, first: first?, path, salvage };
        if !salvage {
            length::check(&media, name)?;
        }
        Ok(media)
    }
}

impl Source {
    /// `-` is stdin. A pipe that holds no Y4M is first copied into the folder `spool`, since its
    /// tracks are read more than once; with no folder it is refused.
    pub fn open(path: &Path, spool: Option<&Path>, salvage: bool) -> Result<Self, JobError> {
        let name = if path == "-" { "stdin".into() } else { quoted(path) };
        let kind = Kind::open(path, &name, spool, salvage)?;
        Ok(Self { name, kind })
    }

    pub fn media(&self) -> Option<&Media> {
        match &self.kind {
            Kind::Media(media) => Some(media),
            _ => None,
        }
    }
}

impl Kind {
    fn open(
        path: &Path,
        name: &str,
        spool: Option<&Path>,
        salvage: bool,
    ) -> Result<Self, JobError> {
        let unreadable = JobError::reading(name);
        let (mut file, stored) = open_file(path).map_err(&unreadable)?;
        ffmpeg::widen(&file);
        let mut head = Vec::new();
        (&file).take(y4m::SIGNATURE.len() as u64).read_to_end(&mut head).map_err(&unreadable)?;
        if head.is_empty() {
            return Err(JobError::Unsupported { name: name.into(), detail: "is empty".into() });
        }
        let path = match (head == y4m::SIGNATURE, stored, spool) {
            (true, Some(path), _) => {
                let length = file.rewind().and(file.metadata()).map_err(&unreadable)?.len();
                let mut reader = y4m::Reader::new(file, name)?;
                reader.salvage = salvage;
                return Ok(Self::Y4mFile { frames: reader.count(length)?, reader, path, length });
            }
            (true, None, _) => {
                let mut reader = y4m::Reader::new(Cursor::new(head).chain(file), name)?;
                reader.salvage = salvage;
                return Ok(Self::Y4mPipe(reader));
            }
            (false, Some(path), _) => path,
            (false, None, Some(folder)) => {
                let (path, mut pipe) = (folder.join("input"), Cursor::new(head).chain(file));
                let copied = File::create(&path).and_then(|mut to| io::copy(&mut pipe, &mut to));
                copied.map_err(|cause| JobError::Io {
                    action: "copy",
                    name: name.into(),
                    cause,
                })?;
                path
            }
            (false, None, None) => {
                let detail = "is a pipe, and must hold Y4M, such as \
                    `ffmpeg -i IN -pix_fmt yuv420p -f yuv4mpegpipe -` writes";
                return Err(JobError::Unsupported { name: name.into(), detail: detail.into() });
            }
        };
        Ok(Self::Media(Box::new(Media::open(path, name, salvage)?)))
    }
}

/// Also gives the path by which other processes can read the same bytes, if there is one.
fn open_file(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let (mut file, path) = match path == "-" {
        true => (File::from(io::stdin().as_fd().try_clone_to_owned()?), Path::new("/dev/stdin")),
        false => (File::open(path)?, path),
    };
    let is_stored = file.metadata()?.is_file() && file.stream_position()? == 0;
    Ok((file, fs::canonicalize(path).ok().filter(|_| is_stored)))
}
