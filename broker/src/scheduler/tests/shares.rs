//! Several jobs at once, and hosts that fail tasks.

use jinni_proto::v1::job_summary::State;

use super::*;

/// Starts another job, which the rig speaks for from now on.
pub(super) fn another_job(rig: &mut Rig, user: UserId) {
    rig.job = JobKey::unique();
    let start = Start { job: JobId::random().to_wire(), name: "other".into(), ..Start::default() };
    rig.scheduler
        .on_job_started(rig.job, Caller { user, is_guest: false }, start, rig.now)
        .unwrap();
}

fn commands() -> Policy {
    Policy { command: true, ..Policy::default() }
}

/// Lets a host turn over its tasks, and counts those that it then has of each thousand ids.
fn settled_shares<const JOBS: usize>(rig: &mut Rig, host: ServiceId) -> [usize; JOBS] {
    (0..40).for_each(|_| rig.answer(host, SECOND, None));
    std::array::from_fn(|job| rig.holds(host).iter().filter(|id| **id / 1000 == job as u64).count())
}

#[test]
fn users_share_alike_however_many_jobs_and_lanes_they_have() {
    let mut rig = Rig::new();
    let host = rig.host("host", 8, &[]);
    for lane in 0..10 {
        rig.open(lane, "");
        rig.submit(lane, 100);
    }
    for user in [rig.user, UserId::random()] {
        another_job(&mut rig, user);
        rig.open(0, "");
        rig.submit(0, 1000);
    }
    assert_eq!(settled_shares(&mut rig, host), [2, 2, 4]);
}

#[test]
fn a_host_that_joins_is_shared_from_its_first_tasks() {
    let mut rig = Rig::new();
    let (first, second) = (rig.user, UserId::random());
    for user in [first, first, second] {
        another_job(&mut rig, user);
        rig.open_with(0, commands());
        rig.submit(0, 1000);
    }
    let host = rig.host("host", 64, &[]);
    let mut shares = [0; 3];
    rig.holds(host).iter().for_each(|id| shares[*id as usize / 1000] += 1);
    assert!(
        shares.iter().zip([16, 16, 32]).all(|(it, fair)| u32::abs_diff(*it, fair) <= 1),
        "{shares:?}"
    );
}

#[test]
fn two_hundred_clients_take_turns_and_each_is_listed_once_all_have_ended() {
    let mut rig = Rig::new();
    let host = rig.host("host", 8, &[]);
    let mut jobs = vec![rig.job];
    for _ in 0..200 {
        another_job(&mut rig, UserId::random());
        rig.open(0, "");
        rig.submit(0, 10);
        jobs.push(rig.job);
    }
    (0..208).for_each(|_| rig.answer(host, SECOND, None));
    assert_eq!(BTreeSet::from_iter(rig.answers.iter().map(|it| it.id / 10)).len(), 200);

    jobs.into_iter().for_each(|job| rig.scheduler.on_job_ended(job, rig.now));
    assert_eq!(rig.scheduler.summaries(rig.now).len(), 201);
    rig.scheduler.schedule(rig.now + 60 * SECOND);
    assert_eq!(rig.scheduler.summaries(rig.now + 60 * SECOND).len(), 100);
}

#[test]
fn a_job_that_came_back_on_a_new_stream_ends_as_that_one_does() {
    let (mut scheduler, now) = (Scheduler::default(), Instant::now());
    let (caller, id) = (Caller { user: UserId::random(), is_guest: false }, JobId::random());
    for epoch in [1, 2] {
        let start = Start { job: id.to_wire(), epoch, name: "job".into(), ..<_>::default() };
        scheduler.on_job_started(JobKey(epoch), caller, start, now).unwrap();
    }
    for epoch in [2, 1] {
        scheduler.on_job_ended(JobKey(epoch), now);
        assert_eq!(scheduler.summaries(now)[0].state(), State::Ended);
    }
}

#[test]
fn a_job_is_not_stuck_behind_anothers_nested_tasks() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    rig.open_with(0, Policy { depth: 1, ..Policy::default() });
    rig.submit(0, 1000);
    let user = rig.user;
    another_job(&mut rig, user);
    rig.open(0, "");
    rig.submit(0, 1);
    rig.answer(host, SECOND, None);
    assert_eq!(rig.holds(host)[0], 1000);
}

#[test]
fn a_host_that_fails_what_others_complete_gets_only_a_few_probes_and_is_shown() {
    let mut rig = Rig::new();
    let (bad, good) = (rig.host("bad", 1, &[]), rig.host("good", 1, &[]));
    rig.open(0, "");
    rig.submit(0, 10_000);
    for _ in 0..60 {
        rig.answer(good, SECOND, None);
        while !rig.holds(bad).is_empty() {
            rig.answer(bad, SECOND, Some(Cause::Error));
            rig.obey_recalls();
        }
        rig.wait(SECOND);
    }
    let failed = rig.answers.iter().filter(|it| it.failure.is_some()).count();
    assert!((8..=14).contains(&failed), "{failed} tasks failed");
    assert!(
        matches!(&rig.notices[..], [notice] if notice.contains("in a row")),
        "{:?}",
        rig.notices
    );
    let id = JobId::from_wire(&rig.scheduler.summaries(rig.now)[0].id).unwrap();
    let hosts = rig.scheduler.detail(rig.user, id, rig.now).unwrap().hosts;
    let shown = hosts.iter().map(|it| (&*it.host, it.succeeded, it.set_aside.is_empty()));
    assert!(shown.eq([("bad", 0, false), ("good", 60, true)]), "{hosts:?}");

    rig.wait(60 * SECOND);
    rig.answer(bad, SECOND, None);
    rig.answer(bad, SECOND, Some(Cause::Error));
    assert_eq!(rig.holds(bad).len(), 1, "a host that is mended is trusted again");
}

