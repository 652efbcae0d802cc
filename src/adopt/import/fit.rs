//! How well one certificate, where it was found, fits one leaf of the spec.
//!
//! The names inside a certificate say whose it is. Who signed it, and then the name of its file,
//! say what it is for.

use std::collections::{HashMap, HashSet};

use crate::ops::Context;
use crate::scan::{
    Entry, Found, Group, Index, Label, address_in_name, closeness, has_backup_mark, has_word,
    is_for_kubernetes, is_marked, pattern, stem,
};
use crate::spec::{Content, LeafRef, Shape, Wanted, WantedLeaf};
use crate::value::{Host, LeafKind, final_number};
use crate::x509::{DistinguishedName, Role, Usage};

/// Words for a leaf that lists a node's hosts and is nevertheless a client's.
const CLIENT_WORDS: [&str; 4] = ["admin", "apiserver", "healthcheck", "etcdctl"];

/// Earlier fields weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fit {
    pub(crate) location: Location,
    common_name: bool,
    /// Its path names the member or client, or the member's address.
    owner_in_path: bool,
    /// How many of the leaf's hosts it covers, loopback aside.
    pub(crate) hosts: usize,
    /// How many folders it shares with the member's server or peer certificate.
    nearness: usize,
    signer: Signer,
    purpose: Purpose,
    /// Its file or folder ends in the number that the member's name ends in.
    number: bool,
    /// It has not expired, and is not named as a backup.
    is_current: bool,
    has_key: bool,
}

/// How its place compares with those that the leaf is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Location {
    Elsewhere,
    /// The file name that the layout gives the leaf.
    LayoutName,
    /// The same, in a folder or Secret of the right name.
    LayoutPlace,
    /// A file name in the spec's `outputs`, which record the deployment's settings.
    StatedName,
    StatedPlace,
}

/// What its issuer says about its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Signer {
    Absent,
    Present,
    /// The CA of the clients is also that of the client port, and so not that of the peers.
    SignsForRole,
}

/// What its names say about its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Unsaid,
    Possible,
    Likeliest,
}

impl Fit {
    /// Whether `other` fits as well, or its issuer and its name point different ways.
    pub(crate) fn is_rivalled_by(self, other: Self) -> bool {
        let is_disputed = other.signer == Signer::Present && other.purpose > self.purpose;
        let identity = |fit: Self| {
            (
                fit.location,
                fit.common_name,
                fit.owner_in_path,
                fit.hosts,
                fit.nearness,
            )
        };
        self == other || (is_disputed && identity(self) == identity(other))
    }
}

/// A place that a leaf is written to.
pub(crate) struct Destination<'a> {
    parent: &'a str,
    name: &'a str,
    is_stated: bool,
    is_secret: bool,
    /// Whether no other leaf is written under that name in such a folder or Secret.
    is_exclusive: bool,
}

impl<'a> Destination<'a> {
    pub(crate) fn of_each_leaf(wanted: &'a Wanted) -> HashMap<LeafRef, Vec<Self>> {
        let mut all = Vec::new();
        let mut writers = HashMap::new();
        for output in &wanted.outputs {
            for (key, payload) in output.shape.payloads() {
                let (parent, name) = match (&output.shape, key) {
                    (Shape::Secret { name, .. } | Shape::Patch { name, .. }, Some(key)) => {
                        (&**name, key)
                    }
                    _ => {
                        let mut parts = output.path.rsplit('/');
                        let name = parts.next().unwrap_or_default();
                        (parts.next().unwrap_or_default(), name)
                    }
                };
                if let Some(&Content::Chain(leaf)) = payload.parts.first() {
                    let only = writers.entry((parent, name)).or_insert(Some(leaf));
                    only.take_if(|only| *only != leaf);
                    all.push((leaf, parent, name, output.stated.is_some(), key.is_some()));
                }
            }
        }

        let mut by_leaf = HashMap::<_, Vec<_>>::new();
        for (leaf, parent, name, is_stated, is_secret) in all {
            let is_exclusive = writers[&(parent, name)].is_some();
            by_leaf.entry(leaf).or_default().push(Self {
                parent,
                name,
                is_stated,
                is_secret,
                is_exclusive,
            });
        }
        by_leaf
    }

