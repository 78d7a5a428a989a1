//! Pi by rectangles, in the four modes of the Jini grid JM (Juhász, Andics and Póta).
//!
//! ```text
//! cargo run --release --example pi_four_ways
//! ```

use std::{ops::Range, sync::mpsc};

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

const INTERVALS: u32 = 1_000_000;

/// The area of some of the rectangles under 4 / (1 + x²).
#[derive(Serialize, Deserialize)]
struct Area(Range<u32>);

#[jinni::task]
impl Task for Area {
    type Output = f64;

    async fn execute(self, _: TaskContext) -> TaskResult<f64> {
        let midpoints = self.0.map(|i| (f64::from(i) + 0.5) / f64::from(INTERVALS));
        Ok(midpoints.map(|x| 4.0 / (1.0 + x * x)).sum::<f64>() / f64::from(INTERVALS))
    }
}

fn shares(count: usize) -> impl Iterator<Item = Area> {
    let edge = move |share: usize| (INTERVALS as usize * share / count) as u32;
    (0..count).map(move |share| Area(edge(share)..edge(share + 1)))
}

/// The master of a master/worker job, which itself runs on the grid.
#[derive(Serialize, Deserialize)]
struct Controller;

#[jinni::task]
impl Task for Controller {
    type Output = f64;

    async fn execute(self, cx: TaskContext) -> TaskResult<f64> {
        let grid = cx.grid();
        Ok(grid.map(shares(grid.slots())).blocking().sum::<Result<f64, _>>()?)
    }
}

#[jinni::main]
fn main() -> anyhow::Result<()> {
    let grid = Grid::connect_blocking()?;

    let pi = grid.submit(Area(0..INTERVALS)).wait()?;
    println!("{pi:.10} as one task, blocking");

    let (sender, endings) = mpsc::channel();
    grid.submit_with(Area(0..INTERVALS), move |event: Event| match event.kind {
        EventKind::Succeeded(output) => _ = sender.send(output.downcast::<f64>()),
        EventKind::Failed(error) => _ = sender.send(Err(error)),
        _ => {}
    });
    println!("{:.10} as one task, with a listener", endings.recv()??);

    let hosts = grid.hosts_blocking()?;
    let tasks = hosts.iter().zip(shares(hosts.len())).map(|(host, share)| host.submit(share));
    let tasks: Vec<_> = tasks.collect();
    let pi = tasks.into_iter().map(|task| task.wait()).sum::<Result<f64, _>>()?;
    println!("{pi:.10} in parallel, directly on {} hosts", hosts.len());

    let pi = grid.submit(Controller).wait()?;
    println!("{pi:.10} in parallel, under a controller");
    Ok(())
}
