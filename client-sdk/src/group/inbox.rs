//! The values that have reached one party, and what it knows of whether more can come.
//!
//! With [`FULL_BYTES`] unread from one sender, nothing more is read from it, which in time makes it
//! wait. That is lifted while this party itself waits, or two that send before they receive would
//! wait for each other. A value that then finds [`OVERFLOW_BYTES`] unread breaks the group.

use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{GroupError, Party};

const FULL_BYTES: usize = 64 << 20;
const OVERFLOW_BYTES: usize = 1 << 30;
/// What a value costs besides its own bytes.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Named(String),
    Barrier,
}

/// One value, from this party or else from any.
pub(super) type Want = (Topic, Option<Party>);

pub(super) struct Inbox {
    me: Party,
    size: usize,
    /// Each value has its place in the order of arrival. No map or queue is empty.
    values: HashMap<Topic, BTreeMap<Party, VecDeque<(u64, Bytes)>>>,
    arrivals: u64,
    unread: FxHashMap<Party, usize>,
    finished: FxHashSet<Party>,
    fault: Option<GroupError>,
    /// How many of this party's calls are waiting.
    pub waiters: usize,
}

impl Inbox {
    pub fn new(me: Party, size: usize) -> Self {
        let (values, arrivals, unread, finished, fault, waiters) = Default::default();
        Self { me, size, values, arrivals, unread, finished, fault, waiters }
    }

    pub fn has_room_for(&self, sender: Party) -> bool {
        self.waiters > 0 || self.unread.get(&sender).is_none_or(|bytes| *bytes < FULL_BYTES)
    }

    pub fn put(&mut self, sender: Party, topic: Topic, value: Bytes) -> Result<(), GroupError> {
        if self.has_finished(self.me) {
            return Ok(());
        }
        let unread = self.unread.entry(sender).or_default();
        if *unread >= OVERFLOW_BYTES {
            return Err(GroupError::Overflow(sender));
        }
        *unread += value.len() + OVERHEAD_BYTES;
        self.arrivals += 1;
        let queue = self.values.entry(topic).or_default().entry(sender).or_default();
        queue.push_back((self.arrivals, value));
        Ok(())
    }

    /// Takes all of `wants`, which must differ, or none of them. `None` means that they may yet come.
    pub fn take(&mut self, wants: &[Want]) -> Option<Result<Vec<Bytes>, GroupError>> {
        let mut missing = wants.iter().filter(|want| self.sender_of(want).is_none()).peekable();
        if missing.peek().is_some() {
            return self.fault.clone().or_else(|| missing.find_map(|it| self.doom(it))).map(Err);
        }
        Some(Ok(wants.iter().filter_map(|want| self.pop(want)).collect()))
    }

    /// Notes that all that `party` sent is here. Once this party has finished, values are dropped.
    pub fn finish(&mut self, party: Party) {
        self.finished.insert(party);
        if party == self.me {
            self.values.clear();
            self.unread.clear();
        }
    }

    pub fn has_finished(&self, party: Party) -> bool {
        self.finished.contains(&party)
    }

    /// The first fault is the cause of any others. False if this is not it.
    pub fn fail(&mut self, fault: GroupError) -> bool {
        let is_first = self.fault.is_none();
        self.fault.get_or_insert(fault);
        is_first
    }

    pub fn fault(&self) -> Option<&GroupError> {
        self.fault.as_ref()
    }

    fn sender_of(&self, (topic, from): &Want) -> Option<Party> {
        let queues = self.values.get(topic)?;
        match from {
            Some(sender) => queues.contains_key(sender).then_some(*sender),
            None => queues.iter().min_by_key(|(_, queue)| queue[0].0).map(|(sender, _)| *sender),
        }
    }

    fn pop(&mut self, want: &Want) -> Option<Bytes> {
        let sender = self.sender_of(want)?;
        let queues = self.values.get_mut(&want.0)?;
        let (_, value) = queues.get_mut(&sender)?.pop_front()?;
        if queues[&sender].is_empty() {
            queues.remove(&sender);
        }
        if queues.is_empty() {
            self.values.remove(&want.0);
        }
        *self.unread.get_mut(&sender)? -= value.len() + OVERHEAD_BYTES;
        Some(value)
    }

