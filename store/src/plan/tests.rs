//! The plan against a simulated switch, on which each party's link carries its rate each way.

use super::*;

const SIZE: u64 = 100_000_000;
const STEP: Duration = Duration::from_millis(5);
/// What a change of source costs.
const RECONNECTION_STEPS: u32 = 4;

#[derive(Clone, Copy)]
struct Host {
    mbit: f64,
    said_mbit: f64,
    joins_at: f64,
    falls_silent_at: f64,
}

const USUAL: Host = Host { mbit: 200.0, said_mbit: 0.0, joins_at: 0.0, falls_silent_at: f64::MAX };

/// When each host finished, in copies over a 200 Mbit/s link, and how many left the sender.
fn simulate(sender_mbit: f64, hosts: &[Host]) -> (Vec<f64>, f64) {
    let blob = BlobId { size: SIZE, ..BlobId::of(b"") };
    let (mut plan, piece) = (Plan::new(blob), Layout::of(blob).piece_bytes as f64);
    plan.on_whole(Source::Sender, &HostRef::default());
    let names: Vec<_> = hosts.iter().map(|_| Source::Host(NodeId::random())).collect();
    let one_copy = SIZE as f64 / BYTES_PER_MBIT / 200.0;
    let (start, mut emitted) = (Instant::now(), 0.0);
    let (mut has, mut ends) = (vec![0.0; hosts.len()], vec![f64::INFINITY; hosts.len()]);
    let mut links = vec![(None, 0); hosts.len()];
    let reported = |has: f64| if has >= SIZE as f64 { has } else { (has / piece).floor() * piece };
    for step in 0..10_000 {
        let time = (STEP * step).as_secs_f64() / one_copy;
        let rate = |it: &Host| if time < it.falls_silent_at { it.mbit } else { 0.0 };
        for (index, (host, name)) in hosts.iter().zip(&names).enumerate() {
            if time < host.joins_at || ends[index].is_finite() {
                continue;
            }
            let reference = HostRef { bandwidth_mbit: host.said_mbit, ..HostRef::default() };
            if plan.find(*name).is_none() {
                plan.on_joined(*name, &reference, 0);
            }
            let source = plan.source(*name).unwrap().0;
            let is_same = links[index].0 == Some(source);
            links[index] = (Some(source), if is_same { links[index].1 + 1 } else { 0 });
            let sharers = plan.parties.iter().filter(|it| it.source == Some(source)).count();
            let (uplink, available) = match names.iter().position(|it| *it == source) {
                Some(feeder) => (rate(&hosts[feeder]), reported(has[feeder])),
                None => (sender_mbit, SIZE as f64),
            };
            let mbit = rate(host).min(uplink / sharers as f64);
            let moved = (mbit * BYTES_PER_MBIT * STEP.as_secs_f64()).min(available - has[index]);
            let moved = if links[index].1 < RECONNECTION_STEPS { 0.0 } else { moved.max(0.0) };
            has[index] += moved;
            emitted += if source == Source::Sender { moved } else { 0.0 };
            plan.on_progress(*name, reported(has[index]) as u64, start + STEP * step);
            if has[index] >= SIZE as f64 {
                plan.on_whole(*name, &reference);
                ends[index] = time;
            }
        }
    }
    (ends, emitted / SIZE as f64)
}

#[track_caller]
fn assert_all_but(odd: usize, hosts: &[Host], limit: f64) -> f64 {
    let (mut ends, emitted) = simulate(200.0, hosts);
    let odd_end = ends.remove(odd);
    assert!(ends.iter().all(|end| *end < limit), "with {odd} odd: {ends:?}");
    assert!(emitted < 1.1, "with {odd} odd, the sender emitted {emitted}");
    odd_end
}

#[test]
fn equal_hosts_finish_together_from_one_copy() {
    for (count, limit) in [(1, 1.01), (8, 1.06), (50, 1.2)] {
        for said_mbit in [0.0, 190.0, 1000.0] {
            let (ends, emitted) = simulate(200.0, &vec![Host { said_mbit, ..USUAL }; count]);
            assert!(ends.iter().all(|end| *end < limit), "{said_mbit}: {ends:?}");
            assert!(emitted < 1.02, "{count} hosts, {said_mbit}: {emitted}");
        }
    }
}