#[test]
fn tasks_that_fail_everywhere_set_no_host_aside() {
    let mut rig = Rig::new();
    let hosts = [rig.host("a", 1, &[]), rig.host("b", 1, &[])];
    rig.open(0, "");
    rig.submit(0, 200);
    for host in hosts.into_iter().cycle().take(200) {
        rig.answer(host, SECOND, Some(Cause::Error));
    }
    assert_eq!((rig.answers.len(), rig.notices), (200, vec![]));
}

#[test]
fn a_task_that_a_host_is_unfit_for_goes_elsewhere_and_fails_only_when_all_are() {
    let mut rig = Rig::new();
    let (bare, other) = (rig.host("bare", 1, &[("speed", 9000.into())]), rig.host("other", 1, &[]));
    rig.open_with(0, commands());
    rig.submit(0, 1);
    rig.answer(bare, MICROSECOND, Some(Cause::Unfit));
    rig.obey_recalls();
    rig.submit(0, 1);
    assert_eq!((rig.holds(bare), rig.holds(other), rig.notices.len()), (vec![], vec![0], 1));
    rig.answer(other, SECOND, None);
    rig.answer(other, SECOND, Some(Cause::Unfit));
    rig.answer(bare, SECOND, Some(Cause::Unfit));
    assert!(rig.answers.iter().map(|it| it.failure.is_some()).eq([false, true]));
}

#[test]
fn a_task_that_is_tried_again_goes_to_another_host() {
    let mut rig = Rig::new();
    let (fast, slow) = (rig.host("fast", 1, &[("speed", 9000.into())]), rig.host("slow", 1, &[]));
    rig.client_says(to_broker::Frame::Open(OpenLane { retried: true, ..<_>::default() })).unwrap();
    rig.submit(0, 1);
    rig.answer(fast, SECOND, Some(Cause::Error));
    rig.next_task = 0;
    rig.submit(0, 1);
    assert_eq!(rig.holds(slow), [0]);
}

#[test]
fn a_lane_keeps_to_its_limit_for_each_host_or_takes_each_host_whole() {
    let limited = Policy { per_host: 2, ..commands() };
    for (policy, expected) in
        [(limited, [2, 2]), (Policy { whole_host: true, ..commands() }, [1, 1])]
    {
        let mut rig = Rig::new();
        let hosts = [rig.host("small", 3, &[]), rig.host("large", 8, &[])];
        rig.open_with(0, policy);
        rig.submit(0, 100);
        hosts.into_iter().for_each(|host| rig.answer(host, SECOND, None));
        assert_eq!(hosts.map(|host| rig.holds(host).len()), expected);
    }
}

#[test]
fn very_short_tasks_are_not_spread_thinly_over_a_large_grid_and_long_ones_use_all_of_it() {
    for (took, expected) in [(MICROSECOND, 1..=8), (SECOND, 200..=200)] {
        let mut rig = Rig::new();
        let hosts: Vec<_> = (0..200).map(|_| rig.host("host", 1, &[])).collect();
        rig.open(0, "");
        rig.submit(0, 200);
        hosts.iter().for_each(|host| rig.answer(*host, took, None));
        rig.submit(0, 1000);
        let used = hosts.iter().filter(|host| !rig.holds(**host).is_empty()).count();
        assert!(expected.contains(&used), "{used} hosts");
    }
}

#[test]
fn a_host_that_is_left_out_finishes_what_it_runs() {
    let mut rig = Rig::new();
    let host = rig.host("host", 2, &[]);
    rig.open_with(0, Policy { at_most_once: true, ..Policy::default() });
    rig.submit(0, 3);
    let (lane, id) = rig.held.get_mut(&host).unwrap().remove(1);
    rig.host_says(
        host,
        from_host::Frame::Refusal(Refusal { lane, reason: "no fork".into(), kept: true }),
    );
    rig.host_says(
        host,
        from_host::Frame::Returned(Returned { lane, ids: vec![id], recalled: true }),
    );
    rig.answer(host, SECOND, None);
    assert_eq!((rig.holds(host), &rig.answers[..]), (vec![], &[Outcome::default()][..]));
    rig.wait(31 * SECOND);
    assert_eq!(rig.holds(host), [1, 2]);
}

#[test]
fn a_job_that_is_cancelled_while_its_client_is_silent_stops_and_cannot_come_back() {
    let mut rig = Rig::new();
    let host = rig.host("host", 1, &[]);
    let caller = Caller { user: rig.user, is_guest: false };
    let start =
        Start { job: JobId::random().to_wire(), epoch: 1, name: "job".into(), ..<_>::default() };
    rig.job = JobKey::unique();
    rig.scheduler.on_job_started(rig.job, caller, start.clone(), rig.now).unwrap();
    rig.open(0, "");
    rig.submit(0, 1);
    rig.now += 60 * SECOND;
    rig.scheduler.on_job_cancelled(rig.job, "enough");
    rig.scheduler.on_job_ended(rig.job, rig.now);
    let close = to_host::Frame::Close(CloseLane { lane: rig.held[&host][0].0, keep: false });
    assert!(rig.scheduler.drain_actions().eq([Action::ToHost(host, close)]));
    let again = Start { epoch: 2, ..start };
    let refusal =
        rig.scheduler.on_job_started(JobKey::unique(), caller, again, rig.now).unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (tonic::Code::Aborted, "enough"));
}
