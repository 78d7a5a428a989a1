//! `jinni predict`.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::Context;
use jinni_train::{Architecture, Mlp, Saved, Softmax, csv};

use super::{FormatArgs, show_notes};

#[derive(clap::Args)]
pub struct PredictArgs {
    /// A file that `jinni train` saved
    model: PathBuf,
    /// A CSV file with the columns that it was trained on; the label may be missing
    data: PathBuf,
    /// Print one JSON object, with `predictions` and `accuracy`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn predict(args: PredictArgs) -> anyhow::Result<()> {
    let load = || Ok::<_, anyhow::Error>(Saved::from_bytes(fs::read(&args.model)?)?);
    let saved = load().with_context(|| format!("cannot load {:?}", args.model))?;
    match saved.architecture() {
        Softmax::NAME => predict_with::<Softmax>(saved, &args),
        _ => predict_with::<Mlp>(saved, &args),
    }
}

fn predict_with<A: Architecture>(saved: Saved, args: &PredictArgs) -> anyhow::Result<()> {
    let model = saved.into_model::<A>().with_context(|| format!("cannot load {:?}", args.model))?;
    let table = csv::read_like(&args.data, model.columns(), args.format.format());
    let table = table.with_context(|| format!("cannot read {:?}", args.data))?;
    show_notes(&table.notes);
    let classes = model.predict(&table.values).into_iter();
    let predictions = Vec::from_iter(classes.map(|class| model.classes()[class].as_str()));
    let accuracy = table.accuracy(&predictions);

    let mut stdout = BufWriter::new(io::stdout());
    if args.json {
        let json = serde_json::json!({ "predictions": predictions, "accuracy": accuracy });
        writeln!(stdout, "{json:#}")?;
    } else {
        // A label is the user's text, and must neither drive a terminal nor become two lines.
        let line = |label: &&str| writeln!(stdout, "{}", label.replace(char::is_control, " "));
        predictions.iter().try_for_each(line)?;
    }
    stdout.flush()?;
    if let Some(accuracy) = accuracy {
        eprintln!("{:.2}% of {} rows match the file's labels", 100.0 * accuracy, predictions.len());
    }
    Ok(())
}
