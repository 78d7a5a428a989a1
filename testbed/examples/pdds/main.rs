//! Repeats the experiments of the PDDS paper, and prints the tables of `docs/placement.md`.
//!
//! ```text
//! cargo run --release -p jinni-testbed --example pdds -- --plots docs/placement
//! ```

mod experiments;
mod figure;
mod lan;
mod overhead;
mod simulation;
mod world;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
struct Options {
    /// How many seeded grids to simulate.
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    grids: u64,
    /// Write the plots into this folder.
    #[arg(long)]
    plots: Option<PathBuf>,
    /// Leave out the runs on a LAN of namespaces, which take two minutes.
    #[arg(long)]
    no_lan: bool,
    /// This is the sender on that LAN.
    #[arg(long, hide = true)]
    sender: bool,
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.sender {
        return lan::send().await;
    }
    for experiment in [experiments::policies, experiments::hosts, experiments::orders] {
        let (table, plot) = experiment(options.grids);
        println!("{table}");
        if let Some(folder) = &options.plots {
            plot.save(folder)?;
        }
    }
    println!("{}", experiments::targets(options.grids));
    println!("{}", experiments::slowdown(options.grids));
    println!("{}", overhead::measure().await?);
    if !options.no_lan {
        println!("{}", lan::confirm()?);
    }
    Ok(())
}
