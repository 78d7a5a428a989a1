//! A pass over a filter's text before it is parsed: it names the usual slips, and keeps from the
//! parser what would cost it too much.

use super::{Fault, MAX_NESTING, too_deep};

/// What `has` is renamed to, because CEL's own macro of that name takes only `a.b`. The length is
/// the same, so that columns stay true.
pub(super) const HAS: &str = "HAS";
/// The parser's time grows faster than the length of a run of signs, such as `!!!!`.
const MAX_SIGNS: usize = 4;

/// Returns the text to parse.
pub(super) fn prepare(text: &str) -> Result<String, Fault> {
    let mut chars: Vec<char> = text.chars().collect();
    let mut open = Vec::new();
    let mut signs = 0;
    let mut at = 0;
    while at < chars.len() {
        let fault = |problem: &str| Fault { at: Some(at), problem: problem.into() };
        let rest = &chars[at..];
        let length = token_length(rest).map_err(fault)?;
        let token: String = rest[..length].iter().collect();
        let is_call = || rest[length..].iter().find(|it| !it.is_whitespace()) == Some(&'(');
        match token.as_str() {
            "(" | "[" => open.push(at),
            ")" | "]" => drop(open.pop()),
            "has" if is_call() => chars[at..at + length].copy_from_slice(&['H', 'A', 'S']),
            token => advice(token).map_or(Ok(()), |advice| Err(fault(advice)))?,
        }
        signs = match token.trim() {
            "!" | "-" => signs + 1,
            "" => signs,
            _ => 0,
        };
        if open.len() > MAX_NESTING.into() || signs > MAX_SIGNS {
            return Err(fault(&too_deep()));
        }
        at += length;
    }
    match open.pop() {
        Some(at) => {
            Err(Fault { at: Some(at), problem: format!("`{}` is never closed", chars[at]) })
        }
        None => Ok(chars.into_iter().collect()),
    }
}

fn token_length(rest: &[char]) -> Result<usize, &'static str> {
    let run = |within: fn(&char) -> bool| rest.iter().take_while(|it| within(it)).count();
    match rest {
        [quote @ ('\'' | '"'), second, third, ..] if second == quote && third == quote => {
            Err("use one quote at each end of a text")
        }
        [quote @ ('\'' | '"'), ..] => text_length(*quote, rest),
        ['r' | 'R' | 'b' | 'B', '\'' | '"', ..] => {
            Err("write text in plain quotes, with no prefix")
        }
        [first, ..] if is_word(first) => Ok(run(is_word)),
        ['=' | '<' | '>' | '&' | '|', ..] => Ok(run(|it| "=<>&|".contains(*it))),
        ['!', '=', ..] | ['/', '/', ..] => Ok(2),
        _ => Ok(1),
    }
}

fn text_length(quote: char, rest: &[char]) -> Result<usize, &'static str> {
    let mut length = 1;
    while let Some(&next) = rest.get(length) {
        length += if next == '\\' { 2 } else { 1 };
        if next == quote {
            return Ok(length);
        }
    }
    Err("this quote is never closed")
}

fn is_word(char: &char) -> bool {
    char.is_ascii_alphanumeric() || *char == '_'
}

fn advice(token: &str) -> Option<&'static str> {
    Some(match token {
        "=" | "===" => "write `==` to compare",
        "=>" => "write `>=`",
        "=<" => "write `<=`",
        "<>" => "write `!=`",
        "&" | "and" | "AND" => "write `&&` for \"and\"",
        "|" | "or" | "OR" => "write `||` for \"or\"",
        "not" | "NOT" => "write `!` for \"not\", as in !has(gpu) or !('a' in tags)",
        "True" | "False" | "TRUE" | "FALSE" => "write `true` and `false` in lower case",
        "\u{2018}" | "\u{2019}" | "\u{201c}" | "\u{201d}" | "`" => {
            "write text in straight quotes, as in os == 'linux'"
        }
        "{" | "}" => "filters have no maps; for a choice of values write os in ['linux', 'macos']",
        "//" => "filters have no comments",
        _ if token.starts_with(|it: char| !it.is_ascii()) => {
            "only text in straight quotes may have such a character"
        }
        _ => return None,
    })
}
