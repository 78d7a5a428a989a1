//! The checks that need no other machine: the credential, the state folder and the port.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use bytesize::ByteSize;
use jinni_net::{
    Credential, DialError, Dialer, Home, HomeError, Identity, Interfaces, ListenError, Listener,
    Sighting,
};
use tokio::time::timeout;

use super::finding::{Check, Finding};

/// Keys and locators take a few blocks.
const STATE_BYTES: u64 = 1 << 20;
/// A node on this machine has answered by now.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);

pub fn credential(credential: &Credential, home: &Home) -> Finding {
    let (role, name, grid) = (credential.role(), credential.name(), credential.grid().short());
    let file = home.path().join("credential");
    if file.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        return Finding::warning(
            Check::Credential,
            "",
            format!("other accounts may read {}, a password to grid {grid}", file.display()),
            "take their rights away with `chmod 600` on that file",
        );
    }
    Finding::ok(Check::Credential, "", format!("{role} {name:?} of grid {grid}"))
}

pub fn no_grid(nearby: Option<&Sighting>) -> Finding {
    let join = "`jinni invite` on the machine that created it, then `jinni join TOKEN` here";
    let (seen, fix) = match nearby {
        Some(Sighting { grid, addresses, .. }) => (
            format!("; grid {} is nearby, at {}", grid.short(), addresses[0]),
            format!("run {join}"),
        ),
        None => (String::new(), format!("create one with `jinni up`; or to join one, run {join}")),
    };
    Finding::failure(Check::Credential, "", format!("this machine has joined no grid{seen}"), fix)
}

pub fn bad_credential(error: &HomeError) -> Finding {
    let text = error.to_string();
    let (finding, fix) = match (error, text.rsplit_once("; ")) {
        (HomeError::Environment(_), _) | (_, None) => {
            (&*text, "set JINNI_TOKEN to the whole line that `jinni invite` prints, or unset it")
        }
        // The other messages end with their advice.
        (_, Some(halves)) => halves,
    };
    Finding::failure(Check::Credential, "", finding, fix)
}

/// It leaves nothing behind, and does not make the folder.
pub fn state_folder(home: &Home) -> Finding {
    let (path, shown) = (home.path(), home.path().display());
    let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
    let free = tempfile::tempfile_in(nearest).and_then(|file| {
        let disk = rustix::fs::fstatvfs(file)?;
        Ok(disk.f_bavail * disk.f_frsize)
    });
    let trouble = match free {
        Ok(free) if free >= STATE_BYTES => {
            return Finding::ok(Check::Disk, "", format!("{} free for {shown}", ByteSize(free)));
        }
        Ok(_) => format!("the disk that holds {shown} is full"),
        Err(cause) => format!("cannot write to {shown}: {cause}"),
    };
    let fix = "make room there, or set JINNI_HOME to a folder of yours and join again";
    Finding::failure(Check::Disk, "", trouble, fix)
}

/// For a machine on which no node of its grid has been found. It can submit whatever has the port.
pub async fn port(
    port: u16,
    interfaces: &Interfaces,
    dialer: Option<Dialer>,
) -> anyhow::Result<Finding> {
    let fix = "to serve here, stop that program or give another port: `jinni up --port 0`";
    match Listener::bind(port, interfaces) {
        Ok(_) => return Ok(Finding::ok(Check::Port, "", format!("TCP {port} is free"))),
        Err(ListenError::Refused(_, cause)) => {
            let text = format!("cannot listen on TCP {port}: {cause}");
            return Ok(Finding::warning(Check::Port, "", text, "give a --port above 1023"));
        }
        Err(_) => {}
    }
    let dialer = match dialer {
        Some(dialer) => dialer,
        None => Dialer::new(Identity::solitary()?),
    };
    let own = [format!("127.0.0.1:{port}")];
    let holder = match timeout(GREETING_PATIENCE, dialer.dial_exactly(&own, None)).await {
        Ok(Ok(_)) => {
            return Ok(Finding::ok(Check::Port, "", format!("a node of this grid has TCP {port}")));
        }
        Ok(Err(DialError::ForeignGrid(_))) => "a Jinni node of another grid",
        _ => "another program",
    };
    Ok(Finding::warning(Check::Port, "", format!("{holder} has TCP {port}"), fix))
}
