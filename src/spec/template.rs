//! A spec as a commented `pki.yaml`.

use std::fmt::{self, Display, Formatter};

use super::common::DEFAULT_OUT;
use super::document::Spec;
use super::store::StoreAddress;
use crate::text::list_first;
use crate::text::yaml::{self, Entry, Node, Spelling, Value};

impl Spec {
    /// The spec as a commented `pki.yaml`, which [`parse`](Self::parse) reads back.
    pub fn to_yaml(&self) -> String {
        Template(self).to_string()
    }
}

/// Places and comments the usual fields. Any other field is written between them as it comes.
struct Template<'a>(&'a Spec);

impl Display for Template<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let profile = self.0.profile();
        let mut others = self.0.to_node().entries().to_vec();
        let mut take = |key: &str| {
            let position = others.iter().position(|field| field.key == key)?;
            Some(others.remove(position))
        };
        let head = ["version", "layout", "name"].map(&mut take);
        let [members, clients, section, outputs, labels] =
            ["members", "clients", profile.name, "outputs", "labels"].map(&mut take);
        let optional = [
            ("namespace", profile.namespace.to_owned()),
            ("key", profile.key.to_string()),
            ("validity", self.0.leaf_validity().to_string()),
            ("loopback", profile.loopback.to_string()),
            ("store", StoreAddress::default().to_string()),
            ("out", DEFAULT_OUT.to_owned()),
        ]
        .map(|(key, default)| take(key).ok_or(format!("# {key}: {default}")));

        f.write_str("# Commit this file and pki.lock. `store` and `out` hold private keys.\n")?;
        write_fields(f, head.iter().flatten())?;

        writeln!(f, "\n# {}", profile.members_comment)?;
        f.write_str("# `clientUrl` and `peerUrl` say where to probe a member, `ssh` how to reach its node,\n# and `restart` which unit, static pod or pod it is.\n")?;
        write_fields(f, &members)?;

        f.write_str(
            "\n# Each gets out/clients/<name>/ and a Secret. The name is the etcd user.\n",
        )?;
        if clients.is_none() {
            f.write_str("# clients:\n#   - name: backup\n")?;
        }
        write_fields(f, clients.iter().chain(&others))?;

        if let Some(section) = section {
            writeln!(f, "\n{}:", section.key)?;
            for setting in section.value.entries() {
                let comment = profile.comments.iter().find(|(key, _)| *key == setting.key);
                writeln!(f, "  {setting}  # {}", comment.map_or("", |(_, text)| text))?;
            }
        }

        if let Some(outputs) = outputs {
            f.write_str("\n# Paths are below `out`. `defaults: false` turns the layout's own outputs off.\n")?;
            write_outputs(f, &outputs.value)?;
        }

        // A default stays a comment, since writing `key` reissues the leaves that differ from it.
        f.write_str("\n# Optional. The commented values are the defaults.\n")?;
        for field in optional {
            match field {
                Ok(field) => write_fields(f, [&field])?,
                Err(comment) => writeln!(f, "{comment}")?,
            }
        }
        write_fields(f, &labels)
    }
}

/// Writes top-level fields. A list or mapping of mappings takes several lines, anything else one.
fn write_fields<'a>(
    f: &mut Formatter<'_>,
    fields: impl IntoIterator<Item = &'a Entry>,
) -> fmt::Result {
    let is_mapping = |value: &Node| matches!(value.value, Value::Map(_));
    for field in fields {
        let key = yaml::scalar(&field.key);
        match &field.value.value {
            Value::List(items) if items.iter().all(|item| !item.entries().is_empty()) => {
                writeln!(f, "{key}:")?;
                for item in items {
                    let lines: Vec<_> = item.entries().iter().map(|f| f.to_string()).collect();
                    writeln!(f, "  - {}", lines.join("\n    "))?;
                }
            }
            Value::Map(entries) if entries.iter().any(|entry| is_mapping(&entry.value)) => {
                writeln!(f, "{key}:")?;
                for entry in entries {
                    writeln!(f, "  {entry}")?;
                }
            }
            _ => writeln!(f, "{field}")?,
        }
    }
    Ok(())
}

/// Each file takes one line, and so does each key of a Secret.
fn write_outputs(f: &mut Formatter<'_>, outputs: &Node) -> fmt::Result {
    let lines_of = |field: &Entry| {
        if field.key != "data" {
            return vec![field.to_string()];
        }
        let entries = field
            .value
            .entries()
            .iter()
            .map(|entry| format!("  {entry}"));
        std::iter::once("data:".to_owned()).chain(entries).collect()
    };

    f.write_str("outputs:\n")?;
    for field in outputs.entries() {
        let Value::List(items) = &field.value.value else {
            writeln!(f, "  {field}")?;
            continue;
        };
        writeln!(f, "  {}:", field.key)?;
        for item in items {
            if field.key == "files" {
                writeln!(f, "    - {item}")?;
            } else {
                let lines: Vec<_> = item.entries().iter().flat_map(lines_of).collect();
                writeln!(f, "    - {}", lines.join("\n      "))?;
            }
        }
    }
    Ok(())
}

/// YAML on one line.
impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Null => f.write_str("null"),
            Value::Text(text) if self.spelling == Spelling::Quoted => {
                f.write_str(&yaml::scalar(text))
            }
            Value::Text(text) => f.write_str(text),
            Value::List(items) => write!(f, "[{}]", list_first(usize::MAX, items)),
            Value::Map(entries) => write!(f, "{{{}}}", list_first(usize::MAX, entries)),
        }
    }
}

impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", yaml::scalar(&self.key), self.value)
    }
}
