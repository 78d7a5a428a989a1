//! `jinni video`.

mod interruption;
mod options;

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use indicatif::ProgressBar;
use jinni::Grid;
use jinni_video::{JobError, Progress, Summary};

use self::interruption::Interruption;
pub use self::options::VideoArgs;

/// Where stderr is no terminal, progress is a line this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub fn run(args: VideoArgs) -> anyhow::Result<()> {
    let (started, job) = (Instant::now(), args.job()?);
    let interruption = Interruption::watch()?;
    let opened =
        job.open_with(|scratch| interruption.set(|it| it.scratch = Some(scratch.into())))?;
    let stopper = opened.stopper().map(|stop| Box::new(stop) as _);
    let may_stay = !args.on_grid && !args.target.has_filter();
    let mut grid = args.target.connect()?;
    if may_stay && let Some(link) = opened.slow_link(&grid) {
        let advice = "so this machine encodes them alone; --on-grid sends them all the same";
        let _ = writeln!(io::stderr(), "jinni: {link}, {advice}");
        grid = Grid::local_blocking()?;
    }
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
        let template = match total {
            Some(_) => "{wide_bar} {human_pos}/{human_len} frames, {per_sec:0}, {eta} left",
            None => "{spinner} {human_pos} frames, {per_sec:0}",
        };
        Self { bar: jinni::progress_bar(total, template), logged: Instant::now() }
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
