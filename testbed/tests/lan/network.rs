//! The testbed itself: a fault that did nothing would let other tests pass for the wrong reason.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    process::{Command, Stdio},
    time::Duration,
};

use jinni_testbed::{Addressing, Direction, Lan, Machine, wait_until};

fn pair(addressing: Addressing) -> (Lan, [Machine; 2]) {
    let lan = Lan::new();
    let segment = lan.segment(addressing);
    let machines = ["a", "b"].map(|name| lan.machine(name, &[&segment]));
    (lan, machines)
}

/// How many of a hundred large datagrams for `address` cross the link of `to`.
fn delivered(from: &Machine, to: &Machine, address: Ipv4Addr) -> u64 {
    let before = to.link(0).bytes(Direction::In);
    from.shell("ip route replace 224.0.0.0/4 dev eth0");
    let script = format!("for _ in {{1..100}}; do printf %1000s >/dev/udp/{address}/9; done");
    from.start("bash", &["-c", &script]).wait();
    (to.link(0).bytes(Direction::In) - before) / 1000
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_pulled_cable_carries_nothing_until_it_is_plugged_in() {
    let (_lan, [a, b]) = pair(Addressing::V4);
    b.link(0).pull_cable();
    assert_eq!(delivered(&a, &b, b.link(0).ipv4()), 0);
    b.link(0).plug_in();
    wait_until("traffic to pass", || delivered(&a, &b, b.link(0).ipv4()) > 90);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn multicast_is_dropped_only_in_the_direction_asked() {
    let (_lan, [a, b]) = pair(Addressing::V4);
    let group = Ipv4Addr::new(224, 0, 0, 251);
    b.link(0).drop_multicast(&[Direction::In]);
    assert_eq!(delivered(&a, &b, group), 0);
    assert!(delivered(&a, &b, b.link(0).ipv4()) > 90);
    assert!(delivered(&b, &a, group) > 90);
    b.link(0).drop_multicast(&[Direction::Out]);
    assert_eq!(delivered(&b, &a, group), 0);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_shaped_link_is_slow_both_ways() {
    let (_lan, [a, b]) = pair(Addressing::V6);
    b.link(0).shape(8);
    let receive = "import socket, sys
server = socket.create_server(('', 9), family=socket.AF_INET6)
print('listening', file=sys.stderr, flush=True)
sys.exit(len(server.accept()[0].makefile('rb').read()) != 600_000)";
    for (from, to, address) in [(&a, &b, "fd00:1::2"), (&b, &a, "fd00:1::1")] {
        let receiver = to.start("python3", &["-c", receive]);
        let listening = receiver.wait_for_stderr("listening");
        from.start("bash", &["-c", &format!("head -c 600000 /dev/zero >/dev/tcp/{address}/9")]);
        assert!(receiver.succeed().took - listening > Duration::from_millis(500));
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn programs_end_when_their_test_is_killed() {
    const VICTIM: &str = "JINNI_TESTBED_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let (_lan, [a, _]) = pair(Addressing::V4);
        let parent = a.start("sh", &["-c", "sleep 600 & echo $! started >&2; wait"]);
        parent.wait_for_stderr("started");
        eprint!("{}", parent.stderr());
        parent.wait();
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "programs_end_when_their_test_is_killed"])
        .envs([(VICTIM, scratch.path()), ("TMPDIR", scratch.path())])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let grandchild = format!("/proc/{}/exe", line.strip_suffix(" started").unwrap());
    assert!(fs::read_link(&grandchild).is_ok());
    victim.kill().unwrap();
    victim.wait().unwrap();
    wait_until("the grandchild to end", || fs::read_link(&grandchild).is_err());
}
