//! `jinni service`. systemd checks each unit; a script that notes its calls stands in for the
//! running manager.

use std::{env, fs, path::Path};

use jinni_testbed::{Exit, Machine, executable};

use crate::office::{Office, assert_mentions};

const AS_USER: [&str; 2] = ["--map-user=1000", "--map-group=1000"];
const SYSTEM_UNIT: &str = "/etc/systemd/system/jinni.service";

/// A machine with unit folders of its own, and a token only in its environment.
fn machine(office: &Office) -> Machine {
    let machine = office.stranger("b");
    let home = machine.folder().display();
    machine.shell(&format!(
        r#"cd '{home}'
        mount --no-mtab -t tmpfs units /etc/systemd/system
        mount --no-mtab -t tmpfs run /run
        mkdir bin
        for name in systemctl loginctl; do
            printf '#!/bin/sh\necho "%s $*" >>"$HOME/calls"\n' $name >bin/$name
            chmod +x bin/$name
        done"#
    ));
    machine.set_env("PATH", format!("{home}/bin:{}", env::var("PATH").unwrap()));
    machine.set_env("XDG_RUNTIME_DIR", machine.folder());
    machine.set_env("JINNI_TOKEN", &office.token);
    machine
}

fn as_user(machine: &Machine, program: &Path, args: &[&str]) -> Exit {
    machine.start("unshare", &[&AS_USER[..], &[program.to_str().unwrap()], args].concat()).wait()
}

/// Requires systemd to have no complaint, and returns the unit as systemd has understood it.
#[track_caller]
fn verify(machine: &Machine, scope: &str, unit: &str) -> String {
    let verify = ["systemd-analyze", "verify", scope, unit];
    let exit = machine.start("env", &verify).succeed();
    assert!(!exit.stderr.contains("jinni"), "{}", exit.stderr);
    machine.start("env", &[&["SYSTEMD_LOG_LEVEL=debug"][..], &verify].concat()).succeed().stdout
}

#[test]
#[ignore = "second tier: needs namespaces and systemd-analyze"]
fn a_user_service_is_valid_holds_no_token_and_keeps_text_as_text() {
    let office = Office::without_hosts();
    let b = machine(&office);
    b.shell("mkdir -p /run/systemd/system");
    b.set_env("JINNI_HOME", "100% $HOME's");
    b.set_env("JINNI_SLOTS", "3");
    b.set_env("CUDA_VISIBLE_DEVICES", "");
    let install = ["service", "install", "--role", "compute", "--name", "a \"b\" %h $USER \\n ;"];
    let exit = as_user(&b, &executable("jinni"), &install);
    assert!(exit.status.success(), "{exit:?}");

    let unit = b.folder().join(".config/systemd/user/jinni.service");
    assert_eq!(exit.stdout.trim(), unit.to_str().unwrap());
    assert!(!fs::read_to_string(&unit).unwrap().contains(jinni_net::Token::PREFIX));
    assert!(b.folder().join("100% $HOME's/credential").exists());
    // It shows a command quoted for a shell, and before `$$` becomes `$`.
    let command = r#"jinni compute "--name=a \"b\" %h \$\$USER \\n ;""#;
    let home = format!("JINNI_HOME={}/100% $HOME's\n", b.folder().display());
    let understood = verify(&b, "--user", unit.to_str().unwrap());
    assert_mentions(&understood, &[command, &home, "JINNI_SLOTS=3\n", "KillMode: mixed"]);
    assert_mentions(&understood, &["CUDA_VISIBLE_DEVICES=\n"]);

    b.set_env("JINNI_CONFIG", "/missing");
    assert!(as_user(&b, &executable("jinni"), &["service", "uninstall"]).status.success());
    assert!(!unit.exists());
    assert_eq!(
        fs::read_to_string(b.folder().join("calls")).unwrap(),
        "loginctl --no-ask-password enable-linger\n\
         systemctl --user daemon-reload\n\
         systemctl --user restart jinni.service\n\
         systemctl --user enable jinni.service\n\
         systemctl --user disable --now jinni.service\n\
         systemctl --user daemon-reload\n"
    );
}

#[test]
#[ignore = "second tier: needs namespaces and systemd-analyze"]
fn root_gets_a_system_service_and_nobody_elses_unit_is_touched() {
    let office = Office::without_hosts();
    let b = machine(&office);
    let exit = b.jinni(&["service", "install"]).succeed();
    assert_mentions(&exit.stderr, &["as root", "nothing was started"]);
    assert_mentions(&verify(&b, "--system", SYSTEM_UNIT), &["jinni up\n"]);

    b.shell(&format!("echo mine >{SYSTEM_UNIT}"));
    for action in ["install", "uninstall"] {
        assert_mentions(&b.jinni(&["service", action]).fail().stderr, &["not written by Jinni"]);
    }
    assert_eq!(b.shell(&format!("cat {SYSTEM_UNIT}")), "mine\n");
}

#[test]
#[ignore = "second tier: needs namespaces"]
fn a_unit_that_fails_to_start_is_stopped_and_gives_way_to_the_earlier_one() {
    let office = Office::without_hosts();
    let b = machine(&office);
    let script = format!(
        r#"case $2 in show) echo MainPID=1;; restart) ! grep -q broken {SYSTEM_UNIT};; esac"#
    );
    let home = b.folder().display();
    b.shell(&format!("mkdir -p /run/systemd/system; echo '{script}' >>'{home}/bin/systemctl'"));
    let install = |name| b.jinni(&["service", "install", "--name", name]);

    assert_mentions(&install("broken").fail().stderr, &["did not start"]);
    let calls = fs::read_to_string(b.folder().join("calls")).unwrap();
    assert!(calls.contains("stop jinni.service") && !calls.contains("enable"), "{calls}");
    assert_eq!(b.shell("ls /etc/systemd/system"), "");

    install("sound").succeed();
    assert_mentions(&install("broken").fail().stderr, &["The earlier node is running again"]);
    assert_mentions(&b.shell(&format!("cat {SYSTEM_UNIT}")), &["--name=sound"]);
}
