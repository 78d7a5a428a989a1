//! What hosts run.

use std::{env, io::Write};

use jinni::{Bytes, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    Fault, Rect, Shape, Summary, Tile, TileMut,
    buffer::Buffer,
    conversion::{Conversion, Recipe},
    error::Failure,
    operation::Packed,
    pipeline::Pipeline,
    raster::{Address, Raster},
    tiling::Tiling,
    unnamed,
};

/// Makes one tile of an output.
#[derive(Serialize, Deserialize)]
pub(crate) struct RenderTile {
    pub(crate) input: Shape,
    pub(crate) operations: Vec<Packed>,
    pub(crate) area: Rect,
    pub(crate) pixels: Pixels,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Pixels {
    /// What the area needs of the input. The task returns the area of the output.
    Enclosed(Bytes),
    /// The task reads and writes the files itself, and returns nothing.
    InPlace { input: Address, output: Address },
}

#[jinni::task]
impl Task for RenderTile {
    type Output = Result<Option<Bytes>, Failure>;

    async fn execute(self, _: TaskContext) -> TaskResult<Self::Output> {
        Ok(self.run())
    }
}

impl RenderTile {
    fn run(self) -> Result<Option<Bytes>, Failure> {
        let pipeline = Pipeline::new(self.input, &self.operations).map_err(Fault::Refused);
        let pipeline = pipeline.map_err(Failure::Output)?;
        match self.pixels {
            Pixels::Enclosed(pixels) => {
                let is_aligned = pixels.as_ptr().align_offset(self.input.depth as usize) == 0;
                let copy = (!is_aligned).then(|| Buffer::copy_of(&pixels));
                let made = render(&pipeline, self.area, copy.as_deref().unwrap_or(&pixels));
                Ok(Some(Bytes::from_owner(made)))
            }
            Pixels::InPlace { input, output } => {
                let input = input.open(false).map_err(Failure::input)?;
                let output = output.open(true).map_err(Failure::output)?;
                render_in_place(&pipeline, self.area, &input, &output).map(|()| None)
            }
        }
    }
}

fn render(pipeline: &Pipeline, area: Rect, source: &[u8]) -> Buffer {
    let source = Tile::new(pipeline.input(), pipeline.needs(area), source);
    let mut made = Buffer::new(pipeline.output().bytes_of(area));
    pipeline.render(&source, &mut TileMut::new(pipeline.output(), area, &mut made));
    made
}

fn render_in_place(
    pipeline: &Pipeline,
    area: Rect,
    input: &Raster,
    output: &Raster,
) -> Result<(), Failure> {
    let source = input.read(pipeline.needs(area)).map_err(Failure::input)?;
    output.write(area, &render(pipeline, area, &source)).map_err(Failure::output)
}

/// Decodes, filters and encodes a whole file. That spreads the codecs' work over the grid too, and
/// sends only compressed bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConvertFile {
    pub(crate) file: Bytes,
    pub(crate) recipe: Recipe,
}

#[jinni::task]
impl Task for ConvertFile {
    type Output = Result<(Bytes, Summary), Failure>;

    async fn execute(self, _: TaskContext) -> TaskResult<Self::Output> {
        Ok(self.run())
    }
}

impl ConvertFile {
    fn run(self) -> Result<(Bytes, Summary), Failure> {
        let folder = env::temp_dir();
        let scratch = || unnamed::scratch(0, &folder).map_err(Failure::output);
        let (mut input, output) = (scratch()?, scratch()?);
        input.write_all(&self.file).map_err(Failure::input)?;
        drop(self.file);
        let rendering = Conversion::new(input, &self.recipe)?.decode(&output, &folder)?;
        let tiling = Tiling::suited(&rendering.pipeline, 1);
        for area in (0..tiling.count()).map(|index| tiling.tile(index)) {
            render_in_place(&rendering.pipeline, area, &rendering.input, rendering.output())?;
        }
        let summary = rendering.encode(1)?;
        Ok((unnamed::content(&output).map_err(Failure::output)?.into(), summary))
    }
}
