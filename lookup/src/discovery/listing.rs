//! What one lookup says about the others.

use std::collections::BTreeSet;

use futures::{Stream, stream};
use jinni_proto::{NodeId, service::LOOKUP};

use crate::{
    Change, Item, LookupError, Registrar, Template, Watch, WatchEvent,
    watch::{Directory, Heard},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Listing {
    /// The lookups that are registered with it, itself among them.
    pub registered: Directory,
    /// The lookups that its process is registered with.
    pub referred: Directory,
}

pub(super) struct Report {
    pub listing: Listing,
    /// The lookups whose leases have just run out.
    pub expired: Vec<NodeId>,
}

/// Follows one lookup's listing. The end of this watch is how the loss of the lookup shows.
pub(super) struct ListingWatch {
    watch: Watch,
    pub listing: Listing,
}

impl ListingWatch {
    /// Returns once the listing is whole.
    pub async fn open(registrar: &Registrar) -> Result<Self, LookupError> {
        let watch = Watch::open(registrar, &Template::of_type(LOOKUP), true).await?;
        let mut this = Self { watch, listing: Listing::default() };
        loop {
            let heard = this.watch.hear().await?;
            let is_whole = matches!(heard, Heard::Event(WatchEvent::Snapshot { .. }));
            this.listing.apply(heard, &mut Vec::new());
            if is_whole {
                return Ok(this);
            }
        }
    }

    /// Reports each time that the listing changes, which it does not when only attributes do.
    pub fn reports(self) -> impl Stream<Item = Result<Report, LookupError>> {
        stream::try_unfold(self, |mut this| async {
            let mut expired = Vec::new();
            while !this.listing.apply(this.watch.hear().await?, &mut expired) {}
            Ok(Some((Report { listing: this.listing.clone(), expired }, this)))
        })
    }
}

impl Listing {
    pub fn addresses_of(&self, id: NodeId) -> impl Iterator<Item = &String> {
        self.registered.get(&id).into_iter().chain(self.referred.get(&id)).flatten()
    }

    /// The lookups about which the two say different things.
    pub fn differences(&self, other: &Self) -> BTreeSet<NodeId> {
        let all =
            [self, other].into_iter().flat_map(|it| it.registered.keys().chain(it.referred.keys()));
        all.copied().filter(|id| !self.addresses_of(*id).eq(other.addresses_of(*id))).collect()
    }

    /// Returns whether anything may have changed.
    fn apply(&mut self, heard: Heard, expired: &mut Vec<NodeId>) -> bool {
        match heard {
            Heard::Referrals(referred) => self.referred = referred,
            Heard::Event(WatchEvent::Snapshot { items, .. }) => {
                self.registered =
                    items.into_iter().map(|it| (it.id.into(), it.addresses)).collect();
            }
            Heard::Event(WatchEvent::Changes(changes)) => {
                return changes.into_iter().fold(false, |any, it| self.change(it, expired) | any);
            }
        }
        true
    }

    fn change(&mut self, change: Change, expired: &mut Vec<NodeId>) -> bool {
        if let Change::Expired(id) = change {
            expired.push(id.into());
        }
        match change {
            Change::Added(Item { id, addresses, .. })
            | Change::Changed(Item { id, addresses, .. }) => {
                self.registered.insert(id.into(), addresses.clone()) != Some(addresses)
            }
            Change::Unmatched(id) | Change::Left(id) | Change::Expired(id) => {
                self.registered.remove(&id.into()).is_some()
            }
        }
    }
}
