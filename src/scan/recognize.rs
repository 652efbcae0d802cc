//! What a file is for when no setting says: its role, its key, its CAs, and whose it is.
//!
//! Verifying and deriving a spec both ask here, so that they agree. An import, which has a spec to
//! match, takes a leaf's role and owner from the same rules.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::documents::mentions_etcd;
use super::entry::{Entry, File, Group, closeness};
use super::index::{CANDIDATES, Found, Index};
use super::naming::{Label, has_backup_mark, has_word, pattern, stem};
use crate::value::Host;
use crate::verify::Verifier;
use crate::x509::{Certificate, DistinguishedName, Fingerprint, Role};

/// Words in the name of a trust file for the peer port, and of one for the client port.
const PEER_WORDS: [&str; 2] = ["peer", "peers"];
const SERVER_WORDS: [&str; 2] = ["server", "clients"];

/// CAs that leaves are judged against: a trust file, or a keyset's bundle.
pub(crate) struct Authority {
    pub(crate) name: String,
    pub(crate) certificates: Vec<Certificate>,
    /// `None` if etcd does not load these bytes as a trust file.
    pub(crate) file: Option<File>,
    /// The setting that names the file, with its place.
    pub(crate) setting: Option<String>,
    /// What judging has read from the file, kept for the next leaf.
    pub(crate) verifier: OnceLock<Box<Verifier>>,
    pub(crate) is_asked: AtomicBool,
}

impl Authority {
    pub(crate) fn of_file(file: &File) -> Arc<Self> {
        Arc::new(Self::in_file(file))
    }

    /// The trust file that a setting names.
    pub(crate) fn of_setting(file: &File, setting: String) -> Arc<Self> {
        let setting = Some(setting);
        Arc::new(Self {
            setting,
            ..Self::in_file(file)
        })
    }

    pub(crate) fn of_certificates(name: &str, certificates: Vec<Certificate>) -> Arc<Self> {
        Arc::new(Self::new(name, certificates))
    }

    fn in_file(file: &File) -> Self {
        Self {
            file: Some(file.clone()),
            ..Self::new(&file.name, file.content.certificates.clone())
        }
    }

    fn new(name: &str, certificates: Vec<Certificate>) -> Self {
        Self {
            name: name.to_owned(),
            certificates,
            file: None,
            setting: None,
            is_asked: AtomicBool::new(false),
            verifier: OnceLock::new(),
        }
    }

    /// Whether one of its CAs has the name of an issuer in `chain`.
    pub(crate) fn is_named_by(&self, chain: &[Certificate]) -> bool {
        let issues = |ca: &Certificate| chain.iter().any(|each| each.issuer() == ca.subject());
        self.certificates.iter().any(issues)
    }

    /// Whether one of its CAs signed a certificate of `chain`.
    pub(crate) fn signs(&self, chain: &[Certificate]) -> bool {
        chain.iter().take(CANDIDATES).any(|child| {
            let named = self.certificates.iter();
            let named = named.filter(|ca| ca.subject() == child.issuer());
            let by_key_id = named
                .clone()
                .filter(|ca| ca.key_id() == child.authority_key_id());
            let mut likeliest = by_key_id.take(CANDIDATES).chain(named.take(CANDIDATES));
            likeliest.any(|ca| child.is_signed_by(ca))
        })
    }
}

/// What the name and the content of a leaf's file suggest.
pub(crate) struct LooseLeaf<'a> {
    pub(crate) file: &'a File,
    pub(crate) role: Role,
    pub(crate) key: Option<&'a File>,
    pub(crate) trust: Option<Arc<Authority>>,
}

/// The certificate files, sorted into leaves and trust files.
pub(crate) struct Recognizer<'a> {
    pub(crate) index: &'a Index<'a>,
    pub(crate) leaves: Vec<&'a File>,
    pub(crate) authorities: Vec<Arc<Authority>>,
    beside: HashMap<&'a Group, Vec<Arc<Authority>>>,
    /// For each trusted CA, some of the trust files and keysets that have it.
    holders: HashMap<Fingerprint, Vec<Arc<Authority>>>,
    /// Each folder with the patterns of its leaves' names, which tell another member's folder.
    kinds: HashSet<(&'a Group, String)>,
}

