//! The certificates, keys and CRLs in one file.

use std::collections::HashMap;
use std::sync::Arc;

use data_encoding::BASE64;
use zeroize::Zeroizing;

use super::entry::{Entry, File, Group};
use super::inputs::Pool;
use crate::text::yaml::{self, Node};
use crate::text::{Wiped, limits};
use crate::x509::container::{self, ContainerError, Unlocker};
use crate::x509::pem::{self, Block, Format};
use crate::x509::{
    Certificate, CertificateError, CertificateRequest, Crl, KeyError, PrivateKey, chain_pem,
};

/// What a file of PEM or DER, or a container, holds, read leniently.
#[derive(Debug, Default)]
pub(crate) struct Content {
    /// Those that can be read, in the file's order. Those of a container are sorted as a chain.
    pub(crate) certificates: Vec<Certificate>,
    /// Why another one cannot be read.
    pub(crate) certificate_fault: Option<CertificateError>,
    /// Those that can be read, in the file's order.
    pub(crate) keys: Vec<PrivateKey>,
    /// Why another one cannot be read. An encrypted key gives [`KeyError::Encrypted`].
    pub(crate) key_fault: Option<KeyError>,
    pub(crate) crl: Option<Box<Crl>>,
    pub(crate) requests: Vec<CertificateRequest>,
    /// The kind of container that the file is.
    pub(crate) container: Option<Format>,
    /// Why it could not be opened.
    pub(crate) container_fault: Option<ContainerError>,
    /// Whether there is a request, a public key or some other block.
    pub(crate) has_other: bool,
}

impl Content {
    /// Reads all that needs no passphrase, not even an empty one.
    pub(crate) fn read(bytes: &[u8]) -> Self {
        Self::read_with(bytes, None)
    }

    /// With an `unlocker`, also opens PKCS#12 and encrypted keys.
    pub(crate) fn read_with(bytes: &[u8], unlocker: Option<&Unlocker<'_>>) -> Self {
        let scan = pem::scan(bytes);
        let mut content = Self::default();
        for block in &scan.blocks {
            match block.container() {
                Some(format) => content.add_container(format, block, unlocker),
                None => content.add(block, unlocker),
            }
        }
        for block in &scan.damaged {
            if pem::is_certificate(&block.label) || block.label == "PKCS7" {
                content.certificate_fault = Some(CertificateError::DamagedPem { line: block.line });
            } else if is_key(&block.label) {
                content.key_fault = Some(KeyError::Malformed);
            }
        }
        if content.container.is_some() {
            content.put_leaf_first();
        }
        content.certificates.shrink_to_fit();
        content.keys.shrink_to_fit();
        content
    }

    pub(crate) fn has_certificate(&self) -> bool {
        !self.certificates.is_empty() || self.certificate_fault.is_some()
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.keys.is_empty() || self.key_fault.is_some()
    }

    /// Whether there is no certificate, key or CRL, not even a damaged one.
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_certificate() && !self.has_key() && self.crl.is_none()
    }

    /// Whether a passphrase might show more.
    pub(crate) fn is_locked(&self) -> bool {
        self.key_fault == Some(KeyError::Encrypted)
            || self.container_fault == Some(ContainerError::Encrypted)
    }

    /// The certificates and the first key.
    pub(crate) fn to_pem(&self) -> Wiped {
        let key = self
            .keys
            .first()
            .map(PrivateKey::traditional_pem)
            .unwrap_or_default();
        Wiped::new([chain_pem(&self.certificates).as_bytes(), key.as_bytes()].concat())
    }

    fn add(&mut self, block: &Block, unlocker: Option<&Unlocker<'_>>) {
        // DER has no label to go by, so it is tried as each kind in turn.
        let has_label = !block.label.is_empty();
        if block.may_be_certificate() {
            let certificate = Certificate::from_der(block.certificate_der());
            if has_label || certificate.is_ok() {
                return self.add_certificate(certificate);
            }
        }
        if block.may_be("PRIVATE KEY") {
            let key = PrivateKey::open(block, unlocker.unwrap_or(&Unlocker::new(None)));
            if has_label || !matches!(key, Err(KeyError::Malformed)) {
                return self.add_key(key);
            }
        }
        if block.may_be("CRL")
            && let Ok(crl) = Crl::read(&block.der)
        {
            self.crl.get_or_insert(Box::new(crl));
            return;
        }
        if block.may_be("CERTIFICATE REQUEST") {
            self.requests.extend(CertificateRequest::read(&block.der));
        }
        self.has_other = true;
    }

    fn add_container(&mut self, format: Format, block: &Block, unlocker: Option<&Unlocker<'_>>) {
        self.container = Some(format);
        let opened = match unlocker {
            None if format == Format::Pkcs12 => Err(ContainerError::Encrypted),
            _ => container::open(format, &block.der, unlocker.unwrap_or(&Unlocker::new(None))),
        };
        match opened {
            Ok(opened) => {
                for der in &opened.certificates {
                    self.add_certificate(Certificate::from_der(der));
                }
                for der in &opened.keys {
                    self.add_key(PrivateKey::from_der(der));
                }
            }
            Err(fault) => self.container_fault = Some(fault),
        }
    }

    fn add_certificate(&mut self, certificate: Result<Certificate, CertificateError>) {
        match certificate {
            Ok(_) if self.certificates.len() == limits::CERTIFICATES => {
                self.certificate_fault = Some(CertificateError::TooMany);
            }
            Ok(certificate) => self.certificates.push(certificate),
            Err(fault) => self.certificate_fault = Some(fault),
        }
    }

    fn add_key(&mut self, key: Result<PrivateKey, KeyError>) {
        match key {
            Ok(key) => self.keys.push(key),
            Err(fault) => {
                self.key_fault.get_or_insert(fault);
            }
        }
    }

    /// Sorts the certificates as a chain: the key's own or else a leaf, its issuers, then the rest.
    fn put_leaf_first(&mut self) {
        let certificates = std::mem::take(&mut self.certificates);
        let key = self.keys.first().map(PrivateKey::public_key);
        let rank = |each: &&Certificate| {
            (
                Some(each.public_key()) != key,
                each.is_meant_as_ca(),
                each.is_self_issued(),
            )
        };
        let mut by_subject: HashMap<_, _> = certificates
            .iter()
            .rev()
            .map(|each| (each.subject(), each))
            .collect();
        let mut places = HashMap::new();
        let mut next = certificates.iter().min_by_key(rank);
        while let Some(certificate) = next {
            let place = places.len();
            places.entry(certificate.fingerprint()).or_insert(place);
            next = by_subject.remove(certificate.issuer());
        }
        self.certificates = certificates.clone();
        self.certificates.sort_by_key(|each| {
            places
                .get(&each.fingerprint())
                .copied()
                .unwrap_or(usize::MAX)
        });
    }
}