    fn location_of(&self, place: &Place<'_>) -> Location {
        let is_in_parent = place.parent() == self.parent;
        // The same key in another Secret is another file, as is `tls.crt` in another folder.
        let needs_parent =
            self.name == "tls.crt" || (self.is_stated && self.is_secret && place.is_in_secret());
        match (self.is_stated, is_in_parent) {
            _ if place.entry.file_name != self.name => Location::Elsewhere,
            (true, true) => Location::StatedPlace,
            (false, true) => Location::LayoutPlace,
            _ if needs_parent => Location::Elsewhere,
            (true, false) => Location::StatedName,
            (false, false) => Location::LayoutName,
        }
    }

    /// Whether one of the places has the name that the spec's `outputs` state.
    pub(crate) fn is_stated_and_among(&self, places: &Places<'_>) -> bool {
        let is_here =
            |place: &Place<'_>| (self.location_of(place) >= Location::StatedName).then_some(());
        self.is_stated && !places.search(&self.terms(), is_here).is_empty()
    }

    fn terms(&self) -> [SearchTerm<'a>; 2] {
        [
            SearchTerm::Location(self.parent, self.name),
            SearchTerm::FileName(self.name),
        ]
    }
}

/// The search for one leaf's certificate.
pub(crate) struct Search<'a> {
    pub(crate) cx: &'a Context<'a>,
    pub(crate) wanted: &'a WantedLeaf,
    pub(crate) destinations: &'a [Destination<'a>],
    /// The host at which the leaf's member is dialled.
    pub(crate) address: Option<&'a Host>,
    /// Where the member's server or peer certificate was found.
    pub(crate) home: Option<&'a [&'a str]>,
    /// Whether the inputs are laid out as the spec's `outputs` say.
    pub(crate) has_deployed_files: bool,
}

