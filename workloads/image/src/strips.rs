//! Runs a chain down a large tile a strip at a time, from one file to another.
//!
//! Wide halos make tiles large. Here each operation holds only the rows that its next strip needs,
//! and keeps those that it had, so nothing is computed twice.

use crate::{
    Rect, Shape, Tile, TileMut, buffer::Buffer, error::Failure, pipeline::Pipeline, raster::Raster,
};

const ROWS: usize = 256;
/// A smaller tile, with its input, is made at once: whole chains then stay in the cache.
const LEAST_BYTES: usize = 16 << 20;

pub(crate) fn are_worthwhile(pipeline: &Pipeline, area: Rect) -> bool {
    let bytes = pipeline.input().bytes_of(pipeline.needs(area)) + pipeline.output().bytes_of(area);
    area.height() > 2 * ROWS && bytes > LEAST_BYTES
}

pub(crate) fn render(
    pipeline: Pipeline,
    area: Rect,
    input: &Raster,
    output: &Raster,
) -> Result<(), Failure> {
    let mut strips = Vec::from_iter(area.bands(ROWS));
    let mut held = vec![Held::new(pipeline.output(), &strips)];
    // From the last operation to the first.
    let steps = Vec::from_iter(pipeline.into_steps().rev());
    for step in &steps {
        strips.iter_mut().for_each(|strip| *strip = step.needs(*strip));
        held.push(Held::new(step.input(), &strips));
    }
    for strip in area.bands(ROWS) {
        update(&steps, &mut held, strip, input)?;
        output.write(strip, held[0].pixels()).map_err(Failure::output)?;
    }
    Ok(())
}

/// Makes the first of `held` hold `area`. The first of `steps` makes it from the second, and so on.
fn update(
    steps: &[Pipeline],
    held: &mut [Held],
    area: Rect,
    input: &Raster,
) -> Result<(), Failure> {
    let [own, earlier @ ..] = held else { return Ok(()) };
    let shape = own.shape;
    match (own.move_to(area), steps) {
        ((_, []), _) => Ok(()),
        ((fresh, pixels), []) => input.read_into(fresh, pixels).map_err(Failure::input),
        ((fresh, pixels), [step, rest @ ..]) => {
            update(rest, earlier, step.needs(fresh), input)?;
            let source = Tile::new(step.input(), earlier[0].area, earlier[0].pixels());
            step.render(&source, &mut TileMut::new(shape, fresh, pixels));
            Ok(())
        }
    }
}

/// A rectangle of the image, as it is between two operations.
struct Held {
    shape: Shape,
    area: Rect,
    buffer: Buffer,
}

impl Held {
    /// With room for any of `areas`.
    fn new(shape: Shape, areas: &[Rect]) -> Self {
        let most = areas.iter().map(|area| shape.bytes_of(*area)).max().unwrap_or(0);
        Self { shape, area: Rect::new(0..0, 0..0), buffer: Buffer::new(most) }
    }

    fn pixels(&self) -> &[u8] {
        &self.buffer[..self.shape.bytes_of(self.area)]
    }

    /// Returns the rows of `area` that it did not hold, and the room for them.
    fn move_to(&mut self, area: Rect) -> (Rect, &mut [u8]) {
        let (old, shape) = (std::mem::replace(&mut self.area, area), self.shape);
        let mut kept = Rect { bottom: area.top, ..area };
        if old.columns() == area.columns() && old.rows().contains(&area.top) {
            kept.bottom = old.bottom.min(area.bottom);
            let start = shape.bytes_of(Rect { bottom: area.top, ..old });
            self.buffer.copy_within(start..start + shape.bytes_of(kept), 0);
        }
        let room = shape.bytes_of(kept)..shape.bytes_of(area);
        (Rect { top: kept.bottom, ..area }, &mut self.buffer[room])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Chain, Channels, Depth, raster::Spool};

    #[test]
    fn strips_give_the_same_bits_as_the_whole_tile() {
        let shape = Shape { width: 9, height: 900, channels: Channels::Rgb, depth: Depth::Sixteen };
        let spool = |shape| Spool::new(shape, &std::env::temp_dir()).unwrap().into_raster();
        let (input, mut noise) = (spool(shape), Buffer::new(shape.bytes()));
        fastrand::Rng::with_seed(1).fill(&mut noise);
        input.write(shape.area(), &noise).unwrap();
        for chain in ["", "median=3 blur=100 sobel", "resize=9x700 sharpen resize=5x1000 grey"] {
            let operations = Chain::parse(chain.split_whitespace()).unwrap().planned(shape);
            let pipeline = Pipeline::new(shape, &operations.unwrap()).unwrap();
            let (made, output) = (pipeline.output(), spool(pipeline.output()));
            let area = Rect { left: 2, top: 30, ..made.area() };
            let mut expected = Buffer::new(made.bytes_of(area));
            let source = Tile::new(shape, shape.area(), &noise);
            pipeline.render(&source, &mut TileMut::new(made, area, &mut expected));
            render(pipeline, area, &input, &output).unwrap();
            assert!(*output.read(area).unwrap() == *expected, "{chain}");
        }
    }
}
