//! The other machine's side of `jinni deploy`, which is run by the executable that was sent.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use jinni_compute::wire::OWN_EXECUTABLE;
use jinni_lookup::Item;
use jinni_net::{Home, Interfaces, ListenError, Role};
use jinni_proto::names;
use serde::{Deserialize, Serialize};

use super::{
    Binary,
    background::{Background, command_line},
    ssh::PREFIX,
};
use crate::{
    serve::ServeArgs,
    service::{Service, fell_back},
};

/// Ends a unit that `jinni deploy` wrote, and so may replace or remove.
const DEPLOYED: &str = "# Put here by `jinni deploy`.\n";
const OWNERS_UNIT: &str = "its service is from `jinni service install`, and is left as it is; to \
                           give that up, run `jinni service uninstall` there";

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Print the hash of this executable
    Digest,
    /// Carry out one order from standard input
    Obey,
}

/// What the agent says first, if its machine is in a grid.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub grid: String,
    pub user: String,
    pub would_leave: bool,
    pub can_serve: bool,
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
    /// The node that now runs.
    pub node: Option<Likeness>,
}

/// What a node is known by in the lookups. Its name alone may be another machine's too.
#[derive(Serialize, Deserialize)]
pub struct Likeness {
    name: String,
    ips: Vec<IpAddr>,
}

impl Likeness {
    pub fn fits(&self, item: &Item) -> bool {
        let listed = || item.addresses.iter().filter_map(|it| it.parse::<SocketAddr>().ok());
        item.name() == self.name && self.ips.iter().all(|ip| listed().any(|it| it.ip() == *ip))
    }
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
    let credential = home.membership()?.map(|token| token.credential);
    let grid = credential.as_ref().map(|credential| credential.grid());
    let would_leave = grid.map_or(Ok(true), |grid| home.would_give_up(grid))?;
    let standing = credential.map(|credential| Standing {
        grid: credential.grid().to_string(),
        user: credential.user().to_string(),
        would_leave,
        can_serve: credential.role() != Role::Guest
            && !credential.revocations().contains(credential.user()),
    });
    writeln!(io::stdout(), "{PREFIX}{}", serde_json::to_string(&standing)?)?;

    let order = io::stdin().lines().next().context("no order came")??;
    // The parser's own message could quote the token.
    let report = match serde_json::from_str(&order).ok().context("the order is not understood")? {
        Order::Stop => site.stop()?,
        Order::Start { digest, token, locators, words } => {
            ensure!(own_digest()? == digest, "the executable was damaged on the way");
            ensure!(!site.has_owners_unit()?, OWNERS_UNIT);
            let joined = token.map(|token| anyhow::Ok(home.join(token.parse()?)?)).transpose()?;
            let grid = joined.as_ref().map(|credential| credential.grid()).or(grid);
            home.remember(grid.context("no token came")?, &locators)?;
            site.start(&agent, &words, joined.is_some())?
        }
    };
    Ok(writeln!(io::stdout(), "{PREFIX}{}", serde_json::to_string(&report)?)?)
}

impl Site {
    /// Whether the machine's unit is one that its owner installed.
    fn has_owners_unit(&self) -> anyhow::Result<bool> {
        Ok(self.service.installed()?.is_some_and(|unit| !unit.contains(DEPLOYED)))
    }

