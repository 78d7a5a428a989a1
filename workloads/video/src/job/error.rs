//! Why a video cannot be turned into another.

use std::{io, path::Path};

pub(crate) const SALVAGE_HINT: &str = "--salvage encodes what can be read";

/// Why a [`Job`](crate::Job) failed. No output file is left, and none has been replaced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// A file or pipe cannot be read or written.
    #[error("cannot {action} {name}: {cause}")]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file, quoted.
        name: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The input ends early, or is malformed.
    #[error("{name} is truncated or damaged: {detail}")]
    Damaged {
        /// The input, quoted.
        name: String,
        /// How that showed.
        detail: String,
    },
    /// The input is sound, but has something that this job cannot keep.
    #[error("{name} {detail}")]
    Unsupported {
        /// The input, quoted.
        name: String,
        /// What it has, and any remedy.
        detail: String,
    },
    /// The output exists.
    #[error("{0} exists; pass --force to replace it")]
    Exists(String),
    /// The options contradict each other.
    #[error("{0}")]
    Options(String),
    /// This machine lacks ffmpeg or ffprobe.
    #[error("{purpose} needs {program}, which {}", match cause.kind() {
        io::ErrorKind::NotFound => "is not installed; install the ffmpeg package".into(),
        _ => format!("cannot start: {cause}"),
    })]
    NoFfmpeg {
        /// Which of the two.
        program: String,
        /// What it was to do.
        purpose: String,
        /// What the system said.
        cause: io::Error,
    },
    /// ffmpeg or ffprobe failed.
    #[error("{purpose} failed: {log}")]
    Ffmpeg {
        /// What it was to do.
        purpose: String,
        /// What it said.
        log: String,
    },
    /// No host has the encoder.
    #[error("no host can run {encoder}:\n  {excuses}")]
    NoEncoder {
        /// Its name in ffmpeg.
        encoder: &'static str,
        /// A line for each host.
        excuses: String,
    },
    /// A chunk failed each time that it was tried.
    #[error("frames {first} to {last} cannot be encoded: {cause}")]
    Chunk {
        /// Its first frame, from 0.
        first: u64,
        /// Its last frame.
        last: u64,
        /// The last failure.
        cause: String,
    },
    /// The macroblock encoder refused.
    #[error(transparent)]
    Encoder(#[from] crate::Error),
    /// The grid could not run a task.
    #[error(transparent)]
    Grid(#[from] jinni::Error),
}

impl JobError {
    pub(crate) fn reading(name: &str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action: "read", name: name.into(), cause }
    }

    pub(crate) fn writing(name: &str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action: "write", name: name.into(), cause }
    }
}

/// A path for a message, with nothing in it that a terminal would obey.
pub(crate) fn quoted(path: &Path) -> String {
    format!("{path:?}")
}
