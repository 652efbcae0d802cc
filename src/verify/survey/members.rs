//! Members against each other: who would reject whom on the peer port.

use std::net::IpAddr;
use std::sync::Arc;

use rayon::prelude::*;

use super::authority::{Authority, Case};
use super::rejections::{Rejections, check_copies, check_reach, copied_from};
use super::{File, Survey, list};
use crate::value::Host;
use crate::verify::{Cell, Code, Finding, Link, Matrix, Report, Severity};
use crate::x509::{Certificate, Role};

/// Far more members than etcd can run with. Comparing takes the square of their number.
const MEMBERS: usize = 32;

pub(super) type Cluster = Vec<Member>;

/// One member's side of the peer port.
pub(super) struct Member {
    pub(super) name: String,
    /// What it shows to those that dial it.
    pub(super) serving: File,
    /// What it shows when it dials, if that is another certificate.
    pub(super) dialling: Option<File>,
    pub(super) trust: Option<Arc<Authority>>,
    pub(super) crl: Option<File>,
    /// What the others dial it by. Empty if no manifest tells.
    pub(super) hosts: Vec<Host>,
    pub(super) allowed: Allowed,
    /// Whether it compares a caller's address with the caller's certificate.
    pub(super) checks_source: bool,
    /// Whether a file that it needs is missing, which has been reported.
    pub(super) lacks_file: bool,
}

/// The names that a port is limited to.
#[derive(Default)]
pub(super) struct Allowed {
    /// The flag that lists them.
    pub(super) flag: String,
    pub(super) common_names: Vec<String>,
    pub(super) hosts: Vec<String>,
}

impl Allowed {
    /// Why a certificate is not let in, if it is not.
    pub(super) fn refusal(&self, file: &File) -> Option<Finding> {
        let leaf: &Certificate = file.content.certificates.first()?;
        let common_name: &str = leaf.subject().common_name().unwrap_or_default();
        let covers = |host: &String| host.parse().is_ok_and(|host: Host| leaf.covers(&host));
        let names: Vec<&String> = self.common_names.iter().chain(&self.hosts).collect();
        let is_allowed: bool = names.is_empty()
            || names.iter().any(|name| name.contains('$'))
            || self.common_names.iter().any(|name| name == common_name)
            || self.hosts.iter().any(covers);

        let (flag, names): (&str, String) = (&self.flag, list(&names));
        let message: String = match self.hosts.is_empty() {
            true => format!("its common name is `{common_name}`, and --{flag} allows only {names}"),
            false => format!("its alternative names include none that --{flag} allows: {names}"),
        };
        let fix: String = format!("reissue it with an allowed name, or add its name to --{flag}");
        (!is_allowed).then(|| Finding::error(Code::NameNotAllowed, &file.name, message, fix))
    }
}

/// What one member makes of another's certificate.
enum Opinion {
    Accepts,
    Rejects(Finding),
    DependsOnDns,
}

impl Member {
    pub(super) fn of_files(name: &str, case: &Case, dialling: Option<&Case>) -> Self {
        Self {
            name: name.to_owned(),
            serving: case.leaf.clone(),
            dialling: dialling.map(|case| case.leaf.clone()),
            trust: case.trust.clone(),
            crl: case.crl.clone(),
            hosts: Vec::new(),
            allowed: Allowed::default(),
            checks_source: true,
            lacks_file: case.trust.is_none(),
        }
    }

    fn caller(&self) -> &File {
        self.dialling.as_ref().unwrap_or(&self.serving)
    }

    pub(super) fn leaf(&self) -> Option<&Certificate> {
        self.serving.content.certificates.first()
    }

    /// Its opinion of the certificate that `other` answers with.
    fn on_dialling(&self, other: &Self, survey: &Survey) -> Opinion {
        let mut case = Case::new(&other.serving, Role::Server, self.trust.as_ref());
        case.hosts.clone_from(&other.hosts);
        self.refusal(&case, survey)
            .map_or(Opinion::Accepts, Opinion::Rejects)
    }

    /// Its opinion of the certificate that `other` calls with.
    fn on_being_dialled(&self, other: &Self, survey: &Survey) -> Opinion {
        let mut case = Case::new(other.caller(), Role::Client, self.trust.as_ref());
        case.crl.clone_from(&self.crl);
        match self.refusal(&case, survey) {
            Some(finding) => Opinion::Rejects(finding),
            None if self.checks_source => other.source_check(),
            None => Opinion::Accepts,
        }
    }

    fn refusal(&self, case: &Case, survey: &Survey) -> Option<Finding> {
        let answer: Report = case.judge(survey);
        let error = answer
            .findings()
            .iter()
            .find(|f| f.severity() == Severity::Error);
        error.cloned().or_else(|| self.allowed.refusal(&case.leaf))
    }

