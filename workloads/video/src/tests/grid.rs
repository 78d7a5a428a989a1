//! File mode, on an embedded grid.

use std::{cell::Cell, io::Write, sync::Arc};

use jinni::Grid;

use super::*;
use crate::{Error, Input, encode, sequence::Sequence};

#[test]
fn the_grid_writes_what_one_process_does_from_memory_or_from_a_file() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(352, 288));
    let scene = clips::scene(&format, 50, 1);
    let frames = [&scene[..], &scene, &scene].concat();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    frames
        .iter()
        .for_each(|frame| file.write_all(&[b"FRAME\n", &frame.bytes()[..]].concat()).unwrap());
    let (path, step) = (Arc::from(file.path()), format.frame_bytes() as u64 + 6);
    let stored = |frame| Ok(Input::Stored { path: Arc::clone(&path), offset: frame * step + 6 });
    for settings in [Settings::new(Codec::H261), Settings::new(Codec::Mpeg2)] {
        let alone = Sequence::new(format, settings).unwrap().encode(0, frames.clone());
        let wanted = concatenate([&alone, &Encoder::new(format, settings).unwrap().end()]);
        let sent = encode(&grid, format, settings, frames.iter().cloned().map(Ok)).unwrap();
        let sent: Vec<_> = sent.map(Result::unwrap).collect();
        assert!(sent.len() > 3 && concatenate(&sent) == wanted);
        let read = encode(&grid, format, settings, (0..150).map(stored)).unwrap();
        assert!(concatenate(&Vec::from_iter(read.map(Result::unwrap))) == wanted);
    }
    let past_the_end = encode(&grid, format, Settings::new(Codec::H261), [stored(150)]);
    let error = past_the_end.unwrap().next().unwrap().unwrap_err().to_string();
    assert!(error.contains("cannot read a frame"), "{error}");
}

#[test]
fn a_bit_rate_is_met_without_starving_the_last_frames() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(352, 288));
    let settings = Settings { rate: Rate::Bitrate(800_000), ..Settings::new(Codec::Mpeg2) };
    let frames = clips::scene(&format, 121, 1).into_iter().map(Ok);
    let chunks =
        Vec::from_iter(encode(&grid, format, settings, frames).unwrap().map(Result::unwrap));
    assert_eq!(Vec::from_iter(chunks.iter().map(|chunk| chunk.stats.frames)), [60, 61, 0]);
    let miss = concatenate(&chunks).1.bitrate(25.0) / 800_000.0 - 1.0;
    assert!(miss.abs() < 0.05, "{miss}");
}

#[test]
fn frames_are_not_overwritten_while_a_task_needs_them() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(352, 288));
    let (scene, settings) = (clips::scene(&format, 7, 1), Settings::new(Codec::H261));
    let frames = || scene.iter().cloned().cycle().take(60 * (grid.slots() + 6) + 5);
    let chunks = encode(&grid, format, settings, frames().map(Ok)).unwrap().map(Result::unwrap);
    let alone = Sequence::new(format, settings).unwrap().encode(0, frames());
    assert!(concatenate(&Vec::from_iter(chunks)) == concatenate([&alone]));
}

#[test]
fn an_endless_input_is_read_only_a_little_ahead() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(352, 288));
    let (frame, read) = (clips::grey(&format, 1).remove(0), Cell::new(0));
    let frames = std::iter::repeat(frame).inspect(|_| read.set(read.get() + 1)).map(Ok);
    let chunks = encode(&grid, format, Settings::new(Codec::Mpeg1), frames).unwrap();
    let coded: u64 = chunks.take(3).map(|chunk| chunk.unwrap().stats.frames).sum();
    assert!(read.get() <= coded + 60 * (grid.slots() as u64 + 10), "{read:?}");
}

#[test]
fn bad_input_ends_the_stream_with_its_error_and_no_end_code() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(16, 16));
    let outcome = |frames: Vec<Result<Frame, Error>>| {
        Vec::from_iter(encode(&grid, format, Settings::new(Codec::Mpeg2), frames).unwrap())
    };
    assert!(matches!(outcome(Vec::new())[..], [Err(Error::NoFrames)]));
    let frames = [format, self::format(8, 8)].map(|format| Ok(clips::grey(&format, 1).remove(0)));
    assert!(matches!(outcome(frames.into())[..], [Err(Error::FrameLength { .. })]));
}
