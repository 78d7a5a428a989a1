//! The second tier of tests: real processes on simulated LANs.

mod bad_input;
mod code;
mod discovery;
mod faults;
mod job;
mod network;
mod office;
mod work;
