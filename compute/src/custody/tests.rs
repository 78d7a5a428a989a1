use jinni_proto::v1::{Policy, failure::Cause};

use super::*;

fn name(epoch: u64) -> LaneName {
    LaneName { epoch, ..LaneName::default() }
}

fn admit(policy: Policy, now: Instant) -> Custody {
    let admit = AdmitLane { policy: Some(policy.into()), name: Some(name(1)), ..<_>::default() };
    Custody::new(&admit, 1, now)
}

#[test]
fn a_brokers_broken_stream_cannot_take_a_lane_back_from_its_new_one() {
    let mut custody = admit(Policy::default(), Instant::now());
    custody.join(7, &Pings::new(Instant::now()));
    assert!(custody.has_left(&name(1), 6));
    assert!(!custody.has_left(&name(1), 7) && !custody.has_left(&name(1), 8));
    assert!(!custody.has_left(&name(2), 6), "a later broker may have connected earlier");
}

fn commands() -> Policy {
    Policy { command: true, ..Policy::default() }
}

fn pong(pings: &mut Pings, withheld: &[u64], now: Instant) -> Pong {
    let Frame::Ping(ping) = pings.ping(now) else { unreachable!() };
    Pong { ping, withheld: withheld.into() }
}

#[test]
fn only_the_answer_to_a_ping_from_after_a_handover_gives_leave() {
    let now = Instant::now();
    let (mut custody, mut pings) = (admit(commands(), now), Pings::new(now));
    let early = pong(&mut pings, &[], now);
    custody.join(0, &pings);
    custody.on_pong(&early, 0, &pings);
    assert!(!custody.has_leave(now));
    custody.on_pong(&pong(&mut pings, &[], now), 0, &pings);
    assert!(custody.has_leave(now));
}

#[test]
fn stopped_commands_go_only_to_the_next_broker_and_late_news_does_not_keep_them() {
    let start = Instant::now();
    let (mut custody, mut pings) = (admit(commands(), start), Pings::new(start));
    custody.on_pong(&pong(&mut pings, &[], start), 0, &pings);
    assert!(!custody.is_stale(&name(3), start + PULSE));
    let now = start + HOST_LEAVE + PULSE;
    custody.on_pong(&pong(&mut pings, &[0], now), 0, &pings);
    assert!(!custody.is_stale(&name(2), now) && custody.is_stale(&name(3), now));
    custody.hear(now + 5 * PULSE);
    assert_eq!(custody.expiry(), Some(now + HOST_LEAVE));
}

fn finish(custody: &mut Custody, id: u64, serials: &mut Serials) {
    let outcomes = vec![Outcome { id, ..Outcome::default() }];
    custody.send_results(&mut Results { outcomes, ..Results::default() }, serials);
}

#[test]
fn the_result_of_a_cancelled_task_is_not_handed_over() {
    let (now, serials) = (Instant::now(), &mut Serials::new(0));
    let mut custody = admit(commands(), now);
    [1, 2].into_iter().for_each(|id| finish(&mut custody, id, serials));
    custody.forget(|id| id == 1);
    assert_eq!(claim(&mut custody, Vec::new(), 0).0.ids, [2]);
}

/// The answer, and the tasks of the output that follows it.
fn claim(custody: &mut Custody, running: Vec<u64>, heard: u64) -> (Claimed, Vec<u64>) {
    let claim = Claim { name: Some(name(2)), heard, ..Claim::default() };
    let mut frames = custody.hand_over(claim, running, Instant::now()).into_iter();
    let Some(Frame::Claimed(claimed)) = frames.next() else { panic!("the answer comes first") };
    let task = |frame| if let Frame::Output(output) = frame { Some(output.task) } else { None };
    (claimed, frames.filter_map(task).collect())
}

#[test]
fn a_handover_says_whose_start_was_heard_and_leaves_out_attempts_that_were_killed() {
    let serials = &mut Serials::new(0);
    let mut custody = admit(Policy::default(), Instant::now());
    for (task, first) in [(1, true), (2, true), (1, false), (2, false), (3, true)] {
        custody.send_output(&mut Output { task, first, ..Output::default() }, serials);
    }
    let outcomes = vec![Outcome::failed(2, Cause::Killed, String::new())];
    custody.send_results(&mut Results { outcomes, ..Results::default() }, serials);
    let (claimed, output) = claim(&mut custody, vec![1, 2, 3], 2);
    assert_eq!((claimed.begun, output), (vec![1], vec![1, 3]));
}

#[test]
fn what_a_broker_has_passed_on_is_kept_for_the_next_until_the_client_is_known_to_have_it() {
    for (host, replayed) in [("", vec![1, 2]), ("host", vec![])] {
        let (now, serials) = (Instant::now(), &mut Serials::new(0));
        let mut custody = admit(Policy::default(), now);
        for task in [1, 2] {
            custody.send_output(&mut Output { task, first: true, ..Output::default() }, serials);
        }
        let again = Claim { name: Some(name(1)), heard: 2, ..Claim::default() };
        assert_eq!(custody.hand_over(again, vec![1, 2], now).len(), 1);
        custody.acknowledge(&Receipt { serial: 3, host: host.into(), ..Receipt::default() });
        assert_eq!(claim(&mut custody, vec![1, 2], 0).1, replayed);
    }
}
