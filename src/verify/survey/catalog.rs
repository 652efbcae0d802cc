//! The inputs, indexed so that finding a leaf's key, CA or CRL takes the same time among ten
//! files as among ten thousand.

use std::collections::HashMap;
use std::sync::Arc;

use super::authority::Authority;
use super::{File, Survey, closeness, naming};
use crate::input::{Entry, Group, Inputs};
use crate::x509::{Certificate, DistinguishedName, PublicKey, Role};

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
    crls: HashMap<&'a DistinguishedName, &'a File>,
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
        };
        for file in inputs.entries() {
            let set = this
                .sets
                .entry((&file.group, naming::stem(&file.file_name)));
            set.or_insert_with(|| Vec::with_capacity(2)).push(file);
            if let Some(crl) = &file.content.crl {
                this.crls.entry(crl.issuer()).or_insert(file);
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
                && !this.set(file).iter().any(|other| is_certificate(other))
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
        named()
            .find(|key| fits(key, file))
            .or(own)
            .or_else(|| named().next())
            .or_else(fitting)
    }

    /// The CRL of the trust file's name, else one by the leaf's issuer.
    pub(super) fn crl_for(&self, leaf: &File, trust: Option<&Authority>) -> Option<File> {
        let trust: Option<&File> = trust.and_then(|trust| trust.file.as_ref());
        let named = trust.and_then(|trust| {
            let set = self
                .sets
                .get(&(&trust.group, naming::stem(&trust.file_name)))?;
            set.iter().find(|file| is_crl(file))
        });
        let issued = || self.crls.get(leaf.content.certificates.first()?.issuer());
        named.or_else(issued).map(|file| File::clone(file))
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
        let beside: &[Arc<Authority>] = self.beside(leaf);
        let nearby = || beside.iter().take(CANDIDATES);
        let is_bound: bool = naming::is_bound_to_folder(&stem);

        // A member's trust file is the one that its name says, even with the wrong CA in it.
        let purpose: &[&str] = match role {
            Role::Peer => &["peer", "peers"],
            _ => &["clients"],
        };
        let by_purpose = nearby().filter(|_| is_bound).find(|authority| {
            let file: Option<&File> = authority.file.as_ref();
            file.is_some_and(|file| naming::has_word(&file.file_name, purpose))
        });
        let by_issuer = || {
            let named = || nearby().filter(|authority| authority.is_named_by(chain));
            let signer = named().find(|authority| authority.signs(chain));
            signer.or_else(|| named().next())
        };
        let elsewhere = || {
            let signer: Option<&Issuer> = self.signer(chain);
            let namesake = || self.candidates(chain).next().map(|(_, issuer)| issuer);
            signer.or_else(namesake)?.nearest(leaf)
        };
        let own = || {
            let root: &Certificate = chain.last().filter(|root| root.is_self_issued())?;
            Some(Authority::of_certificates(&leaf.name, vec![root.clone()]))
        };

        let first_beside: Option<&Arc<Authority>> = beside.first();
        let is_crowded: bool = beside.len() > CANDIDATES;
        (by_purpose.or_else(by_issuer))
            .or(first_beside.filter(|_| is_bound && !is_crowded))
            .or_else(elsewhere)
            .or(first_beside)
            .cloned()
            .or_else(own)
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
    fn nearest(&self, leaf: &Entry) -> Option<&Arc<Authority>> {
        let place: Vec<&str> = leaf.group.path();
        self.holders.iter().rev().max_by_key(|holder| {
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

// A file with nothing readable in it is what its name says, so that it is judged as that.

fn is_certificate(file: &Entry) -> bool {
    file.content.has_certificate() || (file.content.is_empty() && !is_key(file) && !is_crl(file))
}

pub(super) fn is_key(file: &Entry) -> bool {
    file.content.has_key()
        || (file.content.is_empty() && naming::has_word(&file.file_name, &["key"]))
}

fn is_crl(file: &Entry) -> bool {
    let is_named: bool = file.content.is_empty() && naming::has_word(&file.file_name, &["crl"]);
    is_named || (file.content.crl.is_some() && !file.content.has_certificate())
}
