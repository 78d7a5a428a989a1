//! Trains a network of your own design on the grid: here, one whose hidden units each multiply two
//! linear functions of the input. It tells rings apart, which softmax regression cannot.
//!
//! ```text
//! cargo run --release --example architecture
//! ```

use jinni::Grid;
use jinni_train::{Architecture, Dataset, Matrix, Options, Softmax, Tensor, dense, train};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Gated {
    units: usize,
}

jinni_train::register!(Gated);

#[derive(Default)]
struct Scratch {
    value: Matrix,
    gate: Matrix,
    hidden: Matrix,
}

impl Architecture for Gated {
    const NAME: &'static str = "gated";
    type Scratch = Scratch;

    fn tensors(&self, features: usize, classes: usize) -> Vec<Tensor> {
        let value = dense::tensors("value", features, self.units);
        let gate = dense::tensors("gate", features, self.units);
        [value, gate, dense::tensors("output", self.units, classes)].concat()
    }

    fn forward(&self, layers: &[Matrix], input: &Matrix, kept: &mut Scratch, scores: &mut Matrix) {
        dense::forward(&layers[0..], input, &mut kept.value);
        dense::forward(&layers[2..], input, &mut kept.gate);
        kept.hidden.clone_from(&kept.value);
        multiply(&mut kept.hidden, &kept.gate);
        dense::forward(&layers[4..], &kept.hidden, scores);
    }

    fn backward(
        &self,
        layers: &[Matrix],
        input: &Matrix,
        Scratch { value, gate, hidden }: &mut Scratch,
        slopes: &Matrix,
        gradients: &mut [Matrix],
    ) {
        dense::backward(hidden, slopes, &mut gradients[4..]);
        dense::propagate(&layers[4..], slopes, hidden);
        // The slope at each factor is the slope at the product, times the other factor.
        multiply(gate, hidden);
        multiply(value, hidden);
        dense::backward(input, gate, &mut gradients[0..]);
        dense::backward(input, value, &mut gradients[2..]);
    }
}

fn multiply(values: &mut [f32], factors: &[f32]) {
    values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
}

/// Points on three rings, one inside the other.
fn rings() -> Result<Dataset, jinni_train::Error> {
    let mut random = fastrand::Rng::with_seed(1);
    let labels = Vec::from_iter((0..3000).map(|row| row % 3));
    let points = labels.iter().flat_map(|ring| {
        let (radius, angle) = (*ring as f32 + 0.8 * random.f32(), 360.0 * random.f32());
        [radius * angle.to_radians().cos(), radius * angle.to_radians().sin()]
    });
    Dataset::new(points.collect(), labels, ["inner", "middle", "outer"].map(String::from).into())
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let gated = Gated { units: 16 };
    anyhow::ensure!(jinni_train::gradient_error(&gated) < 0.02, "`backward` is wrong");

    let (grid, data, options) = (Grid::connect().await?, rings()?, Options::default());
    let (_, linear) = train(&grid, Softmax, &data, &options, |_| {}).await?;
    let (model, report) = train(&grid, gated, &data, &options, |_| {}).await?;
    for (name, report) in [(Softmax::NAME, linear), (Gated::NAME, report)] {
        println!("{name}: {:.1}% of the test split", 100.0 * report.test_accuracy.unwrap_or(0.0));
    }
    println!("(0, 1.4) is on the {} ring", model.classes()[model.predict(&[0.0, 1.4])[0]]);
    Ok(())
}
