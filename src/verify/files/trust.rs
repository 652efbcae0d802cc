//! A `--trusted-ca-file`. etcd parses every block in it as a certificate, whatever the label.

use super::pem_file::PemFile;
use super::raw::{RawFile, container, refused, unparsable};
use crate::verify::code::Code;
use crate::verify::finding::{Finding, Severity};
use crate::verify::pool::Pool;
use crate::verify::sourced::Sourced;
use crate::x509::{Certificate, pem};

/// Go reads no handshake message over 64 KiB, and the request for a client certificate lists
/// every trusted CA's subject after some 60 bytes of other things.
const SUBJECT_BYTES: usize = 65_536 - 60;

#[derive(Debug)]
pub(crate) struct Trust {
    pub(crate) name: String,
    pub(crate) anchors: Pool,
    /// What is wrong with the file, whichever leaf is checked.
    pub(crate) findings: Vec<Finding>,
    /// Why an issuer may be missing. It is reported in place of the missing issuer.
    pub(crate) gap: Option<Finding>,
}

impl Trust {
    pub(crate) fn of(name: &str, certificates: &[Certificate]) -> Self {
        let findings = certificates
            .iter()
            .filter_map(|c| refused(name, c))
            .collect();
        Self {
            name: name.to_owned(),
            anchors: Pool::new(Sourced::all(certificates, name)),
            findings,
            gap: None,
        }
    }

    pub(crate) fn read(file: RawFile<'_>) -> Self {
        let pem_file = PemFile::read(file);
        let (mut certificates, mut findings, mut gap) = (Vec::new(), Vec::new(), None);
        for (index, block) in pem_file.visible.iter().enumerate() {
            if let Some(format) = block.container() {
                findings.push(gap.insert(container(file.name, format)).clone());
                continue;
            }
            match file.certificate(index, &block.der) {
                Ok(certificate) => {
                    findings.extend(refused(file.name, &certificate));
                    certificates.push(certificate);
                }
                Err(defect) if pem::is_certificate(&block.label) => {
                    let finding = unparsable(file.name, &format!("block {}", index + 1), &defect);
                    findings.push(gap.insert(finding).clone());
                }
                Err(_) => findings.push(foreign(file.name, &block.label)),
            }
        }

        // A CA that etcd skips does no harm until a leaf needs it, unless it leaves none at all.
        let hidden = pem_file.hidden_certificates();
        let damage = pem_file.damage(pem::is_certificate);
        let severity = if certificates.is_empty() {
            Severity::Error
        } else {
            Severity::Warning
        };
        let skipped = hidden
            .iter()
            .filter_map(|sourced| sourced.hidden.clone())
            .chain(damage.clone());
        findings.extend(skipped.map(|finding| finding.with_severity(severity)));
        if certificates.is_empty() && hidden.is_empty() {
            if findings.is_empty() {
                findings.push(pem_file.lacks("CA certificate", Code::ForeignBlock));
            }
            gap = findings.first().cloned();
        }

        let anchors = Pool::new([Sourced::all(&certificates, file.name), hidden].concat());
        findings.extend(oversized(file.name, &anchors));
        Self {
            name: file.name.to_owned(),
            anchors,
            findings,
            gap: gap.or(damage),
        }
    }
}

fn foreign(file: &str, label: &str) -> Finding {
    let message = format!(
        "the file has a block labelled {label}; etcd parses every block of a CA file as a \
         certificate, and exits at this one"
    );
    let fix = if label.ends_with("PRIVATE KEY") {
        "leave only certificates in the file, and replace the key if the file was shared"
    } else {
        "leave only certificates in the file"
    };
    Finding::error(Code::ForeignBlock, file, message, fix)
}

fn oversized(file: &str, anchors: &Pool) -> Option<Finding> {
    let visible = anchors
        .members()
        .iter()
        .filter(|sourced| sourced.hidden.is_none());
    let bytes: usize = visible
        .map(|sourced| sourced.certificate.subject().der().len() + 2)
        .sum();
    (bytes > SUBJECT_BYTES).then(|| {
        let message = format!(
            "the subjects of these CAs take {bytes} bytes, and etcd lists them all when it asks \
             for a client certificate; Go clients refuse a request over 64 KiB"
        );
        Finding::error(
            Code::TooLarge,
            file,
            message,
            "trust only the CAs that sign for etcd",
        )
    })
}
