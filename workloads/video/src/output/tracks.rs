//! Which of the source's other tracks go into the output, and how.

use std::{ffi::OsString, path::Path, process::Command};

use super::{Output, extension};
use crate::{
    JobError,
    ffmpeg::{
        self, Process,
        probe::{self, Track},
    },
    source::{Media, Source},
};

/// Formats that hold one video stream and nothing else.
const BARE: [&str; 7] = ["264", "h264", "265", "h265", "hevc", "ivf", "obu"];
/// MP4 and Matroska hold these as they are, which saves a trial.
const USUAL_SOUND: [&str; 4] = ["aac", "ac3", "eac3", "mp3"];

/// The muxer's arguments for all that is not the new video. They are empty for Y4M.
#[derive(Default)]
pub struct Tracks {
    /// The seconds by which the video starts after the earliest track.
    pub(super) delay: f64,
    pub(super) arguments: Vec<OsString>,
    /// A second output, which follows the real one.
    pub(super) decoy: Vec<String>,
    /// The source's name, if the muxer is to notice a cut that only these tracks reach.
    pub(super) checked: Option<String>,
    /// Whether there is sound or the like, and not only tags and chapters.
    pub has_others: bool,
}

impl Tracks {
    /// Finds out now what the container can hold, and not after the encoding.
    pub fn plan(
        source: &Source,
        output: &Output,
        notes: &mut Vec<String>,
    ) -> Result<Self, JobError> {
        let extension = output.path.as_deref().map(extension).unwrap_or_default();
        let Some(media) = source.media().filter(|_| !BARE.contains(&&*extension)) else {
            return Ok(Self::default());
        };
        let Media { path, probe, first, salvage } = media;
        let describe =
            |it: &Track| format!("track {} ({} {})", it.index, it.codec_name, it.codec_type);
        let (mut kept, left): (Vec<_>, Vec<_>) =
            probe.others.iter().map(|it| (it, Some("copy"))).partition(|(track, _)| match &*track
                .codec_type
            {
                "attachment" => extension == "mkv",
                kind => matches!(kind, "audio" | "subtitle"),
            });
        // MP4 keeps its chapters in a track of this kind.
        let left = left.iter().filter(|(track, _)| track.codec_name != "bin_data");
        notes.extend(left.map(|(track, _)| format!("{} is left out", describe(track))));

        let trial = output.scratch().join("trial").with_extension(&extension);
        let is_usual = |(track, _): &Choice| {
            matches!(&*extension, "mp4" | "mkv") && USUAL_SOUND.contains(&&*track.codec_name)
        };
        if !kept.iter().all(is_usual) && attempt(path, &kept, &trial).is_err() {
            for choice in kept.iter_mut().filter(|it| it.0.codec_type != "attachment") {
                if attempt(path, &[*choice], &trial).is_ok() {
                    continue;
                }
                let is_mp4 = matches!(&*extension, "mp4" | "m4v" | "mov");
                choice.1 = (is_mp4 && choice.0.codec_type == "subtitle").then_some("mov_text");
                let track = describe(choice.0);
                attempt(path, &[*choice], &trial).map_err(|cause| JobError::Unsupported {
                    name: output.name.clone(),
                    detail: format!("cannot hold {track}, as an .mkv could ({cause})"),
                })?;
                notes.push(format!("{track} is converted, since .{extension} cannot hold it"));
            }
        }

        // The source is read once more for each further lead that its tracks have.
        let (mut leads, mut mappings) = (vec![0], Vec::new());
        for (choice, place) in kept.iter().zip(1..) {
            let lead = opus_lead(path, *choice, &trial)?;
            let input = leads.iter().position(|it| *it == lead).unwrap_or(leads.len());
            leads.extend((input == leads.len()).then_some(lead));
            mappings.extend(mapping(choice, 1 + input, place));
        }
        let mut arguments = Vec::new();
        for lead in &leads {
            arguments.extend(["-itsoffset", &format!("{lead}ms"), "-i"].map(OsString::from));
            arguments.push(ffmpeg::url(path));
        }
        arguments
            .extend(["-map", "0:0", "-map_metadata", "1", "-map_chapters", "1"].map(Into::into));
        arguments.extend(mappings.into_iter().map(Into::into));
        if let Some(language) = probe.video.tags.get("language") {
            arguments.extend(["-metadata:s:0".into(), format!("language={language}").into()]);
        }
        // In these formats ffmpeg counts time from the earliest track that it uses, so it must use
        // the old video too.
        let mut decoy = Vec::new();
        if probe.closes_gaps() {
            decoy.extend((1..=leads.len()).flat_map(|it| ["-map".into(), format!("{it}:V:0")]));
            decoy.extend(["-c", "copy", "-f", "null", "-"].map(String::from));
        }
        let checked = (!salvage && !probe.closes_gaps()).then(|| source.name.clone());
        Ok(Self {
            delay: probe.delay(first),
            arguments,
            decoy,
            checked,
            has_others: !kept.is_empty(),
        })
    }
}

