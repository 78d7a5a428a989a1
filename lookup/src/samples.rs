//! Values for the unit tests.

use std::time::Duration;

use jinni_proto::{NodeId, ServiceId};
use proptest::test_runner::{Config, RngSeed};

use crate::{Item, Stamp};

/// Nodes sort as their numbers do.
pub fn node(number: u8) -> NodeId {
    NodeId::from_wire(&[number; 16]).unwrap()
}

pub fn service(number: u8) -> ServiceId {
    node(number).into()
}

/// An item whose every revision says something different.
pub fn item(number: u8, incarnation: u64, revision: u64) -> Item {
    Item {
        attributes: [("version".into(), (revision as i64).into())].into(),
        stamp: Stamp { incarnation, revision },
        ..Item::new(service(number), vec!["Host".into()])
    }
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4160), failure_persistence: None, ..Config::default() }
}
