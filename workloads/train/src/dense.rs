//! The fully connected layer, from which architectures can be built.
//!
//! A layer has two consecutive tensors, its weights and then its biases, and each function takes
//! the slice that starts with them.

use fearless_simd::{Level, dispatch};

use crate::{Matrix, Tensor};

/// The tensors `NAME.weight`, of `inputs` rows and `outputs` columns, and `NAME.bias`.
pub fn tensors(name: &str, inputs: usize, outputs: usize) -> [Tensor; 2] {
    // Glorot and Bengio's range, which keeps signals and gradients at about the same size.
    let spread = (6.0 / (inputs as f32 + outputs as f32)).sqrt();
    [
        Tensor { name: format!("{name}.weight"), rows: inputs, columns: outputs, spread },
        Tensor { name: format!("{name}.bias"), rows: 1, columns: outputs, spread: 0.0 },
    ]
}

/// Sets `output` to `input × weight + bias`.
pub fn forward(layer: &[Matrix], input: &Matrix, output: &mut Matrix) {
    output.set_product(input, &layer[0]);
    let biases = &*layer[1];
    dispatch!(Level::new(), _ => {
        for row in output.rows_mut() {
            row.iter_mut().zip(biases).for_each(|(value, bias)| *value += bias);
        }
    });
}

/// Sets the layer's `gradients`, from its input and the slopes of the loss at its output.
pub fn backward(input: &Matrix, slopes: &Matrix, gradients: &mut [Matrix]) {
    gradients[0].set_product(input.transposed(), slopes);
    let sums = &mut *gradients[1];
    sums.fill(0.0);
    dispatch!(Level::new(), _ => {
        for row in slopes.rows() {
            sums.iter_mut().zip(row).for_each(|(sum, slope)| *sum += slope);
        }
    });
}

/// Sets `earlier` to the slopes of the loss at the layer's input, from those at its output.
pub fn propagate(layer: &[Matrix], slopes: &Matrix, earlier: &mut Matrix) {
    earlier.set_product(slopes, layer[0].transposed());
}
