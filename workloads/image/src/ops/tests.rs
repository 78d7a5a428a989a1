//! The kernels against their definitions, and against themselves under other tilings and
//! instruction sets.

use std::cell::Cell;

use fastrand::Rng;
use fearless_simd::Level;

use crate::{
    Chain, Channels, Depth, Shape, Tile, TileMut, buffer::Buffer, pipeline::Pipeline,
    tiling::Tiling,
};

thread_local! {
    pub(super) static LEVEL: Cell<Option<Level>> = const { Cell::new(None) };
}

const OPERATIONS: [&str; 21] = [
    "blur=0.4",
    "blur=3",
    "sharpen=1.5,2",
    "median=1",
    "median=3",
    "median=5",
    "median=7",
    "median=9",
    "median=17",
    "sobel",
    "convolve=1,2,3,0,1",
    "convolve=0,-1,0/-1,5,-1/0,-1,0",
    "convolve=1/0/-1",
    "resize=0.5",
    "resize=1.7",
    "resize=3x50",
    "resize=0.07",
    "resize=1x1",
    "greyscale",
    "gamma=2.2",
    "threshold=100",
];

#[derive(Clone, Debug, PartialEq)]
struct Image {
    shape: Shape,
    samples: Vec<u16>,
}

impl Image {
    fn noise(rng: &mut Rng, shape: Shape) -> Self {
        let count = shape.bytes() / shape.depth as usize;
        let white = shape.depth.white();
        // Black and white are common, so that there are clear pixels, and ties.
        let sample = |_| [0, white, rng.u16(..=white), rng.u16(..=white)][rng.usize(..4)];
        Self { shape, samples: (0..count).map(sample).collect() }
    }

    fn at(&self, x: i64, y: i64, channel: usize) -> f64 {
        let Shape { width, height, channels, .. } = self.shape;
        let (x, y) = (x.clamp(0, i64::from(width) - 1), y.clamp(0, i64::from(height) - 1));
        self.samples[(y * i64::from(width) + x) as usize * channels.count() + channel].into()
    }

    /// Each tile is given only what it says it needs.
    fn tiled(&self, chain: &[&str], width: usize, height: usize) -> Self {
        let operations = Chain::parse(chain).unwrap().planned(self.shape).unwrap();
        let pipeline = Pipeline::new(self.shape, &operations).unwrap();
        let input = match self.shape.depth {
            Depth::Eight => {
                Buffer::copy_of(&Vec::from_iter(self.samples.iter().map(|it| *it as u8)))
            }
            Depth::Sixteen => Buffer::copy_of(bytemuck::cast_slice(&self.samples)),
        };
        let (input, shape) = (Tile::new(self.shape, self.shape.area(), &input), pipeline.output());
        let mut output = Buffer::new(shape.bytes());
        let tiling = Tiling::fixed(shape.area(), width, height);
        for area in tiling.tiles() {
            let mut output = TileMut::new(shape, shape.area(), &mut output);
            pipeline.render(&input.part(pipeline.needs(area)), &mut output.part(area));
        }
        let samples = match shape.depth {
            Depth::Eight => output.iter().map(|it| u16::from(*it)).collect(),
            Depth::Sixteen => bytemuck::cast_slice(&output).to_vec(),
        };
        Self { shape, samples }
    }

    fn with(&self, chain: &[&str]) -> Self {
        self.tiled(chain, usize::MAX, usize::MAX)
    }

    /// Every sample is `expected`, to within rounding.
    #[track_caller]
    fn assert_is(&self, what: &str, expected: impl Fn(i64, i64, usize) -> f64) {
        let (area, white) = (self.shape.area(), f64::from(self.shape.depth.white()));
        for (x, y) in area.rows().flat_map(|y| area.columns().map(move |x| (x, y))) {
            for channel in 0..self.shape.channels.count() {
                let (found, expected) = (self.at(x, y, channel), expected(x, y, channel));
                let is_near = (found - expected.clamp(0.0, white)).abs() <= 0.5 + 4e-6 * white;
                assert!(is_near, "{what}, {}, at {x},{y}: {found} for {expected}", self.shape);
            }
        }
    }
}

fn any_shape(rng: &mut Rng, side: u32) -> Shape {
    let [width, height] =
        [(); 2].map(|()| [1, rng.u32(1..6), rng.u32(1..side), side][rng.usize(..4)]);
    let channels = Channels::counted(rng.usize(1..=4)).unwrap();
    Shape { width, height, channels, depth: Depth::holding(rng.u32(1..=16)) }
}

fn opaque_images(count: usize, side: u32) -> impl Iterator<Item = Image> {
    let mut rng = Rng::with_seed(side.into());
    (0..count).map(move |_| {
        let shape =
            Shape { channels: Channels::new(rng.bool(), false), ..any_shape(&mut rng, side) };
        Image::noise(&mut rng, shape)
    })
}

