//! Which certificate, key, trust file and CRL each program uses, and where those are kept.

use std::collections::HashMap;

use super::clients::{Api, Program};
use super::faults::Missing;
use super::files::{Files, Machine, Opened, Provenance};
use super::invocation::{Invocation, Pair};
use super::mounts::{Location, ObjectKind, components};
use super::value::{Setting, Side, Site};
use super::workload::{Server, Workload};
use crate::scan::disk::Permissions;
use crate::scan::entry::File;
use crate::text::{HIDDEN, HIDDEN_KEY};
use crate::value::Url;
use crate::x509::Certificate;

/// What a program does with a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    /// A member serves it on a port.
    Serves(Side),
    /// A member dials such ports with it, in place of the one that it serves.
    DialsFrom(Side),
    /// A gRPC proxy serves it.
    ServesProxy,
    Client,
}

/// One program's files for one job.
pub(crate) struct TlsUse {
    pub(crate) job: Job,
    /// The place of its program among all the runs of the scan. `None` if only names suggest the use.
    pub(crate) run: Option<usize>,
    pub(crate) program: Program,
    /// What reports call the program.
    pub(crate) title: String,
    /// The file that starts the program.
    pub(crate) manifest: String,
    /// The member that the program is, or runs beside.
    pub(crate) member: Option<String>,
    /// Those that a port advertises, or that a client dials.
    pub(crate) urls: Vec<Url>,
    pub(crate) certificate: Option<UsedFile>,
    pub(crate) key: Option<UsedFile>,
    pub(crate) trust: Option<UsedFile>,
    pub(crate) crl: Option<UsedFile>,
    /// Whom it runs as, unless that is root.
    pub(crate) user: Option<String>,
    /// Whether it verifies with OpenSSL, which takes only a root for a trust anchor.
    pub(crate) needs_roots: bool,
}

/// One file of a use.
pub(crate) struct UsedFile {
    /// The setting that names it, and what the program finds there.
    pub(crate) named: Option<(Setting, Result<Opened, Missing>)>,
    /// `None` if it is neither on a node nor in a Secret.
    pub(crate) home: Option<Home>,
    /// `None` if it is not at hand, or if what is at hand is another member's.
    pub(crate) file: Option<File>,
    pub(crate) permissions: Option<Permissions>,
}

/// Where a file is kept, and so where a new one must go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Home {
    /// A path from the node's `/`, or from the manifest's folder, with no `/` at its start.
    Node(String),
    Secret {
        namespace: Option<String>,
        name: String,
        key: String,
    },
}

impl TlsUse {
    /// One with no files yet.
    pub(crate) fn new(job: Job, program: Program, manifest: &str, member: Option<&str>) -> Self {
        Self {
            job,
            run: None,
            program,
            title: program.to_string(),
            manifest: manifest.to_owned(),
            member: member.map(str::to_owned),
            urls: Vec::new(),
            certificate: None,
            key: None,
            trust: None,
            crl: None,
            user: None,
            needs_roots: false,
        }
    }

