//! Code travels: hosts run programs that they have never seen.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use jinni_testbed::{Direction, cargo, checked, executable, workspace};

use crate::{
    job::assert_computes_on,
    office::{Office, assert_mentions, stop, up},
};

/// The folder with the binaries of a crate that is not in the workspace, one for each fixture.
/// It has the workspace's versions, profiles and target folder only so that it builds quickly.
static NEWCOMER: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("newcomer");
    fs::create_dir_all(root.join("src/bin")).unwrap();
    for fixture in ["collatz.rs", "sample.rs"] {
        let source = workspace().join("testbed/fixtures").join(fixture);
        fs::copy(source, root.join("src/bin").join(fixture)).unwrap();
    }
    let ours = fs::read_to_string(workspace().join("Cargo.toml")).unwrap();
    let manifest = format!(
        r#"
        [workspace]
        [package]
        name = "newcomer"
        edition = "2024"
        [dependencies]
        jinni = {{ path = {:?} }}
        anyhow = "1"
        serde = {{ version = "1", features = ["derive"] }}
        {}"#,
        workspace().join("client-sdk"),
        &ours[ours.find("[profile.").unwrap()..],
    );
    fs::write(root.join("Cargo.toml"), manifest).unwrap();
    fs::copy(workspace().join("Cargo.lock"), root.join("Cargo.lock")).unwrap();
    let (mut build, binaries) = cargo("build");
    checked(build.current_dir(root));
    binaries
});

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_new_crate_runs_its_own_task_on_three_machines_with_no_address_typed() {
    let program = NEWCOMER.join("collatz");
    let office = Office::new();
    for name in ["b", "c"] {
        office.member(name).serve(&["up"]);
    }
    assert_eq!(office.desk.start(program, &[]).succeed().stdout, "a b c\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_new_crate_finds_its_grid_by_mdns_when_the_tokens_hints_are_stale() {
    let program = NEWCOMER.join("collatz");
    let mut office = Office::new();
    office.outdate_hints();
    for name in ["b", "c"] {
        office.member(name).serve(&["up"]);
    }
    assert_eq!(office.desk.start(program, &[]).succeed().stdout, "a b c\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_introductory_sample_runs_unchanged() {
    let program = NEWCOMER.join("sample");
    let office = Office::new();
    up(&office.member("b"));
    office.member("c").serve(&["up", "--attr", "cores=8"]);
    assert_eq!(office.desk.start(program, &[]).succeed().stdout, "49 64 1000000\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_program_crosses_each_hosts_link_once_even_if_the_host_restarts() {
    const MEGABYTE: u64 = 1_000_000;
    // Hosts that are told their bandwidth send no probes, which would spoil the counts.
    const UP: [&str; 5] = ["up", "--slots", "1", "--attr", "bandwidth_mbit=200"];
    let office =
        Office::serving(&[&UP[..], &["--new"]].concat(), jinni_testbed::Addressing::V4, |_| {});
    let b = office.member("b");
    let server = b.serve(&UP);
    let bytes_received_for_a_job = || {
        let counts = || [&office.a, &b].map(|host| host.link(0).bytes(Direction::In));
        let before = counts();
        assert_computes_on(&office.desk, &["a", "b"]);
        let after = counts();
        [after[0] - before[0], after[1] - before[1]]
    };
    let size = fs::metadata(executable("examples/probe")).unwrap().len();

    let first = bytes_received_for_a_job();
    assert!(first.iter().all(|bytes| (MEGABYTE..size).contains(bytes)), "{first:?} of {size}");
    let second = bytes_received_for_a_job();
    stop(&server);
    b.serve(&UP);
    let third = bytes_received_for_a_job();
    let later = [second, third].concat();
    assert!(later.iter().all(|bytes| *bytes < MEGABYTE / 2), "{first:?}, then {later:?}");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_program_without_the_main_attribute_is_told_so_and_its_main_never_runs_on_a_host() {
    let office = Office::new();
    let exit = office.desk.start(executable("examples/forgetful"), &[]).fail();
    assert_mentions(&exit.stderr, &["#[jinni::main]"]);
    assert_eq!(office.desk.shell("ls /dev/shm"), "main-ran\n");
    assert_eq!(office.a.shell("ls /dev/shm"), "");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn rebuilding_a_program_while_it_runs_mixes_no_versions() {
    let office = Office::new();
    let [program, gate] = ["program", "gate"].map(|name| office.lan.folder().join(name));
    let start = || office.desk.start(&program, &["edition", gate.to_str().unwrap()]);
    // Another process writes the file: were it open here, a fork in another test would hold it
    // open too, and it could not be run. Like a linker, sed replaces the file and not its content.
    checked(Command::new("cp").arg(executable("examples/probe")).arg(&program));
    let old = start();
    old.wait_for_stderr("at the gate");
    let rebuild = ["-i", "s/probe-edition-1/probe-edition-2/g"];
    checked(Command::new("sed").env("LC_ALL", "C").args(rebuild).arg(&program));
    let new = start();

    fs::write(&gate, "").unwrap();
    assert_eq!(old.succeed().stdout, "probe-edition-1 probe-edition-1\n");
    assert_eq!(new.succeed().stdout, "probe-edition-2 probe-edition-2\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_task_passes_on_the_builds_for_other_machines_with_its_own() {
    const MACHINE_FIELD: usize = 18;
    const S390: u8 = 22;
    let office = Office::new();
    up(&office.member("b"));
    // Any executable will do for a machine that is not here.
    let mut foreign = fs::read("/bin/sh").unwrap();
    foreign[MACHINE_FIELD] = S390;
    let build = office.desk.folder().join("tree");
    fs::write(&build, &foreign).unwrap();
    let paths = std::env::join_paths([&build, Path::new("/missing/another-program")]).unwrap();
    office.desk.set_env("JINNI_BUILDS", paths);

    // The parent runs on `b`, so `a` can have the builds only from it.
    let board = office.lan.folder();
    fs::write(board.join("open"), "").unwrap();
    office.desk.start(executable("examples/tree"), &["parent", board.to_str().unwrap()]).succeed();
    let (folder, size) = (office.a.folder().display(), foreign.len());
    assert_ne!(office.a.shell(&format!("find '{folder}/jinni' -size {size}c")), "");
}
