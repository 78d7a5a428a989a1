//! A user's program for the LAN tests of nested tasks, reservations and at-most-once tasks.

use std::{
    collections::BTreeSet, fs::File, io::Write, path::PathBuf, process, thread, time::Duration,
};

use clap::Parser;
use jinni::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Parser)]
enum Job {
    /// Recurse until tasks have run on this many hosts, and print their names.
    Spread { hosts: usize },
    /// Run one task on any host but `a`, whose child holds on `a`. Print the parent's events.
    Parent { board: PathBuf },
    /// Run one task that holds on any host but `a`, at most once.
    Once { board: PathBuf },
    /// Run one task that holds, directly on `b`.
    Direct { board: PathBuf },
    /// Run tasks that each reserve a GPU, and hold.
    Gpus { board: PathBuf, tasks: usize },
}

/// Notes its start in `BOARD/starts`, then waits for `BOARD/open`.
#[derive(Serialize, Deserialize)]
struct Hold(PathBuf);

#[jinni::task]
impl Task for Hold {
    type Output = ();
    async fn execute(self, cx: TaskContext) -> TaskResult<()> {
        let gpus = std::env::var("CUDA_VISIBLE_DEVICES")?;
        let line = format!("{} {} {gpus}\n", cx.host_name(), process::id());
        File::options()
            .create(true)
            .append(true)
            .open(self.0.join("starts"))?
            .write_all(line.as_bytes())?;
        while !self.0.join("open").exists() {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Parent(PathBuf);

#[jinni::task]
impl Task for Parent {
    type Output = ();
    async fn execute(self, cx: TaskContext) -> TaskResult<()> {
        Ok(cx.grid().on("name == 'a'")?.submit(Hold(self.0)).await?)
    }
}

/// A binary tree of this depth, which returns the hosts that its leaves ran on.
#[derive(Serialize, Deserialize)]
struct Tree(u32);

#[jinni::task]
impl Task for Tree {
    type Output = BTreeSet<String>;
    async fn execute(self, cx: TaskContext) -> TaskResult<Self::Output> {
        let Some(depth) = self.0.checked_sub(1) else {
            thread::sleep(Duration::from_millis(10));
            return Ok([cx.host_name().to_owned()].into());
        };
        let [left, right] = [depth; 2].map(|depth| cx.grid().submit(Self(depth)));
        Ok(&left.await? | &right.await?)
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let grid = Grid::connect().await?;
    match Job::parse() {
        Job::Spread { hosts } => {
            // Until every host has the program, the first does most of the work.
            let mut used = BTreeSet::new();
            while used.len() < hosts {
                used = grid.submit(Tree(6)).await?;
            }
            println!("{}", Vec::from_iter(used).join(" "));
        }
        Job::Parent { board } => {
            let report = |event: Event| println!("{:?}", event.kind);
            grid.on("name != 'a'")?.submit_with(Parent(board), report).await?;
        }
        Job::Once { board } => grid.on("name != 'a'")?.at_most_once().submit(Hold(board)).await?,
        Job::Direct { board } => {
            grid.on("name == 'b'")?.hosts().await?[0].submit(Hold(board)).await?
        }
        Job::Gpus { board, tasks } => {
            grid.gpus(1).map((0..tasks).map(|_| Hold(board.clone()))).try_collect::<()>().await?;
        }
    }
    Ok(())
}