impl<'a> Recognizer<'a> {
    pub(crate) fn new(index: &'a Index<'a>) -> Self {
        let inputs = index.inputs();
        let mut this = Self {
            index,
            leaves: Vec::new(),
            authorities: Vec::new(),
            beside: HashMap::new(),
            holders: HashMap::new(),
            kinds: HashSet::new(),
        };
        for file in inputs.entries().iter().filter(|file| file.is_certificate()) {
            if is_repeated(index, file) || is_token_key(file) {
                continue;
            } else if file.is_trust_file() {
                let authority = Authority::of_file(file);
                let beside = this.beside.entry(&file.group).or_default();
                beside.push(authority.clone());
                this.add_authority(authority);
            } else {
                this.leaves.push(file);
                if let Group::Folder(_) = *file.group {
                    let pattern = pattern(&stem(&file.file_name));
                    this.kinds.insert((&file.group, pattern));
                }
            }
        }
        // Only the first of very many are tried, so those whose names say what they are for go first.
        for cas in this
            .beside
            .values_mut()
            .filter(|cas| cas.len() > CANDIDATES)
        {
            let words = [PEER_WORDS, SERVER_WORDS].concat();
            cas.sort_by_cached_key(|ca| !is_called(ca, &words));
        }
        for file in inputs.keysets() {
            if let Ok(keyset) = &file.keyset {
                let bundle = keyset.trust_bundle().certificates().to_vec();
                this.add_authority(Authority::of_certificates(&file.name, bundle));
            }
        }
        this
    }

    fn add_authority(&mut self, authority: Arc<Authority>) {
        for certificate in &authority.certificates {
            let holders = self.holders.entry(certificate.fingerprint()).or_default();
            if holders.len() < CANDIDATES {
                holders.push(authority.clone());
            }
        }
        self.authorities.push(authority);
    }

