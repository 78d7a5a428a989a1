//! Which core codes which bands of each picture.

use std::ops::Range;

/// Gives each band to the core that would finish it first. What a core has had beyond its share of
/// one picture counts against it in the next, so B pictures go to the cores that P pictures left.
pub struct Shares {
    cores: Vec<Core>,
}

struct Core {
    rank: usize,
    /// The time that a band takes.
    cost: f64,
    /// The time that all its bands have taken.
    load: f64,
}

impl Shares {
    /// Takes the number of cores and their speed for each rank.
    pub fn new(hosts: impl Iterator<Item = (usize, f64)>) -> Self {
        let cores = hosts.enumerate().flat_map(|(rank, (cores, speed))| {
            (0..cores.max(1)).map(move |_| Core { rank, cost: 1.0 / speed.max(1.0), load: 0.0 })
        });
        Self { cores: cores.collect() }
    }

    /// Ranks in order, each as often as it has cores with something to do.
    pub fn deal(&mut self, bands: usize) -> Vec<(usize, Range<usize>)> {
        let mut counts = vec![0; self.cores.len()];
        for _ in 0..bands {
            let cores = self.cores.iter_mut().zip(&mut counts);
            let soonest =
                cores.min_by(|(a, _), (b, _)| (a.load + a.cost).total_cmp(&(b.load + b.cost)));
            let (core, count) = soonest.expect("a group has a host");
            core.load += core.cost;
            *count += 1;
        }
        let mut next = 0;
        let busy = self.cores.iter().zip(counts).filter(|(_, count)| *count > 0);
        busy.map(|(core, count)| {
            next += count;
            (core.rank, next - count..next)
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_follow_speed_and_cores() {
        let mut shares = Shares::new([(1, 1024.0), (2, 512.0)].into_iter());
        assert_eq!(shares.deal(8), [(0, 0..4), (1, 4..6), (1, 6..8)]);
    }

    #[test]
    fn the_next_picture_goes_to_the_hosts_that_the_last_left_idle() {
        let mut shares = Shares::new([(1, 1024.0); 4].into_iter());
        assert_eq!(shares.deal(2), [(0, 0..1), (1, 1..2)]);
        assert_eq!(shares.deal(2), [(2, 0..1), (3, 1..2)]);
    }
}
