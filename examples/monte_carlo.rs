//! Estimates the volume of a five-dimensional ball by sampling. A seed gives the same digits on
//! any grid.
//!
//! ```text
//! cargo run --release --example monte_carlo -- [SAMPLES] [SEED]
//! ```

use jinni::prelude::*;

/// Each sample has a generator of its own, so it does not matter where or when it is drawn.
#[jinni::mapper(reduce = |a, b| a + b)]
fn height(seed: u64, sample: u64) -> f64 {
    let stream = fastrand::Rng::with_seed(seed).u64(..);
    let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(stream ^ sample).u64(..));
    let squared: f64 = (0..4).map(|_| random.f64()).map(|x| x * x).sum();
    (1.0 - squared).max(0.0).sqrt()
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let argument =
        |index, default| std::env::args().nth(index).map_or(Ok(default), |it| it.parse());
    let (samples, seed) = (argument(1, 1_000_000_000)?, argument(2, 1)?);

    let grid = Grid::connect().await?;
    let sum = grid.par_range(0..samples).progress_bar().map_reduce(height(seed)).await?;
    let sum = sum.ok_or_else(|| anyhow::anyhow!("at least one sample is needed"))?;
    println!("{}", 32.0 * sum / samples as f64);
    Ok(())
}
