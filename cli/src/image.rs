//! `jinni image`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use indicatif::ProgressBar;
use jinni::placement::{Order, Placement, Policy, Report, Weights};
use jinni_image::{Chain, Folder, Format, Job, Note, Options, Outcome, Progress};

use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = format!("Operations:\n  {}", jinni_image::SYNTAX.replace('\n', "\n  ")))]
pub struct ImageArgs {
    /// A PNG, JPEG, TIFF, WebP or PNM file, or a folder of them
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file or folder to write; a file's extension chooses its format
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// Operations, in order, such as: median=5 blur=2 resize=50%
    #[arg(value_name = "OP")]
    operations: Vec<String>,
    /// Write this format, such as png; in a folder, each file takes its extension
    #[arg(long, value_name = "EXTENSION")]
    format: Option<Format>,
    /// Replace outputs that exist
    #[arg(long)]
    force: bool,
    /// The quality of JPEG output, from 1 to 100
    #[arg(long, value_name = "N", default_value_t = Options::default().quality, value_parser = clap::value_parser!(u8).range(1..=100))]
    quality: u8,
    /// The size of tiles, such as 512 or 4096x256 [default: to suit the operations and the grid]
    #[arg(long, value_name = "SIZE", value_parser = parse_tile)]
    tile: Option<(u32, u32)>,
    /// How tiles are divided among hosts: adaptive, pdds, equal or cpu
    #[arg(long, default_value_t)]
    policy: Policy,
    /// Which link is sent to first: widest, narrowest or random
    #[arg(long, default_value_t)]
    order: Order,
    /// How much a host's speed and its bandwidth count, under pdds
    #[arg(long, value_name = "SPEED,BANDWIDTH", default_value_t)]
    weights: Weights,
    /// Print each host's speed, bandwidth, share, and predicted and actual time
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: ImageArgs) -> anyhow::Result<()> {
    let ImageArgs { input, mut output, policy, order, weights, target, .. } = args;
    let chain = Chain::parse(&args.operations)?;
    let mut options = Options::default();
    options.placement = Placement { policy, order, weights, ..Placement::default() };
    (options.tile, options.format, options.quality) = (args.tile, args.format, args.quality);
    options.force = args.force;

    let reports = if input.is_dir() {
        run_folder(Folder::new(&input, &output, &chain, options)?, target)?
    } else {
        if let Some(name) = input.file_name().filter(|_| output.is_dir()) {
            output.push(name);
            args.format.map(|format| output.set_extension(format.to_string()));
        }
        run_file(Job::new(input, &output, &chain, options)?, &output, target)?
    };
    for report in reports.iter().filter(|_| args.explain) {
        writeln!(io::stdout(), "{report}")?;
    }
    Ok(())
}

fn run_file(job: Job, output: &Path, target: Target) -> anyhow::Result<Vec<Report>> {
    let grid = target.connect()?;
    let bar = bar(1);
    let outcome = job.run(&grid, |progress| match progress {
        Progress::Reading => bar.set_message("reading"),
        Progress::Writing => bar.set_message("writing"),
        Progress::Tiles { done, total } => {
            bar.set_message("tiles");
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        }
    })?;
    tell(&bar, output, &outcome);
    Ok(Vec::from_iter(outcome.report))
}

fn run_folder(folder: Folder, target: Target) -> anyhow::Result<Vec<Report>> {
    let grid = target.connect()?;
    let (count, bar) = (folder.count(), bar(folder.count()).with_message("images"));
    match folder.others() {
        [] => {}
        [only] => warn(&bar, format_args!("skipping {only:?}, which is no image")),
        [first, rest @ ..] => {
            warn(
                &bar,
                format_args!("skipping {first:?} and {} more, which are no images", rest.len()),
            );
        }
    }
    let (mut reports, mut failed, mut replaced) = (Vec::new(), 0, 0);
    let shares = folder.run(&grid, |output, outcome| {
        match outcome {
            Ok(mut outcome) => {
                // A line for each file would bury the notes that matter.
                let notes = &mut outcome.summary.notes;
                replaced += notes.extract_if(.., |note| *note == Note::Replaced).count();
                tell(&bar, output, &outcome);
                reports.extend(outcome.report);
            }
            Err(error) => {
                warn(&bar, error);
                failed += 1;
            }
        }
        bar.inc(1);
    });
    if replaced > 0 {
        warn(&bar, format_args!("{replaced} of {count} images replaced older files"));
    }
    ensure!(failed == 0, "{failed} of {count} images failed");
    reports.extend(shares);
    Ok(reports)
}

fn bar(total: usize) -> ProgressBar {
    jinni::progress_bar(Some(total as u64), "{msg:7} {wide_bar} {human_pos}/{human_len}, {elapsed}")
}

fn tell(bar: &ProgressBar, output: &Path, outcome: &Outcome) {
    for note in &outcome.summary.notes {
        warn(bar, format_args!("{output:?} {note}"));
    }
}

fn warn(bar: &ProgressBar, message: impl std::fmt::Display) {
    let _ = bar.suspend(|| writeln!(io::stderr(), "jinni: {message}"));
}

fn parse_tile(text: &str) -> Result<(u32, u32), &'static str> {
    let (width, height) = text.split_once('x').unwrap_or((text, text));
    let side = |text: &str| text.parse().ok().filter(|side| *side > 0);
    side(width).zip(side(height)).ok_or("expected a size in pixels, such as 512 or 4096x256")
}
