//! Sorts what was checked into families: a CA, the files that trust it, and the leaves it signed.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Faults, FaultsByFile, Health, Problem, worst};
use crate::report::contents::{CheckedCertificate, Report};
use crate::report::finding::{Code, Severity};
use crate::x509::{Certificate, DistinguishedName};

/// How many CAs of one subject are tried as the signer of a leaf that its trust file refuses.
const NAMESAKES: usize = 8;

/// The findings on a trust file that are about one of its CAs, and not about the whole file.
const ABOUT_ONE_CA: [Code; 2] = [Code::UnknownIssuer, Code::IssuerKeyDiffers];

pub(crate) struct Family<'a> {
    pub(crate) lineage: Lineage<'a>,
    pub(crate) trust_files: BTreeMap<&'a str, TrustFile>,
    /// The worst come first.
    pub(crate) leaves: Vec<Leaf<'a>>,
    /// A fault of a trust file counts for only one of its CAs, since a bundle may have hundreds.
    pub(crate) health: Health,
}

/// The CAs that stand above a leaf.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Lineage<'a> {
    /// The name of the topmost, if its certificate is in none of the trust files.
    pub(crate) missing: Option<&'a DistinguishedName>,
    /// From the top down.
    pub(crate) cas: Vec<&'a Certificate>,
}

pub(crate) struct TrustFile {
    pub(crate) has_ca: bool,
    /// Whether it has this CA, and lacks one that a leaf of another family needs.
    pub(crate) lacks_another: bool,
    /// The worst link between it and a leaf of the family.
    pub(crate) link: Health,
    pub(crate) faults: Faults,
}

pub(crate) struct Leaf<'a> {
    pub(crate) checked: &'a CheckedCertificate,
    /// Whether a chain leads from it to its trust file.
    pub(crate) link: Health,
    /// Those of its file and its key.
    pub(crate) faults: Faults,
}

impl Leaf<'_> {
    pub(crate) fn health(&self) -> Health {
        self.link.min(worst(&self.faults))
    }
}

impl TrustFile {
    pub(crate) fn health(&self) -> Health {
        self.link.min(worst(&self.faults))
    }
}

impl Lineage<'_> {
    /// The subject of the CA that signs the leaves.
    pub(crate) fn signer(&self) -> String {
        let subject = self.cas.last().map(|ca| ca.subject()).or(self.missing);
        subject.map(ToString::to_string).unwrap_or_default()
    }
}

/// How many different certificates there are. A leaf is often both in a file and in a Secret.
pub(crate) fn distinct(leaves: &[&CheckedCertificate]) -> usize {
    let certificates = leaves.iter().map(|leaf| leaf.trace.certificate.der());
    certificates.collect::<HashSet<_>>().len()
}

/// The worst come first, and then those that have leaves.
pub(crate) fn sort<'a>(report: &Report, checked: &[&'a CheckedCertificate]) -> Vec<Family<'a>> {
    let faults = FaultsByFile::new(&report.findings);
    let trusted = Trusted::new(checked);
    let has_errors = report.total(Severity::Error) > 0;
    let mut families = Families::default();

    for &checked in checked.iter().filter(|each| each.role.is_some()) {
        let (lineage, reaches_trust) = trusted.lineage(checked);
        let own = faults.of(checked.key.as_deref().into_iter().chain([&*checked.file]));
        let of_trust = faults.of(checked.ca.as_deref());
        let link = link(checked, own.iter().chain(&of_trust).copied(), has_errors);
        let family = families.entry(lineage);
        if let Some(name) = checked.ca.as_deref() {
            let file = family.trust_files.entry(name).or_insert(TrustFile {
                has_ca: reaches_trust,
                lacks_another: false,
                link,
                faults: of_trust,
            });
            file.link = file.link.min(link);
        }
        family.leaves.push(Leaf {
            checked,
            link,
            faults: own,
        });
    }

    // Each family gets the other files that have its topmost CA, such as another member's.
    let mut holders = HashMap::<&Certificate, Vec<&str>>::new();
    for (name, anchors) in &trusted.files {
        for ca in *anchors {
            holders.entry(ca).or_default().push(name);
        }
    }
    let all = families.all.iter();
    let in_use: HashSet<_> = all.flat_map(|each| each.lineage.cas.clone()).collect();
    for ca in trusted.files.iter().flat_map(|(_, anchors)| *anchors) {
        if !in_use.contains(ca) {
            let (missing, cas) = (None, vec![ca]);
            families.entry(Lineage { missing, cas });
        }
    }
    let mut families = families.all;
    // That a file lacks a CA is shown beside that CA, and not again beside those that it has.
    let files = families.iter().flat_map(|each| &each.trust_files);
    let lacking: HashSet<_> = files
        .filter(|(_, file)| !file.has_ca)
        .map(|(name, _)| *name)
        .collect();
    let mut counted = HashSet::new();
    for family in &mut families {
        let top = family.lineage.cas.first();
        for name in top.and_then(|ca| holders.remove(ca)).unwrap_or_default() {
            family.trust_files.entry(name).or_insert_with(|| TrustFile {
                has_ca: true,
                lacks_another: false,
                link: Health::Sound,
                faults: faults.of([name]),
            });
        }
        for (name, file) in &mut family.trust_files {
            file.lacks_another = file.has_ca && lacking.contains(name);
            if file.lacks_another {
                file.faults
                    .retain(|each| !ABOUT_ONE_CA.contains(&each.code));
            }
            let health = if counted.insert(*name) {
                file.health()
            } else {
                file.link
            };
            family.health = family.health.min(health);
        }
        family.leaves.sort_by_key(Leaf::health);
        if let Some(leaf) = family.leaves.first() {
            family.health = family.health.min(leaf.health());
        }
    }
    families.sort_by_cached_key(|each| (each.health, each.leaves.is_empty()));
    families
}

