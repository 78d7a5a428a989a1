//! The `jinni` command.

mod authority;
mod bench;
mod cargo;
mod dashboard;
mod deploy;
mod disk;
mod doctor;
mod host;
mod hosts;
mod image;
mod jobs;
mod listing;
#[cfg(test)]
mod manual;
mod membership;
mod monitoring;
mod pi;
mod resident;
mod revoke;
mod run;
mod send;
mod serve;
mod service;
mod services;
mod settings;
mod target;
mod train;
mod usage;
mod users;
mod video;
mod web;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::serve::{Roles, ServeArgs};

/// Turns the machines on a LAN into one computer.
///
/// Run `jinni up` on one machine, and `jinni invite` there for a token. On each other machine, run
/// `jinni join TOKEN` once, and then `jinni up` if it should compute.
#[derive(Parser)]
#[command(name = "jinni", version, after_help = ENVIRONMENT)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log details on stderr
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(flatten)]
    _settings: settings::SettingsArgs,
}

const ENVIRONMENT: &str = "Environment:
  JINNI_HOME   The state folder [default: ~/.local/share/jinni]
  JINNI_TOKEN  A token to use in place of `jinni join`
  JINNI_SLOTS, JINNI_LOOKUP, JINNI_CONFIG and so on stand for the options of `jinni up`";

#[derive(Subcommand)]
enum Command {
    /// Serve as lookup, broker and host; creates a grid if this machine is in none
    Up(ServeArgs),
    /// Serve as a lookup only
    Lookup(ServeArgs),
    /// Serve as a broker only
    Broker(ServeArgs),
    /// Serve as a host only
    Compute(ServeArgs),
    /// Have systemd keep a node running on this machine
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Copy jinni to other machines over ssh, join them to this grid, and start a node on each
    Deploy(deploy::DeployArgs),
    /// The other machine's side of `jinni deploy`
    #[command(subcommand, hide = true, name = deploy::AGENT)]
    Deployed(deploy::AgentCommand),
    /// Run a Rust program as `cargo run` does, with a build for each kind of host on the grid
    Cargo(cargo::CargoArgs),
    /// Print a shell's completion script
    Completions(settings::CompletionsArgs),
    /// Print a token with which other machines can join this grid
    Invite(membership::InviteArgs),
    /// Store a token, so that this machine uses its grid
    Join(membership::JoinArgs),
    /// Forget this machine's grid
    Leave,
    /// Test this machine and its grid, and name the fix for each fault
    Doctor(doctor::DoctorArgs),
    /// List the grid's users, and what each has used
    Users(users::UsersArgs),
    /// Shut a user out of the grid for good, and end their jobs
    Revoke(revoke::RevokeArgs),
    /// Back up the admin's key, or restore it on another machine
    #[command(subcommand)]
    Authority(authority::AuthorityCommand),
    /// List the grid's hosts
    Hosts(hosts::HostsArgs),
    /// Show one host, edit its attributes and slots, or pause, resume or drain it
    Host(host::HostArgs),
    /// Serve a live page of the grid to this machine's browser, and print its link
    Dashboard(dashboard::DashboardArgs),
    /// List the grid's services: its own nodes, and those that programs publish
    Services(services::ServicesArgs),
    /// List the grid's jobs
    Jobs(jobs::JobsArgs),
    /// Show, wait for, collect or cancel a job
    Job(jobs::JobArgs),
    /// Run a command on the grid for each argument, as GNU parallel does on one machine
    Run(Box<run::RunArgs>),
    /// Compute pi on the grid, with the same digits on any hosts
    Pi(pi::PiArgs),
    /// Put a file, or its blocks, in the hosts' caches, and report the time
    Send(send::SendArgs),
    /// Train a classifier on a CSV file, on the grid
    Train(train::TrainArgs),
    /// Classify the rows of a CSV file with a trained model
    Predict(train::PredictArgs),
    /// Encode a video on the grid
    Video(video::VideoArgs),
    /// Filter an image, or a folder of them, on the grid
    Image(image::ImageArgs),
    /// Measure the grid's overheads
    Bench(bench::BenchArgs),
}

