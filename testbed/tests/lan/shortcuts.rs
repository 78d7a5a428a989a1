//! Functions as tasks, parallel loops, warm state and tower layers, on several hosts.

use jinni_testbed::{Exit, executable};

use crate::office::{Office, assert_mentions, compute};

fn add_hosts(office: &Office) {
    for name in ["b", "c"] {
        compute(&office.member(name));
    }
    office.desk.wait_for_hosts(&["a", "b", "c"]);
}

fn example(office: &Office, name: &str, args: &[&str]) -> Exit {
    office.desk.start(executable(&format!("examples/{name}")), args).succeed()
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_shortcut_examples_run_on_three_hosts() {
    let office = Office::new();
    add_hosts(&office);
    let functions = example(&office, "functions", &[]);
    assert_eq!(functions.stdout, "fib(15) = 610\nthe longest chain has 261 steps\n");
    assert_eq!(functions.stderr, "", "no bar is drawn into a file");
    assert_eq!(example(&office, "layers", &[]).stdout, "request timed out\nslept for 0 s\n");

    let warm = example(&office, "warm", &[]);
    assert_eq!(warm.stdout, "78498 primes below 1000000\n");
    assert!((1..=3).contains(&warm.stderr.matches("sieving on").count()), "{}", warm.stderr);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_seeded_monte_carlo_run_has_the_same_digits_on_one_host_and_on_three() {
    let office = Office::new();
    let volume = |seed| example(&office, "monte_carlo", &["1000003", seed]).stdout;
    let alone = volume("7");
    assert!((alone.trim().parse::<f64>().unwrap() - 5.2638).abs() < 0.05, "{alone}");
    add_hosts(&office);
    assert_eq!(volume("7"), alone);
    assert_ne!(volume("8"), alone);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn progress_bars_are_drawn_on_a_terminal() {
    const ON_TERMINAL: &str = "import pty, sys; pty.spawn(sys.argv[1:])";
    let office = Office::new();
    office.desk.set_env("TERM", "xterm");
    for (name, total) in [("functions", "/9,999"), ("monte_carlo", "/500,000")] {
        let program = executable(&format!("examples/{name}"));
        let args = ["-c", ON_TERMINAL, program.to_str().unwrap(), "500000"];
        assert_mentions(&office.desk.start("python3", &args).succeed().stdout, &[total]);
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_host_whose_set_up_hook_fails_is_left_out_with_the_reason() {
    let office = Office::without_hosts();
    compute(&office.member("broken"));
    let client = office.desk.start(executable("examples/choosy"), &[]);
    client.wait_for_stderr("check_machine failed: the model is missing");
    compute(&office.member("sound"));
    let exit = client.succeed();
    assert_eq!(exit.stdout, "sound\n".repeat(20));
    assert_mentions(&exit.stderr, &["broken"]);
}
