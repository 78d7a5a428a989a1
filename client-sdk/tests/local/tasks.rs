//! The task types that the tests share.

use std::{os::unix::process::CommandExt, path::PathBuf, time::Duration};

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Square(pub u64);

#[jinni::task]
impl Task for Square {
    type Output = u64;
    async fn execute(self, _: TaskContext) -> TaskResult<u64> {
        Ok(self.0 * self.0)
    }
}

/// Does one thing, and returns the id of its process.
#[derive(Serialize, Deserialize)]
pub enum Act {
    Nothing,
    Fail(String),
    Panic(String),
    Abort,
    Exit(i32),
    Segfault,
    Overflow,
    KillSelf,
    Loop,
    Print(String),
    PrintError(String),
    /// Creates a file.
    Touch(PathBuf),
    /// Waits for a file.
    Await(PathBuf),
    /// Starts a child that sleeps in a process group of its own, and writes both process ids to a file.
    Spawn(PathBuf),
    Both(Box<Act>, Box<Act>),
}

impl Act {
    pub fn then(self, next: Self) -> Self {
        Self::Both(self.into(), next.into())
    }

    #[allow(unsafe_code, clippy::zombie_processes)]
    async fn perform(self) -> TaskResult<()> {
        match self {
            Self::Nothing => {}
            Self::Fail(text) => return Err(anyhow::anyhow!(text).context("while acting")),
            Self::Panic(text) => panic!("{text}"),
            Self::Abort => std::process::abort(),
            Self::Exit(code) => std::process::exit(code),
            // SAFETY: none; the fault is the point.
            Self::Segfault => unsafe {
                std::ptr::without_provenance_mut::<u64>(8).write_volatile(0)
            },
            Self::Overflow => _ = recurse(0),
            Self::KillSelf => {
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::KILL,
                )?;
            }
            Self::Loop => loop {
                std::hint::spin_loop();
            },
            Self::Print(text) => print!("{text}"),
            Self::PrintError(text) => eprint!("{text}"),
            Self::Touch(path) => std::fs::write(path, "")?,
            Self::Await(path) => {
                while !path.exists() {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            }
            Self::Spawn(path) => {
                let child =
                    std::process::Command::new("sleep").arg("600").process_group(0).spawn()?;
                std::fs::write(path, format!("{} {} .", std::process::id(), child.id()))?;
            }
            Self::Both(first, second) => {
                Box::pin(first.perform()).await?;
                Box::pin(second.perform()).await?;
            }
        }
        Ok(())
    }
}

fn recurse(depth: u64) -> u64 {
    if std::hint::black_box(depth) == u64::MAX { 0 } else { 1 + recurse(depth + 1) }
}

#[jinni::task]
impl Task for Act {
    type Output = u32;
    async fn execute(self, _: TaskContext) -> TaskResult<u32> {
        self.perform().await?;
        Ok(std::process::id())
    }
}
