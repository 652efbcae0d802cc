//! A container's variables, and `$(NAME)`, as the kubelet works them out.

use std::net::IpAddr;

use super::limits::ExpansionBudget;
use super::setting::{Environment, Origin, Word, unknown};
use super::site::Site;
use crate::input::{Group, extension};
use crate::kube::DataObject;
use crate::kube::fields::{field, items, word};
use crate::text::yaml::Node;
use crate::text::{HIDDEN, HIDDEN_KEY, ends_in, hide_secrets};

pub(super) struct PodVariables<'a> {
    site: &'a Site<'a>,
    file: &'a Origin,
    /// The Pod, or the template of the pods.
    pod: &'a Node,
    /// `None` if it is made up at run time.
    name: Option<&'a str>,
    namespace: Option<&'a str>,
    /// Whether an `envFrom` names an object that is not among the inputs, and may set anything.
    has_unknown_source: bool,
    budget: ExpansionBudget<'a>,
}

impl<'a> PodVariables<'a> {
    pub(super) fn new(
        site: &'a Site<'a>,
        file: &'a Origin,
        pod: &'a Node,
        name: Option<&'a str>,
        namespace: Option<&'a str>,
    ) -> Self {
        Self {
            site,
            file,
            pod,
            name,
            namespace,
            has_unknown_source: false,
            budget: ExpansionBudget::new(&site.overruns),
        }
    }

    pub(super) fn environment(&mut self, container: &Node) -> Environment {
        let mut environment = Environment::new();
        for source in items(container, &["envFrom"]) {
            let prefix = word(source, &["prefix"]).unwrap_or_default();
            let object = self.object(source, "secretRef", "configMapRef");
            self.has_unknown_source |= object.is_none();
            let Some((object, _)) = object else { continue };
            for (key, bytes) in &object.values {
                let name = format!("{prefix}{key}");
                let value = value_of(&name, object, key, bytes);
                environment.insert(name, value);
            }
        }

        for variable in items(container, &["env"]) {
            let Some(name) = word(variable, &["name"]) else {
                continue;
            };
            let origin = self.file.at(variable.line);
            let value = match field(variable, &["valueFrom"]) {
                Some(source) => self.value_from(name, source, &origin),
                None => {
                    let text = word(variable, &["value"]).unwrap_or_default();
                    Some(origin.word(self.expand(text, &environment)))
                }
            };
            let value = value.unwrap_or_else(|| origin.word(unknown(name)));
            environment.insert(name.to_owned(), value);
        }
        environment
    }

    /// The command of an exec probe, and the variables that it loses.
    ///
    /// Here the kubelet knows only each `value` as it is written, so one from `valueFrom` is empty.
    pub(super) fn probe_command(
        &mut self,
        container: &Node,
        words: &[Node],
    ) -> (Vec<Word>, Vec<String>) {
        let (mut literal, mut emptied) = (Environment::new(), Vec::new());
        for variable in items(container, &["env"]) {
            let name = word(variable, &["name"]).unwrap_or_default();
            let value = word(variable, &["value"]).unwrap_or_default();
            literal.insert(name.to_owned(), self.file.word(value));

            // An emptied password is not reported, since it has nothing to do with TLS.
            let reference = format!("$({name})");
            let texts = words.iter().filter_map(Node::text);
            let mut parts = texts.flat_map(str::split_whitespace);
            let is_used = parts.any(|part| {
                part.contains(&reference) && !part.contains("user") && !part.contains("root:")
            });
            if is_used && field(variable, &["valueFrom"]).is_some() {
                emptied.push(name.to_owned());
            }
        }
        let has_unknown_source = std::mem::take(&mut self.has_unknown_source);
        let words = self.words(words, &literal);
        self.has_unknown_source = has_unknown_source;
        (words, emptied)
    }

    pub(super) fn words(&self, nodes: &[Node], environment: &Environment) -> Vec<Word> {
        let words = nodes.iter().filter_map(|node| self.file.word_of(node));
        let expanded = words.map(|word| word.origin.word(self.expand(&word.text, environment)));
        expanded.collect()
    }

