//! Which leaf of the spec each use stands for. Leaves that the layout lacks are added.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::derivation::{Manifests, member_name};
use super::outputs::payload_at;
use crate::notice::{Notice, NoticeKind};
use crate::scan::{Home, Job, Program, Side, TlsUse, UsedFile, stem};
use crate::spec::{
    Client, Content, Fields, KeySource, KeysetOptions, LeafOptions, LeafRef, Member, OtherLeaf,
    Port, Spec, SpecError, StatedParts, Wanted,
};
use crate::text::group_by;
use crate::value::{Host, LeafId, LeafKind, Lifetime, Name, Url};
use crate::x509::write::{Subject, SubjectPart};
use crate::x509::{Certificate, DistinguishedName, Fingerprint, Role};

/// The keyset of leaves whose CA is not that of the members' own.
const OTHER_CA: &str = "etcd-other-ca";

/// States what all the leaves have in common, where that is not the layout's habit: how long they
/// last, and that they lack loopback names.
pub(crate) fn record_habits(spec: &mut Spec, manifests: &Manifests<'_>) -> Result<(), SpecError> {
    let wanted = spec.wanted()?;
    let ports = [Side::Client, Side::Peer].map(|side| manifests.serving(side));
    let served = Vec::from_iter(ports.into_iter().flatten().filter_map(TlsUse::leaf));
    let hosts = wanted
        .ports
        .first()
        .map_or(&[][..], |port| &wanted[port.leaf].request.hosts);
    let mut loopback = hosts.iter().filter(|host| Host::loopback().contains(host));
    if loopback.any(|host| served.iter().any(|leaf| !leaf.covers(host))) && spec.profile().loopback
    {
        spec.common.loopback = Some(false);
    }

    let issuers: HashSet<_> = served.iter().map(|leaf| leaf.issuer()).collect();
    let all = manifests
        .index
        .certificates()
        .iter()
        .map(|found| found.certificate);
    let leaves = all.filter(|each| !each.is_meant_as_ca() && issuers.contains(each.issuer()));
    let lifetimes = BTreeSet::from_iter(leaves.map(|leaf| manifests.lifetime_of(leaf)));
    if lifetimes.len() == 1 {
        let only = lifetimes.first().copied().flatten();
        spec.common.validity = only.filter(|lifetime| *lifetime != spec.leaf_validity());
    }
    Ok(())
}

/// Gives each use a leaf, except those that belong to some other cluster.
pub(crate) fn assign<'a>(
    spec: &mut Spec,
    manifests: &'a Manifests<'_>,
    notices: &mut Vec<Notice>,
) -> Result<Vec<MatchedUse<'a>>, SpecError> {
    let wanted = spec.wanted()?;
    let mut assigner = Assigner {
        manifests,
        wanted: &wanted,
        ports: wanted
            .ports
            .iter()
            .rev()
            .map(|port| ((&port.node, port.role()), port))
            .collect(),
        client_ports: manifests.serving(Side::Client).collect(),
        usual_validity: spec.leaf_validity(),
        names: LeafNames::new(&wanted, &spec.common.members),
        common: &mut spec.common,
        matches: MatchedUses::default(),
    };
    let (serving, others): (Vec<_>, Vec<_>) = manifests
        .uses
        .iter()
        .partition(|each| matches!(each.job, Job::Serves(_)));
    for used in serving {
        assigner.add_serving(used);
    }
    assigner.meet_allow_lists();
    assigner.model_unseen_leaves();
    for used in others {
        if assigner.is_of_another_cluster(used) {
            let message = format!(
                "{} in {} has a certificate that these members do not trust, so it was left out",
                used.title, used.manifest
            );
            notices.push(Notice::new(NoticeKind::LeftOut, message));
        } else {
            assigner.add_other(used)?;
        }
    }
    Ok(assigner.matches.into_vec())
}

