//! Chooses how to predict a macroblock.

use crate::{
    Codec, Kind, Picture, Reference, Search,
    block::{Luma, Pair, Pixels, Samples},
    layout::Layout,
    motion::{Bounds, BoxSums, Match, Motion, Seeker},
    simd::Cpu,
    syntax::{Mode, Slice, f_code, vector_lengths},
};

/// What searches keep from one macroblock to the next, for the past and the future reference.
#[derive(Default)]
pub(crate) struct Trails {
    /// The latest vector found in each column of this band, and a spare one.
    found: [Vec<Motion>; 2],
    boxes: [BoxSums; 2],
}

/// The costs at which a choice changes, which all grow with the quantiser.
#[derive(Clone, Copy, Default)]
struct Tolerances {
    lambda: u32,
    /// A prediction this close is taken with no search.
    good: u32,
    /// A guess this far off calls for a wider search.
    poor: u32,
    /// Intra coding must promise this much less error.
    intra_penalty: u32,
}

/// Chooses for the macroblocks of one picture.
pub(crate) struct Predictor<'a> {
    codec: Codec,
    search: Search,
    layout: Layout,
    picture: &'a Picture,
    /// The past and the future. A P picture has the past twice.
    references: [&'a Reference; 2],
    lengths: &'static [u8; 2048],
    tolerances: Tolerances,
    trails: &'a mut Trails,
}

/// A macroblock that is to be predicted.
pub(crate) struct Site<'a, C: Cpu> {
    pub cpu: C,
    pub column: usize,
    pub row: usize,
    pub luma: &'a Luma<C::Vector>,
    pub pixels: &'a Pixels<C::Vector>,
    pub slice: &'a Slice,
}

