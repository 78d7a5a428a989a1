//! Copies long vectors of numbers whole.
//!
//! serde shows a vector one element at a time, which in a debug build moves about 10 MB a second.
//! A packed sequence has the bytes that the vector has in memory, so this module recognises
//! serde's own code for `Vec<N>` and `[N]` by its types, and does what that code would have done.
#![allow(unsafe_code)]

use std::{any::TypeId, mem::ManuallyDrop, slice};

use bytemuck::Pod;
use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};

use crate::format::tag;

/// Shorter sequences are not worth the look.
pub(crate) const LONG: usize = 32;

/// A type whose packed form, on a little-endian machine, is its form in memory.
trait Number: Pod + for<'de> Deserialize<'de> {}

macro_rules! numbers {
    ($($number:ty => $tag:ident,)*) => {
        $(impl Number for $number {})*

        /// The tag and bytes of the numbers that `items` has left, if it is an iterator over a
        /// slice of them.
        #[inline]
        pub(crate) fn as_packed<I: Iterator>(items: &I) -> Option<(u8, &[u8])> {
            // SAFETY: the id and the address are those of `items`, which the result borrows.
            unsafe { erased_as_packed(typeid::of::<I>(), (&raw const *items).cast()) }
        }

        /// Not generic, so that a debug build has one copy.
        #[inline]
        unsafe fn erased_as_packed<'a>(id: TypeId, items: *const ()) -> Option<(u8, &'a [u8])> {
            $(if cfg!(target_endian = "little") && id == TypeId::of::<slice::Iter<$number>>() {
                // SAFETY: the caller vouches that `items` has the type `id`, and outlives `'a`.
                let items = unsafe { &*items.cast::<slice::Iter<'a, $number>>() };
                return Some((tag::$tag, bytemuck::cast_slice(items.as_slice())));
            })*
            None
        }

        /// The vector of these packed numbers, if `V` is serde's visitor for just such a vector.
        #[inline]
        pub(crate) fn as_vector<'de, V: Visitor<'de>>(tag: u8, bytes: &[u8]) -> Option<V::Value> {
            let ids = (typeid::of::<V>(), typeid::of::<V::Value>());
            let mut vector = None;
            erased_as_vector(ids, tag, bytes, &mut |made| {
                // SAFETY: `made` is a live value with the id of `V::Value`. It has no lifetimes, so
                // it has that type, and its maker does not drop it.
                vector = Some(unsafe { made.cast::<V::Value>().read() });
            });
            vector
        }

        fn erased_as_vector(ids: Ids, tag: u8, bytes: &[u8], take: &mut dyn FnMut(*const ())) {
            match tag {
                $(tag::$tag => make::<$number>(ids, bytes, take),)*
                _ => {}
            }
        }
    };
}

numbers! {
    u8 => U8,
    u16 => U16,
    u32 => U32,
    u64 => U64,
    i8 => I8,
    i16 => I16,
    i32 => I32,
    i64 => I64,
    f32 => F32,
    f64 => F64,
}

/// A visitor's type, and its value's.
type Ids = (TypeId, TypeId);

fn make<N: Number>(ids: Ids, bytes: &[u8], take: &mut dyn FnMut(*const ())) {
    let mut visitor = None;
    let _ = Vec::<N>::deserialize(VisitorProbe(&mut visitor));
    let (count, mut vector) = (bytes.len() / size_of::<N>(), Vec::<N>::new());
    if cfg!(target_endian = "big")
        || (visitor, TypeId::of::<Vec<N>>()) != (Some(ids.0), ids.1)
        || crate::make_room(&mut vector, count).is_err()
    {
        return;
    }
    // SAFETY: there is room for `count` numbers, these bytes fill it, and any bytes are a `Pod`.
    unsafe {
        let start = vector.as_mut_ptr().cast::<u8>();
        start.copy_from_nonoverlapping(bytes.as_ptr(), count * size_of::<N>());
        vector.set_len(count);
    }
    take((&raw const *ManuallyDrop::new(vector)).cast());
}

/// Notes the type of the visitor that it is given, which serde does not export.
struct VisitorProbe<'a>(&'a mut Option<TypeId>);

impl<'de> Deserializer<'de> for VisitorProbe<'_> {
    type Error = Probed;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Probed> {
        *self.0 = Some(typeid::of::<V>());
        Err(Probed)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[derive(Debug, thiserror::Error)]
#[error("only the visitor's type was wanted")]
struct Probed;

impl de::Error for Probed {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

#[cfg(test)]
mod tests {
    use std::fmt;

    use super::*;

    /// Says whether the visitor that it is given would get these bytes whole.
    struct Offer<'a>(u8, &'a [u8]);

    impl<'de> Deserializer<'de> for Offer<'_> {
        type Error = Probed;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Probed> {
            as_vector::<V>(self.0, self.1).ok_or(Probed)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
            option unit unit_struct newtype_struct seq tuple tuple_struct map struct enum
            identifier ignored_any
        }
    }

    #[test]
    fn only_a_slice_of_numbers_is_taken_whole() {
        assert_eq!(as_packed(&[1_u16, 2].iter()), Some((tag::U16, &[1, 0, 2, 0][..])));
        assert_eq!(as_packed(&[1_u16, 2].iter().rev()), None);
        assert_eq!(as_packed(&[true].iter()), None);
    }

    #[test]
    fn only_serdes_own_visitor_for_that_vector_is_given_it_whole() {
        struct Own;
        impl Visitor<'_> for Own {
            type Value = Vec<u16>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("numbers, to check")
            }
        }
        let offer = || Offer(tag::U16, &[0, 1, 0, 2, 0][1..]);
        assert_eq!(Vec::<u16>::deserialize(offer()).unwrap(), [1, 2]);
        assert!(Vec::<i16>::deserialize(offer()).is_err());
        assert!(offer().deserialize_seq(Own).is_err());
    }
}