struct Assigner<'a, 's> {
    manifests: &'a Manifests<'a>,
    /// What the spec asked for before any leaf was added.
    wanted: &'s Wanted,
    /// Each member's first port of each role.
    ports: HashMap<(&'s Name, Role), &'s Port>,
    /// The uses in which members serve their client ports.
    client_ports: Vec<&'a TlsUse>,
    usual_validity: Lifetime,
    names: LeafNames,
    common: &'s mut Fields,
    matches: MatchedUses<'a>,
}

impl<'a> Assigner<'a, '_> {
    fn add_serving(&mut self, used: &'a TlsUse) {
        let Job::Serves(side) = used.job else {
            return;
        };
        let member = used
            .member
            .as_deref()
            .and_then(|name| member_name("", name).ok());
        let port = member.and_then(|member| self.ports.get(&(&member, side.role())).copied());
        let (leaf, keyset) = match port {
            Some(port) => {
                self.keep_names(port.leaf, used.leaf());
                (Some(port.leaf_alias()), self.keyset_of(port.leaf))
            }
            // A port without TLS may still name files, and etcd then loads them.
            None => (
                self.matches
                    .sharing(used)
                    .and_then(|other| other.leaf.clone()),
                self.port_keyset(side),
            ),
        };
        let trusts = keyset.clone();
        self.matches.push(MatchedUse {
            used,
            leaf,
            keyset,
            trusts,
        });
    }

    /// States the names that a certificate has beyond those that the layout gives its leaf.
    fn keep_names(&mut self, leaf: LeafRef, certificate: Option<&Certificate>) {
        let (Some(certificate), wanted) = (certificate, &self.wanted[leaf]) else {
            return;
        };
        let mut options =
            self.options_of(certificate, wanted.request.subject.common_name.as_deref());
        let given: HashSet<_> = wanted.request.hosts.iter().collect();
        options.hosts.retain(|host| !given.contains(host));
        if options != LeafOptions::default() {
            self.common
                .overrides
                .entry(wanted.id.to_string())
                .or_insert(options);
        }
    }

    /// Gives the peer leaves that we have not seen the name that the peer ports demand.
    fn meet_allow_lists(&mut self) {
        let Some(server) = self.manifests.servers.first() else {
            return;
        };
        let port = server.run.port(Side::Peer);
        let name = port
            .allowed_common_names
            .and_then(|setting| setting.items().next());
        let host = port
            .allowed_hosts
            .and_then(|setting| setting.items().next()?.parse::<Host>().ok());
        let seen = self
            .manifests
            .serving(Side::Peer)
            .filter(|each| each.leaf().is_some());
        let seen: HashSet<_> = seen.filter_map(|each| each.member.as_deref()).collect();
        let peers = self
            .wanted
            .ports
            .iter()
            .filter(|port| port.role() == Role::Peer);
        for port in peers.filter(|port| !seen.contains(&*port.member)) {
            if name.is_some() || host.is_some() {
                let id = self.wanted[port.leaf].id.to_string();
                self.common
                    .overrides
                    .entry(id)
                    .or_insert_with(|| LeafOptions {
                        common_name: name.map(str::to_owned),
                        hosts: host.iter().cloned().collect(),
                        ..LeafOptions::default()
                    });
            }
        }
    }

    /// Gives the served leaves that we have not seen the loopback names, the validity and the key
    /// type of one that we have.
    fn model_unseen_leaves(&mut self) {
        let named = self.manifests.uses.iter().filter_map(TlsUse::leaf);
        let named: HashSet<_> = named.map(Certificate::fingerprint).collect();
        let all = self
            .manifests
            .index
            .certificates()
            .iter()
            .map(|found| found.certificate);
        let unnamed = all.filter(|each| !named.contains(&each.fingerprint()));
        let unnamed_hosts: HashSet<_> = unnamed.flat_map(Certificate::hosts).collect();
        for side in [Side::Client, Side::Peer] {
            let seen = self
                .manifests
                .serving(side)
                .filter(|each| each.leaf().is_some());
            let Some(model) = seen.clone().find_map(TlsUse::leaf) else {
                continue;
            };
            let seen: HashSet<_> = seen
                .flat_map(|each| member_name("", each.member.as_deref()?).ok())
                .collect();
            let ports = self
                .wanted
                .ports
                .iter()
                .filter(|port| port.role() == side.role());
            let is_seen = |port: &&Port| seen.contains(&port.node);
            let shared: HashSet<_> = ports
                .clone()
                .filter(is_seen)
                .map(|port| port.leaf)
                .collect();
            // A leaf that no setting names may still be among the files, and is then imported as it is.
            let is_at_hand = |port: &Port| unnamed_hosts.contains(port.url.host());
            for port in ports.filter(|port| !shared.contains(&port.leaf) && !is_at_hand(port)) {
                let (wanted, like) = (&self.wanted[port.leaf], self.options_of(model, None));
                let mut options = self
                    .common
                    .overrides
                    .remove(wanted.id.as_str())
                    .unwrap_or_default();
                let given = [&wanted.request.hosts[..], &options.hosts].concat();
                options.hosts.extend(
                    like.hosts
                        .into_iter()
                        .filter(|host| host.is_loopback() && !given.contains(host)),
                );
                options.validity = like.validity;
                let algorithm = Some(model.public_key().successor_algorithm());
                options.key = algorithm
                    .filter(|_| algorithm != wanted.request.algorithm)
                    .map(KeySource::Generated);
                if options != LeafOptions::default() {
                    self.common.overrides.insert(wanted.id.to_string(), options);
                }
            }
        }
    }

