//! A task's output goes to the client's own descriptors, so each test runs itself again to see it.

use std::process::Command;

use crate::{grid, tasks::Act};

const CHILD: &str = "JINNI_TEST_CHILD";

/// What the tasks print on stdout and stderr. `None` in the process that runs them.
fn printed_by(test: &str, tasks: impl Iterator<Item = Act>) -> Option<(String, String)> {
    if std::env::var_os(CHILD).is_some() {
        println!("<<<");
        grid().map(tasks).blocking().for_each(drop);
        println!(">>>");
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&format!("output::{test}"), "--exact", "--nocapture"]).env(CHILD, "1");
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let (stdout, _) = stdout.split_once("<<<\n").unwrap().1.split_once(">>>").unwrap();
    Some((stdout.into(), stderr))
}

#[test]
fn lines_arrive_whole_and_on_the_right_stream() {
    let task = |n| {
        let line = Act::Print(format!("out {n}")).then(Act::Print(" end\n".into()));
        Act::PrintError("err ".into()).then(line).then(Act::PrintError(format!("{n} end\n")))
    };
    let test = "lines_arrive_whole_and_on_the_right_stream";
    let Some((stdout, stderr)) = printed_by(test, (1000..1500).map(task)) else { return };
    for (text, label) in [(stdout, "out"), (stderr, "err")] {
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, (1000..1500).map(|n| format!("{label} {n} end")).collect::<Vec<_>>());
    }
}

#[test]
fn half_a_line_survives_its_task() {
    let endings = [Act::Abort, Act::Segfault, Act::Exit(1), Act::Nothing];
    let tasks = endings.into_iter().map(|ending| Act::Print("half".into()).then(ending));
    let Some((stdout, _)) = printed_by("half_a_line_survives_its_task", tasks) else { return };
    assert_eq!(stdout, "half".repeat(4));
}

#[test]
fn output_far_beyond_the_credit_all_arrives() {
    let text = "0123456789abcde\n".repeat(500_000);
    let tasks = std::iter::once(Act::Print(text.clone()));
    let Some((stdout, _)) = printed_by("output_far_beyond_the_credit_all_arrives", tasks) else {
        return;
    };
    assert!(stdout == text);
}
