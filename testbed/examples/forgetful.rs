//! A program that lacks `#[jinni::main]`. Its `main` leaves a mark on any machine where it runs.

use jinni::prelude::*;

#[derive(serde::Serialize, serde::Deserialize)]
struct Nothing;

#[jinni::task]
impl Task for Nothing {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    // A host would pass on no arguments, so the place is fixed. Each simulated machine has its own.
    std::fs::write("/dev/shm/main-ran", "")?;
    Grid::connect_blocking()?.submit(Nothing).wait()?;
    Ok(())
}
