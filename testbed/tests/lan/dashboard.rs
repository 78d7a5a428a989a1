//! The dashboard, in headless Chromium.

use std::{net::Ipv4Addr, process::Command};

use jinni_testbed::{Process, Signal, checked, executable, wait_for, wait_until, workspace};

use crate::{
    job::HeldJob,
    office::{Office, connects, probe, stop},
};

const HOSTILE: &str = "<img src=x onerror=alert(1)>&amp;";

fn link(dashboard: &Process) -> String {
    wait_for("the dashboard's link", || dashboard.stdout().strip_suffix('\n').map(String::from))
}

fn port(link: &str) -> &str {
    link.split([':', '/']).nth(4).unwrap()
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_origin_is_new_at_each_start_even_on_a_fixed_port() {
    let office = Office::new();
    let origins = [(); 2].map(|()| {
        let dashboard = office.desk.serve(&["dashboard", "--port", "4180"]);
        let link = link(&dashboard);
        let address: Ipv4Addr = link.split([':', '/']).nth(3).unwrap().parse().unwrap();
        assert!(address.is_loopback(), "{link}");
        assert!([address, Ipv4Addr::LOCALHOST].iter().all(|it| connects(&office.desk, *it, 4180)));
        stop(&dashboard);
        address
    });
    assert_ne!(origins[0], origins[1]);
}

#[test]
#[ignore = "second tier: needs network namespaces and Node.js"]
fn the_jobs_of_a_lost_broker_stay_listed_as_lost() {
    let office = Office::serving(&["lookup", "--new"], jinni_testbed::Addressing::V4, |_| {});
    let (desk, b) = (&office.desk, office.member("b"));
    office.a.serve(&["compute", "--port", "4161", "--slots", "1"]);
    b.serve(&["broker"]);
    let job = HeldJob::start(desk);
    job.wait_for_task_on("a");
    let address = link(&desk.serve(&["dashboard"])) + "api/feed";
    let script = "http.get(process.argv[1], (feed) => feed.pipe(process.stdout))";
    let feed = desk.start("node", &["-e", script, &address]);
    wait_until("the job to be listed", || feed.stdout().contains(r#""broker":"b""#));

    b.power_off();
    wait_until("the job to be lost", || feed.stdout().contains(r#""state":"lost""#));
    let seen = feed.stdout().len();
    wait_until("the banner to stay", || {
        feed.stdout()[seen..].matches("the broker on b has left").count() > 1
    });
    assert!(!feed.stdout().contains(r#""jobs":[{"drop""#));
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
    let number = port(&first).parse().unwrap();
    assert!(!connects(&office.a, desk.link(0).ipv4(), number), "it listens beyond loopback");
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
    assert_ne!(link(&desk.serve(&["dashboard", "--port", port(&first)])), first);
    print!("{}", browser.succeed().stderr);

    let secret = first.trim_end_matches('/').rsplit('/').next().unwrap();
    assert!(!dashboard.stderr().contains(secret), "the secret is in the log");
    assert!(job.client.fail().stderr.contains("cancelled"));
}