    /// The options that give a leaf all that `certificate` says, where it would be called `usual`.
    fn options_of(&self, certificate: &Certificate, usual: Option<&str>) -> LeafOptions {
        let lifetime = self.manifests.lifetime_of(certificate);
        LeafOptions {
            validity: lifetime.filter(|lifetime| *lifetime != self.usual_validity),
            ..names_of(certificate, usual)
        }
    }

    fn is_of_another_cluster(&self, used: &TlsUse) -> bool {
        let trust_files = self
            .client_ports
            .iter()
            .filter_map(|each| each.trust.as_ref());
        let mut verdicts = trust_files
            .filter_map(|trust| self.manifests.trusts(trust, used.chain()))
            .peekable();
        used.job == Job::Client
            && verdicts.peek().is_some()
            && verdicts.all(|is_trusted| !is_trusted)
    }

    fn add_other(&mut self, used: &'a TlsUse) -> Result<(), SpecError> {
        let side = match used.job {
            Job::DialsFrom(side) => side,
            _ => Side::Client,
        };
        let trusts = self.port_keyset(side);
        let (leaf, keyset) = if let Some(other) = self.matches.sharing(used) {
            (other.leaf.clone(), other.keyset.clone())
        } else if let Some(leaf) = self.written_by_layout(used) {
            self.keep_names(leaf, used.leaf());
            (Some(self.wanted[leaf].id.to_string()), self.keyset_of(leaf))
        } else if used.home().is_some() {
            let keyset = self.signer_of(used, &trusts)?;
            (Some(self.add_leaf(used, &keyset)?), keyset)
        } else {
            (None, trusts.clone())
        };
        if used.job == Job::Client {
            self.add_service_hosts(used);
        }
        self.matches.push(MatchedUse {
            used,
            leaf,
            keyset,
            trusts,
        });
        Ok(())
    }

    /// The leaf that the layout itself writes where `used` has its certificate.
    fn written_by_layout(&self, used: &TlsUse) -> Option<LeafRef> {
        let home = used.home()?;
        let outputs = self.wanted.outputs.iter();
        let found = outputs.filter_map(|output| match payload_at(output, home)?.parts[..] {
            [Content::Chain(leaf)] => Some((output.member() != used.member.as_deref(), leaf)),
            _ => None,
        });
        Some(found.min()?.1)
    }

    /// The keyset whose leaves have the same issuer. A client with an issuer of its own gets a keyset.
    fn signer_of(&mut self, used: &TlsUse, usual: &Name) -> Result<Name, SpecError> {
        let issuer = used.leaf().map(Certificate::issuer);
        let mut seen = self
            .matches
            .issuers()
            .iter()
            .map(|(issuer, keyset)| (*issuer, keyset));
        let same = seen.clone().filter(|(other, _)| Some(*other) == issuer);
        if let Some((_, keyset)) = same.min_by_key(|(_, keyset)| *keyset != usual) {
            return Ok(keyset.clone());
        }
        if issuer.is_none() || !seen.any(|(_, keyset)| keyset == usual) {
            return Ok(usual.clone());
        }
        let name = match self.common.keysets.len() {
            0 => member_name("", OTHER_CA)?,
            others => member_name("", &format!("{OTHER_CA}-{}", others + 1))?,
        };
        self.common.keysets.push(KeysetOptions::named(name.clone()));
        Ok(name)
    }

