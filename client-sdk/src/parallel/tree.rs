//! The one order in which values are combined, however they were split among hosts.
//!
//! Positions 0 and 1 are combined, and 2 and 3, and then those two results, and so on: a binary
//! tree that depends only on the count. Any run of positions is covered by a few whole subtrees.

use serde::{Deserialize, Serialize};

/// The value of the subtree over `2^height` positions, starting at a multiple of that.
#[derive(Serialize, Deserialize)]
pub(super) struct Subtree<T>(u8, T);

impl<T> Subtree<T> {
    pub fn leaf(value: T) -> Self {
        Self(0, value)
    }
}

/// The largest whole subtrees over a run of positions: at most two of each height.
pub(super) struct Forest<T> {
    end: u64,
    pub subtrees: Vec<Subtree<T>>,
}

impl<T> Forest<T> {
    pub fn starting_at(position: u64) -> Self {
        Self { end: position, subtrees: Vec::new() }
    }

    /// Adds the subtree that comes next.
    #[inline]
    pub fn push(&mut self, Subtree(mut height, mut value): Subtree<T>, reduce: impl Fn(T, T) -> T) {
        let start = self.end;
        self.end = start.wrapping_add(1_u64.unbounded_shl(height.into()));
        let is_right_child = |height: u8| start.unbounded_shr(height.into()) & 1 == 1;
        while is_right_child(height)
            && let Some(Subtree(_, left)) = self.subtrees.pop_if(|left| left.0 == height)
        {
            (height, value) = (height + 1, reduce(left, value));
        }
        self.subtrees.push(Subtree(height, value));
    }

    /// The root, for a forest that starts at 0.
    pub fn finish(self, reduce: impl Fn(T, T) -> T) -> Option<T> {
        let values = self.subtrees.into_iter().map(|Subtree(_, value)| value);
        values.rev().reduce(|right, left| reduce(left, right))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(left: String, right: String) -> String {
        format!("({left} {right})")
    }

    fn reduce_in_pieces(ends: &[u64]) -> Option<String> {
        let mut whole = Forest::starting_at(0);
        for (start, end) in [0].iter().chain(ends).zip(ends) {
            let mut piece = Forest::starting_at(*start);
            (*start..*end).for_each(|at| piece.push(Subtree::leaf(at.to_string()), join));
            piece.subtrees.into_iter().for_each(|subtree| whole.push(subtree, join));
        }
        whole.finish(join)
    }

    #[test]
    fn neighbours_are_combined_pairwise() {
        assert_eq!(reduce_in_pieces(&[7]).unwrap(), "(((0 1) (2 3)) ((4 5) 6))");
        assert_eq!(reduce_in_pieces(&[0]), None);
    }

    #[test]
    fn every_way_to_split_gives_the_same_tree() {
        for count in 1..=12 {
            for cuts in 0..1 << (count - 1) {
                let ends = (1..count).filter(|end| cuts >> (end - 1) & 1 == 1).chain([count]);
                let ends: Vec<_> = ends.collect();
                assert_eq!(reduce_in_pieces(&ends), reduce_in_pieces(&[count]), "{ends:?}");
            }
        }
    }

    #[test]
    fn a_long_run_needs_few_subtrees() {
        let mut forest = Forest::starting_at(12_345);
        for _ in 0..100_000 {
            forest.push(Subtree::leaf(1), |a, b| a + b);
            assert!(forest.subtrees.len() <= 2 * 17);
        }
    }
}
