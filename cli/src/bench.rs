//! `jinni bench`: what the grid adds to the work that it runs.

use std::{
    hint::black_box,
    io::{self, Write},
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use jinni::{Bytes, Grid, Task, TaskContext, TaskResult, event::Event};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::target::{Target, parse_count};

const ROUND_TRIPS: usize = 1000;
const PAYLOAD_BYTES: usize = 256 << 20;
const PAYLOAD_RUNS: u8 = 5;
const PAGE_BYTES: usize = 4096;
/// Each step of the METG search is about a second of work, or this many tasks for each slot.
const METG_TASKS_PER_SLOT: u32 = 10_000;

#[derive(clap::Args)]
pub struct BenchArgs {
    /// What to measure [default: all]
    #[arg(value_name = "CASE")]
    cases: Vec<Case>,
    /// How many tasks `throughput` runs
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1_000_000)]
    tasks: u64,
    /// Print one JSON object for each figure
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// Empty tasks per second through `map`
    Throughput,
    /// From submitting one empty task to its result
    RoundTrip,
    /// The same, with no broker in the path
    Direct,
    /// Empty tasks per second, with a listener
    Listener,
    /// Fibonacci numbers, with a task for each call
    Nested,
    /// The shortest task that keeps the slots 50% busy
    Metg,
    /// The rate at which a 256 MiB argument reaches its task
    Payload,
    /// Empty tasks per second in a detached job, from submission until all are collected
    Detached,
}

#[derive(Serialize)]
struct Figure {
    case: &'static str,
    value: f64,
    unit: &'static str,
    #[serde(skip)]
    label: &'static str,
}

#[derive(Serialize, Deserialize)]
struct Empty;

#[jinni::task]
impl Task for Empty {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        Ok(())
    }
}

/// Burns this much CPU time. Time spent preempted does not count as work.
#[derive(Serialize, Deserialize)]
struct Spin(Duration);

#[jinni::task]
impl Task for Spin {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
        let end = used()? + self.0;
        while used()? < end {}
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Fib(u64);

#[jinni::task]
impl Task for Fib {
    type Output = u64;
    async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
        let Self(n @ 2..) = self else { return Ok(self.0) };
        let grid = cx.grid();
        let (first, second) = (grid.submit(Self(n - 1)), grid.submit(Self(n - 2)));
        Ok(first.await? + second.await?)
    }
}

/// Touches every page, and returns the length.
#[derive(Serialize, Deserialize)]
struct Touch(Bytes);

#[jinni::task]
impl Task for Touch {
    type Output = usize;
    async fn execute(self, _: TaskContext) -> TaskResult<usize> {
        black_box(self.0.iter().step_by(PAGE_BYTES).fold(0, |sum, byte| sum ^ byte));
        Ok(self.0.len())
    }
}

pub fn run(args: BenchArgs) -> anyhow::Result<()> {
    let grid = args.target.connect()?;
    // Starts a runner in every slot.
    time_all(&grid, (0..2 * grid.slots().max(1)).map(|_| Spin(Duration::from_millis(20))))?;
    let cases = if args.cases.is_empty() { Case::value_variants() } else { &args.cases };
    for case in cases {
        let figures = match case {
            Case::Throughput => throughput(&grid, args.tasks)?,
            Case::RoundTrip => round_trip(&grid)?,
            Case::Direct => direct(&grid)?,
            Case::Listener => listener(&grid, args.tasks)?,
            Case::Nested => nested(&grid)?,
            Case::Metg => metg(&grid)?,
            Case::Payload => payload(&grid)?,
            Case::Detached if args.cases.is_empty() && grid.is_embedded() => continue,
            Case::Detached => detached(&grid, args.tasks)?,
        };
        for figure in figures {
            let Figure { value, unit, label, .. } = figure;
            let digits = if value < 100.0 { 4 } else { 0 };
            let line = match args.json {
                true => serde_json::to_string(&figure)?,
                false => format!("{label:<36}{value:>10.digits$} {unit}"),
            };
            writeln!(io::stdout(), "{line}")?;
        }
    }
    Ok(())
}

fn time_all<T: Task>(grid: &Grid, tasks: impl Iterator<Item = T>) -> Result<f64, jinni::Error> {
    let start = Instant::now();
    grid.map(tasks).blocking().try_for_each(|result| result.map(drop))?;
    Ok(start.elapsed().as_secs_f64())
}

fn throughput(grid: &Grid, tasks: u64) -> anyhow::Result<Vec<Figure>> {
    let value = tasks as f64 / time_all(grid, (0..tasks).map(|_| Empty))?;
    Ok(vec![Figure { case: "noop_throughput", value, unit: "tasks/s", label: "Empty tasks" }])
}

/// It takes in sending and syncing the job and the program, and collecting every result.
fn detached(grid: &Grid, tasks: u64) -> anyhow::Result<Vec<Figure>> {
    use futures::executor::{block_on, block_on_stream};
    let (start, jobs) = (Instant::now(), grid.jobs());
    let job = block_on(grid.detach((0..tasks).map(|_| Empty)))?;
    let mut results = block_on_stream(block_on(jobs.collect(&job))?.results::<()>());
    let count = results.try_fold(0, |count, result| result.map(|()| count + 1))?;
    let value = tasks as f64 / start.elapsed().as_secs_f64();
    block_on(jobs.remove(&job))?;
    ensure!(count == tasks, "{count} of {tasks} results came");
    let label = "Empty tasks, detached";
    Ok(vec![Figure { case: "detached_throughput", value, unit: "tasks/s", label }])
}

