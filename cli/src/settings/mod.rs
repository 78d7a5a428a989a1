//! Settings. Each option of `jinni up` can also come from the environment or from one TOML file.
//!
//! They are found in the clap definitions, and given to clap as defaults, so a new option needs no
//! code here, and is checked in the same way wherever it comes from.

mod file;
#[cfg(test)]
mod tests;

use std::{
    env,
    error::Error as _,
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::{
    Arg, ArgAction, Args, Command, CommandFactory, FromArgMatches, ValueHint,
    builder::BoolishValueParser, error::ErrorKind,
};

use crate::{Cli, serve::ServeArgs};

/// The option that names the file.
pub const CONFIG: &str = "config";
const FILE_NAME: &str = "config.toml";
/// The commands that take every setting. Others take the global ones and [`SHARED`]: an option of
/// theirs may have a setting's name and mean something else.
const SERVING: [&str; 5] = ["up", "lookup", "broker", "compute", "service"];
pub const SHARED: &str = "lookup";

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// Read settings from this TOML file [default: ~/.config/jinni/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to write a script for
    shell: clap_complete::Shell,
}

/// An option, and the checked values that it has unless it is on the command line.
struct Setting {
    option: Arg,
    values: Vec<String>,
}

/// A command line, completed from this process's settings.
pub fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    parse_from(words, &|name| env::var_os(name))
}

/// The options that a node would have if it were started here with these arguments.
pub fn of_node(words: &[String]) -> anyhow::Result<ServeArgs> {
    // Every role has the same options.
    let options = words.iter().skip(1).map(String::as_str);
    let words: Vec<_> = ["jinni", "up"].into_iter().chain(options).map(OsString::from).collect();
    match parse(&words)?.command {
        crate::Command::Up(args) => Ok(args),
        _ => unreachable!("the command was `up`"),
    }
}

pub fn print_completions(CompletionsArgs { shell }: CompletionsArgs) -> anyhow::Result<()> {
    // The generator panics if its output is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "jinni", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// The options of `jinni up`, global ones included.
pub fn options() -> Vec<Arg> {
    options_of(&Cli::command())
}

/// The environment variable that stands for an option.
pub fn variable(option: &Arg) -> String {
    format!("JINNI_{}", key(option).to_ascii_uppercase().replace('-', "_"))
}

/// What the command line and the file call an option.
pub fn key(option: &Arg) -> &str {
    option.get_long().unwrap_or_default()
}

pub fn is_path(option: &Arg) -> bool {
    matches!(option.get_value_hint(), ValueHint::AnyPath | ValueHint::DirPath | ValueHint::FilePath)
}

fn options_of(root: &Command) -> Vec<Arg> {
    let node = ServeArgs::augment_args(Command::new("up"));
    let globals = root.get_arguments().filter(|option| option.is_global_set());
    node.get_arguments().chain(globals).cloned().collect()
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

fn parse_from(words: &[OsString], environment: Environment) -> Result<Cli, clap::Error> {
    let root = Cli::command();
    let options = options_of(&root);
    let mut matches = root.try_get_matches_from(words)?;
    // A mistake in a machine's settings must not keep its node from being stopped.
    let needs_none = match matches.subcommand() {
        Some((crate::deploy::AGENT | "leave" | "completions", _)) => true,
        Some(("service", service)) => service.subcommand_name() == Some("uninstall"),
        Some(("deploy", deploy)) => deploy.get_flag("stop"),
        _ => false,
    };
    if needs_none {
        return Cli::from_arg_matches(&matches);
    }
    let is_serving = matches.subcommand_name().is_some_and(|name| SERVING.contains(&name));
    let applies = |option: &Arg| is_serving || option.is_global_set() || key(option) == SHARED;
    let named = matches.get_one::<PathBuf>(CONFIG).cloned();
    let settings = gather(options, applies, named, environment)
        .map_err(|cause| clap::Error::raw(ErrorKind::InvalidValue, format!("{cause:#}\n")))?;
    if !settings.is_empty() {
        matches = with_defaults(Cli::command(), &settings).try_get_matches_from(words)?;
    }
    Cli::from_arg_matches(&matches)
}

/// The settings that apply, the file's before the environment's, which replace them.
fn gather(
    mut options: Vec<Arg>,
    applies: impl Fn(&Arg) -> bool,
    named_file: Option<PathBuf>,
    environment: Environment,
) -> anyhow::Result<Vec<Setting>> {
    let lookup = |name: &str| environment(name).filter(|value| !value.is_empty());
    options.retain(|option| key(option) != CONFIG);
    let path = named_file.or_else(|| lookup("JINNI_CONFIG").map(PathBuf::from)).or_else(|| {
        let usual = || Some(directories::BaseDirs::new()?.config_dir().join("jinni"));
        let folder = lookup("JINNI_HOME").map(PathBuf::from).or_else(usual)?;
        Some(folder.join(FILE_NAME)).filter(|path| path.symlink_metadata().is_ok())
    });
    let read = |path: &Path| file::read(path, &options).with_context(|| path.display().to_string());
    let mut settings = path.as_deref().map(read).transpose()?.unwrap_or_default();
    settings.retain(|setting| applies(&setting.option));
    for option in options.iter().filter(|option| applies(option)) {
        let name = variable(option);
        let Some(text) = lookup(&name) else { continue };
        let text = text.into_string().map_err(|_| anyhow!("{name} is not UTF-8"))?;
        let values = match is_list(option) {
            true => text.split(',').map(|value| value.trim().to_owned()).collect(),
            false => vec![text],
        };
        settings.push(Setting::new(option, values).context(name)?);
    }
    Ok(settings)
}

fn with_defaults(command: Command, settings: &[Setting]) -> Command {
    let set = |option: Arg| match settings.iter().rfind(|it| key(&it.option) == key(&option)) {
        // Clap wants text that lasts for ever, and this is done once in a process.
        Some(Setting { values, .. }) => {
            option.default_values(values.iter().map(|value| &*value.clone().leak()))
        }
        None => option,
    };
    command.mut_args(set).mut_subcommands(|command| with_defaults(command, settings))
}

fn is_list(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

impl Setting {
    fn new(option: &Arg, values: Vec<String>) -> anyhow::Result<Self> {
        if values.len() != 1 && !is_list(option) {
            bail!("expected one value, not a list");
        }
        let values = values.into_iter().map(|value| check(option, value));
        Ok(Self { option: option.clone(), values: values.collect::<Result<_, _>>()? })
    }
}

/// Tries a value with the option's own parser, and returns it as clap spells it.
fn check(option: &Arg, value: String) -> anyhow::Result<String> {
    let is_flag = matches!(option.get_action(), ArgAction::SetTrue);
    let parser = match is_flag {
        true => BoolishValueParser::new().into(),
        false => option.get_value_parser().clone(),
    };
    let trial = Command::new("jinni").arg(Arg::new("value").value_parser(parser));
    match trial.try_get_matches_from(["jinni", "--", &value]) {
        Ok(matches) if is_flag => Ok(matches.get_flag("value").to_string()),
        Ok(_) => Ok(value),
        Err(_) if is_flag => bail!("invalid value {value:?}: expected true or false"),
        Err(error) => {
            let choices = option.get_possible_values();
            let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
            match error.source() {
                Some(cause) => bail!("invalid value {value:?}: {cause}"),
                None if value.is_empty() => bail!("it is empty; leave it out for the default"),
                None if choices.is_empty() => bail!("invalid value {value:?}"),
                None => bail!("invalid value {value:?}: expected {}", choices.join(" or ")),
            }
        }
    }
}
