//! The options of a training run, and the sizes of the steps that follow from them.

use crate::{Error, blocks::Deal, pass::Lesson};

/// How to train.
#[derive(Clone, Debug)]
pub struct Options {
    /// The number of passes over the training rows. The default is 30.
    pub epochs: usize,
    /// Decides the split, the blocks, the first parameters and the order of rows.
    pub seed: u64,
    /// The share of each class to hold out, from 0 to below 1. The default is 0.2.
    pub test_fraction: f64,
    /// Adam's rate at the start. It falls evenly to 0 at the end. By default it follows the
    /// number of blocks.
    pub learning_rate: Option<f32>,
    /// The most rows in one step. By default it follows the length of a block.
    pub batch_size: Option<usize>,
    /// The number of blocks, which is the most cores that can work at once. By default it follows
    /// the number of rows.
    pub blocks: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            epochs: 30,
            seed: 0,
            test_fraction: 0.2,
            learning_rate: None,
            batch_size: None,
            blocks: None,
        }
    }
}

impl Options {
    /// Refuses values that are out of range, as [`train`](crate::train) would.
    pub fn check(&self) -> Result<(), Error> {
        let rules = [
            (self.epochs > 0, "the number of epochs must be at least 1"),
            ((0.0..1.0).contains(&self.test_fraction), "the test split must be from 0 to below 1"),
            (
                self.learning_rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0),
                "the learning rate must be above 0, and at most 1",
            ),
            (self.batch_size != Some(0), "the batch size must be at least 1"),
            (self.blocks != Some(0), "the number of blocks must be at least 1"),
        ];
        rules
            .into_iter()
            .try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Error::Option(rule)))
    }
}

pub(crate) struct Schedule {
    epochs: usize,
    rate: f32,
    batch: usize,
    decay: f32,
    /// How much of one epoch's combined change carries into the next.
    pub momentum: f32,
}

impl Schedule {
    pub fn new(options: &Options, deal: &Deal, parameters: usize) -> Self {
        // The mean of n blocks' changes has 1/√n of the noise of one, so steps can be that much
        // bolder, up to where one block's own steps become unstable.
        let boldness = (deal.blocks as f32).sqrt();
        // Small batches learn more from a row. But once the optimiser's state outgrows the cache,
        // a step costs too much to take so often.
        let largest_batch = if parameters < 1 << 15 { 64 } else { 128 };
        let batch = (deal.training.len() / deal.blocks / 16).clamp(16, largest_batch);
        Self {
            epochs: options.epochs,
            rate: options.learning_rate.unwrap_or((0.005 * boldness).min(0.02)),
            batch: options.batch_size.unwrap_or(batch),
            // A prior on the weights, which counts for less as the evidence grows.
            decay: (400.0 / deal.training.len() as f32).min(0.3),
            momentum: (1.0 - boldness.recip()).min(0.85),
        }
    }

    /// For the epoch with this index. The seed is for the caller to fill in.
    pub fn lesson(&self, epoch: usize) -> Lesson {
        let rate = |epoch: usize| self.rate * (self.epochs - epoch) as f32 / self.epochs as f32;
        Lesson {
            seed: 0,
            batch: self.batch,
            rates: [epoch, epoch + 1].map(rate),
            decay: self.decay,
        }
    }
}
