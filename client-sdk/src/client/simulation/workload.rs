//! What the clients want done.

use std::time::Duration;

use fastrand::Rng;
use jinni_proto::v1::Policy;

#[derive(Debug)]
pub struct LanePlan {
    pub client: usize,
    pub policy: Policy,
    pub retries: u32,
    /// Its tasks write so much that it runs out of credit.
    pub is_bulky: bool,
    /// It stays open after its last task, as the lanes for single tasks do.
    pub is_kept: bool,
}

#[derive(Debug)]
pub struct TaskPlan {
    pub lane: usize,
    pub submitted: Duration,
    pub cancelled: Option<Duration>,
    pub length: Duration,
    /// How many times an attempt writes.
    pub writes: u32,
    /// How many attempts, from the first, end in an error.
    pub failures: usize,
}

pub fn invent(clients: &[usize], random: &mut Rng) -> (Vec<LanePlan>, Vec<TaskPlan>) {
    let (mut lanes, mut tasks) = (Vec::new(), Vec::new());
    // Commands have the most to go wrong, and only while they run.
    let is_long_commands = random.u8(..3) == 0;
    for &client in clients {
        for _ in 0..random.u8(1..=3) {
            invent_tasks(lanes.len(), is_long_commands, random, &mut tasks);
            let listened = random.bool();
            let (command, at_most_once) =
                (is_long_commands || random.u8(..4) == 0, random.u8(..5) == 0);
            lanes.push(LanePlan {
                client,
                policy: Policy { listened, command, at_most_once, ..Policy::default() },
                retries: if random.u8(..3) == 0 { 2 } else { 0 },
                is_bulky: !listened && random.u8(..4) == 0,
                is_kept: random.bool(),
            });
        }
    }
    (lanes, tasks)
}

fn invent_tasks(lane: usize, is_long: bool, random: &mut Rng, tasks: &mut Vec<TaskPlan>) {
    let (most, micros) = match random.u8(..6) {
        _ if is_long => (2, 10_000_000..45_000_000),
        0 => (16, 20..21),
        1 => (12, 5_000..5_001),
        2 | 3 => (6, 200_000..3_000_000),
        _ => (3, 4_000_000..25_000_000),
    };
    let mut submitted = Duration::ZERO;
    for place in 0..random.u8(1..=most) {
        if place == 0 || random.u8(..5) == 0 {
            submitted = Duration::from_millis(random.u64(..8) * 1000 + 500);
        }
        let patience = Duration::from_millis(random.u64(..15_000));
        tasks.push(TaskPlan {
            lane,
            submitted,
            cancelled: (random.u8(..20) == 0).then_some(submitted + patience),
            length: Duration::from_micros(random.u64(micros.clone())),
            writes: random.u32(..5),
            failures: if random.u8(..5) == 0 { random.usize(1..=3) } else { 0 },
        });
    }
}
