//! `jinni job ID logs`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    thread::sleep,
};

use futures::executor::{block_on, block_on_stream};
use jinni::{
    command::Stream,
    jobs::{Collection, Job, Jobs, Logged},
};

use super::follow::{POLL, has_ended, refresh};

/// What a job's broker has seen pass.
pub fn of_attached(jobs: &Jobs, mut job: Job, follow: bool) -> anyhow::Result<()> {
    let mut offset = 0;
    loop {
        let detail = refresh(jobs, &mut job, &mut offset)?;
        if detail.output_offset > offset {
            let missed = detail.output_offset - offset;
            eprintln!("jinni: {missed} bytes are left out; a broker keeps the last 64 KiB");
        }
        offset = detail.output_offset + detail.output.len() as u64;
        Shown(Stream::Stdout).write_all(&detail.output)?;
        if !follow || has_ended(&job) {
            return Ok(());
        }
        sleep(POLL);
    }
}

/// What a job's journal has.
pub fn of_detached(jobs: &Jobs, job: &Job, follow: bool) -> anyhow::Result<()> {
    let collection = match follow {
        true => block_on(jobs.collect(job))?,
        false => block_on(jobs.recorded(job))?,
    };
    let printed = if collection.has_commands() {
        of_commands(collection, follow)
    } else {
        block_on_stream(collection.printed()).try_for_each(|printed| {
            let (stream, data) = printed?;
            Ok(Shown(stream).write_all(&data)?)
        })
    };
    match printed {
        Err(error) if matches!(error.downcast_ref(), Some(jinni::Error::Aborted(_))) => Ok(()),
        printed => printed,
    }
}

/// A follower sees previews as they come. Otherwise each command's output stays together, and
/// those that have no result come last.
fn of_commands(collection: Collection, follow: bool) -> anyhow::Result<()> {
    let mut held = BTreeMap::<u64, Vec<_>>::new();
    let read = block_on_stream(collection.log()).try_for_each(|logged| {
        match logged? {
            (_, Logged::Preview(stream, data)) if follow => Shown(stream).write_all(&data)?,
            (index, Logged::Preview(stream, data)) => {
                held.entry(index).or_default().push((stream, data));
            }
            (index, Logged::Retried) => drop(held.remove(&index)),
            (index, Logged::Result(Ok(output))) => {
                held.remove(&index);
                let whole = || [output.stdout().clone(), output.stderr().clone()];
                let [stdout, stderr] = if follow { output.unpreviewed() } else { whole() };
                stdout.copy_to(&mut Shown(Stream::Stdout))?;
                stderr.copy_to(&mut Shown(Stream::Stderr))?;
            }
            (index, Logged::Result(Err(error))) => {
                eprintln!("jinni: task {index} has no result: {error}");
            }
        }
        anyhow::Ok(())
    });
    held.into_values().flatten().try_for_each(|(stream, data)| Shown(stream).write_all(&data))?;
    read
}

/// Passes other people's output on: exactly, but as mere text to a terminal.
struct Shown(Stream);

impl Write for Shown {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        fn show(mut sink: impl Write + IsTerminal, data: &[u8]) -> io::Result<()> {
            match sink.is_terminal() {
                true => {
                    write!(
                        sink,
                        "{}",
                        jinni_proto::escape(&String::from_utf8_lossy(data), &['\n', '\t'])
                    )
                }
                false => sink.write_all(data),
            }?;
            sink.flush()
        }
        match self.0 {
            Stream::Stdout => show(io::stdout(), data),
            Stream::Stderr => show(io::stderr(), data),
        }
        .map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
