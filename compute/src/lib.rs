//! The compute service: a host's slots, its runner processes, and the facts that it publishes.

mod confine;
mod custody;
mod data;
mod dock;
mod facts;
mod family;
mod gpus;
mod guest;
mod host;
mod janitor;
mod lane;
mod litter;
mod platform;
mod process;
mod reader;
mod runner;
mod service;
mod turnstile;
pub mod wire;

pub use custody::{Custody, Pings, Serials};
pub use facts::{LoadMeter, detect};
pub use family::{kill_descendants, leads_session, signal_descendants};
pub use host::{Adjustment, RunningTask, Survey};
pub use platform::{Glibc, Platform};
pub use service::{Compute, ComputeOptions, Surroundings};
pub use turnstile::Turnstile;
