//! How many items go in the next chunk.

use std::time::Duration;

/// Long enough to hide a round trip, and short enough that the last chunks end together.
const TARGET_TIME: Duration = Duration::from_millis(50);
/// Half of what a task may carry inline.
const TARGET_BYTES: u64 = jinni_proto::limits::INLINE_BYTES as u64 / 2;
/// A small sample says little about a much larger one.
const GROWTH: u64 = 8;

pub(super) struct Grain {
    items: u64,
    is_fixed: bool,
}

impl Grain {
    pub fn adaptive() -> Self {
        Self { items: 1, is_fixed: false }
    }

    pub fn fixed(items: u64) -> Self {
        Self { items: items.max(1), is_fixed: true }
    }

    /// Near the end chunks shrink, so that every slot has a share of what remains.
    pub fn next(&self, remaining: Option<u64>, slots: usize) -> u64 {
        let share = remaining.filter(|_| !self.is_fixed).map(|it| it / (2 * slots.max(1) as u64));
        share.map_or(self.items, |share| self.items.min(share.max(self.items.div_ceil(GROWTH))))
    }

    /// A chunk of `items` took this long on its host, and moved this many bytes.
    pub fn observe(&mut self, items: u64, took: Duration, bytes: u64) {
        if !self.is_fixed {
            let room = TARGET_TIME.div_duration_f64(took).min(TARGET_BYTES as f64 / bytes as f64);
            let ceiling = self.items.max(items.saturating_mul(GROWTH));
            self.items = ((items as f64 * room) as u64).clamp(1, ceiling);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The grain after ten chunks whose items each cost this much.
    fn settle(grain: &mut Grain, nanos: u64, bytes: u64) -> u64 {
        for _ in 0..10 {
            let items = grain.next(None, 4);
            grain.observe(items, Duration::from_nanos(items * nanos), items * bytes);
        }
        grain.next(None, 4)
    }

    #[test]
    fn the_grain_follows_the_cost_of_an_item_both_ways() {
        let mut grain = Grain::adaptive();
        assert!(settle(&mut grain, 10, 0).abs_diff(5_000_000) <= 1);
        assert!(settle(&mut grain, 1_000_000, 0).abs_diff(50) <= 1);
        assert_eq!(settle(&mut grain, 2_000_000_000, 0), 1);
    }

    #[test]
    fn bulky_items_make_small_chunks() {
        assert_eq!(settle(&mut Grain::adaptive(), 10, 1024), 128);
    }

    #[test]
    fn one_instant_item_does_not_make_a_huge_chunk() {
        let mut grain = Grain::adaptive();
        grain.observe(1, Duration::ZERO, 0);
        assert_eq!(grain.next(None, 4), GROWTH);
    }

    #[test]
    fn the_end_is_shared_among_the_slots_unless_the_grain_is_fixed() {
        let mut grain = Grain::adaptive();
        settle(&mut grain, 10, 0);
        assert_eq!(grain.next(Some(8_000_000), 4), 1_000_000);
        let mut fixed = Grain::fixed(700);
        assert_eq!((settle(&mut fixed, 10, 0), fixed.next(Some(800), 4)), (700, 700));
    }
}
