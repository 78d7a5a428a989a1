//! The other machine's side of `jinni deploy`, which is run by the executable that was sent.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use jinni_compute::wire::OWN_EXECUTABLE;
use jinni_net::{Home, Interfaces};
use jinni_proto::names;
use serde::{Deserialize, Serialize};

use super::{
    Binary,
    background::{Background, command_line},
    ssh::PREFIX,
};
use crate::service::Service;

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Print the hash of this executable
    Digest,
    /// Carry out one order from standard input
    Obey,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start {
        /// What the agent's executable must hash to.
        digest: String,
        /// `None` if the machine is in the grid already.
        token: Option<String>,
        locators: Vec<String>,
        /// The node's arguments.
        words: Vec<String>,
    },
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub outcome: String,
    /// The name of the node that now runs.
    pub node: Option<String>,
}

/// One machine's deployment. The machine's name is in the folder's, since homes may be shared.
struct Site {
    executable: PathBuf,
    background: Background,
    service: Service,
}

pub fn run(command: AgentCommand) -> anyhow::Result<()> {
    let own_digest = || Binary::read(OWN_EXECUTABLE.as_ref()).map(|binary| binary.digest);
    if let AgentCommand::Digest = command {
        return Ok(writeln!(io::stdout(), "{}", own_digest()?)?);
    }
    let agent = env::current_exe()?;
    let folder = agent.parent().context("this executable is in no folder")?;
    let turn = File::create(folder.join("lock"))?;
    // Where the file system has no locks, two deployments at once can only fail over the port.
    let _ = turn.lock();
    let site = Site {
        executable: folder.join("jinni"),
        background: Background::new(folder),
        service: Service::locate()?,
    };
    let home = Home::locate()?;
    let grid = home.membership()?.map(|token| token.credential.grid());
    writeln!(io::stdout(), "{PREFIX}{}", grid.map(|it| it.to_string()).unwrap_or_default())?;

    let order = io::stdin().lines().next().context("no order came")??;
    // The parser's own message could quote the token.
    let report = match serde_json::from_str(&order).ok().context("the order is not understood")? {
        Order::Stop => site.stop()?,
        Order::Start { digest, token, locators, words } => {
            ensure!(own_digest()? == digest, "the executable was damaged on the way");
            let joined = token.map(|token| anyhow::Ok(home.join(token.parse()?)?)).transpose()?;
            let grid = joined.as_ref().map(|credential| credential.grid()).or(grid);
            home.remember(grid.context("no token came")?, &locators)?;
            site.start(&agent, &words, joined.is_some())?
        }
    };
    Ok(writeln!(io::stdout(), "{PREFIX}{}", serde_json::to_string(&report)?)?)
}

impl Site {
    fn start(&self, agent: &Path, words: &[String], has_joined: bool) -> anyhow::Result<Report> {
        let Self { executable, background, service } = self;
        let node = Some(rehearse(words)?);
        let is_managed = Service::has_manager() && service.linger().is_ok();
        // `None` if this account cannot have a service, and otherwise the service's process.
        let managed = is_managed.then(|| service.process().ok()).flatten();
        let running = background.process().or(managed.flatten());
        let is_new = agent != executable;
        let is_as_asked = |node| command_line(node).is_some_and(|(_, its)| its == words);
        if !is_new && !has_joined && running.is_some_and(is_as_asked) {
            return Ok(Report { outcome: "unchanged".into(), node });
        }

        let unit = managed.map(|_| service.text(executable, words)).transpose()?;
        background.stop()?;
        if managed.is_some() && service.is_installed()? {
            service.stop()?;
        }
        // Only now, so that a node that runs is always from the file that is in place.
        fs::rename(agent, executable)?;
        offer_as_command(executable);
        let manner = match unit {
            Some(unit) => {
                service.write(&unit)?;
                service.start()?;
                format!("as {}", service.name)
            }
            None => {
                background.start(executable, words)?;
                "in the background, until the machine restarts".into()
            }
        };
        let deed = match (running, is_new) {
            (None, _) => "started",
            (Some(_), true) => "upgraded",
            (Some(_), false) => "restarted",
        };
        let account = if service.is_system { "; its tasks run as root" } else { "" };
        Ok(Report { outcome: format!("{deed}, {manner}{account}"), node })
    }

    fn stop(&self) -> anyhow::Result<Report> {
        let was_running = self.background.stop()? | self.service.remove()?;
        let outcome = if was_running { "stopped" } else { "nothing was running" };
        Ok(Report { outcome: outcome.into(), node: None })
    }
}

/// Finds what mistakes it can while the old node still serves, and returns the new one's name.
fn rehearse(words: &[String]) -> anyhow::Result<String> {
    let args = crate::settings::of_node(words)?;
    Interfaces::only(args.interfaces)?;
    let detected = || Some(jinni_compute::detect().get(names::NAME)?.to_string());
    args.name.or_else(detected).context("this machine has no name; give --name")
}

/// Lets the account's owner type `jinni`, unless that means something already.
fn offer_as_command(executable: &Path) {
    let Some(folder) = env::home_dir().map(|home| home.join(".local/bin")) else { return };
    // The node works without it.
    let _ = fs::create_dir_all(&folder)
        .and_then(|()| std::os::unix::fs::symlink(executable, folder.join("jinni")));
}