    /// Replaces `$(NAME)`. An unknown name stays as it is, and `$$` is one `$`.
    pub(super) fn expand(&self, mut text: &str, environment: &Environment) -> String {
        let mut expanded = String::with_capacity(text.len());
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let reference = after.strip_prefix('(').and_then(|rest| {
                let (name, rest) = rest.split_at(rest.find([')', '$'])?);
                Some((self.value(name, environment)?, rest.strip_prefix(')')?))
            });
            match reference {
                Some((value, rest)) => {
                    expanded.push_str(&value);
                    text = rest;
                }
                None => {
                    expanded.push('$');
                    text = after.strip_prefix('$').unwrap_or(after);
                }
            }
        }
        expanded + text
    }

    fn value(&self, name: &str, environment: &Environment) -> Option<String> {
        // The kubelet adds variables for the Services in the namespace.
        let is_upper_case = !name.contains(|c: char| c.is_lowercase() || c == ' ');
        let may_be_set = is_upper_case && (self.has_unknown_source || name.contains("_SERVICE_"));
        match environment.get(name) {
            Some(value) if self.budget.spend(value) => Some(value.substituted(name).text),
            None if !may_be_set => None,
            _ => Some(unknown(name)),
        }
    }

    fn value_from(&self, name: &str, source: &Node, origin: &Origin) -> Option<Word> {
        if let Some((object, reference)) = self.object(source, "secretKeyRef", "configMapKeyRef") {
            let key = word(reference, &["key"])?;
            return Some(value_of(name, object, key, object.get(key)?));
        }
        let text = match word(source, &["fieldRef", "fieldPath"])? {
            "metadata.name" => self.name,
            "metadata.namespace" => self.namespace,
            // A Pod that was read back from a cluster has such fields as `status.podIP`.
            path => word(self.pod, &path.split('.').collect::<Vec<_>>()),
        };
        Some(origin.word(text?))
    }

    /// The Secret or ConfigMap that one of two keys refers to, with the reference.
    fn object<'n>(
        &self,
        source: &'n Node,
        secret: &str,
        config_map: &str,
    ) -> Option<(&'a DataObject, &'n Node)> {
        if let Some(reference) = field(source, &[secret]) {
            let object = self
                .site
                .secret(self.namespace, word(reference, &["name"])?)?;
            return Some((object, reference));
        }
        let reference = field(source, &[config_map])?;
        let object = self
            .site
            .config_map(self.namespace, word(reference, &["name"])?)?;
        Some((object, reference))
    }
}

/// The variable `name`, from one key of a Secret or a ConfigMap.
///
/// A Secret may hold ordinary settings, which must be judged. Any other value of one is left out.
fn value_of(name: &str, object: &DataObject, key: &str, bytes: &[u8]) -> Word {
    let origin = Origin::start_of(&Group::of_object(object).name_of(key));
    let text = String::from_utf8_lossy(bytes);
    if hide_secrets(&text).contains(HIDDEN_KEY) {
        origin.word(HIDDEN_KEY)
    } else if !object.is_secret || is_ordinary(name, text.trim()) {
        origin.word(text)
    } else if ends_in(
        name,
        &["cacert", "cert", "file", "key", "endpoints", "urls"],
    ) {
        // It is no path and no URL, so the program will fail on it.
        origin.word(HIDDEN)
    } else {
        origin.word(unknown(name))
    }
}

/// Whether a variable holds a name, a switch, flags, a path or addresses.
fn is_ordinary(name: &str, value: &str) -> bool {
    let names = [
        "cn",
        "dir",
        "domain",
        "host",
        "hostname",
        "hosts",
        "name",
        "namespace",
        "protocol",
        "proxy",
        "scheme",
        "srv",
        "state",
        "suites",
        "version",
    ];
    let switches = ["", "t", "f", "true", "false", "yes", "no", "on", "off"];
    let extensions = ["conf", "crl", "crt", "key", "pem", "yaml", "yml"];
    let is_path = extensions.contains(&&*extension(value))
        || (value.starts_with(['/', '.'])
            && value[1..].contains('/')
            && !value.contains(['+', '=']));
    let port = value.rsplit(':').next().unwrap_or(value);
    let is_address =
        value.contains("://") || port.parse::<u16>().is_ok() || value.parse::<IpAddr>().is_ok();
    let is_one_line = !value.contains(['\n', char::REPLACEMENT_CHARACTER]);
    value.starts_with("--")
        || switches.contains(&&*value.to_ascii_lowercase())
        || (is_one_line && (is_path || is_address || ends_in(name, &names)))
}
