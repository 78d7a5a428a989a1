//! Services that programs publish: leases, failover, and `jinni services`.

use std::time::{Duration, Instant};

use jinni_testbed::{Addressing, Machine, Process, Signal, executable, wait_until};
use serde_json::Value;

use crate::office::{Office, assert_can_take_under, assert_mentions};

/// Services need no broker and no host.
fn lookup_only() -> Office {
    Office::serving(&["lookup", "--new"], Addressing::V4, |_| {})
}

fn greeter(machine: &Machine, args: &[&str]) -> Process {
    machine.start(executable("examples/greeter"), args)
}

#[track_caller]
fn serve(machine: &Machine, name: &str, port: &str) -> Process {
    let server = greeter(machine, &["serve", name, port]);
    server.wait_for_stderr("serving");
    server
}

/// Waits until the caller has had `count` more greetings from `name`, and no call has failed.
#[track_caller]
fn wait_for_greetings(caller: &Process, name: &str, count: usize) {
    let heard = || caller.stdout().matches(&format!("from {name}\n")).count();
    let goal = heard() + count;
    wait_until(&format!("greetings from {name}"), || heard() >= goal || !caller.is_running());
    assert!(caller.is_running(), "a call failed");
}

/// Requires a caller of two servers to carry on within `limit` when `fault` strikes one.
fn assert_fails_over(limit: Duration, fault: impl Fn(&Machine, &Process)) {
    let office = lookup_only();
    serve(&office.member("steady"), "steady", "0");
    let caller = greeter(&office.desk, &["call"]);
    let mut names = (0..).map(|number| format!("victim{number}"));
    assert_can_take_under(limit, || {
        let name = names.next().unwrap();
        let machine = office.member(&name);
        let victim = serve(&machine, &name, "0");
        wait_for_greetings(&caller, &name, 3);
        let start = Instant::now();
        fault(&machine, &victim);
        wait_for_greetings(&caller, "steady", 25);
        start.elapsed()
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn calls_go_on_long_before_a_killed_servers_lease_ends() {
    assert_fails_over(Duration::from_secs(2), |_, server| server.signal(Signal::KILL));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn calls_go_on_when_a_servers_cable_is_pulled() {
    assert_fails_over(Duration::from_secs(7), |machine, _| machine.link(0).pull_cable());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_server_is_used_again_once_its_cable_is_back() {
    let office = lookup_only();
    let [b, c] = ["b", "c"].map(|name| office.member(name));
    let _servers = [serve(&b, "b", "0"), serve(&c, "c", "0")];
    let caller = greeter(&office.desk, &["call"]);
    wait_for_greetings(&caller, "b", 1);
    b.link(0).pull_cable();
    wait_for_greetings(&caller, "c", 25);
    b.link(0).plug_in();
    wait_for_greetings(&caller, "b", 3);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn another_process_at_a_services_address_is_not_taken_for_it() {
    let office = lookup_only();
    let b = office.member("b");
    let old = serve(&b, "old", "5000");
    assert_mentions(&greeter(&b, &["serve", "new", "5000"]).fail().stderr, &["5000 is in use"]);
    let caller = greeter(&office.desk, &["call", "name == 'old'"]);
    wait_for_greetings(&caller, "old", 1);
    old.signal(Signal::KILL);
    old.wait();
    serve(&b, "new", "5000");
    let exit = caller.fail();
    assert!(!exit.stdout.contains("from new"));
    assert_mentions(&exit.stderr, &["no matching example.Greeter"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_command_lists_services_and_watches_them_come_and_go() {
    let office = lookup_only();
    let services = |args: &[&str]| office.desk.jinni(&[&["services"], args].concat());
    let watchers = [services(&["--watch"]), services(&["--watch", "--json"])];
    let b = office.member("b");
    let [polite, killed] = ["polite", "killed"].map(|name| serve(&b, name, "0"));

    let table = services(&[]).succeed().stdout;
    assert_mentions(&table, &["NAME", "polite", "killed", "example.Greeter", "jinni.v1.Lookup"]);
    let json = services(&["--json", "--where", "name == 'polite'"]).succeed().stdout;
    let [listed]: [Value; 1] = serde_json::from_str(&json).unwrap();
    assert_eq!(listed["types"][0], "example.Greeter");
    let none = services(&["--where", "dpi > 1"]).succeed();
    assert_mentions(&none.stderr, &["No service passes", "polite"]);

    let wait_for_event = |event: &str, name: &str| {
        let in_text = |line: &str| line.split_whitespace().take(2).eq([event, name]);
        let in_json = |line: &str| {
            serde_json::from_str(line)
                .is_ok_and(|it: Value| it["event"] == event && it["name"] == name)
        };
        wait_until(&format!("{name} to be {event}"), || {
            watchers[0].stdout().lines().any(in_text) && watchers[1].stdout().lines().any(in_json)
        });
    };
    wait_for_event("added", "polite");
    wait_for_event("added", "killed");
    polite.signal(Signal::INT);
    polite.succeed();
    assert!(!services(&[]).succeed().stdout.contains("polite"));
    wait_for_event("removed", "polite");
    killed.signal(Signal::KILL);
    wait_for_event("removed", "killed");
}
