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

/// Codes a clip in shares of bands, each with an encoder of its own.
fn code_in_shares(
    format: Format,
    settings: Settings,
    frames: &[Frame],
    shares: usize,
) -> Vec<Outcome> {
    let master = Encoder::new(format, settings).unwrap();
    let mut rate = RateControl::new(&master);
    let mut references = [master.reference(), master.reference()];
    let edge = |share: usize| share * master.bands() / shares;
    let ranges = (0..shares).map(|share| edge(share)..edge(share + 1));
    let ranges = ranges.filter(|bands| !bands.is_empty());
    let mut workers =
        Vec::from_iter(ranges.map(|bands| (bands, Encoder::new(format, settings).unwrap())));
    let code = |(mut picture, frame): (Picture, Frame)| {
        rate.assign(&mut picture);
        let mut target = (picture.kind != Kind::B).then(|| master.reference());
        references.rotate_left(target.is_some().into());
        let parts = Vec::from_iter(workers.iter_mut().map(|(bands, encoder)| {
            let strip = master.strip(&frame, bands.clone());
            encoder.code(&picture, &strip, references.each_ref().map(Some), target.as_mut())
        }));
        let chunk = master.join(&picture, parts);
        rate.record(&picture, chunk.stats.bits);
        let rebuilt = target.as_ref().map(|it| it.frame(&format));
        if let Some(target) = target {
            references[1] = target;
        }
        Outcome { picture, chunk, rebuilt }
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
