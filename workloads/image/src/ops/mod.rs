//! The built-in operations.
//!
//! Each gives the same bits on every machine. Sums of `f32` are taken in a fixed order, one sample
//! to a lane and with no fused multiply-add, and weights come from `libm`, not from the system.

/// Evaluates `$work` compiled for the best instruction set. What it calls must be inlined.
macro_rules! vectorised {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!($crate::ops::level(), $simd => $work)
    };
}

mod alpha;
mod blur;
mod convolve;
mod floats;
mod histogram;
mod median;
mod network;
mod point;
mod resize;
mod sums;
#[cfg(test)]
mod tests;
mod unrolled;

use std::sync::LazyLock;

pub use blur::{Blur, Sharpen};
pub use convolve::{Convolve, Sobel};
use fearless_simd::Level;
pub use median::Median;
pub use point::{Convert, Gamma, Greyscale, Threshold};
pub use resize::Resize;

#[allow(unsafe_code, reason = "linkme places its entries in a link section")]
mod entries {
    use super::*;

    crate::operation!(Blur, Sharpen, Convolve, Sobel, Median, resize::Pass);
    crate::operation!(Convert, Gamma, Greyscale, Threshold);
}

fn level() -> Level {
    static BEST: LazyLock<Level> = LazyLock::new(Level::new);
    #[cfg(test)]
    if let Some(level) = tests::LEVEL.get() {
        return level;
    }
    *BEST
}
