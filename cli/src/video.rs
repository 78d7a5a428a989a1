//! `jinni video`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use clap::ValueEnum;
use futures::future::OptionFuture;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jinni_video::{
    Codec, Job, JobError, Library, Live, Method, Modern, Progress, Rate, Search, Settings, Summary,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{serve::Signals, target::Target};

const MACROBLOCKS: &str = "For h261, mpeg1 and mpeg2";
const MODERN: &str = "For libx264, libx265 and libsvtav1";
/// Where stderr is no terminal, progress is a line this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const INTERRUPTED: i32 = 130;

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
    #[command(flatten)]
    target: Target,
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
    /// Further options for each host's ffmpeg, such as `-- -tune film -vf scale=-2:720`
    #[arg(last = true, value_name = "FFMPEG_OPTION")]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum CodecName {
    H261,
    Mpeg1,
    Mpeg2,
    Libx264,
    Libx265,
    Libsvtav1,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SearchName {
    Fast,
    Full,
}

pub fn run(args: VideoArgs) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut job = Job::new(&args.input, &args.output, args.method()?);
    (job.force, job.salvage) = (args.force, args.salvage);
    let interruption = Interruption::watch()?;
    let opened =
        job.open_with(|scratch| interruption.set(|it| it.scratch = Some(scratch.into())))?;
    let stopper = opened.stopper().map(|stop| Box::new(stop) as _);
    let grid = args.target.connect()?;
    interruption.set(|it| it.stopper = stopper);

    let mut meter = Meter::new(opened.frames());
    let outcome = opened.run(&grid, |progress| meter.show(progress));
    drop(meter);
    match outcome {
        Ok(summary) => Ok(writeln!(io::stderr(), "{}", describe(&summary, started.elapsed()))?),
        // As a bare I/O error, a reader that has had enough is no failure.
        Err(JobError::Io { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => {
            Err(cause.into())
        }
        Err(error) => Err(error.into()),
    }
}

impl VideoArgs {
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
                    "{:?} does not end in .h261, .m1v or .m2v, so it needs --codec",
                    self.output
                )
            })?,
        };
        if self.modern != ModernArgs::default() {
            bail!("--crf, --preset, --decode-here and options for ffmpeg do not apply to {codec}");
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
        modern.decode_here = args.decode_here;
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

fn describe(summary: &Summary, took: Duration) -> String {
    let Summary { frames, psnr, measured_frames, .. } = *summary;
    let (seconds, kbit) = (took.as_secs_f64(), summary.bitrate / 1000.0);
    let speed = frames as f64 / seconds;
    let mut line =
        format!("{frames} frames in {seconds:.2} s: {speed:.1} frames/s, {kbit:.1} kbit/s");
    line += &match measured_frames {
        0 => ", PSNR unknown".into(),
        all if all == frames => format!(", PSNR {psnr:.2} dB"),
        some => format!(", PSNR {psnr:.2} dB over {some} of the frames"),
    };
    if let Some(delays) = &summary.delays {
        let [median, p99, most] =
            [0.5, 0.99, 1.0].map(|it| delays.quantile(it).as_secs_f64() * 1e3);
        line += &format!("; delay {median:.1} ms median, {p99:.1} ms p99, {most:.1} ms at most");
    }
    line
}

/// Progress on stderr: a bar on a terminal, and a line now and then elsewhere.
struct Meter {
    bar: ProgressBar,
    logged: Instant,
}

impl Meter {
    fn new(total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => (
                ProgressBar::new(total),
                "{wide_bar} {human_pos}/{human_len} frames, {per_sec:0}, {eta} left",
            ),
            None => (ProgressBar::no_length(), "{spinner} {human_pos} frames, {per_sec:0}"),
        };
        let style = ProgressStyle::with_template(template).expect("both templates are well formed");
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, logged: Instant::now() }
    }

    fn show(&mut self, progress: Progress) {
        let line = match progress {
            Progress::Note(note) => note,
            Progress::Frames(done)
                if self.bar.is_hidden() && self.logged.elapsed() > LOG_INTERVAL =>
            {
                self.logged = Instant::now();
                self.bar
                    .length()
                    .map_or(format!("{done} frames"), |all| format!("{done} of {all} frames"))
            }
            Progress::Frames(done) => return self.bar.set_position(done),
        };
        self.bar.suspend(|| _ = writeln!(io::stderr(), "jinni: {line}"));
    }
}

/// What a signal does: the first ends a live stream in good order, and any other exits and leaves
/// no file behind.
#[derive(Clone, Default)]
struct Interruption(Arc<Mutex<Steps>>);

#[derive(Default)]
struct Steps {
    stopper: Option<Box<dyn FnOnce() + Send>>,
    scratch: Option<PathBuf>,
}

impl Interruption {
    fn watch() -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { Signals::catch() })?;
        let hangup = || runtime.block_on(async { signal(SignalKind::hangup()) });
        let mut hangup = heeds_hangup().then(hangup).transpose()?;
        let interruption = Self::default();
        let watched = interruption.clone();
        thread::spawn(move || {
            loop {
                runtime.block_on(async {
                    let hangup = OptionFuture::from(hangup.as_mut().map(Signal::recv));
                    tokio::select! {
                        () = signals.next() => {}
                        Some(_) = hangup => {}
                    }
                });
                watched.set(Steps::take_next);
            }
        });
        Ok(interruption)
    }

    fn set(&self, change: impl FnOnce(&mut Steps)) {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

/// Under `nohup` it does not, and catching the signal would undo that.
fn heeds_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|it| it & 1 == 0)
}

impl Steps {
    fn take_next(&mut self) {
        if let Some(stop) = self.stopper.take() {
            let _ =
                writeln!(io::stderr(), "jinni: ending at the next frame; signal again to stop now");
            return stop();
        }
        if let Some(scratch) = &self.scratch {
            let _ = fs::remove_dir_all(scratch);
        }
        std::process::exit(INTERRUPTED);
    }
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
