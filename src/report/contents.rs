//! A report and its parts.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use time::{Duration, OffsetDateTime};

use super::finding::{Code, Finding, Severity};
use super::{html, metrics, text};
use crate::error::Remedy;
use crate::text::{Page, printable};
use crate::value::show_time;
use crate::x509::{Certificate, Role};

/// The findings of one or more checks, and what was checked.
///
/// It shows itself as [text](crate#text), and serializes as the JSON that `etcd-pki verify` prints.
///
/// ```
/// use etcd_pki::{Code, KeyAlgorithm, Keyset, Request, Role, Verifier};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let other_ca = Keyset::generate("other-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let stranger = other_ca.issue(&Request::client("backup"), now)?;
///
/// let report = Verifier::new(ca.trust_bundle(), now).check(&stranger, Role::Client);
/// assert!(!report.is_ok());
/// let finding = &report.findings()[0];
/// assert_eq!(finding.code(), Code::UnknownIssuer);
/// println!("{}: {}; {}", finding.file(), finding.message(), finding.fix());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Report {
    pub(super) findings: Vec<Finding>,
    /// Where each code, file and message is in `findings`.
    index: HashMap<(Code, String, String), usize>,
    /// With repeats, which [`checked`](Self::checked) leaves out.
    checked: Vec<CheckedCertificate>,
    pub(super) notes: Vec<String>,
    pub(crate) matrices: Vec<PeerMatrix>,
    pub(super) understood: Vec<FileNote>,
    pub(super) passed_over: Vec<FileNote>,
    strict: bool,
    pub(super) cluster: Option<String>,
}

impl Report {
    /// Whether there is no error, nor a warning if the report is [`strict`](Self::strict).
    pub fn is_ok(&self) -> bool {
        let fails = |finding: &Finding| self.strict || finding.is_error();
        !self.findings.iter().any(fails)
    }

    /// Each cause once, in the order found.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What was assumed or skipped.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Each certificate that was judged, once for each role that it was judged in.
    pub fn checked(&self) -> impl Iterator<Item = &CheckedCertificate> {
        let mut seen = HashSet::new();
        self.checked.iter().filter(move |each| seen.insert(*each))
    }

    /// For each cluster of two or more members, which accept which.
    pub fn matrices(&self) -> &[PeerMatrix] {
        &self.matrices
    }

    /// The files whose settings were read, each with what it was read as.
    pub fn understood(&self) -> &[FileNote] {
        &self.understood
    }

    /// The files that were not judged, each with the reason.
    pub fn passed_over(&self) -> &[FileNote] {
        &self.passed_over
    }

    /// The earliest end date along the chains in use, if any certificate could be read.
    pub fn expires(&self) -> Option<OffsetDateTime> {
        self.checked.iter().map(|checked| checked.expires).min()
    }

    /// Makes warnings count against [`is_ok`](Self::is_ok).
    pub fn strict(self) -> Self {
        Self {
            strict: true,
            ..self
        }
    }

    /// Names the cluster, for the `cluster` label of the metrics and the heading of the page.
    ///
    /// The report of a [`Project`](crate::Project) has its spec's name already. An empty name
    /// removes the label.
    pub fn cluster(self, name: &str) -> Self {
        Self {
            cluster: Some(name.to_owned()).filter(|name| !name.is_empty()),
            ..self
        }
    }

    /// Adds your own words for each finding's [`Remedy`] to its fix, such as a command to paste.
    pub fn with_commands(mut self, word: impl Fn(&Remedy) -> String) -> Self {
        for finding in &mut self.findings {
            finding.add_command(&word);
        }
        self
    }

    /// Adds another report. A cause that both have, such as an expired CA, is kept once.
    pub fn merge(&mut self, other: Self) {
        self.push_all(other.findings);
        self.checked.extend(other.checked);
        other.notes.into_iter().for_each(|note| self.note(note));
        self.matrices.extend(other.matrices);
        self.understood.extend(other.understood);
        self.passed_over.extend(other.passed_over);
        self.strict |= other.strict;
        self.cluster = self.cluster.take().or(other.cluster);
    }

