//! Reads the command line, and deals with the mistakes that people make in it.

use std::{env, ffi::OsString};

use clap::{CommandFactory, Error};

use crate::{Cli, run, settings};

const TO_STOP: &str = "Ctrl-C stops `jinni up`, `jinni service uninstall` stops a service, and \
                       `jinni deploy --stop HOST` stops a deployed node";
const TO_LOOK: &str = "`jinni hosts` and `jinni jobs` list the grid, and `jinni doctor` tests it";
/// What other programs have taught people to type, and what to tell them.
const GUESSES: [(&[&str], &str); 6] = [
    (&["down"], TO_STOP),
    (&["stop"], TO_STOP),
    (&["start"], "`jinni up` starts a node"),
    (&["status"], TO_LOOK),
    (&["job", "list"], "`jinni jobs` lists the jobs"),
    (&["cancel"], "`jinni job ID cancel` ends a job"),
];

/// Exits if the command line is wrong, or asks for help.
pub fn parse() -> Cli {
    let words = Vec::from_iter(env::args_os());
    let parsed = settings::parse(&words).or_else(|error| match with_subject_first(&words) {
        Some(words) => settings::parse(&words),
        None => Err(error),
    });
    parsed.unwrap_or_else(|error| {
        let error = advise(error, &words);
        // Lower statuses count failed commands.
        if error.use_stderr() && words.get(1).is_some_and(|word| word == "run") {
            let _ = error.print();
            std::process::exit(run::OTHER_ERROR.into());
        }
        error.exit()
    })
}

/// `jinni job ID cancel` for `jinni job cancel ID`, and likewise for a host.
fn with_subject_first(words: &[OsString]) -> Option<Vec<OsString>> {
    let [_, noun, verb, subject, ..] = words else { return None };
    let root = Cli::command();
    let command = root.find_subcommand(noun).filter(|it| it.get_positionals().next().is_some())?;
    command.find_subcommand(verb).filter(|_| !subject.as_encoded_bytes().starts_with(b"-"))?;
    let mut words = words.to_vec();
    words.swap(2, 3);
    Some(words)
}

fn advise(error: Error, words: &[OsString]) -> Error {
    let begins_with = |guess: &[&str]| words.iter().skip(1).take(guess.len()).eq(guess);
    // clap quotes what it cannot place, and a token must not be shown.
    let advice = if error.to_string().contains(jinni_net::Token::PREFIX) {
        "a token goes to `jinni join TOKEN`; other commands then need none".into()
    } else if let Some((guess, advice)) = GUESSES.iter().find(|(guess, _)| begins_with(guess)) {
        format!("there is no `jinni {}`; {advice}", guess.join(" "))
    } else {
        return error;
    };
    Error::raw(error.kind(), advice + "\n")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn the_verb_may_come_before_the_job_or_the_host() {
        for (typed, meant) in [
            ("jinni job cancel 3f", Some("jinni job 3f cancel")),
            ("jinni host set lab room=7", Some("jinni host lab set room=7")),
            ("jinni job logs --follow", None),
            ("jinni job 3f logs x", None),
            ("jinni authority backup file", None),
        ] {
            assert_eq!(with_subject_first(&words(typed)), meant.map(words), "{typed}");
        }
    }

    #[test]
    fn a_guessed_command_leads_to_the_real_one() {
        for (guess, advice) in GUESSES {
            let words = words(&format!("jinni {}", guess.join(" ")));
            let error = Cli::try_parse_from(&words).err().expect("it is no command");
            assert!(advise(error, &words).to_string().contains(advice));
        }
    }
}
