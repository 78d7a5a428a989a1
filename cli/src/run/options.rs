//! The options of `jinni run`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Context;
use jinni::{Grid, GridOptions, host::HostInfo};

use super::halt::Halt;
use crate::target::{Target, parse_size};

const HELP: &str = "Arguments:
  ::: A B C      These arguments. Several sources give every combination
  :::: FILE      The lines of a file, or of standard input for -
  :::+ ::::+     The same, paired one to one with the source before
  With no source, arguments are read from standard input.

Placeholders, for dir/a.wav:
  {} dir/a.wav   {.} dir/a   {/} a.wav   {//} dir   {/.} a   {#} its number
  {1}, {2/.} and so on take one source or column. With none, the argument is appended.

Example:
  jinni run --transfer --return '{.}.opus' -- opusenc {} {.}.opus ::: music/*.wav

The exit status is the number of failed commands, up to 101, or 255 for any other error.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct RunArgs {
    #[command(flatten)]
    pub sources: SourceArgs,
    #[command(flatten)]
    pub recipe: RecipeArgs,
    #[command(flatten)]
    pub placement: PlacementArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub detach: crate::jobs::DetachArgs,
    /// The command, and then any sources of arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, help_heading = None)]
    pub words: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct SourceArgs {
    /// Read arguments from this file, one on each line
    #[arg(short = 'a', long = "arg-file", value_name = "FILE")]
    pub files: Vec<OsString>,
    /// Arguments end in a zero byte, as `find -print0` writes them
    #[arg(short = '0', long)]
    pub null: bool,
    /// Split each argument into the columns {1}, {2} and so on
    #[arg(short = 'C', long, value_name = "REGEX")]
    pub colsep: Option<OsString>,
    /// Skip arguments that are empty or blank
    #[arg(short = 'r', long)]
    pub no_run_if_empty: bool,
    /// Run the command once on each host, with no arguments
    #[arg(long, conflicts_with_all = ["files", "resume", "resume_failed"])]
    pub nonall: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The command")]
pub struct RecipeArgs {
    /// The command is a line for /bin/sh, and placeholders are quoted into it
    #[arg(long)]
    pub shell: bool,
    /// Send each argument to the host as a file or folder
    #[arg(long)]
    pub transfer: bool,
    /// Send this file or folder, which may have placeholders
    #[arg(long, visible_alias = "tf", value_name = "PATH")]
    pub transferfile: Vec<OsString>,
    /// Bring back this file or folder, which may have placeholders
    #[arg(long = "return", value_name = "PATH")]
    pub returns: Vec<OsString>,
    /// Send this file or folder to each host once, for every command
    #[arg(long, visible_alias = "bf", value_name = "PATH")]
    pub basefile: Vec<OsString>,
    /// A shell line that fills the cached folder $JINNI_SETUP, once on each host
    #[arg(long, value_name = "CMD")]
    pub setup: Option<OsString>,
    /// Pass on this environment variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Run in this folder of a shared disk, in place of a scratch folder; implies --at-most-once
    #[arg(long, visible_alias = "wd", value_name = "DIR")]
    #[arg(conflicts_with_all = ["transfer", "transferfile", "returns", "retries"])]
    pub workdir: Option<PathBuf>,
    /// Begin each line of output with the arguments and a tab
    #[arg(long)]
    pub tag: bool,
    /// Begin each line of output with this, which may have placeholders, and a tab
    #[arg(long, value_name = "TEXT")]
    pub tagstring: Option<OsString>,
    /// GNU parallel's; scratch folders are always removed
    #[arg(long, hide = true)]
    cleanup: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where and how")]
pub struct PlacementArgs {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    pub needs: Needs,
    /// Try a command that fails up to this many times in all, on other hosts if there are any
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Kill a command that has run this long, such as 90, 2.5 or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Never start a command twice, even if its host is lost
    #[arg(long, conflicts_with = "retries")]
    at_most_once: bool,
}

/// What each command takes of a host.
#[derive(clap::Args, Clone, Copy)]
pub struct Needs {
    /// Run at most this many at once on each host [default: its slots]
    #[arg(short, long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    jobs: u32,
    /// Give each command this many slots, or `all` of its host's
    #[arg(long, value_name = "N|all", value_parser = parse_cores, default_value = "1")]
    cores: Cores,
    /// Give each command this much memory, such as 4GiB, and wait for a host with that much free
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<f64>,
    /// Give each command this many GPUs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    gpus: Option<u32>,
}

#[derive(Clone, Copy)]
enum Cores {
    Some(u32),
    All,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Print output in the order of the arguments
    #[arg(short, long)]
    pub keep_order: bool,
    /// Print each line as it comes; a command that has printed is never run again
    #[arg(long, visible_alias = "lb", alias = "linebuffer")]
    pub line_buffer: bool,
    /// When to give up, such as now,fail=1 or soon,fail=10% or now,success=1
    #[arg(long, alias = "halt-on-error", value_name = "WHEN", default_value = "never")]
    pub halt: Halt,
    /// Log each command that ends to this file; +FILE appends
    #[arg(long, value_name = "FILE")]
    pub joblog: Option<PathBuf>,
    /// Skip the commands that are in the job log
    #[arg(long, requires = "joblog")]
    pub resume: bool,
    /// Skip the commands that the job log shows to have succeeded
    #[arg(long, requires = "joblog")]
    pub resume_failed: bool,
    /// Print the commands, and run nothing
    #[arg(long, alias = "dryrun")]
    pub dry_run: bool,
}

impl PlacementArgs {
    /// The grid, with every option applied. `name` is the job's.
    pub fn connect(self, name: String, has_workdir: bool) -> anyhow::Result<Grid> {
        let mut options = GridOptions::default();
        (options.name, options.commands_only) = (Some(name), true);
        let Needs { jobs, cores, memory, gpus } = self.needs;
        let mut grid = self.target.connect_with(options)?.per_host(jobs);
        grid = grid.retries(self.retries.unwrap_or(0).saturating_sub(1));
        grid = match cores {
            Cores::Some(cores) => grid.cores(cores),
            Cores::All => grid.whole_host(),
        };
        if let Some(gib) = memory {
            grid = grid.memory_gib(gib);
        }
        if let Some(gpus) = gpus {
            grid = grid.gpus(gpus);
        }
        if let Some(timeout) = self.timeout {
            grid = grid.timeout(timeout);
        }
        Ok(if self.at_most_once || has_workdir { grid.at_most_once() } else { grid })
    }
}

impl Needs {
    /// How many commands the hosts can run at once.
    pub fn capacity(self, grid: &Grid) -> anyhow::Result<usize> {
        let fits = |host: &HostInfo| {
            let share = |attribute, each: Option<f64>| {
                each.map(|each| (host.number(attribute).unwrap_or(0.0) / each) as usize)
            };
            let by_slots = match self.cores {
                Cores::Some(cores) => host.slots() / cores as usize,
                Cores::All => 1,
            };
            let by_jobs = (self.jobs > 0).then_some(self.jobs as usize);
            let limits =
                [share("memory_gib", self.memory), share("gpus", self.gpus.map(f64::from))];
            limits.into_iter().chain([by_jobs]).flatten().fold(by_slots, usize::min)
        };
        let hosts = grid.hosts_blocking().context("cannot list the hosts")?;
        Ok(hosts.iter().map(|host| fits(host.info())).sum())
    }
}

fn parse_cores(text: &str) -> Result<Cores, &'static str> {
    match text.parse() {
        Ok(cores @ 1..) => Ok(Cores::Some(cores)),
        _ if text == "all" => Ok(Cores::All),
        _ => Err("expected a number above 0, or `all`"),
    }
}

/// In GiB. A bare number would be bytes, which nobody means.
fn parse_memory(text: &str) -> Result<f64, String> {
    if text.parse::<f64>().is_ok() {
        return Err(format!("give a unit, as in {text}GiB or {text}MiB"));
    }
    parse_size(text).map(|bytes| (bytes as f64 / f64::from(1 << 30)).max(0.001))
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration.filter(|it| !it.is_zero()).ok_or("expected a time above 0, such as 90, 2.5 or 1h30m")
}