#[jinni::main]
fn main() -> ExitCode {
    let Cli { command, verbose, .. } = usage::parse();
    let log_format = match &command {
        Command::Up(args)
        | Command::Lookup(args)
        | Command::Broker(args)
        | Command::Compute(args) => Some(args.monitoring.log_format),
        _ => None,
    };
    let as_json = log_format == Some(monitoring::LogFormat::Json);
    start_logging(
        as_json,
        match (verbose, log_format.is_some()) {
            (true, _) => LevelFilter::DEBUG,
            (false, true) => LevelFilter::INFO,
            (false, false) => LevelFilter::OFF,
        },
    );
    let failure = if matches!(command, Command::Run(_)) { run::OTHER_ERROR } else { 1 };
    let ended = run(command);
    let is_revoked = ended.as_ref().is_err_and(|error| error.is::<jinni_net::Revoked>());
    let failure = if is_revoked && log_format.is_some() { serve::REVOKED } else { failure };
    match ended {
        Ok(status) => status.into(),
        // Whoever reads the output has had enough.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) if as_json => {
            tracing::error!("{error:#}");
            failure.into()
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "jinni: {error:#}");
            failure.into()
        }
    }
}

/// Returns the exit status.
fn run(command: Command) -> anyhow::Result<u8> {
    let done = match command {
        Command::Up(args) => block_on(serve::run(Roles::All, args)),
        Command::Lookup(args) => block_on(serve::run(Roles::Lookup, args)),
        Command::Broker(args) => block_on(serve::run(Roles::Broker, args)),
        Command::Compute(args) => block_on(serve::run(Roles::Compute, args)),
        Command::Service(command) => block_on(service::run(command)),
        Command::Deploy(args) => block_on(deploy::run(args)),
        Command::Deployed(command) => deploy::run_agent(command),
        Command::Cargo(args) => block_on(cargo::run(args)),
        Command::Completions(args) => settings::print_completions(args),
        Command::Invite(args) => membership::invite(args),
        Command::Join(args) => membership::join(args),
        Command::Leave => membership::leave(),
        Command::Doctor(args) => block_on(doctor::run(args)),
        Command::Users(args) => block_on(users::run(args)),
        Command::Revoke(args) => block_on(revoke::run(args)),
        Command::Authority(command) => authority::run(command),
        Command::Hosts(args) => block_on(hosts::run(args)),
        Command::Host(args) => block_on(host::run(args)),
        Command::Dashboard(args) => block_on(dashboard::run(args)),
        Command::Services(args) => block_on(services::run(args)),
        Command::Jobs(args) => jobs::list(args),
        Command::Job(args) => return jobs::manage(args),
        Command::Run(args) => return run::run(*args),
        Command::Pi(args) => pi::run(args),
        Command::Send(args) => send::run(args),
        Command::Train(args) => train::train(args),
        Command::Predict(args) => train::predict(args),
        Command::Video(args) => video::run(args),
        Command::Image(args) => image::run(args),
        Command::Bench(args) => bench::run(args),
    };
    done.map(|()| 0)
}

/// One thread serves a node best: its work comes in small steps, each of which feeds the next.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    outcome
}

fn start_logging(as_json: bool, level: LevelFilter) {
    use tracing_subscriber::{filter::Targets, prelude::*};
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let format = if as_json { format.json().flatten_event(true).boxed() } else { format.boxed() };
    tracing_subscriber::registry()
        .with(format)
        .with(Targets::new().with_target("jinni", level))
        .init();
}

/// Makes a panic in any thread end the process.
fn exit_on_panic(status: u8) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        report(info);
        std::process::exit(status.into());
    }));
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}
