//! Long runs: leases under full load, and memory and descriptors under faults.

use std::{
    thread,
    time::{Duration, Instant},
};

use jinni_testbed::{Direction, Machine, Process, Signal};

use crate::site::{Site, descriptors, heap, median, start};

const MBIT: u32 = 100;
const UP: [&str; 3] = ["up", "--slots", "2"];
/// Allocators settle in the first part of a run.
const PARTS: usize = 6;
const FLAT: f64 = 1.25;
const MINUTE: Duration = Duration::from_secs(60);

/// There is one lookup, so that no other hides a lease that it drops.
pub fn leases(minutes: u64) {
    let site = Site::new(&["up"]);
    let hosts = ["b", "c"].map(|name| site.node(name, &["compute"]));
    site.desk.wait_for_hosts(&["a", "b", "c"]);
    let (lookup, _) = &site.first;
    let watcher = start(lookup, &["client", "watch"]);
    watcher.wait_for_stderr("watching");
    for machine in [lookup, &hosts[0].0, &hosts[1].0, &site.desk] {
        machine.link(0).shape(MBIT);
    }
    // Renewals then wait in the same full queues as bulk data, in both directions.
    lookup.start("iperf3", &["--server"]);
    let client = start(&site.desk, &["client", "saturate"]);
    let (address, time) = (lookup.link(0).ipv4().to_string(), (minutes * 60 + 5).to_string());
    thread::sleep(Duration::from_secs(1));
    let flood = hosts[0]
        .0
        .start("iperf3", &["--client", &address, "--bidir", "--parallel", "4", "--time", &time]);
    let traffic = || [Direction::In, Direction::Out].map(|way| lookup.link(0).bytes(way));
    let (before, idle_before) = (traffic(), idle());
    thread::sleep(MINUTE * minutes as u32);
    assert!(
        client.is_running() && flood.is_running() && watcher.is_running(),
        "the load or the watcher ended"
    );
    let seconds = (minutes * 60) as f64;
    let [inward, outward] =
        [0, 1].map(|way| (traffic()[way] - before[way]) as f64 * 8e-6 / seconds);
    println!("The lookup's {MBIT} Mbit/s link carried {inward:.0} in and {outward:.0} out");
    println!("{:.3} cores were idle", (idle() - idle_before) / seconds);
    println!("Leases lost in {minutes} minutes: {}", watcher.stdout().lines().count());
    println!("The client's notices: {:?}", client.stderr());
}

/// The seconds that the real machine's cores have idled.
fn idle() -> f64 {
    std::fs::read_to_string("/proc/uptime")
        .unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

/// One node and one client last the whole run. They are cut off and stopped like the rest, but
/// never killed.
pub fn soak(minutes: u64) {
    let site = Site::new(&UP);
    let mut nodes = vec![site.first.clone()];
    nodes.extend(["b", "c", "d"].map(|name| site.node(name, &UP)));
    let client = start(&site.desk, &["client", "rounds"]);
    let (mut random, started) = (fastrand::Rng::with_seed(1), Instant::now());
    let (mut samples, mut faults) = (Vec::new(), 0);
    while started.elapsed() < MINUTE * minutes as u32 {
        let jobs = [
            start(&site.desk, &["client", "rounds", "1"]),
            site.desk.jinni(&[
                "run",
                "-k",
                "--shell",
                "--",
                "sleep 0.5; echo {}",
                ":::",
                "1",
                "2",
                "3",
                "4",
                "5",
                "6",
                "7",
                "8",
            ]),
        ];
        thread::sleep(Duration::from_millis(random.u64(500..1500)));
        let victim = random.usize(..nodes.len());
        strike(&mut nodes[victim], victim > 0, &mut random);
        faults += 1;
        jobs[0].succeed();
        assert_eq!(jobs[1].succeed().stdout, "1\n2\n3\n4\n5\n6\n7\n8\n");
        assert!(client.is_running(), "the client failed");
        samples.push([&nodes[0].1, &client].map(|it| [heap(it) >> 10, descriptors(it)]));
    }
    println!(
        "{faults} faults, {} checked rounds of one client, and {} short jobs",
        client.stdout().lines().count(),
        2 * faults
    );
    let parts: Vec<_> = samples.chunks(samples.len().div_ceil(PARTS)).collect();
    let mut is_flat = true;
    for (process, name) in ["node", "client"].into_iter().enumerate() {
        for (measure, unit) in ["KiB of heap", "descriptors"].into_iter().enumerate() {
            let levels: Vec<_> = parts
                .iter()
                .map(|part| median(part.iter().map(|it| it[process][measure])))
                .collect();
            println!("The {name}'s {unit}, by sixths of the run: {levels:?}");
            is_flat &= levels[levels.len() - 1] as f64 <= levels[1] as f64 * FLAT;
        }
    }
    assert!(is_flat, "something has grown by over {FLAT} times since the second sixth");
}

fn strike((machine, server): &mut (Machine, Process), may_kill: bool, random: &mut fastrand::Rng) {
    let outage = Duration::from_millis(random.u64(500..14_000));
    match random.u8(..if may_kill { 4 } else { 2 }) {
        0 => {
            machine.link(0).pull_cable();
            thread::sleep(outage);
            machine.link(0).plug_in();
        }
        1 => {
            server.signal(Signal::STOP);
            thread::sleep(outage);
            server.signal(Signal::CONT);
        }
        kind => {
            server.signal(if kind == 2 { Signal::KILL } else { Signal::TERM });
            server.wait();
            *server = machine.serve(&UP);
        }
    }
}