    /// Returns the new leaf's id.
    fn add_leaf(&mut self, used: &TlsUse, keyset: &Name) -> Result<String, SpecError> {
        let name = self.names.take_for(used)?;
        let role = match (used.job, used.program) {
            (Job::ServesProxy, _) => Role::Server,
            (_, Program::GrpcProxy) => Role::ProxyClient,
            _ => Role::Client,
        };
        let mut options = match used.leaf() {
            Some(certificate) => self.options_of(certificate, Some(name.as_str())),
            None if used.job == Job::Client => LeafOptions::default(),
            None => LeafOptions {
                hosts: used.urls.iter().map(Url::host).cloned().collect(),
                ..LeafOptions::default()
            },
        };
        match role {
            Role::ProxyClient => options.common_name = None,
            Role::Client
                if used
                    .leaf()
                    .is_some_and(|leaf| leaf.subject().common_name().is_none()) =>
            {
                options.common_name = Some(String::new())
            }
            Role::Server if options.hosts.is_empty() => options.hosts = Host::loopback().into(),
            _ => {}
        }

        let keyset = (*keyset != self.port_keyset(Side::Client)).then(|| keyset.clone());
        if (used.job, role) == (Job::Client, Role::Client) {
            let id = LeafId::new(LeafKind::Client {
                name: name.as_str(),
            });
            self.common.clients.push(Client {
                name,
                keyset,
                options,
            });
            return Ok(id.to_string());
        }
        let id = LeafId::new(LeafKind::Other {
            name: name.as_str(),
        });
        self.common.leaves.push(OtherLeaf {
            name,
            role,
            keyset,
            options,
        });
        Ok(id.to_string())
    }

    /// Adds the hosts that a client dials to the serving leaves, if the members are pods: such a host
    /// is a Service that may not be among the inputs. On a node's own network it is more likely a
    /// member that we have not seen.
    fn add_service_hosts(&mut self, client: &TlsUse) {
        let is_in_pods = self
            .manifests
            .servers
            .iter()
            .all(|server| !server.workload.host_network);
        if !is_in_pods || self.client_ports.iter().any(|each| each.leaf().is_some()) {
            return;
        }
        let served = self
            .wanted
            .ports
            .iter()
            .filter(|port| port.role() == Role::Server);
        let served: HashMap<_, _> = served
            .map(|port| (port.leaf, &self.wanted[port.leaf]))
            .collect();
        let listed: HashSet<_> = served
            .values()
            .flat_map(|leaf| &leaf.request.hosts)
            .collect();
        let hosts = client.urls.iter().map(Url::host);
        for host in hosts.filter(|host| host.dns().is_some() && !listed.contains(host)) {
            for leaf in served.values() {
                let options = self
                    .common
                    .overrides
                    .entry(leaf.id.to_string())
                    .or_default();
                if !options.hosts.contains(host) {
                    options.hosts.push(host.clone());
                }
            }
        }
    }

    fn keyset_of(&self, leaf: LeafRef) -> Name {
        self.wanted[self.wanted[leaf].keyset].name.clone()
    }

    fn port_keyset(&self, side: Side) -> Name {
        match self
            .wanted
            .ports
            .iter()
            .find(|port| port.role() == side.role())
        {
            Some(port) => self.keyset_of(port.leaf),
            None => self.wanted.keysets[0].name.clone(),
        }
    }
}

/// The options that give a leaf the names of `certificate`, where it would be called `usual`.
fn names_of(certificate: &Certificate, usual: Option<&str>) -> LeafOptions {
    let can_be_stated =
        |text: &str| !text.is_empty() && text.trim() == text && !text.contains(char::is_control);
    let subject = certificate.subject();
    let common_name = subject
        .common_name()
        .filter(|name| Some(*name) != usual && can_be_stated(name));
    let organizations = subject.organizations();
    let has_organizations =
        !organizations.is_empty() && organizations.iter().all(|name| can_be_stated(name));
    let mut others = Subject::of(subject);
    others.parts.retain(|(part, text)| {
        let is_code = text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_uppercase());
        can_be_stated(text) && (*part != SubjectPart::Country || is_code)
    });
    LeafOptions {
        hosts: Some(certificate.hosts())
            .filter(|hosts| !Host::lead_nowhere(hosts))
            .unwrap_or_default(),
        parts: StatedParts::of(&others),
        uris: certificate.uri_names(),
        common_name: common_name.map(str::to_owned),
        organizations: has_organizations
            .then(|| organizations.into_iter().map(str::to_owned).collect()),
        ..LeafOptions::default()
    }
}

