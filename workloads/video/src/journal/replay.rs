//! Rebuilding a reference from a journal, with the encoder's own kernels.

use super::{Context, Journal, NOISE_BITS, SCAN, golomb::Reader};
use crate::{
    Codec, Encoder, Error, Kind, Reference,
    block::{Levels, Pixels, Quantiser},
    layout::Layout,
    motion::Motion,
    reference::Trace,
    simd::Cpu,
    syntax::Mode,
};

impl Encoder {
    /// Rebuilds the journal's bands in `target`. Those of a P picture need `past`.
    pub(crate) fn replay(
        &self,
        journal: &Journal,
        past: Option<&Reference>,
        target: &mut Reference,
    ) -> Result<(), Error> {
        let (codec, input) = (self.settings().codec, Reader::new(&journal.bytes));
        let (layout, context) = (Layout::new(codec, self.format()), Context::new(&journal.picture));
        let mut replay = Replay { codec, layout, journal, input, context, past, target };
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = crate::simd::Avx2::detect() {
            return cpu.apart(
                #[inline(always)]
                || replay.run(cpu).ok_or(Error::Journal),
            );
        }
        replay.run(crate::simd::portable()).ok_or(Error::Journal)
    }
}

struct Replay<'a> {
    codec: Codec,
    layout: Layout,
    journal: &'a Journal,
    input: Reader<'a>,
    context: Context,
    past: Option<&'a Reference>,
    target: &'a mut Reference,
}

impl Replay<'_> {
    /// `None`, here and below, if the journal is damaged.
    #[inline(always)]
    fn run<C: Cpu>(&mut self, cpu: C) -> Option<()> {
        let (layout, mut levels) = (self.layout, Levels::new());
        let bands = Some(self.journal.bands.clone())
            .filter(|it| it.start <= it.end && it.end <= layout.bands)?;
        for [columns, rows] in bands.flat_map(|band| layout.slices(band)) {
            for row in rows {
                for column in columns.clone() {
                    let ((mode, drift), noise) = (self.read_mode()?, self.read_noise());
                    let mut pixels = self.predict(cpu, mode, column, row)?;
                    if mode == Mode::Intra || self.input.bits(1) == 1 {
                        let quantiser = self.read_levels(mode == Mode::Intra, &mut levels)?;
                        levels.add_to(cpu, quantiser, &mut pixels);
                    }
                    self.target.write(column, row, &pixels);
                    self.target.traces[row * layout.columns + column] = Trace { drift, noise };
                }
            }
        }
        self.input.is_within_bytes().then_some(())
    }

    #[inline(always)]
    fn predict<C: Cpu>(
        &self,
        cpu: C,
        mode: Mode,
        column: usize,
        row: usize,
    ) -> Option<Pixels<C::Vector>> {
        let (Mode::Forward(motion) | Mode::Filtered(motion)) = mode else {
            return Some(Pixels([[cpu.splat(0x8080_u16 as i16); 4]; 3]));
        };
        let is_inside = |place: usize, halves: i16, count: usize| {
            (32 * place).wrapping_add_signed(halves.into()) <= 32 * (count - 1)
        };
        let Layout { columns, rows, .. } = self.layout;
        let past = self
            .past
            .filter(|_| is_inside(column, motion.x, columns) && is_inside(row, motion.y, rows))?;
        let origin = 16 * (row * usize::from(past.stride) + column);
        let chroma = past.predict_chroma(cpu, column, row, motion.for_chroma(self.codec));
        let pixels = Pixels::new(&past.predict_luma(cpu, origin, motion), chroma);
        Some(if mode == Mode::Filtered(motion) { pixels.filtered(cpu) } else { pixels })
    }

    fn read_mode(&mut self) -> Option<(Mode, Motion)> {
        if self.journal.picture.kind == Kind::I {
            return Some((Mode::Intra, Motion::ZERO));
        }
        let tag = self.input.unsigned();
        if tag < 2 {
            self.context.motion = self.read_change(self.context.motion);
        }
        let motion = self.context.motion;
        let mode =
            *[Mode::Forward(motion), Mode::Filtered(motion), Mode::Intra].get(tag as usize)?;
        Some((mode, self.read_change(self.context.usual_drift(mode))))
    }

    fn read_noise(&mut self) -> u32 {
        self.context.noise = self.context.noise.wrapping_add(self.input.signed());
        (self.context.noise as u32) << NOISE_BITS | self.input.bits(NOISE_BITS)
    }

    fn read_change(&mut self, Motion { x, y }: Motion) -> Motion {
        Motion { x: x.wrapping_add(self.input.signed()), y: y.wrapping_add(self.input.signed()) }
    }

    fn read_levels(&mut self, is_intra: bool, levels: &mut Levels) -> Option<&'static Quantiser> {
        let Self { input, context, .. } = self;
        let pattern = if is_intra { 63 } else { input.bits(6) as u8 };
        *levels = Levels::new();
        levels.pattern = pattern;
        context.quantiser = i16::from(context.quantiser).wrapping_add(input.signed()) as u8;
        let scale = Some(context.quantiser).filter(|scale| (1..=31).contains(scale))?;
        for block in (0..6_usize).filter(|block| pattern & 32 >> block != 0) {
            let values = levels.block_mut(block);
            if is_intra {
                let dc = &mut context.dc[block.saturating_sub(3)];
                *dc = dc.wrapping_add(input.signed());
                values[0] = *dc;
            }
            let mut next = usize::from(is_intra);
            for _ in 0..input.unsigned().saturating_add((!is_intra).into()) {
                let place = next + input.unsigned() as usize;
                let (size, frequency) = (
                    i16::try_from(input.unsigned()).ok()?.checked_add(1)?,
                    usize::from(*SCAN.get(place)?),
                );
                values[frequency / 8 * 16 + frequency % 8] =
                    if input.bits(1) == 1 { -size } else { size };
                next = place + 1;
            }
        }
        Some(Quantiser::get(self.codec, self.journal.picture.kind, is_intra, scale))
    }
}
