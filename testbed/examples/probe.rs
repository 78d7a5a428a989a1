//! A user's program whose tasks do what the LAN tests need: wait, crash, or carry a load.

use std::{
    fs::File,
    hint::black_box,
    io::{self, Write},
    path::PathBuf,
    process, thread,
    time::Duration,
};

use clap::{Parser, Subcommand};
use jinni::prelude::*;
use serde::{Deserialize, Serialize};

/// A test makes a second version of this program by changing these bytes in a copy.
static EDITION: [u8; 15] = *b"probe-edition-1";

#[derive(Parser)]
struct Options {
    /// The hosts to use.
    #[arg(long = "where", global = true, default_value = "true")]
    filter: String,
    /// First submit many tasks with this filter, and never wait for them.
    #[arg(long, global = true)]
    behind: Option<String>,
    #[command(subcommand)]
    job: Job,
}

#[derive(Subcommand)]
enum Job {
    /// Run tasks that note their start in `BOARD/starts`, then wait for `BOARD/open`.
    Hold { board: PathBuf, tasks: u32 },
    /// Run tasks of which one writes half a line and aborts.
    Crash { tasks: u32, culprit: u32 },
    /// Have a host reverse this many random bytes.
    Reverse { bytes: usize },
    /// Print how many tasks that each sleep this long are done in a second.
    Nap { tasks: u32, millis: u64 },
    /// Run a task that prints this text, and fails with it.
    Complain { text: String },
    /// Print a task's niceness.
    Niceness,
    /// Once `GATE` exists, print this program's edition and a task's.
    Edition { gate: PathBuf },
}

#[derive(Serialize, Deserialize)]
struct Hold {
    board: PathBuf,
    index: u32,
}

#[jinni::task]
impl Task for Hold {
    type Output = String;
    async fn execute(self, cx: TaskContext) -> TaskResult<String> {
        let line = format!("{} {} {}\n", self.index, cx.host_name(), process::id());
        File::options().append(true).open(self.board.join("starts"))?.write_all(line.as_bytes())?;
        wait_for_file(self.board.join("open"));
        Ok(line)
    }
}

#[derive(Serialize, Deserialize)]
struct Crash {
    index: u32,
    culprit: u32,
}

#[jinni::task]
impl Task for Crash {
    type Output = u32;
    async fn execute(self, _: TaskContext) -> TaskResult<u32> {
        if self.index == self.culprit {
            print!("half a line out");
            io::stdout().flush()?;
            eprint!("last words");
            process::abort();
        }
        Ok(self.index)
    }
}

#[derive(Serialize, Deserialize)]
struct Reverse(Vec<u8>);

#[jinni::task]
impl Task for Reverse {
    type Output = (String, Vec<u8>);
    async fn execute(mut self, cx: TaskContext) -> TaskResult<Self::Output> {
        self.0.reverse();
        Ok((cx.host_name().to_string(), self.0))
    }
}

#[jinni::task]
fn nap(time: Duration) {
    thread::sleep(time);
}

#[derive(Serialize, Deserialize)]
struct Complain(String);

#[jinni::task]
impl Task for Complain {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        println!("{}", self.0);
        Err(io::Error::other(self.0).into())
    }
}

#[derive(Serialize, Deserialize)]
struct Niceness;

#[jinni::task]
impl Task for Niceness {
    type Output = i32;
    async fn execute(self, _: TaskContext) -> TaskResult<i32> {
        Ok(rustix::process::getpriority_process(None)?)
    }
}

#[derive(Serialize, Deserialize)]
struct Edition;

#[jinni::task]
impl Task for Edition {
    type Output = String;
    async fn execute(self, _: TaskContext) -> TaskResult<String> {
        Ok(edition())
    }
}

fn edition() -> String {
    String::from_utf8_lossy(black_box(&EDITION)).into_owned()
}

fn wait_for_file(path: PathBuf) {
    while !path.exists() {
        thread::sleep(Duration::from_millis(20));
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let Options { filter, behind, job } = Options::parse();
    if let Job::Edition { gate } = &job {
        eprintln!("at the gate");
        wait_for_file(gate.clone());
    }
    let whole = Grid::connect().await?;
    let mut ahead = Vec::new();
    if let Some(filter) = behind {
        let elsewhere = whole.on(&filter)?;
        ahead.extend((0..5000).map(|_| elsewhere.submit(Niceness)));
    }
    let grid = whole.on(&filter)?;
    match job {
        Job::Hold { board, tasks } => {
            let tasks = (0..tasks).map(move |index| Hold { board: board.clone(), index });
            let mut lines = grid.map_unordered(tasks);
            while let Some(line) = lines.next().await {
                print!("{}", line?);
            }
        }
        Job::Crash { tasks, culprit } => {
            let tasks = (0..tasks).map(move |index| Crash { index, culprit });
            let results: Vec<_> = grid.map(tasks).collect().await;
            // The culprit's half line may be waiting for its end.
            println!();
            for (index, result) in results.into_iter().enumerate() {
                match result {
                    Ok(answer) => println!("{index} gave {answer}"),
                    Err(error) => println!("{index} failed: {:?}", error.to_string()),
                }
            }
        }
        Job::Reverse { bytes } => {
            let mut data = vec![0; bytes];
            fastrand::fill(&mut data);
            let (host, reversed) = grid.submit(Reverse(data.clone())).await?;
            data.reverse();
            anyhow::ensure!(reversed == data, "the bytes came back changed");
            println!("{host}");
        }
        Job::Nap { tasks, millis } => {
            grid.submit(nap(Duration::ZERO)).await?;
            let began = std::time::Instant::now();
            let naps = (0..tasks).map(move |_| nap(Duration::from_millis(millis)));
            grid.map(naps).try_collect::<()>().await?;
            println!("{:.1}", f64::from(tasks) / began.elapsed().as_secs_f64());
        }
        Job::Complain { text } => grid.submit(Complain(text)).await?,
        Job::Niceness => println!("{}", grid.submit(Niceness).await?),
        Job::Edition { .. } => println!("{} {}", edition(), grid.submit(Edition).await?),
    }
    Ok(())
}
