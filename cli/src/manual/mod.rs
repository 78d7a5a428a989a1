//! Checks the manual, above all against the real command line.

mod pages;
mod reference;

use clap::{Parser, error::ErrorKind};
use jinni_testbed::manual::pages;

use crate::Cli;

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// The calls of `jinni` in a script or a synopsis, each as its words.
fn calls(script: &str) -> Vec<Vec<String>> {
    let mut calls = Vec::new();
    for line in script.replace("\\\n", " ").lines().filter(|line| line.contains("jinni ")) {
        let line = match line.split_once("$(") {
            Some((_, inner)) => inner.trim_end_matches(')'),
            None => line,
        };
        let words = shlex::split(&line.replace(['[', ']'], "")).expect("its quotes are closed");
        let commands = words.split(|word| ["$", "|", "&&", "||", ">", "<"].contains(&&**word));
        calls.extend(
            commands.filter(|it| it.first().is_some_and(|it| it == "jinni")).map(Vec::from),
        );
    }
    calls
}

#[test]
fn calls_are_found_wherever_a_shell_would_make_them() {
    let script = "$ jinni a # b\nx | jinni 'c | d' \\\n e > f\nid=$(jinni [--g])\nsh jinni h";
    assert_eq!(calls(script), [&["jinni", "a"][..], &["jinni", "c | d", "e"], &["jinni", "--g"]]);
}

#[test]
fn every_command_line_in_the_manual_parses() {
    use ErrorKind::*;
    // A sentence may name a command and leave out its arguments.
    let unfinished =
        [MissingRequiredArgument, MissingSubcommand, DisplayHelpOnMissingArgumentOrSubcommand];
    let (mut faults, mut count) = (Vec::new(), 0);
    for page in pages() {
        let scripts = page.blocks.iter().filter(|it| !it.language.starts_with("rust"));
        let scripts = scripts.map(|block| (&block.text, &[][..]));
        for (script, excused) in scripts.chain(page.spans.iter().map(|it| (it, &unfinished[..]))) {
            for words in calls(script) {
                count += 1;
                let Err(error) = Cli::try_parse_from(&words) else { continue };
                if error.kind() != DisplayHelp && !excused.contains(&error.kind()) {
                    faults.push(format!("{}: {}\n{error}", page.path.display(), words.join(" ")));
                }
            }
        }
    }
    assert_none(&faults);
    assert!(count > 100, "only {count} were found");
}
