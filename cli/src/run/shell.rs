//! Puts arguments into a shell line so that the shell cannot interpret them.
//!
//! An argument with any special character goes in as a variable. Its bytes are then never parsed,
//! even where the line's quoting is too intricate to be followed here.

use super::template::Token;

/// A line under construction.
#[derive(Default)]
pub struct ShellLine {
    /// What runs.
    pub line: Vec<u8>,
    /// The variables that it names, with their values.
    pub variables: Vec<(String, Vec<u8>)>,
    /// The same with the values quoted into it, for people and logs.
    pub title: Vec<u8>,
    /// The quotes, brackets, backticks and comment that are open.
    open: Vec<u8>,
    is_escaped: bool,
    follows_value: bool,
}

impl ShellLine {
    pub fn push(&mut self, token: Token<'_>) {
        let follows_value = std::mem::take(&mut self.follows_value);
        let quote = self.open.last().copied().filter(|it| matches!(it, b'"' | b'\''));
        match token {
            Token::Break => self.push(Token::Text(b" ")),
            Token::Text(text) => {
                // In `echo {}>file`, a 2 would name a descriptor.
                if follows_value && quote.is_none() && matches!(text.first(), Some(b'<' | b'>')) {
                    self.line.extend(b"''");
                }
                text.iter().for_each(|byte| self.add(*byte));
            }
            Token::Value(value) if is_plain(value) => {
                self.push(Token::Text(value));
                self.follows_value = true;
            }
            Token::Value(value) => {
                let name = format!("JINNI_ARG_{}", self.variables.len() + 1);
                self.line.extend(match quote {
                    Some(b'"') => format!("${{{name}}}").into_bytes(),
                    Some(_) => format!("'\"${name}\"'").into_bytes(),
                    None => format!("\"${name}\"").into_bytes(),
                });
                self.title.extend(quote.into_iter().chain(quoted(value)).chain(quote));
                self.variables.push((name, value.into()));
            }
        }
    }

    fn add(&mut self, byte: u8) {
        let follows_dollar = self.line.last() == Some(&b'$');
        let begins_word = self.line.last().is_none_or(|last| b" \t\n;&|(".contains(last));
        self.line.push(byte);
        self.title.push(byte);
        match (self.open.last().copied(), byte) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (Some(b'\''), b'\'') | (Some(b'"'), b'"') | (Some(b'`'), b'`') | (Some(b'('), b')') => {
                self.open.pop();
            }
            (Some(b'#'), b'\n') => _ = self.open.pop(),
            (Some(b'\'' | b'#'), _) => {}
            (None | Some(b'('), b'#') if begins_word => self.open.push(byte),
            (_, b'\\') => self.is_escaped = true,
            (Some(b'"'), b'\'') => {}
            (Some(b'"'), b'(') if !follows_dollar => {}
            (_, b'\'' | b'"' | b'`' | b'(') => self.open.push(byte),
            _ => {}
        }
    }
}

fn is_plain(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(|it| it.is_ascii_alphanumeric() || b"-_.+/".contains(it))
}

/// A word for a shell, spelled as GNU parallel spells it, so that each reads the other's job logs.
pub fn quoted(word: &[u8]) -> Vec<u8> {
    if is_plain(word) {
        return word.into();
    } else if word.is_empty() {
        return b"''".into();
    }
    let enclose = |run: &[u8]| {
        let quote: &[u8] = if run[0] == b'\'' { b"\"" } else { b"'" };
        [quote, run, quote].concat()
    };
    word.chunk_by(|a, b| (*a == b'\'') == (*b == b'\'')).flat_map(enclose).collect()
}

#[cfg(test)]
mod tests {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt, process::Command};

    use super::*;
    use crate::run::template::{Template, Values};

    #[test]
    fn no_argument_is_interpreted_in_any_kind_of_quotes() {
        let lines = [
            "printf %s {}",
            "printf %s '{}'",
            "# 5\" disks\nprintf %s {}",
            ": a#'#' # don't\nprintf %s {}",
            r#"printf %s "{}""#,
            r#"x="$(printf %s {}; echo .)"; printf %s "${x%.}""#,
            r#": \' "'" '"' "(" && printf %s {}>&1"#,
        ];
        let arguments: [&[u8]; 7] =
            [b"", b"2", b"a  b*", b"''it's\"", b"$(echo x)`echo y`;$HOME\\", b"\n\xff\n", b"{}"];
        for (line, argument) in lines.iter().flat_map(|line| arguments.map(|it| (line, it))) {
            let values = Values { arguments: &[argument.into()], number: 1, is_absolute: &[] };
            let mut built = ShellLine::default();
            Template::parse(line.as_bytes(), Some(1), &[]).expand(&values, |it| built.push(it));
            let variables = built.variables.iter().map(|(name, it)| (name, OsStr::from_bytes(it)));
            let printed = |line| {
                let mut shell = Command::new("sh");
                shell.arg("-c").arg(OsStr::from_bytes(line)).envs(variables.clone());
                shell.output().unwrap().stdout
            };
            assert_eq!(printed(&built.line), argument, "{line}");
            if !is_plain(argument) {
                assert_eq!(printed(&built.title), argument, "the title of {line}");
            }
        }
    }

    #[test]
    fn no_line_however_odd_gets_an_arguments_special_characters() {
        let samples = [r#"a '{}' "{1/.}" $(b {-1} `{#}`) # {//}"#, "cp /in/a {.} \\{/} {2}"];
        let arguments = [b"/d.e/f;\x01.g".into(), b"\x01 $(x)".into()];
        let values = Values { arguments: &arguments, number: 1, is_absolute: &[true] };
        jinni_mangle::bytes(&samples, 3000, |line| {
            let (template, mut built) =
                (Template::parse(line, None, &[b"/in/a"]), ShellLine::default());
            template.expand(&values, |it| built.push(it));
            assert!(line.contains(&1) || !built.line.contains(&1));
            template.has_placeholder()
        });
    }
}
