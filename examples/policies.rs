//! Divides the same job among the hosts by each policy, and prints what each host did.
//!
//! ```text
//! cargo run --release --example policies
//! ```

use jinni::{Bytes, placement::Policy, prelude::*};
use serde::{Deserialize, Serialize};

const BLOCKS: usize = 40;
const BLOCK_BYTES: usize = 500_000;

#[derive(Serialize, Deserialize)]
struct Sort(Bytes);

#[jinni::task]
impl Task for Sort {
    type Output = Bytes;

    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        let mut block = Vec::from(self.0);
        block.sort_unstable();
        Ok(block.into())
    }
}

/// It may be called twice for an index, if that block's task goes to a second host.
fn block(index: usize) -> Sort {
    let mut block = vec![0; BLOCK_BYTES];
    fastrand::Rng::with_seed(index as u64).fill(&mut block);
    Sort(block.into())
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let grid = Grid::connect().await?;
    for policy in Policy::ALL {
        let mut sorted = grid.place(BLOCKS, block, policy.into());
        while let Some((index, block)) = sorted.next().await {
            anyhow::ensure!(block?.is_sorted(), "block {index} is out of order");
        }
        println!("{}\n", sorted.report());
    }
    Ok(())
}
