//! The trust file and the CRL, as etcd reads them.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::OnceLock;

use super::files::{PemFile, RawFile, container, refused, unparsable};
use super::leaf::Sourced;
use crate::report::{Code, Finding, LaterRule, Severity};
use crate::x509::go::structure::Defect;
use crate::x509::{Certificate, Crl, DistinguishedName, Serial, pem};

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
    let visible = anchors.visible();
    let bytes: usize = visible
        .map(|sourced| sourced.certificate.subject().der().len() + 2)
        .sum();
    (bytes > SUBJECT_BYTES).then(|| {
        let message = format!(
            "the subjects of these CAs take {bytes} bytes, and etcd lists them all when it asks \
             for a client certificate; Go clients refuse a request over 64 KiB"
        );
        let fix = "trust only the CAs that sign for etcd";
        Finding::error(Code::TooLarge, file, message, fix)
    })
}

// A `--client-crl-file` or `--peer-crl-file`.
//
// etcd compares serial numbers alone: not the issuer, the signature or the dates.

const REMAKE: &str = "put a version 2 CRL there in DER, even one that lists nothing";

#[derive(Debug)]
pub(crate) struct Revocations {
    name: String,
    /// Why etcd cannot read the file.
    pub(crate) fault: Option<Finding>,
    issuer: Option<DistinguishedName>,
    serials: HashSet<Serial>,
}

impl Revocations {
    pub(crate) fn read(file: RawFile<'_>) -> Self {
        let (crl, fault) = match Crl::read(file.bytes) {
            Ok(crl) => {
                let fault = crl.defect().map(|defect| malformed(file.name, defect));
                (Some(crl), fault)
            }
            Err(defect) => match Crl::parse_all(file.bytes) {
                Ok(crls) => {
                    let cause = "the CRL is PEM; etcd 3.5 takes that, but 3.6 reads only DER";
                    let fix = "convert it with `openssl crl -outform DER`";
                    let fault = unreadable(file.name, cause, fix);
                    let fault = fault.under_rule(Some(LaterRule::StrictCrl));
                    (crls.into_iter().next(), Some(fault))
                }
                Err(_) if file.bytes.is_empty() => (
                    None,
                    Some(unreadable(file.name, "the file is empty", REMAKE)),
                ),
                Err(_) => (None, Some(malformed(file.name, &defect))),
            },
        };

        let listed = crl.iter().flat_map(Crl::serials);
        Self {
            name: file.name.to_owned(),
            fault,
            serials: listed.map(Serial::without_sign).collect(),
            issuer: crl.map(|crl| crl.issuer().clone()),
        }
    }

    pub(crate) fn lists(&self, serial: &Serial) -> bool {
        self.serials.contains(&serial.without_sign())
    }

    /// etcd looks up every certificate that is sent, and not the leaf alone.
    pub(crate) fn check(&self, sourced: &Sourced) -> Option<Finding> {
        let serial = self
            .serials
            .get(&sourced.certificate.serial().without_sign())?;
        let (name, subject) = (&self.name, sourced.certificate.subject());
        let mut message = format!("{name} lists the serial {serial} of {subject}");
        if let Some(other) = &self.issuer
            && other != sourced.certificate.issuer()
        {
            message += &format!("; the CRL is from {other}, but etcd compares serials alone");
        }
        let fix = "issue a new certificate, for a new key";
        Some(sourced.error(Code::Revoked, message, fix))
    }
}

fn malformed(file: &str, defect: &Defect) -> Finding {
    if matches!(defect, Defect::CrlVersion) {
        let cause = "the CRL is not version 2; etcd 3.5 takes that, but 3.6 does not";
        let fix = "make it again with a CRL number, which makes it version 2";
        return unreadable(file, cause, fix).under_rule(Some(LaterRule::StrictCrl));
    }
    let cause = format!("Go cannot parse the CRL, since {defect}");
    unreadable(file, &cause, REMAKE)
}

fn unreadable(file: &str, cause: &str, fix: &str) -> Finding {
    let message = format!("{cause}, and etcd then refuses every connection");
    Finding::error(Code::CrlFormat, file, message, fix)
}

