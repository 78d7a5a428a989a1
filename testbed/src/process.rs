//! Programs under test, and what they wrote.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::{wait_for, wait_until};

const REPORTED_LINES: usize = 40;
const REPORTED_COLUMNS: usize = 300;

/// A program started on a machine. Dropping this handle leaves it running until the LAN ends.
#[derive(Clone)]
pub struct Process(Arc<Started>);

struct Started {
    label: String,
    child: Mutex<Child>,
    stdout: PathBuf,
    stderr: PathBuf,
    at: Instant,
}

/// How a program ended.
#[derive(Debug)]
pub struct Exit {
    /// Its exit code or signal.
    pub status: ExitStatus,
    /// All that it wrote to standard output.
    pub stdout: String,
    /// All that it wrote to standard error.
    pub stderr: String,
    /// From its start until its end was seen.
    pub took: Duration,
}

impl Process {
    /// Output goes to files named after `log`, so a program never blocks on a full pipe.
    pub(crate) fn start(mut command: Command, label: String, log: &Path) -> Self {
        let [stdout, stderr] = ["out", "err"].map(|stream| log.with_extension(stream));
        let create = |path| File::create(path).expect("the scratch folder is writable");
        command.stdout(create(&stdout)).stderr(create(&stderr));
        let at = Instant::now();
        let child = Mutex::new(command.spawn().expect("util-linux should be installed"));
        Self(Arc::new(Started { label, child, stdout, stderr, at }))
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        read(&self.0.stdout)
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        read(&self.0.stderr)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.child.lock().id()
    }

    /// Whether it has yet to end.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Signals this process alone, which must be running.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        let mut child = self.0.child.lock();
        // Once it has been reaped, its id may be another's.
        assert!(matches!(child.try_wait(), Ok(None)), "{} has ended", self.label());
        kill_process(Pid::from_child(&child), signal).expect("a child can be signalled");
    }

    /// Waits until its standard error contains `text`, and returns the time since it started.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) -> Duration {
        let what = format!("{} to say {text:?}", self.label());
        let mut said = false;
        wait_until(&what, || {
            let ended = !self.is_running();
            said = self.stderr().contains(text);
            said || ended
        });
        assert!(said, "it ended while we were waiting for {what}");
        self.0.at.elapsed()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&self) -> Exit {
        let status = wait_for(&format!("{} to end", self.label()), || self.status());
        Exit { status, took: self.0.at.elapsed(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Waits for it to end, which it must do successfully.
    #[track_caller]
    pub fn succeed(&self) -> Exit {
        let exit = self.wait();
        assert!(exit.status.success(), "{} ended with {}", self.label(), exit.status);
        exit
    }

    /// Waits for it to end, which it must do by reporting an error: no signal, and no panic.
    #[track_caller]
    pub fn fail(&self) -> Exit {
        let exit = self.wait();
        let is_error = matches!(exit.status.code(), Some(1 | 2));
        assert!(
            is_error,
            "{} should report an error, but ended with {}",
            self.label(),
            exit.status
        );
        exit
    }

    pub(crate) fn label(&self) -> &str {
        &self.0.label
    }

    /// Its state and the end of its output, for a person to read.
    pub(crate) fn report(&self) -> String {
        let state = self.status().map_or("running".into(), |status| status.to_string());
        let mut report = format!("---- {} ({state})\n", self.label());
        for (stream, text) in [("out", self.stdout()), ("err", self.stderr())] {
            for line in text.lines().skip(text.lines().count().saturating_sub(REPORTED_LINES)) {
                report += &format!("{stream}| {line:.REPORTED_COLUMNS$}\n");
            }
        }
        report
    }

    fn status(&self) -> Option<ExitStatus> {
        self.0.child.lock().try_wait().expect("a child can be waited for")
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn checked(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(cause) => panic!("cannot run {:?}: {cause}", command.get_program()),
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}:\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn read(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).expect("the LAN still exists")).into_owned()
}
