//! The arithmetic of PDDS: performance values, shares and the sending order.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{Order, Weights};

/// Stands in for an infinite bandwidth, so that ratios exist.
const WIDEST_MBIT: f64 = 1e9;
/// Stands in for a speed or a bandwidth that is zero, negative or no number.
const LEAST: f64 = 1e-3;

/// What is known of a host before it has run anything.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// Its name, for the report.
    pub name: String,
    /// How many tasks it runs at once.
    pub slots: usize,
    /// One slot's speed, in any unit that all hosts share.
    pub speed: f64,
    /// Of the path between the sender and the host. It is infinite on an embedded grid.
    pub bandwidth_mbit: f64,
}

impl Profile {
    pub(super) fn slot_speed(&self) -> f64 {
        self.speed.max(LEAST).min(f32::MAX.into())
    }

    /// The reciprocal of its time for a reference job that fills it.
    pub(super) fn power(&self) -> f64 {
        self.slot_speed() * self.slots.max(1) as f64
    }

    pub(super) fn link_mbit(&self) -> f64 {
        if self.bandwidth_mbit > LEAST { self.bandwidth_mbit.min(WIDEST_MBIT) } else { LEAST }
    }
}

/// Each host's part of all the speed and its part of all the bandwidth, weighted and added.
pub(super) fn performance_values(hosts: &[Profile], weights: Weights) -> Vec<f64> {
    let power: f64 = hosts.iter().map(Profile::power).sum();
    let bandwidth: f64 = hosts.iter().map(Profile::link_mbit).sum();
    let value = |host: &Profile| {
        weights.speed() * (host.power() / power)
            + weights.bandwidth() * (host.link_mbit() / bandwidth)
    };
    hosts.iter().map(value).collect()
}

/// Divides whole units in the ratio of positive values. The largest remainders are rounded up.
pub(super) fn divide(units: usize, values: &[f64]) -> Vec<usize> {
    let total: f64 = values.iter().sum();
    let exact: Vec<_> = values.iter().map(|value| value / total * units as f64).collect();
    let mut left = units;
    let take = |exact: &f64| {
        let share = (*exact as usize).min(left);
        left -= share;
        share
    };
    let mut shares: Vec<_> = exact.iter().map(take).collect();
    let mut by_remainder: Vec<_> = (0..values.len()).collect();
    by_remainder.sort_by(|a, b| exact[*b].fract().total_cmp(&exact[*a].fract()));
    by_remainder.into_iter().cycle().take(left).for_each(|index| shares[index] += 1);
    shares
}

/// The hosts' positions, in the order in which they are sent to. Of equal links, the faster host's
/// goes first.
pub(super) fn sending_order(hosts: &[Profile], order: Order, seed: u64) -> Vec<usize> {
    let key = |index: usize| match order {
        Order::Widest => -hosts[index].link_mbit(),
        Order::Narrowest => hosts[index].link_mbit(),
        Order::Random => BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, index)) as f64,
    };
    let mut positions: Vec<_> = (0..hosts.len()).collect();
    positions.sort_by(|a, b| {
        key(*a).total_cmp(&key(*b)).then(hosts[*b].power().total_cmp(&hosts[*a].power()))
    });
    positions
}
