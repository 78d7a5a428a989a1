use jinni_proto::Value;
use proptest::prelude::*;

use super::*;
use crate::samples::seeded;

fn host() -> Attributes {
    let list = |texts: &[&str]| Value::List(texts.iter().map(|it| it.to_string()).collect());
    let attributes = [
        ("name", "lab-3".into()),
        ("os", "linux".into()),
        ("cores", 2.into()),
        ("memory_gib", 15.5.into()),
        ("fast", true.into()),
        ("cpu_features", list(&["sse2", "avx2"])),
        ("long", list(&["x"; 1024])),
    ];
    attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn holds(text: &str) -> bool {
    Filter::parse(text).unwrap().matches(&host())
}

#[test]
fn conditions_compare_numbers_texts_and_lists() {
    for text in [
        "",
        " \n",
        "cores >= 2 && os == 'linux'",
        "cores > 1.5 && memory_gib > 15 && cores == 2.0",
        "memory_gib / double(cores) > 7",
        "fast",
        "'avx2' in cpu_features && !('neon' in cpu_features)",
        "os in ['linux', \"macos\"]",
        "name.startsWith('lab') && name.endsWith('3') && name.contains('-')",
        "size(cpu_features) == 2 && cpu_features[0].size() == 4",
        "cpu_features.exists(f, f.startsWith('avx') && cores == 2)",
        "size(cpu_features.filter(f, f != 'sse2')) == 1",
        "long.all(x, x == 'x')",
        "fast ? cores == 2 : false",
        "name != 'a = b and \\'has(x)\\' \u{2019}'",
    ] {
        assert!(holds(text), "{text}");
        assert_eq!(Filter::parse(text).unwrap().mismatch(&host()), None);
    }
    for text in ["cores > 2", "cores == '2'", "cores", "cores / 0 == 1", "os > 1", "false"] {
        assert!(!holds(text), "{text}");
    }
}

#[test]
fn a_missing_attribute_is_no_match_and_has_tests_for_one() {
    for text in ["gpu == 'a'", "gpu != 'a'", "!(gpu == 'a')", "type != 'a'", "has(gpu)"] {
        assert!(!holds(text), "{text}");
    }
    for text in ["has(os)", "!has (gpu)", "gpu == 'a' || fast", "!has(gpu) || gpu == 'a'"] {
        assert!(holds(text), "{text}");
    }
}

#[test]
fn a_mismatch_names_the_attribute_at_fault() {
    for (text, reason) in [
        ("os == 'linux' && cores >= 8 && false", "cores is 2"),
        ("os == linux", "it has no attribute `linux` (quote text: 'linux')"),
        ("avx2 in cpu_features", "it has no attribute `avx2` (quote text: 'avx2')"),
        ("gpus > 0", "it has no attribute `gpus`"),
        ("has(gpu)", "it has no attribute `gpu`"),
        ("cores > 4 || os == 'macos' || cores > 8", "cores is 2, and os is 'linux'"),
        ("'neon' in cpu_features", "cpu_features is [sse2, avx2]"),
        ("1 > 2", "the filter is never true"),
    ] {
        assert_eq!(Filter::parse(text).unwrap().mismatch(&host()).unwrap(), reason);
    }
}

#[test]
fn a_malformed_filter_says_what_is_wrong_and_where() {
    for (text, said) in [
        ("os = 'linux'", "column 4: write `==`"),
        ("fast and cores > 1", "column 6: write `&&`"),
        ("fast | cores > 1", "column 6: write `||`"),
        ("not fast", "column 1: write `!`"),
        ("os == \u{2018}linux\u{2019}", "column 7: write text in straight quotes"),
        ("os == 'linux", "column 7: this quote is never closed"),
        ("(fast", "column 1: `(` is never closed"),
        ("cores >=", "column 9: it ends too soon"),
        ("memory_gib > 8G", "column 15: `G` does not belong here"),
        ("fast &&\n cores 2", "column 16: `2` does not belong here"),
        ("cores + 1", "column 7: this is not true or false"),
        ("'linux'", "not true or false"),
        ("os == 'linux' || 'macos'", "column 18: this is not true or false"),
        ("os == 'é' || 'macos'", "column 14: this is not true or false"),
        ("1 < cores < 8", "comparisons do not chain"),
        ("name.matches('a')", "there is no function `matches`"),
        ("startsWith(name, 'a')", "write it as name.startsWith('text')"),
        ("has('gpu')", "as in has(gpu)"),
        ("name == lab.local", "put it in quotes"),
    ] {
        let error = Filter::parse(text).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn costly_filters_are_refused_or_cut_short() {
    for text in [
        "[1, 2].all(a, [1, 2].all(b, a == b))".to_owned(),
        "size([name].map(a, a + a).map(a, a + a)) > 0".to_owned(),
        format!("long.all(x, {})", ["x != 'y'"; 30].join(" && ")),
        format!("name == '{}'", "a".repeat(FILTER_BYTES)),
    ] {
        assert!(Filter::parse(&text).is_err(), "{text}");
    }
    assert!(!holds("long.all(x, x in long)"));
}

/// Half of what a thread usually has, so that the caller's own frames fit too.
#[test]
fn no_filter_overflows_a_small_stack() {
    let shapes = [
        ("(", "fast", ")"),
        ("[", "1", "] == 1"),
        ("!", "fast", ""),
        ("-", "1 > 0", ""),
        ("!(", "fast", ")"),
        ("1 + ", "1 > 0", ""),
        ("(1 + 1 + ", "1", ") > 0"),
        ("fast == ", "fast", ""),
        ("fast && ", "fast", ""),
        ("fast || fast && (", "fast", ")"),
        ("fast ? fast : ", "fast", ""),
        ("", "name", ".a"),
        ("", "long", "[0]"),
        ("", "name", ".size()"),
        ("name.contains(", "name", ")"),
        ("long.all(a, ", "fast", ")"),
        ("", "long", ".map(a, a)"),
        ("1 + ", "", ""),
    ];
    let try_all = move || {
        for (before, middle, after) in shapes {
            let most = (FILTER_BYTES - middle.len()) / (before.len() + after.len());
            for count in [6, 9, 11, 12, 13, 19, 20, 21, most] {
                let text = [&before.repeat(count), middle, &after.repeat(count)].concat();
                drop(Filter::parse(&text).map(|filter| filter.mismatch(&host())));
            }
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(try_all).unwrap().join().unwrap();
}

#[test]
fn a_long_choice_of_names_is_within_the_limits() {
    let names: Vec<_> = (0..200).map(|number| format!("name == 'lab-{number}'")).collect();
    assert!(holds(&names.join(" || ")));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_text_is_refused_or_explained(
        words in prop::collection::vec(prop::sample::select(&[
            "cores", "os", "gpu", "cpu_features", "has", "(", ")", "[", "]", ",", ".", "?", ":", "!",
            "-", "*", "%", "==", "<", "&&", "||", " in ", "'a'", "'\\", "é", "\n", "0", "1e999", "1u",
            "9223372036854775807", ".all(a,", ".size()", "int(", "null", "\x1b", "@",
        ][..]), 1..9),
    ) {
        match Filter::parse(&words.concat()) {
            Ok(filter) => assert_eq!(filter.matches(&host()), filter.mismatch(&host()).is_none()),
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
