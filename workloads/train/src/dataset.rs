//! Labelled examples in memory, and the scaling of their features.

use crate::{
    Error,
    csv::{Columns, Table},
};

/// Examples to learn from: converted from a [`Table`], or made with [`Dataset::new`].
#[derive(Debug)]
pub struct Dataset {
    pub(crate) values: Vec<f32>,
    pub(crate) labels: Vec<u32>,
    pub(crate) classes: Vec<String>,
    pub(crate) columns: Columns,
}

impl Dataset {
    /// `values` are the features, row after row. Each row's label is an index into `classes`.
    pub fn new(values: Vec<f32>, labels: Vec<u32>, classes: Vec<String>) -> Result<Self, Error> {
        if values.is_empty() || !values.len().is_multiple_of(labels.len()) {
            return Err(Error::Shape { values: values.len(), rows: labels.len() });
        }
        let features = values.len() / labels.len();
        let bad_value = values.iter().position(|it| !it.is_finite()).map(|it| it / features);
        let bad_label = || labels.iter().position(|label| *label as usize >= classes.len());
        if let Some(index) = bad_value.or_else(bad_label) {
            return Err(Error::Example { index });
        }
        Ok(Self { values, labels, classes, columns: Columns::unnamed(features) })
    }

    /// The number of examples.
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    /// The number of features in each.
    pub fn features(&self) -> usize {
        self.values.len() / self.rows()
    }

    /// The names of the classes.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    pub(crate) fn row(&self, index: usize) -> &[f32] {
        let features = self.features();
        &self.values[index * features..][..features]
    }
}

impl TryFrom<Table> for Dataset {
    type Error = Error;

    fn try_from(Table { values, labels, classes, columns, .. }: Table) -> Result<Self, Error> {
        let data = Self::new(values, labels, classes)?;
        if columns.feature_count() != Some(data.features()) {
            return Err(Error::Shape { values: data.values.len(), rows: data.rows() });
        }
        Ok(Self { columns, ..data })
    }
}

/// Brings features to a common size: `(value - mean) * scale`.
#[derive(Clone, Debug)]
pub(crate) struct Scaling {
    pub mean: Vec<f32>,
    pub scale: Vec<f32>,
}

impl Scaling {
    /// Fitted to these rows alone, so that nothing of the test split reaches the model.
    pub fn fit(data: &Dataset, rows: &[usize]) -> Self {
        // Measured from one row, a large offset does not swamp a small variance.
        let origin = data.row(rows[0]);
        let [mut sums, mut squares] = [(); 2].map(|()| vec![0.0; origin.len()]);
        let [mut least, mut most] = [(); 2].map(|()| origin.to_vec());
        for row in rows.iter().map(|row| data.row(*row)) {
            for (((value, origin), sum), square) in
                row.iter().zip(origin).zip(&mut sums).zip(&mut squares)
            {
                let offset = f64::from(*value) - f64::from(*origin);
                (*sum, *square) = (*sum + offset, *square + offset * offset);
            }
            for ((value, least), most) in row.iter().zip(&mut least).zip(&mut most) {
                (*least, *most) = (least.min(*value), most.max(*value));
            }
        }
        let count = rows.len() as f64;
        let fit = |feature: usize| {
            let mean = sums[feature] / count;
            let deviation = (squares[feature] / count - mean * mean).max(0.0).sqrt();
            let range = f64::from(most[feature]) - f64::from(least[feature]);
            // By its deviation alone, a feature that is rarely set would be huge when it is.
            let size = deviation.max(range / 16.0);
            let scale = Some(size.recip() as f32).filter(|it| it.is_finite()).unwrap_or(0.0);
            ((f64::from(origin[feature]) + mean) as f32, scale)
        };
        let (mean, scale) = (0..origin.len()).map(fit).unzip();
        Self { mean, scale }
    }

    pub fn apply(&self, row: &[f32], scaled: &mut [f32]) {
        for (((scaled, value), mean), scale) in
            scaled.iter_mut().zip(row).zip(&self.mean).zip(&self.scale)
        {
            *scaled = (value - mean) * scale;
        }
    }
}
