use std::cell::Cell;

use jinni::{Error, prelude::*};

use crate::{
    grid,
    tasks::{Act, Square},
};

#[tokio::test]
async fn results_come_typed_and_in_input_order() {
    let grid = Grid::local().await.unwrap();
    let handle = grid.submit(Square(7));
    let all: Vec<u64> = grid.map((0..100_000).map(Square)).try_collect().await.unwrap();
    assert!(all.into_iter().eq((0..100_000).map(|n| n * n)));
    assert_eq!(handle.await.unwrap(), 49);
}

#[test]
fn an_empty_map_ends_at_once() {
    assert_eq!(grid().map((0..0).map(Square)).blocking().count(), 0);
}

#[test]
fn an_unordered_map_yields_each_result_once() {
    let results = grid().map_unordered((0..20_000).map(Square)).blocking();
    let mut all = results.collect::<Result<Vec<_>, _>>().unwrap();
    all.sort_unstable();
    assert!(all.into_iter().eq((0..20_000).map(|n| n * n)));
}

#[test]
fn a_result_is_not_held_back_by_a_long_task_behind_it() {
    let folder = tempfile::tempdir().unwrap();
    let never = folder.path().join("never");
    let tasks = (0..500).map(|_| Act::Nothing).chain([Act::Await(never)]);
    assert_eq!(grid().map_unordered(tasks).blocking().take(500).filter(Result::is_ok).count(), 500);
}

#[test]
fn tasks_queued_behind_a_stuck_one_move_to_a_free_slot() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let gate = folder.path().join("gate");
    // With one slot there is nowhere to move to, and the gate must open first.
    let (waits, opens) = if grid.slots() > 1 { (2000, 2001) } else { (2001, 2000) };
    let task = |index| match index {
        _ if index == waits => Act::Await(gate.clone()),
        _ if index == opens => Act::Touch(gate.clone()),
        _ => Act::Nothing,
    };
    assert_eq!(grid.map((0..4000).map(task)).blocking().filter(Result::is_ok).count(), 4000);
}

#[test]
fn an_ordered_map_runs_on_far_past_a_slow_task() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let gate = folder.path().join("gate");
    let (waits, opens) = if grid.slots() > 1 { (0, 50_000) } else { (50_000, 0) };
    let task = |index| match index {
        _ if index == waits => Act::Await(gate.clone()),
        _ if index == opens => Act::Touch(gate.clone()),
        _ => Act::Nothing,
    };
    assert!(grid.map((0..).map(task)).blocking().take(50_001).all(|result| result.is_ok()));
}

#[test]
fn an_endless_iterator_is_read_only_a_bounded_way_ahead() {
    let pulled = Cell::new(0);
    let tasks = (0..).map(Square).inspect(|_| pulled.set(pulled.get() + 1));
    let grid = grid();
    for (consumed, result) in grid.map_unordered(tasks).blocking().take(150_000).enumerate() {
        result.unwrap();
        assert!(pulled.get() - consumed <= 32_769 + 2 * grid.slots());
    }
}

#[test]
fn an_unread_map_blocks_no_submission_inside_a_loop_over_it() {
    let grid = grid();
    let _unread = grid.map((0..).map(Square));
    for result in grid.map((0..200).map(Square)).blocking() {
        let square = result.unwrap();
        assert_eq!(grid.submit(Square(square)).wait().unwrap(), square * square);
    }
}

#[test]
fn more_single_tasks_than_the_credit_all_finish() {
    let grid = grid();
    let handles: Vec<_> = (0..70_000).map(|n| grid.submit(Square(n))).collect();
    drop(grid);
    assert!(handles.into_iter().map(|it| it.wait().unwrap()).eq((0..70_000).map(|n| n * n)));
}

#[test]
fn a_batch_may_mix_types() {
    let tasks = [AnyTask::new(Square(3)), Act::Nothing.into()];
    let outputs: Vec<_> = grid().map(tasks).blocking().map(Result::unwrap).collect();
    assert_eq!(outputs[0].downcast::<u64>().unwrap(), 9);
    assert_eq!(outputs[1].task_name(), "local::tasks::Act");
    assert!(outputs[1].is::<u32>());
    let wrong = outputs[1].downcast::<u64>().unwrap_err();
    assert_eq!(wrong.to_string(), "task local::tasks::Act: its output is no u64");
}

#[test]
fn filters_narrow_each_other() {
    let grid = grid().on("cores >= 1").unwrap();
    assert_eq!(grid.on("os == 'linux'").unwrap().submit(Square(2)).wait().unwrap(), 4);
    let nowhere = grid.on("os == 'plan9'").unwrap().on("cores >= 1 || true").unwrap();
    let error = nowhere.submit(Square(2)).wait().unwrap_err();
    assert!(matches!(&error, Error::NoHost(why) if why.contains("os is")), "{error}");
    assert_eq!(grid.submit(Square(3)).wait().unwrap(), 9);
}

#[test]
fn a_malformed_filter_is_refused_before_anything_is_sent() {
    assert!(matches!(grid().on("cores >= "), Err(Error::Filter(_))));
}
