//! Putting the encoded chunks end to end, and keeping the totals.

use super::task::Encoded;
use crate::{
    JobError, Ratio, Summary,
    ffmpeg::nut::{Packet, Stream},
    output::{IdleMuxer, Muxer},
};

pub struct Joiner {
    /// Until the first chunk comes.
    idle: Option<IdleMuxer>,
    /// With the first chunk's parameters and first time.
    muxer: Option<(Muxer, Stream, i64)>,
    frame_rate: Ratio,
    pub frames: u64,
    bytes: u64,
    last_pts: i64,
    measured_frames: u64,
    /// The sum over the measured frames of the mean squared error, where the peak is 1.
    error: f64,
}

impl Joiner {
    pub fn new(muxer: IdleMuxer, frame_rate: Ratio) -> Self {
        Self {
            idle: Some(muxer),
            muxer: None,
            frame_rate,
            frames: 0,
            bytes: 0,
            last_pts: 0,
            measured_frames: 0,
            error: 0.0,
        }
    }

    pub fn add(&mut self, Encoded { stream, packets, psnr }: Encoded) -> Result<(), JobError> {
        let count = packets.len() as u64;
        if let Some(idle) = self.idle.take() {
            let origin = packets.iter().map(|packet| packet.pts).min().unwrap_or(0);
            self.muxer = Some((idle.begin(&stream, self.frame_rate)?, stream.clone(), origin));
        }
        let (muxer, first, origin) = self.muxer.as_mut().expect("the first chunk begins it");
        if (stream.width, stream.height) != (first.width, first.height) {
            let cause = "the pictures' size changes; --decode-here scales them to the first".into();
            return Err(JobError::Chunk {
                first: self.frames,
                last: self.frames + count - 1,
                cause,
            });
        }
        for packet in packets {
            let packet = Packet { pts: packet.pts - *origin, ..packet };
            self.bytes += packet.data.len() as u64;
            self.last_pts = self.last_pts.max(packet.pts);
            muxer.write(packet)?;
        }
        self.frames += count;
        if let Some((psnr, measured)) = psnr {
            self.measured_frames += measured;
            self.error += measured as f64 * 10_f64.powf(-psnr / 10.0);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Summary, JobError> {
        let (muxer, stream, _) = self.muxer.ok_or(crate::Error::NoFrames)?;
        muxer.finish()?;
        let seconds =
            self.last_pts as f64 * stream.time_base.value() + 1.0 / self.frame_rate.value();
        Ok(Summary {
            frames: self.frames,
            bitrate: 8.0 * self.bytes as f64 / seconds,
            psnr: 10.0 * (self.measured_frames as f64 / self.error).log10(),
            measured_frames: self.measured_frames,
            delays: None,
        })
    }
}
