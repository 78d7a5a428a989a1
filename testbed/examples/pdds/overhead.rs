//! What placing costs where there is nothing to choose: on the embedded grid, beside a map.

use std::time::{Duration, Instant};

use futures::Stream;
use jinni::{Bytes, Error, placement::Placement, prelude::*};
use serde::{Deserialize, Serialize};

use crate::figure::Table;

const RUNS: usize = 5;
/// How many tasks, of how many bytes, that each compute for how many microseconds.
const CASES: [(usize, usize, u64); 5] =
    [(1, 8, 0), (100_000, 8, 0), (1000, 64 << 10, 200), (100, 2 << 20, 0), (100, 2 << 20, 5000)];

#[derive(Serialize, Deserialize)]
struct Spin(Bytes, Duration);

#[jinni::task]
impl Task for Spin {
    type Output = Bytes;

    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        let began = Instant::now();
        while began.elapsed() < self.1 {}
        Ok(self.0)
    }
}

pub async fn measure() -> anyhow::Result<Table> {
    let (grid, mut rows) = (Grid::local().await?, Vec::new());
    for (count, bytes, micros) in CASES {
        let make = |_| {
            let mut load = vec![0; bytes];
            fastrand::fill(&mut load[..8]);
            Spin(load.into(), Duration::from_micros(micros))
        };
        let (mut mapped, mut placed) = (f64::MAX, f64::MAX);
        for _ in 0..RUNS {
            mapped = mapped.min(millis(|| grid.map_unordered((0..count).map(make))).await?);
            let place = || grid.place(count, make, Placement::default()).map(|(_, it)| it);
            placed = placed.min(millis(place).await?);
        }
        rows.push(format!("{count} | {bytes} | {micros} | {mapped:.2} | {placed:.2}"));
    }
    let header = "Tasks | Bytes each way | Microseconds of work | map_unordered | place".into();
    Ok(Table { title: "Milliseconds on the embedded grid, best of five", header, rows })
}

async fn millis<T, S: Stream<Item = Result<T, Error>>>(
    start: impl Fn() -> S,
) -> Result<f64, Error> {
    let began = Instant::now();
    start().try_for_each(async |_| Ok(())).await?;
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
