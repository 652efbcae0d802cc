//! What logs add to the verdict on files: they settle what files leave open, and may be history.

use time::{Duration, OffsetDateTime};

use super::members::{Cluster, Member};
use crate::error::Remedy;
use crate::report::{About, Code, Finding, Report, Severity};
use crate::scan::{Event, Log, Scan, Side, Workload};
use crate::text::list_some;
use crate::value::{Host, Url};

/// Members call each other several times a second, so on a node an older refusal is over.
const PEER_FAULT_AGE: Duration = Duration::seconds(2);

/// On a node, an older line about anyone else is not worth a finding.
const RECENT: Duration = Duration::hours(1);

pub(super) struct Evidence<'a> {
    members: Vec<&'a Member>,
    /// The hosts of the members that any settings list.
    peers: Vec<Host>,
    has_files: bool,
    /// When each of the judged files was last written.
    written: Vec<OffsetDateTime>,
    /// When the newest of the judged leaves starts.
    issued: Option<OffsetDateTime>,
    /// The time at which the logs were read, if that was on a running node.
    read_at: Option<OffsetDateTime>,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(
        scan: &Scan<'_>,
        clusters: &'a [Cluster],
        report: &Report,
        read_at: Option<OffsetDateTime>,
    ) -> Self {
        let members = Vec::from_iter(clusters.iter().flatten());
        let runs = scan.workloads.iter().flat_map(Workload::invocations);
        let listed = runs.flat_map(|run| run.initial_cluster());
        let urls = listed.filter_map(|(_, url)| url.parse::<Url>().ok());
        let mut peers = Vec::from_iter(urls.map(|url| url.host().clone()));
        let leaves = members.iter().filter_map(|member| member.leaf());
        peers.extend(leaves.flat_map(|leaf| leaf.hosts()));
        peers.retain(|host| {
            !host.is_loopback() || members.iter().any(|member| member.hosts.contains(host))
        });

        let names = report
            .checked()
            .flat_map(|each| [Some(&each.file), each.key.as_ref(), each.ca.as_ref()])
            .flatten();
        let written = names.filter_map(|name| scan.site.storage_for(name).modified(name.as_ref()));
        Self {
            members,
            peers,
            has_files: report.checked().next().is_some() || !scan.workloads.is_empty(),
            written: written.collect(),
            issued: report
                .checked()
                .map(|each| each.trace.certificate.not_before())
                .max(),
            read_at,
        }
    }

    pub(super) fn judge(&self, log: &Log, report: &mut Report) {
        report.add_understood(&log.file, "log");
        let errors = report.findings().iter().filter(|each| each.is_error());
        let of_files = Vec::from_iter(errors.map(Finding::code));
        for event in &log.events {
            let finding = finding(log, event);
            let told = format!("{}, {}", log.file, finding.message());
            let owner = self.members.iter().find(|member| has_shown(member, event));
            let is_known = |code: &Code| {
                of_files.contains(code) || (*code == Code::ClientRejected && !of_files.is_empty())
            };
            let is_mended = |member: &&Member| has_gained_address(member, event);
            if !self.has_files {
                report.push(finding);
            } else if self.members.iter().any(is_mended) {
                continue;
            } else if owner.is_none_or(|_| self.read_at.is_some()) && self.is_history(log, event) {
                if log.is_excerpt && self.read_at.is_none() {
                    report.note(format!("history, since the files are newer: {told}"));
                }
            } else if event.symptom.codes.iter().any(is_known) {
                report.note(format!("as found in the files: {told}"));
            } else if let (Some(owner), Some(address)) = (owner, event.other_address()) {
                report.retain(|each| {
                    each.code() != Code::CannotJudge || each.file() != owner.caller().name
                });
                let message = format!(
                    "a call with this certificate came from {address}, which it does not name, and was refused ({}, line {})",
                    log.file, event.line
                );
                let fix = format!(
                    "reissue it with the IP address {address}, or make the member call from an address that it names"
                );
                let finding =
                    Finding::error(Code::PeerRejected, &owner.caller().name, message, fix);
                report.push(finding.at_hosts([address.into()]));
            } else if event.symptom.about != About::Network
                || (log.is_excerpt && self.read_at.is_none())
            {
                report.push(finding.with_severity(self.severity(log, event)));
            }
        }
    }

    fn is_history(&self, log: &Log, event: &Event) -> bool {
        let Some(time) = event.time else { return false };
        // Away from the node, a copy may have given every file a late time. One that is older than
        // the line shows that it has not.
        let has_true_times = self.read_at.is_some() || self.written.iter().any(|at| *at <= time);
        // A handshake that met a damaged file may be logged just after that file was mended.
        let is_own = self.read_at.is_some() && event.symptom.about == About::OurFiles;
        let lag = if is_own {
            Duration::SECOND
        } else {
            Duration::ZERO
        };
        let is_rewritten = has_true_times && self.written.iter().any(|at| *at + lag > time);
        // Whoever pastes a line means it, and its zone is not known.
        let slack = if log.is_excerpt {
            Duration::DAY
        } else {
            Duration::ZERO
        };
        let age = if self.is_of_member(event) {
            PEER_FAULT_AGE
        } else {
            RECENT
        };
        (is_rewritten && !log.is_excerpt)
            || self.issued.is_some_and(|issued| issued - time > slack)
            || (self.read_at.is_some_and(|now| now - time > age)
                && event.symptom.about != About::OurFiles)
    }

    fn is_of_member(&self, event: &Event) -> bool {
        let is_listed = event.other.iter().any(|host| self.peers.contains(host));
        match event.port {
            Some(Side::Peer) => is_listed || !event.is_incoming || !event.shown_hosts.is_empty(),
            _ => false,
        }
    }

    /// A caller that nothing ties to the cluster may be a stranger, whom etcd is right to refuse.
    fn severity(&self, log: &Log, event: &Event) -> Severity {
        let is_error = match event.symptom.about {
            About::Network => !event.is_incoming,
            About::OurFiles => true,
            _ if self.is_of_member(event) => true,
            _ if self.read_at.is_some() => !event.is_incoming && log.is_excerpt,
            About::AnyCaller => !event.is_incoming,
            About::TheirCertificate | About::OurCertificate => !event.is_incoming || log.is_excerpt,
        };
        if is_error {
            Severity::Error
        } else {
            Severity::Warning
        }
    }
}

