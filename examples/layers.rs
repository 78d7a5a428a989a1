//! Uses the grid as a tower service, under a time-out.
//!
//! ```text
//! cargo run --release --example layers
//! ```

use std::time::Duration;

use jinni::prelude::*;
use tower::{BoxError, ServiceBuilder, ServiceExt};

#[jinni::task]
fn nap(seconds: u64) -> String {
    std::thread::sleep(Duration::from_secs(seconds));
    format!("slept for {seconds} s")
}

#[jinni::main]
async fn main() -> Result<(), BoxError> {
    let grid = Grid::connect().await?;
    let naps = |limit| ServiceBuilder::new().timeout(limit).map_request(nap).service(grid.clone());

    // The time-out drops the call, which kills the task and frees its slot.
    if let Err(error) = naps(Duration::from_millis(500)).oneshot(3600).await {
        println!("{error}");
    }
    println!("{}", naps(Duration::from_secs(120)).oneshot(0).await?);
    Ok(())
}
