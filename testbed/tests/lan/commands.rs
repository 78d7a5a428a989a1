//! `jinni run` on machines that differ, fill up and are lost.

use std::{fs, path::Path};

use jinni_testbed::{Machine, Process, Signal, executable, wait_for, wait_until};

use crate::office::{Office, assert_mentions, compute};

/// Starts a script, in which `run` is `jinni run`.
fn bash(machine: &Machine, script: &str) -> Process {
    let jinni = executable("jinni");
    let script =
        format!("set -eo pipefail; run() {{ '{}' run \"$@\"; }}; {script}", jinni.display());
    machine.start("bash", &["-c", &script])
}

/// Hosts `a` and `b`, with `prepare` done to `b` before it starts.
fn two_hosts(prepare: impl FnOnce(&Machine)) -> (Office, Machine, Process) {
    let office = Office::new();
    let b = office.stranger("b");
    prepare(&b);
    b.join(&office.token);
    let server = compute(&b);
    office.desk.wait_for_hosts(&["a", "b"]);
    (office, b, server)
}

fn is_alive(process: &str) -> bool {
    let status = fs::read_to_string(Path::new("/proc").join(process).join("status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_that_lacks_the_command_or_fails_its_set_up_is_left_out_once() {
    let (office, ..) = two_hosts(|_| {});
    let tool = "mkdir bin; echo 'sleep 0.05; echo $JINNI_HOST' > bin/tool; chmod +x bin/tool";
    bash(&office.a, tool).succeed();
    for (job, reason) in [
        ("--shell '~/bin/tool'", "not found"),
        ("--setup 'cp -r ~/bin $JINNI_SETUP' tool", "its set-up failed: exit status 1: cp:"),
    ] {
        let client = bash(&office.desk, &format!("seq 30 | run {job}"));
        assert_eq!(client.succeed().stdout, "a\n".repeat(30));
        assert_mentions(&client.stderr(), &["leaving out b", reason]);
        assert_eq!(client.stderr().lines().count(), 1, "{}", client.stderr());
    }
    let everywhere = bash(&office.desk, "run --nonall -k --tag printenv JINNI_HOST").succeed();
    assert_eq!(everywhere.stdout, "a\ta\nb\tb\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn files_cross_the_network_and_a_set_up_lasts_until_its_files_change() {
    let (office, ..) = two_hosts(|_| {});
    let script = r#"mkdir in; for size in 0 10 300000 5000000 17000000; do head -c $size /dev/urandom > in/$size; done
        job() { run -k --bf kit --setup 'echo >> ~/runs; cp kit $JINNI_SETUP' "$@"; }
        head -c 400000 /dev/urandom > kit
        job --transfer --return out/{/} --shell 'cmp kit $JINNI_SETUP/kit && tee out/{/} < {}' ::: in/* \
            | cmp - <(cat in/*)
        diff -r in out; touch kit; job --nonall --shell 'wc -l < ~/runs'
        echo >> kit; job --nonall --shell 'wc -l < ~/runs'"#;
    assert_eq!(bash(&office.desk, script).succeed().stdout, "1\n1\n2\n2\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_lost_hosts_command_runs_again_unless_its_output_has_been_printed() {
    // On `b` it stays, with a child that has left the session.
    let line = "'echo $JINNI_HOST; [ $JINNI_HOST = a ] && exec sh -c \"until [ -e ~/go ]; do sleep 0.02; done\"
        setsid -f sh -c \"echo \\$\\$ > ~/draft; mv ~/draft ~/stray; exec sleep 300\"; sleep 300 #'";
    std::thread::scope(|scope| {
        for (mode, expected) in [("", ["a", "a"]), ("--line-buffer", ["a", "b"])] {
            scope.spawn(move || {
                let (office, b, server) = two_hosts(|_| {});
                let client = bash(&office.desk, &format!("run {mode} --shell {line} ::: 1 2"));
                let stray = wait_for("a command on b", || {
                    fs::read_to_string(b.folder().join("stray")).ok()
                });
                wait_until("its output", || mode.is_empty() || client.stdout().contains('b'));
                server.signal(Signal::KILL);
                wait_until("the end of its tree", || !is_alive(stray.trim()));
                fs::write(office.a.folder().join("go"), "").unwrap();
                let exit = client.wait();
                let mut lines: Vec<_> = exit.stdout.lines().collect();
                lines.sort_unstable();
                assert_eq!(lines, expected);
                assert_eq!(exit.status.code(), Some(i32::from(!mode.is_empty())));
                assert_mentions(&exit.stderr, &["leaving out b: contact with it is lost"]);
                office.server.wait_for_stderr("host b has joined");
                office.server.wait_for_stderr("host b has gone");
                assert_eq!(client.stderr().contains("on b: not run again"), !mode.is_empty());
            });
        }
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn endless_output_and_a_full_disk_fail_one_command_and_the_host_recovers() {
    let (office, ..) = two_hosts(|b| {
        let home = b.folder().join("jinni").display().to_string();
        b.shell(&format!(
            "mkdir -p {home}; mount --no-mtab -t tmpfs -o size=100m,mode=700 small {home}"
        ));
    });
    let on_b = |job| bash(&office.desk, &format!("run --where \"name == 'b'\" {job}"));
    for (job, reason) in [
        ("yes ::: y", "its output cannot be kept: the host's disk is nearly full"),
        ("cp /dev/zero ::: full", "No space left"),
    ] {
        let client = on_b(job);
        client.fail();
        assert_mentions(&client.stderr(), &[reason, "on b"]);
        assert_eq!(on_b("head /dev/zero -c ::: 60000000 | wc -c").succeed().stdout, "60000000\n");
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_command_avoids_a_host_with_little_free_memory_and_one_killed_for_memory_says_so() {
    // `b` is shown a kernel with 64 MiB free, whose count of kills a command can raise.
    let (office, ..) = two_hosts(|b| {
        b.shell(&format!(
            "cd {}; sed 's/^MemAvailable:.*/MemAvailable: 65536 kB/' /proc/meminfo > meminfo
            echo 'oom_kill 0' > vmstat
            for it in meminfo vmstat; do mount --no-mtab --bind $it /proc/$it; done",
            b.folder().display()
        ));
    });
    let hungry =
        bash(&office.desk, "seq 8 | run --memory 300MiB --shell 'sleep 0.05; echo $JINNI_HOST #'");
    assert_eq!(hungry.succeed().stdout, "a\n".repeat(8));

    let line = "'echo oom_kill {} > ~/vmstat; kill -9 $$' ::: 1 1";
    let killed = bash(&office.desk, &format!("run --where \"name == 'b'\" --shell {line}"));
    killed.fail();
    assert_mentions(
        &killed.stderr(),
        &["on b: killed for lack of memory", "on b: killed by signal 9"],
    );
}
