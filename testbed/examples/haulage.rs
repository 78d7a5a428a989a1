//! Times `jinni send` on the simulated LAN, beside iperf3 and udpcast on the same links.
//! `testbed/bench/send` builds and runs it.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use jinni_testbed::{Addressing, Direction, Lan, Machine, Process, wait_until};
use serde_json::Value;

const MBIT: u32 = 200;
const HOSTS: usize = 8;
const SIZE: u64 = 100_000_000;
const HUGE_SIZE: u64 = 5_000_000_000;
const RUNS: usize = 3;

struct Bench {
    lan: Lan,
    desk: Machine,
    hosts: Vec<Machine>,
}

/// One `jinni send`.
struct Sent {
    report: Value,
    /// From launching the command to its exit.
    took: Duration,
    /// On the sender's link, with all headers.
    copies: f64,
}

impl Bench {
    fn new(count: usize, mbit: Option<u32>) -> Self {
        let lan = Lan::new();
        let segment = lan.segment(Addressing::V4);
        let desk = lan.machine("desk", &[&segment]);
        let hosts: Vec<_> =
            (0..count).map(|it| lan.machine(&format!("h{it}"), &[&segment])).collect();
        for (machine, mbit) in hosts.iter().chain([&desk]).zip(mbit.iter().cycle()) {
            machine.link(0).shape(*mbit);
        }
        hosts[0].serve(&["up", "--new"]);
        let token = hosts[0].invite();
        desk.join(&token);
        for host in &hosts[1..] {
            host.join(&token);
            host.serve(&["up"]);
        }
        let traffic = || hosts.iter().map(|it| it.link(0).bytes(Direction::Out)).sum::<u64>();
        wait_until("the hosts to measure their links", || {
            let before = traffic();
            thread::sleep(Duration::from_secs(1));
            let listed = desk.hosts().unwrap_or_default().into_iter();
            let measured = listed.filter(|it| it.attributes.contains_key("bandwidth_mbit"));
            measured.count() == count && traffic() - before < 1 << 20
        });
        Self { lan, desk, hosts }
    }

    /// Fills the desk's file `data` with bytes that no host has seen.
    fn write(&self, size: u64) {
        let mut file = File::create(self.desk.folder().join("data")).unwrap();
        let mut part = vec![0; 500_000];
        for _ in 0..size / part.len() as u64 {
            fastrand::fill(&mut part);
            file.write_all(&part).unwrap();
        }
        file.sync_all().unwrap();
    }

    fn send(&self, options: &[&str]) -> Sent {
        let before = self.desk.link(0).bytes(Direction::Out);
        let exit = self.desk.jinni(&[&["send", "data", "--json"], options].concat()).succeed();
        let copies = (self.desk.link(0).bytes(Direction::Out) - before) as f64 / SIZE as f64;
        Sent { report: serde_json::from_str(&exit.stdout).unwrap(), took: exit.took, copies }
    }

    fn send_fresh(&self, options: &[&str]) -> Sent {
        self.write(SIZE);
        self.send(options)
    }

    /// How long one copy takes at iperf3's rate.
    fn one_copy(&self) -> f64 {
        let server = self.hosts[0].start("iperf3", &["--server", "--one-off", "--forceflush"]);
        wait_until("iperf3 to listen", || server.stdout().contains("listening"));
        let address = self.hosts[0].link(0).ipv4().to_string();
        let client = self.desk.start("iperf3", &["--client", &address, "--time", "4", "--json"]);
        let report: Value = serde_json::from_str(&client.succeed().stdout).unwrap();
        SIZE as f64 * 8.0 / number(&report["end"]["sum_received"]["bits_per_second"])
    }

    fn udpcast(&self) -> f64 {
        let quiet =
            ["--nokbd", "--no-progress", "--interface", "eth0", "--mcast-rdv-address", "224.0.0.1"];
        for machine in self.hosts.iter().chain([&self.desk]) {
            machine.shell("ip route add 224.0.0.0/4 dev eth0");
        }
        self.write(SIZE);
        let receive = |host: &Machine| {
            host.start("udp-receiver", &[&quiet[..], &["--file", "cast"]].concat())
        };
        let receivers: Vec<_> = self.hosts.iter().map(receive).collect();
        let count = self.hosts.len().to_string();
        let options = ["--file", "data", "--full-duplex", "--min-receivers", &count];
        let sender = self.desk.start("udp-sender", &[&quiet[..], &options].concat());
        sender.wait_for_stderr("Starting transfer");
        let started = Instant::now();
        receivers.iter().for_each(|receiver| drop(receiver.succeed()));
        started.elapsed().as_secs_f64()
    }

    /// The most anonymous memory, in MiB, that any program on the LAN has while `process` runs.
    fn peak_heap(&self, process: &Process) -> f64 {
        let heap = |folder: &Path| {
            fs::read_link(folder.join("cwd"))
                .ok()
                .filter(|it| it.starts_with(self.lan.folder()))?;
            let status = fs::read_to_string(folder.join("status")).ok()?;
            let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
            line.trim().strip_suffix(" kB")?.parse::<f64>().ok()
        };
        let mut peak = 0.0;
        while process.is_running() {
            let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| heap(&it.path()));
            peak = all.fold(peak, f64::max);
            thread::sleep(Duration::from_millis(20));
        }
        process.succeed();
        peak / 1024.0
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<_> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    eprintln!("  runs: {figures:.3?}");
    figures[figures.len() / 2]
}

fn row(measure: &str, figure: String, target: &str, is_met: Option<bool>) {
    let verdict = is_met.map_or("", |is_met| if is_met { "yes" } else { "no" });
    println!("| {measure} | {figure} | {target} | {verdict} |");
}

