//! Sending named values and waiting for them, for members and the owner alike.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    GroupError, Party,
    exchange::Exchange,
    frame::Frame,
    inbox::{Topic, Want},
    outlet::Outlet,
};
use crate::Error;

/// One party's way to the others. [`Member`](super::Member) and [`Running`](super::Running) both
/// lead to it.
///
/// Values with one name from one sender are received in the order sent, each once. Dropping a
/// wait loses no value.
///
/// # Errors
///
/// Calls fail with [`Error::Group`]. Once a member is lost or has failed, so does every send, and
/// every wait for a value that is not yet here. A wait also fails if whoever could end it has
/// finished, or if the value is of another type. Parties that wait for each other in a circle wait
/// for ever, unless the view has a [time-out](crate::Grid::timeout).
#[derive(Clone)]
pub struct Messenger(pub(super) Arc<Exchange>);

impl Messenger {
    /// How many members the group has.
    pub fn size(&self) -> usize {
        self.0.hosts.len()
    }

    /// Sends a value to a rank, or to [`Party::Owner`]. It waits only if that party is far behind.
    ///
    /// A value for a party that has finished is dropped, like any that it left unread.
    pub async fn send<T: Serialize + ?Sized>(
        &self,
        to: impl Into<Party>,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        let to = self.check(to.into())?;
        Ok(self.post(to, || named(name), &Frame::value(name, value)?).await?)
    }

    /// Sends a value to every member. If the sender is one, it gets the value too.
    ///
    /// A value over 32 KiB leaves the sender once, and the call lasts until every host has it.
    pub async fn broadcast<T: Serialize + ?Sized>(
        &self,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        let frame = Frame::value(name, value)?;
        let others = self.members().filter(|member| *member != self.0.me).count();
        if others > 1 && frame.body().len() as u64 > jinni_store::SMALL_BYTES {
            return self.group_send(name, frame).await;
        }
        for member in self.members() {
            self.post(member, || named(name), &frame).await?;
        }
        Ok(())
    }

    /// The next value with this name, from anyone.
    pub async fn recv<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        decode(name, &self.take(&[(named(name), None)]).await?[0])
    }

    /// The next value with this name from one party. It fails if that party finishes first.
    pub async fn recv_from<T: DeserializeOwned>(
        &self,
        from: impl Into<Party>,
        name: &str,
    ) -> Result<T, Error> {
        let want = (named(name), Some(self.check(from.into())?));
        decode(name, &self.take(&[want]).await?[0])
    }

    /// Waits until a value has come for each of `names`, from anyone, and takes them together.
    pub async fn recv_all(
        &self,
        names: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Values, Error> {
        let mut values: BTreeMap<String, _> =
            names.into_iter().map(|name| (name.into(), Bytes::new())).collect();
        let wants: Vec<_> = values.keys().map(|name| (named(name), None)).collect();
        let taken = self.take(&wants).await?;
        values.values_mut().zip(taken).for_each(|(place, value)| *place = value);
        Ok(Values(values))
    }

    /// The next value with this name from every member, by rank. A member must send its own first.
    pub async fn gather<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>, Error> {
        let wants: Vec<_> = self.members().map(|member| (named(name), Some(member))).collect();
        self.take(&wants).await?.iter().map(|value| decode(name, value)).collect()
    }

    pub(super) async fn take(&self, wants: &[Want]) -> Result<Vec<Bytes>, GroupError> {
        self.0.wait(|state| state.inbox.take(wants)).await
    }

    pub(super) async fn post(
        &self,
        to: Party,
        topic: impl Fn() -> Topic,
        frame: &Frame,
    ) -> Result<(), GroupError> {
        self.outlet_for(to, topic, frame).await?.inspect(|outlet| outlet.push(frame));
        Ok(())
    }

    /// Waits for room. `None` if the frame needs no sending.
    pub(super) async fn outlet_for(
        &self,
        to: Party,
        topic: impl Fn() -> Topic,
        frame: &Frame,
    ) -> Result<Option<Arc<Outlet>>, GroupError> {
        let exchange = &self.0;
        let ready = exchange.wait(|state| {
            if let Some(fault) = state.inbox.fault() {
                Some(Err(fault.clone()))
            } else if to == exchange.me {
                Some(state.inbox.put(to, topic(), frame.body()).map(|()| None))
            } else if state.inbox.has_finished(to) {
                Some(Ok(None))
            } else {
                let outlet = exchange.route(state, to);
                outlet.has_room().then_some(Ok(Some(outlet)))
            }
        });
        ready.await
    }

    fn members(&self) -> impl Iterator<Item = Party> + use<> {
        (0..self.size()).map(Party::Rank)
    }

    fn check(&self, party: Party) -> Result<Party, GroupError> {
        match (party, self.size()) {
            (Party::Rank(rank), size) if rank >= size => Err(GroupError::NoSuchRank { rank, size }),
            _ => Ok(party),
        }
    }
}

impl fmt::Debug for Messenger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in a group of {}", self.0.me, self.size())
    }
}

/// The values that [`Messenger::recv_all`] waited for. They may be of different types.
#[derive(Clone, Debug)]
pub struct Values(BTreeMap<String, Bytes>);

impl Values {
    /// Reads one of them.
    ///
    /// # Errors
    ///
    /// [`GroupError::Encoding`] if it was not waited for, or is of another type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        let absent = || unreadable(name, "it is not among those that were waited for");
        decode(name, self.0.get(name).ok_or_else(absent)?)
    }
}

fn named(name: &str) -> Topic {
    Topic::Named(name.into())
}

fn decode<T: DeserializeOwned>(name: &str, value: &[u8]) -> Result<T, Error> {
    jinni_codec::decode(value).map_err(|cause| unreadable(name, cause))
}

fn unreadable(name: &str, cause: impl fmt::Display) -> Error {
    let message = format!("it cannot be read: {cause}");
    GroupError::Encoding { name: name.into(), message }.into()
}
