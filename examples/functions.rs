//! Plain functions as tasks, one of them recursive, with a progress bar.
//!
//! ```text
//! cargo run --release --example functions
//! ```

use jinni::prelude::*;

#[jinni::task]
fn collatz_steps(mut n: u64) -> u32 {
    let mut steps = 0;
    while n > 1 {
        n = if n.is_multiple_of(2) { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}

/// Inside the body too, `fib(n)` builds a task.
#[jinni::task]
async fn fib(cx: TaskContext, n: u32) -> TaskResult<u64> {
    if n < 2 {
        return Ok(n.into());
    }
    let (one, other) = (cx.grid().submit(fib(n - 1)), cx.grid().submit(fib(n - 2)));
    Ok(one.await? + other.await?)
}

#[jinni::main]
async fn main() -> Result<(), jinni::Error> {
    let grid = Grid::connect().await?;
    println!("fib(15) = {}", grid.submit(fib(15)).await?);

    let tasks = (1..10_000).map(collatz_steps);
    let steps: Vec<u32> = grid.map(tasks).progress_bar().try_collect().await?;
    println!("the longest chain has {} steps", steps.into_iter().fold(0, u32::max));
    Ok(())
}
