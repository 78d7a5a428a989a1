use std::collections::HashMap;

use jinni_net::Role;
use jinni_proto::{ServiceId, UserId};
use proptest::prelude::*;

use super::{follower::News, registry::After, *};
use crate::samples::{item, ms, node, seeded, service};

fn member(number: u8) -> Peer {
    Peer { node: node(number), user: UserId::random(), role: Role::Member }
}

#[test]
fn a_lease_is_dead_at_its_deadline_with_no_sweep() {
    let (registry, owner, start) = (Registry::default(), member(100), Instant::now());
    let lease = registry.register(owner, item(1, 1, 0), ms(100), start).unwrap();
    assert_eq!(registry.items(None, start + ms(99)).len(), 1);
    let deadline = start + ms(100);
    assert!(registry.items(None, deadline).is_empty());
    assert_eq!(registry.renew(owner, lease, ms(100), deadline), Err(LeaseError::Unknown));
    assert_eq!(registry.cancel(owner, lease, deadline), Err(LeaseError::Unknown));
    let modified = registry.modify(owner, lease, Edit::default(), deadline);
    assert_eq!(modified, Err(LeaseError::Unknown.into()));
    assert!(registry.register(member(101), item(1, 0, 0), ms(100), deadline).is_ok());
}

#[test]
fn a_renewal_counts_from_now_and_not_from_the_old_deadline() {
    let (registry, owner, start) = (Registry::default(), member(100), Instant::now());
    let lease = registry.register(owner, item(1, 1, 0), ms(1000), start).unwrap();
    registry.renew(owner, lease, ms(50), start + ms(10)).unwrap();
    assert_eq!(registry.sweep(start + ms(10)), Some(start + ms(60)));
    assert_eq!(registry.sweep(start + ms(60)), None);
}

#[test]
fn a_node_can_always_claim_its_own_id() {
    let (registry, now) = (Registry::default(), Instant::now());
    registry.register(member(2), item(1, 1, 0), ms(100), now).unwrap();
    registry.register(member(1), item(1, 1, 0), ms(100), now).unwrap();
    let refusal = registry.register(member(2), item(1, 1, 0), ms(100), now);
    assert_eq!(refusal, Err(Refusal::NotOwner(service(1))));
}

#[test]
fn a_full_lookup_refuses_newcomers_and_still_serves_the_rest() {
    let (registry, owner, now) = (Registry::default(), member(100), Instant::now());
    let large = |id| Item { id, types: vec!["x".repeat(1 << 20)], ..item(0, 1, 0) };
    let register = |id| registry.register(owner, large(id), ms(100), now);
    let first = register(service(1)).unwrap();
    let room = (0..).take_while(|_| register(ServiceId::random()).is_ok()).count();
    assert_eq!(room, (limits::REGISTERED_BYTES >> 20) - 2);
    assert_eq!(registry.renew(owner, first, ms(100), now), Ok(()));
    registry.cancel(owner, register(service(1)).unwrap(), now).unwrap();
    assert!(register(service(2)).is_ok());

    let watches = (0..).take_while(|_| registry.open_watch(owner, ms(100), now).is_ok()).count();
    assert_eq!(watches, limits::WATCHES);
    registry.sweep(now + ms(100));
    assert!(registry.open_watch(owner, ms(100), now + ms(100)).is_ok());
}

#[tokio::test]
async fn a_watcher_that_falls_behind_gets_a_snapshot_and_slows_nothing() {
    let (registry, owner) = (Arc::new(Registry::default()), member(100));
    let long = limits::LONGEST_LEASE;
    let mut follower = Follower::open(registry.clone(), owner, Template::default(), long).unwrap();
    assert!(matches!(follower.read().await, News::Snapshot(records) if records.is_empty()));
    let last = 2 * limits::WATCH_BACKLOG as u64;
    for revision in 0..=last {
        registry.register(owner, item(1, 1, revision), long, Instant::now()).unwrap();
    }
    follower.wait().await;
    let News::Snapshot(records) = follower.read().await else { panic!("changes were skipped") };
    assert_eq!(records.iter().map(|it| &it.item).collect::<Vec<_>>(), [&item(1, 1, last)]);
}

#[test]
fn a_snapshot_has_one_place_among_concurrent_changes() {
    let (registry, owner, now) = (Registry::default(), member(100), Instant::now());
    let register = |revision| registry.register(owner, item(1, 1, revision), ms(100), now).unwrap();
    register(0);
    let views = std::thread::scope(|scope| {
        scope.spawn(|| (1..500).map(register).last());
        (0..500).map(|_| registry.snapshot(now)).collect::<Vec<_>>()
    });
    register(500);
    for (records, mut transitions) in views {
        assert_eq!(transitions.try_recv().unwrap().before.unwrap().item, records[0].item);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_table_and_its_transitions_agree_with_a_simple_model(
        steps in prop::collection::vec((0..5u8, 0..3u8, 1..40u64), 0..60),
    ) {
        let (registry, owner, mut now) = (Registry::default(), member(100), Instant::now());
        let (_, mut transitions) = registry.snapshot(now);
        let mut model = HashMap::<u8, (LeaseId, Instant)>::new();
        let mut watched = HashMap::new();
        for (revision, (action, number, millis)) in steps.into_iter().enumerate() {
            let duration = ms(millis);
            match (action, model.get_mut(&number)) {
                (0, _) => {
                    let item = item(number, 1, revision as u64);
                    let lease = registry.register(owner, item, duration, now).unwrap();
                    model.insert(number, (lease, now + duration));
                }
                (1 | 2, Some((lease, deadline))) => {
                    let (outcome, left) = match action {
                        1 => (registry.renew(owner, *lease, duration, now), duration),
                        _ => (registry.cancel(owner, *lease, now), Duration::ZERO),
                    };
                    assert_eq!(outcome.is_ok(), now < *deadline);
                    *deadline = outcome.map_or(*deadline, |()| now + left);
                }
                (3, _) => drop(registry.sweep(now)),
                _ => now += duration,
            }
            let live = model.values().filter(|(_, deadline)| now < *deadline);
            assert_eq!(registry.items(None, now).len(), live.count());
        }
        let (records, _) = registry.snapshot(now);
        while let Ok(transition) = transitions.try_recv() {
            let before = transition.before.map(|it| it.item.clone());
            let known = match transition.after {
                After::Listed(after) => watched.insert(after.item.id, after.item.clone()),
                _ => watched.remove(&before.as_ref().unwrap().id),
            };
            assert_eq!(known, before);
        }
        assert_eq!(watched, records.iter().map(|it| (it.item.id, it.item.clone())).collect());
    }
}
