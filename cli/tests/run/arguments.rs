//! Arguments, output, job logs and exit statuses.

use crate::Desk;

#[test]
fn an_argument_stays_one_argument_with_or_without_a_shell() {
    let desk = Desk::new();
    let odd =
        r#"printf '%s\0' 'a  b' "it's" '"' '$(touch x)' $'1\n2' $'\xff\xfe' '' '*' '{}' > odd"#;
    desk.prints(odd, "");
    desk.prints(r"run -k -0 -- printf '%s\0' < odd | cmp - odd", "");
    desk.prints(r#"cat odd | run -k -0 --shell -- 'printf "%s\0" {} | cat' | cmp - odd"#, "");
}

#[test]
fn sources_multiply_whether_they_are_words_files_or_pipes() {
    let script = r"printf 'a\r\nb\r\n' > f; seq 2 | run -k -a f -- echo {#} {3}{2}{1} ::: x :::: -";
    Desk::new().prints(script, "1 1xa\n2 2xa\n3 1xb\n4 2xb\n");
}

#[test]
fn a_result_is_printed_while_the_next_argument_is_awaited() {
    let script = "{ echo one; until_ grep -q one out; echo two; } | run echo > out; cat out";
    Desk::new().prints(script, "one\ntwo\n");
}

#[test]
fn large_output_comes_back_apart_and_byte_for_byte() {
    let desk = Desk::new();
    desk.prints("head -c 9000000 /dev/urandom > big; head -c 300000 /dev/urandom > mid", "");
    for mode in ["", "--line-buffer"] {
        let line = "'cat $HOME/{1}; cat $HOME/{2} >&2' ::: big mid :::+ mid big";
        let check = "cat big mid | cmp - out; cat mid big | cmp - err";
        desk.prints(&format!("run -k {mode} --shell {line} > out 2> err; {check}"), "");
    }
}

#[test]
fn live_lines_come_tagged_before_their_command_ends() {
    let line = r"'printf on; echo e; until grep -q one $HOME/out; do sleep 0.02; done; printf {}'";
    let script = format!("run --lb --tag --shell {line} ::: x > out; cat out");
    Desk::new().prints(&script, "x\tone\nx\tx");
}

#[test]
fn failures_are_listed_and_counted_and_their_half_lines_are_seen() {
    let desk = Desk::new();
    let script = "run -k --shell 'printf half; {} {}' ::: false true; echo $?; run --shell 'printf x; kill -{} $$' ::: SEGV";
    let stdout = desk.fails(script, 1, &["1 of 2 commands failed", "exit status 1", "signal 11"]);
    assert_eq!(stdout, "halfhalf1\nx");
    desk.fails("seq 120 | run false", 101, &["120 of 120", "and 70 more"]);
    desk.fails("run no-such-program ::: a", 1, &["it has no command `no-such-program`"]);
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let desk = Desk::new();
    desk.fails("run 'echo {} | wc' ::: a", 255, &["add --shell"]);
    desk.fails("run echo :::: missing", 255, &["cannot read missing"]);
    desk.fails("run --basefile missing echo ::: a", 255, &["cannot read missing"]);
    desk.fails("run --memory 4 echo ::: a", 255, &["give a unit"]);
    desk.fails("run --cores 9999 echo ::: a", 255, &["a task needs 9999"]);
    assert_eq!(desk.fails(r"printf 'a\nb\0\n' > f; run echo :::: f", 255, &["line 2 of f"]), "");
}

#[test]
fn only_the_last_attempt_is_printed() {
    let line = "'echo >> $HOME/tries; wc -l < $HOME/tries; [ $(wc -l < $HOME/tries) = {} ]'";
    Desk::new().prints(&format!("run --retries 5 --shell {line} ::: 3"), "3\n");
}

#[test]
fn resuming_goes_by_the_command_and_not_by_its_place() {
    let desk = Desk::new();
    let job = "-k --joblog log --shell 'echo {}; test -e $HOME/{}'";
    assert_eq!(desk.fails(&format!("touch b d; run {job} ::: b c d"), 1, &[]), "b\nc\nd\n");
    desk.prints(&format!("touch a c; run --resume {job} ::: a b c d"), "a\n");
    desk.prints(&format!("run --resume-failed {job} ::: a b c d"), "c\n");
    desk.prints(&format!("run --resume-failed {job} ::: a b c d; wc -l < log"), "6\n");
}

#[test]
fn nothing_starts_after_a_halt() {
    for when in ["soon", "now"] {
        let desk = Desk::new();
        let line = "--shell 'touch $HOME/{}; exit {}' ::: 0 7 8 9";
        desk.fails(&format!("run -j1 --halt {when},fail=1 {line}"), 7, &["halted after 2"]);
        desk.prints("ls", "0\n7\n");
    }
}

#[test]
fn a_closed_pipe_ends_an_endless_job_quietly() {
    let desk = Desk::new();
    desk.prints("run echo < <(yes) | head -n 2", "y\ny\n");
    desk.prints("run --lb yes ::: n | head -n 2", "n\nn\n");
}

#[test]
fn on_a_terminal_the_command_runs_once_and_a_bar_shows_rate_and_time_left() {
    let desk = Desk::new();
    let waits = "until grep -q left $HOME/screen; do sleep 0.02; done; echo once-$JINNI_TASK";
    std::fs::write(desk.0.path().join("waits"), waits).unwrap();
    let script = r#"TERM=xterm script -qfec 'stty cols 100 rows 20; "$JINNI" run --local sh $HOME/waits' screen"#;
    let screen = desk.fails(script, 0, &[]);
    assert!(screen.contains("0/1, 0.0/min, ? left"), "{screen}");
    assert_eq!(screen.matches("once-1").count(), 1, "{screen}");
}

#[test]
fn a_command_that_has_done_work_is_not_repeated_for_a_missing_program() {
    let script = "run --shell 'echo worked >&2; no-such-program' ::: 1";
    Desk::new().fails(script, 1, &["worked\n", "exit status 127"]);
}

#[test]
fn a_placeholder_in_a_here_document_is_refused() {
    Desk::new().fails(r"run --shell $'cat <<E\n{}\nE' ::: a", 255, &["here-document"]);
}
