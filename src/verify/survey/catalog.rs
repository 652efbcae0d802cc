//! The inputs, indexed so that finding a leaf's key, CA or CRL takes the same time among ten
//! files as among ten thousand.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::authority::Authority;
use super::{File, Survey, closeness, naming};
use crate::input::{Entry, Group, Inputs, extension};
use crate::x509::{Certificate, Crl, DistinguishedName, PublicKey, Role};

/// How many CAs of one name, or files with one CA, are tried for a leaf.
const CANDIDATES: usize = 32;

pub(super) struct Catalog<'a> {
    pub(super) survey: &'a Survey,
    pub(super) inputs: &'a Inputs,
    pub(super) leaves: Vec<&'a File>,
    pub(super) authorities: Vec<Arc<Authority>>,
    /// Files that belong together: those of one folder or Secret with one stem.
    sets: HashMap<(&'a Group, String), Vec<&'a File>>,
    beside: HashMap<&'a Group, Vec<Arc<Authority>>>,
    issuers: HashMap<Clue, Vec<Issuer>>,
    /// Keys with no certificate of their own name.
    lone_keys: HashMap<&'a PublicKey, &'a File>,
    crls: HashMap<&'a DistinguishedName, Vec<&'a File>>,
    /// Each folder with the patterns of its leaves' names, which tell another member's folder.
    kinds: HashSet<(&'a Group, String)>,
}

/// What a certificate tells about its issuer.
#[derive(PartialEq, Eq, Hash)]
enum Clue {
    Name(DistinguishedName),
    KeyId(Vec<u8>),
}

/// One CA, and some of the places that have it.
struct Issuer {
    certificate: Certificate,
    holders: Vec<Arc<Authority>>,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(survey: &'a Survey, inputs: &'a Inputs) -> Self {
        let mut this = Self {
            survey,
            inputs,
            leaves: Vec::new(),
            authorities: Vec::new(),
            sets: HashMap::new(),
            beside: HashMap::new(),
            issuers: HashMap::new(),
            lone_keys: HashMap::new(),
            crls: HashMap::new(),
            kinds: HashSet::new(),
        };
        for file in inputs.entries() {
            let set = this
                .sets
                .entry((&file.group, naming::stem(&file.file_name)));
            set.or_insert_with(|| Vec::with_capacity(2)).push(file);
            if let Some(crl) = &file.content.crl {
                let known: &mut Vec<&File> = this.crls.entry(crl.issuer()).or_default();
                if known.len() < CANDIDATES && !known.iter().any(|other| other.bytes == file.bytes)
                {
                    known.push(file);
                }
            }
            if !is_certificate(file) {
                continue;
            } else if naming::is_authority(file) {
                let authority: Arc<Authority> = Authority::of_file(file);
                let beside = this.beside.entry(&file.group).or_default();
                beside.push(authority.clone());
                this.add_authority(authority);
            } else {
                this.leaves.push(file);
                if let Group::Folder(_) = *file.group {
                    this.kinds
                        .insert((&file.group, naming::pattern(&naming::stem(&file.file_name))));
                }
            }
        }

        for file in inputs.keysets() {
            if let Ok(keyset) = &file.keyset {
                let bundle: Vec<Certificate> = keyset.trust_bundle().certificates().to_vec();
                this.add_authority(Authority::of_certificates(&file.name, bundle));
            }
        }
        for file in inputs.entries() {
            if let Some(key) = file.content.keys.first()
                && !this.has_certificate_for(file)
            {
                this.lone_keys.entry(key.public_key()).or_insert(file);
            }
        }
        this
    }

    fn add_authority(&mut self, authority: Arc<Authority>) {
        for certificate in &authority.certificates {
            let key_id = certificate.key_id().map(|id| Clue::KeyId(id.to_vec()));
            for clue in key_id
                .into_iter()
                .chain([Clue::Name(certificate.subject().clone())])
            {
                let issuers: &mut Vec<Issuer> = self.issuers.entry(clue).or_default();
                let has_room: bool = issuers.len() < CANDIDATES;
                match issuers.iter_mut().find(|i| i.certificate == *certificate) {
                    Some(issuer) if issuer.holders.len() < CANDIDATES => {
                        issuer.holders.push(authority.clone());
                    }
                    None if has_room => issuers.push(Issuer {
                        certificate: certificate.clone(),
                        holders: vec![authority.clone()],
                    }),
                    _ => {}
                }
            }
        }
        self.authorities.push(authority);
    }

    /// The files with the same stem beside `file`, and `file` itself.
    fn set(&self, file: &'a Entry) -> &[&'a File] {
        let set = self.sets.get(&(&file.group, naming::stem(&file.file_name)));
        set.map_or(&[], Vec::as_slice)
    }

    /// Whether a certificate file has the name that goes with a key's.
    pub(super) fn has_certificate_for(&self, key: &Entry) -> bool {
        let set = self.sets.get(&(&key.group, naming::stem(&key.file_name)));
        set.is_some_and(|set| set.iter().any(|other| is_certificate(other)))
    }

    /// The input with that name in that folder or Secret.
    pub(super) fn find(&self, group: &Group, file_name: &str) -> Option<File> {
        let set = self.sets.get(&(group, naming::stem(file_name)))?;
        let file = set.iter().find(|file| file.file_name == file_name)?;
        Some(File::clone(file))
    }

    /// The key for a certificate file: the one of its name, whether it fits or not, else one that fits.
    pub(super) fn key_for(&self, file: &'a File) -> Option<&'a File> {
        let named = || self.set(file).iter().copied().filter(|each| is_key(each));
        let fitting = || {
            let mut owners = file.content.certificates.iter();
            owners.find_map(|owner| self.lone_keys.get(owner.public_key()).copied())
        };
        let own: Option<&File> = file.content.has_key().then_some(file);
        // Of `server.key` and `server-key.pem`, the first goes with `server.crt`.
        let is_partner =
            |key: &&File| extension(&file.file_name) == "crt" && extension(&key.file_name) == "key";
        named()
            .find(is_partner)
            .or_else(|| named().find(|key| fits(key, file)))
            .or(own)
            .or_else(|| named().next())
            .or_else(fitting)
    }

    /// A CRL by the leaf's issuer that lists it, else the CRL of the trust file's name.
    pub(super) fn crl_for(&self, leaf: &File, trust: Option<&Authority>) -> Option<File> {
        let trust: Option<&File> = trust.and_then(|trust| trust.file.as_ref());
        let named = trust.and_then(|trust| {
            let set = self
                .sets
                .get(&(&trust.group, naming::stem(&trust.file_name)))?;
            set.iter().find(|file| is_crl(file))
        });
        let listing = leaf.content.certificates.first().and_then(|own| {
            let lists = |crl: &Crl| crl.serials().contains(own.serial());
            self.crls
                .get(own.issuer())?
                .iter()
                .find(|file| file.content.crl.as_deref().is_some_and(lists))
        });
        listing.or(named).map(|file| File::clone(file))
    }

    /// The CA files in a leaf's own folder or Secret.
    pub(super) fn beside(&self, leaf: &Entry) -> &[Arc<Authority>] {
        self.beside.get(&*leaf.group).map_or(&[], Vec::as_slice)
    }

    /// The keys of the CAs in a leaf's own folder or Secret that lie there too.
    pub(super) fn ca_keys_beside(&'a self, leaf: &Entry) -> impl Iterator<Item = &'a File> {
        let cas = self.beside(leaf).iter().take(CANDIDATES);
        cas.filter_map(|authority| {
            let ca: &File = authority.file.as_ref()?;
            let key: &File = self.key_for(ca)?;
            (key.group == ca.group && fits(key, ca)).then_some(key)
        })
    }

    /// The CAs that a leaf was most likely meant to be judged against.
    pub(super) fn trust_for(&self, leaf: &File, role: Role) -> Option<Arc<Authority>> {
        let chain: &[Certificate] = &leaf.content.certificates;
        let stem: String = naming::stem(&leaf.file_name);
        let mut beside: Vec<&Arc<Authority>> = self.beside(leaf).iter().take(CANDIDATES).collect();
        let is_retired = |ca: &&Arc<Authority>| ca.file.as_deref().is_some_and(naming::is_retired);
        if !beside.iter().all(is_retired) {
            beside.retain(|authority| !is_retired(authority));
        }

        let called = |words: &[&str]| {
            let is_called = |file: &Entry| naming::has_word(&file.file_name, words);
            beside
                .iter()
                .copied()
                .find(|ca| ca.file.as_deref().is_some_and(is_called))
        };
        // A member's trust file is the one that its name says, even with the wrong CA in it.
        let prescribed: Option<&Arc<Authority>> = match (&*leaf.group, role) {
            (_, Role::Peer) => called(&["peer", "peers"]),
            (Group::Folder(folder), Role::Client) if stem == "apiserver-etcd-client" => self
                .beside
                .get(&Group::Folder(folder.join("etcd")))
                .and_then(|cas| cas.first()),
            _ => None,
        };
        let by_issuer = || {
            let named = || beside.iter().copied().filter(|ca| ca.is_named_by(chain));
            named()
                .find(|ca| ca.signs(chain))
                .or_else(|| named().next())
        };
        // What is served, and what is in a Secret, goes with the CA file that it was deployed with.
        let is_served: bool = role.rules().is_dialled();
        let is_bound: bool =
            is_served || stem == "tls" || matches!(*leaf.group, Group::Secret { .. });
        let is_bound: bool = is_bound && self.beside(leaf).len() <= CANDIDATES;
        let deployed = || {
            called(&["server", "clients"])
                .or(beside.first().copied())
                .filter(|_| is_bound)
        };
        let elsewhere = || {
            let namesake = || self.candidates(chain).next().map(|(_, issuer)| issuer);
            let issuer: &Issuer = self.signer(chain).or_else(namesake)?;
            // A member cannot load a file that only another member has.
            let pattern: String = naming::pattern(&stem);
            issuer.nearest(leaf, |holder| match *holder.group == *leaf.group {
                true => !naming::is_retired(holder),
                false => !is_served || !self.kinds.contains(&(&holder.group, pattern.clone())),
            })
        };
        let own = || {
            let is_root = |each: &&Certificate| each.is_self_issued();
            let root: &Certificate = chain.iter().rfind(is_root)?;
            Some(Authority::of_certificates(&leaf.name, vec![root.clone()]))
        };
        let found = prescribed
            .or_else(by_issuer)
            .or_else(deployed)
            .or_else(elsewhere);
        found.cloned().or_else(own)
    }

    /// The name of a file among the inputs with the CA that signed `chain`.
    pub(super) fn file_with_signer(&self, chain: &[Certificate]) -> Option<&str> {
        Some(&self.signer(chain)?.holders.first()?.name)
    }

    fn signer(&self, chain: &[Certificate]) -> Option<&Issuer> {
        let mut candidates = self.candidates(chain);
        let found = candidates.find(|(below, issuer)| below.is_signed_by(&issuer.certificate));
        found.map(|(_, issuer)| issuer)
    }

    /// The CAs that have the name of an issuer in `chain`, each with the certificate that names it.
    fn candidates<'c>(
        &self,
        chain: &'c [Certificate],
    ) -> impl Iterator<Item = (&'c Certificate, &Issuer)> {
        chain.iter().take(CANDIDATES).flat_map(|below| {
            let key_id = below.authority_key_id().map(|id| Clue::KeyId(id.to_vec()));
            let clues = key_id
                .into_iter()
                .chain([Clue::Name(below.issuer().clone())]);
            let issuers = clues.filter_map(|clue| self.issuers.get(&clue)).flatten();
            let named = issuers.filter(|issuer| issuer.certificate.subject() == below.issuer());
            named.map(move |issuer| (below, issuer))
        })
    }
}

impl Issuer {
    fn nearest(&self, leaf: &Entry, is_usable: impl Fn(&Entry) -> bool) -> Option<&Arc<Authority>> {
        let place: Vec<&str> = leaf.group.path();
        let usable = self
            .holders
            .iter()
            .filter(|holder| holder.file.as_deref().is_none_or(&is_usable));
        usable.rev().max_by_key(|holder| {
            let file: Option<&File> = holder.file.as_ref();
            file.map(|file| closeness(&file.group.path(), &place))
        })
    }
}

/// Whether the first key of `key` belongs to a certificate of `file`.
pub(super) fn fits(key: &Entry, file: &Entry) -> bool {
    key.content.keys.first().is_some_and(|key| {
        let mut owners = file.content.certificates.iter();
        owners.any(|owner| owner.public_key() == key.public_key())
    })
}

// A file is what its ending says, and else what it holds, so that the wrong content is judged.

fn is_certificate(file: &Entry) -> bool {
    match &*extension(&file.file_name) {
        "crt" | "cer" | "cert" => true,
        "key" => false,
        _ => {
            file.content.has_certificate()
                || (file.content.is_empty() && !is_key(file) && !is_crl(file))
        }
    }
}

pub(super) fn is_key(file: &Entry) -> bool {
    match &*extension(&file.file_name) {
        "crt" | "cer" | "cert" => false,
        "key" => true,
        _ => {
            file.content.has_key()
                || (file.content.is_empty() && naming::has_word(&file.file_name, &["key"]))
        }
    }
}

pub(super) fn is_crl(file: &Entry) -> bool {
    let is_named: bool = file.content.is_empty() && naming::has_word(&file.file_name, &["crl"]);
    is_named || (file.content.crl.is_some() && !file.content.has_certificate())
}
