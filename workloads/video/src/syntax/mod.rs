//! The three standards' bitstreams.

mod bits;
mod codes;
mod coefficients;
mod headers;
mod slice;

pub(crate) use bits::{BitWriter, Bits, Cursor};
pub(crate) use codes::vector_lengths;
pub(crate) use headers::{Headers, f_codes, ranges};
pub(crate) use slice::{Mode, Slice};
