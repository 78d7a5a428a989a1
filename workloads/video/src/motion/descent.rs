//! The fast search: downhill from the best of a few guesses, then to half a pixel.
//!
//! Whole-pixel vectors are judged by every other row, which halves the work and seldom misleads.

use super::{Match, Motion, Seeker};
use crate::{
    block::{Samples, deviation},
    simd::{Cpu, Vector, Windows},
};

/// In pixels.
const WIDEST_STEP: i32 = 16;

/// A whole-pixel vector, and the step to the better of its neighbours on each axis.
#[derive(Clone, Copy)]
pub(crate) struct Valley {
    pub bottom: Motion,
    lean: (i32, i32),
}

/// A [`Seeker`] that counts in whole pixels, and looks at every other row.
struct Sketch<'a, C: Cpu> {
    seeker: &'a Seeker<'a, C>,
    source: [C::Vector; 4],
    windows: Windows<'a, 16, 8>,
    low: (i32, i32),
    high: (i32, i32),
}

/// A vector of whole pixels, and its cost in a [`Sketch`].
#[derive(Clone, Copy)]
struct Spot {
    x: i32,
    y: i32,
    cost: u32,
}

impl<'a, C: Cpu> Sketch<'a, C> {
    #[inline(always)]
    fn new(seeker: &'a Seeker<'a, C>) -> Self {
        let (source, reference) = (seeker.source, seeker.reference);
        Self {
            seeker,
            source: [source[0], source[2], source[4], source[6]],
            windows: Windows::new(&reference.luma, 2 * reference.stride),
            low: seeker.bounds.low.pixels(),
            high: seeker.bounds.high.pixels(),
        }
    }

    #[inline(always)]
    fn cost(&self, x: i32, y: i32) -> u32 {
        let Seeker { cpu, predictor, lambda, .. } = *self.seeker;
        let rows = self.windows.at(self.seeker.start(x, y));
        let mut block = self.source;
        for (i, vector) in block.iter_mut().enumerate() {
            *vector = cpu.halves(rows[i], rows[i + 4]);
        }
        let (usual_x, usual_y) = predictor.wide();
        let bits = self.seeker.bits(2 * x - usual_x) + self.seeker.bits(2 * y - usual_y);
        2 * self.source.distance(&block) + lambda * bits
    }

    #[inline(always)]
    fn spot(&self, motion: Motion) -> Spot {
        let (x, y) = motion.pixels();
        let (x, y) = (x.max(self.low.0).min(self.high.0), y.max(self.low.1).min(self.high.1));
        Spot { x, y, cost: self.cost(x, y) }
    }

    /// The cheapest of the four spots this far away, and the better side on each axis.
    #[inline(always)]
    fn around(&self, Spot { x, y, .. }: Spot, step: i32) -> (Spot, (i32, i32)) {
        let (left, right) = ((x - step).max(self.low.0), (x + step).min(self.high.0));
        let (up, down) = ((y - step).max(self.low.1), (y + step).min(self.high.1));
        let across = cheaper(
            Spot { x: right, y, cost: self.cost(right, y) },
            Spot { x: left, y, cost: self.cost(left, y) },
        );
        let along = cheaper(
            Spot { x, y: down, cost: self.cost(x, down) },
            Spot { x, y: up, cost: self.cost(x, up) },
        );
        (cheaper(across, along), (across.x - x, along.y - y))
    }

    /// Moves while that is cheaper, and then halves its step, down to one pixel.
    #[inline(always)]
    fn settle(&self, mut best: Spot, mut step: i32) -> Valley {
        loop {
            let (nearby, lean) = self.around(best, step);
            if nearby.cost < best.cost {
                best = nearby;
            } else if step > 1 {
                step /= 2;
            } else {
                return Valley {
                    bottom: Motion { x: 2 * best.x as i16, y: 2 * best.y as i16 },
                    lean,
                };
            }
        }
    }
}

/// Which is cheaper cannot be foreseen, so this does not branch.
#[inline(always)]
fn cheaper(first: Spot, second: Spot) -> Spot {
    let is_second = second.cost < first.cost;
    let pick = |first, second| std::hint::select_unpredictable(is_second, second, first);
    Spot {
        x: pick(first.x, second.x),
        y: pick(first.y, second.y),
        cost: first.cost.min(second.cost),
    }
}

impl<C: Cpu> Seeker<'_, C> {
    /// Starts with wide steps if the best guess costs more than `poor`, and explains little.
    #[inline(always)]
    pub(crate) fn descend(&self, guesses: &[Motion], poor: u32) -> Valley {
        let sketch = Sketch::new(self);
        let mut best = sketch.spot(self.predictor);
        for guess in guesses {
            best = cheaper(best, sketch.spot(*guess));
        }
        let is_lost = best.cost > poor && 4 * best.cost > 3 * deviation(self.cpu, self.source);
        sketch.settle(best, if is_lost { WIDEST_STEP } else { 1 })
    }

    /// The valley whose bottom is known to be this whole-pixel vector.
    #[inline(always)]
    pub(crate) fn survey(&self, bottom: Motion) -> Valley {
        let (x, y) = bottom.pixels();
        Valley { bottom, lean: Sketch::new(self).around(Spot { x, y, cost: 0 }, 1).1 }
    }

    /// The best of the valley's bottom and the three half-pixel vectors to which it leans.
    #[inline(always)]
    pub(crate) fn refine(&self, Valley { bottom, lean }: Valley) -> Match {
        let (cpu, windows) = (self.cpu, self.reference.luma_windows());
        let (x, y) = bottom.pixels();
        let (start, aside) = (self.start(x, y), lean.0 as isize);
        let other = self.start(x, y + lean.1);
        let rows =
            [start, start.wrapping_add_signed(aside), other, other.wrapping_add_signed(aside)];
        let [here, beside, below, far] =
            [windows.at(rows[0]), windows.at(rows[1]), windows.at(rows[2]), windows.at(rows[3])];
        let mut sums = [cpu.splat(0); 4];
        for (i, source) in self.source.iter().enumerate() {
            let (here, below) =
                (cpu.halves(here[i], here[i + 8]), cpu.halves(below[i], below[i + 8]));
            let across = here.average(cpu.halves(beside[i], beside[i + 8]));
            // This can be one above the true diagonal average, which is near enough to choose by.
            let diagonal = across.average(below.average(cpu.halves(far[i], far[i + 8])));
            for (sum, vector) in sums.iter_mut().zip([here, across, here.average(below), diagonal])
            {
                *sum = sum.add(source.distances(vector));
            }
        }
        let (across, along) = (lean.0 as i16, lean.1 as i16);
        let motions =
            [bottom, bottom.moved(across, 0), bottom.moved(0, along), bottom.moved(across, along)];
        let mut best = Match::new(u32::MAX, bottom);
        for (sum, motion) in sums.into_iter().zip(motions) {
            best = best.min(Match::new(sum.total() + self.price(motion), motion));
        }
        best
    }
}
