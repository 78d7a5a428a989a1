//! Lookups, join managers and caches together, over TLS on loopback.

mod cache;
mod discovery;
mod events;
mod grid;
mod joining;
mod leases;
mod registrations;
