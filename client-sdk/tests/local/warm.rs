//! State that lasts between tasks, and set-up hooks.

use std::{
    collections::BTreeSet,
    env, fs,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use jinni::prelude::*;

use crate::{grid, tasks::Act};

const SABOTAGE: &str = "refuse-to-set-up";

static STEPS: parking_lot::Mutex<Vec<u8>> = parking_lot::Mutex::new(Vec::new());

/// The folder that the runners of one embedded grid share.
fn scratch() -> PathBuf {
    let folder = env::current_dir().unwrap();
    folder.ancestors().find(|it| it.ends_with("scratch")).unwrap().into()
}

#[jinni::setup]
async fn b_second() -> TaskResult<()> {
    tokio::spawn(async { STEPS.lock().push(2) }).await?;
    anyhow::ensure!(!scratch().join(SABOTAGE).exists(), "there is no licence here");
    Ok(())
}

#[jinni::setup]
fn a_first() {
    STEPS.lock().push(1);
}

#[jinni::task]
fn steps() -> Vec<u8> {
    STEPS.lock().clone()
}

#[jinni::task]
fn sabotage() -> std::io::Result<()> {
    fs::write(scratch().join(SABOTAGE), "")
}

#[test]
fn hooks_run_once_in_each_runner_by_name_and_not_in_the_client() {
    for seen in grid().map((0..100).map(|_| steps())).blocking() {
        assert_eq!(seen.unwrap(), [1, 2]);
    }
    assert!(STEPS.lock().is_empty());
}

#[test]
fn a_failing_hook_leaves_the_host_out_with_the_reason() {
    let grid = grid();
    grid.submit(sabotage()).wait().unwrap();
    // The crash ends the warm runner, and the next one runs the hooks.
    assert!(grid.submit(Act::Abort).wait().is_err());
    let error = grid.submit(steps()).wait().unwrap_err();
    assert!(matches!(error, jinni::Error::NoHost(_)), "{error}");
    let reason = "local::warm::b_second failed: there is no licence here";
    assert!(error.to_string().contains(reason), "{error}");
}

static LOADS: AtomicU32 = AtomicU32::new(0);

/// Says which load in which process made the key's value.
#[jinni::task]
fn load_number(cx: TaskContext, key: u8) -> TaskResult<(u32, u8, u32)> {
    let number = cx.warm_by(key, || Ok(LOADS.fetch_add(1, Relaxed)))?;
    Ok((std::process::id(), key, *number))
}

#[test]
fn a_value_is_loaded_once_for_each_key_in_each_runner() {
    let results = grid().map((0..=255).map(|n| load_number(n % 3))).blocking();
    let loads: BTreeSet<_> = results.map(Result::unwrap).collect();
    let keys: BTreeSet<_> = loads.iter().map(|(process, key, _)| (process, key)).collect();
    let numbers: BTreeSet<_> = loads.iter().map(|(process, _, number)| (process, number)).collect();
    assert_eq!((keys.len(), numbers.len()), (loads.len(), loads.len()));
}

#[jinni::task]
fn load_with_setbacks(cx: TaskContext) -> TaskResult<(u8, u16)> {
    anyhow::ensure!(cx.warm::<u8>(|| anyhow::bail!("not yet")).is_err());
    let inner = || Ok(u16::from(*cx.warm(|| Ok(7_u8))?) + 1);
    let outer = *cx.warm(inner)?;
    Ok((*cx.warm(|| Ok(0))?, outer))
}

#[test]
fn a_failed_load_is_tried_again_and_one_load_may_need_another() {
    assert_eq!(grid().submit(load_with_setbacks()).wait().unwrap(), (7, 8));
}
