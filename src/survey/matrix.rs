//! Members against each other: who would reject whom on the peer port.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use rayon::prelude::*;

use super::catalog::Case;
use super::check::{Options, list};
use super::members::Member;
use crate::report::{Code, Finding, PeerConnection, PeerMatrix, PeerVerdict, Report};
use crate::text::limits::MEMBERS;
use crate::value::Host;
use crate::x509::{Certificate, Role};

/// What one member makes of another's certificate.
enum Opinion {
    Accepts,
    Rejects(Finding),
    DependsOnDns,
}

impl Member {
    /// Its opinion of the certificate that `other` answers with.
    fn on_dialling(&self, other: &Self, options: &Options) -> Opinion {
        let mut case = Case::new(&other.serving, Role::Server, self.trust.as_ref());
        case.hosts.clone_from(&other.hosts);
        case.version = self.version;
        self.refusal(&case, options)
            .map_or(Opinion::Accepts, Opinion::Rejects)
    }

    /// Its opinion of the certificate that `other` calls with.
    fn on_being_dialled(&self, other: &Self, options: &Options) -> Opinion {
        let mut case = Case::new(other.caller(), Role::Client, self.trust.as_ref());
        case.crl.clone_from(&self.crl);
        case.version = self.version;
        match self.refusal(&case, options) {
            Some(finding) => Opinion::Rejects(finding),
            None if self.checks_source => other.source_check(),
            None => Opinion::Accepts,
        }
    }

    fn refusal(&self, case: &Case, options: &Options) -> Option<Finding> {
        let answer = case.judge(options);
        let error = answer.findings().iter().find(|each| each.is_error());
        error.cloned().or_else(|| self.allowed.refusal(&case.leaf))
    }

    /// etcd lets a caller in if its certificate has no names, has its address, or has a DNS name
    /// that leads to its address. A member is taken to call from the address that it advertises.
    fn source_check(&self) -> Opinion {
        let Some(leaf) = self.caller().first_certificate() else {
            return Opinion::Accepts;
        };
        let addresses = leaf.ip_addresses();
        let has_dns = leaf.dns_names().iter().any(|name| name != "localhost");
        let has_address = addresses.iter().any(|address| !address.is_loopback());
        let sources: Vec<IpAddr> = self.hosts.iter().filter_map(Host::ip).collect();
        // A call between two loopback addresses comes from 127.0.0.1.
        let is_listed = |source: &IpAddr| match source {
            IpAddr::V4(v4) if v4.is_loopback() => {
                leaf.covers(&IpAddr::from([127, 0, 0, 1]).into())
                    || leaf.dns_names().iter().any(|name| name == "localhost")
            }
            source => addresses.contains(source),
        };

        let is_unnamed = addresses.is_empty() && leaf.dns_names().is_empty();
        let is_presumed = self.hosts.is_empty() && (has_address || !has_dns);
        let is_local = !self.hosts.is_empty() && self.hosts.iter().all(Host::is_loopback);
        if is_unnamed
            || is_presumed
            || sources.iter().any(is_listed)
            || (is_local && sources.is_empty())
        {
            return Opinion::Accepts;
        } else if has_dns || sources.is_empty() {
            return Opinion::DependsOnDns;
        }

        let shown = |source: &IpAddr| {
            if source.is_loopback() && source.is_ipv4() {
                "127.0.0.1".to_owned()
            } else {
                source.to_string()
            }
        };
        let sources = list(&sources.iter().map(shown).collect::<Vec<String>>());
        let message = format!(
            "{} calls from {sources}, which the certificate does not name",
            self.name
        );
        let fix = format!("reissue it with the IP address {sources}");
        let finding = Finding::error(Code::PeerRejected, &self.caller().name, message, fix);
        let addresses = self.hosts.iter().filter(|host| host.ip().is_some());
        Opinion::Rejects(finding.at_hosts(addresses.cloned()))
    }
}

