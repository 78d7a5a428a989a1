//! Files that leave nothing half done, however the program ends.
//!
//! A [`Destination`] is checked before the work starts, and gets its file whole or not at all.
//! [`unnamed`] has the scratch files.

mod destination;
pub mod unnamed;

pub use destination::{Destination, Draft, Existing, identity};
