//! Work runs where it can, and the user hears about the rest.

use std::{fs, time::Duration};

use jinni_testbed::{Signal, wait_until};

use crate::{
    job::{HeldJob, assert_computes_on},
    office::{Office, assert_can_take_under, assert_mentions, compute, probe, up},
};

const NOTICE: Duration = Duration::from_secs(3);

/// Requires a job with these options to say `phrase` promptly, and returns one that has.
fn stalled_job(office: &Office, options: &[&str], phrase: &str) -> HeldJob {
    let mut latest: Option<HeldJob> = None;
    assert_can_take_under(NOTICE, || {
        if let Some(slow) = latest.replace(HeldJob::start_with(&office.desk, options)) {
            slow.client.signal(Signal::KILL);
        }
        latest.as_ref().unwrap().client.wait_for_stderr(phrase)
    });
    latest.unwrap()
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn with_no_hosts_the_user_is_told_and_the_work_starts_when_one_appears() {
    let office = Office::without_hosts();
    let job = stalled_job(&office, &[], "no host");
    compute(&office.member("b"));
    job.finish_without_reruns();
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_unmet_filter_is_explained_for_each_host_and_the_work_starts_when_one_matches() {
    let office = Office::without_hosts();
    office.member("small").serve(&["compute", "--attr", "disks=2"]);
    compute(&office.member("plain"));
    office.desk.wait_for_hosts(&["small", "plain"]);

    let job = stalled_job(&office, &["--where", "disks >= 4"], "disks");
    job.client.wait_for_stderr("small");
    job.client.wait_for_stderr("plain");
    office.member("big").serve(&["compute", "--attr", "disks=4"]);
    assert!(job.finish_without_reruns().iter().all(|result| result.host == "big"));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn unplaceable_work_ahead_in_the_queue_leaves_the_slots_to_other_work() {
    let office = Office::new();
    up(&office.member("b"));
    let impossible = "cores > 100000";
    let others = HeldJob::start_with(&office.desk, &["--where", impossible]);
    others.client.wait_for_stderr("cores");

    let job = HeldJob::start_with(&office.desk, &["--behind", impossible]);
    job.wait_for_tasks_on(&["a", "b"]);
    job.finish_without_reruns();
    assert!(others.client.is_running() && others.attempts().is_empty());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_lacks_a_library_is_left_out_and_the_reason_is_shown_once() {
    const LIBRARY: &str = "libgcc_s.so";
    let office = Office::new();
    let broken = office.member("broken");
    compute(&broken);
    office.desk.wait_for_hosts(&["a", "broken"]);
    // The host has loaded its own copy by now, so only new programs miss it.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let path = maps.split_whitespace().find(|word| word.contains(LIBRARY)).unwrap();
    broken.shell(&format!("mount --no-mtab --bind /dev/null {path}"));

    let job = HeldJob::start(&office.desk);
    job.client.wait_for_stderr(LIBRARY);
    assert!(job.finish_without_reruns().iter().all(|result| result.host == "a"));
    let stderr = job.client.stderr();
    let notices: Vec<_> = stderr.lines().filter(|line| line.contains(LIBRARY)).collect();
    assert_eq!(notices.len(), 1);
    assert_mentions(notices[0], &["broken"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_task_that_aborts_fails_alone_with_its_signal_and_last_output() {
    let office = Office::new();
    up(&office.member("b"));
    office.desk.wait_for_hosts(&["a", "b"]);

    let stdout = probe(&office.desk, &["crash", "200", "117"]).succeed().stdout;
    for index in (0..200).filter(|index| *index != 117) {
        assert_mentions(&stdout, &[&format!("\n{index} gave {index}\n")]);
    }
    let failure = stdout.lines().find(|line| line.starts_with("117 failed")).unwrap();
    assert_mentions(failure, &["SIGABRT", "last words"]);
    assert_computes_on(&office.desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn half_a_line_from_a_dying_task_reaches_the_client() {
    let office = Office::new();
    let exit = probe(&office.desk, &["crash", "1", "0"]).succeed();
    let (printed, _failure) = exit.stdout.split_once("0 failed").unwrap();
    assert_mentions(printed, &["half a line out"]);
    assert_mentions(&exit.stderr, &["last words"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn tasks_run_at_a_lower_priority_than_the_machines_owner() {
    let office = Office::new();
    let [owner, task] = [office.a.start("nice", &[]), probe(&office.desk, &["niceness"])]
        .map(|process| process.succeed().stdout.trim().parse::<i32>().unwrap());
    assert!(task >= (owner + 10).min(19), "the owner has {owner}, and a task {task}");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn pi_has_the_same_digits_on_any_number_of_hosts_and_tasks() {
    let office = Office::new();
    let pi = |tasks| {
        office.desk.jinni(&["pi", "--intervals", "3000017", "--tasks", tasks]).succeed().stdout
    };
    let digits = pi("1");
    assert!(digits.starts_with("3.1415926535"), "{digits}");
    assert_eq!(pi("7"), digits);

    for name in ["b", "c"] {
        up(&office.member(name));
    }
    office.desk.wait_for_hosts(&["a", "b", "c"]);
    for tasks in ["1", "3", "64", "1001"] {
        assert_eq!(pi(tasks), digits, "with {tasks} tasks");
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_small_job_is_not_stuck_behind_an_endless_one() {
    let office = Office::new();
    let script = "seq 1000000000 | \"$0\" run -- sh -c 'echo; sleep 0.2'";
    let jinni = jinni_testbed::executable("jinni");
    let large = office.desk.start("sh", &["-c", script, jinni.to_str().unwrap()]);
    wait_until("the large job to begin", || large.stdout().len() > 2);
    office.a.jinni(&["run", "--", "true", ":::", "1", "2", "3"]).succeed();
    assert!(large.is_running());
}