/// Until the listener has heard the last result.
fn listener(grid: &Grid, tasks: u64) -> anyhow::Result<Vec<Figure>> {
    let (all_heard, heard) = mpsc::sync_channel(1);
    let mut ended = 0;
    let listened = grid.with_listener(move |event: Event| {
        ended += u64::from(event.kind.is_final());
        if ended == tasks {
            let _ = all_heard.send(());
        }
    });
    let start = Instant::now();
    time_all(&listened, (0..tasks).map(|_| Empty))?;
    heard.recv()?;
    let value = tasks as f64 / start.elapsed().as_secs_f64();
    Ok(vec![Figure {
        case: "listened_throughput",
        value,
        unit: "tasks/s",
        label: "Empty tasks, with a listener",
    }])
}

fn round_trip(grid: &Grid) -> anyhow::Result<Vec<Figure>> {
    let [p50, p99] = round_trip_percentiles(grid)?;
    Ok(vec![
        Figure { case: "round_trip_p50", value: p50, unit: "ms", label: "Round trip, median" },
        Figure {
            case: "round_trip_p99",
            value: p99,
            unit: "ms",
            label: "Round trip, 99th percentile",
        },
    ])
}

fn direct(grid: &Grid) -> anyhow::Result<Vec<Figure>> {
    let hosts = grid.hosts_blocking()?;
    let [value, _] = round_trip_percentiles(hosts.first().context("the grid has no host")?)?;
    Ok(vec![Figure {
        case: "direct_round_trip_p50",
        value,
        unit: "ms",
        label: "Direct round trip, median",
    }])
}

fn round_trip_percentiles(grid: &Grid) -> anyhow::Result<[f64; 2]> {
    let mut times = Vec::new();
    for _ in 0..ROUND_TRIPS + ROUND_TRIPS / 10 {
        let start = Instant::now();
        grid.submit(Empty).wait()?;
        times.push(1e3 * start.elapsed().as_secs_f64());
    }
    let times = &mut times[ROUND_TRIPS / 10..];
    times.sort_by(f64::total_cmp);
    Ok([50, 99].map(|percent| times[ROUND_TRIPS * percent / 100 - 1]))
}

/// Each is timed once, and the first includes a runner's first use of the grid.
fn nested(grid: &Grid) -> anyhow::Result<Vec<Figure>> {
    let cases = [
        ("fib12", "fib(12) as 465 tasks", 12, 144),
        ("fib25", "fib(25) as 242,785 tasks", 25, 75_025),
    ];
    let time = |(case, label, n, expected)| {
        let start = Instant::now();
        ensure!(grid.submit(Fib(n)).wait()? == expected, "{label} came out wrong");
        Ok(Figure { case, value: 1e3 * start.elapsed().as_secs_f64(), unit: "ms", label })
    };
    cases.into_iter().map(time).collect()
}

/// Brackets 50% efficiency by halving or doubling the tasks' length, and then interpolates.
fn metg(grid: &Grid) -> anyhow::Result<Vec<Figure>> {
    let slots: usize = grid.hosts_blocking()?.iter().map(|host| host.info().slots()).sum();
    let efficiency = |seconds: f64| -> anyhow::Result<f64> {
        let per_slot = seconds.recip().clamp(50.0, METG_TASKS_PER_SLOT.into()) as usize;
        let tasks = (0..per_slot * slots).map(|_| Spin(Duration::from_secs_f64(seconds)));
        Ok(per_slot as f64 * seconds / time_all(grid, tasks)?)
    };
    let mut length = 16e-6;
    let mut now = efficiency(length)?;
    let factor: f64 = if now < 0.5 { 2.0 } else { 0.5 };
    for _ in 0..10 {
        let after = efficiency(length * factor)?;
        if (now < 0.5) != (after < 0.5) {
            let value = 1e3 * length * factor.powf((0.5 - now) / (after - now));
            let label = "Shortest task at 50% efficiency";
            return Ok(vec![Figure { case: "metg50", value, unit: "ms", label }]);
        }
        (length, now) = (length * factor, after);
    }
    bail!("efficiency never crossed 50%: half the grid's slots lack a free core")
}

fn payload(grid: &Grid) -> anyhow::Result<Vec<Figure>> {
    let mut times = Vec::new();
    for _ in 0..PAYLOAD_RUNS {
        // Fresh each time, so that no cache or compression can help.
        let mut data = vec![0; PAYLOAD_BYTES];
        fastrand::fill(&mut data);
        let data = Bytes::from(data);
        let start = Instant::now();
        ensure!(
            grid.submit(Touch(data.clone())).wait()? == data.len(),
            "the argument arrived short"
        );
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    let value = PAYLOAD_BYTES as f64 / 1e6 / times[times.len() / 2];
    Ok(vec![Figure { case: "big_payload", value, unit: "MB/s", label: "One 256 MiB argument" }])
}
