//! One party's state, which its program's threads share with its links.

use std::{pin::pin, sync::Arc};

use jinni_net::{Dialer, Identity};
use jinni_proto::v1::HostRef;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{runtime::Handle, sync::Notify};

use super::{GroupError, Party, freight::Freight, inbox::Inbox, outlet::Outlet};

pub(super) struct Exchange {
    pub me: Party,
    /// By rank.
    pub hosts: Vec<HostRef>,
    pub key: Identity,
    pub dialer: Dialer,
    /// Where the links run.
    pub runtime: Handle,
    pub freight: Freight,
    state: Mutex<State>,
    changed: Arc<Notify>,
}

pub(super) struct State {
    pub inbox: Inbox,
    /// The one link that carries this party's values to each other, so that they stay in order.
    pub routes: FxHashMap<Party, Arc<Outlet>>,
    /// Every link. Two members that dial each other at once have two between them.
    pub links: Vec<Arc<Outlet>>,
}

impl Exchange {
    pub fn new(
        me: Party,
        hosts: Vec<HostRef>,
        key: Identity,
        dialer: Dialer,
        runtime: Handle,
        freight: Freight,
    ) -> Arc<Self> {
        let inbox = Inbox::new(me, hosts.len());
        let state = Mutex::new(State { inbox, routes: FxHashMap::default(), links: Vec::new() });
        Arc::new(Self { me, hosts, key, dialer, runtime, freight, state, changed: Arc::default() })
    }

    /// Changes the state, and wakes whatever waits on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `test` has an answer.
    pub async fn until<T>(&self, mut test: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(answer) = test(&mut self.state.lock()) {
                return answer;
            }
            changed.await;
        }
    }

    /// [`Self::until`], for the program's own calls. No sender is held back while they wait.
    pub async fn wait<T>(&self, mut test: impl FnMut(&mut State) -> Option<T>) -> T {
        struct Waiter<'a>(&'a Exchange);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.state.lock().inbox.waiters -= 1;
            }
        }

        // The test may take values, which makes room.
        if let Some(answer) = self.update(&mut test) {
            return answer;
        }
        self.update(|state| state.inbox.waiters += 1);
        let _waiter = Waiter(self);
        self.until(test).await
    }

    /// The outlet of a new link to `party`.
    pub fn add_link(&self, state: &mut State, party: Party) -> Arc<Outlet> {
        let outlet = Outlet::new(self.changed.clone());
        state.routes.entry(party).or_insert_with(|| outlet.clone());
        state.links.push(outlet.clone());
        outlet
    }

    pub fn lost(&self, party: Party, cause: &str) -> GroupError {
        let host = match party {
            Party::Rank(rank) => self.hosts.get(rank),
            Party::Owner => None,
        };
        let reason = host.map_or(cause.into(), |host| format!("on {}, {cause}", host.name));
        GroupError::Lost { party, reason }
    }
}
