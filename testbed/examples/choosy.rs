//! A program whose set-up hook fails on a machine named `broken`. It prints where its tasks ran.

use jinni::prelude::*;

#[jinni::setup]
fn check_machine() -> TaskResult<()> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
    anyhow::ensure!(name.trim() != "broken", "the model is missing");
    Ok(())
}

#[jinni::task]
fn host_name(cx: TaskContext) -> String {
    cx.host_name().into()
}

#[jinni::main]
fn main() -> anyhow::Result<()> {
    for name in Grid::connect_blocking()?.map((0..20).map(|_| host_name())).blocking() {
        println!("{}", name?);
    }
    Ok(())
}
