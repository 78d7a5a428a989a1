//! What cannot be carried, and bytes that are not a value, get an error.

use std::{collections::BTreeMap, thread};

use jinni_codec::{ErrorKind, MAX_DEPTH, decode, encode_into};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, ErrorKind> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes).map_err(|error| error.kind().clone())?;
    Ok(bytes)
}

fn refusal<T: DeserializeOwned>(bytes: &[u8]) -> Option<ErrorKind> {
    decode::<T>(bytes).err().map(|error| error.kind().clone())
}

#[derive(Serialize, Deserialize)]
enum Tree {
    Leaf,
    Newtype(Box<Tree>),
    Tuple(char, Box<Tree>),
    Struct { flags: Vec<bool>, next: Option<Box<Tree>> },
    Map(BTreeMap<i16, Tree>),
    Buffered(Buffered),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Buffered {
    Bytes(bytes::Bytes),
    Tree { tree: Box<Tree> },
}

const WRAPPERS: [fn(Tree) -> Tree; 5] = [
    |tree| Tree::Newtype(tree.into()),
    |tree| Tree::Tuple('x', tree.into()),
    |tree| Tree::Struct { flags: vec![true, false], next: Some(tree.into()) },
    |tree| Tree::Map([(1, tree)].into()),
    |tree| Tree::Buffered(Buffered::Tree { tree: tree.into() }),
];

fn on_a_small_stack(test: fn()) {
    thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn whatever_is_shallow_enough_to_encode_decodes() {
    on_a_small_stack(|| {
        for (wrap, levels) in WRAPPERS.into_iter().zip([1, 2, 3, 2, 2]) {
            let deepest = (0..MAX_DEPTH / levels).fold(Tree::Leaf, |tree, _| wrap(tree));
            let bytes = encode(&deepest).unwrap();
            assert_eq!(encode(&decode::<Tree>(&bytes).unwrap()).as_ref(), Ok(&bytes));
            assert_ne!(refusal::<Value>(&bytes), Some(ErrorKind::TooDeep));
            assert_eq!(encode(&wrap(deepest)), Err(ErrorKind::TooDeep));
        }
    });
}

#[test]
fn endless_nesting_does_not_overflow_the_stack() {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Chain(#[allow(dead_code)] Option<Box<Chain>>);

    on_a_small_stack(|| {
        for level in [&b"\x12"[..], b"\x15\x01", b"\x17\x01\x80"] {
            let bytes = level.repeat(100_000);
            assert_eq!(refusal::<Value>(&bytes), Some(ErrorKind::TooDeep));
            assert_eq!(refusal::<Buffered>(&bytes), Some(ErrorKind::TooDeep));
            assert_eq!(refusal::<IgnoredAny>(&bytes), Some(ErrorKind::TooDeep));
            assert_eq!(refusal::<Chain>(&bytes), Some(ErrorKind::TooDeep));
        }
    });
}

#[test]
fn nested_sequences_cannot_claim_the_same_bytes() {
    let mut bytes = b"\x15\xff\x7f".repeat(2 * MAX_DEPTH);
    bytes.resize(20_000, 0x10);
    assert_eq!(refusal::<Value>(&bytes), Some(ErrorKind::Truncated));
}

#[test]
fn corrupt_bytes_are_named() {
    let cases: [(&[u8], _); 6] = [
        (b"\x7f", "tag"),
        (b"\x0c\x02", "bool"),
        (b"\x0d\x00\xd8\0\0", "char"),
        (b"\x81\xff", "string"),
        (b"\x16\x01\x10", "packed sequence"),
        (b"\x15\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02", "count"),
    ];
    for (bytes, part) in cases {
        assert_eq!(refusal::<Value>(bytes), Some(ErrorKind::Corrupt(part)));
    }
}

#[test]
fn data_is_not_cut_to_fit_another_type() {
    assert_eq!(refusal::<(u8, u8)>(&encode(&[1_u8, 2, 3]).unwrap()), Some(ErrorKind::Unread));
    assert_eq!(refusal::<()>(b"\x10\x10"), Some(ErrorKind::Unread));
    assert!(matches!(refusal::<u8>(&encode(&256).unwrap()), Some(ErrorKind::Refused(_))));
}

#[test]
fn a_wide_integer_that_serde_cannot_buffer_is_refused() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Number {
        Narrow(u64),
        Wide(u128),
    }
    let bytes = encode(&Number::Wide(1)).unwrap();
    assert!(matches!(refusal::<Number>(&bytes), Some(ErrorKind::Refused(_))));
}

#[test]
fn a_failure_leaves_the_buffer_as_it_was() {
    let unreadable = std::cell::RefCell::new(0);
    let _borrowed = unreadable.borrow_mut();
    let mut out = b"kept".to_vec();
    assert!(encode_into(&(1, 2, "three", &unreadable), &mut out).is_err());
    encode_into(&(), &mut out).unwrap();
    assert_eq!(out, b"kept\x10");
}

fn trees() -> impl Strategy<Value = Vec<u8>> {
    vec(0..WRAPPERS.len(), 0..6).prop_map(|picks| {
        encode(&picks.into_iter().fold(Tree::Leaf, |tree, pick| WRAPPERS[pick](tree))).unwrap()
    })
}

/// Mostly tags and small counts, which get further into the decoder than uniform bytes.
fn likely_bytes() -> impl Strategy<Value = u8> {
    prop_oneof![0..4_u8, 0..0x18_u8, 0x15..0x18_u8, 0x80..0x83_u8, any::<u8>()]
}

/// Decoding must return, and all types must agree on whether the bytes are well formed.
fn check_any_input(bytes: &[u8]) {
    let accepted = [
        refusal::<Value>(bytes),
        refusal::<Tree>(bytes),
        refusal::<Buffered>(bytes),
        refusal::<Vec<Option<f32>>>(bytes),
        refusal::<BTreeMap<String, bytes::Bytes>>(bytes),
    ];
    if accepted.contains(&None) {
        assert_eq!(refusal::<IgnoredAny>(bytes), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_bytes_are_safe(bytes in vec(likely_bytes(), 0..24)) {
        check_any_input(&bytes);
    }

    #[test]
    fn damaged_values_are_safe(mut bytes in trees(), at: Index, byte in likely_bytes()) {
        *at.get_mut(&mut bytes) = byte;
        check_any_input(&bytes);
    }

    #[test]
    fn a_value_cut_short_is_refused(bytes in trees(), at: Index) {
        assert_eq!(refusal::<Tree>(&bytes[..at.index(bytes.len())]), Some(ErrorKind::Truncated));
    }
}
