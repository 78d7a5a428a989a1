//! Hears what tasks do while they run: through a closure, and as a stream.
//!
//! ```text
//! cargo run --release --example listeners
//! ```

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

/// Counts the primes in a range of a thousand numbers.
#[derive(Serialize, Deserialize)]
struct Primes {
    thousand: u64,
}

/// An event of the task's own: two primes that differ by two.
#[derive(Serialize, Deserialize)]
struct Twins(u64);

#[jinni::task]
impl Task for Primes {
    type Output = u64;

    async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
        let is_prime = |n: u64| n > 1 && (2..=n.isqrt()).all(|factor| !n.is_multiple_of(factor));
        let mut count = 0;
        for step in 1..=1000 {
            let n = self.thousand * 1000 + step;
            count += u64::from(is_prime(n));
            if is_prime(n) && is_prime(n + 2) {
                cx.emit(Twins(n))?;
            }
            if step % 500 == 0 {
                cx.progress(step as f64 / 1000.0);
            }
        }
        Ok(count)
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let grid = Grid::connect().await?;

    // One task, with a listener. The program carries on meanwhile.
    grid.submit_with(Primes { thousand: 0 }, |event: Event| match event.kind {
        EventKind::Started { host } => eprintln!("started on {host}"),
        EventKind::Progress(done) => eprintln!("{:.0}% done", done * 100.0),
        _ => {}
    })
    .await?;

    // A whole job, as a stream. It ends when the map has, since the view is not kept.
    let (watched, events) = grid.with_events();
    let counts = watched.map((0..100).map(|thousand| Primes { thousand }));
    drop(watched);
    let twins = events.filter_map(async |event| match event.kind {
        EventKind::Emitted(value) => value.downcast::<Twins>(),
        _ => None,
    });
    let (counts, twins) =
        futures::future::join(counts.try_collect::<Vec<_>>(), twins.count()).await;
    println!("{} primes, and {twins} twin pairs, up to 100,000", counts?.iter().sum::<u64>());
    Ok(())
}
