//! Listeners, options, direct calls and nested tasks, across machines.

use std::{fs, path::PathBuf};

use jinni_testbed::{Addressing, Lan, Machine, Process, Signal, executable, wait_for, wait_until};

use crate::office::{FAILOVER, Office, assert_mentions, compute};

/// Three hosts with one slot each: `a`, which is the broker too, `b` and `c`.
fn three_hosts() -> (Office, [(Machine, Process); 2]) {
    let office = Office::new();
    let others = ["b", "c"].map(|name| {
        let machine = office.member(name);
        let host = compute(&machine);
        (machine, host)
    });
    office.desk.wait_for_hosts(&["a", "b", "c"]);
    (office, others)
}

fn example(machine: &Machine, name: &str) -> String {
    machine.start(executable(&format!("examples/{name}")), &[]).succeed().stdout
}

/// A job of `examples/tree.rs`, whose tasks hold until told to finish.
struct Held {
    client: Process,
    board: PathBuf,
}

impl Held {
    fn start(machine: &Machine, job: &str, more: &[&str]) -> Self {
        let board = machine.folder().join(job);
        fs::create_dir(&board).unwrap();
        let args = [&[job, board.to_str().unwrap()], more].concat();
        Self { client: machine.start(executable("examples/tree"), &args), board }
    }

    /// The host, process id and GPUs of each task that has started, once there are this many.
    #[track_caller]
    fn starts(&self, count: usize) -> Vec<[String; 3]> {
        wait_for(&format!("{count} tasks to start"), || {
            let text = fs::read_to_string(self.board.join("starts")).unwrap_or_default();
            let fields =
                |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>().try_into().ok();
            let starts: Vec<_> = text.lines().filter_map(fields).collect();
            (starts.len() >= count).then_some(starts)
        })
    }