    pub(crate) fn leaf(&self, file: &'a File) -> LooseLeaf<'a> {
        let role = file.likely_role();
        LooseLeaf {
            file,
            role,
            key: self.index.key_file_for(file),
            trust: self.trust_for(file, role),
        }
    }

    /// The CA files in a leaf's own folder or Secret.
    pub(crate) fn beside(&self, leaf: &Entry) -> &[Arc<Authority>] {
        self.beside.get(&*leaf.group).map_or(&[], Vec::as_slice)
    }

    /// The keys of the CAs in a leaf's own folder or Secret that lie there too.
    pub(crate) fn ca_keys_beside(&'a self, leaf: &Entry) -> impl Iterator<Item = &'a File> {
        let cas = self.beside(leaf).iter().take(CANDIDATES);
        cas.filter_map(|authority| {
            let ca = authority.file.as_ref()?;
            let key = self.index.key_file_for(ca)?;
            (key.group == ca.group && key.has_key_of(ca)).then_some(key)
        })
    }

    /// The CAs that a leaf was most likely meant to be judged against.
    pub(crate) fn trust_for(&self, leaf: &File, role: Role) -> Option<Arc<Authority>> {
        let chain = &leaf.content.certificates;
        let stem = stem(&leaf.file_name);
        let mut beside: Vec<&Arc<Authority>> = self.beside(leaf).iter().take(CANDIDATES).collect();
        let is_retired = |ca: &&Arc<Authority>| ca.file.as_deref().is_some_and(Entry::is_retired);
        if !beside.iter().all(is_retired) {
            beside.retain(|authority| !is_retired(authority));
        }

        // A truststore for Java does not stand in for the CA file that etcd would load.
        let is_container =
            |ca: &&Arc<Authority>| ca.file.as_ref().is_some_and(|file| file.unpacked.is_some());
        if leaf.unpacked.is_none() && !beside.iter().all(is_container) {
            beside.retain(|authority| !is_container(authority));
        }

        let called = |words: &[&str]| beside.iter().copied().find(|ca| is_called(ca, words));
        // A member's trust file is the one that its name says, even with the wrong CA in it.
        let prescribed = match (&*leaf.group, role) {
            (_, Role::Peer) => called(&PEER_WORDS),
            (Group::Folder(folder), Role::Client) if stem == "apiserver-etcd-client" => self
                .beside
                .get(&Group::Folder(folder.join("etcd")))
                .and_then(|cas| cas.first()),
            _ => None,
        };
        let by_issuer = || {
            let named = beside.iter().copied().filter(|ca| ca.is_named_by(chain));
            match *Vec::from_iter(named) {
                [only] => Some(only),
                ref several => {
                    let signer = several.iter().find(|ca| ca.signs(chain));
                    signer.or(several.first()).copied()
                }
            }
        };
        // What is served, and what is in a Secret, goes with the CA file that it was deployed with.
        let is_served = role.rules().is_dialled();
        let is_bound = is_served || stem == "tls" || matches!(*leaf.group, Group::Secret { .. });
        let is_bound = is_bound && self.beside(leaf).len() <= CANDIDATES;
        let deployed = || {
            if !is_bound {
                return None;
            }
            called(&SERVER_WORDS).or(beside.first().copied())
        };
        let elsewhere = || {
            let signer = self.holders_where(chain, |child, ca| child.is_signed_by(ca));
            let holders = signer.or_else(|| self.holders_where(chain, |_, _| true))?;
            // A member cannot load a file that only another member has.
            let pattern = pattern(&stem);
            nearest(holders, leaf, |holder| {
                if *holder.group == *leaf.group {
                    !holder.is_retired()
                } else {
                    !is_served || !self.kinds.contains(&(&holder.group, pattern.clone()))
                }
            })
        };
        let own = || {
            let is_root = |each: &&Certificate| each.is_self_issued();
            let root = chain.iter().rfind(is_root)?;
            Some(Authority::of_certificates(&leaf.name, vec![root.clone()]))
        };
        let found = prescribed
            .or_else(by_issuer)
            .or_else(deployed)
            .or_else(elsewhere);
        found.cloned().or_else(own)
    }

    /// The name of a file among the inputs with the CA that signed `chain`.
    pub(crate) fn file_with_signer(&self, chain: &[Certificate]) -> Option<&str> {
        let holders = self.holders_where(chain, |child, ca| child.is_signed_by(ca))?;
        Some(&holders.first()?.name)
    }

    /// The holders of the first trusted CA that a certificate of `chain` names and `accepts`.
    fn holders_where(
        &self,
        chain: &[Certificate],
        accepts: impl Fn(&Certificate, &Certificate) -> bool,
    ) -> Option<&[Arc<Authority>]> {
        chain.iter().take(CANDIDATES).find_map(|child| {
            let holders = |found: &Found<'_>| {
                let holders = self.holders.get(&found.certificate.fingerprint())?;
                accepts(child, found.certificate).then_some(holders.as_slice())
            };
            self.index.named_as_issuer(child).find_map(holders)
        })
    }
}

fn is_called(ca: &Authority, words: &[&str]) -> bool {
    let file = ca.file.as_ref();
    file.is_some_and(|file| has_word(&file.file_name, words))
}

/// Whether a document, such as cfssl's JSON, merely repeats a certificate that is in a file too.
fn is_repeated(index: &Index<'_>, file: &Entry) -> bool {
    let is_embedded = |entry: &Entry| matches!(*entry.group, Group::Embedded { .. });
    let found = || index.get(file.first_certificate()?.fingerprint());
    is_embedded(file)
        && found().is_some_and(|found| !found.entries.iter().all(|each| is_embedded(each)))
}

/// Of the usable `holders`, the one whose path is most like the leaf's.
fn nearest<'h>(
    holders: &'h [Arc<Authority>],
    leaf: &Entry,
    is_usable: impl Fn(&Entry) -> bool,
) -> Option<&'h Arc<Authority>> {
    let place = leaf.group.path();
    let holders = holders.iter().rev();
    let usable = holders.filter(|holder| holder.file.as_deref().is_none_or(&is_usable));
    usable.max_by_key(|holder| {
        let file = holder.file.as_ref();
        file.map(|file| closeness(&file.group.path(), &place))
    })
}

