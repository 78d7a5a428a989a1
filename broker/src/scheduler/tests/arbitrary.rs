//! Clients and hosts that say anything at all, in any order.

use fastrand::Rng;
use jinni_lookup::Item;
use jinni_proto::v1::*;
use prost::bytes::Bytes;

use super::*;

/// Mostly a few small values, so that frames meet, and sometimes extremes.
struct Babbler(Rng);

fn id(number: u8) -> ServiceId {
    ServiceId::from_wire(&[number; 16]).unwrap()
}

impl Babbler {
    fn rarely(&mut self) -> bool {
        self.0.u8(..12) == 0
    }

    fn number(&mut self) -> u64 {
        let extremes = [u64::MAX, u64::MAX >> 1, u32::MAX.into(), 1 << 31, 70_000];
        if self.rarely() { self.0.choice(extremes).unwrap() } else { self.0.u64(..4) }
    }

    fn several<T>(&mut self, mut one: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.u8(..5)).map(|_| one(self)).collect()
    }

    fn numbers(&mut self) -> Vec<u64> {
        self.several(Self::number)
    }

    fn id(&mut self) -> Bytes {
        if self.0.u8(..100) == 0 { "bad".into() } else { id(self.0.u8(..3)).to_wire() }
    }

    fn blob(&mut self) -> Blob {
        let size = if self.0.u8(..8) == 0 { self.number() } else { limits::BLOB_BYTES >> 4 };
        Blob { hash: vec![self.0.u8(..2); 32].into(), size, transient: self.rarely() }
    }

    fn handles(&mut self) -> Option<Box<Handles>> {
        let handle = |it: &mut Self| Handle { blob: Some(it.blob()), holder: None };
        self.rarely().then(|| Handles { handles: self.several(handle) }.into())
    }

    fn policy(&mut self) -> Policy {
        let resources =
            |it: &mut Self| it.rarely().then(|| ("gpus".into(), it.number())).into_iter().collect();
        let ancestor = |it: &mut Self| Reservation { host: it.id(), resources: resources(it) };
        Policy {
            cores: self.number() as u32,
            resources: resources(self),
            priority: self.number() as i32,
            depth: self.number() as u32,
            at_most_once: self.rarely(),
            listened: self.0.bool(),
            start_at_once: self.rarely(),
            ancestors: self.several(ancestor),
            command: self.0.bool(),
            per_host: self.number() as u32,
            whole_host: self.rarely(),
            root: self.id(),
            ..Policy::default()
        }
    }

    fn task(&mut self) -> Task {
        let large_body = self.rarely().then(|| self.blob().into());
        Task { id: self.number(), large_body, handles: self.handles(), ..Task::default() }
    }

    fn outcome(&mut self) -> Outcome {
        let failure = Failure { cause: self.0.i32(-1..12), ..Failure::default() };
        Outcome {
            id: self.number(),
            value: vec![self.0.u8(..); self.0.usize(..4)].into(),
            large_value: self.rarely().then(|| self.blob().into()),
            failure: self.0.bool().then(|| failure.into()),
            handles: self.handles(),
        }
    }

    fn client_frame(&mut self, open: &mut BTreeSet<u64>) -> to_broker::Frame {
        use to_broker::Frame;
        let lane = self.0.u64(..2);
        if !self.rarely() && open.insert(lane) {
            let (policy, restricted) = (Some(self.policy().into()), self.rarely());
            let (retried, expected) = (self.0.bool(), self.number());
            return Frame::Open(OpenLane {
                lane,
                policy,
                restricted,
                retried,
                expected,
                ..<_>::default()
            });
        }
        let heard =
            |it: &mut Self| Heard { host: it.id(), serial: it.number(), followed: it.numbers() };
        match self.0.u8(..30) {
            0 if open.remove(&lane) => Frame::Close(CloseLane { lane, keep: self.0.bool() }),
            1 => Frame::Receipt(Receipt {
                lane,
                host: self.id(),
                serial: self.number(),
                fetched: self.numbers(),
            }),
            2 => Frame::Exclude(Exclusion {
                host: Some(HostRef { id: self.id(), ..<_>::default() }),
                reason: String::new(),
            }),
            3 | 4 => Frame::Cancel(Cancel { lane, ids: self.numbers() }),
            5 => Frame::Allow(Allow { lane, hosts: self.several(Self::id) }),
            6 => Frame::Offer(self.0.bool()),
            7 | 8 => Frame::Shortage(Shortage {
                lane,
                host: self.id(),
                blob: Some(self.blob()),
                reason: String::new(),
            }),
            9..12 => Frame::Reclaim(Reclaim {
                lane,
                wait_nanos: self.number(),
                heard: self.several(heard),
            }),
            12..16 => Frame::Pong(self.number()),
            _ => Frame::Tasks(Tasks {
                lane,
                tasks: self.several(Self::task),
                doubted: self.0.u8(..4) == 0,
            }),
        }
    }

    fn host_frame(&mut self, lanes: u64) -> from_host::Frame {
        use from_host::Frame;
        let (lane, task, flag) =
            (lanes.saturating_sub(self.0.u64(..4)), self.number(), self.0.bool());
        let (ids, serial) = (self.numbers(), self.number());
        match self.0.u8(..30) {
            0 | 1 => Frame::Welcome(Welcome {
                slots: self.number() as u32,
                paused: self.rarely(),
                ..<_>::default()
            }),
            2 => Frame::Output(Output {
                lane,
                task,
                serial,
                kind: self.0.i32(-1..6),
                ..<_>::default()
            }),
            3 => Frame::BlobWanted(BlobWanted { lane, task: Some(task), ..<_>::default() }),
            4..7 => Frame::Returned(Returned { lane, ids, recalled: flag }),
            7 if flag => {
                Frame::Refusal(Refusal { lane, reason: String::new(), kept: lane % 2 == 0 })
            }
            8 if self.rarely() => Frame::Draining(Draining {}),
            9 => Frame::Pause(Pause { lane, paused: flag }),
            10 | 11 => Frame::Suspension(Suspension { lane, task, suspended: flag }),
            12 => Frame::Stock(Stock { gained: vec![self.blob().stock_number(user())], lost: ids }),
            13..18 => Frame::Claimed(Claimed {
                lane,
                ids,
                found: flag,
                partial: self.rarely(),
                begun: self.numbers(),
            }),
            18 => Frame::Ping(serial),
            19 => Frame::Dropped(Dropped { lane, claimed: self.rarely() }),
            _ => {
                let (outcomes, busy_nanos) = (self.several(Self::outcome), self.number());
                Frame::Results(Results { lane, outcomes, busy_nanos, serial, host: None })
            }
        }
    }

    fn item(&mut self, id: ServiceId) -> Arc<Item> {
        let mut item = Item::new(id, Vec::new());
        for name in ["speed", "cores", "load", "gpus", "bandwidth_mbit"] {
            let value = self.0.choice([0.0, 1.0, 4.0, 4.0, -1.0, 1e-300, f64::MAX]).unwrap();
            item.attributes.insert(name.into(), value.into());
        }
        Arc::new(item)
    }
}

