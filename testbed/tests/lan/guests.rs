//! What a guest can do, and what it cannot.

use std::fs;

use jinni_testbed::{Machine, Process, executable};

use crate::office::{Office, assert_mentions, compute};

impl Office {
    /// A new machine that has joined with a token of its own.
    pub fn invitee(&self, name: &str, options: &[&str]) -> Machine {
        let machine = self.stranger(name);
        let invite = self.a.jinni(&[&["invite", "--name", name], options].concat());
        machine.join(invite.succeed().stdout.trim());
        machine
    }
}

pub fn lodger(machine: &Machine, args: &[&str]) -> Process {
    machine.start(executable("examples/lodger"), args)
}

#[test]
#[ignore = "second tier: needs network namespaces, and Linux 6.12"]
fn a_guests_tasks_are_denied_all_that_a_members_may_do_to_the_host() {
    let office = Office::new();
    let (guest, neighbour) =
        (office.invitee("ada", &["--guest"]), lodger(&office.a, &["neighbour"]));
    neighbour.wait_for_stderr("listening");
    let attempt = |client| lodger(client, &["try", &neighbour.stdout()]).succeed().stdout;

    let (confined, control) = (attempt(&guest), attempt(&office.desk));
    assert_mentions(&control, &["broker read-credential", "direct signal", "nested unix-path"]);
    assert!(control.lines().all(|line| line.ends_with(" allowed")), "{control}");
    assert_eq!(confined, control.replace(" allowed", " denied"));
}

#[test]
#[ignore = "second tier: needs network namespaces, and Linux 6.12"]
fn a_guest_computes_and_can_do_nothing_else() {
    let office = Office::new();
    let guest = office.invitee("ada", &["--guest"]);
    compute(&office.member("b"));
    guest.wait_for_hosts(&["a", "b"]);

    assert!(guest.jinni(&["pi", "--intervals", "1e6"]).succeed().stdout.starts_with("3.14159"));
    guest.shell(&format!(
        "cd {}; {{ echo 'P5 64 64 255'; head -c 4096 /dev/urandom; }} >in.pgm",
        guest.folder().display()
    ));
    guest.jinni(&["image", "in.pgm", "grid.pgm", "blur=2"]).succeed();
    guest.jinni(&["image", "in.pgm", "local.pgm", "blur=2", "--local"]).succeed();
    guest.start("cmp", &["grid.pgm", "local.pgm"]).succeed();
    let refusals = lodger(&guest, &["work"]).succeed().stdout;
    assert_mentions(&refusals, &["a guest cannot hold hosts", "a guest cannot publish"]);

    for command in ["up", "lookup", "broker", "compute"] {
        assert_mentions(&guest.jinni(&[command]).fail().stderr, &["cannot serve"]);
    }
    for command in [&["invite"][..], &["revoke", "admin"], &["authority", "backup", "-"]] {
        assert_mentions(&guest.jinni(command).fail().stderr, &["only the admin"]);
    }

    office.desk.jinni(&["pi", "--intervals", "1e3"]).succeed();
    let list = |machine: &Machine, what| -> Vec<serde_json::Value> {
        serde_json::from_str(&machine.jinni(&[what, "--json"]).succeed().stdout).unwrap()
    };
    assert_eq!(list(&guest, "jobs").len() + 1, list(&office.desk, "jobs").len());
    let users = list(&office.a, "users");
    assert!(users.iter().map(|user| &user["name"]).eq(["admin", "member-1", "ada"].iter()));
    assert!(users[2]["role"] == "guest" && users[2]["finished"].as_u64() > Some(0), "{users:?}");
    assert_eq!(list(&guest, "users"), users[2..]);
}

#[test]
#[ignore = "second tier: needs network namespaces, and Linux 6.12"]
fn a_guests_commands_have_their_files_and_set_up_and_are_confined() {
    let office = Office::new();
    let guest = office.invitee("ada", &["--guest"]);
    fs::write(guest.folder().join("in"), "grid").unwrap();
    let setup =
        r#"cd "$JINNI_SETUP"; mkdir bin; echo 'tr a-z A-Z <$1 >$1.out' >bin/up; chmod +x bin/up"#;
    let line = r#"cd "$HOME"; exec "$0" run --transfer --return {}.out --setup "$1" --shell -- 'up {}' ::: in"#;
    guest.start("sh", &["-c", line, executable("jinni").to_str().unwrap(), setup]).succeed();
    assert_eq!(fs::read_to_string(guest.folder().join("in.out")).unwrap(), "GRID");

    let large = ["run", "--return", "large", "--", "truncate", "--size=3M", ":::", "large"];
    guest.jinni(&large).succeed();
    assert_eq!(fs::read(guest.folder().join("large")).unwrap(), vec![0; 3 << 20]);

    let diary = office.a.folder().join("diary");
    fs::write(&diary, "private").unwrap();
    for line in ["cat {}", "echo >>{}", "chmod 600 {}", "ln -s {} link; cat link"] {
        let run = ["run", "--shell", "--", line, ":::", diary.to_str().unwrap()];
        let exit = guest.jinni(&run).fail();
        assert!(
            exit.stderr.contains("denied") || exit.stderr.contains("not permitted"),
            "{exit:?}"
        );
        office.desk.jinni(&run).succeed();
    }
}
