//! Plain tasks.

use super::*;

#[test]
fn a_lone_task_goes_to_the_fastest_host_that_passes_the_filter() {
    let mut rig = Rig::new();
    let in_room = |speed: i32, room: &str| [("speed", speed.into()), ("room", room.into())];
    let hosts = [in_room(500, "lab"), in_room(900, "lab"), in_room(2000, "office")]
        .map(|attributes| rig.host("host", 4, &attributes));
    rig.open(0, "room == 'lab'");
    rig.submit(0, 1);
    assert_eq!(hosts.map(|host| rig.holds(host).len()), [0, 1, 0]);
}

#[test]
fn a_host_that_its_owner_is_using_counts_as_slower() {
    let mut rig = Rig::new();
    let busy = rig.host("busy", 1, &[("speed", 1500.into()), ("load", 1.0.into())]);
    let idle = rig.host("idle", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1);
    assert_eq!([rig.holds(busy).len(), rig.holds(idle).len()], [0, 1]);
}

#[test]
fn a_host_that_has_the_program_is_preferred() {
    let mut rig = Rig::new();
    let cold = rig.cold_host("cold", 1, &[("speed", 1500.into())]);
    let warm = rig.host("warm", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1);
    assert_eq!([rig.holds(cold).len(), rig.holds(warm).len()], [0, 1]);
}

#[test]
fn long_tasks_go_one_to_a_slot_and_short_ones_queue() {
    for (took, expected) in [(SECOND, 2), (100 * MICROSECOND, 400)] {
        let mut rig = Rig::new();
        let host = rig.host("host", 2, &[]);
        rig.open(0, "");
        rig.submit(0, 1000);
        assert_eq!(rig.holds(host), [0, 1]);
        rig.answer(host, took, None);
        assert_eq!(rig.holds(host).len(), expected);
    }
}

#[test]
fn a_distant_host_is_sent_enough_to_cover_the_round_trip() {
    for (millis, expected) in [(7, 18), (300, 2), (5000, 1)] {
        let mut rig = Rig::new();
        let host = rig.host("host", 1, &[]);
        rig.scheduler.on_host_timed(host, SECOND / 10);
        rig.open(0, "");
        rig.submit(0, 1000);
        rig.answer(host, Duration::from_millis(millis), None);
        assert_eq!(rig.holds(host).len(), expected, "for tasks of {millis} ms");
    }
}

#[test]
fn a_new_lane_is_not_stuck_behind_a_long_one() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1000);
    rig.open(1, "");
    rig.submit(1, 1);
    rig.answer(host, SECOND, None);
    rig.answer(host, SECOND, None);
    assert_eq!(rig.holds(host), [1000]);
}

#[test]
fn an_idle_host_is_given_tasks_that_wait_behind_a_slow_one() {
    let mut rig = Rig::new();
    let stuck = rig.host("stuck", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 10);
    rig.answer(stuck, MICROSECOND, None);
    assert_eq!(rig.holds(stuck).len(), 9);
    let idle = rig.host("idle", 1, &[]);
    rig.wait(SECOND);
    rig.obey_recalls();
    assert_eq!(rig.holds(stuck)[0], 1);
    assert_eq!(rig.holds(idle).len(), 1);
}

#[test]
fn a_task_does_not_wait_for_a_download_while_a_warm_host_idles() {
    let mut rig = Rig::new();
    let (warm, cold) = (rig.host("warm", 1, &[]), rig.cold_host("cold", 1, &[]));
    rig.open(0, "");
    rig.submit(0, 2);
    let waiting = rig.holds(cold);
    assert_eq!(waiting.len(), 1);
    rig.answer(warm, MICROSECOND, None);
    rig.wait(SECOND);
    rig.obey_recalls();
    assert_eq!([rig.holds(warm), rig.holds(cold)], [waiting, vec![]]);
}

#[test]
fn unplaceable_work_is_explained_once_blocks_nothing_and_starts_when_it_can() {
    let mut rig = Rig::new();
    let small = rig.host("small", 2, &[]);
    rig.open(0, "cores >= 8");
    rig.submit(0, 1);
    rig.open(1, "");
    rig.submit(1, 1);
    assert_eq!(rig.holds(small), [1]);
    rig.wait(2 * SECOND);
    assert_eq!(rig.notices, ["no host can take the tasks for `cores >= 8`\n  small: cores is 2"]);
    rig.wait(60 * SECOND);
    assert_eq!(rig.notices.len(), 1);
    let big = rig.host("big", 8, &[]);
    assert_eq!(rig.holds(big), [0]);
}

#[test]
fn a_lost_hosts_tasks_run_elsewhere_and_its_late_answers_count_for_nothing() {
    let mut rig = Rig::new();
    let lost = rig.host("lost", 2, &[]);
    rig.open(0, "");
    rig.submit(0, 2);
    let (lane, id) = rig.held[&lost][0];
    let other = rig.host("other", 2, &[]);
    rig.lose(lost);
    assert_eq!(rig.holds(other), [0, 1]);
    let outcomes = vec![Outcome { id, ..Outcome::default() }];
    rig.host_says(lost, from_host::Frame::Results(Results { lane, outcomes, ..<_>::default() }));
    assert_eq!(rig.answers, []);
}

