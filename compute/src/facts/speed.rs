//! Measures one core's speed.
//!
//! The kernel sums the SplitMix64 generator's output. Its rounds are independent, so it rewards
//! both clock rate and issue width. It is in assembly because a score must not depend on the
//! compiler's version or settings: users embed hosts in their debug builds.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

/// Few enough that on a busy machine some burst still runs undisturbed.
const BURST_ROUNDS: u64 = 32_768;
const MIN_BURSTS: u32 = 4;
const BUDGET: Duration = Duration::from_micros(1500);
/// The time for a burst that scores 1000.
const REFERENCE: Duration = Duration::from_nanos(20_800);

const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
const MIX: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];

pub(super) fn measure() -> u32 {
    let start = Instant::now();
    let (mut best, mut bursts) = (Duration::MAX, 0);
    while bursts < MIN_BURSTS || start.elapsed() < BUDGET {
        let burst = Instant::now();
        black_box(kernel(black_box(BURST_ROUNDS)));
        best = best.min(burst.elapsed());
        bursts += 1;
    }
    // A coarse clock can time a burst at zero, and then only the mean says anything.
    let time = if best.is_zero() { start.elapsed() / bursts } else { best };
    // In tens, so that like machines tend to tie.
    ((100.0 * REFERENCE.div_duration_f64(time)).round() as u32).max(1).saturating_mul(10)
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[allow(unsafe_code)]
fn kernel(rounds: u64) -> u64 {
    macro_rules! repeat {
        ($($instruction:literal)*) => {{
            let mut sum = 0_u64;
            // SAFETY: the loop reads and writes only the registers declared here, and the flags.
            unsafe {
                std::arch::asm!(
                    ".p2align 6",
                    "2:",
                    $($instruction,)*
                    sum = inout(reg) sum,
                    rounds = inout(reg) rounds.max(1) => _,
                    state = inout(reg) 0_u64 => _,
                    z = out(reg) _,
                    t = out(reg) _,
                    gamma = in(reg) GAMMA,
                    mix0 = in(reg) MIX[0],
                    mix1 = in(reg) MIX[1],
                    options(nomem, nostack),
                );
            }
            sum
        }};
    }
    #[cfg(target_arch = "x86_64")]
    return repeat!(
        "add {state}, {gamma}"
        "mov {z}, {state}" "shr {z}, 30" "xor {z}, {state}" "imul {z}, {mix0}"
        "mov {t}, {z}" "shr {t}, 27" "xor {z}, {t}" "imul {z}, {mix1}"
        "mov {t}, {z}" "shr {t}, 31" "xor {z}, {t}" "add {sum}, {z}"
        "dec {rounds}" "jnz 2b"
    );
    #[cfg(target_arch = "aarch64")]
    return repeat!(
        "add {state}, {state}, {gamma}"
        "lsr {t}, {state}, #30" "eor {z}, {state}, {t}" "mul {z}, {z}, {mix0}"
        "lsr {t}, {z}, #27" "eor {z}, {z}, {t}" "mul {z}, {z}, {mix1}"
        "lsr {t}, {z}, #31" "eor {z}, {z}, {t}" "add {sum}, {sum}, {z}"
        "subs {rounds}, {rounds}, #1" "b.ne 2b"
    );
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use portable_kernel as kernel;

#[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn portable_kernel(rounds: u64) -> u64 {
    (1..=rounds).fold(0, |sum: u64, round| {
        let z = round.wrapping_mul(GAMMA);
        let z = (z ^ (z >> 30)).wrapping_mul(MIX[0]);
        let z = (z ^ (z >> 27)).wrapping_mul(MIX[1]);
        sum.wrapping_add(z ^ (z >> 31))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_architecture_does_the_same_work() {
        assert_eq!(kernel(1), 0xe220_a839_7b1d_cdaf);
        assert_eq!(kernel(BURST_ROUNDS), portable_kernel(BURST_ROUNDS));
    }
}
