//! Nameless namespaces that cannot outlive this process.

use std::{
    ffi::OsStr,
    fs,
    io::Read,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::checked;

/// The keeper's input ends when this process does, however that happens. It then kills the
/// process group that it leads, which holds every program started in its namespaces.
const KEEPER: &str = "echo; read _; kill -KILL 0";
const PRIVATE: [&str; 3] = ["--net", "--mount", "--uts"];

/// A network, a mount table and a host name, held open by an idle process.
pub(crate) struct Namespace {
    /// Not reaped before the drop, so that its id names nothing else until then.
    keeper: Child,
}

impl Namespace {
    /// Namespaces in a new user namespace, whose root has no power over the real ones.
    pub fn outermost() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.arg("--map-root-user");
        Self::keep(unshare)
    }

    /// Namespaces in the same user namespace, so that a link can join them to these.
    pub fn nested(&self) -> Self {
        Self::keep(self.command("unshare"))
    }

    fn keep(mut unshare: Command) -> Self {
        unshare.args(PRIVATE).args(["sh", "-c", KEEPER]).process_group(0);
        let keeper = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut namespace = Self { keeper: keeper.expect("util-linux should be installed") };
        // Until it speaks, the keeper may still be in the namespaces that it was started in.
        let mut voice = namespace.keeper.stdout.take().expect("it is piped");
        voice.read_exact(&mut [0]).expect("this account should be allowed user namespaces");
        namespace
    }

    /// A process that is inside, by which other programs can name these namespaces.
    pub fn id(&self) -> u32 {
        self.keeper.id()
    }

    /// A command that runs inside. Its process is the program itself, with no wrapper left over.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.id().to_string(), "--user", "--preserve-credentials"]);
        command.args(PRIVATE).arg("--wd=.").arg(program);
        command.process_group(self.group().as_raw_pid()).stdin(Stdio::null());
        command
    }

    /// Runs a script inside, every step of which must succeed, and returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        // An ordinary account's PATH may lack the network tools.
        checked(self.command("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin\n{script}")]))
    }

    /// The kernel's table of traffic on each link.
    pub fn link_counters(&self) -> String {
        fs::read_to_string(format!("/proc/{}/net/dev", self.id())).expect("the machine is on")
    }

    /// Kills everything inside.
    pub fn end(&self) {
        // This fails only if all have ended already.
        let _ = kill_process_group(self.group(), Signal::KILL);
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.keeper)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.end();
        let _ = self.keeper.wait();
    }
}
