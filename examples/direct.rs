//! Runs a task on each host, with no broker and no async code.
//!
//! ```text
//! cargo run --release --example direct
//! ```

use jinni::{Lookup, prelude::*};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Greet;

#[jinni::task]
impl Task for Greet {
    type Output = String;

    async fn execute(self, cx: TaskContext) -> TaskResult<String> {
        Ok(format!("hello from {}", cx.host_name()))
    }
}

#[jinni::main]
fn main() -> anyhow::Result<()> {
    let hosts = Lookup::connect_blocking()?.hosts_blocking("cores >= 1")?;
    // Every task starts before the first is waited for.
    let greetings: Vec<_> = hosts.iter().map(|host| host.submit(Greet)).collect();
    for greeting in greetings {
        println!("{}", greeting.wait()?);
    }
    Ok(())
}
