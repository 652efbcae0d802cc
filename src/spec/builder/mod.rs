//! What all layouts share: adding keysets, leaves, outputs and ports without collisions.

mod keysets;
mod leaves;
mod outputs;

use std::collections::{HashMap, HashSet};

use super::common::{Fields, LeafOptions, Member};
use super::error::SpecError;
use super::layouts::Profile;
use super::wanted::{LeafRef, Port, PortKind, Wanted};
use crate::text::yaml::Line;
use crate::text::{is_near, list_some, nearest, printable};
use crate::value::{Host, Name, Url};

pub(crate) use leaves::DefaultKeysets;
pub(crate) use outputs::secret_name;

/// Collects what a layout wants, and applies the spec's options to it.
pub(crate) struct LayoutBuilder<'a> {
    /// The spec's `name`.
    pub(crate) name: &'a Name,
    pub(crate) spec: &'a Fields,
    pub(crate) profile: &'static Profile,
    /// The line that the next error is blamed on.
    pub(crate) line: Line,
    pub(crate) wanted: Wanted,
    /// The output paths so far, in lower case.
    pub(crate) paths: HashSet<String>,
    /// The URLs that the spec has given to a port so far.
    pub(crate) urls: HashSet<&'a Url>,
    pub(crate) unused_overrides: HashMap<&'a str, &'a LeafOptions>,
    /// The clients that the layout has added itself.
    pub(crate) own_clients: Vec<&'static str>,
    pub(crate) member_names: HashSet<&'a str>,
    /// The hosts that more than one member lists.
    shared_hosts: HashSet<&'a Host>,
}

impl<'a> LayoutBuilder<'a> {
    pub(crate) fn new(
        name: &'a Name,
        spec: &'a Fields,
        profile: &'static Profile,
    ) -> Result<Self, SpecError> {
        let (clients, leaves) = (spec.clients.iter(), spec.leaves.iter());
        check_distinct("member", spec.members.iter().map(|m| (m.line, &m.name)))?;
        check_distinct("client", clients.map(|c| (c.options.line, &c.name)))?;
        check_distinct("leaf", leaves.map(|l| (l.options.line, &l.name)))?;
        check_distinct("keyset", spec.keysets.iter().map(|k| (k.line, &k.name)))?;
        let namespace = spec.checked_namespace(profile)?;

        Ok(Self {
            name,
            spec,
            profile,
            line: Line::default(),
            wanted: Wanted {
                namespace: namespace.map(str::to_owned),
                has_defaults: spec.outputs.defaults,
                labels: spec.labels.clone().into_iter().collect(),
                ..Wanted::default()
            },
            paths: HashSet::new(),
            urls: HashSet::new(),
            unused_overrides: spec.overrides.iter().map(|(k, v)| (&**k, v)).collect(),
            own_clients: Vec::new(),
            member_names: spec.members.iter().map(|m| m.name.as_str()).collect(),
            shared_hosts: shared_hosts(&spec.members),
        })
    }

    /// Blames the errors that follow on `member`'s line.
    pub(crate) fn blame(&mut self, member: &Member) {
        self.line = member.line;
    }

    pub(crate) fn error(&self, error: impl Into<SpecError>) -> SpecError {
        error.into().at(self.line)
    }

    pub(crate) fn refuse<T>(&self, reason: impl ToString) -> Result<T, SpecError> {
        Err(SpecError::new(reason).at(self.line))
    }

    pub(crate) fn collision<T>(&self, name: &str) -> Result<T, SpecError> {
        self.refuse(format!(
            "this would make a second `{name}`, ignoring case; rename one of the two"
        ))
    }