#[test]
fn a_host_that_cannot_start_the_program_is_left_out_for_a_while() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1);
    let refusal = Refusal { lane: rig.held[&host][0].0, reason: "no libfoo".into(), kept: false };
    rig.held.insert(host, Vec::new());
    rig.host_says(host, from_host::Frame::Refusal(refusal));
    rig.wait(2 * SECOND);
    assert_eq!(rig.holds(host), []);
    assert_eq!(rig.notices, ["no libfoo", "no host can take the tasks\n  host: no libfoo"]);
    rig.wait(30 * SECOND);
    assert_eq!(rig.holds(host), [0]);
}

#[test]
fn a_killed_task_is_tried_three_times_and_a_crashed_one_once() {
    for (cause, attempts) in [(Cause::Killed, 3), (Cause::Crash, 1), (Cause::Panic, 1)] {
        let mut rig = Rig::new();
        let host = rig.host("host", 1, &[]);
        rig.open(0, "");
        rig.submit(0, 1);
        for _ in 0..attempts {
            assert_eq!(rig.answers, []);
            rig.answer(host, SECOND, Some(cause));
        }
        assert_eq!(rig.answers, [Outcome::failed(0, cause, String::new())]);
    }
}

#[test]
fn a_draining_host_gets_nothing_new() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 2);
    rig.host_says(host, from_host::Frame::Draining(Draining {}));
    rig.answer(host, SECOND, None);
    assert_eq!((rig.answers.len(), rig.holds(host)), (1, vec![]));
}

#[test]
fn closing_a_lane_or_ending_a_job_clears_the_hosts() {
    let mut rig = Rig::new();
    let host = rig.host("host", 2, &[]);
    for lane in 0..2 {
        rig.open(lane, "");
        rig.submit(lane, 1);
    }
    rig.client_says(to_broker::Frame::Close(CloseLane { lane: 0, keep: false })).unwrap();
    assert_eq!(rig.holds(host), [1]);
    rig.scheduler.on_job_ended(rig.job, rig.now);
    rig.wait(SECOND);
    assert_eq!((rig.holds(host), rig.scheduler.deadline()), (vec![], None));
}

#[test]
fn a_clients_bad_frames_are_refused_with_their_cause() {
    let mut rig = Rig::new();
    rig.open(0, "");
    let tasks = |lane, bytes| {
        let task = Task { body: vec![0; bytes].into(), ..Task::default() };
        to_broker::Frame::Tasks(Tasks { lane, tasks: vec![task], doubted: false })
    };
    let open = |lane, filter: &str| {
        to_broker::Frame::Open(OpenLane { lane, filter: filter.into(), ..<_>::default() })
    };
    for (frame, cause) in [
        (tasks(7, 0), "not open"),
        (tasks(0, limits::INLINE_BYTES + 1), "over the limit"),
        (open(0, ""), "open already"),
        (open(1, "cores >="), "filter"),
    ] {
        let refusal = rig.client_says(frame).unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal}");
    }
}

#[test]
fn every_task_is_answered_exactly_once_whatever_the_hosts_do() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new();
        rig.open(0, "");
        rig.open(1, "cores >= 2");
        for _ in 0..300 {
            let host = random.choice(rig.held.keys().copied());
            let busy = host.filter(|host| !rig.held[host].is_empty());
            match (random.u8(..12), host, busy) {
                (0, ..) => _ = rig.cold_host("host", random.u32(1..4), &[]),
                (1, Some(host), _) if random.bool() => rig.lose(host),
                (2, ..) => rig.submit(random.u64(..2), random.u64(..20)),
                (3, ..) => rig.wait(Duration::from_millis(random.u64(..100))),
                (4, ..) => rig.obey_recalls(),
                (5, _, Some(host)) => rig.answer(host, MICROSECOND, Some(Cause::Killed)),
                (_, _, Some(host)) => {
                    rig.answer(host, MICROSECOND * 10_u32.pow(random.u32(..6)), None)
                }
                _ => {}
            }
            let held: Vec<_> = rig.held.values().flatten().collect();
            assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "seed {seed}: held twice");
        }
        rig.host("last", 2, &[]);
        while let Some(host) = rig.held.keys().copied().find(|host| !rig.held[host].is_empty()) {
            rig.answer(host, MICROSECOND, None);
        }
        let mut answered: Vec<_> = rig.answers.iter().map(|outcome| outcome.id).collect();
        answered.sort_unstable();
        assert!(answered.into_iter().eq(0..rig.next_task), "seed {seed}");
        assert!(rig.scheduler.lanes.values().all(|lane| lane.held_bytes == 0), "seed {seed}");
    }
}

#[test]
fn a_task_that_waited_behind_unseen_work_moves_and_is_not_sent_back() {
    let mut rig = Rig::new();
    let fast = rig.host("fast", 1, &[("speed", 9000.into())]);
    let slow = rig.cold_host("slow", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1);
    assert_eq!(rig.holds(fast), [0]);
    for _ in 0..5 {
        rig.wait(SECOND);
        rig.obey_recalls();
        assert_eq!(rig.holds(slow), [0]);
    }
}
