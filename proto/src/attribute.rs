//! Typed attributes: the facts that services publish and filters test.

use std::{collections::BTreeMap, fmt};

use crate::{
    limits,
    text::is_steering,
    v1::{self, attribute_value::Kind},
};

/// The attributes that Jinni itself reads.
pub mod names {
    /// What people call the node.
    pub const NAME: &str = "name";
    /// The host's main IP address.
    pub const ADDRESS: &str = "address";
    /// How many tasks the host runs at once.
    pub const SLOTS: &str = "slots";
    /// Logical CPUs.
    pub const CORES: &str = "cores";
    /// Memory, in GiB.
    pub const MEMORY: &str = "memory_gib";
    /// How many GPUs the host has.
    pub const GPUS: &str = "gpus";
    /// One core's measured speed; higher is faster.
    pub const SPEED: &str = "speed";
    /// The measured rate of the host's link, in Mbit/s.
    pub const BANDWIDTH: &str = "bandwidth_mbit";
    /// How many cores are busy.
    pub const LOAD: &str = "load";
    /// How much memory could be allocated now, in GiB.
    pub const FREE_MEMORY: &str = "free_memory_gib";
    /// `paused`, `draining` or `drained`; absent from a host that takes work.
    pub const HOST_STATE: &str = "host_state";
    /// How many hosts a broker reaches.
    pub const BROKER_HOSTS: &str = "broker_hosts";
    /// Whether a broker has clients.
    pub const BROKER_IN_USE: &str = "broker_in_use";
    /// How much room a broker has for detached jobs, in GiB.
    pub const JOB_ROOM: &str = "job_room_gib";
    /// Whether a broker's machine has a battery, and so may be carried away.
    pub const HAS_BATTERY: &str = "has_battery";
}

/// Attributes by name.
pub type Attributes = BTreeMap<String, Value>;

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// `true` or `false`.
    Flag(bool),
    /// A whole number.
    Integer(i64),
    /// A finite number.
    Number(f64),
    /// Text with no control characters.
    Text(String),
    /// A list of such texts.
    List(Vec<String>),
}

impl Value {
    /// Reads what a person typed: `8` and `1.5` are numbers, `true` is a flag, the rest is text.
    ///
    /// Text that a number would not spell the same way, such as `007` or `3.10`, stays text,
    /// and so does anything in quotes.
    #[doc(hidden)]
    pub fn infer(text: &str) -> Self {
        let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        if let Some(inner) = unquoted('\'').or_else(|| unquoted('"')) {
            return inner.into();
        }
        let same = |spelled: String| spelled == text;
        match (text.parse::<bool>(), text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(flag), ..) => Self::Flag(flag),
            (_, Ok(integer), _) if same(integer.to_string()) => Self::Integer(integer),
            (.., Ok(number)) if number.is_finite() && same(format!("{number:?}")) => number.into(),
            _ => text.into(),
        }
    }

    /// The value as a number, if it is one.
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    /// The value as text, if it is text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Reads the wire form. `None` if it is empty, or of a kind that this release does not know.
    #[doc(hidden)]
    pub fn from_wire(value: v1::AttributeValue) -> Option<Self> {
        Some(match value.kind? {
            Kind::Flag(flag) => Self::Flag(flag),
            Kind::Integer(integer) => Self::Integer(integer),
            Kind::Number(number) => Self::Number(number),
            Kind::Text(text) => Self::Text(text),
            Kind::List(list) => Self::List(list.items),
        })
    }

    /// The wire form.
    #[doc(hidden)]
    pub fn into_wire(self) -> v1::AttributeValue {
        let kind = match self {
            Self::Flag(flag) => Kind::Flag(flag),
            Self::Integer(integer) => Kind::Integer(integer),
            Self::Number(number) => Kind::Number(number),
            Self::Text(text) => Kind::Text(text),
            Self::List(items) => Kind::List(v1::TextList { items }),
        };
        v1::AttributeValue { kind: Some(kind) }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Flag, i32 => Integer, u32 => Integer, i64 => Integer, f64 => Number);
value_from!(&str => Text, String => Text, Vec<String> => List);

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(integer) => integer.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::List(items) => items.join(",").fmt(f),
        }
    }
}

/// Why an attribute cannot be published.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttributeError {
    /// A filter could not refer to it.
    #[error(
        "{0:?} cannot name an attribute: use up to {max} letters, digits and underscores, \
         with no digit first, and no word that filters reserve",
        max = limits::ATTRIBUTE_NAME_BYTES
    )]
    Name(String),
    /// The value is over [`limits::ATTRIBUTE_VALUE_BYTES`].
    #[error("the value of `{0}` is over the limit of {max} bytes", max = limits::ATTRIBUTE_VALUE_BYTES)]
    TooLong(String),
    /// The value could drive the terminal that shows it.
    #[error("the value of `{0}` has a control character")]
    ControlCharacter(String),
    /// The value is infinite or not a number.
    #[error("the value of `{0}` is not a finite number")]
    NotFinite(String),
}

/// Words that the filter language does not accept as a variable.
const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

/// Checks that an attribute is within the limits, and safe to show.
pub fn check_attribute(name: &str, value: &Value) -> Result<(), AttributeError> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && name.starts_with(|first: char| !first.is_ascii_digit());
    if !is_word || name.len() > limits::ATTRIBUTE_NAME_BYTES || RESERVED.contains(&name) {
        return Err(AttributeError::Name(name.chars().take(80).collect()));
    }
    let texts = match value {
        Value::Number(number) if !number.is_finite() => {
            return Err(AttributeError::NotFinite(name.into()));
        }
        Value::Text(text) => std::slice::from_ref(text),
        Value::List(items) => items.as_slice(),
        _ => &[],
    };
    if texts.iter().map(|text| text.len().max(1)).sum::<usize>() > limits::ATTRIBUTE_VALUE_BYTES {
        return Err(AttributeError::TooLong(name.into()));
    }
    // Nearly all text is plain ASCII, and a test with no early exit is vectorised.
    let is_plain =
        |text: &str| text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if texts.iter().any(|text| !is_plain(text) && text.contains(is_steering)) {
        return Err(AttributeError::ControlCharacter(name.into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_text_becomes_a_number_only_when_nothing_is_lost() {
        assert_eq!(Value::infer("8"), Value::Integer(8));
        assert_eq!(Value::infer("-1.5"), Value::Number(-1.5));
        assert_eq!(Value::infer("2.0"), Value::Number(2.0));
        assert_eq!(Value::infer("true"), Value::Flag(true));
        assert_eq!(Value::infer("'8'"), "8".into());
        for text in ["007", "3.10", "nan", "inf", "1e5", "linux", "", "'", "99999999999999999999"] {
            assert_eq!(Value::infer(text), text.into());
        }
    }

    #[test]
    fn attributes_that_filters_or_terminals_cannot_take_are_refused() {
        assert_eq!(check_attribute("room_2", &"Büro".into()), Ok(()));
        for name in ["", "2nd", "my-room", "in", &"n".repeat(65)] {
            assert!(matches!(check_attribute(name, &1.into()), Err(AttributeError::Name(_))));
        }
        let refusal = |value: Value| check_attribute("a", &value).unwrap_err();
        for text in ["\x1b[2J", "\u{9b}2J", "a\u{202e}b", "a\u{2028}b"] {
            assert_eq!(refusal(text.into()), AttributeError::ControlCharacter("a".into()));
        }
        assert_eq!(refusal("x".repeat(1025).into()), AttributeError::TooLong("a".into()));
        assert_eq!(refusal(f64::NAN.into()), AttributeError::NotFinite("a".into()));
    }
}
