//! What runs on a host: its own ffmpeg.

use std::{fs, io, path::Path, process::Command};

use jinni::{Bytes, Task, TaskContext, TaskResult};
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use crate::{
    Ratio,
    ffmpeg::{
        self, Process,
        nut::{Packet, Reader, Stream},
    },
};

/// Asks which pixel formats the encoder of this name takes, or why it cannot run.
#[derive(Serialize, Deserialize)]
pub struct Survey(pub String);

#[jinni::task]
impl Task for Survey {
    type Output = Result<Vec<String>, String>;

    async fn execute(self, _: TaskContext) -> TaskResult<Self::Output> {
        let mut command = ffmpeg::ffmpeg();
        // A release that is too old refuses the first option.
        command.args(["-fps_mode", "passthrough", "-h", &format!("encoder={}", self.0)]);
        let help = match Process::run(&mut command, "this job".into()) {
            Ok((help, _)) => String::from_utf8_lossy(&help).into_owned(),
            Err(crate::JobError::NoFfmpeg { .. }) => return Ok(Err("it has no ffmpeg".into())),
            Err(_) => return Ok(Err("its ffmpeg is broken, or older than 5.1".into())),
        };
        let formats = help.lines().find_map(|line| line.split_once("Supported pixel formats:"));
        let formats = formats.map(|(_, list)| list.split_whitespace().map(Into::into).collect());
        Ok(formats.ok_or("its ffmpeg lacks that encoder".into()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EncodeChunk {
    /// A NUT file, which may have more frames than are wanted.
    pub source: Bytes,
    /// The time of its first packet.
    pub key: i64,
    /// The times of the wanted frames, in order.
    pub shown: Vec<i64>,
    pub time_base: Ratio,
    pub recipe: Recipe,
    /// How many of the first frames to decode again, and compare with the source.
    pub measured: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Encoded {
    /// It has the source's time base, and the packets have the source's times.
    pub stream: Stream,
    pub packets: Vec<Packet>,
    /// With the number of frames that it covers.
    pub psnr: Option<(f64, u64)>,
}

#[jinni::task]
impl Task for EncodeChunk {
    type Output = Encoded;

    async fn execute(self, _: TaskContext) -> TaskResult<Encoded> {
        let folder = tempfile::tempdir_in(".")?;
        let [source, coded] = ["source.nut", "coded.nut"].map(|name| folder.path().join(name));
        fs::write(&source, &self.source)?;
        let mut command = self.decoding(&[&source]);
        command.args(["-vf", &self.filters(), "-fps_mode", "passthrough"]);
        command.args(["-enc_time_base", &self.time_base.to_string()]).args(&self.recipe.arguments);
        let (bytes, log) = Process::run(command.args(["-f", "nut", "pipe:"]), "ffmpeg".into())?;
        log.check_whole("the source")?;

        let reader = Reader::new(&bytes[..])?;
        let stream = reader.stream.clone();
        let mut packets = reader.collect::<Result<Vec<_>, _>>()?;
        retime(&mut packets, stream.time_base, &self.shown, self.time_base)?;
        let mut psnr = None;
        if self.measured > 0 {
            fs::write(&coded, bytes)?;
            psnr = self.measure(&source, &coded).map(|psnr| (psnr, self.measured));
        }
        Ok(Encoded { stream: Stream { time_base: self.time_base, ..stream }, packets, psnr })
    }
}

impl EncodeChunk {
    fn filters(&self) -> String {
        let (first, last) = (self.shown[0], self.shown[self.shown.len() - 1]);
        // A key frame that is not intra only begins a gradual refresh, so the frames after it would be
        // wrong. Dropping it has the count refuse the chunk.
        let check = format!("select='not(eq(pts,{}))+eq(pict_type,I)'", self.key);
        let trim =
            format!("{check},trim=start_pts={first}:end_pts={},setpts=PTS-{first}", last + 1);
        self.recipe.filters.iter().fold(trim, |all, filter| format!("{all},{filter}"))
    }

    /// `None` if the two cannot be compared, as when the user's arguments change the size.
    fn measure(&self, source: &Path, coded: &Path) -> Option<f64> {
        let by_number = format!("trim=end_frame={},settb=1,setpts=N", self.measured);
        let graph =
            format!("[0]{},{by_number}[old];[1]{by_number}[new];[new][old]psnr", self.filters());
        let mut command = self.decoding(&[source, coded]);
        command.args(["-v", "level+info", "-filter_complex", &graph, "-f", "null", "-"]);
        let (_, log) = Process::run(&mut command, "ffmpeg".into()).ok()?;
        let (_, rest) = log.tail.iter().find_map(|line| line.split_once(" average:"))?;
        rest.split(' ').next()?.parse().ok()
    }

    fn decoding(&self, inputs: &[&Path]) -> Command {
        let (mut command, threads) = (ffmpeg::ffmpeg(), self.recipe.threads.to_string());
        command.env("SVT_LOG", "1").args(["-copyts", "-filter_threads", "1"]);
        for input in inputs {
            // After an open group's key frame, the H.264 decoder would withhold some sound frames too.
            command.args(["-flags2", "+showall", "-threads", &threads, "-noautorotate"]);
            command.args(["-seekable", "0", "-i"]).arg(ffmpeg::url(input));
        }
        command
    }
}

/// Checks that there is one packet for each wanted frame, and gives it that frame's time.
fn retime(packets: &mut [Packet], unit: Ratio, shown: &[i64], time_base: Ratio) -> io::Result<()> {
    let refuse = |fault: &str| Err(io::Error::other(format!("ffmpeg {fault}")));
    if packets.len() != shown.len() {
        return refuse(&format!(
            "made {} frames of {} (if no filter drops any, try --decode-here)",
            packets.len(),
            shown.len()
        ));
    } else if !packets[0].is_key {
        return refuse("began with no key frame");
    }
    let mut in_order: Vec<_> = packets.iter_mut().collect();
    in_order.sort_by_key(|packet| packet.pts);
    let (start, scale) = (in_order[0].pts, unit.value() / time_base.value());
    for (packet, pts) in in_order.into_iter().zip(shown) {
        if ((packet.pts - start) as f64 * scale).round() as i64 != pts - shown[0] {
            return refuse("changed the frames' timing");
        }
        packet.pts = *pts;
    }
    Ok(())
}
