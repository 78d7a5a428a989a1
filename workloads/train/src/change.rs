//! What a block did to the parameters, at a byte for each.
//!
//! Every block sends its change back every epoch, which is most of the traffic. A change is a noisy
//! estimate to begin with, so rounding it costs no accuracy.

use fearless_simd::{Level, dispatch};

use crate::{Matrix, matrix::round};

/// The values that share a scale. A run is that scale as an `f32`, then an `i8` for each value.
const RUN: usize = 64;
const SCALE: usize = size_of::<f32>();

pub(crate) fn pack(before: &[Matrix], after: &[Matrix]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(packed_length(before));
    for (before, after) in before.iter().zip(after) {
        dispatch!(Level::new(), _ => for (before, after) in before.chunks(RUN).zip(after.chunks(RUN)) {
            let changes = || after.iter().zip(before).map(|(after, before)| after - before);
            // Sizes order as their bits do, with NaN highest, so that it is not lost.
            let largest = changes().map(|change| change.abs().to_bits()).fold(0, u32::max);
            let scale = f32::from_bits(largest) / f32::from(i8::MAX) + f32::MIN_POSITIVE;
            bytes.extend(scale.to_le_bytes());
            let inverse = scale.recip();
            bytes.extend(changes().map(|change| round(change * inverse) as u8));
        });
    }
    bytes
}

pub(crate) fn packed_length(tensors: &[Matrix]) -> usize {
    tensors.iter().map(|tensor| tensor.len() + tensor.len().div_ceil(RUN) * SCALE).sum()
}

/// Adds a change, which must be of [`packed_length`], to `sums`.
pub(crate) fn add(mut packed: &[u8], sums: &mut [Matrix]) {
    for tensor in sums {
        dispatch!(Level::new(), _ => for sums in tensor.chunks_mut(RUN) {
            let (scale, rest) = packed.split_first_chunk().expect("its length was checked");
            let (scale, (steps, rest)) = (f32::from_le_bytes(*scale), rest.split_at(sums.len()));
            for (sum, step) in sums.iter_mut().zip(steps) {
                *sum += f32::from(step.cast_signed()) * scale;
            }
            packed = rest;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_arrives_to_within_half_a_step_and_nan_is_kept() {
        let mut random = fastrand::Rng::with_seed(1);
        let before = [Matrix::zeros(3, 50), Matrix::zeros(1, 5), Matrix::zeros(1, 2)];
        let (mut after, mut sums) = (before.clone(), before.clone());
        after[0].fill_with(|| random.f32() * 2.0 - 1.0);
        after[2][1] = f32::NAN;

        let packed = pack(&before, &after);
        assert_eq!(packed.len(), packed_length(&before));
        add(&packed, &mut sums);
        assert!(sums[0].iter().zip(&*after[0]).all(|(got, sent)| (got - sent).abs() < 0.5 / 126.0));
        assert_eq!(*sums[1], [0.0; 5]);
        assert!(sums[2][1].is_nan());
    }
}
