//! Files on their way to a command, and back.

use jinni_testbed::manual::Page;

use crate::Desk;

#[test]
fn files_of_every_size_go_and_return_by_relative_absolute_and_climbing_paths() {
    Desk::new().prints(
        r#"mkdir -p here/in far; cd here; : > in/empty.a; echo small > '../far/a b.a'
        head -c 300000 /dev/urandom > ../far/mid.a; head -c 17000000 /dev/urandom > in/big.a
        files=(in/empty.a '../far/a b.a' "$HOME/far/mid.a" in/big.a)
        run --transfer --return {.}.b --return "$HOME/out/{/}" \
            --shell "cp {} {.}.b; mv {} $HOME/out/{/}" ::: "${files[@]}"
        for it in "${files[@]}"; do cmp "$it" "${it%.a}.b"; cmp "$it" "../out/${it##*/}"; done
        find .. -type f | wc -l"#,
        "12\n",
    );
}

#[test]
fn a_folder_goes_and_returns_with_its_run_bits() {
    Desk::new().prints(
        r#"mkdir -p d/sub d/hollow; for i in 1 2 3; do head -c 150000 /dev/urandom > d/sub/$i; done
        echo 'echo ran' > d/go; chmod +x d/go
        run --transfer --return copy --shell '{}/go; cp -r {} copy' ::: d
        diff -r d copy; test -x copy/go; test ! -x copy/sub/1"#,
        "ran\n",
    );
}

#[test]
fn each_command_has_a_clean_folder_of_its_own_whatever_the_last_did() {
    Desk::new().prints(
        r#"mkdir -p kit/lib; echo one > kit/lib/data; echo two > kit/other; echo in > input
        echo 'cat kit/lib/data kit/other input; ls -A . kit; ! test -d "$(cat ~/last)" || exit 9
            pwd > ~/last; echo ONE > kit/lib/data; rm kit/other; echo x >> input
            mkdir -p kit/junk/a; chmod 500 kit/junk; touch .litter' > kit/go
        chmod +x kit/go; echo /nowhere > last
        run -j1 --basefile kit --transferfile input kit/go ::: 1 2 3 2> warning | tr '\n' ' '
        cat kit/lib/data input"#,
        &format!("{}one\nin\n", "one two in .: input kit  kit: go lib other ".repeat(3)),
    );
}

#[test]
fn nothing_is_overwritten_and_nothing_is_half_returned() {
    let desk = Desk::new();
    desk.fails("run -j1 --return out --shell 'echo {} > out' ::: 1 2", 1, &["another task"]);
    let meddles = "run --return {} --shell 'echo new > {}; echo mine > $HOME/{}' ::: edited";
    desk.fails(&format!("echo old > edited; {meddles}"), 1, &["edited has changed here"]);
    desk.fails("run --return {} --shell 'echo half > {}; false' ::: failed", 1, &["exit status 1"]);
    desk.fails("run --return a --return b touch ::: a", 1, &["it made no b"]);
    desk.fails("run --transfer cat ::: missing", 1, &["cannot read missing"]);
    desk.prints("ls -A; cat out edited", "edited\nout\n1\nmine\n");
    desk.fails("run --return {} true ::: ''", 1, &["is empty"]);
    let edit = "chmod 600 edited; run --transfer --return {} sed -i s/mine/ours/ ::: edited";
    desk.prints(&format!("{edit}; cat edited; stat -c %a edited"), "ours\n600\n");
}

#[test]
fn a_set_up_runs_once_and_its_programs_come_first() {
    let desk = Desk::new();
    desk.prints(
        r#"echo 'echo "mine $1"' > tool; chmod +x tool
        run -k --basefile tool --setup 'echo >> ~/runs; install -D tool $JINNI_SETUP/bin/ls' \
            ls ::: 1 2 3 4; wc -l < runs"#,
        "mine 1\nmine 2\nmine 3\nmine 4\n1\n",
    );
    let script = "run --setup 'echo >> ~/tries; echo no disk >&2; exit 3' echo ::: 1 2 3";
    desk.fails(script, 3, &["its set-up failed: exit status 3: no disk"]);
    desk.prints("wc -l < tries", "1\n");
}

#[test]
fn a_shared_folder_and_chosen_variables_are_seen() {
    let script = r#"mkdir w; A=1 B=2 run --workdir w --env A --env C=3,4 --shell \
        'echo "$A.$B.$C.$JINNI_TASK.${JINNI_HOST:+host}" > {}' ::: x y; cat w/*"#;
    Desk::new().prints(script, "1..3,4.1.host\n1..3,4.2.host\n");
}

#[test]
#[ignore = "second tier: downloads a Python package"]
fn the_manuals_python_example_runs_with_its_pinned_requirement() {
    let example = Page::read("docs/run.md").sample("set-up");
    // Commands do not get this machine's settings for pip, so the package is fetched for them.
    let prelude = r#"python3 -m pip download --quiet --dest wheels tabulate==0.9.0 2> pip.log
        jinni() { shift; run -k --env PIP_NO_INDEX=1 --env "PIP_FIND_LINKS=$HOME/wheels" "$@"; }
    "#;
    Desk::new().prints(&format!("{prelude}{example}"), "0.9.0 north\n0.9.0 south\n");
}

#[test]
fn a_link_is_written_through_and_one_path_may_be_spelled_twice() {
    let desk = Desk::new();
    let script = "echo old > real; ln -s real link
        run --return {} --return ./{} --return z --shell 'echo new > {}; touch z' ::: link
        test -L link; cat real z";
    desk.prints(script, "new\n");
    let below = "mkdir d; ln -s ../real d/link; run --transfer --return {} true ::: d";
    desk.fails(below, 1, &["d/link is a symbolic link"]);
}

#[test]
fn a_file_written_during_the_job_is_replaced_only_by_a_command_that_was_sent_it() {
    let desk = Desk::new();
    let job = "{ echo first; until_ test -e first; echo mine > late; echo late; } \
        | run --return {} --shell 'echo new >> {}'";
    desk.fails(job, 1, &["late has changed here"]);
    let edits = "echo a > first; { echo first; until_ grep -q new first; echo mine > late; echo late; } \
        | run --transfer --return {} --shell 'echo new >> {}'; cat late";
    desk.prints(edits, "mine\nnew\n");
}

#[test]
fn a_forgotten_transfer_is_named_if_commands_fail() {
    let desk = Desk::new();
    desk.prints("echo cat > 'a b'; echo : > s; run echo ::: 'a b'", "a b\n");
    desk.fails("run cat ::: 'a b'", 1, &[r#""a b" was not sent; --transfer"#]);
    desk.fails("run --transfer sh s ::: 'a b'", 1, &[r#""s" was not sent"#]);
    let all_sent = desk.bash("run --transfer --basefile ./s false s ::: './a b'");
    assert!(all_sent.status == 1 && !all_sent.stderr.contains("not sent"), "{all_sent:?}");
}

#[test]
fn a_forgotten_return_is_named_once() {
    let desk = Desk::new();
    desk.prints(
        "mkdir d; touch d/a d/b s; run --transfer --basefile s true ::: ./d d/a $PWD/d",
        "",
    );
    let ran = desk.bash("run -j1 --transfer cp {} {}.out ::: d/a d/b");
    let warning = r#"made "d/a.out", which was thrown away; --return"#;
    assert!(ran.status == 0 && ran.stderr.contains(warning), "{ran:?}");
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
}