/// A track and its codec, where `None` is the container's usual one.
type Choice<'a> = (&'a Track, Option<&'static str>);

/// Takes a track from the input of this number, to this place in the output.
fn mapping((track, codec): &Choice, input: usize, place: usize) -> Vec<String> {
    let mut words = vec!["-map".into(), format!("{input}:{}", track.index)];
    words.extend(codec.iter().flat_map(|codec| [format!("-c:{place}"), codec.to_string()]));
    words
}

/// Writes the first moment of the tracks.
fn attempt(source: &Path, choices: &[Choice], trial: &Path) -> Result<(), JobError> {
    let mut command = ffmpeg::ffmpeg();
    command.arg("-i").arg(ffmpeg::url(source));
    command.args(choices.iter().zip(0..).flat_map(|(choice, place)| mapping(choice, 0, place)));
    command.args(["-t", "0.1"]).arg(ffmpeg::url(trial));
    let purpose = || "a trial".to_owned();
    let (_, log) = Process::run(&mut command, purpose())?;
    // MPEG-TS takes any track, and only warns that no player will find it.
    match log.tail.into_iter().find(|line| line.contains("private data stream")) {
        Some(log) => Err(JobError::Ffmpeg { purpose: purpose(), log }),
        None => Ok(()),
    }
}

/// The milliseconds by which a track would come out early. Matroska's readers subtract Opus's codec
/// delay from every time, and some releases of ffmpeg write the times without adding it. So this
/// measures what becomes of a packet that is written once more.
fn opus_lead(source: &Path, choice: Choice, trial: &Path) -> Result<i64, JobError> {
    // It keeps the times positive, where the muxer leaves them alone.
    const OFFSET: f64 = 1.0;
    let (track, codec) = choice;
    let extension = extension(trial);
    let may_be_opus =
        track.codec_name == "opus" || (track.codec_type == "audio" && codec.is_none());
    if !may_be_opus || !matches!(&*extension, "mkv" | "webm") {
        return Ok(0);
    }
    let write = |command: &mut Command, to: &Path| {
        Process::run(command.args(["-frames:a", "2"]).arg(ffmpeg::url(to)), "a trial".into())?;
        // A track with no packets leaves a file that cannot be read.
        Ok::<_, JobError>(probe::start(to, "a trial").ok().flatten())
    };
    let mut command = ffmpeg::ffmpeg();
    command.arg("-i").arg(ffmpeg::url(source)).args(mapping(&choice, 0, 0));
    let Some(once) = write(&mut command, trial)? else { return Ok(0) };
    let mut command = ffmpeg::ffmpeg();
    command.args(["-copyts", "-i"]).arg(ffmpeg::url(trial));
    command.args(["-c", "copy", "-output_ts_offset", &OFFSET.to_string()]);
    let twice = write(&mut command, &trial.with_file_name("again").with_extension(extension))?;
    Ok(twice.map_or(0, |twice| (1e3 * (once + OFFSET - twice)).round() as i64))
}
