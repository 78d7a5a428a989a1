//! How long work stops when a machine's process is killed, or its cable is pulled.

use std::{fs, thread, time::Duration};

use jinni_testbed::{Machine, Process, Signal, wait_for, wait_until};

use crate::site::{Site, median, now, start};

const RUNS: u32 = 5;
const ONE_SLOT: [&str; 3] = ["up", "--slots", "1"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    Silent,
}

impl Fault {
    /// Returns a time just before it. Runs differ in where they fall between two renewals.
    fn strike(self, (machine, server): &(Machine, Process), run: u32) -> Duration {
        thread::sleep(Duration::from_secs(2) + Duration::from_secs(1) * run / RUNS);
        let time = now();
        match self {
            Self::Killed => server.signal(Signal::KILL),
            Self::Silent => machine.link(0).pull_cable(),
        }
        time
    }
}

pub fn measure() {
    for fault in [Fault::Killed, Fault::Silent] {
        report(&format!("{fault:?} host: its task restarts"), fault, |run| host(fault, false, run));
        report(&format!("{fault:?} host: its command restarts"), fault, |run| {
            host(fault, true, run)
        });
        report(&format!("{fault:?} broker: results flow again"), fault, |run| broker(fault, run));
    }
}

fn report(measure: &str, fault: Fault, run: impl Fn(u32) -> Duration + Sync) {
    let run = &run;
    let times: Vec<_> = match fault {
        Fault::Killed => (0..RUNS).map(run).collect(),
        // These runs only wait, so they can share the cores.
        Fault::Silent => thread::scope(|scope| {
            let runs: Vec<_> = (0..RUNS).map(|it| scope.spawn(move || run(it))).collect();
            runs.into_iter().map(|it| it.join().unwrap()).collect()
        }),
    };
    println!(
        "{measure}: median {:.3?}, worst {:.3?}",
        median(times.clone()),
        times.iter().max().unwrap()
    );
}

/// The hosts are lookups and brokers too, as `jinni up` makes them, but the job's broker is `a`.
fn host(fault: Fault, is_command: bool, run: u32) -> Duration {
    let site = Site::new(&["up", "--slots", "0"]);
    site.desk.jinni(&["pi", "--where", "false"]).wait_for_stderr("waiting");
    let hosts = ["b", "c"].map(|name| site.node(name, &ONE_SLOT));
    site.desk.wait_for_hosts(&["a", "b", "c"]);
    let board = site.desk.folder().join("board");
    fs::write(&board, "").unwrap();
    let path = board.to_str().unwrap();
    if is_command {
        site.desk
            .jinni(&["run", "--where", "slots > 0", "--", "sleep", ":::", "0.1", "0.1"])
            .succeed();
        let script = r#"echo "$JINNI_HOST $(date +%s%N)" >> "$0"; sleep 1000"#;
        site.desk.jinni(&["run", "--", "sh", "-c", script, ":::", path]);
    } else {
        start(&site.desk, &["client", "hang", path]);
    }
    let attempt = |number| {
        wait_for("a start", || {
            let text = fs::read_to_string(&board).unwrap();
            let (host, time) =
                text.split_inclusive('\n').nth(number)?.strip_suffix('\n')?.split_once(' ')?;
            Some((host.to_owned(), Duration::from_nanos(time.parse().unwrap())))
        })
    };
    let (name, _) = attempt(0);
    let struck = fault.strike(hosts.iter().find(|(it, _)| it.name() == name).unwrap(), run);
    attempt(1).1 - struck
}

/// The machine that is lost is the job's broker, a lookup and a host.
fn broker(fault: Fault, run: u32) -> Duration {
    let site = Site::new(&ONE_SLOT);
    let client = start(&site.desk, &["client", "flow"]);
    wait_until("results", || !client.stdout().is_empty());
    let _others = ["b", "c"].map(|name| site.node(name, &ONE_SLOT));
    site.desk.wait_for_hosts(&["a", "b", "c"]);
    let struck = fault.strike(&site.first, run);
    client.wait_for_stderr("the broker has stopped");
    let noticed = now();
    let times = wait_for("results to flow again", || {
        let times =
            Vec::from_iter(client.stdout().lines().flat_map(str::parse).map(Duration::from_nanos));
        (times.iter().filter(|it| **it > noticed).count() > 100).then_some(times)
    });
    let gaps = times.windows(2).filter(|pair| pair[1] > struck);
    gaps.map(|pair| pair[1] - pair[0].max(struck)).max().unwrap()
}
