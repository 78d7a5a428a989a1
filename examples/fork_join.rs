//! Counts the ways to place ten queens, with a task for each partial board.
//!
//! ```text
//! cargo run --release --example fork_join
//! ```

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

const SIZE: usize = 10;

/// The column of the queen in each row so far.
#[derive(Serialize, Deserialize)]
struct Board(Vec<usize>);

#[jinni::task]
impl Task for Board {
    type Output = u64;

    async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
        if self.0.len() == SIZE {
            return Ok(1);
        }
        let is_safe = |column: &usize| {
            let mut above = self.0.iter().rev().zip(1..);
            above.all(|(other, rows)| other != column && other.abs_diff(*column) != rows)
        };
        let boards =
            (0..SIZE).filter(is_safe).map(|column| Board([&self.0[..], &[column]].concat()));
        // While this task waits, its slot runs other tasks: first of all, these.
        let counts: Vec<u64> = cx.grid().map(boards).try_collect().await?;
        Ok(counts.iter().sum())
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    println!("{}", Grid::connect().await?.submit(Board(Vec::new())).await?);
    Ok(())
}
