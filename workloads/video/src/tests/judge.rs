//! ffmpeg decodes every stream, and must see what the encoder saw.

use std::{io::Write, process::Command};

use super::*;
use crate::{Colour, Search, sequence::Sequence};

/// Gives stdout. Anything on stderr fails the test.
fn run(program: &str, codec: Codec, stream: &[u8], before: &str, after: &str) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(stream).unwrap();
    let output = Command::new(program)
        .args(["-v", "error", "-f", if codec == Codec::H261 { "h261" } else { "mpegvideo" }])
        .args(before.split_whitespace())
        .arg("-i")
        .arg(file.path())
        .args(after.split_whitespace())
        .output()
        .expect("ffmpeg must be installed");
    // H.261 has no kinds of picture, so ffmpeg says this of every stream, its own too.
    let stderr = String::from_utf8_lossy(&output.stderr);
    let mut complaints = stderr.lines().filter(|line| {
        !line.contains("first frame is no keyframe") && !line.contains("Last message repeated")
    });
    assert!(output.status.success() && complaints.next().is_none(), "{stderr}");
    output.stdout
}

fn decode(codec: Codec, stream: &[u8]) -> Vec<u8> {
    // ffmpeg's `bitstream` check takes the end code, which MPEG requires, for stray bytes.
    let extra = if stream.ends_with(&[0, 0, 1, 0xb7]) { "" } else { "+bitstream" };
    let strict = format!("-xerror -err_detect +buffer+explode{extra} -flags +bitexact -threads 1");
    run("ffmpeg", codec, stream, &strict, "-vsync passthrough -f rawvideo -")
}

fn squared_error(a: &[u8], b: &[u8]) -> f64 {
    a.iter().zip(b).map(|(a, b)| u64::from(a.abs_diff(*b)).pow(2)).sum::<u64>() as f64
}

/// Two conforming transforms differ a little, and predictions carry that on.
fn assert_close(ours: u64, theirs: f64, samples: usize, context: &str) {
    let tolerance = 0.01 * theirs + 0.03 * samples as f64;
    assert!((ours as f64 - theirs).abs() <= tolerance, "{context}: {ours} against {theirs}");
}

fn judge(format: Format, settings: Settings, frames: &[Frame]) -> Stats {
    let outcomes = code_in_shares(format, settings, frames, 1);
    let (bytes, stats) = stream(&outcomes);
    let (decoded, len) = (decode(settings.codec, &bytes), format.frame_bytes());
    assert_eq!(decoded.len(), frames.len() * len, "{format:?} {settings:?}");
    for Outcome { picture, chunk, rebuilt } in outcomes {
        let context = format!("{format:?} {settings:?} {picture:?}");
        let theirs = &decoded[picture.number as usize * len..][..len];
        let error = squared_error(theirs, frames[picture.number as usize].bytes());
        assert_close(chunk.stats.squared_error, error, len, &context);
        if let Some(ours) = rebuilt {
            let worst = ours.bytes().iter().zip(theirs).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
            let drift = squared_error(ours.bytes(), theirs) / len as f64;
            let most = if picture.kind == Kind::I { 1 } else { 3 };
            assert!(worst <= most && drift < 0.1, "{context}: up to {worst}, mean square {drift}");
        }
    }
    stats
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn every_codec_decodes_to_our_own_pictures_at_any_quantiser() {
    let format = format(352, 288);
    let frames = [clips::scene(&format, 15, 1), clips::torture(&format, 8)].concat();
    for codec in CODECS {
        let qualities = [1, 2, 7, 31].map(|quantiser| {
            let search = if quantiser == 2 { Search::Full } else { Search::Fast };
            judge(format, Settings { search, ..settings(codec, quantiser) }, &frames).psnr()
        });
        assert!(qualities.is_sorted_by(|a, b| a > b) && qualities[0] > 40.0, "{qualities:?}");
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn any_size_decodes() {
    for codec in [Codec::Mpeg1, Codec::Mpeg2] {
        let most = if codec == Codec::Mpeg1 { 4095 } else { 16383 };
        for (width, height) in [(1, 1), (17, 33), (203, 78), (most, 18), (34, most)] {
            let format = format(width, height);
            let frames = [clips::scene(&format, 4, 1), clips::grey(&format, 3)].concat();
            judge(format, settings(codec, 4), &frames);
        }
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn long_vectors_many_b_frames_and_bit_rates_decode() {
    let format = format(352, 288);
    let frames = Vec::from_iter(clips::scene(&format, 40, 1).into_iter().step_by(2));
    for codec in CODECS {
        let b_frames = if codec == Codec::H261 { 0 } else { 7 };
        for (range, bitrate) in [(7, 20_000), (8, 700_000), (511, 40_000_000)] {
            let (range, rate) = (Some(range), Rate::Bitrate(bitrate));
            judge(format, Settings { range, rate, b_frames, ..Settings::new(codec) }, &frames);
        }
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn file_mode_decodes_to_the_error_that_it_reports() {
    let format = format(352, 288);
    let frames = [clips::scene(&format, 17, 1), clips::scene(&format, 9, 2)].concat();
    let source = Vec::from_iter(frames.iter().flat_map(|frame| frame.bytes().to_vec()));
    for codec in CODECS {
        let settings = Settings { rate: Rate::Bitrate(1_000_000), ..Settings::new(codec) };
        let chunk = Sequence::new(format, settings).unwrap().encode(0, frames.clone());
        let end = Encoder::new(format, settings).unwrap().end();
        let decoded = decode(codec, &concatenate([&chunk, &end]).0);
        assert_eq!(decoded.len(), source.len());
        let error = squared_error(&decoded, &source);
        assert_close(chunk.stats.squared_error, error, source.len(), &codec.to_string());
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn forced_updating_brings_a_late_decoder_into_step() {
    let format = format(176, 144);
    let frames = clips::scene(&format, 1, 1).into_iter().cycle().take(140).collect::<Vec<_>>();
    let long = |codec| Settings { gop: 1000, b_frames: 0, ..settings(codec, 4) };
    CODECS.into_iter().for_each(|codec| _ = judge(format, long(codec), &frames));
    let outcomes = code_in_shares(format, long(Codec::H261), &frames, 1);
    // It misses the only intra picture, and then sees 132 others.
    let decoded = decode(Codec::H261, &stream(&outcomes[7..139]).0);
    let (theirs, ours) = (&decoded[131 * format.frame_bytes()..], outcomes[138].rebuilt.as_ref());
    assert!(squared_error(theirs, ours.unwrap().bytes()) < 0.1 * theirs.len() as f64);
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn the_frame_rate_aspect_and_colour_are_the_sources() {
    let colour = Some(Colour { primaries: 1, transfer: 1, matrix: 1 });
    for (codec, frame_rate, pixel_aspect, wanted) in [
        (
            Codec::Mpeg1,
            Ratio::new(2997, 100),
            Ratio::new(1, 1),
            ["=1:1", "=30000/1001", "=unknown"],
        ),
        (Codec::Mpeg2, Ratio::new(15, 1), Ratio::new(64, 45), ["=64:45", "=15/1", "=bt709"]),
    ] {
        let format = Format { frame_rate, pixel_aspect, colour, ..format(720, 576) };
        let outcomes = code_in_shares(format, Settings::new(codec), &clips::grey(&format, 5), 1);
        let entries = "-show_entries stream=sample_aspect_ratio,r_frame_rate,color_space";
        let told =
            String::from_utf8(run("ffprobe", codec, &stream(&outcomes).0, "", entries)).unwrap();
        assert!(wanted.iter().all(|value| told.contains(value)), "{told}");
    }
}
