//! What an operation is, and how one travels to a host.

use std::any::type_name;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Rect, Shape, Tile, TileMut};

/// Something to do to every tile of an image. Name the type in [`operation!`](crate::operation!).
///
/// If each output pixel depends on the input's pixels and its own position alone, and not on the
/// bounds of the tile, then the image is the same for any tiling.
pub trait Operation {
    /// How many pixels around each output pixel it reads.
    fn halo(&self) -> u32 {
        0
    }

    /// The input that it reads to make `area` of the output. The default adds the halo.
    fn needs(&self, _input: Shape, area: Rect) -> Rect {
        area.grown(self.halo(), self.halo())
    }

    /// The image that it makes from such an input, or why it cannot.
    fn shape(&self, input: Shape) -> Result<Shape, String> {
        Ok(input)
    }

    /// Sets every pixel of `output`. `input` holds exactly what [`needs`](Self::needs) asks for.
    fn apply(&self, input: &Tile, output: &mut TileMut);
}

/// Lets hosts find these [`Operation`] types, each of which must be a serde type.
#[macro_export]
macro_rules! operation {
    ($($operation:ty),+ $(,)?) => {$(
        const _: () = {
            impl $crate::Registered for $operation {}

            #[$crate::__private::linkme::distributed_slice($crate::__private::OPERATIONS)]
            #[linkme(crate = $crate::__private::linkme)]
            static ENTRY: $crate::__private::Entry = $crate::__private::Entry::of::<$operation>();
        };
    )+};
}

/// An [`Operation`] that [`operation!`](crate::operation!) has named.
#[diagnostic::on_unimplemented(note = "add `jinni_image::operation!({Self});`")]
pub trait Registered: Operation + Serialize + DeserializeOwned + 'static {}

#[doc(hidden)]
#[allow(unsafe_code, reason = "linkme places its entries in a link section")]
#[linkme::distributed_slice]
pub static OPERATIONS: [Entry];

#[doc(hidden)]
pub struct Entry {
    name: fn() -> &'static str,
    decode: fn(&str) -> serde_json::Result<Box<dyn Operation>>,
}

impl Entry {
    pub const fn of<O: Registered>() -> Self {
        Self { name: type_name::<O>, decode: |json| Ok(Box::new(serde_json::from_str::<O>(json)?)) }
    }
}

/// An operation in the form in which it travels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Packed {
    name: String,
    json: Result<String, String>,
}

impl Packed {
    pub(crate) fn new<O: Registered>(operation: &O) -> Self {
        let json = serde_json::to_string(operation).map_err(|cause| cause.to_string());
        Self { name: type_name::<O>().into(), json }
    }

    pub(crate) fn unpack(&self) -> Result<Box<dyn Operation>, String> {
        let refuse =
            |cause: &dyn std::fmt::Display| format!("{} cannot be sent: {cause}", self.name);
        let entry = OPERATIONS.iter().find(|entry| (entry.name)() == self.name);
        let entry = entry.ok_or_else(|| refuse(&"the host does not have it"))?;
        let json = self.json.as_ref().map_err(|cause| refuse(cause))?;
        (entry.decode)(json).map_err(|cause| refuse(&cause))
    }
}
