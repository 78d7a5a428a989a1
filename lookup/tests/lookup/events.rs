use futures::future::try_join_all;
use jinni_lookup::*;

use crate::grid::*;

#[tokio::test]
async fn a_watch_tells_starting_changing_and_ceasing_to_match_from_leaving() {
    let (_, _lookup, registrar) = one_lookup().await;
    let mut watch = watching(&registrar, &filter("cores >= 4")).await;
    let item = host(&[("cores", 1.into())]);
    let lease = registrar.register(item.clone(), LONG).await.unwrap().id;
    let mut renewals = registrar.renewals().await.unwrap();
    for cores in [2, 4, 8, 2, 4] {
        registrar.modify(lease, set("cores", cores)).await.unwrap();
        renewals.renew(&[lease], LONG).await.unwrap();
    }
    registrar.cancel(&[lease]).await.unwrap();
    let with = |cores: i32, revision| Item {
        attributes: set("cores", cores).set,
        stamp: Stamp { incarnation: 0, revision },
        ..item.clone()
    };
    let expected = [
        Change::Added(with(4, 2)),
        Change::Changed(with(8, 3)),
        Change::Unmatched(item.id),
        Change::Added(with(4, 5)),
        Change::Left(item.id),
    ];
    assert_eq!(changes(&mut watch, 5).await, expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_edits_are_atomic_and_watched_in_order() {
    let (_, _lookup, registrar) = one_lookup().await;
    let lease = registrar.register(host(&[]), LONG).await.unwrap().id;
    let mut watch = watching(&registrar, &Template::default()).await;
    let edits = (0..50).map(|at| registrar.modify(lease, set(&format!("a{at}"), 1)));
    try_join_all(edits).await.unwrap();
    for (count, change) in (1..).zip(changes(&mut watch, 50).await) {
        let Change::Changed(item) = change else { panic!("{change:?}") };
        assert_eq!((item.stamp.revision, item.attributes.len() as u64), (count, count));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_watch_opened_amid_changes_sees_each_item_exactly_once() {
    let (_, _lookup, registrar) = one_lookup().await;
    let register = || try_join_all((0..50).map(|_| registrar.register(host(&[]), LONG)));
    let all = Template::default();
    let (_, mut watch, _) =
        tokio::try_join!(register(), registrar.watch(&all), register()).unwrap();
    let Ok(WatchEvent::Snapshot { mut items, .. }) = watch.next().await else { panic!() };
    for change in changes(&mut watch, 100 - items.len()).await {
        let Change::Added(item) = change else { panic!("{change:?}") };
        items.push(item);
    }
    let ids: std::collections::HashSet<_> = items.iter().map(|item| item.id).collect();
    assert_eq!((items.len(), ids.len()), (100, 100));
}
