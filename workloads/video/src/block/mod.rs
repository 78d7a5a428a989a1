//! A macroblock's samples, from prediction to quantised coefficients and back.

mod pixels;
mod quantiser;
mod residual;
mod transform;

pub(crate) use pixels::{
    Luma, Pair, Pixels, Samples, deviation, diagonal_average, load_luma, load_pair,
};
pub(crate) use quantiser::{COARSEST, Quantiser};
pub(crate) use residual::{Levels, code_residual};
