//! Gathers the verifier's answers, so that a cause with many effects is reported once.

use std::collections::HashMap;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::catalog::{Case, Catalog};
use super::check::list;
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::CANDIDATES;
use crate::scan::{Authority, Entry, File, Origin, mentions_etcd};
use crate::value::Host;
use crate::x509::Fingerprint;
use crate::x509::{Certificate, Role};

/// The findings that depend on what a certificate is used for, and so must say where.
pub(super) const BY_USE: [Code; 5] = [
    Code::UsageMissing,
    Code::IssuerUsage,
    Code::HostNotCovered,
    Code::IpAsDnsName,
    Code::CommonNameOnly,
];

#[derive(Default)]
pub(super) struct Verdicts {
    pub(super) report: Report,
    /// The files that have had a part in a case, by address, since two may share a name.
    used: HashSet<*const Entry>,
    /// The leaves that the report lists, with their roles.
    listed: HashSet<(String, Role)>,
    /// Each trust file with the name of an issuer that it did vouch for.
    vouched: HashSet<(String, String)>,
    /// The trust files that vouched for a leaf which a setting names.
    vouched_by_setting: HashSet<String>,
    /// For each CA, a few of the trust files that have it and vouched for a leaf.
    agreeing: HashMap<Fingerprint, HashSet<String>>,
    /// The trust files that a leaf's issuer was looked for in without success.
    doubted: HashSet<String>,
    orphans: Vec<Orphan>,
    /// The files that settings name, which may not be among the inputs.
    pub(super) configured: Vec<File>,
    configured_addresses: HashSet<*const Entry>,
    /// Whether a trust file that a manifest names could not be opened.
    pub(super) lacks_trust: bool,
    /// Whether a manifest has given a leaf the role of peer.
    pub(super) has_judged_peer: bool,
    /// For each leaf that lacks a host: the first finding, and all such hosts, its own first.
    uncovered: BTreeMap<String, (Finding, Vec<Host>)>,
}

/// A leaf whose CA was not where it should be.
struct Orphan {
    leaf: File,
    trust: Option<Arc<Authority>>,
    finding: Finding,
}

// Findings whose message starts with the line that they are about.
impl Origin {
    pub(super) fn error(&self, code: Code, message: String, fix: &str) -> Finding {
        Finding::error(code, &self.file, self.say(message), fix)
    }

    pub(super) fn warning(&self, code: Code, message: String, fix: &str) -> Finding {
        Finding::warning(code, &self.file, self.say(message), fix)
    }
}

impl Verdicts {
    pub(super) fn warn(&mut self, code: Code, file: &str, message: &str, fix: &str) {
        self.report.push(Finding::warning(code, file, message, fix));
    }

    /// Takes a case with its answer. `user` is the setting or program that the case stands for.
    pub(super) fn add(&mut self, case: &Case, mut answer: Report, user: Option<&str>) {
        let trust = case.trust.as_ref().and_then(|trust| trust.file.as_ref());
        let crl = case.crl.as_ref().map(|crl| &crl.file);
        let files = [Some(&case.leaf), case.key.as_ref(), crl, trust];
        for file in files.into_iter().flatten() {
            self.claim(file);
        }

        self.has_judged_peer |= user.is_some() && case.role == Role::Peer;
        let findings = answer.findings().to_vec();
        answer.retain(|_| false);
        if self.listed.insert((case.leaf.name.clone(), case.role)) {
            self.report.merge(answer);
        }

        if let Some(trust) = &case.trust {
            if findings.iter().any(Finding::is_about_issuer) {
                self.doubted.insert(trust.name.clone());
            } else {
                self.vouched
                    .insert((trust.name.clone(), issuer(case.chain())));
                self.vouched_by_setting
                    .extend(user.map(|_| trust.name.clone()));
                for ca in trust.certificates.iter().take(CANDIDATES) {
                    let files = self.agreeing.entry(ca.fingerprint()).or_default();
                    if files.len() < 3 {
                        files.insert(trust.name.clone());
                    }
                }
            }
        }
        for finding in findings {
            match user {
                _ if finding.is_about_issuer() => self.add_orphan(case, finding),
                Some(user) if BY_USE.contains(&finding.code()) => {
                    let message = format!("{user}: {}", finding.message());
                    let finding = finding.with_message(message);
                    match finding.code() {
                        Code::HostNotCovered => self.add_uncovered(case, finding),
                        _ => self.report.push(finding),
                    }
                }
                _ => self.report.push(finding),
            }
        }
    }

