use std::fmt;

use rayon::prelude::*;
use serde::Serialize;
use time::OffsetDateTime;

use crate::deployment::{Deployment, Lookup, Workload};
use crate::input::{Entry, Index, Inputs, KeysetFile};
use crate::value::{show_date, show_time};
use crate::x509::{Certificate, Fingerprint, KeyError, PublicKey, Serial, Usage};

/// A description of [`Inputs`]: a table and the chains as a tree in its [text](crate#text), and
/// JSON through `Serialize`.
///
/// It judges nothing, and of a private key it gives only the algorithm and the public fingerprint.
///
/// ```
/// use etcd_pki::{Inputs, Inspection, KeyAlgorithm, Keyset};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("ca.crt", ca.trust_bundle().to_pem())?;
///
/// let json = serde_json::to_value(Inspection::new(&inputs, now))?;
/// assert_eq!(json["certificates"][0]["subject"], "CN=etcd-ca");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    version: u8,
    pub(super) certificates: Vec<CertificateRow>,
    pub(super) keys: Vec<KeyRow>,
    pub(super) crls: Vec<CrlRow>,
    pub(super) requests: Vec<RequestRow>,
    pub(super) workloads: Vec<WorkloadRow>,
    pub(super) unreadable: Vec<Unreadable>,
    pub(super) passed_over: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CertificateRow {
    pub(super) file: String,
    pub(super) subject: String,
    pub(super) issuer: String,
    serial: Serial,
    #[serde(rename = "sha256")]
    pub(super) fingerprint: Fingerprint,
    /// The fingerprint of the certificate among the inputs that signed it.
    pub(super) signed_by: Option<Fingerprint>,
    pub(super) ca: bool,
    /// How many intermediates may stand below a CA.
    path_length: Option<u64>,
    pub(super) permitted_names: Vec<String>,
    pub(super) excluded_names: Vec<String>,
    pub(super) usages: Vec<String>,
    pub(super) hosts: Vec<String>,
    pub(super) key: String,
    #[serde(rename = "keySha256")]
    pub(super) key_fingerprint: Fingerprint,
    not_before: String,
    not_after: String,
    /// A generation's part in its keyset.
    #[serde(rename = "state", skip_serializing_if = "Option::is_none")]
    pub(super) state: Option<String>,
    #[serde(skip)]
    pub(super) expiry: String,
    #[serde(skip)]
    pub(super) certificate: Certificate,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KeyRow {
    pub(super) file: String,
    /// `None` if it is encrypted.
    pub(super) key: Option<String>,
    #[serde(rename = "keySha256")]
    pub(super) key_fingerprint: Option<Fingerprint>,
    /// A file with a certificate for it.
    pub(super) fits: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct CrlRow {
    pub(super) file: String,
    pub(super) issuer: String,
    pub(super) revoked: Vec<Serial>,
}

#[derive(Debug, Serialize)]
pub(super) struct RequestRow {
    pub(super) file: String,
    pub(super) subject: String,
    pub(super) hosts: Vec<String>,
    pub(super) key: String,
    #[serde(rename = "keySha256")]
    pub(super) key_fingerprint: Fingerprint,
    /// Why it would not be signed.
    pub(super) fault: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct WorkloadRow {
    pub(super) file: String,
    pub(super) name: String,
    pub(super) programs: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Unreadable {
    pub(super) file: String,
    pub(super) reason: String,
}

impl Inspection {
    /// Describes `inputs`, with the time that is left as of `now`.
    pub fn new(inputs: &Inputs, now: OffsetDateTime) -> Self {
        let index = Index::new(inputs);
        let lookup = Lookup::default();
        let deployment = Deployment::read(&index, &lookup);
        let passed_over = inputs.passed_over().iter().chain(&deployment.passed_over);
        let mut this = Self {
            version: 1,
            certificates: Vec::new(),
            keys: Vec::new(),
            crls: Vec::new(),
            requests: Vec::new(),
            workloads: deployment.workloads.iter().map(WorkloadRow::new).collect(),
            unreadable: Vec::new(),
            passed_over: passed_over.map(|each| each.file.clone()).collect(),
        };
        for entry in inputs.entries() {
            this.add_entry(entry, &index, now);
        }
        for keyset in inputs.keysets() {
            this.add_keyset(keyset, now);
        }
        for error in inputs.unreadable() {
            let (file, reason) = error.parts();
            this.add_unreadable(file, reason);
        }
        this.link(&index);
        this
    }

    /// Whether nothing was found that could be described.
    pub fn is_empty(&self) -> bool {
        self.certificates.is_empty()
            && self.keys.is_empty()
            && self.crls.is_empty()
            && self.requests.is_empty()
            && self.workloads.is_empty()
    }

    fn add_entry<'a>(&mut self, entry: &'a Entry, index: &Index<'a>, now: OffsetDateTime) {
        let Entry { name, content, .. } = entry;
        let certificates = content.certificates.iter();
        let rows = certificates.map(|certificate| CertificateRow::new(name, certificate, now));
        self.certificates.extend(rows);

        let encrypted = (content.key_fault == Some(KeyError::Encrypted)).then_some(None);
        let keys = content.keys.iter().map(|key| Some(key.public_key()));
        self.keys.extend(keys.chain(encrypted).map(|key| KeyRow {
            file: name.clone(),
            key: key.map(ToString::to_string),
            key_fingerprint: key.map(|key| key.fingerprint()),
            fits: key.and_then(|key| certificate_file(index, entry, key)),
        }));
        self.crls.extend(content.crl.iter().map(|crl| CrlRow {
            file: name.clone(),
            issuer: crl.issuer().to_string(),
            revoked: crl.serials().to_vec(),
        }));
        self.requests
            .extend(content.requests.iter().map(|request| RequestRow {
                file: name.clone(),
                subject: request.subject().to_string(),
                hosts: request.hosts().iter().map(ToString::to_string).collect(),
                key: request.public_key().to_string(),
                key_fingerprint: request.public_key().fingerprint(),
                fault: request.fault.as_ref().map(ToString::to_string),
            }));

        if let Some(fault) = &content.certificate_fault {
            self.add_unreadable(name, fault);
        }
        if let Some(fault) = &content.key_fault
            && encrypted.is_none()
        {
            self.add_unreadable(name, fault);
        }
        if let Some(fault) = &content.container_fault {
            self.add_unreadable(name, fault);
        } else if content.is_empty() && content.requests.is_empty() {
            self.add_unreadable(name, "it holds no certificate, key or CRL");
        }
    }

    fn add_keyset(&mut self, file: &KeysetFile, now: OffsetDateTime) {
        let keyset = match &file.keyset {
            Ok(keyset) => keyset,
            Err(error) => return self.add_unreadable(&file.name, error),
        };
        for generation in keyset.generations() {
            let Some(certificate) = generation.certificate() else {
                continue;
            };
            let mut row = CertificateRow::new(&file.name, certificate, now);
            row.state = Some(keyset.state_of(generation).to_string());
            self.certificates.push(row);
        }
    }

    fn add_unreadable(&mut self, file: &str, reason: impl fmt::Display) {
        self.unreadable.push(Unreadable {
            file: file.to_owned(),
            reason: reason.to_string(),
        });
    }

    /// Finds each certificate's issuer.
    fn link(&mut self, index: &Index<'_>) {
        self.certificates.par_iter_mut().for_each(|row| {
            let own = &row.certificate;
            let signer = index.signer_of(own).map(|found| found.certificate);
            let issuer = signer.filter(|ca| ca.public_key() != own.public_key());
            row.signed_by = issuer.map(Certificate::fingerprint);
        });
    }
}

impl CertificateRow {
    fn new(file: &str, certificate: &Certificate, now: OffsetDateTime) -> Self {
        let usages = [Usage::ServerAuth, Usage::ClientAuth].into_iter();
        let usages =
            usages.filter(|usage| certificate.limits_usage() && certificate.allows(*usage));
        let names = certificate.dns_names().iter().cloned();
        let addresses = certificate.ip_addresses().iter().map(ToString::to_string);
        let [permitted, excluded] = certificate.name_constraints();
        let left = match certificate.not_after() - now {
            left if left.is_negative() => "expired".to_owned(),
            _ if now < certificate.not_before() => "not yet valid".to_owned(),
            left => format!("{}d", left.whole_days()),
        };
        Self {
            file: file.to_owned(),
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: certificate.serial().clone(),
            fingerprint: certificate.fingerprint(),
            signed_by: None,
            ca: certificate.is_ca(),
            path_length: certificate.path_length(),
            permitted_names: permitted.to_vec(),
            excluded_names: excluded.to_vec(),
            usages: usages.map(|usage| usage.to_string()).collect(),
            hosts: names.chain(addresses).collect(),
            key: certificate.public_key().to_string(),
            key_fingerprint: certificate.public_key().fingerprint(),
            not_before: show_time(certificate.not_before()),
            not_after: show_time(certificate.not_after()),
            state: None,
            expiry: format!("{} ({left})", show_date(certificate.not_after())),
            certificate: certificate.clone(),
        }
    }
}

impl WorkloadRow {
    fn new(workload: &Workload) -> Self {
        let runs = workload.invocations();
        let mut programs: Vec<String> = runs.map(|run| run.program.to_string()).collect();
        programs.sort();
        programs.dedup();
        Self {
            file: workload.file.clone(),
            name: workload.name.clone(),
            programs,
        }
    }
}

/// A file with a certificate for the `key` in `entry`: the one of its name, else any.
fn certificate_file<'a>(index: &Index<'a>, entry: &Entry, key: &'a PublicKey) -> Option<String> {
    let is_owner = |certificate: &Certificate| certificate.public_key() == key;
    let mut named = index.set(entry);
    let named = named.find(|file| file.content.certificates.iter().any(is_owner));
    let any = || Some(index.owners_of(key).next()?.name());
    named
        .map(|file| &*file.name)
        .or_else(any)
        .map(str::to_owned)
}
