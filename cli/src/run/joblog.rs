//! The job log, in GNU parallel's format.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{self, BufRead, Read, Write},
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, bail, ensure};
use jinni::command::{Command, shown};

use super::lines::decoded;

const HEADER: &str = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand";
/// Ends a line that was found unfinished, whose command may be the start of another.
const TORN: &[u8] = b"\t(unfinished line)";
/// A command is under 2 MiB, and quoting may treble it.
const LINE_BYTES: u64 = 8 << 20;

/// How one command ended.
pub struct Entry {
    pub host: String,
    pub started: SystemTime,
    pub runtime: Duration,
    pub received: u64,
    /// -1 if it failed with no status of its own.
    pub exit: i32,
    pub signal: i32,
}

pub struct Joblog {
    file: File,
    /// Lines wait here until their commands' output has been printed.
    pending: Vec<u8>,
}

/// The commands that a log says need not run. Each line excuses one, so repeated commands count.
#[derive(Clone, Default)]
pub struct Finished {
    hasher: RandomState,
    /// Sorted. A job of a million has a chance of one in ten million to mistake a command.
    hashes: Vec<u64>,
    is_taken: Vec<bool>,
}

/// `+FILE` is FILE, to be appended to.
fn split(path: &Path) -> (&Path, bool) {
    let bare = path.as_os_str().as_bytes().strip_prefix(b"+");
    (bare.map_or(path, |it| Path::new(std::ffi::OsStr::from_bytes(it))), bare.is_some())
}

impl Joblog {
    /// `-` is standard output.
    pub fn open(path: &Path, resumes: bool) -> anyhow::Result<Self> {
        let (path, appends) = split(path);
        let open = || -> io::Result<Self> {
            let file = match (path == "-", appends || resumes) {
                (true, _) => io::stdout().as_fd().try_clone_to_owned()?.into(),
                (_, true) => File::options().read(true).append(true).create(true).open(path)?,
                (_, false) => File::create(path)?,
            };
            let size = if appends || resumes { file.metadata()?.len() } else { 0 };
            let mut last = [b'\n'];
            size.checked_sub(1).map(|end| file.read_exact_at(&mut last, end)).transpose()?;
            let pending = match (size, last) {
                (0, _) => format!("{HEADER}\n").into(),
                (_, [b'\n']) => Vec::new(),
                _ => [TORN, b"\n"].concat(),
            };
            // What is appended is UTF-8.
            let mut start = [0; 2];
            if size > 1 && file.read_at(&mut start, 0).is_ok() && start.contains(&0xfe) {
                return Err(io::Error::other("it has been saved as UTF-16; save it as UTF-8"));
            }
            let mut log = Self { file, pending };
            log.flush().map(|()| log)
        };
        open().with_context(|| format!("cannot write {}", shown(path.as_os_str().as_bytes())))
    }

    pub fn note(&mut self, command: &Command, entry: &Entry) {
        let (number, title, _) = command.label();
        let Entry { host, received, exit, signal, .. } = entry;
        let started = entry.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let (host, runtime, sent) =
            (host.replace(['\t', '\n'], " "), entry.runtime.as_secs_f64(), command.input_bytes());
        let fields = format!(
            "{number}\t{host}\t{started:.3}\t{runtime:10.3}\t{sent}\t{received}\t{exit}\t{signal}\t"
        );
        self.pending.extend(fields.bytes().chain(on_one_line(title)).chain([b'\n']));
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&std::mem::take(&mut self.pending))
    }
}

fn on_one_line(title: &[u8]) -> impl Iterator<Item = u8> {
    title.iter().map(|byte| if *byte == b'\n' { 0 } else { *byte })
}

