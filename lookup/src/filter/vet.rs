//! Admits the parsed filters that can be true or false and are cheap to evaluate, and marks the
//! attributes in them.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue, operators as op},
};

use super::{EXAMPLE, evaluate::Reference, scan::HAS, too_deep};

/// The evaluator takes tens of kilobytes of stack for each level in a debug build.
const MAX_DEPTH: usize = 20;
/// Loops multiply a filter's cost by the length of a list, so all of them together are small.
const MAX_TERMS_IN_LOOPS: usize = 64;
const FUNCTIONS: &str = "has, size, int, double, string, startsWith, endsWith, contains, exists, \
    all, exists_one and filter";

/// The id of the node at fault, and what is wrong with it.
type Refusal = (u64, String);

/// What is known about a term's value before any attribute is.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    MayBeFlag,
    NeverFlag,
}

pub(super) fn vet(filter: &mut IdedExpr) -> Result<(), Refusal> {
    Vetter::default().condition(filter, 0)
}

#[derive(Default)]
struct Vetter {
    /// The variables of the loop that is being read, if one is.
    bound: Option<[String; 2]>,
    terms_in_loops: usize,
}

impl Vetter {
    fn condition(&mut self, term: &mut IdedExpr, depth: usize) -> Result<(), Refusal> {
        match self.term(term, depth)? {
            Kind::MayBeFlag => Ok(()),
            Kind::NeverFlag => Err((term.id, format!("this is not true or false; {EXAMPLE}"))),
        }
    }

    fn term(&mut self, term: &mut IdedExpr, depth: usize) -> Result<Kind, Refusal> {
        let id = term.id;
        let refuse = |problem: &str| Err((id, problem.to_owned()));
        self.terms_in_loops += usize::from(self.bound.is_some());
        if self.terms_in_loops > MAX_TERMS_IN_LOOPS {
            return refuse("the conditions inside its loops are too long; shorten them");
        }
        if depth > MAX_DEPTH {
            return refuse(&too_deep());
        }
        match &mut term.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Ok(Kind::MayBeFlag),
            Expr::Literal(_) => Ok(Kind::NeverFlag),
            Expr::Ident(name) => {
                if !self.bound.iter().flatten().any(|bound| bound == name) {
                    *name = Reference::Value(name).spell();
                }
                Ok(Kind::MayBeFlag)
            }
            Expr::List(list) => {
                self.terms(&mut list.elements, depth + 1)?;
                Ok(Kind::NeverFlag)
            }
            Expr::Call(call) if call.func_name == HAS && call.target.is_none() => {
                let [IdedExpr { expr: Expr::Ident(name), .. }] = &call.args[..] else {
                    return refuse("`has` takes the name of one attribute, as in has(gpu)");
                };
                term.expr = Expr::Ident(Reference::Presence(name).spell());
                Ok(Kind::MayBeFlag)
            }
            Expr::Call(call) => self.call(id, call, depth + 1),
            Expr::Comprehension(each) => self.each(id, each, depth + 1),
            _ => refuse("attributes have no fields; if this is text, put it in quotes"),
        }
    }

    fn terms(&mut self, terms: &mut [IdedExpr], depth: usize) -> Result<(), Refusal> {
        terms.iter_mut().try_for_each(|term| self.term(term, depth).map(drop))
    }

    fn call(&mut self, id: u64, call: &mut CallExpr, depth: usize) -> Result<Kind, Refusal> {
        let is_method = call.target.is_some();
        let kind = match (call.func_name.as_str(), is_method, &mut call.args[..]) {
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, _, operands) => {
                operands.iter_mut().try_for_each(|it| self.condition(it, depth))?;
                return Ok(Kind::MayBeFlag);
            }
            (op::CONDITIONAL, _, [test, yes, no]) => {
                self.condition(test, depth)?;
                let (yes, no) = (self.term(yes, depth)?, self.term(no, depth)?);
                return Ok(if yes == no { yes } else { Kind::NeverFlag });
            }
            (name, _, [left, _]) if is_ordering(name) && is_call(left, is_ordering) => {
                return Err((id, "comparisons do not chain; write 2 < cores && cores < 8".into()));
            }
            (name, ..) if is_ordering(name) => Kind::MayBeFlag,
            (op::EQUALS | op::NOT_EQUALS | op::IN | op::INDEX | op::NOT_STRICTLY_FALSE, ..)
            | ("startsWith" | "endsWith" | "contains", true, [_]) => Kind::MayBeFlag,
            (op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO | op::NEGATE, ..)
            | ("size" | "int" | "double" | "string", false, [_])
            | ("size", true, []) => Kind::NeverFlag,
            (name, ..) => return Err((id, misuse(name))),
        };
        self.terms(call.target.as_deref_mut().map_or(&mut [], std::slice::from_mut), depth)?;
        self.terms(&mut call.args, depth)?;
        Ok(kind)
    }

    /// Loops within loops, or over the results of loops, could take exponential time or memory.
    fn each(
        &mut self,
        id: u64,
        each: &mut ComprehensionExpr,
        depth: usize,
    ) -> Result<Kind, Refusal> {
        let is_plain = match &each.iter_range.expr {
            Expr::List(list) => list.elements.iter().all(|it| matches!(it.expr, Expr::Literal(_))),
            range => matches!(range, Expr::Ident(_)),
        };
        if !is_plain || self.bound.is_some() {
            let rule = "a loop runs over an attribute or a list of constants, and holds no loop";
            return Err((id, rule.into()));
        }
        self.term(&mut each.iter_range, depth)?;
        let builds_a_list = matches!(each.accu_init.expr, Expr::List(_));
        self.bound = Some([each.iter_var.clone(), each.accu_var.clone()]);
        self.term(&mut each.loop_step, depth)?;
        self.bound = None;
        Ok(if builds_a_list { Kind::NeverFlag } else { Kind::MayBeFlag })
    }
}

fn is_ordering(name: &str) -> bool {
    matches!(name, op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS)
}

fn is_call(term: &IdedExpr, is_wanted: fn(&str) -> bool) -> bool {
    matches!(&term.expr, Expr::Call(call) if is_wanted(&call.func_name))
}

fn misuse(function: &str) -> String {
    match function {
        "startsWith" | "endsWith" | "contains" => format!("write it as name.{function}('text')"),
        "size" | "int" | "double" | "string" => format!("write it as {function}(attribute)"),
        "exists" | "all" | "exists_one" | "filter" => {
            format!("write it as tags.{function}(tag, tag == 'text')")
        }
        HAS => "write it as has(gpu)".into(),
        _ => format!("there is no function `{function}`; there are {FUNCTIONS}"),
    }
}
