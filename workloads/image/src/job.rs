//! One image, from file to file, in tiles on a grid.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use jinni::{
    Bytes, Grid,
    placement::{Placement, Report},
};
use jinni_files::{Destination, Draft, Existing, identity};

use crate::{
    Chain, Error, Fault, Format, Note, Summary,
    conversion::{Conversion, Recipe, Rendering},
    error::Failure,
    tasks::{Pixels, RenderTile},
    tiling::Tiling,
};

/// A choice of tile size that would make more tiles than this is refused.
const MAX_TILES: usize = 1 << 20;

/// How a [`Job`] or a [`Folder`](crate::Folder) is run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How tiles are divided among hosts.
    pub placement: Placement,
    /// The width and height of the output's tiles. By default they suit the chain and the grid.
    pub tile: Option<(u32, u32)>,
    /// The output's format. By default its name decides.
    pub format: Option<Format>,
    /// The quality of JPEG output, from 1 to 100. The default is 90.
    pub quality: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self { placement: Placement::default(), tile: None, format: None, quality: 90 }
    }
}

/// How far a [`Job`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The input is being decoded.
    Reading,
    /// Tiles are being made.
    Tiles {
        /// How many are finished.
        done: usize,
        /// How many there are.
        total: usize,
    },
    /// The output is being encoded.
    Writing,
}

/// What a [`Job`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What became of the image.
    pub summary: Summary,
    /// Which hosts made its tiles. `None` for a file of a folder that went to one host whole.
    pub report: Option<Report>,
}

/// An input whose header has been read, and an output that can be made from it.
pub struct Job {
    pub(crate) paths: Paths,
    pub(crate) recipe: Recipe,
    pub(crate) conversion: Conversion,
    draft: Draft,
    options: Options,
}

#[derive(Clone)]
pub(crate) struct Paths {
    pub(crate) input: PathBuf,
    pub(crate) output: PathBuf,
}

impl Paths {
    pub(crate) fn blame(&self, failure: Failure) -> Error {
        failure.between(&self.input, &self.output)
    }

    pub(crate) fn draft(&self) -> std::io::Result<Draft> {
        Destination::new(&self.output, Existing::Replace)?.draft()
    }

    pub(crate) fn publish(&self, draft: Draft, mut summary: Summary) -> Result<Summary, Error> {
        let is_replacement = draft.publish().map_err(|it| self.blame(Failure::output(it)))?;
        summary.notes.extend(is_replacement.then_some(Note::Replaced));
        Ok(summary)
    }
}

impl Job {
    /// Finds every mistake that can be found without decoding the input, and needs no grid.
    pub fn new(
        input: impl Into<PathBuf>,
        output: impl Into<PathBuf>,
        chain: &Chain,
        options: Options,
    ) -> Result<Self, Error> {
        let paths = Paths { input: input.into(), output: output.into() };
        let prepare = || {
            // Opening a pipe would wait for its other end.
            if !fs::metadata(&paths.input).map_err(Failure::input)?.is_file() {
                return Err(Failure::Input(Fault::refused("it is not a regular file")));
            }
            if identity(&paths.input) == identity(&paths.output) {
                return Err(Failure::Output(Fault::refused(
                    "it is the input; choose another name",
                )));
            }
            let format = options.format.map_or_else(|| Format::of(&paths.output), Ok);
            let format = format.map_err(Failure::Output)?;
            let recipe = Recipe { chain: chain.clone(), format, quality: options.quality };
            let conversion =
                Conversion::new(File::open(&paths.input).map_err(Failure::input)?, &recipe)?;
            if let Some(size) = options.tile
                && Tiling::fixed(conversion.summary.output.area(), size.0 as usize, size.1 as usize)
                    .count()
                    > MAX_TILES
            {
                let reason = format!("such small tiles would be over the limit of {MAX_TILES}");
                return Err(Failure::Output(Fault::Refused(reason)));
            }
            Ok((recipe, conversion, paths.draft().map_err(Failure::output)?))
        };
        let (recipe, conversion, draft) = prepare().map_err(|it| paths.blame(it))?;
        Ok(Self { paths, recipe, conversion, draft, options })
    }

    /// Makes the output, which appears only when it is complete. It replaces any file of its name.
    pub fn run(self, grid: &Grid, mut progress: impl FnMut(Progress)) -> Result<Outcome, Error> {
        let Self { paths, conversion, draft, options, .. } = self;
        progress(Progress::Reading);
        let rendering =
            conversion.decode(&draft.file, draft.folder()).map_err(|it| paths.blame(it))?;
        let report = render(grid, &rendering, options, &paths, &mut progress)?;
        progress(Progress::Writing);
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let summary = rendering.encode(threads).map_err(|it| paths.blame(it))?;
        Ok(Outcome { summary: paths.publish(draft, summary)?, report: Some(report) })
    }
}

fn render(
    grid: &Grid,
    rendering: &Rendering,
    options: Options,
    paths: &Paths,
    progress: &mut impl FnMut(Progress),
) -> Result<Report, Error> {
    let Rendering { operations, pipeline, input, .. } = rendering;
    let (shape, output) = (pipeline.input(), rendering.output());
    let tiling = match options.tile {
        Some((width, height)) => {
            Tiling::fixed(pipeline.output().area(), width as usize, height as usize)
        }
        None => Tiling::suited(pipeline, grid.slots()),
    };
    let total = tiling.count();
    let needs = Vec::from_iter((0..total).map(|index| pipeline.needs(tiling.tile(index))));
    let addresses = input.address().zip(output.address()).filter(|_| grid.is_embedded());
    let has_failed = AtomicBool::new(false);
    let make = |index: usize| {
        let pixels = match addresses.clone() {
            _ if has_failed.load(Ordering::Relaxed) => return Err(Stop::Skipped),
            Some((input, output)) => Pixels::InPlace { input, output },
            None => {
                let pixels = input.read(needs[index]).map_err(Failure::input);
                Pixels::Enclosed(Bytes::from_owner(pixels.map_err(|it| paths.blame(it))?))
            }
        };
        Ok(RenderTile {
            input: shape,
            operations: operations.clone(),
            area: tiling.tile(index),
            pixels,
        })
    };
    let keep = |(index, made): (usize, Result<Option<Bytes>, Failure>)| {
        let write =
            |pixels: Bytes| output.write(tiling.tile(index), &pixels).map_err(Failure::output);
        made.and_then(|made| made.map_or(Ok(()), write)).map_err(|it| paths.blame(it).into())
    };

    progress(Progress::Tiles { done: 0, total });
    let mut placed = grid.try_place(total, make, options.placement);
    let mut results = placed.blocking();
    for done in 1..=total {
        let kept = results.next().map(|(index, made)| keep((index, made?)));
        if let Some(Err(Stop::Failed(error))) = kept {
            // A task must not outlive the files that it writes in place: others take their numbers.
            if addresses.is_some() {
                has_failed.store(true, Ordering::Relaxed);
                results.for_each(drop);
            }
            return Err(error);
        }
        progress(Progress::Tiles { done, total });
    }
    drop(results);
    Ok(placed.report())
}

/// Why a tile was not made.
enum Stop {
    Failed(Error),
    /// An earlier one failed.
    Skipped,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
