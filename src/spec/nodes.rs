//! The machines that members run on: how each is reached, which outputs belong on it, and what
//! restarts there.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Content, LeafRef, Member, Shape, Spec, Wanted, WantedOutput};
use crate::text::yaml::is_default;
use crate::value::{Name, Url, ValueError, serde_as_text};

/// Where the files in `members/<member>` go, unless the member has a `folder`.
const MEMBER_FOLDER: &str = "/etc/etcd/pki";

/// One machine, and the outputs that belong on it.
pub(crate) struct Node<'a> {
    pub(crate) name: &'a str,
    /// `None` for a machine that has only clients.
    pub(crate) member: Option<&'a Member>,
    /// The folder that the files' paths start from, with no `/` at its end.
    pub(crate) folder: &'a str,
    pub(crate) files: Vec<(&'a str, &'a WantedOutput)>,
}

impl Node<'_> {
    /// What ssh is told to connect to.
    pub(crate) fn ssh(&self) -> Option<String> {
        self.member.map(Member::ssh_target)
    }

    pub(crate) fn leaves(&self) -> impl Iterator<Item = LeafRef> {
        self.files.iter().filter_map(|(_, output)| output.leaf())
    }
}

impl Member {
    pub(crate) fn ssh_target(&self) -> String {
        let host = self.hosts.iter().find(|host| !host.is_wildcard());
        match (&self.ssh, host) {
            (Some(stated), _) => stated.to_string(),
            (None, Some(host)) => host.to_string(),
            (None, None) => self.name.to_string(),
        }
    }
}

impl WantedOutput {
    /// The leaf whose certificate it holds, if it is a file.
    pub(crate) fn leaf(&self) -> Option<LeafRef> {
        match &self.shape {
            Shape::File(payload) => match payload.parts.first()? {
                Content::Chain(leaf) => Some(*leaf),
                _ => None,
            },
            Shape::Secret { .. } | Shape::Patch { .. } => None,
        }
    }
}

impl Spec {
    /// The nodes that have files, by name. A member has those below `nodes/<member>`. If the spec
    /// gives it no others and it is no pod, it has those in `members/<member>`.
    pub(crate) fn nodes<'a>(&'a self, wanted: &'a Wanted) -> Vec<Node<'a>> {
        let members = self.common.members.iter();
        let members = BTreeMap::from_iter(members.map(|member| (member.name.as_str(), member)));
        let stated = wanted.stated_holders().into_iter().filter_map(|holder| {
            holder.certificate?.output.stated.as_ref()?;
            Some(holder.port?.node.as_str())
        });
        let on_nodes = wanted.outputs.iter().filter_map(WantedOutput::on_node);
        let mut with_other_files: HashSet<_> =
            stated.chain(on_nodes.map(|(name, _)| name)).collect();
        let pods = members.values().filter(|member| self.runs_as_pod(member));
        with_other_files.extend(pods.map(|member| member.name.as_str()));

        let mut nodes = BTreeMap::new();
        for output in &wanted.outputs {
            let in_member_folder = || {
                let (name, path) = output.path.strip_prefix("members/")?.split_once('/')?;
                let is_its_only = members.contains_key(name) && !with_other_files.contains(name);
                is_its_only.then_some((name, path, MEMBER_FOLDER))
            };
            let on_node = output.on_node().map(|(name, path)| (name, path, ""));
            let Some((name, path, usual_folder)) = on_node.or_else(in_member_folder) else {
                continue;
            };
            let member = members.get(name).copied();
            let folder = member.and_then(|member| member.folder.as_ref());
            let node = nodes.entry(name).or_insert_with(|| Node {
                name,
                member,
                folder: folder.map_or(usual_folder, |folder| folder.0.trim_end_matches('/')),
                files: Vec::new(),
            });
            node.files.push((path, output));
        }
        nodes.into_values().collect()
    }

    /// The member's own service, and then those of the clients on its node. There is none if
    /// neither the spec nor its layout says how the member is restarted.
    pub(crate) fn services_of(&self, member: &Member) -> Vec<Service> {
        if member.restart.is_empty() {
            self.section.rules().services_of(member)
        } else {
            member.restart.clone()
        }
    }

