//! Shutting users out, and being able to from another machine.

use std::{
    fs,
    time::{Duration, Instant},
};

use jinni_testbed::{Signal, wait_for, wait_until};

use crate::{
    guests::lodger,
    office::{Office, assert_can_take_under, assert_mentions, compute, stop, up},
};

const TOLD: &str = "admin has revoked this token";

#[test]
#[ignore = "second tier: needs network namespaces, and Linux 6.12"]
fn revoking_a_guest_ends_its_jobs_and_tells_it_why() {
    let office =
        Office::serving(&["up", "--new", "--slots", "2"], jinni_testbed::Addressing::V4, |_| {});
    let mut names = (1..).map(|number| format!("guest{number}"));
    assert_can_take_under(Duration::from_secs(10), || {
        let name = names.next().unwrap();
        let guest = office.invitee(&name, &["--guest"]);
        let jobs = [lodger(&guest, &["stay"]), lodger(&guest, &["stay", "direct"])];
        let processes = jobs.each_ref().map(|job| {
            job.wait_for_stderr(".\n");
            let said = job.stderr();
            format!(
                "/proc/{}/exe",
                said.split_once("staying in ").unwrap().1.trim_end_matches(".\n")
            )
        });
        assert!(processes.iter().all(|it| fs::read_link(it).is_ok()));

        let started = Instant::now();
        assert_mentions(
            &office.a.jinni(&["revoke", &name]).succeed().stderr,
            &["1 of the 1 nodes"],
        );
        wait_until("the tasks to end", || processes.iter().all(|it| fs::read_link(it).is_err()));
        jobs.iter().for_each(|job| assert_mentions(&job.fail().stderr, &[TOLD]));
        let took = started.elapsed();
        eprintln!("its jobs and their processes ended in {took:?}");
        assert_mentions(&guest.jinni(&["pi"]).fail().stderr, &[TOLD]);
        took
    });
    assert_mentions(&office.a.jinni(&["users"]).succeed().stdout, &["revoked"]);
    office.desk.jinni(&["pi", "--intervals", "1e3"]).succeed();
}

#[test]
#[ignore = "second tier: needs network namespaces, and Linux 6.12"]
fn revoking_a_guest_ends_its_detached_job_and_removes_its_files() {
    let office = Office::new();
    let guest = office.invitee("ada", &["--guest"]);
    let setup = r#"cd "$JINNI_SETUP"; mkdir tree; touch tree/litter; chmod 500 tree"#;
    let line = "mkdir tree; echo $$ >tree/pid; chmod 500 tree; exec sleep {}";
    let run = ["run", "--detach", "--setup", setup, "--shell", "--", line, ":::", "600"];
    guest.jinni(&run).succeed();
    // A folder may go while it is being searched.
    let find =
        |what| office.a.shell(&format!("find {} {what} || true", office.a.folder().display()));
    let pid: u32 =
        wait_for("the task to start", || find("-name pid -exec cat {} +").trim().parse().ok());
    assert!(is_alive(pid) && !find("-name litter").is_empty());

    office.a.jinni(&["revoke", "ada"]).succeed();
    wait_until("the task to end", || !is_alive(pid));
    wait_until("the job to be cancelled", || {
        let jobs = office.desk.jinni(&["jobs", "--json"]).succeed().stdout;
        serde_json::from_str::<serde_json::Value>(&jobs).unwrap()[0]["state"] == "cancelled"
    });
    wait_until("its files to go", || find("-name pid -o -name litter").is_empty());
}

#[test]
#[ignore = "second tier: needs network namespaces, and Linux 6.12"]
fn a_guests_processes_end_with_a_host_that_is_killed() {
    let office = Office::new();
    let job = lodger(&office.invitee("ada", &["--guest"]), &["stay"]);
    job.wait_for_stderr(".\n");
    let said = job.stderr();
    let pid = said.split_once("staying in ").unwrap().1.trim_end_matches(".\n").parse().unwrap();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let runner = status.lines().find_map(|it| it.strip_prefix("PPid:")).unwrap().trim();
    // Now it is like a runner that does not care to clean up.
    office.a.shell(&format!("kill -STOP {runner}"));
    assert!(is_alive(pid));
    office.server.signal(Signal::KILL);
    wait_until("its processes to end", || !is_alive(pid) && !is_alive(runner.parse().unwrap()));
}

fn is_alive(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_revocation_stops_a_members_machines_and_reaches_those_that_were_off() {
    let office = Office::new();
    let token = office.a.jinni(&["invite", "--name", "lab"]).succeed().stdout;
    let [serving, asleep, thief] = ["serving", "asleep", "thief"].map(|it| office.stranger(it));
    [&serving, &asleep, &thief].iter().for_each(|machine| machine.join(token.trim()));
    let (server, late) = (compute(&serving), office.member("late"));
    office.desk.wait_for_hosts(&["a", "serving"]);

    let said = office.a.jinni(&["revoke", "lab"]).succeed().stderr;
    assert_mentions(&said, &["Every machine that joined with the token of lab", "stop: serving."]);
    for exit in [server.wait(), compute(&asleep).wait()] {
        assert_mentions(&exit.stderr, &[TOLD]);
        assert_eq!(exit.status.code(), Some(77));
    }

    // `late` was off, and can now hear only from a client that has heard.
    office.desk.wait_for_hosts(&["a"]);
    stop(&office.server);
    let first_run = up(&late);
    office.desk.wait_for_hosts(&["late"]);
    wait_until("late to store it", || !late.shell(&find_list(&late)).is_empty());
    stop(&first_run);
    up(&late);
    assert_mentions(
        &thief.jinni(&["hosts", "--lookup", &late.link(0).ipv4().to_string()]).fail().stderr,
        &[TOLD],
    );
}

fn find_list(machine: &jinni_testbed::Machine) -> String {
    format!("find {} -name revoked", machine.folder().display())
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_backup_makes_another_machine_the_admin() {
    let office = Office::new();
    let (ada, heir) = (office.invitee("ada", &["--guest"]), office.stranger("heir"));
    up(&office.member("b"));
    office.desk.wait_for_hosts(&["a", "b"]);
    let backup = office.desk.folder().join("backup").display().to_string();
    office.a.jinni(&["authority", "backup", &backup]).succeed();
    assert_mentions(&office.a.jinni(&["authority", "backup", &backup]).fail().stderr, &["exists"]);
    stop(&office.server);

    heir.jinni(&["authority", "restore", &backup]).succeed();
    ada.wait_for_hosts(&["b"]);
    let mistyped = "01234567-89ab-8def-8123-456789abcdef";
    assert_mentions(&heir.jinni(&["revoke", mistyped]).fail().stderr, &["nobody was revoked"]);
    heir.jinni(&["revoke", mistyped, "--yes"]).succeed();
    heir.jinni(&["revoke", "ada"]).succeed();
    assert_mentions(&ada.jinni(&["hosts"]).fail().stderr, &[TOLD]);
    ada.join(&heir.invite());
    ada.wait_for_hosts(&["b"]);
}
