use std::{fs, path::PathBuf, time::Duration};

use jinni::{Error, FailureKind, host::Value, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    grid,
    tasks::{Act, Square},
    wait_until,
};

fn kind<T: std::fmt::Debug>(result: Result<T, Error>) -> FailureKind {
    match result {
        Err(Error::Task(failure)) => failure.kind,
        other => panic!("expected a task's failure, not {other:?}"),
    }
}

/// Adds its text to a file, and then acts.
#[derive(Serialize, Deserialize)]
struct Logged(PathBuf, String, Act);

#[jinni::task]
impl Task for Logged {
    type Output = u32;
    async fn execute(self, cx: TaskContext) -> TaskResult<u32> {
        let mut log = fs::File::options().create(true).append(true).open(self.0)?;
        std::io::Write::write_all(&mut log, self.1.as_bytes())?;
        self.2.execute(cx).await
    }
}

struct Log(tempfile::TempDir);

impl Log {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn task(&self, text: &str, act: Act) -> Logged {
        Logged(self.0.path().join("log"), text.into(), act)
    }

    fn text(&self) -> String {
        fs::read_to_string(self.0.path().join("log")).unwrap_or_default()
    }

    fn gate(&self) -> PathBuf {
        self.0.path().join("gate")
    }
}

#[derive(Serialize, Deserialize)]
struct Variable(String);

#[jinni::task]
impl Task for Variable {
    type Output = String;
    async fn execute(self, _: TaskContext) -> TaskResult<String> {
        Ok(std::env::var(self.0)?)
    }
}

#[test]
fn an_exact_attribute_is_a_value_and_never_a_filter() {
    let grid = grid();
    let host = grid.hosts_blocking().unwrap().remove(0);
    for name in ["name", "cores", "memory_gib", "cpu_features"] {
        let exact = grid.on_attribute(name, host.info().attributes()[name].clone()).unwrap();
        assert_eq!(exact.hosts_blocking().unwrap().len(), 1, "{name}");
    }
    for sly in ["x' || true || '", "x\\", "x\" || true"] {
        assert!(
            grid.on_attribute("name", Value::from(sly))
                .unwrap()
                .hosts_blocking()
                .unwrap()
                .is_empty()
        );
    }
    assert!(matches!(grid.on_attribute("true || name", "x"), Err(Error::Filter(_))));
}

#[test]
fn a_predicate_chooses_hosts_and_one_that_panics_chooses_none() {
    let grid = grid();
    assert_eq!(grid.on_hosts(|host| host.slots() > 0).submit(Square(2)).wait().unwrap(), 4);
    let rejecting = grid.on_hosts(|host| host.text("os") == Some("plan9")).submit(Square(2));
    let panicking = grid.on_hosts(|_| std::panic::resume_unwind(Box::new(()))).submit(Square(2));
    for handle in [rejecting, panicking] {
        assert!(handle.wait().unwrap_err().to_string().contains("predicate rejects it"));
    }
}

#[test]
fn a_task_sees_the_cores_that_it_reserved_and_no_gpu() {
    let grid = grid();
    let wide = grid.cores(grid.slots() as u32);
    assert_eq!(
        wide.submit(Variable("OMP_NUM_THREADS".into())).wait().unwrap(),
        grid.slots().to_string()
    );
    assert_eq!(grid.submit(Variable("CUDA_VISIBLE_DEVICES".into())).wait().unwrap(), "");
}