    /// Every use that names a file, in the order of the runs.
    pub(crate) fn all_in(
        workloads: &[Workload],
        servers: &[Server<'_>],
        site: &Site<'_>,
    ) -> Vec<Self> {
        let machines = servers
            .iter()
            .map(|server| Machine::new(site, &server.workload.file, server.pod.member()));
        let servers = Vec::from_iter(servers.iter().zip(machines));
        let (mut uses, mut places) = (Vec::new(), 0..);
        for workload in workloads {
            for pod in &workload.pods {
                let machine = workload.machine(pod, site);
                let beside = Server::beside(&servers, pod, &machine);
                for container in &pod.containers {
                    for run in &container.invocations {
                        let own = servers
                            .iter()
                            .map(|(server, _)| *server)
                            .find(|server| std::ptr::eq(server.run, run));
                        let user = container.user.as_ref().filter(|user| !user.is_root());
                        let reader = UseReader {
                            files: container.files(&machine, workload.namespace.as_deref()),
                            run,
                            place: places.next(),
                            member: own.or(beside).map(|server| &*server.name),
                            user: user.map(|user| &*user.name),
                        };
                        uses.extend(
                            reader
                                .uses()
                                .into_iter()
                                .filter(|each| each.files().next().is_some()),
                        );
                    }
                }
            }
        }
        forget_other_members_files(&mut uses);
        uses
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &UsedFile> {
        [&self.certificate, &self.key, &self.trust, &self.crl]
            .into_iter()
            .flatten()
    }

    /// The certificates in its certificate file, if that is at hand.
    pub(crate) fn chain(&self) -> &[Certificate] {
        self.certificate
            .as_ref()
            .map_or(&[], UsedFile::certificates)
    }

    pub(crate) fn leaf(&self) -> Option<&Certificate> {
        self.chain().first()
    }

    /// Where its certificate is kept.
    pub(crate) fn home(&self) -> Option<&Home> {
        self.certificate.as_ref()?.home.as_ref()
    }

    /// Whether the two have one certificate, going by the files or else by where they are kept.
    pub(crate) fn has_leaf_of(&self, other: &Self) -> bool {
        match (self.leaf(), other.leaf(), self.home()) {
            (Some(ours), Some(theirs), _) => ours == theirs,
            (_, _, Some(home)) if other.home() == Some(home) => {
                let is_same_node = self.manifest == other.manifest
                    || (self.member.is_some() && self.member == other.member);
                is_same_node || matches!(home, Home::Secret { .. })
            }
            _ => false,
        }
    }
}

impl UsedFile {
    /// One that no setting names.
    pub(crate) fn found(file: &File, home: Home) -> Self {
        Self {
            named: None,
            home: Some(home),
            file: Some(file.clone()),
            permissions: None,
        }
    }

    /// Its setting or else its name, for messages.
    pub(crate) fn title(&self) -> String {
        let setting = self.named.as_ref().map(|(setting, _)| setting.to_string());
        setting
            .or_else(|| Some(self.file.as_ref()?.name.clone()))
            .unwrap_or_default()
    }

    pub(crate) fn certificates(&self) -> &[Certificate] {
        self.file
            .as_ref()
            .map_or(&[], |file| &file.content.certificates)
    }
}

impl Home {
    pub(crate) fn on_node(path: &str) -> Self {
        Self::Node(components(path).join("/"))
    }

    /// Another file in the same folder or Secret.
    pub(crate) fn with_file_name(&self, file_name: &str) -> Self {
        let mut other = self.clone();
        let (Self::Node(text) | Self::Secret { key: text, .. }) = &mut other;
        text.replace_range(text.len() - self.file_name().len().., file_name);
        other
    }

    /// The last part of the path, or the Secret's key.
    pub(crate) fn file_name(&self) -> &str {
        match self {
            Self::Node(path) => path.rsplit('/').next().unwrap_or(path),
            Self::Secret { key, .. } => key,
        }
    }
}

struct UseReader<'a> {
    files: Files<'a>,
    run: &'a Invocation,
    place: Option<usize>,
    member: Option<&'a str>,
    user: Option<&'a str>,
}

impl UseReader<'_> {
    fn uses(&self) -> Vec<TlsUse> {
        let mut uses = Vec::new();
        let ports: &[_] = match self.run.program {
            Program::Etcd => &[Side::Client, Side::Peer],
            Program::GrpcProxy => &[Side::Client],
            _ => &[],
        };
        for &side in ports {
            let port = self.run.port(side);
            let is_member = self.run.program == Program::Etcd;
            let job = if is_member {
                Job::Serves(side)
            } else {
                Job::ServesProxy
            };
            let advertised = port.advertise.or(self.run.setting("advertise-client-url"));
            let urls = urls(advertised.into_iter().flat_map(Setting::items));
            uses.push(TlsUse {
                urls: urls.clone(),
                trust: self.file(port.trust),
                crl: self.file(port.crl),
                ..self.with_pair(job, &port.serving)
            });
            uses.push(TlsUse {
                urls,
                ..self.with_pair(Job::DialsFrom(side), &port.outgoing)
            });
        }
        if let Some(client) = self.run.as_client() {
            uses.push(TlsUse {
                urls: urls(client.endpoints.iter().map(String::as_str)),
                trust: self.file(client.trust),
                needs_roots: client.api == Api::Gateway,
                ..self.with_pair(Job::Client, &client.identity)
            });
        }
        uses
    }

