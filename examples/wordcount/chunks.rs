//! Turns files and folders into chunks of whole words.

use std::{
    fs::File,
    io::Read,
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jinni::Bytes;
use walkdir::WalkDir;

use crate::is_space;

/// The larger a chunk, the more repeats a host folds together, and the less is left to merge here.
const CHUNK_BYTES: usize = 4 << 20;
/// A word is held whole, so without a limit a disk image of zeros would use up memory.
const WORD_MIB: usize = 64;

/// Small files share a chunk, and a large one fills many.
pub struct Chunks {
    files: Box<dyn Iterator<Item = Result<PathBuf>> + Send>,
    open: Option<(PathBuf, Box<dyn Read + Send>)>,
    text: Vec<u8>,
}

impl Chunks {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self { files: Box::new(paths.into_iter().flat_map(files_in)), open: None, text: Vec::new() }
    }

    fn read(&mut self) -> Result<Option<Bytes>> {
        let mut goal = CHUNK_BYTES;
        loop {
            let Some((path, reader)) = &mut self.open else {
                let Some(path) = self.files.next().transpose()? else {
                    return Ok((!self.text.is_empty()).then(|| mem::take(&mut self.text).into()));
                };
                let file = File::open(&path).with_context(|| cannot_read(&path))?;
                let mut decoder = DecodeReaderBytesBuilder::new();
                let reader = decoder.utf8_passthru(true).strip_bom(true).build(file);
                self.open = Some((path, Box::new(reader)));
                continue;
            };
            let room = goal.saturating_sub(self.text.len());
            self.text.reserve(room);
            let read = reader.take(room as u64).read_to_end(&mut self.text);
            if read.with_context(|| cannot_read(path))? < room {
                // The last word of one file must not run into the first of the next.
                self.text.push(b'\n');
                self.open = None;
            } else if let Some(space) = self.text.iter().rposition(is_space) {
                let unfinished_word = self.text.split_off(space + 1);
                return Ok(Some(mem::replace(&mut self.text, unfinished_word).into()));
            } else {
                ensure!(
                    goal < WORD_MIB << 20,
                    "{path:?} does not look like text: it has {WORD_MIB} MiB with no white space"
                );
                goal *= 2;
            }
        }
    }
}

impl Iterator for Chunks {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

fn files_in(root: PathBuf) -> impl Iterator<Item = Result<PathBuf>> {
    WalkDir::new(&root).into_iter().filter_map(move |entry| match entry {
        Ok(entry) => {
            // What the user names is read whatever it is, so that links and `/dev/stdin` work.
            let named = entry.depth() == 0 && !entry.path().is_dir();
            (named || entry.file_type().is_file()).then(|| Ok(entry.into_path()))
        }
        Err(error) => {
            let context = cannot_read(error.path().unwrap_or(&root));
            // The only other kind of error is a loop of links, and no link is followed.
            Some(Err(error.into_io_error()?).context(context))
        }
    })
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {path:?}")
}
