//! Tasks that name blobs.

use jinni_proto::v1::{Handle, Handles, Shortage};

use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// It takes 80 ms to cross a gigabit link.
fn block(number: u64) -> BlobId {
    BlobId { size: 10_000_000, ..BlobId::of(&number.to_le_bytes()) }
}

/// Each task's id is the number of its block.
fn submit(rig: &mut Rig, blocks: impl IntoIterator<Item = u64>) {
    let task = |id| {
        let handles = vec![Handle { blob: Some(block(id).to_wire()), holder: None }];
        Task { id, handles: Some(Handles { handles }.into()), ..Task::default() }
    };
    let tasks = blocks.into_iter().map(task).collect();
    rig.client_says(to_broker::Frame::Tasks(Tasks { lane: 1, tasks, doubted: false })).unwrap();
}

fn two_hosts() -> (Rig, ServiceId, ServiceId) {
    let mut rig = Rig::new();
    let (fast, slow) = (rig.host("fast", 1, &[("speed", 9000.into())]), rig.host("slow", 1, &[]));
    rig.open(1, "");
    (rig, fast, slow)
}

#[test]
fn each_host_takes_the_tasks_whose_blobs_it_has_and_then_those_that_nobody_has() {
    let (mut rig, fast, slow) = two_hosts();
    for (host, number) in [(slow, 0), (slow, 1), (fast, 3)] {
        rig.gains(host, block(number));
    }
    submit(&mut rig, 0..4);
    assert_eq!((rig.holds(fast), rig.holds(slow)), (vec![3], vec![0]));
    rig.answer(fast, SECOND, None);
    assert_eq!(rig.holds(fast), [2]);
}

#[test]
fn on_a_large_idle_grid_a_task_finds_the_slowest_host_if_that_has_its_blob() {
    let mut rig = Rig::new();
    (0..500).for_each(|_| _ = rig.host("fast", 1, &[("speed", 9000.into())]));
    let slow = rig.host("slow", 1, &[]);
    (0..2).for_each(|number| rig.gains(slow, block(number)));
    rig.open(1, "");
    submit(&mut rig, 0..3);
    let held = |rig: &Rig| BTreeSet::from_iter(rig.held.values().flatten().map(|it| it.1));
    assert_eq!((rig.holds(slow), held(&rig)), (vec![0], [0, 2].into()));
    rig.wait(SECOND);
    assert_eq!(held(&rig), [0, 1, 2].into());
}

#[test]
fn data_moves_only_once_a_host_has_idled_for_longer_than_that_takes() {
    let (mut rig, fast, slow) = two_hosts();
    (0..3).for_each(|number| rig.gains(slow, block(number)));
    submit(&mut rig, 0..3);
    rig.wait(250 * MILLISECOND);
    assert!(rig.holds(fast).is_empty());
    rig.wait(30 * MILLISECOND);
    assert_eq!(rig.holds(fast), [1]);
    rig.answer(fast, SECOND, None);
    assert_eq!(rig.holds(fast), [2]);
}

#[test]
fn a_task_that_waits_for_its_blob_moves_to_an_idle_host_that_has_it() {
    let (mut rig, fast, slow) = two_hosts();
    submit(&mut rig, [0]);
    assert_eq!(rig.holds(fast), [0]);
    rig.gains(slow, block(0));
    rig.wait(150 * MILLISECOND);
    rig.obey_recalls();
    assert_eq!((rig.holds(fast), rig.holds(slow)), (vec![], vec![0]));
}

#[test]
fn a_task_fails_for_want_of_room_only_when_every_host_has_refused_it() {
    let (mut rig, fast, slow) = two_hosts();
    rig.submit(1, 1);
    rig.answer(fast, Duration::ZERO, Some(Cause::NoRoom));
    assert_eq!((rig.holds(slow), rig.answers.len()), (vec![0], 0));
    rig.answer(slow, Duration::ZERO, Some(Cause::NoRoom));
    assert_eq!(rig.answers[0].failure.as_ref().unwrap().cause(), Cause::NoRoom);
}

#[test]
fn a_lost_blob_fails_only_the_tasks_that_no_host_has_it_for() {
    let (mut rig, fast, slow) = two_hosts();
    let lose = |rig: &mut Rig, host: ServiceId, number| {
        let (host, blob) = (host.to_wire(), Some(block(number).to_wire()));
        let shortage = Shortage { lane: 1, host, blob, reason: "it is gone".into() };
        rig.client_says(to_broker::Frame::Shortage(shortage)).unwrap();
    };
    submit(&mut rig, [0]);
    submit(&mut rig, [1]);
    rig.gains(slow, block(0));
    lose(&mut rig, fast, 0);
    assert_eq!((rig.holds(fast), rig.answers.len()), (vec![], 0));
    lose(&mut rig, slow, 1);
    assert_eq!(rig.answers[0].failure.as_ref().unwrap().message, "it is gone");
    assert_eq!((rig.answers[0].id, rig.holds(slow)), (1, vec![0]));
}

#[test]
fn short_rounds_add_up_to_a_reason_to_move_data() {
    let (mut rig, fast, slow) = two_hosts();
    (0..2).for_each(|number| rig.gains(slow, block(number)));
    for _ in 0..3 {
        submit(&mut rig, 0..2);
        assert!(rig.holds(fast).is_empty());
        for _ in 0..2 {
            rig.wait(45 * MILLISECOND);
            rig.answer(slow, 45 * MILLISECOND, None);
        }
    }
    submit(&mut rig, 0..2);
    assert_eq!(rig.holds(fast), [1]);
}

#[test]
fn rounds_that_each_bring_new_parameters_move_no_block() {
    let (mut rig, fast, slow) = two_hosts();
    for (host, number) in [(slow, 0), (slow, 1), (slow, 2), (fast, 3)] {
        rig.gains(host, block(number));
    }
    for round in 0..4 {
        let handle = |number| Handle { blob: Some(block(number).to_wire()), holder: None };
        let task = |id| {
            let handles = Handles { handles: vec![handle(id), handle(100 + round)] };
            Task { id, handles: Some(handles.into()), ..Task::default() }
        };
        let tasks = Tasks { lane: 1, tasks: (0..4).map(task).collect(), doubted: false };
        rig.client_says(to_broker::Frame::Tasks(tasks)).unwrap();
        assert_eq!(rig.holds(fast), [3], "in round {round}");
        for host in [fast, slow, slow, slow] {
            rig.answer(host, 30 * MILLISECOND, None);
            rig.wait(30 * MILLISECOND);
        }
        rig.wait(SECOND);
    }
}
