//! What says how an image's numbers are to be shown: in what colours, and at what size.

use png::{ScaledFloat, SourceChromaticities, SrgbRenderingIntent};

use crate::{Channels, Format};

/// Places in an ICC profile.
const COLOUR_SPACE: usize = 16;
const CHECKSUM: std::ops::Range<usize> = 84..100;
const TAG_COUNT: usize = 128;
const TAG_BYTES: usize = 12;

pub(super) const CENTIMETRES_PER_INCH: f64 = 2.54;

#[derive(Clone, Default)]
pub(crate) struct Profile {
    pub(crate) icc: Option<Vec<u8>>,
    /// Pixels to an inch, across and down.
    pub(super) dpi: Option<[f64; 2]>,
    /// What a PNG may have in its place.
    pub(super) gamma: Option<ScaledFloat>,
    pub(super) primaries: Option<SourceChromaticities>,
    pub(super) srgb: Option<SrgbRenderingIntent>,
    /// The code points of ITU-T H.273, with which HDR is marked.
    pub(super) cicp: Option<[u8; 4]>,
}

impl Profile {
    pub(super) fn icc(icc: Option<Vec<u8>>) -> Self {
        Self { icc, ..Self::default() }
    }

    /// Whether it says, in a way that only PNG can, that the colours are not sRGB's.
    pub(crate) fn needs_png(&self) -> bool {
        const SRGB_CODES: [u8; 2] = [1, 13];
        let is_near = |value: ScaledFloat, usual: f32| (value.into_value() - usual).abs() < 0.01;
        let has_other_gamma = self.gamma.is_some_and(|gamma| !is_near(gamma, 1.0 / 2.2));
        let has_other_primaries =
            self.primaries.is_some_and(|it| !is_near(it.red.0, 0.64) || !is_near(it.green.0, 0.30));
        let has_other_codes = self.cicp.is_some_and(|codes| codes[..2] != SRGB_CODES);
        self.icc.is_none()
            && (has_other_codes || self.srgb.is_none() && (has_other_gamma || has_other_primaries))
    }

    /// As much of it as is valid for such an output.
    pub(crate) fn suited(&self, format: Format, channels: Channels) -> Self {
        // WebP stores grey as RGB.
        let has_colour = channels.has_colour() || format == Format::WebP;
        let can_carry = matches!(format, Format::Png | Format::Jpeg | Format::Tiff | Format::WebP);
        let icc = self.icc.as_ref().filter(|_| can_carry).and_then(|icc| {
            match (icc.get(COLOUR_SPACE..COLOUR_SPACE + 4), has_colour) {
                (Some(b"RGB "), false) => grey_from_rgb(icc),
                (Some(b"GRAY"), true) => None,
                _ => Some(icc.clone()),
            }
        });
        Self { icc, ..*self }
    }
}

/// The grey profile that has an RGB profile's white, and its tone curve for green.
fn grey_from_rgb(rgb: &[u8]) -> Option<Vec<u8>> {
    let (count, table) = rgb.get(TAG_COUNT..)?.split_first_chunk::<4>()?;
    let table = table.as_chunks::<TAG_BYTES>().0.get(..u32::from_be_bytes(*count) as usize)?;
    let mut curve = *table.iter().find(|tag| tag.starts_with(b"gTRC"))?;
    curve[0] = b'k';
    let is_kept =
        |tag: &&[u8; TAG_BYTES]| matches!(&tag[..4], b"desc" | b"cprt" | b"wtpt" | b"chad");
    let tags = Vec::from_iter(table.iter().filter(is_kept).copied().chain([curve]));

    // The tags' data stays where it is.
    let mut grey = rgb.to_vec();
    grey[COLOUR_SPACE..][..4].copy_from_slice(b"GRAY");
    grey[CHECKSUM].fill(0);
    let (count, old) = grey[TAG_COUNT..][..4 + table.len() * TAG_BYTES].split_at_mut(4);
    count.copy_from_slice(&(tags.len() as u32).to_be_bytes());
    old.fill(0);
    old[..tags.len() * TAG_BYTES].copy_from_slice(tags.as_flattened());
    Some(grey)
}
