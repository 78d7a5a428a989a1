//! Tasks with options, and tasks that wait for others.

use jinni_proto::{
    amount,
    v1::{Cancel, Reservation},
};

use super::{shares::another_job, *};

fn gpus(count: f64) -> Policy {
    Policy { resources: [("gpus".into(), amount(count))].into(), ..Policy::default() }
}

#[test]
fn a_wide_task_goes_where_it_fits_now_and_else_joins_a_line() {
    let mut rig = Rig::new();
    let fast = rig.host("fast", 4, &[("speed", 9000.into())]);
    rig.open(0, "");
    rig.submit(0, 1);
    let slow = rig.host("slow", 4, &[]);
    rig.open_with(1, Policy { cores: 4, ..Policy::default() });
    rig.submit(1, 3);
    assert_eq!([rig.holds(fast).len(), rig.holds(slow).len()], [2, 1]);
    rig.submit(0, 10);
    assert_eq!(rig.holds(fast).len(), 2);
}

#[test]
fn a_host_gets_no_more_tasks_than_it_has_resources_for() {
    let mut rig = Rig::new();
    let (plain, rich) = (rig.host("plain", 8, &[]), rig.host("rich", 8, &[("gpus", 2.into())]));
    rig.open_with(0, gpus(1.0));
    rig.submit(0, 10);
    assert_eq!([rig.holds(plain), rig.holds(rich)], [vec![], vec![0, 1]]);
    rig.answer(rich, SECOND, None);
    assert_eq!(rig.holds(rich), [1, 2]);
}

#[test]
fn a_task_that_waits_for_a_resource_keeps_it_from_narrower_ones_and_blocks_no_others() {
    let mut rig = Rig::new();
    let host = rig.host("host", 3, &[("gpus", 2.into())]);
    rig.open_with(0, gpus(1.0));
    rig.submit(0, 10);
    rig.open_with(1, gpus(2.0));
    rig.submit(1, 1);
    rig.open(2, "");
    rig.submit(2, 1);
    assert_eq!(rig.holds(host), [0, 1, 11]);
    for _ in 0..4 {
        rig.answer(host, SECOND, None);
    }
    assert_eq!(rig.holds(host), [10]);
}

#[test]
fn a_higher_priority_does_not_wait_for_room_behind_a_lower() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 10);
    rig.open_with(1, Policy { priority: 1, ..Policy::default() });
    rig.submit(1, 2);
    assert_eq!(rig.holds(host), [0, 10]);
}

#[test]
fn a_waiting_parents_slot_goes_to_the_deepest_task() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 10);
    rig.open_with(1, Policy { depth: 1, ..Policy::default() });
    rig.submit(1, 2);
    rig.suspend(host);
    assert_eq!(rig.holds(host), [0, 10]);
    rig.held.get_mut(&host).unwrap().rotate_left(1);
    rig.answer(host, SECOND, None);
    assert_eq!(rig.holds(host), [0, 11]);
}

#[test]
fn an_at_most_once_task_on_a_lost_host_fails_and_a_queued_one_does_not() {
    let mut rig = Rig::new();
    let lost = rig.host("lost", 1, &[]);
    rig.open_with(0, Policy { at_most_once: true, ..Policy::default() });
    rig.submit(0, 2);
    rig.lose(lost);
    let other = rig.host("other", 2, &[]);
    assert_eq!(
        rig.answers,
        [Outcome::failed(0, Cause::OutcomeUnknown, "the host was lost".into()).on("lost")]
    );
    assert_eq!(rig.holds(other), [1]);
}

#[test]
fn cancelled_tasks_leave_both_hosts_and_the_queue() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 3);
    rig.client_says(to_broker::Frame::Cancel(Cancel { lane: 0, ids: vec![0, 1, 99] })).unwrap();
    assert_eq!(rig.holds(host), [2]);
    rig.answer(host, SECOND, None);
    assert!(rig.scheduler.lanes.values().all(|lane| lane.held_bytes == 0));
}

#[test]
fn an_offer_is_taken_up_only_when_a_slot_is_idle() {
    let mut rig = Rig::new();
    rig.host("busy", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1);
    rig.client_says(to_broker::Frame::Offer(true)).unwrap();
    assert_eq!(rig.grants, []);
    rig.host("idle", 3, &[]);
    rig.wait(SECOND);
    assert_eq!(rig.grants, [3]);
}

