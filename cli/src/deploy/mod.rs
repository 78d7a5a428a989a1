//! `jinni deploy`: puts this program on other machines, and starts a node on each, over ssh.

mod agent;
mod background;
mod ssh;

use std::{
    collections::HashSet,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use jinni_compute::{Platform, wire::OWN_EXECUTABLE};
use jinni_lookup::Template;
use jinni_net::{Home, HomeError, Role, Token};
use jinni_proto::BlobId;

pub use self::agent::{AgentCommand, run as run_agent};
use self::{
    agent::{Likeness, Order, Report, Standing},
    ssh::{Session, Ssh},
};
use crate::{listing, service::Launch, settings};

/// The agent's command. Completion scripts list hidden commands too, so it begins like no other.
pub const AGENT: &str = "_agent";
const AT_ONCE: usize = 16;
/// How long a node that has started may take to be listed.
const LISTING_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct DeployArgs {
    /// The machines, as ssh takes them: lab-1, ada@192.168.1.20 or ssh://lab-1:2222
    #[arg(value_name = "HOST", required = true, value_parser = ssh::parse_host)]
    hosts: Vec<String>,
    /// The ssh command, such as "ssh -i lab.key -J gateway"
    #[arg(long, value_name = "COMMAND", default_value = "ssh")]
    ssh: String,
    /// Another build of jinni, for the machines that this one does not fit
    #[arg(long = "binary", value_name = "FILE")]
    binaries: Vec<PathBuf>,
    /// Stop the deployed nodes, once their tasks have finished
    #[arg(long)]
    stop: bool,
    #[command(flatten)]
    launch: Box<Launch>,
}

/// A build of `jinni`.
struct Binary {
    needs: Platform,
    file: Bytes,
    digest: String,
}

/// What is done to every machine.
struct Plan {
    ssh: Ssh,
    /// This program, and then the other builds.
    binaries: Vec<Binary>,
    /// `None` to stop the nodes.
    start: Option<Start>,
}

struct Start {
    home: Home,
    membership: Token,
    words: Vec<String>,
}

pub async fn run(args: DeployArgs) -> anyhow::Result<()> {
    let DeployArgs { mut hosts, ssh, binaries, stop, launch } = args;
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert(host.clone()));
    ensure!(!launch.has("new"), "the machines join this one's grid, so --new has no use here");
    ensure!(!launch.has(settings::CONFIG), "each machine reads a settings file of its own");
    ensure!(!launch.has("name") || hosts.len() == 1, "--name can name only one machine");
    let paths = [PathBuf::from(OWN_EXECUTABLE)].into_iter().chain(binaries);
    let plan = Arc::new(Plan {
        ssh: Ssh::new(&ssh, hosts.len() == 1)?,
        start: (!stop).then(|| Start::new(launch.words())).transpose()?,
        binaries: paths.map(|path| Binary::read(&path)).collect::<Result<_, _>>()?,
    });

    let attempt = async |host: &String| {
        let (plan, name) = (plan.clone(), host.clone());
        let report = tokio::task::spawn_blocking(move || plan.carry_out(&name)).await??;
        if let Some(node) = &report.node {
            await_listing(node, launch.node.args.locators.lookups.clone()).await?;
        }
        anyhow::Ok(report.outcome)
    };
    let attempts = stream::iter(&hosts).map(async |host| (host, attempt(host).await));
    let mut attempts = attempts.buffer_unordered(AT_ONCE);
    let mut failures = 0;
    while let Some((host, attempt)) = attempts.next().await {
        match attempt {
            // A closed pipe is no reason to leave the other machines half done.
            Ok(outcome) => drop(writeln!(io::stdout(), "{host}: {}", inert(&outcome))),
            Err(cause) => {
                failures += 1;
                eprintln!("{host}: {}", inert(&format!("{cause:#}")));
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} failed", hosts.len());
    Ok(())
}

impl Plan {
    fn carry_out(&self, host: &str) -> anyhow::Result<Report> {
        let mut session = self.ssh.open(host)?;
        let report = self.converse(host, &mut session);
        session.close(report)
    }

    fn converse(&self, host: &str, session: &mut Session) -> anyhow::Result<Report> {
        let machine = session.machine()?;
        let Some(Start { home, membership, words }) = &self.start else {
            if machine.digest.is_empty() {
                return Ok(Report { outcome: "nothing was deployed there".into(), node: None });
            }
            session.start_agent(None)?;
            return session.ask(&Order::Stop);
        };
        let builds = self.binaries.iter().map(|binary| (binary.needs.clone(), binary));
        let binary = machine.platform.choose(builds, "this jinni").map_err(|misfit| {
            anyhow!("{misfit}. Build a jinni for it, with cargo-zigbuild, and give it as --binary")
        })?;
        let standing =
            session.start_agent((machine.digest != binary.digest).then_some(&binary.file))?;
        let has_token = match serde_json::from_str::<Option<Standing>>(&standing)? {
            Some(its) if its.grid == membership.credential.grid().to_string() => {
                // A machine that was off has not heard that it is revoked.
                its.can_serve && !membership.credential.revocations().contains(its.user.parse()?)
            }
            // No token goes to a machine that would refuse it.
            Some(its) if !its.would_leave => {
                bail!("it is in another grid; run `jinni leave` there")
            }
            _ => false,
        };
        let token = match membership.credential.role() {
            _ if has_token => None,
            // The admin's own credential stays on this machine.
            Role::Admin => Some(home.invite(host, Role::Member)?.reveal()),
            _ => Some(membership.reveal()),
        };
        let (digest, locators) = (binary.digest.clone(), membership.locators.clone());
        session.ask(&Order::Start { digest, token, locators, words: words.clone() })
    }
}

impl Start {
    fn new(words: Vec<String>) -> anyhow::Result<Self> {
        let home = Home::locate()?;
        let membership = home.membership()?.ok_or(HomeError::NoGrid)?;
        ensure!(membership.credential.role() != Role::Guest, "a guest cannot add machines");
        Ok(Self { home, membership, words })
    }
}

impl Binary {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let file = jinni_store::map_file(path);
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let needs = Platform::of_executable(&file)
            .with_context(|| format!("{} is not a 64-bit Linux executable", path.display()))?;
        Ok(Self { needs, digest: BlobId::of(&file).to_string(), file })
    }
}

/// A node that runs and cannot reach its grid is of no use, and would otherwise pass for deployed.
async fn await_listing(deployed: &Likeness, lookups: Vec<String>) -> anyhow::Result<()> {
    let listed = async {
        let nodes = listing::follow(Template::default(), lookups).await?;
        let mut changes = nodes.events();
        while !nodes.items().iter().any(|node| deployed.fits(node)) {
            changes.next().await;
        }
        anyhow::Ok(())
    };
    match tokio::time::timeout(LISTING_PATIENCE, listed).await {
        Ok(listed) => listed.context("its node is running, but the grid cannot be asked about it"),
        Err(_) => bail!("its node is running, but has not reached the grid; try --lookup"),
    }
}

/// Another machine's words, which must not drive the terminal.
fn inert(text: &str) -> String {
    let lines = text.lines().map(|line| jinni_proto::escape(line, &[]));
    lines.collect::<Vec<_>>().join("\n  ")
}
