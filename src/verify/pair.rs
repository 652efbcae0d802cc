//! A `--cert-file` with its key: the leaf and the intermediates that go into a handshake.

use super::files::{self, PemFile, RawFile, container, readable_key, refused, unparsable};
use super::leaf::Sourced;
use super::trust::Pool;
use crate::report::{Code, Finding, Report, Severity};
use crate::x509::{Certificate, PrivateKey, pem};

/// Go reads no Certificate message over this. Each certificate adds 5 bytes, and the message 4.
const CHAIN_BYTES: usize = 256 << 10;

/// Go refuses a handshake in which any certificate has a larger RSA key.
const RSA_BITS: u64 = 8192;

/// The certificates that one side sends in a handshake.
pub(crate) struct Presented {
    pub(crate) leaf: Sourced,
    pub(crate) intermediates: Pool,
    /// Why an intermediate may be missing. It is reported in place of the missing issuer.
    pub(crate) gap: Option<Finding>,
}

impl Presented {
    /// A chain whose leaf is known to come first.
    pub(crate) fn of(name: &str, chain: &[Certificate], report: &mut Report) -> Option<Self> {
        if chain.is_empty() {
            let message = "the chain is empty";
            let fix = "give the leaf, then any intermediates";
            report.push(Finding::error(Code::NothingToCheck, name, message, fix));
        }
        let sourced = Sourced::all(chain, name);
        report.push_all(handshake_faults(name, &sourced));
        Self::new(sourced, 0, None)
    }

    /// `None` if the leaf cannot be read, which the report then says.
    pub(crate) fn read(
        certificate: RawFile<'_>,
        key: Option<RawFile<'_>>,
        report: &mut Report,
    ) -> Option<Self> {
        let (mut pem_file, mut key_file) = (PemFile::read(certificate), key.map(PemFile::read));
        if let Some(key_file) = key_file.as_mut().filter(|key| are_swapped(&pem_file, key)) {
            let (certificate, key) = (certificate.name, key_file.file.name);
            let message = format!("the file holds the key, and {key} holds the certificate");
            report.push(Finding::error(
                Code::ForeignBlock,
                certificate,
                message,
                "swap the two",
            ));
            std::mem::swap(&mut pem_file, key_file);
        }

        let mut key_findings = Vec::new();
        let private_key = key_file
            .as_ref()
            .and_then(|pem_file| files::read(pem_file, &mut key_findings));
        let file_with_key = private_key.as_ref().and(key);
        key_findings.extend(file_with_key.and_then(|file| readable_key(file.name, file.mode)));
        let key = private_key.zip(key_file.map(|pem_file| pem_file.file.name));
        let presented = Self::assemble(&pem_file, key, report);

        // A certificate for a key that Go cannot use is reported once, as the certificate's fault.
        let leaf_key = presented
            .as_ref()
            .map(|chain| chain.leaf.certificate.public_key());
        let is_reported = leaf_key.is_some_and(|key| !key.suits_tls());
        key_findings.retain(|finding| !is_reported || finding.code() != Code::KeyUnusable);
        report.push_all(key_findings);
        presented
    }

    fn assemble(
        pem_file: &PemFile<'_>,
        key: Option<(PrivateKey, &str)>,
        report: &mut Report,
    ) -> Option<Self> {
        let name = pem_file.file.name;
        let (mut certificates, mut gap, mut leaf_is_unreadable) = (Vec::new(), None, false);
        let blocks = pem_file
            .visible
            .iter()
            .filter(|block| block.label == "CERTIFICATE");
        for (index, block) in blocks.enumerate() {
            match pem_file.file.certificate(index, &block.der) {
                Ok(certificate) => certificates.push(certificate),
                Err(defect) => {
                    let which = format!("certificate {} of the file", index + 1);
                    let finding = match block.container() {
                        Some(format) => container(name, format),
                        None => unparsable(name, &which, &defect),
                    };
                    report.push(gap.insert(finding).clone());
                    leaf_is_unreadable |= index == 0;
                }
            }
        }
        let mut sourced = Sourced::all(&certificates, name);
        report.push_all(handshake_faults(name, &sourced));
        sourced.extend(pem_file.hidden_certificates());
        sourced.extend(mislabelled(pem_file));

        let damage = pem_file.damage(pem::is_certificate);
        let skipped = sourced
            .iter()
            .filter_map(|sourced| sourced.hidden.clone())
            .chain(damage.clone());
        report.push_all(skipped.map(|finding| finding.with_severity(Severity::Warning)));
        if leaf_is_unreadable {
            return None;
        }
        let Some(first) = sourced.first() else {
            report
                .push(damage.unwrap_or_else(|| pem_file.lacks("certificate", Code::ForeignBlock)));
            return None;
        };

        let position = match &key {
            Some((key, _)) => sourced
                .iter()
                .position(|sourced| key.public_key() == sourced.certificate.public_key()),
            None => guess_leaf(&sourced),
        };
        match (position.and_then(|at| sourced.get(at)), &key) {
            (Some(leaf), _) if leaf.hidden.is_some() => report.push_all(leaf.hidden.clone()),
            (Some(leaf), _) if position > Some(0) => report.push(out_of_order(first, leaf)),
            (Some(_), _) => {}
            // The leaf is likely the block that is damaged.
            (None, _) if damage.is_some() && (key.is_some() || first.certificate.is_ca()) => {
                report.push_all(damage);
                return None;
            }
            (None, key) => {
                report.push_all(first.hidden.clone());
                let certificate = &first.certificate;
                if certificate.public_key().suits_tls() && certificate.defect().is_none() {
                    report.push_all(key.as_ref().map(|(_, file)| mismatch(file, first)));
                }
            }
        }
        Self::new(sourced, position.unwrap_or(0), gap.or(damage))
    }

