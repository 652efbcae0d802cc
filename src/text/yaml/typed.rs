//! Between a tree and the types that derive serde's traits, for the files whose every field matters.
//!
//! Reading refuses an unknown key, gives each error its line, trims text, takes a null as absent, and
//! takes a single value for a list of one. Two names of fields are special:
//!
//! - `$line` is given the line on which the mapping starts.
//! - `$rest` is a struct whose keys stand in the same mapping. It replaces `#[serde(flatten)]`, which
//!   would lose the lines and the unknown keys. A struct has at most one.

use std::fmt::Display;

use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, forward_to_deserialize_any};

use super::foreign::NOT_TEXT;
use super::node::{Node, Spelling, Value};
use crate::text::read::TextError;

const REST: &str = "$rest";

/// Text that keeps the spaces around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Verbatim(pub(crate) String);

impl From<&str> for Verbatim {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl Node {
    pub(crate) fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, TextError> {
        self.read_beside(&[])
    }

    /// For a file that we write, to which a later release may add fields.
    pub(crate) fn read_known_fields<'a, T: Deserialize<'a>>(&'a self) -> Result<T, TextError> {
        let reader = Reader {
            ignores_unknown: true,
            ..Reader::new(self, self.line)
        };
        T::deserialize(reader).map_err(at(self.line))
    }

    /// Reads a struct from a mapping in which the keys `others` are valid too.
    pub(crate) fn read_beside<'a, T: Deserialize<'a>>(
        &'a self,
        others: &[&'static str],
    ) -> Result<T, TextError> {
        let reader = Reader {
            others: others.to_vec(),
            ..Reader::new(self, self.line)
        };
        T::deserialize(reader).map_err(at(self.line))
    }

    /// The tree that [`read`](Self::read) would read as `value`, with its fields in their order.
    pub(crate) fn of(value: &impl Serialize) -> Result<Self, serde_json::Error> {
        let json = serde_json::to_string(value)?;
        let mut node =
            Self::with_at_most(usize::MAX, &mut serde_json::Deserializer::from_str(&json))?;
        node.merge_rest();
        Ok(node)
    }

    fn merge_rest(&mut self) {
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(Self::merge_rest),
            Value::Map(entries) => {
                for mut entry in std::mem::take(entries) {
                    entry.value.merge_rest();
                    match entry.value.value {
                        Value::Map(rest) if entry.key == REST => entries.extend(rest),
                        _ => entries.push(entry),
                    }
                }
            }
            _ => {}
        }
    }
}

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl de::Error for TextError {
    fn custom<T: Display>(reason: T) -> Self {
        Self {
            is_of_value: true,
            ..Self::new(None, reason)
        }
    }

    fn missing_field(field: &'static str) -> Self {
        Self::missing_field(None, field)
    }
}

/// Gives an error its line, unless it has one from further in.
fn at(line: usize) -> impl Fn(TextError) -> TextError {
    move |error| TextError {
        line: error.line.or(Some(line)),
        ..error
    }
}

struct Reader<'a> {
    node: &'a Node,
    /// What `$line` gets.
    line: usize,
    /// The keys that the structs around a `$rest` take from the same mapping.
    others: Vec<&'static str>,
    trims: bool,
    ignores_unknown: bool,
}

impl<'a> Reader<'a> {
    fn new(node: &'a Node, line: usize) -> Self {
        Self {
            node,
            line,
            others: Vec::new(),
            trims: true,
            ignores_unknown: false,
        }
    }

    fn child(&self, node: &'a Node, line: usize) -> Self {
        Self {
            ignores_unknown: self.ignores_unknown,
            ..Self::new(node, line)
        }
    }
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = TextError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        match self.node.value {
            Value::Map(_) => self.deserialize_map(visitor),
            _ => self.deserialize_string(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        // kubectl reads an unquoted `no` as a boolean, and a member must not be named `false` instead.
        if self.node.spelling == Spelling::Boolean {
            return Err(TextError::new(self.node.line, NOT_TEXT));
        }
        let word = self.node.word()?;
        visitor.visit_str(self.node.text().filter(|_| !self.trims).unwrap_or(word))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_bool(self.node.boolean()?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        let number = self.node.word()?.parse();
        visitor.visit_u32(number.map_err(|_| self.node.expected("a whole number"))?)
    }

    /// Only `$line` has this type.
    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_u128(self.line as u128)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_newtype_struct(Self {
            trims: name != "Verbatim",
            ..self
        })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        let items = match self.node.text() {
            Some(_) => std::slice::from_ref(self.node),
            None => self.node.list()?,
        };
        visitor.visit_seq(Children::new(
            items.iter().map(|item| ("", self.child(item, item.line))),
        ))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        let entries = self.node.map()?.iter();
        visitor.visit_map(Children::new(
            entries.map(|e| (&*e.key, self.child(&e.value, e.line))),
        ))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TextError> {
        let is_key = |field: &&&str| !field.starts_with('$');
        self.others.extend(fields.iter().filter(is_key));
        // Only the innermost struct knows every valid key. It is read first, so that a misspelt key
        // is reported as that, and not as a missing one.
        if !fields.contains(&REST) && !self.ignores_unknown {
            self.node.only_fields(&self.others)?;
        }
        let special = fields.iter().filter(|field| !is_key(field));
        let again = || Self {
            others: self.others.clone(),
            ..self
        };
        let special = special.map(|field| (*field, again()));
        let given = fields.iter().filter(is_key).filter_map(|field| {
            let node = self.node.get(field)?;
            Some((*field, self.child(node, node.line)))
        });
        visitor.visit_map(Children::new(special.chain(given)))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 f64 char str bytes byte_buf unit unit_struct tuple tuple_struct
        enum identifier ignored_any
    }
}

/// The items of a list, or the keys and values of a mapping.
struct Children<'a, I> {
    rest: I,
    value: Option<Reader<'a>>,
}

impl<I> Children<'_, I> {
    fn new(rest: I) -> Self {
        Self { rest, value: None }
    }
}

impl<'de, I: Iterator<Item = (&'de str, Reader<'de>)>> SeqAccess<'de> for Children<'de, I> {
    type Error = TextError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, TextError> {
        self.value = self.rest.next().map(|(_, item)| item);
        self.value
            .is_some()
            .then(|| self.next_value_seed(seed))
            .transpose()
    }
}

impl<'de, I: Iterator<Item = (&'de str, Reader<'de>)>> MapAccess<'de> for Children<'de, I> {
    type Error = TextError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, TextError> {
        let Some((key, value)) = self.rest.next() else {
            return Ok(None);
        };
        let line = self.value.insert(value).line;
        seed.deserialize(key.into_deserializer())
            .map(Some)
            .map_err(at(line))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, TextError> {
        let value = self
            .value
            .take()
            .expect("serde asks for a key before its value");
        let line = value.node.line;
        seed.deserialize(value).map_err(at(line))
    }
}

/// The line of a file that something came from, if it came from one. It is the type of `$line`.
///
/// All lines are equal, so that two values are equal however they were laid out.
#[derive(Clone, Copy, Debug, Default, Eq)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub(crate) struct Line(pub(crate) Option<usize>);

impl PartialEq for Line {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<'de> Deserialize<'de> for Line {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(u128::deserialize(deserializer)?.try_into().ok()))
    }
}
