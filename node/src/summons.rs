//! Summonses: how a broker tells a host that it cannot reach to [call back](jinni_net::Caller).
//!
//! A broker lists one in the lookups for as long as it has such hosts, and each host watches for
//! those that name it. So where every host can be reached, nothing is sent and nothing is dialled.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use jinni_lookup::{CacheEvent, Discovery, Filter, Item, JoinManager, LookupCache, Template};
use jinni_net::{Caller, Dialer, spawn};
use jinni_proto::{NodeId, ServiceId, Value, limits::ATTRIBUTE_VALUE_BYTES};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

const TYPE: &str = "jinni.v1.Summons";
const BROKER: &str = "broker";
/// The short ids of the hosts. If they do not all fit, they take turns.
const HOSTS: &str = "hosts";
const MAX_NAMED: usize = ATTRIBUTE_VALUE_BYTES / 10;
/// Long enough for a host to hear of the summons, and to call.
const TURN: Duration = Duration::from_secs(4);
/// Far more brokers than any grid has.
const MAX_CALLS: usize = 256;
/// A summons that still stands after this is answered again.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A broker's side. `locate` says where it is.
pub(crate) async fn issue(
    discovery: Discovery,
    mut unreached: watch::Receiver<BTreeSet<ServiceId>>,
    locate: impl Fn() -> Vec<String>,
) {
    let broker = discovery.dialer().identity().peer().node;
    let mut listed = None::<JoinManager>;
    let began = Instant::now();
    loop {
        let is_crowded = unreached.borrow().len() > MAX_NAMED;
        tokio::select! {
            changed = unreached.changed() => if changed.is_err() { return },
            () = sleep(TURN), if is_crowded => {}
        }
        let turn = began.elapsed().as_secs() / TURN.as_secs();
        let hosts = named(&unreached.borrow_and_update(), turn as usize);
        if hosts.is_empty() {
            listed = None;
            continue;
        }
        let describe = |item: &mut Item| {
            item.addresses = locate();
            item.attributes.insert(BROKER.into(), broker.to_string().into());
            item.attributes.insert(HOSTS.into(), Value::List(hosts));
        };
        let issued = match &listed {
            Some(manager) => manager.update(describe),
            None => {
                let mut item = Item::new(ServiceId::random(), vec![TYPE.into()]);
                describe(&mut item);
                JoinManager::start(&discovery, item).map(|manager| listed = Some(manager))
            }
        };
        if let Err(error) = issued {
            tracing::warn!("cannot ask hosts to dial out: {error}");
        }
    }
}

fn named(hosts: &BTreeSet<ServiceId>, turn: usize) -> Vec<String> {
    let first = if hosts.len() > MAX_NAMED { turn * MAX_NAMED % hosts.len() } else { 0 };
    hosts.iter().cycle().skip(first).take(MAX_NAMED.min(hosts.len())).map(|id| id.short()).collect()
}

/// A host's side. Once it is `stopping` it answers only if it has had to before: its tasks may then
/// need a new broker, and otherwise the summons only shows that it is going.
pub(crate) async fn answer(discovery: Discovery, caller: Caller, stopping: CancellationToken) {
    let dialer = discovery.dialer();
    let names_us = format!("'{}' in {HOSTS}", dialer.identity().peer().node.short());
    let filter = Filter::parse(&names_us).expect("a short id is plain text");
    let template = Template { filter, ..Template::of_type(TYPE) };
    let mut changes = LookupCache::start(&discovery, template).events();
    let (mut calls, mut has_called) = (HashMap::new(), false);
    while let Some(change) = changes.next().await {
        if stopping.is_cancelled() && !has_called {
            return;
        }
        match change {
            CacheEvent::Added(summons) | CacheEvent::Changed(summons) => {
                let is_news = |(addresses, _): &(Vec<String>, _)| *addresses != summons.addresses;
                if calls.get(&summons.id).map_or(calls.len() < MAX_CALLS, is_news) {
                    has_called = true;
                    let calling = keep_calling(caller.clone(), dialer.clone(), summons.clone());
                    let calling = AbortOnDropHandle::new(spawn(calling));
                    calls.insert(summons.id, (summons.addresses.clone(), calling));
                }
            }
            CacheEvent::Removed(id) => drop(calls.remove(&id)),
        }
    }
}

async fn keep_calling(caller: Caller, dialer: Dialer, summons: Arc<Item>) -> Option<()> {
    let broker: NodeId = summons.attributes.get(BROKER)?.as_text()?.parse().ok()?;
    let mut pause = FIRST_PAUSE;
    loop {
        match caller.call(&dialer, &summons.addresses, broker).await {
            Ok(()) if pause == FIRST_PAUSE => {
                tracing::info!("dialled out to broker {}, which cannot dial in", broker.short());
            }
            Ok(()) => {}
            Err(cause) => tracing::debug!("cannot dial out to broker {}: {cause}", broker.short()),
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_do_not_fit_in_one_summons_take_turns() {
        let hosts: BTreeSet<_> = (0..MAX_NAMED * 5 / 2).map(|_| ServiceId::random()).collect();
        let turns = [7, 8, 9].map(|turn| named(&hosts, turn));
        assert!(turns.iter().all(|named| named.len() == MAX_NAMED));
        assert_eq!(
            BTreeSet::from_iter(turns.concat()),
            hosts.iter().map(|id| id.short()).collect()
        );
    }
}
