//! Managing jobs from any machine, and jobs that outlive their client and their broker's process.

use std::fs;

use jinni_testbed::{Addressing, Machine, Signal, executable, wait_for, wait_until};
use serde_json::Value;

use crate::{
    job::HeldJob,
    office::{Office, assert_mentions, compute, up},
};

/// The one job that this machine sees, once it passes a test.
#[track_caller]
fn wait_for_job(machine: &Machine, test: impl Fn(&Value) -> bool) -> Value {
    wait_for("the job to be listed so", || {
        let jobs: Vec<Value> =
            serde_json::from_str(&machine.jinni(&["jobs", "--json"]).wait().stdout).ok()?;
        jobs.into_iter().find(&test)
    })
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_job_is_shown_and_cancelled_from_another_machine() {
    let office = Office::new();
    let (job, other) = (HeldJob::start(&office.desk), office.member("other"));
    let attempt = job.wait_for_task_on("a");
    let listed = wait_for_job(&other, |job| job["state"] == "running");
    let id = &listed["id"].as_str().unwrap()[..4];
    assert_mentions(&other.jinni(&["job", id, "show"]).succeed().stdout, &["probe", "desk"]);
    assert_mentions(&other.jinni(&["job", id, "fetch"]).fail().stderr, &["not detached"]);
    other.jinni(&["job", id, "cancel"]).succeed();
    assert_mentions(&job.client.fail().stderr, &["cancelled by other"]);
    attempt.wait_for_death();
    assert_mentions(&other.jinni(&["job", id, "wait"]).fail().stderr, &["cancelled"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn detached_commands_outlive_their_submitter_and_a_third_machine_fetches_their_files() {
    let office = Office::new();
    let (desk, third) = (&office.desk, office.member("third"));
    desk.serve(&["broker"]);
    let large = "large ".repeat(1 << 20);
    fs::write(desk.folder().join("x"), &large).unwrap();
    fs::write(desk.folder().join("y"), "small").unwrap();
    let gate = third.folder().join("gate");
    let line = format!("until [ -e {gate:?} ]; do sleep 0.05; done; cp {{}} {{}}.out; echo {{}}");
    let options = ["run", "--detach", "-k", "--shell", "--transfer", "--return", "{}.out"];
    let command = ["--", &line, ":::", "x", "y"];
    let refused = desk.jinni(&[&options[..], &["--broker", "z"], &command].concat()).wait();
    assert_mentions(&refused.stderr, &["no broker is called \"z\""]);
    let sent = desk.jinni(&[&options[..], &command].concat()).succeed();
    assert_mentions(&sent.stderr, &["the broker on a "]);
    desk.power_off();

    fs::write(gate, "").unwrap();
    let id = sent.stdout.trim();
    assert_eq!(third.jinni(&["job", id, "fetch"]).succeed().stdout, "x\ny\n");
    let read = |name| fs::read_to_string(third.folder().join(name)).unwrap();
    assert!(read("x.out") == large && read("y.out") == "small");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_detached_job_resumes_after_its_broker_is_killed_and_nothing_runs_twice() {
    let office = Office::serving(&["lookup", "--new"], Addressing::V4, |_| {});
    let (keeper, desk) = (office.member("keeper"), &office.desk);
    let broker = keeper.serve(&["broker"]);
    compute(&office.member("host"));
    let board = office.a.folder();
    let open = |names: &[&str]| names.iter().for_each(|it| fs::write(board.join(it), "").unwrap());
    let starts = || fs::read_to_string(board.join("starts")).unwrap();
    open(&["starts", "0", "1"]);
    let overnight = |args: &[&str]| desk.start(executable("examples/overnight"), args);
    let id = overnight(&["send", board.to_str().unwrap(), "4"]).succeed().stdout;
    wait_for_job(desk, |job| job["succeeded"] == 2);
    wait_until("the third task to start", || starts().contains('2'));

    broker.signal(Signal::KILL);
    broker.wait();
    keeper.serve(&["broker"]);
    wait_for_job(desk, |job| job["succeeded"] == 2 && job["running"] != 0);
    open(&["2", "3"]);
    let collected = overnight(&["collect", id.trim()]).succeed().stdout;
    assert_eq!(collected, "4 started, 4 ended, 4 results\n");
    assert_eq!(sorted_lines(&starts()), ["0", "1", "2", "3"]);
    let logs = desk.jinni(&["job", id.trim(), "logs"]).succeed().stdout;
    assert_eq!(sorted_lines(&logs), ["shift 0", "shift 1", "shift 2", "shift 3"]);
    assert!(wait_for_job(desk, |_| true)["kept_seconds"].as_f64().unwrap() <= 3600.0);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_cancellation_outlasts_a_restart_and_a_full_disk_refuses_a_job() {
    let office = Office::new();
    let desk = &office.desk;
    let id = desk.jinni(&["run", "--detach", "--", "sleep", ":::", "600"]).succeed().stdout;
    let job = |action| desk.jinni(&["job", id.trim(), action]);
    assert_mentions(&job("remove").fail().stderr, &["still running"]);
    job("cancel").succeed();
    office.server.signal(Signal::KILL);
    office.server.wait();
    up(&office.a);
    wait_for_job(desk, |job| job["state"] == "cancelled");
    job("remove").succeed();
    assert_mentions(&job("show").fail().stderr, &["no broker has a job"]);

    let jobs = office.a.folder().join("jinni/nodes/a-up-1/jobs");
    office.a.shell(&format!("mount --no-mtab -t tmpfs -o size=1m jobs {jobs:?}"));
    fs::write(desk.folder().join("large"), vec![0; 8 << 20]).unwrap();
    let refused = desk.jinni(&["run", "--detach", "--transfer", "--", "wc", ":::", "large"]).wait();
    assert_mentions(&refused.stderr, &["disk is full"]);
    assert!(!refused.status.success() && refused.stdout.is_empty());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_detached_command_is_adopted_after_its_broker_is_killed_even_if_it_runs_at_most_once() {
    for option in ["--retries=1", "--at-most-once"] {
        let office = Office::serving(&["lookup", "--new"], Addressing::V4, |_| {});
        let (keeper, desk, board) = (office.member("keeper"), &office.desk, office.a.folder());
        let broker = keeper.serve(&["broker"]);
        compute(&office.member("host"));
        let script =
            r#"echo >>"$0/starts"; until test -e "$0/open"; do sleep 0.1; done; echo done"#;
        let job =
            ["run", "--detach", option, "--", "sh", "-c", script, ":::", board.to_str().unwrap()];
        let id = desk.jinni(&job).succeed().stdout;
        wait_until("the command to start", || board.join("starts").exists());

        broker.signal(Signal::KILL);
        broker.wait();
        fs::write(board.join("open"), "").unwrap();
        keeper.serve(&["broker"]);
        wait_for_job(desk, |job| job["state"] == "done");
        for _ in 0..2 {
            assert_eq!(desk.jinni(&["job", id.trim(), "fetch"]).succeed().stdout, "done\n");
        }
        assert_eq!(fs::read_to_string(board.join("starts")).unwrap(), "\n", "{option}");
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_log_of_a_detached_command_has_each_line_once_and_while_it_runs() {
    let office = Office::new();
    let (desk, gate) = (&office.desk, office.a.folder().join("gate"));
    let script = r#"echo early; until test -e "$0"; do sleep 0.05; done; echo late"#;
    let job = ["run", "--detach", "--", "sh", "-c", script, ":::", gate.to_str().unwrap()];
    let id = desk.jinni(&job).succeed().stdout;
    let job = |action: &[&str]| desk.jinni(&[&["job", id.trim()], action].concat());
    let follower = job(&["logs", "-f"]);
    wait_until("the first line", || follower.stdout() == "early\n");
    assert_eq!(job(&["logs"]).succeed().stdout, "early\n");
    fs::write(&gate, "").unwrap();
    assert_eq!(follower.succeed().stdout, "early\nlate\n");
    for action in ["logs", "fetch"] {
        assert_eq!(job(&[action]).succeed().stdout, "early\nlate\n");
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_short_job_counts_its_direct_commands_and_a_bad_exit_as_a_failure() {
    let office = Office::new();
    for (command, count) in [("true", "succeeded"), ("false", "failed")] {
        office.desk.jinni(&["run", "--nonall", command]).wait();
        wait_for_job(&office.desk, |job| job[count] == 1 && job["tasks"] == 1);
    }
}
