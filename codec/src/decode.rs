//! The deserializer.

use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeSeed, Visitor,
        value::{BorrowedStrDeserializer, MapAccessDeserializer},
    },
};

use crate::{
    Error, ErrorKind,
    format::{Depth, tag},
    numbers,
    reader::Reader,
};

/// Reads the one value in `bytes`. Strings and byte strings may borrow from them.
///
/// # Errors
///
/// Fails if the bytes are not exactly one value of this type. It is safe on any input.
#[inline]
pub fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let mut reader = Reader::new(bytes);
    let value = T::deserialize(Decoder::next(&mut reader, Depth::default())?)?;
    complete(value, reader.len())
}

#[inline]
fn complete<T>(value: T, unread: usize) -> Result<T, Error> {
    if unread == 0 { Ok(value) } else { Err(ErrorKind::Unread.into()) }
}

/// Reads one value, whose tag is already known.
struct Decoder<'a, 'de> {
    reader: &'a mut Reader<'de>,
    depth: Depth,
    tag: u8,
}

impl<'a, 'de> Decoder<'a, 'de> {
    #[inline]
    fn next(reader: &'a mut Reader<'de>, depth: Depth) -> Result<Self, Error> {
        Ok(Self { tag: reader.byte()?, reader, depth })
    }

    #[inline]
    fn deeper(self) -> Result<Self, Error> {
        Ok(Self { depth: self.depth.deeper()?, ..self })
    }

    /// Looks through `Some`, as JSON does. `deserialize_with` functions for `Option` rely on that.
    #[inline]
    fn unwrapped(mut self) -> Result<Self, Error> {
        while self.tag == tag::SOME {
            self.tag = self.reader.byte()?;
        }
        Ok(self)
    }

    /// Offers the visitor a value of another kind than it asked for. It may still accept it.
    #[inline(always)]
    fn visit_other<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        #[cold]
        #[inline(never)]
        fn visit<'de, V: Visitor<'de>>(
            reader: &mut Reader<'de>,
            depth: Depth,
            tag: u8,
            visitor: V,
        ) -> Result<V::Value, Error> {
            Decoder { reader, depth, tag }.unwrapped()?.deserialize_any(visitor)
        }
        // Passed whole, `self` would have to be stored to memory on the fast path too.
        visit(self.reader, self.depth, self.tag, visitor)
    }

    /// Kept out of `deserialize_any`, whose frame is on the stack once for each level.
    fn visit_leaf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tag {
            tag::U8 => self.deserialize_u8(visitor),
            tag::U16 => self.deserialize_u16(visitor),
            tag::U32 => self.deserialize_u32(visitor),
            tag::U64 => self.deserialize_u64(visitor),
            tag::U128 => self.deserialize_u128(visitor),
            tag::I8 => self.deserialize_i8(visitor),
            tag::I16 => self.deserialize_i16(visitor),
            tag::I32 => self.deserialize_i32(visitor),
            tag::I64 => self.deserialize_i64(visitor),
            tag::I128 => self.deserialize_i128(visitor),
            tag::F32 => self.deserialize_f32(visitor),
            tag::F64 => self.deserialize_f64(visitor),
            tag::BOOL => self.deserialize_bool(visitor),
            tag::CHAR => self.deserialize_char(visitor),
            tag::STR | tag::SHORT_STR.. => self.deserialize_str(visitor),
            tag::BYTES => self.deserialize_bytes(visitor),
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            _ => Err(ErrorKind::Corrupt("tag").into()),
        }
    }

    #[inline]
    fn visit_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tag {
            tag::SEQ | tag::PACKED => self.visit_elements(|seq| visitor.visit_seq(seq)),
            _ => self.visit_other(visitor),
        }
    }

    /// Lends the content of a sequence or map to `visit`, which must read all of it.
    #[inline]
    fn visit_elements<T>(
        self,
        visit: impl FnOnce(&mut Elements<'_, 'de>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let depth = self.depth.deeper()?;
        let left = self.reader.element_count()?;
        let shared = if self.tag == tag::PACKED { Some(self.reader.byte()?) } else { None };
        if shared.is_some_and(|tag| tag::width(tag).is_none()) {
            return Err(ErrorKind::Corrupt("packed sequence").into());
        }
        let mut elements = Elements { reader: self.reader, depth, left, shared };
        let value = visit(&mut elements)?;
        complete(value, elements.left)
    }
}

macro_rules! deserialize_numbers {
    ($($method:ident($tag:ident) => $visit:ident($type:ty),)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.tag {
                tag::$tag => visitor.$visit(<$type>::from_le_bytes(self.reader.array()?)),
                _ => self.visit_other(visitor),
            }
        }
    )*};
}

