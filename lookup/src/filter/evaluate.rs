//! Runs a vetted filter over attributes, within a budget.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use cel::{
    Context, Env, IdedExpr, RuntimeOptions,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelString},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};
use jinni_proto::{Attributes, Value};

/// How many turns all of a filter's loops may take together: one pass over the longest list.
const MAX_TURNS: u64 = 1024;
/// How many list entries one evaluation may read. Each mention of a list reads all of it.
const MAX_ENTRIES_READ: usize = 16_384;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_TURNS));
    Arc::new(environment)
});

/// What a variable in a vetted filter stands for.
///
/// The variable's name has a mark that no text can spell. Without it, a missing attribute named
/// `type` or `list` would be taken for CEL's type of that name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reference<'a> {
    Value(&'a str),
    Presence(&'a str),
}

impl<'a> Reference<'a> {
    pub fn spell(self) -> String {
        match self {
            Self::Value(name) => format!("${name}"),
            Self::Presence(name) => format!("?{name}"),
        }
    }

    pub fn read(variable: &'a str) -> Option<Self> {
        let value = variable.strip_prefix('$').map(Self::Value);
        value.or_else(|| variable.strip_prefix('?').map(Self::Presence))
    }
}

/// An error, such as a missing attribute or a spent budget, is no match.
pub(super) fn holds(condition: &IdedExpr, attributes: &Attributes) -> bool {
    let variables = Variables { attributes, entries_read: AtomicUsize::new(0) };
    let mut context = Context::with_env(ENVIRONMENT.clone());
    context.set_variable_resolver(&variables);
    matches!(context.resolve(condition), Ok(cel::Value::Bool(true)))
}

struct Variables<'a> {
    attributes: &'a Attributes,
    entries_read: AtomicUsize,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let name = match Reference::read(variable)? {
            Reference::Value(name) => name,
            Reference::Presence(name) => {
                return Some(CowVal::owned(CelBool::from(self.attributes.contains_key(name))));
            }
        };
        Some(match self.attributes.get(name)? {
            Value::Flag(flag) => CowVal::owned(CelBool::from(*flag)),
            Value::Integer(integer) => CowVal::owned(CelInt::from(*integer)),
            Value::Number(number) => CowVal::owned(CelDouble::from(*number)),
            Value::Text(text) => CowVal::owned(CelString::from(text.as_str())),
            Value::List(texts) => {
                if self.entries_read.fetch_add(texts.len(), Relaxed) > MAX_ENTRIES_READ {
                    return None;
                }
                let entry = |it: &'b String| Box::new(CelString::from(&it[..])) as Box<dyn Val>;
                CowVal::owned(CelList::from(texts.iter().map(entry).collect::<Vec<_>>()))
            }
        })
    }
}
