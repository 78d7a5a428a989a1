//! The fast search: downhill from the best of a few guesses, then to half a pixel.

use super::{Match, Motion, Seeker};
use crate::{block::Samples, simd::Cpu};

/// A whole-pixel match, and which of its neighbours on each axis is the better: -1 or 1.
#[derive(Clone, Copy)]
pub(crate) struct Valley {
    pub bottom: Match,
    lean: Motion,
}

impl<C: Cpu> Seeker<'_, C> {
    /// Takes wide steps first only if the guesses lead to nothing cheaper than `poor`.
    #[inline(always)]
    pub(crate) fn descend(&self, guesses: &[Motion], poor: u32) -> Valley {
        let first = self.bounds.clamp(self.predictor).whole();
        let mut best = self.probe(first);
        for guess in guesses {
            let guess = self.bounds.clamp(*guess).whole();
            best = best.min(self.probe(guess));
        }
        if best.cost() > poor {
            best = self.stride_out(best);
        }
        self.settle(best)
    }

    #[inline(always)]
    fn stride_out(&self, mut best: Match) -> Match {
        let mut step = 16;
        while step > 2 {
            let [left, right, up, down] = self.around(best.motion(), step);
            let nearby = left.min(right).min(up.min(down));
            if nearby.cost() < best.cost() {
                best = nearby;
            } else {
                step /= 2;
            }
        }
        best
    }

    /// Moves a pixel at a time until no neighbour is cheaper.
    #[inline(always)]
    pub(crate) fn settle(&self, mut best: Match) -> Valley {
        loop {
            let [left, right, up, down] = self.around(best.motion(), 2);
            let nearby = left.min(right).min(up.min(down));
            if nearby.cost() >= best.cost() {
                let sign = |is_negative: bool| 1 - 2 * i16::from(is_negative);
                return Valley {
                    bottom: best,
                    lean: Motion { x: sign(left < right), y: sign(up < down) },
                };
            }
            best = nearby;
        }
    }

    #[inline(always)]
    fn around(&self, Motion { x, y }: Motion, step: i16) -> [Match; 4] {
        let (low, high) = (self.bounds.low, self.bounds.high);
        [
            self.probe(Motion { x: (x - step).max(low.x), y }),
            self.probe(Motion { x: (x + step).min(high.x), y }),
            self.probe(Motion { x, y: (y - step).max(low.y) }),
            self.probe(Motion { x, y: (y + step).min(high.y) }),
        ]
    }

    /// Tries the three half-pixel vectors on the side to which the valley leans.
    #[inline(always)]
    pub(crate) fn refine(&self, Valley { bottom, lean }: Valley) -> Match {
        let (cpu, centre) = (self.cpu, bottom.motion());
        let far = self.bounds.clamp(centre.moved(2 * lean.x, 2 * lean.y));
        let (x, y) = ((centre.x + far.x) >> 1, (centre.y + far.y) >> 1);
        let here = self.window(centre).luma(cpu);
        let across = here.average(&self.window(Motion { x: far.x, y: centre.y }).luma(cpu));
        let below = self.window(Motion { x: centre.x, y: far.y }).luma(cpu);
        // This can be one above the true diagonal average, which is near enough to choose by.
        let diagonal = across.average(&below.average(&self.window(far).luma(cpu)));
        let mut best = bottom;
        for (motion, distance) in [
            (Motion { x, y: centre.y }, self.source.distance(&across)),
            (Motion { x: centre.x, y }, self.source.distance(&here.average(&below))),
            (Motion { x, y }, self.source.distance(&diagonal)),
        ] {
            best = best.min(Match::new(distance + self.price(motion), motion));
        }
        best
    }
}