// The uses that have been given a leaf of the spec, and how to find one with the same certificate.

/// A program's certificate, and the spec's leaf that replaces it.
pub(crate) struct MatchedUse<'a> {
    pub(crate) used: &'a TlsUse,
    /// As `outputs` names it. `None` for a use with no certificate.
    pub(crate) leaf: Option<String>,
    /// The keyset that signs the leaf.
    pub(crate) keyset: Name,
    /// The keyset that it trusts, unless its trust file shows otherwise.
    pub(crate) trusts: Name,
}

#[derive(Default)]
pub(crate) struct MatchedUses<'a> {
    all: Vec<MatchedUse<'a>>,
    /// Places in `all`, of those that have a leaf.
    by_part: HashMap<CommonPart<'a>, Vec<usize>>,
    /// Each issuer with each keyset that its certificates were given to, in the order found.
    issuers: Vec<(&'a DistinguishedName, Name)>,
}

/// Two uses can have one certificate only if they have one of these in common.
#[derive(PartialEq, Eq, Hash)]
enum CommonPart<'a> {
    Certificate(Fingerprint),
    Home(&'a Home),
}

impl<'a> MatchedUses<'a> {
    pub(crate) fn push(&mut self, matched: MatchedUse<'a>) {
        if matched.leaf.is_some() {
            for part in parts(matched.used) {
                self.by_part.entry(part).or_default().push(self.all.len());
            }
        }
        if let Some(certificate) = matched.used.leaf() {
            let pair = (certificate.issuer(), matched.keyset.clone());
            if !self.issuers.contains(&pair) {
                self.issuers.push(pair);
            }
        }
        self.all.push(matched);
    }

    /// The first use of the same certificate, and if possible one on the same member.
    pub(crate) fn sharing(&self, used: &'a TlsUse) -> Option<&MatchedUse<'a>> {
        let places = parts(used).filter_map(|part| self.by_part.get(&part));
        let place = places
            .flatten()
            .filter(|&&place| self.all[place].used.has_leaf_of(used))
            .min_by_key(|&&place| (self.all[place].used.member != used.member, place))?;
        Some(&self.all[*place])
    }

    pub(crate) fn issuers(&self) -> &[(&'a DistinguishedName, Name)] {
        &self.issuers
    }

    pub(crate) fn into_vec(self) -> Vec<MatchedUse<'a>> {
        self.all
    }
}

fn parts(used: &TlsUse) -> impl Iterator<Item = CommonPart<'_>> {
    let certificate = used
        .leaf()
        .map(|leaf| CommonPart::Certificate(leaf.fingerprint()));
    certificate
        .into_iter()
        .chain(used.home().map(CommonPart::Home))
}

// Names for the leaves that a derived spec adds to its layout's.

pub(crate) struct LeafNames {
    /// In lower case.
    taken: HashSet<String>,
    /// The last number that was put after each name.
    numbers: HashMap<String, usize>,
}

impl LeafNames {
    pub(crate) fn new(wanted: &Wanted, members: &[Member]) -> Self {
        let leaves = wanted.leaves.iter().map(|leaf| leaf.id.parts().1);
        let members = members.iter().map(|member| member.name.as_str());
        Self {
            taken: leaves.chain(members).map(str::to_ascii_lowercase).collect(),
            numbers: HashMap::new(),
        }
    }

    /// The program's name. If that is taken, the member's name is added to it, or else a number.
    pub(crate) fn take_for(&mut self, used: &TlsUse) -> Result<Name, SpecError> {
        let base = usual_name(used);
        let with_member = used.member.iter().map(|member| format!("{base}-{member}"));
        let mut preferred = std::iter::once(base.clone()).chain(with_member);
        let number = self.numbers.entry(base.clone()).or_insert(1);
        loop {
            let text = preferred.next().unwrap_or_else(|| {
                *number += 1;
                format!("{base}-{number}")
            });
            let name = member_name(&used.manifest, &text)?;
            if self.taken.insert(name.as_str().to_ascii_lowercase()) {
                return Ok(name);
            }
        }
    }
}

