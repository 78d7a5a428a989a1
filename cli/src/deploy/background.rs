//! A deployed node on a machine where systemd cannot keep it.

use std::{
    fs::{self, File},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process, setsid};

use crate::service::{DRAIN, NOTIFY_SOCKET};

const POLL: Duration = Duration::from_millis(20);
/// As long as systemd gives a service to start.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Background {
    folder: PathBuf,
}

impl Background {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    /// The node, if it is running. After a reboot, its id may be any other process's.
    pub fn process(&self) -> Option<Pid> {
        let id = fs::read_to_string(self.folder.join("pid")).ok()?.trim().parse().ok();
        let id = Pid::from_raw(id.filter(|id| *id > 0)?)?;
        let (program, words) = command_line(id)?;
        let is_agent = words.first().is_some_and(|word| word == super::AGENT);
        (program.parent() == Some(&self.folder) && !is_agent).then_some(id)
    }

    /// Returns once the node serves.
    pub fn start(&self, executable: &Path, words: &[String]) -> anyhow::Result<()> {
        let log = self.folder.join("log");
        // There is none the first time.
        let _ = fs::rename(&log, log.with_extension("old"));
        let socket_name = format!("jinni-ready-{:x}", fastrand::u128(..));
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&socket_name)?)?;
        socket.set_read_timeout(Some(POLL))?;
        // The node is then out of reach of what ends the login. A leader is so already.
        let _ = setsid();
        let mut node = Command::new(executable)
            .args(words)
            .env(NOTIFY_SOCKET, format!("@{socket_name}"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("cannot run {}", executable.display()))?;
        fs::write(self.folder.join("pid"), format!("{}\n", node.id()))?;
        let deadline = Instant::now() + PATIENCE;
        while socket.recv(&mut [0; 16]).is_err() {
            if node.try_wait()?.is_some() {
                let said = fs::read_to_string(&log)?;
                bail!("the node did not start: {}", said.trim().trim_start_matches("jinni: "));
            }
            if Instant::now() > deadline {
                bail!("the node is not serving yet; its log is {}", log.display());
            }
        }
        Ok(())
    }

    /// Drains the node, as systemd would. Returns whether it was running.
    pub fn stop(&self) -> anyhow::Result<bool> {
        let Some(node) = self.process() else { return Ok(false) };
        for (signal, patience) in [(Signal::TERM, DRAIN), (Signal::KILL, PATIENCE)] {
            // This fails only if it has ended.
            let _ = kill_process(node, signal);
            let deadline = Instant::now() + patience;
            while Instant::now() < deadline {
                if has_ended(node) {
                    return Ok(true);
                }
                thread::sleep(POLL);
            }
        }
        bail!("the running node, process {}, does not stop", node.as_raw_pid())
    }
}

/// A process's executable, as it was named, and its arguments.
pub fn command_line(process: Pid) -> Option<(PathBuf, Vec<String>)> {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", process.as_raw_pid())).ok()?;
    let mut words = line.split_terminator('\0').map(String::from);
    Some((words.next()?.into(), words.collect()))
}

/// Its command line goes before its port does, and in a container nothing may ever reap it.
fn has_ended(process: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid()));
    status.ok().is_none_or(|it| it.contains("State:\tZ") && it.contains("Threads:\t1\n"))
}
