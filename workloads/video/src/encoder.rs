//! Codes pictures, whole or a few bands at a time.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Chunk, Codec, Error, Format, Frame, Kind, Picture, Reference, Search, Settings, Stats, Strip,
    bands::BandCoder,
    journal::{Journal, Recorder},
    layout::Layout,
    planes::Planes,
    prediction::{Predictor, Trails},
    syntax::{BitWriter, Bits, Headers},
};

/// A group of pictures is one task, which must fit in a host's memory.
const MOST_GROUP_BYTES: usize = 1 << 30;

/// The macroblock encoder.
///
/// A *band* is a few rows of macroblocks: whole slices, or a row of H.261's groups of blocks. No
/// band depends on another of its picture, so the stream is the same however bands are shared out.
/// [`Planner`](crate::Planner) says what pictures to code and in what order, and
/// [`RateControl`](crate::RateControl) how finely.
pub struct Encoder {
    format: Format,
    settings: Settings,
    layout: Layout,
    headers: Headers,
    trails: Trails,
    out: BitWriter,
}

/// The coded bits of some bands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    bits: Bits,
    squared_error: u64,
}

impl Encoder {
    /// Refuses a format or a setting that the codec cannot hold.
    pub fn new(format: Format, settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let headers = Headers::new(format, &settings)?;
        let layout = Layout::new(settings.codec, &format);
        let (trails, out) = Default::default();
        Ok(Self { format, settings, layout, headers, trails, out })
    }

    /// The format that it was made with.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How many bands a picture has.
    pub fn bands(&self) -> usize {
        self.layout.bands
    }

    /// A blank reference.
    pub fn reference(&self) -> Reference {
        Reference::new(self.layout)
    }

    /// The source rows of these bands.
    pub fn strip(&self, frame: &Frame, bands: Range<usize>) -> Strip {
        let rows = self.layout.rows_of(&bands);
        Strip::cut(&self.format, frame, bands, rows)
    }

    /// Like [`Self::code`], with a journal in place of the rebuilt samples.
    pub(crate) fn encode_with_journal(
        &mut self,
        picture: &Picture,
        strip: &Strip,
        references: [Option<&Reference>; 2],
    ) -> (Part, Option<Journal>) {
        let mut recorder = (picture.kind != Kind::B).then(|| Recorder::new(picture));
        let mut coder = self.coder(picture, strip, references, None);
        coder.recorder = recorder.as_mut();
        let squared_error = coder.run(strip.bands.clone());
        let journal = recorder.map(|recorder| recorder.finish(strip.bands.clone()));
        (Part { bits: self.out.take(), squared_error }, journal)
    }

    /// Puts a picture together from the parts of all its bands, in order, with its headers.
    pub fn join(&self, picture: &Picture, parts: impl IntoIterator<Item = Part>) -> Chunk {
        let parts = parts.into_iter().map(|part| (part.bits, part.squared_error));
        let (slices, errors): (Vec<_>, Vec<_>) = parts.unzip();
        let (mut out, squared_error) = (BitWriter::default(), errors.into_iter().sum());
        self.headers.start_picture(&mut out, picture);
        self.headers.end_picture(&mut out, &slices, picture.least_bits);
        let (bits, samples) = (out.len() as u64, self.format.frame_bytes() as u64);
        Chunk { bytes: out.take().bytes, stats: Stats { frames: 1, bits, squared_error, samples } }
    }

    /// What follows the last picture.
    pub fn end(&self) -> Chunk {
        let mut out = BitWriter::default();
        self.headers.end_sequence(&mut out);
        let stats = Stats { bits: out.len() as u64, ..Stats::default() };
        Chunk { bytes: out.take().bytes, stats }
    }

    /// The frames from one planned intra picture to the next.
    pub(crate) fn gop(&self) -> u32 {
        self.settings.gop.min((MOST_GROUP_BYTES / self.format.frame_bytes()) as u32)
    }

    /// The longest vector, in pixels.
    pub(crate) fn range(&self) -> u16 {
        let usual = match (self.settings.search, self.format.width.max(self.format.height)) {
            (Search::Full, _) => 16,
            (_, ..=400) => 31,
            (_, ..=1024) => 63,
            _ => 127,
        };
        let range = self.settings.range.unwrap_or(usual) as u16;
        if self.settings.codec == Codec::H261 { range.min(15) } else { range }
    }

    /// Codes a strip's bands, and rebuilds them in `target`. Panics if a P picture lacks the first
    /// reference, or a B picture either.
    pub(crate) fn code(
        &mut self,
        picture: &Picture,
        strip: &Strip,
        references: [Option<&Reference>; 2],
        target: Option<&mut Reference>,
    ) -> Part {
        let squared_error = self.coder(picture, strip, references, target).run(strip.bands.clone());
        self.take_part(squared_error)
    }

    pub(crate) fn take_part(&mut self, squared_error: u64) -> Part {
        Part { bits: self.out.take(), squared_error }
    }

    pub(crate) fn coder<'a>(
        &'a mut self,
        picture: &'a Picture,
        strip: &'a Strip,
        [past, future]: [Option<&'a Reference>; 2],
        target: Option<&'a mut Reference>,
    ) -> BandCoder<'a> {
        let Self { settings: Settings { codec, search, .. }, layout, .. } = *self;
        let references = match picture.kind {
            Kind::I => None,
            Kind::P => Some([past; 2]),
            Kind::B => Some([past, future]),
        };
        let predictor = references.map(|references| {
            let references = references.map(|reference| reference.expect("a reference"));
            Predictor::new((codec, search, layout), picture, references, &mut self.trails)
        });
        let source = Planes::new(strip, layout.rows_of(&strip.bands).start);
        let (headers, out) = (&self.headers, &mut self.out);
        // H.261 takes three rows at once.
        let ahead = layout.columns * if codec == Codec::H261 { 3 } else { 1 };
        BandCoder {
            codec,
            layout,
            headers,
            picture,
            source,
            predictor,
            target,
            out,
            ahead,
            recorder: None,
        }
    }
}
