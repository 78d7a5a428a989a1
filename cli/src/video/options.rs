//! The options of `jinni video`, and the job that they describe.

use std::{num::NonZeroU32, path::PathBuf};

use anyhow::{Context, bail};
use clap::ValueEnum;
use jinni_video::{Codec, Job, Library, Live, Method, Modern, Rate, Search, Settings};

use crate::target::Target;

const MACROBLOCKS: &str = "For h261, mpeg1 and mpeg2";
const MODERN: &str = "For libx264, libx265 and libsvtav1";

#[derive(clap::Args)]
pub struct VideoArgs {
    /// Y4M, or with ffmpeg installed anything that it reads; - is stdin
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// A .h261, .m1v or .m2v file, or a container such as .mkv or .mp4; - is stdout
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The encoder [default: by OUT's extension]
    #[arg(long)]
    codec: Option<CodecName>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    /// Encode what can be read of a truncated or damaged IN
    #[arg(long)]
    salvage: bool,
    /// The most frames from one intra frame to the next [default: 12, or the ffmpeg encoder's]
    #[arg(long, value_name = "N")]
    gop: Option<u32>,
    /// The most B frames in a row [default: 2, none in h261, or the ffmpeg encoder's]
    #[arg(long, value_name = "N")]
    bframes: Option<u32>,
    /// Use the grid even where this machine could encode faster than it can send the frames
    #[arg(long, conflicts_with = "local")]
    pub on_grid: bool,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    macroblocks: MacroblockArgs,
    #[command(flatten)]
    modern: ModernArgs,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = MACROBLOCKS)]
struct MacroblockArgs {
    /// A fixed quantiser, from 1 (finest) to 31, as ffmpeg's -q:v [default: 4]
    #[arg(long, value_name = "N", conflicts_with = "bitrate")]
    q: Option<u8>,
    /// Bits in a second, such as 384k or 4.5M
    #[arg(long, value_name = "RATE", value_parser = parse_bitrate)]
    bitrate: Option<u64>,
    /// How motion is found [default: fast]
    #[arg(long)]
    search: Option<SearchName>,
    /// The longest motion, in pixels [default: 16 for a full search, else by the frame's size]
    #[arg(long, value_name = "N")]
    range: Option<u32>,
    /// Share out every frame among a group of hosts, and write it as soon as it is coded
    #[arg(long)]
    live: bool,
    /// The size of that group [default: the free hosts, as many as a frame has work for]
    #[arg(long, value_name = "N", requires = "live")]
    hosts: Option<usize>,
    /// Compress frames on their way to the hosts, and lose detail, with this quantiser
    #[arg(long, value_name = "Q", requires = "live", num_args = 0..=1, require_equals = true, default_missing_value = "5")]
    lossy_transit: Option<u8>,
    /// Send each host its own copy of every reference, to see what group send saves
    #[arg(long, requires = "live")]
    no_group_send: bool,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = MODERN)]
struct ModernArgs {
    /// The quality, on the encoder's scale
    #[arg(long, value_name = "N")]
    crf: Option<f32>,
    /// The encoder's preset, such as slow, or for libsvtav1 a number
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Decode IN on this machine and send it as lossless FFV1, where it cannot be cut as it is
    #[arg(long)]
    decode_here: bool,
    /// The fewest frames in a chunk [default: 48 to 240, by their size and number]
    #[arg(long, value_name = "N")]
    chunk_frames: Option<NonZeroU32>,
    /// Further options for each host's ffmpeg, such as `-- -tune film -vf scale=-2:720`
    #[arg(last = true, value_name = "FFMPEG_OPTION")]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum CodecName {
    H261,
    Mpeg1,
    Mpeg2,
    #[value(aliases = ["x264", "h264"])]
    Libx264,
    #[value(aliases = ["x265", "h265", "hevc"])]
    Libx265,
    #[value(aliases = ["svtav1", "av1"])]
    Libsvtav1,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SearchName {
    Fast,
    Full,
}

impl VideoArgs {
    pub fn job(&self) -> anyhow::Result<Job> {
        let mut job = Job::new(&self.input, &self.output, self.method()?);
        (job.force, job.salvage) = (self.force, self.salvage);
        Ok(job)
    }

