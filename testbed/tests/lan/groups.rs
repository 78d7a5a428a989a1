//! Groups: allocation, values between members, and what a loss does to those who wait.

use std::{
    fs,
    time::{Duration, Instant},
};

use jinni_testbed::{Addressing, Direction, Machine, Process, Signal, executable, wait_until};

use crate::office::{Office, assert_mentions, compute};

/// An office whose hosts are `a` and these others, each with one slot.
fn office_with<const N: usize>(
    names: [&str; N],
    prepare: impl Fn(&Machine),
) -> (Office, [Machine; N]) {
    let office = Office::with(Addressing::V4, &prepare);
    let machines = names.map(|name| office.member(name));
    for machine in &machines {
        prepare(machine);
        compute(machine);
    }
    office.desk.wait_for_hosts(&[&["a"][..], &names].concat());
    (office, machines)
}

fn three_hosts() -> (Office, [Machine; 2]) {
    office_with(["b", "c"], |_| {})
}

fn crew(machine: &Machine, command: &str) -> Process {
    machine.start(executable("examples/crew"), &command.split(' ').collect::<Vec<_>>())
}

/// How each member ended.
#[track_caller]
fn endings(crew: &Process) -> Vec<String> {
    crew.succeed().stdout.lines().map(String::from).collect()
}

