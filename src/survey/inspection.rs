//! Describes files without judging them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use rayon::prelude::*;
use serde::Serialize;
use time::OffsetDateTime;

use crate::scan::{Entry, Index, Inputs, KeysetFile, Lookup, Scan, Workload};
use crate::text::{Page, Style, Table, counted, group_by, with_copies};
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
    certificates: Vec<CertificateRow>,
    keys: Vec<KeyRow>,
    crls: Vec<CrlRow>,
    requests: Vec<RequestRow>,
    workloads: Vec<WorkloadRow>,
    unreadable: Vec<Unreadable>,
    passed_over: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct CertificateRow {
    file: String,
    subject: String,
    issuer: String,
    serial: Serial,
    #[serde(rename = "sha256")]
    fingerprint: Fingerprint,
    /// The fingerprint of the certificate among the inputs that signed it.
    signed_by: Option<Fingerprint>,
    ca: bool,
    /// How many intermediates may stand below a CA.
    path_length: Option<u64>,
    permitted_names: Vec<String>,
    excluded_names: Vec<String>,
    usages: Vec<String>,
    hosts: Vec<String>,
    key: String,
    #[serde(rename = "keySha256")]
    key_fingerprint: Fingerprint,
    not_before: String,
    not_after: String,
    /// A generation's part in its keyset.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<String>,
    #[serde(skip)]
    expiry: String,
    #[serde(skip)]
    certificate: Certificate,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct KeyRow {
    file: String,
    /// `None` if it is encrypted.
    key: Option<String>,
    #[serde(rename = "keySha256")]
    key_fingerprint: Option<Fingerprint>,
    /// A file with a certificate for it.
    fits: Option<String>,
}

#[derive(Debug, Serialize)]
struct CrlRow {
    file: String,
    issuer: String,
    revoked: Vec<Serial>,
}

#[derive(Debug, Serialize)]
struct RequestRow {
    file: String,
    subject: String,
    hosts: Vec<String>,
    key: String,
    #[serde(rename = "keySha256")]
    key_fingerprint: Fingerprint,
    /// Why it would not be signed.
    fault: Option<String>,
}

#[derive(Debug, Serialize)]
struct WorkloadRow {
    file: String,
    name: String,
    programs: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Unreadable {
    file: String,
    reason: String,
}

impl Inspection {
    /// Describes `inputs`, with the time that is left as of `now`.
    pub fn new(inputs: &Inputs, now: OffsetDateTime) -> Self {
        let index = Index::new(inputs);
        let lookup = Lookup::default();
        let deployment = Scan::read(&index, &lookup);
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
        for request in &content.requests {
            let key = request.public_key();
            let fault = request.fault.as_ref().map(ToString::to_string);
            self.requests.push(RequestRow {
                file: name.clone(),
                subject: request.subject().to_string(),
                hosts: request.hosts().iter().map(ToString::to_string).collect(),
                key: key.to_string(),
                key_fingerprint: key.fingerprint(),
                fault: fault.or_else(|| key.is_weak().then(|| "its key is weak".to_owned())),
            });
        }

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
        let programs = BTreeSet::from_iter(workload.invocations().map(|run| run.title()));
        Self {
            file: workload.file.clone(),
            name: workload.name.clone(),
            programs: Vec::from_iter(programs),
        }
    }
}

/// A file with a certificate for the `key` in `entry`: the one of its name, else any.
fn certificate_file<'a>(index: &Index<'a>, entry: &Entry, key: &'a PublicKey) -> Option<String> {
    let is_owner = |certificate: &Certificate| certificate.public_key() == key;
    let mut named = index.set(entry);
    let named = named.find(|file| file.content.certificates.iter().any(is_owner));
    let any = || Some(index.owners_of(key).next()?.name().to_owned());
    named.map(|file| file.name.clone()).or_else(any)
}

// An inspection for people: a table of what each file holds, the chains as a tree, then the sum.

/// Levels of the tree beyond which it is indented no further.
const LEVELS: usize = 16;

/// The columns that each level takes.
const LEVEL_WIDTH: usize = 4;

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = &mut Page::new(f);
        let mut rows = self.rows(page.is_full());
        rows.sort_by(|[a, ..], [b, ..]| a.cmp(b));
        if !rows.is_empty() {
            let heading = ["FILE", "KIND", "SUBJECT", "KEY", "EXPIRES", "DETAILS"];
            let mut table = Table::with_heading(heading)
                .movable("DETAILS")
                .movable("KEY");
            rows.iter().for_each(|row| table.row(row));
            page.table(&table)?;
        }
        page.gap();
        if !self.passed_over.is_empty() {
            let files = page.list(&self.passed_over);
            page.say(format_args!("passed over: {files}"))?;
        }
        page.gap();
        self.write_tree(page)?;
        page.gap();
        self.write_sum(page)
    }
}