fn caller_hosts(member: &Member) -> Vec<Host> {
    let leaf = member.caller().first_certificate();
    leaf.map(|leaf| leaf.hosts()).unwrap_or_default()
}

/// Whether the caller that was refused for its address showed the certificate that `member` has now.
fn has_shown(member: &Member, event: &Event) -> bool {
    let hosts = caller_hosts(member);
    event.symptom.codes[0] == Code::PeerRejected
        && !event.shown_hosts.is_empty()
        && event.shown_hosts.iter().all(|host| hosts.contains(host))
        && event.other.iter().any(|caller| !hosts.contains(caller))
}

/// Whether that caller's certificate has been issued again, with the address that it lacked.
fn has_gained_address(member: &Member, event: &Event) -> bool {
    let hosts = caller_hosts(member);
    let mut needed = event.shown_hosts.iter().chain(&event.other);
    !event.shown_hosts.is_empty() && needed.all(|host| hosts.contains(host))
}

/// What a line means by itself.
fn finding(log: &Log, event: &Event) -> Finding {
    let symptom = event.symptom;
    let address = event.other.as_ref().map(|host| format!(" {host}"));
    let port = event.port.map(|side| format!(" on the {side} port"));
    let [address, port] = [address, port].map(Option::unwrap_or_default);
    let (this, other) = if event.is_incoming {
        ("this server", "the caller")
    } else {
        ("this program", "the server")
    };
    let what = match symptom.about {
        About::TheirCertificate => {
            format!("{this} refused the certificate of {other}{address}{port}")
        }
        About::OurCertificate => format!("{other}{address} refused {this}{port}"),
        About::AnyCaller | About::Network => {
            format!("{this} failed to connect with {other}{address}{port}")
        }
        About::OurFiles => "this program cannot use its own files or settings".to_owned(),
    };
    let times = if event.count > 1 {
        format!(", {} times", event.count)
    } else {
        String::new()
    };
    let mut message = format!(
        "line {}: {what}{times}: `{}`. {}",
        event.line, event.quote, symptom.meaning
    );
    if symptom.codes.len() > 1 {
        let others = list_some(&symptom.codes[1..]);
        message += &format!(". Other causes of this line are {others}");
    }
    let (first, rest) = symptom.fix.split_at(1);
    let fix = format!(
        "{}{rest}. To see the cause, run this on etcd's node",
        first.to_lowercase()
    );
    Finding::error(symptom.codes[0], &log.file, message, fix)
        .at_hosts(event.other.clone())
        .with_remedy(Remedy::Doctor)
}
