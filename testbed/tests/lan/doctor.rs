//! `jinni doctor` on healthy networks, and on each of the broken ones that people have.

use std::fs;

use jinni_testbed::{Addressing, DEADLINE, Direction, Lan, Machine, wait_until};
use serde_json::Value;

use crate::{
    office::{Office, assert_mentions, compute, stop, up},
    sites::behind_nat,
};

/// Each finding as `STATUS CHECK SUBJECT: FINDING => FIX`. The exit status must agree with them.
fn examine(machine: &Machine, options: &[&str]) -> Vec<String> {
    let exit = machine.jinni(&[&["doctor", "--json"], options].concat()).wait();
    let report: Value = serde_json::from_str(&exit.stdout).expect(&exit.stderr);
    let line = |finding: &Value| {
        let [status, check, subject, text, fix] = ["status", "check", "subject", "finding", "fix"]
            .map(|field| finding[field].as_str().unwrap_or_default());
        assert_eq!(status == "ok", fix.is_empty(), "{finding}");
        format!("{status} {check} {subject}: {text} => {fix}")
    };
    let lines: Vec<_> = report["findings"].as_array().unwrap().iter().map(line).collect();
    let has_failed = lines.iter().any(|line| line.starts_with("failure"));
    assert_eq!(exit.status.code(), Some(has_failed.into()), "{lines:#?}");
    lines
}

/// Waits until, for each of `expected`, a finding starts with its first phrase and has the rest,
/// and every other finding is `ok`, and the next run must agree. A busy machine's disk is no part
/// of any trial.
#[track_caller]
fn assert_finds_with(machine: &Machine, options: &[&str], expected: &[&[&str]]) {
    let fits = |line: &String, phrases: &[&str]| {
        line.starts_with(phrases[0]) && phrases.iter().all(|phrase| line.contains(phrase))
    };
    let is_quiet = |line: &String| line.starts_with("ok") || line.starts_with("warning disk");
    let run = || {
        let lines = examine(machine, options);
        let is_right = expected.iter().all(|phrases| lines.iter().any(|line| fits(line, phrases)))
            && lines.iter().all(|it| is_quiet(it) || expected.iter().any(|rest| fits(it, rest)));
        (!is_right).then(|| format!("expected {expected:#?}, found {lines:#?}"))
    };
    let began = std::time::Instant::now();
    while let Some(mismatch) = run() {
        assert!(began.elapsed() < DEADLINE / 6, "{mismatch}");
    }
    if let Some(mismatch) = run() {
        panic!("the diagnosis did not hold: {mismatch}");
    }
}

