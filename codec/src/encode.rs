//! The serializer.

use serde::{
    Serialize, Serializer,
    ser::{self, SerializeSeq},
};

use crate::{
    Error,
    format::{Depth, tag},
    numbers,
    writer::{Header, Packer, write_count},
};

/// Appends the encoding of `value` to `out`.
///
/// # Errors
///
/// Fails if the value nests deeper than [`MAX_DEPTH`](crate::MAX_DEPTH) or its `Serialize` fails.
/// `out` is then as it was, and so it is if `Serialize` panics.
#[inline]
pub fn encode_into<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
    let mut draft = Draft { keep: out.len(), out };
    value.serialize(Encoder::new(draft.out, Depth::default()))?;
    draft.keep = draft.out.len();
    Ok(())
}

struct Draft<'a> {
    out: &'a mut Vec<u8>,
    keep: usize,
}

impl Drop for Draft<'_> {
    #[inline]
    fn drop(&mut self) {
        self.out.truncate(self.keep);
    }
}

/// Writes one value.
struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    depth: Depth,
    /// Present if the value is an element of a sequence.
    packer: Option<&'a mut Packer>,
}

impl<'a> Encoder<'a> {
    #[inline]
    fn new(out: &'a mut Vec<u8>, depth: Depth) -> Self {
        Self { out, depth, packer: None }
    }

    /// Starts the value, and returns where the rest of it goes.
    #[inline]
    fn tag(self, tag: u8) -> &'a mut Vec<u8> {
        match self.packer {
            Some(packer) => packer.write_tag(self.out, tag),
            None => self.out.push(tag),
        }
        self.out
    }

    #[inline]
    fn counted(self, tag: u8, bytes: &[u8]) {
        let out = self.tag(tag);
        write_count(out, bytes.len());
        if bytes.len() >= crate::room::LARGE_BYTES {
            _ = crate::make_room(out, bytes.len());
        }
        out.extend_from_slice(bytes);
    }

    /// Starts a variant with content, and returns the encoder for that content.
    #[inline]
    fn variant(self, name: &str) -> Result<Self, Error> {
        let Map { out, depth, .. } = self.serialize_map(Some(1))?;
        Encoder::new(out, depth).serialize_str(name)?;
        Ok(Self::new(out, depth))
    }
}

macro_rules! serialize_numbers {
    ($($method:ident($type:ty) => $tag:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<(), Error> {
            self.tag(tag::$tag).extend_from_slice(&value.to_le_bytes());
            Ok(())
        }
    )*};
}

impl<'a> Serializer for Encoder<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Seq<'a>;
    type SerializeTuple = Seq<'a>;
    type SerializeTupleStruct = Seq<'a>;
    type SerializeTupleVariant = Seq<'a>;
    type SerializeMap = Map<'a>;
    type SerializeStruct = Map<'a>;
    type SerializeStructVariant = Map<'a>;

    serialize_numbers! {
        serialize_u8(u8) => U8,
        serialize_u16(u16) => U16,
        serialize_u32(u32) => U32,
        serialize_u64(u64) => U64,
        serialize_u128(u128) => U128,
        serialize_i8(i8) => I8,
        serialize_i16(i16) => I16,
        serialize_i32(i32) => I32,
        serialize_i64(i64) => I64,
        serialize_i128(i128) => I128,
        serialize_f32(f32) => F32,
        serialize_f64(f64) => F64,
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.tag(tag::BOOL).push(value.into());
        Ok(())
    }

    #[inline]
    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.tag(tag::CHAR).extend_from_slice(&u32::from(value).to_le_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Error> {
        match u8::try_from(value.len()).ok().and_then(|len| tag::SHORT_STR.checked_add(len)) {
            Some(tag) => self.tag(tag).extend_from_slice(value.as_bytes()),
            None => self.counted(tag::STR, value.as_bytes()),
        }
        Ok(())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.counted(tag::BYTES, value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result<(), Error> {
        self.tag(tag::NONE);
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        let depth = self.depth.deeper()?;
        value.serialize(Self::new(self.tag(tag::SOME), depth))
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), Error> {
        self.tag(tag::UNIT);
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Error> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T>(self, _: &str, value: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(Self { depth: self.depth.deeper()?, ..self })
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self.variant(variant)?)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Seq<'a>, Error> {
        let depth = self.depth.deeper()?;
        let out = self.tag(tag::SEQ);
        Ok(Seq { packer: Packer::new(Header::write(out, len)), out, depth, count: 0 })
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), Error> {
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut seq = self.serialize_seq(most.filter(|most| *most == least))?;
        match (least >= numbers::LONG).then(|| numbers::as_packed(&items)).flatten() {
            Some((tag, bytes)) => {
                seq.packer.write_tag(seq.out, tag);
                seq.out.extend_from_slice(bytes);
                seq.count = least;
            }
            None => items.try_for_each(|item| SerializeSeq::serialize_element(&mut seq, &item))?,
        }
        SerializeSeq::end(seq)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Seq<'a>, Error> {
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Seq<'a>, Error> {
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        len: usize,
    ) -> Result<Seq<'a>, Error> {
        self.variant(variant)?.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Map<'a>, Error> {
        let depth = self.depth.deeper()?;
        let out = self.tag(tag::MAP);
        Ok(Map { header: Header::write(out, len), out, depth, count: 0 })
    }

    #[inline]
    fn serialize_struct(self, _: &str, len: usize) -> Result<Map<'a>, Error> {
        self.serialize_map(Some(len))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        len: usize,
    ) -> Result<Map<'a>, Error> {
        self.variant(variant)?.serialize_map(Some(len))
    }
}

struct Seq<'a> {
    out: &'a mut Vec<u8>,
    depth: Depth,
    packer: Packer,
    count: usize,
}

macro_rules! serialize_elements {
    ($($trait:ident::$method:ident,)*) => {$(
        impl ser::$trait for Seq<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
                self.count += 1;
                let packer = Some(&mut self.packer);
                value.serialize(Encoder { out: self.out, depth: self.depth, packer })
            }

            #[inline]
            fn end(self) -> Result<(), Error> {
                self.packer.close(self.out, self.count);
                Ok(())
            }
        }
    )*};
}

serialize_elements! {
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field,
}

struct Map<'a> {
    out: &'a mut Vec<u8>,
    depth: Depth,
    header: Header,
    count: usize,
}

impl ser::SerializeMap for Map<'_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.count += 1;
        key.serialize(Encoder::new(self.out, self.depth))
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        value.serialize(Encoder::new(self.out, self.depth))
    }

    #[inline]
    fn end(self) -> Result<(), Error> {
        self.header.close(self.out, self.count);
        Ok(())
    }
}

macro_rules! serialize_fields {
    ($($trait:ident),*) => {$(
        impl ser::$trait for Map<'_> {
            type Ok = ();
            type Error = Error;

            // Inlined, the name is a constant, and copying it takes a store or two.
            #[inline(always)]
            fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Result<(), Error>
            where
                T: Serialize + ?Sized,
            {
                ser::SerializeMap::serialize_key(self, name)?;
                ser::SerializeMap::serialize_value(self, value)
            }

            #[inline]
            fn end(self) -> Result<(), Error> {
                ser::SerializeMap::end(self)
            }
        }
    )*};
}

serialize_fields!(SerializeStruct, SerializeStructVariant);

/// Whether a serializer writes this format, directly or as part of a tagged enum or `flatten`.
pub fn is_ours<S: Serializer>() -> bool {
    std::any::type_name::<S::Error>() == std::any::type_name::<Error>()
}
