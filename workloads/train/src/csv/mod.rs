//! Reads CSV as people save it.
//!
//! The delimiter, the decimal mark, any title and the header are worked out from the first rows.
//! Every later row that is not blank becomes an example, or an error that gives its row and column.

mod classes;
mod error;
mod layout;
mod number;
mod rows;
mod sheet;

use std::path::Path;

use serde::{Deserialize, Serialize};

use self::sheet::Sheet;
pub use self::{
    error::{Cell, CsvError, Fault},
    number::Decimal,
};

/// The most different labels in a file.
pub const MAX_CLASSES: usize = 10_000;

/// Settles what a file leaves open. By default, both are worked out from the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    /// Whether a row names the columns.
    pub header: Option<bool>,
    /// The decimal mark.
    pub decimal: Option<Decimal>,
}

/// Where a data set lay in its file, so that the same columns can be found in another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// The name of each column that was not blank; empty where it had none.
    names: Vec<String>,
    /// Indexes into `names`.
    features: Vec<usize>,
    label: Option<usize>,
    /// The decimal mark, if the file had any.
    decimal: Option<Decimal>,
}

impl Columns {
    /// Unnamed features, and then the label.
    pub(crate) fn unnamed(features: usize) -> Self {
        let names = vec![String::new(); features + 1];
        Self { names, features: (0..features).collect(), label: Some(features), decimal: None }
    }

    /// How many features there are, unless an index is out of range.
    pub(crate) fn feature_count(&self) -> Option<usize> {
        let fits = self.features.iter().chain(&self.label).all(|it| *it < self.names.len());
        fits.then_some(self.features.len())
    }
}

/// Reads a file of labelled examples. `label` and `ignored` are columns: each a name, or a number
/// counted from 1. A file whose name ends in `.gz` is decompressed.
pub fn read(path: &Path, label: &str, ignored: &[&str], format: Format) -> Result<Table, CsvError> {
    let mut sheet = Sheet::open(path, format, label)?;
    let label = sheet.find(label)?;
    let mut skipped = ignored.iter().map(|it| sheet.find(it)).collect::<Result<Vec<_>, _>>()?;
    skipped.push(label);
    // pandas and R put the rows' numbers there, and in a sorted file those give the label away.
    if sheet.layout.header.is_some() && sheet.names[0].is_empty() && !skipped.contains(&0) {
        sheet.notes.push(format!("column {} has no name, and is left out", sheet.places[0] + 1));
        skipped.push(0);
    }
    let features = Vec::from_iter((0..sheet.names.len()).filter(|it| !skipped.contains(it)));
    if features.is_empty() {
        return Err(CsvError::NoFeatures);
    }
    sheet.read(features, Some(label), None)
}

/// What was read from a file. To train on it, convert it to a [`Dataset`](crate::Dataset).
#[derive(Debug)]
#[non_exhaustive]
pub struct Table {
    /// The features, row after row.
    pub values: Vec<f32>,
    /// Each row's index into `classes`. It is empty if the file has no labels.
    pub labels: Vec<u32>,
    /// The labels that the file has.
    pub classes: Vec<String>,
    /// Which columns were read.
    pub columns: Columns,
    /// What the reader skipped or found odd, to be shown to the user.
    pub notes: Vec<String>,
}

impl Table {
    /// The fraction of the rows whose label is the one predicted, if the file has labels.
    pub fn accuracy(&self, predictions: &[&str]) -> Option<f64> {
        let labels = self.labels.iter().map(|label| self.classes[*label as usize].as_str());
        let correct = labels.zip(predictions).filter(|(label, it)| classes::is_same(label, it));
        (!self.labels.is_empty()).then(|| correct.count() as f64 / self.labels.len() as f64)
    }
}

/// Reads the columns that a model was trained on: by name if both files name them, and otherwise
/// by position. The label's column may be absent, or have gaps.
pub fn read_like(path: &Path, trained: &Columns, format: Format) -> Result<Table, CsvError> {
    let names = Vec::from_iter(trained.features.iter().map(|it| trained.names[*it].as_str()));
    let sheet = Sheet::open(path, format, names.first().unwrap_or(&""))?;
    let (found, all) = (sheet.names.len(), trained.names.len());
    let (features, label) = if sheet.names == trained.names {
        (trained.features.clone(), trained.label)
    } else if sheet.layout.header.is_some() && !names.contains(&"") {
        let find = |name: &&str| sheet.find_named(name);
        let label = trained.label.and_then(|it| find(&trained.names[it].as_str()).ok());
        (names.iter().map(find).collect::<Result<_, _>>()?, label)
    } else if found == all {
        (trained.features.clone(), trained.label)
    } else if found == names.len() {
        ((0..found).collect(), None)
    } else if found + 1 == all {
        without_one_column(&sheet, trained)?
    } else {
        return Err(CsvError::OtherColumns { found, trained: all, read: names.len() });
    };
    sheet.read(features, label, Some(trained))
}

/// The column that is absent may be the label's, or one that was ignored.
fn without_one_column(
    sheet: &Sheet,
    trained: &Columns,
) -> Result<(Vec<usize>, Option<usize>), CsvError> {
    let without = |absent: usize| {
        let shift = |column: &usize| column - usize::from(*column > absent);
        let label = trained.label.filter(|label| *label != absent);
        (Vec::from_iter(trained.features.iter().map(shift)), label.as_ref().map(shift))
    };
    let unread = (0..trained.names.len()).filter(|it| trained.features.binary_search(it).is_err());
    let is_numeric = |it: &usize| sheet.layout.numeric.binary_search(&sheet.places[*it]).is_ok();
    let mut readings = unread.map(without).filter(|(features, _)| features.iter().all(is_numeric));
    let (features, mut label) = readings.next().ok_or(CsvError::UnclearColumns)?;
    for (others, other_label) in readings {
        if others != features {
            return Err(CsvError::UnclearColumns);
        }
        label.take_if(|label| other_label != Some(*label));
    }
    Ok((features, label))
}
