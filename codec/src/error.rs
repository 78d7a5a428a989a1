//! Why a value was refused.

use std::fmt::Display;

use crate::MAX_DEPTH;

/// A value could not be encoded or decoded.
// Boxed, so that the result of each step fits in registers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<ErrorKind>);

/// The cause of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The value nests deeper than [`MAX_DEPTH`].
    #[error(
        "the value nests more than {MAX_DEPTH} levels deep: keep long chains in a `Vec` instead"
    )]
    TooDeep,
    /// The bytes end inside the value.
    #[error("the data ends in the middle of a value")]
    Truncated,
    /// The bytes are not in this format. The text names the offending part.
    #[error("the data is corrupt: it has an invalid {0}")]
    Corrupt(&'static str),
    /// The type was complete before the data was.
    #[error("the data holds more than the type reads")]
    Unread,
    /// The type's own serde code refused, or the data is of another type.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.0
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(kind))
    }
}

impl serde::ser::Error for Error {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        ErrorKind::Refused(message.to_string()).into()
    }
}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        serde::ser::Error::custom(message)
    }
}
