//! Computes pi on the grid, as the area under 4 / (1 + x²) from 0 to 1.
//!
//! ```text
//! cargo run --release --example pi
//! ```

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

const STRIPS: u32 = 100;
const RECTANGLES_PER_STRIP: u32 = 1_000_000;

/// A task is a value. It travels to a host, and so does the code below.
#[derive(Serialize, Deserialize)]
struct Strip {
    number: u32,
}

#[jinni::task]
impl Task for Strip {
    type Output = f64;

    async fn execute(self, _: TaskContext) -> TaskResult<f64> {
        let width = 1.0 / f64::from(STRIPS * RECTANGLES_PER_STRIP);
        let first = self.number * RECTANGLES_PER_STRIP;
        let midpoints = (first..first + RECTANGLES_PER_STRIP).map(|i| (f64::from(i) + 0.5) * width);
        Ok(midpoints.map(|x| 4.0 / (1.0 + x * x)).sum::<f64>() * width)
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    // The grid that this machine has joined, or else one of its own.
    let grid = Grid::connect().await?;
    let strips = (0..STRIPS).map(|number| Strip { number });
    // Results come back in input order, so the sum is the same on any number of hosts.
    let areas: Vec<f64> = grid.map(strips).try_collect().await?;
    println!("{:.12}", areas.iter().sum::<f64>());
    Ok(())
}
