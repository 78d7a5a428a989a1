//! Measures how Jinni bears faults, time and size, on the simulated LAN. `testbed/bench/ordeal`
//! builds and runs it. It starts itself on the LAN's machines, as their clients and stand-ins.

mod clients;
mod endurance;
mod recovery;
mod scale;
mod site;
mod swarm;

use clap::Parser;

#[derive(Parser)]
enum Ordeal {
    /// Time recovery from hosts and brokers that are killed or fall silent.
    Recovery,
    /// Measure a broker's memory for queued tasks, and a grid of 2,000 hosts.
    Scale,
    /// Count the leases that are lost while every core and link is saturated.
    Leases {
        #[arg(default_value_t = 10)]
        minutes: u64,
    },
    /// Run checked jobs under random faults, and watch memory and descriptors.
    Soak {
        #[arg(default_value_t = 30)]
        minutes: u64,
    },
    #[command(subcommand, hide = true)]
    Client(clients::Client),
    #[command(hide = true)]
    Swarm { hosts: usize },
}

#[jinni::main]
fn main() -> anyhow::Result<()> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Ordeal::parse() {
        Ordeal::Recovery => recovery::measure(),
        Ordeal::Scale => scale::measure(),
        Ordeal::Leases { minutes } => endurance::leases(minutes),
        Ordeal::Soak { minutes } => endurance::soak(minutes),
        Ordeal::Client(client) => runtime()?.block_on(client.run())?,
        Ordeal::Swarm { hosts } => runtime()?.block_on(swarm::serve(hosts))?,
    }
    Ok(())
}
