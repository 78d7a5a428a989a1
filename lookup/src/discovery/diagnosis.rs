//! Why no lookup has been reached, in words for the person who must put it right.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jinni_net::{DialError, Sighting};
use jinni_proto::GridId;

use super::roster::Target;
use crate::LookupError;

const MAX_SHOWN: usize = 3;
const MAX_KEPT: usize = 128;

/// Why one dial did not end in a working lookup.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{0}: {1}")]
    Call(String, LookupError),
}

impl Failure {
    fn is_refusal(&self) -> bool {
        matches!(self, Self::Call(_, LookupError::Refused(_)) | Self::Dial(DialError::Revoked(_)))
    }

    fn is_foreign(&self) -> bool {
        matches!(self, Self::Dial(DialError::ForeignGrid(_)))
    }
}

/// No lookup of the grid could be reached. It displays what was tried, and what to do next.
#[derive(Clone, Debug)]
pub struct NoLookup(Box<Evidence>);

#[derive(Clone, Debug)]
struct Evidence {
    grid: GridId,
    /// The seeds whose first dial has not ended.
    unanswered: BTreeSet<String>,
    failures: BTreeMap<Target, Failure>,
    is_refused: bool,
    /// `None` if mDNS is not in use.
    other_grids: Option<BTreeMap<GridId, String>>,
}

impl NoLookup {
    pub(super) fn new(grid: GridId, seeds: BTreeSet<String>, uses_mdns: bool) -> Self {
        let (failures, other_grids) = (BTreeMap::new(), uses_mdns.then(BTreeMap::new));
        Self(Box::new(Evidence {
            grid,
            unanswered: seeds,
            failures,
            is_refused: false,
            other_grids,
        }))
    }

    /// Whether a lookup gave an answer that waiting will not change.
    pub fn is_refusal(&self) -> bool {
        self.0.is_refused
    }

    /// What went wrong, without the advice.
    pub fn finding(&self) -> String {
        let Evidence { grid, unanswered, failures, other_grids, .. } = &*self.0;
        if let Some(refusal) = self.refusal() {
            return format!("grid {} refuses this machine: {refusal}", grid.short());
        }
        let mut failed: Vec<_> = failures.values().collect();
        failed.sort_by_key(|it| !it.is_foreign());
        let silent = unanswered.iter().map(|address| format!("no answer from {address}"));
        let mut causes: Vec<_> = failed.iter().map(ToString::to_string).chain(silent).collect();
        causes.dedup();
        if causes.len() > MAX_SHOWN {
            let rest = causes.drain(MAX_SHOWN..).count();
            causes.push(format!("{rest} more failed"));
        }
        let nearby = other_grids.iter().flatten();
        causes.extend(nearby.map(|(it, at)| format!("mDNS found grid {} at {at}", it.short())));
        match other_grids {
            Some(_) if causes.is_empty() => causes.push("mDNS found none".into()),
            None if causes.is_empty() => causes.push("no address is known".into()),
            _ => {}
        }
        format!("cannot reach a lookup of grid {} ({})", grid.short(), causes.join("; "))
    }

    /// What to do about it. `None` after a refusal, which says that itself.
    pub fn advice(&self) -> Option<String> {
        let Evidence { failures, other_grids, .. } = &*self.0;
        let sees_another = failures.values().any(Failure::is_foreign)
            || other_grids.as_ref().is_some_and(|grids| !grids.is_empty());
        let switch = match sees_another {
            true => "to use the other grid, run `jinni leave` and join with its token, or ",
            false => "",
        };
        let start = "start `jinni up` on one of this grid's machines, or give --lookup HOST:PORT \
                     once to any `jinni` command";
        self.refusal().is_none().then(|| format!("{switch}{start}"))
    }

    fn refusal(&self) -> Option<&Failure> {
        self.0.failures.values().find(|it| it.is_refusal())
    }

    /// Returns whether the failure deserves a warning: it matters, and is not the same as before.
    pub(super) fn on_failed(&mut self, target: &Target, why: Failure, is_explicit: bool) -> bool {
        let evidence = &mut *self.0;
        if let Target::Seed(address) = target {
            evidence.unanswered.remove(address);
        }
        // A hint that leads to another grid is merely stale.
        evidence.is_refused |= why.is_refusal() || is_explicit && why.is_foreign();
        let matters = is_explicit || why.is_refusal();
        let has_room = evidence.failures.len() < MAX_KEPT || evidence.failures.contains_key(target);
        (has_room || is_explicit)
            && evidence.failures.insert(target.clone(), why.clone()) != Some(why)
            && matters
    }

    pub(super) fn on_reached(&mut self, target: &Target) {
        if let Target::Seed(address) = target {
            self.0.unanswered.remove(address);
        }
        self.0.failures.remove(target);
        self.0.is_refused = false;
    }

    pub(super) fn on_other_grid(&mut self, Sighting { grid, addresses, .. }: Sighting) {
        if let Some(grids) = self.0.other_grids.as_mut().filter(|it| it.len() < MAX_SHOWN) {
            grids.extend(addresses.into_iter().next().map(|address| (grid, address)));
        }
    }
}

impl fmt::Display for NoLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.finding())?;
        self.advice().map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

impl std::error::Error for NoLookup {}
