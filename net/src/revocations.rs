//! The users whom a grid's authority has revoked, as far as this process knows.
//!
//! Each entry has a signature of its own, so lists merge into their union. No copy of the list,
//! however old, and no authority restored from an old backup, can undo an entry.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use jinni_proto::{GridId, UserId, v1::Revocation};
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;
use webpki::EndEntityCert;

use crate::{Home, crypto::provider};

/// A whole list fits in one message.
pub(crate) const MAX_REVOKED: usize = 16_384;
const STORE_RETRY: Duration = Duration::from_secs(2);

/// The signature of each revoked user's [statement].
pub(crate) type Entries = BTreeMap<UserId, Bytes>;

/// What a revoked user is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("the grid's admin has revoked this token; ask for a new one, and give it to `jinni join`")]
pub struct Revoked;

impl From<Revoked> for tonic::Status {
    fn from(revoked: Revoked) -> Self {
        Self::permission_denied(revoked.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a revocation is not signed by this grid's authority")]
pub(crate) struct Forged;

/// One grid's list. Clones share it.
#[derive(Clone)]
pub struct Revocations {
    authority: CertificateDer<'static>,
    list: watch::Sender<Arc<List>>,
    /// Where it is kept.
    home: Option<(Home, GridId)>,
    /// How long the list was when it was last stored. It only grows.
    stored: Arc<AtomicUsize>,
}

pub(crate) struct List {
    pub entries: Entries,
    pub digest: Bytes,
}

impl List {
    fn new(entries: Entries) -> Arc<Self> {
        let ids: Vec<_> = entries.keys().flat_map(|user| user.to_wire()).collect();
        Arc::new(Self { entries, digest: Bytes::copy_from_slice(blake3::hash(&ids).as_bytes()) })
    }

    pub fn to_wire(&self) -> impl Iterator<Item = Revocation> {
        (self.entries.iter()).map(|(user, signature)| Revocation {
            user: user.to_wire(),
            signature: signature.clone(),
        })
    }
}

impl Revocations {
    /// How long a connection outlives the revocation of its other end. It takes no new call, and
    /// there is time to say why.
    pub const GRACE: Duration = Duration::from_secs(2);

    pub(crate) fn new(authority: CertificateDer<'static>) -> Self {
        Self {
            authority,
            list: watch::Sender::new(List::new(Entries::new())),
            home: None,
            stored: Arc::default(),
        }
    }

    /// The list that `home` has `stored`, and where what it learns is kept.
    pub(crate) fn kept_in(&self, home: Home, grid: GridId, stored: Entries) -> Self {
        let count = Arc::new(AtomicUsize::new(stored.len()));
        let list = watch::Sender::new(List::new(stored));
        Self { authority: self.authority.clone(), list, home: Some((home, grid)), stored: count }
    }

    /// Whether `user` is revoked.
    pub fn contains(&self, user: UserId) -> bool {
        self.list.borrow().entries.contains_key(&user)
    }

    /// Everyone who is revoked.
    pub fn users(&self) -> Vec<UserId> {
        self.list.borrow().entries.keys().copied().collect()
    }

    /// Resolves, with how many are revoked, once that is more than `count`.
    pub async fn beyond(&self, count: usize) -> usize {
        self.until(|list| list.entries.len() > count).await.entries.len()
    }

    /// Resolves one [grace](Self::GRACE) after `user` is seen to be revoked.
    pub fn ousting(&self, user: UserId) -> impl Future<Output = Revoked> + use<> {
        let this = self.clone();
        async move {
            this.until(|list| list.entries.contains_key(&user)).await;
            tokio::time::sleep(Self::GRACE).await;
            Revoked
        }
    }

    pub(crate) fn now(&self) -> Arc<List> {
        self.list.borrow().clone()
    }

    pub(crate) async fn until(&self, holds: impl Fn(&List) -> bool) -> Arc<List> {
        let mut list = self.list.subscribe();
        let found = list.wait_for(|list| holds(list)).await;
        found.expect("`self` is a sender").clone()
    }

    /// Adds the entries that are new, all of them or none, and tries to store them.
    pub(crate) async fn learn(&self, entries: &[Revocation]) -> Result<(), Forged> {
        let mut news = Entries::new();
        for Revocation { user, signature } in entries {
            let user = UserId::from_wire(user).map_err(|_| Forged)?;
            if !self.contains(user) && !news.contains_key(&user) {
                self.verify(user, signature)?;
                // A copy, since a slice would keep the whole message in memory.
                news.insert(user, Bytes::copy_from_slice(signature));
            }
        }
        if news.is_empty() {
            return Ok(());
        }
        self.list.send_modify(|list| {
            *list = List::new(list.entries.clone().into_iter().chain(news).collect());
        });
        if let Err(cause) = self.store().await {
            tracing::warn!("cannot store the list of revoked users, and will keep trying: {cause}");
            let this = self.clone();
            tokio::spawn(async move {
                while this.store().await.is_err() {
                    tokio::time::sleep(STORE_RETRY).await;
                }
            });
        }
        Ok(())
    }

    /// Succeeds once the list, as it is now, would outlast a restart.
    pub(crate) async fn store(&self) -> io::Result<()> {
        let list = self.now();
        let count = list.entries.len();
        let is_behind = self.stored.load(Relaxed) < count;
        let Some((home, grid)) = self.home.clone().filter(|_| is_behind) else { return Ok(()) };
        let keep = move || home.keep_revocations(grid, &list.entries);
        tokio::task::spawn_blocking(keep).await?.map_err(io::Error::other)?;
        self.stored.fetch_max(count, Relaxed);
        Ok(())
    }

    fn verify(&self, user: UserId, signature: &[u8]) -> Result<(), Forged> {
        let authority = EndEntityCert::try_from(&self.authority).map_err(|_| Forged)?;
        let mut algorithms = provider().signature_verification_algorithms.all.iter();
        let statement = statement(user);
        let is_signed =
            algorithms.any(|it| authority.verify_signature(*it, &statement, signature).is_ok());
        is_signed.then_some(()).ok_or(Forged)
    }
}

/// What the authority signs. No certificate begins this way.
pub(crate) fn statement(user: UserId) -> Vec<u8> {
    [b"Jinni revocation 1", &user.to_wire()[..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Authority, Role};

    #[tokio::test]
    async fn only_what_the_authority_signed_is_learnt() {
        let [ours, theirs] = [(); 2].map(|()| Authority::generate().unwrap());
        let list = ours.issue("ada", Role::Member).unwrap().revocations;
        let [revoked, innocent] = [(); 2].map(|()| UserId::random());
        let entry = |user: UserId, signer: &Authority, signed| Revocation {
            user: user.to_wire(),
            signature: signer.sign_revocation(signed).unwrap(),
        };
        assert!(list.learn(&[entry(innocent, &theirs, innocent)]).await.is_err());
        assert!(list.learn(&[entry(innocent, &ours, revoked)]).await.is_err());
        list.learn(&[entry(revoked, &ours, revoked)]).await.unwrap();
        list.learn(&[]).await.unwrap();
        assert_eq!(list.users(), [revoked]);
    }
}
