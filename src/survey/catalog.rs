//! Sorts certificate files into leaves and trust files, and finds the trust file for a leaf.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::authority::Authority;
use super::check::Options;
use crate::report::Report;
use crate::scan::{self, CANDIDATES, Entry, File, Found, Group, Index, Inputs, closeness};
use crate::verify::{RawFile, Revocations, Verifier};
use crate::x509::{Certificate, Fingerprint, Role};

/// Words in the name of a trust file for the peer port, and of one for the client port.
const PEER_WORDS: [&str; 2] = ["peer", "peers"];
const SERVER_WORDS: [&str; 2] = ["server", "clients"];

pub(super) struct Catalog<'a> {
    pub(super) options: &'a Options,
    pub(super) inputs: &'a Inputs,
    pub(super) index: &'a Index<'a>,
    pub(super) leaves: Vec<&'a File>,
    pub(super) authorities: Vec<Arc<Authority>>,
    beside: HashMap<&'a Group, Vec<Arc<Authority>>>,
    /// For each trusted CA, some of the trust files and keysets that have it.
    holders: HashMap<Fingerprint, Vec<Arc<Authority>>>,
    /// Each folder with the patterns of its leaves' names, which tell another member's folder.
    kinds: HashSet<(&'a Group, String)>,
    /// The CRL files by their address, each read when it is first needed.
    crls: HashMap<usize, OnceLock<CrlFile>>,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(options: &'a Options, index: &'a Index<'a>) -> Self {
        let inputs = index.inputs();
        let entries = inputs.entries().iter();
        let crls = entries.filter(|file| file.is_crl() || file.content.crl.is_some());
        let mut this = Self {
            options,
            inputs,
            index,
            leaves: Vec::new(),
            authorities: Vec::new(),
            beside: HashMap::new(),
            holders: HashMap::new(),
            kinds: HashSet::new(),
            crls: crls.map(|file| (address(file), OnceLock::new())).collect(),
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
                    let pattern = scan::pattern(&scan::stem(&file.file_name));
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

    /// A CRL by the leaf's issuer that lists it, else the CRL of the trust file's name.
    pub(super) fn crl_for(&self, leaf: &File, trust: Option<&Authority>) -> Option<CrlFile> {
        let trust = trust.and_then(|trust| trust.file.as_ref());
        let named = trust.and_then(|trust| self.index.set(trust).find(|file| file.is_crl()));
        let listing = leaf.content.certificates.first().and_then(|own| {
            let files = self.index.crls_naming(own.issuer()).iter();
            let mut crls = files.filter_map(|file| self.crl(file));
            crls.find(|crl| crl.revocations.lists(own.serial()))
        });
        listing.or_else(|| self.crl(named?)).cloned()
    }

    fn crl(&self, file: &File) -> Option<&CrlFile> {
        let crl = self.crls.get(&address(file))?;
        Some(crl.get_or_init(|| CrlFile::read(file)))
    }

    /// The CA files in a leaf's own folder or Secret.
    pub(super) fn beside(&self, leaf: &Entry) -> &[Arc<Authority>] {
        self.beside.get(&*leaf.group).map_or(&[], Vec::as_slice)
    }

    /// The keys of the CAs in a leaf's own folder or Secret that lie there too.
    pub(super) fn ca_keys_beside(&'a self, leaf: &Entry) -> impl Iterator<Item = &'a File> {
        let cas = self.beside(leaf).iter().take(CANDIDATES);
        cas.filter_map(|authority| {
            let ca = authority.file.as_ref()?;
            let key = self.index.key_file_for(ca)?;
            (key.group == ca.group && key.has_key_of(ca)).then_some(key)
        })
    }

    /// The CAs that a leaf was most likely meant to be judged against.
    pub(super) fn trust_for(&self, leaf: &File, role: Role) -> Option<Arc<Authority>> {
        let chain = &leaf.content.certificates;
        let stem = scan::stem(&leaf.file_name);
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
            let pattern = scan::pattern(&stem);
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
    pub(super) fn file_with_signer(&self, chain: &[Certificate]) -> Option<&str> {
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

/// Tells files apart, since two may share a name.
fn address(file: &File) -> usize {
    Arc::as_ptr(file).addr()
}

fn is_called(ca: &Authority, words: &[&str]) -> bool {
    let file = ca.file.as_ref();
    file.is_some_and(|file| scan::has_word(&file.file_name, words))
}

/// Whether a document, such as cfssl's JSON, merely repeats a certificate that is in a file too.
fn is_repeated(index: &Index<'_>, file: &Entry) -> bool {
    let is_embedded = |entry: &Entry| matches!(*entry.group, Group::Embedded { .. });
    let found = || index.get(file.content.certificates.first()?.fingerprint());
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

/// A CRL file as etcd reads it, read once for all the leaves that are looked up in it.
#[derive(Clone)]
pub(super) struct CrlFile {
    pub(super) file: File,
    pub(super) revocations: Arc<Revocations>,
}

impl CrlFile {
    pub(super) fn read(file: &File) -> Self {
        Self {
            file: file.clone(),
            revocations: Arc::new(Revocations::read(RawFile::new(&file.name, &file.bytes))),
        }
    }

    /// Judges the file with no leaf.
    pub(super) fn check_alone(&self, options: &Options) -> Report {
        let verifier = options.tune(Verifier::without_trust(options.now));
        verifier.revocations(self.revocations.clone()).check_trust()
    }
}
