//! Conditions on attributes, in a subset of the Common Expression Language whose cost is bounded.

mod evaluate;
mod explain;
mod scan;
#[cfg(test)]
mod tests;
mod vet;

use std::{fmt, str::FromStr, sync::Arc, thread};

use cel::{IdedExpr, parser::Parser};
use jinni_proto::{Attributes, limits::FILTER_BYTES};

use crate::item::excerpt;

const MAX_NESTING: u16 = 12;
/// In a debug build the parser takes about 200 KiB for each level of nesting, which the caller's
/// stack may not have. Pages that are not used cost nothing.
const PARSER_STACK_BYTES: usize = 16 << 20;

/// A condition on attributes, such as `cores >= 8 && os == 'linux'`. It is cheap to clone.
///
/// The default, like a blank text, matches everything.
#[derive(Clone, Default)]
pub struct Filter(Option<Arc<Compiled>>);

struct Compiled {
    source: String,
    condition: IdedExpr,
}

/// Why some text is not a filter: what is wrong, where, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad filter `{filter}`{}: {problem}", column.map(|it| format!(", column {it}")).unwrap_or_default())]
pub struct FilterError {
    filter: String,
    column: Option<usize>,
    problem: String,
}

/// What is wrong, and at which character, counting from 0.
struct Fault {
    at: Option<usize>,
    problem: String,
}

impl Filter {
    /// Compiles `text`.
    pub fn parse(text: &str) -> Result<Filter, FilterError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        match compile_on_own_stack(text) {
            Ok(condition) => Ok(Self(Some(Arc::new(Compiled { source: text.into(), condition })))),
            Err(Fault { at, problem }) => Err(FilterError {
                filter: excerpt(text).replace(char::is_control, " "),
                column: at.map(|at| at + 1),
                problem: problem.replace(char::is_control, " "),
            }),
        }
    }

    /// Whether this is the filter that matches everything.
    pub fn is_blank(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the condition holds. One that needs a missing attribute does not.
    pub fn matches(&self, attributes: &Attributes) -> bool {
        self.0.as_ref().is_none_or(|it| evaluate::holds(&it.condition, attributes))
    }

    /// `None` if the condition holds. Otherwise why not, in a few words: "cores is 2".
    pub fn mismatch(&self, attributes: &Attributes) -> Option<String> {
        let compiled = self.0.as_ref().filter(|_| !self.matches(attributes))?;
        Some(explain::mismatch(&compiled.condition, attributes))
    }
}

fn compile_on_own_stack(text: &str) -> Result<IdedExpr, Fault> {
    let fault =
        |cause: &dyn fmt::Display| Fault { at: None, problem: format!("cannot parse it: {cause}") };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parser = parser.spawn_scoped(scope, || compile(text)).map_err(|it| fault(&it))?;
        parser.join().map_err(|_| fault(&"the parser failed"))?
    })
}

fn compile(text: &str) -> Result<IdedExpr, Fault> {
    if text.len() > FILTER_BYTES {
        let problem = format!("it has {} bytes, and the limit is {FILTER_BYTES}", text.len());
        return Err(Fault { at: None, problem });
    }
    let prepared = scan::prepare(text)?;
    let parser = Parser::new().max_recursion_depth(MAX_NESTING).error_recovery_limit(1);
    let (mut condition, places) = parser.parse_with_source_info(&prepared).map_err(|errors| {
        let first = errors.errors.first();
        syntax_fault(text, first.map_or((0, 0), |it| it.pos), first.map_or("", |it| &it.msg))
    })?;
    vet::vet(&mut condition).map_err(|(node, problem)| Fault {
        at: places
            .offset_for(node)
            .and_then(|(start, _)| text.get(..start as usize))
            .map(|before| before.chars().count()),
        problem,
    })?;
    Ok(condition)
}

/// The parser's own messages list every token of the grammar, which helps nobody.
fn syntax_fault(text: &str, (line, column): (isize, isize), message: &str) -> Fault {
    if message.to_lowercase().contains("recursion") {
        return Fault { at: None, problem: too_deep() };
    }
    let earlier_lines = text.split('\n').take((line - 1).max(0) as usize);
    let at = earlier_lines.map(|it| it.chars().count() + 1).sum::<usize>();
    let at = at + (column - 1).max(0) as usize;
    let rest: String = text.chars().skip(at).collect();
    let problem = match rest.split_whitespace().next() {
        _ if !message.starts_with("Syntax error") => excerpt(message),
        Some(word) => format!("`{}` does not belong here; {EXAMPLE}", excerpt(word)),
        None => format!("it ends too soon; {EXAMPLE}"),
    };
    Fault { at: Some(at), problem }
}

const EXAMPLE: &str = "a filter looks like cores >= 8 && os == 'linux'";

fn too_deep() -> String {
    "it nests too deeply; write it flatter, with && and ||".into()
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        Self::parse(text)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_ref().map_or("", |it| &it.source))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({:?})", self.to_string())
    }
}