    /// Replicas and probes each miss a host in one certificate, which one reissue mends.
    fn add_uncovered(&mut self, case: &Case, finding: Finding) {
        let is_missing = |host: &&Host| case.chain().first().is_some_and(|leaf| !leaf.covers(host));
        let hosts = case.hosts.iter().filter(is_missing).cloned();
        let entry = self.uncovered.entry(finding.file().to_owned());
        let (_, missing) = entry.or_insert((finding, Vec::new()));
        missing.extend(hosts);
    }

    pub(super) fn add_orphan(&mut self, case: &Case, finding: Finding) {
        self.orphans.push(Orphan {
            leaf: case.leaf.clone(),
            trust: case.trust.clone(),
            finding,
        });
    }

    pub(super) fn claim(&mut self, file: &File) {
        self.used.insert(Arc::as_ptr(file));
    }

    /// Claims a file that a setting names.
    pub(super) fn claim_for_setting(&mut self, file: &File) {
        self.claim(file);
        if self.configured_addresses.insert(Arc::as_ptr(file)) {
            self.configured.push(file.clone());
        }
    }

    pub(super) fn is_configured(&self, file: &File) -> bool {
        self.configured_addresses.contains(&Arc::as_ptr(file))
    }

    pub(super) fn is_used(&self, file: &File) -> bool {
        self.used.contains(&Arc::as_ptr(file))
    }

    pub(super) fn is_doubted(&self, trust: &Authority) -> bool {
        self.doubted.contains(&trust.name)
    }

    /// Reports the leaves without a CA: each by itself, or the one CA file that fails them all.
    pub(super) fn report_missing_cas(&mut self, catalog: &Catalog<'_>) {
        type Cause<'a> = (String, &'a str, Option<&'a str>);
        for (finding, missing) in std::mem::take(&mut self.uncovered).into_values() {
            let mut seen = HashSet::new();
            let missing = Vec::from_iter(missing.iter().filter(|host| seen.insert(*host)).cloned());
            let further: Vec<String> = missing.iter().skip(1).map(Host::to_string).collect();
            let mut finding = finding.at_hosts(missing);
            if !further.is_empty() {
                let message = format!("{}; it also lacks {}", finding.message(), list(&further));
                finding = finding.with_message(message);
            }
            self.report.push(finding);
        }

        let orphans = std::mem::take(&mut self.orphans);
        let mut causes: BTreeMap<Cause<'_>, Vec<&Orphan>> = BTreeMap::new();
        for orphan in &orphans {
            let chain = &orphan.leaf.content.certificates;
            let (issuer, trust) = (issuer(chain), orphan.trust_name());
            if self.vouched.contains(&(trust.to_owned(), issuer.clone())) {
                self.report.push(orphan.finding.clone());
                continue;
            }
            // A CA that is nowhere is one cause. One that is elsewhere is missing from each file.
            let cause = match catalog.loose.file_with_signer(chain) {
                Some(holder) => (issuer, trust, Some(holder)),
                None => (issuer, "", None),
            };
            causes.entry(cause).or_default().push(orphan);
        }
        // A CA file that a manifest names and that is missing explains the leaves with no CA.
        let is_missing = |each: &Finding| each.is_error() && each.code() == Code::FileMissing;
        let is_explained = self.lacks_trust && self.report.findings().iter().any(is_missing);
        causes.retain(|_, orphans| {
            !is_explained || orphans.iter().any(|orphan| orphan.trust.is_some())
        });
        let serving: HashSet<&str> = self.vouched.iter().map(|(trust, _)| &**trust).collect();
        for ((issuer, _, holder), orphans) in causes {
            // Where other members agree on a CA, nobody is asked to trust a stray one.
            let agreed = |trust: &'_ Arc<Authority>| {
                let others = |ca: &Certificate| {
                    self.agreeing.get(&ca.fingerprint()).map_or(0, |files| {
                        files.iter().filter(|file| **file != trust.name).count()
                    })
                };
                let ca = trust.certificates.iter().find(|ca| others(ca) >= 2)?;
                Some(ca.subject().to_string())
            };
            let cas: Option<Vec<_>> = orphans
                .iter()
                .map(|orphan| agreed(orphan.trust.as_ref()?))
                .collect();
            if let Some(cas) = cas
                && self.vouched.iter().all(|(_, other)| *other != issuer)
            {
                for (orphan, ca) in orphans.iter().zip(cas) {
                    let fix = format!("reissue it from the CA {ca} that the other members use");
                    self.report.push(orphan.finding.clone().with_fix(fix));
                }
                continue;
            }
            // One stranger among leaves that their CA file vouches for is itself at fault.
            if let [orphan] = &*orphans
                && serving.contains(orphan.trust_name())
                && (orphan.trust_setting().is_none()
                    || self.vouched_by_setting.contains(orphan.trust_name()))
            {
                self.report.push(orphan.finding.clone());
                continue;
            }
            self.report
                .push_all(common_cause(&issuer, holder, &orphans));
        }

