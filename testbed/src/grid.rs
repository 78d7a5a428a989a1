//! The `jinni` command, as a person at each machine would use it.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Machine, Process, executable, wait_for};

/// An entry of `jinni hosts --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Host {
    /// The host's name, which by default is its machine's.
    pub name: String,
    /// The id that it keeps for life.
    pub id: String,
    /// How many tasks it runs at once.
    pub slots: u32,
    /// What filters can ask about.
    pub attributes: Map<String, Value>,
}

impl Machine {
    /// Starts `jinni` with these arguments.
    pub fn jinni(&self, args: &[&str]) -> Process {
        self.start(executable("jinni"), args)
    }

    /// Starts a command that serves, such as `up`, and waits until it listens.
    #[track_caller]
    pub fn serve(&self, args: &[&str]) -> Process {
        let process = self.jinni(args);
        process.wait_for_stderr("serving");
        process
    }

    /// A token for the grid that this machine created.
    #[track_caller]
    pub fn invite(&self) -> String {
        self.jinni(&["invite"]).succeed().stdout.trim().to_owned()
    }

    /// Joins the token's grid.
    #[track_caller]
    pub fn join(&self, token: &str) {
        self.jinni(&["join", token]).succeed();
    }

    /// The hosts that this machine sees, by name; `None` if it cannot reach its grid.
    pub fn hosts(&self) -> Option<Vec<Host>> {
        let exit = self.jinni(&["hosts", "--json"]).wait();
        exit.status.success().then(|| {
            let mut hosts: Vec<Host> = serde_json::from_str(&exit.stdout).expect("a list of hosts");
            hosts.sort_by(|a, b| a.name.cmp(&b.name));
            hosts
        })
    }

    /// Waits until this machine sees these hosts, each once, and no others.
    #[track_caller]
    pub fn wait_for_hosts(&self, names: &[&str]) -> Vec<Host> {
        let mut names = names.to_vec();
        names.sort_unstable();
        wait_for(&format!("{} to list the hosts {names:?}", self.name()), || {
            self.hosts().filter(|hosts| hosts.iter().map(|host| &host.name).eq(&names))
        })
    }
}
