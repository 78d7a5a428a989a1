//! What each job that a user started has of the grid, however deep its tasks nest, and each user.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use jinni_proto::{
    JobId, UserId,
    v1::{Start, job_summary::State},
};
use rustc_hash::FxHashMap;

use super::history::{History, shorten};

/// A client chooses its job's id, and so cannot be trusted to keep off another user's.
pub(super) type Root = (UserId, JobId);

const ENDED_JOBS: usize = 100;
/// Up to this many more stay a while, so that whoever waits for one of them sees how it ended.
const JUST_ENDED_JOBS: usize = 900;
const JUST_ENDED: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Accounts {
    all: FxHashMap<Root, Account>,
    /// Those with no stream or lane, the oldest first, and since when.
    ended: VecDeque<(Root, Instant)>,
    /// The sum over each user's jobs.
    users: FxHashMap<UserId, Share>,
    /// The tasks answered and the time taken by each user's jobs that are forgotten.
    pub forgotten: FxHashMap<UserId, (u64, Duration)>,
    turns_taken: u64,
}

/// What a job or a user has of the hosts. The least is served first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share {
    /// The work that hosts hold for it.
    pub backlog: Duration,
    /// `turns_taken` when it was last served.
    last_turn: u64,
}

pub(super) struct Account {
    /// Empty if its client is on another broker, and only its tasks have come here.
    pub name: String,
    pub origin: String,
    pub epoch: u64,
    pub started: Instant,
    pub ended: Option<(State, Instant)>,
    share: Share,
    pub history: History,
    /// Why somebody has cancelled it, if anybody has.
    pub cancellation: Option<String>,
    /// How many tasks its client has yet to run straight on hosts.
    pub bypassing: u64,
    /// How many streams and lanes it has.
    parts: usize,
}

impl Accounts {
    pub fn get(&self, root: Root) -> Option<&Account> {
        self.all.get(&root)
    }

    pub fn get_mut(&mut self, root: Root) -> Option<&mut Account> {
        self.all.get_mut(&root)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Root, &Account)> {
        self.all.iter().map(|(root, account)| (*root, account))
    }

    /// The user's share, and then the job's.
    pub fn shares(&self, root: Root) -> Option<[Share; 2]> {
        Some([*self.users.get(&root.0)?, self.all.get(&root)?.share])
    }

    pub fn shares_mut(&mut self, root: Root) -> Option<[&mut Share; 2]> {
        Some([self.users.get_mut(&root.0)?, &mut self.all.get_mut(&root)?.share])
    }

    pub fn note_turn(&mut self, root: Root) {
        self.turns_taken += 1;
        let turn = self.turns_taken;
        self.shares_mut(root).into_iter().flatten().for_each(|share| share.last_turn = turn);
    }

    /// A stream or a lane of this job has opened.
    pub fn enter(&mut self, root: Root, now: Instant) -> &mut Account {
        self.users.entry(root.0).or_default();
        let account = self.all.entry(root).or_insert_with(|| {
            let (name, origin, epoch, share, history, parts) = Default::default();
            Account {
                name,
                origin,
                epoch,
                started: now,
                ended: None,
                bypassing: 0,
                cancellation: None,
                share,
                history,
                parts,
            }
        });
        if account.parts == 0 {
            self.ended.retain(|(other, _)| *other != root);
        }
        account.parts += 1;
        account
    }

    /// One has closed. The client's own stream says how the job ended.
    pub fn leave(&mut self, root: Root, state: Option<State>, now: Instant) {
        let Some(account) = self.all.get_mut(&root) else { return };
        account.parts -= 1;
        account.bypassing *= u64::from(state.is_none());
        account.ended = state.map(|state| (state, now)).or(account.ended);
        if account.parts == 0 {
            self.ended.push_back((root, now));
        }
        self.expire(now);
    }

    /// Forgets the oldest of the jobs that have ended.
    pub fn expire(&mut self, now: Instant) {
        while let Some(excess @ 1..) = self.ended.len().checked_sub(ENDED_JOBS)
            && let Some((root, _)) = self
                .ended
                .pop_front_if(|(_, since)| excess > JUST_ENDED_JOBS || now - *since >= JUST_ENDED)
            && let Some(Account { history, .. }) = self.all.remove(&root)
        {
            let (answered, busy) = self.forgotten.entry(root.0).or_default();
            *answered += history.succeeded + history.failed;
            *busy = busy.saturating_add(history.busy);
        }
    }
}

impl Account {
    pub fn describe(&mut self, start: &Start) {
        (self.name, self.origin) = (shorten(&start.name), shorten(&start.origin));
        (self.epoch, self.ended) = (start.epoch, None);
    }
}
