//! One image, from file to file, in tiles on a grid.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    thread,
};

use jinni::{
    Grid,
    placement::{Placement, Report},
};
use jinni_files::{Destination, Draft, Existing, identity};

use crate::{
    Chain, Error, Fault, Format, Note, Summary,
    conversion::{Conversion, Recipe},
    error::Failure,
    formats::Sink,
    rendering::Rendering,
    tiling::Tiling,
};

/// A choice of tile size that would make more tiles than this is refused.
const MAX_TILES: usize = 1 << 20;
pub(crate) const EXISTS: &str = "it exists; pass --force to replace it";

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
    /// Whether an output may replace a file. An input is never replaced.
    pub force: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            tile: None,
            format: None,
            quality: 90,
            force: false,
        }
    }
}

/// How far a [`Job`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The input is being opened, or decoded if tiles cannot start before that ends.
    Reading,
    /// Tiles are being made.
    Tiles {
        /// How many are finished.
        done: usize,
        /// How many there are.
        total: usize,
    },
    /// The output is being finished, or encoded if the tiles were not.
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
    paths: Paths,
    conversion: Conversion,
    draft: Draft,
    options: Options,
}

#[derive(Clone)]
pub(crate) struct Paths {
    pub(crate) input: PathBuf,
    pub(crate) output: PathBuf,
}

impl Paths {
    /// The input, and what to make of it.
    pub(crate) fn open(&self, chain: &Chain, options: Options) -> Result<(File, Recipe), Failure> {
        // Opening a pipe would wait for its other end.
        if !fs::metadata(&self.input).map_err(Failure::input)?.is_file() {
            return Err(Failure::Input(Fault::refused("it is not a regular file")));
        }
        if identity(&self.input) == identity(&self.output) {
            return Err(Failure::Output(Fault::refused("it is the input; choose another name")));
        }
        let format = options.format.map_or_else(|| Format::of(&self.output), Ok);
        let format = format.map_err(Failure::Output)?;
        let recipe = Recipe { chain: chain.clone(), format, quality: options.quality };
        Ok((File::open(&self.input).map_err(Failure::input)?, recipe))
    }

    pub(crate) fn blame(&self, failure: Failure) -> Error {
        failure.between(&self.input, &self.output)
    }

    pub(crate) fn draft(&self, options: Options) -> Result<Draft, Failure> {
        let destination = Destination::new(&self.output, Existing::replace_if(options.force));
        destination.and_then(Destination::draft).map_err(unwritable)
    }

    pub(crate) fn publish(&self, draft: Draft, mut summary: Summary) -> Result<Summary, Error> {
        let is_replacement = draft.publish().map_err(|it| self.blame(unwritable(it)))?;
        summary.notes.extend(is_replacement.then_some(Note::Replaced));
        Ok(summary)
    }
}

fn unwritable(cause: io::Error) -> Failure {
    match cause.kind() {
        io::ErrorKind::AlreadyExists => Failure::Output(Fault::refused(EXISTS)),
        _ => Failure::output(cause),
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
            let (file, recipe) = paths.open(chain, options)?;
            let conversion = Conversion::new(file, &recipe)?;
            if let Some(size) = options.tile
                && Tiling::fixed(conversion.summary.output.area(), size.0 as usize, size.1 as usize)
                    .count()
                    > MAX_TILES
            {
                let reason = format!("such small tiles would be over the limit of {MAX_TILES}");
                return Err(Failure::Output(Fault::Refused(reason)));
            }
            Ok((conversion, paths.draft(options)?))
        };
        let (conversion, draft) = prepare().map_err(|it| paths.blame(it))?;
        Ok(Self { paths, conversion, draft, options })
    }

    /// Makes the output, which appears only when it is complete.
    pub fn run(self, grid: &Grid, mut progress: impl FnMut(Progress)) -> Result<Outcome, Error> {
        let Self { paths, conversion, draft, options } = self;
        let Conversion { source, operations, pipeline, encoding, summary } = conversion;
        let encoder = encoding.band_encoder();
        let tiling = match options.tile {
            Some(size) => Tiling::fixed(summary.output.area(), size.0 as usize, size.1 as usize),
            None => Tiling::suited(&pipeline, grid.slots(), encoder.map(|it| it.rows())),
        };
        let encoder = encoder.filter(|it| tiling.has_whole_bands(it.rows()));

        progress(Progress::Reading);
        let sink = Sink::new(&draft.file, encoding, encoder, draft.folder());
        let mut sink = sink.map_err(|it| paths.blame(Failure::Output(it)))?;
        let input = source.into_raster(draft.folder());
        let (input, feed) = input.map_err(|it| paths.blame(Failure::Input(it)))?;
        let tiles = Vec::from_iter(tiling.tiles().map(|area| (area, pipeline.needs(area))));
        let rendering = Rendering { paths: &paths, operations, tiles, input, encoder };
        let report = rendering.run(grid, options.placement, feed, &mut sink, &mut progress)?;

        progress(Progress::Writing);
        let threads = thread::available_parallelism().map_or(1, usize::from);
        sink.finish(threads).map_err(|it| paths.blame(Failure::Output(it)))?;
        Ok(Outcome { summary: paths.publish(draft, summary)?, report: Some(report) })
    }
}
