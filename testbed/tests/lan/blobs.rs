//! Blobs in tasks: where their bytes go, and what happens when they are lost or find no room.

use std::fs;

use jinni_testbed::{Direction, Signal};

use crate::{
    office::{assert_can_take_under, assert_mentions, stop},
    yard::{Yard, lines, meter},
};

const SIZE: u64 = 8_000_000;

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_program_and_a_blob_that_many_hosts_want_each_leave_the_client_once() {
    assert_can_take_under(1.5, || {
        let yard = Yard::new(4);
        yard.shape(200);
        let (sent, received) =
            (meter(&yard.office.desk, Direction::Out), meter(&yard.hosts[3], Direction::In));
        let porter = yard.porter(&[
            "put:1",
            "read:h0,h1,h2,h3",
            "wait:go",
            "put:8000000",
            "read:h0,h1,h2,h3",
        ]);
        porter.wait_for_stderr("waiting for go");
        let program_copies = sent() as f64 / received() as f64;

        let sent = meter(&yard.office.desk, Direction::Out);
        yard.release("go");
        assert_eq!(lines(&porter)[4], "h0,h1,h2,h3");
        assert!(sent() >= SIZE);
        program_copies.max(sent() as f64 / SIZE as f64)
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_returned_blob_draws_its_tasks_and_goes_from_host_to_host() {
    let yard = Yard::new(3);
    let steps = [
        "put:1",
        "read:h0,h1,h2",
        "wait:go",
        "make:h1:8000000",
        "anywhere",
        "anywhere",
        "read:h0,h2",
    ];
    let porter = yard.porter(&steps);
    porter.wait_for_stderr("waiting for go");
    let bystanders = [&yard.office.desk, &yard.office.a].map(|it| meter(it, Direction::In));
    yard.release("go");
    assert_eq!(lines(&porter)[4..], ["h1", "h1", "h0,h2"]);
    assert!(bystanders.iter().all(|received| received() < SIZE / 10));
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn hosts_that_cannot_reach_each_other_still_get_their_data() {
    let yard = Yard::new(2);
    let other = yard.hosts[1].link(0).ipv4();
    yard.hosts[0].shell(&format!("ip route add unreachable {other}"));
    let porter = yard.porter(&["put:3000000", "read:h0,h1", "make:h1:2000000", "read:h0"]);
    assert_eq!(lines(&porter).iter().skip(1).step_by(2).collect::<Vec<_>>(), ["h0,h1", "h0"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_lost_blob_is_sent_again_by_a_client_that_has_it_and_is_otherwise_an_error() {
    let yard = Yard::new(2);
    let steps = [
        "put:100000",
        "read:h0",
        "wait:wiped",
        "read:h0",
        "make:h1:200000",
        "wait:dead",
        "read:h0",
    ];
    let porter = yard.porter(&steps);
    porter.wait_for_stderr("waiting for wiped");
    fs::remove_file(&yard.cached(0, porter.stdout().lines().next().unwrap())[0]).unwrap();
    yard.release("wiped");
    porter.wait_for_stderr("waiting for dead");
    yard.servers[1].signal(Signal::KILL);
    yard.servers[1].wait();
    yard.release("dead");
    let lines = lines(&porter);
    assert_eq!(lines[3], "h0");
    assert_mentions(&lines[6], &["of 200000 bytes is lost", "cannot be read from h1"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_damaged_block_is_fetched_again_and_the_rest_outlasts_a_restart() {
    let yard = Yard::new(1);
    let hash = lines(&yard.porter(&["put:8000000", "read:h0"])).remove(0);
    let damage = |offset: u32| {
        let file = yard.cached(0, &hash).remove(0).display().to_string();
        yard.hosts[0].shell(&format!(
            "chmod u+w {file}; echo damage | dd of={file} seek={offset} bs=1 conv=notrunc status=none"
        ));
    };
    let assert_repaired = || {
        let sent = meter(&yard.office.desk, Direction::Out);
        assert_eq!(lines(&yard.porter(&["put:8000000", "read:h0"]))[1], "h0");
        assert!((16 << 10..SIZE / 20).contains(&sent()), "{}", sent());
    };
    damage(5_000_000);
    assert_repaired();
    stop(&yard.servers[0]);
    damage(1_000_000);
    Yard::serve(&yard.hosts[0], &[]);
    assert_repaired();
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_task_goes_where_there_is_room_or_fails_clearly_and_the_host_recovers() {
    let yard = Yard::with(2, |index, host| {
        if index == 0 {
            // The program takes most of this.
            let program = fs::metadata(jinni_testbed::executable("examples/porter")).unwrap().len();
            let program = program + program / 8;
            host.shell(&format!(
                "cd '{}'; cp -a jinni kept; mount --no-mtab -t tmpfs -o size={program} disk jinni; cp -a kept/. jinni",
                host.folder().display()
            ));
        }
        Vec::new()
    });
    let free: u64 = {
        lines(&yard.porter(&["put:1", "read:h0"]));
        let script =
            format!("df -B1 --output=avail '{}/jinni' | tail -1", yard.hosts[0].folder().display());
        yard.hosts[0].shell(&script).trim().parse().unwrap()
    };
    let too_large = format!("put:{}", free + 1);
    let lines = lines(&yard.porter(&[&too_large, "read:h0", "anywhere", "put:5000", "read:h0"]));
    assert_mentions(&lines[1], &["cannot start on h0", "its disk has no room"]);
    assert_eq!([&lines[2], &lines[4]], ["h1", "h0"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn more_data_than_the_cache_holds_passes_through_it_in_turns() {
    let yard = Yard::new(1);
    lines(&yard.porter(&["put:1", "read:h0"]));
    let program =
        yard.cached(0, "").iter().map(|it| fs::metadata(it).unwrap().len()).max().unwrap();
    stop(&yard.servers[0]);
    let quota = program + 2_500_000;
    Yard::serve(&yard.hosts[0], &["--cache-size", &quota.to_string()]);

    let lines = lines(&yard.porter(&["blocks:20:1000000", "put:3000000", "read:h0"]));
    assert_eq!(lines[0], ["h0"; 20].join(","));
    assert_mentions(&lines[2], &["its cache has no room", "--cache-size"]);
    assert!(
        yard.cached(0, "").iter().map(|it| fs::metadata(it).unwrap().len()).sum::<u64>() <= quota
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_broadcast_leaves_its_sender_once_and_nothing_behind() {
    let yard = Yard::new(4);
    lines(&yard.porter(&["put:1", "read:h0,h1,h2,h3"]));
    yard.shape(200);
    assert_can_take_under(SIZE * 3 / 2, || {
        let from_desk = meter(&yard.office.desk, Direction::Out);
        let from_hosts: Vec<_> =
            yard.hosts.iter().map(|host| meter(host, Direction::Out)).collect();
        assert_eq!(lines(&yard.porter(&["broadcast:4:8000000"])), ["4"]);
        // Each may relay the owner's value, and send or relay the member's.
        from_hosts
            .iter()
            .map(|sent| sent().saturating_sub(SIZE * 5 / 4))
            .fold(from_desk(), u64::max)
    });
    let is_transient = |file: &std::path::PathBuf| file.to_string_lossy().contains(".once");
    jinni_testbed::wait_until("the values to go", || {
        (0..4).all(|host| !yard.cached(host, "").iter().any(is_transient))
    });
}
