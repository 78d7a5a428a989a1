//! Machines find each other on the networks that people really have.

use std::time::Duration;

use jinni_testbed::{Addressing, Direction, Lan, Machine, wait_for};

use crate::{
    job::{HeldJob, assert_computes_on},
    office::{Office, assert_can_take_under, assert_mentions, compute, connects, probe, stop, up},
};

const PORT: u16 = 4160;
const MDNS_PORT: u16 = 5353;
/// Too large to travel inside the task stream.
const LARGE: &str = "5000000";

fn drop_all_multicast(machine: &Machine) {
    machine.link(0).drop_multicast(&[Direction::In, Direction::Out]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_grid_forms_whatever_order_the_roles_start_in() {
    let orders = [
        ["lookup", "broker", "compute"],
        ["lookup", "compute", "broker"],
        ["broker", "lookup", "compute"],
        ["broker", "compute", "lookup"],
        ["compute", "lookup", "broker"],
        ["compute", "broker", "lookup"],
    ];
    let offices = orders.map(|_| Office::new());
    offices.iter().for_each(|office| stop(&office.server));
    for step in 0..3 {
        if step > 0 {
            // The gap is the trial: earlier roles have looked, found nothing and backed off.
            std::thread::sleep(Duration::from_secs(2));
        }
        for (office, order) in offices.iter().zip(orders) {
            office.member(order[step]).serve(&[order[step]]);
        }
    }
    for office in &offices {
        office.desk.wait_for_hosts(&["compute"]);
        office.desk.jinni(&["pi", "--intervals", "1000"]).succeed();
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn without_multicast_the_tokens_hints_suffice() {
    let office = Office::with(Addressing::V4, drop_all_multicast);
    let b = office.member("b");
    drop_all_multicast(&b);
    up(&b);
    assert_computes_on(&office.desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn without_multicast_or_hints_one_locator_suffices_and_is_remembered() {
    let mut office = Office::with(Addressing::V4, drop_all_multicast);
    office.outdate_hints();
    let b = office.member("b");
    drop_all_multicast(&b);
    let locator = format!("{}:{PORT}", office.a.link(0).ipv4());

    let server = b.serve(&["up", "--lookup", &locator]);
    office.a.wait_for_hosts(&["a", "b"]);
    stop(&server);
    office.a.wait_for_hosts(&["a"]);
    up(&b);
    office.a.wait_for_hosts(&["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn both_sides_list_the_same_hosts_when_multicast_passes_one_way() {
    for direction in [Direction::In, Direction::Out] {
        let office = Office::new();
        let b = office.member("b");
        b.link(0).drop_multicast(&[direction]);
        up(&b);
        office.a.wait_for_hosts(&["a", "b"]);
        b.wait_for_hosts(&["a", "b"]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_machine_that_hears_no_multicast_and_has_stale_hints_is_found_by_its_announcement() {
    let mut office = Office::new();
    office.outdate_hints();
    let b = office.member("b");
    b.link(0).drop_multicast(&[Direction::In]);
    up(&b);
    office.a.wait_for_hosts(&["a", "b"]);
    b.wait_for_hosts(&["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_with_two_dual_stack_links_is_counted_once() {
    let lan = Lan::new();
    let [wired, wireless] = [(); 2].map(|()| lan.segment(Addressing::DualStack));
    let [a, b, desk] = ["a", "b", "desk"].map(|name| lan.machine(name, &[&wired, &wireless]));
    a.serve(&["up", "--new", "--slots", "1"]);
    let token = a.invite();
    b.join(&token);
    desk.join(&token);
    b.serve(&["up", "--slots", "2"]);

    let job = HeldJob::start(&desk);
    job.wait_for_tasks_on(&["a", "b"]);
    let hosts = desk.wait_for_hosts(&["a", "b"]);
    assert_eq!([hosts[0].slots, hosts[1].slots], [1, 2]);
    let running = wait_for("all slots to fill", || Some(job.attempts().len()).filter(|n| *n >= 3));
    assert_eq!(running, 3);
    job.finish_without_reruns();
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_address_that_others_cannot_reach_costs_no_time_out() {
    const DIAL_TIME_OUT: Duration = Duration::from_secs(3);
    let lan = Lan::new();
    // The useless addresses sort both before and after the good one.
    let [docker, office, vpn] = [(); 3].map(|()| lan.segment(Addressing::V4));
    let a = lan.machine("a", &[&docker, &office, &vpn]);
    // To the useless addresses, the control's connections fail at once and the desk's hang.
    let [control, desk] = ["control", "desk"].map(|name| lan.machine(name, &[&office]));
    desk.link(0).add_silent_gateway();
    a.serve(&["up", "--new"]);
    let token = a.invite();
    control.join(&token);
    desk.join(&token);

    // Every run dials the lookup, the broker and, for its large argument, the host.
    let start = |client| probe(client, &["reverse", "300000"]);
    start(&control).succeed();
    assert_can_take_under(DIAL_TIME_OUT / 3, || {
        let [unhindered, hindered] = [&control, &desk].map(start).map(|run| run.succeed().took);
        hindered.saturating_sub(unhindered)
    });
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn tasks_run_over_links_with_only_link_local_addresses() {
    let mut office = Office::with(Addressing::LinkLocal, |_| {});
    office.outdate_hints();
    up(&office.member("b"));
    assert_computes_on(&office.desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn nothing_is_announced_or_served_on_a_link_that_interface_leaves_out() {
    let lan = Lan::new();
    let [inside, outside] = [(); 2].map(|()| lan.segment(Addressing::DualStack));
    let a = lan.machine("a", &[&inside, &outside]);
    let desk = lan.machine("desk", &[&inside]);
    let outsider = lan.machine("outsider", &[&outside]);
    outsider.shell(&format!(
        "nft 'add table inet tap
              add chain inet tap wire {{ type filter hook prerouting priority 0; }}
              add rule inet tap wire udp dport {MDNS_PORT} counter'"
    ));
    a.serve(&["up", "--new", "--interface", a.link(0).name()]);

    assert_mentions(&desk.jinni(&["up"]).fail().stderr, &["jinni join"]);
    desk.join(&a.invite());
    assert_computes_on(&desk, &["a"]);
    assert_mentions(&outsider.shell("nft list ruleset"), &["packets 0 "]);

    assert!(connects(&desk, a.link(0).ipv4(), PORT));
    assert!(!connects(&outsider, a.link(1).ipv4(), PORT));
    // It would refuse to make a grid if its question were answered.
    outsider.serve(&["up"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_broker_on_two_unrouted_subnets_uses_both_and_relays_programs_and_data() {
    let lan = Lan::new();
    let [east, west] = [(); 2].map(|()| lan.segment(Addressing::V4));
    let bridge = lan.machine("bridge", &[&east, &west]);
    let [near, desk] = ["near", "desk"].map(|name| lan.machine(name, &[&east]));
    let far = lan.machine("far", &[&west]);
    bridge.serve(&["lookup", "--new"]);
    bridge.serve(&["broker", "--port", "4161"]);
    let token = bridge.invite();
    for machine in [&near, &far, &desk] {
        machine.join(&token);
    }
    compute(&near);
    compute(&far);

    assert_computes_on(&desk, &["near", "far"]);
    assert!(!connects(&desk, far.link(0).ipv4(), PORT));
    let exit = probe(&desk, &["reverse", LARGE, "--where", "name == 'far'"]).succeed();
    assert_eq!(exit.stdout, "far\n");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_whose_address_changes_returns_under_the_same_id() {
    let office = Office::new();
    let b = office.member("b");
    compute(&b);
    let id = office.desk.wait_for_hosts(&["a", "b"]).remove(1).id;

    b.link(0).change_address();
    let address = b.link(0).ipv4().to_string();
    let moved = wait_for("the new address to be listed", || {
        office.desk.hosts()?.into_iter().find(|host| host.attributes["address"] == *address)
    });
    assert_eq!(moved.id, id);
    office.desk.wait_for_hosts(&["a", "b"]);
    assert_computes_on(&office.desk, &["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn up_before_join_says_how_to_join_the_grid_that_it_sees() {
    let office = Office::new();
    let b = office.stranger("b");
    // A responder that has just answered keeps quiet for a second, so a repeat is the harder case.
    for _ in 0..3 {
        assert_mentions(&b.jinni(&["up"]).fail().stderr, &["jinni invite", "jinni join", "--new"]);
    }
    b.join(&office.token);
    up(&b);
    office.desk.wait_for_hosts(&["a", "b"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn two_grids_on_one_lan_keep_to_their_own_hosts() {
    let office = Office::new();
    let x = office.stranger("x");
    x.serve(&["up", "--new", "--slots", "1"]);
    let y = office.stranger("y");
    y.join(&x.invite());
    up(&y);
    up(&office.member("b"));

    assert_computes_on(&office.desk, &["a", "b"]);
    assert_computes_on(&y, &["x", "y"]);
    office.desk.wait_for_hosts(&["a", "b"]);
    y.wait_for_hosts(&["x", "y"]);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn two_open_ports_are_enough_behind_default_deny_firewalls() {
    let firewall = |machine: &Machine| machine.deny_inbound_except(&[PORT], &[MDNS_PORT]);
    let mut office = Office::with(Addressing::V4, firewall);
    office.outdate_hints();
    let b = office.member("b");
    firewall(&b);
    up(&b);

    assert_computes_on(&office.desk, &["a", "b"]);
    probe(&office.desk, &["reverse", LARGE, "--where", "name == 'b'"]).succeed();
    office.desk.jinni(&["pi", "--intervals", "100000"]).succeed();

    b.serve(&["lookup", "--port", "4161"]);
    assert!(!connects(&office.desk, b.link(0).ipv4(), 4161), "the firewall does nothing");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn clocks_an_hour_apart_have_no_effect() {
    const HOUR: i64 = 3600;
    let office = Office::new();
    let [slow, fast] = ["slow", "fast"].map(|name| office.stranger(name));
    for (machine, shift) in [(&slow, -HOUR), (&fast, HOUR)] {
        machine.shift_clock(shift);
        machine.join(&office.token);
        up(machine);
    }
    let clock = |machine: &Machine| -> i64 {
        machine.start("date", &["+%s"]).succeed().stdout.trim().parse().unwrap()
    };
    assert!(clock(&slow) + 2 * HOUR <= clock(&fast));

    assert_computes_on(&slow, &["a", "slow", "fast"]);
    fast.wait_for_hosts(&["a", "slow", "fast"]);
}
