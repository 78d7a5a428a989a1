use std::collections::BTreeMap;

use proptest::prelude::*;

use super::{CacheEvent::*, *};
use crate::{
    Change, LEASE, WatchEvent,
    samples::{item, ms, node, seeded, service},
};

/// A tracker and its clock. Each step returns the events that it caused.
struct Bench {
    tracker: Tracker,
    now: Instant,
}

impl Bench {
    /// Each of `lookups` holds `items`.
    fn new(lookups: &[u8], items: &[Item]) -> Self {
        let mut bench = Self { tracker: Tracker::default(), now: Instant::now() };
        lookups.iter().for_each(|lookup| drop(bench.snapshot(*lookup, 1, items)));
        bench
    }

    fn step(&mut self, step: impl FnOnce(&mut Tracker, Instant)) -> Vec<CacheEvent> {
        step(&mut self.tracker, self.now);
        self.tracker.take_events()
    }

    fn snapshot(&mut self, lookup: u8, epoch: u64, items: &[Item]) -> Vec<CacheEvent> {
        let snapshot = WatchEvent::Snapshot { epoch, items: items.to_vec() };
        self.step(|it, now| it.on_event(node(lookup), snapshot, now))
    }

    fn hear(&mut self, lookup: u8, change: Change) -> Vec<CacheEvent> {
        self.step(|it, now| it.on_event(node(lookup), WatchEvent::Changes(vec![change]), now))
    }

    fn lose(&mut self, lookup: u8) -> Vec<CacheEvent> {
        self.step(|it, now| it.on_lost(node(lookup), now))
    }

    fn set_aside(&mut self, number: u8) -> Vec<CacheEvent> {
        self.step(|it, now| it.set_aside(service(number), now))
    }

    fn wait(&mut self, duration: std::time::Duration) -> Vec<CacheEvent> {
        self.now += duration;
        self.step(Tracker::on_time)
    }
}

#[test]
fn an_item_is_added_once_and_removed_when_the_last_lookup_drops_it() {
    let mut bench = Bench::new(&[1, 2], &[]);
    assert_eq!(bench.hear(1, Change::Added(item(9, 1, 0))), [Added(item(9, 1, 0).into())]);
    assert_eq!(bench.hear(2, Change::Added(item(9, 1, 0))), []);
    assert_eq!(bench.hear(1, Change::Left(service(9))), []);
    assert_eq!(bench.hear(2, Change::Expired(service(9))), [Removed(service(9))]);
}

#[test]
fn the_newest_stamp_is_kept_whichever_lookup_spoke_last() {
    let mut bench = Bench::new(&[1, 2], &[item(9, 1, 0)]);
    assert_eq!(bench.hear(1, Change::Changed(item(9, 1, 2))), [Changed(item(9, 1, 2).into())]);
    assert_eq!(bench.hear(2, Change::Changed(item(9, 1, 1))), []);
    assert_eq!(bench.lose(1), []);
    assert!(bench.tracker.items().eq([item(9, 1, 2).into()]));
}

#[test]
fn only_a_real_difference_is_a_change() {
    let mut bench = Bench::new(&[1], &[item(9, 1, 0)]);
    let restamped = Item { stamp: item(9, 1, 5).stamp, ..item(9, 1, 0) };
    assert_eq!(bench.hear(1, Change::Changed(restamped)), []);
    assert_eq!(bench.hear(1, Change::Changed(item(9, 2, 0))), [Changed(item(9, 2, 0).into())]);
}

#[test]
fn a_lower_incarnation_wins_once_no_lookup_holds_the_higher() {
    let mut bench = Bench::new(&[1, 2], &[]);
    bench.hear(1, Change::Added(item(9, 50, 0)));
    assert_eq!(bench.hear(2, Change::Added(item(9, 7, 0))), []);
    assert_eq!(bench.hear(1, Change::Expired(service(9))), [Changed(item(9, 7, 0).into())]);
}

#[test]
fn items_outlive_every_lookup_and_have_a_lease_to_turn_up_in_the_next() {
    let mut bench = Bench::new(&[1, 2], &[item(8, 1, 0), item(9, 1, 0)]);
    assert_eq!([bench.lose(1), bench.lose(2), bench.wait(10 * LEASE)].concat(), []);
    assert_eq!([bench.snapshot(1, 2, &[]), bench.wait(LEASE - ms(1))].concat(), []);
    assert_eq!(bench.hear(1, Change::Added(item(8, 1, 0))), []);
    assert_eq!(bench.wait(ms(1)), [Removed(service(9))]);
}

