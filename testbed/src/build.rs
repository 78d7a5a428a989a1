//! Finding the workspace's executables, up to date.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::checked;

/// Names a folder laid out as `target/release` is, to use in place of a build.
const PREBUILT: &str = "JINNI_TESTBED_BUILD";

/// `cargo test` builds another package's binary only by chance, so it is asked for here. This
/// selection gets the features that `cargo test --workspace` does, and so shares all its work.
static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os(PREBUILT).map(PathBuf::from).unwrap_or_else(|| {
        let (mut build, folder) = cargo("build");
        checked(build.args(["--workspace", "--bins", "--examples"]).current_dir(workspace()));
        folder
    })
});

/// The root of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the testbed is in the workspace")
}

/// The path of a binary (`"jinni"`) or an example (`"examples/probe"`) of the workspace.
#[track_caller]
pub fn executable(name: &str) -> PathBuf {
    let path = BUILD.join(name).canonicalize();
    path.unwrap_or_else(|cause| panic!("no {name} in {}: {cause}", BUILD.display()))
}

/// A cargo command with the running program's profile and target folder, and the folder in which
/// it puts binaries.
pub fn cargo(subcommand: &str) -> (Command, PathBuf) {
    // Tests and benchmarks are in TARGET/PROFILE/deps, and examples in TARGET/PROFILE/examples.
    let running = env::current_exe().expect("/proc is mounted");
    let [folder, target] = [2, 3].map(|up| running.ancestors().nth(up).expect("cargo built this"));
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());

    let mut command = Command::new(env!("CARGO"));
    command.args([subcommand, "--offline", "--quiet"]);
    command.arg("--profile").arg(profile).arg("--target-dir").arg(target);
    // Cargo describes this package to its tests. Build scripts that watch those names would rerun.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    (command, folder.into())
}
