//! Content-addressed blobs: a host's disk cache, and their way from one machine to many.
//!
//! A [`Store`] is the cache, and [`StoreService`] serves it. A sender describes a blob with a
//! [`Parcel`], and has a [`Courier`] deliver that to each host that wants it.

mod cache;
mod content;
mod courier;
mod error;
mod meter;
mod parcel;
mod plan;
mod service;
mod traffic;
mod tree;

pub use cache::{Limits, Pin, Store, file_name};
pub use content::{Content, Read, open_regular};
pub use courier::{Claim, Courier, Delivery, Terms, map_file};
pub use error::Error;
pub use meter::{Meter, Reading, TELLING_BYTES, is_slower, mbit};
pub use parcel::{Original, Parcel};
pub use plan::SMALL_BYTES;
pub use service::{Absent, Addresses, Relayed, StoreService};
pub use traffic::Traffic;
