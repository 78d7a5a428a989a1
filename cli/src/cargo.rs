//! `jinni cargo run`: `cargo run`, with a build for each kind of host on the grid.
//!
//! One build serves all the hosts of an architecture, since a program that is built for their
//! oldest glibc runs on the later ones too.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{self, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, ensure};
use jinni_compute::{Glibc, Platform, wire::BUILDS_VARIABLE};
use jinni_lookup::{Filter, Template};
use jinni_net::Home;
use jinni_proto::{Attributes, Value, names, service};

use crate::{listing, target::Selection};

const ZIGBUILD: &str = "cargo-zigbuild";
/// Each architecture that can be built for, and what Rust's targets call it.
const ARCHITECTURES: [(&str, &str); 6] = [
    ("x86_64", "x86_64"),
    ("aarch64", "aarch64"),
    ("riscv64", "riscv64gc"),
    ("powerpc64", "powerpc64le"),
    ("s390x", "s390x"),
    ("loongarch64", "loongarch64"),
];

#[derive(clap::Args)]
pub struct CargoArgs {
    #[command(flatten)]
    selection: Selection,
    /// "run", and then whatever `cargo run` takes, such as: run --release -- input.txt
    #[arg(value_name = "run", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

/// One build that cargo-zigbuild makes.
#[derive(Debug, PartialEq)]
struct CrossBuild {
    arch: &'static str,
    /// `None` links statically, for hosts that have no glibc.
    glibc: Option<Glibc>,
    /// Whether this machine runs it too, in place of an ordinary build.
    is_own: bool,
}

pub async fn run(CargoArgs { selection, words }: CargoArgs) -> anyhow::Result<()> {
    ensure!(words[0] == "run", "only `jinni cargo run` exists; use cargo itself for the rest");
    let mut options = words.iter().take_while(|word| *word != "--").map(|word| word.as_bytes());
    ensure!(
        !options.any(|word| word == b"--target" || word.starts_with(b"--target=")),
        "the grid's hosts decide the targets; `jinni cargo --where FILTER run` leaves some out"
    );
    let hosts = hosts(selection).await?;
    let builds = plan(&Platform::here(), hosts.iter());
    let (own, others): (Vec<_>, Vec<_>) = builds.into_iter().partition(|build| build.is_own);
    let others: Vec<_> = others.iter().map(|build| build.make(&words)).collect::<Result<_, _>>()?;

    let mut cargo = match own.first() {
        Some(build) => build.command(&words),
        None => {
            let mut cargo = Command::new("cargo");
            cargo.args(&words);
            cargo
        }
    };
    let paths = env::join_paths(others).context("the target folder's path has a colon")?;
    let cause = cargo.env(BUILDS_VARIABLE, paths).exec();
    Err(not_started(&cargo, &cause))
}

/// With no grid, the program runs on an embedded one.
async fn hosts(Selection { filter, locators }: Selection) -> anyhow::Result<Vec<Attributes>> {
    let filter = Filter::parse(&filter)?;
    if Home::locate()?.membership()?.is_none() {
        return Ok(Vec::new());
    }
    let hosts =
        listing::follow(Template::of_type(service::COMPUTE), locators.lookups).await?.items();
    let hosts = listing::select(hosts, &filter, "host");
    Ok(hosts.iter().map(|host| host.attributes.clone()).collect())
}

/// The builds that these hosts need, beyond an ordinary one for this machine.
fn plan<'a>(here: &Platform, hosts: impl Iterator<Item = &'a Attributes>) -> Vec<CrossBuild> {
    let mut oldest = BTreeMap::new();
    for host in hosts.filter(|it| it.get(names::SLOTS).and_then(Value::as_number) != Some(0.0)) {
        let text = |name| host.get(name).map(Value::to_string).unwrap_or_default();
        let target = format!("{}-{}", text("arch"), text("os"));
        match ARCHITECTURES.iter().find(|(arch, _)| target == format!("{arch}-linux")) {
            Some((_, arch)) => {
                let (glibc, is_own) = (text("glibc").parse().ok(), target == here.target);
                let build = oldest.entry(target).or_insert(CrossBuild { arch, glibc, is_own });
                build.glibc = build.glibc.min(glibc);
            }
            None if target == here.target => {}
            None => eprintln!("jinni: cannot build for {}, which is {target}", text(names::NAME)),
        }
    }
    oldest.into_values().filter(|build| !build.is_own || build.glibc < here.glibc).collect()
}