impl Search<'_> {
    pub(crate) fn run<'p, 'i>(&self, places: &'p Places<'i>) -> Vec<(Fit, &'p Place<'i>)> {
        let wildcard = |host: &Host| format!("*.{}", host.dns()?.split_once('.')?.1).parse().ok();
        let hosts = own_hosts(self.wanted).flat_map(|host| [Some(host.clone()), wildcard(host)]);
        let home = self.home.unwrap_or_default();
        let folders =
            (home.len().saturating_sub(1).max(1)..=home.len()).map(|depth| home[..depth].to_vec());

        let mut terms = vec![SearchTerm::CommonName(
            self.wanted.request.subject.common_name.as_deref(),
        )];
        terms.extend(self.destinations.iter().flat_map(Destination::terms));
        terms.extend(words(owner(self.wanted)).map(SearchTerm::Word));
        terms.extend(hosts.flatten().map(SearchTerm::Host));
        terms.extend(folders.map(SearchTerm::Folder));
        places.search(&terms, |place| Some((self.fit(place, places)?, place)))
    }

    fn fit(&self, place: &Place<'_>, places: &Places<'_>) -> Option<Fit> {
        let (request, certificate) = (&self.wanted.request, place.found.certificate);
        let (rules, owner) = (request.role.rules(), owner(self.wanted));
        let located = self
            .destinations
            .iter()
            .map(|to| (to.location_of(place), to.is_exclusive));
        let (location, is_exclusive) = located.max().unwrap_or((Location::Elsewhere, false));
        let is_named = location > Location::Elsewhere;
        let is_stated = location >= Location::StatedName;
        let common_name = place.common_name == request.subject.common_name.as_deref();
        let owner_in_path = place.path.contains(&owner)
            || place.label.mentions(owner)
            || (self.address.is_some() && self.address == place.address.as_ref());
        let hosts = own_hosts(self.wanted)
            .filter(|host| certificate.covers(host))
            .count();

        let is_meant = if is_stated && (is_exclusive || own_hosts(self.wanted).next().is_none()) {
            true
        } else if rules.is_dialled() {
            common_name || owner_in_path || hosts > 0
        } else if self.wanted.id.member().is_some() {
            (is_named || common_name) && (self.home.is_some() || owner_in_path)
        } else {
            is_named || common_name || owner_in_path
        };
        // Renewal adds a usage that a deployed certificate lacks.
        let has_usages = is_stated || rules.required.iter().all(|&each| certificate.allows(each));
        let is_stray = !is_stated && !common_name && self.is_unlike_stated_names(place);
        if !is_meant || !has_usages || is_stray {
            return None;
        }

        let purpose = self.purpose(place, is_named)?;
        let is_backup = is_marked(place.entry) && !has_backup_mark(owner);
        Some(Fit {
            location,
            common_name,
            owner_in_path,
            hosts,
            nearness: closeness(self.home.unwrap_or_default(), &place.path),
            signer: self.signer(place, places),
            purpose,
            number: final_number(owner).is_some_and(|number| {
                let stem = stem(&place.entry.file_name);
                let mut names = place.path.iter().copied().chain([&*stem]).rev().take(8);
                names.find_map(final_number) == Some(number)
            }),
            is_current: certificate.not_after() > self.cx.now && !is_backup,
            has_key: place.has_key,
        })
    }

    /// Among deployed files, one whose name is unlike the leaf's own is there for something else.
    fn is_unlike_stated_names(&self, place: &Place<'_>) -> bool {
        let mut stated = self.destinations.iter().filter(|to| to.is_stated);
        let is_alike = |to: &Destination<'_>| pattern(to.name) == pattern(&place.entry.file_name);
        self.has_deployed_files && stated.clone().next().is_some() && !stated.any(is_alike)
    }

    /// `None` if its names say that it is for something else, and the leaf is not written to it.
    fn purpose(&self, place: &Place<'_>, is_named: bool) -> Option<Purpose> {
        let role = match self.wanted.request.role {
            Role::ProxyClient => Role::Client,
            role => role,
        };
        let common_name = place.common_name.unwrap_or_default();
        let says = |word: &str| place.label.has_word(word);
        let says_own = place.label.roles().any(|said| said == role);
        let says_client = role != Role::Client && CLIENT_WORDS.iter().any(|word| says(word));
        let says_other = !says_own && (place.label.roles().next().is_some() || says_client);
        let is_neighbours = match self.wanted.id.kind() {
            LeafKind::Member { purpose, .. } => {
                let mut words = self.cx.spec.profile().neighbours.iter();
                words.any(|word| purpose.starts_with(word) != says(word))
            }
            _ => false,
        };
        if !is_named && (says_other || is_neighbours || place.is_kubernetes) {
            return None;
        }

        let says_member =
            role != Role::Client && (says("member") || has_word(common_name, &["member"]));
        Some(if says_own && place.likely_role == role {
            Purpose::Likeliest
        } else if says_own || says_member {
            Purpose::Possible
        } else {
            Purpose::Unsaid
        })
    }

    fn signer(&self, place: &Place<'_>, places: &Places<'_>) -> Signer {
        let (issuer, client_issuers) = (place.found.certificate.issuer(), &places.client_issuers);
        let signs_peers = has_word(issuer.common_name().unwrap_or_default(), &["peer", "peers"])
            || !(client_issuers.is_empty() || client_issuers.contains(issuer));
        if !places.cas.contains(issuer) {
            Signer::Absent
        } else if signs_peers == (self.wanted.request.role == Role::Peer) {
            Signer::SignsForRole
        } else {
            Signer::Present
        }
    }
}

/// The member, or for a leaf that belongs to none, its own name.
pub(crate) fn owner(leaf: &WantedLeaf) -> &str {
    leaf.id.member().unwrap_or(leaf.id.parts().1)
}

pub(crate) fn own_hosts(leaf: &WantedLeaf) -> impl Iterator<Item = &Host> {
    leaf.request.hosts.iter().filter(|host| !host.is_loopback())
}

// Every place where a leaf's certificate was found, indexed so that the search for one leaf looks
// at a bounded number of them.

/// A search term that matches more files than this is ignored, unless nothing else matches.
const FILES_FOR_A_TERM: usize = 64;

pub(crate) struct Place<'a> {
    pub(crate) found: &'a Found<'a>,
    pub(crate) entry: &'a Entry,
    pub(crate) common_name: Option<&'a str>,
    /// Its folders, or its Secret's file, namespace and name.
    pub(crate) path: Vec<&'a str>,
    pub(crate) label: Label,
    pub(crate) likely_role: Role,
    /// The address that its file is named after.
    address: Option<Host>,
    pub(crate) is_kubernetes: bool,
    pub(crate) has_key: bool,
}

