use jinni_proto::{
    tenure::HOST_FENCE,
    v1::{Claimed, Heard, Reclaim},
};

use super::*;

/// The broker's number for the first lane.
const LANE: u64 = 1;

impl Rig {
    /// Its job can move between brokers, and has one lane.
    fn movable(policy: Policy) -> Self {
        let mut rig = Self::new();
        let start = Start { job: JobId::random().to_wire(), epoch: 2, ..<_>::default() };
        rig.job = JobKey::unique();
        let caller = Caller { user: rig.user, is_guest: false };
        rig.scheduler.on_job_started(rig.job, caller, start, rig.now).unwrap();
        rig.open_with(0, policy);
        rig
    }

    /// The client answers a ping of this moment.
    fn pong(&mut self) {
        self.client_says(to_broker::Frame::Pong(u64::MAX)).unwrap();
    }

    /// A host connects with tasks of the lane. Returns those that it may keep.
    fn finds(&mut self, claimed: Claimed) -> (ServiceId, Vec<u64>) {
        let host = self.host("finder", 4, &[]);
        self.held.insert(host, claimed.ids.iter().map(|id| (LANE, *id)).collect());
        self.host_says(
            host,
            from_host::Frame::Claimed(Claimed { lane: LANE, found: true, ..claimed }),
        );
        (host, self.holds(host))
    }
}

/// One command, whose host has just been lost.
fn lost_command() -> (Rig, ServiceId) {
    let mut rig = Rig::movable(Policy { command: true, ..Policy::default() });
    let host = rig.host("lost", 1, &[]);
    rig.submit(0, 1);
    rig.lose(host);
    (rig, host)
}

#[test]
fn a_command_runs_again_only_if_its_client_was_still_here_when_it_was_known_to_have_ended() {
    for is_dead in [false, true] {
        let (mut rig, lost) = lost_command();
        let (other, _) = rig.finds(Claimed::default());
        rig.wait(if is_dead { SECOND } else { HOST_FENCE - SECOND });
        rig.pong();
        rig.wait(SECOND / 2);
        if is_dead {
            rig.scheduler.on_host_dead(lost, rig.now);
        }
        rig.wait(SECOND);
        assert!(rig.holds(other).is_empty());
        rig.pong();
        assert_eq!(rig.holds(other), [0]);
    }
}

#[test]
fn a_review_while_a_dead_hosts_commands_are_dying_does_not_put_off_their_rerun() {
    for millis in 1..120 {
        let (mut rig, lost) = lost_command();
        let millisecond = SECOND / 1000;
        rig.wait(millis * millisecond);
        rig.scheduler.on_host_dead(lost, rig.now);
        rig.wait(24 * millisecond);
        assert!(rig.scheduler.deadline().unwrap() <= rig.now + millisecond, "{millis}");
    }
}

#[test]
fn a_command_that_may_be_running_on_one_host_is_not_adopted_from_another() {
    let (mut rig, _) = lost_command();
    assert!(rig.finds(Claimed { ids: vec![0], ..<_>::default() }).1.is_empty());
}

#[test]
fn a_listened_task_is_adopted_only_if_its_listener_can_hear_it_whole() {
    let mut rig = Rig::movable(Policy { listened: true, ..Policy::default() });
    let [host, other] = ["host", "other"].map(|name| rig.host(name, 4, &[]));
    let tasks = (0..3).map(|id| Task { id, ..Task::default() }).collect();
    rig.client_says(to_broker::Frame::Tasks(Tasks { lane: 0, tasks, doubted: true })).unwrap();
    let heard = [(host, vec![0]), (other, vec![1, 2])].map(|(host, followed)| Heard {
        host: host.to_wire(),
        serial: 1,
        followed,
    });
    let reclaim = Reclaim { heard: heard.into(), ..Reclaim::default() };
    rig.client_says(to_broker::Frame::Reclaim(reclaim)).unwrap();

    let claimed =
        Claimed { lane: LANE, ids: vec![0, 1, 2], found: true, partial: false, begun: vec![0, 1] };
    rig.scheduler.on_host_frame(host, from_host::Frame::Claimed(claimed), rig.now);
    let actions: Vec<_> = rig.scheduler.drain_actions().collect();
    let [
        Action::ToClient(_, from_broker::Frame::Requeued(requeued)),
        Action::ToHost(_, to_host::Frame::Cancel(cancel)),
        Action::ToHost(_, to_host::Frame::Recall(_)),
    ] = &actions[..]
    else {
        panic!("{actions:?}")
    };
    assert_eq!((&requeued.ids, &cancel.ids), (&vec![2], &vec![1]));
}

#[test]
fn a_task_goes_back_to_the_host_that_is_cancelling_it_only_when_that_is_done() {
    let mut rig = Rig::movable(Policy { listened: true, ..Policy::default() });
    let lost = rig.host("lost", 1, &[]);
    rig.submit(0, 1);
    rig.lose(lost);
    let (host, kept) = rig.finds(Claimed { ids: vec![0], begun: vec![0], ..<_>::default() });
    assert!(kept.is_empty());
    rig.obey_recalls();
    assert_eq!(rig.holds(host), [0]);
}