impl<'a> Predictor<'a> {
    pub(crate) fn new(
        (codec, search, layout): (Codec, Search, Layout),
        picture: &'a Picture,
        references: [&'a Reference; 2],
        trails: &'a mut Trails,
    ) -> Self {
        let lengths = vector_lengths(f_code(codec, picture.range));
        let tolerances = Tolerances::default();
        Self { codec, search, layout, picture, references, lengths, tolerances, trails }
    }

    /// Forgets the band above, which may have been coded elsewhere.
    #[inline(always)]
    pub(crate) fn start_band<C: Cpu>(&mut self, cpu: C, band: usize) {
        let rows =
            self.layout.rows_near(&self.layout.rows_of(&(band..band + 1)), self.picture.range);
        for direction in 0..self.picture.kind as usize {
            self.trails.found[direction].clear();
            self.trails.found[direction].resize(self.layout.columns + 1, Motion::ZERO);
            if self.search == Search::Full {
                self.trails.boxes[direction].cover(cpu, self.references[direction], rows.clone());
            }
        }
    }

    pub(crate) fn start_slice(&mut self, scale: u8) {
        let scale = u32::from(scale);
        let (lambda, good) = match self.picture.kind {
            Kind::B => (8 * scale / 4, 64 * scale),
            _ => (4 * scale / 4, 32 * scale),
        };
        let good = if self.search == Search::Full { 0 } else { good };
        self.tolerances =
            Tolerances { lambda, good, poor: 1000 + 64 * scale, intra_penalty: 200 + 40 * scale };
    }

    /// The vector last found towards the past in this column.
    #[inline(always)]
    pub(crate) fn found(&self, column: usize) -> Motion {
        self.trails.found[0][column]
    }

    /// Fills `prediction`, unless the choice is intra.
    #[inline(always)]
    pub(crate) fn choose<C: Cpu>(
        &mut self,
        site: &Site<C>,
        prediction: &mut Pixels<C::Vector>,
    ) -> Mode {
        self.references[0].prefetch(site.cpu, site.column, site.row + 2);
        let (mode, cost) = if self.picture.kind == Kind::B {
            self.references[1].prefetch(site.cpu, site.column, site.row + 2);
            self.choose_of_two(site, prediction)
        } else {
            self.choose_forward(site, prediction)
        };
        let penalty = self.tolerances.intra_penalty;
        if cost > penalty && deviation(site.cpu, site.luma) < cost - penalty {
            return Mode::Intra;
        }
        mode
    }

    #[inline(always)]
    fn choose_forward<C: Cpu>(
        &mut self,
        site: &Site<C>,
        prediction: &mut Pixels<C::Vector>,
    ) -> (Mode, u32) {
        let Tolerances { lambda, good, .. } = self.tolerances;
        let seeker = self.seeker(site, 0);
        // Standing still needs no vector, and often no macroblock at all.
        let mut luma = seeker.predict(Motion::ZERO);
        let mut best = Match::new(site.luma.distance(&luma), Motion::ZERO);
        if best.cost() >= good {
            let (found, found_luma) = self.seek(site, &seeker, 0, good);
            let cost = found.cost() + 2 * lambda;
            if cost < best.cost() {
                (best, luma) = (Match::new(cost, found.motion()), found_luma);
            }
        }
        let motion = best.motion();
        self.trails.found[0][site.column] = motion;
        *prediction = Pixels::new(&luma, self.predict_chroma(&seeker, motion));
        if self.codec == Codec::H261 && best.cost() >= good {
            let filtered = prediction.filtered(site.cpu);
            let cost = site.pixels.distance(&filtered) + seeker.price(motion);
            if cost < best.cost() + 2 * lambda {
                *prediction = filtered;
                return (Mode::Filtered(motion), cost);
            }
        }
        (Mode::Forward(motion), best.cost())
    }

    #[inline(always)]
    fn choose_of_two<C: Cpu>(
        &mut self,
        site: &Site<C>,
        prediction: &mut Pixels<C::Vector>,
    ) -> (Mode, u32) {
        let Tolerances { lambda, good, .. } = self.tolerances;
        let (past, future) = (self.seeker(site, 0), self.seeker(site, 1));
        // Repeating the last macroblock's prediction needs no bits, unless it leaves the picture.
        let (mut mode, mut cost, mut luma) = (site.slice.mode, u32::MAX, *site.luma);
        let [forward, backward] = site.slice.predictors;
        if mode != Mode::Intra
            && past.bounds.clamp(forward) == forward
            && past.bounds.clamp(backward) == backward
        {
            luma = match mode {
                Mode::Backward(_) => future.predict(backward),
                Mode::Both(..) => past.predict(forward).average(&future.predict(backward)),
                _ => past.predict(forward),
            };
            cost = site.luma.distance(&luma);
        }
        if cost >= good {
            let (forward, forward_luma) = self.seek(site, &past, 0, good);
            let (backward, backward_luma) = self.seek(site, &future, 1, good);
            let motions = (forward.motion(), backward.motion());
            (self.trails.found[0][site.column], self.trails.found[1][site.column]) = motions;
            let both = forward_luma.average(&backward_luma);
            let prices = past.price(motions.0) + future.price(motions.1);
            let extra = 2;
            let costs = [
                site.luma.distance(&both) + prices + (2 + extra) * lambda,
                backward.cost() + (3 + extra) * lambda,
                forward.cost() + (4 + extra) * lambda,
            ];
            let least = costs[0].min(costs[1]).min(costs[2]);
            if least < cost {
                cost = least;
                (mode, luma) = match least {
                    _ if least == costs[0] => (Mode::Both(motions.0, motions.1), both),
                    _ if least == costs[1] => (Mode::Backward(motions.1), backward_luma),
                    _ => (Mode::Forward(motions.0), forward_luma),
                };
            }
        } else {
            (self.trails.found[0][site.column], self.trails.found[1][site.column]) =
                (forward, backward);
        }
        let chroma = match mode {
            Mode::Backward(motion) => self.predict_chroma(&future, motion),
            Mode::Both(forward, backward) => {
                self.predict_chroma(&past, forward).average(&self.predict_chroma(&future, backward))
            }
            Mode::Forward(motion) | Mode::Filtered(motion) => self.predict_chroma(&past, motion),
            Mode::Intra => unreachable!("any search costs less than nothing to repeat"),
        };
        *prediction = Pixels::new(&luma, chroma);
        (mode, cost)
    }

    #[inline(always)]
    fn seeker<'s, C: Cpu>(&self, site: &Site<'s, C>, direction: usize) -> Seeker<'s, C>
    where
        'a: 's,
    {
        let (reference, Layout { columns, rows, .. }) = (self.references[direction], self.layout);
        let room =
            |macroblocks: usize| 2 * (16 * macroblocks).min(self.picture.range.into()) as i16;
        let low = Motion { x: -room(site.column), y: -room(site.row) };
        let high = Motion { x: room(columns - 1 - site.column), y: room(rows - 1 - site.row) };
        Seeker {
            cpu: site.cpu,
            source: site.luma,
            reference,
            origin: 16 * (site.row * usize::from(reference.stride) + site.column),
            bounds: Bounds { low, high },
            predictor: site.slice.predictors[direction],
            lambda: self.tolerances.lambda,
            lengths: self.lengths,
        }
    }

