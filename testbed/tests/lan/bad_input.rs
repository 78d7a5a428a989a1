//! Mistakes get a quick message with the cause and the next step, and harm nobody's work.

use std::time::Duration;

use jinni_testbed::{Machine, Process};

use crate::{
    job::HeldJob,
    office::{Office, assert_can_take_under, assert_mentions, probe, stop},
};

/// Long enough for one search of the network, which is how some mistakes come to light.
const QUICK: Duration = Duration::from_secs(6);

/// Makes `mistakes` while someone else's job runs on `a`, and requires that job not to notice.
fn beside_a_running_job(mistakes: impl FnOnce(&Office)) {
    let office = Office::new();
    let job = HeldJob::start(&office.desk);
    job.wait_for_task_on("a");
    mistakes(&office);
    job.finish_without_reruns();
    assert_eq!(job.client.stderr(), "");
    assert!(office.server.is_running());
}

#[track_caller]
fn assert_refused(start: impl Fn() -> Process, phrases: &[&str]) {
    assert_can_take_under(QUICK, || {
        let exit = start().fail();
        assert_mentions(&exit.stderr, phrases);
        assert_eq!(exit.stdout, "");
        exit.took
    });
}

fn locator(machine: &Machine) -> String {
    format!("{}:4160", machine.link(0).ipv4())
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_wrong_or_cut_token_is_refused_and_changes_nothing() {
    beside_a_running_job(|Office { desk, token, .. }| {
        assert_refused(|| desk.jinni(&["join", "hunter2"]), &["not a Jinni token", "jinni invite"]);
        let cut = &token[..token.len() - 20];
        assert_refused(|| desk.jinni(&["join", cut]), &["cut short", "jinni invite"]);
        desk.wait_for_hosts(&["a"]);

        desk.set_env("JINNI_TOKEN", cut);
        assert_refused(|| desk.jinni(&["pi"]), &["JINNI_TOKEN", "cut short"]);
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_machine_that_served_before_it_joined_is_told_to_start_again() {
    let office = Office::new();
    let hasty = office.stranger("hasty");
    hasty.serve(&["up", "--new"]);
    let join = || hasty.jinni(&["join", &office.token]).succeed().stderr;
    assert_mentions(&join(), &["It replaces grid", "start it again"]);
    assert!(!join().contains("replaces"));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_token_from_another_grid_opens_nothing() {
    beside_a_running_job(|office| {
        let foreigner = office.stranger("foreigner");
        stop(&foreigner.serve(&["up", "--new"]));
        let token = foreigner.invite();
        assert_refused(|| office.desk.jinni(&["join", &token]), &["jinni leave"]);

        let ours = locator(&office.a);
        assert_refused(|| foreigner.jinni(&["pi", "--lookup", &ours]), &["another grid"]);
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_machine_with_no_credential_is_told_to_join() {
    beside_a_running_job(|office| {
        let (stranger, ours) = (office.stranger("stranger"), locator(&office.a));
        for command in ["hosts", "pi", "compute", "broker"] {
            assert_refused(|| stranger.jinni(&[command, "--lookup", &ours]), &["jinni join"]);
        }
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn plain_text_on_the_port_is_told_what_it_has_reached() {
    beside_a_running_job(|office| {
        let script = format!(
            r"exec 3<>/dev/tcp/{}/4160; printf 'GET / HTTP/1.0\r\n\r\n' >&3; cat <&3",
            office.a.link(0).ipv4()
        );
        assert_can_take_under(QUICK, || {
            let exit = office.desk.start("bash", &["-c", &script]).wait();
            assert_mentions(&exit.stdout, &["Jinni", "TLS"]);
            exit.took
        });
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_malformed_filter_is_refused_before_any_work_is_sent() {
    beside_a_running_job(|Office { desk, .. }| {
        let filter = "cores >= && os";
        for command in ["hosts", "pi"] {
            assert_refused(|| desk.jinni(&[command, "--where", filter]), &["filter"]);
        }
        assert_refused(|| probe(desk, &["niceness", "--where", filter]), &["filter"]);
        let endless = "cores > 0 && ".repeat(1000) + "true";
        assert_refused(|| desk.jinni(&["pi", "--where", &endless]), &["filter", "4096"]);
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_port_in_use_is_named_with_the_way_around_it() {
    beside_a_running_job(|Office { a, .. }| {
        assert_refused(|| a.jinni(&["up"]), &["4160", "in use", "--port"]);
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn with_no_grid_in_reach_a_member_fails_and_never_computes_alone() {
    let office = Office::new();
    office.a.power_off();
    let (desk, tried) = (&office.desk, locator(&office.a));
    let phrases = [tried.as_str(), "jinni up"];
    std::thread::scope(|scope| {
        scope.spawn(|| assert_refused(|| desk.jinni(&["hosts"]), &phrases));
        scope.spawn(|| assert_refused(|| desk.jinni(&["pi"]), &phrases));
        assert_refused(|| probe(desk, &["niceness"]), &phrases);
    });
}
