//! Chooses how to predict a macroblock.

use crate::{
    Codec, Kind, Picture, Reference, Search,
    block::{Luma, Pair, Pixels, Samples, deviation},
    layout::Layout,
    motion::{Bounds, BoxSums, Match, Motion, Seeker},
    simd::Cpu,
    syntax::{Mode, Slice, f_codes, ranges, vector_lengths},
};

/// What searches keep from one macroblock to the next, for the past and the future reference.
#[derive(Default)]
pub(crate) struct Trails {
    /// The latest vector found in each column of this band, and a spare one.
    found: [Vec<Motion>; 2],
    boxes: [BoxSums; 2],
}

/// The costs at which a choice changes, which grow with the quantiser.
#[derive(Clone, Copy, Default)]
struct Tolerances {
    lambda: u32,
    /// A prediction that comes this close to the reference's noise is taken with no search.
    margin: u32,
    /// A guess this far off may call for a wider search.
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
        let lengths = vector_lengths(f_codes(codec, picture.range)[0]);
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
        // Nothing is predicted from a B picture, so its errors cost less.
        let margin = if self.picture.kind == Kind::B { 20 } else { 8 } * scale;
        let (poor, intra_penalty) = (600 + 64 * scale, 50 + 40 * scale);
        self.tolerances = Tolerances { lambda: scale, margin, poor, intra_penalty };
    }

    /// The vector last found towards the past in this column.
    #[inline(always)]
    pub(crate) fn found(&self, column: usize) -> Motion {
        self.trails.found[0][column]
    }

    /// A prediction this close is taken with no search.
    #[inline(always)]
    fn good<C: Cpu>(&self, site: &Site<C>) -> u32 {
        let trace = self.references[1].traces[site.row * self.layout.columns + site.column];
        if self.search == Search::Full { 0 } else { trace.noise + self.tolerances.margin }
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
        let (lambda, good) = (self.tolerances.lambda, self.good(site));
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
        *prediction = Pixels::new(&luma, self.predict_chroma(site, 0, motion));
        if self.codec == Codec::H261 && best.cost() >= good {
            let filtered = prediction.filtered(site.cpu);
            let cost = site.pixels.distance(&filtered) + seeker.price(motion);
            if cost < best.cost() + lambda {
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
        let (lambda, good) = (self.tolerances.lambda, self.good(site));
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
            // Each with the bits of its macroblock type.
            let costs = [
                site.luma.distance(&both) + prices + 2 * lambda,
                backward.cost() + 3 * lambda,
                forward.cost() + 4 * lambda,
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
            Mode::Backward(motion) => self.predict_chroma(site, 1, motion),
            Mode::Both(forward, backward) => self
                .predict_chroma(site, 0, forward)
                .average(&self.predict_chroma(site, 1, backward)),
            Mode::Forward(motion) | Mode::Filtered(motion) => self.predict_chroma(site, 0, motion),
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
        let [across, down] = ranges(self.codec, self.picture.range);
        let room = |macroblocks: usize, range: u16| 2 * (16 * macroblocks).min(range.into()) as i16;
        let low = Motion { x: -room(site.column, across), y: -room(site.row, down) };
        let high = Motion {
            x: room(columns - 1 - site.column, across),
            y: room(rows - 1 - site.row, down),
        };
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
                // A copy of its own stays in registers.
                let seeker = *seeker;
                let (usual, usual_luma) = seeker.assess(seeker.bounds.clamp(seeker.predictor));
                if usual.cost() < good {
                    return (usual, usual_luma);
                }
                let mut valley =
                    seeker.descend(&self.guesses(site, direction), self.tolerances.poor);
                if self.search == Search::Full {
                    let (found, _) = seeker.assess(valley.bottom);
                    let best = seeker.exhaust(&self.trails.boxes[direction], found);
                    if best != found {
                        valley = seeker.survey(best.motion());
                    }
                }
                if self.codec == Codec::H261 {
                    let (best, luma) = seeker.assess(valley.bottom);
                    return if best < usual { (best, luma) } else { (usual, usual_luma) };
                }
                let best = seeker.refine(valley);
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
        let (found, traces) = (&self.trails.found[direction], &self.references[1].traces);
        let frames = i32::from(self.picture.distances[direction]) * (1 - 2 * direction as i32);
        let Layout { columns, rows, .. } = self.layout;
        let here = site.row * columns + site.column;
        let further = (site.row + 1).min(rows - 1) * columns + (site.column + 1).min(columns - 1);
        [
            found[site.column],
            found[site.column + 1],
            traces[here].drift.scaled(frames),
            traces[further].drift.scaled(frames),
        ]
    }

    #[inline(always)]
    fn predict_chroma<C: Cpu>(
        &self,
        site: &Site<C>,
        direction: usize,
        motion: Motion,
    ) -> Pair<C::Vector> {
        let motion = motion.for_chroma(self.codec);
        self.references[direction].predict_chroma(site.cpu, site.column, site.row, motion)
    }
}
