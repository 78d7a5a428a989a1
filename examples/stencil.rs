//! Spreads heat over a plate. Each host has a band of rows, and trades its edges with its
//! neighbours at every step.
//!
//! ```text
//! cargo run --release --example stencil
//! ```

use std::ops::Range;

use anyhow::ensure;
use jinni::prelude::*;
use serde::{Deserialize, Serialize};

const ROWS: usize = 96;
const COLUMNS: usize = 128;
const STEPS: usize = 200;

type Row = Vec<f64>;

/// These rows of the plate as it starts, with one more on each side: the halo.
fn plate(rows: Range<usize>) -> Vec<Row> {
    let row = |y| (0..COLUMNS).map(|x| ((x * 7 + y * 13) % 100) as f64).collect();
    (rows.start..rows.end + 2).map(row).collect()
}

/// Each inner cell becomes the mean of its four neighbours.
fn step(old: &[Row]) -> Vec<Row> {
    let mut new = old.to_vec();
    for y in 1..old.len() - 1 {
        for x in 1..COLUMNS - 1 {
            new[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]) / 4.0;
        }
    }
    new
}

#[derive(Serialize, Deserialize)]
struct Band(Range<usize>);

#[jinni::task]
impl Task for Band {
    type Output = Vec<Row>;

    async fn execute(self, cx: TaskContext) -> TaskResult<Vec<Row>> {
        let group = cx.group()?;
        let (rank, height) = (group.rank(), self.0.len());
        // Each neighbour, the row that it needs, and the row that it supplies.
        let above = (rank > 0).then(|| (rank - 1, 1, 0));
        let below = (rank + 1 < group.size()).then_some((rank + 1, height, height + 1));

        let mut band = plate(self.0);
        for _ in 0..STEPS {
            band = step(&band);
            for (neighbour, edge, _) in above.into_iter().chain(below) {
                group.send(neighbour, "edge", &band[edge]).await?;
            }
            for (neighbour, _, halo) in above.into_iter().chain(below) {
                band[halo] = group.recv_from(neighbour, "edge").await?;
            }
        }
        Ok(band[1..=height].to_vec())
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let grid = Grid::connect().await?;
    let size = grid.lookup().hosts("").await?.len().clamp(1, ROWS);
    let group = grid.allocate(size).await?;
    let bands = group.start(|rank| Band(ROWS * rank / size..ROWS * (rank + 1) / size))?;
    let together = bands.results().await?.concat();

    let alone = (0..STEPS).fold(plate(0..ROWS), |plate, _| step(&plate));
    let bits = |rows: &[Row]| rows.iter().flatten().map(|it| it.to_bits()).collect::<Vec<_>>();
    ensure!(bits(&together) == bits(&alone[1..=ROWS]), "the results differ");
    println!("a group of {size} matches the sequential result, bit for bit");
    Ok(())
}