    fn method(&self) -> anyhow::Result<Method> {
        let codec = match self.codec {
            Some(CodecName::H261) => Codec::H261,
            Some(CodecName::Mpeg1) => Codec::Mpeg1,
            Some(CodecName::Mpeg2) => Codec::Mpeg2,
            Some(CodecName::Libx264) => return self.modern(Library::X264),
            Some(CodecName::Libx265) => return self.modern(Library::X265),
            Some(CodecName::Libsvtav1) => return self.modern(Library::SvtAv1),
            None => Codec::of_path(&self.output).with_context(|| {
                format!(
                    "{:?} does not end in .h261, .m1v or .m2v, so it needs --codec: \
                     libx264, libx265, libsvtav1, mpeg2, mpeg1 or h261",
                    self.output
                )
            })?,
        };
        if self.modern != ModernArgs::default() {
            bail!(
                "--crf, --preset, --decode-here, --chunk-frames and options for ffmpeg do not apply to {codec}"
            );
        }
        let (args, mut settings) = (&self.macroblocks, Settings::new(codec));
        let rate = args.q.map(Rate::Quantiser).or(args.bitrate.map(Rate::Bitrate));
        settings.rate = rate.unwrap_or(settings.rate);
        settings.gop = self.gop.unwrap_or(settings.gop);
        settings.b_frames = self.bframes.unwrap_or(settings.b_frames);
        settings.search =
            if args.search == Some(SearchName::Full) { Search::Full } else { Search::Fast };
        settings.range = args.range;
        let mut live = Live::default();
        live.hosts = args.hosts;
        live.lossy_transit = args.lossy_transit;
        live.no_group_send = args.no_group_send;
        Ok(if args.live { Method::Live(settings, live) } else { Method::Groups(settings) })
    }

    fn modern(&self, library: Library) -> anyhow::Result<Method> {
        if self.macroblocks != MacroblockArgs::default() {
            let name = library.name();
            bail!("--q, --bitrate, --search, --range and --live do not apply to {name}; see --crf");
        }
        let (args, mut modern) = (&self.modern, Modern::new(library));
        (modern.crf, modern.preset) = (args.crf, args.preset.clone());
        (modern.decode_here, modern.chunk_frames) = (args.decode_here, args.chunk_frames);
        for (option, value) in [("-g", self.gop), ("-bf", self.bframes)] {
            modern.arguments.extend(value.iter().flat_map(|it| [option.into(), it.to_string()]));
        }
        modern.arguments.extend_from_slice(&args.arguments);
        Ok(Method::Modern(modern))
    }
}

fn parse_bitrate(text: &str) -> Result<u64, String> {
    let units = [(['k', 'K'], 1e3), (['m', 'M'], 1e6), (['g', 'G'], 1e9)];
    let scaled =
        units.into_iter().find_map(|(letters, unit)| Some((text.strip_suffix(letters)?, unit)));
    let (number, unit) = scaled.unwrap_or((text, 1.0));
    let number = number.parse::<f64>().ok().filter(|it| it.is_finite());
    number
        .map(|it| (it * unit).round() as u64)
        .filter(|rate| *rate > 0)
        .ok_or("expected a rate such as 384k or 4.5M".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bit_rates_are_read_as_ffmpeg_reads_them() {
        assert_eq!(
            ["384k", "4.5M", "64000"].map(parse_bitrate),
            [384_000, 4_500_000, 64_000].map(Ok)
        );
        for text in ["", "k", "-1M", "0", "inf", "4 Mbit"] {
            assert!(parse_bitrate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mangled_bit_rate_is_above_zero_or_refused() {
        let parse = |text: &str| parse_bitrate(text).inspect(|rate| assert!(*rate > 0)).is_ok();
        jinni_mangle::text(&["384k", "0.5M"], 3000, parse);
    }
}
