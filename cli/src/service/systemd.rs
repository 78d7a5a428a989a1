//! This account's unit: where its file goes, and asking systemd to run it.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, geteuid};

use super::unit::{MARK, Unit};
use crate::disk;

/// A system service if this is root, and otherwise a user service.
pub struct Service {
    pub is_system: bool,
    pub name: String,
    pub path: PathBuf,
    machine: Option<String>,
}

impl Service {
    pub fn locate() -> anyhow::Result<Self> {
        let is_system = geteuid().is_root();
        let folder = if is_system {
            PathBuf::from("/etc/systemd/system")
        } else {
            let folders =
                directories::BaseDirs::new().context("this account has no home folder")?;
            folders.config_dir().join("systemd/user")
        };
        let machine = disk::is_shared(&folder).then(|| {
            let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
            // As a pattern, it still matches the machine's name.
            name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c), "?")
        });
        let name = match &machine {
            Some(machine) => format!("jinni-{}.service", machine.replace('?', "_")),
            None => "jinni.service".to_owned(),
        };
        Ok(Self { is_system, path: folder.join(&name), name, machine })
    }

    /// Whether systemd started this machine, by the test that sd_booted(3) makes.
    pub fn has_manager() -> bool {
        Path::new("/run/systemd/system").is_dir()
    }

    pub fn text(&self, executable: &Path, words: &[String]) -> anyhow::Result<String> {
        let (is_system, machine) = (self.is_system, self.machine.as_deref());
        Unit { executable, words, is_system, machine }.text()
    }

    /// The unit, if there is one. One that Jinni did not write is an error, and is never touched.
    pub fn installed(&self) -> anyhow::Result<Option<String>> {
        let path = self.path.display();
        match fs::read(&self.path).map(String::from_utf8) {
            Ok(Ok(text)) if text.starts_with(MARK) => Ok(Some(text)),
            Ok(_) => bail!("{path} was not written by Jinni, and is left as it is; move it away"),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause).with_context(|| format!("cannot read {path}")),
        }
    }

    pub fn write(&self, text: &str) -> anyhow::Result<()> {
        self.installed()?;
        let folder = self.path.parent().unwrap_or(&self.path);
        let replace = || {
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path).map_err(io::Error::from)
        };
        replace().map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Has this unit run now and from every boot. A node that is running drains first. If the new
    /// one fails, the earlier unit is put back, and is not started.
    pub fn install(&self, text: &str) -> anyhow::Result<()> {
        let earlier = self.installed()?;
        self.write(text)?;
        if let Err(cause) = self.start() {
            match earlier {
                Some(text) => self.write(&text)?,
                None => fs::remove_file(&self.path)?,
            }
            // The first error is the one to show.
            let _ = self.systemctl(&["daemon-reload"]);
            return Err(cause);
        }
        self.systemctl(&["enable", &self.name]).map(drop)
    }

    /// A unit that fails to start is stopped, or systemd would try it for ever.
    pub fn start(&self) -> anyhow::Result<()> {
        self.systemctl(&["daemon-reload"])?;
        let advice = || format!("the node did not start; `{}` says why", self.journal());
        let started = self.systemctl(&["restart", &self.name]);
        started.inspect_err(|_| drop(self.stop())).with_context(advice).map(drop)
    }

    pub fn stop(&self) -> anyhow::Result<()> {
        self.systemctl(&["stop", &self.name]).map(drop)
    }

    /// Stops the node and removes its unit. Returns whether there was one.
    pub fn remove(&self) -> anyhow::Result<bool> {
        if self.installed()?.is_none() {
            return Ok(false);
        }
        if Self::has_manager() {
            self.systemctl(&["disable", "--now", &self.name])?;
        }
        let failure = || format!("cannot remove {}", self.path.display());
        fs::remove_file(&self.path).with_context(failure)?;
        if Self::has_manager() {
            self.systemctl(&["daemon-reload"])?;
        }
        Ok(true)
    }

    /// Sees that the service may run while nobody is logged in.
    pub fn linger(&self) -> anyhow::Result<()> {
        if self.is_system {
            return Ok(());
        }
        let loginctl = |args: &[&str]| run(Command::new("loginctl").args(args));
        // An administrator may have allowed what this account may not ask for.
        let is_allowed = || {
            let said =
                loginctl(&["show-user", "--property=Linger", &geteuid().as_raw().to_string()]);
            said.is_ok_and(|said| said.trim() == "Linger=yes")
        };
        match loginctl(&["--no-ask-password", "enable-linger"]) {
            Err(cause) if !is_allowed() => Err(cause),
            _ => Ok(()),
        }
    }

    /// The node's process, if it is running. It fails if this account cannot reach systemd.
    pub fn process(&self) -> anyhow::Result<Option<Pid>> {
        let said = self.systemctl(&["show", "--property=MainPID", &self.name])?;
        Ok(said.trim().strip_prefix("MainPID=").and_then(|id| Pid::from_raw(id.parse().ok()?)))
    }

    /// The command that shows the node's log.
    pub fn journal(&self) -> String {
        format!("journalctl --{}unit {}", if self.is_system { "" } else { "user-" }, self.name)
    }

    pub fn scope(&self) -> &'static str {
        if self.is_system { "--system" } else { "--user" }
    }

    fn systemctl(&self, args: &[&str]) -> anyhow::Result<String> {
        run(Command::new("systemctl").arg(self.scope()).args(args))
    }
}

fn run(command: &mut Command) -> anyhow::Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run `{line}`"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
