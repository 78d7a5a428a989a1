//! H.261, MPEG-1 and MPEG-2 encoding on a Jinni grid.
//!
//! A [`Job`] goes from one file to another, with these encoders or with ffmpeg's. [`Live`] shares
//! out each frame as it comes.
//!
//! [`encode`] turns frames into a stream, with a few groups of pictures for each task.

mod bands;
mod block;
mod chunked;
mod encoder;
mod error;
mod ffmpeg;
mod frame;
mod job;
mod journal;
mod layout;
mod live;
mod motion;
mod output;
mod planes;
mod planner;
mod prediction;
mod rate;
mod reference;
mod scene;
mod sequence;
mod settings;
mod simd;
mod source;
mod spool;
mod spread;
mod stats;
mod stored;
mod syntax;
#[cfg(test)]
mod tests;

pub use chunked::{Library, Modern};
pub use error::Error;
pub use frame::{Colour, Format, Frame, Input, Ratio};
pub use job::{Job, JobError, Method, OpenJob, Progress, SlowLink, Summary};
pub use live::{Delays, Live, LiveReport};
pub use settings::{Codec, Rate, Search, Settings};
pub use source::Frames;
pub use spread::encode;
pub use stats::{Chunk, Stats};

use self::{
    encoder::{Encoder, Part},
    planes::Strip,
    planner::{Kind, Picture, Planner},
    rate::RateControl,
    reference::Reference,
};

/// A hash of this crate's source, by which two builds can tell that they have the same tasks.
#[doc(hidden)]
pub const FINGERPRINT: &str = env!("FINGERPRINT");
