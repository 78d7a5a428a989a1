//! `jinni deploy`, against real OpenSSH servers.

use std::{fs, path::PathBuf, process::Command};

use jinni_testbed::{Machine, Process, checked, executable, wait_until};

use crate::{
    job::HeldJob,
    office::{Office, assert_mentions},
};

/// An office whose machine `a` can log in to the machines that `add` makes.
struct Lab {
    office: Office,
    keys: PathBuf,
}

impl Lab {
    fn new() -> Self {
        let office = Office::without_hosts();
        let keys = office.lan.folder().to_owned();
        let mut generate = Command::new("ssh-keygen");
        checked(generate.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(keys.join("key")));
        let settings = format!(
            "User ada\nPort 2222\nIdentityFile {0}/key\nUserKnownHostsFile {0}/known\n\
             StrictHostKeyChecking accept-new\nLogLevel ERROR\n",
            keys.display()
        );
        fs::write(keys.join("ssh_config"), settings).unwrap();
        Self { office, keys }
    }

    /// A machine with no systemd, and an ordinary account whose login is talkative. `wrapper`
    /// starts its sshd.
    fn add(&self, name: &str, wrapper: &[&str]) -> Machine {
        let machine = self.office.stranger(name);
        let (home, keys) = (machine.folder().display(), self.keys.display());
        machine.shell(&format!(
            "cd '{home}'
             echo 'ada:*:1000:1000::{home}:/bin/bash' >passwd
             mount --no-mtab --bind passwd /etc/passwd
             mount --no-mtab -t tmpfs run /run
             echo 'printf Welcome' >.bashrc
             printf '%s\\n' 'Port 2222' 'HostKey {keys}/key' 'AuthorizedKeysFile {keys}/key.pub' \
                 'StrictModes no' 'PidFile none' >sshd_config"
        ));
        // A deployed node leaves the machine's process group, and cannot leave this namespace.
        let account = "--map-user=1000 --map-group=1000 --pid --fork --kill-child --mount-proc";
        let settings = format!("{home}/sshd_config");
        let sshd = ["/usr/sbin/sshd", "-D", "-e", "-f", &settings];
        let words = [&Vec::from_iter(account.split(' ')), wrapper, &sshd].concat();
        machine.start("unshare", &words).wait_for_stderr("listening");
        machine
    }

    fn deploy(&self, machines: &[&Machine], options: &[&str]) -> Process {
        let ssh = format!("ssh -F '{}/ssh_config'", self.keys.display());
        let hosts: Vec<_> = machines.iter().map(|machine| address(machine)).collect();
        let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
        self.office.a.jinni(&[&["deploy", "--ssh", &ssh], options, &hosts].concat())
    }
}

fn address(machine: &Machine) -> String {
    machine.link(0).ipv4().to_string()
}

fn state(machine: &Machine) -> PathBuf {
    machine.folder().join(".local/share/jinni")
}

/// Whether any process's command line or environment holds this text.
fn is_exposed(secret: &str) -> bool {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let files = processes.flat_map(|it| ["cmdline", "environ"].map(|name| it.path().join(name)));
    files.flat_map(fs::read).any(|text| String::from_utf8_lossy(&text).contains(secret))
}

