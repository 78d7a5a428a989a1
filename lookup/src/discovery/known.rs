//! What a process knows about one lookup.

use std::collections::BTreeSet;

use jinni_proto::{NodeId, limits::ADDRESSES};

use super::{listing::Listing, retry::Retry};

pub(super) struct Known {
    pub announced: Vec<String>,
    /// What other lookups say, or last said.
    pub listed: Vec<String>,
    pub is_listed: bool,
    pub answered: Option<String>,
    /// What it holds, while it is connected.
    pub listing: Option<Listing>,
    pub is_suspect: bool,
    pub retry: Retry,
}

impl Known {
    pub fn new(retry: Retry) -> Self {
        let (announced, listed, is_listed, answered, listing, is_suspect) = Default::default();
        Self { announced, listed, is_listed, answered, listing, is_suspect, retry }
    }

    pub fn is_healthy(&self) -> bool {
        self.listing.is_some() && !self.is_suspect
    }

    /// Whether its dials wait their turn. A suspect's do not, since a lease may depend on them. Nor
    /// do those to a lookup that seems to be gone, which would only keep the living waiting.
    pub fn is_paced(&self) -> bool {
        !self.is_suspect && (self.is_listed || self.retry.is_untried())
    }

    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.answered.iter().chain(&self.listed).chain(&self.announced)
    }

    /// Another node's loopback address mostly leads to a wasted handshake with this machine, so it
    /// is left out of the first dial if there are others.
    pub fn addresses_to_dial(&self, is_own: bool) -> Vec<String> {
        let is_remote = |it: &&String| !it.starts_with("127.");
        let is_choosy =
            !is_own && self.retry.is_untried() && self.addresses().any(|it| is_remote(&it));
        distinct(self.addresses().filter(|it| !is_choosy || is_remote(it)), 2 * ADDRESSES)
    }

    /// Only what is first-hand, so that a stale address cannot circulate for ever.
    pub fn confirmed_addresses(&self, id: NodeId) -> Vec<String> {
        let its_own = self.listing.iter().filter_map(|it| it.registered.get(&id)).flatten();
        distinct(self.answered.iter().chain(its_own), ADDRESSES)
    }
}

pub(super) fn distinct<'a>(
    addresses: impl Iterator<Item = &'a String>,
    limit: usize,
) -> Vec<String> {
    let mut seen = BTreeSet::new();
    addresses.filter(|address| seen.insert(*address)).take(limit).cloned().collect()
}
