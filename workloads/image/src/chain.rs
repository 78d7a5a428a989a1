//! A list of operations, built in code or read from text.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{
    Channels, Depth, Error, Registered, Shape,
    operation::Packed,
    ops::{Blur, Convolve, Gamma, Greyscale, Median, Resize, Sharpen, Sobel, Threshold},
    pipeline::Pipeline,
};

/// Every built-in operation in the form that [`Chain::parse`] reads, one on each line.
pub const SYNTAX: &str = "\
blur=SIGMA                Gaussian blur
sharpen[=AMOUNT[,SIGMA]]  Unsharp mask; both default to 1
median=SIZE               Median of each SIZE x SIZE window; SIZE is odd
sobel                     Magnitude of the gradient
convolve=ROW/ROW/...      A kernel, such as 1,2,1/2,4,2/1,2,1; divided by its sum unless that is 0
resize=SIZE               0.5, 50%, 800x600, or 800x or x600 to keep the proportions
greyscale                 Rec. 709 luma
gamma=G                   Raises samples to the power 1/G; above 1 brightens
threshold=LEVEL           White above LEVEL, else black: 0 to 255 at any depth, 0.5 or 50%";

/// A larger number after `resize=` is surely meant as something else.
const MAX_BARE_SCALE: f64 = 20.0;

/// Operations to apply in order, in one visit to each tile.
///
/// ```
/// use jinni_image::{Chain, ops};
///
/// let built = Chain::new().then(ops::Blur { sigma: 4.0 }).then(ops::Sobel);
/// let parsed = Chain::parse(["blur=4", "sobel"])?;
/// # Ok::<(), jinni_image::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chain {
    links: Vec<Link>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Link {
    Operation(Packed),
    /// It becomes operations once the size of its input is known.
    Resize(Resize),
}

/// What a [`Chain`] accepts: any [`Registered`] operation, or a [`Resize`].
pub struct Step(Link);

impl<O: Registered> From<O> for Step {
    fn from(operation: O) -> Self {
        Self(Link::Operation(Packed::new(&operation)))
    }
}

impl From<Resize> for Step {
    fn from(resize: Resize) -> Self {
        Self(Link::Resize(resize))
    }
}

impl Chain {
    /// A chain that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads operations as the command line gives them: see [`SYNTAX`].
    pub fn parse(operations: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let mut steps = operations.into_iter().map(|text| text.as_ref().parse::<Step>());
        steps.try_fold(Self::new(), |chain, step| Ok(chain.then(step?)))
    }

    /// With one more operation at the end.
    #[must_use]
    pub fn then(mut self, operation: impl Into<Step>) -> Self {
        self.links.push(operation.into().0);
        self
    }

    /// The operations that hosts run for such an input.
    pub(crate) fn planned(&self, input: Shape) -> Result<Vec<Packed>, String> {
        let mut pipeline = Pipeline::new(input, &[])?;
        let mut planned = Vec::new();
        for link in &self.links {
            let operations = match link {
                Link::Operation(operation) => vec![operation.clone()],
                Link::Resize(resize) => {
                    resize.passes(pipeline.output())?.iter().map(Packed::new).collect()
                }
            };
            operations.iter().try_for_each(|operation| pipeline.push(operation))?;
            planned.extend(operations);
        }
        Ok(planned)
    }
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |reason| Error::Operation { text: text.into(), reason };
        let (name, value) = text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        let step = read(name, value).map_err(refuse)?;
        // Arguments are checked where they are used, and that needs no real image.
        let speck = Shape { width: 1, height: 1, channels: Channels::Rgb, depth: Depth::Eight };
        Chain { links: vec![step.0.clone()] }.planned(speck).map_err(refuse)?;
        Ok(step)
    }
}

