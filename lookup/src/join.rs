//! Keeps one item registered with the lookups that discovery chooses.

use std::{
    collections::HashMap,
    pin::pin,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use jinni_net::spawn;
use jinni_proto::NodeId;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinHandle, JoinSet},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Discovery, Item, ItemError, LEASE, Lease, LookupError, Renewals, Stamp, discovery::Link,
};

/// An answer that takes longer than this starts a redial, with most of the lease still to run.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A lookup that has not heard the cancellation by now is left to expire the lease.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Keeps an item listed, in the lookups that are there now and in those that come later.
///
/// Dropping it cancels the leases as [`stop`](Self::stop) does, but does not wait for that.
pub struct JoinManager {
    item: watch::Sender<Item>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl JoinManager {
    /// Starts to register `item`, under a stamp of the manager's own.
    pub fn start(discovery: &Discovery, mut item: Item) -> Result<Self, ItemError> {
        item.check()?;
        // The clock is only a first guess: a lookup that holds a later stamp says so.
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        item.stamp = Stamp { incarnation: micros as u64, revision: 0 };
        let (item, stop) = (watch::Sender::new(item), CancellationToken::new());
        let task = spawn(follow_choices(discovery.clone(), item.clone(), stop.clone()));
        Ok(Self { item, stop: stop.drop_guard(), task })
    }

    /// The item as it is now, whether or not every lookup has heard.
    pub fn item(&self) -> Item {
        self.item.borrow().clone()
    }

    /// Changes the item, here at once and then in each lookup. A lookup that is slow skips to the
    /// latest version. If the result is not valid, or is no different, nothing happens.
    pub fn update(&self, change: impl FnOnce(&mut Item)) -> Result<(), ItemError> {
        let mut checked = Ok(());
        self.item.send_if_modified(|item| {
            let mut changed = item.clone();
            change(&mut changed);
            checked =
                if changed.id == item.id { changed.check() } else { Err(ItemError::IdChanged) };
            let is_news = checked.is_ok() && !changed.says_the_same_as(item);
            if is_news {
                *item = Item { stamp: item.stamp.revised(), ..changed };
            }
            is_news
        });
        checked
    }

    /// Cancels the leases. It waits up to a second for the lookups to confirm.
    pub async fn stop(self) {
        drop(self.stop);
        // It fails only if the runtime is shutting down.
        let _ = self.task.await;
    }
}

/// The task that holds the registration in one lookup, over one connection.
struct Post {
    link: Link,
    leave: CancellationToken,
    task: AbortHandle,
}

async fn follow_choices(discovery: Discovery, item: watch::Sender<Item>, stop: CancellationToken) {
    let mut view = discovery.view();
    let mut posts = HashMap::<NodeId, Post>::new();
    let mut holders = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = holders.join_next() => continue,
            Ok(()) = view.changed() => {}
        }
        let view = view.borrow_and_update();
        posts.retain(|lookup, post| {
            match view.links.get(lookup).filter(|link| **link == post.link) {
                Some(_) if view.chosen.contains(lookup) => return true,
                Some(_) => post.leave.cancel(),
                // The lease is left to run, and registering over the next connection replaces it.
                None => post.task.abort(),
            }
            false
        });
        for (lookup, link) in view.links.iter().filter(|(it, _)| view.chosen.contains(it)) {
            posts.entry(*lookup).or_insert_with(|| {
                let leave = stop.child_token();
                let task = holders
                    .spawn(Holder::new(link.clone(), item.clone()).run(leave.clone()).boxed());
                Post { link: link.clone(), leave, task }
            });
        }
    }
    let _ = timeout(STOP_TIMEOUT, holders.join_all()).await;
}

struct Holder {
    link: Link,
    item: watch::Sender<Item>,
    /// The lease, and the version of the item that is under it.
    held: Option<(Lease, Stamp)>,
    renewals: Option<Renewals>,
    last_refusal: Option<LookupError>,
}

impl Holder {
    fn new(link: Link, item: watch::Sender<Item>) -> Self {
        Self { link, item, held: None, renewals: None, last_refusal: None }
    }

    /// One call is in flight at a time, which keeps the versions in order. None is abandoned, so
    /// that the lease to cancel is always known.
    async fn run(mut self, leave: CancellationToken) {
        let mut updates = self.item.subscribe();
        let link = self.link.clone();
        while !leave.is_cancelled() {
            updates.mark_unchanged();
            let answer = redial_if_slow(&link, self.call()).await;
            let next_call = self.on_answer(answer);
            tokio::select! {
                () = sleep_until(next_call) => {}
                _ = updates.changed() => {}
                () = leave.cancelled() => {}
            }
        }
        if let Some((lease, _)) = self.held
            && let Err(error) = link.registrar.cancel(&[lease.id]).await
        {
            tracing::debug!("cannot cancel a lease at {link}: {error}");
        }
    }

    async fn call(&mut self) -> Result<(Lease, Stamp), LookupError> {
        let stamp = self.item.borrow().stamp;
        let Some((lease, _)) = self.held.filter(|(_, registered)| *registered == stamp) else {
            let item = self.item.borrow().clone();
            let stamp = item.stamp;
            return Ok((self.link.registrar.register(item, LEASE).await?, stamp));
        };
        let mut renewals = match self.renewals.take() {
            Some(renewals) => renewals,
            None => self.link.registrar.renewals().await?,
        };
        let lease = renewals.renew_one(lease.id, LEASE).await?;
        self.renewals = Some(renewals);
        Ok((lease, stamp))
    }

    /// Returns when to call next.
    fn on_answer(&mut self, answer: Result<(Lease, Stamp), LookupError>) -> Instant {
        let link = &self.link;
        match answer {
            Ok(held) => return self.held.insert(held).0.renew_at(),
            Err(LookupError::UnknownLease) if self.held.take().is_some() => return Instant::now(),
            Err(LookupError::Superseded(theirs)) => {
                self.item.send_if_modified(|item| outbid(&mut item.stamp, theirs));
            }
            Err(error @ LookupError::Transport(_)) => {
                tracing::debug!("{link}: {error}");
                link.suspect();
            }
            Err(refusal) => {
                if self.last_refusal.as_ref() != Some(&refusal) {
                    tracing::warn!("{link} will not list this service: {refusal}");
                }
                self.last_refusal = Some(refusal);
            }
        }
        Instant::now() + RETRY_DELAY
    }
}

/// The old connection may yet recover, so the call goes on until a new one replaces it.
async fn redial_if_slow<T>(link: &Link, call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    match timeout(ANSWER_TIMEOUT, &mut call).await {
        Ok(answer) => answer,
        Err(_) => {
            link.suspect();
            call.await
        }
    }
}

/// Raises `ours` above `theirs`, and returns whether that took a change.
fn outbid(ours: &mut Stamp, theirs: Stamp) -> bool {
    let bid = match theirs.incarnation == ours.incarnation {
        true => theirs.revised(),
        false => Stamp { incarnation: theirs.incarnation.saturating_add(1), revision: 0 },
    };
    let is_higher = bid > *ours;
    *ours = bid.max(*ours);
    is_higher
}
