//! Frames that are read from their file by whoever needs them.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use jinni::Bytes;
use memmap2::MmapOptions;

use crate::{Error, Format, Frame};

fn reading<T>(path: &Path, read: impl FnOnce(File) -> io::Result<T>) -> Result<T, Error> {
    File::open(path).and_then(read).map_err(|cause| Error::Read { path: path.into(), cause })
}

/// Copies a frame from its file.
pub(crate) fn read(format: &Format, path: &Path, offset: u64) -> Result<Frame, Error> {
    let mut bytes = vec![0; format.frame_bytes()];
    reading(path, |mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)
    })?;
    Frame::new(format, bytes)
}

/// Maps frames, which saves copying them. It is for tasks alone: if the file is cut short
/// meanwhile, the process dies.
pub(crate) fn map(format: &Format, path: &Path, offsets: &[u64]) -> Result<Vec<Frame>, Error> {
    let (Some(&start), Some(&last)) = (offsets.iter().min(), offsets.iter().max()) else {
        return Ok(Vec::new());
    };
    let len = format.frame_bytes();
    let span = (last - start) as usize + len;
    let bytes = reading(path, |file| {
        if file.metadata()?.len() < start + span as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: `Input::Stored` requires that the file does not change. Its bytes serve only as
        // samples, of which any value is valid.
        unsafe { MmapOptions::new().offset(start).len(span).populate().map(&file) }
    })?;
    let bytes = Bytes::from_owner(bytes);
    let frame = |offset: &u64| bytes.slice((offset - start) as usize..).slice(..len);
    offsets.iter().map(|offset| Frame::new(format, frame(offset))).collect()
}
