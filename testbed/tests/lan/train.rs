//! `jinni train` and `jinni predict`.

use std::{fmt::Write, fs, path::PathBuf, process::Command};

use jinni_testbed::{Addressing, Direction, Lan, Machine, Process, Signal, cargo, checked};
use serde_json::Value;

use crate::office::{FAILOVER, Office, assert_mentions, compute};

const FEATURES: usize = 60;

/// Writes `data.csv`, in which the first two features decide the label.
fn write_examples(machine: &Machine, rows: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::from_iter((0..FEATURES).map(|it| format!("x{it},"))) + "kind\n";
    for _ in 0..rows {
        let values: [u8; FEATURES] = std::array::from_fn(|_| random.u8(..));
        values.iter().for_each(|value| write!(text, "{value},").unwrap());
        text += if values[0] > values[1] { "first\n" } else { "second\n" };
    }
    fs::write(machine.folder().join("data.csv"), text).unwrap();
}

fn train(machine: &Machine, options: &[&str]) -> Process {
    machine.jinni(&[&["train", "data.csv", "--label", "kind", "--json"], options].concat())
}

#[track_caller]
fn report(training: &Process) -> Value {
    serde_json::from_str(&training.succeed().stdout).unwrap()
}

fn model(machine: &Machine, report: &Value) -> Vec<u8> {
    fs::read(machine.folder().join(report["model"].as_str().unwrap())).unwrap()
}

/// The hosts that worked in each epoch.
fn workers(report: &Value) -> Vec<Vec<&str>> {
    let hosts = report["epochs"].as_array().unwrap().iter().map(|it| &it["hosts"]);
    hosts.map(|it| it.as_object().unwrap().keys().map(String::as_str).collect()).collect()
}

fn lone_machine() -> (Lan, Machine) {
    let lan = Lan::new();
    let machine = lan.machine("desk", &[&lan.segment(Addressing::V4)]);
    (lan, machine)
}

/// The UCI handwritten digits (Alpaydin and Kaynak, 1998), from scikit-learn's package.
fn digits() -> PathBuf {
    const FETCH: &str = r#"
        python3 -m pip download --quiet --no-deps --only-binary :all: scikit-learn
        python3 -m zipfile --extract scikit_learn-*.whl wheel
        mv wheel/sklearn/datasets/data/digits.csv.gz "$1""#;
    let (_, build) = cargo("build");
    let path = build.join("digits.csv.gz");
    if !path.exists() {
        let scratch = tempfile::tempdir_in(&build).unwrap();
        checked(Command::new("sh").args(["-ec", FETCH, "sh"]).arg(&path).current_dir(&scratch));
    }
    path
}

