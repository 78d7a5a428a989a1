//! Softmax and cross-entropy.

use std::ops::AddAssign;

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use crate::{Matrix, matrix::round};

/// How well some rows were classified.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    rows: u64,
    correct: u64,
    loss: f64,
}

impl Tally {
    pub fn mean_loss(self) -> f64 {
        self.loss / self.rows as f64
    }

    pub fn accuracy(self) -> f64 {
        self.correct as f64 / self.rows as f64
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.correct += other.correct;
        self.loss += other.loss;
    }
}

/// The class with the highest score; the first, of several.
pub(crate) fn best(scores: &[f32]) -> usize {
    let top = highest(scores);
    scores.iter().position(|score| *score == top).unwrap_or(0)
}

#[inline(always)]
fn highest(scores: &[f32]) -> f32 {
    scores.iter().fold(f32::NEG_INFINITY, |top, score| if *score > top { *score } else { top })
}

/// Applies softmax to each row, and tallies the result.
pub(crate) fn turn_into_probabilities(scores: &mut Matrix, labels: &[u32]) -> Tally {
    assert_eq!(scores.shape().0, labels.len(), "`forward` must score every row");
    let mut tally = Tally { rows: labels.len() as u64, ..Tally::default() };
    for (row, label) in scores.rows_mut().zip(labels) {
        let (top, (before, after)) = (highest(row), row.split_at(*label as usize));
        tally.correct += u64::from(after[0] == top && !before.contains(&top));
        tally.loss += f64::from(top - after[0]);
        row.iter_mut().for_each(|score| *score -= top);
    }
    let values = &mut **scores;
    dispatch!(Level::new(), _ => values.iter_mut().for_each(|it| *it = exp(*it)));
    // One logarithm serves many rows. A sum is at most the number of classes, so none overflows.
    let mut product = 1.0;
    for row in scores.rows_mut() {
        let sum: f32 = row.iter().sum();
        let share = sum.recip();
        row.iter_mut().for_each(|it| *it *= share);
        product *= f64::from(sum);
        if product > 1e200 {
            tally.loss += std::mem::replace(&mut product, 1.0).ln();
        }
    }
    tally.loss += product.ln();
    tally
}

/// Replaces the scores with the derivatives of the rows' mean loss by them.
pub(crate) fn turn_into_slopes(scores: &mut Matrix, labels: &[u32]) -> Tally {
    let tally = turn_into_probabilities(scores, labels);
    scores.rows_mut().zip(labels).for_each(|(row, label)| row[*label as usize] -= 1.0);
    let share = (labels.len() as f32).recip();
    scores.iter_mut().for_each(|slope| *slope *= share);
    tally
}

/// e^x for x ≤ 0. Unlike the C library's, it vectorises, and gives the same bits on every host.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Smaller probabilities would lead to denormal gradients, which some processors take a
    // hundred times as long over.
    const LEAST: f32 = -25.0;
    let x = if x < LEAST { LEAST } else { x };
    let twos = round(x * std::f32::consts::LOG2_E);
    let rest = x - twos as f32 * std::f32::consts::LN_2;
    let series = [120.0, 24.0, 6.0, 2.0, 1.0, 1.0]
        .iter()
        .fold(1.0 / 720.0, |sum: f32, factorial: &f32| sum * rest + factorial.recip());
    series * f32::from_bits(twos.cast_unsigned().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_and_keeps_nan() {
        for x in (0..2500).map(|step| step as f32 * -0.01) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 3e-6, "{x}");
        }
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn the_loss_is_cross_entropy_even_for_huge_scores() {
        let mut scores = Matrix::zeros(3, 2);
        scores.copy_from_slice(&[0.0, 0.0, 1000.0, 0.0, -1000.0, 0.0]);
        let tally = turn_into_probabilities(&mut scores, &[1, 1, 1]);
        assert!((tally.loss - 1000.0 - 2_f64.ln()).abs() < 1e-6);
        assert_eq!(tally.correct, 1);
    }
}