fn is_key(label: &str) -> bool {
    label.ends_with("PRIVATE KEY")
}

// Certificates and keys inside other documents, such as a kubeconfig or Talos's secrets.
//
// Any value that is PEM, or PEM in base64, counts as a file. The values of one mapping lie side
// by side, as the files of a folder do.

const BEGIN: &str = "-----BEGIN ";

/// How base64 spells [`BEGIN`].
pub(super) const BEGIN_IN_BASE64: &str = "LS0tLS1CRUdJTi";

/// How deep documents may stand within documents.
const NESTING: usize = 2;

pub(crate) fn may_be_in(text: &str) -> bool {
    text.contains(BEGIN) || text.contains(BEGIN_IN_BASE64)
}

/// The certificates, keys and CRLs in the documents of `file`.
pub(crate) fn entries(file: &str, documents: &[&Node], pool: &Pool) -> Vec<File> {
    let mut search = Search::new(file, pool);
    search.visit_documents(documents);
    search.found
}

/// The same, in a value of a Secret or a ConfigMap that may be a document.
pub(crate) fn entries_in_text(name: &str, text: &str, pool: &Pool) -> Vec<File> {
    let mut search = Search::new(name, pool);
    search.visit_text(text);
    search.found
}

struct Search<'a> {
    file: &'a str,
    pool: &'a Pool,
    /// The keys that lead to the value in hand.
    path: Vec<String>,
    found: Vec<File>,
    /// How many documents the value in hand lies within.
    nesting: usize,
}

impl<'a> Search<'a> {
    fn new(file: &'a str, pool: &'a Pool) -> Self {
        Self {
            file,
            pool,
            path: Vec::new(),
            found: Vec::new(),
            nesting: 0,
        }
    }

    fn visit(&mut self, node: &Node) {
        if let Some(bytes) = node.text().and_then(pem) {
            return self.add(bytes);
        } else if let Some(text) = node.text()
            && self.nesting < NESTING
        {
            return self.visit_text(text);
        }
        for entry in node.entries() {
            self.visit_under(entry.key.clone(), &entry.value);
        }
        self.visit_list(node.items().iter());
    }

    /// A value may be a document itself, as a kubeconfig in a Secret is.
    fn visit_text(&mut self, text: &str) {
        if may_be_in(text) {
            self.nesting += 1;
            let documents = yaml::documents(text).unwrap_or_default();
            self.visit_documents(&Vec::from_iter(&documents));
            self.nesting -= 1;
        }
    }

    fn visit_documents(&mut self, documents: &[&Node]) {
        match documents {
            [only] => self.visit(only),
            _ => self.visit_list(documents.iter().copied()),
        }
    }

    fn visit_list<'n>(&mut self, items: impl Iterator<Item = &'n Node>) {
        for (index, item) in items.enumerate() {
            self.visit_under(index.to_string(), item);
        }
    }

    fn visit_under(&mut self, key: String, node: &Node) {
        self.path.push(key);
        self.visit(node);
        self.path.pop();
    }

    fn add(&mut self, bytes: Vec<u8>) {
        let bytes = Arc::new(Wiped::new(bytes));
        let Some((key, parents)) = self.path.split_last() else {
            return;
        };
        let group = Arc::new(Group::Embedded {
            file: self.file.to_owned(),
            path: parents.join("."),
        });
        let entry = Entry::of_value(&group, key, &bytes, self.pool);
        if !entry.content.is_empty() {
            self.found.push(Arc::new(entry));
        }
    }
}

/// The PEM that a program gets from a value.
fn pem(value: &str) -> Option<Vec<u8>> {
    let value = value.trim_start();
    if value.starts_with(BEGIN_IN_BASE64) {
        let unwrapped = Zeroizing::new(value.split_whitespace().collect::<String>());
        return BASE64.decode(unwrapped.as_bytes()).ok();
    }
    value.starts_with(BEGIN).then(|| value.into())
}