/// How much it matters that no chain leads from a leaf to a trust file, if none does.
///
/// One finding may stand for many such leaves, so a leaf need not have one of its own.
fn link(
    checked: &CheckedCertificate,
    faults: impl Iterator<Item = Problem>,
    has_errors: bool,
) -> Health {
    let code = match (checked.trace.refusal, checked.ca.as_deref()) {
        (Some(code), _) => code,
        (None, None) => Code::UnknownIssuer,
        (None, Some(_)) => return Health::Sound,
    };
    // A file that is not etcd's has only a warning, and so has a rule that this release lacks.
    let told = faults.filter(|fault| fault.code == code || fault.code == Code::CannotJudge);
    match told.map(|fault| fault.health).min() {
        Some(health) => health,
        None if has_errors => Health::Error,
        None => Health::Warning,
    }
}

/// Keeps the families in the order in which they were met.
#[derive(Default)]
struct Families<'a> {
    all: Vec<Family<'a>>,
    positions: HashMap<Lineage<'a>, usize>,
}

impl<'a> Families<'a> {
    fn entry(&mut self, lineage: Lineage<'a>) -> &mut Family<'a> {
        let at = *self.positions.entry(lineage).or_insert_with_key(|lineage| {
            self.all.push(Family {
                lineage: lineage.clone(),
                trust_files: BTreeMap::new(),
                leaves: Vec::new(),
                health: Health::Sound,
            });
            self.all.len() - 1
        });
        &mut self.all[at]
    }
}

/// The CAs of all the trust files.
struct Trusted<'a> {
    files: Vec<(&'a str, &'a [Certificate])>,
    held: HashSet<(&'a str, &'a Certificate)>,
    by_subject: HashMap<&'a DistinguishedName, Vec<&'a Certificate>>,
    by_key_id: HashMap<&'a [u8], &'a Certificate>,
}

impl<'a> Trusted<'a> {
    fn new(checked: &[&'a CheckedCertificate]) -> Self {
        let mut seen = HashSet::new();
        let files = checked.iter().filter_map(|each| {
            let name = each.ca.as_deref().unwrap_or(each.file.as_str());
            let anchors = each.trace.anchors.as_deref()?;
            seen.insert(name).then_some((name, anchors))
        });
        let files: Vec<_> = files.collect();

        let (mut held, mut by_key_id) = (HashSet::new(), HashMap::new());
        let mut by_subject = HashMap::<_, Vec<_>>::new();
        for &(name, anchors) in &files {
            for ca in anchors {
                held.insert((name, ca));
                by_key_id.extend(ca.key_id().map(|id| (id, ca)));
                let namesakes = by_subject.entry(ca.subject()).or_default();
                if namesakes.len() < NAMESAKES && !namesakes.contains(&ca) {
                    namesakes.push(ca);
                }
            }
        }
        Self {
            files,
            held,
            by_subject,
            by_key_id,
        }
    }

    /// Also tells whether the chain ends in the leaf's own trust file.
    fn lineage(&self, checked: &'a CheckedCertificate) -> (Lineage<'a>, bool) {
        let trace = &checked.trace;
        let mut cas: Vec<_> = trace.issuers.iter().rev().collect();
        let top = cas.first().copied().unwrap_or(&trace.certificate);
        let reaches_trust = checked
            .ca
            .as_deref()
            .is_some_and(|file| trace.refusal.is_none() || self.held.contains(&(file, top)));

        let mut missing = None;
        if reaches_trust || top.is_self_issued() {
            // A leaf that is trusted itself, or signed itself, stands in the place of a CA.
            if cas.is_empty() {
                cas.push(top);
            }
        } else if let Some(ca) = self.signer_of(top) {
            cas.insert(0, ca);
        } else {
            missing = Some(top.issuer());
        }
        (Lineage { missing, cas }, reaches_trust)
    }

    fn signer_of(&self, child: &Certificate) -> Option<&'a Certificate> {
        let by_id = child
            .authority_key_id()
            .and_then(|id| self.by_key_id.get(id));
        let namesakes = self.by_subject.get(child.issuer()).into_iter().flatten();
        let mut candidates = by_id.into_iter().chain(namesakes).copied();
        candidates.find(|ca| child.is_signed_by(ca))
    }
}
