//! A tile operation of your own, in a chain with built-in ones.
//!
//! ```text
//! cargo run --release -p jinni-examples --example oil_paint -- photo.jpg painting.png
//! ```

use anyhow::Context;
use jinni::Grid;
use jinni_image::{Chain, Job, Operation, Options, Tile, TileMut, ops::Sharpen};
use serde::{Deserialize, Serialize};

/// Kuwahara's filter: each pixel takes the mean of the calmest of the four squares that meet at it.
#[derive(Serialize, Deserialize)]
struct OilPaint {
    brush: u32,
}

jinni_image::operation!(OilPaint);

impl Operation for OilPaint {
    fn halo(&self) -> u32 {
        self.brush
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        let brush = i64::from(self.brush);
        for y in output.area().rows() {
            for x in output.area().columns() {
                let corners = [(x - brush, y - brush), (x, y - brush), (x - brush, y), (x, y)];
                let squares = corners.map(|(left, top)| survey(input, left, top, brush + 1));
                let calmest = squares.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
                let (_, mean) = calmest.unwrap_or_default();
                for (channel, value) in mean[..input.image().channels.count()].iter().enumerate() {
                    output.set(x, y, channel, *value);
                }
            }
        }
    }
}

/// The variance in a square, and the mean of each channel.
fn survey(tile: &Tile, left: i64, top: i64, side: i64) -> (f32, [f32; 4]) {
    let share = 1.0 / (side * side) as f32;
    let (mut mean, mut squares) = ([0.0; 4], 0.0);
    for y in top..top + side {
        for x in left..left + side {
            for (channel, mean) in mean[..tile.image().channels.count()].iter_mut().enumerate() {
                let value = tile.get(x, y, channel);
                *mean += share * value;
                squares += share * value * value;
            }
        }
    }
    (squares - mean.iter().map(|mean| mean * mean).sum::<f32>(), mean)
}

#[jinni::main]
fn main() -> anyhow::Result<()> {
    let mut paths = std::env::args_os().skip(1);
    let (input, output) = paths.next().zip(paths.next()).context("usage: oil_paint IN OUT")?;
    let chain = Chain::new().then(OilPaint { brush: 3 }).then(Sharpen { amount: 0.5, sigma: 1.0 });
    let job = Job::new(input, output, &chain, Options::default())?;
    let outcome = job.run(&Grid::connect_blocking()?, |_progress| {})?;
    println!("painted {}", outcome.summary.output);
    Ok(())
}
