//! The programs that submit work during an ordeal.

use std::{
    fs::File,
    io::Write,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jinni::{Bytes, prelude::*};
use jinni_lookup::{CacheEvent, Discovery, LookupCache, Template};
use jinni_net::Home;
use serde::{Deserialize, Serialize};

use crate::site::now;

/// Each queue is as long as a broker takes from one lane.
pub const QUEUES: i32 = 16;
pub const QUEUE_TASKS: usize = 1 << 16;

#[derive(clap::Subcommand)]
pub enum Client {
    /// Warm the hosts `b` and `c`, then run one task that notes its host and start, and never ends.
    Hang { board: PathBuf },
    /// Print the time of each result of an endless map.
    Flow,
    /// Queue a million empty tasks.
    Queue,
    /// Print the rate of empty tasks over this long.
    Rate { seconds: u64 },
    /// Keep every slot busy, and the links full of arguments and results.
    Saturate,
    /// Print each service that the lookups drop.
    Watch,
    /// Run jobs of every kind, check their results, and print a line for each round.
    Rounds {
        #[arg(default_value_t = u64::MAX)]
        count: u64,
    },
}

impl Client {
    pub async fn run(self) -> anyhow::Result<()> {
        let grid = Grid::connect().await?;
        match self {
            Self::Hang { board } => {
                for host in ["b", "c"] {
                    grid.on_attribute("name", host)?.submit(Empty).await?;
                }
                grid.submit(Hang(board)).await?;
            }
            Self::Flow => {
                let mut results = grid.map_unordered((0..).map(|number| Nap(number, 10)));
                while results.try_next().await?.is_some() {
                    println!("{}", now().as_nanos());
                }
            }
            Self::Queue => {
                let lanes = (0..QUEUES).map(|priority| grid.priority(priority));
                let submit = |lane: Grid| (0..QUEUE_TASKS).map(move |_| lane.submit(Empty));
                futures::future::try_join_all(lanes.flat_map(submit)).await?;
            }
            Self::Rate { seconds } => {
                let started = Instant::now();
                let batches = std::iter::repeat_with(|| std::iter::repeat_n(Empty, 1000));
                let tasks = batches.take_while(|_| started.elapsed().as_secs() < seconds).flatten();
                let count = grid.map(tasks).try_fold(0_u64, async |sum, ()| Ok(sum + 1)).await?;
                println!("{}", count as f64 / started.elapsed().as_secs_f64());
            }
            Self::Saturate => {
                let load = Bytes::from(Vec::from_iter((0..8 << 20).map(|_| fastrand::u8(..))));
                let echoes = std::iter::repeat_with(|| Echo(load.clone()));
                let echoes = grid.map_unordered(echoes).try_for_each(async |_| Ok(()));
                let spins = grid.map_unordered(std::iter::repeat(Spin)).try_collect::<()>();
                tokio::try_join!(echoes, spins)?;
            }
            Self::Watch => watch().await?,
            Self::Rounds { count } => {
                for number in 0..count {
                    round(&grid).await.with_context(|| format!("in round {number}"))?;
                    println!("{number}");
                }
            }
        }
        Ok(())
    }
}

async fn watch() -> anyhow::Result<()> {
    let home = Home::locate()?;
    let discovery =
        Discovery::for_client(home.membership()?.context("no grid")?, home, Vec::new())?;
    let cache = LookupCache::start(&discovery, Template::default());
    let mut events = cache.events();
    cache.settled().await;
    eprintln!("watching");
    while let Some(event) = events.next().await {
        if let CacheEvent::Removed(id) = event {
            println!("{id}");
        }
    }
    Ok(())
}

async fn round(grid: &Grid) -> anyhow::Result<()> {
    for (count, millis) in [(2000, 0), (12, 300)] {
        let numbers: Vec<_> = grid.map((0..count).map(|it| Nap(it, millis))).try_collect().await?;
        ensure!(numbers.into_iter().eq(0..count), "a map's results are wrong");
    }
    let ended = Arc::new(AtomicU64::new(0));
    let (heard, mut events) = grid.with_events();
    let results = heard.map((0..50).map(|it| Nap(it, 5))).try_collect::<Vec<_>>();
    drop(heard);
    let listen = async {
        while let Some(event) = events.next().await {
            ended.fetch_add(matches!(event.kind, EventKind::Succeeded(_)).into(), Relaxed);
        }
    };
    tokio::join!(results, listen).0?;
    ensure!(ended.load(Relaxed) == 50, "the listener heard {ended:?} results of 50");
    ensure!(grid.submit(Fan(8)).await? == 28, "nested tasks gave a wrong sum");
    let load = Bytes::from(vec![fastrand::u8(..); 1 << 20]);
    ensure!(grid.submit(Echo(load.clone())).await? == load, "a large value came back changed");
    Ok(())
}

#[derive(Clone, Serialize, Deserialize)]
struct Empty;

#[jinni::task]
impl Task for Empty {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        Ok(())
    }
}

/// Returns a number after this many milliseconds.
#[derive(Serialize, Deserialize)]
struct Nap(u64, u64);

#[jinni::task]
impl Task for Nap {
    type Output = u64;
    async fn execute(self, _: TaskContext) -> TaskResult<u64> {
        thread::sleep(Duration::from_millis(self.1));
        Ok(self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Spin;

#[jinni::task]
impl Task for Spin {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(1) {}
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Echo(Bytes);

#[jinni::task]
impl Task for Echo {
    type Output = Bytes;
    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        Ok(self.0)
    }
}

/// Sums the numbers below this one, each from a child.
#[derive(Serialize, Deserialize)]
struct Fan(u64);

#[jinni::task]
impl Task for Fan {
    type Output = u64;
    async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
        let numbers: Vec<_> =
            cx.grid().map((0..self.0).map(|it| Nap(it, 20))).try_collect().await?;
        Ok(numbers.into_iter().sum())
    }
}

#[derive(Serialize, Deserialize)]
struct Hang(PathBuf);

#[jinni::task]
impl Task for Hang {
    type Output = ();
    async fn execute(self, cx: TaskContext) -> TaskResult<()> {
        let line = format!("{} {}\n", cx.host_name(), now().as_nanos());
        File::options().append(true).open(self.0)?.write_all(line.as_bytes())?;
        std::future::pending().await
    }
}
