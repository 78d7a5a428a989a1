//! Turns the sources of arguments into one row for each command. No file is held in memory.

use std::{
    ffi::{OsStr, OsString},
    io::{self, IsTerminal},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::{Context, ensure};
use regex_lite::Regex;

use super::{lines::Lines, options::SourceArgs};

/// The arguments of one command.
pub type Row = Vec<Vec<u8>>;

/// Every combination of the sources' arguments. The last source turns fastest.
pub struct Rows {
    wheels: Vec<Wheel>,
    has_begun: bool,
    colsep: Option<Regex>,
    skips_blanks: bool,
}

/// Sources that are paired one to one, and their current arguments.
struct Wheel(Vec<Source>, Row);

enum Source {
    /// With the index of the next.
    Words(Vec<Vec<u8>>, usize),
    File(Lines),
}

fn is_separator(word: &OsStr) -> bool {
    matches!(word.as_bytes(), b":::" | b"::::" | b":::+" | b"::::+")
}

impl Rows {
    /// Takes the sources off the end of `words`, which leaves the command.
    pub fn take_from(words: &mut Vec<OsString>, args: &SourceArgs) -> anyhow::Result<Self> {
        let listed = words.split_off(words.iter().take_while(|it| !is_separator(it)).count());
        ensure!(!args.nonall || listed.is_empty(), "--nonall takes no arguments");
        let mut has_stdin = false;
        let mut open = |path: &OsStr| {
            ensure!(path != "-" || !std::mem::replace(&mut has_stdin, true), "- is given twice");
            Lines::open(path, args.null).map(Source::File)
        };
        let alone = |source| Wheel(vec![source], Row::new());
        let mut wheels: Vec<_> =
            args.files.iter().map(|path| open(path).map(alone)).collect::<Result<_, _>>()?;
        let mut listed = listed.into_iter().peekable();
        while let Some(separator) = listed.next().map(OsString::into_vec) {
            let values = std::iter::from_fn(|| listed.next_if(|word| !is_separator(word)));
            let sources = match separator.starts_with(b"::::") {
                true => values.map(|path| open(&path)).collect::<Result<_, _>>()?,
                false => vec![Source::Words(values.map(OsString::into_vec).collect(), 0)],
            };
            ensure!(!sources.is_empty(), ":::: needs the name of a file");
            match wheels.last_mut().filter(|_| separator.ends_with(b"+")) {
                Some(Wheel(paired, _)) => paired.extend(sources),
                None => wheels.extend(sources.into_iter().map(alone)),
            }
        }
        if wheels.is_empty() && !args.nonall && !io::stdin().is_terminal() {
            wheels.push(alone(open("-".as_ref())?));
        }
        for lines in wheels.iter_mut().skip(1).flat_map(Wheel::files) {
            lines.make_rewindable()?;
        }
        let colsep = args.colsep.as_ref().map(|pattern| Regex::new(&widen(pattern.as_bytes())));
        let colsep = colsep.transpose().context("--colsep is no regular expression")?;
        let is_everywhere = colsep.as_ref().is_some_and(|it| it.is_match(""));
        ensure!(!is_everywhere, "--colsep matches even nothing; for a plain | write '\\|'");
        Ok(Self { wheels, has_begun: false, colsep, skips_blanks: args.no_run_if_empty })
    }

    /// How many arguments a row has, unless that varies.
    pub fn width(&self) -> Option<usize> {
        let sources = self.wheels.iter().map(|wheel| wheel.0.len()).sum();
        (self.colsep.is_none() || sources == 0).then_some(sources)
    }

    /// Whether the rows can be gone through more than once.
    pub fn can_rewind(&mut self) -> bool {
        self.wheels.iter_mut().flat_map(Wheel::files).all(|lines| lines.can_rewind())
    }

    /// Reads a pipe to its end now.
    pub fn make_rewindable(&mut self) -> anyhow::Result<()> {
        self.wheels.iter_mut().flat_map(Wheel::files).try_for_each(Lines::make_rewindable)
    }

    pub fn rewind(&mut self) {
        self.wheels.iter_mut().for_each(Wheel::rewind);
        self.has_begun = false;
    }

    /// How many rows there are, which also checks every line. It rewinds them.
    pub fn tally(&mut self) -> anyhow::Result<u64> {
        let mut total = 1_u64;
        for wheel in &mut self.wheels {
            let mut count = 0;
            while wheel.turn(self.skips_blanks)? {
                count += 1;
            }
            total = total.saturating_mul(count);
        }
        self.rewind();
        Ok(total)
    }

    /// False after the last row.
    fn advance(&mut self) -> anyhow::Result<bool> {
        let mut first_fresh = 0;
        if std::mem::replace(&mut self.has_begun, true) {
            first_fresh = self.wheels.len();
            while first_fresh > 0 && !self.wheels[first_fresh - 1].turn(self.skips_blanks)? {
                first_fresh -= 1;
            }
            if first_fresh == 0 {
                return Ok(false);
            }
        }
        for wheel in &mut self.wheels[first_fresh..] {
            wheel.rewind();
            if !wheel.turn(self.skips_blanks)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Iterator for Rows {
    type Item = anyhow::Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Err(error) = self.advance().map(|has_row| has_row.then_some(())).transpose()? {
            return Some(Err(error));
        }
        let arguments = self.wheels.iter().flat_map(|wheel| &wheel.1);
        let Some(colsep) = &self.colsep else { return Some(Ok(arguments.cloned().collect())) };
        let split = |argument: &Vec<u8>| {
            let narrow = |column: &str| column.trim_ascii().chars().map(|it| it as u8).collect();
            colsep.split(&widen(argument)).map(narrow).collect::<Row>()
        };
        Some(Ok(arguments.flat_map(split).collect()))
    }
}

/// A character for each byte, so that an expression can split any bytes.
fn widen(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

impl Wheel {
    /// False if any of its sources has run out.
    fn turn(&mut self, skips_blanks: bool) -> anyhow::Result<bool> {
        loop {
            let next = self.0.iter_mut().map(|source| match source {
                Source::Words(words, next) => Ok(words.get(*next).inspect(|_| *next += 1).cloned()),
                Source::File(lines) => lines.next(),
            });
            let Some(row) = next.collect::<anyhow::Result<Option<Row>>>()? else {
                return Ok(false);
            };
            self.1 = row;
            if !skips_blanks || self.1.iter().any(|argument| !argument.trim_ascii().is_empty()) {
                return Ok(true);
            }
        }
    }

    fn rewind(&mut self) {
        for source in &mut self.0 {
            match source {
                Source::Words(_, next) => *next = 0,
                Source::File(lines) => lines.rewind(),
            }
        }
    }

    fn files(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.0.iter_mut().filter_map(|source| match source {
            Source::File(lines) => Some(lines),
            Source::Words(..) => None,
        })
    }
}
