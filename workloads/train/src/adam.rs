//! The optimiser that a host runs on one block: Adam, with decoupled weight decay.

use fearless_simd::{Level, dispatch};

use crate::Matrix;

const MEAN_KEPT: f32 = 0.9;
const SQUARE_KEPT: f32 = 0.99;
/// Added to each gradient and its square. It bounds the divisor, and keeps the averages for a unit
/// that never fires from decaying into denormals.
const FLOOR: f32 = 1e-14;
/// A tensor with more rows takes smaller steps, since all its rows' steps add up in each output.
const FULL_RATE_ROWS: f32 = 96.0;

pub(crate) struct Adam {
    /// For each tensor, running averages of its gradients and of their squares.
    averages: Vec<[Matrix; 2]>,
    /// The weight that the averages' starting zeros still have.
    unfilled: [f32; 2],
}

impl Adam {
    pub fn new(parameters: &[Matrix]) -> Self {
        let zeros = |it: &Matrix| [(); 2].map(|()| Matrix::zeros(1, it.len()));
        Self { averages: parameters.iter().map(zeros).collect(), unfilled: [1.0; 2] }
    }

    pub fn step(&mut self, parameters: &mut [Matrix], gradients: &[Matrix], rate: f32, decay: f32) {
        self.unfilled = [self.unfilled[0] * MEAN_KEPT, self.unfilled[1] * SQUARE_KEPT];
        let stride = rate * (1.0 - self.unfilled[1]).sqrt() / (1.0 - self.unfilled[0]);
        let tensors = parameters.iter_mut().zip(gradients).zip(&mut self.averages);
        for ((values, gradients), [means, squares]) in tensors {
            assert_eq!(values.shape(), gradients.shape(), "a gradient has its tensor's shape");
            let share = (FULL_RATE_ROWS / values.shape().0 as f32).min(1.0);
            let (stride, kept) = (share * stride, 1.0 - rate * decay);
            dispatch!(Level::new(), _ => update(values, gradients, means, squares, stride, kept));
        }
    }
}

#[inline(always)]
fn update(
    values: &mut [f32],
    gradients: &[f32],
    means: &mut [f32],
    squares: &mut [f32],
    stride: f32,
    kept: f32,
) {
    for (((value, gradient), mean), square) in
        values.iter_mut().zip(gradients).zip(means).zip(squares)
    {
        let gradient = gradient + FLOOR;
        *mean = MEAN_KEPT * *mean + (1.0 - MEAN_KEPT) * gradient;
        *square = SQUARE_KEPT * *square + (1.0 - SQUARE_KEPT) * (gradient * gradient + FLOOR);
        *value = kept * *value - stride * *mean * inverse_root(*square);
    }
}

/// 1 / √x to within 0.2%, by one step of Newton's method. A true root and division would take
/// longer than all the rest, and the processor's own estimate differs from maker to maker.
#[inline(always)]
fn inverse_root(x: f32) -> f32 {
    let guess = f32::from_bits(0x5f37_5a86_u32.wrapping_sub(x.to_bits() >> 1));
    guess * (1.5 - 0.5 * x * guess * guess)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_gradient_of_any_size_moves_a_value_by_the_rate() {
        let (mut values, mut gradients) = ([Matrix::zeros(1, 4)], [Matrix::zeros(1, 4)]);
        gradients[0].copy_from_slice(&[1e-4, -3.0, 500.0, 0.0]);
        let mut adam = Adam::new(&values);
        (0..10).for_each(|_| adam.step(&mut values, &gradients, 0.1, 0.0));
        for (value, expected) in values[0].iter().zip([-1.0, 1.0, -1.0, 0.0]) {
            assert!((value - expected).abs() < 0.003, "{values:?}");
        }
    }
}
