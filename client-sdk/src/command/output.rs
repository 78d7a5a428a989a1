//! How a command ended, and what it gave back.

use std::{
    fmt,
    io::{self, Write},
    ops::Range,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jinni_proto::{
    BlobId,
    v1::{CommandResult, Extent, command_result},
};
use jinni_store::Content;
use prost::Message;

use super::{REGISTRATION, paths::as_path};
use crate::{Bytes, Error, blob::Packed, error::inert};

const COPY_BYTES: u64 = 1 << 20;

/// The result of a [`Command`](super::Command) that has run, well or badly.
#[derive(Clone)]
pub struct CommandOutput {
    message: CommandResult,
    streams: [Contents; 2],
    /// One for each of the message's files; `None` for a folder.
    files: Vec<Option<Contents>>,
}

/// What can go wrong with a command, besides its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trouble {
    /// It ran past its [time-out](crate::Grid::timeout), and was killed.
    TimedOut,
    /// It was killed for lack of memory.
    OutOfMemory,
    /// Its host had no room for its output, of which only the start has come.
    OutputLost,
    /// It did not make a file that it was to [return](super::Command::returns).
    NotReturned,
}

/// Bytes that have reached this machine: in memory, or in a temporary file if there are many.
#[derive(Clone)]
pub struct Contents(Content, Range<u64>);

impl CommandOutput {
    pub(crate) fn decode(value: Packed) -> Result<Self, Error> {
        let unreadable = |cause| REGISTRATION.encoding_error(format!("its result {cause}"));
        // A slice would keep its whole receive buffer alive.
        let bytes = bytes::Bytes::copy_from_slice(&value.bytes);
        let message = CommandResult::decode(bytes)
            .map_err(|cause| unreadable(format!("cannot be read: {cause}")))?;
        let blob = |id| value.handles.blobs().iter().find(|blob| blob.id() == id);
        Self::assemble(message, |id| Some(blob(id)?.parcel().original()?.content().clone()))
            .ok_or_else(|| unreadable("names bytes that did not come with it".into()))
    }

    /// `None` if `blob` lacks any of the bytes that the message names.
    pub(crate) fn assemble(
        mut message: CommandResult,
        blob: impl Fn(BlobId) -> Option<Content>,
    ) -> Option<Self> {
        let contents = |extent: &Extent| {
            let (content, start) = match &extent.blob {
                Some(id) => (blob(BlobId::from_wire(Some(id)).ok()?)?, extent.offset),
                None => (Content::Memory(extent.inline.clone()), 0),
            };
            let end = start.checked_add(extent.size()).filter(|end| *end <= content.size())?;
            Some(Contents(content, start..end))
        };
        let empty = Extent::default();
        let [stdout, stderr] =
            [&message.stdout, &message.stderr].map(|it| contents(it.as_ref().unwrap_or(&empty)));
        let files = message.files.iter().map(|file| match &file.content {
            Some(extent) => contents(extent).map(Some),
            None => Some(None),
        });
        let files = files.collect::<Option<_>>()?;
        message.host = inert(&message.host);
        Some(Self { streams: [stdout?, stderr?], files, message })
    }

    /// Whether it exited with 0, and made every file that it was to return.
    pub fn success(&self) -> bool {
        self.message.is_success()
    }

    /// Its exit status, unless a signal ended it.
    pub fn code(&self) -> Option<i32> {
        (self.message.signal == 0).then_some(self.message.exit_code as i32)
    }

    /// The signal that ended it.
    pub fn signal(&self) -> Option<i32> {
        (self.message.signal != 0).then_some(self.message.signal as i32)
    }

    /// What went wrong that its status does not say.
    pub fn trouble(&self) -> Option<Trouble> {
        match self.message.trouble() {
            command_result::Trouble::None => None,
            command_result::Trouble::TimedOut => Some(Trouble::TimedOut),
            command_result::Trouble::OutOfMemory => Some(Trouble::OutOfMemory),
            command_result::Trouble::OutputLost => Some(Trouble::OutputLost),
            command_result::Trouble::NotReturned => Some(Trouble::NotReturned),
        }
    }

