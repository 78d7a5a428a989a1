use std::time::Duration;

use jinni_lookup::*;
use jinni_net::Role;
use jinni_proto::{Value, limits::MESSAGE_BYTES, v1, v1::lookup_client::LookupClient};

use crate::grid::*;

#[tokio::test]
async fn an_item_comes_back_as_it_was_registered() {
    let (_, _lookup, registrar) = one_lookup().await;
    let list = vec!["a".to_owned(), String::new()];
    let mut item = host(&[("a", true.into()), ("b", (-8).into()), ("c", 0.5.into())]);
    item.attributes.extend([("d".into(), "Büro".into()), ("e".into(), list.into())]);
    item.addresses = vec!["[fe80::1]:4160".into(), "lab.example:1".into()];
    item.stamp = Stamp { incarnation: 7, revision: 3 };
    registrar.register(item.clone(), LONG).await.unwrap();
    assert_eq!(everything(&registrar).await, [item]);
}

#[tokio::test]
async fn registering_again_replaces_the_item_and_ends_the_earlier_lease() {
    let (_, _lookup, registrar) = one_lookup().await;
    let first = host(&[("cores", 2.into())]);
    let second = Item { id: first.id, ..host(&[("cores", 4.into())]) };
    let mut leases = Vec::new();
    for item in [&first, &first, &second] {
        leases.push(registrar.register(item.clone(), LONG).await.unwrap().id);
    }
    assert_eq!(everything(&registrar).await, [second]);
    let unknown = Err(LeaseError::Unknown);
    assert_eq!(registrar.cancel(&leases).await.unwrap(), [unknown, unknown, Ok(())]);
}

#[tokio::test]
async fn a_late_copy_does_not_replace_a_newer_one() {
    let (_, _lookup, registrar) = one_lookup().await;
    let (late, stamp) = (host(&[]), Stamp { incarnation: 0, revision: 1 });
    registrar.register(Item { stamp, ..late.clone() }, LONG).await.unwrap();
    assert_eq!(registrar.register(late, LONG).await, Err(LookupError::Superseded(stamp)));
}

#[tokio::test]
async fn only_the_owner_or_the_admin_may_replace_change_or_cancel() {
    let (grid, lookup, owner) = one_lookup().await;
    let other = grid.registrar(&lookup, Role::Member).await;
    let admin = grid.registrar(&lookup, Role::Admin).await;
    let item = host(&[]);
    let lease = owner.register(item.clone(), LONG).await.unwrap().id;
    assert!(matches!(other.register(item.clone(), LONG).await, Err(LookupError::Refused(_))));
    assert!(matches!(other.modify(lease, set("a", 1)).await, Err(LookupError::Refused(_))));
    assert_eq!(other.cancel(&[lease]).await.unwrap(), [Err(LeaseError::Refused)]);

    admin.register(item.clone(), LONG).await.unwrap();
    let lease = owner.register(item, LONG).await.unwrap().id;
    admin.modify(lease, set("a", 1)).await.unwrap();
    assert_eq!(admin.cancel(&[lease]).await.unwrap(), [Ok(())]);
}

#[tokio::test]
async fn a_template_matches_on_id_types_attributes_and_filter_together() {
    let (_, _lookup, registrar) = one_lookup().await;
    let small = host(&[("os", "linux".into()), ("cores", 2.into())]);
    let mut large = host(&[("os", "linux".into()), ("cores", 64.into())]);
    large.types.push("Broker".into());
    for item in [small.clone(), large, host(&[("os", "macos".into())])] {
        registrar.register(item, LONG).await.unwrap();
    }
    let linux = Template { attributes: set("os", "linux").set, ..Template::default() };
    for (template, total) in [
        (Template::default(), 3),
        (Template { id: Some(small.id), ..Template::default() }, 1),
        (Template { id: Some(small.id), ..filter("cores > 2") }, 0),
        (Template { types: vec!["Broker".into(), HOST.into()], ..Template::default() }, 1),
        (Template::of_type("Printer"), 0),
        (linux.clone(), 2),
        (Template { filter: Filter::parse("cores > 2").unwrap(), ..linux }, 1),
    ] {
        let query = Query { template, ..Query::default() };
        assert_eq!(registrar.query(&query).await.unwrap().total, total, "{query:?}");
    }
}

#[tokio::test]
async fn a_query_returns_up_to_max_items_and_the_total() {
    let (_, _lookup, registrar) = one_lookup().await;
    assert_eq!(registrar.query(&Query::default()).await, Ok(Matches::default()));
    for _ in 0..3 {
        registrar.register(host(&[]), LONG).await.unwrap();
    }
    for (max, returned) in [(0, 0), (2, 2), (9, 3)] {
        let found = registrar.query(&Query { max: Some(max), ..Query::default() }).await.unwrap();
        assert_eq!((found.items.len(), found.total), (returned, 3));
    }
}