        // That the gateway cannot use a leaf says nothing new if a probe cannot either.
        let is_usage =
            |f: &Finding, severity| f.code() == Code::UsageMissing && f.severity() == severity;
        let findings = self.report.findings().iter();
        let errors = findings.filter(|finding| is_usage(finding, Severity::Error));
        let failed: HashSet<String> = errors.map(|finding| finding.file().to_owned()).collect();
        self.report
            .retain(|f| !(is_usage(f, Severity::Warning) && failed.contains(f.file())));
    }
}

impl Orphan {
    fn trust_setting(&self) -> Option<&str> {
        self.trust.as_ref()?.setting.as_deref()
    }

    fn trust_name(&self) -> &str {
        self.trust.as_ref().map_or("", |trust| &trust.name)
    }
}

/// The issuer that a chain ends in.
pub(super) fn issuer(chain: &[Certificate]) -> String {
    let last = chain.last();
    last.map(|last| last.issuer().to_string())
        .unwrap_or_default()
}

/// One finding for leaves that miss the same CA. `holder` is another file that has it.
fn common_cause(issuer: &str, holder: Option<&str>, orphans: &[&Orphan]) -> Option<Finding> {
    let mut leaves: Vec<&str> = orphans.iter().map(|orphan| &*orphan.leaf.name).collect();
    leaves.sort_unstable();
    leaves.dedup();
    let mut blamed: BTreeMap<&str, (usize, &Orphan)> = BTreeMap::new();
    for orphan in orphans {
        blamed.entry(orphan.trust_name()).or_insert((0, orphan)).0 += 1;
    }
    let rank = |(count, orphan): &(usize, &Orphan)| {
        let is_remade = orphan.finding.code() == Code::IssuerKeyDiffers;
        (is_remade, orphan.trust.is_some(), *count)
    };
    let (_, main) = blamed.values().rev().copied().max_by_key(rank)?;
    let (file, chain) = (&main.leaf.name, &main.leaf.content.certificates);
    let ends_in_root = chain.last().is_some_and(Certificate::is_self_issued);
    if leaves.len() == 1 && holder.is_none() && !ends_in_root {
        return Some(main.finding.clone());
    }

    let (code, signed) = (main.finding.code(), list(&leaves));
    if let (None, Some(holder)) = (&main.trust, holder) {
        let message =
            format!("there is no CA file beside {signed}, as another member has in {holder}");
        let fix = "copy that file there";
        return Some(Finding::error(Code::FileMissing, file, message, fix));
    }
    let Some(trust) = &main.trust else {
        let message = format!("no CA among the inputs is {issuer}, which signed {signed}");
        return Some(Finding::error(code, file, message, main.finding.fix()));
    };
    let message = match code {
        Code::IssuerKeyDiffers => {
            format!("its CA {issuer} has another key than the CA of that name that signed {signed}")
        }
        _ => format!("it lacks the CA {issuer}, which signed {signed}"),
    };
    let cause = match code {
        Code::IssuerKeyDiffers => "the CA was remade: ",
        _ => "",
    };
    let source = holder.map_or(String::new(), |file| format!(" (it is in {file})"));
    let fix = format!(
        "{cause}add the CA that signed them{source} to {}, or reissue them from the CA that is there",
        trust.name
    );
    // A file of the same name in the same folder is another node's, and cannot be pointed at.
    let own_end = || trust.name.rsplit('/').take(2);
    let is_other_file = |holder: &&str| holder.rsplit('/').take(2).ne(own_end());
    let fix = match (&trust.setting, holder.filter(is_other_file)) {
        (Some(setting), Some(holder)) => format!("point {setting} at {holder}, which has that CA"),
        _ => fix,
    };
    Some(Finding::error(code, &trust.name, message, fix))
}