    fn new(mut sourced: Vec<Sourced>, leaf: usize, gap: Option<Finding>) -> Option<Self> {
        let leaf = (leaf < sourced.len()).then(|| sourced.remove(leaf))?;
        Some(Self {
            leaf,
            intermediates: Pool::new(sourced),
            gap,
        })
    }

    /// The certificates that are sent, leaf first.
    pub(crate) fn sent(&self) -> impl Iterator<Item = &Sourced> {
        [&self.leaf].into_iter().chain(self.intermediates.visible())
    }
}

fn are_swapped(certificate: &PemFile<'_>, key: &PemFile<'_>) -> bool {
    let has_certificate = |pem_file: &PemFile<'_>| {
        let mut blocks = pem_file.visible.iter().chain(&pem_file.hidden);
        blocks.any(pem::Block::may_be_certificate)
    };
    let holds_key = !has_certificate(certificate) && files::has_key(certificate);
    holds_key && has_certificate(key) && !files::has_key(key)
}

/// Finds a leaf that is out of order when there is no key to tell: the file starts with a CA, and
/// also holds a leaf and that leaf's issuer.
fn guess_leaf(sourced: &[Sourced]) -> Option<usize> {
    sourced.first().filter(|first| first.certificate.is_ca())?;
    let position = sourced
        .iter()
        .position(|sourced| !sourced.certificate.is_ca())?;
    let leaf = &sourced.get(position)?.certificate;
    let is_above =
        |ca: &Sourced| ca.certificate.is_ca() && ca.certificate.subject() == leaf.issuer();
    sourced.iter().any(is_above).then_some(position)
}

/// Certificates under a label that OpenSSL takes and Go does not.
fn mislabelled(pem_file: &PemFile<'_>) -> Vec<Sourced> {
    let blocks = pem_file
        .visible
        .iter()
        .filter(|block| block.label != "CERTIFICATE");
    let read = |block: &pem::Block| {
        let certificate = Certificate::read(&block.der).ok()?;
        let message = format!(
            "a certificate is labelled {}, and etcd skips all labels but CERTIFICATE",
            block.label,
        );
        let fix = "write it again as a plain certificate, with `openssl x509`";
        let hidden = Finding::error(Code::ForeignBlock, pem_file.file.name, message, fix);
        Some(Sourced {
            certificate,
            file: pem_file.file.name.into(),
            hidden: Some(hidden),
        })
    };
    blocks.filter_map(read).collect()
}

/// What ends a handshake before any chain is built, even in a certificate that no chain needs.
fn handshake_faults(file: &str, sent: &[Sourced]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Sourced { certificate, .. } in sent {
        findings.extend(refused(file, certificate));
        if certificate.public_key().rsa_bits() > Some(RSA_BITS) {
            let (subject, key) = (certificate.subject(), certificate.public_key());
            let message = format!("{subject} has the key {key}; Go's TLS stops at {RSA_BITS} bits");
            let fix = "reissue it for a smaller key, or leave it out if it is the root";
            findings.push(Finding::error(Code::KeyUnusable, file, message, fix));
        }
    }

    let bytes: usize = sent
        .iter()
        .map(|sourced| sourced.certificate.der().len() + 5)
        .sum();
    if bytes + 4 > CHAIN_BYTES {
        let message = format!("the certificates take {bytes} bytes, and Go accepts 256 KiB");
        let fix = "keep only the leaf and its intermediates in the file";
        findings.push(Finding::error(Code::TooLarge, file, message, fix));
    }
    findings
}

fn out_of_order(first: &Sourced, leaf: &Sourced) -> Finding {
    let message = format!(
        "etcd takes the first certificate, {}, as its own, but the leaf is {}",
        first.certificate.subject(),
        leaf.certificate.subject(),
    );
    let fix = "put the leaf first, and its intermediates after it";
    leaf.error(Code::ChainOrder, message, fix)
}

fn mismatch(key_file: &str, leaf: &Sourced) -> Finding {
    let (file, key) = (&leaf.file, leaf.certificate.public_key());
    let message = format!(
        "this is not the key of {file}, which is for the {key} key with SHA-256 {}",
        key.fingerprint().short(),
    );
    let fix = format!("put the key that {file} was issued for here, or reissue it for this key");
    Finding::error(Code::KeyMismatch, key_file, message, fix)
}
