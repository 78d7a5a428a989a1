//! `jinni host`, metrics and JSON logs.

use jinni_testbed::{Machine, wait_until};
use serde_json::{Value, json};

use crate::{
    job::{HeldJob, assert_computes_on},
    office::{Office, assert_mentions, compute, connects, stop},
};

#[track_caller]
fn host(machine: &Machine, words: &str) -> String {
    let words: Vec<_> = ["host"].into_iter().chain(words.split(' ')).collect();
    machine.jinni(&words).succeed().stdout
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn edits_route_work_at_once_outlast_a_restart_and_win_over_options() {
    let office = Office::new();
    let (desk, b) = (&office.desk, office.member("b"));
    let options = ["compute", "--slots", "1", "--attr", "room=hall"];
    let server = b.serve(&options);
    desk.wait_for_hosts(&["a", "b"]);

    let job = HeldJob::start_with(desk, &["--where", "room == 'lab'"]);
    job.client.wait_for_stderr("waiting");
    assert_eq!(host(desk, "b set room=lab slots=3"), "b now has room=lab, slots=3\n");
    let listed = &desk.hosts().unwrap()[1];
    assert_eq!((listed.slots, &listed.attributes["room"]), (3, &json!("lab")));
    wait_until("three tasks at once", || job.attempts().len() == 3);
    let shown: Value = serde_json::from_str(&host(desk, "b show --json")).unwrap();
    assert_eq!((&shown["busy_slots"], &shown["edits"]["room"]), (&json!(3), &json!("hall")));
    assert!(shown["received_bytes"].as_u64() > Some(0) && shown["history"][0].is_object());
    assert_mentions(&host(desk, "b"), &["3 of 3 slots", "otherwise hall", "received from"]);
    assert!(job.finish_without_reruns().iter().all(|result| result.host == "b"));

    let refusal = desk.jinni(&["host", "b", "set", "room=attic", "slots=-1"]).fail().stderr;
    assert_mentions(&refusal, &["b refuses", "from 0 to 4096"]);
    host(desk, "b pause");
    stop(&server);
    assert_mentions(&b.serve(&options).stderr(), &["room is lab, not hall", "takes no work"]);
    assert_eq!(desk.wait_for_hosts(&["a", "b"])[1].slots, 3);
    assert_mentions(&desk.jinni(&["hosts"]).succeed().stdout, &["paused"]);
    assert_computes_on(desk, &["a"]);
    assert_eq!(host(desk, "b unset room slots"), "b now has room=hall, slots=1\n");
    assert_eq!(host(desk, "b resume"), "b is active\n");
    assert_computes_on(desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn edits_follow_a_hosts_name_through_changes_of_role_and_order() {
    let office = Office::new();
    let (desk, b) = (&office.desk, office.member("b"));
    let server = b.serve(&["up", "--slots", "1"]);
    desk.wait_for_hosts(&["a", "b"]);
    host(desk, "b set slots=2");
    host(desk, "b drain");
    stop(&server);
    desk.wait_for_hosts(&["a"]);

    b.serve(&["compute", "--slots", "1", "--port", "4161", "--name", "b/"]);
    compute(&b);
    let hosts = desk.wait_for_hosts(&["a", "b", "b/"]);
    assert_eq!((hosts[1].slots, hosts[2].slots), (2, 1));
    assert_mentions(&host(desk, "b"), &["b is drained"]);
    assert_mentions(&host(desk, "b/"), &["b/ is active"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_cannot_store_edits_is_still_drained_and_resumed() {
    let office = Office::new();
    let desk = &office.desk;
    desk.wait_for_hosts(&["a"]);
    // No file can be renamed over a folder, whatever the account's rights.
    let nodes = office.a.folder().join("jinni/nodes");
    office.a.shell(&format!("cd '{}'/*-host-*; mkdir edits.json", nodes.display()));
    let refusal = desk.jinni(&["host", "a", "set", "room=lab"]).fail().stderr;
    assert_mentions(&refusal, &["has not made it"]);
    for (order, outcome) in [("drain", "a is drained\n"), ("resume", "a is active\n")] {
        let exit = desk.jinni(&["host", "a", order]).succeed();
        assert_eq!(exit.stdout, outcome);
        assert_mentions(&exit.stderr, &["a restart will undo it"]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_only_its_broker_reaches_is_drained_without_losing_work() {
    let office = Office::new();
    let (desk, b) = (&office.desk, office.member("b"));
    compute(&b);
    let job = HeldJob::start(desk);
    job.wait_for_tasks_on(&["a", "b"]);
    b.shell(&format!("ip route add blackhole {}", desk.link(0).ipv4()));
    assert!(!connects(desk, b.link(0).ipv4(), 4160));

    let drain = desk.jinni(&["host", "b", "drain"]);
    drain.wait_for_stderr("waiting for 1 running task");
    assert_mentions(&host(desk, "b show"), &["b is draining"]);
    assert!(drain.is_running());
    let results = job.finish_without_reruns();
    assert_eq!(results.iter().filter(|result| result.host == "b").count(), 1);
    assert_eq!(drain.succeed().stdout, "b is drained\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn metrics_stay_on_loopback_unless_told_and_every_line_of_a_json_log_is_json() {
    let mut office = Office::new();
    let (a, address) = (&office.a, office.a.link(0).ipv4());
    assert_eq!(a.shell("ss -Htln | awk '{print $4}' | grep -v :4160 || true"), "");
    stop(&office.server);
    office.server = a.serve(&["up", "--slots", "1", "--metrics", "9464", "--log-format", "json"]);
    a.serve(&["broker", "--port", "4161", "--metrics", "0.0.0.0:9465"]);
    assert!(!connects(&office.desk, address, 9464) && connects(&office.desk, address, 9465));

    let scrape = |port: u16, name: &str| {
        let request = format!(r"GET /metrics HTTP/1.0\r\nHost: {name}\r\n\r\n");
        a.shell(&format!(
            "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}; printf \"{request}\" >&3; cat <&3'"
        ))
    };
    let job = HeldJob::start(&office.desk);
    job.wait_for_task_on("a");
    let busy = scrape(9464, "localhost");
    assert_mentions(&busy, &["\njinni_host_busy_slots 1.0\n", "\njinni_broker_hosts 1\n", "# EOF"]);
    job.finish();
    wait_until("a broker to count twelve tasks", || {
        let both = scrape(9464, "localhost") + &scrape(9465, "a");
        both.lines()
            .any(|it| it.starts_with("jinni_broker_answered_tasks_total{") && it.ends_with(" 12"))
    });
    assert_mentions(&scrape(9464, "rebound.test"), &["403 Forbidden"]);

    stop(&office.server);
    let refusal = a.jinni(&["up", "--metrics", "9465", "--log-format", "json"]).fail().stderr;
    assert_mentions(&refusal, &["cannot offer metrics on 127.0.0.1:9465"]);
    for line in (office.server.stderr() + &refusal).lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert!(
            ["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()),
            "{line}"
        );
    }
}
