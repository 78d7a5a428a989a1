//! Any program that the hosts have, as a task.
//!
//! ```no_run
//! use jinni::command::{Command, Placer};
//!
//! # fn encode(grid: jinni::Grid) -> anyhow::Result<()> {
//! let command = Command::new("opusenc").args(["a.wav", "a.opus"]).input("a.wav").returns("a.opus");
//! let output = grid.submit(command.clone()).wait()?;
//! anyhow::ensure!(output.success(), "{} on {}", output.ending(), output.host());
//! Placer::default().place(&command, &output)?;
//! # Ok(()) }
//! ```
//!
//! Hosts run commands themselves, so no code is sent, and any architecture takes part. A command
//! never runs on two hosts at once. Its output comes whole, in its result, unless it is submitted
//! with a listener, which then hears the output as it is written.

#[allow(missing_debug_implementations, reason = "it serves `jinni run` alone")]
mod batch;
mod files;
mod host;
mod output;
mod paths;
mod placer;

use std::{ffi::OsStr, fmt, os::unix::ffi::OsStrExt, path::Path, time::SystemTime};

use jinni_proto::{limits, v1};
use prost::Message;

pub(crate) use self::host::Executor;
use self::paths::{nanos_since_1970, to_wire};
// For `jinni run` alone.
#[doc(hidden)]
pub use self::{
    batch::{Batch, BatchControl, BatchOptions, Report, Stream},
    paths::{ROOT, shown},
};
pub use self::{
    output::{CommandOutput, Contents, Trouble},
    paths::inside,
    placer::{PlaceError, Placer},
};
use crate::{
    Blob, Error, Submit,
    blob::{Handles, Packed},
    registry::Registration,
};

pub(crate) static REGISTRATION: Registration = Registration::built_in::<Command>(|| "command");

/// A program and its arguments, which no shell sees. Each runs in a scratch folder of its own.
///
/// Its result is a [`CommandOutput`] whatever its exit status. A host that lacks the program leaves
/// it to the others, and if all do the result is an error.
#[derive(Clone, Default)]
pub struct Command {
    pub(crate) message: v1::Command,
    pub(crate) blobs: Vec<Blob>,
    /// Why it cannot be sent.
    fault: Option<Box<Error>>,
}

/// What many commands share: files that each host is sent once, and a set-up that it runs once.
#[derive(Clone, Debug, Default)]
pub struct Base {
    message: v1::CommandBase,
    blobs: Vec<Blob>,
}

impl Base {
    /// Files and folders that each command finds [inside] its scratch folder. They are hashed now,
    /// which blocks, and must not change until the commands have run.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if a path cannot be read, or is neither a file nor a folder.
    pub fn new(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        let (mut base, mut list) = (Self::default(), Vec::new());
        for path in paths {
            list.extend(files::pack(path.as_ref(), files::INLINE_BYTES, &mut base.blobs)?);
        }
        if !list.is_empty() {
            base.message.files = Some(files::seal(list, &mut base.blobs)?);
        }
        Ok(base)
    }

    /// A shell line that runs beside the files, once on each host, and fills the folder
    /// `$JINNI_SETUP`. That is kept for as long as line and files are the same, and its `bin` comes
    /// first on the commands' `PATH`. A host where the line fails is left out.
    pub fn setup(mut self, line: impl AsRef<OsStr>) -> Self {
        self.message.setup = to_wire(line);
        self
    }
}

