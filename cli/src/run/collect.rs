//! The collecting half of a job: prints output, places files, logs, and sums up.
//!
//! It needs only each command as it was submitted and its result, so it may run long after, and on
//! another machine.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Seek, Write},
    ops::Range,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use jinni::{
    Bytes, Error, FailureKind,
    command::{Command, CommandOutput, Placer, Report, Stream, Trouble, shown},
};
use tempfile::SpooledTempFile;

use super::{
    backlog::Backlog,
    halt::{Halt, MANY_FAILED, Score, When},
    interrupt,
    joblog::{Entry, Joblog},
    screen::{Screen, Tagged},
};

const FAILURES_LISTED: usize = 50;
const TITLE_CHARS: usize = 200;
/// More of an unfinished line than this waits in a temporary file.
const HALF_LINE_BYTES: usize = 256 << 10;
/// How long a log line may wait while results keep coming.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct CollectOptions {
    /// Print in the order of the reports' indices, which count from 0 with no gap.
    pub keeps_order: bool,
    /// The job was detached, so this may not be the machine that submitted it.
    pub is_elsewhere: bool,
    pub halt: Halt,
    pub joblog: Option<Joblog>,
}

pub struct Collector {
    options: CollectOptions,
    screen: Screen,
    placer: Placer,
    backlog: Backlog,
    /// How many commands there are, once that is known.
    pub total: Option<u64>,
    /// The commands whose output has not all been printed.
    pending: BTreeMap<u64, Pending>,
    /// The index of the next to print, when order is kept.
    due: u64,
    score: Score,
    failures: Vec<String>,
    hosts: HashSet<String>,
    halted: Option<(When, u8)>,
    has_warned_of_discards: bool,
    started: Instant,
    flushed: Instant,
}

#[derive(Default)]
struct Pending {
    tag: Bytes,
    /// Where its output is in the backlog.
    waiting: Vec<(Stream, Range<u64>)>,
    /// The unfinished last line of its live standard output and error.
    half_lines: [Option<SpooledTempFile>; 2],
    ended: Option<(Command, Entry)>,
}

impl Collector {
    pub fn new(options: CollectOptions) -> io::Result<Self> {
        let (backlog, total, pending, due, score, failures, hosts, halted) = Default::default();
        let (screen, started, flushed) = (Screen::open()?, Instant::now(), Instant::now());
        Ok(Self {
            screen,
            placer: if options.is_elsewhere {
                Placer::elsewhere()
            } else {
                Placer::since(SystemTime::now())
            },
            options,
            backlog,
            total,
            pending,
            due,
            score,
            failures,
            hosts,
            halted,
            has_warned_of_discards: false,
            started,
            flushed,
        })
    }

    /// Whether `--halt` has ended the job.
    pub fn halted(&self) -> Option<When> {
        self.halted.map(|(when, _)| when)
    }

    /// How many commands have failed, or could not have their files placed.
    pub fn failed(&self) -> u64 {
        self.score.failed
    }

    /// An error is this machine's, or the whole job's, and ends the job.
    pub fn accept(&mut self, report: Report) -> anyhow::Result<()> {
        let index = match report {
            Report::Printed { index, tag, stream, data } => {
                self.pending.entry(index).or_default().tag = tag;
                let whole = memchr::memrchr(b'\n', &data).map_or(0, |end| end + 1);
                if whole > 0 {
                    self.give(index, stream, |sink| sink.write_all(&data[..whole]))?;
                }
                if whole < data.len() {
                    let half =
                        &mut self.pending.entry(index).or_default().half_lines[stream as usize];
                    half.get_or_insert_with(|| SpooledTempFile::new(HALF_LINE_BYTES))
                        .write_all(&data[whole..])?;
                }
                index
            }
            Report::Ended { index, command, result } => {
                let entry = self.judge(&command, &result)?;
                if let Some(path) = result.as_ref().ok().and_then(CommandOutput::discarded) {
                    self.warn_of_discard(path)?;
                }
                self.pending.entry(index).or_default().tag =
                    Bytes::copy_from_slice(command.label().2);
                for stream in [Stream::Stdout, Stream::Stderr] {
                    self.give(index, stream, |mut sink| match (&result, stream) {
                        (Ok(output), Stream::Stdout) => output.stdout().copy_to(&mut sink),
                        (Ok(output), Stream::Stderr) => output.stderr().copy_to(&mut sink),
                        (Err(_), _) => Ok(()),
                    })?;
                }
                self.pending.entry(index).or_default().ended = Some((command, entry));
                index
            }
        };
        if !self.options.keeps_order {
            self.print(index)?;
        }
        while self.options.keeps_order && self.print(self.due)? {
            self.due += 1;
        }
        if self.flushed.elapsed() > FLUSH_PERIOD {
            self.flush()?;
        }
        Ok(())
    }

    /// To be called before waiting for more reports. A command is logged only once it is printed.
    pub fn flush(&mut self) -> io::Result<()> {
        self.flushed = Instant::now();
        self.screen.flush()?;
        self.screen.show_progress(self.score.done, self.score.failed, self.total);
        self.options.joblog.as_mut().map_or(Ok(()), Joblog::flush)
    }