/// Adds the cluster's matrix to the report, with a finding for each cause of a rejection.
pub(super) fn compare(members: &[Member], options: &Options, report: &mut Report) {
    let names: Vec<String> = members.iter().map(|member| member.name.clone()).collect();
    // With no CA among the inputs at all, nothing is known of whom they trust.
    if members.len() < 2 || members.iter().all(|member| member.lacks_file) {
        return;
    } else if members.len() > MEMBERS {
        let message = format!(
            "these {} members were not compared with each other, since the limit for one cluster \
             is {MEMBERS}: {}",
            members.len(),
            list(&names)
        );
        let fix = "verify the files of one cluster at a time";
        let file = &members[MEMBERS].serving.name;
        return report.push(Finding::error(Code::CannotJudge, file, message, fix));
    }

    let pairs = members
        .iter()
        .flat_map(|from| members.iter().map(move |to| (from, to)));
    let pairs: Vec<(&Member, &Member)> = pairs.filter(|(a, b)| !std::ptr::eq(*a, *b)).collect();
    let opinions = pairs.par_iter().map(|(from, to)| {
        [
            to.on_being_dialled(from, options),
            from.on_dialling(to, options),
        ]
    });

    let mut rejections = Rejections::default();
    let mut unsure: Vec<&Member> = Vec::new();
    let mut cells: Vec<PeerConnection> = Vec::new();
    for (&(from, to), opinions) in pairs.iter().zip(opinions.collect::<Vec<[Opinion; 2]>>()) {
        let rejected = |reason| (PeerVerdict::Rejected, Some(reason));
        let is_copy = |member: &&Member| copied_from(member, members).is_some();
        let (verdict, reason) = match opinions {
            _ if from.lacks_file => rejected(format!("{} lacks a file", from.name)),
            _ if to.lacks_file => rejected(format!("{} lacks a file", to.name)),
            [Opinion::Rejects(cause), _] => rejected(rejections.add(to, from, cause)),
            [_, Opinion::Rejects(cause)] => rejected(rejections.add(from, to, cause)),
            [Opinion::DependsOnDns, _] => {
                unsure.push(from);
                (PeerVerdict::DependsOnDns, None)
            }
            _ => match [from, to].into_iter().find(is_copy) {
                Some(copy) => rejected(format!("{} has another member's certificate", copy.name)),
                None => (PeerVerdict::Accepted, None),
            },
        };
        cells.push(PeerConnection {
            from: from.name.clone(),
            to: to.name.clone(),
            verdict,
            reason,
        });
    }

    rejections.report(members.len(), report);
    check_copies(members, report);
    check_reach(members, report);
    unsure.dedup_by(|a, b| std::ptr::eq(*a, *b));
    if let Some(first) = unsure.first() {
        let names = list(&unsure.iter().map(|m| &m.name).collect::<Vec<&String>>());
        report.push(Finding::warning(
            Code::CannotJudge,
            &first.caller().name,
            format!(
                "whether the others accept calls from {names} depends on DNS: a name in the \
                 caller's certificate must resolve to its address, or its address to such a name"
            ),
            "check those lookups on each member, or add each member's IP address to its peer leaf",
        ));
    }
    report.matrices.push(PeerMatrix {
        title: "peer connections".to_owned(),
        members: names,
        cells,
    });
}

// From the cells of a matrix to findings, each on the file that is the odd one out.

/// Who rejects whom.
#[derive(Default)]
pub(super) struct Rejections<'a>(Vec<Rejection<'a>>);

struct Rejection<'a> {
    judge: &'a Member,
    shown: &'a Member,
    cause: Finding,
}

impl<'a> Rejections<'a> {
    /// Gives the reason for the matrix.
    pub(super) fn add(&mut self, judge: &'a Member, shown: &'a Member, cause: Finding) -> String {
        let rejection = Rejection {
            judge,
            shown,
            cause,
        };
        let pair = rejection.pair();
        let summary = match rejection.cause.code() {
            Code::PeerRejected => format!("{pair}: source address"),
            code => format!("{pair}: {code}"),
        };
        if self.0.iter().all(|known| known.pair() != pair) {
            self.0.push(rejection);
        }
        summary
    }

    /// `members` is the size of the cluster.
    pub(super) fn report(self, members: usize, report: &mut Report) {
        let findings = report.findings().iter();
        let known: HashSet<(Code, &str)> = findings.map(|f| (f.code(), f.file())).collect();
        let mut causes: BTreeMap<(&str, String), Vec<&Rejection<'_>>> = BTreeMap::new();
        for rejection in &self.0 {
            let (judge, shown, cause) = (rejection.judge, rejection.shown, &rejection.cause);
            // What a member's own trust file makes of its leaf has been reported, and so has any
            // fault that lies in one file.
            let is_reported = if cause.is_about_issuer() {
                trust_name(judge) == trust_name(shown)
            } else {
                known.contains(&(cause.code(), cause.file()))
            };
            let by_judge = self.0.iter().filter(|other| other.judge.name == judge.name);
            let for_issuer = by_judge.filter(|other| other.cause.is_about_issuer());
            let rejects_all = for_issuer.count() + 1 == members;
            let file = if cause.is_about_issuer() && rejects_all && members > 2 {
                trust_name(judge)
            } else {
                cause.file()
            };
            if !is_reported {
                let key = (file, cause.code().to_string());
                causes.entry(key).or_default().push(rejection);
            }
        }

        for ((file, _), rejections) in causes {
            let cause = &rejections[0].cause;
            let mut pairs: Vec<String> = rejections.iter().map(|each| each.pair()).collect();
            pairs.sort();
            let error = |message: &str, fix: &str| {
                let message = format!("{}: {message}", list(&pairs));
                Finding::error(Code::PeerRejected, file, message, fix)
            };
            let is_odd_one = members > 2
                && rejections.len() + 1 == members
                && rejections.iter().all(|each| each.cause.is_about_issuer());
            report.push(if file != cause.file() {
                let fix = "give it the other members' CA file, and restart the member";
                error("it lacks the CA that signed their peer leaves", fix)
            } else if is_odd_one {
                let fix = "reissue it from the CA that the other members use";
                error(cause.message(), fix).with_facts_of(cause)
            } else {
                error(cause.message(), cause.fix()).with_facts_of(cause)
            });
        }
    }
}

