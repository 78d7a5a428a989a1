//! What can go wrong, for a task or for the whole grid.

use std::fmt;

use jinni_proto::v1::{Failure, failure::Cause};

/// Why there is no result.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The task ran, and failed. Other tasks are not affected.
    #[error(transparent)]
    Task(#[from] Box<TaskFailure>),
    /// The task or its output does not survive serialization.
    #[error("task {task}: {message}")]
    Encoding {
        /// The full path of the task's type.
        task: &'static str,
        /// What was wrong.
        message: String,
    },
    /// The task was cancelled, or its parent ended.
    #[error("the task was cancelled")]
    Cancelled,
    /// An at-most-once task was submitted by a task that may itself be run again.
    #[error("a task that submits at-most-once tasks must itself be submitted with at_most_once()")]
    RepeatableParent,
    /// The filter is malformed.
    #[error("{0}")]
    Filter(String),
    /// The program's `main` lacks its attribute.
    #[error(
        "this program cannot serve tasks: put #[jinni::main] on its `fn main`, in place of any \
         #[tokio::main]"
    )]
    MissingMain,
    /// This machine's credential, or something else that the client needs here, is unusable.
    #[error("{0}")]
    Setup(String),
    /// No broker of the grid answers. Trying again later may work.
    #[error("{0}")]
    Unreachable(String),
    /// The broker refused the job, and would again.
    #[error("the grid refused this job: {0}")]
    Refused(String),
    /// Somebody has cancelled the whole job.
    #[error("{0}")]
    Aborted(String),
    /// No job has this id, or the job cannot do what was asked of it.
    #[error("{0}")]
    Job(String),
    /// No host can take the task, and waiting would not help.
    #[error("{0}")]
    NoHost(String),
    /// A service cannot be published or looked for as it is described.
    #[error("{0}")]
    Service(String),
    /// A blob or a shared value cannot be made, sent or read, or nobody has it any more.
    #[error("{0}")]
    Blob(String),
    /// A party to a group is lost, has failed, or did not send what was waited for.
    #[error(transparent)]
    Group(#[from] crate::group::GroupError),
    /// A task printed, and this program's stdout is closed or full.
    #[error("cannot print the tasks' output: {0}")]
    Stdout(String),
    /// The client has stopped, after a bug in Jinni.
    #[error("the grid's client has stopped")]
    Stopped,
}

impl Error {
    pub(crate) fn setup(cause: impl ToString) -> Self {
        Self::Setup(cause.to_string())
    }
}

/// How a task failed on its host.
#[derive(Clone, Debug, thiserror::Error)]
#[error("task {task} {kind} on {host}: {message}")]
#[non_exhaustive]
pub struct TaskFailure {
    /// The full path of the task's type.
    pub task: &'static str,
    /// The name of the host.
    pub host: String,
    /// What kind of failure it was.
    pub kind: FailureKind,
    /// The error with its causes, the panic's message, or the signal and the last output.
    pub message: String,
}

/// The ways in which a task fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// It returned an error.
    Error,
    /// It panicked.
    Panic,
    /// It ended its process, or was killed three times.
    Crash,
    /// The host's copy of the program has no such task.
    UnknownTask,
    /// The task or its output could not be serialized, stored or read on the host.
    Encoding,
    /// No host that could run it has room for its data.
    NoRoom,
    /// No host that it may run on has what it needs to start, such as its command.
    Unfit,
    /// It ran past its time-out, and was killed.
    TimedOut,
    /// It runs at most once, and may have started, finished or neither.
    OutcomeUnknown,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error | Self::Encoding => "failed",
            Self::NoRoom | Self::Unfit => "cannot start",
            Self::Panic => "panicked",
            Self::Crash => "crashed",
            Self::TimedOut => "timed out",
            Self::OutcomeUnknown => "has an unknown outcome",
            Self::UnknownTask => "is unknown",
        })
    }
}

impl TaskFailure {
    pub(crate) fn new(task: &'static str, failure: Failure) -> Box<Self> {
        let kind = match failure.cause() {
            Cause::Error => FailureKind::Error,
            Cause::Panic => FailureKind::Panic,
            Cause::Crash | Cause::Killed => FailureKind::Crash,
            Cause::UnknownTask => FailureKind::UnknownTask,
            Cause::TimedOut => FailureKind::TimedOut,
            Cause::OutcomeUnknown => FailureKind::OutcomeUnknown,
            Cause::Encoding | Cause::BlobLost => FailureKind::Encoding,
            Cause::NoRoom => FailureKind::NoRoom,
            Cause::Unfit => FailureKind::Unfit,
        };
        Box::new(Self { task, kind, host: inert(&failure.host), message: inert(&failure.message) })
    }
}

/// Spells out the control characters in another machine's text, so that a terminal shows them.
pub(crate) fn inert(text: &str) -> String {
    jinni_proto::escape(text, &['\n', '\t'])
}