fn equal(bench: &Bench, one_copy: f64) {
    let seconds = |sent: &Sent| number(&sent.report["seconds"]);

    let runs = [(); RUNS].map(|()| bench.send_fresh(&["--where", "name == 'h0'"]));
    let [share, whole] = [median(&runs, seconds), median(&runs, |it| it.took.as_secs_f64())]
        .map(|seconds| 100.0 * one_copy / seconds);
    let figure = format!("{share:.1}% of that rate; {whole:.1}% from launch to exit");
    row("One host", figure, "97%", Some(share >= 97.0));

    let runs = [(); RUNS].map(|()| bench.send_fresh(&[]));
    let (times, copies) = (median(&runs, seconds) / one_copy, median(&runs, |it| it.copies));
    row("Eight hosts", format!("{times:.3}x one copy"), "1.15x", Some(times <= 1.15));
    row(
        "The same: what the sender emits",
        format!("{copies:.3} copies"),
        "1.15",
        Some(copies < 1.15),
    );
    let ratio = median(&runs, |sent| number(&sent.report["ratio"]));
    row("The same: time over its own prediction", format!("{ratio:.3}"), "", None);
    let again = 100.0 * bench.send(&[]).copies;
    row("Sending it again", format!("{again:.2}% of the bytes"), "1%", Some(again < 1.0));

    let split = seconds(&bench.send_fresh(&["--split"])) / one_copy;
    row("Split among the eight", format!("{split:.3}x one copy"), "", None);
}

fn udpcast(bench: &Bench, one_copy: f64) {
    row("Eight hosts by udpcast", format!("{:.2}x one copy", bench.udpcast() / one_copy), "", None);
}

fn slow(bench: &Bench, one_copy: f64) {
    // Each is slowed after it has measured its link, so the sender is not warned.
    let runs = [0, HOSTS / 2 - 1, HOSTS - 2].map(|slow| {
        bench.hosts[slow].link(0).shape(MBIT / 10);
        bench.write(SIZE);
        let relayed = || bench.hosts.iter().filter(|host| whole_blobs(host) > 0).count();
        bench.hosts.iter().for_each(|host| drop(host.shell(&format!("rm -f {}", blobs(host)))));
        let sender = bench.desk.jinni(&["send", "data", "--json"]);
        // The slow host would only make the benchmark longer.
        wait_until("seven hosts to finish", || relayed() >= HOSTS - 1);
        bench.hosts[slow].link(0).shape(MBIT);
        let report: Value = serde_json::from_str(&sender.succeed().stdout).unwrap();
        thread::sleep(Duration::from_secs(3));
        let others = report["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["name"] != bench.hosts[slow].name());
        others.map(|host| number(&host["seconds"])).fold(0.0, f64::max) / one_copy
    });
    eprintln!("  runs: {runs:.3?}");
    let worst = runs.into_iter().fold(0.0, f64::max);
    let measure = "Seven hosts, while the eighth has a tenth of the speed";
    row(measure, format!("{worst:.3}x one copy"), "1.3x", Some(worst <= 1.3));
}

/// An eighth of the bytes at an eighth of the speed take as long as one copy did.
fn narrow(bench: &Bench, one_copy: f64) {
    bench.hosts.iter().chain([&bench.desk]).for_each(|it| it.link(0).shape(MBIT / 8));
    let runs = [(); RUNS].map(|()| {
        bench.write(SIZE / 8);
        bench.send(&[])
    });
    let times = median(&runs, |sent| number(&sent.report["seconds"])) / one_copy;
    row(
        "Eight hosts, after every link has dropped to 25 Mbit/s",
        format!("{times:.3}x one copy"),
        "",
        None,
    );
}

fn blobs(host: &Machine) -> String {
    format!("{}/jinni/nodes/*/blobs-v1/*/*", host.folder().display())
}

fn whole_blobs(host: &Machine) -> usize {
    let inside = |folder: std::path::PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
    };
    let users =
        inside(host.folder().join("jinni/nodes")).flat_map(|node| inside(node.join("blobs-v1")));
    users.flat_map(inside).filter(|file| file.extension().is_none()).count()
}

fn huge() {
    let bench = Bench::new(2, None);
    bench.write(HUGE_SIZE);
    let sending = bench.peak_heap(&bench.desk.jinni(&["send", "data"]));
    let reader = bench.desk.start(
        std::env::current_exe().unwrap().with_file_name("porter"),
        &["file:data", "read:h0,h1"],
    );
    let peak = sending.max(bench.peak_heap(&reader));
    assert!(reader.stdout().ends_with("h0,h1\n"), "{}", reader.stdout());
    let measure = "5 GB to two hosts, unshaped, and read by a task on each: the largest heap";
    row(measure, format!("{peak:.0} MiB"), "200 MiB", Some(peak < 200.0));
}

fn main() {
    let cases: Vec<_> = std::env::args().skip(1).collect();
    println!("| Measure | Figure | Target | Met |\n| --- | --- | --- | --- |");
    let is_chosen = |name: &str| cases.is_empty() || cases.iter().any(|it| it == name);
    let shaped = [
        ("equal", equal as fn(&Bench, f64)),
        ("udpcast", udpcast),
        ("slow", slow),
        ("narrow", narrow),
    ];
    if shaped.iter().any(|(name, _)| is_chosen(name)) {
        let bench = Bench::new(HOSTS, Some(MBIT));
        let one_copy = bench.one_copy();
        row("One copy at iperf3's rate", format!("{one_copy:.2} s"), "", None);
        shaped
            .iter()
            .filter(|(name, _)| is_chosen(name))
            .for_each(|(_, case)| case(&bench, one_copy));
    }
    if is_chosen("huge") {
        huge();
    }
}