#[tokio::test]
async fn a_waiting_query_returns_once_enough_match_or_at_its_deadline() {
    let (_, _lookup, registrar) = one_lookup().await;
    let register_two = async {
        for _ in 0..2 {
            registrar.register(host(&[]), LONG).await.unwrap();
        }
    };
    let two = Query { min: 2, wait: LONG, ..Query::default() };
    assert_eq!(tokio::join!(soon(registrar.query(&two)), register_two).0.unwrap().total, 2);
    let three = Query { min: 3, wait: Duration::from_millis(20), ..Query::default() };
    assert_eq!(soon(registrar.query(&three)).await.unwrap().total, 2);
}

#[tokio::test]
async fn browsing_lists_distinct_types_names_and_values_within_a_template() {
    let (_, _lookup, registrar) = one_lookup().await;
    for cores in [2, 4, 4] {
        registrar.register(host(&[("cores", cores.into())]), LONG).await.unwrap();
    }
    let printer = Item { types: vec!["Printer".into()], ..host(&[("dpi", 600.into())]) };
    registrar.register(printer, LONG).await.unwrap();
    let (all, hosts) = (Template::default(), Template::of_type(HOST));
    let browse = async |template, facet| registrar.browse(template, facet).await.unwrap();
    assert_eq!(browse(&all, Facet::Types).await, [HOST.into(), "Printer".into()]);
    assert_eq!(browse(&hosts, Facet::AttributeNames).await, ["cores".into()]);
    assert_eq!(browse(&all, Facet::Values("cores")).await, [2.into(), 4.into()]);
    assert_eq!(browse(&hosts, Facet::Values("dpi")).await, []);
}

#[tokio::test]
async fn each_edit_of_the_attributes_is_one_transition() {
    let (_, _lookup, registrar) = one_lookup().await;
    let item = host(&[("a", 1.into()), ("b", 1.into())]);
    let lease = registrar.register(item, LONG).await.unwrap().id;
    let mut watch = watching(&registrar, &Template::default()).await;
    assert!(matches!(registrar.modify(lease, set("2b", 1)).await, Err(LookupError::Refused(_))));
    for edit in [
        Edit { remove: vec!["a".into()], ..set("c", 1) },
        set("c", 1),
        set("b", 2),
        Edit { clear: true, ..set("d", 1) },
    ] {
        registrar.modify(lease, edit).await.unwrap();
    }
    let described = changes(&mut watch, 3).await.into_iter().map(|change| match change {
        Change::Changed(it) => it.attributes.iter().map(|(k, v)| format!("{k}{v}")).collect(),
        other => format!("{other:?}"),
    });
    assert_eq!(described.collect::<Vec<String>>(), ["b1c1", "b2c1", "d1"]);
}

#[tokio::test]
async fn answers_larger_than_a_message_arrive_whole() {
    let (_, _lookup, registrar) = one_lookup().await;
    let mut large = host(&[]);
    large.attributes.extend((0..128).map(|at| (format!("a{at}"), "x".repeat(1024).into())));
    let count = MESSAGE_BYTES / (128 * 1024) + 1;
    for _ in 0..count {
        registrar.register(Item { id: host(&[]).id, ..large.clone() }, LONG).await.unwrap();
    }
    assert_eq!(everything(&registrar).await.len(), count);
    let snapshot = registrar.watch(&Template::default()).await.unwrap().next().await;
    assert!(matches!(snapshot, Ok(WatchEvent::Snapshot { items, .. }) if items.len() == count));
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_cause() {
    let (_, _lookup, registrar) = one_lookup().await;
    let crowded = (0..129).map(|at| (format!("a{at}"), Value::from(1))).collect();
    for (item, cause) in [
        (host(&[("name", "\x1b[2J".into())]), "control character"),
        (Item { attributes: crowded, ..host(&[]) }, "at most 128 attributes"),
        (Item { addresses: vec!["lab".into()], ..host(&[]) }, "HOST:PORT"),
        (Item { types: vec![String::new()], ..host(&[]) }, "service type"),
    ] {
        let refusal = registrar.register(item, LONG).await.unwrap_err();
        assert!(matches!(&refusal, LookupError::Refused(it) if it.contains(cause)), "{refusal}");
    }
    let mut client = LookupClient::new(registrar.connection().clone());
    assert!(client.register(v1::RegisterRequest::default()).await.is_err());
    let template = Some(v1::ItemTemplate { filter: "a = 1".into(), ..Default::default() });
    let refusal = client.query(v1::QueryRequest { template, ..Default::default() }).await;
    assert!(refusal.unwrap_err().message().contains("write `==`"));
    assert_eq!(everything(&registrar).await, []);
}
