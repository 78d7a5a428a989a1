//! H.261, MPEG-1 and MPEG-2 encoding on a Jinni grid.
//!
//! [`encode`] turns frames into a stream, with a group of pictures for each task. [`Encoder`] is
//! the level below, which codes a few rows of one picture at a time.

mod bands;
mod block;
mod encoder;
mod error;
mod frame;
mod layout;
mod motion;
mod planes;
mod planner;
mod prediction;
mod rate;
mod reference;
mod scene;
mod sequence;
mod settings;
mod simd;
mod spread;
mod stats;
mod stored;
mod syntax;
#[cfg(test)]
mod tests;

pub use encoder::{Coded, Encoder, Part};
pub use error::Error;
pub use frame::{Colour, Format, Frame, Input, Ratio};
pub use planes::Strip;
pub use planner::{Kind, Picture, Planner};
pub use rate::RateControl;
pub use reference::{Rebuilt, Reference};
pub use settings::{Codec, Rate, Search, Settings};
pub use spread::encode;
pub use stats::{Chunk, Stats};

/// This crate's source, by which two builds can tell that they have the same tasks.
#[doc(hidden)]
pub const SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/source.txt"));
