//! Ordinary serde types arrive intact.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::CString,
    fmt::Debug,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use bytes::Bytes;
use jinni_codec::{decode, encode_into};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, ser::SerializeSeq,
};
use serde_json::{Value, json};

fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes).unwrap();
    bytes
}

/// Checks `value` on its own, and in each place where serde buffers it first.
#[track_caller]
fn survives_everywhere<T: Serialize + DeserializeOwned + PartialEq + Debug + Clone>(value: T) {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(untagged)]
    enum Untagged<T> {
        Other { other: u8 },
        This { value: T },
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "type")]
    enum Internal<T> {
        Empty,
        This { value: T },
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "type", content = "content")]
    enum Adjacent<T> {
        Empty,
        This(T),
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Flattened<T> {
        id: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, T>,
    }
    survives(Untagged::This { value: value.clone() });
    survives([Internal::Empty, Internal::This { value: value.clone() }]);
    survives([Adjacent::Empty, Adjacent::This(value.clone())]);
    survives(Untagged::This { value: Adjacent::This(value.clone()) });
    survives(Flattened { id: 1, rest: [("value".into(), value.clone())].into() });
    survives(value);
}

#[track_caller]
fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(decode(&encode(&value)), Ok(value));
}

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord, Debug, Clone)]
struct Id(u32);

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord, Debug, Clone)]
enum Shape {
    Unit,
    Newtype(Option<()>),
    Tuple(u16, u16, char),
    Struct { id: Id, text: String },
    EmptyTuple(),
    EmptyStruct {},
}

fn shapes() -> impl Strategy<Value = Shape> {
    prop_oneof![
        Just(Shape::Unit),
        Just(Shape::EmptyTuple()),
        Just(Shape::EmptyStruct {}),
        any::<Option<()>>().prop_map(Shape::Newtype),
        any::<(u16, u16, char)>().prop_map(|(a, b, c)| Shape::Tuple(a, b, c)),
        (any::<u32>(), ".{0,90}").prop_map(|(id, text)| Shape::Struct { id: Id(id), text }),
    ]
}

