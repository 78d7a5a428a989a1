//! The serde format of Jinni's task arguments and results.
//!
//! Ordinary serde types arrive intact, and what cannot be carried is refused with an error. The
//! format describes itself, so untagged and tagged enums, `flatten`, `skip_serializing_if` and
//! JSON values work. It keeps what JSON and MessagePack lose: `Some(None)`, the width of each
//! number, every bit of a float, and map keys of any type. Sequences of numbers cost their raw size.
//!
//! ```
//! let samples = vec![0.5_f32; 1000];
//! let mut bytes = Vec::new();
//! jinni_codec::encode_into(&samples, &mut bytes)?;
//! assert_eq!(bytes.len(), 4 + 4000);
//! assert_eq!(jinni_codec::decode::<Vec<f32>>(&bytes)?, samples);
//! # Ok::<(), jinni_codec::Error>(())
//! ```
//!
//! # Format
//!
//! A value is a tag byte and what the tag calls for. A *count* is an unsigned LEB128 number.
//!
//! | Tag | Value | Followed by |
//! |---|---|---|
//! | `00` to `04` | `u8`, `u16`, `u32`, `u64`, `u128` | its bytes, little-endian |
//! | `05` to `09` | `i8`, `i16`, `i32`, `i64`, `i128` | its bytes, little-endian |
//! | `0a`, `0b` | `f32`, `f64` | its bits, little-endian |
//! | `0c` | `bool` | 0 or 1 |
//! | `0d` | `char` | its code point, as 4 bytes |
//! | `10` | `()`, unit struct | nothing |
//! | `11` | `None` | nothing |
//! | `12` | `Some` | a value |
//! | `13` | byte string | a count, and that many bytes |
//! | `14` | string | a count, and that many bytes of UTF-8 |
//! | `15` | sequence, tuple | a count, and that many values |
//! | `16` | the same, packed | a count, one tag up to `0d`, and that many values without their tags |
//! | `17` | map, struct | a count, and that many pairs of values |
//! | `80` to `ff` | short string | `tag - 0x80` bytes of UTF-8 |
//!
//! A struct's keys are the names of its fields. A newtype struct is its content. A unit variant is
//! its name, and any other variant is a map from its name to its content. These are JSON's shapes,
//! which serde's derived code expects when it buffers a value for `flatten` or a tagged or untagged
//! enum. That buffer always claims to be human-readable, so this format does too: otherwise an
//! `IpAddr` in it would be written in one form and read in the other.
//!
//! # Limits
//!
//! - A value nests at most [`MAX_DEPTH`] levels. A deeper one is refused when it is encoded.
//! - Decoding checks every count against the input, so what it reserves is in proportion to the
//!   input's size, whatever the bytes say.
//! - serde's buffer has no room for `i128` and `u128`. Under `flatten`, or in an untagged or
//!   internally tagged enum, they are refused when they are decoded.
//! - What a type's own serde code discards, no format can keep. A `skip` field comes back as its
//!   default, and an untagged enum as the first variant that accepts the data.

mod decode;
mod encode;
mod error;
mod format;
mod numbers;
mod reader;
mod room;
mod writer;

pub use decode::decode;
pub use encode::{encode_into, is_ours};
pub use error::{Error, ErrorKind};
pub use format::MAX_DEPTH;
pub use room::make_room;
