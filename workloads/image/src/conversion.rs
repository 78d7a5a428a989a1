//! What is to be made of an input, as far as its header tells, and what will be lost on the way.

use std::{fmt, fs::File};

use serde::{Deserialize, Serialize};

use crate::{
    Chain, Fault, Format, Shape,
    error::Failure,
    formats::{Encoding, Source},
    operation::Packed,
    ops::Convert,
    pipeline::Pipeline,
};

/// What became of an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The input, turned upright.
    pub input: Shape,
    /// The output.
    pub output: Shape,
    /// What a user should be told.
    pub notes: Vec<Note>,
}

/// Something that was lost on the way to an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Note {
    /// The input has further pages or frames.
    FirstImageOnly,
    /// The output's format has no 16-bit samples.
    DepthLost,
    /// The output's format has no alpha.
    AlphaLost,
    /// The output's format has no colour.
    ColourLost,
    /// The output's format has only black and white.
    GreysLost,
    /// The output cannot carry the input's colour profile.
    ProfileLost,
    /// There was a file of the output's name.
    Replaced,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FirstImageOnly => "has only the first of the input's pages or frames",
            Self::DepthLost => "has 8 bits, since its format cannot hold 16",
            Self::AlphaLost => "is laid on white, since its format has no transparency",
            Self::ColourLost => "is grey, since its format has no colour",
            Self::GreysLost => "is black and white, since its format has no greys",
            Self::ProfileLost => "cannot carry the input's colour profile",
            Self::Replaced => "replaced an older file",
        })
    }
}

/// What to make of an input.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(crate) chain: Chain,
    pub(crate) format: Format,
    pub(crate) quality: u8,
}

/// A recipe that has been checked against an input's header.
pub(crate) struct Conversion {
    pub(crate) source: Source,
    pub(crate) operations: Vec<Packed>,
    /// The same operations, unpacked.
    pub(crate) pipeline: Pipeline,
    pub(crate) encoding: Encoding,
    pub(crate) summary: Summary,
}

impl Conversion {
    pub(crate) fn new(input: File, recipe: &Recipe) -> Result<Self, Failure> {
        let &Recipe { ref chain, format, quality } = recipe;
        let source = Source::open(input).map_err(Failure::Input)?;
        let input = source.upright_shape();
        let mut operations = chain.planned(input).map_err(refusal)?;
        let mut pipeline = Pipeline::new(input, &operations).map_err(refusal)?;
        let made = pipeline.output();
        let output = format.nearest(made).map_err(Failure::Output)?;
        if output != made {
            let convert = Packed::new(&Convert { channels: output.channels, depth: output.depth });
            pipeline.push(&convert).map_err(refusal)?;
            operations.push(convert);
        }
        let original = source.upright_profile();
        let profile = original.suited(format, output.channels);
        let losses = [
            (source.has_more, Note::FirstImageOnly),
            (made.depth.bits() > output.depth.bits(), Note::DepthLost),
            (made.channels.has_alpha() && !output.channels.has_alpha(), Note::AlphaLost),
            (made.channels.has_colour() && !output.channels.has_colour(), Note::ColourLost),
            (format == Format::Pbm, Note::GreysLost),
            (original.icc.is_some() && profile.icc.is_none(), Note::ProfileLost),
            (original.needs_png() && format != Format::Png, Note::ProfileLost),
        ];
        let notes = losses.into_iter().filter_map(|(is_so, note)| is_so.then_some(note)).collect();
        let summary = Summary { input, output, notes };
        let encoding = Encoding { format, shape: output, profile, quality };
        Ok(Self { source, operations, pipeline, encoding, summary })
    }
}

fn refusal(reason: String) -> Failure {
    Failure::Output(Fault::Refused(reason))
}
