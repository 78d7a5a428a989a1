//! Choosing the broker that is to keep a detached job.

use std::{
    cmp::Reverse,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
};

use jinni_lookup::Item;
use jinni_net::Connection;
use jinni_proto::{Value, names};

use super::brokers::Brokers;
use crate::Error;

const GIB: f64 = (1 << 30) as f64;

/// The best broker that answers.
pub(super) async fn choose(
    brokers: &Brokers,
    wanted: Option<&str>,
    needed: u64,
) -> Result<(Arc<Item>, Connection), Error> {
    let mut items = brokers.listed().await?;
    items.retain(|item| item.attributes.contains_key(names::JOB_ROOM));
    let known = Vec::from_iter(items.iter().map(|item| item.name())).join(", ");
    items.retain(|item| wanted.is_none_or(|name| item.name() == name));
    items.sort_by_cached_key(|item| Reverse(merit(item, needed, is_here(item))));
    let mut trouble = Error::Job(match wanted {
        Some(name) => format!("no broker is called {name:?}; the grid has {known}"),
        None => "the grid has no broker that keeps jobs".into(),
    });
    for item in items {
        match brokers.reach(&item).await {
            Ok(connection) => return Ok((item, connection)),
            Err(unanswered) => trouble = unanswered.into(),
        }
    }
    Err(trouble)
}

fn merit(broker: &Item, needed: u64, is_here: bool) -> impl Ord + use<> {
    let number = |name| broker.attributes.get(name).and_then(Value::as_number).unwrap_or(0.0);
    let (room, hosts) =
        ((number(names::JOB_ROOM) * GIB) as u64, number(names::BROKER_HOSTS) as u64);
    let has_battery = broker.attributes.get(names::HAS_BATTERY) == Some(&Value::Flag(true));
    (room > needed, hosts > 0, !is_here, !has_battery, hosts, room)
}

/// Only this machine's own addresses can be bound.
fn is_here(broker: &Item) -> bool {
    let main = broker.addresses.first().and_then(|address| address.parse::<SocketAddr>().ok());
    main.is_some_and(|address| UdpSocket::bind((address.ip(), 0)).is_ok())
}

#[cfg(test)]
mod tests {
    use jinni_proto::ServiceId;

    use super::*;

    #[test]
    fn room_counts_first_then_another_machine_then_mains_power() {
        let rate = |room: f64, is_here, has_battery: bool| {
            let mut item = Item::new(ServiceId::random(), Vec::new());
            item.attributes.insert(names::JOB_ROOM.into(), room.into());
            item.attributes.insert(names::HAS_BATTERY.into(), has_battery.into());
            merit(&item, 2 << 30, is_here)
        };
        let best_first =
            [(3.0, false, false), (90.0, false, true), (90.0, true, false), (1.0, false, false)];
        let merits =
            best_first.map(|(room, is_here, has_battery)| rate(room, is_here, has_battery));
        assert!(merits.is_sorted_by(|better, worse| better > worse));
    }
}
