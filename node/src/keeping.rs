//! A node's part in detached jobs: their keeper, and what clients choose one by.

use std::{fs, path::PathBuf};

use jinni_broker::{Broker, Caller, Keeper};
use jinni_net::{Dialer, Listener, Role};
use jinni_proto::v1::HostRef;
use jinni_store::Courier;

const POWER_SUPPLIES: &str = "/sys/class/power_supply";

pub(crate) fn start(
    folder: PathBuf,
    broker: Broker,
    dialer: Dialer,
    listener: &Listener,
) -> Keeper {
    // Hosts that accept no connections are reached through this broker's own relay, on loopback.
    let (id, addresses) = (dialer.identity().peer().node.to_wire(), listener.locator()().pop());
    let relay = HostRef { id, addresses: addresses.into_iter().collect(), ..HostRef::default() };
    let courier = move |caller: Caller| {
        let role = if caller.is_guest { Role::Guest } else { Role::Member };
        let courier = Courier::acting_for(dialer.clone(), caller.user, role);
        courier.set_relay(relay.clone());
        courier
    };
    Keeper::start(folder, broker, Box::new(courier))
}

/// Rounded down to two digits, so that a busy disk does not keep the lookups busy too.
pub(crate) fn room_gib(keeper: &Keeper) -> f64 {
    let hundredths = ((u128::from(keeper.room()) * 100) >> 30) as u64;
    let unit = 10_u64.pow(hundredths.checked_ilog10().unwrap_or(0).saturating_sub(1));
    (hundredths / unit * unit) as f64 / 100.0
}

/// Whether the machine has a battery of its own, as a laptop does. A mouse's does not count.
pub(crate) fn has_battery() -> bool {
    fs::read_dir(POWER_SUPPLIES).into_iter().flatten().flatten().any(|supply| {
        let fact = |name| fs::read_to_string(supply.path().join(name)).unwrap_or_default();
        fact("type").trim() == "Battery" && fact("scope").trim() != "Device"
    })
}