#[test]
fn a_snapshot_drops_what_it_lacks_unless_the_lookup_restarted() {
    let mut bench = Bench::new(&[1], &[item(8, 1, 0), item(9, 1, 0)]);
    assert_eq!(bench.snapshot(1, 1, &[item(9, 1, 0)]), [Removed(service(8))]);
    assert_eq!(bench.snapshot(1, 2, &[]), []);
    assert_eq!(bench.wait(LEASE), [Removed(service(9))]);
}

#[test]
fn a_lost_lookup_does_not_keep_its_own_item_listed() {
    let mut bench = Bench::new(&[1, 2], &[item(1, 1, 0), item(9, 1, 0)]);
    assert_eq!(bench.hear(2, Change::Expired(service(1))), []);
    assert_eq!(bench.lose(1), [Removed(service(1))]);
}

#[test]
fn an_item_that_expired_elsewhere_goes_with_the_lookup_that_failed_beside_it() {
    let mut bench = Bench::new(&[1, 2], &[item(8, 1, 0), item(9, 1, 0)]);
    assert_eq!(bench.hear(2, Change::Left(service(8))), []);
    assert_eq!(bench.hear(2, Change::Expired(service(9))), []);
    assert_eq!(bench.lose(1), [Removed(service(9))]);
}

#[test]
fn a_service_set_aside_comes_back_after_a_capped_back_off() {
    let mut bench = Bench::new(&[1], &[item(9, 1, 0)]);
    for delay in [250, 500, 1000, 2000, 4000, 4000] {
        assert_eq!([bench.set_aside(9), bench.set_aside(9)].concat(), [Removed(service(9))]);
        assert_eq!(bench.tracker.items().count(), 0);
        assert_eq!(bench.wait(ms(delay - 1)), []);
        assert_eq!(bench.wait(ms(1)), [Added(item(9, 1, 0).into())]);
    }
    bench.set_aside(9);
    assert_eq!([bench.hear(1, Change::Left(service(9))), bench.wait(LEASE)].concat(), []);
}

#[test]
fn a_service_set_aside_comes_back_at_once_if_it_restarts_or_moves() {
    let moved = Item { addresses: vec!["192.0.2.1:1".into()], ..item(9, 1, 2) };
    for fresh in [item(9, 2, 0), moved] {
        let mut bench = Bench::new(&[1], &[item(9, 1, 0)]);
        bench.set_aside(9);
        assert_eq!(bench.hear(1, Change::Changed(item(9, 1, 1))), []);
        assert_eq!(bench.hear(1, Change::Changed(fresh.clone())), [Added(fresh.into())]);
        assert_eq!(bench.wait(LEASE), []);
    }
}

fn believe(known: &mut BTreeMap<ServiceId, Arc<Item>>, event: CacheEvent) {
    match event {
        Added(item) => assert!(known.insert(item.id, item).is_none()),
        Changed(item) => assert!(known.insert(item.id, item).is_some()),
        Removed(id) => assert!(known.remove(&id).is_some()),
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_listener_of_any_speed_ends_with_what_the_cache_has(
        steps in prop::collection::vec((0..8u8, 0..3u8, 0..4u8, 0..3u64, 0..3u64), 0..80),
    ) {
        let mut bench = Bench::new(&[], &[]);
        let mut is_watched = [false; 3];
        let mut backlog = Backlog::default();
        let (mut prompt, mut slow) = (BTreeMap::new(), BTreeMap::new());
        for (action, lookup, number, incarnation, revision) in steps {
            let item = item(number, incarnation, revision);
            let was_watched = std::mem::replace(&mut is_watched[usize::from(lookup)], action != 0);
            let events = match action {
                0 => bench.lose(lookup),
                _ if action == 1 || !was_watched => bench.snapshot(lookup, revision, &[item]),
                2 | 3 => bench.hear(lookup, Change::Added(item)),
                4 => bench.hear(lookup, Change::Left(item.id)),
                5 => bench.set_aside(number),
                6 => bench.wait(ms(2000 * revision)),
                _ => {
                    backlog.pop().into_iter().for_each(|event| believe(&mut slow, event));
                    Vec::new()
                }
            };
            for event in events {
                believe(&mut prompt, event.clone());
                backlog.push(event);
            }
            assert!(bench.tracker.items().eq(prompt.values().cloned()));
        }
        let unread: Vec<_> = std::iter::from_fn(|| backlog.pop()).collect();
        assert!(unread.len() <= 2 * 4);
        unread.into_iter().for_each(|event| believe(&mut slow, event));
        assert_eq!(slow, prompt);
    }
}
