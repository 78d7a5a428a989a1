//! Image filters in tiles, on a Jinni grid.
//!
//! ```no_run
//! use jinni_image::{Chain, Job, Options};
//!
//! #[jinni::main]
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let chain = Chain::parse(["median=5", "sharpen"])?;
//!     let job = Job::new("in.tif", "out.png", &chain, Options::default())?;
//!     job.run(&jinni::Grid::connect_blocking()?, |_progress| {})?;
//!     Ok(())
//! }
//! ```
//!
//! A whole [`Chain`] runs in one visit to each tile, which carries the halo that the chain needs.
//! The output is the same, bit for bit, for any tiling, hosts and instruction set. To add an
//! operation of your own, implement [`Operation`].
//!
//! Jobs read, decode and write files, so they block. From async code, use `spawn_blocking`.

mod buffer;
mod chain;
mod conversion;
mod error;
mod folder;
mod formats;
mod geometry;
mod job;
mod operation;
pub mod ops;
mod pipeline;
mod raster;
mod rendering;
mod strips;
mod tasks;
mod tile;
mod tiling;
mod unnamed;

pub use chain::{Chain, SYNTAX, Step};
pub use conversion::{Note, Summary};
pub use error::{Error, Fault};
pub use folder::Folder;
pub use formats::Format;
pub use geometry::{Channels, Depth, MAX_PIXELS, MAX_SIDE, Rect, Shape};
pub use job::{Job, Options, Outcome, Progress};
pub use operation::{Operation, Registered};
pub use tile::{Sample, Tile, TileMut};

/// A hash of this crate's source, by which two builds can tell that they have the same tasks.
#[doc(hidden)]
pub const FINGERPRINT: &str = env!("FINGERPRINT");

/// What [`operation!`] expands to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use linkme;

    pub use crate::operation::{Entry, OPERATIONS};
}
