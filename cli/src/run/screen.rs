//! Standard output and error, with a progress bar that never overwrites either.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use jinni::command::Stream;

const BUFFER_BYTES: usize = 64 << 10;
const WITH_TOTAL: &str = "{wide_bar} {human_pos}/{human_len}, {rate}, {eta} left{msg}";
const WITHOUT_TOTAL: &str = "{spinner} {human_pos} done in {elapsed}, {rate}{msg}";

pub struct Screen {
    /// Standard output and error, and whether each is a terminal.
    files: [(File, bool); 2],
    /// One buffer for both keeps them in order.
    buffer: Vec<u8>,
    stream: Stream,
    /// `None` unless standard error is a terminal.
    bar: Option<ProgressBar>,
    has_total: bool,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let own = |it: BorrowedFd<'_>| {
            Ok::<_, io::Error>((it.try_clone_to_owned()?.into(), it.is_terminal()))
        };
        let files = [own(io::stdout().as_fd())?, own(io::stderr().as_fd())?];
        let bar = Some(spinner()).filter(|bar| !bar.is_hidden());
        Ok(Self { files, buffer: Vec::new(), stream: Stream::Stdout, bar, has_total: false })
    }

    pub fn has_bar(&self) -> bool {
        self.bar.is_some()
    }

    pub fn show_progress(&mut self, done: u64, failed: u64, total: Option<u64>) {
        let Some(bar) = self.bar.as_ref().filter(|bar| !bar.is_finished()) else { return };
        if let Some(total) = total.filter(|_| !std::mem::replace(&mut self.has_total, true)) {
            bar.set_length(total);
            bar.set_style(style(WITH_TOTAL));
        }
        bar.set_position(done);
        if failed > 0 {
            bar.set_message(format!(", {failed} failed"));
        }
    }

    pub fn write(&mut self, stream: Stream, data: &[u8]) -> io::Result<()> {
        if stream != self.stream || self.buffer.len() + data.len() > BUFFER_BYTES {
            self.flush()?;
            self.stream = stream;
        }
        if data.len() > BUFFER_BYTES {
            return self.put(data);
        }
        self.buffer.extend_from_slice(data);
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let written = if buffer.is_empty() { Ok(()) } else { self.put(&buffer) };
        buffer.clear();
        self.buffer = buffer;
        written
    }

    /// Takes the bar away.
    pub fn close(&mut self) -> io::Result<()> {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
        self.flush()
    }

    fn put(&mut self, data: &[u8]) -> io::Result<()> {
        let (file, is_terminal) = &mut self.files[self.stream as usize];
        let written = match self.bar.as_ref().filter(|_| *is_terminal) {
            None => file.write_all(data),
            Some(bar) if data.ends_with(b"\n") && !bar.is_finished() => {
                bar.suspend(|| file.write_all(data))
            }
            // The bar would erase half a line, and so stays away until that is ended.
            Some(bar) => {
                (!bar.is_finished()).then(|| bar.finish_and_clear());
                let written = file.write_all(data);
                if data.ends_with(b"\n") {
                    let (elapsed, done) = (bar.elapsed(), bar.position());
                    let again = spinner().with_elapsed(elapsed);
                    (self.bar, self.has_total) = (Some(again.with_position(done)), false);
                }
                written
            }
        };
        written.map_err(|cause| io::Error::new(cause.kind(), format!("cannot print: {cause}")))
    }
}

fn spinner() -> ProgressBar {
    jinni::progress_bar(None, WITHOUT_TOTAL).with_style(style(WITHOUT_TOTAL))
}

/// Rate and time left come from the whole job so far, since commands may be few and uneven.
fn style(template: &str) -> ProgressStyle {
    let per_second = |state: &ProgressState| state.pos() as f64 / state.elapsed().as_secs_f64();
    let rate = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = match per_second(state) {
            rate @ 1.0.. => write!(out, "{rate:.1}/s"),
            rate => write!(out, "{:.1}/min", rate * 60.0),
        };
    };
    let eta = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let left = state.len().unwrap_or(0).saturating_sub(state.pos()) as f64 / per_second(state);
        let _ = match Duration::try_from_secs_f64(left) {
            Ok(left) => write!(out, "{:#}", indicatif::HumanDuration(left)),
            Err(_) => out.write_str("?"),
        };
    };
    let style = ProgressStyle::with_template(template).expect("both templates are well formed");
    style.with_key("rate", rate).with_key("eta", eta)
}

/// Writes one command's stream, with its tag before each line.
pub struct Tagged<'a> {
    screen: &'a mut Screen,
    stream: Stream,
    tag: &'a [u8],
    is_mid_line: bool,
}

impl<'a> Tagged<'a> {
    pub fn new(screen: &'a mut Screen, stream: Stream, tag: &'a [u8]) -> Self {
        Self { screen, stream, tag, is_mid_line: false }
    }
}

impl Write for Tagged<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.tag.is_empty() {
            return self.screen.write(self.stream, data).map(|()| data.len());
        }
        for line in data.split_inclusive(|byte| *byte == b'\n') {
            if !std::mem::replace(&mut self.is_mid_line, !line.ends_with(b"\n")) {
                self.screen.write(self.stream, self.tag)?;
            }
            self.screen.write(self.stream, line)?;
        }
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.screen.flush()
    }
}
