//! `Grid::place`, where there is one host.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures::FutureExt;
use jinni::{
    Bytes, Error,
    placement::{Placement, Policy},
    prelude::*,
};
use serde::{Deserialize, Serialize};

use crate::{grid, wait_until};

#[derive(Serialize, Deserialize)]
enum Tile {
    Measure(Bytes),
    Fail,
    /// Writes its process id, and never ends.
    Hang(PathBuf),
    /// Places this many tasks itself.
    Nest(usize),
}

#[jinni::task]
impl Task for Tile {
    type Output = usize;

    async fn execute(self, cx: TaskContext) -> TaskResult<usize> {
        match self {
            Self::Measure(bytes) => Ok(bytes.len()),
            Self::Fail => anyhow::bail!("a torn tile"),
            Self::Hang(path) => {
                fs::write(path, std::process::id().to_string())?;
                std::future::pending().await
            }
            Self::Nest(count) => {
                let sizes = cx.grid().place(count, sized, Placement::default());
                Ok(sizes
                    .map(|(_, size)| size)
                    .try_fold(0, async |sum, size| Ok(sum + size))
                    .await?)
            }
        }
    }
}

fn sized(bytes: usize) -> Tile {
    Tile::Measure(vec![7; bytes].into())
}

#[test]
fn every_policy_gives_each_result_once_with_its_index() {
    let grid = grid();
    let name = grid.hosts_blocking().unwrap()[0].name().to_owned();
    for (policy, count) in Policy::ALL.into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 500)]) {
        let mut placed = grid.place(count, sized, policy.into());
        let mut results: Vec<_> =
            placed.blocking().map(|(index, it)| (index, it.unwrap())).collect();
        results.sort_unstable();
        assert!(results.into_iter().eq((0..count).map(|index| (index, index))), "{policy}");
        if count == 500 {
            let report = placed.report();
            let [host] = &report.hosts[..] else { panic!("{report}") };
            assert_eq!((&host.profile.name, host.tasks, host.share), (&name, 500, 1.0));
            assert!(!host.actual.is_zero() && !host.predicted.is_zero(), "{report}");
        }
    }
}

#[test]
fn a_task_that_fails_or_cannot_be_made_costs_the_others_nothing() {
    let make = |index| match index {
        0 | 5 => anyhow::bail!("a short read"),
        7 => Ok(Tile::Fail),
        _ => Ok(sized(index)),
    };
    let results: Vec<_> = grid().try_place(20, make, Placement::default()).blocking().collect();
    let saying = |text| {
        let says = |error: &anyhow::Error| error.to_string().contains(text);
        let failed = results.iter().filter(|(_, result)| result.as_ref().is_err_and(says));
        Vec::from_iter(failed.map(|(index, _)| *index))
    };
    assert_eq!(results.len(), 20);
    assert_eq!((saying("a short read"), saying("a torn tile")), (vec![0, 5], vec![7]));
}

#[test]
fn tasks_are_made_only_as_results_are_read() {
    let grid = grid();
    for policy in [Policy::Adaptive, Policy::Pdds] {
        let made = AtomicUsize::new(0);
        let make = |_| {
            made.fetch_add(1, Ordering::Relaxed);
            sized(16 << 20)
        };
        assert_eq!(grid.place(1 << 40, make, policy.into()).blocking().take(2).count(), 2);
        assert!(made.into_inner() <= 2 * (grid.slots() + 4), "{policy}");
    }
}

#[test]
fn dropping_the_stream_kills_its_tasks() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let path = folder.path().join("pid");
    let mut placed = grid.place(1, |_| Tile::Hang(path.clone()), Placement::default());
    assert!(placed.next().now_or_never().is_none());
    wait_until(|| fs::read(&path).is_ok_and(|pid| !pid.is_empty()));
    let process = format!("/proc/{}/exe", fs::read_to_string(&path).unwrap());
    drop(placed);
    wait_until(|| fs::read_link(&process).is_err());
}

#[test]
fn the_views_filter_applies() {
    let mut placed = grid().on("cores < 0").unwrap().place(1, sized, Placement::default());
    let results: Vec<_> = placed.blocking().collect();
    assert!(matches!(results[..], [(0, Err(Error::NoHost(_)))]), "{results:?}");
}

#[test]
fn a_task_can_place_tasks() {
    assert_eq!(grid().submit(Tile::Nest(10)).wait().unwrap(), 45);
}
