//! What the bytes must not depend on, and what the full search must find.

use super::*;
use crate::{
    Search,
    block::load_luma,
    motion::{Bounds, BoxSums, Motion, Seeker},
    simd::{Cpu, Windows, portable},
    syntax::vector_lengths,
};

#[test]
fn the_stream_is_the_same_however_bands_are_shared() {
    let format = format(352, 288);
    let frames = clips::scene(&format, 8, 1);
    for codec in CODECS {
        let full = Settings { search: Search::Full, ..settings(codec, 3) };
        let still = Settings { range: Some(0), ..settings(codec, 3) };
        let rated = Settings { rate: Rate::Bitrate(500_000), ..Settings::new(codec) };
        for settings in [full, still, rated] {
            let whole = stream(&code_in_shares(format, settings, &frames, 1));
            for shares in [4, 18] {
                let shared = stream(&code_in_shares(format, settings, &frames, shares));
                assert!(shared == whole, "{settings:?} in {shares}");
            }
        }
    }
}

#[test]
fn the_portable_kernels_give_the_same_bytes_as_this_cpus() {
    for (codec, search) in CODECS.into_iter().zip([Search::Full, Search::Fast, Search::Full]) {
        let format = if codec == Codec::H261 { format(176, 144) } else { format(171, 135) };
        let frames = [clips::scene(&format, 5, 2), clips::torture(&format, 5)].concat();
        for quantiser in [1, 6] {
            let settings = Settings { search, ..settings(codec, quantiser) };
            let mut encoder = Encoder::new(format, settings).unwrap();
            let mut references = [encoder.reference(), encoder.reference()];
            let mut chunks = Vec::new();
            for (picture, frame) in plan(&encoder, &frames) {
                let strip = encoder.strip(&frame, 0..encoder.bands());
                let mut target = (picture.kind != Kind::B).then(|| encoder.reference());
                references.rotate_left(target.is_some().into());
                let both = references.each_ref().map(Some);
                let coder = encoder.coder(&picture, &strip, both, target.as_mut());
                let squared_error = coder.run_on(portable(), strip.bands.clone());
                let part = encoder.take_part(squared_error);
                chunks.push(encoder.join(&picture, [part]));
                if let Some(target) = target {
                    references[1] = target;
                }
            }
            let native = stream(&code_in_shares(format, settings, &frames, 1));
            assert!(concatenate(&chunks) == native, "{settings:?}");
        }
    }
}

#[test]
fn the_full_search_finds_the_cost_that_brute_force_finds() {
    #[cfg(target_arch = "x86_64")]
    if let Some(cpu) = crate::simd::Avx2::detect() {
        compare_with_brute_force(cpu);
    }
    compare_with_brute_force(portable());
}

fn compare_with_brute_force(cpu: impl Cpu) {
    let format = format(128, 96);
    let mut random = fastrand::Rng::with_seed(3);
    for frames in [clips::scene(&format, 4, 3), clips::torture(&format, 4)] {
        let mut encoder = Encoder::new(format, settings(Codec::Mpeg2, 4)).unwrap();
        let (picture, first) = plan(&encoder, &frames).remove(0);
        let (strip, mut reference) =
            (encoder.strip(&first, 0..encoder.bands()), encoder.reference());
        encoder.code(&picture, &strip, [None; 2], Some(&mut reference));
        let (decoded, mut boxes) = (reference.frame(&format), BoxSums::default());
        boxes.cover(cpu, &reference, 0..6);
        let (old, new) = (decoded.bytes(), frames[3].bytes());
        for (left, top) in (0..48).map(|index| (index % 8 * 16, index / 8 * 16)) {
            let (range, lambda) = (random.i16(0..=24), random.u32(0..40));
            let (xs, ys) =
                (-range.min(left)..=range.min(112 - left), -range.min(top)..=range.min(80 - top));
            let predictor = Motion { x: random.i16(-9..9), y: random.i16(-9..9) };
            let lengths = vector_lengths(3);
            let cost = |x: i16, y: i16| {
                let places = (0..256).map(|i| (top + i / 16) * 128 + left + i % 16);
                let differences =
                    places.map(|at| new[at as usize].abs_diff(old[(at + y * 128 + x) as usize]));
                let bits =
                    [2 * x - predictor.x, 2 * y - predictor.y].map(|d| lengths[d as usize % 2048]);
                differences.map(u32::from).sum::<u32>() + lambda * u32::from(bits[0] + bits[1])
            };
            let least = ys.clone().flat_map(|y| xs.clone().map(move |x| cost(x, y))).min().unwrap();

            let corner = |x: &i16, y: &i16| Motion { x: 2 * x, y: 2 * y };
            let seeker = Seeker {
                cpu,
                source: &load_luma(cpu, Windows::new(new, 128).at((top * 128 + left) as usize)),
                reference: &reference,
                origin: top as usize * usize::from(reference.stride) + left as usize,
                bounds: Bounds {
                    low: corner(xs.start(), ys.start()),
                    high: corner(xs.end(), ys.end()),
                },
                predictor,
                lambda,
                lengths,
            };
            let found = seeker.exhaust(&boxes, seeker.assess(Motion::ZERO).0);
            assert_eq!(found.cost(), least);
            assert_eq!(cost(found.motion().x / 2, found.motion().y / 2), least);
        }
    }
}

#[test]
fn a_mangled_journal_is_replayed_or_refused() {
    let format = format(176, 144);
    for codec in CODECS {
        let mut encoder = Encoder::new(format, settings(codec, 6)).unwrap();
        let (mut past, mut target, mut journals) =
            (encoder.reference(), encoder.reference(), Vec::new());
        for (picture, frame) in plan(&encoder, &clips::scene(&format, 2, 1)) {
            let strip = encoder.strip(&frame, 0..encoder.bands());
            let journal =
                encoder.encode_with_journal(&picture, &strip, [Some(&past), None]).1.unwrap();
            encoder.replay(&journal, Some(&past), &mut target).unwrap();
            std::mem::swap(&mut past, &mut target);
            journals.push(Vec::new());
            jinni_codec::encode_into(&journal, journals.last_mut().unwrap()).unwrap();
        }
        jinni_mangle::bytes(&journals, 2000, |bytes| {
            jinni_codec::decode(bytes)
                .is_ok_and(|it| encoder.replay(&it, Some(&past), &mut target).is_ok())
        });
    }
}
