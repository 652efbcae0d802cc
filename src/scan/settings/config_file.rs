//! etcd's `--config-file`, with exactly the keys that etcd takes.
//!
//! etcd reads it through Go's JSON decoder, so keys match in any letter case, an unknown key is
//! ignored without a word, and a value of the wrong type is fatal.

use super::clients::Program;
use super::faults::FaultKind;
use super::flags::{self, BadValue, Reason, is_about_network, tls_flags};
use super::invocation::{Invocation, Style, config_key, is_about_tls};
use super::releases::ValueKind;
use super::value::{Origin, Setting, Side};
use crate::text::yaml::{Entry, Node, Spelling, Value};
use crate::text::{hide_secrets, nearest};
use crate::value::EtcdVersion;

/// The top-level keys that are no flags.
const OWN_KEYS: [&str; 5] = [
    "client-transport-security",
    "discovery-config",
    "grpc-additional-server-options",
    "peer-transport-security",
    "socket-options",
];

/// The keys of the two `transport-security` sections, each with the release that brought it.
const SECTION_KEYS: [(&str, (u16, u16)); 10] = [
    ("cert-file", (0, 0)),
    ("key-file", (0, 0)),
    ("trusted-ca-file", (0, 0)),
    ("client-cert-auth", (0, 0)),
    ("auto-tls", (0, 0)),
    ("client-cert-file", (5, 0)),
    ("client-key-file", (5, 0)),
    ("allowed-cn", (5, 14)),
    ("allowed-hostname", (5, 14)),
    ("skip-client-san-verification", (6, 0)),
];

const ONE_VALUE: &str = "one value, with commas between any items";

/// Replaces every setting of `run` with those of a configuration file, as etcd does.
pub(crate) fn apply(run: &mut Invocation, file: &str, document: Option<&Node>) {
    let earlier = run.files().cloned().collect::<Vec<_>>();
    run.settings.clear();
    run.style = Style::ConfigFile;
    let mut reader = ConfigReader {
        run,
        file: Origin::start_of(file),
    };
    for entry in document.into_iter().flat_map(Node::entries) {
        reader.top_level(entry);
    }

    run.apply_auto_tls();
    if let Some(setting) = earlier.first()
        && !run.has_tls_setting()
    {
        let kind = FaultKind::Overridden {
            setting: setting.name.clone(),
            by: file.to_owned(),
        };
        run.add_fault(kind, &setting.origin);
    }
}

struct ConfigReader<'a> {
    run: &'a mut Invocation,
    file: Origin,
}

