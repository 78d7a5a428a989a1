use std::{path::PathBuf, time::Duration};

use jinni::{Bytes, Error, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    grid,
    runners::{ends_the_tree, stuck_with_child},
    tasks::{Act, Square},
};

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Style {
    Await,
    Block,
    Map,
    /// With an option, so that every child is in another process.
    Apart,
}

#[derive(Serialize, Deserialize)]
struct Fib(u64, Style);

#[jinni::task]
impl Task for Fib {
    type Output = u64;
    async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
        let Self(n @ 2.., style) = self else { return Ok(self.0) };
        let (grid, children) = (cx.grid(), [Self(n - 1, style), Self(n - 2, style)]);
        let grid = if let Style::Apart = style { grid.retries(0) } else { grid };
        if let Style::Map = style {
            return Ok(grid.map(children).try_collect::<Vec<_>>().await?.iter().sum());
        }
        let [a, b] = children.map(|child| grid.submit(child));
        Ok(if let Style::Block = style { a.wait()? + b.wait()? } else { a.await? + b.await? })
    }
}

#[test]
fn recursion_gives_the_right_answer_in_every_style() {
    let grid = grid();
    for style in [Style::Await, Style::Block, Style::Map] {
        assert_eq!(grid.submit(Fib(20, style)).wait().unwrap(), 6765);
    }
    assert_eq!(grid.submit(Fib(10, Style::Apart)).wait().unwrap(), 55);
}

#[test]
fn recursion_finishes_when_each_task_takes_every_slot() {
    let grid = grid();
    assert_eq!(grid.cores(grid.slots() as u32).submit(Fib(8, Style::Apart)).wait().unwrap(), 21);
}

/// A line of descendants, of which the last acts.
#[derive(Serialize, Deserialize)]
struct Chain {
    length: u32,
    style: Style,
    last: Act,
}

#[jinni::task]
impl Task for Chain {
    type Output = u32;
    async fn execute(self, cx: TaskContext) -> TaskResult<u32> {
        let Some(length) = self.length.checked_sub(1) else { return self.last.execute(cx).await };
        let (style, child) = (self.style, Self { length, ..self });
        Ok(match style {
            Style::Block => cx.grid().submit(child).wait()?,
            Style::Apart => cx.grid().retries(0).submit(child).await?,
            _ => cx.grid().submit(child).await?,
        })
    }
}

#[test]
fn tasks_nest_to_any_depth() {
    let grid = grid();
    for (length, style) in [(100_000, Style::Await), (1000, Style::Block), (40, Style::Apart)] {
        assert!(grid.submit(Chain { length, style, last: Act::Nothing }).wait().is_ok());
    }
}

#[test]
fn a_descendants_failure_is_its_own_and_reaches_its_parent() {
    let grid = grid().quiet();
    for (last, cause) in [(Act::Panic("deep".into()), "panicked on"), (Act::Abort, "crashed on")] {
        let error = grid.submit(Chain { length: 3, style: Style::Await, last }).wait().unwrap_err();
        let error = error.to_string();
        assert_eq!(
            (error.matches("failed on").count(), error.matches(cause).count()),
            (3, 1),
            "{error}"
        );
    }
}

#[test]
fn cancelling_a_parent_ends_its_descendants() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let parent = grid.submit(Chain {
        length: 3,
        style: Style::Apart,
        last: stuck_with_child(folder.path()),
    });
    ends_the_tree(folder.path(), || parent.cancel());
}

#[derive(Serialize, Deserialize)]
enum Master {
    /// Sums this many squares.
    Sum(u64),
    /// Returns once its child has written to the file, and does not wait for it.
    Forsake(Act, PathBuf),
    /// Submits a child that needs this much memory, at most once if told to.
    Demand(f64, bool),
    Double(Bytes),
    Direct,
    /// Calls a host that it finds through the lookup, at most once if told to.
    LookUp(bool),
    /// Submits from another thread, once it is itself waiting.
    Delegate,
}

#[derive(Serialize, Deserialize)]
struct Double(Bytes);

#[jinni::task]
impl Task for Double {
    type Output = Bytes;
    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        Ok(self.0.repeat(2).into())
    }
}

#[jinni::task]
impl Task for Master {
    type Output = u64;
    async fn execute(self, cx: TaskContext) -> TaskResult<u64> {
        let grid = cx.grid();
        Ok(match self {
            Self::Sum(count) => {
                grid.map_unordered((0..count).map(Square)).blocking().sum::<Result<_, _>>()?
            }
            Self::Forsake(child, gate) => {
                std::mem::forget(grid.submit(child));
                Act::Await(gate).execute(cx).await?.into()
            }
            Self::Demand(gib, false) => grid.memory_gib(gib).submit(Square(2)).await?,
            Self::Demand(_, true) => grid.at_most_once().submit(Square(2)).await?,
            Self::Double(data) => grid.submit(Double(data)).await?.len() as u64,
            Self::LookUp(once) => {
                let host = grid.lookup().hosts("").await?.remove(0);
                if once { host.at_most_once() } else { Grid::clone(&host) }
                    .submit(Square(5))
                    .await?
            }
            Self::Delegate => {
                let later = async move {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    grid.submit(Square(5)).await
                };
                tokio::spawn(later).await??
            }
            Self::Direct => grid.hosts().await?[0].submit(Square(5)).await?,
        })
    }
}