    /// Indented JSON: `version`, `ok`, `findings`, `checked`, `notes`, `matrices`, `understood`
    /// and `passedOver`.
    pub fn to_json(&self) -> String {
        // Nothing in a report can fail to serialize: every key is a string.
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Gauges for node_exporter's textfile collector.
    pub fn to_prometheus(&self) -> String {
        metrics::of_report(self)
    }

    /// One HTML page with the verdict, the findings, a picture of who trusts whom, and a timeline
    /// of expiry. It loads nothing from outside, runs no script and holds no key.
    ///
    /// ```
    /// use etcd_pki::{KeyAlgorithm, Keyset, Request, Role, Verifier};
    ///
    /// let now = etcd_pki::parse_time("2027-01-31")?;
    /// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
    /// let client = ca.issue(&Request::client("backup"), now)?;
    ///
    /// let report = Verifier::new(ca.trust_bundle(), now).check(&client, Role::Client);
    /// assert!(report.cluster("prod").to_html().contains("<title>Passed: prod"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_html(&self) -> String {
        html::Page::new(self).to_string()
    }

    pub(super) fn total(&self, severity: Severity) -> usize {
        let findings = self.findings.iter();
        findings.filter(|each| each.severity() == severity).count()
    }

    /// Of findings that differ only in severity or fix, the first of the worst is kept.
    pub(crate) fn push(&mut self, finding: Finding) {
        let (file, message) = (finding.file().to_owned(), finding.message().to_owned());
        match self.index.entry((finding.code(), file, message)) {
            Entry::Vacant(entry) => {
                entry.insert(self.findings.len());
                self.findings.push(finding);
            }
            Entry::Occupied(entry) => {
                let known = self.findings.get_mut(*entry.get());
                if let Some(known) = known.filter(|known| known.severity() < finding.severity()) {
                    *known = finding;
                }
            }
        }
    }

    pub(crate) fn push_all(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.push(finding));
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&Finding) -> bool) {
        self.index.clear();
        let findings = std::mem::take(&mut self.findings);
        self.push_all(findings.into_iter().filter(keep));
    }

    /// Replaces each finding with what `change` makes of it.
    pub(crate) fn amend(&mut self, change: impl FnMut(Finding) -> Finding) {
        self.index.clear();
        let findings = std::mem::take(&mut self.findings);
        self.push_all(findings.into_iter().map(change));
    }

    /// Gives each finding the member that has its file, and the leaf in that file, unless it names its
    /// own. A file that several members have is no one member's.
    pub(crate) fn add_facts<'a>(&mut self, files: impl IntoIterator<Item = (&'a str, &'a str)>) {
        if self.findings.is_empty() {
            return;
        }
        let mut members = HashMap::new();
        for (file, member) in files {
            members
                .entry(file)
                .or_insert(Some(member))
                .take_if(|known| *known != member);
        }
        let leaves = self.checked.iter().filter(|checked| checked.role.is_some());
        let leaves: HashMap<_, _> = leaves
            .map(|checked| (&*checked.file, &checked.trace.certificate))
            .collect();
        for finding in &mut self.findings {
            if let (None, Some(Some(member))) = (finding.member(), members.get(finding.file())) {
                finding.facts.member = Some((*member).to_owned());
            }
            if let (None, Some(leaf)) = (finding.certificate(), leaves.get(finding.file())) {
                *finding = finding.clone().about(leaf);
            }
        }
    }

    pub(crate) fn note(&mut self, note: impl AsRef<str>) {
        let note = printable(note.as_ref());
        if self.notes.last().is_none_or(|last| *last != note) {
            self.notes.push(note.into_owned());
        }
    }

    pub(crate) fn add_checked(&mut self, checked: CheckedCertificate) {
        self.checked.push(checked);
    }

    pub(crate) fn add_understood(&mut self, file: &str, what: impl AsRef<str>) {
        self.understood.push(FileNote::new(file, what.as_ref()));
    }

    pub(crate) fn add_passed_over(&mut self, file: &str, reason: impl AsRef<str>) {
        self.passed_over.push(FileNote::new(file, reason.as_ref()));
    }

    /// Takes files off the list of what was checked, and lists them as passed over. `files` is sorted.
    pub(crate) fn pass_over_checked(&mut self, files: &[&str], reason: &str) {
        self.checked
            .retain(|each| files.binary_search(&&*each.file).is_err());
        files
            .iter()
            .for_each(|file| self.add_passed_over(file, reason));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::write(&mut Page::new(f), self)
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Report", 8)?;
        fields.serialize_field("version", &1)?;
        fields.serialize_field("ok", &self.is_ok())?;
        fields.serialize_field("findings", &self.findings)?;
        fields.serialize_field("checked", &Vec::from_iter(self.checked()))?;
        fields.serialize_field("notes", &self.notes)?;
        fields.serialize_field("matrices", &self.matrices)?;
        fields.serialize_field("understood", &self.understood)?;
        fields.serialize_field("passedOver", &self.passed_over)?;
        fields.end()
    }
}

