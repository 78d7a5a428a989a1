//! A user's program that places tasks which wait until a LAN test lets them finish.

use std::{fs::File, io::Write, path::PathBuf, thread, time::Duration};

use clap::Parser;
use jinni::{Bytes, placement::Policy, prelude::*};
use serde::{Deserialize, Serialize};

#[derive(Parser)]
struct Options {
    /// Tasks note their start in `BOARD/starts`, then wait for `BOARD/open` or `BOARD/HOST`.
    board: PathBuf,
    tasks: usize,
    policy: Policy,
    #[arg(long = "where", default_value = "true")]
    filter: String,
    /// The size of each task.
    #[arg(long, default_value_t = 0)]
    bytes: usize,
    #[arg(long)]
    at_most_once: bool,
}

#[derive(Serialize, Deserialize)]
struct Hold {
    board: PathBuf,
    index: usize,
    load: Bytes,
}

#[jinni::task]
impl Task for Hold {
    type Output = String;

    async fn execute(self, cx: TaskContext) -> TaskResult<String> {
        let line = format!("{} {}\n", self.index, cx.host_name());
        File::options().append(true).open(self.board.join("starts"))?.write_all(line.as_bytes())?;
        while !["open", cx.host_name()].iter().any(|gate| self.board.join(gate).exists()) {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(cx.host_name().into())
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let Options { board, tasks, policy, filter, bytes, at_most_once } = Options::parse();
    let grid = Grid::connect().await?.on(&filter)?;
    let grid = if at_most_once { grid.at_most_once() } else { grid };
    let make = |index| {
        let mut load = vec![0; bytes];
        fastrand::fill(&mut load);
        Hold { board: board.clone(), index, load: load.into() }
    };
    let mut results = grid.place(tasks, make, policy.into());
    while let Some((index, result)) = results.next().await {
        match result {
            Ok(host) => println!("{index} {host}"),
            Err(error) => eprintln!("failed: {error}"),
        }
    }
    eprintln!("{}", results.report());
    Ok(())
}
