//! A command never runs on two hosts at once, whatever is cut off or stopped.

use std::{fs, path::PathBuf, thread, time::Duration};

use jinni_testbed::{Machine, Process, Signal, wait_for, wait_until};

use crate::office::{FAILOVER, Office, assert_mentions, compute};

/// Each task holds a lock on a file of its own for as long as any of its processes lives, so a
/// second attempt that overlaps the first fails. It counts while it runs, until it is released.
const SCRIPT: &str = r#"
    exec 9>>"$0/lock-$1"
    flock --nonblock 9 || { echo "task $1 is running twice" >&2; exit 1; }
    echo "$1 $JINNI_HOST" >>"$0/starts"
    echo "$1 begins"
    until test -e "$0/open"; do printf . >>"$0/ticks-$JINNI_HOST"; sleep 0.1; done
    echo "$1 ends""#;
const TASKS: usize = 8;

struct Commands {
    client: Process,
    board: PathBuf,
}

impl Commands {
    fn start(desk: &Machine, hosts: &[&str]) -> Self {
        let board = desk.folder().join("board");
        fs::create_dir(&board).unwrap();
        fs::write(board.join("starts"), "").unwrap();
        let numbers: Vec<_> = (0..TASKS).map(|it| it.to_string()).collect();
        let mut args = vec!["run", "-k", "--", "sh", "-c", SCRIPT, board.to_str().unwrap(), ":::"];
        args.extend(numbers.iter().map(String::as_str));
        let job = Self { client: desk.jinni(&args), board };
        wait_until("each host to start a command", || hosts.iter().all(|it| job.ticks(it) > 0));
        job
    }

    fn ticks(&self, host: &str) -> u64 {
        fs::metadata(self.board.join(format!("ticks-{host}"))).map_or(0, |it| it.len())
    }

    /// Requires every command's output to come once, and returns the hosts on which a command
    /// started that had to run again.
    #[track_caller]
    fn finish(&self) -> Vec<String> {
        fs::write(self.board.join("open"), "").unwrap();

        let expected: String = (0..TASKS).map(|it| format!("{it} begins\n{it} ends\n")).collect();
        assert_eq!(self.client.succeed().stdout, expected);
        let starts = self.starts();
        let is_repeated =
            |place: &usize| starts[place + 1..].iter().any(|it| it.0 == starts[*place].0);
        (0..starts.len()).filter(is_repeated).map(|place| starts[place].1.clone()).collect()
    }

    fn starts(&self) -> Vec<(String, String)> {
        let text = fs::read_to_string(self.board.join("starts")).unwrap();
        text.lines()
            .filter_map(|it| it.split_once(' '))
            .map(|(task, host)| (task.into(), host.into()))
            .collect()
    }

    /// Waits, with every command still held, until the one from `host` has started elsewhere.
    #[track_caller]
    fn wait_for_rerun_from(&self, host: &str) {
        let task = self.starts().into_iter().find(|it| it.1 == host).unwrap().0;
        wait_until("the command to start again", || {
            assert!(self.client.is_running() && !self.client.stderr().contains("twice"));
            self.starts().iter().filter(|it| it.0 == task).count() == 2
        });
    }
}

/// Breaks one of `hosts`, with a slot free elsewhere, so that its command is rerun as soon as may be.
#[track_caller]
fn assert_fenced(office: &Office, victim: &str, hosts: &[&str], fault: impl FnOnce()) {
    let job = Commands::start(&office.desk, hosts);
    office.member("spare").serve(&["compute", "--slots", &TASKS.to_string()]);
    wait_until("every command to start", || job.starts().len() == TASKS);
    fault();
    job.wait_for_rerun_from(victim);
    assert_eq!(job.finish(), [victim]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_is_cut_off_has_killed_its_command_before_it_is_rerun() {
    let office = Office::new();
    let b = office.member("b");
    compute(&b);
    assert_fenced(&office, "b", &["a", "b"], || b.link(0).pull_cable());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_has_hung_does_not_keep_its_command_alive() {
    let office = Office::new();
    let host = compute(&office.member("b"));
    assert_fenced(&office, "b", &["a", "b"], || host.signal(Signal::STOP));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_killed_hosts_command_has_ended_before_it_is_rerun() {
    let office = Office::new();
    let host = compute(&office.member("b"));
    assert_fenced(&office, "b", &["a", "b"], || host.signal(Signal::KILL));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_commands_children_do_not_outlive_a_host_that_is_killed_with_its_runner() {
    let office = Office::without_hosts();
    let b = office.member("b");
    let (host, board) = (compute(&b), b.folder());
    let script = r#"cd "$0"; echo $PPID >runner
        flock child sh -c 'touch has-child; sleep 600' &
        setsid flock stray sh -c 'touch has-stray; sleep 600' & wait"#;
    let job = ["run", "--at-most-once", "--", "sh", "-c", script, ":::", board.to_str().unwrap()];
    office.desk.jinni(&job);
    wait_until("both to start", || {
        ["has-child", "has-stray"].iter().all(|it| board.join(it).exists())
    });
    let is_free = |lock| b.start("flock", &["--nonblock", lock, "true"]).wait().status.success();

    // The host is stopped first, so that neither can clean up after the other.
    host.signal(Signal::STOP);
    b.start("sh", &["-c", "kill -KILL $(cat runner)"]).succeed();
    host.signal(Signal::KILL);
    host.wait();
    wait_until("the child to die", || is_free("child"));
    assert!(!is_free("stray"));
    compute(&b);
    wait_until("the one that left its group to die", || is_free("stray"));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_firewall_that_refuses_is_not_taken_for_a_dead_host() {
    let office = Office::new();
    let b = office.member("b");
    compute(&b);
    let rule = "nft 'table inet wall { chain in { type filter hook input priority 0; \
                iifname != lo meta l4proto tcp reject with tcp reset; }; }'";
    assert_fenced(&office, "b", &["a", "b"], || drop(b.shell(rule)));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn when_the_brokers_machine_is_cut_off_only_its_own_command_is_rerun() {
    let office = Office::new();
    let _heirs = office.add_heirs();
    assert_fenced(&office, "a", &["a", "b", "c"], || office.a.link(0).pull_cable());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn commands_are_adopted_with_their_output_when_the_broker_is_killed() {
    let office = Office::new();
    let _heirs = office.add_heirs();
    let job = Commands::start(&office.desk, &["a", "b", "c"]);
    office.server.signal(Signal::KILL);
    assert_eq!(job.finish(), ["a"]);
    assert_mentions(&job.client.stderr(), &[FAILOVER]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_sleeping_clients_command_is_suspended_and_continues_when_it_wakes() {
    let office = Office::new();
    let job = Commands::start(&office.desk, &["a"]);
    job.client.signal(Signal::STOP);
    let ticks = wait_for("the command to stop", || {
        let before = job.ticks("a");
        thread::sleep(Duration::from_secs(3));
        (job.ticks("a") == before).then_some(before)
    });
    office.desk.jinni(&["pi", "--intervals", "1000"]).succeed();
    job.client.signal(Signal::CONT);
    wait_until("the command to continue", || job.ticks("a") > ticks);
    assert_eq!(job.finish(), [""; 0]);
}