fn read(name: &str, value: Option<&str>) -> Result<Step, String> {
    Ok(match (name, value) {
        ("blur", Some(sigma)) => Blur { sigma: number(sigma)? }.into(),
        ("sharpen", None) => Sharpen { amount: 1.0, sigma: 1.0 }.into(),
        ("sharpen", Some(value)) => {
            let (amount, sigma) = value.split_once(',').unwrap_or((value, "1"));
            Sharpen { amount: number(amount)?, sigma: number(sigma)? }.into()
        }
        ("median", Some(size)) => Median { size: whole(size)? }.into(),
        ("sobel", None) => Sobel.into(),
        ("convolve", Some(kernel)) => convolve(kernel)?.into(),
        ("resize", Some(size)) => resize(size)?.into(),
        ("greyscale" | "grayscale" | "grey" | "gray", None) => Greyscale.into(),
        ("gamma", Some(gamma)) => Gamma { gamma: number(gamma)? }.into(),
        ("threshold", Some(level)) => {
            let is_fraction = level.contains('%') || (0.0..1.0).contains(&number(level)?);
            let level = if is_fraction { fraction(level)? } else { number(level)? / 255.0 };
            Threshold { level }.into()
        }
        _ => {
            let forms = SYNTAX.lines().filter_map(|line| line.split(' ').next());
            let name_of = |form: &'static str| form.split(['=', '[']).next().unwrap_or(form);
            return Err(match forms.clone().find(|form| name_of(form) == name) {
                Some(form) => format!("expected {form}"),
                None => {
                    let names = Vec::from_iter(forms.map(name_of));
                    format!("unknown operation; there are {}", names.join(", "))
                }
            });
        }
    })
}

fn number(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite());
    number.ok_or_else(|| format!("{text:?} is not a number"))
}

fn whole(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a whole number of pixels"))
}

fn fraction(text: &str) -> Result<f64, String> {
    text.strip_suffix('%').map_or_else(|| number(text), |percent| Ok(number(percent)? / 100.0))
}

fn resize(size: &str) -> Result<Resize, String> {
    Ok(match size.split_once(['x', 'X']) {
        None if number(size).is_ok_and(|scale| scale > MAX_BARE_SCALE) => {
            return Err(format!("a bare number is a scale; write {size}x for a width, or {size}%"));
        }
        None => Resize::Scale(fraction(size)?),
        Some(("", height)) => Resize::Height(whole(height)?),
        Some((width, "")) => Resize::Width(whole(width)?),
        Some((width, height)) => Resize::Exact(whole(width)?, whole(height)?),
    })
}

fn convolve(kernel: &str) -> Result<Convolve, String> {
    let row = |row: &str| row.split(',').map(number).collect::<Result<Vec<_>, _>>();
    let mut rows = kernel.split(['/', ';']).map(row).collect::<Result<Vec<_>, _>>()?;
    // Nine numbers in a line are how most people write a 3x3 kernel.
    if let [line] = &rows[..]
        && line.len().isqrt().pow(2) == line.len()
    {
        rows = line.chunks(line.len().isqrt()).map(<[f64]>::to_vec).collect();
    }
    Ok(Convolve { rows })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named_before_any_image_is_read() {
        for (text, reason) in [
            ("blurr=4", "unknown operation; there are blur, sharpen, median"),
            ("", "unknown operation"),
            ("blur", "expected blur=SIGMA"),
            ("sobel=3", "expected sobel"),
            ("blur=four", "not a number"),
            ("blur=nan", "not a number"),
            ("blur=-1", "sigma must be"),
            ("blur=1e9", "sigma must be"),
            ("sharpen=1,0", "sigma must be"),
            ("median=4", "odd"),
            ("median=2.5", "whole number"),
            ("median=999", "odd"),
            ("convolve=1,2/3,4", "odd"),
            ("convolve=1,2,3/4/5,6,7", "same length"),
            ("convolve=1e300", "weights must"),
            ("resize=0", "above 0"),
            ("resize=0x10", "no pixels"),
            ("resize=800", "write 800x for a width"),
            ("resize=x", "whole number"),
            ("resize=100000x100000", "4 gigapixels"),
            ("gamma=0", "gamma must be"),
            ("threshold=256", "level must be"),
            ("threshold=-1", "level must be"),
        ] {
            let error = Chain::parse([text]).unwrap_err().to_string();
            assert!(error.contains(reason) && error.contains(text), "{text}: {error}");
        }
    }

    #[test]
    fn other_spellings_mean_the_same() {
        for pair in [
            ["threshold=50%", "threshold=0.5"],
            ["threshold=51", "threshold=20%"],
            ["resize=25%", "resize=0.25"],
            ["convolve=1,2,3,4,5,6,7,8,9", "convolve=1,2,3; 4,5,6/7,8,9"],
            ["sharpen", "sharpen=1,1"],
            ["grayscale", "greyscale"],
        ] {
            let [a, b] = pair.map(|text| format!("{:?}", Chain::parse([text]).unwrap()));
            assert_eq!(a, b);
        }
    }

    #[test]
    fn a_mangled_operation_is_read_or_refused() {
        let samples = ["blur=4", "median=5", "sobel", "resize=40x30", "resize=50%"];
        jinni_mangle::text(&samples, 3000, |text| text.parse::<Step>().is_ok());
    }
}
