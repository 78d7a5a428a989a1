//! Chunked parallel maps and reductions.

use std::{
    cell::Cell,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use jinni::prelude::*;

use crate::{
    functions::{ends_the_hang, hang},
    grid, wait_until,
};

/// Terms of such different sizes that any change of order shows in the sum.
#[jinni::mapper(reduce = |a, b| a + b)]
fn term(scale: f64, n: u64) -> f64 {
    scale * (n as f64).sin() * 10_f64.powi((n % 13) as i32)
}

fn pairwise(terms: &[f64]) -> f64 {
    if let [only] = terms {
        return *only;
    }
    let (left, right) = terms.split_at(terms.len().next_power_of_two() / 2);
    pairwise(left) + pairwise(right)
}

#[test]
fn a_sum_has_the_same_bits_for_any_grain_and_either_source() {
    let (grid, range) = (grid(), 17..5020);
    let terms: Vec<_> = range.clone().map(|n| term::call(0.1, n)).collect();
    let expected = Some(pairwise(&terms));
    assert_ne!(expected, Some(terms.iter().sum()));

    assert_eq!(grid.par_range(range.clone()).map_reduce_blocking(term(0.1)).unwrap(), expected);
    assert_eq!(grid.par_iter(range.clone()).map_reduce_blocking(term(0.1)).unwrap(), expected);
    for grain in [1, 7, 64, 1000, u64::MAX] {
        let sum = grid.par_range(range.clone()).grain(grain).map_reduce_blocking(term(0.1));
        assert_eq!(sum.unwrap(), expected, "with a grain of {grain}");
    }
}

#[jinni::mapper(reduce = concatenate)]
fn decorate(prefix: &str, suffixes: &[char], word: String) -> String {
    format!("{prefix}{word}{}", suffixes[word.len() % suffixes.len()])
}

fn concatenate(left: String, right: String) -> String {
    left + &right
}

#[tokio::test]
async fn items_keep_their_order_in_a_map_and_in_a_reduction() {
    let (grid, mapper) = (grid(), decorate("<".into(), vec!['>', '!']));
    let words = || (0..3000).map(|n| n.to_string());
    let expected: Vec<_> = words().map(|it| decorate::call("<", &['>', '!'], it)).collect();
    let mapped = grid.par_iter(words()).progress_bar().map(mapper.clone());
    assert_eq!(mapped.try_collect::<Vec<_>>().await.unwrap(), expected);
    let reduced = tokio::spawn(grid.par_iter(words()).map_reduce(mapper));
    assert_eq!(reduced.await.unwrap().unwrap(), Some(expected.concat()));
}

#[test]
fn no_items_give_no_value() {
    let grid = grid();
    assert_eq!(grid.par_range(5..5).map_reduce_blocking(term(1.0)).unwrap(), None);
    assert_eq!(grid.par_iter([0; 0]).map(term(1.0)).blocking().count(), 0);
}

#[jinni::mapper(reduce = u64::wrapping_add)]
fn refuse_multiples(of: u64, n: u64) -> Result<u64, String> {
    if n.is_multiple_of(of) { Err("a multiple".into()) } else { Ok(n) }
}

#[test]
fn cheap_items_share_tasks() {
    let tasks = Arc::new(AtomicUsize::new(0));
    let counter = tasks.clone();
    let grid = grid().with_listener(move |event: Event| {
        counter.fetch_add(matches!(event.kind, EventKind::Queued).into(), Ordering::Relaxed);
    });
    let sum = grid.par_range(1..1_000_001).map_reduce_blocking(refuse_multiples(u64::MAX));
    assert_eq!(sum.unwrap(), Some(500_000_500_000));
    wait_until(|| tasks.load(Ordering::Relaxed) > 1);
    assert!(tasks.load(Ordering::Relaxed) < 10_000, "{tasks:?}");
}

#[test]
fn the_first_failing_item_is_named_and_ends_the_loop() {
    let grid = grid();
    let error = grid.par_range(1..u64::MAX).map_reduce_blocking(refuse_multiples(777));
    let error = error.unwrap_err().to_string();
    assert!(error.starts_with("task local::loops::refuse_multiples failed"), "{error}");
    assert!(error.ends_with("item 777: a multiple"), "{error}");

    let outputs = grid.par_iter(1..).grain(10).map(refuse_multiples(25)).blocking();
    let outputs: Vec<_> = outputs.map(Result::ok).collect();
    assert_eq!(outputs, (1..=20).map(Some).chain([None]).collect::<Vec<_>>());
}

#[test]
fn an_endless_iterator_is_read_only_a_little_ahead() {
    let (grid, read) = (grid(), Cell::new(0));
    let items = (1..).inspect(|n| read.set(*n));
    let outputs = grid.par_iter(items).grain(10).map(refuse_multiples(u64::MAX)).blocking();
    for output in outputs.take(20_000) {
        assert!(read.get() - output.unwrap() <= 10 * 40 * grid.slots() as u64);
    }
}

#[jinni::mapper]
fn hang_at(file: &Path, _: u64) -> std::io::Result<()> {
    hang::call(file.into())
}

#[test]
fn dropping_a_loop_kills_its_chunks() {
    let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
    let file = folder.path().join("id");
    let outputs = grid.par_range(0..1).map(hang_at(file.clone()));
    ends_the_hang(&file, || drop(outputs));
}

#[jinni::task]
fn sum_below(cx: TaskContext, end: u64) -> Result<Option<u64>, jinni::Error> {
    cx.grid().par_range(1..end).map_reduce_blocking(refuse_multiples(u64::MAX))
}

#[test]
fn a_task_can_run_a_loop() {
    assert_eq!(grid().submit(sum_below(1001)).wait().unwrap(), Some(500_500));
}
