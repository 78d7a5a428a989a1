//! `jinni run --detach`, and fetching such a job.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{bail, ensure};
use futures::{FutureExt, StreamExt, executor::block_on};
use jinni::{
    Grid,
    command::{Command, Report},
    jobs::{DetachOptions, EndedCommand, Job, Jobs},
};

use crate::run::collect::{CollectOptions, Collector};

/// A job's note, if its output is to be printed in the order of the arguments.
const KEEP_ORDER: &[u8] = b"keep-order";

#[derive(clap::Args)]
#[command(next_help_heading = "Detaching")]
pub struct DetachArgs {
    /// Leave the job with a broker, print its id, and exit; `jinni job ID fetch` collects it
    #[arg(long, conflicts_with_all = ["local", "nonall", "line_buffer", "halt", "joblog"])]
    pub detach: bool,
    /// The broker to leave it with [default: one with room, on another, mains-powered machine]
    #[arg(long, value_name = "NAME", requires = "detach")]
    broker: Option<String>,
    /// How long its results wait to be fetched [default: 7days]
    #[arg(long, value_name = "TIME", requires = "detach", value_parser = humantime::parse_duration)]
    keep_for: Option<Duration>,
}

impl DetachArgs {
    /// A command that is an error leaves no job.
    pub fn submit(
        self,
        grid: &Grid,
        commands: impl Iterator<Item = anyhow::Result<Command>>,
        keeps_order: bool,
    ) -> anyhow::Result<()> {
        let mut options = DetachOptions::default();
        (options.broker, options.keep) = (self.broker, self.keep_for.unwrap_or(options.keep));
        options.note = if keeps_order { KEEP_ORDER.into() } else { Vec::new() };
        let kept = humantime::format_duration(options.keep);
        let job = block_on(grid.try_detach(commands, options))?;
        eprintln!(
            "jinni: the broker on {} has the job, and keeps its results for {kept} after it ends; \
             `jinni job {} fetch` collects them",
            job.broker,
            job.id.short(),
        );
        Ok(writeln!(io::stdout(), "{}", job.id)?)
    }
}

/// Does what `jinni run` would have done with the results, and returns its exit status.
pub fn fetch(jobs: &Jobs, job: &Job) -> anyhow::Result<u8> {
    let (collection, id) = (block_on(jobs.collect(job))?, job.id.short());
    if !collection.has_commands() {
        bail!(
            "job {id} has a program's own results, which that program collects with \
             Jobs::collect; `jinni job {id} logs` shows what it printed"
        );
    }
    ensure!(
        !collection.is_strangers(),
        "job {id} is a guest's, and would choose which files to write here; \
         `jinni job {id} logs` shows what it printed"
    );
    let keeps_order = collection.note() == KEEP_ORDER;
    let mut collector =
        Collector::new(CollectOptions { keeps_order, is_elsewhere: true, ..<_>::default() })?;
    collector.total = Some(job.summary.expected);
    let (mut reports, mut failed) = (collection.commands(), 0);
    let mut collect = || -> anyhow::Result<()> {
        loop {
            let report = match reports.next().now_or_never() {
                Some(report) => report,
                None => collector.flush().map(|()| block_on(reports.next()))?,
            };
            let Some(EndedCommand { index, command, result, .. }) = report.transpose()? else {
                return Ok(());
            };
            failed += u64::from(match &result {
                Ok(output) => !output.success(),
                Err(error) => matches!(error, jinni::Error::Task(_)),
            });
            collector.accept(Report::Ended { index, command, result })?;
        }
    };
    let collected = collect();
    // Any other failure is this machine's, and the results are still needed.
    let is_whole = collector.failed() == failed;
    let status = collector.finish()?;
    collected?;
    if is_whole {
        // The broker is about to delete the only other copy.
        rustix::fs::sync();
        block_on(jobs.mark_collected(job))?;
    }
    Ok(status)
}
