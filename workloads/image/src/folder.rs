//! Every image in a folder, each to a file of the same name in another.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use jinni::{Grid, placement::Report};
use jinni_files::identity;
use walkdir::WalkDir;

use crate::{
    Chain, Error, Fault, Format, Job, Options, Outcome, Summary,
    conversion::Conversion,
    error::Failure,
    job::{EXISTS, Paths},
    tasks::ConvertFile,
    unnamed::content,
};

/// An image that takes more memory than this, before and after together, is cut into tiles.
const WHOLE_BYTES: usize = 512 << 20;

/// The images in a folder and its subfolders, and where each is to go.
///
/// An image is a file with the extension of a [`Format`]. Hidden files and folders are left out.
pub struct Folder {
    images: Vec<Paths>,
    others: Vec<PathBuf>,
    chain: Chain,
    options: Options,
}

impl Folder {
    /// Lists the images, and refuses if an output would replace an input, another output or,
    /// without [`Options::force`], any file.
    pub fn new(
        input: &Path,
        output: &Path,
        chain: &Chain,
        options: Options,
    ) -> Result<Self, Error> {
        let refuse =
            |path: &Path, reason: String| Error::Output(path.into(), Fault::Refused(reason));
        if output.exists() && !output.is_dir() {
            return Err(refuse(output, "the input is a folder, so the output must be one".into()));
        }
        let (mut images, mut others) = (Vec::new(), Vec::new());
        for file in files(input, output)? {
            if Format::of(&file).is_err() {
                others.push(file);
                continue;
            }
            let mut made = output.join(file.strip_prefix(input).unwrap_or(&file));
            if let Some(format) = options.format {
                made.set_extension(format.to_string());
            }
            images.push(Paths { input: file, output: made });
        }
        if images.is_empty() {
            let reason = "it holds no PNG, JPEG, TIFF, WebP or PNM file";
            return Err(Error::Input(input.into(), Fault::refused(reason)));
        }
        let inputs = HashSet::<_>::from_iter(images.iter().filter_map(|it| identity(&it.input)));
        // A folder inside the input is not read, and what it holds may be originals all the same.
        let is_nested = output
            .canonicalize()
            .is_ok_and(|output| input.canonicalize().is_ok_and(|input| output.starts_with(input)));
        let mut sources = HashMap::new();
        for Paths { input, output } in &images {
            if identity(output).is_some_and(|it| inputs.contains(&it)) {
                return Err(refuse(output, "it is an input; choose another folder".into()));
            }
            if is_nested && output.exists() {
                let reason = "it lies in the input folder; delete it, or choose another folder";
                return Err(refuse(output, reason.into()));
            }
            if let Some(other) = sources.insert(output, input) {
                return Err(refuse(output, format!("both {other:?} and {input:?} would go there")));
            }
        }
        let is_taken = |it: &&Paths| !options.force && it.output.symlink_metadata().is_ok();
        if let Some(taken) = images.iter().find(is_taken) {
            return Err(refuse(&taken.output, EXISTS.into()));
        }
        Ok(Self { images, others, chain: chain.clone(), options })
    }

    /// How many images there are.
    pub fn count(&self) -> usize {
        self.images.len()
    }

    /// The files that are not images.
    pub fn others(&self) -> &[PathBuf] {
        &self.others
    }

    /// Gives `finished` each output's path and outcome. One failure does not stop the rest.
    ///
    /// Where there are enough images, hosts take whole files, and this returns their shares.
    pub fn run(
        self,
        grid: &Grid,
        mut finished: impl FnMut(&Path, Result<Outcome, Error>),
    ) -> Option<Report> {
        let has_enough = self.options.tile.is_none() && 2 * self.count() > grid.slots().max(2);
        let mut tiled = Vec::from_iter(&self.images);
        let report = has_enough.then(|| self.convert(grid, &mut tiled, &mut finished));
        let report = report.filter(|_| tiled.len() < self.count());
        for paths in tiled {
            let job = make_folder(paths)
                .and_then(|()| Job::new(&paths.input, &paths.output, &self.chain, self.options));
            finished(&paths.output, job.and_then(|job| job.run(grid, |_| {})));
        }
        report
    }

    /// Has hosts take whole files, and leaves in `images` those that are too large for that.
    fn convert(
        &self,
        grid: &Grid,
        images: &mut Vec<&Paths>,
        mut finished: impl FnMut(&Path, Result<Outcome, Error>),
    ) -> Report {
        let mut wholes = std::mem::take(images);
        // The small ones fill the gaps at the end.
        wholes.sort_by_cached_key(|it| Reverse(fs::metadata(&it.input).map_or(0, |it| it.len())));
        let make =
            |index: usize| self.task(wholes[index]).map_err(Lost::Failed)?.ok_or(Lost::TooLarge);
        let mut placed = grid.try_place(wholes.len(), make, self.options.placement);
        for (index, result) in placed.blocking() {
            let paths = wholes[index];
            let made = match result {
                Ok(made) => made,
                Err(Lost::Failed(failure)) => Err(failure),
                Err(Lost::TooLarge) => {
                    images.push(paths);
                    continue;
                }
            };
            let summary = made
                .map_err(|it| paths.blame(it))
                .and_then(|(file, it)| save(paths, &file, it, self.options));
            finished(&paths.output, summary.map(|summary| Outcome { summary, report: None }));
        }
        placed.report()
    }

    /// `None` if the image is too large to go to one host.
    fn task(&self, paths: &Paths) -> Result<Option<ConvertFile>, Failure> {
        let (file, recipe) = paths.open(&self.chain, self.options)?;
        let header = file.try_clone().map_err(Failure::input)?;
        let Summary { input, output, .. } = Conversion::new(header, &recipe)?.summary;
        if input.bytes() + output.bytes() > WHOLE_BYTES {
            return Ok(None);
        }
        let file = content(&file).map_err(Failure::input)?;
        Ok(Some(ConvertFile { file: file.into(), recipe }))
    }
}

/// Why a file has no answer from a host.
enum Lost {
    Failed(Failure),
    TooLarge,
}

impl From<jinni::Error> for Lost {
    fn from(error: jinni::Error) -> Self {
        Self::Failed(Failure::Output(Fault::System(error.to_string())))
    }
}

fn make_folder(paths: &Paths) -> Result<(), Error> {
    let folder = paths.output.parent().filter(|it| !it.is_dir());
    folder.map_or(Ok(()), fs::create_dir_all).map_err(|it| paths.blame(Failure::output(it)))
}

fn save(paths: &Paths, file: &[u8], summary: Summary, options: Options) -> Result<Summary, Error> {
    make_folder(paths)?;
    let mut draft = paths.draft(options).map_err(|it| paths.blame(it))?;
    draft.file.write_all(file).map_err(|it| paths.blame(Failure::output(it)))?;
    paths.publish(draft, summary)
}

/// In order of name, without what an earlier run left in an `output` inside `folder`.
fn files(folder: &Path, output: &Path) -> Result<Vec<PathBuf>, Error> {
    let output = identity(output);
    let is_wanted = |entry: &walkdir::DirEntry| {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_output = || entry.file_type().is_dir() && identity(entry.path()) == output;
        entry.depth() == 0 || !(is_hidden || is_output())
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let entry = entry.map_err(|error| {
            let path = error.path().unwrap_or(folder).to_owned();
            let cause = error.into_io_error().unwrap_or(std::io::ErrorKind::Other.into());
            Error::Input(path, cause.into())
        })?;
        if !entry.file_type().is_dir() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