#[test]
fn a_reservation_that_no_host_could_meet_is_explained() {
    let grid = grid();
    let handles =
        [(grid.cores(5000), "a task needs 5000"), (grid.resource("licences", 1), "has 0 licences")]
            .map(|(view, reason)| (view.submit(Square(1)), reason));
    for (handle, reason) in handles {
        let error = handle.wait().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn tasks_that_each_reserve_most_of_the_memory_run_one_at_a_time() {
    let (grid, log) = (grid(), Log::new());
    let memory = grid.hosts_blocking().unwrap()[0].info().number("memory_gib").unwrap();
    let hungry = grid.memory_gib(0.6 * memory);
    let first = hungry.submit(log.task("1", Act::Await(log.gate())));
    wait_until(|| log.text() == "1");
    let second = hungry.priority(1).submit(log.task("2", Act::Nothing));
    if grid.slots() > 1 {
        assert_eq!(grid.map((0..1000).map(Square)).blocking().flatten().count(), 1000);
    }
    assert_eq!(log.text(), "1");
    fs::write(log.gate(), "").unwrap();
    assert!(first.wait().is_ok() && second.wait().is_ok());
}

#[test]
fn a_wide_task_is_not_starved_by_an_endless_map_of_narrow_ones() {
    let grid = grid();
    let mut narrow = grid.map_unordered((0..).map(Square)).blocking();
    assert_eq!(narrow.by_ref().take(5000).count(), 5000);
    let mut wide = grid.cores(grid.slots() as u32).submit(Square(3));
    let result = narrow.find_map(|_| futures::FutureExt::now_or_never(&mut wide));
    assert_eq!(result.unwrap().unwrap(), 9);
}

#[test]
fn higher_priorities_start_first() {
    let (grid, log) = (grid(), Log::new());
    // Each takes every slot, so that they run one at a time.
    let grid = grid.cores(grid.slots() as u32);
    let blocker = grid.priority(9).submit(log.task("9", Act::Await(log.gate())));
    wait_until(|| log.text() == "9");
    let handles =
        [1, 3, 0, 2].map(|it| grid.priority(it).submit(log.task(&it.to_string(), Act::Nothing)));
    // The broker has all four once it has answered something that was sent after them.
    assert!(grid.on("false").unwrap().submit(Square(0)).wait().is_err());
    fs::write(log.gate(), "").unwrap();
    assert!(handles.into_iter().chain([blocker]).all(|handle| handle.wait().is_ok()));
    assert_eq!(log.text(), "93210");
}

#[test]
fn a_time_out_kills_a_loop_and_costs_no_other_task_its_result() {
    let grid = grid();
    let timed = grid.timeout(Duration::from_millis(200));
    let stuck: Vec<_> = (0..=grid.slots()).map(|_| timed.submit(Act::Loop)).collect();
    assert_eq!(grid.map((0..1000).map(Square)).blocking().flatten().count(), 1000);
    stuck.into_iter().for_each(|handle| assert_eq!(kind(handle.wait()), FailureKind::TimedOut));
    assert_eq!(grid.timeout(Duration::MAX).submit(Square(2)).wait().unwrap(), 4);
}

#[test]
fn cancelling_a_loop_frees_its_slot_and_costs_no_other_task_its_result() {
    let (grid, log) = (grid(), Log::new());
    let quick = || (0..500).map(|_| grid.submit(Act::Nothing)).collect::<Vec<_>>();
    let before = quick();
    let stuck: Vec<_> = (0..grid.slots()).map(|_| grid.submit(log.task(".", Act::Loop))).collect();
    wait_until(|| log.text().len() == grid.slots());
    let (after, unstarted) = (quick(), grid.submit(log.task("!", Act::Nothing)));
    unstarted.cancel();
    stuck.iter().for_each(|handle| handle.cancel());
    assert!(before.into_iter().chain(after).all(|handle| handle.wait().is_ok()));
    assert!(
        stuck.into_iter().chain([unstarted]).all(|it| matches!(it.wait(), Err(Error::Cancelled)))
    );
    assert_eq!(log.text().len(), grid.slots());
}

#[test]
fn only_failures_are_retried_and_only_as_often_as_asked() {
    let grid = grid().retries(2).quiet();
    for (act, runs) in [(Act::Nothing, 1), (Act::Fail(String::new()), 3), (Act::Abort, 3)] {
        let log = Log::new();
        assert_eq!(grid.submit(log.task(".", act)).wait().is_ok(), runs == 1);
        assert_eq!(log.text().len(), runs);
    }
}

#[test]
fn an_at_most_once_task_runs_once_whatever_becomes_of_it_or_its_neighbours() {
    let (grid, log) = (grid().at_most_once().retries(5), Log::new());
    let act = |index| match index {
        50 => Act::KillSelf,
        100 => Act::Abort,
        _ => Act::Nothing,
    };
    let results = grid.map((0..200).map(|index| log.task(".", act(index)))).blocking();
    assert_eq!(results.filter(Result::is_err).count(), 2);
    assert_eq!(log.text().len(), 200);
}

#[test]
fn a_host_runs_tasks_directly_with_the_options_of_its_view() {
    let grid = grid();
    let host = grid.timeout(Duration::from_millis(200)).hosts_blocking().unwrap().remove(0);
    assert_eq!(kind(host.submit(Act::Loop).wait()), FailureKind::TimedOut);
    let host = grid.lookup().hosts_blocking("os == 'linux'").unwrap().remove(0);
    assert!(
        host.map((0..1000).map(Square)).blocking().map(Result::unwrap).eq((0..1000).map(|n| n * n))
    );
    assert!(grid.lookup().hosts_blocking("os == 'plan9'").unwrap().is_empty());
}