/// Certificates that may be issuers, each once, found by subject.
#[derive(Debug)]
pub(super) struct Pool {
    members: Vec<Sourced>,
    by_subject: HashMap<DistinguishedName, Namesakes>,
    /// Only a failure needs this.
    by_folded_subject: OnceLock<HashMap<String, Namesakes>>,
}

/// The positions of the members that have one subject.
#[derive(Debug, Default)]
struct Namesakes {
    in_order: Vec<usize>,
    /// Sorted by key identifier, so that a leaf's issuer is found at once among thousands.
    by_key_id: Vec<usize>,
}

impl Pool {
    /// Of equal certificates the first is kept, so those that Go sees must come first.
    pub(super) fn new(mut members: Vec<Sourced>) -> Self {
        let mut seen = HashSet::new();
        members.retain(|sourced| seen.insert(sourced.certificate.fingerprint()));
        Self {
            by_subject: index(&members, DistinguishedName::clone),
            by_folded_subject: OnceLock::new(),
            members,
        }
    }

    pub(super) fn members(&self) -> &[Sourced] {
        &self.members
    }

    /// Those that Go sees.
    pub(super) fn visible(&self) -> impl Iterator<Item = &Sourced> {
        self.members.iter().filter(|each| each.hidden.is_none())
    }

    pub(super) fn find(&self, certificate: &Certificate) -> Option<&Sourced> {
        let namesakes = self.by_subject.get(certificate.subject())?;
        self.with_key_id(namesakes, certificate.key_id())
            .find(|sourced| sourced.certificate == *certificate)
    }

    /// The issuers that Go tries for `child`, in its order.
    pub(super) fn issuers(&self, child: &Certificate) -> impl Iterator<Item = &Sourced> {
        self.likeliest_first(self.by_subject.get(child.issuer()), child)
            .filter(|sourced| sourced.hidden.is_none())
    }

    /// Those too that Go does not see, or whose subject only reads like `child`'s issuer.
    pub(super) fn lookalikes(&self, child: &Certificate) -> impl Iterator<Item = &Sourced> {
        let by_subject = self
            .by_folded_subject
            .get_or_init(|| index(&self.members, DistinguishedName::folded));
        self.likeliest_first(by_subject.get(&child.issuer().folded()), child)
    }

    /// Key identifiers decide the order and rule nobody out. Those that match come first, then
    /// those where only one side has an identifier, and then those that differ.
    fn likeliest_first<'a>(
        &'a self,
        namesakes: Option<&'a Namesakes>,
        child: &Certificate,
    ) -> impl Iterator<Item = &'a Sourced> {
        let wanted = child.authority_key_id();
        namesakes.into_iter().flat_map(move |namesakes| {
            let without_id = wanted.map(|_| self.with_key_id(namesakes, None));
            let all = namesakes.in_order.iter().map(|&at| &self.members[at]);
            let others = all.filter(move |each| {
                let own = each.certificate.key_id();
                own.is_some() && own != wanted
            });
            self.with_key_id(namesakes, wanted)
                .chain(without_id.into_iter().flatten())
                .chain(others)
        })
    }

    fn with_key_id<'a>(
        &'a self,
        namesakes: &'a Namesakes,
        id: Option<&[u8]>,
    ) -> impl Iterator<Item = &'a Sourced> + use<'a> {
        let id_at = |&at: &usize| self.members[at].certificate.key_id();
        let sorted = &namesakes.by_key_id;
        let start = sorted.partition_point(|at| id_at(at) < id);
        let end = sorted.partition_point(|at| id_at(at) <= id);
        sorted[start..end].iter().map(|&at| &self.members[at])
    }
}

fn index<K: Eq + Hash>(
    members: &[Sourced],
    key: fn(&DistinguishedName) -> K,
) -> HashMap<K, Namesakes> {
    let mut index = HashMap::<K, Namesakes>::new();
    for (at, sourced) in members.iter().enumerate() {
        let namesakes = index.entry(key(sourced.certificate.subject())).or_default();
        namesakes.in_order.push(at);
        namesakes.by_key_id.push(at);
    }
    for namesakes in index.values_mut() {
        (namesakes.by_key_id).sort_by_key(|&at| members[at].certificate.key_id());
    }
    index
}
