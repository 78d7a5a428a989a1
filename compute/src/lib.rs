//! The compute service: a host's slots, its runner processes, and the facts that it publishes.

mod data;
mod facts;
mod family;
mod gpus;
mod host;
mod lane;
mod process;
mod runner;
mod service;
mod turnstile;
pub mod wire;

pub use facts::{LoadMeter, detect};
pub use family::kill_descendants;
pub use service::{Compute, ComputeOptions, Surroundings};
pub use turnstile::Turnstile;
