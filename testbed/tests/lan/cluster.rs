//! Hosts that a batch system or a container engine starts.

use std::{collections::BTreeSet, thread, time::Duration};

use jinni_testbed::{Direction, Machine, executable};

use crate::{
    job::{HeldJob, assert_computes_on},
    office::Office,
};

/// A machine that hears no multicast, and is told all that it knows by its environment.
fn node(office: &Office, name: &str) -> Machine {
    let machine = office.stranger(name);
    machine.link(0).drop_multicast(&[Direction::In, Direction::Out]);
    let token = jinni_net::Token { locators: Vec::new(), ..office.token.parse().unwrap() };
    machine.set_env("JINNI_TOKEN", token.reveal());
    machine.set_env("JINNI_LOOKUP", office.a.link(0).ipv4().to_string());
    machine
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_job_keeps_to_its_allocation_and_ends_only_once_it_is_idle() {
    const IDLE: Duration = Duration::from_secs(4);
    let office = Office::without_hosts();
    let b = node(&office, "b");
    b.set_env("SLURM_CPUS_ON_NODE", "1");
    b.set_env("SLURM_MEM_PER_CPU", "512");
    let job = HeldJob::start(&office.desk);
    job.client.wait_for_stderr("waiting");
    let host = b.serve(&["compute", "--idle-exit", &format!("{}s", IDLE.as_secs())]);
    job.wait_for_task_on("b");
    let listed = office.desk.wait_for_hosts(&["b"]).remove(0);
    assert_eq!((listed.slots, listed.attributes["memory_gib"].as_f64()), (1, Some(0.5)));

    thread::sleep(IDLE);
    assert!(!host.stderr().contains("stopping"));
    job.finish_without_reruns();
    host.succeed();
}

#[test]
#[ignore = "second tier: needs network namespaces and strace"]
fn nodes_that_share_a_home_with_no_locks_each_have_an_id_and_a_cache() {
    let office = Office::without_hosts();
    let [b, c] = ["b", "c"].map(|name| node(&office, name));
    let jinni = executable("jinni");
    let start = |(machine, name): (&Machine, &str)| {
        machine.set_env("JINNI_HOME", office.lan.folder().join("home"));
        let lockless = "-f --seccomp-bpf -o /dev/null -e trace=flock -e inject=flock:error=ENOLCK";
        let host = format!("compute --slots 1 --port 0 --cache-dir cache --name {name}");
        let words = lockless.split(' ').chain(jinni.to_str()).chain(host.split(' '));
        machine.start("strace", &Vec::from_iter(words));
    };
    [(&b, "b1"), (&b, "b2"), (&c, "c")].into_iter().for_each(start);

    let hosts = office.desk.wait_for_hosts(&["b1", "b2", "c"]);
    assert_eq!(BTreeSet::from_iter(hosts.iter().map(|host| &host.id)).len(), 3);
    assert_computes_on(&office.desk, &["b1", "b2", "c"]);
    let caches = |folder: &std::path::Path| {
        b.shell(&format!("find '{}' -name blobs-v1", folder.display())).lines().count()
    };
    assert_eq!([b.folder(), c.folder(), &office.lan.folder().join("home")].map(caches), [2, 1, 0]);
}
