//! Which of the lookups in reach a service joins.
//!
//! Every node sorts lookups by id and joins the first three, so those list the whole grid, and
//! the number of leases grows only with the number of nodes. A service also joins:
//! - each explicit locator, and the lookup in its own process;
//! - each lookup that has itself joined none of these. Such a lookup has not heard of them, or
//!   cannot reach them. In the first case the registration introduces it to the grid, and is
//!   withdrawn once it has joined. In the second, it is how that side of the network sees us.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jinni_proto::NodeId;
use tokio::time::Instant;

use super::listing::Listing;

const REDUNDANCY: usize = 3;
/// A lookup that has just started is about to be listed, and needs no introduction from everyone.
const INTRODUCTION_DELAY: Duration = Duration::from_millis(500);
/// A lookup is left only when caches have had time to see the item in the one that replaces it.
const LINGER: Duration = Duration::from_secs(3);

/// A lookup that is connected.
pub(super) struct Candidate<'a> {
    pub id: NodeId,
    pub listing: &'a Listing,
    /// It is an explicit locator, or this process's own.
    pub is_required: bool,
    /// It has stopped answering. It is kept, and another is joined beside it.
    pub is_suspect: bool,
}

#[derive(Default)]
pub(super) struct Choice {
    joined: BTreeSet<NodeId>,
    /// When each lookup that should be joined or left will be, unless that changes first.
    switches: BTreeMap<NodeId, Instant>,
}

impl Choice {
    /// `candidates` are in the order of their ids.
    pub fn revise<'a>(&mut self, candidates: impl Iterator<Item = Candidate<'a>>, now: Instant) {
        let before = std::mem::take(self);
        let mut wanted = Vec::<(NodeId, &Listing)>::new();
        for Candidate { id, listing, is_required, is_suspect } in candidates {
            let was_joined = before.joined.contains(&id);
            // A referral shows a registration that is still on its way.
            let has_joined = |(other, its): &(NodeId, &Listing)| {
                its.registered.contains_key(&id) || listing.referred.contains_key(other)
            };
            let (is_wanted, delay) = match () {
                _ if is_suspect => (was_joined, Duration::ZERO),
                _ if is_required || wanted.len() < REDUNDANCY => (true, Duration::ZERO),
                _ if wanted.iter().any(has_joined) => (false, LINGER),
                _ => (true, INTRODUCTION_DELAY),
            };
            if is_wanted && !is_suspect {
                wanted.push((id, listing));
            }
            let switch = before.switches.get(&id).map_or(now + delay, |it| (now + delay).min(*it));
            let is_waiting = is_wanted != was_joined && now < switch;
            if is_waiting {
                self.switches.insert(id, switch);
            }
            if is_wanted != is_waiting {
                self.joined.insert(id);
            }
        }
    }

    pub fn joined(&self) -> &BTreeSet<NodeId> {
        &self.joined
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.switches.values().copied().min()
    }
}