    /// How it ended, in words, such as "exit status 2" or "killed for lack of memory".
    pub fn ending(&self) -> String {
        inert(&self.message.ending())
    }

    /// The name of the host that ran it.
    pub fn host(&self) -> &str {
        &self.message.host
    }

    /// When it started, by that host's clock.
    pub fn started(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.message.started.max(0) as u64)
    }

    /// How long it ran.
    pub fn runtime(&self) -> Duration {
        Duration::from_nanos(self.message.runtime_nanos)
    }

    /// Its standard output.
    pub fn stdout(&self) -> &Contents {
        &self.streams[0]
    }

    /// Its standard error.
    pub fn stderr(&self) -> &Contents {
        &self.streams[1]
    }

    /// Its standard output and error, less what a detached job's log has shown as a preview.
    #[doc(hidden)]
    pub fn unpreviewed(&self) -> [Contents; 2] {
        let previewed = [self.message.previewed_stdout, self.message.previewed_stderr];
        [0, 1].map(|stream| {
            let Contents(content, range) = &self.streams[stream];
            let start = range.start.saturating_add(previewed[stream]).min(range.end);
            Contents(content.clone(), start..range.end)
        })
    }

    /// A file that it returned, by the path that the command gave it.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<&Contents> {
        self.entries().find(|(name, ..)| *name == path.as_ref())?.1
    }

    /// One of the files that it made and that were thrown away, if it was to return none.
    pub fn discarded(&self) -> Option<&Path> {
        Some(as_path(&self.message.discarded)).filter(|path| !path.as_os_str().is_empty())
    }

    /// The size of its output and its files together.
    #[doc(hidden)]
    pub fn size(&self) -> u64 {
        self.streams.iter().chain(self.files.iter().flatten()).map(Contents::len).sum()
    }

    /// The path, contents and run bit of each file and folder. The paths are the host's word.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Path, Option<&Contents>, bool)> {
        let both = self.message.files.iter().zip(&self.files);
        both.map(|(file, contents)| (as_path(&file.path), contents.as_ref(), file.executable))
    }
}

impl Contents {
    /// How many bytes there are.
    pub fn len(&self) -> u64 {
        self.1.end - self.1.start
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.1.is_empty()
    }

    /// All of them, in memory.
    ///
    /// # Errors
    ///
    /// If their temporary file cannot be read.
    pub fn read(&self) -> io::Result<Bytes> {
        self.0.read(self.1.clone()).map(Bytes::from)
    }

    /// Writes all of them, with no more than 1 MiB in memory.
    ///
    /// # Errors
    ///
    /// If their temporary file cannot be read, or `sink` fails.
    pub fn copy_to(&self, sink: &mut impl Write) -> io::Result<()> {
        let mut starts = self.1.clone().step_by(COPY_BYTES as usize);
        starts.try_for_each(|at| sink.write_all(&self.0.read(at..self.1.end.min(at + COPY_BYTES))?))
    }
}

impl fmt::Debug for CommandOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CommandOutput({} on {})", self.ending(), self.host())
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Contents({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use jinni_proto::v1::PackedFile;

    use super::*;

    #[test]
    fn a_damaged_result_is_refused_or_can_be_read_whole() {
        let blob = Some(BlobId::of(b"0123456789").to_wire());
        let part = Extent { blob, offset: 2, length: 5, ..Extent::default() };
        let files =
            vec![PackedFile { path: "out/a".into(), content: Some(part), executable: true }];
        let stdout = Some(bytes::Bytes::from("printed").into());
        let sample = CommandResult { stdout, files, started: 1, ..CommandResult::default() };
        jinni_mangle::bytes(&[sample.encode_to_vec()], 3000, |bytes| {
            let assemble =
                |it| CommandOutput::assemble(it, |_| Some(Content::Memory("0123456789".into())));
            let Some(output) = CommandResult::decode(bytes).ok().and_then(assemble) else {
                return false;
            };
            for contents in output.streams.iter().chain(output.files.iter().flatten()) {
                assert_eq!(contents.read().unwrap().len() as u64, contents.len());
            }
            _ = (output.started(), output.ending(), output.size());
            true
        });
    }
}
