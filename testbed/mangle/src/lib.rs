//! Feeds a decoder damaged and arbitrary input, the same on every run. It must not panic, nor ask
//! for much more memory than the input holds.

mod meter;

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
};

use fastrand::Rng;

/// Multiplies every test's rounds, for a longer search.
const EFFORT_VARIABLE: &str = "JINNI_MANGLE";
/// The most that any of our decoders reserves on the word of a length.
const MOST_BYTES: usize = 64 << 20;

/// Extremes, as fixed-width numbers, as variable-length ones and as text.
const EXTREMES: [&[u8]; 12] = [
    &[0; 8],
    &[0xff; 8],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0x80, 0, 0, 0],
    &[0xff, 0xff, 0xff, 0xff, 0x0f],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
    b"0",
    b"-1",
    b"16384",
    b"18446744073709551615",
    b"1e308",
    "é\u{2028}\x1b".as_bytes(),
];

/// Calls `decode` on each of `samples`, and on `rounds` inputs made from them. It says whether it
/// accepts the input, as it must each sample, and must not do with all the rest.
pub fn bytes(samples: &[impl AsRef<[u8]>], rounds: u32, decode: impl FnMut(&[u8]) -> bool) {
    bytes_within(MOST_BYTES, samples, rounds, decode);
}

/// Like [`bytes`], for a library that may ask for as many as `most` bytes at once.
pub fn bytes_within(
    most: usize,
    samples: &[impl AsRef<[u8]>],
    rounds: u32,
    mut decode: impl FnMut(&[u8]) -> bool,
) {
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        assert!(attempt(sample, most, &mut decode), "refused the sample {}", show(sample));
    }
    let (mut random, mut refusals) = (Rng::with_seed(4160), 0);
    for _ in 0..scaled(rounds) {
        refusals += u32::from(!attempt(&damage(&samples, &mut random), most, &mut decode));
    }
    assert!(refusals > 0, "no damage was noticed");
}

/// Like [`bytes`], for a decoder of text.
pub fn text(samples: &[&str], rounds: u32, mut decode: impl FnMut(&str) -> bool) {
    bytes(samples, rounds, |input| decode(&String::from_utf8_lossy(input)));
}

/// How many rounds to run, of a test that usually has this many.
pub fn scaled(rounds: u32) -> u32 {
    env::var(EFFORT_VARIABLE).map_or(rounds, |it| rounds * it.parse::<u32>().expect("a number"))
}

fn attempt(input: &[u8], most: usize, decode: &mut impl FnMut(&[u8]) -> bool) -> bool {
    let (outcome, largest) = meter::largest(|| catch_unwind(AssertUnwindSafe(|| decode(input))));
    assert!(largest <= most, "asked for {largest} bytes on {}", show(input));
    outcome.unwrap_or_else(|_| panic!("panicked on {}", show(input)))
}

fn show(input: &[u8]) -> String {
    format!("{} bytes: {}", input.len(), input[..input.len().min(600)].escape_ascii())
}

fn damage(samples: &[&[u8]], random: &mut Rng) -> Vec<u8> {
    let mut input = samples[random.usize(..samples.len())].to_vec();
    for _ in 0..1 << random.u8(..3) {
        // Headers come first, and hold the most that can go wrong.
        let within = if random.bool() { input.len().min(128) } else { input.len() };
        let at = random.usize(..=within);
        let other = samples[random.usize(..samples.len())];
        let borrowed = &other[random.usize(..=other.len())..];
        let extreme = EXTREMES[random.usize(..EXTREMES.len())];
        let length = random.usize(1..=16);
        let (removed, added) = match random.u8(..16) {
            0 => (input.len(), Vec::new()),
            1 => (input.len(), (0..4 * length).map(|_| random.u8(..)).collect()),
            2 => (length, Vec::new()),
            3 => (0, borrowed[..borrowed.len().min(length)].to_vec()),
            4 => (random.usize(..3), extreme.to_vec()),
            5..8 => (extreme.len(), extreme.to_vec()),
            8..12 => (1, vec![random.u8(..)]),
            _ => (1, vec![input.get(at).unwrap_or(&0) ^ 1 << random.u8(..8)]),
        };
        input.splice(at..input.len().min(at + removed), added);
    }
    input
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "panicked on")]
    fn a_panic_is_reported_with_its_input() {
        bytes(&[[1, 7]], 100, |input| input[usize::from(input[0])] == 7);
    }

    #[test]
    #[should_panic(expected = "asked for")]
    fn a_length_that_is_believed_is_noticed() {
        let reserve =
            |mib: &u8| std::hint::black_box(Vec::<u8>::with_capacity(usize::from(*mib) << 20));
        bytes(&[[1]], 100, |input| input.first().map(reserve).is_some());
    }
}
