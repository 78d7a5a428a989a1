//! The architectures that come with the crate.

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use crate::{Architecture, Matrix, Tensor, dense};

/// Softmax regression: one dense layer, named `linear`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Softmax;

crate::register!(Softmax);

impl Architecture for Softmax {
    const NAME: &'static str = "softmax";
    type Scratch = ();

    fn tensors(&self, features: usize, classes: usize) -> Vec<Tensor> {
        // The loss is convex, so there is no symmetry to break.
        dense::tensors("linear", features, classes).map(|it| Tensor { spread: 0.0, ..it }).into()
    }

    fn forward(&self, parameters: &[Matrix], input: &Matrix, _: &mut (), scores: &mut Matrix) {
        dense::forward(parameters, input, scores);
    }

    fn backward(
        &self,
        _: &[Matrix],
        input: &Matrix,
        _: &mut (),
        slopes: &Matrix,
        gradients: &mut [Matrix],
    ) {
        dense::backward(input, slopes, gradients);
    }
}

/// A multilayer perceptron: dense layers named `layers.0` onward, with ReLU between them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mlp {
    /// The width of each hidden layer.
    pub hidden: Vec<usize>,
}

impl Default for Mlp {
    /// One hidden layer of 128.
    fn default() -> Self {
        Self { hidden: vec![128] }
    }
}

crate::register!(Mlp);

impl Architecture for Mlp {
    const NAME: &'static str = "mlp";
    /// For each hidden layer, its output and the slopes there.
    type Scratch = Vec<[Matrix; 2]>;

    fn tensors(&self, features: usize, classes: usize) -> Vec<Tensor> {
        let widths = [&[features], &self.hidden[..], &[classes]].concat();
        let layers = widths.windows(2).enumerate();
        layers.flat_map(|(n, it)| dense::tensors(&format!("layers.{n}"), it[0], it[1])).collect()
    }

    fn forward(
        &self,
        parameters: &[Matrix],
        input: &Matrix,
        scratch: &mut Self::Scratch,
        scores: &mut Matrix,
    ) {
        scratch.resize_with(self.hidden.len(), Default::default);
        let mut input = input;
        for ([output, _], layer) in scratch.iter_mut().zip(parameters.chunks(2)) {
            dense::forward(layer, input, output);
            let values = &mut **output;
            dispatch!(Level::new(), _ => {
                values.iter_mut().for_each(|it| *it = if *it < 0.0 { 0.0 } else { *it });
            });
            input = output;
        }
        dense::forward(&parameters[2 * self.hidden.len()..], input, scores);
    }

    fn backward(
        &self,
        parameters: &[Matrix],
        input: &Matrix,
        scratch: &mut Self::Scratch,
        slopes: &Matrix,
        gradients: &mut [Matrix],
    ) {
        let mut slopes = slopes;
        for (hidden, [output, earlier]) in scratch.iter_mut().enumerate().rev() {
            let next_layer = 2 * (hidden + 1);
            dense::backward(output, slopes, &mut gradients[next_layer..]);
            dense::propagate(&parameters[next_layer..], slopes, earlier);
            let pairs = earlier.iter_mut().zip(output.iter());
            dispatch!(Level::new(), _ => {
                pairs.for_each(|(slope, value)| *slope = if *value > 0.0 { *slope } else { 0.0 });
            });
            slopes = earlier;
        }
        dense::backward(input, slopes, gradients);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gradient_error;

    #[test]
    fn gradients_match_finite_differences() {
        assert!(gradient_error(&Softmax) < 0.02);
        for hidden in [vec![], vec![7], vec![9, 4, 6]] {
            assert!(gradient_error(&Mlp { hidden }) < 0.02);
        }
    }
}
