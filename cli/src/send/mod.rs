//! `jinni send`.

mod report;
mod source;

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use anyhow::{bail, ensure};
use futures::{StreamExt, TryStreamExt, executor::block_on, future::join_all, stream};
use indicatif::ProgressBar;
use jinni::{
    Blob, Grid,
    host::{Host, Stored},
};

use self::{
    report::{Acknowledged, Report},
    source::Source,
};
use crate::target::{Target, parse_count, parse_size};

/// While one block is synced and the next read, a third is on the wire.
const BLOCKS_AT_ONCE: usize = 3;
/// For each host. Its cache keeps not many more.
const MAX_BLOCKS: u64 = 10_000;

#[derive(clap::Args)]
pub struct SendArgs {
    /// The file to put in the hosts' caches
    #[arg(required_unless_present = "generate")]
    file: Option<PathBuf>,
    /// Send this much random data in place of a file, such as 100MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, conflicts_with = "file")]
    generate: Option<u64>,
    /// Deal the blocks out among the hosts, in place of giving each the whole
    #[arg(long)]
    split: bool,
    /// The length of a block
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "4MiB", requires = "split")]
    block_size: u64,
    /// Send this many times. Generated data is new each time; a file is found cached
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    repeat: u64,
    /// Print each report as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: SendArgs) -> anyhow::Result<()> {
    let open = || match &args.file {
        Some(path) => Source::open(path),
        None => Ok(Source::generate(args.generate.unwrap_or(0))),
    };
    let blocks =
        if args.split { open()?.size().div_ceil(args.block_size) } else { open().map(|_| 1)? };
    let grid = args.target.connect()?;
    for _ in 0..args.repeat {
        let hosts = grid.hosts_blocking()?;
        ensure!(
            !hosts.is_empty(),
            "no host takes it; `jinni hosts`, with the same --where, says why"
        );
        ensure!(
            blocks <= MAX_BLOCKS * hosts.len() as u64,
            "that makes {blocks} blocks, and a host takes {MAX_BLOCKS} at most; raise --block-size"
        );
        let report = block_on(send(&grid, hosts, &open()?, args.split.then_some(args.block_size)))?;
        if args.json {
            writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
        } else {
            report.print()?;
        }
        if let errors @ [_, ..] = &report.errors()[..] {
            bail!("{}", errors.join("\n"));
        }
    }
    Ok(())
}

async fn send(
    grid: &Grid,
    hosts: Vec<Host>,
    source: &Source,
    block_size: Option<u64>,
) -> anyhow::Result<Report> {
    let (size, count) = (source.size(), hosts.len());
    let total = size * if block_size.is_some() { 1 } else { count as u64 };
    let bar = &jinni::progress_bar(Some(total), "{wide_bar} {percent}%, {eta} left");

    let started = Instant::now();
    let whole = match block_size {
        None => Some(source.put(grid, 0..size).await?),
        Some(_) => None,
    };
    let serve = async |(turn, host): (usize, &Host)| {
        let stored = match (&whole, block_size.unwrap_or(size)) {
            (Some(blob), _) => store(host, blob, bar).await.map(|stored| vec![stored]),
            (None, length) => {
                let starts = (0..size).step_by(length as usize).skip(turn).step_by(count);
                let deal = async |start: u64| {
                    let block = source.put(grid, start..size.min(start + length)).await?;
                    store(host, &block, bar).await
                };
                stream::iter(starts).map(deal).buffered(BLOCKS_AT_ONCE).try_collect().await
            }
        };
        // The blocks stay claimed to the end, so that none evicts another.
        Acknowledged { stored, after: started.elapsed() }
    };
    let acknowledged = join_all(hosts.iter().enumerate().map(serve)).await;
    bar.finish_and_clear();
    source.check_unchanged()?;
    Ok(Report::new(source, whole.as_ref(), &hosts, acknowledged).await)
}

async fn store(host: &Host, blob: &Blob, bar: &ProgressBar) -> Result<(u64, Stored), jinni::Error> {
    let (bar, shown) = (bar.clone(), AtomicU64::new(0));
    let show = move |bytes: u64| {
        bar.inc(bytes.saturating_sub(shown.fetch_max(bytes, Relaxed)));
    };
    Ok((blob.len(), host.send(blob, show).await?))
}