impl Rejection<'_> {
    fn pair(&self) -> String {
        format!("{} rejects {}", self.judge.name, self.shown.name)
    }
}

fn trust_name(member: &Member) -> &str {
    member.trust.as_ref().map_or("", |trust| &trust.name)
}

/// Without a manifest, tells of peer leaves that can serve only a cluster on one machine.
pub(super) fn check_reach(members: &[Member], report: &mut Report) {
    let is_local = |member: &&Member| {
        let hosts = member.leaf().map(Certificate::hosts).unwrap_or_default();
        member.hosts.is_empty() && !hosts.is_empty() && hosts.iter().all(Host::is_loopback)
    };
    let local: Vec<&Member> = members.iter().filter(is_local).collect();
    if local.len() == members.len() {
        return report
            .note("the peer leaves name only loopback, so the members must share a machine");
    }
    for member in local {
        let (name, file) = (&member.name, &member.serving.name);
        let message = format!("it names only loopback, so members on other machines reject {name}");
        let fix = "reissue it with the address or name that the member advertises";
        report.push(Finding::warning(Code::HostNotCovered, file, message, fix));
    }
}

/// The member whose peer certificate `member` has a copy of, if that cannot serve them both.
pub(super) fn copied_from<'a>(member: &Member, members: &'a [Member]) -> Option<&'a Member> {
    let leaf = member.leaf()?;
    let sharers: Vec<&Member> = members.iter().filter(|m| m.leaf() == Some(leaf)).collect();
    let owns = |member: &Member| -> bool {
        let is_called = |name: &str| name.split('.').next() == member.name.rsplit('/').next();
        if member.hosts.is_empty() {
            leaf.subject().common_name().is_some_and(is_called)
        } else {
            member.hosts.iter().all(|host| leaf.covers(host))
        }
    };
    let owner = sharers.iter().copied().find(|member| owns(member));
    if !member.hosts.is_empty() {
        return if owns(member) { None } else { owner };
    }

    // With no manifest, the sign is a certificate with fewer addresses than it has holders.
    let hosts = leaf.hosts();
    let remote = || hosts.iter().filter(|host| !host.is_loopback());
    let addresses = remote().filter_map(Host::ip).count();
    let names = remote().filter_map(Host::dns);
    let names = names.filter(|name| name.contains('.')).count();
    let is_short = (1..sharers.len()).contains(&addresses.max(names));
    let owner = owner.or(sharers.first().copied())?;
    let is_copy = is_short && !hosts.iter().any(Host::is_wildcard) && owner.name != member.name;
    is_copy.then_some(owner)
}

pub(super) fn check_copies(members: &[Member], report: &mut Report) {
    for (index, member) in members.iter().enumerate() {
        let (name, file) = (&member.name, &member.serving.name);
        let fix = "give each member a certificate and a key of its own";
        let mut earlier = members.iter().take(index);
        if let Some(owner) = copied_from(member, members) {
            let message = format!(
                "{name} has a copy of {}'s certificate, which does not name them both, so the \
                 others reject {name}",
                owner.name
            );
            report.push(Finding::error(Code::PeerRejected, file, message, fix));
        } else if let Some(twin) = earlier.find(|other| other.leaf() == member.leaf())
            && member.leaf().is_some()
            && member.hosts.is_empty()
            && copied_from(twin, members).is_none()
        {
            let message = format!(
                "{name} has the same certificate as {}, which works only if it names them both",
                twin.name
            );
            let finding = Finding::warning(Code::SharedCertificate, file, message, fix);
            report.push(finding);
        }
    }
}
