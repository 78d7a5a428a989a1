//! `jinni run --local`, driven from a shell as people drive it.

mod arguments;
mod files;
mod parallel;
mod processes;

use std::process::{Command, Stdio};

use tempfile::TempDir;

/// `until_` waits for a command to succeed.
const PRELUDE: &str = r#"
    run() { "$JINNI" run --local "$@"; }
    until_() { until "$@" 2>/dev/null; do sleep 0.02; done; }
"#;

/// An empty folder to run scripts in.
struct Desk(TempDir);

#[derive(Debug)]
struct Ran {
    status: i32,
    stdout: Vec<u8>,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn bash(&self, script: &str) -> Ran {
        let output = Command::new("timeout")
            .args(["120", "bash", "-c", &format!("{PRELUDE}{script}")])
            .env("JINNI", env!("CARGO_BIN_EXE_jinni"))
            .env("HOME", self.0.path())
            .current_dir(&self.0)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into();
        Ran { status: output.status.code().unwrap(), stdout: output.stdout, stderr }
    }

    /// Every step must succeed, and say nothing on standard error.
    #[track_caller]
    fn prints(&self, script: &str, expected: &str) {
        let ran = self.bash(&format!("set -eo pipefail; {script}"));
        let stdout = String::from_utf8_lossy(&ran.stdout);
        assert_eq!((ran.status, &*stdout, &*ran.stderr), (0, expected, ""), "{script}");
    }

    /// Returns its standard output.
    #[track_caller]
    fn fails(&self, script: &str, status: i32, phrases: &[&str]) -> String {
        let ran = self.bash(script);
        assert_eq!(ran.status, status, "{script}: {}", ran.stderr);
        for phrase in phrases {
            assert!(ran.stderr.contains(phrase), "{phrase:?} is missing from:\n{}", ran.stderr);
        }
        String::from_utf8_lossy(&ran.stdout).into()
    }
}
