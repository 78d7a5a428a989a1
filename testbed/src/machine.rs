//! One simulated computer.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{Link, Process, Segment, namespace::Namespace};

const LABEL_COLUMNS: usize = 100;

/// A computer with its own name, links, mounts, environment and Jinni state. It shares the real
/// machine's files and processors.
#[derive(Clone)]
pub struct Machine(Arc<Parts>);

struct Parts {
    name: String,
    folder: PathBuf,
    namespace: Arc<Namespace>,
    links: Vec<Link>,
    environment: Mutex<BTreeMap<&'static str, OsString>>,
    processes: Mutex<Vec<Process>>,
}

impl Machine {
    pub(crate) fn assemble(
        name: &str,
        number: u16,
        folder: PathBuf,
        switches: &Arc<Namespace>,
        segments: &[&Segment],
    ) -> Self {
        fs::create_dir(&folder).expect("each machine has a name of its own");
        let namespace = Arc::new(switches.nested());
        // A private /dev/shm takes with it what killed programs leave there.
        namespace.shell(&format!(
            "hostname '{name}'; ip link set dev lo up; mount --no-mtab -t tmpfs shm /dev/shm"
        ));
        let connect = |(index, segment): (usize, &&Segment)| {
            Link::connect(&namespace, number, index, switches, segment)
        };
        let links = segments.iter().enumerate().map(connect).collect();
        let environment = Mutex::new(BTreeMap::from([
            ("PATH", env::var_os("PATH").unwrap_or_default()),
            ("HOME", folder.clone().into()),
            ("TMPDIR", folder.clone().into()),
            ("JINNI_HOME", folder.join("jinni").into()),
        ]));
        let (name, processes) = (name.into(), Mutex::default());
        Self(Arc::new(Parts { name, folder, namespace, links, environment, processes }))
    }

    /// The host name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The home folder, in which its programs start.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// The link to the segment with this index in [`Lan::machine`](crate::Lan::machine).
    pub fn link(&self, index: usize) -> &Link {
        &self.0.links[index]
    }

    /// Starts a program. Of this process's environment it gets only `PATH`.
    pub fn start(&self, program: impl AsRef<Path>, args: &[&str]) -> Process {
        let program = program.as_ref();
        let mut command = self.0.namespace.command(program);
        command.args(args).current_dir(self.folder());
        command.env_clear().envs(self.0.environment.lock().iter());

        let file = program.file_name().unwrap_or_default();
        let words = format!("{} {}", file.display(), args.join(" "));
        let label = format!("`{:.LABEL_COLUMNS$}` on {}", words.trim_end(), self.name());
        let mut processes = self.0.processes.lock();
        let log = self.folder().join(format!("process-{}", processes.len()));
        let process = Process::start(command, label, &log);
        processes.push(process.clone());
        process
    }

    /// Runs a script as the machine's root, and returns its output. Every step must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.0.namespace.shell(script)
    }

    /// Sets a variable for the programs started from now on.
    pub fn set_env(&self, name: &'static str, value: impl AsRef<OsStr>) {
        self.0.environment.lock().insert(name, value.as_ref().into());
    }

    /// Moves the time of day for the programs started from now on.
    pub fn shift_clock(&self, seconds: i64) {
        self.set_env("LD_PRELOAD", self.shell("faketime -m -f +0 printenv LD_PRELOAD").trim());
        self.set_env("FAKETIME", format!("{seconds:+}"));
        self.set_env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }

    /// Drops every incoming packet but replies, neighbour discovery and those for these ports.
    pub fn deny_inbound_except(&self, tcp: &[u16], udp: &[u16]) {
        let open = [("tcp", tcp), ("udp", udp)].into_iter().flat_map(|(protocol, ports)| {
            ports.iter().map(move |port| format!("{protocol} dport {port} accept\n"))
        });
        self.shell(&format!(
            "nft 'table inet firewall {{
                chain input {{
                    type filter hook input priority 0; policy drop;
                    iifname lo accept
                    ct state established,related accept
                    icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
                    {}
                }}
            }}'",
            open.collect::<String>()
        ));
    }

    /// Stops the machine for good, with no last word on any connection.
    pub fn power_off(&self) {
        self.0.links.iter().for_each(Link::pull_cable);
        self.0.namespace.end();
    }

    /// Kills and reaps its programs.
    pub(crate) fn halt(&self) {
        self.0.namespace.end();
        self.0.processes.lock().clear();
    }

    /// What its programs wrote. Of a finished command that was repeated, only the last run is shown.
    pub(crate) fn report(&self) -> String {
        let processes = self.0.processes.lock();
        let mut later = HashSet::new();
        let shown = processes.iter().rev().filter(|it| later.insert(it.label()) || it.is_running());
        shown.map(Process::report).collect::<Vec<_>>().into_iter().rev().collect()
    }
}
