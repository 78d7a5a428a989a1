//! Says in a few words why attributes do not pass a filter.

use cel::{
    IdedExpr,
    common::ast::{Expr, operators as op},
};
use jinni_proto::{Attributes, Value};

use super::evaluate::{Reference, holds};
use crate::item::excerpt;

const MAX_FACTS: usize = 3;

/// States the attributes behind the first of the filter's conditions that fails.
pub(super) fn mismatch(filter: &IdedExpr, attributes: &Attributes) -> String {
    let mut facts = Vec::new();
    gather(culprit(filter, attributes), false, attributes, &mut facts);
    if facts.is_empty() { "the filter is never true".into() } else { facts.join(", and ") }
}

fn culprit<'a>(failed: &'a IdedExpr, attributes: &Attributes) -> &'a IdedExpr {
    match &failed.expr {
        Expr::Call(call) if call.func_name == op::LOGICAL_AND => {
            let part = call.args.iter().find(|part| !holds(part, attributes));
            part.map_or(failed, |part| culprit(part, attributes))
        }
        _ => failed,
    }
}

/// `may_be_text` is set where people mean a text, and so where they forget its quotes.
fn gather(term: &IdedExpr, may_be_text: bool, attributes: &Attributes, facts: &mut Vec<String>) {
    let mut visit = |term, may_be_text| gather(term, may_be_text, attributes, facts);
    match &term.expr {
        Expr::Ident(variable) => {
            let fact = Reference::read(variable).map(|it| fact(it, may_be_text, attributes));
            let is_news = |fact: &String| facts.len() < MAX_FACTS && !facts.contains(fact);
            facts.extend(fact.filter(is_news));
        }
        Expr::Call(call) => match (call.func_name.as_str(), &call.target, &call.args[..]) {
            (op::EQUALS | op::NOT_EQUALS, _, [left, right])
                if lacks_quotes(left, right, attributes) =>
            {
                visit(right, true);
            }
            (op::IN, _, [entry, list]) if lacks_quotes(list, entry, attributes) => {
                visit(entry, true);
            }
            (_, target, operands) => {
                target.iter().for_each(|target| visit(target, false));
                operands.iter().for_each(|operand| visit(operand, target.is_some()));
            }
        },
        Expr::List(list) => list.elements.iter().for_each(|entry| visit(entry, true)),
        Expr::Comprehension(each) => {
            visit(&each.iter_range, false);
            visit(&each.loop_step, false);
        }
        _ => {}
    }
}

/// Whether `subject` is a text or list attribute, and `word` the name of no attribute.
fn lacks_quotes(subject: &IdedExpr, word: &IdedExpr, attributes: &Attributes) -> bool {
    let value = |term: &IdedExpr| match &term.expr {
        Expr::Ident(variable) => match Reference::read(variable)? {
            Reference::Value(name) => Some(attributes.get(name)),
            Reference::Presence(_) => None,
        },
        _ => None,
    };
    matches!(
        (value(subject), value(word)),
        (Some(Some(Value::Text(_) | Value::List(_))), Some(None))
    )
}

fn fact(reference: Reference<'_>, may_be_text: bool, attributes: &Attributes) -> String {
    let (Reference::Value(name) | Reference::Presence(name)) = reference;
    match (attributes.get(name), excerpt(name)) {
        (None, name) if may_be_text => {
            format!("it has no attribute `{name}` (quote text: '{name}')")
        }
        (None, name) => format!("it has no attribute `{name}`"),
        (Some(Value::Text(text)), name) => format!("{name} is '{}'", excerpt(text)),
        (Some(Value::List(texts)), name) => format!("{name} is [{}]", excerpt(&texts.join(", "))),
        (Some(value), name) => format!("{name} is {value}"),
    }
}