macro_rules! deserialize_as {
    ($($method:ident($($unused:ty),*) => $target:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_, 'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tag {
            tag::SOME => self.deserialize_option(visitor),
            tag::SEQ | tag::PACKED => self.visit_seq(visitor),
            tag::MAP => self.deserialize_map(visitor),
            _ => self.visit_leaf(visitor),
        }
    }

    deserialize_numbers! {
        deserialize_u8(U8) => visit_u8(u8),
        deserialize_u16(U16) => visit_u16(u16),
        deserialize_u32(U32) => visit_u32(u32),
        deserialize_u64(U64) => visit_u64(u64),
        deserialize_u128(U128) => visit_u128(u128),
        deserialize_i8(I8) => visit_i8(i8),
        deserialize_i16(I16) => visit_i16(i16),
        deserialize_i32(I32) => visit_i32(i32),
        deserialize_i64(I64) => visit_i64(i64),
        deserialize_i128(I128) => visit_i128(i128),
        deserialize_f32(F32) => visit_f32(f32),
        deserialize_f64(F64) => visit_f64(f64),
    }

    deserialize_as! {
        deserialize_string() => deserialize_str,
        deserialize_identifier() => deserialize_str,
        deserialize_unit_struct(&str) => deserialize_unit,
        deserialize_tuple(usize) => visit_seq,
        deserialize_tuple_struct(&str, usize) => visit_seq,
        deserialize_struct(&str, &'static [&'static str]) => deserialize_map,
        deserialize_ignored_any() => deserialize_any,
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.tag != tag::BOOL {
            return self.visit_other(visitor);
        }
        match self.reader.byte()? {
            byte @ (0 | 1) => visitor.visit_bool(byte == 1),
            _ => Err(ErrorKind::Corrupt("bool").into()),
        }
    }

    #[inline]
    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.tag != tag::CHAR {
            return self.visit_other(visitor);
        }
        match char::from_u32(u32::from_le_bytes(self.reader.array()?)) {
            Some(char) => visitor.visit_char(char),
            None => Err(ErrorKind::Corrupt("char").into()),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tag {
            tag::STR | tag::SHORT_STR.. => visitor.visit_borrowed_str(self.reader.str(self.tag)?),
            _ => self.visit_other(visitor),
        }
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // serde writes a `&[u8]` as a sequence, yet reads it only as a byte string.
        if let Some(bytes) = self.reader.byte_seq(self.tag) {
            return visitor.visit_borrowed_bytes(bytes);
        }
        if self.tag != tag::BYTES {
            return self.visit_other(visitor);
        }
        let len = self.reader.count()?;
        visitor.visit_borrowed_bytes(self.reader.slice(len)?)
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.tag != tag::BYTES {
            return self.deserialize_bytes(visitor);
        }
        let len = self.reader.count()?;
        let (bytes, mut owned) = (self.reader.slice(len)?, Vec::new());
        if len < crate::room::LARGE_BYTES || crate::make_room(&mut owned, len).is_err() {
            return visitor.visit_borrowed_bytes(bytes);
        }
        owned.extend_from_slice(bytes);
        visitor.visit_byte_buf(owned)
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.tag == tag::UNIT { visitor.visit_unit() } else { self.visit_other(visitor) }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tag {
            tag::NONE | tag::UNIT => visitor.visit_none(),
            tag::SOME => visitor.visit_some(Self::next(self.reader, self.depth.deeper()?)?),
            // `serialize_with` functions written for JSON often leave `Some` out.
            _ => visitor.visit_some(self.deeper()?),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V>(self, _: &str, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        visitor.visit_newtype_struct(self.deeper()?)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Some((tag, bytes, rest)) = self.reader.long_packed(self.tag)
            && self.depth.deeper().is_ok()
            && let Some(vector) = numbers::as_vector::<V>(tag, bytes)
        {
            *self.reader = rest;
            return Ok(vector);
        }
        self.visit_seq(visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tag {
            tag::MAP => self.visit_elements(|map| visitor.visit_map(map)),
            _ => self.visit_other(visitor),
        }
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let this = self.unwrapped()?;
        match this.tag {
            tag::STR | tag::SHORT_STR.. => {
                visitor.visit_enum(BorrowedStrDeserializer::new(this.reader.str(this.tag)?))
            }
            tag::MAP => {
                this.visit_elements(|map| visitor.visit_enum(MapAccessDeserializer::new(map)))
            }
            _ => this.visit_other(visitor),
        }
    }
}

/// The unread part of a sequence or map.
struct Elements<'a, 'de> {
    reader: &'a mut Reader<'de>,
    depth: Depth,
    left: usize,
    /// The tag of all the elements, if they are packed.
    shared: Option<u8>,
}

impl<'de> de::SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        let tag = match self.shared {
            Some(tag) => tag,
            None => self.reader.byte()?,
        };
        seed.deserialize(Decoder { reader: self.reader, depth: self.depth, tag }).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Elements<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(Decoder::next(self.reader, self.depth)?)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}
