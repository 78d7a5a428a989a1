//! Machines, links and clients come and go in the middle of a job.

use std::{
    thread,
    time::{Duration, Instant},
};

use jinni_testbed::{Machine, Process, Signal, wait_for};

use crate::{
    job::{Attempt, HeldJob, assert_computes_on},
    office::{FAILOVER, Office, assert_can_take_under, compute, stop, up},
};

const LEASE: Duration = Duration::from_secs(6);

/// A job with one task running on `a`, which is the broker, and one on `b`, which is only a host.
struct MidJob {
    office: Office,
    b: Machine,
    host: Process,
    job: HeldJob,
    on_b: Attempt,
}

impl MidJob {
    fn new() -> Self {
        let office = Office::new();
        let b = office.member("b");
        let host = compute(&b);
        let job = HeldJob::start(&office.desk);
        job.wait_for_task_on("a");
        let on_b = job.wait_for_task_on("b");
        Self { office, b, host, job, on_b }
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_killed_hosts_tasks_die_with_it_and_finish_elsewhere() {
    let MidJob { office: _office, host, job, on_b, .. } = MidJob::new();
    host.signal(Signal::KILL);
    on_b.wait_for_death();
    assert!(job.finish().iter().all(|result| result.host == "a"));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_unplugged_hosts_tasks_finish_elsewhere_and_it_rejoins_when_plugged_in() {
    let MidJob { office, b, job, .. } = MidJob::new();
    b.link(0).pull_cable();
    assert!(job.finish().iter().all(|result| result.host == "a"));
    office.desk.wait_for_hosts(&["a"]);
    b.link(0).plug_in();
    assert_computes_on(&office.desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_link_cut_for_half_a_lease_reruns_nothing() {
    let MidJob { office: _office, b, job, on_b, .. } = MidJob::new();
    b.link(0).pull_cable();
    thread::sleep(LEASE / 2);
    b.link(0).plug_in();
    // A lease that the cut had doomed would run out in this time.
    thread::sleep(LEASE * 2 / 3);
    assert_eq!(job.finish_without_reruns()[on_b.index as usize].host, "b");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn sigterm_lets_a_busy_host_finish_its_task_and_take_no_more() {
    let MidJob { office, host, job, on_b, .. } = MidJob::new();
    host.signal(Signal::TERM);
    host.wait_for_stderr("running task");
    assert!(on_b.is_alive());

    let results = job.finish_without_reruns();
    let from_b: Vec<_> = results.iter().filter(|it| it.host == "b").map(|it| it.index).collect();
    assert_eq!(from_b, [on_b.index]);
    host.succeed();
    office.desk.wait_for_hosts(&["a"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_killed_clients_tasks_stop_at_once() {
    let office = Office::new();
    up(&office.member("b"));
    assert_can_take_under(LEASE / 3, || {
        let job = HeldJob::start(&office.desk);
        let running = ["a", "b"].map(|host| job.wait_for_task_on(host));
        let killed = Instant::now();
        job.client.signal(Signal::KILL);
        running.iter().for_each(Attempt::wait_for_death);
        killed.elapsed()
    });
    assert_computes_on(&office.desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_sleeps_past_its_lease_is_replaced_and_rejoins() {
    let MidJob { office, host, job, on_b, .. } = MidJob::new();
    host.signal(Signal::STOP);
    assert!(job.finish().iter().all(|result| result.host == "a"));
    office.desk.wait_for_hosts(&["a"]);
    host.signal(Signal::CONT);
    assert_computes_on(&office.desk, &["a", "b"]);
    assert_eq!(job.attempts().iter().filter(|it| it.index == on_b.index).count(), 2);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_client_that_sleeps_for_a_minute_carries_on_and_nothing_is_rerun() {
    let MidJob { office, job, .. } = MidJob::new();
    job.client.signal(Signal::STOP);
    thread::sleep(LEASE * 2);
    job.release();
    // Its job does not keep the hosts from others meanwhile.
    office.desk.jinni(&["pi", "--intervals", "1000"]).succeed();
    thread::sleep(Duration::from_secs(60) - LEASE * 2);
    assert_eq!(job.attempts().len(), 2, "tasks were sent out for a silent client");
    job.client.signal(Signal::CONT);
    job.finish_without_reruns();
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_client_whose_cable_is_pulled_carries_on_and_nothing_is_rerun() {
    let MidJob { office, job, .. } = MidJob::new();
    office.desk.link(0).pull_cable();
    job.release();
    job.client.wait_for_stderr(FAILOVER);
    office.desk.link(0).plug_in();
    job.finish_without_reruns();
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_keeps_its_id_across_restarts_and_shares_it_with_nobody() {
    let office = Office::new();
    let b = office.member("b");
    up(&office.member("c"));
    let id_of_b = |slots: u32| {
        let server = b.serve(&["up", "--slots", &slots.to_string()]);
        // After a crash the old entry lingers, so the slots tell which run is listed.
        let hosts = wait_for("this run of b to be listed", || {
            Some(office.desk.wait_for_hosts(&["a", "b", "c"])).filter(|all| all[1].slots == slots)
        });
        assert_ne!(hosts[1].id, hosts[2].id, "b and c joined with the same token");
        (server, hosts[1].id.clone())
    };
    let (server, first) = id_of_b(1);
    stop(&server);
    let (server, second) = id_of_b(2);
    server.signal(Signal::KILL);
    server.wait();
    let (_, third) = id_of_b(3);
    assert_eq!([&second, &third], [&first; 2]);
}
