use std::fs;

use jinni_proto::Value;

use super::*;

const SAMPLE: &str = r#"# The lab's desktops
name = "Büro 1"
slots = 3
port = 4_200
lookup = ["one", "two:99"]
verbose = true

[attr]
rack = 7
room = "101"
"#;

fn parse_with(file: &[u8], variables: &[(&str, &str)], line: &str) -> Result<Cli, String> {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join(FILE_NAME), file).unwrap();
    let environment = |name: &str| match name {
        "JINNI_HOME" => Some(home.path().into()),
        _ => variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.into()),
    };
    let words: Vec<_> = line.split(' ').map(OsString::from).collect();
    parse_from(&words, &environment).map_err(|error| error.to_string())
}

fn node(file: &[u8], variables: &[(&str, &str)], line: &str) -> (ServeArgs, bool) {
    match parse_with(file, variables, line) {
        Ok(Cli { command: crate::Command::Up(args), verbose, .. }) => (args, verbose),
        other => panic!("{:?}", other.err()),
    }
}

fn refusal(file: &str, variables: &[(&str, &str)]) -> String {
    parse_with(file.as_bytes(), variables, "jinni up").err().expect("it is refused")
}

#[test]
fn flags_win_and_then_the_environment_and_then_the_file() {
    let variables =
        [("JINNI_SLOTS", "5"), ("JINNI_PORT", "6"), ("JINNI_VERBOSE", "0"), ("JINNI_NAME", "")];
    let (args, verbose) = node(SAMPLE.as_bytes(), &variables, "jinni up --port 9");
    assert_eq!((args.port, args.slots, args.name.as_deref()), (9, Some(5), Some("Büro 1")));
    assert!(!verbose);
    assert!(node(SAMPLE.as_bytes(), &variables, "jinni -v up").1);
}

#[test]
fn a_list_comes_whole_from_one_source() {
    let lookups = |variables, line| node(SAMPLE.as_bytes(), variables, line).0.locators.lookups;
    assert_eq!(lookups(&[], "jinni up"), ["one:4160", "two:99"]);
    assert_eq!(lookups(&[("JINNI_LOOKUP", "a, b:1")], "jinni up"), ["a:4160", "b:1"]);
    assert_eq!(lookups(&[("JINNI_LOOKUP", "a")], "jinni up --lookup c"), ["c:4160"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", SAMPLE.trim_end().replace('\n', "\r\n"));
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [SAMPLE.as_bytes(), windows.as_bytes(), &wide] {
        let (args, verbose) = node(file, &[], "jinni up");
        assert_eq!((args.name.as_deref(), args.port, verbose), (Some("Büro 1"), 4200, true));
        let attributes = [("rack".into(), Value::infer("7")), ("room".into(), "101".into())];
        assert_eq!(args.attributes, attributes);
    }
}

#[test]
fn a_mistake_is_named_with_its_place_and_its_fix() {
    for (file, said) in [
        ("\nslot = 2", r#"config.toml: line 2: unknown key "slot"; did you mean "slots"?"#),
        ("cache_size = '1G'", r#"did you mean "cache-size"?"#),
        ("zzz = 1", "the keys are new, name, slots"),
        ("[up]\nslots = 1", "under no heading"),
        ("token = 'secret'", "JINNI_TOKEN"),
        ("slots = 5000", r#"line 1: slots: invalid value "5000": 5000 is not in 0..=4096"#),
        ("name = ''", "name: it is empty"),
        ("slots = [1, 2]", "expected one value"),
        ("verbose = 'maybe'", "expected true or false"),
        ("slots = 1\nname = secret", "line 2"),
        ("[attr]\nslots = 2", "--slots"),
    ] {
        let refusal = refusal(file, &[]);
        assert!(refusal.contains(said) && !refusal.contains("secret"), "{file:?}: {refusal}");
    }
    assert!(refusal("", &[("JINNI_PORT", "x")]).contains(r#"JINNI_PORT: invalid value "x""#));
    assert!(refusal("", &[("JINNI_CONFIG", "/missing.toml")]).contains("/missing.toml: No such"));
    assert!(refusal("", &[("JINNI_CONFIG", "/dev/zero")]).contains("over 1 MiB"));
}

#[test]
fn other_commands_take_only_the_settings_that_mean_the_same_to_them() {
    let is_shared = |option: &Arg| key(option) == SHARED;
    let environment = |name: &str| name.starts_with("JINNI_").then(|| "/dev/null".into());
    let refusal = gather(options(), is_shared, None, &environment).err().unwrap();
    assert!(refusal.to_string().contains("JINNI_LOOKUP"), "{refusal}");
    // `invite` has a `--name`, and `--local` cannot be typed beside `--lookup`.
    for line in ["jinni invite", "jinni pi --local"] {
        assert!(parse_with(SAMPLE.as_bytes(), &[("JINNI_PORT", "x")], line).unwrap().verbose);
    }
}

#[test]
fn no_setting_takes_the_name_of_another_variable() {
    for option in options() {
        assert!(!["JINNI_", "JINNI_HOME", "JINNI_TOKEN"].contains(&&*variable(&option)));
    }
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    jinni_mangle::bytes(&[SAMPLE], 200, |file| parse_with(file, &[], "jinni up").is_ok());
}
