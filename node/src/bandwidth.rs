//! Measuring a host's link: when it first has a neighbour, when transfers cast doubt on the figure,
//! and when that has grown old.

use std::{convert::Infallible, time::Duration};

use jinni_lookup::{Discovery, Item, Query};
use jinni_proto::{ServiceId, names, service};
use jinni_store::{Courier, Meter, is_slower};
use tokio::time::{sleep, timeout};

/// Soon after starting, and apart from hosts that were started with this one.
const FIRST_MILLIS: std::ops::Range<u64> = 50..400;
const LONELY_PAUSE: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(1800);
/// A slow sender casts doubt with every transfer.
const DOUBT_PAUSE: Duration = Duration::from_secs(300);
/// Lets the transfer that raised a doubt end on the other hosts too.
const SETTLING: Duration = Duration::from_secs(1);
const NEIGHBOURS: usize = 3;

pub(crate) async fn keep_measured(
    discovery: Discovery,
    courier: Courier,
    meter: Meter,
) -> Infallible {
    let mut pause = Duration::from_millis(fastrand::u64(FIRST_MILLIS));
    let mut doubt_pause = Duration::ZERO;
    loop {
        sleep(pause).await;
        let Some(mbit) = measure(&discovery, &courier).await else {
            pause = (pause * 2).min(LONELY_PAUSE);
            continue;
        };
        meter.settle(mbit);
        sleep(std::mem::replace(&mut doubt_pause, DOUBT_PAUSE)).await;
        let _ = timeout(LIFETIME, meter.watch().wait_for(|it| it.is_doubted)).await;
        pause = SETTLING;
    }
}

/// The best rate to a few nodes on other machines, the fastest that is known first.
async fn measure(discovery: &Discovery, courier: &Courier) -> Option<f64> {
    let lookup = discovery.lookups().into_values().next()?;
    let mut nodes = timeout(LONELY_PAUSE, lookup.query(&Query::default())).await.ok()?.ok()?.items;
    let id = ServiceId::from(discovery.dialer().identity().peer().node);
    let address = |item: &Item| item.attributes.get(names::ADDRESS).cloned();
    let own = address(nodes.iter().find(|item| item.id == id)?);
    let is_node = |it: &Item| service::ALL.iter().any(|name| it.offers(name));
    nodes.retain(|item| is_node(item) && address(item) != own);
    let mut nodes: Vec<_> = nodes.iter().map(Item::reference).collect();
    fastrand::shuffle(&mut nodes);
    nodes.sort_by(|a, b| b.bandwidth_mbit.total_cmp(&a.bandwidth_mbit));

    let mut best = None;
    for node in nodes.iter().take(NEIGHBOURS) {
        let Ok(mbit) = courier.probe(node).await else { continue };
        let is_confirmed =
            best.is_some_and(|best| !is_slower(best, mbit) && !is_slower(mbit, best));
        best = Some(mbit.max(best.unwrap_or(0.0)));
        // A path that is slower than the neighbour's own link is held back at this end.
        if is_confirmed || is_slower(mbit, node.bandwidth_mbit) {
            break;
        }
    }
    best
}
