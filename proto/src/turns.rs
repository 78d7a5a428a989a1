//! The line in which lanes wait, at a broker or a host.

use std::collections::VecDeque;

use crate::Rank;

/// The lanes that are waiting, by rank, and within a rank the one served longest ago first.
#[derive(Debug)]
pub struct Turns<K>(VecDeque<(Rank, K)>);

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: Copy + PartialEq> Turns<K> {
    /// Adds a lane behind its equals.
    pub fn push_back(&mut self, rank: Rank, lane: K) {
        self.0.insert(self.0.partition_point(|(other, _)| *other >= rank), (rank, lane));
    }

    /// Adds a lane ahead of its equals.
    pub fn push_front(&mut self, rank: Rank, lane: K) {
        self.0.insert(self.0.partition_point(|(other, _)| *other > rank), (rank, lane));
    }

    /// The lane at this place in the line.
    pub fn get(&self, place: usize) -> Option<(Rank, K)> {
        self.0.get(place).copied()
    }

    /// Takes out the lane at this place in the line.
    pub fn remove(&mut self, place: usize) {
        self.0.remove(place);
    }

    /// Whether no lane waits.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out the lanes that fail a test.
    pub fn retain(&mut self, mut keep: impl FnMut(K) -> bool) {
        self.0.retain(|(_, lane)| keep(*lane));
    }

    /// The lanes, in order.
    pub fn iter(&self) -> impl Iterator<Item = K> {
        self.0.iter().map(|(_, lane)| *lane)
    }

    /// Whether another lane has as good a claim as this one to the next slot.
    pub fn has_rival(&self, rank: Rank, lane: K) -> bool {
        self.0.iter().take_while(|(other, _)| *other >= rank).any(|(_, other)| *other != lane)
    }
}