fn square(radius: i64) -> impl Iterator<Item = (i64, i64)> + Clone {
    (-radius..=radius).flat_map(move |y| (-radius..=radius).map(move |x| (x, y)))
}

fn levels() -> Vec<Level> {
    let best = Level::new();
    #[allow(unused_mut)]
    let mut levels = vec![best, Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(
        best.as_sse4_2().map(Level::Sse4_2).into_iter().chain(best.as_avx2().map(Level::Avx2)),
    );
    levels
}

#[test]
fn a_chain_gives_the_same_bits_for_any_tiling_and_instruction_set_and_one_step_at_a_time() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let shape = any_shape(&mut rng, 90);
        let image = Image::noise(&mut rng, shape);
        let chain = Vec::from_iter((0..rng.usize(1..4)).map(|_| *rng.choice(&OPERATIONS).unwrap()));
        LEVEL.set(None);
        let stepwise = chain.iter().fold(image.clone(), |image, step| image.with(&[step]));
        for level in levels() {
            LEVEL.set(Some(level));
            let (width, height) = (rng.usize(7..100), rng.usize(7..100));
            let tiled = image.tiled(&chain, width, height);
            assert!(tiled == stepwise, "{chain:?} on {shape}, in {width}x{height}, {level:?}");
        }
    }
}

#[test]
fn a_tile_larger_than_the_cache_gives_the_same_bits_as_small_ones() {
    let shape = Shape { width: 1301, height: 433, channels: Channels::Rgba, depth: Depth::Sixteen };
    let image = Image::noise(&mut Rng::with_seed(2), shape);
    for chain in ["blur=1 median=3 sobel", "resize=0.03 sharpen resize=20", "sharpen=1,25"] {
        let chain = Vec::from_iter(chain.split(' '));
        assert!(image.with(&chain) == image.tiled(&chain, 150, 100), "{chain:?}");
    }
}

/// The checksum was taken on x86-64, so this holds other architectures to its bits.
#[test]
fn every_machine_gives_these_bits() {
    let shape = Shape { width: 61, height: 47, channels: Channels::Rgba, depth: Depth::Sixteen };
    let samples = (0..61 * 47 * 4_u64).map(|it| ((it * it * 40_503) >> 5) as u16).collect();
    let image = Image { shape, samples };
    let samples = OPERATIONS.iter().flat_map(|step| image.with(&[step]).samples);
    let checksum = samples.fold(0_u64, |sum, it| sum.wrapping_mul(31).wrapping_add(it.into()));
    assert_eq!(checksum, 13_428_625_482_373_606_572);
}

#[test]
fn the_median_is_the_middle_of_the_sorted_window() {
    let sizes = (1..=21).step_by(2).chain([33, 127]).cycle();
    for (image, size) in opaque_images(78, 70).zip(sizes) {
        let image = if size > 21 { image.with(&["resize=9x18"]) } else { image };
        let operation = format!("median={size}");
        image.with(&[&operation]).assert_is(&operation, |x, y, channel| {
            let window = square(size / 2).map(|(dx, dy)| image.at(x + dx, y + dy, channel) as u16);
            (*Vec::from_iter(window).select_nth_unstable((size * size / 2) as usize).1).into()
        });
    }
}

#[test]
fn linear_filters_match_their_definitions() {
    for image in opaque_images(16, 40) {
        let filter = |x, y, channel, radius, weight: &dyn Fn(i64, i64) -> f64| -> f64 {
            square(radius).map(|(dx, dy)| weight(dx, dy) * image.at(x + dx, y + dy, channel)).sum()
        };
        let bell = |dx: i64, dy: i64| (-((dx * dx + dy * dy) as f64) / (2.0 * 1.5 * 1.5)).exp();
        let total: f64 = square(5).map(|(dx, dy)| bell(dx, dy)).sum();
        let blurred = |x, y, channel| filter(x, y, channel, 5, &bell) / total;
        image.with(&["blur=1.5"]).assert_is("blur", blurred);
        image.with(&["sharpen=2,1.5"]).assert_is("sharpen", |x, y, channel| {
            3.0 * image.at(x, y, channel) - 2.0 * blurred(x, y, channel)
        });
        image.with(&["sobel"]).assert_is("sobel", |x, y, channel| {
            let across = filter(x, y, channel, 1, &|dx, dy| (dx * (2 - dy.abs())) as f64);
            across.hypot(filter(x, y, channel, 1, &|dx, dy| (dy * (2 - dx.abs())) as f64))
        });
        image.with(&["convolve=1,2,3/4,5,6/7,8,9"]).assert_is("convolve", |x, y, channel| {
            filter(x, y, channel, 1, &|dx, dy| (5 + dx + 3 * dy) as f64 / 45.0)
        });
        image.with(&["convolve=0.1,0.2,-0.3"]).assert_is(
            "a kernel that cancels",
            |x, y, channel| {
                let [left, centre, right] = [-1, 0, 1].map(|dx| image.at(x + dx, y, channel));
                0.1 * left + 0.2 * centre - 0.3 * right
            },
        );
    }
}

