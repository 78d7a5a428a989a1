//! What every host tells its ffmpeg, so that each chunk keeps what the source has.

use serde::{Deserialize, Serialize};

use super::{Library, Modern, hdr::Hdr10};
use crate::ffmpeg::probe::{Track, UNSPECIFIED, side_data};

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub filters: Vec<String>,
    pub arguments: Vec<String>,
    /// What the encoder must take, unless the user has chosen a conversion.
    pub pixel_format: Option<String>,
    /// For the decoder, as the arguments have it for the encoder.
    pub threads: u32,
}

impl Recipe {
    pub fn new(modern: &Modern, video: &Track, hdr: &Hdr10, threads: u32) -> Self {
        let library = modern.library;
        let mut filters = Vec::from_iter(plain_range(video));
        filters.push(colour_tags(video));
        // Every key frame repeats the parameter sets, which differ between hosts with different
        // releases of an encoder.
        let (flag, basics) = match library {
            Library::X264 => ("-x264-params", "stitchable=1:repeat-headers=1".into()),
            Library::X265 => {
                let pool = if threads == 1 { "none".into() } else { threads.to_string() };
                let sharing = format!("pools={pool}:frame-threads={}", threads.div_ceil(3));
                ("-x265-params", sharing + ":repeat-headers=1:info=0:log-level=error")
            }
            Library::SvtAv1 => ("-svtav1-params", format!("lp={threads}")),
        };
        let mut parameters = vec![basics];
        parameters.extend(hdr.parameters(library));

        let mut arguments = vec!["-c:v".into(), library.name().into()];
        let mut option = |flag: &str, value: Option<String>| {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        };
        option("-threads", Some(threads.to_string()));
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
        Self { filters, arguments, pixel_format, threads }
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
