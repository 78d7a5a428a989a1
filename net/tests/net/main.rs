//! The crate through its public API: real servers on loopback, and real state folders.

mod callbacks;
mod doors;
mod home;
mod revoking;
mod serving;