#[test]
fn a_result_that_crossed_its_cancellation_returns_its_credit_and_is_forgotten() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open(0, "");
    rig.submit(0, 1);
    let (lane, id) = rig.held[&host][0];
    rig.client_says(to_broker::Frame::Cancel(Cancel { lane: 0, ids: vec![id] })).unwrap();
    let outcomes =
        vec![Outcome { id, large_value: Some(program().to_wire().into()), ..<_>::default() }];
    rig.host_says(
        host,
        from_host::Frame::Results(Results { lane, outcomes, serial: 500, ..<_>::default() }),
    );
    assert_eq!((rig.answers, rig.receipts), (vec![], vec![(500, vec![id])]));
}

/// Two parents wait on a host with a GPU each, and lane 1 is open for their children.
fn waiting_parents(gpus_in_all: i32) -> (Rig, ServiceId) {
    let mut rig = Rig::new();
    let host = rig.host("host", 4, &[("gpus", gpus_in_all.into())]);
    rig.open_with(0, gpus(1.0));
    rig.submit(0, 2);
    for _ in 0..2 {
        rig.suspend(host);
        rig.held.get_mut(&host).unwrap().rotate_left(1);
    }
    rig.open_with(1, below_a_gpu(host, gpus(1.0)));
    (rig, host)
}

fn below_a_gpu(host: ServiceId, policy: Policy) -> Policy {
    let ancestors = vec![Reservation { host: host.to_wire(), resources: gpus(1.0).resources }];
    Policy { depth: 1, ancestors, ..policy }
}

#[test]
fn a_child_does_not_yield_to_a_task_that_waits_for_its_parents_resource() {
    let (mut rig, host) = waiting_parents(3);
    rig.open_with(2, Policy { priority: 1, ..gpus(3.0) });
    rig.submit(2, 1);
    rig.submit(1, 1);
    assert_eq!(rig.holds(host), [0, 1, 3]);
}

#[test]
fn children_that_waiting_parents_crowd_out_say_so() {
    let (mut rig, _) = waiting_parents(2);
    rig.submit(1, 1);
    rig.wait(5 * SECOND);
    assert!(matches!(&rig.notices[..], [notice] if notice.starts_with("parents that wait")));
}

/// Starts the job of another parent's children, with one child.
fn another_family(rig: &mut Rig, policy: Policy) {
    another_job(rig, rig.user);
    rig.open_with(1, policy);
    rig.submit(1, 1);
}

fn verdicts(rig: &Rig) -> usize {
    rig.notices.iter().filter(|notice| notice.starts_with("the gpus that the task needs")).count()
}

#[test]
fn when_every_parent_is_crowded_out_one_lane_of_children_fails() {
    let (mut rig, host) = waiting_parents(2);
    rig.submit(1, 1);
    another_family(&mut rig, below_a_gpu(host, gpus(1.0)));
    for _ in 0..50 {
        if verdicts(&rig) == 0 {
            rig.wait(SECOND / 10);
        }
    }
    assert_eq!(verdicts(&rig), 1);
    rig.client_says(to_broker::Frame::Close(CloseLane { lane: 1, keep: false })).unwrap();
    rig.wait(60 * SECOND);
    assert_eq!(verdicts(&rig), 1);
    rig.answer(host, SECOND, None);
    assert_eq!(rig.holds(host), [1, 2]);
}

#[test]
fn no_child_fails_while_a_parent_may_yet_end() {
    // One parent has two lanes of children, and the other waits for something else.
    let (mut rig, host) = waiting_parents(2);
    rig.submit(1, 1);
    rig.open_with(2, below_a_gpu(host, gpus(0.5)));
    rig.submit(2, 1);
    rig.wait(60 * SECOND);
    // Both crowded families may descend from one parent, since a third is running.
    another_family(&mut rig, below_a_gpu(host, Policy::default()));
    another_family(&mut rig, below_a_gpu(host, gpus(1.0)));
    rig.wait(60 * SECOND);
    assert_eq!((rig.holds(host), verdicts(&rig)), (vec![0, 1, 4], 0));
}

#[test]
fn a_parent_between_two_of_its_children_is_not_taken_for_stuck() {
    let (mut rig, host) = waiting_parents(2);
    rig.submit(1, 1);
    another_family(&mut rig, below_a_gpu(host, gpus(1.0)));
    another_family(&mut rig, below_a_gpu(host, Policy::default()));
    for _ in 0..10 {
        rig.wait(SECOND);
        rig.held.get_mut(&host).unwrap().rotate_right(1);
        rig.answer(host, SECOND, None);
        rig.wait(SECOND / 2);
        rig.submit(1, 1);
    }
    assert_eq!((rig.holds(host).len(), verdicts(&rig)), (3, 0));
}
