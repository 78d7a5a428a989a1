//! Builds a table once in each runner, and uses it in many tasks.
//!
//! ```text
//! cargo run --release --example warm
//! ```

use std::{sync::OnceLock, time::Instant};

use jinni::prelude::*;

const LIMIT: usize = 1_000_000;
const BLOCK: usize = 10_000;

static STARTED: OnceLock<Instant> = OnceLock::new();

/// Runners skip `main`, so what `main` would prepare is prepared here.
#[jinni::setup]
fn start_clock() {
    STARTED.get_or_init(Instant::now);
}

/// Says for each number whether it is prime. It never travels, so it needs no serde.
struct Sieve(Vec<bool>);

fn sieve() -> Sieve {
    let mut is_prime: Vec<_> = (0..LIMIT).map(|n| n >= 2).collect();
    for factor in 2..=LIMIT.isqrt() {
        (factor * factor..LIMIT).step_by(factor).for_each(|n| is_prime[n] = false);
    }
    Sieve(is_prime)
}

#[jinni::task]
fn count_primes(cx: TaskContext, start: usize) -> TaskResult<usize> {
    let Sieve(is_prime) = cx.warm(|| {
        let age = STARTED.get().expect("the hook has run").elapsed();
        eprintln!("sieving on {}, {age:.1?} after its runner started", cx.host_name());
        Ok(sieve())
    })?;
    Ok(is_prime[start..start + BLOCK].iter().filter(|it| **it).count())
}

#[jinni::main]
fn main() -> Result<(), jinni::Error> {
    let grid = Grid::connect_blocking()?;
    let counts = grid.map((0..LIMIT).step_by(BLOCK).map(count_primes)).blocking();
    println!("{} primes below {LIMIT}", counts.sum::<Result<usize, _>>()?);
    Ok(())
}
