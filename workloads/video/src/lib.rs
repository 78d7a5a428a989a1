//! H.261, MPEG-1 and MPEG-2 encoding on a Jinni grid.

mod error;
mod frame;
mod settings;
mod stats;

pub use error::Error;
pub use frame::{Colour, Format, Frame, Input, Ratio};
pub use settings::{Codec, Rate, Search, Settings};
pub use stats::{Chunk, Stats};