#[test]
fn resizing_matches_the_lanczos_filter() {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { x.sin() / x };
    let taps = |position: i64, from: u32, to: u32| {
        let ratio = f64::from(from) / f64::from(to);
        let distance =
            |pixel: i64| (pixel as f64 + 0.5 - (position as f64 + 0.5) * ratio) / ratio.max(1.0);
        let angle = |pixel| distance(pixel) * std::f64::consts::PI;
        let near = (-30..70).filter(|pixel| distance(*pixel).abs() < 3.0);
        let taps = Vec::from_iter(near.map(|it| (it, sinc(angle(it)) * sinc(angle(it) / 3.0))));
        let total: f64 = taps.iter().map(|tap| tap.1).sum();
        Vec::from_iter(taps.into_iter().map(|(pixel, weight)| (pixel, weight / total)))
    };
    for (image, size) in opaque_images(24, 30).zip(["resize=13x30", "resize=41x4"].iter().cycle()) {
        let resized = image.with(&[size]);
        resized.assert_is(size, |x, y, channel| {
            let across = taps(x, image.shape.width, resized.shape.width);
            let row = |y| across.iter().map(|&(x, it)| it * image.at(x, y, channel)).sum::<f64>();
            taps(y, image.shape.height, resized.shape.height)
                .iter()
                .map(|&(y, it)| it * row(y))
                .sum()
        });
    }
}

#[test]
fn a_great_reduction_averages_fine_detail_away_and_keeps_its_place() {
    let shape = Shape { width: 3000, height: 40, channels: Channels::Grey, depth: Depth::Sixteen };
    let striped_ramp = (0..3000 * 40).map(|it| (it % 3000 * 20 + it % 2 * 2000) as u16);
    let small = Image { shape, samples: striped_ramp.collect() }.with(&["resize=30x1"]);
    for x in 3..27 {
        assert!((small.at(x, 0, 0) - (x * 2000 + 990 + 1000) as f64).abs() < 10.0, "{small:?}");
    }
}

#[test]
fn point_operations_match_their_definitions() {
    for image in opaque_images(12, 20) {
        let white = f64::from(image.shape.depth.white());
        image.with(&["gamma=2"]).assert_is("gamma", |x, y, c| (image.at(x, y, c) * white).sqrt());
        image.with(&["threshold=128"]).assert_is("threshold", |x, y, channel| {
            if image.at(x, y, channel) > white / 255.0 * 128.0 { white } else { 0.0 }
        });
        image.with(&["greyscale"]).assert_is("greyscale", |x, y, _| {
            let colour = |it: usize| image.at(x, y, it.min(image.shape.channels.count() - 1));
            (13_933.0 * colour(0) + 46_871.0 * colour(1) + 4732.0 * colour(2)) / 65_536.0
        });
    }
}

#[test]
fn the_colour_of_clear_pixels_reaches_no_other() {
    let mut rng = Rng::with_seed(3);
    for depth in [Depth::Eight, Depth::Sixteen] {
        let shape = Shape { width: 40, height: 30, channels: Channels::Rgba, depth };
        let white = depth.white();
        let colour = [white / 3, white / 5 * 4, 0];
        // One colour at many opacities, with noise under what is clear.
        let mut image = Image::noise(&mut rng, shape);
        for pixel in image.samples.as_chunks_mut::<4>().0.iter_mut().filter(|it| it[3] > 0) {
            *pixel = [colour[0], colour[1], colour[2], pixel[3].max(white / 2)];
        }
        let mean_keepers =
            ["blur=2", "sharpen", "median=3", "resize=0.6", "convolve=1,2,1", "convolve=-1,3,-1"];
        let expectations =
            mean_keepers.map(|it| (it, colour)).into_iter().chain([("sobel", [0; 3])]);
        for (operation, expected) in expectations {
            let made = image.with(&[operation]);
            let seen = Vec::from_iter(
                made.samples.as_chunks::<4>().0.iter().filter(|it| it[3] > white / 16),
            );
            assert!(seen.len() > 300, "{operation}");
            for pixel in seen {
                let is_near = (0..3).all(|it| pixel[it].abs_diff(expected[it]) <= white / 10_000);
                assert!(is_near, "{operation}: {pixel:?} for {expected:?}");
            }
        }
    }
}
