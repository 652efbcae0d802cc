//! The two kinds of file that configure etcd outside Kubernetes.

use super::shell::{self, Environment};
use super::{Invocation, Program, SettingFault};
use crate::text::yaml::{Entry, Node, Value};

/// The sections of `--config-file`, with the prefix that their settings have as flags.
const SECTIONS: [(&str, &str); 2] = [
    ("client-transport-security", ""),
    ("peer-transport-security", "peer-"),
];

/// Top-level keys that only etcd's configuration has.
const TELLTALES: [&str; 5] = [
    "listen-client-urls",
    "listen-peer-urls",
    "advertise-client-urls",
    "initial-advertise-peer-urls",
    "initial-cluster",
];

/// Flags that are not keys of the file: at the top level, etcd passes over them in silence.
const SECTION_ONLY: [&str; 4] = [
    "cert-file",
    "key-file",
    "trusted-ca-file",
    "client-cert-auth",
];

/// The settings of a document, if it is etcd's configuration.
pub(super) fn settings(document: &Node) -> Option<Invocation> {
    let keys = || document.entries().iter().map(|entry| &*entry.key);
    if keys().any(|key| key.starts_with("ETCD_")) {
        let environment: Environment = super::pairs(document, &[]).into_iter().collect();
        let settings = Invocation::new(Program::Etcd, &[], &environment);
        let is_server: bool = TELLTALES.iter().any(|flag| settings.get(flag).is_some());
        return is_server.then_some(settings);
    }

    let is_section = |key: &str| SECTIONS.iter().any(|(section, _)| key == *section);
    let is_config: bool = keys().any(|key| TELLTALES.contains(&key) || is_section(key));
    is_config.then(|| from_config(document))
}

pub(super) fn from_config(document: &Node) -> Invocation {
    let mut settings = Invocation::new(Program::Etcd, &[], &Environment::new());
    for Entry { key, value, .. } in document.entries() {
        let section = SECTIONS.iter().find(|(section, _)| key == section);
        if let Some((_, prefix)) = section {
            for entry in value.entries() {
                settings.set(&flag(prefix, &entry.key), joined(&entry.value));
            }
        } else if SECTION_ONLY.contains(&key.strip_prefix("peer-").unwrap_or(key)) {
            settings.faults.push(SettingFault::Misplaced(key.clone()));
        } else {
            settings.set(key, joined(value));
        }
    }
    settings
}

fn flag(prefix: &str, key: &str) -> String {
    match (prefix, key) {
        ("", "allowed-cn" | "allowed-hostname") => format!("client-cert-{key}"),
        (_, "allowed-cn" | "allowed-hostname") => format!("{prefix}cert-{key}"),
        _ => format!("{prefix}{key}"),
    }
}

fn joined(value: &Node) -> String {
    let list = || -> Vec<&str> { value.items().iter().filter_map(Node::text).collect() };
    value.text().map_or_else(|| list().join(","), str::to_owned)
}

/// Reads a systemd `EnvironmentFile` of `ETCD_NAME=value` lines as a mapping, if `text` is one.
pub(super) fn environment_file(text: &str) -> Option<Node> {
    let assigns = |line: &str| -> bool {
        let line: &str = line.strip_prefix("export ").unwrap_or(line);
        shell::assignment(line).is_some()
    };
    let mut lines = text.lines().map(str::trim);
    let first: &str = lines.find(|line| !line.is_empty() && !line.starts_with('#'))?;
    if !assigns(first) || !text.contains("ETCD_") {
        return None;
    }

    let node = |value: Value| Node { line: 1, value };
    let entries = shell::variables(text).into_iter().map(|(key, text)| Entry {
        key,
        line: 1,
        value: node(Value::Text(text)),
    });
    Some(node(Value::Map(entries.collect())))
}
