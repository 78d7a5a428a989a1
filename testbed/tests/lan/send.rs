//! `jinni send`, and the measuring of links.

use std::fs;

use jinni_testbed::{Direction, Process, Signal, wait_for, wait_until};
use serde_json::Value;

use crate::{
    office::{Office, assert_mentions, compute},
    yard::{Yard, meter},
};

const SIZE: u64 = 12_000_000;

/// Writes the file `data` on the desk, and returns its content.
fn write_data(yard: &Yard) -> Vec<u8> {
    let mut data = vec![0; SIZE as usize];
    fastrand::Rng::with_seed(1).fill(&mut data);
    fs::write(yard.office.desk.folder().join("data"), &data).unwrap();
    data
}

fn send(yard: &Yard, options: &[&str]) -> Process {
    yard.office.desk.jinni(&[&["send", "--json"], options].concat())
}

fn report(process: &Process) -> Value {
    serde_json::from_str(&process.wait().stdout).unwrap()
}

fn column(report: &Value, name: &str) -> Vec<Value> {
    report["hosts"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_file_leaves_once_for_all_hosts_and_not_at_all_the_next_time() {
    let yard = Yard::new(4);
    let data = write_data(&yard);
    yard.shape(200);
    let first = report(&send(&yard, &["data", "--where", "name != 'h3'"]));
    assert_eq!(column(&first, "received_bytes").len(), 3);
    assert!(first["emitted_bytes"].as_u64().unwrap() < SIZE * 3 / 2, "{first}");
    let hash = blake3::hash(&data).to_string();
    assert_eq!(first["hash"], hash);
    for host in 0..3 {
        assert!(fs::read(&yard.cached(host, &hash)[0]).unwrap() == data);
    }
    assert!(yard.cached(3, "").is_empty());

    let sent = meter(&yard.office.desk, Direction::Out);
    let table =
        yard.office.desk.jinni(&["send", "data", "--where", "name != 'h3'"]).succeed().stdout;
    assert_mentions(&table, &["RECEIVED", "h2", "0 B left this machine", "a ratio of"]);
    assert!(sent() < SIZE / 100, "{}", sent());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_split_file_is_dealt_out_in_turn() {
    let yard = Yard::new(2);
    let data = write_data(&yard);
    let report = report(&send(&yard, &["data", "--split", "--block-size", "2.5MB"]));
    assert_eq!(column(&report, "bytes"), [7_000_000, 5_000_000]);
    for (turn, block) in data.chunks(2_500_000).enumerate() {
        let files = yard.cached(turn % 2, &blake3::hash(block).to_string());
        assert!(fs::read(&files[0]).unwrap() == block);
    }
    let generated = send(&yard, &["--generate", "1MB", "--repeat", "2"]).succeed().stdout;
    let reports: Vec<Value> =
        generated.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(column(&reports[1], "bytes"), [1_000_000; 2]);
    assert_ne!(reports[0]["hash"], reports[1]["hash"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn when_a_relay_dies_or_falls_silent_the_rest_go_on_from_where_they_were() {
    let yard = Yard::new(5);
    let data = write_data(&yard);
    yard.shape(25);
    let received: Vec<_> = yard.hosts.iter().map(|it| meter(it, Direction::In)).collect();
    let relayed: Vec<_> = yard.hosts.iter().map(|it| meter(it, Direction::Out)).collect();
    let sender = send(&yard, &["data"]);
    wait_until("most of the file to arrive", || received.iter().all(|it| it() > SIZE * 2 / 3));
    let mut relays = Vec::from_iter(0..5);
    relays.sort_by_cached_key(|host| std::cmp::Reverse(relayed[*host]()));
    relays.truncate(2);
    yard.servers[relays[0]].signal(Signal::KILL);
    yard.servers[relays[1]].signal(Signal::STOP);

    let hash = blake3::hash(&data).to_string();
    for host in (0..5).filter(|host| !relays.contains(host)) {
        let is_whole = |file: &std::path::PathBuf| file.extension().is_none();
        wait_until("the file to arrive", || yard.cached(host, &hash).iter().any(is_whole));
        assert!(received[host]() < SIZE * 5 / 3, "h{host} started again: {}", received[host]());
    }
    yard.servers[relays[1]].signal(Signal::CONT);
    assert_mentions(&sender.fail().stderr, &[&format!("cannot send to h{}", relays[0])]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_slow_host_finishes_last_and_is_named() {
    let yard = Yard::new(4);
    write_data(&yard);
    yard.shape(400);
    yard.hosts[0].link(0).shape(16);
    let report = report(&send(&yard, &["data"]));
    let ends: Vec<_> = column(&report, "seconds").iter().map(|it| it.as_f64().unwrap()).collect();
    assert!(ends[1..].iter().all(|end| *end < ends[0] * 0.8), "{report}");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_interrupted_send_resumes() {
    let yard = Yard::new(1);
    write_data(&yard);
    yard.shape(25);
    let (received, sender) = (meter(&yard.hosts[0], Direction::In), send(&yard, &["data"]));
    wait_until("half of the file to arrive", || received() > SIZE / 2);
    sender.signal(Signal::KILL);
    yard.shape(1000);
    let report = report(&send(&yard, &["data"]));
    assert_eq!(column(&report, "bytes"), [SIZE]);
    assert!(report["emitted_bytes"].as_u64().unwrap() < SIZE * 3 / 4, "{report}");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_measures_its_link_and_filters_can_ask_for_it() {
    let office = Office::without_hosts();
    let hosts = [("narrow", 8), ("wide", 40)].map(|(name, mbit)| {
        let host = office.member(name);
        host.link(0).shape(mbit);
        compute(&host);
        (name, f64::from(mbit))
    });
    for (name, mbit) in hosts {
        let measured = wait_for("a measured link", || {
            let host = office.desk.hosts()?.into_iter().find(|host| host.name == name)?;
            host.attributes.get("bandwidth_mbit")?.as_f64()
        });
        // A busy machine can pause before a round. The shaper's bucket then refills, and lets 80 kB
        // through at once, of the 262 kB that the shortest round that counts has.
        assert!(measured > 0.0 && measured < mbit * 1.5, "{name}: {measured}");
    }
    let sent = office.desk.jinni(&["send", "--generate", "1kB", "--where", "bandwidth_mbit < 13"]);
    assert_mentions(&sent.succeed().stdout, &["narrow"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_client_measures_the_link_of_a_host_that_has_no_neighbour() {
    let office = Office::new();
    let pi = office.desk.jinni(&["pi", "--intervals", "1000", "--where", "bandwidth_mbit > 1"]);
    assert_mentions(&pi.succeed().stdout, &["3.14159"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn what_cannot_be_sent_is_refused_with_the_cause() {
    let yard = Yard::with(1, |_, _| vec!["--cache-size", "5MB"]);
    write_data(&yard);
    let refusals: [(&[&str], &str); 7] = [
        (&["nothing"], "cannot read \"nothing\": No such file"),
        (&["."], "not a regular file"),
        (&["--generate", "65GiB"], "64 GiB at most"),
        (&["data", "--split", "--block-size", "10"], "raise --block-size"),
        (&["data", "--where", "cores < 0"], "no host takes it"),
        (&["data"], "--cache-size"),
        (&["data", "--split", "--block-size", "1MB"], "--cache-size"),
    ];
    for (options, cause) in refusals {
        assert_mentions(&send(&yard, options).fail().stderr, &[cause]);
    }
}