    /// Prints what has been held back, and the summary. Returns the exit status.
    pub fn finish(mut self) -> io::Result<u8> {
        for index in self.pending.keys().copied().collect::<Vec<_>>() {
            self.print(index)?;
        }
        let is_watched = self.screen.has_bar();
        self.flush().and(self.screen.close())?;
        let (Score { done, failed }, mut stderr) = (self.score, io::stderr().lock());
        let commands = if done == 1 { "command" } else { "commands" };
        if self.halted.is_some() {
            writeln!(stderr, "jinni: halted after {done} {commands}, as --halt asks")?;
        }
        if failed > 0 {
            writeln!(stderr, "jinni: {failed} of {done} {commands} failed:")?;
            self.failures.iter().try_for_each(|failure| writeln!(stderr, "  {failure}"))?;
            if let more @ 1.. = failed - self.failures.len() as u64 {
                writeln!(stderr, "  and {more} more, which --joblog would list")?;
            }
        } else if is_watched && done > 1 {
            let (hosts, took) = (self.hosts.len(), self.started.elapsed());
            let noun = if hosts == 1 { "host" } else { "hosts" };
            writeln!(stderr, "jinni: {done} commands ran on {hosts} {noun} in {took:.1?}")?;
        }
        Ok(self.halted.map_or(failed.min(MANY_FAILED) as u8, |(_, status)| status))
    }

    /// Places a command's files, and counts it.
    fn judge(
        &mut self,
        command: &Command,
        result: &Result<CommandOutput, Error>,
    ) -> Result<Entry, Error> {
        let (entry, failure) = match result {
            Ok(output) => {
                let failure = match output.success() {
                    true => interrupt::defer(|| self.placer.place(command, output))
                        .err()
                        .map(|it| it.to_string()),
                    false => Some(output.ending()),
                };
                (entry_for(output, failure.is_some()), failure)
            }
            Err(error) => {
                let (host, exit, failure) = match error {
                    Error::Task(it) if it.kind == FailureKind::Unfit => {
                        (&*it.host, 127, format!("no host can start it: {}", it.message))
                    }
                    Error::Task(it) if it.kind == FailureKind::OutcomeUnknown => {
                        (&*it.host, -1, format!("not run again: {}", it.message))
                    }
                    Error::Task(it) => (&*it.host, -1, it.message.clone()),
                    Error::Blob(_) | Error::Encoding { .. } => (":", -1, error.to_string()),
                    _ => return Err(error.clone()),
                };
                let (started, runtime) = (SystemTime::now(), Duration::ZERO);
                let entry =
                    Entry { host: host.into(), started, runtime, received: 0, exit, signal: 0 };
                (entry, Some(failure))
            }
        };
        self.score.done += 1;
        self.score.failed += u64::from(failure.is_some());
        if let Some(failure) = failure.filter(|_| self.failures.len() < FAILURES_LISTED) {
            let title: String = shown(command.label().1).chars().take(TITLE_CHARS).collect();
            let place =
                if entry.host == ":" { String::new() } else { format!(" on {}", entry.host) };
            self.failures.push(format!("`{title}`{place}: {failure}").replace('\n', "\\n"));
        }
        if !self.hosts.contains(&entry.host) {
            self.hosts.insert(entry.host.clone());
        }
        let status =
            if entry.exit == 0 && entry.signal > 0 { 128 + entry.signal } else { entry.exit };
        let verdict = self.options.halt.judge(self.score, self.total.unwrap_or(0), status as u8);
        self.halted = self.halted.or(verdict);
        Ok(entry)
    }

    /// At once, since the rest of a long job may be as much in vain.
    fn warn_of_discard(&mut self, path: &Path) -> io::Result<()> {
        if std::mem::replace(&mut self.has_warned_of_discards, true) {
            return Ok(());
        }
        let path = shown(path.as_os_str().as_encoded_bytes());
        let warning = format!(
            "jinni: a command made {path:?}, which was thrown away; --return names the files to \
             bring back\n"
        );
        self.screen.write(Stream::Stderr, warning.as_bytes())
    }

    /// Passes on a command's unfinished line, and then what `more` writes: to the screen if it is
    /// that command's turn, and otherwise to the backlog.
    fn give(
        &mut self,
        index: u64,
        stream: Stream,
        more: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let Pending { tag, waiting, half_lines, .. } = self.pending.entry(index).or_default();
        let write = |sink: &mut dyn Write| {
            if let Some(mut half) = half_lines[stream as usize].take() {
                half.rewind().and_then(|()| io::copy(&mut half, sink))?;
            }
            more(sink)
        };
        if !self.options.keeps_order || index == self.due {
            return write(&mut Tagged::new(&mut self.screen, stream, tag));
        }
        let start = self.backlog.end();
        write(&mut self.backlog)?;
        match (waiting.last_mut(), start..self.backlog.end()) {
            (_, part) if part.is_empty() => {}
            (Some((last, before)), part) if (*last, before.end) == (stream, start) => {
                before.end = part.end
            }
            (_, part) => waiting.push((stream, part)),
        }
        Ok(())
    }

    /// Prints what a command has in the backlog, and returns whether it has ended.
    fn print(&mut self, index: u64) -> io::Result<bool> {
        let Some(Pending { tag, waiting, ended, .. }) = self.pending.get_mut(&index) else {
            return Ok(false);
        };
        for (stream, part) in waiting.drain(..) {
            self.backlog.take(part, &mut Tagged::new(&mut self.screen, stream, tag))?;
        }
        let Some((command, entry)) = ended.take() else { return Ok(false) };
        self.pending.remove(&index);
        self.options.joblog.iter_mut().for_each(|log| log.note(&command, &entry));
        Ok(true)
    }
}

fn entry_for(output: &CommandOutput, has_failed: bool) -> Entry {
    let (exit, signal) = (output.code().unwrap_or(0), output.signal().unwrap_or(0));
    let has_status = (exit, signal) != (0, 0) && output.trouble() != Some(Trouble::TimedOut);
    Entry {
        host: output.host().into(),
        started: output.started(),
        runtime: output.runtime(),
        received: output.size(),
        exit: if has_failed && !has_status { -1 } else { exit },
        signal,
    }
}
