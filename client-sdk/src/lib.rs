//! Run Rust tasks on every machine of a LAN.