// Keeps other programs' files from failing a healthy installation.

/// Turns errors in files that nothing ties to etcd into warnings, and drops their warnings.
pub(super) fn soften_foreign(catalog: &Catalog<'_>, verdicts: &mut Verdicts) {
    let entries = catalog.inputs.entries();
    if verdicts.report.findings().is_empty()
        && !entries.iter().any(|entry| is_system_file(&entry.name))
    {
        return;
    }
    let Some(foreign) = catalog.loose.foreign(|file| verdicts.is_configured(file)) else {
        return;
    };
    let mut foreign: HashSet<&str> = foreign.iter().map(|entry| &*entry.name).collect();
    let errors = catalog.inputs.unreadable().iter();
    let unread = errors.map(|error| error.parts().0);
    foreign.extend(unread.filter(|file| is_system_file(file)));

    let is_foreign = |finding: &Finding| {
        finding.code() != Code::PeerRejected && foreign.contains(finding.file())
    };
    let report = &mut verdicts.report;
    let mut of_system = Vec::from_iter(foreign.iter().copied());
    of_system.retain(|file| is_system_file(file));
    of_system.sort_unstable();
    report.pass_over_checked(&of_system, "part of the system's own certificates");
    report.retain(|each| !is_foreign(each) || (each.is_error() && !is_system_file(each.file())));
    report.amend(|finding| {
        if !is_foreign(&finding) {
            return finding;
        }
        let code = match finding.code() {
            Code::UnknownIssuer => Code::CannotJudge,
            code => code,
        };
        let message = format!("{}; nothing ties this file to etcd", finding.message());
        let fix = format!("if it is etcd's, {}", finding.fix());
        Finding::warning(code, finding.file(), message, fix).with_facts_of(&finding)
    });
}

/// The system's CAs are links that lead nowhere in a copy of a node, and its keys are root's.
fn is_system_file(file: &str) -> bool {
    let folders = [
        "ssl/certs",
        "ssl/private",
        "pki/tls/certs",
        "pki/tls",
        "ca-certificates/mozilla",
        "ca-trust/extracted/pem",
    ];
    let (folder, name) = file.rsplit_once('/').unwrap_or_default();
    !mentions_etcd(name) && folders.iter().any(|each| folder.ends_with(each))
}