    /// Why a missing value will never come.
    fn doom(&self, (topic, from): &Want) -> Option<GroupError> {
        let missing = || match topic {
            Topic::Named(name) => format!("sending {name:?}"),
            Topic::Barrier => "reaching the barrier".into(),
        };
        let is_over = match *from {
            Some(party) if party == self.me => {
                return Some(GroupError::WaitsForItself { party, missing: missing() });
            }
            Some(party) => self.has_finished(party),
            // With the owner, there are as many other parties as there are members.
            None => self.finished.len() >= self.size,
        };
        is_over.then(|| GroupError::Finished { party: *from, missing: missing() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Party = Party::Rank(1);

    fn named(name: &str) -> Topic {
        Topic::Named(name.into())
    }

    fn inbox_with(values: &[(Party, &str, &'static str)]) -> Inbox {
        let mut inbox = Inbox::new(Party::Rank(0), 2);
        for (sender, name, value) in values {
            inbox.put(*sender, named(name), Bytes::from(*value)).unwrap();
        }
        inbox
    }

    /// The values run together, the error's text, or "waits".
    fn take(inbox: &mut Inbox, wants: &[(&str, Option<Party>)]) -> String {
        let wants: Vec<_> = wants.iter().map(|(name, from)| (named(name), *from)).collect();
        match inbox.take(&wants) {
            Some(Ok(values)) => String::from_utf8(values.concat()).unwrap(),
            Some(Err(error)) => error.to_string(),
            None => "waits".into(),
        }
    }

    #[test]
    fn values_of_one_name_are_taken_in_the_order_that_they_came() {
        let mut inbox = inbox_with(&[(ONE, "x", "a"), (ONE, "x", "b"), (Party::Owner, "x", "c")]);
        assert_eq!(take(&mut inbox, &[("x", None)]), "a");
        assert_eq!(take(&mut inbox, &[("x", Some(Party::Owner))]), "c");
        assert_eq!(take(&mut inbox, &[("x", None)]), "b");
        assert_eq!(take(&mut inbox, &[("x", None)]), "waits");
        assert!(inbox.values.is_empty() && inbox.unread.values().all(|bytes| *bytes == 0));
    }

    #[test]
    fn a_set_is_taken_whole_or_not_at_all() {
        let mut inbox = inbox_with(&[(ONE, "x", "a")]);
        assert_eq!(take(&mut inbox, &[("x", None), ("y", None)]), "waits");
        inbox.put(Party::Owner, named("y"), "b".into()).unwrap();
        assert_eq!(take(&mut inbox, &[("x", None), ("y", None)]), "ab");
    }

    #[test]
    fn a_wait_fails_once_nobody_is_left_to_end_it() {
        let mut inbox = inbox_with(&[(ONE, "x", "a")]);
        inbox.finish(ONE);
        assert_eq!(take(&mut inbox, &[("x", Some(ONE))]), "a");
        assert_eq!(take(&mut inbox, &[("x", Some(ONE))]), "rank 1 finished without sending \"x\"");
        assert_eq!(take(&mut inbox, &[("x", None)]), "waits");
        inbox.finish(Party::Owner);
        assert_eq!(take(&mut inbox, &[("x", None)]), "all others finished without sending \"x\"");
    }

    #[test]
    fn the_first_fault_fails_every_wait() {
        let mut inbox = inbox_with(&[]);
        assert!(inbox.fail(GroupError::Failed { rank: 1, reason: "oops".into() }));
        assert!(!inbox.fail(GroupError::NotAMember));
        assert_eq!(take(&mut inbox, &[("x", Some(Party::Owner))]), "rank 1 has failed: oops");
    }

    #[test]
    fn a_sender_is_held_back_unless_this_party_waits_and_then_has_a_limit() {
        let (mut inbox, large) = (inbox_with(&[]), Bytes::from(vec![0; FULL_BYTES]));
        inbox.put(ONE, named("x"), large.clone()).unwrap();
        assert!(!inbox.has_room_for(ONE) && inbox.has_room_for(Party::Owner));
        inbox.waiters += 1;
        assert!(inbox.has_room_for(ONE));
        for _ in 1..OVERFLOW_BYTES / FULL_BYTES {
            inbox.put(ONE, named("x"), large.clone()).unwrap();
        }
        assert_eq!(inbox.put(ONE, named("x"), large), Err(GroupError::Overflow(ONE)));
    }
}
