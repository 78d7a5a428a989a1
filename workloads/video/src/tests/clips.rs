//! Made-up video.

use fastrand::Rng;

use crate::{Format, Frame};

/// `sample` is given the plane, and the place in luma samples.
fn paint(format: &Format, mut sample: impl FnMut(usize, f32, f32) -> f32) -> Frame {
    let mut bytes = Vec::with_capacity(format.frame_bytes());
    for (plane, (width, height)) in format.plane_sizes().into_iter().enumerate() {
        let step = if plane == 0 { 1.0 } else { 2.0 };
        for y in 0..height {
            bytes.extend((0..width).map(|x| sample(plane, x as f32 * step, y as f32 * step) as u8));
        }
    }
    Frame::new(format, bytes).unwrap()
}

/// Random heights on a lattice, joined smoothly.
struct Hills([[f32; 64]; 64]);

impl Hills {
    fn new(random: &mut Rng) -> Self {
        Self([[0.0; 64]; 64].map(|row| row.map(|_| random.f32() - 0.5)))
    }

    fn at(&self, x: f32, y: f32) -> f32 {
        let (x, y) = (x + 640.0, y + 640.0);
        let (column, row) = (x as usize, y as usize);
        let mix = |a: f32, b: f32, share: f32| a + (b - a) * share;
        let along =
            |line: &[f32; 64]| mix(line[column % 64], line[(column + 1) % 64], x - column as f32);
        mix(along(&self.0[row % 64]), along(&self.0[(row + 1) % 64]), y - row as f32)
    }
}

/// A landscape that pans by fractions of a pixel, a patch that moves faster, and a still margin.
pub(super) fn scene(format: &Format, frames: usize, seed: u64) -> Vec<Frame> {
    let mut random = Rng::with_seed(seed);
    let hills = Hills::new(&mut random);
    let (width, height) = (format.width as f32, format.height as f32);
    let frame = |time: f32| {
        paint(format, |plane, x, y| {
            let is_patch = (x - 5.0 * time % width).abs() < 30.0 && (y - height / 3.0).abs() < 25.0;
            let (x, y) = match () {
                () if is_patch => (x - 5.0 * time, y + 300.0),
                () if y > 0.8 * height => (x, y),
                () => (x + 1.3 * time, y - 0.7 * time),
            };
            let (x, y) = (x + 500.0 * plane as f32, y);
            128.0
                + 200.0 * hills.at(4.0 * x / width, 3.0 * y / height)
                + 50.0 * hills.at(x / 5.0, y / 5.0)
        })
    };
    (0..frames).map(|time| frame(time as f32)).collect()
}

/// Tiles of black, white, stripes, dots and noise of every strength, which call for the rarest
/// codes and the largest levels. A third of them change in each frame.
pub(super) fn torture(format: &Format, frames: usize) -> Vec<Frame> {
    let mut random = Rng::with_seed(1);
    let mut tiles = [(0, 0.0, 0.0, 0.0); 997];
    let frame = |time: usize| {
        for tile in &mut tiles {
            if time == 0 || random.u8(..3) == 0 {
                let wave =
                    |random: &mut Rng| f32::from(random.u8(..8)) * std::f32::consts::PI / 8.0;
                *tile = (
                    random.u8(..8),
                    random.f32().powi(3) * 255.0,
                    wave(&mut random),
                    wave(&mut random),
                );
            }
        }
        paint(format, |plane, x, y| {
            let (pattern, strength, across, down) =
                tiles[(x as usize / 8 + 47 * (y as usize / 8) + 331 * plane) % 997];
            match pattern {
                0 => 0.0,
                1 => 255.0,
                2 => (x as usize / 4 % 2 * 255) as f32,
                3 => ((x + y) as usize % 2 * 255) as f32,
                4 => 128.0 + strength * (random.f32() - 0.5),
                _ => {
                    128.0
                        + strength
                            * ((x % 8.0 + 0.5) * across).cos()
                            * ((y % 8.0 + 0.5) * down).cos()
                }
            }
        })
    };
    (0..frames).map(frame).collect()
}

pub(super) fn grey(format: &Format, frames: usize) -> Vec<Frame> {
    vec![paint(format, |_, _, _| 128.0); frames]
}
