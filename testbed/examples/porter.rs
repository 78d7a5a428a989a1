//! A user's program that moves blobs about, as the LAN tests direct it line by line.
//!
//! Each argument is one step, and each step prints one line.
//!
//! | Step | Does |
//! |---|---|
//! | `put:SIZE` | Makes a blob here |
//! | `file:PATH` | Makes one of a file |
//! | `make:HOST:SIZE` | Has a task make one there |
//! | `read:HOST,...` | Has a task on each of those hosts hash the latest blob, at once |
//! | `anywhere` | Has one task on any host do so |
//! | `blocks:COUNT:SIZE` | Maps a task over that many new blobs |
//! | `broadcast:MEMBERS:SIZE` | Broadcasts a value from the owner, and then one from rank 0 |
//! | `wait:FILE` | Waits until the file exists |

use std::{path::Path, thread, time::Duration};

use anyhow::{Context, bail, ensure};
use jinni::{Blob, Bytes, group::Party, prelude::*};

fn content(size: usize, seed: u64) -> Bytes {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

#[jinni::task]
async fn make(cx: TaskContext, size: usize) -> TaskResult<Blob> {
    Ok(cx.grid().put(content(size, 0)).await?)
}

/// Returns the host's name.
#[jinni::task]
async fn check(cx: TaskContext, blob: Blob) -> TaskResult<String> {
    ensure!(blake3::hash(&blob.read().await?).to_string() == blob.hash(), "the bytes are wrong");
    Ok(cx.host_name().into())
}

#[jinni::task]
async fn listen(cx: TaskContext, size: usize) -> TaskResult<()> {
    let group = cx.group()?;
    ensure!(group.recv_from::<Bytes>(Party::Owner, "value").await? == content(size, 1));
    if group.rank() == 0 {
        group.broadcast("value", &content(size, 2)).await?;
        group.broadcast("value", "and then").await?;
    }
    ensure!(group.recv_from::<Bytes>(0, "value").await? == content(size, 2));
    ensure!(group.recv_from::<String>(0, "value").await? == "and then");
    Ok(())
}

async fn step(grid: &Grid, latest: &mut Option<Blob>, words: &[&str]) -> anyhow::Result<String> {
    let on = |host: &str| grid.on(&format!("name == '{host}'"));
    let blob = latest.clone().context("there is no blob yet");
    Ok(match words {
        ["put", size] => latest.insert(grid.put(content(size.parse()?, 0)).await?).hash(),
        ["file", path] => latest.insert(grid.put_file(path).await?).hash(),
        ["make", host, size] => latest.insert(on(host)?.submit(make(size.parse()?)).await?).hash(),
        ["read", hosts] => {
            let blob = blob?;
            let start = |host| Ok(on(host)?.submit(check(blob.clone())));
            let mut names = Vec::new();
            for handle in hosts.split(',').map(start).collect::<anyhow::Result<Vec<_>>>()? {
                names.push(handle.await?);
            }
            names.join(",")
        }
        ["anywhere"] => grid.submit(check(blob?)).await?,
        ["blocks", count, size] => {
            let mut blobs = Vec::new();
            for seed in 0..count.parse()? {
                blobs.push(grid.put(content(size.parse()?, seed)).await?);
            }
            grid.map(blobs.into_iter().map(check)).try_collect::<Vec<_>>().await?.join(",")
        }
        ["broadcast", members, size] => {
            let size = size.parse()?;
            let running = grid.allocate(members.parse()?).await?.start(|_| listen(size))?;
            running.broadcast("value", &content(size, 1)).await?;
            running.results().await?.len().to_string()
        }
        ["wait", file] => {
            eprintln!("waiting for {file}");
            while !Path::new(file).exists() {
                thread::sleep(Duration::from_millis(5));
            }
            "waited".into()
        }
        _ => bail!("no such step"),
    })
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let (grid, mut latest) = (Grid::connect().await?, None);
    for text in std::env::args().skip(1) {
        match step(&grid, &mut latest, &Vec::from_iter(text.split(':'))).await {
            Ok(line) => println!("{line}"),
            Err(error) => println!("error: {}", error.to_string().replace('\n', " ")),
        }
    }
    Ok(())
}
