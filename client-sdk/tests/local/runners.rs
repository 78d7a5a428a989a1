use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use jinni::prelude::*;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{grid, tasks::Act, wait_until};

#[derive(serde::Serialize, serde::Deserialize)]
struct Surroundings;

#[jinni::task]
impl Task for Surroundings {
    type Output = (BTreeMap<String, String>, i32, PathBuf);
    async fn execute(self, _: TaskContext) -> TaskResult<Self::Output> {
        let niceness = rustix::process::getpriority_process(None)?;
        Ok((std::env::vars().collect(), niceness, std::env::current_dir()?))
    }
}

#[test]
fn tasks_run_at_low_priority_with_little_of_the_hosts_environment() {
    let (environment, niceness, _) = grid().submit(Surroundings).wait().unwrap();
    assert!(niceness >= 10);
    assert_eq!(environment["RAYON_NUM_THREADS"], "1");
    assert_eq!(environment["PATH"], std::env::var("PATH").unwrap());
    assert!(!environment.keys().any(|name| name.starts_with("CARGO") || name.starts_with("JINNI")));
}

#[test]
fn runners_stay_warm_with_one_for_each_slot() {
    let grid = grid();
    let results = grid.map((0..5000).map(|_| Act::Nothing)).blocking();
    let processes: BTreeSet<_> = results.map(Result::unwrap).collect();
    assert!(processes.len() <= grid.slots() && !processes.contains(&std::process::id()));
}

#[test]
fn an_embedded_grid_leaves_no_files() {
    let (.., folder) = grid().submit(Surroundings).wait().unwrap();
    let root = folder.ancestors().find(|it| it.parent() == Some(&std::env::temp_dir())).unwrap();
    assert!(!root.exists());
}

#[test]
fn nor_does_one_that_is_killed_before_its_first_task() {
    const CHILD: &str = "JINNI_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        let _grid = grid();
        eprintln!("ready");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let folder = tempfile::Builder::new().prefix("a $b\n").tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["runners::nor_does_one_that_is_killed", "--nocapture"]);
    command.env(CHILD, "1").env("TMPDIR", folder.path()).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    assert!(BufReader::new(child.stderr.take().unwrap()).lines().any(|it| it.unwrap() == "ready"));
    let entries = || fs::read_dir(&folder).unwrap().count();
    assert_eq!(entries(), 1);
    kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    child.wait().unwrap();
    wait_until(|| entries() == 0);
}

pub fn stuck_with_child(folder: &Path) -> Act {
    Act::Spawn(folder.join("ids")).then(Act::Await(folder.join("never")))
}

/// Waits for the task to start, calls `end`, and waits for its runner and child to go.
pub fn ends_the_tree(folder: &Path, end: impl FnOnce()) {
    let ids = || fs::read_to_string(folder.join("ids")).unwrap_or_default();
    let is_alive =
        |id| fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|it| !it.contains(") Z "));
    wait_until(|| ids().ends_with('.'));
    let ids = ids();
    assert!(ids.split(' ').take(2).all(is_alive));
    end();
    wait_until(|| !ids.split(' ').take(2).any(is_alive));
}

#[test]
fn dropping_a_map_ends_its_tasks_and_frees_their_slots() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let map = grid.map([stuck_with_child(folder.path())]);
    ends_the_tree(folder.path(), || drop(map));
    assert!(grid.submit(Act::Nothing).wait().is_ok());
}

#[test]
fn dropping_the_grid_ends_its_tasks() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    drop(grid.submit(stuck_with_child(folder.path())));
    ends_the_tree(folder.path(), || drop(grid));
}

#[test]
fn a_task_runs_on_after_its_handle_and_filter_are_dropped() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let done = folder.path().join("done");
    drop(grid.on("cores >= 1").unwrap().submit(Act::Touch(done.clone())));
    wait_until(|| done.exists());
}

#[test]
fn a_process_that_a_finished_task_left_behind_ends_with_its_map() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let map = grid.map([Act::Spawn(folder.path().join("ids"))]);
    ends_the_tree(folder.path(), || map.blocking().for_each(|result| assert!(result.is_ok())));
}

#[test]
fn killing_many_runners_leaves_the_grid_whole() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    for round in 0..50 {
        let started = folder.path().join(round.to_string());
        let _map = grid.map([Act::Touch(started.clone()).then(Act::Await("/never".into()))]);
        wait_until(|| started.exists());
    }
}

#[test]
fn a_runner_that_cannot_be_started_is_explained() {
    let grid = grid();
    let (.., folder) = grid.submit(Surroundings).wait().unwrap();
    let scratch = folder.ancestors().find(|it| it.ends_with("scratch")).unwrap();
    fs::remove_dir_all(scratch).unwrap();
    // The crash ends the warm runner, and the next has nowhere to work.
    assert!(grid.submit(Act::Abort).wait().is_err());
    let error = grid.submit(Act::Nothing).wait().unwrap_err().to_string();
    assert!(error.contains("the program does not start there: No such file"), "{error}");
}
