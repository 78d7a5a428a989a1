//! The second tier of tests: real processes on simulated LANs.

mod bad_input;
mod blobs;
mod cluster;
mod code;
mod commands;
mod deploy;
mod discovery;
mod doctor;
mod failover;
mod faults;
mod groups;
mod image;
mod job;
mod models;
mod network;
mod office;
mod placement;
mod send;
mod services;
mod shortcuts;
mod sites;
mod systemd;
mod train;
mod video;
mod work;
mod yard;
