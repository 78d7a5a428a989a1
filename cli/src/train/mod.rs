//! `jinni train`.

mod model_file;
mod predict;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, bail};
use clap::ValueEnum;
use jinni::Grid;
use jinni_train::{Architecture, Dataset, Epoch, Mlp, Options, Report, Softmax, csv};

use self::model_file::ModelFile;
pub use self::predict::{PredictArgs, predict};
use crate::target::Target;

#[derive(clap::Args)]
pub struct TrainArgs {
    /// A CSV file with one example in each row
    data: PathBuf,
    /// The column to predict: its name, or its number counted from 1
    #[arg(long, value_name = "COLUMN")]
    label: String,
    /// A column to leave out, such as an id; may be repeated
    #[arg(long, value_name = "COLUMN")]
    ignore: Vec<String>,
    /// The kind of network
    #[arg(long, value_enum, default_value_t = Kind::Mlp)]
    model: Kind,
    /// The widths of the perceptron's hidden layers, such as 256,64 [default: 128]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    hidden: Option<Vec<usize>>,
    /// How many times to pass over the training rows
    #[arg(long, value_name = "N", default_value_t = Options::default().epochs)]
    epochs: usize,
    /// Decides the test split and every other random choice
    #[arg(long, value_name = "N", default_value_t = Options::default().seed)]
    seed: u64,
    /// The share of the rows to hold out for testing; 0 trains on all
    #[arg(long, value_name = "FRACTION", default_value_t = Options::default().test_fraction)]
    test_split: f64,
    /// The optimiser's first rate, which falls to 0 [default: 0.005 to 0.02, to suit the data]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f32>,
    /// The rows in one step [default: 16 to 128, to suit the data]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// How many blocks to cut the rows into, and so how many cores can work [default: to suit the data]
    #[arg(long, value_name = "N")]
    blocks: Option<usize>,
    /// Where to save the model [default: DATA's name with .safetensors, numbered if that is taken]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// A multilayer perceptron
    Mlp,
    /// Softmax regression
    Softmax,
}

#[derive(clap::Args)]
struct FormatArgs {
    /// Whether a row names the columns [default: worked out from the file]
    #[arg(long, value_parser = ["yes", "no"])]
    header: Option<String>,
    /// The file's decimal mark [default: worked out from the file]
    #[arg(long, value_parser = ["point", "comma"])]
    decimal: Option<String>,
}

impl FormatArgs {
    fn format(&self) -> csv::Format {
        let mark = |it| if it == "point" { csv::Decimal::Point } else { csv::Decimal::Comma };
        csv::Format {
            header: self.header.as_deref().map(|it| it == "yes"),
            decimal: self.decimal.as_deref().map(mark),
        }
    }
}

pub fn train(args: TrainArgs) -> anyhow::Result<()> {
    let TrainArgs { epochs, seed, learning_rate, batch_size, blocks, data: path, .. } = args;
    let test_fraction = args.test_split;
    let options = Options { epochs, seed, test_fraction, learning_rate, batch_size, blocks };
    options.check()?;
    if matches!(args.model, Kind::Softmax) && args.hidden.is_some() {
        bail!("softmax regression has no hidden layers");
    }
    let file = ModelFile::check(args.output, args.force, &path)?;

    let ignored = Vec::from_iter(args.ignore.iter().map(String::as_str));
    let table = csv::read(&path, &args.label, &ignored, args.format.format());
    let table = table.with_context(|| format!("cannot read {path:?}"))?;
    show_notes(&table.notes);
    let data = Dataset::try_from(table)?;
    let (rows, features, classes) = (data.rows(), data.features(), data.classes().len());
    eprintln!("{rows} rows, {features} features, {classes} classes");

    let grid = args.target.connect()?;
    let (model, report) = match args.model {
        Kind::Softmax => fit(&grid, Softmax, &data, &options)?,
        Kind::Mlp => {
            let mlp = args.hidden.map(|hidden| Mlp { hidden }).unwrap_or_default();
            fit(&grid, mlp, &data, &options)?
        }
    };
    let saved = file.write(&model)?;

    let mut stdout = io::stdout();
    if args.json {
        let mut json = serde_json::to_value(&report)?;
        json["rows"] = rows.into();
        json["features"] = features.into();
        json["classes"] = data.classes().into();
        json["model"] = saved.to_string_lossy().into();
        return Ok(writeln!(stdout, "{json:#}")?);
    }
    if let Some((accuracy, loss)) = report.test_accuracy.zip(report.test_loss) {
        let (percent, rows) = (100.0 * accuracy, report.test_rows);
        writeln!(stdout, "test accuracy {percent:.2}%, loss {loss:.4}, on {rows} held-out rows")?;
    }
    Ok(writeln!(stdout, "saved {saved:?}")?)
}

fn fit<A: Architecture>(
    grid: &Grid,
    architecture: A,
    data: &Dataset,
    options: &Options,
) -> anyhow::Result<(Vec<u8>, Report)> {
    let training = jinni_train::train(grid, architecture, data, options, show_epoch);
    let (model, report) = futures::executor::block_on(training)?;
    Ok((model.to_bytes()?, report))
}

fn show_epoch(epoch: &Epoch) {
    let score = |loss: f64, accuracy: f64| format!("loss {loss:.4} {:6.2}%", 100.0 * accuracy);
    let test = epoch.test_loss.zip(epoch.test_accuracy);
    let line = format!(
        "epoch {:<3} train {}{}  transfer {:.1} ms, compute {:.1} ms\n",
        epoch.epoch,
        score(epoch.train_loss, epoch.train_accuracy),
        test.map(|(loss, accuracy)| format!("  test {}", score(loss, accuracy)))
            .unwrap_or_default(),
        1e3 * epoch.transfer_seconds,
        1e3 * epoch.compute_seconds,
    );
    // The model is worth finishing even if nobody reads the progress.
    let _ = io::stderr().write_all(line.as_bytes());
}

fn show_notes(notes: &[String]) {
    notes.iter().for_each(|note| eprintln!("note: {note}"));
}
