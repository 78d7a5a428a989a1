//! A seeded simulation of a grid under faults. `docs/testing.md` says what is real in it.

mod broker;
mod client;
mod faults;
mod host;
mod ledger;
mod listener;
mod lookup;
mod network;
mod node;
mod runner;
mod workload;
mod world;

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    panic::catch_unwind,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;

use self::{ledger::Tally, world::World};

/// `FIRST..END`, or one seed, which is then traced.
const SEEDS_VARIABLE: &str = "JINNI_SEEDS";
const USUAL_SEEDS: Range<u64> = 0..300;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = env::var(SEEDS_VARIABLE) else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("a seed is a number");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Returns what happened in the seeds that passed, and the complaint of each that did not. No seed
/// is begun once one has failed.
fn explore(seeds: Range<u64>) -> (Tally, BTreeMap<u64, String>) {
    let (next, is_traced) = (AtomicU64::new(seeds.start), seeds.end == seeds.start + 1);
    let (tally, failures) = (Mutex::new(Tally::default()), Mutex::new(BTreeMap::new()));
    let work = || {
        while failures.lock().is_empty()
            && let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|it| seeds.contains(it))
        {
            match catch_unwind(|| World::new(seed, is_traced).run()) {
                Ok(counts) => tally.lock().add(&counts),
                Err(panic) => {
                    let text = panic.downcast_ref::<&str>().map(ToString::to_string);
                    let text = text.or_else(|| panic.downcast_ref().cloned());
                    failures.lock().insert(seed, text.unwrap_or_default());
                }
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from))
            .for_each(|_| drop(scope.spawn(work)));
    });
    (tally.into_inner(), failures.into_inner())
}

#[test]
fn no_fault_loses_or_doubles_work() {
    let seeds = chosen_seeds();
    let (tally, failures) = explore(seeds.clone());
    println!("{tally}");
    let replay = |(seed, complaint)| format!("seed {seed}: {complaint}\n");
    assert!(
        failures.is_empty(),
        "\n{}To trace one: {SEEDS_VARIABLE}=SEED cargo test -p jinni --lib no_fault -- --nocapture",
        failures.into_iter().map(replay).collect::<String>(),
    );
    if seeds == USUAL_SEEDS {
        for event in [
            "adoptions",
            "replays",
            "stopped commands",
            "retries heard",
            "unknown outcomes",
            "spared tasks",
        ] {
            assert!(tally.get(event) > 0, "the seeds no longer lead to {event}");
        }
    }
}

#[test]
fn a_seed_decides_everything() {
    for seed in 0..5 {
        assert_eq!(World::new(seed, false).run(), World::new(seed, false).run());
    }
}