impl ConfigReader<'_> {
    fn top_level(&mut self, entry: &Entry) {
        let key = entry.key.to_ascii_lowercase();
        if let Some(side) = key
            .strip_suffix("-transport-security")
            .and_then(Side::named)
        {
            if !matches!(entry.value.value, Value::Map(_) | Value::Null) {
                self.wrong_type(&entry.key, entry, "a mapping");
            } else if entry.value.is_null() && entry.key == "peer-transport-security" {
                let kind = FaultKind::WrongType {
                    key,
                    expected: "a mapping, or remove it",
                };
                self.run
                    .add_fault_since(EtcdVersion::first_of(6), kind, &self.file.at(entry.line));
            }
            for inner in entry.value.entries() {
                self.in_section(side, &entry.key, inner);
            }
        } else if let Some(side) = key.strip_suffix("tlsinfo").and_then(Side::named) {
            for inner in entry.value.entries() {
                self.in_go_struct(side, &entry.key, inner);
            }
        } else if key == "socket-options" {
            for inner in entry.value.entries() {
                let flag = format!("socket-{}", inner.key.to_ascii_lowercase());
                self.set(&flag, format!("{}.{}", entry.key, inner.key), inner, false);
            }
        } else if key == "discovery-config" {
            let mut inner = entry.value.entries().iter();
            if let Some(list) = inner.find(|each| each.key.eq_ignore_ascii_case("endpoints")) {
                self.set(
                    "discovery-endpoints",
                    format!("{}.{}", entry.key, list.key),
                    list,
                    true,
                );
            }
        } else if self.has_key(&key) {
            let is_list = ["cipher-suites", "log-outputs"].contains(&&*key);
            self.set(&key, entry.key.clone(), entry, is_list);
        } else if !key.starts_with("experimental-")
            && (!is_key(&key) || is_about_tls(&key) || is_about_network(&key))
        {
            // Other keys of other releases are left over from etcd's sample file, and do no harm.
            let mut keys = Program::Etcd.flags_in(self.run.release());
            keys.retain(|flag| is_key(flag));
            let is_near = |known: &&str| strsim::osa_distance(known, &key) <= 2;
            let misspelt = nearest(&key, keys.into_iter().chain(OWN_KEYS)).filter(is_near);
            let meant = misspelt
                .map(str::to_owned)
                .or_else(|| self.key_for_flag(&key));
            self.ignore(entry.key.clone(), entry, meant);
        }
    }

    fn in_section(&mut self, side: Side, section: &str, entry: &Entry) {
        let (key, name) = (
            entry.key.to_ascii_lowercase(),
            format!("{section}.{}", entry.key),
        );
        let release = self.run.release();
        let is_known = |(known, (minor, patch)): &(&str, (u16, u16))| {
            *known == key && !release.is_before(*minor, *patch)
        };
        if !SECTION_KEYS.iter().any(is_known) {
            let bare = key.strip_prefix("peer-").unwrap_or(&key);
            let flag = match bare.strip_prefix("client-").unwrap_or(bare) {
                "crl-file" => format!("{side}-crl-file"),
                _ => side.flag(bare),
            };
            let meant = self.has_key(&key).then(|| key.clone());
            let meant = meant.or_else(|| self.key_for_flag(&flag));
            return self.ignore(name, entry, meant);
        }

        if key.starts_with("allowed-") {
            let is_list = !release.is_before(5, 15);
            self.set(&format!("{side}-cert-{key}"), name, entry, is_list);
        } else {
            self.set(&side.flag(&key), name, entry, false);
        }
    }

    /// The fields of Go's `TLSInfo` can be set by name. etcd then overwrites most of them from the
    /// sections, whether or not those are there.
    fn in_go_struct(&mut self, side: Side, section: &str, entry: &Entry) {
        let name = format!("{section}.{}", entry.key);
        let flag = match &*entry.key.to_ascii_lowercase() {
            "crlfile" => "crl-file",
            "allowedcn" => "cert-allowed-cn",
            "allowedhostname" => "cert-allowed-hostname",
            "skipclientsanverify" if self.run.release().is_before(6, 0) => {
                "skip-client-san-verification"
            }
            _ => return self.ignore(name, entry, None),
        };
        self.set(&format!("{side}-{flag}"), name, entry, false);
    }

    /// If the release is not known, it may be any.
    fn has_key(&self, key: &str) -> bool {
        let lacks = |release| {
            Program::Etcd
                .flag(key)
                .is_some_and(|flag| !flag.is_in(release))
        };
        is_key(key) && !self.run.version.is_some_and(lacks)
    }

    /// The key for the TLS flag that `flag` is most like.
    fn key_for_flag(&self, flag: &str) -> Option<String> {
        let flag = flag
            .replace('_', "-")
            .replace("trusted-", "")
            .replace("ca-file", "trusted-ca-file");
        let known = nearest(&flag, tls_flags(self.run.release()))?;
        (is_about_tls(&flag) && strsim::osa_distance(known, &flag) <= 2).then(|| config_key(known))
    }

    fn set(&mut self, flag: &str, name: String, entry: &Entry, is_list: bool) {
        let (kind, mut listed) = (Program::Etcd.flag(flag).map(|known| known.kind), None);
        let value = match &entry.value.value {
            Value::Null => return,
            Value::Map(_) => {
                if is_about_tls(flag) || flag.ends_with("-urls") || flag.starts_with("initial-") {
                    self.wrong_type(&name, entry, ONE_VALUE);
                }
                return;
            }
            Value::List(items) => {
                if !is_list {
                    self.wrong_type(&name, entry, ONE_VALUE);
                }
                let items = items
                    .iter()
                    .filter_map(Node::text)
                    .map(|item| hide_secrets(item).into_owned());
                listed.insert(Vec::from_iter(items)).join(",")
            }
            Value::Text(text) => {
                let is_quoted = entry.value.spelling == Spelling::Quoted;
                if is_list {
                    self.wrong_type(&name, entry, "a list");
                } else if kind == Some(ValueKind::Switch) && (is_quoted || !is_boolean(text)) {
                    self.wrong_type(&name, entry, "true or false, without quotes");
                } else if kind == Some(ValueKind::Number) && (is_quoted || !is_number(text)) {
                    self.wrong_type(&name, entry, "a whole number, without quotes");
                } else if kind == Some(ValueKind::Text)
                    && entry.value.spelling == Spelling::Plain
                    && (is_boolean(text) || is_number(text))
                {
                    self.wrong_type(&name, entry, "text in quotes");
                }
                text.clone()
            }
        };

        let origin = self.file.at(entry.line);
        let setting = Setting {
            listed,
            ..Setting::new(&name, &origin.word(value))
        };
        let value = setting.exact();
        let joined = setting
            .listed
            .iter()
            .flatten()
            .find(|item| flag == "cipher-suites" && item.contains(','));
        let joined = joined.map(|item| BadValue {
            text: item.clone(),
            reason: Reason::CipherSuite,
        });
        let is_padded = flag.ends_with("-file") && value != value.trim();
        if is_padded {
            self.run.add_fault(FaultKind::Padded(name.clone()), &origin);
        } else if !value.is_empty()
            && flag != "discovery-fallback"
            && let Some(value) = joined.or_else(|| flags::check(flag, value, self.run.release()))
        {
            let setting = name.clone();
            self.run
                .add_fault(FaultKind::BadValue { setting, value }, &origin);
        }
        self.run.settings.insert(flag.to_owned(), setting);
    }

    fn ignore(&mut self, key: String, entry: &Entry, meant: Option<String>) {
        // A key with no value says nothing, as in etcd's sample file.
        if !entry.value.is_null() {
            let meant = meant.filter(|meant| !meant.eq_ignore_ascii_case(&key));
            let origin = self.file.at(entry.line);
            self.run
                .add_fault(FaultKind::IgnoredKey { key, meant }, &origin);
        }
    }

    fn wrong_type(&mut self, key: &str, entry: &Entry, expected: &'static str) {
        let (key, origin) = (key.to_owned(), self.file.at(entry.line));
        self.run
            .add_fault(FaultKind::WrongType { key, expected }, &origin);
    }
}

/// Whether any release has this top-level key. Most flags are one, but for those that a section has.
fn is_key(key: &str) -> bool {
    let in_section =
        is_about_tls(key) && !key.starts_with("tls-") && key != "self-signed-cert-validity";
    let is_elsewhere = in_section
        || key.starts_with("socket-")
        || ["config-file", "discovery-endpoints"].contains(&key);
    OWN_KEYS.contains(&key)
        || (Program::Etcd.flag(key).is_some() && !is_elsewhere && !key.contains("peer-skip-"))
}

/// etcd's parser follows YAML 1.1.
fn is_boolean(text: &str) -> bool {
    let words =
        "y Y yes Yes YES true True TRUE on On ON n N no No NO false False FALSE off Off OFF";
    words.split(' ').any(|word| word == text)
}

fn is_number(text: &str) -> bool {
    text.starts_with("0x")
        || text
            .replace('_', "")
            .parse::<f64>()
            .is_ok_and(|number| number.fract() == 0.0)
}