fn usual_name(used: &TlsUse) -> String {
    let of_file = used.home().map(Home::file_name).map(stem);
    let of_file = of_file.unwrap_or_default();
    let common_name = used
        .leaf()
        .and_then(|leaf| leaf.subject().common_name()?.parse::<Name>().ok());
    let common_name = common_name.map(|name| name.to_string()).unwrap_or_default();
    match (used.job, used.program) {
        (Job::DialsFrom(side), _) => format!("{}-dialler", side.role()),
        (Job::ServesProxy, _) => "grpc-proxy-server".to_owned(),
        (_, Program::Etcdctl) if !["", "tls"].contains(&&*of_file) => of_file,
        // No setting names the file, so the program is only a guess.
        (_, Program::Etcdctl) if used.run.is_none() && !common_name.is_empty() => common_name,
        _ => used.title.to_ascii_lowercase(),
    }
}

// Which of the spec's keysets each trust file stands for.

pub(crate) struct TrustFiles<'a> {
    manifests: &'a Manifests<'a>,
    matches: &'a [MatchedUse<'a>],
    /// The CAs that signed the leaves.
    signers: Vec<&'a Certificate>,
    client_keysets: BTreeSet<&'a Name>,
    /// For each list of CAs met so far, whether it accepts a leaf of each keyset. Most trust files
    /// are copies of a few.
    verdicts: HashMap<Vec<Fingerprint>, BTreeMap<&'a Name, bool>>,
}

impl<'a> TrustFiles<'a> {
    pub(crate) fn new(manifests: &'a Manifests<'a>, matches: &'a [MatchedUse<'a>]) -> Self {
        let leaves = matches.iter().filter_map(|matched| matched.used.leaf());
        let signers = leaves.filter_map(|leaf| manifests.index.signer_of(leaf));
        let signers = group_by(signers.map(|found| found.certificate), |ca| {
            ca.fingerprint()
        });
        let clients = matches
            .iter()
            .filter(|matched| matched.used.job == Job::Client);
        Self {
            manifests,
            matches,
            signers: signers.into_iter().map(|same| same[0]).collect(),
            client_keysets: clients.map(|client| &client.keyset).collect(),
            verdicts: HashMap::new(),
        }
    }

    /// The keysets whose leaves a trust file accepts, or the usual one if that cannot be seen.
    pub(crate) fn keysets_in(
        &mut self,
        trust: &UsedFile,
        matched: &'a MatchedUse<'a>,
    ) -> Vec<Name> {
        let cas = trust.certificates().iter().map(Certificate::fingerprint);
        let verdicts = self.verdicts.entry(cas.collect()).or_insert_with(|| {
            let mut verdicts = BTreeMap::new();
            for other in self.matches {
                if let Some(is_trusted) = self.manifests.trusts(trust, other.used.chain()) {
                    *verdicts.entry(&other.keyset).or_default() |= is_trusted;
                }
            }
            verdicts
        });

        let mut verdicts = verdicts.clone();
        verdicts.entry(&matched.trusts).or_insert(true);
        if matched.used.job == Job::Serves(Side::Client) && trust.file.is_none() {
            verdicts.extend(self.client_keysets.iter().map(|&keyset| (keyset, true)));
        }
        verdicts.retain(|_, is_trusted| *is_trusted);
        verdicts.into_keys().cloned().collect()
    }

    /// The CAs in the file that no keyset will have: they signed none of the leaves, and are no other
    /// generation of a CA that did. Where `has_roots`, the roots above those are there anyway.
    pub(crate) fn other_cas(&self, trust: &UsedFile, has_roots: bool) -> Vec<Certificate> {
        let cas = trust.certificates();
        let is_above = |ca: &Certificate| {
            self.signers
                .iter()
                .any(|signer| *signer != ca && signer.is_signed_by(ca))
        };
        let is_in_keyset = |ca: &Certificate| {
            let mut beside = self.signers.iter().filter(|signer| cas.contains(signer));
            !is_above(ca) && beside.any(|signer| *signer == ca || ca.is_generation_of(signer))
        };
        // If none of its leaves was seen, any of them may be the keyset's own.
        if !cas.iter().any(|ca| is_in_keyset(ca) || is_above(ca)) {
            return Vec::new();
        }
        let others = cas
            .iter()
            .filter(|ca| !(is_in_keyset(ca) || (has_roots && is_above(ca))));
        others.filter(|ca| ca.defect().is_none()).cloned().collect()
    }
}
