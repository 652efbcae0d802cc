//! Files that may say how etcd or one of its clients is started.

use std::borrow::Cow;

use super::entry::{File, extension};
use crate::text;
use crate::text::yaml::Node;

/// The commands that mark a file with no `#!` line as a script.
const COMMANDS: [&str; 7] = [
    "docker", "podman", "nerdctl", "sudo", "exec", "etcd", "etcdctl",
];

/// A manifest, unit, script or configuration file, whose meaning is yet to be worked out.
#[derive(Debug)]
pub(crate) struct Document {
    /// Its bytes are empty if it is a large manifest.
    pub(crate) file: File,
    pub(crate) body: Body,
    /// Whether it has the words of etcd's TLS settings, so that it matters if it is not understood.
    pub(crate) mentions_tls: bool,
    /// Whether it also holds Secrets or certificates, which are judged whatever else it says.
    pub(crate) has_data: bool,
}

#[derive(Debug)]
pub(crate) enum Body {
    /// YAML or JSON, without its Secrets and ConfigMaps.
    Objects(Vec<Object>),
    /// A systemd unit, or a drop-in for one.
    Unit,
    /// Lines of `NAME=value`.
    Variables,
    Script,
}

/// One YAML document, or one item of a list of them.
#[derive(Debug)]
pub(crate) struct Object {
    /// Its `kind` in lower case. Empty if it has none.
    pub(crate) kind: String,
    pub(crate) node: Node,
}

impl Document {
    pub(crate) fn text(&self) -> Cow<'_, str> {
        text::decode(&self.file.bytes).unwrap_or_default()
    }

    pub(crate) fn objects(&self) -> &[Object] {
        match &self.body {
            Body::Objects(objects) => objects,
            _ => &[],
        }
    }
}

impl Body {
    /// What a text is, if it is one of the forms that are not YAML.
    pub(super) fn of_text(file_name: &str, text: &str) -> Option<Self> {
        let lines = || {
            let lines = text.split(['\n', '\r']).map(str::trim);
            lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        };
        let runs_command = |line: &str| {
            let program = line
                .split_once(' ')
                .map(|(path, _)| path.rsplit('/').next());
            program
                .flatten()
                .is_some_and(|name| COMMANDS.contains(&name))
        };
        let first = lines().next()?;
        let assigns = first.split_once('=').is_some_and(|(name, _)| {
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        });

        if text.starts_with("#!") || extension(file_name) == "sh" || runs_command(first) {
            Some(Self::Script)
        } else if first.starts_with('[') && lines().any(|line| line == "[Service]") {
            Some(Self::Unit)
        } else if assigns && lines().any(runs_command) {
            Some(Self::Script)
        } else {
            assigns.then_some(Self::Variables)
        }
    }
}

impl Object {
    /// The Pod, or the template of the pods, if it is an object that makes any.
    pub(crate) fn pod(&self) -> Option<&Node> {
        let path: &[&str] = match &*self.kind {
            "pod" => &[],
            "statefulset" | "deployment" | "daemonset" | "replicaset" | "job" => {
                &["spec", "template"]
            }
            "cronjob" => &["spec", "jobTemplate", "spec", "template"],
            _ => return None,
        };
        crate::kube::fields::field(&self.node, path)
    }
}

pub(crate) fn mentions_etcd(text: &str) -> bool {
    ["etcd", "ETCD", "Etcd"]
        .iter()
        .any(|word| text.contains(word))
}

/// Whether a text seems to give etcd, or a client of it, a certificate.
pub(super) fn mentions_etcd_tls(text: &str) -> bool {
    let words = [
        "cert-file",
        "cert_file",
        "CERT_FILE",
        "certFile",
        "certfile",
        "cacert",
        "CACERT",
    ];
    let mut lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    // etcd's own configuration file need not have its name anywhere.
    let is_about_etcd = mentions_etcd(text) || text.contains("-transport-security");
    is_about_etcd && lines.any(|line| words.iter().any(|word| line.contains(word)))
}
