//! `jinni jobs` and `jinni job`.

mod detached;
mod follow;
mod logs;
pub mod view;

use std::io::{self, Write};

use futures::executor::block_on;
use jinni::{GridOptions, jobs::Jobs};

pub use self::detached::DetachArgs;
use crate::{listing, target::Locators};

#[derive(clap::Args)]
pub struct JobsArgs {
    #[command(flatten)]
    locators: Locators,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// The job's id, or as much of its beginning as no other job shares
    id: String,
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    locators: Locators,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say how far it is, where it runs, why its tasks wait, and what has failed
    Show {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Wait until it ends; fails if it was cancelled, or a task failed
    Wait,
    /// Print what its tasks have printed
    Logs {
        /// Go on until it ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print the output of `jinni run --detach` and put its files here, waiting for what is to come
    Fetch,
    /// Delete a detached job that has ended, with its results
    Remove,
    /// End it, and kill its tasks
    Cancel,
}

impl Locators {
    fn connect(self) -> anyhow::Result<Jobs> {
        let mut options = GridOptions::default();
        options.lookups = self.lookups;
        Ok(block_on(Jobs::open(options))?)
    }
}

pub fn list(args: JobsArgs) -> anyhow::Result<()> {
    let answers = block_on(args.locators.connect()?.list())?;
    for unanswered in &answers.unanswered {
        eprintln!("jinni: {unanswered}; its jobs are not listed");
    }
    if args.json {
        return listing::print_json(answers.rows.iter().map(view::summary_json));
    }
    if answers.rows.is_empty() && answers.unanswered.is_empty() {
        eprintln!("The grid has no jobs.");
    }
    listing::print_table(&view::COLUMNS, answers.rows.iter().map(view::row))
}

/// Returns the exit status.
pub fn manage(args: JobArgs) -> anyhow::Result<u8> {
    let jobs = args.locators.connect()?;
    let mut job = block_on(jobs.find(&args.id))?;
    match args.action {
        Action::Show { json } => {
            let mut detail = block_on(jobs.show(&job, u64::MAX))?;
            job.summary = detail.summary.take().unwrap_or(job.summary);
            match json {
                true => writeln!(io::stdout(), "{:#}", view::detail_json(&job, &detail))?,
                false => view::print_detail(&job, &detail)?,
            }
        }
        Action::Wait => follow::wait(&jobs, job)?,
        Action::Logs { follow } if job.summary.detached => logs::of_detached(&jobs, &job, follow)?,
        Action::Logs { follow } => logs::of_attached(&jobs, job, follow)?,
        Action::Fetch => return detached::fetch(&jobs, &job),
        Action::Remove => block_on(jobs.remove(&job))?,
        Action::Cancel => {
            if !block_on(jobs.cancel(&job))? {
                eprintln!("Job {} had already ended.", job.id.short());
            }
        }
    }
    Ok(0)
}
