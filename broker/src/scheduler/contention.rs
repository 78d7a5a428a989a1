//! Children that need a resource which only waiting parents hold.
//!
//! That passes if one of those parents can end without it. If each of them waits for such a child,
//! none can, and one lane of children must fail so that the others go on.

use jinni_proto::v1::Policy;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{LaneKey, Scheduler, host::Host, lane::Lane};

/// A host's id as it is on the wire, and a resource that is reserved there.
type Reserved<'a> = (&'a [u8], &'a str);

impl Scheduler {
    /// Whether the lane's tasks need a resource that, on every host, only waiting parents hold.
    pub(super) fn is_contended(&self, lane: &Lane) -> bool {
        self.is_shut_out(lane, |_, _, _| true)
    }

    /// The youngest of the lanes that can start only after one of themselves has.
    pub(super) fn deadlock_victim(&self) -> Option<LaneKey> {
        let contended = self.turns.iter().filter(|key| self.is_contended(&self.lanes[key]));
        let mut stuck: FxHashSet<_> = contended.collect();
        while !stuck.is_empty() {
            let (parents, before) = (self.parents_waiting_for(&stuck), stuck.len());
            let are_all_stuck = |host: &Host, name: &str, holders| {
                parents.get(&(&*host.item.id.to_wire(), name)).is_some_and(|it| *it >= holders)
            };
            stuck.retain(|key| self.is_shut_out(&self.lanes[key], are_all_stuck));
            if stuck.len() == before {
                break;
            }
        }
        stuck.into_iter().max_by_key(|key| key.0)
    }

    /// Whether each host lacks a resource whose holders all wait, and `will_last`, given their number.
    fn is_shut_out(&self, lane: &Lane, will_last: impl Fn(&Host, &str, usize) -> bool) -> bool {
        let is_tied_up = |id| {
            let host: &Host = &self.hosts[id];
            lane.policy.resources.iter().any(|(name, needed)| {
                let holders = || {
                    let all = host.holdings().map(|(_, holding)| holding);
                    all.filter(|holding| holding.policy.resources.contains_key(name))
                };
                lane.policy.is_held_above(name)
                    && host.unreserved(name) < *needed
                    && holders().all(|holding| holding.unsuspended() == 0)
                    && will_last(host, name, holders().map(|holding| holding.len()).sum())
            })
        };
        !lane.eligible.is_empty() && lane.eligible.iter().all(is_tied_up)
    }

    /// How many holders of each resource are ancestors of the `stuck` lanes.
    ///
    /// Each parent's children are a job of their own, so jobs are counted. One holder may be above
    /// several, so none counts while a holder of the same has a descendant that is getting on.
    fn parents_waiting_for(&self, stuck: &FxHashSet<LaneKey>) -> FxHashMap<Reserved<'_>, usize> {
        let (mut parents, mut jobs) = (FxHashMap::default(), FxHashSet::default());
        for lane in stuck.iter().map(|key| &self.lanes[key]).filter(|it| jobs.insert(it.job)) {
            reserved_above(&lane.policy).for_each(|it| *parents.entry(it).or_default() += 1);
        }
        for (key, lane) in self.lanes.iter().filter(|(key, _)| !stuck.contains(key)) {
            let mut holdings =
                lane.holders.iter().filter_map(|id| self.hosts.get(*id)?.holding(*key));
            if !lane.queue.is_empty() || holdings.any(|holding| holding.unsuspended() > 0) {
                reserved_above(&lane.policy).for_each(|it| _ = parents.remove(&it));
            }
        }
        parents
    }
}

fn reserved_above(policy: &Policy) -> impl Iterator<Item = Reserved<'_>> {
    let ancestors = policy.ancestors.iter();
    ancestors.flat_map(|it| it.resources.keys().map(|name| (&*it.host, name.as_str())))
}

/// What the victim's client is told.
pub(super) fn verdict(Lane { policy, .. }: &Lane) -> String {
    let held = policy.resources.keys().filter(|name| policy.is_held_above(name));
    format!(
        "the {} that the task needs is held by parents whose children all need more; reserve it \
         for the children alone",
        Vec::from_iter(held.map(String::as_str)).join(" or ")
    )
}
