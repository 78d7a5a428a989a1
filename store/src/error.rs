//! Why a blob did not get where it was wanted.

use tonic::{Code, Status};

/// A transfer's failure, by whose fault it was.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The blob cannot be had, through no fault of the host's.
    #[error("{0}")]
    Lost(String),
    /// The host's quota or disk has no room for it.
    #[error("{0}")]
    NoRoom(String),
    /// Bytes do not match the blob's name.
    #[error("{0}")]
    Damaged(String),
    /// The host, its disk or the way to it has failed.
    #[error("{0}")]
    Host(String),
}

impl Error {
    pub(crate) fn unreadable(cause: impl ToString) -> Self {
        Self::Lost(cause.to_string())
    }

    pub(crate) fn changed() -> Self {
        Self::Lost("its source has changed since it was put".into())
    }

    pub(crate) fn absent() -> Self {
        Self::Lost("its host no longer has it".into())
    }

    pub(crate) fn broken_off() -> Self {
        Self::Host("the transfer broke off".into())
    }
}

/// A failure of a host's own disk.
impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        match cause.kind() {
            StorageFull | QuotaExceeded => Self::NoRoom(format!("its disk is full: {cause}")),
            _ => Self::Host(format!("its disk refused: {cause}")),
        }
    }
}

impl From<jinni_proto::BadId> for Error {
    fn from(cause: jinni_proto::BadId) -> Self {
        Self::Host(cause.to_string())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Lost(reason) => Self::not_found(reason),
            Error::NoRoom(reason) => Self::resource_exhausted(reason),
            Error::Damaged(reason) => Self::data_loss(reason),
            Error::Host(reason) => Self::unavailable(reason),
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let reason = status.message().to_owned();
        match status.code() {
            Code::NotFound => Self::Lost(reason),
            Code::ResourceExhausted => Self::NoRoom(reason),
            Code::DataLoss => Self::Damaged(reason),
            _ => Self::Host(reason),
        }
    }
}