impl<'a> Place<'a> {
    /// The name of its folder or Secret.
    pub(crate) fn parent(&self) -> &'a str {
        self.path.last().copied().unwrap_or_default()
    }

    pub(crate) fn is_in_secret(&self) -> bool {
        matches!(*self.entry.group, Group::Secret { .. })
    }
}

/// Something that a place may have in common with a leaf of the spec.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum SearchTerm<'a> {
    FileName(&'a str),
    /// The name of a folder or Secret, and of the file in it.
    Location(&'a str, &'a str),
    CommonName(Option<&'a str>),
    /// One of the [`words`] of its file's name or of its path.
    Word(String),
    Host(Host),
    /// A folder that holds it, or is up to two levels above.
    Folder(Vec<&'a str>),
}

#[derive(Default)]
pub(crate) struct Places<'a> {
    pub(crate) all: Vec<Place<'a>>,
    by_term: HashMap<SearchTerm<'a>, Vec<usize>>,
    /// The names of the CAs among the inputs.
    pub(crate) cas: HashSet<&'a DistinguishedName>,
    /// The issuers of leaves that can only be clients' of etcd.
    pub(crate) client_issuers: HashSet<&'a DistinguishedName>,
}

impl<'a> Places<'a> {
    pub(crate) fn new(index: &'a Index<'a>) -> Self {
        let mut this = Self::default();
        for found in index.certificates() {
            if found.certificate.is_meant_as_ca() {
                this.cas.insert(found.certificate.subject());
                continue;
            }
            for entry in &found.entries {
                this.add(Place {
                    found,
                    entry,
                    common_name: found.certificate.subject().common_name(),
                    path: entry.group.path(),
                    label: Label::of(entry),
                    likely_role: entry.likely_role(),
                    address: address_in_name(entry),
                    is_kubernetes: is_for_kubernetes(entry),
                    has_key: index.private_key(found.certificate).is_some(),
                });
            }
        }
        this
    }

    fn add(&mut self, place: Place<'a>) {
        let (certificate, path) = (place.found.certificate, &place.path);
        if !certificate.allows(Usage::ServerAuth)
            && !place.is_kubernetes
            && !place.label.has_word("peer")
        {
            self.client_issuers.insert(certificate.issuer());
        }

        let (name, stem) = (&*place.entry.file_name, stem(&place.entry.file_name));
        let terms = [
            SearchTerm::FileName(name),
            SearchTerm::Location(place.parent(), name),
            SearchTerm::CommonName(place.common_name),
        ];
        let names = path.iter().copied().chain([&*stem]);
        let folders =
            (path.len().saturating_sub(2)..=path.len()).map(|depth| path[..depth].to_vec());
        let terms = (terms.into_iter())
            .chain(names.flat_map(words).map(SearchTerm::Word))
            .chain(certificate.hosts().into_iter().map(SearchTerm::Host))
            .chain(folders.map(SearchTerm::Folder));
        let position = self.all.len();
        for term in terms {
            let places = self.by_term.entry(term).or_default();
            if places.len() <= FILES_FOR_A_TERM && places.last() != Some(&position) {
                places.push(position);
            }
        }
        self.all.push(place);
    }

    /// What `judge` makes of the places that have one of `terms`, in the order found.
    pub(crate) fn search<'s, T>(
        &'s self,
        terms: &[SearchTerm<'_>],
        judge: impl Fn(&'s Place<'a>) -> Option<T>,
    ) -> Vec<T> {
        let by_term: &HashMap<SearchTerm<'_>, Vec<usize>> = &self.by_term;
        let judge_up_to = |limit: usize| {
            let lists = terms.iter().filter_map(|term| by_term.get(term));
            let mut positions: Vec<_> =
                lists.filter(|list| list.len() <= limit).flatten().collect();
            positions.sort_unstable();
            positions.dedup();
            Vec::from_iter(positions.into_iter().filter_map(|&at| judge(&self.all[at])))
        };
        let found = judge_up_to(FILES_FOR_A_TERM);
        if found.is_empty() {
            judge_up_to(usize::MAX)
        } else {
            found
        }
    }
}

/// The parts of a name between dashes, dots and underscores, in lower case.
pub(crate) fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(['-', '.', '_']).map(str::to_ascii_lowercase)
}
