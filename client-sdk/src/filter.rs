//! Building the text of filters, and checking it.

use jinni_lookup::Filter;
use jinni_proto::{Value, check_attribute};

use crate::Error;

pub(crate) fn parse(text: &str) -> Result<Filter, Error> {
    Filter::parse(text).map_err(|cause| Error::Filter(cause.to_string()))
}

/// The filter that passes what each of two does. Either may be empty.
pub(crate) fn both(one: &str, other: &str) -> String {
    match (one.trim(), other.trim()) {
        (only, "") | ("", only) => only.to_owned(),
        // The line breaks end any comments.
        (one, other) => format!("({one}\n) && ({other}\n)"),
    }
}

/// The filter that passes exactly this attribute, whatever characters its value has.
pub(crate) fn equality(name: &str, value: &Value) -> Result<String, Error> {
    check_attribute(name, value).map_err(|cause| Error::Filter(cause.to_string()))?;
    let quote = |text: &String| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
    let literal = match value {
        Value::Text(text) => quote(text),
        Value::List(texts) => format!("[{}]", Vec::from_iter(texts.iter().map(quote)).join(", ")),
        Value::Number(number) => format!("{number:?}"),
        other => other.to_string(),
    };
    Ok(format!("{name} == {literal}"))
}
