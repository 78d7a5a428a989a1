//! `jinni service`: a node that systemd keeps running.

mod launch;
mod systemd;
mod unit;

use std::{
    env,
    io::{self, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
};

use anyhow::{anyhow, bail};
use jinni_net::{Home, Interfaces};

pub use self::{launch::Launch, systemd::Service, unit::DRAIN};
use crate::serve;

/// Names the socket on which whoever started this node waits to hear that it serves.
pub const NOTIFY_SOCKET: &str = "NOTIFY_SOCKET";

#[derive(clap::Subcommand)]
pub enum ServiceCommand {
    /// Write the unit and start it: a user service, or a system service for root
    Install {
        /// Only print the unit
        #[arg(long)]
        print: bool,
        #[command(flatten)]
        launch: Box<Launch>,
    },
    /// Stop the service once its tasks have finished, and remove its unit
    Uninstall,
}

pub async fn run(command: ServiceCommand) -> anyhow::Result<()> {
    let service = Service::locate()?;
    let ServiceCommand::Install { print, launch } = command else {
        match service.remove()? {
            true => eprintln!("Removed {}. This machine is still in its grid.", service.name),
            false => eprintln!("There is no {}.", service.path.display()),
        }
        return Ok(());
    };
    let text = service.text(&env::current_exe()?, &launch.words())?;
    if print {
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    let earlier = service.installed()?;
    enrol(&service, &launch).await?;
    if service.is_system {
        eprintln!("Tasks will run as root. To avoid that, install from an ordinary account.");
    }
    if !Service::has_manager() {
        service.write(&text)?;
        writeln!(io::stdout(), "{}", service.path.display())?;
        let start = format!("systemctl {} enable --now {}", service.scope(), service.name);
        eprintln!("systemd is not running here, so nothing was started. Once it is: {start}");
        return Ok(());
    }
    if let Err(cause) = service.linger() {
        eprintln!(
            "The service will run only while you are logged in, until an administrator runs \
             `loginctl enable-linger` with your account's name: {cause}"
        );
    }
    let was_running = earlier.is_some() && service.process()?.is_some();
    if let Err(cause) = service.install(&text) {
        return Err(if was_running { fell_back(cause, service.start()) } else { cause });
    }
    writeln!(io::stdout(), "{}", service.path.display())?;
    eprintln!("The node is serving, and starts with the machine. Its log: {}", service.journal());
    Ok(())
}

/// Why a node did not start, and what came of starting the earlier one again.
pub fn fell_back(cause: anyhow::Error, restarted: anyhow::Result<()>) -> anyhow::Error {
    match restarted {
        Ok(()) => anyhow!("{cause:#}. The earlier node is running again"),
        Err(second) => anyhow!("{cause:#}. The earlier node is down too: {second:#}"),
    }
}

/// Sees that the state folder has a grid's credential, since the unit is given none.
async fn enrol(service: &Service, Launch { node, .. }: &Launch) -> anyhow::Result<()> {
    let home = Home::locate()?;
    if service.is_system && env::var_os("SUDO_USER").is_some() && home.membership()?.is_none() {
        bail!("root is in no grid. Run this without sudo, so that the node runs as you");
    }
    let interfaces = Interfaces::only(node.args.interfaces.clone())?;
    let token = serve::membership(&home, node.roles, &node.args, &interfaces).await?;
    if crate::membership::has_token_variable() {
        home.join(token)?;
    }
    Ok(())
}

/// Says that this node serves, as sd_notify(3) does, if anything waits to hear it.
pub fn announce_ready() -> io::Result<()> {
    let Some(socket) = env::var_os(NOTIFY_SOCKET) else { return Ok(()) };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?).map(drop)
}
