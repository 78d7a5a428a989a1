//! Data-parallel training of classifiers, on a Jinni grid.
//!
//! The examples are cut into blocks, which hosts cache. In each epoch the parameters go out once,
//! every block is learned from where it lies, and the changes are combined.
//!
//! ```no_run
//! use jinni_train::{Mlp, Options, csv, train};
//!
//! # async fn example(grid: jinni::Grid) -> Result<(), Box<dyn std::error::Error>> {
//! let data = csv::read("iris.csv".as_ref(), "species", &[], csv::Format::default())?.try_into()?;
//! let (model, report) = train(&grid, Mlp::default(), &data, &Options::default(), |_| {}).await?;
//! println!("{:?} on the test split", report.test_accuracy);
//! println!("{}", model.classes()[model.predict(&[5.1, 3.5, 1.4, 0.2])[0]]);
//! std::fs::write("iris.safetensors", model.to_bytes()?)?;
//! # Ok(()) }
//! ```
//!
//! [`Mlp`] and [`Softmax`] are built in. Implement [`Architecture`] for a network of your own.

mod adam;
mod architecture;
mod blocks;
mod change;
pub mod csv;
mod dataset;
pub mod dense;
mod error;
mod loss;
mod matrix;
mod model;
mod networks;
mod pass;
mod report;
mod schedule;
mod trainer;

pub use architecture::{Architecture, Tensor, gradient_error};
pub use dataset::Dataset;
pub use error::Error;
pub use matrix::{Factor, Matrix};
pub use model::{Model, Saved};
pub use networks::{Mlp, Softmax};
pub use report::{Epoch, Report};
pub use schedule::Options;
pub use trainer::{MAX_PARAMETERS, train};

/// A hash of this crate's source, by which two builds can tell that they have the same tasks.
#[doc(hidden)]
pub const FINGERPRINT: &str = env!("FINGERPRINT");

/// What [`register!`] expands to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        architecture::Registered,
        pass::{Outcome, Pass},
    };
}