    fn start(&self, agent: &Path, words: &[String], has_joined: bool) -> anyhow::Result<Report> {
        let Self { executable, background, service } = self;
        let args = crate::settings::of_node(words)?;
        let node = Some(rehearse(&args)?);
        let has_unit = service.installed()?.is_some();
        let is_managed = Service::has_manager() && (service.linger().is_ok() || has_unit);
        // `None` if this account cannot have a service, and otherwise the service's process.
        let managed = is_managed.then(|| service.process().ok()).flatten();
        let running = background.process().or(managed.flatten());
        let is_new = agent != executable;
        // The machine's own settings are in the options, and not in the words.
        let (options, options_file) = (format!("{args:?}"), executable.with_file_name("options"));
        let is_as_asked = running.and_then(command_line).is_some_and(|(_, its)| its == words)
            && fs::read_to_string(&options_file).is_ok_and(|its| its == options);
        if !is_new && !has_joined && is_as_asked {
            return Ok(Report { outcome: "unchanged".into(), node });
        }

        let unit = managed.map(|_| service.text(executable, words)).transpose()?;
        let earlier_words = background.process().and_then(command_line).map(|(_, words)| words);
        background.stop()?;
        if managed.is_some() && has_unit {
            service.stop()?;
        }
        let earlier = executable.with_extension("old");
        let is_replacing = is_new && fs::rename(executable, &earlier).is_ok();
        let launch = || {
            // Only now, so that a node that runs is always from the file that is in place.
            fs::rename(agent, executable)?;
            match unit {
                Some(unit) => service.install(&(unit + DEPLOYED)),
                None => background.start(executable, words),
            }
        };
        let fall_back = || {
            background.stop()?;
            if is_replacing {
                fs::rename(&earlier, executable)?;
            }
            earlier_words.map_or_else(|| service.start(), |it| background.start(executable, &it))
        };
        let launched = launch().map_err(|cause| match running {
            Some(_) => fell_back(cause, fall_back()),
            None => cause,
        });
        // It is there only after an upgrade.
        let _ = fs::remove_file(&earlier);
        launched?;
        fs::write(options_file, options)?;
        offer_as_command(executable);

        let deed = match (running, is_new) {
            (None, _) => "started",
            (Some(_), true) => "upgraded",
            (Some(_), false) => "restarted",
        };
        let manner = match managed {
            Some(_) => format!("as {}", service.name),
            None => "in the background, until the machine restarts".into(),
        };
        let account = if service.is_system { "; its tasks run as root" } else { "" };
        Ok(Report { outcome: format!("{deed}, {manner}{account}"), node })
    }

    fn stop(&self) -> anyhow::Result<Report> {
        let was_running = self.background.stop()?;
        let outcome = match self.has_owners_unit()? {
            true if was_running => "stopped",
            true => bail!(OWNERS_UNIT),
            false if self.service.remove()? || was_running => "stopped",
            false => "nothing was running",
        };
        Ok(Report { outcome: outcome.into(), node: None })
    }
}

/// Finds what mistakes it can while the old node still serves, and describes the new one.
fn rehearse(args: &ServeArgs) -> anyhow::Result<Likeness> {
    let interfaces = Interfaces::only(args.interfaces.clone())?;
    // A port that is in use may be the old node's.
    if let Err(cause) = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port))
        && cause.kind() == io::ErrorKind::PermissionDenied
    {
        return Err(ListenError::Refused(args.port, cause).into());
    }
    if let Some(folder) = &args.cache_dir {
        let nearest = folder.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(nearest)
            .with_context(|| format!("cannot keep the cache in {}", folder.display()))?;
    }
    let detected = || Some(jinni_compute::detect().get(names::NAME)?.to_string());
    let name = args.name.clone().or_else(detected);
    // IPv6 addresses come and go.
    let ips = interfaces.addresses(0).into_iter().map(|it| it.ip()).filter(IpAddr::is_ipv4);
    Ok(Likeness {
        name: name.context("this machine has no name; give --name")?,
        ips: ips.collect(),
    })
}

/// Lets the account's owner type `jinni`, unless that means something already.
fn offer_as_command(executable: &Path) {
    let Some(folder) = env::home_dir().map(|home| home.join(".local/bin")) else { return };
    // The node works without it.
    let _ = fs::create_dir_all(&folder)
        .and_then(|()| std::os::unix::fs::symlink(executable, folder.join("jinni")));
}

#[cfg(test)]
mod tests {
    use jinni_proto::ServiceId;

    use super::*;

    #[test]
    fn another_machine_of_the_same_name_does_not_pass_for_the_deployed_one() {
        let ips = vec![[192, 0, 2, 1].into(), [127, 0, 0, 1].into()];
        let deployed = Likeness { name: "pi".into(), ips };
        let pi_at = |address: &str| {
            let mut item = Item::new(ServiceId::random(), Vec::new());
            item.attributes.insert(names::NAME.into(), "pi".into());
            Item { addresses: vec![address.into(), "127.0.0.1:4160".into()], ..item }
        };
        assert!(deployed.fits(&pi_at("192.0.2.1:4160")));
        assert!(!deployed.fits(&pi_at("192.0.2.2:4160")));
    }
}
