//! Which of the source's other tracks go into the output, and how.

use std::{ffi::OsString, path::Path};

use super::{Output, extension};
use crate::{
    JobError,
    ffmpeg::{
        self, Process,
        probe::{FirstFrame, Track},
    },
    source::{Media, Source},
};

/// Formats that hold one video stream and nothing else.
const BARE: [&str; 7] = ["264", "h264", "265", "h265", "hevc", "ivf", "obu"];

/// The muxer's arguments for all that is not the new video. They are empty for Y4M.
#[derive(Default)]
pub struct Tracks {
    /// The seconds by which the video starts after the earliest track.
    pub(super) delay: f64,
    pub(super) arguments: Vec<OsString>,
    /// A second output, which follows the real one.
    pub(super) decoy: Vec<&'static str>,
}

impl Tracks {
    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }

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
        let Media { path, probe, .. } = media;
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
        if !kept.is_empty() && attempt(path, &kept, &trial).is_err() {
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

        let mut arguments = vec!["-i".into(), ffmpeg::url(path)];
        arguments
            .extend(["-map", "0:0", "-map_metadata", "1", "-map_chapters", "1"].map(Into::into));
        arguments.extend(mapping(&kept, 1).map(Into::into));
        if let Some(language) = probe.video.tags.get("language") {
            arguments.extend(["-metadata:s:0".into(), format!("language={language}").into()]);
        }
        // In these formats ffmpeg counts time from the earliest track that it uses, so it must use
        // the old video too.
        let decoy = ["-map", "1:V:0", "-c", "copy", "-f", "null", "-"];
        let decoy = if probe.closes_gaps() { decoy.into() } else { Vec::new() };
        Ok(Self { delay: probe.delay(&FirstFrame::of(path, &source.name)?), arguments, decoy })
    }
}

/// A track and its codec, where `None` is the container's usual one.
type Choice<'a> = (&'a Track, Option<&'static str>);

/// The input that has the tracks, and the first of them in the output, have the same number.
fn mapping(choices: &[Choice], first: usize) -> impl Iterator<Item = String> {
    choices.iter().zip(first..).flat_map(move |((track, codec), place)| {
        let codec = codec.map(|codec| [format!("-c:{place}"), codec.into()]);
        ["-map".into(), format!("{first}:{}", track.index)]
            .into_iter()
            .chain(codec.into_iter().flatten())
    })
}

/// Writes the first moment of the tracks.
fn attempt(source: &Path, choices: &[Choice], trial: &Path) -> Result<(), JobError> {
    let mut command = ffmpeg::ffmpeg();
    command.arg("-i").arg(ffmpeg::url(source)).args(mapping(choices, 0));
    command.args(["-t", "0.1"]).arg(ffmpeg::url(trial));
    let purpose = || "a trial".to_owned();
    let (_, log) = Process::run(&mut command, purpose())?;
    // MPEG-TS takes any track, and only warns that no player will find it.
    match log.tail.into_iter().find(|line| line.contains("private data stream")) {
        Some(log) => Err(JobError::Ffmpeg { purpose: purpose(), log }),
        None => Ok(()),
    }
}
