//! The same command lines, given to GNU parallel.

use crate::Desk;

const PRELUDE: &str = r#"
    printf '%s\n' 'a b.c' "it's" '$(echo x)' '' ' pad ' 'é/ü.tar.gz' $'\xff' > odd
    printf 'x , 1\ny,2,3\nz\n' > table; seq 3 > three
    paths=(d/a.b.c .rc a. a/b/ / a//b /a a.b/c ../x.y "'q'")
"#;

/// Each is run with `run` as either program, which must print the same and exit alike.
const CASES: [&str; 23] = [
    r#"run -k echo {} {.} {/} {//} {/.} {#} ::: "${paths[@]}""#,
    r#"run -k --dry-run echo {} {.} {/} {//} {/.} ::: "${paths[@]}""#,
    r#"run -k 'printf "<%s>"' :::: odd; run -k --dry-run echo < odd"#,
    "run -k -r --tag -a odd echo",
    r"tr '\n' '\0' < odd | run -k -0 echo x{}y",
    "run -k -a three echo {3} {-2} {1.} {2/} ::: a/b.c d ::: 1 2",
    "run -k echo ::: a b :::+ 1 2 3 :::: three",
    "run -k --colsep , --tag echo {2}-{1}-{3} :::: table",
    r"run -k --colsep '\s*,\s*' --tagstring {#}:{1} echo {} :::: table",
    r#"run -k --tag 'printf "a\n\nb"; echo {} >&2' ::: 1 2 2> err; cat err"#,
    "run -k --line-buffer --tag seq ::: 3 1 2",
    r"run -k --tagstring 'x\t{}' --wd {} pwd -P '#' ::: /usr /",
    "run -k exit ::: 0 1 2 0",
    "seq 105 | run false",
    "run -j1 --halt now,fail=1 'echo {}; exit {}' ::: 0 5 6",
    "run -j1 --halt soon,fail=2 'echo {}; exit {}' ::: 0 5 6 7",
    "run -j1 --halt now,success=1 'echo {}; exit {}' ::: 3 0 4",
    "run -j1 --halt soon,fail=50% 'echo {}; exit {}' ::: 1 0 2 3",
    "run -j1 --halt now,done=2 'echo {}; exit {}' ::: 1 0 2; run --halt 2 'kill -{} $$' ::: 9",
    "run --retries 3 'echo >> ~/tries; echo {}; false' ::: a; cat tries",
    "V='a b' run --env V 'echo \"$V\" {}' ::: c",
    r"run -k -j1 --timeout 2 --joblog log 'echo {}; {}' ::: true false; cut -f1,6- log
      run --timeout 1 --joblog log 'exec sleep' ::: 60; cut -f1,7- log",
    "run -j1 --joblog log 'echo {}; exit {}' ::: 0 1; run -j1 --resume --joblog log 'echo {}; exit {}' ::: 0 1 00
     run -j1 --resume-failed --joblog log 'echo {}; exit {}' ::: 0 1 00",
];

#[test]
#[ignore = "second tier: needs GNU parallel"]
fn output_and_exit_status_are_those_of_gnu_parallel() {
    let programs = [r#"parallel --will-cite "$@""#, r#""$JINNI" run --local --shell "$@""#];
    std::thread::scope(|scope| {
        for case in CASES {
            scope.spawn(move || {
                let [theirs, ours] = programs.map(|program| {
                    Desk::new().bash(&format!("{PRELUDE}run() {{ {program}; }}; {case}"))
                });
                let seen = |it: &crate::Ran| (it.status, it.stdout.escape_ascii().to_string());
                assert_ne!(seen(&theirs), (0, String::new()), "{case} shows nothing");
                assert_eq!(seen(&ours), seen(&theirs), "{case}\n{}{}", ours.stderr, theirs.stderr);
            });
        }
    });
}

#[test]
#[ignore = "second tier: needs GNU parallel"]
fn a_job_that_gnu_parallel_began_is_resumed() {
    let script = "parallel --will-cite --joblog log echo :::: odd > /dev/null
        echo new | cat - odd | run --resume --joblog log echo";
    Desk::new().prints(&format!("{PRELUDE}{script}"), "new\n");
}
