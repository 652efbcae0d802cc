//! The inputs, indexed so that finding a certificate's key, signer or CRL takes the same time
//! among ten files as among ten thousand.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use super::entry::{Entry, File, Group, extension};
use super::inputs::Inputs;
use super::load::KeysetFile;
use super::naming::{has_word, stem};
use crate::keyset::{Generation, KeysetError};
use crate::text::{limits, printable};
use crate::x509::{
    Certificate, Crl, DistinguishedName, Fingerprint, KeyError, PrivateKey, PublicKey,
};

/// How many certificates of one name are tried.
pub(crate) const CANDIDATES: usize = 32;

/// Every distinct certificate, key and CRL among some [`Inputs`].
pub(crate) struct Index<'a> {
    inputs: &'a Inputs,
    certificates: Vec<Found<'a>>,
    by_fingerprint: HashMap<Fingerprint, usize>,
    by_hint: HashMap<IssuerHint<'a>, Vec<usize>>,
    by_public_key: HashMap<&'a PublicKey, Vec<usize>>,
    keys: HashMap<&'a PublicKey, &'a PrivateKey>,
    /// By the name of the file.
    key_faults: BTreeMap<&'a str, KeyError>,
    /// Key files with no certificate file of their own name.
    unpaired_keys: HashMap<&'a PublicKey, &'a File>,
    /// The files of one folder or Secret that have one stem.
    sets: HashMap<(&'a Group, String), Vec<&'a File>>,
    crls: HashMap<&'a DistinguishedName, Vec<&'a File>>,
    crls_past_limit: Vec<&'a File>,
}

/// A certificate, and every place where it was found.
#[derive(Debug)]
pub(crate) struct Found<'a> {
    pub(crate) certificate: &'a Certificate,
    /// The files and Secret values that hold it. Empty if it is only in a keyset.
    pub(crate) entries: Vec<&'a File>,
    /// The kOps keysets that have it as a generation.
    pub(crate) keysets: Vec<&'a KeysetFile>,
}

