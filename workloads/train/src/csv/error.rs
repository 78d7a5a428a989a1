//! What can be wrong with a file, and where.

use std::{fmt, io};

use super::{Decimal, MAX_CLASSES, rows::Row};

/// Why a file cannot be read. Text from the file is shown escaped, and cut short.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum CsvError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not text; save it as CSV")]
    NotText,
    #[error("it has no rows of numbers separated by commas, semicolons or tabs")]
    NoNumbers,
    #[error("row {row} is over 4 MiB long; is a quotation mark left open?")]
    LongRow { row: u64 },
    #[error("the header in row {row} has no name for column {width}")]
    ShortHeader { row: u64, width: usize },
    #[error("{cell}: {fault}")]
    Cell { cell: Cell, fault: Fault },
    #[error("there is no column {wanted:?}; {known}")]
    NoColumn { wanted: String, known: String },
    #[error("{wanted:?} could be column {first} or column {second}; say '#{first}' or '#{second}'")]
    TwoColumns { wanted: String, first: usize, second: usize },
    #[error(
        "row {row}, column {column}: {label:?} stands for no label; correct it or delete the row"
    )]
    NoLabel { row: u64, column: usize, label: String },
    #[error(
        "it has one column fewer than the training file, and which is unclear; give it a header"
    )]
    UnclearColumns,
    #[error("it has no column to learn from besides the label")]
    NoFeatures,
    #[error("it has {found} columns, and the model was trained on {trained}, with {read} of data")]
    OtherColumns { found: usize, trained: usize, read: usize },
}

/// What is wrong with one cell.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Fault {
    #[error("the cell is empty")]
    Empty,
    #[error("the row ends before this column")]
    Missing,
    #[error("{0:?} is not a number; correct it, or leave the column out with --ignore")]
    NotNumber(String),
    #[error("{0:?} is too large")]
    TooLarge(String),
    #[error("{0:?} lies outside the table's columns")]
    Outside(String),
    #[error("{0:?} could be a fraction or thousands; say --decimal point or --decimal comma")]
    Ambiguous(String),
    #[error("{0:?} is not a number in a file with decimal {1}s")]
    OtherDecimal(String, Decimal),
    #[error("{0:?} is not a number; correct it, or say --header yes, or --header no")]
    PerhapsHeader(String),
    #[error("{0:?} spans lines; is a quotation mark left open?")]
    OpenQuote(String),
    #[error("the label {0:?} is not UTF-8; save the file as UTF-8")]
    Encoding(String),
    #[error("the label {0:?} makes over {MAX_CLASSES} classes; is this the label's column?")]
    TooManyClasses(String),
}

/// A place in a file.
#[derive(Debug)]
pub struct Cell {
    /// Counted from 1, as a spreadsheet counts: titles and blank rows are included.
    pub row: u64,
    /// Counted from 1.
    pub column: usize,
    name: String,
    text: String,
}

impl Cell {
    pub(super) fn at(row: &Row, column: usize, header: Option<&Row>) -> Self {
        let name = header.map(|header| excerpt(header.cell(column))).unwrap_or_default();
        Self { row: row.number, column: column + 1, name, text: excerpt(row.cell(column)) }
    }

    /// The error that `fault` makes of this cell's text.
    pub(super) fn fault(self, fault: impl FnOnce(String) -> Fault) -> CsvError {
        CsvError::Cell { fault: fault(self.text.clone()), cell: self }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "row {}, column {}", self.row, self.column)?;
        if self.name.is_empty() { Ok(()) } else { write!(f, " ({:?})", self.name) }
    }
}

pub(super) fn excerpt(cell: &[u8]) -> String {
    const LONGEST: usize = 40;
    let text = String::from_utf8_lossy(cell);
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}
