//! Hosts that accept no connections: behind NAT, or behind a firewall.

use std::fs;

use jinni_testbed::{Addressing, Direction, Machine, Segment, Signal, executable};

use crate::{
    job::{HeldJob, assert_computes_on},
    office::{Office, assert_mentions, compute, connects, probe, up},
    yard::{Yard, lines, meter},
};

const PORT: u16 = 4160;
/// Too large to travel inside the task stream.
const LARGE: &str = "3000000";

/// A router on the office's segment, and a new machine behind it that has joined no grid.
fn behind_router(office: &Office, name: &str) -> (Machine, Machine) {
    let home: Segment = office.lan.segment(Addressing::V4);
    let router = office.lan.machine(&format!("{name}-router"), &[&office.segment, &home]);
    router.shell(
        "echo 1 >/proc/sys/net/ipv4/ip_forward
         nft 'table ip nat {
             chain outward { type nat hook postrouting priority 100; oifname eth0 masquerade; }
             chain inward { type nat hook prerouting priority -100; }
         }'",
    );
    let machine = office.lan.machine(name, &[&home]);
    machine.shell(&format!("ip route add default via {}", router.link(1).ipv4()));
    (router, machine)
}

/// A member behind NAT. The office's connections to it hang, as they do on real networks.
pub fn behind_nat(office: &Office, name: &str) -> Machine {
    [&office.a, &office.desk].iter().for_each(|it| it.link(0).add_silent_gateway());
    let (_, machine) = behind_router(office, name);
    machine.join(&office.token);
    machine
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_behind_nat_computes_gets_its_data_and_takes_direct_calls() {
    let office = Office::new();
    let (desk, far) = (&office.desk, behind_nat(&office, "far"));
    let server = compute(&far);
    assert_computes_on(desk, &["a", "far"]);
    assert!(!connects(&office.a, far.link(0).ipv4(), PORT));

    assert_eq!(
        probe(desk, &["reverse", LARGE, "--where", "name == 'far'"]).succeed().stdout,
        "far\n"
    );
    let direct = desk.start(executable("examples/direct"), &[]).succeed().stdout;
    assert_mentions(&direct, &["far"]);

    fs::write(desk.folder().join("in.ppm"), [&b"P6 64 64 255\n"[..], &[7; 64 * 64 * 3]].concat())
        .unwrap();
    let image = ["image", "in.ppm", "out.ppm", "blur=2", "--where", "name == 'far'"];
    desk.jinni(&image).succeed();

    fs::write(desk.folder().join("large"), vec![7; 3_000_000]).unwrap();
    for detach in [&[][..], &["--detach"]] {
        let options = ["--where", "name == 'far'", "--transfer", "--return", "{}.out", "--shell"];
        let command = ["--", "cp {} {}.out; echo $JINNI_HOST", ":::", "large"];
        let mut said =
            desk.jinni(&[&["run"], detach, &options, &command].concat()).succeed().stdout;
        if !detach.is_empty() {
            said = desk.jinni(&["job", said.trim(), "fetch"]).succeed().stdout;
        }
        assert_eq!(said, "far\n");
        desk.start("sh", &["-c", "cmp large large.out && rm large.out"]).succeed();
    }

    server.signal(Signal::KILL);
    server.wait();
    compute(&far);
    assert_computes_on(desk, &["a", "far"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_refuses_connections_joins_a_group_send_and_is_left_out_of_groups() {
    const SIZE: u64 = 4_000_000;
    let yard = Yard::with(3, |index, host| {
        if index == 0 {
            host.deny_inbound_except(&[], &[]);
        }
        Vec::new()
    });
    let steps = [
        "put:1",
        "read:h0,h1,h2",
        "wait:go",
        "put:4000000",
        "read:h0,h1,h2",
        "make:h0:900000",
        "read:h1",
    ];
    let porter = yard.porter(&steps);
    porter.wait_for_stderr("waiting for go");
    let received = yard.hosts.iter().map(|host| meter(host, Direction::In)).collect::<Vec<_>>();
    yard.release("go");
    let said = lines(&porter);
    assert_eq!([&said[4], &said[6]], ["h0,h1,h2", "h1"]);
    assert!(received.iter().all(|bytes| (SIZE..SIZE * 2).contains(&bytes())));

    let porter = yard.porter(&["broadcast:2:1000", "broadcast:3:1000"]);
    porter.wait_for_stderr("h0: a group's members must accept connections");
    assert_eq!(porter.stdout(), "2\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_next_broker_adopts_the_tasks_of_a_host_behind_nat() {
    let office = Office::new();
    let far = behind_nat(&office, "far");
    let server = compute(&far);
    let job = HeldJob::start(&office.desk);
    let running = job.wait_for_task_on("far");
    let b = office.member("b");
    b.link(0).add_silent_gateway();
    up(&b);
    job.wait_for_task_on("b");
    jinni_testbed::wait_until("a call to each broker", || {
        server.stderr().matches("dialled out").count() >= 2
    });

    let on_a = job.wait_for_task_on("a");
    office.a.power_off();
    b.serve(&["compute", "--slots", "1", "--name", "spare", "--port", "0"]);
    job.wait_for_task_on("spare");
    assert!(running.is_alive() && !on_a.is_alive());
    assert_eq!(job.finish()[running.index as usize].host, "far");
    assert_eq!(job.attempts().iter().filter(|it| it.index == running.index).count(), 1);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn two_sites_behind_nat_need_one_forwarded_port() {
    let internet = Office::new();
    let (gate, lab) = behind_router(&internet, "lab");
    let (_, home) = behind_router(&internet, "home");
    let forward = format!("iifname eth0 tcp dport 9999 dnat to {}:{PORT}", lab.link(0).ipv4());
    gate.shell(&format!("nft add rule ip nat inward {forward}"));
    lab.serve(&["up", "--new", "--slots", "1"]);
    home.join(&lab.invite());
    home.serve(&["compute", "--slots", "1", "--lookup", &format!("{}:9999", gate.link(0).ipv4())]);

    assert_computes_on(&lab, &["lab", "home"]);
    assert_eq!(
        probe(&home, &["reverse", LARGE, "--where", "name == 'lab'"]).succeed().stdout,
        "lab\n"
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_can_be_reached_never_dials_its_broker() {
    let yard = Yard::with(1, |_, host| {
        host.shell(
            "nft 'add table inet tap
                  add chain inet tap out { type filter hook output priority 0; }
                  add rule inet tap out tcp dport 4161 counter'",
        );
        Vec::new()
    });
    assert_computes_on(&yard.office.desk, &["h0"]);
    // The wait is the trial: a summons would have gone out by now.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_mentions(&yard.hosts[0].shell("nft list ruleset"), &["packets 0 "]);
}