#[test]
#[ignore = "second tier: needs network namespaces and OpenSSH"]
fn machines_are_joined_started_left_alone_upgraded_and_stopped() {
    const NOTE: &str = "it's $HOME; 100% `id` \"a\\b\"";
    let lab = Lab::new();
    let [b, c] = ["b", "c"].map(|name| lab.add(name, &[]));
    let note = format!("note={NOTE}");
    let options = ["--role", "compute", "--slots", "1", "--attr", &note];

    let said = lab.deploy(&[&b, &c, &b], &options).succeed().stdout;
    assert_eq!(said.matches(": started, in the background").count(), 2, "{said}");
    let hosts = lab.office.desk.wait_for_hosts(&["b", "c"]);
    assert!(hosts.iter().all(|host| host.slots == 1 && host.attributes["note"] == NOTE));
    let token = fs::read_to_string(state(&b).join("credential")).unwrap();
    assert!(!is_exposed(token.trim()));
    let token: jinni_net::Token = token.parse().unwrap();
    assert_eq!(token.credential.role(), jinni_net::Role::Member);

    let job = HeldJob::start(&lab.office.desk);
    job.wait_for_tasks_on(&["b", "c"]);
    let again = lab.deploy(&[&b], &options).succeed();
    assert_eq!(again.stdout, format!("{}: unchanged\n", address(&b)));

    // The running node is now of another build than the one that is deployed.
    let folder = state(&b).join("deployed/b");
    let age = "cp jinni older && echo >>older && mv older jinni";
    checked(Command::new("sh").args(["-c", age]).current_dir(&folder));
    let upgrade = lab.deploy(&[&b], &options);
    wait_until("b to drain", || {
        fs::read_to_string(folder.join("log")).unwrap().contains("stopping")
    });
    job.finish_without_reruns();
    assert_mentions(&upgrade.succeed().stdout, &["upgraded"]);
    checked(Command::new("cmp").arg(executable("jinni")).arg(b.folder().join(".local/bin/jinni")));
    assert_eq!(lab.office.desk.wait_for_hosts(&["b", "c"])[0].id, hosts[0].id);

    assert_mentions(&lab.deploy(&[&c], &["--interface", "eth9"]).fail().stderr, &["eth9"]);
    lab.office.desk.wait_for_hosts(&["b", "c"]);
    let clash = lab.deploy(&[&c], &["--port", "2222"]).fail();
    assert_mentions(&clash.stderr, &["the node did not start", "port 2222 is in use"]);
    assert_mentions(&clash.stderr, &["The earlier node is running again"]);
    let no_cache = lab.deploy(&[&c], &["--cache-dir", "/proc/cache"]).fail().stderr;
    assert!(no_cache.contains("cannot keep the cache") && !no_cache.contains("earlier"));
    lab.office.desk.wait_for_hosts(&["b", "c"]);

    fs::write(c.folder().join(".bashrc"), "export JINNI_CACHE_SIZE=1GiB").unwrap();
    assert_mentions(&lab.deploy(&[&c], &options).succeed().stdout, &["restarted"]);
    lab.deploy(&[&c], &["--stop"]).succeed();
    let units = c.folder().join(".config/systemd/user");
    let owners = c.jinni(&["service", "install", "--print"]).succeed().stdout;
    fs::create_dir_all(&units).unwrap();
    fs::write(units.join("jinni.service"), &owners).unwrap();
    for options in [&[][..], &["--stop"]] {
        assert_mentions(&lab.deploy(&[&c], options).fail().stderr, &["jinni service uninstall"]);
    }
    assert_eq!(fs::read_to_string(units.join("jinni.service")).unwrap(), owners);

    fs::write(b.folder().join(".bashrc"), "export JINNI_CONFIG=/missing").unwrap();
    assert_mentions(&lab.deploy(&[&b], &["--stop"]).succeed().stdout, &["stopped"]);
    lab.office.desk.wait_for_hosts(&[]);
}

#[test]
#[ignore = "second tier: needs network namespaces and OpenSSH"]
fn machines_that_cannot_take_it_are_refused_and_left_as_they_were() {
    let lab = Lab::new();
    let narrow = lab.add("narrow", &["setarch", "linux32"]);
    let old = lab.add("old", &[]);
    old.shell(&format!(
        "cd '{}'; echo 'echo glibc 2.12' >getconf; chmod +x getconf
         echo 'PATH=$HOME:$PATH' >>.bashrc",
        old.folder().display()
    ));
    let taken = lab.add("taken", &[]);
    let rival = lab.office.stranger("rival");
    rival.serve(&["lookup", "--new"]);
    taken.set_env("JINNI_HOME", state(&taken));
    taken.join(&rival.invite());
    let off = lab.office.stranger("off");

    let exit = lab.deploy(&[&narrow, &old, &taken, &off], &[]).fail();
    let reasons = [
        (&narrow, "and this jinni needs"),
        (&old, "with glibc 2.12, and this jinni needs"),
        (&taken, "it is in another grid; run `jinni leave`"),
        (&off, "Connection refused"),
    ];
    for (machine, reason) in reasons {
        let start = format!("{}: ", address(machine));
        let line = exit.stderr.lines().find(|line| line.starts_with(&start));
        assert_mentions(line.unwrap_or(&exit.stderr), &[&start, reason]);
    }
    assert_mentions(&exit.stderr, &["4 of 4 failed"]);
    assert!(!state(&narrow).exists() && !state(&old).exists());
    assert_eq!(taken.shell(&format!("ls '{}/deployed/taken'", state(&taken).display())), "lock\n");
}

#[test]
#[ignore = "second tier: needs network namespaces and OpenSSH"]
fn a_token_that_cannot_serve_is_replaced() {
    let lab = Lab::new();
    let [guest, revoked] = [("guest", &["--guest"][..]), ("revoked", &[])].map(|(name, role)| {
        let machine = lab.add(name, &[]);
        let token = lab.office.a.jinni(&[&["invite", "--name", name], role].concat()).succeed();
        machine.set_env("JINNI_HOME", state(&machine));
        machine.join(token.stdout.trim());
        machine
    });
    lab.office.a.jinni(&["revoke", "revoked"]).succeed();
    lab.deploy(&[&guest, &revoked], &["--role", "compute"]).succeed();
    lab.office.desk.wait_for_hosts(&["guest", "revoked"]);
}
