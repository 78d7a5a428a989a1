use jinni_lookup::*;
use jinni_net::{Home, Identity, Role};
use jinni_proto::ServiceId;

use crate::grid::*;

#[tokio::test]
async fn a_service_has_one_id_across_restarts_and_in_every_lookup() {
    let (grid, folder) = (Grid::new(), tempfile::tempdir().unwrap());
    let (credential, lookups) = (grid.credential(Role::Member), [grid.lookup(), grid.lookup()]);
    let mut ids = Vec::new();
    for _ in 0..2 {
        let seat = Home::at(folder.path()).seat("compute").unwrap();
        let identity = Identity::new(&credential, &seat.key).unwrap();
        let item = Item::new(identity.peer().node.into(), vec![HOST.into()]);
        let discovery = discover(identity, &[&lookups[0].address, &lookups[1].address]);
        let joined = JoinManager::start(&discovery, item).unwrap();
        for lookup in &lookups {
            let registrar = grid.registrar(lookup, Role::Member).await;
            ids.push(listed(&registrar, Template::default()).await.id);
        }
        joined.stop().await;
    }
    assert_eq!(ids, [ids[0]; 4]);
}

#[tokio::test]
async fn a_restart_wins_over_the_old_copy_though_the_clock_went_back() {
    let (grid, lookup, registrar) = one_lookup().await;
    let discovery = grid.discovery(&[&lookup.address]);
    discovery.first_lookup(PATIENCE).await.unwrap();
    let old = Item { stamp: Stamp { incarnation: u64::MAX / 2, revision: 9 }, ..host(&[]) };
    discovery.lookups()[&lookup.id()].register(old.clone(), LONG).await.unwrap();
    let _joined =
        JoinManager::start(&discovery, Item { id: old.id, ..host(&[("new", true.into())]) });
    assert!(listed(&registrar, filter("new")).await.stamp.incarnation > old.stamp.incarnation);
}

#[tokio::test]
async fn lookups_do_not_replicate_and_a_service_joins_those_that_come_later() {
    let grid = Grid::new();
    let first = grid.node(&[]);
    let in_first = grid.registrar(&first.lookup, Role::Member).await;
    in_first.register(host(&[("once", true.into())]), LONG).await.unwrap();
    let discovery = grid.discovery(&[&first.lookup.address]);
    let joined = JoinManager::start(&discovery, host(&[("joined", true.into())])).unwrap();
    listed(&in_first, filter("joined")).await;

    let later = grid.node(&[&first.lookup.address]);
    let in_later = grid.registrar(&later.lookup, Role::Member).await;
    assert_eq!(listed(&in_later, filter("joined")).await, joined.item());
    assert!(everything(&in_later).await.iter().all(|it| !it.attributes.contains_key("once")));
}

#[tokio::test]
async fn updates_apply_at_once_and_arrive_in_order_and_a_stop_cancels() {
    let (grid, lookup, registrar) = one_lookup().await;
    let joined = JoinManager::start(&grid.discovery(&[&lookup.address]), host(&[])).unwrap();
    let mut last = listed(&registrar, Template::default()).await;
    let mut watch = watching(&registrar, &Template::default()).await;
    for load in 1..=20 {
        for _ in 0..2 {
            joined.update(|item| item.attributes = set("load", load).set).unwrap();
        }
        assert_eq!(joined.item().stamp.revision, load as u64);
        tokio::task::yield_now().await;
    }
    assert!(joined.update(|item| item.addresses.push("nowhere".into())).is_err());
    assert_eq!(joined.update(|item| item.id = ServiceId::random()), Err(ItemError::IdChanged));
    while last != joined.item() {
        for change in changes(&mut watch, 1).await {
            let Change::Changed(item) = change else { panic!("{change:?}") };
            assert!(item.stamp > last.stamp);
            last = item;
        }
    }
    joined.stop().await;
    assert_eq!(changes(&mut watch, 1).await, [Change::Left(last.id)]);
}

#[tokio::test]
async fn a_holder_registers_again_after_an_unknown_lease() {
    let (grid, lookup, _) = one_lookup().await;
    let admin = grid.registrar(&lookup, Role::Admin).await;
    let joined = JoinManager::start(&grid.discovery(&[&lookup.address]), host(&[])).unwrap();
    let item = listed(&admin, Template::default()).await;
    let lease = admin.register(item, LONG).await.unwrap().id;
    admin.cancel(&[lease]).await.unwrap();
    assert_eq!(listed(&admin, Template::default()).await, joined.item());
}

#[tokio::test]
async fn a_call_that_gets_no_answer_leads_to_a_new_connection() {
    let (grid, lookup, registrar) = one_lookup().await;
    let cable = Cable::to(&lookup.address).await;
    let joined = JoinManager::start(&grid.discovery(&[&cable.address]), host(&[])).unwrap();
    let item = listed(&registrar, Template::default()).await;
    let mut watch = watching(&registrar, &Template::default()).await;
    cable.silence();
    joined.update(|item| item.attributes = set("heard", true).set).unwrap();
    assert_eq!(changes(&mut watch, 1).await, [Change::Changed(joined.item())], "{item:?} expired");
}