/// Cluster API keeps the public key for service account tokens as the `tls.crt` of `<cluster>-sa`.
fn is_token_key(file: &Entry) -> bool {
    matches!(&*file.group, Group::Secret { name, .. } if name.ends_with("-sa"))
        && file.content.has_other
        && file.content.certificates.is_empty()
}

/// Which files are etcd's, and which of those are still in use.
impl<'a> Recognizer<'a> {
    /// The leaves that their own names, or a peer leaf beside them, show to be etcd's, less the stale ones.
    pub(crate) fn leaves_of_etcd(&self) -> Vec<LooseLeaf<'a>> {
        let stale = self.stale_leaves(|_| false).into_iter();
        let stale: HashSet<_> = stale.map(|(leaf, _)| &leaf.name).collect();
        let peers = self
            .leaves
            .iter()
            .filter(|leaf| stem(&leaf.file_name) == "peer");
        let with_peers: HashSet<_> = peers.map(|leaf| &leaf.group).collect();
        let is_etcds = |leaf: &File| {
            with_peers.contains(&leaf.group)
                || (is_surely_for_etcd(leaf) && !is_for_kubernetes(leaf))
        };
        let leaves = self
            .leaves
            .iter()
            .filter(|leaf| is_etcds(leaf) && !leaf.is_retired() && !stale.contains(&leaf.name));
        leaves.map(|leaf| self.leaf(leaf)).collect()
    }

    /// The files that nothing ties to etcd. If no file at all is tied to it, they are all taken to
    /// be etcd's, and this gives `None`.
    ///
    /// A file is tied to etcd by a setting, by `etcd` or `peer` in its name or its certificates', by
    /// its issuer or by the files beside it.
    pub(crate) fn foreign(&self, is_in_settings: impl Fn(&File) -> bool) -> Option<Vec<&'a File>> {
        let entries = self.index.inputs().entries().iter();
        let mut ties = Ties::default();
        for entry in entries
            .clone()
            .filter(|entry| is_in_settings(entry) || is_named_for_etcd(entry))
        {
            ties.add(entry);
        }
        let foreign = entries.filter(|entry| !entry.is_named && !ties.has(entry));
        (!ties.groups.is_empty()).then(|| foreign.collect())
    }

    /// The leaves that have been replaced, each with the leaf that takes its place.
    ///
    /// A leaf is stale if it is named as a copy and an ordinary leaf has its subject, if it lies
    /// beside a leaf of its subject and role that a setting names, or if a later revision of its folder
    /// has its namesake. One that the user named never is.
    pub(crate) fn stale_leaves(
        &self,
        is_in_use: impl Fn(&File) -> bool,
    ) -> Vec<(&'a File, &'a File)> {
        let subject = |leaf: &'a File| Some(leaf.first_certificate()?.subject());
        let (used, unused): (Vec<&File>, Vec<&File>) =
            self.leaves.iter().partition(|leaf| is_in_use(leaf));
        let (mut ordinary, mut in_use) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for &leaf in self.leaves.iter().filter(|leaf| !is_marked(leaf)) {
            ordinary.entry(subject(leaf)).or_insert(leaf);
        }
        for leaf in used {
            in_use.entry(subject(leaf)).or_default().push(leaf);
        }

        let mut newest = HashMap::new();
        for &leaf in &self.leaves {
            if let Some((place, number)) = revision(leaf) {
                let known = newest.entry(place).or_insert((number, leaf));
                if number > known.0 {
                    *known = (number, leaf);
                }
            }
        }

        let successor = |leaf: &'a File| {
            if let Some((place, number)) = revision(leaf)
                && let Some(&(latest, namesake)) = newest.get(&place)
                && latest > number
            {
                return Some(namesake);
            }
            let subject = Some(subject(leaf)?);
            let mut used = in_use.get(&subject).into_iter().flatten().copied();
            let original = || {
                ordinary
                    .get(&subject)
                    .copied()
                    .filter(|other| is_copy(leaf, other))
            };
            used.find(|other| is_earlier_version(leaf, other))
                .or_else(original)
        };
        let unnamed = unused.into_iter().filter(|leaf| !leaf.is_named);
        unnamed
            .filter_map(|leaf| Some((leaf, successor(leaf)?)))
            .collect()
    }
}