fn sorted(names: &str) -> Vec<&str> {
    let mut names: Vec<_> = names.split(' ').collect();
    names.sort_unstable();
    names
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_stencil_needs_only_each_hosts_one_port() {
    let (office, _) = office_with(["b", "c"], |machine| {
        let tcp: &[u16] = if machine.name() == "desk" { &[] } else { &[4160] };
        machine.deny_inbound_except(tcp, &[5353]);
    });
    let stencil = office.desk.start(executable("examples/stencil"), &[]).succeed();
    assert_eq!(stencil.stdout, "a group of 3 matches the sequential result, bit for bit\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn values_keep_their_order_and_nobody_passes_a_barrier_early() {
    let (office, _) = three_hosts();
    assert_eq!(endings(&crew(&office.desk, "play 3 march")), ["done"; 3]);
    assert_eq!(endings(&crew(&office.desk, "play 3 blurt --times 20")), ["done"; 60]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn large_values_cross_without_deadlock_and_not_through_the_owner() {
    let (office, _) = office_with(["b"], |_| {});
    let received = || office.desk.link(0).bytes(Direction::In);
    let before = received();
    assert_eq!(endings(&crew(&office.desk, "play 2 flood")), ["done"; 2]);
    assert!(received() - before < 24 << 20);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_group_that_waits_holds_nothing_and_starts_when_a_host_comes() {
    let (office, _) = three_hosts();
    let large = crew(&office.desk, "play 4 names");
    large.wait_for_stderr("a group needs 4 of the hosts, and can have 3");
    let filtered = crew(&office.desk, "play 2 names --on name!='b'");
    assert_eq!(sorted(&endings(&filtered)[0]), ["a", "c"]);

    compute(&office.member("d"));
    assert_eq!(sorted(&endings(&large)[3]), ["a", "b", "c", "d"]);
    assert_eq!(large.stderr().matches("waiting").count(), 1);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn rivals_for_the_same_hosts_all_get_their_turns() {
    let (office, [b, c]) = three_hosts();
    let rivals = [(&office.desk, 3), (&b, 2), (&c, 2)]
        .map(|(machine, size)| (crew(machine, &format!("play {size} march --times 5")), size));
    for (rival, size) in rivals {
        assert_eq!(endings(&rival), vec!["done"; 5 * size]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn hosts_are_freed_when_their_owner_drops_them_dies_or_falls_silent() {
    let (office, _) = office_with(["b"], |_| {});
    for signal in [None, Some(Signal::KILL), Some(Signal::STOP)] {
        let file = if signal.is_some() { "never" } else { "release" };
        let owner = crew(&office.desk, &format!("hold 2 {file}"));
        owner.wait_for_stderr("holding");
        let next = crew(&office.desk, "play 1 blurt");
        next.wait_for_stderr("b: a group holds it");
        match signal {
            Some(signal) => owner.signal(signal),
            None => fs::write(office.desk.folder().join(file), "").unwrap(),
        }
        assert_eq!(endings(&next), ["done"]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_pulled_cable_fails_every_waiter_with_the_hosts_name() {
    let (office, [b, _]) = three_hosts();
    let waiting = crew(&office.desk, "play 3 wait");
    wait_until("every member to wait", || waiting.stderr().matches("waits as rank").count() == 3);
    b.link(0).pull_cable();
    let pulled = Instant::now();
    let endings = endings(&waiting);
    assert_eq!(endings.len(), 3);
    endings.iter().for_each(|ending| assert_mentions(ending, &["is lost: on b"]));
    // Every other time-out that could end the wait takes a minute or more.
    assert!(pulled.elapsed() < Duration::from_secs(40));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_killed_host_fails_every_waiter() {
    let (office, _) = office_with(["b"], |_| {});
    let host = compute(&office.member("c"));
    let waiting = crew(&office.desk, "play 3 wait");
    wait_until("every member to wait", || waiting.stderr().matches("waits as rank").count() == 3);
    host.signal(Signal::KILL);
    assert_eq!(endings(&waiting).iter().filter(|it| it.contains("is lost: on c")).count(), 3);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn members_that_cannot_reach_each_other_say_so() {
    let (office, [b, c]) = three_hosts();
    for (machine, other) in [(&b, &c), (&c, &b)] {
        machine.deny_inbound_except(&[], &[5353]);
        let address = other.link(0).ipv4();
        machine.shell(&format!("nft add rule inet firewall input ip saddr != {address} accept"));
    }
    let endings = endings(&crew(&office.desk, "play 2 names --on name!='a'"));
    assert!(
        endings.iter().any(|ending| ending.contains("cannot be reached by rank")),
        "{endings:?}"
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn members_stop_waiting_for_a_silent_owner() {
    let (office, _) = office_with(["b"], |_| {});
    let waiting = crew(&office.desk, "play 2 wait");
    wait_until("both members to wait", || waiting.stderr().matches("waits as rank").count() == 2);
    waiting.signal(Signal::STOP);
    let has_given_up = |host| {
        let error = fs::read_to_string(office.desk.folder().join(host));
        error.is_ok_and(|error| error.contains("the group's owner is lost"))
    };
    wait_until("both members to give up", || ["a", "b"].into_iter().all(has_given_up));
    waiting.signal(Signal::CONT);
    endings(&waiting).iter().for_each(|ending| assert_mentions(ending, &["is lost"]));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_member_that_crashes_or_finishes_early_fails_those_who_wait_for_it() {
    let (office, _) = three_hosts();
    let crashed = endings(&crew(&office.desk, "play 3 crash"));
    assert_mentions(&crashed[1], &["crashed"]);
    for rank in [0, 2] {
        assert_mentions(&crashed[rank], &["rank 1"]);
    }
    let deserted = endings(&crew(&office.desk, "play 3 desert"));
    assert_eq!(deserted[1], "done");
    for rank in [0, 2] {
        assert_mentions(&deserted[rank], &["rank 1 finished without reaching the barrier"]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_member_allocates_a_group_of_its_own() {
    let (office, _) = three_hosts();
    assert_eq!(sorted(&endings(&crew(&office.desk, "play 1 delegate"))[0]), ["a", "b", "c"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_ping_pong_prints_both_times() {
    let (office, _) = office_with(["b"], |_| {});
    let timed = office.desk.start(executable("examples/ping_pong"), &[]).succeed();
    print!("{}", timed.stdout);
    assert_mentions(&timed.stdout, &["group", "tonic", "ratio"]);
}