    /// etcd lets a caller in if its certificate has no names, has its address, or has a DNS name
    /// that leads to its address. A member is taken to call from the address that it advertises.
    fn source_check(&self) -> Opinion {
        let Some(leaf) = self.caller().content.certificates.first() else {
            return Opinion::Accepts;
        };
        let addresses: &[IpAddr] = leaf.ip_addresses();
        let has_dns: bool = leaf.dns_names().iter().any(|name| name != "localhost");
        let has_address: bool = addresses.iter().any(|address| !address.is_loopback());
        let sources: Vec<IpAddr> = self.hosts.iter().filter_map(Host::ip).collect();
        // A call between two loopback addresses comes from 127.0.0.1.
        let is_listed = |source: &IpAddr| match source {
            IpAddr::V4(v4) if v4.is_loopback() => {
                leaf.covers(&IpAddr::from([127, 0, 0, 1]).into())
                    || leaf.dns_names().iter().any(|name| name == "localhost")
            }
            source => addresses.contains(source),
        };

        let is_unnamed: bool = addresses.is_empty() && leaf.dns_names().is_empty();
        let is_presumed: bool = self.hosts.is_empty() && (has_address || !has_dns);
        let is_local: bool = !self.hosts.is_empty() && self.hosts.iter().all(Host::is_loopback);
        if is_unnamed
            || is_presumed
            || sources.iter().any(is_listed)
            || (is_local && sources.is_empty())
        {
            return Opinion::Accepts;
        } else if has_dns || sources.is_empty() {
            return Opinion::DependsOnDns;
        }

        let shown = |source: &IpAddr| match source.is_loopback() && source.is_ipv4() {
            true => "127.0.0.1".to_owned(),
            false => source.to_string(),
        };
        let sources: String = list(&sources.iter().map(shown).collect::<Vec<String>>());
        Opinion::Rejects(Finding::error(
            Code::PeerRejected,
            &self.caller().name,
            format!(
                "{} calls from {sources}, which the certificate does not name",
                self.name
            ),
            format!("reissue it with the IP address {sources}"),
        ))
    }
}

/// Adds the cluster's matrix to the report, with a finding for each cause of a rejection.
pub(super) fn compare(members: &[Member], survey: &Survey, report: &mut Report) {
    let names: Vec<String> = members.iter().map(|member| member.name.clone()).collect();
    // With no CA among the inputs at all, nothing is known of whom they trust.
    if members.len() < 2 || members.iter().all(|member| member.lacks_file) {
        return;
    } else if members.len() > MEMBERS {
        let names: String = list(&names);
        return report.note(format!(
            "too many for one cluster, so not compared: {names}"
        ));
    }

    let pairs = members
        .iter()
        .flat_map(|from| members.iter().map(move |to| (from, to)));
    let pairs: Vec<(&Member, &Member)> = pairs.filter(|(a, b)| !std::ptr::eq(*a, *b)).collect();
    let opinions = pairs.par_iter().map(|(from, to)| {
        [
            to.on_being_dialled(from, survey),
            from.on_dialling(to, survey),
        ]
    });

    let mut rejections = Rejections::default();
    let mut unsure: Vec<&Member> = Vec::new();
    let mut cells: Vec<Cell> = Vec::new();
    for (&(from, to), opinions) in pairs.iter().zip(opinions.collect::<Vec<[Opinion; 2]>>()) {
        let (verdict, reason): (Link, Option<String>) = match opinions {
            _ if from.lacks_file || to.lacks_file => {
                let name: &str = if from.lacks_file {
                    &from.name
                } else {
                    &to.name
                };
                (Link::Rejected, Some(format!("{name} lacks a file")))
            }
            [Opinion::Rejects(cause), _] => (Link::Rejected, Some(rejections.add(to, from, cause))),
            [_, Opinion::Rejects(cause)] => (Link::Rejected, Some(rejections.add(from, to, cause))),
            [Opinion::DependsOnDns, _] => {
                unsure.push(from);
                (Link::DependsOnDns, None)
            }
            _ => match copied_from(from, members)
                .map(|_| from)
                .or(copied_from(to, members).map(|_| to))
            {
                Some(copy) => (
                    Link::Rejected,
                    Some(format!("{} has another member's certificate", copy.name)),
                ),
                None => (Link::Accepted, None),
            },
        };
        cells.push(Cell {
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
        let names: String = list(&unsure.iter().map(|m| &m.name).collect::<Vec<&String>>());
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
    report.add_matrix(Matrix {
        title: "peer connections".to_owned(),
        members: names,
        cells,
    });
}