/// What a certificate tells about its issuer.
#[derive(PartialEq, Eq, Hash)]
enum IssuerHint<'a> {
    Name(&'a DistinguishedName),
    KeyId(&'a [u8]),
}

impl<'a> Index<'a> {
    pub(crate) fn new(inputs: &'a Inputs) -> Self {
        let mut this = Self {
            inputs,
            certificates: Vec::new(),
            by_fingerprint: HashMap::new(),
            by_hint: HashMap::new(),
            by_public_key: HashMap::new(),
            keys: HashMap::new(),
            key_faults: BTreeMap::new(),
            unpaired_keys: HashMap::new(),
            sets: HashMap::new(),
            crls: HashMap::new(),
            crls_past_limit: Vec::new(),
        };
        for entry in inputs.entries() {
            this.add_entry(entry);
        }
        for file in inputs.keysets() {
            let generations = file.keyset.iter().flat_map(|keyset| keyset.generations());
            for certificate in generations.filter_map(Generation::certificate) {
                this.found(certificate).keysets.push(file);
            }
        }

        // Leaves that share a CA's name must not keep it from being tried.
        for namesakes in this.by_hint.values_mut() {
            namesakes.sort_by_key(|&at| !this.certificates[at].certificate.is_meant_as_ca());
            namesakes.truncate(CANDIDATES);
        }
        for entry in inputs.entries() {
            if let Some(key) = entry.content.keys.first()
                && !this.has_certificate_for(entry)
            {
                this.unpaired_keys.entry(key.public_key()).or_insert(entry);
            }
        }
        this
    }

    fn add_entry(&mut self, entry: &'a File) {
        let content = &entry.content;
        let set = self.sets.entry((&entry.group, stem(&entry.file_name)));
        set.or_insert_with(|| Vec::with_capacity(2)).push(entry);
        for certificate in &content.certificates {
            self.found(certificate).entries.push(entry);
        }
        let keys = content.keys.iter();
        self.keys.extend(keys.map(|key| (key.public_key(), key)));
        if let Some(fault) = &content.key_fault {
            self.key_faults.insert(&entry.name, fault.clone());
        }
        if let Some(crl) = &content.crl {
            let known = self.crls.entry(crl.issuer()).or_default();
            if known.iter().any(|other| other.bytes == entry.bytes) {
                return;
            }
            if known.len() < limits::CRLS {
                known.push(entry);
            } else {
                self.crls_past_limit.push(entry);
            }
        }
    }

    fn found(&mut self, certificate: &'a Certificate) -> &mut Found<'a> {
        let next = self.certificates.len();
        let fingerprint = certificate.fingerprint();
        let at = *self.by_fingerprint.entry(fingerprint).or_insert(next);
        if at == next {
            let key_id = certificate.key_id().map(IssuerHint::KeyId);
            for hint in key_id
                .into_iter()
                .chain([IssuerHint::Name(certificate.subject())])
            {
                self.by_hint.entry(hint).or_default().push(at);
            }
            let owners = self.by_public_key.entry(certificate.public_key());
            owners.or_default().push(at);
            self.certificates.push(Found {
                certificate,
                entries: Vec::new(),
                keysets: Vec::new(),
            });
        }
        &mut self.certificates[at]
    }

    pub(crate) fn inputs(&self) -> &'a Inputs {
        self.inputs
    }
}

/// Certificates and their signers.
impl<'a> Index<'a> {
    /// Each certificate once, in the order found.
    pub(crate) fn certificates(&self) -> &[Found<'a>] {
        &self.certificates
    }

    pub(crate) fn get(&self, fingerprint: Fingerprint) -> Option<&Found<'a>> {
        self.certificates
            .get(*self.by_fingerprint.get(&fingerprint)?)
    }

    /// The certificates that are for a key.
    pub(crate) fn owners_of(&self, key: &'a PublicKey) -> impl Iterator<Item = &Found<'a>> {
        let positions = self.by_public_key.get(key).into_iter().flatten();
        positions.map(|&at| &self.certificates[at])
    }

    /// The certificates whose subject is `child`'s issuer, the likeliest signers first. One may
    /// come twice.
    pub(crate) fn named_as_issuer<'s>(
        &'s self,
        child: &'s Certificate,
    ) -> impl Iterator<Item = &'s Found<'a>> {
        let by_hint: &HashMap<IssuerHint<'s>, Vec<usize>> = &self.by_hint;
        let key_id = child.authority_key_id().map(IssuerHint::KeyId);
        let hints = key_id.into_iter().chain([IssuerHint::Name(child.issuer())]);
        let positions = hints.filter_map(move |hint| by_hint.get(&hint)).flatten();
        let candidates = positions.map(|&at| &self.certificates[at]);
        candidates.filter(|found| found.certificate.subject() == child.issuer())
    }

    /// Of the certificates for the key that signed `child`, the one that lasts longest. A
    /// self-signed certificate is its own signer.
    pub(crate) fn signer_of<'s>(&'s self, child: &'s Certificate) -> Option<&'s Found<'a>> {
        let signer = self
            .named_as_issuer(child)
            .find(|found| child.is_signed_by(found.certificate))?;
        let key = signer.certificate.public_key();
        self.named_as_issuer(child)
            .filter(|found| found.certificate.public_key() == key)
            .max_by_key(|found| found.certificate.not_after())
    }

    /// The CRLs that name `issuer`, without repeats.
    pub(crate) fn crls_naming<'s>(&'s self, issuer: &'s DistinguishedName) -> &'s [&'a File] {
        self.crls.get(issuer).map_or(&[], Vec::as_slice)
    }

    /// The CRLs that [`crls_naming`](Self::crls_naming) leaves out.
    pub(crate) fn crls_past_limit(&self) -> &[&'a File] {
        &self.crls_past_limit
    }

    /// Every CRL that one of `cas` signed, with its file.
    pub(crate) fn crls_signed_by(
        &self,
        cas: &[Certificate],
    ) -> impl Iterator<Item = (&'a Entry, &'a Crl)> {
        let entries = self.inputs.entries().iter();
        let crls = entries.filter_map(|entry| Some((&**entry, entry.content.crl.as_deref()?)));
        crls.filter(|(_, crl)| cas.iter().any(|ca| crl.is_signed_by(ca)))
    }
}

/// Keys, and files that belong together.
impl<'a> Index<'a> {
    /// The private key of a certificate, in whichever file it is.
    pub(crate) fn private_key<'s>(&'s self, owner: &'s Certificate) -> Option<&'s PrivateKey> {
        self.keys.get(owner.public_key()).copied()
    }

