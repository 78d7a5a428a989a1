//! Why there is no model.

use crate::MAX_PARAMETERS;

/// Why a model cannot be trained, saved or loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{0}")]
    Option(&'static str),
    #[error("{values} values do not make {rows} rows of features")]
    Shape { values: usize, rows: usize },
    #[error("the example at index {index} has a feature that is not finite, or no such class")]
    Example { index: usize },
    #[error("every row has the same label, so there is nothing to learn")]
    OneClass,
    #[error(
        "{rows} rows have {classes} different labels; a label must be a class, not a measurement"
    )]
    Measurements { classes: usize, rows: usize },
    #[error("no test split can be held out of {rows} rows and leave one of each class to learn")]
    TooFewRows { rows: usize },
    #[error("a model must have no empty tensor, and at most {MAX_PARAMETERS} parameters")]
    ModelSize,
    #[error("the architecture has other tensors on a host than here")]
    OtherTensors,
    #[error("training diverged in epoch {epoch}; try a lower learning rate")]
    Diverged { epoch: usize },
    #[error("the model cannot be saved: {0}")]
    Unsavable(String),
    #[error("it is not a model that Jinni trained: {0}")]
    NotAModel(String),
    #[error("the model has format {found}, and this version of Jinni reads format {known}")]
    Format { found: u32, known: u32 },
    #[error("the model's architecture is {0:?}, which only the program that trained it can run")]
    OtherArchitecture(String),
    #[error(transparent)]
    Grid(#[from] jinni::Error),
}

impl Error {
    pub(crate) fn unsavable(cause: impl ToString) -> Self {
        Self::Unsavable(cause.to_string())
    }

    /// The cause may quote the file, whose text must not drive a terminal.
    pub(crate) fn not_a_model(cause: impl ToString) -> Self {
        Self::NotAModel(cause.to_string().replace(char::is_control, " "))
    }
}
