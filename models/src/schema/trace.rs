//! Finding a type's schema by deserializing made-up values, and noting what the type asks for.
//!
//! One pass sees one variant of each enum, so passes go on until no variant is left unseen. The serde-reflection
//! crate works alike, but needs `std`, and confuses two types of one name, such as any two models' `State`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use serde::de::value::U32Deserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::Schema;

/// A part of the type, as far as it has been explored.
#[derive(Default)]
struct Node {
    /// `None` until a pass has reached it.
    kind: Option<Kind>,
    children: Vec<Node>,
}

#[derive(Clone)]
enum Kind {
    Leaf(Schema),
    Option,
    List,
    Tuple,
    Struct(&'static [&'static str]),
    Enum(&'static [&'static str]),
    Named(&'static str),
}

/// The type cannot be traced. It keeps no message, since formatting one would be compiled into every traced type.
#[derive(Debug)]
struct Error;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the type cannot be traced")
    }
}

impl de::StdError for Error {}

impl de::Error for Error {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

pub fn trace<T: DeserializeOwned>() -> Option<Schema> {
    let mut root = Node::default();
    let mut reached = 0;
    while !root.is_complete() {
        T::deserialize(Tracer { node: &mut root, depth: 0 }).ok()?;
        // A type that skips part of what it announced would keep this loop going for ever.
        if core::mem::replace(&mut reached, root.reached()) == reached {
            return None;
        }
    }
    root.schema()
}

impl Node {
    fn is_complete(&self) -> bool {
        self.kind.is_some() && self.children.iter().all(Self::is_complete)
    }

    fn reached(&self) -> usize {
        usize::from(self.kind.is_some()) + self.children.iter().map(Self::reached).sum::<usize>()
    }

    fn schema(&self) -> Option<Schema> {
        let mut children = self.children.iter().map(Self::schema).collect::<Option<Vec<_>>>()?;
        let named = |names: &[&str], children| names.iter().map(|&name| name.into()).zip(children).collect();
        Some(match self.kind.clone()? {
            Kind::Leaf(schema) => schema,
            Kind::Option => Schema::Option(Box::new(children.pop()?)),
            Kind::List => Schema::List(Box::new(children.pop()?)),
            Kind::Tuple => Schema::Tuple(children),
            Kind::Struct(names) => Schema::Struct(named(names, children)),
            Kind::Enum(names) => Schema::Enum(named(names, children)),
            Kind::Named(name) => Schema::Named(name.into(), Box::new(children.pop()?)),
        })
    }
}

struct Tracer<'a> {
    node: &'a mut Node,
    depth: usize,
}

/// The children of a node that have yet to be visited in this pass.
struct Children<'a> {
    nodes: core::slice::IterMut<'a, Node>,
    depth: usize,
}

impl<'a> Tracer<'a> {
    fn enter(self, kind: Kind, children: usize) -> Result<Children<'a>, Error> {
        if self.depth == Schema::MAX_DEPTH {
            return Err(Error);
        }
        self.node.kind = Some(kind);
        self.node.children.resize_with(children, Node::default);
        Ok(Children { nodes: self.node.children.iter_mut(), depth: self.depth + 1 })
    }

    fn wrap(self, kind: Kind) -> Result<Self, Error> {
        self.enter(kind, 1)?.require_next()
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Tracer<'a>;

    fn next(&mut self) -> Option<Tracer<'a>> {
        Some(Tracer { node: self.nodes.next()?, depth: self.depth })
    }
}

impl<'a> Children<'a> {
    fn require_next(&mut self) -> Result<Tracer<'a>, Error> {
        self.next().ok_or(Error)
    }
}

/// Numbers are 1, which suits the `NonZero` types too.
macro_rules! leaves {
    ($($method:ident: $schema:ident, $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.enter(Kind::Leaf(Schema::$schema), 0)?;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    leaves! {
        deserialize_unit: Unit, visit_unit();
        deserialize_bool: Bool, visit_bool(false);
        deserialize_u8: U8, visit_u8(1);
        deserialize_u16: Unsigned, visit_u16(1);
        deserialize_u32: Unsigned, visit_u32(1);
        deserialize_u64: Unsigned, visit_u64(1);
        deserialize_u128: Unsigned, visit_u128(1);
        deserialize_i8: I8, visit_i8(1);
        deserialize_i16: Signed, visit_i16(1);
        deserialize_i32: Signed, visit_i32(1);
        deserialize_i64: Signed, visit_i64(1);
        deserialize_i128: Signed, visit_i128(1);
        deserialize_f32: F32, visit_f32(1.0);
        deserialize_f64: F64, visit_f64(1.0);
        deserialize_char: Text, visit_char('a');
        deserialize_str: Text, visit_str("");
        deserialize_string: Text, visit_str("");
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.enter(Kind::Leaf(Schema::List(Box::new(Schema::U8))), 0)?;
        visitor.visit_bytes(&[])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self.wrap(Kind::Option)?)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.wrap(Kind::Named(name))?.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self.wrap(Kind::Named(name))?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.enter(Kind::List, 1)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.enter(Kind::Tuple, length)?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.wrap(Kind::Named(name))?.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.wrap(Kind::List)?.enter(Kind::Tuple, 2)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        de::VariantAccess::struct_variant(self.wrap(Kind::Named(name))?, fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.enter(Kind::Enum(variants), variants.len())?)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error)
    }

    serde::forward_to_deserialize_any! { identifier ignored_any }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> de::SeqAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.next().map(|tracer| seed.deserialize(tracer)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.require_next()?)
    }
}

impl<'de, 'a> de::EnumAccess<'de> for Children<'a> {
    type Error = Error;
    type Variant = Tracer<'a>;

    fn variant_seed<V: DeserializeSeed<'de>>(mut self, seed: V) -> Result<(V::Value, Tracer<'a>), Error> {
        let index = self.nodes.as_slice().iter().position(|node| !node.is_complete()).unwrap_or(0);
        let variant = self.nth(index).ok_or(Error)?;
        Ok((seed.deserialize(U32Deserializer::new(index as u32))?, variant))
    }
}

impl<'de> de::VariantAccess<'de> for Tracer<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(self.enter(Kind::Struct(fields), fields.len())?)
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;

    #[test]
    fn finds_every_variant_of_nested_enums() {
        #[derive(Serialize, Deserialize)]
        enum Outer {
            Empty,
            Full { inner: Option<Result<u8, i16>> },
        }
        let inner = Schema::Enum(vec![("Ok".into(), Schema::U8), ("Err".into(), Schema::Signed)]);
        let full = Schema::Struct(vec![("inner".into(), Schema::Option(Box::new(inner)))]);
        let outer = Schema::Enum(vec![("Empty".into(), Schema::Unit), ("Full".into(), full)]);
        assert_eq!(Schema::of::<Vec<Outer>>(), Some(Schema::List(Box::new(outer))));
    }

    #[test]
    fn a_recursive_type_has_no_schema() {
        #[derive(Serialize, Deserialize)]
        enum Tree {
            Leaf,
            Fork(Box<Tree>, Box<Tree>),
        }
        assert_eq!(Schema::of::<Tree>(), None);
    }
}
