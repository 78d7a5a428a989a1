use futures::{FutureExt, StreamExt};
use jinni_lookup::*;
use jinni_net::Role;
use jinni_proto::service::LOOKUP;

use crate::grid::*;

#[tokio::test]
async fn a_new_listener_first_hears_of_everything_known() {
    let (grid, lookup, registrar) = one_lookup().await;
    for cores in [1, 4, 8] {
        registrar.register(host(&[("cores", cores.into())]), LONG).await.unwrap();
    }
    let cache = LookupCache::start(&grid.discovery(&[&lookup.address]), filter("cores > 1"));
    until_it_has(&cache, 2).await;
    let mut events = cache.events();
    for item in cache.items() {
        assert_eq!(events.next().now_or_never(), Some(Some(CacheEvent::Added(item))));
    }
    assert_eq!(events.next().now_or_never(), None);
}

#[tokio::test]
async fn a_service_set_aside_goes_at_once_and_returns_while_it_is_registered() {
    let node = Grid::new().node(&[]);
    let cache = LookupCache::start(&node.discovery, Template::default());
    let mut events = cache.events();
    let added = soon(events.next()).await.unwrap();
    cache.set_aside(added.id());
    assert_eq!(cache.items(), []);
    assert_eq!(soon(events.next()).await, Some(CacheEvent::Removed(added.id())));
    assert_eq!(soon(events.next()).await, Some(added));
}

#[tokio::test]
async fn a_restart_of_the_only_lookup_goes_unnoticed() {
    let (grid, lookup, _) = one_lookup().await;
    let joined = JoinManager::start(&grid.discovery(&[&lookup.address]), host(&[])).unwrap();
    let cache = LookupCache::start(&grid.discovery(&[&lookup.address]), Template::default());
    let mut events = cache.events();
    soon(events.next()).await;
    let start = lookup.stop().await;
    let _lookup = start();
    joined.update(|item| item.attributes = set("load", 1).set).unwrap();
    assert_eq!(soon(events.next()).await, Some(CacheEvent::Changed(joined.item().into())));
}

#[tokio::test]
async fn a_node_that_stops_cleanly_is_removed_though_it_was_a_lookup() {
    let grid = Grid::new();
    let staying = grid.node(&[]);
    let Node { lookup, joined, .. } = grid.node(&[&staying.lookup.address]);
    let cache = LookupCache::start(&staying.discovery, Template::default());
    until_it_has(&cache, 2).await;
    joined.stop().await;
    drop(lookup);
    until_it_has(&cache, 1).await;
}

#[tokio::test]
async fn a_silent_node_is_removed_soon_after_its_lease_ends_elsewhere() {
    let (grid, witness, in_witness) = one_lookup().await;
    let silent = grid.lookup();
    let cable = Cable::to(&silent.address).await;
    let item = Item::new(silent.id().into(), vec![LOOKUP.into()]);
    grid.registrar(&silent, Role::Member).await.register(item.clone(), LONG).await.unwrap();
    let discovery = grid.discovery(&[&witness.address, &cable.address]);
    let cache = LookupCache::start(&discovery, Template::default());
    until_it_has(&cache, 1).await;
    while discovery.lookups().len() < 2 {
        LookupCache::start(&discovery, Template::default()).settled().await;
    }
    let mut events = cache.events().skip(1);

    cable.silence();
    in_witness.register(item.clone(), std::time::Duration::from_millis(1)).await.unwrap();
    let removal = tokio::time::timeout(LEASE, events.next()).await;
    assert_eq!(removal, Ok(Some(CacheEvent::Removed(item.id))));
}