impl Inspection {
    /// Unless `keeps_copies`, a certificate or key that is in several files has one row.
    fn rows(&self, keeps_copies: bool) -> Vec<[String; 6]> {
        let mut rows = Vec::new();
        let mut add = |cells: [&str; 6]| rows.push(cells.map(String::from));
        let certificates = group_by(self.certificates.iter().enumerate(), |(at, row)| {
            (row.fingerprint, &row.state, keeps_copies.then_some(*at))
        });
        for copies in certificates {
            let (_, row) = copies[0];
            let kind = if row.ca { "ca" } else { "leaf" };
            let (file, details) = (with_copies(&row.file, copies.len()), details(row));
            add([&file, kind, &row.subject, &row.key, &row.expiry, &details]);
        }
        let keys = group_by(self.keys.iter().enumerate(), |(position, row)| {
            // Nothing tells whether two encrypted keys are the same.
            let stands_alone = keeps_copies || row.key.is_none();
            (row.key_fingerprint, stands_alone.then_some(*position))
        });
        for copies in keys {
            let (_, first) = copies[0];
            let fits = first.fits.as_ref().map(|file| format!("fits {file}"));
            let key = first.key.as_deref().unwrap_or("encrypted");
            let file = with_copies(&first.file, copies.len());
            add([&file, "key", "", key, "", &fits.unwrap_or_default()]);
        }
        for crl in &self.crls {
            let details = format!("{} revoked", crl.revoked.len());
            add([&crl.file, "crl", &crl.issuer, "", "", &details]);
        }
        for row in &self.requests {
            let details = row.fault.clone().unwrap_or(row.hosts.join(", "));
            add([&row.file, "request", &row.subject, &row.key, "", &details]);
        }
        for row in &self.workloads {
            let programs = row.programs.join(", ");
            add([&row.file, "manifest", &row.name, "", "", &programs]);
        }
        for row in &self.unreadable {
            add([&row.file, "unreadable", "", "", "", &row.reason]);
        }
        rows
    }

    /// Each distinct certificate once, under the one that signed it.
    fn write_tree(&self, page: &mut Page<'_, '_>) -> fmt::Result {
        let mut below: HashMap<Option<Fingerprint>, Vec<&CertificateRow>> = HashMap::new();
        let mut distinct = HashSet::new();
        for row in &self.certificates {
            if distinct.insert(row.fingerprint) {
                below.entry(row.signed_by).or_default().push(row);
            }
        }
        let deepest = page.width().map_or(LEVEL_WIDTH * LEVELS, |width| width / 3);

        // Certificates that sign each other in a loop have no root, so any one of them starts it.
        let mut shown = HashSet::new();
        let roots = below.get(&None).into_iter().flatten().copied();
        for root in roots.chain(&self.certificates) {
            let mut stack = vec![(root, String::new(), ["", ""])];
            while let Some((row, indent, [branch, stem])) = stack.pop() {
                if !shown.insert(row.fingerprint) {
                    continue;
                }
                let (branch, stem) = (indent.clone() + branch, indent.clone() + stem);
                page.node([&branch, &stem], &tree_line(row))?;
                let indent = if indent.len() < deepest { stem } else { indent };
                let children = below.get(&Some(row.fingerprint)).into_iter().flatten();
                for (index, child) in children.rev().enumerate() {
                    let lines = if index == 0 {
                        ["`-- ", "    "]
                    } else {
                        ["|-- ", "|   "]
                    };
                    stack.push((child, indent.clone(), lines));
                }
            }
        }
        Ok(())
    }

    fn write_sum(&self, page: &mut Page<'_, '_>) -> fmt::Result {
        if self.is_empty() {
            return page.headline(Style::Bad, "no certificate, key, CRL or manifest found", "");
        }
        let certificates = group_by(&self.certificates, |row| row.fingerprint);
        let keys = group_by(&self.keys, |row| row.key_fingerprint.ok_or(&row.file));
        let counts = [
            (certificates.len(), "certificate", "certificates"),
            (keys.len(), "key", "keys"),
            (self.crls.len(), "CRL", "CRLs"),
            (self.requests.len(), "request", "requests"),
            (self.workloads.len(), "manifest", "manifests"),
            (self.unreadable.len(), "unreadable file", "unreadable files"),
        ];
        let counts = counts.into_iter().filter(|(number, ..)| *number > 0);
        let counts = Vec::from_iter(counts.map(|(number, one, many)| counted(number, one, many)));
        page.headline(Style::Heading, "found", format!(": {}", counts.join(", ")))
    }
}

fn details(row: &CertificateRow) -> String {
    let state = row.state.clone().unwrap_or_default();
    let mut details = vec![state, row.usages.join("+"), row.hosts.join(", ")];
    for (verb, names) in [
        ("permits", &row.permitted_names),
        ("excludes", &row.excluded_names),
    ] {
        if !names.is_empty() {
            details.push(format!("{verb} {}", names.join(", ")));
        }
    }
    details.retain(|detail| !detail.is_empty());
    details.join("; ")
}

fn tree_line(row: &CertificateRow) -> String {
    let (subject, file, issuer) = (&row.subject, &row.file, &row.issuer);
    if row.signed_by.is_none() && !row.certificate.is_self_issued() {
        format!("{subject}  {file}  (its issuer {issuer} is not here)")
    } else {
        format!("{subject}  {file}")
    }
}