    /// The best vector towards one reference, and its prediction.
    #[inline(always)]
    fn seek<C: Cpu>(
        &self,
        site: &Site<C>,
        seeker: &Seeker<C>,
        direction: usize,
        good: u32,
    ) -> (Match, Luma<C::Vector>) {
        site.cpu.apart(
            #[inline(always)]
            || {
                let usual = seeker.bounds.clamp(seeker.predictor);
                let usual_luma = seeker.predict(usual);
                let usual =
                    Match::new(site.luma.distance(&usual_luma) + seeker.price(usual), usual);
                if usual.cost() < good {
                    return (usual, usual_luma);
                }
                let mut valley =
                    seeker.descend(&self.guesses(site, direction), self.tolerances.poor);
                if self.search == Search::Full {
                    let best = seeker.exhaust(&self.trails.boxes[direction], valley.bottom);
                    if best != valley.bottom {
                        valley = seeker.settle(best);
                    }
                }
                let best =
                    if self.codec == Codec::H261 { valley.bottom } else { seeker.refine(valley) };
                if usual.cost() <= best.cost() {
                    return (usual, usual_luma);
                }
                (best, seeker.predict(best.motion()))
            },
        )
    }

    /// The vectors above, and those that the latest P picture had here and further on.
    #[inline(always)]
    fn guesses<C: Cpu>(&self, site: &Site<C>, direction: usize) -> [Motion; 4] {
        let (found, drift) = (&self.trails.found[direction], &self.references[1].drift);
        let frames = i32::from(self.picture.distances[direction]) * (1 - 2 * direction as i32);
        let Layout { columns, rows, .. } = self.layout;
        let here = site.row * columns + site.column;
        let further = (site.row + 1).min(rows - 1) * columns + (site.column + 1).min(columns - 1);
        [
            found[site.column],
            found[site.column + 1],
            drift[here].scaled(frames),
            drift[further].scaled(frames),
        ]
    }

    #[inline(always)]
    fn predict_chroma<C: Cpu>(
        &self,
        seeker: &Seeker<C>,
        Motion { x, y }: Motion,
    ) -> Pair<C::Vector> {
        // Halving rounds towards zero, and H.261 then has whole pixels only.
        let motion = match self.codec {
            Codec::H261 => Motion { x: x / 4 * 2, y: y / 4 * 2 },
            _ => Motion { x: x / 2, y: y / 2 },
        };
        seeker.reference.predict_chroma(seeker.cpu, seeker.origin, motion)
    }
}

/// The distance of luma from its own mean, which is about what intra coding must express.
#[inline(always)]
fn deviation<C: Cpu>(cpu: C, luma: &Luma<C::Vector>) -> u32 {
    let mean = (luma.distance(&[cpu.splat(0); 8]) + 128) / 256;
    luma.distance(&[cpu.splat((mean * 0x0101) as i16); 8])
}