fn json_values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(Value::from),
            vec(("[a-c]{0,2}", inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn enums_survive_as_keys_and_values(pairs in vec((shapes(), shapes()), 0..4)) {
        survives_everywhere(BTreeMap::from_iter(pairs));
    }

    #[test]
    fn json_survives(value in json_values()) {
        survives_everywhere(Some(value));
    }

    #[test]
    fn integers_survive(
        narrow: (u8, u16, u32, u64, i8, i16, i32, i64, bool, char),
        wide: (u128, i128, Vec<i128>),
    ) {
        survives_everywhere(narrow);
        survives(wide);
    }

    #[test]
    fn a_packed_run_can_be_broken_at_any_point(run: Vec<u64>, odd in json_values(), rest: Vec<u64>) {
        let numbers = |list: Vec<u64>| list.into_iter().map(Value::from);
        survives(Vec::from_iter(numbers(run).chain([odd]).chain(numbers(rest))));
    }
}

#[test]
fn nested_options_stay_distinct() {
    survives_everywhere([None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
}

#[test]
fn floats_keep_every_bit() {
    let singles = [0x8000_0000, 0x7f80_0001, 0xffc1_2345, 1];
    let doubles = [1 << 63, 0x7ff0_0000_0000_0001, 0xfff8_0000_dead_beef, 1];
    let bytes = encode(&(singles.map(f32::from_bits), doubles.map(f64::from_bits)));
    let back: ([f32; 4], [f64; 4]) = decode(&bytes).unwrap();
    assert_eq!((back.0.map(f32::to_bits), back.1.map(f64::to_bits)), (singles, doubles));
}

#[test]
fn library_types_survive() {
    survives_everywhere(["10.0.0.1", "fe80::1"].map(|ip| ip.parse::<IpAddr>().unwrap()));
    survives_everywhere("[fe80::1%3]:4160".parse::<SocketAddr>().unwrap());
    survives_everywhere((PathBuf::from("/tmp/ü"), Duration::new(3, 7), 1..5, c"abc".to_owned()));
    survives_everywhere((Bytes::from_static(b"\xff\0"), vec![0xff_u8, 0], CString::default()));
    survives_everywhere([Ok(1), Err("no".to_owned())]);
    survives_everywhere(BTreeMap::from([((1, 'a'), Id(2))]));
    survives_everywhere([126, 127, 128, 255, 256, 16_384].map(|len| "x".repeat(len)));
}

#[test]
fn skipped_fields_do_not_shift_the_others() {
    #[derive(Serialize, Deserialize, PartialEq, Debug, Clone)]
    struct Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none", alias = "one")]
        first: Option<u8>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        other: Vec<u8>,
        #[serde(skip_deserializing)]
        ignored: [Option<u128>; 0],
        last: Option<u8>,
    }
    survives_everywhere(Sparse { first: None, other: vec![], ignored: [], last: Some(3) });
    survives_everywhere(Sparse { first: None, other: vec![2], ignored: [], last: None });
}

#[test]
fn option_adapters_written_for_json_work() {
    fn bare<S: Serializer>(value: &Option<u8>, serializer: S) -> Result<S::Ok, S::Error> {
        match value {
            Some(value) => serializer.serialize_u8(*value),
            None => serializer.serialize_none(),
        }
    }
    fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
        u8::deserialize(deserializer).map(Some)
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Adapted {
        #[serde(serialize_with = "bare")]
        written: Option<u8>,
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        read: Option<u8>,
    }
    survives(Adapted { written: Some(1), read: Some(2) });
    survives(Adapted { written: None, read: None });
}

#[test]
fn a_sequence_is_serialized_once_whatever_length_it_declares() {
    struct Drain(Option<usize>, RefCell<Vec<u16>>);
    impl Serialize for Drain {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut seq = serializer.serialize_seq(self.0)?;
            self.1.take().iter().try_for_each(|item| seq.serialize_element(item))?;
            seq.end()
        }
    }
    let items = Vec::from_iter(0..300);
    for declared in [None, Some(1), Some(usize::MAX)] {
        let bytes = encode(&[Drain(declared, items.clone().into())]);
        assert_eq!(bytes, encode(&[&items]));
    }
}

#[test]
fn sequences_of_one_primitive_cost_their_raw_size() {
    assert_eq!(encode(&vec![200_u8; 1000]).len(), 4 + 1000);
    assert_eq!(encode(&vec![1.5_f64; 1000]).len(), 4 + 8000);
    assert_eq!(encode(&vec![Id(7); 1000]).len(), 4 + 4000);
    assert_eq!(encode(&[0_u64; 32]).len(), 3 + 256);
}

#[test]
fn strings_and_bytes_can_be_borrowed() {
    let value: (&str, &[u8], &[u8]) = ("text", b"\xffbytes", b"");
    assert_eq!(decode(&encode(&value)), Ok(value));
}

#[test]
fn the_layout_is_the_documented_one() {
    assert_eq!(
        encode(&Shape::Tuple(1, 2, 'a')),
        b"\x17\x01\x85Tuple\x15\x03\x01\x01\0\x01\x02\0\x0da\0\0\0"
    );
    assert_eq!(encode(&Some(json!([true, false]))), b"\x12\x16\x02\x0c\x01\x00");
}

#[test]
fn long_vectors_of_numbers_have_the_bytes_that_their_elements_would() {
    fn check<N>(number: fn(u8) -> N)
    where
        N: Serialize + DeserializeOwned + PartialEq + Debug + Clone,
    {
        for count in [31, 32, 200] {
            let vector: Vec<N> = (0..count).map(number).collect();
            let one_by_one: std::collections::LinkedList<N> = vector.iter().cloned().collect();
            let bytes = encode(&vector);
            assert_eq!(bytes, encode(&one_by_one));
            assert_eq!(decode::<std::collections::LinkedList<N>>(&bytes).unwrap(), one_by_one);
            assert!(decode::<Vec<N>>(&bytes[..bytes.len() - 1]).is_err());
            survives_everywhere((vector.clone(), 7, vector.into_boxed_slice()));
        }
    }
    check(|it| it);
    check(|it| it as i8);
    check(|it| u16::from(it) * 257);
    check(|it| i16::from(it) * -100);
    check(|it| u32::from(it) << 20);
    check(|it| -i32::from(it) << 20);
    check(|it| u64::from(it) << 50);
    check(|it| -i64::from(it) << 50);
    check(|it| f32::from(it) / 3.0);
    check(|it| f64::from(it) / 3.0);
    check(|it| it % 3 == 0);
    assert_eq!(decode::<Vec<u64>>(&encode(&vec![9_u8; 40])).unwrap(), [9; 40]);
}