fn user() -> UserId {
    UserId::from_wire(&[0; 16]).unwrap()
}

/// Returns how many batches of tasks were sent out.
fn babble(seed: u64) -> usize {
    let (mut babbler, mut scheduler) = (Babbler(Rng::with_seed(seed)), Scheduler::default());
    let (mut now, mut jobs, mut placed) = (Instant::now(), BTreeMap::new(), 0);
    for _ in 0..300 {
        let (job, host) = (JobKey(babbler.0.u64(..2)), id(babbler.0.u8(..3)));
        let mut is_ended = false;
        match (babbler.0.u8(..100), jobs.get_mut(&job.0)) {
            (_, None) => {
                let (id, epoch) = (babbler.id(), babbler.number());
                let start = Start {
                    job: id,
                    epoch,
                    name: "job".repeat(babbler.0.usize(..2)),
                    ..<_>::default()
                };
                jobs.insert(job.0, BTreeSet::new());
                let caller = Caller { user: user(), is_guest: babbler.rarely() };
                is_ended = scheduler.on_job_started(job, caller, start, now).is_err();
            }
            (0, _) => is_ended = true,
            (1 | 2, _) => scheduler.on_host_lost(host, None, now),
            (3, _) => scheduler.on_host_dead(host, now),
            (4..12, _) => {
                scheduler.on_host_listed(babbler.item(host));
                let welcome = Welcome { slots: 4, ..Welcome::default() };
                scheduler.on_host_frame(host, from_host::Frame::Welcome(welcome), now);
            }
            (12..18, _) => now += MICROSECOND * (1 << babbler.0.u8(8..25)),
            (18, _) => {
                let id = JobId::from_wire(&host.to_wire()).unwrap();
                drop((
                    scheduler.summaries(now),
                    scheduler.usage(),
                    scheduler.detail(user(), id, now),
                ));
            }
            (19..55, Some(open)) => {
                is_ended = scheduler.on_client_frame(job, babbler.client_frame(open), now).is_err();
            }
            _ => scheduler.on_host_frame(host, babbler.host_frame(scheduler.lanes_opened), now),
        }
        if is_ended {
            jobs.remove(&job.0);
            scheduler.on_job_ended(job, now);
        }
        if babbler.0.bool() {
            scheduler.schedule(now);
        }
        let is_placing = |it: &Action| matches!(it, Action::ToHost(_, to_host::Frame::Tasks(_)));
        placed += scheduler.drain_actions().filter(is_placing).count();
    }
    jobs.keys().for_each(|job| scheduler.on_job_ended(JobKey(*job), now));
    assert!(scheduler.lanes.is_empty() && scheduler.turns.is_empty());
    assert_eq!(scheduler.hosts.free_slots(), scheduler.hosts.slots());
    placed
}

#[test]
fn no_frame_from_a_client_or_a_host_makes_it_panic_or_lose_count() {
    let seeds = 0..jinni_mangle::scaled(400).into();
    let outcomes = seeds.map(|seed| std::panic::catch_unwind(|| babble(seed)).map_err(|_| seed));
    let (placed, failed): (Vec<_>, Vec<_>) = outcomes.partition(Result::is_ok);
    assert!(failed.is_empty(), "seeds {failed:?}");
    assert!(placed.iter().flatten().sum::<usize>() > 1000, "few tasks get as far as a host");
}