impl Finished {
    /// With `retries_failed`, only successes count. A log that is not there is empty.
    pub fn read(path: &Path, retries_failed: bool) -> anyhow::Result<Self> {
        let (path, mut finished) = (split(path).0, Self::default());
        let name = shown(path.as_os_str().as_bytes());
        ensure!(path != "-", "a job cannot be resumed from standard output; name a file");
        let mut reader = match File::open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(finished),
            file => decoded(file.with_context(|| format!("cannot read {name}"))?),
        };
        let (mut line, mut has_header) = (Vec::new(), false);
        for number in 1.. {
            line.clear();
            let read = (&mut reader).take(LINE_BYTES).read_until(b'\n', &mut line);
            if read.with_context(|| format!("cannot read {name}"))? == 0 {
                break;
            }
            // A title ends in a quote if its last word ends in a space.
            let (is_whole, line) = (line.ends_with(b"\n"), line.trim_ascii());
            match fields(line) {
                _ if line == HEADER.as_bytes() => has_header = true,
                _ if line.ends_with(TORN) => {}
                Some((is_success, title)) if is_whole && (is_success || !retries_failed) => {
                    finished.hashes.push(finished.hasher.hash_one(title));
                }
                Some(_) => {}
                // A line that a power cut has torn only means that its command runs again.
                None if line.is_empty() || (has_header && is_torn(line)) => {}
                None => bail!(
                    "line {number} of {name} is not as --joblog writes it: `{}`, between tabs",
                    HEADER.replace('\t', " ")
                ),
            }
        }
        finished.hashes.sort_unstable();
        finished.is_taken = vec![false; finished.hashes.len()];
        Ok(finished)
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Whether a line is left that excuses this command.
    pub fn take(&mut self, title: &[u8]) -> bool {
        if self.is_empty() {
            return false;
        }
        let hash = self.hasher.hash_one(on_one_line(title).collect::<Vec<_>>().trim_ascii());
        let start = self.hashes.partition_point(|it| *it < hash);
        let end = self.hashes.partition_point(|it| *it <= hash);
        let next = start + self.is_taken[start..end].partition_point(|is_taken| *is_taken);
        self.is_taken[next..end].first_mut().map(|is_taken| *is_taken = true).is_some()
    }
}

/// Whether the command succeeded, and its title.
fn fields(line: &[u8]) -> Option<(bool, &[u8])> {
    let fields: Vec<_> = line.splitn(9, |byte| *byte == b'\t').collect();
    let [sequence, .., exit, signal, title] = <[_; 9]>::try_from(fields).ok()?;
    let number = |field: &[u8]| str::from_utf8(field).ok()?.trim().parse::<i64>().ok();
    number(sequence)?;
    Some(((number(exit)?, number(signal)?) == (0, 0), title.trim_ascii()))
}

fn is_torn(line: &[u8]) -> bool {
    let fields = line.split(|byte| *byte == b'\t');
    let is_numbered = |first: &[u8]| first.iter().all(|it| it.is_ascii_digit() || *it == 0);
    fields.clone().count() < 9 && fields.clone().next().is_some_and(is_numbered)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINES: &str = "1\ta\t1.0\t 0.1\t0\t0\t0\t0\techo 'a\0b'\n2\ta\t1.0\t 0.1\t0\t0\t1\t0\tfalse\n\
        3\ta\t1.0\t 0.1\t0\t0\t0\t9\tkilled\n4\t:\t1.0\t 0.1\t0\t0\t0\t0\techo 'a\0b'\n";

    fn excused(log: &str, retries_failed: bool) -> anyhow::Result<[bool; 5]> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, log)?;
        let mut finished = Finished::read(file.path(), retries_failed)?;
        let twice = "echo 'a\nb'";
        Ok([twice, "false", "killed", twice, twice].map(|title| finished.take(title.as_bytes())))
    }

    #[test]
    fn each_line_excuses_one_command_however_the_log_was_saved() {
        let log = format!("{HEADER}\n{LINES}");
        let saved = [format!("\u{feff}{}", log.replace('\n', "\r\n")), format!("{log}\n5\ta\t1.")];
        for log in saved.iter().chain([&log]) {
            assert_eq!(excused(log, false).unwrap(), [true, true, true, true, false]);
            assert_eq!(excused(log, true).unwrap(), [true, false, false, true, false]);
        }
    }

    #[test]
    fn a_line_that_was_cut_short_excuses_nothing_even_once_the_log_has_grown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{HEADER}\n1\ta\t1.0\t0.1\t0\t0\t0\t0\tprocess 12")).unwrap();
        for _ in 0..2 {
            assert!(Finished::read(file.path(), false).unwrap().is_empty());
            Joblog::open(file.path(), true).unwrap();
        }
    }

    #[test]
    fn another_file_is_not_taken_for_an_empty_log() {
        for other in ["1\n2\n".into(), format!("{HEADER}\n{LINES}").replace('\t', ",")] {
            assert!(excused(&other, false).unwrap_err().to_string().starts_with("line 1 of"));
        }
    }

    #[test]
    fn a_damaged_log_is_read_or_refused() {
        jinni_mangle::text(&[&format!("{HEADER}\n{LINES}")], 500, |log| excused(log, true).is_ok());
    }
}
