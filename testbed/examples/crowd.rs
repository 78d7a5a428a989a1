//! Lists stand-in hosts, for trying the dashboard on a large grid. They have no address and run
//! nothing. Each one's load changes every ten seconds.

use std::time::Duration;

use anyhow::Context;
use jinni_lookup::{Discovery, Edit, Item, limits::LONGEST_LEASE};
use jinni_net::Home;
use jinni_proto::{ServiceId, names, service};

const ROUNDS: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let count: usize = std::env::args().nth(1).context("usage: crowd COUNT")?.parse()?;
    let home = Home::locate()?;
    let discovery = Discovery::for_client(home.membership()?.context("no grid")?, home, vec![])?;
    discovery.first_lookup(Duration::from_secs(60)).await?;
    let lookup = discovery.lookups().into_values().next().context("no lookup")?;

    let mut facts = jinni_compute::detect();
    facts.extend([names::CORES, names::SLOTS].map(|name| (name.into(), 16.into())));
    facts.extend([names::LOAD, names::FREE_MEMORY].map(|name| (name.into(), 1.0.into())));
    let mut leases = Vec::new();
    for index in 0..count {
        let mut item = Item::new(ServiceId::random(), vec![service::COMPUTE.into()]);
        item.attributes = facts.clone();
        item.attributes.insert(names::NAME.into(), format!("stand-in-{index}").into());
        leases.push(lookup.register(item, LONGEST_LEASE).await?.id);
    }
    eprintln!("listed {count} hosts");

    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    for group in leases.chunks(count.div_ceil(ROUNDS).max(1)).cycle() {
        seconds.tick().await;
        for lease in group {
            let set = [(names::LOAD.into(), (f64::from(fastrand::u8(..=32)) / 2.0).into())].into();
            lookup.modify(*lease, Edit { set, ..Edit::default() }).await?;
        }
    }
    Ok(())
}
