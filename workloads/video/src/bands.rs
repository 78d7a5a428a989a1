//! The loop over macroblocks, which is the same for all three codecs.

use std::ops::Range;

use crate::{
    Codec, Picture, Reference,
    block::{Levels, Pixels, Quantiser, code_residual},
    journal::Recorder,
    layout::Layout,
    motion::Motion,
    planes::Planes,
    prediction::{Predictor, Site},
    reference::Trace,
    simd::Cpu,
    syntax::{BitWriter, Headers, Mode, Slice, f_codes},
};

/// Codes some bands of one picture.
pub(crate) struct BandCoder<'a> {
    pub codec: Codec,
    pub layout: Layout,
    pub headers: &'a Headers,
    pub picture: &'a Picture,
    pub source: Planes<'a>,
    /// An intra picture has none.
    pub predictor: Option<Predictor<'a>>,
    /// A B picture has none.
    pub target: Option<&'a mut Reference>,
    pub out: &'a mut BitWriter,
    /// The macroblocks' worth of source that has been fetched.
    pub ahead: usize,
    /// For other hosts that need the picture as a reference.
    pub recorder: Option<&'a mut Recorder>,
}

impl BandCoder<'_> {
    /// Gives the squared error.
    pub(crate) fn run(self, bands: Range<usize>) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = crate::simd::Avx2::detect() {
            return self.run_on(cpu, bands);
        }
        self.run_on(crate::simd::portable(), bands)
    }

    pub(crate) fn run_on(mut self, cpu: impl Cpu, bands: Range<usize>) -> u64 {
        let mut squared_error = 0;
        for band in bands {
            if let Some(predictor) = &mut self.predictor {
                cpu.apart(
                    #[inline(always)]
                    || predictor.start_band(cpu, band),
                );
            }
            for [columns, rows] in self.layout.slices(band) {
                squared_error += cpu.apart(
                    #[inline(always)]
                    || self.code_slice(cpu, columns, rows),
                );
            }
        }
        squared_error
    }

    #[inline(always)]
    fn code_slice<C: Cpu>(&mut self, cpu: C, columns: Range<usize>, rows: Range<usize>) -> u64 {
        let (codec, picture) = (self.codec, self.picture);
        let scale = picture.scale_at(rows.start);
        let quantisers_for = |scale| {
            [false, true].map(|is_intra| Quantiser::get(codec, picture.kind, is_intra, scale))
        };
        let quantisers = quantisers_for(scale);
        let (code, f_codes) = (quantisers[0].code, f_codes(codec, picture.range));
        self.headers.start_slice(self.out, columns.start, rows.start, code);
        let mut slice = Slice::new(codec, picture.kind, f_codes, code, columns.len() * rows.len());
        if let Some(predictor) = &mut self.predictor {
            predictor.start_slice(scale);
        }
        let pace = 256 / i32::from(picture.distances[0].max(1));
        let grey = Pixels([[cpu.splat(0x8080_u16 as i16); 4]; 3]);
        let (mut levels, mut pixels, mut squared_error) = (Levels::new(), grey, 0);
        for row in rows {
            for column in columns.clone() {
                let index = row * self.layout.columns + column;
                self.source.prefetch(cpu, self.ahead);
                self.ahead += 1;
                let (luma, chroma) = self.source.read(cpu, column, row);
                let source = Pixels::new(&luma, chroma);
                let is_forced = picture.forces_update(index);
                let (mut quantisers, mut drift) = (quantisers, Motion::ZERO);
                let mut error = loop {
                    let mut mode = Mode::Intra;
                    if let Some(predictor) = self.predictor.as_mut().filter(|_| !is_forced) {
                        let site =
                            Site { cpu, column, row, luma: &luma, pixels: &source, slice: &slice };
                        mode = predictor.choose(&site, &mut pixels);
                        drift = predictor.found(column).scaled(pace);
                    }
                    if mode == Mode::Intra {
                        pixels = grey;
                    }
                    let quantiser = quantisers[usize::from(mode == Mode::Intra)];
                    if let Some(error) =
                        code_residual(cpu, quantiser, &source, &mut pixels, &mut levels)
                    {
                        slice.put(self.out, mode, quantiser.code, &levels);
                        if let Some(recorder) = &mut self.recorder {
                            let trace = Trace { drift, noise: source.distance(&pixels) };
                            recorder.put(mode, trace, quantiser.code, &levels);
                        }
                        break error;
                    }
                    // Clipping the level would leave a blot, so this macroblock is made coarser.
                    quantisers = quantisers_for(quantiser.code + 1);
                };
                if !self.source.is_whole(column, row) {
                    error = self.source.visible_error(column, row, &pixels);
                }
                squared_error += u64::from(error);
                if let Some(target) = &mut self.target {
                    target.write(column, row, &pixels);
                    target.traces[index] = Trace { drift, noise: source.distance(&pixels) };
                }
            }
        }
        self.headers.end_slice(self.out);
        squared_error
    }
}