    fn release(&self) {
        fs::write(self.board.join("open"), "").unwrap();
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_examples_of_each_model_run_on_three_hosts() {
    let (Office { desk, .. }, _hosts) = &three_hosts();
    assert_eq!(example(desk, "listeners"), "9592 primes, and 1224 twin pairs, up to 100,000\n");
    assert_eq!(example(desk, "fork_join"), "724\n");
    let placed = ["by attribute: c\n", "by predicate: c\n", "timed out", "was cancelled"];
    assert_mentions(&example(desk, "placement"), &placed);
    let pi = example(desk, "pi_four_ways");
    assert_eq!(pi.matches("3.1415926536 ").count(), 4, "{pi}");
    assert_mentions(&pi, &["directly on 3 hosts"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn direct_calls_work_on_a_grid_that_has_no_broker() {
    let lan = Lan::new();
    let segment = lan.segment(Addressing::V4);
    let [a, b, c] = ["a", "b", "c"].map(|name| lan.machine(name, &[&segment]));
    a.serve(&["lookup", "--new"]);
    let token = a.invite();
    for machine in [&b, &c] {
        machine.join(&token);
        compute(machine);
    }
    a.wait_for_hosts(&["b", "c"]);
    assert_eq!(example(&a, "direct"), "hello from b\nhello from c\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn recursion_finishes_on_one_slot() {
    let office = Office::new();
    assert_eq!(example(&office.desk, "fork_join"), "724\n");
    assert_mentions(
        &example(&office.desk, "pi_four_ways"),
        &["3.1415926536 in parallel, under a controller"],
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn idle_hosts_take_a_share_of_one_recursive_task() {
    let (office, _hosts) = three_hosts();
    let used = office.desk.start(executable("examples/tree"), &["spread", "3"]).succeed().stdout;
    assert_eq!(used, "a b c\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_lost_parents_child_is_cancelled_and_its_listener_hears_of_the_rerun() {
    let (office, hosts) = three_hosts();
    let job = Held::start(&office.desk, "parent", &[]);
    let [_, child, _] = &job.starts(1)[0];
    let first = wait_for("the parent's start", || {
        let heard = job.client.stdout();
        hosts.iter().find(|(machine, _)| heard.contains(&format!("host: \"{}\"", machine.name())))
    });
    first.1.signal(Signal::KILL);
    wait_until("the end of the child", || fs::read_link(format!("/proc/{child}/exe")).is_err());
    job.starts(2);
    job.release();
    let heard = job.client.succeed().stdout;
    let kinds: Vec<_> = heard.lines().filter_map(|line| line.split([' ', '(']).next()).collect();
    assert_eq!(kinds, ["Queued", "Started", "Retried", "Started", "Succeeded"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_parent_its_child_and_its_listener_carry_on_when_their_broker_dies() {
    let office = Office::without_hosts();
    for (machine, name) in [("b", "b"), ("c", "a")] {
        office.member(machine).serve(&["compute", "--slots", "1", "--name", name]);
    }
    let job = Held::start(&office.desk, "parent", &[]);
    job.starts(1);
    let heir = office.member("heir");
    heir.serve(&["up", "--slots", "0"]);
    heir.wait_for_hosts(&["a", "b", "heir"]);
    office.a.power_off();
    job.client.wait_for_stderr(FAILOVER);
    job.release();
    let heard = job.client.succeed().stdout;
    let kinds = heard.lines().filter_map(|line| line.split([' ', '(']).next());
    // The parent's own notice of the change is output of its task.
    assert!(kinds.filter(|it| *it != "Stderr").eq(["Queued", "Started", "Succeeded"]), "{heard}");
    assert_eq!(job.starts(1).len(), 1);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_at_most_once_task_is_adopted_when_its_broker_dies() {
    let office = Office::new();
    let _heirs = office.add_heirs();
    let job = Held::start(&office.desk, "once", &[]);
    job.starts(1);
    office.server.signal(Signal::KILL);
    job.client.wait_for_stderr(FAILOVER);
    job.release();
    job.client.succeed();
    assert_eq!(job.starts(1).len(), 1);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_at_most_once_task_on_a_lost_host_is_not_run_again() {
    let (office, hosts) = three_hosts();
    let job = Held::start(&office.desk, "once", &[]);
    let [name, ..] = &job.starts(1)[0];
    hosts.iter().find(|(machine, _)| machine.name() == name).unwrap().1.signal(Signal::KILL);
    assert_mentions(&job.client.fail().stderr, &[&format!("has an unknown outcome on {name}")]);
    assert_eq!(job.starts(1).len(), 1);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_direct_call_to_a_lost_host_fails() {
    let (office, [(b, _), _]) = &three_hosts();
    let job = Held::start(&office.desk, "direct", &[]);
    job.starts(1);
    b.link(0).pull_cable();
    assert_mentions(&job.client.fail().stderr, &["sent straight to this one host"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_broker_finds_another_host_for_a_task_behind_a_direct_call() {
    let office = Office::without_hosts();
    for (name, speed) in [("b", "speed=9000"), ("c", "speed=1")] {
        office.member(name).serve(&["compute", "--slots", "1", "--attr", speed]);
    }
    office.desk.wait_for_hosts(&["b", "c"]);
    let direct = Held::start(&office.desk, "direct", &[]);
    direct.starts(1);
    assert_eq!(Held::start(&office.desk, "once", &[]).starts(1)[0][0], "c");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn each_running_task_has_its_own_gpu() {
    let office = Office::without_hosts();
    office.member("b").serve(&["compute", "--slots", "4", "--attr", "gpus=2"]);
    let job = Held::start(&office.desk, "gpus", &["6"]);
    job.starts(2);
    // Other work gets through while the rest wait for a GPU.
    office.desk.jinni(&["pi", "--intervals", "1000"]).succeed();
    let mut gpus: Vec<_> = job.starts(2).into_iter().map(|[.., gpus]| gpus).collect();
    gpus.sort();
    assert_eq!(gpus, ["0", "1"]);
    job.release();
    job.client.succeed();
    assert!(job.starts(6).iter().all(|[.., gpus]| gpus == "0" || gpus == "1"));
}
