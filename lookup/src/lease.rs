//! Leases: how they are named, and when their holders renew them.

use std::time::Duration;

use bytes::Bytes;
use jinni_proto::{ServiceId, v1};
use tokio::time::Instant;

/// How long a [`JoinManager`](crate::JoinManager)'s registrations outlive their last renewal.
pub const LEASE: Duration = Duration::from_secs(6);
/// Several renewals in a row can fail before the lease does.
const RENEWALS_PER_LEASE: u32 = 6;
/// Keeps a lookup that grants next to nothing from making its holders spin.
const SHORTEST_RENEWAL_PERIOD: Duration = Duration::from_millis(10);

/// Names a lease within one run of one lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeaseId {
    /// The key of what is leased, so that finding it takes one look into one table.
    pub(crate) key: ServiceId,
    /// Tells this lease from earlier ones on the same key.
    pub(crate) serial: u64,
}

/// A lease, as its holder sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// What to renew or cancel.
    pub id: LeaseId,
    /// When the request was sent. Counting from then, the holder never outlasts the lookup's view.
    pub asked_at: Instant,
    /// How long the lookup granted.
    pub duration: Duration,
}

/// Why a lookup that did answer would not act on a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeaseError {
    /// It expired, was cancelled or replaced, or the lookup restarted. Register again.
    #[error("unknown lease")]
    Unknown,
    /// Only its owner and the admin may touch it.
    #[error("the lease belongs to another node")]
    Refused,
}

impl LeaseId {
    pub(crate) fn from_wire(bytes: &[u8]) -> Option<Self> {
        let (key, serial) = bytes.split_last_chunk()?;
        Some(Self { key: ServiceId::from_wire(key).ok()?, serial: u64::from_le_bytes(*serial) })
    }

    /// The form that the protocol's messages carry.
    pub fn to_wire(self) -> Bytes {
        [&self.key.to_wire()[..], &self.serial.to_le_bytes()].concat().into()
    }

    pub(crate) fn grant(self, duration: Duration) -> v1::LeaseGrant {
        v1::LeaseGrant { id: self.to_wire(), millis: millis(duration) }
    }
}

impl Lease {
    pub(crate) fn from_wire(grant: &v1::LeaseGrant, asked_at: Instant) -> Option<Self> {
        Some(Self::new(LeaseId::from_wire(&grant.id)?, grant.millis, asked_at))
    }

    pub(crate) fn new(id: LeaseId, millis: u64, asked_at: Instant) -> Self {
        Self { id, asked_at, duration: capped(millis) }
    }

    /// The earliest that the lookup can end it.
    pub fn expires_at(&self) -> Instant {
        self.asked_at + self.duration
    }

    /// When to renew it. The time is spread, so that holders that started together drift apart.
    pub fn renew_at(&self) -> Instant {
        let period = (self.duration / RENEWALS_PER_LEASE).max(SHORTEST_RENEWAL_PERIOD);
        self.asked_at + period.mul_f32(1.0 - fastrand::f32() / 8.0)
    }
}

pub(crate) fn outcome_into_wire(outcome: Result<(), LeaseError>) -> i32 {
    i32::from(match outcome {
        Ok(()) => v1::LeaseOutcome::Done,
        Err(LeaseError::Unknown) => v1::LeaseOutcome::Unknown,
        Err(LeaseError::Refused) => v1::LeaseOutcome::Refused,
    })
}

pub(crate) fn outcome_from_wire(outcome: i32) -> Result<(), LeaseError> {
    match v1::LeaseOutcome::try_from(outcome) {
        Ok(v1::LeaseOutcome::Done) => Ok(()),
        Ok(v1::LeaseOutcome::Unknown) => Err(LeaseError::Unknown),
        _ => Err(LeaseError::Refused),
    }
}

/// Rounds down, so that a grant is never longer than asked.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A peer's duration, made safe to add to a clock.
pub(crate) fn capped(millis: u64) -> Duration {
    Duration::from_millis(millis).min(crate::limits::LONGEST_LEASE)
}
