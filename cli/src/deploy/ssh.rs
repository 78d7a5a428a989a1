//! The talk with one machine. It takes one ssh connection, so a password is asked for once, and
//! all that varies goes through standard input, so no command line holds a token or users' text.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use jinni_compute::Platform;

use super::agent::{Order, Report};

/// Begins each line of the talk. Other lines are from the account's start-up files.
pub const PREFIX: &str = "jinni-deploy-1 ";
/// More than any machine has to say.
const MAX_BYTES: u64 = 1 << 20;
/// ssh's status for a failure of its own.
const SSH_FAILED: i32 = 255;

/// Describes the machine, takes an executable unless its size is 0, and runs the agent. It has no
/// single quote, backslash or `!`, so that on one line it passes unchanged through csh and fish.
const SCRIPT: &str = r#"
    unset JINNI_TOKEN;
    folder="${JINNI_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/jinni}/deployed/$(uname -n)";
    agent="$folder/jinni";
    say() { echo; echo "jinni-deploy-1 $1"; };
    tidy() { rm -f "$folder/new.$$"; };
    say "$(uname -s)"; say "$(uname -m)"; say "$(getconf GNU_LIBC_VERSION 2>/dev/null)";
    say "$("$agent" _agent digest 2>/dev/null </dev/null)";
    read size || exit 0;
    if [ "$size" -gt 0 ]; then
        agent="$folder/new.$$"; trap tidy EXIT; trap exit HUP PIPE TERM;
        (umask 077; mkdir -p "$folder" && head -c "$size" >"$agent") || exit 1;
        chmod 700 "$agent";
    fi;
    "$agent" _agent obey"#;

/// Only a name: ssh would take a dash for an option, and may hand the rest to a proxy's shell.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || ".-_@:[]%/+".contains(c));
    let parts = text.strip_prefix("ssh://").unwrap_or(text).split('@');
    let is_name = is_plain && parts.into_iter().all(|it| !it.is_empty() && !it.starts_with('-'));
    is_name.then(|| text.to_owned()).ok_or("expected [USER@]HOST; options for ssh go in --ssh")
}

/// The user's ssh command.
pub struct Ssh {
    words: Vec<String>,
    /// Several at once would talk over each other at the terminal.
    may_prompt: bool,
}

pub struct Session {
    child: Child,
    input: ChildStdin,
    output: io::Take<BufReader<ChildStdout>>,
    complaints: File,
    may_prompt: bool,
}

pub struct Machine {
    pub platform: Platform,
    /// Of the `jinni` that was deployed there; empty if there is none that runs.
    pub digest: String,
}

/// The other end stopped listening or speaking, and its standard error says why.
#[derive(Debug, thiserror::Error)]
#[error("the connection ended early")]
struct HungUp;

impl Ssh {
    pub fn new(command: &str, may_prompt: bool) -> anyhow::Result<Self> {
        let words = shlex::split(command).filter(|words| !words.is_empty());
        Ok(Self { words: words.context("--ssh is empty, or has an unclosed quote")?, may_prompt })
    }

    pub fn open(&self, host: &str) -> anyhow::Result<Session> {
        let Self { words, may_prompt } = self;
        let complaints = tempfile::tempfile()?;
        let script = SCRIPT.split_whitespace().collect::<Vec<_>>().join(" ");
        // ssh keeps the first value of each option, so those in the user's command win.
        let mut child = Command::new(&words[0])
            .args(&words[1..])
            .args(["-T", "-oConnectTimeout=30", "-oServerAliveInterval=15"])
            .args((!may_prompt).then_some("-oBatchMode=yes"))
            .args(["--", host, &format!("sh -c '{script}'")])
            .env_remove("JINNI_TOKEN")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(complaints.try_clone()?)
            .spawn()
            .with_context(|| format!("cannot run {}", words[0]))?;
        let input = child.stdin.take().expect("it is piped");
        let output = BufReader::new(child.stdout.take().expect("it is piped")).take(MAX_BYTES);
        Ok(Session { child, input, output, complaints, may_prompt: *may_prompt })
    }
}

impl Session {
    pub fn machine(&mut self) -> anyhow::Result<Machine> {
        let [os, arch, glibc, digest] = [self.hear()?, self.hear()?, self.hear()?, self.hear()?];
        let arch = if arch == "ppc64le" { "powerpc64" } else { &arch };
        let target = format!("{arch}-{}", os.to_lowercase());
        Ok(Machine { platform: Platform { target, glibc: glibc.parse().ok() }, digest })
    }

    /// Runs this executable there, or the one that is there. Returns the agent's first line.
    pub fn start_agent(&mut self, executable: Option<&Bytes>) -> anyhow::Result<String> {
        let executable = executable.map_or(&[][..], |file| file);
        self.say(format!("{}\n", executable.len()).as_bytes())?;
        self.say(executable)?;
        self.hear()
    }

    pub fn ask(&mut self, order: &Order) -> anyhow::Result<Report> {
        self.say((serde_json::to_string(order)? + "\n").as_bytes())?;
        Ok(serde_json::from_str(&self.hear()?)?)
    }

    /// Ends the connection. If the other end did so first, the error becomes its own words.
    pub fn close<T>(self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        let Self { mut child, input, output, mut complaints, may_prompt } = self;
        drop((input, output));
        let status = child.wait()?;
        if !outcome.as_ref().is_err_and(|error| error.is::<HungUp>()) {
            return outcome;
        }
        let mut said = Vec::new();
        complaints.rewind()?;
        complaints.take(MAX_BYTES).read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said);
        let said = said.trim().trim_start_matches("jinni: ");
        ensure!(!said.is_empty(), "{HungUp}, with {status}");
        let needed_prompt = ["Permission denied", "Host key verification failed"];
        let advice = match status.code() {
            Some(SSH_FAILED) if !may_prompt && needed_prompt.iter().any(|it| said.contains(it)) => {
                "\nssh can ask for a password, or about a new machine, if you name only one."
            }
            _ => "",
        };
        Err(anyhow!("{said}{advice}"))
    }

    fn say(&mut self, bytes: &[u8]) -> Result<(), HungUp> {
        self.input.write_all(bytes).map_err(|_| HungUp)
    }

    fn hear(&mut self) -> anyhow::Result<String> {
        for line in (&mut self.output).split(b'\n') {
            if let Some(said) = String::from_utf8_lossy(&line?).strip_prefix(PREFIX) {
                return Ok(said.trim().to_owned());
            }
        }
        Err(HungUp.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_and_never_an_option_or_a_command() {
        for host in ["lab-1", "ada@10.0.0.2", "ssh://ada@[fe80::1%eth0]:2222", "büro"] {
            assert_eq!(parse_host(host).as_deref(), Ok(host));
        }
        for host in ["", "-oProxyCommand=x", "a@-b", "ssh://-a", "a b", "a;b", "$(a)", "a\nb", "a@"]
        {
            assert!(parse_host(host).is_err(), "{host:?}");
        }
    }

    #[test]
    fn the_script_has_nothing_that_a_login_shell_would_change() {
        assert!(!SCRIPT.contains(['\'', '\\', '!']));
        assert!(SCRIPT.contains(PREFIX) && SCRIPT.contains(crate::deploy::AGENT));
    }
}