/// Whether its name or its folder's has a word such as `old`. Our own clients are named freely.
pub(crate) fn is_marked(leaf: &Entry) -> bool {
    let path = leaf.group.path();
    let is_client = path.contains(&"clients") || path.contains(&"leaves");
    let mut names = path.iter().rev().take(2).copied().chain([&*leaf.file_name]);
    !is_client && names.any(has_backup_mark)
}

/// A client that takes backups is marked too, and may have the server's subject. It has no hosts.
fn is_copy(leaf: &Entry, original: &Entry) -> bool {
    let has_hosts = |leaf: &Entry| {
        leaf.content
            .certificates
            .first()
            .is_some_and(|first| !first.hosts().is_empty())
    };
    is_marked(leaf) && has_hosts(leaf) == has_hosts(original)
}

fn is_earlier_version(leaf: &Entry, used: &Entry) -> bool {
    leaf.group == used.group
        && leaf.likely_role() == used.likely_role()
        && pattern(&stem(&leaf.file_name)).contains(&pattern(&stem(&used.file_name)))
}

/// A file's path with its revision left out, and the number of that revision.
///
/// OpenShift keeps each revision of a static pod's files in `<name>-pod-<number>`, and the
/// certificates in use in `<name>-certs`. etcd-manager keeps `pki/<token>` for each cluster token
/// that it has had, and renews only the last, whose data is in `data/<token>`.
fn revision(leaf: &Entry) -> Option<(Vec<&str>, u32)> {
    let mut path = leaf.group.path();
    if let ([.., "pki", token, port], Group::Folder(folder)) = (&mut path[..], &*leaf.group)
        && [("peers", "me.crt"), ("clients", "server.crt")].contains(&(port, &leaf.file_name))
    {
        let has_data = folder
            .ancestors()
            .nth(3)?
            .join("data")
            .join(*token)
            .is_dir();
        let issued = leaf
            .content
            .certificates
            .first()?
            .not_before()
            .unix_timestamp();
        *token = "";
        return Some((
            path,
            if has_data {
                u32::MAX
            } else {
                issued.try_into().ok()?
            },
        ));
    }
    let at = path
        .iter()
        .position(|name| *name == "static-pod-resources")?
        + 1;
    let folder = *path.get(at)?;
    let (name, number) = match folder.rsplit_once("-pod-") {
        Some((name, number)) => (name, number.parse().ok()?),
        None => (folder.strip_suffix("-certs")?, u32::MAX),
    };
    path[at] = name;
    path.push(&leaf.file_name);
    Some((path, number))
}

/// What the files that are known to be etcd's have.
#[derive(Default)]
struct Ties<'a> {
    groups: HashSet<&'a Group>,
    names: HashSet<&'a DistinguishedName>,
    /// Another member's files have the same names.
    file_names: HashSet<&'a str>,
    /// The folders that hold one with a role for its name, such as `peer`. The others there are etcd's too.
    parents: HashSet<Vec<&'a str>>,
}

impl<'a> Ties<'a> {
    fn add(&mut self, entry: &'a Entry) {
        self.groups.insert(&entry.group);
        self.parents.extend(above_role_folder(entry));
        self.names
            .extend(entry.content.certificates.iter().map(Certificate::issuer));
        if entry.has_standard_name() && !entry.file_name.starts_with("tls.") {
            self.file_names.insert(&entry.file_name);
        }
    }