#[track_caller]
fn assert_finds(machine: &Machine, expected: &[&[&str]]) {
    assert_finds_with(machine, &[], expected);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_healthy_grid_is_healthy_with_two_open_ports_a_moved_host_and_another_grid_nearby() {
    let firewall = |machine: &Machine| machine.deny_inbound_except(&[4160], &[5353]);
    let office = Office::with(Addressing::DualStack, firewall);
    let b = office.member("b");
    firewall(&b);
    compute(&b);
    office.desk.wait_for_hosts(&["a", "b"]);
    b.link(0).change_address();
    office.stranger("x").serve(&["up", "--new"]);
    let moved = b.link(0).ipv4().to_string();
    wait_until("the new address", || {
        office
            .desk
            .hosts()
            .is_some_and(|all| all.iter().any(|it| it.attributes["address"] == *moved))
    });
    assert_finds(
        &office.desk,
        &[
            &["ok credential", "member"],
            &["ok interfaces", "eth0"],
            &["ok multicast", "heard 1 lookup"],
            &["ok multicast", "another grid is nearby", "jinni leave"],
            &["ok port", "TCP 4160 is free"],
            &["ok host a", "lookup, broker, host"],
            &["ok host b"],
            &["ok inbound", "2 nodes elsewhere connected"],
            &["ok version"],
            &["ok clock"],
        ],
    );
    let text = b.jinni(&["doctor"]).succeed().stdout;
    assert_mentions(
        &text,
        &["ok    port        b: serves on TCP 4160", "1 node elsewhere connected"],
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_machine_that_has_not_joined_is_told_how_and_what_holds_its_port() {
    let office = Office::new();
    let b = office.stranger("b");
    let nearby: &[_] = &["failure credential", "no grid", "nearby", "jinni invite", "jinni join"];
    assert_finds(&b, &[nearby]);
    assert!(!b.folder().join("jinni").exists());

    office.a.set_env("JINNI_HOME", office.a.folder().join("elsewhere"));
    assert_finds(&office.a, &[nearby, &["warning port", "another grid has TCP 4160", "--port"]]);

    b.set_env("JINNI_TOKEN", &office.token[..office.token.len() / 2]);
    assert_finds(&b, &[&["failure credential", "JINNI_TOKEN", "whole line"]]);
    fs::write(office.desk.folder().join("jinni/credential"), "damaged").unwrap();
    assert_finds(&office.desk, &[&["failure credential", "unusable", "=> run `jinni leave`"]]);

    let unplugged = office.lan.machine("unplugged", &[]);
    let no_link: &[_] = &["warning interfaces", "no link", "plug in"];
    assert_finds(&unplugged, &[&["failure credential", "=> create one with `jinni up`"], no_link]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn each_role_that_has_not_started_is_named() {
    let office = Office::serving(&["lookup", "--new"], Addressing::V4, |_| {});
    let no_hosts: &[_] = &["failure host", "no hosts", "=> run `jinni up`"];
    assert_finds(&office.desk, &[&["failure broker", "no broker", "=> run `jinni up`"], no_hosts]);
    stop(&office.server);
    assert_finds(&office.desk, &[&["failure lookup", "refused", "=> start `jinni up`"]]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn dropped_multicast_is_found_in_either_direction_and_stale_hints_need_a_locator() {
    let mut office = Office::new();
    let [deaf, mute, late] = ["deaf", "mute", "late"].map(|name| office.member(name));
    deaf.link(0).drop_multicast(&[Direction::In]);
    mute.link(0).drop_multicast(&[Direction::Out]);
    late.link(0).drop_multicast(&[Direction::In, Direction::Out]);
    office.outdate_hints();
    let locator = format!("{}:4160", office.a.link(0).ipv4());
    let dropped: &[_] =
        &["warning multicast", "this machine and a", &format!("--lookup {locator}")];
    std::thread::scope(|scope| {
        scope.spawn(|| assert_finds(&late, &[&["failure lookup", "or give --lookup HOST:PORT"]]));
        for machine in [&deaf, &mute] {
            scope.spawn(|| assert_finds_with(machine, &["--lookup", &locator], &[dropped]));
        }
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn useless_addresses_links_left_out_and_link_local_addresses_are_no_fault() {
    let lan = Lan::new();
    let [wired, docker] = [(); 2].map(|()| lan.segment(Addressing::V4));
    let cable = lan.segment(Addressing::LinkLocal);
    let a = lan.machine("a", &[&wired, &docker, &cable]);
    let b = lan.machine("b", &[&wired, &docker]);
    let laptop = lan.machine("laptop", &[&cable]);
    a.serve(&["up", "--new"]);
    let token = a.invite();
    laptop.join(&token);
    let useless = format!("no answer at {}:4160", a.link(0).ipv4());
    assert_finds(
        &laptop,
        &[
            &["ok interfaces", "only link-local"],
            &["ok host a", &useless],
            &["ok inbound", "1 node"],
        ],
    );

    b.join(&token);
    b.serve(&["compute", "--interface", "eth0"]);
    let left_out: &[_] = &["ok interfaces b", "does not serve on eth1", "drop --interface"];
    assert_finds(&b, &[left_out, &["ok host a"], &["ok broker", "1 of 1"]]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_on_an_unrouted_subnet_is_examined_through_its_broker() {
    let lan = Lan::new();
    let [east, west] = [(); 2].map(|()| lan.segment(Addressing::V4));
    let bridge = lan.machine("bridge", &[&east, &west]);
    let (desk, far) = (lan.machine("desk", &[&east]), lan.machine("far", &[&west]));
    bridge.serve(&["up", "--new"]);
    let token = bridge.invite();
    [&desk, &far].iter().for_each(|machine| machine.join(&token));
    far.shift_clock(-3600);
    compute(&far);
    assert_finds(
        &desk,
        &[
            &["warning host far", "only through the broker on bridge", "=> nothing, unless"],
            &["warning clock far", "1h behind", "set-ntp"],
        ],
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_behind_nat_is_seen_from_both_sides() {
    let office = Office::new();
    let far = behind_nat(&office, "far");
    up(&far);
    let dials_out: &[_] = &["warning host far", "dialling out to a", "ufw allow 4160/tcp"];
    let closed: &[_] =
        &["warning inbound", "a cannot connect", "=> serve here with `jinni compute`"];
    std::thread::scope(|scope| {
        scope.spawn(|| assert_finds(&office.desk, &[dials_out, &["ok broker", "1 of 2"]]));
        assert_finds(&far, &[dials_out, closed]);
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn firewalls_that_leave_no_way_are_failures() {
    let walled_in = Office::new();
    walled_in.a.deny_inbound_except(&[], &[5353]);

    let office = Office::without_hosts();
    office.a.deny_inbound_except(&[4160], &[5353]);
    let b = office.member("b");
    b.deny_inbound_except(&[], &[]);
    compute(&b);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_finds(
                &walled_in.desk,
                &[&["failure lookup", "no answer", "a firewall", "4160/tcp"]],
            );
        });
        scope.spawn(|| {
            let closed: &[_] = &["warning broker a", "cannot connect", "4161/tcp"];
            let unknown: &[_] = &["warning host b", "cannot connect"];
            assert_finds(
                &office.desk,
                &[&["failure broker", "reaches no broker"], closed, unknown],
            );
        });
        assert_finds(
            &office.a,
            &[&["failure host b", "no broker can use it", "give b its address"]],
        );
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_full_disk_is_a_failure() {
    let office = Office::new();
    let b = office.member("b");
    let cache = b.folder().join("cache").display().to_string();
    b.shell(&format!("mkdir '{cache}'; mount --no-mtab -t tmpfs -o size=4m disk '{cache}'"));
    b.serve(&["compute", "--cache-dir", &cache]);
    assert_finds(&office.desk, &[&["failure disk b", "has room for", &cache, "--cache-dir"]]);
    let exit = office.desk.jinni(&["doctor"]).fail();
    assert_mentions(&exit.stdout, &["FAIL  disk        b: ", "\n      fix         delete files"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_doctor_keeps_off_a_link_that_the_settings_leave_out() {
    let office = Office::new();
    let other = office.lan.segment(Addressing::V4);
    let b = office.lan.machine("b", &[&other, &office.segment]);
    b.join(&office.token);
    b.set_env("JINNI_INTERFACE", "eth0");
    assert_finds(&b, &[&["ok inbound", "a cannot connect"], &["ok multicast", "not tested"]]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_firewall_that_rejects_is_told_from_a_missing_route() {
    let office = Office::without_hosts();
    office.a.shell(
        "nft 'add table inet wall
              add chain inet wall in { type filter hook input priority 0; }
              add rule inet wall in iifname eth0 tcp dport 4161 reject with icmpx admin-prohibited'",
    );
    let closed: &[_] = &["warning broker a", "cannot connect", "ufw allow 4161/tcp"];
    assert_finds(&office.desk, &[closed, &["failure broker"], &["failure host", "no hosts"]]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_called_because_one_dial_was_slow_is_not_said_to_be_behind_nat() {
    let office = Office::new();
    let b = office.member("b");
    b.shell(
        "nft 'add table inet loss
              add chain inet loss in { type filter hook input priority 0; }
              add rule inet loss in iifname eth0 tcp dport 4160 drop'",
    );
    let server = compute(&b);
    server.wait_for_stderr("dialled out");
    b.shell("nft delete table inet loss");
    assert_finds(&office.desk, &[&["ok host b"]]);
}