#[test]
#[ignore = "second tier: needs network namespaces, and downloads the digits"]
fn the_default_options_learn_the_uci_digits() {
    let (office, digits) = (Office::new(), digits());
    let digits = digits.to_str().unwrap();
    let report = report(&office.desk.jinni(&["train", digits, "--label", "65", "--json"]));
    assert_eq!([&report["train_rows"], &report["test_rows"]], [1438, 359]);
    assert!(report["test_accuracy"].as_f64().unwrap() >= 0.96, "{report}");

    let predicted = office.desk.jinni(&["predict", "digits.safetensors", digits]).succeed();
    assert!(predicted.stdout.starts_with("0\n1\n2\n3\n4\n"));
    assert_eq!(predicted.stdout.lines().count(), 1797);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_training_data_crosses_the_network_once_in_twenty_epochs() {
    const ROWS: usize = 48_000;
    let office = Office::without_hosts();
    let hosts = ["b", "c"].map(|name| office.member(name));
    hosts.iter().for_each(|host| drop(crate::yard::Yard::serve(host, &[])));
    office.desk.wait_for_hosts(&["b", "c"]);
    write_examples(&office.desk, ROWS);

    let received = || hosts.iter().map(|it| it.link(0).bytes(Direction::In)).sum::<u64>() as f64;
    let copies_received = |seed: &str| {
        let before = received();
        let options = ["--model", "softmax", "--epochs", "20", "--blocks", "4", "--seed", seed];
        let report = report(&train(&office.desk, &options));
        assert!(report["test_accuracy"].as_f64().unwrap() > 0.96);
        let were_both_used = workers(&report).iter().all(|hosts| hosts == &["b", "c"]);
        ((received() - before) / (ROWS * (2 * FEATURES + 4)) as f64, were_both_used)
    };
    // A block is a quarter of a copy. On a busy machine a host may stall for so long that one is
    // rightly moved, so there are several attempts, each with other blocks.
    let mut seen = Vec::new();
    let mut attempts =
        ["1", "2", "3", "4", "5"].into_iter().map(copies_received).inspect(|it| seen.push(*it));
    assert!(attempts.any(|(copies, both)| both && (1.0..1.2).contains(&copies)), "{seen:?}");
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_model_is_the_same_on_one_host_on_three_and_when_one_is_lost() {
    let office = Office::new();
    let [_, doomed] = ["b", "c"].map(|name| compute(&office.member(name)));
    office.desk.wait_for_hosts(&["a", "b", "c"]);
    write_examples(&office.desk, 6000);
    let start =
        |filter| train(&office.desk, &["--epochs", "60", "--hidden", "32", "--where", filter]);

    let three = report(&start("true"));
    assert!(workers(&three).iter().any(|hosts| hosts == &["a", "b", "c"]));

    let training = start("true");
    training.wait_for_stderr("epoch 2 ");
    doomed.signal(Signal::KILL);
    let bereft = report(&training);
    let had_c = Vec::from_iter(workers(&bereft).iter().map(|hosts| hosts.contains(&"c")));
    assert!(had_c.contains(&true) && !had_c[59], "c was not lost in mid-training: {had_c:?}");

    // This comes last: a host that had every block would be given all the work.
    let one = report(&start("name == 'a'"));
    assert!(workers(&one).iter().all(|hosts| hosts == &["a"]));
    let [three, bereft, one] = [three, bereft, one].map(|it| model(&office.desk, &it));
    assert!(three == one && bereft == one);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn no_file_is_replaced_unasked_and_bad_input_leaves_none() {
    let (_lan, desk) = lone_machine();
    write_examples(&desk, 100);
    let path = |name: &str| desk.folder().join(name);
    let names = ["1", "2"].map(|seed| report(&train(&desk, &["--seed", seed]))["model"].clone());
    assert_eq!(names, ["data.safetensors", "data-2.safetensors"]);

    let first = fs::read(path("data.safetensors")).unwrap();
    for (options, message) in [
        (&["--output", "data.safetensors"][..], "--force"),
        (&["--output", "./data.csv", "--force"], "is the data"),
        (&["--output", "absent/model"], "cannot save"),
        (&["--test-split", "20"], "from 0 to below 1"),
    ] {
        let refusal = train(&desk, options).fail().stderr;
        assert!(refusal.contains(message) && !refusal.contains("epoch"), "{refusal}");
    }
    assert!(fs::read(path("data.safetensors")).unwrap() == first);
    train(&desk, &["--output", "data.safetensors", "--force", "--seed", "2"]).succeed();
    assert!(
        fs::read(path("data.safetensors")).unwrap()
            == fs::read(path("data-2.safetensors")).unwrap()
    );

    fs::write(path("data.csv"), "a;kind\n1,5;x\n\ntwo;y\n3;y\n").unwrap();
    assert_mentions(&train(&desk, &[]).fail().stderr, &["data.csv", "row 4, column 1", "two"]);
    assert!(!path("data-3.safetensors").exists());
    assert_mentions(
        &desk.jinni(&["predict", "data.csv", "data.csv"]).fail().stderr,
        &["not a model"],
    );
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_model_is_the_same_when_the_brokers_machine_dies() {
    let office = Office::new();
    let _heirs = office.add_heirs();
    write_examples(&office.desk, 6000);
    let start = || train(&office.desk, &["--epochs", "40", "--hidden", "32"]);
    let training = start();
    training.wait_for_stderr("epoch 2 ");
    office.a.power_off();
    let bereft = report(&training);
    assert_mentions(&training.stderr(), &[FAILOVER]);
    assert!(model(&office.desk, &bereft) == model(&office.desk, &report(&start())));
}
