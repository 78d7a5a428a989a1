//! `Grid::place` among real hosts, which differ, come and go.

use std::fs;

use jinni_testbed::{
    Addressing, Direction, Exit, Lan, Machine, Process, Signal, executable, wait_for, wait_until,
};
use tempfile::TempDir;

use crate::office::{Office, assert_mentions, compute, stop};

const TASKS: usize = 12;

/// A run of `examples/placer.rs`.
struct Job {
    client: Process,
    board: TempDir,
}

impl Job {
    fn start(client: &Machine, policy: &str, options: &[&str]) -> Self {
        let mut board = TempDir::new_in(client.folder()).unwrap();
        // The LAN removes it, once no task can be looking.
        board.disable_cleanup(true);
        fs::write(board.path().join("starts"), "").unwrap();
        let job = [board.path().to_str().unwrap(), &TASKS.to_string(), policy];
        Self {
            client: client.start(executable("examples/placer"), &[&job, options].concat()),
            board,
        }
    }

    fn starts(&self) -> Vec<(usize, String)> {
        parse(&fs::read_to_string(self.board.path().join("starts")).unwrap())
    }

    #[track_caller]
    fn wait_for_tasks_on(&self, hosts: &[&str]) {
        wait_until(&format!("tasks to start on {hosts:?}"), || {
            assert!(self.client.is_running(), "the client ended first");
            hosts.iter().all(|host| count(&self.starts(), host) > 0)
        });
    }

    /// Lets tasks finish: on one host, or with `open` on all.
    fn release(&self, gate: &str) {
        fs::write(self.board.path().join(gate), "").unwrap();
    }

    /// Requires every result to come once.
    #[track_caller]
    fn finish(&self, gate: &str) -> (Vec<(usize, String)>, Exit) {
        self.release(gate);
        let exit = self.client.succeed();
        let results = parse(&exit.stdout);
        assert!(results.iter().map(|(index, _)| *index).eq(0..TASKS), "{results:?}");
        (results, exit)
    }
}

/// Each line's task and host, by task.
fn parse(text: &str) -> Vec<(usize, String)> {
    let lines = text.split_inclusive('\n').filter_map(|it| it.strip_suffix('\n')?.split_once(' '));
    let mut runs: Vec<_> = lines.map(|(task, host)| (task.parse().unwrap(), host.into())).collect();
    runs.sort();
    runs
}

fn count(runs: &[(usize, String)], host: &str) -> usize {
    runs.iter().filter(|(_, it)| it == host).count()
}

