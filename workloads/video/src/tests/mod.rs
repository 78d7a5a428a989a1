//! Tests of whole streams.

mod bands;
mod clips;
mod files;
mod grid;
mod judge;
mod live;
mod modern;
mod planning;
mod studio;

use std::ops::Range;

use crate::{
    Chunk, Codec, Encoder, Format, Frame, Kind, Picture, Planner, Rate, RateControl, Ratio,
    Settings, Stats,
};

const CODECS: [Codec; 3] = [Codec::H261, Codec::Mpeg1, Codec::Mpeg2];

fn format(width: u32, height: u32) -> Format {
    Format::new(width, height, Ratio::new(25, 1))
}

fn settings(codec: Codec, quantiser: u8) -> Settings {
    Settings { rate: Rate::Quantiser(quantiser), ..Settings::new(codec) }
}

fn plan(encoder: &Encoder, frames: &[Frame]) -> Vec<(Picture, Frame)> {
    let mut planner = Planner::new(encoder);
    let mut plan = Vec::from_iter(frames.iter().flat_map(|frame| planner.push(frame.clone())));
    plan.extend(planner.finish());
    plan
}

/// A picture as the encoder left it.
struct Outcome {
    picture: Picture,
    chunk: Chunk,
    /// A B picture has none.
    rebuilt: Option<Frame>,
}

/// Codes a clip through the lower interface. Each share of bands has an encoder of its own, and
/// only the part of each reference that it is said to reach.
fn code_in_shares(
    format: Format,
    settings: Settings,
    frames: &[Frame],
    shares: usize,
) -> Vec<Outcome> {
    let master = Encoder::new(format, settings).unwrap();
    let (mut rate, mut whole) = (RateControl::new(&master), master.reference());
    let edge = |share: usize| share * master.bands() / shares;
    let ranges = (0..shares).map(|share| edge(share)..edge(share + 1));
    let mut workers = Vec::from_iter(ranges.filter(|bands| !bands.is_empty()).map(|bands| {
        (bands, Encoder::new(format, settings).unwrap(), [master.reference(), master.reference()])
    }));
    let code = |(mut picture, frame): (Picture, Frame)| {
        rate.assign(&mut picture);
        let is_reference = picture.kind != Kind::B;
        let mut parts = Vec::new();
        for (bands, encoder, references) in &mut workers {
            references.rotate_left(is_reference.into());
            let strip = master.strip(&frame, Range::clone(bands));
            let [past, future] = references.each_ref().map(Some);
            let coded = encoder.encode_bands(&picture, &strip, past, future);
            coded.rebuilt.inspect(|rebuilt| whole.paste(rebuilt));
            parts.push(coded.part);
        }
        for (bands, _, references) in workers.iter_mut().filter(|_| is_reference) {
            references[1].paste(&whole.copy(master.reach(bands.clone())));
        }
        let chunk = master.join(&picture, parts);
        rate.record(&picture, chunk.stats.bits);
        Outcome { picture, chunk, rebuilt: is_reference.then(|| whole.frame(&format)) }
    };
    plan(&master, frames).into_iter().map(code).collect()
}

fn concatenate<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> (Vec<u8>, Stats) {
    let (mut bytes, mut stats) = (Vec::new(), Stats::default());
    for chunk in chunks {
        bytes.extend(&chunk.bytes);
        stats += chunk.stats;
    }
    (bytes, stats)
}

fn stream(outcomes: &[Outcome]) -> (Vec<u8>, Stats) {
    concatenate(outcomes.iter().map(|outcome| &outcome.chunk))
}
