//! Runs a chain of operations over one tile, in blocks that stay in the CPU's cache.

use crate::{Operation, Rect, Shape, Tile, TileMut, buffer::Buffer, operation::Packed};

/// A block and its input fit a second-level cache together.
const BLOCK_BYTES: usize = 384 << 10;
/// Halves share their halo, and are not worth it if that adds more than this share of work.
const SPLIT_WASTE: f64 = 0.08;
/// Kernels work on groups of rows, and on runs of pixels that fill whole vectors.
pub(crate) const ROW_GROUP: usize = 16;
pub(crate) const COLUMN_GROUP: usize = 128;

/// Operations, with the shape of the image before and after each.
pub(crate) struct Pipeline {
    operations: Vec<Box<dyn Operation>>,
    shapes: Vec<Shape>,
}

impl Pipeline {
    pub(crate) fn new(input: Shape, operations: &[Packed]) -> Result<Self, String> {
        let mut pipeline = Self { operations: Vec::new(), shapes: vec![input] };
        operations.iter().try_for_each(|operation| pipeline.push(operation))?;
        Ok(pipeline)
    }

    pub(crate) fn push(&mut self, operation: &Packed) -> Result<(), String> {
        let operation = operation.unpack()?;
        self.shapes.push(operation.shape(self.output())?.within_limits()?);
        self.operations.push(operation);
        Ok(())
    }

    pub(crate) fn input(&self) -> Shape {
        self.shapes[0]
    }

    pub(crate) fn output(&self) -> Shape {
        self.shapes[self.operations.len()]
    }

    /// Each operation, as a pipeline of its own.
    pub(crate) fn into_steps(self) -> impl DoubleEndedIterator<Item = Self> {
        self.operations.into_iter().enumerate().map(move |(index, operation)| Self {
            operations: vec![operation],
            shapes: self.shapes[index..][..2].to_vec(),
        })
    }

    /// The part of the input on which `area` of the output depends.
    pub(crate) fn needs(&self, area: Rect) -> Rect {
        self.needs_after(self.operations.len(), area)
    }

    /// `source` must hold what the area of `output` needs.
    pub(crate) fn render(&self, source: &Tile, output: &mut TileMut) {
        self.render_after(self.operations.len(), source, output);
    }

    fn needs_after(&self, done: usize, area: Rect) -> Rect {
        let stages = self.operations[..done].iter().zip(&self.shapes).rev();
        stages.fold(area, |area, (operation, &input)| operation.needs(input, area).clamped(input))
    }

    /// Sets `output` to the image as the first `done` operations leave it.
    fn render_after(&self, done: usize, source: &Tile, output: &mut TileMut) {
        let Some(before) = done.checked_sub(1) else { return output.copy_from(source) };
        let (operation, shape) = (&self.operations[before], self.shapes[before]);
        let area = output.area();
        let wanted = operation.needs(shape, area);
        if shape.bytes_of(wanted).max(output.image().bytes_of(area)) > BLOCK_BYTES
            && let Some(halves) = self.halves(done, area)
        {
            for half in halves {
                self.render_after(done, source, &mut output.part(half));
            }
        } else if before == 0 && shape.area().contains(wanted) {
            operation.apply(&source.part(wanted), output);
        } else {
            // Each operation sees its own input's edge repeated, as it would if it ran alone.
            let inner = wanted.clamped(shape);
            let outer = wanted.union(inner);
            let mut buffer = Buffer::new(shape.bytes_of(outer));
            let mut input = TileMut::new(shape, outer, &mut buffer);
            self.render_after(before, source, &mut input.part(inner));
            input.repeat_edges(inner);
            operation.apply(&input.as_tile().part(wanted), output);
        }
    }

    fn halves(&self, done: usize, area: Rect) -> Option<[Rect; 2]> {
        let middle = |len: usize, group: usize| {
            (if len > group { (len / 2).next_multiple_of(group) } else { len / 2 }) as i64
        };
        let x = area.left + middle(area.width(), COLUMN_GROUP);
        let y = area.top + middle(area.height(), ROW_GROUP);
        let mut cuts = [
            [Rect { right: x, ..area }, Rect { left: x, ..area }],
            [Rect { bottom: y, ..area }, Rect { top: y, ..area }],
        ];
        if area.width() < 4 * area.height() {
            cuts.reverse();
        }
        let cost = |area| self.needs_after(done, area).pixels();
        cuts.into_iter().find(|&[first, second]| {
            first.pixels() > 0.0 && cost(first) + cost(second) <= (1.0 + SPLIT_WASTE) * cost(area)
        })
    }
}
