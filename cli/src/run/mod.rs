//! `jinni run`: GNU parallel over the grid.

mod backlog;
pub mod collect;
mod commands;
mod halt;
mod interrupt;
pub mod joblog;
mod lines;
mod options;
mod recipe;
mod screen;
mod shell;
mod sources;
mod template;

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::ffi::OsStrExt,
    sync::Arc,
};

use anyhow::{bail, ensure};
use futures::{FutureExt, StreamExt, executor::block_on, stream::select_all};
use jinni::{
    Grid,
    command::{Base, Batch, BatchOptions, Report, shown},
};

pub use self::options::RunArgs;
use self::{
    collect::{CollectOptions, Collector},
    commands::{Drafts, Tally},
    halt::When,
    joblog::{Finished, Joblog},
    options::Needs,
    recipe::Recipe,
    sources::Rows,
};

/// Lower statuses count failed commands.
pub const OTHER_ERROR: u8 = 255;

/// Returns the exit status.
pub fn run(args: RunArgs) -> anyhow::Result<u8> {
    // The death of the thread that reads the arguments would pass for their end.
    crate::exit_on_panic(OTHER_ERROR);
    let RunArgs { sources, recipe, placement, output, detach, mut words } = args;
    let mut rows = Rows::take_from(&mut words, &sources)?;
    if output.halt.needs_total() {
        rows.make_rewindable()?;
    }
    let tags_hosts = recipe.tag && recipe.tagstring.is_none();
    let recipe = Recipe::new(&words, recipe, rows.width())?;
    let resumes = output.resume || output.resume_failed;
    let finished = match output.joblog.as_ref().filter(|_| resumes) {
        Some(log) => Finished::read(log, output.resume_failed)?,
        None => Finished::default(),
    };
    if output.dry_run {
        return print_only(Drafts::new(rows, recipe, finished, false)?);
    }

    let (base, has_workdir) = (recipe.base()?, recipe.has_workdir());
    let drafts = Drafts::new(rows, recipe, finished, io::stderr().is_terminal())?;
    let (mut tally, needs) = (drafts.tally.clone(), placement.needs);
    // Arguments may be secret.
    let program = words[0].as_bytes().split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let program = program.split(|byte| *byte == b'=').next().unwrap_or_default();
    let grid = placement.connect(format!("jinni run {}", shown(program)), has_workdir)?;
    if detach.detach {
        let fault = std::iter::once_with(|| check(&tally).err()).flatten().map(Err);
        let commands = drafts.map(|draft| Ok(draft.finish(base.as_ref()))).chain(fault);
        return detach.submit(&grid, commands, output.keep_order).map(|()| 0);
    }
    let joblog = output.joblog.map(|path| Joblog::open(&path, resumes)).transpose()?;
    let (keeps_order, halt) = (output.keep_order, output.halt);
    let collector =
        Collector::new(CollectOptions { is_elsewhere: false, keeps_order, halt, joblog })?;

    let mut options = BatchOptions::default();
    (options.live, options.keeps_order) = (output.line_buffer, keeps_order);
    // A command that is queued on a host would start before the halt could reach it.
    let paced = (halt.is_set() && !sources.nonall).then_some(needs);
    options.at_once = paced.map(|needs| needs.capacity(&grid)).transpose()?;
    let batches = if sources.nonall {
        let batches = on_each_host(&grid, &drafts, base.as_ref(), tags_hosts, options)?;
        tally = Arc::new(Tally { total: (batches.len() as u64).into(), ..Tally::default() });
        batches
    } else {
        options.expected = tally.total.get().copied();
        vec![grid.batch(drafts.map(move |draft| draft.finish(base.as_ref())), options)?]
    };
    follow(batches, collector, &tally, paced.map(|needs| (needs, &grid)))
}

fn print_only(mut drafts: Drafts) -> anyhow::Result<u8> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    for draft in &mut drafts {
        stdout.write_all(&[&draft.tag[..], &draft.title, b"\n"].concat())?;
    }
    stdout.flush()?;
    check(&drafts.tally).map(|()| 0)
}

/// One batch for each host, by name.
fn on_each_host(
    grid: &Grid,
    drafts: &Drafts,
    base: Option<&Base>,
    tags_hosts: bool,
    options: BatchOptions,
) -> anyhow::Result<Vec<Batch>> {
    let hosts = grid.hosts_blocking()?;
    ensure!(!hosts.is_empty(), "there is no host to run on; `jinni hosts` lists the grid's");
    let start = |(host, number): (&jinni::host::Host, u64)| {
        let mut draft = drafts.without_arguments(number);
        if tags_hosts {
            draft.tag = format!("{}\t", shown(host.name().as_bytes())).into();
        }
        Ok(host.batch(std::iter::once(draft.finish(base)), options)?)
    };
    hosts.iter().zip(1..).map(start).collect()
}

/// Feeds the batches' reports to the collector. Of several batches, each has one command.
fn follow(
    batches: Vec<Batch>,
    mut collector: Collector,
    tally: &Tally,
    paced: Option<(Needs, &Grid)>,
) -> anyhow::Result<u8> {
    let controls: Vec<_> = batches.iter().map(Batch::control).collect();
    let interruption = interrupt::watch(controls.clone())?;
    let is_per_host = batches.len() > 1;
    let mut reports = select_all(batches.into_iter().zip(0..).map(|(batch, offset)| {
        batch.map(move |mut report| {
            let (Report::Printed { index, .. } | Report::Ended { index, .. }) = &mut report;
            *index += offset;
            report
        })
    }));
    let mut slots = paced.map(|(_, grid)| grid.slots());
    let mut collect = || -> anyhow::Result<()> {
        while collector.halted() != Some(When::Now) {
            collector.total = tally.total.get().copied();
            let report = match reports.next().now_or_never() {
                Some(report) => report,
                None => collector.flush().map(|()| block_on(reports.next()))?,
            };
            let Some(mut report) = report else { break };
            if let (true, Report::Ended { result: Err(error), .. }) = (is_per_host, &mut report) {
                confine(error);
            }
            collector.accept(report)?;
            if collector.halted().is_some() && !is_per_host {
                controls[0].close();
            } else if let Some((needs, grid)) = paced
                && slots.replace(grid.slots()) != slots
            {
                controls[0].set_at_once(needs.capacity(grid)?);
            }
        }
        Ok(())
    };
    let collected = collect();
    // This kills what still runs.
    drop(reports);
    if let Err(error) = collected {
        // What has ended is worth having, unless it is the printing that has failed.
        if !error.is::<io::Error>() {
            collector.finish()?;
        }
        return Err(error);
    }
    let has_failures = collector.failed() > 0;
    let status = collector.finish()?;
    if let Some(path) = tally.unsent.get().filter(|_| has_failures) {
        eprintln!(
            "jinni: {path:?} was not sent; --transfer sends the arguments after :::, and \
             --basefile any other file"
        );
    }
    check(tally).map(|()| interruption.get().copied().unwrap_or(status))
}

/// An error that would end a job is only one command's, if that has a host to itself.
fn confine(error: &mut jinni::Error) {
    if let jinni::Error::NoHost(message) | jinni::Error::Unreachable(message) = error {
        *error = jinni::Error::Encoding { task: "command", message: std::mem::take(message) };
    }
}

fn check(tally: &Tally) -> anyhow::Result<()> {
    if let Some(fault) = tally.fault.get() {
        bail!("{fault:#}");
    }
    if tally.is_empty.get().is_some() {
        eprintln!(
            "jinni: there were no arguments, so nothing ran; give them after ::: or on standard input"
        );
    }
    Ok(())
}
