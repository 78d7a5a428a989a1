//! Pi on the embedded grid.

use jinni::Grid;
use jinni_pi::{Error, MAX_INTERVALS, pi};

#[tokio::test]
async fn any_number_of_tasks_gives_the_same_bits() {
    let grid = Grid::local().await.unwrap();
    let intervals = 1_000_003;
    let chosen = pi(&grid, intervals, None).await.unwrap();
    assert!((chosen - std::f64::consts::PI).abs() < 1e-13);
    for tasks in [1, 2, 7, 61, u64::MAX] {
        assert_eq!(pi(&grid, intervals, Some(tasks)).await.unwrap(), chosen, "{tasks} tasks");
    }
}

#[tokio::test]
async fn impossible_counts_are_refused() {
    let grid = Grid::local().await.unwrap();
    for intervals in [0, MAX_INTERVALS + 1] {
        assert!(matches!(pi(&grid, intervals, None).await, Err(Error::Intervals(_))));
    }
    assert!(matches!(pi(&grid, 10, Some(0)).await, Err(Error::NoTasks)));
}