#[test]
fn a_slow_host_holds_up_no_other_wherever_it_stands_and_whatever_it_says() {
    for place in 0..8 {
        for (said_of_others, said_mbit) in [(0.0, 0.0), (200.0, 200.0), (200.0, 20.0)] {
            let mut hosts = [Host { said_mbit: said_of_others, ..USUAL }; 8];
            hosts[place] = Host { mbit: 20.0, said_mbit, ..USUAL };
            assert!(assert_all_but(place, &hosts, 1.2) < 10.3);
        }
    }
}

#[test]
fn two_slow_hosts_at_the_head_are_not_taken_for_a_slow_sender() {
    let mut hosts = [Host { said_mbit: 200.0, ..USUAL }; 6];
    (hosts[0].mbit, hosts[1].mbit) = (20.0, 20.0);
    let (ends, _) = simulate(200.0, &hosts);
    assert!(ends[2..].iter().all(|end| *end < 1.3), "{ends:?}");
}

#[test]
fn a_host_that_falls_silent_is_passed_over() {
    for place in 0..8 {
        for falls_silent_at in [0.0, 0.5, 0.99] {
            let mut hosts = [USUAL; 8];
            hosts[place].falls_silent_at = falls_silent_at;
            assert_all_but(place, &hosts, 1.2);
        }
    }
}

#[test]
fn a_slow_sender_still_sends_once() {
    let (ends, emitted) = simulate(20.0, &[Host { said_mbit: 200.0, ..USUAL }; 8]);
    assert!(ends.iter().all(|end| *end < 10.5) && emitted < 1.03, "{ends:?}, {emitted}");
}

#[test]
fn a_latecomer_is_fed_by_a_host_unless_that_one_is_far_slower_than_the_sender() {
    for joins_at in [0.5, 2.0] {
        let (ends, emitted) = simulate(200.0, &[USUAL, Host { joins_at, ..USUAL }]);
        assert!(ends[1] < joins_at + 1.05 && emitted < 1.01, "{ends:?}, {emitted}");
    }
    let slow = Host { mbit: 20.0, said_mbit: 20.0, ..USUAL };
    let (ends, _) = simulate(200.0, &[slow, Host { said_mbit: 200.0, joins_at: 10.5, ..USUAL }]);
    assert!(ends[1] < 11.6, "{ends:?}");
}

#[test]
fn with_no_sender_a_host_that_can_read_from_nobody_has_no_source() {
    let mut plan = Plan::new(BlobId { size: SIZE, ..BlobId::of(b"") });
    let [holder, first, second] = [(); 3].map(|()| Source::Host(NodeId::random()));
    plan.on_whole(holder, &HostRef::default());
    [first, second].into_iter().for_each(|name| plan.on_joined(name, &HostRef::default(), 0));
    let sources = |plan: &Plan| [first, second].map(|name| plan.source(name).map(|it| it.0));
    assert_eq!(sources(&plan), [Some(holder), Some(first)]);
    plan.on_setback(second, first);
    assert_eq!(sources(&plan), [Some(holder), Some(holder)]);
    plan.on_left(holder);
    assert_eq!(sources(&plan), [None, None]);
}

#[test]
fn a_host_out_of_direct_reach_feeds_none_that_are_within_it() {
    let (mut plan, host) =
        (Plan::new(BlobId { size: SIZE, ..BlobId::of(b"") }), HostRef::default());
    let [far, first, second, late] = [(); 4].map(|()| Source::Host(NodeId::random()));
    plan.on_whole(Source::Sender, &host);
    plan.on_far(far);
    [far, first, second].into_iter().for_each(|name| plan.on_joined(name, &host, 0));
    let source = |plan: &Plan, name| plan.source(name).unwrap().0;
    assert_eq!([first, second, far].map(|it| source(&plan, it)), [Source::Sender, first, second]);

    plan.on_whole(far, &host);
    [first, second].into_iter().for_each(|name| plan.on_left(name));
    plan.on_joined(late, &host, 0);
    assert_eq!(source(&plan, late), Source::Sender);
    plan.on_left(Source::Sender);
    assert_eq!(source(&plan, late), far);
}
