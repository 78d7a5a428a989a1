//! Content-addressed blobs: a host's disk cache, and transfer to and from it.

mod disk;
mod service;
mod transfer;

pub use disk::{Kind, Pin, Store};
pub use service::{Relay, StoreService};
pub use transfer::{compressed_chunks, get, plain_chunks, put, wants};
