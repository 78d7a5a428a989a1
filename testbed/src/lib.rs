//! A simulated LAN on which real Jinni processes run. `docs/testing.md` has an example.
//!
//! Each machine is a set of Linux namespaces inside a user namespace, so a LAN needs no privilege
//! and cannot touch the real network. None has a name: they end with the process that made them,
//! even if it is killed, and so does every program started on them.
//!
//! Everything here panics when it fails, and a [`Lan`] that is dropped by a panic prints what its
//! programs wrote. It needs util-linux, iproute2, nftables and, for shifted clocks, faketime.

mod build;
mod grid;
mod lan;
mod link;
mod machine;
pub mod manual;
mod namespace;
mod process;
mod wait;

pub use build::{cargo, executable, workspace};
pub use grid::Host;
pub use lan::{Addressing, Lan, Segment};
pub use link::{Direction, Link};
pub use machine::Machine;
pub use process::{Exit, Process, checked};
pub use rustix::process::Signal;
pub use wait::{DEADLINE, wait_for, wait_until};
