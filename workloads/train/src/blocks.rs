//! Holds out the test split, and cuts the rows into blocks. Only the data and the seed decide how.

use fastrand::Rng;
use fearless_simd::{Level, dispatch};

use crate::{Dataset, Error, Matrix, dataset::Scaling, matrix::round};

/// A scaled feature is stored as a 16-bit count of this, which halves what crosses the network and
/// what an epoch reads from memory. Counts reach ±32, and scaling keeps training rows within ±16.
const STEP: f32 = 1.0 / 1024.0;

/// Which rows are in each block.
pub(crate) struct Deal {
    /// Ordered by class, and at random within each. Block `b` of `n` has every `n`th from `b` on,
    /// and so its share of every class.
    pub training: Vec<usize>,
    pub test: Vec<usize>,
    pub blocks: usize,
}

impl Deal {
    pub fn new(
        data: &Dataset,
        test_fraction: f64,
        blocks: Option<usize>,
        random: &mut Rng,
    ) -> Result<Self, Error> {
        let mut rows = Vec::from_iter(0..data.rows());
        shuffle(&mut rows, random);
        rows.sort_by_key(|row| data.labels[*row]);

        let (mut training, mut test, mut seen) = (Vec::new(), Vec::new(), 0);
        for class in rows.chunk_by(|a, b| data.labels[*a] == data.labels[*b]) {
            seen += class.len();
            let owed = (seen as f64 * test_fraction).round() as usize - test.len();
            // A class that is all held out could not be learned.
            let (held, kept) = class.split_at(owed.min(class.len() - 1));
            test.extend(held);
            training.extend(kept);
        }
        if test.is_empty() && test_fraction > 0.0 {
            return Err(Error::TooFewRows { rows: data.rows() });
        }
        let blocks = blocks.unwrap_or_else(|| block_count(training.len())).min(training.len());
        Ok(Self { training, test, blocks })
    }

    /// A block's training rows and then its test rows, with the number of the former. A row is its
    /// label as a `u32`, and its scaled features.
    pub fn encode(&self, block: usize, data: &Dataset, scaling: &Scaling) -> (Vec<u8>, usize) {
        let [training, test] =
            [&self.training, &self.test].map(|rows| rows.iter().skip(block).step_by(self.blocks));
        let (count, mut scaled) = (training.len(), vec![0.0; data.features()]);
        let mut bytes = Vec::with_capacity((count + test.len()) * row_length(data.features()));
        for &row in training.chain(test) {
            bytes.extend(data.labels[row].to_le_bytes());
            scaling.apply(data.row(row), &mut scaled);
            bytes.extend(scaled.iter().flat_map(|value| count_steps(*value).to_le_bytes()));
        }
        (bytes, count)
    }
}

/// More blocks can use more cores, but each then takes fewer steps in an epoch, and sends a change
/// back. The square root lets the number of blocks and their length grow alike. A power of two
/// divides evenly among the usual numbers of cores.
fn block_count(rows: usize) -> usize {
    const MOST: usize = 256;
    1 << (rows.isqrt() / 8).clamp(1, MOST).ilog2()
}

/// The library's own shuffle draws differently on 32-bit hosts.
pub(crate) fn shuffle(rows: &mut [usize], random: &mut Rng) {
    (1..rows.len()).for_each(|last| rows.swap(last, random.u64(..=last as u64) as usize));
}

#[inline]
fn count_steps(value: f32) -> i16 {
    const MOST: f32 = i16::MAX as f32;
    round((value / STEP).clamp(-MOST, MOST)) as i16
}

fn row_length(features: usize) -> usize {
    size_of::<u32>() + features * size_of::<i16>()
}

/// An encoded block, as a host reads it.
pub(crate) struct Block<'a> {
    pub bytes: &'a [u8],
    pub features: usize,
}

impl Block<'_> {
    pub fn rows(&self) -> usize {
        self.bytes.len() / row_length(self.features)
    }

    /// Copies these rows into a batch.
    pub fn gather(&self, rows: &[usize], input: &mut Matrix, labels: &mut Vec<u32>) {
        let (length, level) = (row_length(self.features), Level::new());
        input.reshape(rows.len(), self.features);
        labels.clear();
        for (row, values) in rows.iter().zip(input.rows_mut()) {
            let row = &self.bytes[row * length..][..length];
            let (label, features) = row.split_first_chunk().expect("a row starts with its label");
            labels.push(u32::from_le_bytes(*label));
            let pairs = values.iter_mut().zip(features.as_chunks().0);
            dispatch!(level, _ => {
                pairs.for_each(|(value, steps)| *value = f32::from(i16::from_le_bytes(*steps)) * STEP);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_in_one_block_and_each_class_is_split_in_proportion() {
        let labels =
            Vec::from_iter((0..1001).map(|row| [0, 0, 0, 1][row % 4] + row as u32 / 500 / 2 * 2));
        let values = Vec::from_iter((0..1001).map(|row| row as f32));
        let data =
            Dataset::new(values, labels, ["a", "b", "rare"].map(String::from).into()).unwrap();
        let deal = Deal::new(&data, 0.2, Some(7), &mut Rng::with_seed(1)).unwrap();
        let held = |class| deal.test.iter().filter(|row| data.labels[**row] == class).count();
        assert_eq!([0, 1, 2].map(held), [150, 50, 0]);

        let unscaled = Scaling { mean: vec![0.0], scale: vec![STEP] };
        let (mut input, mut labels, mut seen) = (Matrix::default(), Vec::new(), Vec::new());
        for number in 0..deal.blocks {
            let (bytes, training) = deal.encode(number, &data, &unscaled);
            let block = Block { bytes: &bytes, features: 1 };
            block.gather(&Vec::from_iter(0..block.rows()), &mut input, &mut labels);
            for (index, (row, label)) in
                input.iter().map(|it| (it / STEP) as usize).zip(&labels).enumerate()
            {
                assert_eq!(data.labels[row], *label);
                assert_eq!(deal.test.contains(&row), index >= training);
                seen.push(row);
            }
        }
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..1001));
    }

    #[test]
    fn the_number_of_blocks_grows_with_the_root_of_the_rows() {
        assert_eq!(
            [1, 120, 1437, 48_000, 1 << 20, 1 << 30].map(block_count),
            [1, 1, 4, 16, 128, 256]
        );
    }
}
