//! Why an image was not made.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// Why an image was not made. No output has been written or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is no operation.
    #[error("{text:?}: {reason}")]
    Operation {
        /// As it was given.
        text: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The input cannot be read.
    #[error("cannot read {0:?}: {1}")]
    Input(PathBuf, Fault),
    /// The output cannot be made or written.
    #[error("cannot write {0:?}: {1}")]
    Output(PathBuf, Fault),
    /// The grid could not run a task.
    #[error(transparent)]
    Grid(#[from] jinni::Error),
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fault {
    /// It ends before its pixels do.
    #[error("the file is truncated")]
    Truncated,
    /// It breaks the rules of its format.
    #[error("the file is damaged: {0}")]
    Damaged(String),
    /// It is of a kind or a size that is not supported, or would replace something that matters.
    #[error("{0}")]
    Refused(String),
    /// The operating system's message.
    #[error("{0}")]
    System(String),
}

impl Fault {
    pub(crate) fn damaged(cause: impl Display) -> Self {
        // A decoder may quote the file.
        Self::Damaged(cause.to_string().trim().replace(char::is_control, " "))
    }

    pub(crate) fn refused(reason: impl Display) -> Self {
        Self::Refused(reason.to_string())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            io::ErrorKind::InvalidData => Self::damaged(error),
            _ => Self::System(error.to_string()),
        }
    }
}

/// An [`Error`] before the names of the files are put in, which hosts do not know.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    Input(Fault),
    Output(Fault),
}

impl Failure {
    pub(crate) fn input(fault: impl Into<Fault>) -> Self {
        Self::Input(fault.into())
    }

    pub(crate) fn output(fault: impl Into<Fault>) -> Self {
        Self::Output(fault.into())
    }

    pub(crate) fn between(self, input: &Path, output: &Path) -> Error {
        match self {
            Self::Input(fault) => Error::Input(input.into(), fault),
            Self::Output(fault) => Error::Output(output.into(), fault),
        }
    }
}