/// A certificate that was judged, and what it was paired with.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct CheckedCertificate {
    /// The file or Secret entry that holds it.
    pub file: String,
    /// The role that it was judged in, or `None` for a file of CAs.
    pub role: Option<Role>,
    /// Its subject, such as `CN=a`.
    pub subject: String,
    /// The file with its private key, if one was found.
    pub key: Option<String>,
    /// The file of CAs that it was judged against, if one was found.
    pub ca: Option<String>,
    /// The earliest end date along the chain in use.
    #[serde(serialize_with = "serialize_time")]
    pub expires: OffsetDateTime,
    #[serde(skip)]
    pub(crate) trace: Trace,
}

impl CheckedCertificate {
    /// The field `subject`.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    pub(super) fn role_name(&self) -> String {
        self.role.map_or("ca".to_owned(), |role| role.to_string())
    }
}

fn serialize_time<S: Serializer>(time: &OffsetDateTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&show_time(*time))
}

/// What a file was read as, or why it was passed over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileNote {
    /// The file or folder, exactly as it was named.
    pub file: String,
    /// The note, for people. Control characters are escaped.
    pub note: String,
}

impl FileNote {
    pub(crate) fn new(file: &str, note: &str) -> Self {
        Self {
            file: file.to_owned(),
            note: printable(note).into_owned(),
        }
    }
}

/// Which members of a cluster accept which.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PeerMatrix {
    /// Its heading in the text.
    pub title: String,
    /// The members' names.
    pub members: Vec<String>,
    /// One for each member and each other member that it dials.
    pub cells: Vec<PeerConnection>,
}

impl PeerMatrix {
    pub(super) fn is_sound(&self) -> bool {
        let mut cells = self.cells.iter();
        cells.all(|cell| cell.verdict == PeerVerdict::Accepted)
    }

    pub(super) fn reasons(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().filter_map(|cell| cell.reason.as_deref())
    }
}

/// What happens when one member dials another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PeerConnection {
    /// The member that dials.
    pub from: String,
    /// The member that is dialled.
    pub to: String,
    /// Whether the connection is made.
    pub verdict: PeerVerdict,
    /// Who rejects whom and why, if it is rejected.
    pub reason: Option<String>,
}

/// Whether two members connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PeerVerdict {
    /// Each accepts the other's certificate.
    Accepted,
    /// One refuses the other.
    Rejected,
    /// They connect if a name in the caller's certificate resolves to its address.
    DependsOnDns,
}

// What the verifier saw on its way to a verdict, kept for the picture of who trusts whom.

/// It holds shared pointers to certificates that were parsed anyway, so that a report which is
/// never drawn pays almost nothing for it. It holds no key.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub(crate) certificate: Certificate,
    /// The CAs above it, nearest first, as far as signatures lead.
    pub(crate) issuers: Vec<Certificate>,
    /// Every CA in the trust file that it was judged against, if there was one.
    pub(crate) anchors: Option<Arc<[Certificate]>>,
    /// The first reason why Go finds no chain from it to that file.
    pub(crate) refusal: Option<Code>,
    pub(crate) now: OffsetDateTime,
    /// How long before their ends a CA and this leaf get a warning.
    pub(crate) ca_window: Duration,
    pub(crate) leaf_window: Duration,
}

impl Trace {
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Certificate> {
        [&self.certificate].into_iter().chain(&self.issuers)
    }
}

/// Two checked certificates are the same if their public fields are, so all traces are equal.
impl PartialEq for Trace {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Trace {}

impl Hash for Trace {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
