//! The text of the systemd unit.

use std::{env, path::Path, time::Duration};

use anyhow::{Context, ensure};

use super::launch;
use crate::{serve::REVOKED, settings};

/// The first line, by which a unit is known to be safe to replace.
pub const MARK: &str = "# Written by `jinni service install`, and replaced by the next.";
/// How long a node that is told to stop may wait for its running tasks. They then run elsewhere.
pub const DRAIN: Duration = Duration::from_secs(300);
/// What tells the service where its state is, and what its tasks inherit. The token is not here.
const KEPT: [&str; 9] = [
    "HOME",
    "PATH",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "TMPDIR",
    "TZ",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
];
/// These are kept even if empty, which hides every GPU.
const GPU_LIMITS: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

pub struct Unit<'a> {
    pub executable: &'a Path,
    pub words: &'a [String],
    pub is_system: bool,
    /// The one machine that may start it, if its file is in a folder that several share.
    pub machine: Option<&'a str>,
}

impl Unit<'_> {
    pub fn text(&self) -> anyhow::Result<String> {
        let Self { executable, words, is_system, machine } = *self;
        let path = executable.to_str().unwrap_or_default();
        ensure!(
            !path.is_empty() && !path.contains(|c: char| c.is_control() || "\"'\\".contains(c)),
            "systemd cannot start {executable:?}; move it to a path with no quote or backslash"
        );
        // systemd expands variables in the arguments, and nowhere else.
        let arguments = words.iter().map(|word| format!(" {}", quote(word).replace('$', "$$")));
        let command = quote(path) + &String::from_iter(arguments);
        let variables = environment()?.into_iter();
        let variables =
            String::from_iter(variables.map(|it| format!("Environment={}\n", quote(&it))));
        let (order, target) = match is_system {
            true => ("Wants=network-online.target\nAfter=network-online.target\n", "multi-user"),
            false => ("", "default"),
        };
        let condition = machine.map(|name| format!("ConditionHost={name}\n")).unwrap_or_default();
        let drain = DRAIN.as_secs();
        Ok(format!(
            "{MARK}
# Put changes of your own in a drop-in, with `systemctl edit`.
[Unit]
Description=Jinni compute grid
{order}{condition}
[Service]
Type=notify
ExecStart={command}
{variables}Restart=on-failure
RestartSec=5
# The status of a node whose token is revoked.
RestartPreventExitStatus={REVOKED}
# SIGTERM goes to the node alone, which lets its running tasks finish.
KillMode=mixed
TimeoutStopSec={drain}
# A task that is killed for memory must not take the node with it.
OOMPolicy=continue

[Install]
WantedBy={target}.target
"
        ))
    }
}

/// As `NAME=VALUE`, what makes the service act as `jinni up` would if it were typed here and now.
fn environment() -> anyhow::Result<Vec<String>> {
    let value = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
    let mut variables = Vec::new();
    let home = value("JINNI_HOME").map(std::path::absolute).transpose()?;
    let plain = KEPT.map(|name| (name, value(name))).into_iter();
    let gpus = GPU_LIMITS.map(|name| (name, env::var_os(name)));
    for (name, value) in plain.chain(gpus).chain([("JINNI_HOME", home.map(Into::into))]) {
        let Some(value) = value else { continue };
        let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
        variables.push(format!("{name}={value}"));
    }
    for option in settings::options() {
        let name = settings::variable(&option);
        let Some(value) = value(&name) else { continue };
        variables.push(format!("{name}={}", launch::text(&option, &value)?));
    }
    Ok(variables)
}

/// One word, in the syntax of systemd.syntax(7), with no specifier in it.
fn quote(word: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".into(),
        _ if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(word.chars().map(escape)))
}