    /// The private key of a certificate, or the name of the file to blame and why.
    pub(crate) fn key_of(&self, found: &Found<'a>) -> Result<&PrivateKey, (&'a str, KeysetError)> {
        if let Some(key) = self.private_key(found.certificate) {
            return Ok(key);
        }

        let has_key = |entry: &&File| entry.content.has_key();
        let mut named = found.entries.iter().flat_map(|entry| self.set(entry));
        let only_key = || {
            let mut keys = self.inputs.entries().iter().filter(has_key);
            match &*self.certificates {
                [_] => keys.next().filter(|_| keys.next().is_none()),
                _ => None,
            }
        };
        let Some(meant) = named.find(has_key).or_else(only_key) else {
            return Err((found.name(), KeysetError::NoKey));
        };
        let fault = self.key_faults.get(&*meant.name).cloned();
        Err((&meant.name, fault.unwrap_or(KeyError::Mismatch).into()))
    }

    /// The names of the files whose key cannot be read, and why.
    pub(crate) fn key_faults(&self) -> impl Iterator<Item = (&'a str, &KeyError)> {
        self.key_faults.iter().map(|(name, fault)| (*name, fault))
    }

    /// The key file that would be deployed with a certificate file: the one of its name, whether
    /// it fits or not, else one that fits.
    pub(crate) fn key_file_for(&self, file: &'a File) -> Option<&'a File> {
        let named = || self.set(file).filter(|each| each.is_key());
        let fitting = || {
            let mut owners = file.content.certificates.iter();
            owners.find_map(|owner| self.unpaired_keys.get(owner.public_key()).copied())
        };
        let own = file.content.has_key().then_some(file);
        // Of `server.key` and `server-key.pem`, the first goes with `server.crt`.
        let is_partner =
            |key: &&File| extension(&file.file_name) == "crt" && extension(&key.file_name) == "key";
        named()
            .find(is_partner)
            .or_else(|| named().find(|key| key.has_key_of(file)))
            .or(own)
            .or_else(|| named().next())
            .or_else(fitting)
    }

    /// If `file` is named as a key and holds a certificate, the file of its name that holds the key.
    pub(crate) fn swapped_with(&self, file: &Entry) -> Option<&'a File> {
        let says_key = |file: &Entry| has_word(&file.file_name, &["key"]);
        let holds_key = |file: &Entry| file.content.has_key() && !file.content.has_certificate();
        if !says_key(file) || !file.is_certificate() || file.content.has_key() {
            return None;
        }
        self.set(file)
            .find(|other| !says_key(other) && holds_key(other))
    }

    /// Whether a certificate file has the name that goes with a key file's.
    pub(crate) fn has_certificate_for(&self, key: &Entry) -> bool {
        self.set(key).any(|other| other.is_certificate())
    }

    /// The files with the same stem beside `file`, and `file` itself.
    pub(crate) fn set<'s>(&'s self, file: &'s Entry) -> impl Iterator<Item = &'a File> {
        self.with_stem(&file.group, &file.file_name).iter().copied()
    }

    /// The input with that name in that folder or Secret.
    pub(crate) fn find(&self, group: &Group, file_name: &str) -> Option<&'a File> {
        let mut set = self.with_stem(group, file_name).iter().copied();
        set.find(|file| file.file_name == file_name)
    }

    fn with_stem<'s>(&'s self, group: &'s Group, file_name: &str) -> &'s [&'a File] {
        let sets: &HashMap<(&'s Group, String), Vec<&'a File>> = &self.sets;
        sets.get(&(group, stem(file_name)))
            .map_or(&[], Vec::as_slice)
    }
}

impl<'a> Found<'a> {
    /// The name of the first place where it was found.
    pub(crate) fn name(&self) -> &'a str {
        let in_entry = self.entries.first().map(|&entry| &*entry.name);
        let in_keyset = self.keysets.first().map(|&keyset| &*keyset.name);
        in_entry.or(in_keyset).unwrap_or_default()
    }

    /// The certificate, and whatever its first file sends along with it.
    pub(crate) fn chain(&self) -> &'a [Certificate] {
        match self.entries.first().map(|&e| &*e.content.certificates) {
            Some(chain @ [first, ..]) if first == self.certificate => chain,
            _ => std::slice::from_ref(self.certificate),
        }
    }
}

impl fmt::Display for Found<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.certificate.subject();
        write!(f, "{} ({subject})", printable(self.name()))
    }
}
