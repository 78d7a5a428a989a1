//! Chooses where and how tasks run.
//!
//! ```text
//! cargo run --release --example placement
//! ```

use std::time::Duration;

use jinni::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Job {
    SayWhere,
    Hang,
}

#[jinni::task]
impl Task for Job {
    type Output = String;

    async fn execute(self, cx: TaskContext) -> TaskResult<String> {
        match self {
            Self::SayWhere => Ok(cx.host_name().to_owned()),
            Self::Hang => std::future::pending().await,
        }
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let grid = Grid::connect().await?;
    let hosts = grid.hosts().await?;
    let last = hosts.last().expect("a grid with a host").name().to_owned();

    let by_attribute = grid.on_attribute("name", last.as_str())?;
    println!("by attribute: {}", by_attribute.submit(Job::SayWhere).await?);

    let by_filter = grid.on("os == 'linux' && memory_gib >= 0.5")?;
    println!("by filter: {}", by_filter.submit(Job::SayWhere).await?);

    let by_predicate = grid.on_hosts(move |host| host.name().eq_ignore_ascii_case(&last));
    println!("by predicate: {}", by_predicate.submit(Job::SayWhere).await?);

    let reserved = grid.memory_gib(0.25).priority(10).retries(2);
    println!("with memory reserved: {}", reserved.submit(Job::SayWhere).await?);

    let late = grid.timeout(Duration::from_millis(100)).submit(Job::Hang).await;
    println!("with a time-out: {}", late.unwrap_err());

    let unwanted = grid.submit(Job::Hang);
    unwanted.cancel();
    println!("cancelled: {}", unwanted.await.unwrap_err());
    Ok(())
}
