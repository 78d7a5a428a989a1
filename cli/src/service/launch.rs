//! The node that `jinni service install` or `jinni deploy` is asked to start.

use std::{ffi::OsStr, path};

use clap::{
    ArgMatches, Args, Command, Error, FromArgMatches, error::ErrorKind, parser::ValueSource,
};

use crate::{
    serve::{Roles, ServeArgs},
    settings,
};

#[derive(Args)]
pub struct Node {
    /// What the node serves as
    #[arg(long = "role", value_name = "ROLE", value_enum, default_value = "up")]
    pub roles: Roles,
    #[command(flatten, next_help_heading = "The node's options")]
    pub args: ServeArgs,
}

/// A node's options, parsed, and also as they were typed.
pub struct Launch {
    pub node: Node,
    /// Each option's long name, and its value unless it is a flag. Paths are absolute.
    typed: Vec<(String, Option<String>)>,
}

impl Launch {
    /// Whether the option with this long name was typed.
    pub fn has(&self, name: &str) -> bool {
        self.typed.iter().any(|(typed, _)| typed == name)
    }

    /// The arguments of the `jinni` that serves.
    pub fn words(&self) -> Vec<String> {
        let options = self.typed.iter().map(|(name, value)| match value {
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        });
        [self.node.roles.names().0.to_owned()].into_iter().chain(options).collect()
    }
}

impl FromArgMatches for Launch {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut typed = Vec::new();
        for option in settings::options() {
            let (id, name) = (option.get_id().as_str(), settings::key(&option));
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            for value in matches.get_raw(id).into_iter().flatten() {
                let value = option.get_action().takes_values().then(|| text(&option, value));
                typed.push((name.to_owned(), value.transpose()?));
            }
        }
        Ok(Self { node: Node::from_arg_matches(matches)?, typed })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|launch| *self = launch)
    }
}

impl Args for Launch {
    fn augment_args(command: Command) -> Command {
        Node::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Node::augment_args_for_update(command)
    }
}

/// A value in a form that means the same in another working folder.
pub fn text(option: &clap::Arg, value: &OsStr) -> Result<String, Error> {
    let value = match settings::is_path(option) {
        true => path::absolute(value)?.into_os_string(),
        false => value.to_owned(),
    };
    let refusal = format!("the value of --{} is not UTF-8\n", settings::key(option));
    value.into_string().map_err(|_| Error::raw(ErrorKind::InvalidUtf8, refusal))
}