    pub(crate) fn runs_as_pod(&self, member: &Member) -> bool {
        let own = self.services_of(member).into_iter().next();
        own.is_some_and(|own| matches!(own.process, Process::Pod(_)))
    }
}

/// Something that is restarted so that it loads new CAs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Service {
    /// What runs it.
    #[serde(rename = "$rest")]
    pub process: Process,
    /// The namespace of a pod, if not the spec's, or of a static pod, if not `kube-system`.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<Name>,
    /// For a client that is an API server, the address at which it says that it is ready again.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Option<Url>,
}

impl From<Process> for Service {
    fn from(process: Process) -> Self {
        Self {
            process,
            namespace: None,
            ready: None,
        }
    }
}

/// What runs a [`Service`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(try_from = "ProcessFields", into = "ProcessFields")]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(with = "ProcessFields")
)]
#[non_exhaustive]
pub enum Process {
    /// A systemd unit.
    #[strum(to_string = "the unit {0}")]
    Unit(UnitName),
    /// A static pod, by the name of its container.
    #[strum(to_string = "the static pod {0}")]
    StaticPod(Name),
    /// A pod that is made again when it is deleted, as those of a StatefulSet are.
    #[strum(to_string = "the pod {0}")]
    Pod(Name),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
struct ProcessFields {
    /// The name of a systemd unit.
    #[serde(skip_serializing_if = "is_default")]
    unit: Option<UnitName>,
    /// The name of a static pod's container.
    #[serde(skip_serializing_if = "is_default")]
    static_pod: Option<Name>,
    /// The name of a StatefulSet's pod.
    #[serde(skip_serializing_if = "is_default")]
    pod: Option<Name>,
}

impl TryFrom<ProcessFields> for Process {
    type Error = &'static str;

    fn try_from(fields: ProcessFields) -> Result<Self, Self::Error> {
        match (fields.unit, fields.static_pod, fields.pod) {
            (Some(unit), None, None) => Ok(Self::Unit(unit)),
            (None, Some(pod), None) => Ok(Self::StaticPod(pod)),
            (None, None, Some(pod)) => Ok(Self::Pod(pod)),
            _ => Err("expected exactly one of `unit`, `staticPod` and `pod`"),
        }
    }
}

impl From<Process> for ProcessFields {
    fn from(process: Process) -> Self {
        let mut fields = Self::default();
        match process {
            Process::Unit(unit) => fields.unit = Some(unit),
            Process::StaticPod(pod) => fields.static_pod = Some(pod),
            Process::Pod(pod) => fields.pod = Some(pod),
        }
        fields
    }
}

/// Defines a type for text that passes a check.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $is_valid:expr, $advice:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = ValueError;

            fn from_str(text: &str) -> Result<Self, ValueError> {
                if $is_valid(text.trim()) {
                    Ok(Self(text.trim().to_owned()))
                } else {
                    Err(ValueError::new($kind, text, $advice))
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        serde_as_text!($name);
    };
}

checked_text!(
    /// What ssh connects to: `HOST`, `USER@HOST` or `ssh://USER@HOST:PORT`.
    SshTarget,
    "ssh target",
    is_ssh_target,
    "write HOST, USER@HOST or ssh://USER@HOST:PORT, and put options in your ssh configuration"
);

checked_text!(
    /// The name of a systemd unit, such as `etcd` or `etcd@main.service`.
    UnitName,
    "unit",
    |text| is_word(text, r"-_.@:\"),
    "write the name of a systemd unit, and no command"
);

checked_text!(
    /// A folder on a node.
    NodeFolder,
    "folder",
    |text: &str| text.starts_with('/') && !text.contains(char::is_control) && text.split('/').all(|part| part != ".."),
    "write its whole path on the node, from `/`"
);

/// Whether it has only letters, digits and `others`, and cannot be taken for an option.
fn is_word(text: &str, others: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn is_ssh_target(text: &str) -> bool {
    let url = text.strip_prefix("ssh://");
    // Outside a URL, ssh would take a port for a part of the host's name.
    (url.is_some() || text.matches(':').count() != 1)
        && url
            .unwrap_or(text)
            .split('@')
            .all(|part| is_word(part, "-_.:[]+"))
}