impl Command {
    /// `program` is looked for on the host's `PATH`, unless it has a slash.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::default().arg(program)
    }

    /// A line for `/bin/sh`. Further arguments are its `$1`, `$2` and so on.
    pub fn shell(line: impl AsRef<OsStr>) -> Self {
        Self::new("/bin/sh").arg("-c").arg(line).arg("sh")
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.message.words.push(to_wire(argument));
        self
    }

    /// Adds arguments.
    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Sets a variable. The command gets no other of this program's.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let parts = [name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes()];
        self.message.environment.push(parts.concat().into());
        self
    }

    /// Sends a copy of a file or folder, which the command finds [inside] its scratch folder.
    ///
    /// It is read or hashed now, which blocks. If that fails, the error is the command's result.
    pub fn input(mut self, path: impl AsRef<Path>) -> Self {
        let contents = self.message.inputs.iter().flat_map(|file| &file.content);
        let used: usize = contents.map(|extent| extent.inline.len()).sum();
        match files::pack(path.as_ref(), files::INLINE_BYTES - used, &mut self.blobs) {
            Ok(files) => self.message.inputs.extend(files),
            Err(error) => _ = self.fault.get_or_insert(error.into()),
        }
        self
    }

    /// Asks for a file or folder that the command makes [inside] its scratch folder. A command that
    /// does not make it has failed. A [`Placer`] then puts it at `path`, unless what
    /// is there changes from now on. For a file that is also an input, call this first.
    pub fn returns(self, path: impl AsRef<Path>) -> Self {
        self.returns_to(inside(path.as_ref()), &path)
    }

    /// The same, for a file that has another path here than it has for the command.
    pub fn returns_to(mut self, path: impl AsRef<Path>, destination: impl AsRef<Path>) -> Self {
        if [path.as_ref(), destination.as_ref()].contains(&Path::new("")) {
            self.fault.get_or_insert(Error::Blob("a path to return is empty".into()).into());
        }
        self.message.returns.push(v1::Return {
            path: to_wire(path.as_ref()),
            destination: to_wire(destination.as_ref()),
            asked: nanos_since_1970(SystemTime::now()),
            replaces: destination.as_ref().metadata().ok().as_ref().and_then(placer::stamp),
        });
        self
    }

    /// Gives it base files and a set-up.
    pub fn base(mut self, base: &Base) -> Self {
        self.message.base = Some(base.message.clone());
        self.blobs.extend_from_slice(&base.blobs);
        self
    }

    /// Runs it in a folder that the hosts have, in place of a scratch folder. What it changes there
    /// stays changed, so consider [`Grid::at_most_once`](crate::Grid::at_most_once).
    pub fn workdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.message.workdir = to_wire(folder.as_ref());
        self
    }

    /// Names it for logs. `number` is its `JINNI_TASK`, which otherwise counts from 1 in each map.
    #[doc(hidden)]
    pub fn labelled(mut self, number: u64, title: Vec<u8>, tag: Vec<u8>) -> Self {
        let message = &mut self.message;
        (message.number, message.title, message.tag) = (number, title.into(), tag.into());
        self
    }

    /// The number, title and tag that it was [labelled](Self::labelled) with.
    #[doc(hidden)]
    pub fn label(&self) -> (u64, &[u8], &[u8]) {
        (self.message.number, &self.message.title, &self.message.tag)
    }

    /// The size of its input files.
    #[doc(hidden)]
    pub fn input_bytes(&self) -> u64 {
        self.message.inputs.iter().flat_map(|file| &file.content).map(v1::Extent::size).sum()
    }

    /// A command as it was submitted, without the blobs of its files: enough to collect its result.
    pub(crate) fn from_wire(message: v1::Command) -> Self {
        Self { message, ..Self::default() }
    }

    /// Lets go of its files, which collecting its result does not need.
    fn lighten(&mut self) {
        for extent in self.message.inputs.iter_mut().flat_map(|file| &mut file.content) {
            let (blob, length) = (Some(v1::Blob::default()), extent.size());
            *extent = v1::Extent { blob, length, ..v1::Extent::default() };
        }
        self.blobs = Vec::new();
    }
}

impl Submit for &Command {
    type Output = CommandOutput;
    const IS_COMMAND: bool = true;

    fn encode(self, buffer: &mut Vec<u8>) -> (&'static Registration, Result<Handles, Error>) {
        self.message.encode(buffer).expect("a Vec grows as needed");
        let handles = match &self.fault {
            Some(fault) => Err(Error::clone(fault)),
            None if self.blobs.len() > limits::HANDLES => {
                let message = format!("it has over {} large files", limits::HANDLES);
                Err(REGISTRATION.encoding_error(message))
            }
            None => Ok(self.blobs.clone().into()),
        };
        (&REGISTRATION, handles)
    }

    fn decode(_: &'static Registration, value: Packed) -> Result<CommandOutput, Error> {
        CommandOutput::decode(value)
    }
}

impl Submit for Command {
    type Output = CommandOutput;
    const IS_COMMAND: bool = true;

    fn encode(self, buffer: &mut Vec<u8>) -> (&'static Registration, Result<Handles, Error>) {
        Submit::encode(&self, buffer)
    }

    fn decode(_: &'static Registration, value: Packed) -> Result<CommandOutput, Error> {
        CommandOutput::decode(value)
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Command").field(&self.message.words).finish()
    }
}
