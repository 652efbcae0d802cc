//! The general rule for clients: a group of settings that names etcd's endpoint is one.
//!
//! A name is split into words. Some say what the setting is, such as `ca` or `endpoints`, and the
//! rest say whose it is, such as `datastore` or the section. A file goes with an endpoint if it is
//! the same party's, or if its name says etcd.

use super::clients::{GENERAL, Program};
use super::invocation::Invocation;
use super::value::{Environment, Origin, Setting, Word, file_name};
use crate::scan::documents::{has_client_port, mentions_etcd};
use crate::text::yaml::Node;

/// Words that are no part of whose a setting is.
const PLAIN_WORDS: &str = "addr address addresses addrs authority ca cacert cacerts cafile cert certfile certificate \
    certs client config crt endpoint endpoints file host hosts insecure key keyfile machines name nodes path private \
    protocol root scheme server servername servers skip sni ssl target targets tls trusted uri url urls verify";

/// Words in the names of addresses that are not dialled, and of a member's own settings.
const SERVING_WORDS: [&str; 9] = [
    "advertise",
    "annotations",
    "bind",
    "initial",
    "listen",
    "metadata",
    "peer",
    "peers",
    "status",
];

/// Past this many settings in one group, the rest are left out. Each endpoint is compared with all.
const SETTINGS: usize = 4096;

struct Named {
    setting: Setting,
    words: Vec<String>,
}

impl Named {
    fn has(&self, wanted: &[&str]) -> bool {
        self.words.iter().any(|word| wanted.contains(&&**word))
    }

    /// The words that say whose it is.
    fn owner(&self) -> Vec<&str> {
        let words = self.words.iter().map(String::as_str);
        words
            .filter(|word| !PLAIN_WORDS.split(' ').any(|plain| plain == *word))
            .collect()
    }

    fn is_endpoint(&self) -> bool {
        let is_address = |item: &str| {
            let port = item
                .trim_end_matches('/')
                .rsplit(':')
                .next()
                .unwrap_or(item);
            item.contains(':')
                && port.parse::<u16>().is_ok()
                && !item.contains(['=', ' '])
                && !item.contains("0.0.0.0")
        };
        let names = [
            "addr",
            "address",
            "addresses",
            "addrs",
            "endpoint",
            "endpoints",
            "host",
            "hosts",
            "machines",
            "servers",
            "url",
            "urls",
        ];
        let is_etcds =
            has_client_port(self.setting.text()) || (self.has(&["etcd"]) && self.has(&names));
        is_etcds && !self.has(&SERVING_WORDS) && self.setting.items().next().is_some_and(is_address)
    }

    /// The name that etcdctl has for what it is.
    fn purpose(&self) -> Option<&'static str> {
        let text = self.setting.text();
        let is_path = (text.contains('/') || text.contains('$') || text.contains('.'))
            && !text.contains("://")
            && !text.contains(['\n', ' ', ','])
            && !text.starts_with("LS0t");
        let last = Vec::from_iter(self.words.iter().rev().take(3).map(String::as_str));
        let ends_in = |wanted: &[&str]| {
            last.iter()
                .take_while(|word| PLAIN_WORDS.split(' ').any(|plain| plain == **word))
                .any(|word| wanted.contains(word))
        };
        Some(if ends_in(&["insecure", "skip"]) {
            "insecure-skip-tls-verify"
        } else if ends_in(&["scheme", "protocol"]) && ["http", "https"].contains(&text) {
            "scheme"
        } else if ends_in(&["servername", "sni"]) || last.starts_with(&["name", "server"]) {
            "server-name"
        } else if !is_path || self.has(&SERVING_WORDS) {
            return None;
        } else if ends_in(&["key", "keyfile"]) {
            "key"
        } else if ends_in(&["authority", "ca", "cacert", "cacerts", "cafile", "trusted"]) {
            "cacert"
        } else if ends_in(&["cert", "certfile", "certificate", "crt"]) {
            "cert"
        } else {
            return None;
        })
    }
}

/// Splits at punctuation, and where the case changes, as in `etcdCACertFile`.
fn words(name: &str) -> Vec<String> {
    let letters = Vec::from_iter(name.chars());
    let mut spaced = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        let follows_small = at > 0 && letters[at - 1].is_lowercase();
        if letter.is_uppercase()
            && (follows_small || letters.get(at + 1).is_some_and(|next| next.is_lowercase()))
        {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() {
            letter.to_ascii_lowercase()
        } else {
            ' '
        });
    }
    let unversioned = |word: &str| {
        if word.starts_with("etcd") {
            "etcd".to_owned()
        } else {
            word.to_owned()
        }
    };
    spaced.split_whitespace().map(unversioned).collect()
}

/// The clients in one group of settings. `title` is what reports call their program.
fn find(title: &str, settings: Vec<(String, Word)>) -> Vec<Invocation> {
    if !settings
        .iter()
        .any(|(name, value)| mentions_etcd(name) || has_client_port(&value.text))
    {
        return Vec::new();
    }
    let named = settings.iter().take(SETTINGS).map(|(name, value)| Named {
        setting: Setting::new(name, value),
        words: words(name),
    });
    let named = Vec::from_iter(named);
    let purposes = Vec::from_iter(
        named
            .iter()
            .filter_map(|each| Some((each.purpose()?, each, each.owner()))),
    );
    let client = |endpoint: &Named| {
        let mut run = Invocation::new(Program::Client, &endpoint.setting.origin, None);
        (run.client, run.title) = (Some(&GENERAL), Some(title.to_owned()));
        let owner = endpoint.owner();
        let mut own = Vec::from_iter(purposes.iter().filter(|(_, _, other)| {
            *other == owner
                || (!other.is_empty() && owner.starts_with(other))
                || other.last() == Some(&"etcd")
        }));
        // The nearest comes last, and so stays.
        own.sort_by_key(|(_, _, other)| {
            other.iter().zip(&owner).take_while(|(a, b)| a == b).count()
        });
        run.settings.extend(
            own.iter()
                .map(|(purpose, each, _)| ((*purpose).to_owned(), each.setting.clone())),
        );
        run.settings
            .insert("endpoints".to_owned(), endpoint.setting.clone());
        run
    };
    named
        .iter()
        .filter(|each| each.is_endpoint())
        .take(crate::text::limits::MEMBERS)
        .map(client)
        .collect()
}

