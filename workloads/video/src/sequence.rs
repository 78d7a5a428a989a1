//! Codes whole groups of pictures in one process.

use crate::{
    Chunk, Encoder, Error, Format, Frame, Kind, Picture, Planner, Reference, Settings, Stats,
    rate::Passes,
};

/// An encoder with its references.
pub(crate) struct Sequence {
    encoder: Encoder,
    /// The last I or P picture but one, and the last.
    references: [Reference; 2],
}

impl Sequence {
    pub(crate) fn new(format: Format, settings: Settings) -> Result<Self, Error> {
        let encoder = Encoder::new(format, settings)?;
        Ok(Self { references: [encoder.reference(), encoder.reference()], encoder })
    }

    pub(crate) fn is_for(&self, format: &Format, settings: &Settings) -> bool {
        self.encoder.format() == format && self.encoder.settings() == settings
    }

    /// `first` is the number of the first frame, which must start a group.
    pub(crate) fn encode(&mut self, first: u64, frames: impl IntoIterator<Item = Frame>) -> Chunk {
        let mut planner = Planner::starting_at(&self.encoder, first);
        let mut plan = Vec::from_iter(frames.into_iter().flat_map(|frame| planner.push(frame)));
        plan.extend(planner.finish());
        let mut passes = Passes::new(&self.encoder, plan.iter().map(|(picture, _)| picture.kind));
        loop {
            let (mut bytes, mut stats) = (Vec::new(), Stats::default());
            for &(mut picture, ref frame) in &plan {
                if let Some(passes) = &mut passes {
                    passes.assign(&mut picture);
                }
                let chunk = self.code(&picture, frame);
                if let Some(passes) = &mut passes {
                    passes.record(&picture, chunk.stats.bits);
                }
                bytes.extend_from_slice(&chunk.bytes);
                stats += chunk.stats;
            }
            passes = passes.and_then(Passes::next);
            if passes.is_none() {
                return Chunk { bytes: bytes.into(), stats };
            }
        }
    }

    fn code(&mut self, picture: &Picture, frame: &Frame) -> Chunk {
        let strip = self.encoder.strip(frame, 0..self.encoder.bands());
        if picture.kind != Kind::B {
            self.references.swap(0, 1);
        }
        let [past, latest] = &mut self.references;
        let part = match picture.kind {
            Kind::B => self.encoder.code(picture, &strip, [Some(past), Some(latest)], None),
            _ => self.encoder.code(picture, &strip, [Some(past), None], Some(latest)),
        };
        self.encoder.join(picture, [part])
    }
}
