//! What every host tells its ffmpeg, so that each chunk keeps what the source has.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Library, Modern};
use crate::{
    JobError,
    ffmpeg::probe::{FirstFrame, Track, UNSPECIFIED, ratio, side_data},
};

/// Metadata for each scene or frame, which no encoder here can be handed.
const DYNAMIC_HDR: [&str; 3] = ["DOVI", "Dolby Vision", "HDR Dynamic Metadata"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub filters: Vec<String>,
    pub arguments: Vec<String>,
    /// What the encoder must take, unless the user has chosen a conversion.
    pub pixel_format: Option<String>,
}

impl Recipe {
    pub fn new(
        modern: &Modern,
        name: &str,
        video: &Track,
        first: &FirstFrame,
    ) -> Result<Self, JobError> {
        let side = |kind| {
            side_data(&first.side_data_list, kind).or(side_data(&video.side_data_list, kind))
        };
        if DYNAMIC_HDR.into_iter().any(|kind| side(kind).is_some()) {
            let detail = "has Dolby Vision or HDR10+ metadata, which would be lost".into();
            return Err(JobError::Unsupported { name: name.into(), detail });
        }
        let library = modern.library;
        let mut filters = Vec::from_iter(plain_range(video));
        filters.push(colour_tags(video));
        // Each task has one core. Every key frame repeats the parameter sets, which differ between
        // hosts with different releases of an encoder.
        let (flag, basics) = match library {
            Library::X264 => ("-x264-params", "stitchable=1:repeat-headers=1"),
            Library::X265 => (
                "-x265-params",
                "pools=none:frame-threads=1:repeat-headers=1:info=0:log-level=error",
            ),
            Library::SvtAv1 => ("-svtav1-params", "lp=1"),
        };
        let mut parameters = vec![basics.to_owned()];
        parameters.extend(side("Mastering display").and_then(|it| mastering_display(library, it)));
        parameters.extend(side("Content light level").map(|it| light_level(library, it)));

        let mut arguments = ["-c:v", library.name(), "-threads", "1"].map(String::from).to_vec();
        let mut option = |flag: &str, value: Option<String>| {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        };
        option("-crf", modern.crf.map(|crf| crf.to_string()));
        option("-preset", modern.preset.clone());
        let siting = Some(video.chroma_location.clone()).filter(|it| !it.is_empty());
        option("-chroma_sample_location", siting);

        // ffmpeg heeds only the last of an option, so the user's are added to these two.
        let (mut words, mut converts) = (modern.arguments.iter(), false);
        while let Some(word) = words.next() {
            let bare = word.split(':').next().unwrap_or_default();
            converts |= matches!(bare, "-vf" | "-filter" | "-pix_fmt");
            match bare {
                "-vf" | "-filter" => filters.extend(words.next().cloned()),
                _ if bare == flag => parameters.extend(words.next().cloned()),
                _ => arguments.push(word.clone()),
            }
        }
        arguments.extend([flag.into(), parameters.join(":")]);
        let pixel_format = (!converts).then(|| video.pix_fmt.replace("yuvj", "yuv"));
        Ok(Self { filters, arguments, pixel_format })
    }
}

/// The filters that turn the pictures as a player would. `None` if it is by no right angle.
pub fn upright(video: &Track) -> Option<&'static [&'static str]> {
    let Some(entry) = side_data(&video.side_data_list, "Display Matrix") else { return Some(&[]) };
    // Each row of the matrix follows its number and a colon.
    let words = entry["displaymatrix"].as_str()?.split_whitespace();
    let signs: Vec<_> = words.filter_map(|word| word.parse().ok().map(i64::signum)).collect();
    let [a, b, _, c, d, ..] = signs[..] else { return None };
    Some(match [a, b, c, d] {
        [1, 0, 0, 1] => &[],
        [0, 1, -1, 0] => &["transpose=clock"],
        [-1, 0, 0, -1] => &["hflip", "vflip"],
        [0, -1, 1, 0] => &["transpose=cclock"],
        _ => return None,
    })
}

/// Renames a `yuvj` format, which some encoders lack, and changes no sample.
pub fn plain_range(video: &Track) -> Option<String> {
    let sampling = video.pix_fmt.strip_prefix("yuvj")?;
    Some(format!("scale=in_range=pc:out_range=pc,format=yuv{sampling}"))
}

/// A source may have these in its container alone, which does not travel.
fn colour_tags(video: &Track) -> String {
    let colour = video.colour();
    let range =
        if matches!(&*video.color_range, "tv" | "pc") { &video.color_range } else { "auto" };
    let codes = [
        ("color_primaries", colour.primaries),
        ("color_trc", colour.transfer),
        ("colorspace", colour.matrix),
    ];
    let known = codes.into_iter().filter(|(_, code)| *code != UNSPECIFIED);
    known.fold(format!("setparams=range={range}"), |all, (tag, code)| format!("{all}:{tag}={code}"))
}

fn mastering_display(library: Library, entry: &Value) -> Option<String> {
    let pair = |keys: [String; 2], units: f64| {
        // A luminance of nothing is no ratio of two positive numbers.
        let value = |key: &str| Some(ratio(entry[key].as_str()?).map_or(0.0, |it| it.value()));
        let (one, other) = (value(&keys[0])?, value(&keys[1])?);
        Some(match library {
            Library::SvtAv1 => format!("({one:.5},{other:.5})"),
            _ => format!("({:.0},{:.0})", one * units, other * units),
        })
    };
    let point = |colour: &str| pair([format!("{colour}_x"), format!("{colour}_y")], 50_000.0);
    let luminance = pair(["max_luminance".into(), "min_luminance".into()], 10_000.0)?;
    let key = if library == Library::X265 { "master-display" } else { "mastering-display" };
    let [green, blue, red, white] = ["green", "blue", "red", "white_point"].map(point);
    Some(format!("{key}=G{}B{}R{}WP{}L{luminance}", green?, blue?, red?, white?))
}

fn light_level(library: Library, entry: &Value) -> String {
    let key = match library {
        Library::X264 => "cll",
        Library::X265 => "max-cll",
        Library::SvtAv1 => "content-light",
    };
    let level = |key: &str| entry[key].as_u64().unwrap_or(0);
    format!("{key}={},{}", level("max_content"), level("max_average"))
}
