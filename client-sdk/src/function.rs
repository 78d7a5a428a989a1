//! What the attributes need, to carry a plain function's arguments and to read its outcome.

use std::{convert::Infallible, fmt::Display, marker::PhantomData};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

/// A value that can travel. It is there for its message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel to another machine",
    label = "not serializable",
    note = "parameters and outputs must be owned, and implement `serde::Serialize` and \
            `serde::Deserialize`"
)]
pub trait Portable: Serialize + DeserializeOwned + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + 'static> Portable for T {}

/// One argument, serialized as itself.
#[derive(Clone)]
pub struct Argument<T>(pub T);

impl<T: Portable> Serialize for Argument<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, T: Portable> Deserialize<'de> for Argument<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self)
    }
}

/// `Shape::<T>::IS_RESULT` tells a `Result` from any other type: an inherent item wins over a
/// trait's.
pub struct Shape<T>(PhantomData<T>);

impl<T, E> Shape<Result<T, E>> {
    /// It is one.
    pub const IS_RESULT: bool = true;
}

/// The fallback for [`Shape`].
pub trait NoResult {
    /// It is not one.
    const IS_RESULT: bool = false;
}

impl<T> NoResult for Shape<T> {}

/// What a function returns, seen as a `Result`.
pub trait Returned<const IS_RESULT: bool> {
    /// What the client gets.
    type Output;
    /// How it fails.
    type Error;

    /// Tells the two apart.
    fn into_result(self) -> Result<Self::Output, Self::Error>;
}

impl<T: Portable> Returned<false> for T {
    type Output = T;
    type Error = Infallible;

    fn into_result(self) -> Result<T, Infallible> {
        Ok(self)
    }
}

impl<T: Portable, E> Returned<true> for Result<T, E> {
    type Output = T;
    type Error = E;

    fn into_result(self) -> Self {
        self
    }
}

/// A function's error. `explain` keeps its causes if it has any, and otherwise its text.
pub struct Raised<E>(pub E);

impl<E: Into<anyhow::Error>> Raised<E> {
    /// The error, with its causes.
    pub fn explain(self) -> anyhow::Error {
        self.0.into()
    }
}

/// The fallback for [`Raised`], which serves `String` and `Box<dyn Error>`.
pub trait ExplainByDisplay {
    /// The error's text.
    fn explain(self) -> anyhow::Error;
}

impl<E: Display> ExplainByDisplay for Raised<E> {
    fn explain(self) -> anyhow::Error {
        anyhow::anyhow!("{:#}", self.0)
    }
}
