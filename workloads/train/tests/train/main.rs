//! The crate as its users see it. Training runs on the embedded grid.

mod reading;
mod training;
