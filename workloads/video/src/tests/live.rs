//! Live mode, on an embedded grid. The testbed has the trials with several hosts.

use std::{sync::mpsc, time::Duration};

use jinni::{Bytes, Grid};

use super::*;
use crate::{JobError, Live, LiveReport, Search};

fn stream_live(
    grid: &Grid,
    live: Live,
    format: Format,
    settings: Settings,
    frames: &[Frame],
) -> (Vec<u8>, LiveReport) {
    let mut bytes = Vec::new();
    let frames = Vec::from(frames).into_iter().map(Ok);
    let write = |picture: &Bytes| {
        bytes.extend(picture);
        Ok(())
    };
    let report = live.encode(grid, (format, settings), frames, write, drop).unwrap();
    (bytes, report)
}

#[test]
fn references_rebuilt_from_journals_give_the_stream_of_file_mode() {
    let grid = Grid::local_blocking().unwrap();
    for (codec, format, quantiser, search) in [
        (Codec::H261, format(352, 288), 1, Search::Full),
        (Codec::H261, format(176, 144), 9, Search::Fast),
        (Codec::Mpeg1, format(203, 78), 1, Search::Fast),
        (Codec::Mpeg2, format(350, 270), 3, Search::Fast),
    ] {
        let frames = [clips::scene(&format, 17, 1), clips::torture(&format, 6)].concat();
        let settings = Settings { search, ..settings(codec, quantiser) };
        let file = crate::encode(&grid, format, settings, frames.iter().cloned().map(Ok)).unwrap();
        let (wanted, stats) = concatenate(&Vec::from_iter(file.map(Result::unwrap)));
        let (bytes, report) = stream_live(&grid, Live::default(), format, settings, &frames);
        assert!(bytes == wanted && report.stats == stats, "{settings:?}");
    }
}

#[test]
fn a_picture_waits_for_no_later_frame_than_its_future_reference() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(176, 144));
    for settings in [Settings::new(Codec::H261), Settings::new(Codec::Mpeg2)] {
        let (written, seen) = mpsc::sync_channel(64);
        let lead = settings.b_frames as usize;
        let frames =
            clips::scene(&format, 30, 1).into_iter().enumerate().map(move |(number, frame)| {
                if number > lead {
                    seen.recv_timeout(Duration::from_secs(60)).expect("a picture should be out");
                }
                Ok(frame)
            });
        let write = |_: &Bytes| {
            let _ = written.send(());
            Ok(())
        };
        let report = Live::default().encode(&grid, (format, settings), frames, write, drop);
        assert_eq!(report.unwrap().stats.frames, 30);
    }
}

#[test]
fn a_bit_rate_is_met_and_the_bytes_repeat() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(176, 144));
    let frames = clips::scene(&format, 200, 1);
    for codec in [Codec::H261, Codec::Mpeg2] {
        let settings = Settings { rate: Rate::Bitrate(300_000), ..Settings::new(codec) };
        let [(bytes, report), (again, _)] =
            [(); 2].map(|()| stream_live(&grid, Live::default(), format, settings, &frames));
        let bitrate = report.stats.bitrate(25.0);
        assert!(bytes == again && (bitrate / 300_000.0 - 1.0).abs() < 0.05, "{codec}: {bitrate}");
    }
}

#[test]
fn lossy_transit_sends_a_fraction_of_each_frame_and_only_when_asked() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(352, 288));
    let (frames, settings) = (clips::scene(&format, 5, 1), Settings::new(Codec::H261));
    let lossy = Live { lossy_transit: Some(5), ..Live::default() };
    let [(exact, plain), (rough, report)] =
        [Live::default(), lossy].map(|live| stream_live(&grid, live, format, settings, &frames));
    assert!(exact != rough && plain.transit == Stats::default());
    let transit = report.transit;
    assert!(transit.bits < transit.samples && transit.psnr() > 35.0, "{transit:?}");
}

#[test]
fn the_frames_before_a_bad_one_are_written() {
    let (grid, format) = (Grid::local_blocking().unwrap(), format(64, 48));
    let frames = clips::scene(&format, 5, 1)
        .into_iter()
        .map(Ok)
        .chain([Err(JobError::Options("bad".into()))]);
    let mut pictures = 0;
    let write = |_: &Bytes| {
        pictures += 1;
        Ok(())
    };
    let outcome =
        Live::default().encode(&grid, (format, Settings::new(Codec::Mpeg1)), frames, write, drop);
    assert_eq!((outcome.unwrap_err().to_string(), pictures), ("bad".into(), 5));
}
