//! Chooses quantisers that meet a bit rate.
//!
//! The model is that a picture's bits are its *complexity* over its scale. It uses no function
//! whose last digit may differ between machines.

use std::collections::VecDeque;

use crate::{Encoder, Kind, Picture, Rate, block::COARSEST};

/// The finest and the coarsest scale, in sixteenths.
const SCALES: (f64, f64) = (16.0, 16.0 * COARSEST as f64);

/// The usual complexity of a sample in an I, a P and a B picture.
const USUAL: [f64; 3] = [32.0, 12.0, 6.0];

fn scale_for(complexity: f64, bits: f64) -> u16 {
    (complexity / bits.max(1.0)).clamp(SCALES.0, SCALES.1).round() as u16
}

fn bits_per_frame(encoder: &Encoder) -> Option<f64> {
    let Rate::Bitrate(bits) = encoder.settings().rate else { return None };
    Some(bits as f64 / encoder.format().frame_rate.value())
}

/// Meets a bit rate in one pass, for a stream whose future is unknown. With a fixed quantiser it
/// does nothing.
///
/// Pictures may be recorded some time after they are assigned, in the same order. The stream
/// depends on that lag, so keep it fixed.
pub struct RateControl {
    bits_per_frame: Option<f64>,
    /// The share of pictures that are of each kind.
    shares: [f64; 3],
    complexities: [f64; 3],
    is_measured: [bool; 3],
    /// The bits spent beyond what was planned, and the frames over which that is made up.
    debt: f64,
    horizon: f64,
    /// What was planned for each picture that is not yet recorded.
    planned: VecDeque<f64>,
    /// The bits spent beyond the rate.
    excess: f64,
}

impl RateControl {
    /// For the start of a stream.
    pub fn new(encoder: &Encoder) -> Self {
        let gop = f64::from(encoder.gop());
        let predicted = ((gop - 1.0) / f64::from(encoder.settings().b_frames + 1)).ceil();
        Self {
            bits_per_frame: bits_per_frame(encoder),
            shares: [1.0, predicted, gop - 1.0 - predicted].map(|count| count / gop),
            complexities: USUAL.map(|usual| usual * encoder.format().frame_bytes() as f64),
            is_measured: [false; 3],
            debt: 0.0,
            horizon: (encoder.format().frame_rate.value() / 2.0).max(8.0),
            planned: VecDeque::new(),
            excess: 0.0,
        }
    }

    /// Sets the picture's quantiser.
    pub fn assign(&mut self, picture: &mut Picture) {
        let Some(rate) = self.bits_per_frame else { return };
        let mean: f64 = self.shares.iter().zip(self.complexities).map(|(share, c)| share * c).sum();
        let allowed = (rate - self.debt / self.horizon).max(rate / 8.0);
        picture.scale = scale_for(mean, allowed);
        // Only what even the finest scale cannot spend is made up with stuffing.
        if f64::from(picture.scale) == SCALES.0 && self.excess < -2.0 * rate {
            picture.least_bits = (rate - (self.excess + 2.0 * rate) / self.horizon) as u64;
        }
        // An intra picture is meant to be large, and those after it are meant to be small.
        self.planned.push_back(rate * self.complexities[picture.kind as usize] / mean);
    }

    /// Learns what a picture took.
    pub fn record(&mut self, picture: &Picture, bits: u64) {
        let (Some(rate), Some(planned)) = (self.bits_per_frame, self.planned.pop_front()) else {
            return;
        };
        self.excess += bits as f64 - rate;
        self.debt += bits as f64 - planned;
        // Plans that do not add up to the rate, as with many scene cuts, become debt by degrees.
        self.debt += (self.excess - self.debt) / (2.0 * self.horizon);
        let (kind, complexity) = (picture.kind as usize, bits as f64 * f64::from(picture.scale));
        if bits > picture.least_bits + 128 {
            if picture.kind == Kind::I && !self.is_measured[kind] {
                self.complexities = USUAL.map(|usual| complexity * usual / USUAL[0]);
            }
            let weight = if self.is_measured[kind] { 0.3 } else { 1.0 };
            self.complexities[kind] += weight * (complexity - self.complexities[kind]);
            self.is_measured[kind] = true;
        }
    }
}

/// Meets a bit rate over pictures that are all at hand, by coding them more than once. Each pass
/// aims at one scale for all, and corrects itself as it goes.
pub(crate) struct Passes {
    budget: f64,
    /// By picture: from the last pass, or from this one where it has got to.
    complexities: Vec<f64>,
    done: usize,
    spent: f64,
    /// What the last pass said of the pictures done, and of those to come.
    foretold: (f64, f64),
    /// What the pictures done turned out to be.
    found: f64,
    /// The finest and the coarsest scale of this pass.
    scales: (u16, u16),
    count: u32,
}

impl Passes {
    const MOST: u32 = 5;
    const TOLERANCE: f64 = 0.015;

    /// `None` with a fixed quantiser.
    pub(crate) fn new(encoder: &Encoder, kinds: impl Iterator<Item = Kind>) -> Option<Self> {
        let samples = encoder.format().frame_bytes() as f64;
        let complexities = Vec::from_iter(kinds.map(|kind| USUAL[kind as usize] * samples));
        Some(Self::over(bits_per_frame(encoder)? * complexities.len() as f64, complexities, 1))
    }

    fn over(budget: f64, complexities: Vec<f64>, count: u32) -> Self {
        let (foretold, scales) = ((0.0, complexities.iter().sum()), (u16::MAX, 0));
        Self { budget, complexities, done: 0, spent: 0.0, foretold, found: 0.0, scales, count }
    }

    pub(crate) fn assign(&mut self, picture: &mut Picture) {
        let (past, future) = self.foretold;
        // A little of the future counts as evidence too, so that one picture does not sway it.
        let prior = 0.1 * future + 1.0;
        let correction = (self.found + prior) / (past + prior);
        let left = self.budget - self.spent;
        let even = f64::from(scale_for((past + future) * correction, self.budget));
        // Quality stays even, if need be at the price of another pass.
        let (finest, coarsest) = ((even / 1.5) as u16, (even * 1.5) as u16);
        picture.scale = scale_for(future * correction, left).clamp(finest, coarsest);
        self.scales = (self.scales.0.min(picture.scale), self.scales.1.max(picture.scale));
        if self.done + 1 == self.complexities.len() && self.is_last() {
            picture.least_bits = (left - self.budget * Self::TOLERANCE / 2.0) as u64;
        }
    }

    pub(crate) fn record(&mut self, picture: &Picture, bits: u64) {
        let complexity = bits as f64 * f64::from(picture.scale);
        let foretold = std::mem::replace(&mut self.complexities[self.done], complexity);
        self.foretold = (self.foretold.0 + foretold, self.foretold.1 - foretold);
        self.found += complexity;
        self.spent += bits as f64;
        self.done += 1;
    }

    /// Whether this pass is to be kept, however it ends.
    fn is_last(&self) -> bool {
        let is_finest = f64::from(self.scales.1) == SCALES.0 && self.spent < self.budget;
        self.count == Self::MOST || (self.count > 1 && is_finest)
    }

    /// Another pass, unless this one will do.
    pub(crate) fn next(self) -> Option<Self> {
        let is_met = self.count > 1 && (self.spent / self.budget - 1.0).abs() <= Self::TOLERANCE;
        let is_hopeless = f64::from(self.scales.0) == SCALES.1 && self.spent > self.budget;
        let is_final = is_met || is_hopeless || self.count == Self::MOST;
        (!is_final).then(|| Self::over(self.budget, self.complexities, self.count + 1))
    }
}
