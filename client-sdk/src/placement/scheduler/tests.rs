//! The scheduler's decisions, one at a time, and its promises under random events.

use super::*;
use crate::placement::{
    Order, Weights,
    division::{divide, performance_values},
};

fn host(speed: f64, bandwidth_mbit: f64) -> Profile {
    Profile { name: format!("s{speed}"), slots: 1, speed, bandwidth_mbit }
}

fn on(host: usize, task: usize) -> Assignment {
    Assignment { task, host: HostId(host) }
}

fn at(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn with_hosts(mut scheduler: Scheduler, hosts: &[Profile]) -> Scheduler {
    hosts.iter().for_each(|host| _ = scheduler.on_host_joined(host.clone()));
    scheduler
}

/// Plans until there is nothing to do, with tasks of this size.
fn settle(scheduler: &mut Scheduler, bytes: usize, now: Duration) -> Vec<Action> {
    let mut all = Vec::new();
    while let actions @ [_, ..] = &scheduler.plan(now)[..] {
        for action in actions {
            if let Action::Send(sent) = action {
                scheduler.on_sent(*sent, bytes, now);
            }
        }
        all.extend(actions);
    }
    all
}

/// The host of each task that is sent while none finishes.
fn destinations(scheduler: &mut Scheduler, bytes: usize) -> Vec<usize> {
    let (mut hosts, mut now) = (Vec::new(), Some(Duration::ZERO));
    while let Some(time) = now {
        for action in settle(scheduler, bytes, time) {
            let Action::Send(sent) = action else { panic!("{action:?}") };
            hosts.push(sent.host.0);
        }
        now = scheduler.deadline();
    }
    hosts
}

#[test]
fn the_worked_example_of_the_paper() {
    assert_eq!(divide(6, &[1.0 / 3.0, 1.0 / 2.0, 1.0 / 6.0]), [2, 3, 1]);

    // These speeds, with bandwidths in the ratio 3:1:2, give those values under the paper's weights.
    let hosts = [host(22.0, 30.0), host(61.0, 10.0), host(7.0, 20.0)];
    let values = performance_values(&hosts, Weights::default());
    for (value, expected) in values.iter().zip([1.0 / 3.0, 1.0 / 2.0, 1.0 / 6.0]) {
        assert!((value / (1.5 + 0.8) - expected).abs() < 1e-12, "{values:?}");
    }
    let sent = |order| {
        let placement = Placement { order, ..Policy::Pdds.into() };
        destinations(&mut with_hosts(Scheduler::new(6, placement), &hosts), 1 << 20)
    };
    assert_eq!(sent(Order::Widest), [0, 0, 2, 1, 1, 1]);
    assert_eq!(sent(Order::Narrowest), [1, 1, 1, 2, 0, 0]);
}

#[test]
fn baselines_and_weights_change_the_shares() {
    let hosts = [host(1.0, 300.0), Profile { slots: 3, ..host(1.0, 100.0) }];
    let first_share = |placement| {
        let sent = destinations(&mut with_hosts(Scheduler::new(40, placement), &hosts), 1000);
        sent.iter().filter(|host| **host == 0).count()
    };
    assert_eq!(first_share(Policy::Equal.into()), 20);
    assert_eq!(first_share(Policy::Cpu.into()), 10);
    assert_eq!(first_share(Policy::Pdds.into()), 17);
    let weights = Weights::new(0.0, 1.0).unwrap();
    assert_eq!(first_share(Placement { weights, ..Policy::Pdds.into() }), 30);
}

#[test]
fn a_random_order_depends_on_its_seed_alone() {
    let hosts = vec![host(1.0, 10.0); 8];
    let order = |seed| sending_order(&hosts, Order::Random, seed);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn bulky_tasks_are_made_only_as_memory_allows() {
    for policy in Policy::ALL {
        let hosts = [host(1.0, 1e6), host(1.0, 1e6)];
        let mut scheduler = with_hosts(Scheduler::new(usize::MAX / 2, policy.into()), &hosts);
        let sent = destinations(&mut scheduler, 100 << 20);
        assert_eq!(sent.len(), 4, "{policy}");
    }
}

#[test]
fn a_host_that_would_only_slow_the_job_is_left_out() {
    let hosts = [host(1000.0, 1000.0), host(10.0, 1000.0), host(1000.0, 0.1)];
    let mut scheduler = with_hosts(Scheduler::new(10, Placement::default()), &hosts);
    let sent = settle(&mut scheduler, 100_000, at(0.0));
    assert_eq!(sent, [0, 1, 2].map(|task| Action::Send(on(0, task))));
    assert!(scheduler.report().to_string().ends_with("0.0%  left out"));
}

#[test]
fn a_link_that_proves_wider_than_measured_is_sent_to_sooner() {
    let mut scheduler = with_hosts(Scheduler::new(9, Placement::default()), &[host(1.0, 8.0)]);
    assert_eq!(settle(&mut scheduler, 1_000_000, at(0.0)), [Action::Send(on(0, 0))]);
    assert!(scheduler.deadline() > Some(at(0.9)));
    scheduler.on_started(on(0, 0), at(0.25));
    assert_eq!(settle(&mut scheduler, 1_000_000, at(0.25)), [Action::Send(on(0, 1))]);
}

#[test]
fn more_tasks_travel_at_once_only_if_the_senders_link_has_shown_room() {
    // Each task takes a second alone on a link, so the first two take one or two seconds.
    for (took, next) in [(2.0, 2), (1.0, 3)] {
        let hosts = vec![host(1.0, 8.0); 8];
        let mut scheduler = with_hosts(Scheduler::new(20, Placement::default()), &hosts);
        let first = [on(0, 0), on(1, 1)];
        assert_eq!(settle(&mut scheduler, 1_000_000, at(0.0)), first.map(Action::Send));
        first.into_iter().for_each(|task| scheduler.on_delivered(task, at(took)));
        assert_eq!(settle(&mut scheduler, 1_000_000, at(took)).len(), next, "{took}");
    }
}

#[test]
fn a_task_of_unknown_length_does_not_queue_while_a_slightly_slower_slot_idles() {
    let hosts = [host(1400.0, 1000.0), Profile { slots: 8, ..host(1000.0, 100.0) }];
    let mut scheduler = with_hosts(Scheduler::new(2, Placement::default()), &hosts);
    let sent = settle(&mut scheduler, 1_000_000, at(0.0));
    assert_eq!(sent, [Action::Send(on(0, 0)), Action::Send(on(0, 1))]);
    scheduler.on_started(on(0, 0), at(0.01));
    let moved = settle(&mut scheduler, 1_000_000, at(0.1));
    assert_eq!(moved, [Action::Cancel(on(0, 1)), Action::Send(on(1, 1))]);
}

/// Two equal hosts have two tasks each. The first does its own in a second each; the second has
/// started one, and says no more.
fn with_straggler(scheduler: Scheduler) -> Scheduler {
    let mut scheduler = with_hosts(scheduler, &[host(1.0, 1000.0), host(1.0, 1000.0)]);
    let held = settle(&mut scheduler, 10, at(0.0)).into_iter().map(|action| match action {
        Action::Send(sent) => sent,
        Action::Cancel(_) => panic!("{action:?}"),
    });
    let (quick, slow): (Vec<_>, Vec<_>) = held.partition(|sent| sent.host.0 == 0);
    scheduler.on_started(slow[0], at(0.0));
    for (sent, second) in quick.into_iter().zip([0.0, 1.0]) {
        scheduler.on_started(sent, at(second));
        assert!(scheduler.on_finished(sent, Some(10), at(second + 1.0)));
    }
    scheduler
}

#[test]
fn an_idle_host_takes_unstarted_work_and_then_reruns_the_straggler() {
    let mut scheduler = with_straggler(Scheduler::new(4, Placement::default()));
    let actions = settle(&mut scheduler, 10, at(2.5));
    let [Action::Cancel(waiting), Action::Send(moved), Action::Send(copy)] = actions[..] else {
        panic!("{actions:?}");
    };
    assert_eq!((waiting.host, moved), (HostId(1), on(0, waiting.task)));
    assert!(!scheduler.on_finished(waiting, Some(10), at(2.6)));
    assert!(scheduler.on_finished(moved, Some(10), at(3.5)));
    assert!(scheduler.on_finished(copy, Some(10), at(4.5)));
    assert_eq!(settle(&mut scheduler, 10, at(4.5)), [Action::Cancel(on(1, copy.task))]);
    assert!(!scheduler.on_finished(on(1, copy.task), Some(10), at(4.6)));
    let report = scheduler.report();
    assert_eq!((report.moved, report.rerun, report.elapsed), (1, 1, at(4.5)));
}

#[test]
fn a_task_whose_result_never_comes_is_rerun() {
    let mut scheduler = with_straggler(Scheduler::new(2, Placement::default()));
    scheduler.on_computed(on(1, 1), at(1.0));
    assert_eq!(settle(&mut scheduler, 10, at(1.0)), []);
    assert_eq!(settle(&mut scheduler, 10, at(5.0)), [Action::Send(on(0, 1))]);
}

#[test]
fn a_rerun_that_fails_leaves_the_answer_to_the_original() {
    for outcome in [Some(10), None] {
        let mut scheduler = with_straggler(Scheduler::new(4, Placement::default()));
        let actions = settle(&mut scheduler, 10, at(2.5));
        let [_, Action::Send(moved), Action::Send(copy)] = actions[..] else {
            panic!("{actions:?}");
        };
        assert!(scheduler.on_finished(moved, Some(10), at(3.5)));
        assert!(!scheduler.on_finished(copy, None, at(3.6)));
        assert_eq!(settle(&mut scheduler, 10, at(50.0)), []);
        assert!(scheduler.on_finished(on(1, copy.task), outcome, at(60.0)));
        assert_eq!(scheduler.unfinished(), 0);
    }
}

#[test]
fn a_straggler_that_runs_at_most_once_is_waited_for() {
    let mut scheduler = with_straggler(Scheduler::new(2, Placement::default()).at_most_once());
    assert_eq!(settle(&mut scheduler, 10, at(100.0)), []);
}

/// Hosts come and go, and tasks start, finish, fail and come back, in any order.
#[test]
fn every_task_is_answered_once_whatever_happens() {
    for seed in 0..400_u64 {
        let mut draws = 0_u64;
        let mut below = |limit: usize| {
            draws += 1;
            let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new();
            hasher.hash_one((seed, draws)) as usize % limit
        };
        let (count, is_single) = (below(60), below(3) == 0);
        let scheduler = Scheduler::new(count, Policy::ALL[below(6) % 4].into());
        let mut scheduler = if is_single { scheduler.at_most_once() } else { scheduler };
        let (mut live, mut held, mut answers) = (Vec::new(), Vec::new(), vec![0; count]);
        let mut now = Duration::ZERO;
        while scheduler.unfinished() > 0 {
            if live.is_empty() || below(30) == 0 {
                let odd = [0.0, 1.0, 50.0, 1000.0, f64::INFINITY, f64::NAN];
                let profile = Profile { slots: below(4), ..host(odd[below(6)], odd[below(6)]) };
                live.push(scheduler.on_host_joined(profile));
            }
            for action in settle(&mut scheduler, [0, 1000, 1 << 20][below(3)], now) {
                match action {
                    Action::Send(sent) => {
                        let is_copy = held.iter().any(|it: &Assignment| it.task == sent.task);
                        assert!(live.contains(&sent.host) && answers[sent.task] == 0, "{seed}");
                        assert!(!(held.contains(&sent) || is_single && is_copy), "{seed}");
                        held.push(sent);
                    }
                    Action::Cancel(_) if is_single => panic!("{seed}"),
                    Action::Cancel(unwanted) => held.retain(|it| *it != unwanted),
                }
            }
            if held.is_empty() {
                now = scheduler.deadline().unwrap_or_else(|| panic!("seed {seed} is stuck"));
                continue;
            }
            now += Duration::from_millis(below(300) as u64);
            let place = below(held.len());
            match below(20) {
                0 => {
                    let lost = held[place].host;
                    live.retain(|host| *host != lost);
                    scheduler.on_host_left(lost);
                    held.extract_if(.., |it| it.host == lost)
                        .for_each(|it| scheduler.on_returned(it));
                }
                1..6 => scheduler.on_started(held[place], now),
                6 => scheduler.on_delivered(held[place], now),
                7 => scheduler.on_computed(held[place], now),
                outcome => {
                    let done = held.remove(place);
                    let is_answer = scheduler.on_finished(done, (outcome > 9).then_some(99), now);
                    answers[done.task] += usize::from(is_answer);
                }
            }
        }
        assert_eq!(answers, vec![1; count], "{seed}");
        assert_eq!(scheduler.report().hosts.iter().map(|it| it.tasks).sum::<usize>(), count);
    }
}
