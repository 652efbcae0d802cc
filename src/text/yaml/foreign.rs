//! A tree that arrives or leaves through serde, in any self-describing format.
//!
//! Such a tree has no lines. Its nodes are numbered instead, and an error names the path to the node
//! with its number, such as `members[0].hosts`.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::node::{Entry, Node, Spelling, Value, given_twice};
use crate::text::limits;
use crate::text::terminal::printable;

pub(crate) const NOT_TEXT: &str = "expected text; put the value in quotes";

impl Node {
    pub(super) fn with_at_most<'de, D: Deserializer<'de>>(
        mut nodes: usize,
        deserializer: D,
    ) -> Result<Self, D::Error> {
        NodeReader {
            left: &mut nodes,
            path: String::new(),
            depth: 0,
        }
        .deserialize(deserializer)
    }

    /// An error about the node with this number.
    pub(crate) fn blame<E: de::Error>(&self, number: Option<usize>, reason: &str) -> E {
        at_path(
            &number
                .and_then(|number| self.path_to(number))
                .unwrap_or_default(),
            reason,
        )
    }

    fn path_to(&self, number: usize) -> Option<String> {
        let in_item =
            |(index, item): (usize, &Self)| Some(format!("[{index}]{}", item.path_to(number)?));
        let in_entry = |entry: &Entry| {
            entry
                .value
                .path_to(number)
                .map(|rest| step(&entry.key) + &rest)
        };
        (self.line == number)
            .then(String::new)
            .or_else(|| self.items().iter().enumerate().find_map(in_item))
            .or_else(|| self.entries().iter().find_map(in_entry))
    }
}

fn step(key: &str) -> String {
    format!(".{:.64}", printable(key))
}

fn at_path<E: de::Error>(path: &str, reason: &str) -> E {
    match path.trim_start_matches('.') {
        "" => E::custom(printable(reason)),
        path => E::custom(format_args!("{path}: {}", printable(reason))),
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (&self.value, self.spelling) {
            (Value::Null, _) => serializer.serialize_none(),
            (Value::Text(text), Spelling::Boolean) => serializer.serialize_bool(text == "true"),
            (Value::Text(text), Spelling::Integer) => {
                text.parse::<i64>().ok().serialize(serializer)
            }
            (Value::Text(text), _) => serializer.serialize_str(text),
            (Value::List(items), _) => serializer.collect_seq(items),
            (Value::Map(entries), _) => {
                serializer.collect_map(entries.iter().map(|e| (&e.key, &e.value)))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::with_at_most(limits::NODES, deserializer)
    }
}

struct NodeReader<'a> {
    /// How many more nodes there may be.
    left: &'a mut usize,
    path: String,
    depth: usize,
}

impl NodeReader<'_> {
    fn child(&mut self, step: &str) -> NodeReader<'_> {
        NodeReader {
            left: self.left,
            path: self.path.clone() + step,
            depth: self.depth + 1,
        }
    }
}

impl<'de> DeserializeSeed<'de> for NodeReader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.depth > limits::DEPTH || *self.left == 0 {
            return Err(de::Error::custom(format_args!(
                "the document is over the limit of {} levels or of {} values",
                limits::DEPTH,
                limits::NODES
            )));
        }
        *self.left -= 1;
        // The numbers rise as lines do.
        let line = usize::MAX - *self.left;
        let (value, spelling) = deserializer.deserialize_any(self)?;
        Ok(Node {
            spelling,
            ..Node::new(line, value)
        })
    }
}

impl<'de> Visitor<'de> for NodeReader<'_> {
    type Value = (Value, Spelling);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON could hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok((Value::Null, Spelling::Plain))
    }

    fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
        self.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok((Value::Text(value.to_string()), Spelling::Boolean))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
        Ok((Value::Text(value.to_string()), Spelling::Integer))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
        Ok((Value::Text(value.to_string()), Spelling::Integer))
    }

    /// No field is a fraction, and `1.10` or `1e3` cannot be spelt again from its value.
    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        Err(at_path(&self.path, NOT_TEXT))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
        Ok((Value::Text(value.to_owned()), Spelling::Quoted))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.child(&format!("[{}]", items.len())))? {
            items.push(item);
        }
        Ok((Value::List(items), Spelling::Plain))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        while let Some(key) = map.next_key::<String>()? {
            if !seen.insert(key.clone()) {
                return Err(at_path(&self.path, &given_twice(&key)));
            }
            let value = map.next_value_seed(self.child(&step(&key)))?;
            entries.push(Entry {
                key,
                line: value.line,
                value,
            });
        }
        Ok((Value::Map(entries), Spelling::Plain))
    }
}