/// A URL that stands alone counts too, as curl's does.
pub(super) fn in_arguments(program: &str, arguments: &[Word]) -> Vec<Invocation> {
    let (mut settings, mut arguments) = (Vec::new(), arguments.iter().peekable());
    while let Some(word) = arguments.next() {
        let (name, value) = match word.text.split_once('=') {
            _ if word.text.starts_with("http") => (
                "the URL",
                Vec::from_iter(word.text.split('/').take(3)).join("/"),
            ),
            _ if !word.text.starts_with('-') => continue,
            Some((name, value)) => (name, value.to_owned()),
            None if program == "curl"
                && !word.text.starts_with("--")
                && word.text.contains('k') =>
            {
                ("--insecure", "true".to_owned())
            }
            None => {
                let is_switch = !word.text.starts_with("--") && program == "curl"
                    || word.text.contains("insecure");
                let value = arguments.next_if(|next| !next.text.starts_with('-') && !is_switch);
                (
                    &*word.text,
                    value.map_or("true".to_owned(), |value| value.text.clone()),
                )
            }
        };
        settings.push((
            name.trim_start_matches("the ").to_owned(),
            word.origin.word(value),
        ));
    }
    find(program, settings)
}

pub(super) fn in_variables(title: &str, environment: &Environment) -> Vec<Invocation> {
    let variables = environment
        .iter()
        .filter(|(name, _)| !name.starts_with("ETCDCTL_"));
    find(
        title,
        variables
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
    )
}

pub(super) fn in_document(file: &str, document: &Node) -> Vec<Invocation> {
    find(&title_of(file), flatten(file, document))
}

/// Whether a document that names no endpoint gives something a certificate or a CA.
pub(super) fn has_files(document: &Node) -> bool {
    let mut named = flatten("", document)
        .into_iter()
        .map(|(name, value)| Named {
            setting: Setting::new(&name, &value),
            words: words(&name),
        });
    named.any(|each| {
        matches!(each.purpose(), Some("cert" | "cacert"))
            || each.has(&["tls"]) && each.has(&["secret"]) && each.has(&["ca", "cert"])
    })
}

/// Each value under its keys, with dots between them. A list of plain values is one, with commas.
fn flatten(file: &str, document: &Node) -> Vec<(String, Word)> {
    let (origin, mut settings) = (Origin::start_of(file), Vec::new());
    let mut pending = vec![(String::new(), document)];
    while let Some((path, node)) = pending.pop() {
        let texts = Vec::from_iter(node.items().iter().chain([node]).filter_map(Node::text));
        let under = |key: &dyn std::fmt::Display| {
            format!("{path}{}{key}", if path.is_empty() { "" } else { "." })
        };
        pending.extend(
            node.entries()
                .iter()
                .rev()
                .map(|entry| (under(&entry.key), &entry.value)),
        );
        if texts.is_empty() {
            pending.extend(
                node.items()
                    .iter()
                    .enumerate()
                    .rev()
                    .map(|(index, item)| (under(&index), item)),
            );
        } else {
            settings.push((path, origin.at(node.line).word(texts.join(","))));
        }
    }
    settings
}

/// TOML, INI, HCL and their kin, as far as it takes to find names and their values. A parser for
/// each would refuse the dialects, and give no lines.
pub(super) fn in_keys(file: &str, text: &str) -> Vec<Invocation> {
    let (origin, mut settings) = (Origin::start_of(file), Vec::new());
    let (mut section, mut blocks) = ("", Vec::new());
    let mut lines = text.lines().map(str::trim).zip(1..);
    while let Some((line, number)) = lines.next() {
        if line.starts_with(['#', ';', '/']) {
            continue;
        } else if line.starts_with('[') {
            section = line.trim_matches(['[', ']']);
        } else if let Some(head) = line.strip_suffix('{') {
            blocks.push(head.replace(['"', '='], "").trim().replace(' ', "."));
        } else if line.starts_with('}') {
            blocks.pop();
        } else if let Some((key, value)) = line.split_once(['=', ' ', '\t']) {
            let mut value = value
                .split(" #")
                .next()
                .unwrap_or(value)
                .trim_start_matches(['=', ' ', '\t'])
                .to_owned();
            if value.starts_with('[') && !value.contains(']') {
                value.extend(
                    lines
                        .by_ref()
                        .map(|(line, _)| line)
                        .take_while(|line| !line.starts_with(']')),
                );
            }
            let value = value
                .trim()
                .trim_start_matches('[')
                .trim_end_matches([']', ';'])
                .replace(['"', '\''], "");
            let path = [section]
                .into_iter()
                .chain(blocks.iter().take(8).map(String::as_str))
                .chain([key.trim_end_matches(':')]);
            settings.push((
                Vec::from_iter(path.filter(|part| !part.is_empty())).join("."),
                origin.at(number).word(value),
            ));
        }
    }
    find(&title_of(file), settings)
}

/// What to call the program that a file of settings is for.
pub(super) fn title_of(file: &str) -> String {
    format!("the client in {}", file_name(file))
}
