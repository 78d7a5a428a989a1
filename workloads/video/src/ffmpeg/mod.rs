//! Running ffmpeg and ffprobe, and telling from what they say whether all went well.

pub mod nut;
pub mod probe;

use std::{
    collections::VecDeque,
    ffi::OsString,
    io::{BufRead, BufReader, Read},
    os::fd::AsFd,
    path::Path,
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    thread::{self, JoinHandle},
};

use crate::{JobError, job::SALVAGE_HINT};

/// ffmpeg says these of an input that is cut short, and then ends with success.
const SIGNS_OF_DAMAGE: [&str; 6] = [
    "partial file",
    "File ended prematurely",
    "Packet corrupt",
    "error while decoding MB",
    "ac-tex damaged",
    "Warning MVs not available",
];
const KEPT_LINES: usize = 6;
/// The most that Linux grants without privileges.
const PIPE_BYTES: usize = 1 << 20;

/// An ffmpeg that never asks, and logs warnings and errors with their level.
pub fn ffmpeg() -> Command {
    let mut command = tool("ffmpeg");
    command.args(["-nostdin", "-nostats", "-y"]);
    command
}

fn tool(program: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["-hide_banner", "-v", "level+warning"]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A path that ffmpeg takes for neither an option nor a protocol.
pub fn url(path: &Path) -> OsString {
    let mut url = OsString::from("file:");
    url.push(path);
    url
}

/// Lets a pipe's two ends take fewer turns. Anything else is left as it is.
pub fn widen(pipe: impl AsFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, PIPE_BYTES);
}

/// A running ffmpeg or ffprobe. Dropping it kills the process.
pub struct Process {
    /// Whether to overlook signs that its input is damaged.
    pub salvage: bool,
    child: Child,
    log: Option<JoinHandle<Log>>,
    purpose: String,
}

/// What a process said on stderr.
#[derive(Default)]
pub struct Log {
    /// The first lines that are more than warnings.
    pub errors: Vec<String>,
    /// The last lines of all.
    pub tail: VecDeque<String>,
    damage: Option<String>,
}

impl Process {
    /// `purpose` completes "... failed", as "reading x" does.
    pub fn start(command: &mut Command, purpose: String) -> Result<Self, JobError> {
        let mut child = command.spawn().map_err(|cause| JobError::NoFfmpeg {
            program: command.get_program().display().to_string(),
            purpose: purpose.clone(),
            cause,
        })?;
        let stderr = child.stderr.take().expect("`tool` pipes it");
        Ok(Self { salvage: false, child, log: Some(thread::spawn(|| Log::read(stderr))), purpose })
    }

    /// Runs a command to its end, and returns what it printed.
    pub fn run(command: &mut Command, purpose: String) -> Result<(Vec<u8>, Log), JobError> {
        let (mut process, mut printed) = (Self::start(command, purpose)?, Vec::new());
        process.stdout().read_to_end(&mut printed).map_err(JobError::reading("ffmpeg's output"))?;
        Ok((printed, process.finish()?))
    }

    pub fn stdin(&mut self) -> ChildStdin {
        let pipe = self.child.stdin.take().expect("it is piped, and taken once");
        widen(&pipe);
        pipe
    }

    pub fn stdout(&mut self) -> ChildStdout {
        let pipe = self.child.stdout.take().expect("it is piped, and taken once");
        widen(&pipe);
        pipe
    }

    /// Waits for it to succeed. The caller must have closed the pipes, or read them out.
    pub fn finish(&mut self) -> Result<Log, JobError> {
        let status = self.child.wait().map_err(|cause| self.failure(cause.to_string()))?;
        let mut log = self.log.take().and_then(|reader| reader.join().ok()).unwrap_or_default();
        log.damage.take_if(|_| self.salvage);
        match (status.success(), log.errors.is_empty()) {
            (true, _) => Ok(log),
            (false, true) => Err(self.failure(status.to_string())),
            (false, false) if log.errors[0].contains("output format for") => {
                Err(self.failure("ffmpeg knows no container with that extension".into()))
            }
            (false, false) => Err(self.failure(log.errors.join("; "))),
        }
    }

    pub fn failure(&self, log: String) -> JobError {
        JobError::Ffmpeg { purpose: self.purpose.clone(), log }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Log {
    fn read(stderr: impl Read) -> Self {
        let mut log = Self::default();
        for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
            log.add(&String::from_utf8_lossy(&line));
        }
        log
    }

    /// A line is `[component @ address] [level] text`. Encoders' own lines have neither part.
    fn add(&mut self, line: &str) {
        const LEVELS: [&str; 4] = ["[info] ", "[warning] ", "[error] ", "[fatal] "];
        let parts = LEVELS.iter().find_map(|level| Some((*level, line.split_once(level)?.1)));
        let (level, text) = parts.unwrap_or(("", line));
        let text = text.trim().replace(char::is_control, " ");
        if self.damage.is_none() && SIGNS_OF_DAMAGE.iter().any(|sign| text.contains(sign)) {
            self.damage = Some(text.clone());
        }
        let is_error = LEVELS[2..].contains(&level) || text.to_lowercase().contains("[error]");
        let is_error = is_error && !text.is_empty();
        if is_error && self.errors.len() < KEPT_LINES && !self.errors.contains(&text) {
            self.errors.push(text.clone());
        }
        if self.tail.len() == KEPT_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(text);
    }

    /// Fails if the input that the process read was cut short.
    pub fn check_whole(&self, name: &str) -> Result<(), JobError> {
        let Some(sign) = &self.damage else { return Ok(()) };
        Err(JobError::Damaged {
            name: name.into(),
            detail: format!("ffmpeg says \"{sign}\"; {SALVAGE_HINT}"),
        })
    }
}
