//! Pi by the rectangle rule, on a Jinni grid.
//!
//! Pi is the area under 4 / (1 + x²) from 0 to 1. [`pi`] cuts it into rectangles and has the grid
//! sum them. The result depends on the number of rectangles alone: it is the same to the last bit
//! for any number of tasks, on any hosts.

mod kernel;

use std::ops::Range;

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

/// A hash of this crate's source, by which two builds can tell that they have the same tasks.
#[doc(hidden)]
pub const FINGERPRINT: &str = env!("FINGERPRINT");

/// Ten times what every digit of an `f64` needs, and a fraction of a second's work for one core.
pub const DEFAULT_INTERVALS: u64 = 1_000_000_000;

/// Beyond this, an `f64` can barely tell neighbouring midpoints apart.
pub const MAX_INTERVALS: u64 = 1_000_000_000_000_000;

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The number of intervals is 0 or over [`MAX_INTERVALS`].
    #[error("the number of intervals must be from 1 to {MAX_INTERVALS}, not {0}")]
    Intervals(u64),
    /// The number of tasks is 0.
    #[error("the number of tasks must be at least 1")]
    NoTasks,
    /// The grid could not run a task.
    #[error(transparent)]
    Grid(#[from] jinni::Error),
}

/// Sums `intervals` midpoint rectangles in up to `tasks` tasks; `None` picks a count for the grid.
///
/// The result exceeds pi by about 1 / (12 × intervals²). Work is shared out in blocks of 16,384
/// rectangles, and there are never more tasks than blocks.
pub async fn pi(grid: &Grid, intervals: u64, tasks: Option<u64>) -> Result<f64, Error> {
    if !(1..=MAX_INTERVALS).contains(&intervals) {
        return Err(Error::Intervals(intervals));
    }
    let tasks = match tasks {
        Some(0) => return Err(Error::NoTasks),
        Some(tasks) => tasks,
        None => task_count(intervals, grid.slots()),
    };
    let parts = split(kernel::block_count(intervals), tasks);
    let sums = grid.map_unordered(parts.map(move |blocks| Rectangles { intervals, blocks }));
    let total = sums.try_fold(0, |total, sum| async move { Ok(total + sum) }).await?;
    Ok(kernel::pi_from(total, intervals))
}

#[derive(Serialize, Deserialize)]
struct Rectangles {
    intervals: u64,
    blocks: Range<u64>,
}

#[jinni::task]
impl Task for Rectangles {
    type Output = u128;

    async fn execute(self, _: TaskContext) -> TaskResult<u128> {
        Ok(kernel::sum(self.intervals, self.blocks))
    }
}

fn task_count(intervals: u64, slots: usize) -> u64 {
    // Enough that fast hosts can take more than slow ones, and all finish together.
    const PER_SLOT: u64 = 16;
    // From a few round trips' worth of work to about a tenth of a second, which is cheap to redo.
    const SIZES: Range<u64> = 1 << 22..1 << 31;
    let wanted = PER_SLOT.saturating_mul(slots as u64);
    wanted.clamp(intervals.div_ceil(SIZES.end), intervals.div_ceil(SIZES.start))
}

/// Cuts `0..blocks` into at most `parts` ranges, which differ in length by at most one.
fn split(blocks: u64, parts: u64) -> impl Iterator<Item = Range<u64>> {
    let parts = parts.min(blocks);
    let start = move |part: u64| part * (blocks / parts) + part.min(blocks % parts);
    (0..parts).map(move |part| start(part)..start(part + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_shared_evenly_and_no_part_is_empty() {
        assert_eq!(Vec::from_iter(split(11, 3)), [0..4, 4..8, 8..11]);
        assert_eq!(Vec::from_iter(split(2, u64::MAX)), [0..1, 1..2]);
    }

    #[test]
    fn the_task_count_follows_the_grid_within_bounds_on_task_size() {
        assert_eq!(task_count(1000, 64), 1);
        assert_eq!(task_count(DEFAULT_INTERVALS, 0), 1);
        assert_eq!(task_count(DEFAULT_INTERVALS, 4), 64);
        assert_eq!(task_count(1 << 41, 4), 1024);
    }
}
