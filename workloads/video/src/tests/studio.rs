//! A folder in which ffmpeg makes sources, jobs run, and ffmpeg judges what they wrote.

use std::{fs, path::PathBuf, process::Command};

use jinni::Grid;
use tempfile::TempDir;

use crate::{Job, JobError, Method, Progress, Summary};

pub(super) struct Studio {
    pub grid: Grid,
    folder: TempDir,
}

/// A file as a player has it.
#[derive(Debug)]
pub(super) struct Timeline {
    /// A checksum of each frame.
    pub pictures: Vec<String>,
    /// When each is shown, in seconds from the last of the sound.
    times: Vec<f64>,
}

impl Studio {
    pub fn new() -> Self {
        Self { grid: Grid::local_blocking().unwrap(), folder: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Gives the notes too.
    pub fn run(
        &self,
        input: &str,
        output: &str,
        method: Method,
    ) -> Result<(Summary, Vec<String>), JobError> {
        let (job, mut notes) = (Job::new(self.path(input), self.path(output), method), Vec::new());
        let summary = job.open()?.run(&self.grid, |progress| {
            if let Progress::Note(note) = progress {
                notes.push(note);
            }
        })?;
        Ok((summary, notes))
    }

    /// Among ffmpeg's arguments, `PICTURES:n` is an input of n frames, and `SOUND` one of a tone.
    pub fn make(&self, name: &str, arguments: &str) {
        let expand = |word: &str| match word.strip_prefix("PICTURES:").map(str::parse::<f64>) {
            Some(frames) => {
                format!("-f lavfi -i testsrc2=s=176x144:r=25:d={}", frames.unwrap() / 25.0)
            }
            None => word.replace("SOUND", "-f lavfi -i sine=d=4:r=48000"),
        };
        let arguments = Vec::from_iter(arguments.split(' ').map(expand)).join(" ");
        self.call("ffmpeg", &arguments, name, "");
    }

    pub fn probe(&self, name: &str, question: &str) -> String {
        self.call("ffprobe", question, name, "")
    }

    /// Every field of the bitstream up to its first picture.
    pub fn headers(&self, name: &str) -> String {
        let mut command = Command::new("ffmpeg");
        command
            .arg("-i")
            .arg(self.path(name))
            .args("-c copy -bsf:v trace_headers -frames 1 -f null -".split(' '));
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    }

    pub fn timeline(&self, name: &str) -> Timeline {
        let options =
            "-map 0:v -map 0:a:0? -c:a copy -fps_mode passthrough -enc_time_base:v 1/90000";
        let table = self.call("ffmpeg", "-i", name, &format!("{options} -f framemd5 -"));
        let rows = |stream: &str| {
            let unit = table.lines().find_map(|line| line.strip_prefix(&format!("#tb {stream}: ")));
            let unit = unit.and_then(crate::ffmpeg::probe::ratio).map_or(0.0, |it| it.value());
            let rows = table.lines().map(|line| Vec::from_iter(line.split(',').map(str::trim)));
            let rows = rows.filter(|row| row[0] == stream);
            Vec::from_iter(
                rows.map(|row| (row[2].parse::<f64>().unwrap() * unit, row[5].to_owned())),
            )
        };
        let (video, sound) = (rows("0"), rows("1"));
        // A container may drop the sound that an edit list hides, so its end is what stays put.
        let origin = sound.last().unwrap_or(&video[0]).0;
        let (times, pictures) = video.into_iter().map(|(time, sum)| (time - origin, sum)).unzip();
        Timeline { pictures, times }
    }

    /// Any complaint fails the test, but those made of all H.261, and of H.264 that starts with an
    /// open group.
    fn call(&self, program: &str, before: &str, name: &str, after: &str) -> String {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).args(["-v", "error"]).args(before.split_whitespace());
        command.arg(format!("file:{name}")).args(after.split_whitespace()).env("SVT_LOG", "1");
        let output = command.output().expect("ffmpeg must be installed");
        let stderr = String::from_utf8_lossy(&output.stderr);
        let is_quiet = stderr.lines().all(|it| {
            ["no keyframe", "mmco: unref", "repeated"].iter().any(|usual| it.contains(usual))
        });
        assert!(output.status.success() && is_quiet, "{command:?}: {stderr}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Timeline {
    /// Matroska rounds to milliseconds.
    #[track_caller]
    pub fn assert_timed_as(&self, other: &Self) {
        let is_close = self.times.iter().zip(&other.times).all(|(a, b)| (a - b).abs() < 0.002);
        let (ours, theirs) = (&self.times, &other.times);
        assert!(is_close && ours.len() == theirs.len(), "{ours:.3?}\nagainst\n{theirs:.3?}");
    }
}
