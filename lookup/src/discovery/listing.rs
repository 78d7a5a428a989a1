//! What one lookup says about the others.

use futures::{Stream, stream};
use jinni_proto::service::LOOKUP;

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
            this.listing.apply(heard);
            if is_whole {
                return Ok(this);
            }
        }
    }

    /// The listing each time that it changes, which it does not when only attributes do.
    pub fn changes(self) -> impl Stream<Item = Result<Listing, LookupError>> {
        stream::try_unfold(self, |mut this| async {
            while !this.listing.apply(this.watch.hear().await?) {}
            Ok(Some((this.listing.clone(), this)))
        })
    }
}

impl Listing {
    /// Returns whether anything may have changed.
    fn apply(&mut self, heard: Heard) -> bool {
        match heard {
            Heard::Referrals(referred) => self.referred = referred,
            Heard::Event(WatchEvent::Snapshot { items, .. }) => {
                self.registered =
                    items.into_iter().map(|it| (it.id.into(), it.addresses)).collect();
            }
            Heard::Event(WatchEvent::Changes(changes)) => {
                return changes.into_iter().map(|it| self.change(it)).fold(false, |a, b| a | b);
            }
        }
        true
    }

    fn change(&mut self, change: Change) -> bool {
        match change {
            Change::Added(Item { id, addresses, .. })
            | Change::Changed(Item { id, addresses, .. }) => {
                self.registered.insert(id.into(), addresses.clone()) != Some(addresses)
            }
            Change::Unmatched(id) | Change::Left(id) => {
                self.registered.remove(&id.into()).is_some()
            }
        }
    }
}
