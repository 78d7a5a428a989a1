//! Whether raw frames are worth sending. The encoder is often quicker than a LAN.

use std::{fmt, num::NonZeroUsize, thread, time::Duration};

use futures::future::join_all;
use jinni::Grid;
use tokio::time::timeout;

use super::block_on;
use crate::{Encoder, Format, Rate, Search, Settings};

/// A Zen 5 core's nanoseconds for a byte of source, fitted to what `testbed/bench/video` prints. A
/// full search adds a fixed part, and one that grows with the square of its range.
const FAST_NANOS: f64 = 1.1;
const FULL_NANOS: (f64, f64) = (1.9, 0.0013);
/// Those are from a quick core, so the link must be this many times slower than they say.
const MARGIN: f64 = 2.0;
/// One of them may be this machine, which says nothing of the link to the rest.
const HOSTS_ASKED: usize = 3;
const PATIENCE: Duration = Duration::from_secs(2);
/// A link on which a probe outlasts that is about this wide, at most.
const UNMEASURED_MBIT: f64 = 2.0;

/// A link that would hold a job far below the speed of this machine alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowLink {
    mbit: f64,
    frames_per_second: f64,
}

impl SlowLink {
    pub(super) fn find(grid: &Grid, format: &Format, settings: &Settings) -> Option<Self> {
        if grid.is_embedded() {
            return None;
        }
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let encoder = Encoder::new(*format, *settings).ok()?;
        Self::judge(typical_mbit(grid)?, cores, &encoder)
    }

    fn judge(mbit: f64, cores: usize, encoder: &Encoder) -> Option<Self> {
        let Settings { search, rate, .. } = *encoder.settings();
        let searching = match search {
            Search::Fast => 0.0,
            Search::Full => FULL_NANOS.0 + FULL_NANOS.1 * f64::from(encoder.range()).powi(2),
        };
        let passes = if matches!(rate, Rate::Bitrate(_)) { 2.0 } else { 1.0 };
        let (coding, sending) = (passes * (FAST_NANOS + searching) / cores as f64, 8e3 / mbit);
        let frames_per_second = 1e9 / sending / encoder.format().frame_bytes() as f64;
        (sending > MARGIN * coding).then_some(Self { mbit, frames_per_second })
    }
}

/// The median over a few hosts.
fn typical_mbit(grid: &Grid) -> Option<f64> {
    let rates = block_on(async {
        let hosts = grid.hosts().await?;
        let asked = hosts.iter().take(HOSTS_ASKED).map(|it| timeout(PATIENCE, it.bandwidth_mbit()));
        Ok(join_all(asked).await)
    });
    let rates = rates.ok()?.into_iter().flat_map(|it| it.unwrap_or(Ok(UNMEASURED_MBIT)));
    let mut rates = Vec::from_iter(rates);
    rates.sort_by(f64::total_cmp);
    rates.get(rates.len().saturating_sub(1) / 2).copied()
}

impl fmt::Display for SlowLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mbit, frames_per_second } = self;
        write!(
            f,
            "a link of {mbit:.0} Mbit/s carries only {frames_per_second:.1} of these frames a second"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Codec, Ratio};

    #[test]
    fn the_grid_is_for_wide_searches_and_fast_links() {
        let is_slow = |mbit, cores, search, range| {
            let settings = Settings { search, range, ..Settings::new(Codec::Mpeg2) };
            let encoder = Encoder::new(Format::new(1920, 1080, Ratio::new(25, 1)), settings);
            SlowLink::judge(mbit, cores, &encoder.unwrap()).is_some()
        };
        assert!(is_slow(1000.0, 2, Search::Fast, None));
        assert!(is_slow(1000.0, 2, Search::Full, None));
        assert!(!is_slow(1000.0, 2, Search::Full, Some(128)));
        assert!(!is_slow(10_000.0, 2, Search::Fast, None));
        assert!(is_slow(10_000.0, 16, Search::Fast, None));
    }
}
