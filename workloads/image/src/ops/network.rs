//! Builds a sorting network that finds the medians of a column of overlapping square windows.
//!
//! The row of a window is sorted once, for all the windows that hold it. Rows that a group of
//! windows share are merged once, and values that can be the median of none are dropped; then each
//! half of the group goes on alone. The idea is from Andrew Adams, "Fast Median Filters Using
//! Separable Sorting Networks" (2021).

use std::{collections::HashMap, ops::Range};

/// Steps that work on numbered slots.
pub(super) struct Network {
    /// How many windows it serves, each a row below the last.
    pub(super) windows: usize,
    pub(super) slots: usize,
    pub(super) steps: Vec<Step>,
}

pub(super) enum Step {
    /// A place is relative to the top left of the first window.
    Load {
        row: usize,
        column: usize,
        slot: u32,
    },
    /// For each `[a, b, low, high]` in turn, puts the values of `a` and `b` in order.
    Order(Vec<[u32; 4]>),
    Store {
        slot: u32,
        window: usize,
    },
}

/// A step on values, each of which is set once.
#[derive(Clone, Copy)]
enum Node {
    Load { row: usize, column: usize, value: u32 },
    Order([u32; 4]),
    Store { value: u32, window: usize },
}

impl Network {
    /// It serves at least `windows`, which is a power of two.
    pub(super) fn new(size: usize, windows: usize) -> Self {
        let group = 1 << size.ilog2();
        let windows = windows.max(group);
        let mut graph = Graph { size, nodes: Vec::new(), values: 0, sorted: HashMap::new() };
        for first in (0..windows).step_by(group) {
            let shared = first + group - 1..first + size;
            graph.select(first..first + group, &[], 0, shared);
        }
        graph.allocate(windows)
    }
}

struct Graph {
    size: usize,
    nodes: Vec<Node>,
    values: u32,
    sorted: HashMap<Range<usize>, Vec<u32>>,
}

impl Graph {
    /// Finds the medians of `windows`. `kept` holds the candidates from the rows that they share,
    /// other than `rows`, and `dropped` smaller values have been ruled out.
    fn select(&mut self, windows: Range<usize>, kept: &[u32], dropped: usize, rows: Range<usize>) {
        let Range { start, end } = windows;
        let rows = self.sorted_rows(rows);
        let merged = self.merge(kept, &rows);
        let rank = self.size * self.size / 2 - dropped;
        let unseen = (windows.len() - 1) * self.size;
        let first = rank.saturating_sub(unseen);
        let kept = &merged[first..merged.len().min(rank + 1)];
        if unseen == 0 {
            self.nodes.push(Node::Store { value: kept[0], window: start });
        } else {
            let middle = start.midpoint(end);
            self.select(start..middle, kept, dropped + first, middle - 1..end - 1);
            self.select(middle..end, kept, dropped + first, start + self.size..middle + self.size);
        }
    }

    fn sorted_rows(&mut self, rows: Range<usize>) -> Vec<u32> {
        if let Some(values) = self.sorted.get(&rows) {
            return values.clone();
        }
        // Cutting at round numbers gives pieces that other ranges have too.
        let roundest = (rows.start + 1..rows.end).max_by_key(|row| (row + 1).trailing_zeros());
        let values = if let Some(middle) = roundest {
            let (upper, lower) =
                (self.sorted_rows(rows.start..middle), self.sorted_rows(middle..rows.end));
            self.merge(&upper, &lower)
        } else {
            self.sorted_columns(rows.start, 0..self.size)
        };
        self.sorted.insert(rows, values.clone());
        values
    }

    fn sorted_columns(&mut self, row: usize, columns: Range<usize>) -> Vec<u32> {
        if columns.len() == 1 {
            let value = self.fresh();
            self.nodes.push(Node::Load { row, column: columns.start, value });
            return vec![value];
        }
        let middle = columns.start.midpoint(columns.end);
        let left = self.sorted_columns(row, columns.start..middle);
        let right = self.sorted_columns(row, middle..columns.end);
        self.merge(&left, &right)
    }

    /// Batcher's odd-even merge, for any lengths.
    fn merge(&mut self, a: &[u32], b: &[u32]) -> Vec<u32> {
        match (a, b) {
            ([], rest) | (rest, []) => rest.to_vec(),
            (&[a], &[b]) => self.order(a, b).to_vec(),
            _ => {
                let every_other = |values: &[u32], skip| {
                    Vec::from_iter(values.iter().copied().skip(skip).step_by(2))
                };
                let [evens, odds] =
                    [0, 1].map(|skip| self.merge(&every_other(a, skip), &every_other(b, skip)));
                let pairs = odds.len().min(evens.len() - 1);
                let mut merged = vec![evens[0]];
                for index in 0..pairs {
                    merged.extend(self.order(odds[index], evens[index + 1]));
                }
                merged.extend(odds[pairs..].iter().chain(&evens[pairs + 1..]));
                merged
            }
        }
    }

    fn order(&mut self, a: u32, b: u32) -> [u32; 2] {
        let (low, high) = (self.fresh(), self.fresh());
        self.nodes.push(Node::Order([a, b, low, high]));
        [low, high]
    }

    fn fresh(&mut self) -> u32 {
        self.values += 1;
        self.values - 1
    }

    /// Goes backwards, leaving out what no median needs. A value has a slot from its last use to
    /// where it is set.
    fn allocate(self, windows: usize) -> Network {
        let mut slots =
            Slots { of: vec![UNUSED; self.values as usize], free: Vec::new(), count: 1 };
        let mut steps = Vec::new();
        for node in self.nodes.into_iter().rev() {
            match node {
                Node::Store { value, window } => {
                    steps.push(Step::Store { slot: slots.hold(value), window });
                }
                Node::Load { row, column, value } => {
                    steps.push(Step::Load { row, column, slot: slots.release(value) });
                }
                Node::Order([a, b, low, high]) => {
                    let (low, high) = (slots.release(low), slots.release(high));
                    if (low, high) != (UNUSED, UNUSED) {
                        let order = [slots.hold(a), slots.hold(b), low, high];
                        match steps.last_mut() {
                            Some(Step::Order(run)) => run.push(order),
                            _ => steps.push(Step::Order(vec![order])),
                        }
                    }
                }
            }
        }
        steps.reverse();
        for step in &mut steps {
            if let Step::Order(run) = step {
                run.reverse();
            }
        }
        Network { windows, slots: slots.count as usize, steps }
    }
}

/// The slot that takes values which nothing reads.
pub(super) const UNUSED: u32 = 0;

struct Slots {
    of: Vec<u32>,
    free: Vec<u32>,
    count: u32,
}

impl Slots {
    fn hold(&mut self, value: u32) -> u32 {
        let slot = &mut self.of[value as usize];
        if *slot == UNUSED {
            *slot = self.free.pop().unwrap_or(self.count);
            self.count = self.count.max(*slot + 1);
        }
        *slot
    }

    fn release(&mut self, value: u32) -> u32 {
        let slot = self.of[value as usize];
        self.free.extend(Some(slot).filter(|slot| *slot != UNUSED));
        slot
    }
}
