//! What hosts run.

use std::{
    env,
    io::{self, Write},
};

use jinni::{Bytes, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    Fault, Rect, Shape, Summary, Tile, TileMut,
    buffer::Buffer,
    conversion::{Conversion, Recipe},
    error::Failure,
    formats::{BandEncoder, Bands},
    operation::Packed,
    pipeline::Pipeline,
    raster::Address,
    strips,
    tiling::Tiling,
    unnamed,
};

/// Makes one tile of an output.
#[derive(Serialize, Deserialize)]
pub(crate) struct RenderTile {
    pub(crate) input: Shape,
    pub(crate) operations: Vec<Packed>,
    pub(crate) area: Rect,
    pub(crate) supply: Supply,
    pub(crate) delivery: Delivery,
}

/// How a task gets what its area needs of the input.
#[derive(Serialize, Deserialize)]
pub(crate) enum Supply {
    Enclosed(Bytes),
    InPlace(Address),
}

/// What a task does with its area of the output.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Delivery {
    Pixels,
    /// The area is whole bands. That spreads the encoder's work, and sends far fewer bytes.
    Encoded(BandEncoder),
    InPlace(Address),
}

/// The outcome of each [`Delivery`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Delivered {
    Pixels(Bytes),
    Encoded(Bands),
    InPlace,
}

#[jinni::task]
impl Task for RenderTile {
    type Output = Result<Delivered, Failure>;

    async fn execute(self, _: TaskContext) -> TaskResult<Self::Output> {
        Ok(self.run())
    }
}

impl RenderTile {
    fn run(self) -> Result<Delivered, Failure> {
        let Self { input, operations, area, supply, delivery } = self;
        let pipeline = Pipeline::new(input, &operations).map_err(Fault::Refused);
        let pipeline = pipeline.map_err(Failure::Output)?;
        if let (Supply::InPlace(input), Delivery::InPlace(output)) = (&supply, &delivery)
            && strips::are_worthwhile(&pipeline, area)
        {
            let input = input.open(false).map_err(Failure::input)?;
            let output = output.open(true).map_err(Failure::output)?;
            return strips::render(pipeline, area, &input, &output).map(|()| Delivered::InPlace);
        }
        let needs = pipeline.needs(area);
        let source = supply.into_pixels(input, needs).map_err(Failure::input)?;
        let mut made = Buffer::new(pipeline.output().bytes_of(area));
        let output = &mut TileMut::new(pipeline.output(), area, &mut made);
        pipeline.render(&Tile::new(input, needs, &source), output);
        delivery.carry_out(area, made).map_err(Failure::Output)
    }
}

impl Supply {
    fn into_pixels(self, image: Shape, area: Rect) -> io::Result<Bytes> {
        Ok(match self {
            Self::Enclosed(it) if it.as_ptr().align_offset(image.depth as usize) == 0 => it,
            Self::Enclosed(unaligned) => Bytes::from_owner(Buffer::copy_of(&unaligned)),
            Self::InPlace(address) => Bytes::from_owner(address.open(false)?.read(area)?),
        })
    }
}

impl Delivery {
    fn carry_out(self, area: Rect, pixels: Buffer) -> Result<Delivered, Fault> {
        Ok(match self {
            Self::Pixels => Delivered::Pixels(Bytes::from_owner(pixels)),
            Self::Encoded(encoder) => {
                Delivered::Encoded(encoder.encode(area.top as usize, &pixels)?)
            }
            Self::InPlace(address) => {
                address.open(true)?.write(area, &pixels)?;
                Delivered::InPlace
            }
        })
    }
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
        let Conversion { source, pipeline, encoding, summary, .. } =
            Conversion::new(input, &self.recipe)?;
        let pixels = source.into_memory(&folder).map_err(Failure::Input)?;
        let source = Tile::new(summary.input, summary.input.area(), &pixels);
        let mut made = Buffer::new(summary.output.bytes());
        let mut canvas = TileMut::new(summary.output, summary.output.area(), &mut made);
        for area in Tiling::suited(&pipeline, 1, None).tiles() {
            pipeline.render(&source, &mut canvas.part(area));
        }
        drop(pixels);
        encoding.write(&made, 1, &output).map_err(Failure::Output)?;
        Ok((unnamed::content(&output).map_err(Failure::output)?.into(), summary))
    }
}
