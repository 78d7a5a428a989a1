//! The dashboard, in headless Chromium.

use std::process::Command;

use jinni_testbed::{Process, Signal, checked, executable, wait_for, workspace};

use crate::{
    job::HeldJob,
    office::{Office, connects, probe, stop},
};

const HOSTILE: &str = "<img src=x onerror=alert(1)>&amp;";

fn link(dashboard: &Process) -> String {
    wait_for("the dashboard's link", || dashboard.stdout().strip_suffix('\n').map(String::from))
}

#[test]
#[ignore = "second tier: needs network namespaces, Node.js and Chromium"]
fn the_page_works_from_the_keyboard_keeps_others_out_and_tells_of_losses() {
    let folder = workspace().join("testbed/browser");
    if !folder.join("node_modules").exists() {
        checked(Command::new("npm").arg("ci").current_dir(&folder));
    }
    let office = Office::new();
    let desk = &office.desk;
    let b = office.member("b").serve(&["compute", "--slots", "1", "--name", HOSTILE]);
    desk.wait_for_hosts(&["a", HOSTILE]);
    probe(desk, &["complain", HOSTILE]).fail();
    let job = HeldJob::start_with(desk, &["--where", "name == 'a'"]);
    job.wait_for_task_on("a");

    let dashboard = desk.serve(&["dashboard", "--verbose"]);
    let first = link(&dashboard);
    assert!(!connects(&office.a, desk.link(0).ipv4(), 4180), "it listens beyond loopback");
    // The path of a socket that Chromium makes there must be short.
    desk.set_env("TMPDIR", "/dev/shm");
    let [script, jinni] = [folder.join("dashboard.js"), executable("jinni")];
    let browser =
        desk.start("node", &[script.to_str().unwrap(), &first, jinni.to_str().unwrap(), HOSTILE]);

    browser.wait_for_stderr("cue: list a crowd");
    let crowd = desk.start(executable("examples/crowd"), &["2000"]);
    browser.wait_for_stderr("cue: stop host b");
    crowd.signal(Signal::KILL);
    stop(&b);
    browser.wait_for_stderr("cue: pull the cable");
    desk.link(0).pull_cable();
    browser.wait_for_stderr("cue: plug it in");
    desk.link(0).plug_in();
    browser.wait_for_stderr("cue: stop the dashboard");
    stop(&dashboard);
    browser.wait_for_stderr("cue: start another dashboard");
    assert_ne!(link(&desk.serve(&["dashboard"])), first);
    print!("{}", browser.succeed().stderr);

    let secret = first.trim_end_matches('/').rsplit('/').next().unwrap();
    assert!(!dashboard.stderr().contains(secret), "the secret is in the log");
    assert!(job.client.fail().stderr.contains("cancelled"));
}
