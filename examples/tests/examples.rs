//! Runs the examples as a user does, on the embedded grid.

use std::{
    env, fs,
    path::Path,
    process::{Command, Output, Stdio},
};

use tempfile::{TempDir, tempdir};

/// A folder of input files, and a state folder that has joined no grid.
struct Sandbox {
    files: TempDir,
    home: TempDir,
}

impl Sandbox {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let sandbox = Self { files: tempdir().unwrap(), home: tempdir().unwrap() };
        for (name, content) in files {
            let path = sandbox.files.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        sandbox
    }

    fn example(&self, name: &str) -> Command {
        let test = env::current_exe().unwrap();
        let folder = test.ancestors().nth(2).unwrap().join("examples");
        let program = folder.join(name).with_extension(env::consts::EXE_EXTENSION);
        assert!(program.exists(), "`cargo test` builds the examples only when no target is named");
        let mut command = Command::new(program);
        command.current_dir(&self.files).env("JINNI_HOME", self.home.path());
        command.env_remove("JINNI_TOKEN");
        command
    }

    fn wordcount(&self, paths: &[&str]) -> Output {
        self.example("wordcount").args(paths).output().unwrap()
    }
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn assert_prints(output: &Output, expected: &[u8]) {
    assert!(output.status.success(), "{}", stderr(output));
    let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n');
    for (line, expected) in lines(&output.stdout).zip(lines(expected)) {
        assert!(line == expected, "{:.80} != {:.80}", line.escape_ascii(), expected.escape_ascii());
    }
    assert_eq!(output.stdout.len(), expected.len());
}

#[test]
fn the_stencil_matches_its_sequential_result() {
    let output = Sandbox::with(&[]).example("stencil").output().unwrap();
    assert_prints(&output, b"a group of 1 matches the sequential result, bit for bit\n");
}

#[test]
fn a_user_defined_architecture_learns_what_a_linear_one_cannot() {
    let output = Sandbox::with(&[]).example("architecture").output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    let text = String::from_utf8(output.stdout).unwrap();
    let percent = |line: &str| line.split([' ', '%']).nth(1).unwrap().parse::<f64>().unwrap();
    let [softmax, gated] = [0, 1].map(|line| percent(text.lines().nth(line).unwrap()));
    assert!(softmax < 60.0 && gated > 95.0, "{text}");
}

#[test]
fn oil_paint_flattens_a_speck() {
    let sandbox = Sandbox::with(&[("in.pgm", b"P2 9 1 255  7 7 7 7 7 7 7 11 7")]);
    let output = sandbox.example("oil_paint").args(["in.pgm", "out.pgm"]).output().unwrap();
    assert_prints(&output, b"painted 9x1, 8-bit grey\n");
    let painting = fs::read(sandbox.files.path().join("out.pgm")).unwrap();
    assert_eq!(painting, b"P5\n9 1\n255\n\x07\x07\x07\x07\x07\x07\x07\x08\x07");
}

#[test]
fn pi_prints_pi() {
    assert_prints(&Sandbox::with(&[]).example("pi").output().unwrap(), b"3.141592653590\n");
}

#[test]
fn words_are_ordered_by_count_and_never_span_files() {
    let sandbox = Sandbox::with(&[
        ("one", b"b\x0ba\x0cc\r\n\tb  \xe9t\xe9"),
        ("empty", b""),
        ("deep/er/two", b"c B b"),
    ]);
    let output = sandbox.wordcount(&["one", "empty", "deep"]);
    assert_prints(&output, b"3\tb\n2\tc\n1\tB\n1\ta\n1\t\xe9t\xe9\n");
    assert!(stderr(&output).contains("8 words"));
    assert_prints(&sandbox.wordcount(&["empty"]), b"");
}

#[test]
fn a_byte_order_mark_selects_the_encoding() {
    let sandbox = Sandbox::with(&[
        ("plain", "né".as_bytes()),
        ("utf-8", "\u{feff}né".as_bytes()),
        ("utf-16le", b"\xff\xfen\0\xe9\0"),
        ("utf-16be", b"\xfe\xff\0n\0\xe9"),
    ]);
    assert_prints(&sandbox.wordcount(&["."]), "4\tné\n".as_bytes());
}

#[test]
fn no_word_is_cut_between_chunks() {
    let (short, long) = ("s".repeat(1000), "l".repeat(5 << 20));
    let run = format!("{short} ").repeat(5000);
    let sandbox = Sandbox::with(&[("text", format!("{run}{long} {run}").as_bytes())]);
    let expected = format!("10000\t{short}\n1\t{long}\n");
    assert_prints(&sandbox.wordcount(&["text"]), expected.as_bytes());
}

#[test]
#[cfg(unix)]
fn links_are_followed_only_when_named() {
    let sandbox = Sandbox::with(&[("folder/text", b"word")]);
    let links = [("folder/loop", "."), ("folder/broken", "gone"), ("folder/copy", "text")];
    for (link, target) in links {
        std::os::unix::fs::symlink(target, sandbox.files.path().join(link)).unwrap();
    }
    for path in ["folder", "folder/loop", "folder/copy"] {
        assert_prints(&sandbox.wordcount(&[path]), b"1\tword\n");
    }
}

#[test]
fn a_missing_file_is_named_and_no_counts_are_printed() {
    let output = Sandbox::with(&[("here", b"word")]).wordcount(&["here", "gone.txt"]);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(stderr(&output).contains("cannot read \"gone.txt\""), "{}", stderr(&output));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::with(&[("text", b"word")]);
    let (_, closed) = std::io::pipe().unwrap();
    let mut command = sandbox.example("wordcount");
    let output = command.arg("text").stdout(closed).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
}

#[test]
#[ignore = "second tier: needs coreutils"]
fn counts_of_real_text_match_coreutils() {
    const PIPELINE: &str = r#"
        find "$@" -type f -exec sh -c 'for file; do cat "$file"; echo; done' sh {} + |
            tr -s '[:space:]' '\n' | grep -av '^$' | sort | uniq -c | sort -k1,1nr -k2 |
            sed -E 's/^ *([0-9]+) /\1\t/'"#;
    let sources = ["proto", "net", "codec", "examples"];
    let sources = sources.map(|name| format!("{}/../{name}", env!("CARGO_MANIFEST_DIR")));
    let mut paths = Vec::from_iter(sources.iter().map(String::as_str));
    paths.extend(Some("/usr/share/common-licenses").filter(|path| Path::new(path).exists()));

    let mut shell = Command::new("sh");
    let expected = shell.args(["-c", PIPELINE, "sh"]).args(&paths).env("LC_ALL", "C").output();
    let expected = expected.unwrap().stdout;
    assert!(expected.len() > 10_000);
    assert_prints(&Sandbox::with(&[]).wordcount(&paths), &expected);
}