    fn has(&self, entry: &Entry) -> bool {
        let mut certificates = entry.content.certificates.iter();
        self.groups.contains(&*entry.group)
            || above_role_folder(entry).is_some_and(|parent| self.parents.contains(&parent))
            || certificates.any(|each| self.names.contains(each.issuer()))
            || (self.file_names.contains(&*entry.file_name) && is_in_member_folder(entry))
    }
}

fn above_role_folder(entry: &Entry) -> Option<Vec<&str>> {
    let mut path = entry.group.path();
    has_word(
        path.pop()?,
        &[
            "ca", "client", "clients", "peer", "peers", "server", "servers",
        ],
    )
    .then_some(path)
}

/// Other programs have a `server.crt` too, in a folder that is named after them.
fn is_in_member_folder(entry: &Entry) -> bool {
    let path = entry.group.path();
    let mut names = path.iter().rev().take(2);
    matches!(*entry.group, Group::Folder(_))
        && names.any(|name| name.len() == 1 || name.ends_with(|c: char| c.is_ascii_digit()))
}

/// Stricter than [`is_named_for_etcd`], since a wrong guess here would put another program in a spec.
/// etcd's CA may sign other servers too, so those also need the name of a member's own pair.
fn is_surely_for_etcd(file: &Entry) -> bool {
    let Some(leaf) = file.first_certificate() else {
        return false;
    };
    let says_etcd = |name: Option<&str>| name.is_some_and(|name| has_word(name, &["etcd"]));
    let own_names = [
        Some(&*file.file_name),
        file.group.path().pop(),
        leaf.subject().common_name(),
    ];
    let is_members = file.has_standard_name() && stem(&file.file_name) != "tls";
    own_names.into_iter().any(says_etcd)
        || (says_etcd(leaf.issuer().common_name())
            && (is_members || file.likely_role() == Role::Client))
}

/// Whether anything in its names hints at etcd.
fn is_named_for_etcd(entry: &Entry) -> bool {
    let own = match &*entry.group {
        Group::Secret { name, .. } => vec![&**name],
        group => group.path().into_iter().rev().take(2).collect(),
    };
    let says_etcd = |name: &str| mentions_etcd(name) || has_word(name, &["peer", "peers"]);
    let mut certificates = entry.content.certificates.iter();
    own.into_iter().chain([&*entry.file_name]).any(says_etcd)
        || certificates.any(|each| {
            [each.subject(), each.issuer()]
                .iter()
                .any(|name| mentions_etcd(&name.to_string()))
        })
}

const KUBERNETES_NAMES: [&str; 6] = [
    "kubernetes",
    "kubernetes-ca",
    "kubernetes-admin",
    "kube-apiserver-kubelet-client",
    "front-proxy-ca",
    "front-proxy-client",
];

/// Whether its names are those that Kubernetes gives its own certificates.
pub(crate) fn is_kubernetes(certificate: &Certificate) -> bool {
    let name = certificate.subject().common_name().unwrap_or_default();
    KUBERNETES_NAMES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name))
        || name.starts_with("system:")
        || certificate
            .dns_names()
            .iter()
            .any(|name| name.starts_with("kubernetes.default"))
}

/// Whether a leaf has the names of one of Kubernetes' own, and neither its file nor its folder says etcd.
pub(crate) fn is_for_kubernetes(file: &Entry) -> bool {
    let folder = file.group.path().pop().unwrap_or_default();
    let says_etcd = Label::of(file).has_word("etcd") || has_word(folder, &["etcd"]);
    file.first_certificate().is_some_and(is_kubernetes) && !says_etcd
}

/// The one of a leaf's addresses that its file is named after. RKE gives every member's leaf all the
/// members' hosts, so only `kube-etcd-192-0-2-1.pem` shows whose it is.
pub(crate) fn address_in_name(file: &Entry) -> Option<Host> {
    let (label, hosts) = (Label::of(file), file.first_certificate()?.hosts());
    let is_address =
        |host: &Host| !host.is_loopback() && host.dns().is_none_or(|name| name.contains('.'));
    let named = hosts
        .into_iter()
        .filter(|host| is_address(host) && label.mentions(&host.to_string()));
    named.max_by_key(|host| host.to_string().len())
}
