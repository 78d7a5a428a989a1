//! No process outlives its command.

use crate::Desk;

/// `tree` starts a child, an orphan, and an orphan in a session of its own, which ignore SIGTERM.
/// `tree check` requires them to be gone, while their runner still lives.
const TREE: &str = r#"
    echo 'if [ $1 = check ]; then
            for it in $(cat ~/pids); do test ! -e /proc/$it || exit 1; done; printf ", gone"; exit
        fi
        trap "" TERM; sleep 300 & echo $! >> ~/pids; (sleep 300 & echo $! >> ~/pids)
        setsid -f sh -c "echo \$\$ >> ~/pids; exec sleep 300" > /dev/null 2>&1
        until [ $(wc -l < ~/pids) = 3 ]; do sleep 0.02; done
        printf half; touch ~/grown; [ $1 = leave ] || wait' > tree
    is_gone() { ! grep -qs '^State:.[^Z]' $(sed 's|.*|/proc/&/status|' pids); }
"#;

#[test]
fn a_command_that_ends_takes_its_tree_with_it() {
    let script = "run -k -j1 sh ~/tree ::: leave check";
    Desk::new().prints(&format!("{TREE}{script}"), "half, gone");
}

#[test]
fn a_time_out_ends_the_tree_and_keeps_the_output() {
    let script = format!("{TREE}run -k -j1 --timeout 3 sh ~/tree ::: stay check");
    assert_eq!(Desk::new().fails(&script, 1, &["timed out after 3s"]), "half, gone");
}

#[test]
fn what_an_abandoned_child_was_writing_is_not_taken_for_whole() {
    let desk = Desk::new();
    let writes =
        "run --return {} --shell 'exec 3> {}; echo half >&3; sleep 300 > /dev/null 2>&1 &' ::: out";
    desk.fails(&format!("echo good > out; {writes}"), 1, &["a child was still using a file"]);
    let prints = "run --shell 'while :; do echo {}; done &' ::: y > /dev/null";
    desk.fails(prints, 1, &["a child was still printing"]);
    desk.prints("run --return {} --shell 'touch {}; sleep 300 &' ::: idle; cat out idle", "good\n");
}

#[test]
fn the_tree_ends_when_the_client_is_interrupted_or_killed() {
    for (signal, status) in [("INT", 130), ("KILL", 137)] {
        let script = format!(
            r#"{TREE}"$JINNI" run --local sh ~/tree ::: stay & until_ test -e grown
            is_gone && exit 1; kill -{signal} $!; until_ is_gone; wait $!"#
        );
        Desk::new().fails(&script, status, &[]);
    }
}

#[test]
fn a_command_starts_as_a_shell_would_start_it_and_cannot_hit_its_runner() {
    let desk = Desk::new();
    desk.prints("run --shell 'yes | head -n {}; cat' ::: 1", "y\n");
    desk.prints("run --shell 'trap \"\" TERM; kill 0; echo {}' ::: alive", "alive\n");
    let outlives = "while kill -0 $$ 2> /dev/null; do :; done; echo $0";
    desk.prints(&format!("run bash -c '({outlives}) &' ::: late"), "late\n");
}