    fn with_pair(&self, job: Job, pair: &Pair<'_>) -> TlsUse {
        TlsUse {
            run: self.place,
            title: self.run.title(),
            certificate: self.file(pair.certificate),
            key: self.file(pair.key),
            user: self.user.map(str::to_owned),
            ..TlsUse::new(
                job,
                self.run.program,
                self.files.machine.manifest,
                self.member,
            )
        }
    }

    fn file(&self, setting: Option<&Setting>) -> Option<UsedFile> {
        let setting = setting?;
        let opened = self.files.open(setting.text());
        let permissions = match opened.as_ref().map(|opened| &opened.provenance) {
            Ok(Provenance::Disk { path, root, .. }) => {
                let storage = &self.files.machine.storage;
                storage.permissions(path).map(|found| {
                    if storage.has_lost_owner(path, root.as_deref()) {
                        Permissions {
                            owner: 0,
                            group: 0,
                            ..found
                        }
                    } else {
                        found
                    }
                })
            }
            _ => None,
        };
        Some(UsedFile {
            home: self.home(setting.text()),
            file: opened.as_ref().ok().map(|opened| opened.file.clone()),
            named: Some((setting.clone(), opened)),
            permissions,
        })
    }

    /// Of the Secrets in a projected volume, the last that has the key is meant, or else the first.
    fn home(&self, path: &str) -> Option<Home> {
        let (site, namespace) = (self.files.machine.site, self.files.namespace);
        let is_secret = |path: &str| path.contains(HIDDEN) || path.contains(HIDDEN_KEY);
        let home = |location| match location {
            Location::Host { path, .. } | Location::Credential(path) => {
                let is_known = !path.contains('$') && !path.starts_with('~') && !is_secret(&path);
                is_known.then(|| (false, Home::on_node(&path)))
            }
            Location::Object {
                kind: ObjectKind::Secret,
                name,
                key,
                ..
            } if !key.contains('$') && !is_secret(&key) => {
                let secret = site.secret(namespace, &name);
                let lacks_key = secret.is_none_or(|secret| secret.get(&key).is_none());
                let namespace = namespace.or(secret.and_then(|it| it.namespace.as_deref()));
                let namespace = namespace.map(str::to_owned);
                Some((
                    lacks_key,
                    Home::Secret {
                        namespace,
                        name,
                        key,
                    },
                ))
            }
            _ => None,
        };
        let homes = self.files.mounts.locate(path).into_iter().filter_map(home);
        homes
            .reduce(|later, earlier| if later.0 { earlier } else { later })
            .map(|(_, home)| home)
    }
}

fn urls<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<Url> {
    texts.filter_map(|text| text.parse().ok()).collect()
}

/// Given several nodes' settings and one node's files, every node's paths lead to those files.
/// This takes them away from each member whose addresses their certificate lacks.
fn forget_other_members_files(uses: &mut [TlsUse]) {
    let covers = |each: &TlsUse, leaf: &Certificate| {
        let mut hosts = each
            .urls
            .iter()
            .map(Url::host)
            .filter(|host| !host.is_loopback())
            .peekable();
        hosts.peek().is_none() || hosts.any(|host| leaf.covers(host))
    };
    let mut owners = HashMap::new();
    for each in uses
        .iter()
        .filter(|each| matches!(each.job, Job::Serves(_)))
    {
        if let Some(leaf) = each.leaf().filter(|leaf| covers(each, leaf)) {
            owners.insert(leaf.fingerprint(), each.member.clone());
        }
    }
    for each in uses {
        let is_anothers = |leaf: &Certificate| {
            let owner = owners.get(&leaf.fingerprint());
            owner.is_some_and(|owner| *owner != each.member) && !covers(each, leaf)
        };
        let is_on_node = matches!(each.home(), Some(Home::Node(_)));
        if matches!(each.job, Job::Serves(_)) && is_on_node && each.leaf().is_some_and(is_anothers)
        {
            for used in [&mut each.certificate, &mut each.key].into_iter().flatten() {
                used.file = None;
            }
        }
    }
}
