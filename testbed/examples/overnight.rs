//! Detaches a job with `overnight send BOARD COUNT`, and checks it with `overnight collect ID`.

use std::{fs, io::Write, path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use jinni::{Blob, Bytes, jobs::Jobs, prelude::*};

const LARGE_BYTES: usize = 2 << 20;

/// Notes its start on the board, and waits there for a file with its number.
#[derive(serde::Serialize, serde::Deserialize)]
struct Shift {
    number: u8,
    board: PathBuf,
    input: Blob,
}

#[jinni::task]
impl Task for Shift {
    type Output = Bytes;
    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        let Self { number, board, input } = self;
        println!("shift {number}");
        let mut starts = fs::File::options().append(true).open(board.join("starts"))?;
        starts.write_all(format!("{number}\n").as_bytes())?;
        while !board.join(number.to_string()).exists() {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(input.read().await?.iter().map(|byte| byte + number).collect())
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["send", board, count] => {
            let grid = Grid::connect().await?;
            let input = grid.put(vec![1_u8; LARGE_BYTES]).await?;
            let shift = |number| Shift { number, board: board.into(), input: input.clone() };
            println!("{}", grid.detach((0..count.parse()?).map(shift)).await?.id);
        }
        ["collect", id] => {
            let jobs = Jobs::connect().await?;
            let job = jobs.find(id).await?;
            let events: Vec<_> = jobs.collect(&job).await?.events().try_collect().await?;
            let count =
                |test: fn(&EventKind) -> bool| events.iter().filter(|it| test(&it.kind)).count();
            let started = count(|kind| matches!(kind, EventKind::Started { .. }));
            let results: Vec<Bytes> = jobs.collect(&job).await?.results().try_collect().await?;
            ensure!(results.iter().zip(1..).all(|(it, byte)| *it == vec![byte; LARGE_BYTES]));
            let ended = count(EventKind::is_final);
            println!("{started} started, {ended} ended, {} results", results.len());
        }
        _ => bail!("unknown arguments"),
    }
    Ok(())
}
