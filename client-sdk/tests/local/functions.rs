//! Plain functions as tasks, and the grid as a tower service.

use std::{error::Error, fs, path::PathBuf, time::Duration};

use anyhow::Context;
use jinni::prelude::*;
use tower::{ServiceBuilder, ServiceExt};

use crate::{grid, wait_until};

#[jinni::task]
fn nothing() {}

#[jinni::task]
fn label(mut text: String, (x, y): (i32, i32), _: Option<u8>) -> String {
    text += &format!(" at {x},{y}");
    text
}

#[jinni::task]
async fn fib(cx: TaskContext, n: u32) -> TaskResult<u64> {
    if n < 2 {
        return Ok(n.into());
    }
    let (one, other) = (cx.grid().submit(fib(n - 1)), cx.grid().submit(fib(n - 2)));
    Ok(one.await? + other.await?)
}

#[jinni::task]
fn factorial(cx: &TaskContext, n: u64) -> Result<u64, jinni::Error> {
    Ok(if n == 0 { 1 } else { n * cx.grid().submit(factorial(n - 1)).wait()? })
}

#[test]
fn a_function_builds_a_task_and_can_still_be_called_in_place() {
    let grid = grid();
    grid.submit(nothing()).wait().unwrap();
    let task = label("tree".into(), (3, -4), None);
    assert_eq!(format!("{task:?}"), r#"label("tree", (3, -4), None)"#);
    assert_eq!(AnyTask::new(task.clone()).name(), "local::functions::label");
    assert_eq!(grid.submit(task).wait().unwrap(), "tree at 3,-4");
    assert_eq!(label::call("bush".into(), (0, 1), None), "bush at 0,1");
}

#[test]
fn functions_recurse_whether_async_or_not() {
    let grid = grid();
    assert_eq!(grid.submit(fib(12)).wait().unwrap(), 144);
    assert_eq!(grid.submit(factorial(10)).wait().unwrap(), 3_628_800);
}

type Parsed = Result<u8, Box<dyn Error>>;

/// Neither a `Result`, nor `Clone`, nor `Debug`.
#[derive(serde::Serialize, serde::Deserialize)]
struct SearchResult(u8);

#[jinni::task]
fn through_alias(text: String) -> Parsed {
    Ok(text.parse()?)
}

#[jinni::task]
fn with_text() -> Result<(), &'static str> {
    Err("plain words")
}

#[jinni::task]
fn with_causes() -> TaskResult<u8> {
    "".parse().context("while counting")
}

#[jinni::task]
fn next_result(found: SearchResult) -> SearchResult {
    SearchResult(found.0 + 1)
}

#[test]
fn any_result_is_unwrapped_and_nothing_else_is() {
    let grid = grid();
    assert_eq!(grid.submit(through_alias("7".into())).wait().unwrap(), 7);
    assert_eq!(grid.submit(next_result(SearchResult(1))).wait().unwrap().0, 2);
    let failures = [
        (AnyTask::new(through_alias("x".into())), "invalid digit"),
        (AnyTask::new(with_text()), "plain words"),
        (AnyTask::new(with_causes()), "while counting: cannot parse"),
    ];
    for (task, phrase) in failures {
        let error = grid.submit(task).wait().unwrap_err().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}

/// Writes the id of its process, and never ends.
#[jinni::task]
pub fn hang(file: PathBuf) -> std::io::Result<()> {
    fs::write(file, format!("{}.", std::process::id()))?;
    loop {
        std::thread::park();
    }
}

/// Waits for [`hang`] to start, calls `end`, and waits for its process to go.
pub fn ends_the_hang(file: &std::path::Path, end: impl FnOnce()) {
    let id = || fs::read_to_string(file).unwrap_or_default();
    wait_until(|| id().ends_with('.'));
    let process = PathBuf::from("/proc").join(id().trim_end_matches('.'));
    assert!(process.exists());
    end();
    wait_until(|| !process.exists());
}

#[tokio::test]
async fn the_grid_serves_under_tower_layers() {
    let layers = ServiceBuilder::new().timeout(Duration::from_secs(60)).map_request(fib);
    let answers = layers.service(grid()).call_all(futures::stream::iter([5, 6, 7]));
    assert_eq!(answers.try_collect::<Vec<_>>().await.unwrap(), [5, 8, 13]);
}

#[tokio::test]
async fn a_tower_time_out_kills_the_task() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let file = folder.path().join("id");
    let mut service = ServiceBuilder::new().timeout(Duration::ZERO).service(grid.clone());
    let call = tower::Service::call(&mut service, hang(file.clone()));
    wait_until(|| file.exists());
    let mut call = Box::pin(call);
    assert!((&mut call).await.unwrap_err().is::<tower::timeout::error::Elapsed>());
    ends_the_hang(&file, || drop(call));
}