    /// The error for a `name` that is not among the `known` ones.
    pub(crate) fn unknown<'k>(
        &self,
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item = &'k str>,
    ) -> SpecError {
        let known = Vec::from_iter(known);
        let hint = match nearest(name, &known) {
            Some(nearest) if is_near(name, nearest) => format!("the nearest is `{nearest}`"),
            _ => format!("the spec has {}", list_some(&known)),
        };
        self.error(SpecError::new(format!(
            "there is no {what} `{}`; {hint}",
            printable(name)
        )))
    }

    /// Checks a host name that the layout has put together from the spec's names.
    pub(crate) fn host(&self, name: &str) -> Result<Host, SpecError> {
        name.parse::<Host>().map_err(|error| self.error(error))
    }

    /// The loopback names, or nothing if they are turned off.
    pub(crate) fn loopback(&self) -> impl Iterator<Item = Host> + use<> {
        let is_on = self.spec.loopback.unwrap_or(self.profile.loopback);
        is_on.then(Host::loopback).into_iter().flatten()
    }

    /// The first of the member's `hosts` that reaches it and no other member.
    pub(crate) fn listed_own_host(&self, member: &Member) -> Option<Host> {
        let hosts = member.hosts.iter();
        let own = hosts.filter(|host| !host.is_wildcard() && !self.shared_hosts.contains(host));
        own.min_by_key(|host| host.is_loopback()).cloned()
    }

    /// That host, or else the member's name.
    pub(crate) fn own_host(&self, member: &Member) -> Result<Host, SpecError> {
        match self.listed_own_host(member) {
            Some(host) => Ok(host),
            // A name such as `1` is not a valid host. That is no error if the member has hosts,
            // since the spec can give its URLs.
            None => self
                .host(member.name.as_str())
                .or_else(|error| member.hosts.first().cloned().ok_or(error)),
        }
    }
}

fn check_distinct<'a>(
    what: &'static str,
    names: impl Iterator<Item = (Line, &'a Name)>,
) -> Result<(), SpecError> {
    let mut seen = HashSet::new();
    for (line, name) in names {
        if !seen.insert(name.as_str().to_ascii_lowercase()) {
            let reason = format!(
                "there is already a {what} named `{name}`, ignoring case; give each its own name"
            );
            return Err(SpecError::new(reason).at(line));
        }
    }
    Ok(())
}

fn shared_hosts(members: &[Member]) -> HashSet<&Host> {
    let mut first_owners = HashMap::new();
    let mut shared = HashSet::new();
    for member in members {
        for host in &member.hosts {
            if *first_owners.entry(host).or_insert(&member.name) != &member.name {
                shared.insert(host);
            }
        }
    }
    shared
}

/// A port's kind, the leaf that is served on it, and its usual number.
type DefaultPort = (PortKind, LeafRef, u16);

impl<'a> LayoutBuilder<'a> {
    /// Adds a member's ports. They are on `host` unless the spec gives their URLs.
    pub(crate) fn ports(
        &mut self,
        member: &'a Member,
        host: &Host,
        ports: &[DefaultPort],
    ) -> Result<(), SpecError> {
        self.ports_in_cluster(member, None, member.name.as_str(), host, ports)
    }

    /// The same for one of several etcd clusters, in which the member is called `name`.
    pub(crate) fn ports_in_cluster(
        &mut self,
        member: &'a Member,
        cluster: Option<&'static str>,
        name: &str,
        host: &Host,
        ports: &[DefaultPort],
    ) -> Result<(), SpecError> {
        for &(kind, leaf, number) in ports {
            let given = match kind {
                PortKind::Client => member.client_url.get(cluster),
                PortKind::Peer => member.peer_url.get(cluster),
                PortKind::Manager => member.manager_url.get(cluster),
            };
            let url = match given {
                Some(url) if self.urls.insert(url) => url.clone(),
                Some(url) => return self.refuse(format!("{url} is given twice; a probe must reach one port of one member, so give each its own URL")),
                None => Url::https(host.clone(), number),
            };
            self.wanted.ports.push(Port {
                member: name.to_owned(),
                node: member.name.clone(),
                cluster,
                kind,
                url,
                leaf,
                implied_hosts: Vec::new(),
            });
        }
        Ok(())
    }

    /// Tells each port which of its hosts nobody wrote, so that no edit takes one away unasked.
    fn add_implied_hosts(&mut self) {
        let of_members = self.spec.members.iter().flat_map(|member| &member.hosts);
        let overrides = self.spec.overrides.values().flat_map(|each| &each.hosts);
        let written: HashSet<_> = of_members.chain(overrides).collect();
        for port in &mut self.wanted.ports {
            // A shared leaf loses another member's name when that member leaves.
            let is_another_members = |host: &Host| {
                let label = host.dns().and_then(|name| name.split('.').next());
                label.is_some_and(|label| {
                    label != port.node.as_str() && self.member_names.contains(label)
                })
            };
            let hosts = self.wanted.leaves[port.leaf.0].request.hosts.iter();
            let implied = hosts.filter(|host| {
                !host.is_loopback() && !written.contains(host) && !is_another_members(host)
            });
            port.implied_hosts = implied.cloned().collect();
        }
    }
}