#[test]
fn many_masters_on_one_core_each_get_their_workers_results() {
    // The grid's threads and runners inherit this. It gets one slot, and they preempt each other.
    let on_one_core = || {
        let mut one = rustix::thread::CpuSet::new();
        one.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        grid()
    };
    let grid = std::thread::spawn(on_one_core).join().unwrap();
    assert_eq!(grid.slots(), 1);
    let sums = grid.map((0..100).map(|_| Master::Sum(100))).blocking();
    assert_eq!(sums.filter(|sum| *sum.as_ref().unwrap() == 328_350).count(), 100);
}

#[test]
fn children_take_large_values_and_direct_calls() {
    let grid = grid();
    assert_eq!(grid.submit(Master::Double(vec![7; 3 << 20].into())).wait().unwrap(), 6 << 20);
    assert_eq!(grid.submit(Master::Direct).wait().unwrap(), 25);
}

#[test]
fn a_child_that_outlives_its_parent_is_cancelled() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let gate = folder.path().join("gate");
    let parent = grid.submit(Master::Forsake(stuck_with_child(folder.path()), gate.clone()));
    ends_the_tree(folder.path(), || std::fs::write(gate, "").unwrap());
    assert!(parent.wait().is_ok());
}

#[test]
fn a_child_that_only_its_ancestors_block_fails_and_one_that_fits_runs() {
    let grid = grid();
    let memory = grid.hosts_blocking().unwrap()[0].info().number("memory_gib").unwrap();
    let parent = grid.memory_gib(0.6 * memory).timeout(Duration::from_secs(60));
    assert_eq!(parent.submit(Master::Demand(0.3 * memory, false)).wait().unwrap(), 4);
    let error = parent.submit(Master::Demand(0.6 * memory, false)).wait().unwrap_err().to_string();
    assert!(error.contains("ancestors hold its memory_gib"), "{error}");
}

/// Once its sibling has started too, it submits a child that needs this much memory.
#[jinni::task]
async fn rival(cx: TaskContext, own: PathBuf, other: PathBuf, gib: f64) -> TaskResult<u64> {
    // Having had a child, it lends its slot while it sleeps.
    cx.grid().submit(Act::Touch(own)).await?;
    while !other.exists() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(cx.grid().memory_gib(gib).submit(Square(2)).await?)
}

#[test]
fn of_siblings_that_hold_what_their_children_need_one_fails_and_the_other_goes_on() {
    let (grid, folder) = (grid().quiet(), tempfile::tempdir().unwrap());
    let gib = 0.4 * grid.hosts_blocking().unwrap()[0].info().number("memory_gib").unwrap();
    let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
    let parents = [rival(a.clone(), b.clone(), gib), rival(b, a, gib)];
    let results = grid.memory_gib(gib).timeout(Duration::from_secs(60)).map(parents).blocking();
    let mut results = Vec::from_iter(results.map(|it| it.map_err(|error| error.to_string())));
    results.sort();
    assert!(
        matches!(&results[..], [Ok(4), Err(error)] if error.contains("the memory_gib that the task needs is held")),
        "{results:?}"
    );
}

#[test]
fn an_at_most_once_child_needs_an_at_most_once_parent() {
    let grid = grid();
    assert_eq!(grid.at_most_once().submit(Master::Demand(0.0, true)).wait().unwrap(), 4);
    let error = grid.submit(Master::Demand(0.0, true)).wait().unwrap_err().to_string();
    assert!(error.ends_with(&Error::RepeatableParent.to_string()), "{error}");
}

#[test]
fn a_descendants_output_reaches_the_client() {
    let last = Act::Print("from below\n".into());
    let (_handle, events) =
        grid().quiet().submit_watched(Chain { length: 2, style: Style::Apart, last });
    let printed =
        |event: Event| matches!(event.kind, EventKind::Stdout(data) if data == "from below\n");
    assert!(events.blocking().any(printed));
}

#[test]
fn a_parent_lends_its_slots_however_it_submits() {
    let grid = grid();
    let wide = grid.cores(grid.slots() as u32).timeout(Duration::from_secs(60));
    for master in [Master::Direct, Master::LookUp(false), Master::Delegate] {
        assert_eq!(wide.submit(master).wait().unwrap(), 25);
    }
    let error = grid.submit(Master::LookUp(true)).wait().unwrap_err().to_string();
    assert!(error.ends_with(&Error::RepeatableParent.to_string()), "{error}");
}
