//! `jinni pi`.

use std::io::{self, Write};

use crate::target::{Target, parse_count};

#[derive(clap::Args)]
pub struct PiArgs {
    /// How many rectangles to sum
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = jinni_pi::DEFAULT_INTERVALS)]
    intervals: u64,
    /// How many tasks to share them among [default: to suit the grid]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    tasks: Option<u64>,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: PiArgs) -> anyhow::Result<()> {
    let grid = args.target.connect()?;
    let pi = futures::executor::block_on(jinni_pi::pi(&grid, args.intervals, args.tasks))?;
    Ok(writeln!(io::stdout(), "{pi}")?)
}
