//! The machine that serves as a job's lookup and broker is lost in the middle of it.

use std::{thread, time::Duration};

use jinni_testbed::Signal;

use crate::{
    job::{HeldJob, assert_computes_on},
    office::{FAILOVER, Office, assert_mentions},
};

/// Loses `a` while each host has a task, and requires the others' tasks to be adopted.
#[track_caller]
fn assert_adopts(lose: impl FnOnce(&Office, &HeldJob)) {
    let office = Office::new();
    let _heirs = office.add_heirs();
    let job = HeldJob::start(&office.desk);
    let survivors = ["a", "b", "c"].map(|host| job.wait_for_task_on(host));
    lose(&office, &job);
    let (results, attempts) = (job.finish(), job.attempts());
    assert_mentions(&job.client.stderr(), &[FAILOVER]);
    for first in &survivors[1..] {
        assert_eq!(results[first.index as usize].host, first.host);
        assert_eq!(
            attempts.iter().filter(|it| it.index == first.index).count(),
            1,
            "{attempts:#?}"
        );
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn running_tasks_are_adopted_when_the_broker_is_killed() {
    assert_adopts(|office, job| {
        office.server.signal(Signal::KILL);
        job.client.wait_for_stderr(FAILOVER);
        // Past the time for which hosts keep tasks that nobody has claimed.
        thread::sleep(Duration::from_secs(20));
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn results_that_went_to_a_dead_broker_are_sent_to_the_next() {
    assert_adopts(|office, _| office.a.power_off());
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_broker_that_wakes_after_it_was_replaced_does_no_harm() {
    assert_adopts(|office, job| {
        office.server.signal(Signal::STOP);
        job.client.wait_for_stderr(FAILOVER);
        office.server.signal(Signal::CONT);
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_broker_that_hears_and_cannot_speak_is_replaced() {
    assert_adopts(|office, _| {
        office.a.shell("nft 'table inet mute { chain out { type filter hook output priority 0; oifname != lo drop; }; }'");
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_partition_with_a_broker_on_each_side_heals_and_settles() {
    let office = Office::new();
    let [(b, _), _] = &office.add_heirs();
    b.link(0).pull_cable();
    b.wait_for_hosts(&["b"]);
    office.desk.wait_for_hosts(&["a", "c"]);
    let (here, there) = (HeldJob::start(&office.desk), HeldJob::start(b));
    here.wait_for_tasks_on(&["a", "c"]);
    there.wait_for_task_on("b");

    b.link(0).plug_in();
    for machine in [b, &office.desk] {
        machine.wait_for_hosts(&["a", "b", "c"]);
    }
    for _ in 0..8 {
        thread::sleep(Duration::from_secs(1));
        assert!([b, &office.desk].iter().all(|it| it.hosts().is_some_and(|all| all.len() == 3)));
    }
    assert_eq!([&here, &there].map(|job| job.attempts().len()), [2, 1], "a slot was used twice");
    here.release();
    there.release();
    for job in [here, there] {
        job.finish_without_reruns();
        assert!(!job.client.stderr().contains(FAILOVER));
    }
    assert_computes_on(b, &["a", "b", "c"]);
}
