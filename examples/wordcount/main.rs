//! Counts the words in files and folders, on the grid.
//!
//! ```text
//! cargo run --release --example wordcount -- README.md docs
//! ```
//!
//! It prints each word's count, a tab and the word, commonest first, and the total on stderr.
//! Hosts need no shared disk: this machine reads the files and sends them in chunks. Its memory
//! grows with the number of different words, not with the size of the files.
//!
//! A word is a run of bytes between ASCII white space, as for coreutils in the C locale, so text in
//! any ASCII-based encoding will do. A byte-order mark is dropped, and UTF-16 that starts with one
//! is read as UTF-8. Inside a folder, symbolic links and special files are skipped, as by `grep -r`.
//! If anything cannot be read, it prints an error in place of counts that would be wrong.

mod chunks;
mod report;

use std::{env, path::PathBuf};

use jinni::{Bytes, prelude::*};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::chunks::Chunks;

/// Most words fit inline, which spares a cache miss whenever two are compared.
type Word = SmallVec<[u8; 24]>;

/// Unlike [`u8::is_ascii_whitespace`], this includes the vertical tab.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(is_space).filter(|word| !word.is_empty())
}

#[derive(Serialize, Deserialize)]
struct CountWords(Bytes);

/// Two flat lists, since a map would cost an allocation for each word at both ends.
#[derive(Serialize, Deserialize)]
struct Tally {
    /// Separated by spaces.
    words: Bytes,
    counts: Vec<u32>,
}

#[jinni::task]
impl Task for CountWords {
    type Output = Tally;

    async fn execute(self, _: TaskContext) -> TaskResult<Tally> {
        let mut tally = FxHashMap::<&[u8], u32>::default();
        for word in words(&self.0) {
            *tally.entry(word).or_default() += 1;
        }
        let (words, counts): (Vec<&[u8]>, _) = tally.into_iter().unzip();
        Ok(Tally { words: words.join(&b' ').into(), counts })
    }
}

#[jinni::main]
fn main() -> anyhow::Result<()> {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    anyhow::ensure!(!paths.is_empty(), "usage: wordcount FILE_OR_FOLDER...");
    let grid = Grid::connect_blocking()?;

    // `map` takes a chunk only when the grid has room for it, so few are in memory at once.
    let mut unreadable = None;
    let chunks = Chunks::new(paths).map_while(|chunk| chunk.map_err(|e| unreadable = Some(e)).ok());
    let mut totals = FxHashMap::<Word, u64>::default();
    for tally in grid.map_unordered(chunks.map(CountWords)).blocking() {
        let tally = tally?;
        for (word, count) in words(&tally.words).zip(tally.counts) {
            match totals.get_mut(word) {
                Some(total) => *total += u64::from(count),
                None => _ = totals.insert(word.into(), count.into()),
            }
        }
    }
    if let Some(error) = unreadable {
        return Err(error);
    }
    report::print(totals.into_iter().collect())
}
