//! Uses groups as the second tier's tests ask. It reports on stderr, and prints results on stdout.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::Parser;
use jinni::{
    Bytes,
    group::{Member, Party},
    prelude::*,
};
use serde::{Deserialize, Serialize};

#[derive(Parser)]
enum Command {
    /// Holds a group until a file appears, drops it, and then stays alive.
    Hold { size: usize, until: PathBuf },
    /// Allocates a group, runs a part on it, and prints how each member ended, this many times.
    Play {
        size: usize,
        part: Part,
        #[arg(long, default_value_t = 1)]
        times: usize,
        #[arg(long, default_value = "")]
        on: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
enum Part {
    /// Returns the hosts' names, by rank.
    Names,
    /// Sends to everyone and ends at once, so that links open and close together.
    Blurt,
    /// Checks that nobody passes a barrier early, and that values keep their order.
    March,
    /// Sends its neighbour more than any queue holds, before either receives.
    Flood,
    /// Waits for a value that never comes, and leaves the error in a file named for its host.
    Wait,
    /// The same, but rank 1 crashes.
    Crash,
    /// Waits at a barrier that rank 1 skips.
    Desert,
    /// Allocates a group of two, and returns their names with its own.
    Delegate,
}

/// A part, and the owner's folder.
#[derive(Serialize, Deserialize)]
struct Play(Part, PathBuf);

#[jinni::task]
impl Task for Play {
    type Output = String;

    async fn execute(self, cx: TaskContext) -> TaskResult<String> {
        let group = cx.group()?;
        match (self.0, group.rank()) {
            (Part::Names, _) => {
                group.broadcast("name", cx.host_name()).await?;
                return Ok(group.gather::<String>("name").await?.join(" "));
            }
            (Part::Blurt, _) => group.broadcast("unread", &()).await?,
            (Part::March, _) => march(&group).await?,
            (Part::Flood, _) => flood(&group).await?,
            (Part::Crash, 1) => {
                group.barrier().await?;
                std::process::abort();
            }
            (Part::Wait | Part::Crash, rank) => {
                group.barrier().await?;
                eprintln!("{} waits as rank {rank}", cx.host_name());
                let error = group.recv::<()>("nothing").await.expect_err("nobody sends it");
                fs::write(self.1.join(cx.host_name()), error.to_string())?;
                return Err(error.into());
            }
            (Part::Desert, 1) => {}
            (Part::Desert, _) => group.barrier().await?,
            (Part::Delegate, _) => {
                let team = cx.grid().allocate(2).await?;
                let names = team.start(|_| Self(Part::Names, self.1.clone()))?.results().await?;
                return Ok(format!("{} {}", cx.host_name(), names[0]));
            }
        }
        Ok("done".into())
    }
}

async fn march(group: &Member) -> TaskResult<()> {
    let size = group.size();
    for round in 0..100 {
        group.broadcast("round", &round).await?;
        ensure!(group.gather::<usize>("round").await? == vec![round; size], "out of order");
    }
    // A latecomer hears from nobody who has passed the barrier, however long it listens.
    for latecomer in 0..size {
        if group.rank() == latecomer {
            let heard = tokio::time::timeout(Duration::from_millis(100), group.recv::<()>("past"));
            ensure!(heard.await.is_err(), "a member passed the barrier early");
        }
        group.barrier().await?;
        group.send(latecomer, "past", &()).await?;
    }
    Ok(group.send(Party::Owner, "unread", &()).await?)
}

async fn flood(group: &Member) -> TaskResult<()> {
    let block = |number: u8| Bytes::from(vec![number; 24 << 20]);
    let other = group.rank() ^ 1;
    for number in 0..5 {
        group.send(other, "block", &block(number)).await?;
    }
    for number in 0..5 {
        ensure!(group.recv_from::<Bytes>(other, "block").await? == block(number), "damaged");
    }
    Ok(())
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let (command, grid) = (Command::parse(), Grid::connect().await?);
    match command {
        Command::Hold { size, until } => {
            let group = grid.allocate(size).await?;
            eprintln!("holding {group:?}");
            while !until.exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            drop(group);
            std::future::pending().await
        }
        Command::Play { size, part, times, on } => {
            let folder = env::current_dir()?;
            for _ in 0..times {
                let group = grid.on(&on)?.allocate(size).await?;
                for outcome in group.start(|_| Play(part, folder.clone()))?.outcomes().await {
                    let line = outcome.unwrap_or_else(|error| error.to_string());
                    println!("{}", line.replace('\n', " "));
                }
            }
            Ok(())
        }
    }
}
