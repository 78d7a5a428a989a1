//! Kinds of picture, bit rates, and what is refused.

use super::*;
use crate::{Error, sequence::Sequence};

fn kinds(format: Format, settings: Settings, frames: &[Frame]) -> String {
    let plan = plan(&Encoder::new(format, settings).unwrap(), frames);
    let names = plan.iter().map(|(picture, _)| format!("{:?}{}", picture.kind, picture.number));
    Vec::from_iter(names).join(" ")
}

#[test]
fn groups_are_closed_and_b_frames_follow_their_references() {
    let format = format(64, 48);
    let settings = Settings { gop: 6, ..Settings::new(Codec::Mpeg2) };
    let frames = clips::scene(&format, 9, 1);
    assert_eq!(kinds(format, settings, &frames), "I0 P3 B1 B2 P5 B4 I6 P8 B7");
}

#[test]
fn a_scene_cut_starts_a_group_and_motion_does_not() {
    let format = format(176, 144);
    let frames = [clips::scene(&format, 6, 1), clips::scene(&format, 4, 2)].concat();
    let planned = kinds(format, Settings::new(Codec::Mpeg1), &frames);
    assert_eq!(planned, "I0 P3 B1 B2 P5 B4 I6 P9 B7 B8");
}

#[test]
fn a_bit_rate_is_met_for_busy_and_for_empty_video() {
    let format = format(176, 144);
    let busy = [clips::scene(&format, 55, 1), clips::scene(&format, 65, 2)].concat();
    for (codec, frames) in CODECS
        .into_iter()
        .flat_map(|codec| [(codec, busy.clone()), (codec, clips::grey(&format, 120))])
    {
        for bitrate in [150_000, 600_000] {
            let settings = Settings { rate: Rate::Bitrate(bitrate), ..Settings::new(codec) };
            let in_passes =
                Sequence::new(format, settings).unwrap().encode(0, frames[48..72].to_vec());
            let (_, in_one_pass) = stream(&code_in_shares(format, settings, &frames, 1));
            for stats in [in_passes.stats, in_one_pass] {
                let miss = stats.bitrate(25.0) / bitrate as f64 - 1.0;
                assert!(miss.abs() < 0.05, "{settings:?}, {} frames: {miss}", stats.frames);
            }
        }
    }
}

#[test]
fn mpeg2_states_a_level_that_holds_its_rate_and_its_vectors() {
    let format = format(176, 144);
    for (bitrate, level, stated) in [(1, 8, 15), (30, 6, 60), (200, 4, 200)] {
        let (rate, range) = (Rate::Bitrate(bitrate * 1_000_000), Some(200));
        let settings = Settings { rate, range, ..Settings::new(Codec::Mpeg2) };
        let outcomes = code_in_shares(format, settings, &clips::grey(&format, 2), 1);
        let (intra, predicted) = (&outcomes[0].chunk.bytes, &outcomes[1].chunk.bytes);
        let word = |at: usize| u32::from_be_bytes(*intra[at..].first_chunk().unwrap());
        assert_eq!(word(16) >> 20 & 15, level);
        assert_eq!((word(16) >> 1 & 0xfff) << 18 | word(8) >> 14, stated * 2500);
        // The picture's extension has the horizontal f_code, and then the vertical.
        assert_eq!((predicted[13], predicted[14] >> 4), (0x86, 5));
    }
}

#[test]
fn what_a_codec_cannot_hold_is_refused_with_the_cause() {
    let refusal = |format, settings| Encoder::new(format, settings).err().unwrap().to_string();
    let [h261, mpeg1, mpeg2] = CODECS.map(Settings::new);
    let at = |num, den| Format { frame_rate: Ratio::new(num, den), ..format(352, 288) };
    for (format, settings, cause) in [
        (format(640, 480), h261, "only 352x288"),
        (format(4096, 16), mpeg1, "from 1 to 4095"),
        (format(4096, 16), mpeg2, "no multiple of 4096"),
        (format(0, 16), mpeg2, "0x16"),
        (at(60, 1), h261, "60 frames/s"),
        (at(15, 1), mpeg1, "15 frames/s"),
        (at(0, 0), mpeg2, "0/0 frames/s"),
        (at(25, 1), Settings { b_frames: 1, ..h261 }, "B frames"),
        (at(25, 1), settings(Codec::Mpeg2, 32), "from 1 to 31"),
    ] {
        let message = refusal(format, settings);
        assert!(message.contains(cause), "{message}");
    }
    assert!(matches!(
        Frame::new(&format(3, 3), vec![0; 13]),
        Err(Error::FrameLength { expected: 17, .. })
    ));
}