/// The office, with a second host `b`.
fn pair() -> (Office, Machine, Process) {
    let office = Office::new();
    let b = office.member("b");
    let server = compute(&b);
    office.desk.wait_for_hosts(&["a", "b"]);
    (office, b, server)
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn shares_follow_speed_among_the_hosts_that_pass_the_filter() {
    let office = Office::new();
    for (name, speed) in [("slow", "speed=100"), ("quick", "speed=300")] {
        office.member(name).serve(&["compute", "--slots", "1", "--attr", speed]);
    }
    office.desk.wait_for_hosts(&["a", "quick", "slow"]);
    for (policy, shares) in [("cpu", [0, 3, 9]), ("equal", [0, 6, 6])] {
        let job = Job::start(&office.desk, policy, &["--where", "name != 'a'"]);
        let (results, exit) = job.finish("open");
        assert_eq!(["a", "slow", "quick"].map(|host| count(&results, host)), shares);
        assert_mentions(&exit.stderr, &[policy, "PREDICTED", "quick      1    300"]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_lost_hosts_share_goes_to_the_others() {
    let (office, _, server) = pair();
    let job = Job::start(&office.desk, "pdds", &[]);
    job.wait_for_tasks_on(&["a", "b"]);
    server.signal(Signal::KILL);
    let (results, exit) = job.finish("a");
    assert_eq!(count(&results, "a"), TASKS);
    assert_mentions(&exit.stderr, &["gone"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_joins_takes_over_from_one_that_is_stuck() {
    let office = Office::new();
    let job = Job::start(&office.desk, "adaptive", &[]);
    job.wait_for_tasks_on(&["a"]);
    compute(&office.member("late"));
    let (results, exit) = job.finish("late");
    assert_eq!(count(&results, "late"), TASKS);
    assert_eq!(count(&job.starts(), "a"), 1, "what waited on a was not taken from it");
    assert_mentions(&exit.stderr, &["1 rerun"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn tasks_wait_for_the_first_host_and_say_so() {
    let office = Office::without_hosts();
    let job = Job::start(&office.desk, "pdds", &[]);
    job.client.wait_for_stderr("the grid has no hosts");
    compute(&office.member("b"));
    job.finish("open");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_task_that_runs_at_most_once_is_not_rerun_when_it_lags_or_is_lost() {
    let (office, _, server) = pair();
    let job = Job::start(&office.desk, "adaptive", &["--at-most-once"]);
    job.wait_for_tasks_on(&["a", "b"]);
    job.release("a");
    wait_until("the other tasks to end", || parse(&job.client.stdout()).len() == TASKS - 1);
    server.signal(Signal::KILL);
    assert_mentions(&job.client.succeed().stderr, &["unknown outcome on b"]);
    assert!(job.starts().iter().map(|(index, _)| *index).eq(0..TASKS), "{:?}", job.starts());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_cannot_start_the_program_gets_no_share() {
    let office = Office::new();
    let b = office.stranger("b");
    b.shell("mkdir /dev/shm/state && mount -t tmpfs -o noexec,mode=700 none /dev/shm/state");
    b.set_env("JINNI_HOME", "/dev/shm/state");
    b.join(&office.token);
    compute(&b);
    office.desk.wait_for_hosts(&["a", "b"]);
    let job = Job::start(&office.desk, "equal", &[]);
    job.client.wait_for_stderr("leaving out b");
    let (results, exit) = job.finish("open");
    assert_eq!(count(&results, "a"), TASKS);
    assert_eq!(exit.stderr.matches("jinni:").count(), 1, "{}", exit.stderr);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_cannot_be_dialled_works_through_the_broker_until_it_is_lost() {
    let lan = Lan::new();
    let [near, far] = [(); 2].map(|()| lan.segment(Addressing::V4));
    let a = lan.machine("a", &[&near, &far]);
    let [desk, b] = [("desk", &near), ("b", &far)].map(|(name, it)| lan.machine(name, &[it]));
    a.serve(&["up", "--new", "--slots", "1"]);
    let token = a.invite();
    desk.join(&token);
    b.join(&token);
    desk.link(0).add_silent_gateway();
    let server = compute(&b);
    desk.wait_for_hosts(&["a", "b"]);

    let job = Job::start(&desk, "equal", &["--bytes", "300000"]);
    job.wait_for_tasks_on(&["a", "b"]);
    assert_eq!(count(&job.finish("open").0, "b"), TASKS / 2);

    let job = Job::start(&desk, "equal", &[]);
    job.wait_for_tasks_on(&["a", "b"]);
    server.signal(Signal::KILL);
    job.finish("a");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_next_task_travels_while_one_computes() {
    const BYTES: u64 = 3_000_000;
    let office = Office::new();
    // After this the host has the program.
    Job::start(&office.desk, "adaptive", &[]).finish("open");
    let before = office.a.link(0).bytes(Direction::In);
    let job = Job::start(&office.desk, "adaptive", &["--bytes", &BYTES.to_string()]);
    job.wait_for_tasks_on(&["a"]);
    wait_until("a second task to arrive", || {
        office.a.link(0).bytes(Direction::In) - before > 2 * BYTES
    });
    assert_eq!(job.starts().len(), 1);
    job.finish("open");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_with_no_room_for_its_tasks_leaves_them_to_the_others() {
    let (office, b, server) = pair();
    Job::start(&office.desk, "equal", &[]).finish("open");
    let sizes = b.shell(&format!("find '{}/jinni' -type f -printf '%s\\n'", b.folder().display()));
    let program = sizes.lines().map(|size| size.parse::<u64>().unwrap()).max().unwrap();
    stop(&server);
    b.serve(&["compute", "--slots", "1", "--cache-size", &(program + 300_000).to_string()]);
    office.desk.wait_for_hosts(&["a", "b"]);
    let (results, exit) = Job::start(&office.desk, "equal", &["--bytes", "600000"]).finish("open");
    assert_eq!(count(&results, "a"), TASKS);
    assert_mentions(&exit.stderr, &["gone"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn placed_tasks_count_in_their_job_and_end_when_it_is_cancelled() {
    let (office, ..) = &pair();
    let job = Job::start(&office.desk, "equal", &[]);
    job.wait_for_tasks_on(&["a", "b"]);
    job.release("a");
    let id = wait_for("the job to show a's share", || {
        let listed = office.a.jinni(&["jobs", "--json"]).succeed().stdout;
        let listed = &serde_json::from_str::<serde_json::Value>(&listed).unwrap()[0];
        (listed["succeeded"].as_u64() > Some(0) && listed["tasks"] == TASKS)
            .then(|| listed["id"].clone())
    });
    office.a.jinni(&["job", id.as_str().unwrap(), "cancel"]).succeed();
    assert_mentions(&job.client.wait().stderr, &["failed: the job was cancelled by a"]);
}
