//! A broker with a million tasks queued, and with 2,000 hosts.

use std::{thread, time::Duration};

use jinni_testbed::{Process, Signal, wait_until};

use crate::{
    clients::{QUEUE_TASKS, QUEUES},
    site::{Site, cpu, heap, median, start},
};

const HOSTS: usize = 2000;
const IDLE: Duration = Duration::from_secs(10);

pub fn measure() {
    queue();
    let two = {
        let (site, _) = with_broker();
        let _hosts = ["b", "c"].map(|name| site.node(name, &["compute", "--slots", "1"]));
        site.desk.wait_for_hosts(&["b", "c"]);
        median((0..3).map(|_| rate(&site, 3)))
    };
    println!("Two real hosts: {two} empty tasks/s");

    let (site, broker) = with_broker();
    let swarm = start(&site.member("swarm"), &["swarm", &HOSTS.to_string()]);
    swarm.wait_for_stderr("all are connected");
    thread::sleep(Duration::from_secs(3));
    let (_, lookup) = &site.first;
    let before = [&broker, lookup].map(cpu);
    thread::sleep(IDLE);
    for (role, process, before) in [("broker", &broker, before[0]), ("lookup", lookup, before[1])] {
        let share = 100.0 * (cpu(process) - before).div_duration_f64(IDLE);
        println!(
            "{HOSTS} idle hosts: the {role} takes {share:.1}% of a core, and {} MiB",
            heap(process) >> 20
        );
    }
    let many = median((0..3).map(|_| rate(&site, 8)));
    swarm.signal(Signal::TERM);
    let used = swarm.succeed().stdout;
    println!(
        "{HOSTS} hosts: {many} empty tasks/s, {:.2} of the two-host rate; {}",
        many as f64 / two as f64,
        used.trim()
    );
}

fn with_broker() -> (Site, Process) {
    let site = Site::new(&["lookup"]);
    let broker = site.first.0.serve(&["broker", "--port", "4161"]);
    (site, broker)
}

fn rate(site: &Site, seconds: u64) -> u64 {
    let client = start(&site.desk, &["client", "rate", &seconds.to_string()]);
    client.succeed().stdout.trim().parse::<f64>().unwrap() as u64
}

fn queue() {
    let (site, broker) = with_broker();
    let (before, count) = (heap(&broker), QUEUES as u64 * QUEUE_TASKS as u64);
    start(&site.desk, &["client", "queue"]);
    wait_until("the tasks to be queued", || {
        let jobs = site.desk.jinni(&["jobs", "--json"]).succeed().stdout;
        serde_json::from_str::<serde_json::Value>(&jobs).unwrap()[0]["queued"] == count
    });
    println!(
        "Broker memory for each of {count} queued tasks: {} B",
        (heap(&broker) - before) / count
    );
}
