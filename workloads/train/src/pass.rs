//! What a host does with one block in one epoch.

use std::time::{Duration, Instant, SystemTime};

use futures::future::try_join;
use jinni::{Blob, Bytes, TaskContext, TaskResult};
use serde::{Deserialize, Serialize};

use crate::{
    Architecture, Matrix, Tensor,
    adam::Adam,
    blocks::{Block, shuffle},
    change,
    loss::{self, Tally},
    matrix::read_values,
};

/// The rows that are scored at once, when nothing is learned from them.
pub(crate) const SCORING_BATCH: usize = 128;

/// A pass over a block. Its outcome depends on these fields alone, so it can run anywhere, again.
#[derive(Serialize, Deserialize)]
pub struct Pass<A> {
    pub(crate) architecture: A,
    pub(crate) features: usize,
    pub(crate) classes: usize,
    /// The values of every tensor, in order.
    pub(crate) parameters: Blob,
    pub(crate) block: Blob,
    /// The block's other rows, which follow these, are for testing.
    pub(crate) training_rows: usize,
    /// Whether to test the parameters as they arrive. That saves sending them out a second time.
    pub(crate) tests: bool,
    pub(crate) lesson: Option<Lesson>,
}

/// How to learn from the training rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Lesson {
    /// Orders the rows.
    pub seed: u64,
    pub batch: usize,
    /// The learning rate goes evenly from the first to the second.
    pub rates: [f32; 2],
    pub decay: f32,
}

/// What a pass gives back.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// Packed by [`change::pack`]; empty if there was no lesson.
    pub(crate) change: Bytes,
    pub(crate) training: Tally,
    pub(crate) test: Tally,
    pub(crate) host: String,
    /// By the host's clock, once it had the data.
    pub(crate) began: Duration,
    pub(crate) took: Duration,
}

impl<A: Architecture> Pass<A> {
    /// The body of the task.
    pub async fn run(self, cx: TaskContext) -> TaskResult<Outcome> {
        let (values, rows) = try_join(self.parameters.read(), self.block.read()).await?;
        let (began, clock) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());

        let tensors = self.architecture.tensors(self.features, self.classes);
        let mut parameters = Vec::from_iter(tensors.iter().map(Tensor::zeros));
        let mut values = &values[..];
        for tensor in &mut parameters {
            read_values(values, tensor);
            values = &values[size_of_val(&**tensor)..];
        }
        let block = Block { bytes: &rows, features: self.features };
        let test = if self.tests { self.test(&block, &parameters) } else { Tally::default() };
        let learned = self.lesson.map(|lesson| self.learn(&block, &parameters, lesson));
        let (change, training) = learned.unwrap_or_default();
        let host = cx.host_name().into();
        Ok(Outcome { change, training, test, host, began, took: clock.elapsed() })
    }

    fn test(&self, block: &Block, parameters: &[Matrix]) -> Tally {
        let (mut batch, mut tally) = (Batch::<A>::new(), Tally::default());
        for rows in Vec::from_iter(self.training_rows..block.rows()).chunks(SCORING_BATCH) {
            self.score(block, rows, parameters, &mut batch);
            tally += loss::turn_into_probabilities(&mut batch.scores, &batch.labels);
        }
        tally
    }

    fn learn(&self, block: &Block, start: &[Matrix], lesson: Lesson) -> (Bytes, Tally) {
        let (mut batch, mut tally) = (Batch::<A>::new(), Tally::default());
        let (mut parameters, mut gradients) = (start.to_vec(), start.to_vec());
        let mut adam = Adam::new(start);
        let mut order = Vec::from_iter(0..self.training_rows);
        shuffle(&mut order, &mut fastrand::Rng::with_seed(lesson.seed));

        // Batches are of equal size, since Adam would take a full step on a remainder of one row.
        let steps = order.len().div_ceil(lesson.batch);
        let [first_rate, last_rate] = lesson.rates;
        for step in 0..steps {
            let rows = &order[step * order.len() / steps..(step + 1) * order.len() / steps];
            self.score(block, rows, &parameters, &mut batch);
            let Batch { input, labels, scratch, scores } = &mut batch;
            tally += loss::turn_into_slopes(scores, labels);
            self.architecture.backward(&parameters, input, scratch, scores, &mut gradients);
            let rate = first_rate + (last_rate - first_rate) * step as f32 / steps as f32;
            adam.step(&mut parameters, &gradients, rate, lesson.decay);
        }
        (change::pack(start, &parameters).into(), tally)
    }

    fn score(&self, block: &Block, rows: &[usize], parameters: &[Matrix], batch: &mut Batch<A>) {
        block.gather(rows, &mut batch.input, &mut batch.labels);
        self.architecture.forward(parameters, &batch.input, &mut batch.scratch, &mut batch.scores);
        let expected = (rows.len(), self.classes);
        assert_eq!(batch.scores.shape(), expected, "`forward` must score each class of each row");
    }
}

struct Batch<A: Architecture> {
    input: Matrix,
    labels: Vec<u32>,
    scratch: A::Scratch,
    scores: Matrix,
}

impl<A: Architecture> Batch<A> {
    fn new() -> Self {
        let (input, labels, scratch, scores) = Default::default();
        Self { input, labels, scratch, scores }
    }
}
