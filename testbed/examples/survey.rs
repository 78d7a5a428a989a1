//! A user's program that times what `jinni bench` flatters: ordinary vectors, uneven tasks, and
//! handles in place of a map. It prints a line of JSON for each figure.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use futures::future::try_join_all;
use jinni::{Submit, prelude::*};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

const MIB: usize = 1 << 20;

#[derive(Parser)]
struct Options {
    cases: Vec<Case>,
    /// Use the embedded grid.
    #[arg(long)]
    local: bool,
    /// The size of the large values, in MiB, and of the other cases in proportion.
    #[arg(long, default_value_t = 256)]
    size: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// One empty task, for timing the whole process.
    First,
    /// Empty tasks through `map`, for timing many clients at once.
    Map,
    /// Empty tasks, each with a handle.
    Handles,
    /// One large argument or result of each type.
    Large,
    /// The same bytes in many arguments.
    Many,
    /// Tasks of very different lengths.
    Uneven,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    id: u64,
    name: String,
    position: [f32; 3],
}

#[jinni::task]
fn empty() {}

#[jinni::task]
fn spin(time: Duration) -> anyhow::Result<()> {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let end = used()? + time;
    while used()? < end {}
    Ok(())
}

#[jinni::task]
fn take_bytes(bytes: Vec<u8>) -> usize {
    black_box(bytes).len()
}

#[jinni::task]
fn take_floats(floats: Vec<f64>) -> usize {
    size_of_val(&*black_box(floats))
}

#[jinni::task]
fn take_records(records: Vec<Record>) -> usize {
    black_box(records).len()
}

#[jinni::task]
fn give_floats(bytes: usize) -> Vec<f64> {
    floats(bytes)
}

fn bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::fill(&mut bytes);
    bytes
}

fn floats(bytes: usize) -> Vec<f64> {
    (0..bytes / size_of::<f64>()).map(|index| index as f64 * 0.7).collect()
}

fn records(count: usize) -> Vec<Record> {
    let record = |id| Record { id, name: format!("item {id}"), position: [id as f32; 3] };
    (0..count as u64).map(record).collect()
}

fn report(case: &str, value: f64, unit: &str) {
    println!("{}", serde_json::json!({"case": case, "value": value, "unit": unit}));
}

/// The tasks are built before the clock starts.
async fn seconds<T: Submit>(grid: &Grid, tasks: Vec<T>) -> anyhow::Result<f64> {
    let start = Instant::now();
    grid.map(tasks).try_for_each(async |_| Ok(())).await?;
    Ok(start.elapsed().as_secs_f64())
}

async fn median<T: Submit>(grid: &Grid, tasks: impl Fn() -> Vec<T>) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..3 {
        times.push(seconds(grid, tasks()).await?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[1])
}

async fn large(grid: &Grid, size: usize) -> anyhow::Result<()> {
    let rate = |case, seconds| report(case, size as f64 / 1e6 / seconds, "MB/s");
    rate("vec_u8", median(grid, || vec![take_bytes(bytes(size))]).await?);
    rate("vec_f64", median(grid, || vec![take_floats(floats(size))]).await?);
    rate("vec_f64_result", median(grid, || vec![give_floats(size)]).await?);
    let count = size / 256;
    let time = median(grid, || vec![take_records(records(count))]).await?;
    report("records", count as f64 / time, "records/s");
    Ok(())
}

async fn many(grid: &Grid, size: usize) -> anyhow::Result<()> {
    for each in [8 << 10, 64 << 10, MIB, 16 * MIB] {
        let tasks = || (0..size / each).map(|_| take_floats(floats(each))).collect();
        let rate = size as f64 / 1e6 / median(grid, tasks).await?;
        report(&format!("floats_{}kib", each >> 10), rate, "MB/s");
    }
    Ok(())
}

/// The share of the slots' time that is work. `methods.py` gives the peers the first two mixes.
async fn uneven(grid: &Grid) -> anyhow::Result<()> {
    let micros = |count, micros| std::iter::repeat_n(micros, count);
    let mixes: [(_, Vec<u64>); 3] = [
        ("uneven_scattered", (1..200_u64).map(|it| 5000 << it.trailing_zeros()).collect()),
        ("uneven_long_last", micros(200, 5000).chain(micros(4, 500_000)).collect()),
        ("uneven_long_first", micros(1, 2_000_000).chain(micros(100_000, 20)).collect()),
    ];
    for (case, lengths) in mixes {
        let work = lengths.iter().sum::<u64>() as f64 / 1e6;
        let tasks = lengths.into_iter().map(|it| spin(Duration::from_micros(it))).collect();
        report(case, 100.0 * work / grid.slots() as f64 / seconds(grid, tasks).await?, "% busy");
    }
    Ok(())
}

async fn handles(grid: &Grid, count: usize) -> anyhow::Result<()> {
    let start = Instant::now();
    try_join_all((0..count).map(|_| grid.submit(empty()))).await?;
    report("handles_async", count as f64 / start.elapsed().as_secs_f64(), "tasks/s");
    let start = Instant::now();
    let handles: Vec<_> = (0..count).map(|_| grid.submit(empty())).collect();
    handles.into_iter().try_for_each(|handle| handle.wait())?;
    report("handles_blocking", count as f64 / start.elapsed().as_secs_f64(), "tasks/s");
    Ok(())
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let Options { cases, local, size } = Options::parse();
    let grid = if local { Grid::local().await? } else { Grid::connect().await? };
    grid.submit(empty()).await?;
    for case in cases {
        match case {
            Case::First => {}
            Case::Map => drop(seconds(&grid, vec![empty(); 1000 * size]).await?),
            Case::Handles => handles(&grid, 1000 * size).await?,
            Case::Large => large(&grid, size * MIB).await?,
            Case::Many => many(&grid, size * MIB).await?,
            Case::Uneven => uneven(&grid).await?,
        }
    }
    Ok(())
}
