use std::time::Duration;

use jinni_lookup::*;
use jinni_net::Role;
use jinni_proto::v1::{self, lookup_client::LookupClient};
use tokio::time::Instant;

use crate::grid::*;

#[tokio::test]
async fn a_grant_is_never_longer_than_asked_and_may_be_shorter() {
    let (_, _lookup, registrar) = one_lookup().await;
    let mut renewals = registrar.renewals().await.unwrap();
    let odd = LONG + Duration::from_micros(999);
    for (asked, granted) in [(odd, LONG), (Duration::MAX, limits::LONGEST_LEASE)] {
        let lease = registrar.register(host(&[]), asked).await.unwrap();
        let renewed = renewals.renew(&[lease.id], asked).await.unwrap()[0].unwrap();
        assert_eq!((lease.duration, renewed.duration), (granted, granted));
    }
}

#[tokio::test]
async fn the_holder_counts_from_when_it_asked() {
    let (_, _lookup, registrar) = one_lookup().await;
    let mut registering = Box::pin(registrar.register(host(&[]), LONG));
    assert!(futures::FutureExt::now_or_never(&mut registering).is_none());
    let in_flight = Instant::now();
    assert!(registering.await.unwrap().expires_at() <= in_flight + LONG);
}

#[tokio::test]
async fn renewals_come_well_before_expiry_at_varied_times() {
    let (_, _lookup, registrar) = one_lookup().await;
    let lease = registrar.register(host(&[]), LEASE).await.unwrap();
    let delays: Vec<_> = (0..20).map(|_| lease.renew_at() - lease.asked_at).collect();
    assert!(delays.iter().all(|delay| (870..=1000).contains(&delay.as_millis())));
    assert!(delays.iter().any(|delay| *delay != delays[0]));
}

#[tokio::test]
async fn a_batch_has_an_outcome_for_each_lease() {
    let (grid, lookup, registrar) = one_lookup().await;
    let other = grid.registrar(&lookup, Role::Member).await;
    let mut leases = Vec::new();
    for owner in [&registrar, &registrar, &other] {
        leases.push(owner.register(host(&[]), LONG).await.unwrap().id);
    }
    registrar.cancel(&leases[1..2]).await.unwrap();
    let expected = [Ok(()), Err(LeaseError::Unknown), Err(LeaseError::Refused)];
    let renewed = registrar.renewals().await.unwrap().renew(&leases, LONG).await.unwrap();
    assert!(renewed.into_iter().map(|outcome| outcome.map(drop)).eq(expected));
    assert_eq!(registrar.cancel(&leases).await.unwrap(), expected);
}

#[tokio::test]
async fn an_unknown_lease_is_told_from_a_transport_failure() {
    let (grid, lookup, registrar) = one_lookup().await;
    let lease = registrar.register(host(&[]), LONG).await.unwrap().id;
    let start = lookup.stop().await;
    let lookup = start();
    let failure = registrar.modify(lease, Edit::default()).await;
    assert!(matches!(failure, Err(LookupError::Transport(_))), "{failure:?}");
    let registrar = grid.registrar(&lookup, Role::Admin).await;
    assert_eq!(registrar.modify(lease, Edit::default()).await, Err(LookupError::UnknownLease));
}

#[tokio::test]
async fn registrations_and_watches_end_when_their_leases_do() {
    let (_, _lookup, registrar) = one_lookup().await;
    let mut client = LookupClient::new(registrar.connection().clone());
    let request = v1::WatchRequest { lease_millis: 20, ..Default::default() };
    let mut unrenewed = client.watch(request).await.unwrap().into_inner();

    let mut watch = watching(&registrar, &Template::default()).await;
    let item = host(&[]);
    registrar.register(item.clone(), Duration::from_millis(20)).await.unwrap();
    assert_eq!(
        changes(&mut watch, 2).await,
        [Change::Added(item.clone()), Change::Expired(item.id)]
    );
    let ending = loop {
        if let Err(status) = soon(unrenewed.message()).await.map(Option::unwrap) {
            break status;
        }
    };
    assert_eq!(LookupError::from(ending), LookupError::UnknownLease);
}
