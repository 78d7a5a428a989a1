//! The client's side of training: it sends the parameters out, and combines what comes back.
//!
//! In an epoch, every block takes many small steps of its own from the same parameters. The mean of
//! their changes is then applied with Nesterov momentum, which makes up for the steps that blocks
//! took side by side and not one after another. Changes are summed in the order of the blocks.

use std::time::Instant;

use fastrand::Rng;
use jinni::{Blob, prelude::*};

use crate::{
    Architecture, Dataset, Epoch, Error, Matrix, Model, Options, Report, Tensor,
    blocks::Deal,
    change,
    dataset::Scaling,
    loss::Tally,
    matrix::write_values,
    pass::{Lesson, Pass},
    report::Timesheet,
    schedule::Schedule,
};

/// The most values in a model's tensors. A host holds five copies for each block under way.
pub const MAX_PARAMETERS: usize = 1 << 27;

/// Beyond this, labels that hardly repeat are taken for measurements or ids.
const FEW_CLASSES: usize = 20;

/// Trains a classifier on the grid. `on_epoch` hears of each epoch, once its test result is in.
///
/// On hosts with one type of CPU, the model depends on the data, the architecture and the options
/// alone: it is the same to the last bit on any number of hosts, and if some are lost.
pub async fn train<A: Architecture>(
    grid: &Grid,
    architecture: A,
    data: &Dataset,
    options: &Options,
    mut on_epoch: impl FnMut(&Epoch),
) -> Result<(Model<A>, Report), Error> {
    let mut trainer = Trainer::new(grid, architecture, data, options).await?;
    let has_test = trainer.test_rows > 0;
    let mut epochs: Vec<Epoch> = Vec::new();
    // Each round tests what the one before it learned, so one more follows the last epoch.
    for number in 0..=options.epochs {
        let (learns, tests) = (number < options.epochs, number > 0 && has_test);
        let (epoch, test) = match learns || tests {
            true => trainer.round(number, learns, tests).await?,
            false => Default::default(),
        };
        if let Some(last) = epochs.last_mut() {
            last.test_loss = tests.then(|| test.mean_loss());
            last.test_accuracy = tests.then(|| test.accuracy());
            on_epoch(last);
        }
        epochs.extend(epoch);
    }

    let Trainer { model, blocks, test_rows, .. } = trainer;
    let report = Report {
        train_rows: data.rows() - test_rows,
        test_rows,
        blocks: blocks.len(),
        parameters: model.parameters.iter().map(|tensor| tensor.len()).sum(),
        test_loss: epochs.last().and_then(|last| last.test_loss),
        test_accuracy: epochs.last().and_then(|last| last.test_accuracy),
        epochs,
    };
    Ok((model, report))
}

struct Trainer<'a, A> {
    grid: &'a Grid,
    schedule: Schedule,
    random: Rng,
    /// Each with its number of training rows.
    blocks: Vec<(Blob, usize)>,
    test_rows: usize,
    model: Model<A>,
    velocity: Vec<Matrix>,
}

impl<'a, A: Architecture> Trainer<'a, A> {
    async fn new(
        grid: &'a Grid,
        architecture: A,
        data: &Dataset,
        options: &Options,
    ) -> Result<Self, Error> {
        options.check()?;
        if data.labels.iter().all(|label| *label == data.labels[0]) {
            return Err(Error::OneClass);
        }
        if data.classes.len() > FEW_CLASSES.max(data.rows() / 2) {
            return Err(Error::Measurements { classes: data.classes.len(), rows: data.rows() });
        }
        let tensors = architecture.tensors(data.features(), data.classes.len());
        let sizes = tensors.iter().map(|it| it.rows.saturating_mul(it.columns));
        let parameters = sizes.clone().fold(0, usize::saturating_add);
        if sizes.min().unwrap_or(0) == 0 || parameters > MAX_PARAMETERS {
            return Err(Error::ModelSize);
        }

        let mut random = Rng::with_seed(options.seed);
        let deal = Deal::new(data, options.test_fraction, options.blocks, &mut random)?;
        let scaling = Scaling::fit(data, &deal.training);
        let mut blocks = Vec::new();
        for block in 0..deal.blocks {
            let (bytes, training_rows) = deal.encode(block, data, &scaling);
            blocks.push((grid.put(bytes).await?, training_rows));
        }
        let model = Model {
            architecture,
            parameters: tensors.iter().map(|tensor| tensor.random(&mut random)).collect(),
            scaling,
            classes: data.classes.clone(),
            columns: data.columns.clone(),
        };
        let velocity = tensors.iter().map(Tensor::zeros).collect();
        let schedule = Schedule::new(options, &deal, parameters);
        Ok(Self { grid, schedule, random, blocks, test_rows: deal.test.len(), model, velocity })
    }

    /// Passes over every block once. It gives the epoch if it learned, and the test's tally.
    async fn round(
        &mut self,
        number: usize,
        learns: bool,
        tests: bool,
    ) -> Result<(Option<Epoch>, Tally), Error> {
        let clock = Instant::now();
        let mut values = Vec::new();
        self.model.parameters.iter().for_each(|tensor| write_values(tensor, &mut values));
        let parameters = self.grid.put(values).await?;
        let lesson = learns.then(|| self.schedule.lesson(number));
        let passes = Vec::from_iter(self.blocks.iter().map(|(block, training_rows)| {
            A::Task::from(Pass {
                architecture: self.model.architecture.clone(),
                features: self.model.features(),
                classes: self.model.classes.len(),
                parameters: parameters.clone(),
                block: block.clone(),
                training_rows: *training_rows,
                tests,
                lesson: lesson.map(|lesson| Lesson { seed: self.random.u64(..), ..lesson }),
            })
        }));

        let mut sums = Vec::from_iter(self.velocity.iter().map(|it| Matrix::zeros(1, it.len())));
        let (mut training, mut test, mut timesheet): (Tally, Tally, Timesheet) = Default::default();
        let mut outcomes = self.grid.map(passes);
        while let Some(outcome) = outcomes.try_next().await? {
            if learns {
                if outcome.change.len() != change::packed_length(&sums) {
                    return Err(Error::OtherTensors);
                }
                change::add(&outcome.change, &mut sums);
            }
            training += outcome.training;
            test += outcome.test;
            timesheet.add(outcome.host, outcome.began, outcome.took);
        }
        if !learns {
            return Ok((None, test));
        }
        let combining = Instant::now();
        if !self.advance(&sums) || !training.mean_loss().is_finite() {
            return Err(Error::Diverged { epoch: number + 1 });
        }
        let epoch =
            Epoch::new(number + 1, training, timesheet, combining.elapsed(), clock.elapsed());
        Ok((Some(epoch), test))
    }

    /// Applies the sum of the blocks' changes, and says whether every parameter is still finite.
    fn advance(&mut self, sums: &[Matrix]) -> bool {
        let share = (self.blocks.len() as f32).recip();
        let momentum = self.schedule.momentum;
        let mut is_finite = true;
        let tensors = self.model.parameters.iter_mut().zip(&mut self.velocity).zip(sums);
        for ((values, velocities), sums) in tensors {
            for ((value, velocity), sum) in values.iter_mut().zip(&mut **velocities).zip(&**sums) {
                let change = sum * share;
                *velocity = momentum * *velocity + change;
                *value += momentum * *velocity + change;
                is_finite &= value.is_finite();
            }
        }
        is_finite
    }
}
