//! Writes uncompressed TIFF, with the directory first, so that tiles can follow in any order.

use std::fs::File;

use tiff::{
    Directory, TiffResult,
    encoder::{Rational, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard},
    tags::{CompressionMethod, ExtraSamples, PhotometricInterpretation, ResolutionUnit, Tag, Type},
};

use super::profile::Profile;
use crate::{
    Fault, Shape,
    raster::{Raster, Rows},
};

const STRIP_BYTES: usize = 256 << 10;
/// Room for the header and the tags of fixed size. Pixels start on a multiple of it.
const PAGE: usize = 4096;

pub(super) fn begin(file: &File, shape: Shape, profile: &Profile) -> Result<Raster, Fault> {
    let strip_rows = STRIP_BYTES.div_ceil(shape.row_bytes()).min(shape.height as usize);
    let lists = 2 * size_of::<u64>() * (shape.height as usize).div_ceil(strip_rows);
    let icc = profile.icc.as_deref();
    let offset = (PAGE + lists + icc.map_or(0, <[u8]>::len)).next_multiple_of(PAGE);
    let rows = Rows { offset: offset as u64, ..Rows::native(shape) };
    match u32::try_from(offset + shape.bytes()) {
        Ok(_) => write_directory::<TiffKindStandard>(file, rows, strip_rows, profile)?,
        Err(_) => write_directory::<TiffKindBig>(file, rows, strip_rows, profile)?,
    }
    Ok(Raster::reserve(file, rows)?)
}

fn write_directory<K: TiffKind>(
    file: &File,
    Rows { shape, offset, .. }: Rows,
    strip_rows: usize,
    profile: &Profile,
) -> TiffResult<()> {
    let Shape { width, height, channels, depth } = shape;
    let (mut starts, mut lens) = (Vec::new(), Vec::new());
    let strip_bytes = strip_rows * shape.row_bytes();
    for start in (0..shape.bytes()).step_by(strip_bytes) {
        starts.push(K::convert_offset(offset + start as u64)?);
        lens.push(K::convert_offset(strip_bytes.min(shape.bytes() - start) as u64)?);
    }
    let colours = match channels.has_colour() {
        true => PhotometricInterpretation::RGB,
        false => PhotometricInterpretation::BlackIsZero,
    };

    let mut encoder = TiffEncoder::<_, K>::new_generic(file)?;
    let mut tags = encoder.image_directory()?;
    tags.write_tag(Tag::ImageWidth, width)?;
    tags.write_tag(Tag::ImageLength, height)?;
    tags.write_tag(Tag::BitsPerSample, &[depth.bits() as u16; 4][..channels.count()])?;
    tags.write_tag(Tag::SamplesPerPixel, channels.count() as u16)?;
    tags.write_tag(Tag::Compression, CompressionMethod::None.to_u16())?;
    tags.write_tag(Tag::PhotometricInterpretation, colours.to_u16())?;
    tags.write_tag(Tag::RowsPerStrip, strip_rows as u32)?;
    tags.write_tag(Tag::StripOffsets, K::convert_slice(&starts))?;
    tags.write_tag(Tag::StripByteCounts, K::convert_slice(&lens))?;
    tags.write_tag(Tag::ResolutionUnit, ResolutionUnit::Inch.to_u16())?;
    for (tag, dpi) in
        [Tag::XResolution, Tag::YResolution].into_iter().zip(profile.dpi.unwrap_or([72.0; 2]))
    {
        tags.write_tag(tag, Rational { n: (dpi * 100.0).round() as u32, d: 100 })?;
    }
    if channels.has_alpha() {
        tags.write_tag(Tag::ExtraSamples, ExtraSamples::UnassociatedAlpha.to_u16())?;
    }
    if let Some(icc) = &profile.icc {
        let entry = tags.write_entry_bytes(Type::UNDEFINED, icc)?;
        tags.extend_from(&Directory::from_iter([(Tag::IccProfile, entry)]));
    }
    tags.finish()
}