impl CrossBuild {
    fn triple(&self) -> String {
        format!("{}-unknown-linux-{}", self.arch, if self.glibc.is_some() { "gnu" } else { "musl" })
    }

    /// `cargo run` for this target, with the words that follow "run".
    fn command(&self, words: &[OsString]) -> Command {
        let version = self.glibc.map(|glibc| format!(".{glibc}")).unwrap_or_default();
        let target = self.triple() + &version;
        eprintln!("jinni: building for {target}");
        let mut command = Command::new(ZIGBUILD);
        command.args(["run", "--target", &target]).args(&words[1..]);
        command
    }

    /// Builds the executable, and returns its path. Cargo chooses it exactly as for a real run, and
    /// hands it to a runner that only prints it.
    fn make(&self, words: &[OsString]) -> anyhow::Result<PathBuf> {
        let triple = self.triple();
        let runner = format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase().replace('-', "_"));
        let mut command = self.command(words);
        command.env(runner, r"printf \0%s").stdin(Stdio::null()).stderr(Stdio::inherit());
        let output = command.output().map_err(|cause| not_started(&command, &cause))?;
        let path = output.stdout.split(|byte| *byte == 0).nth(1);
        let path = path.filter(|_| output.status.success()).with_context(|| {
            format!(
                "the build for {triple} failed.\nIf Rust lacks that target: rustup target add \
                 {triple}\nTo leave out its hosts: jinni cargo --where FILTER run"
            )
        })?;
        Ok(path::absolute(OsStr::from_bytes(path))?)
    }
}

fn not_started(command: &Command, cause: &io::Error) -> anyhow::Error {
    let program = command.get_program();
    let advice = match program == ZIGBUILD {
        true => "; `pip install cargo-zigbuild` installs it, together with Zig",
        false => "",
    };
    anyhow!("cannot run {}: {cause}{advice}", program.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The targets for hosts given as `ARCH GLIBC SLOTS`, from an x86-64 machine with glibc 2.36.
    fn targets(hosts: &[&str]) -> Vec<String> {
        let describe = |host: &&str| {
            let values = ["linux"].into_iter().chain(host.split(' ')).map(Value::infer);
            ["os", "arch", "glibc", "slots"].map(String::from).into_iter().zip(values).collect()
        };
        let hosts: Vec<Attributes> = hosts.iter().map(describe).collect();
        let here = Platform { target: "x86_64-linux".into(), glibc: "2.36".parse().ok() };
        let spell = |build: &CrossBuild| {
            let target = build.command(&["run".into()]).get_args().nth(2).map(OsStr::to_owned);
            format!("{} {}", target.unwrap().display(), build.is_own)
        };
        plan(&here, hosts.iter()).iter().map(spell).collect()
    }

    #[test]
    fn hosts_like_this_machine_or_newer_need_no_cross_build() {
        assert_eq!(
            targets(&["x86_64 2.36", "x86_64 2.40", "aarch64 2.31 0", "mips 2.31"]),
            [""; 0]
        );
    }

    #[test]
    fn each_architecture_is_built_once_for_its_oldest_host() {
        assert_eq!(
            targets(&["x86_64 2.40", "aarch64 2.39", "x86_64 2.17", "aarch64 2.30", "s390x none"]),
            [
                "aarch64-unknown-linux-gnu.2.30 false",
                "s390x-unknown-linux-musl false",
                "x86_64-unknown-linux-gnu.2.17 true",
            ]
        );
    }
}
