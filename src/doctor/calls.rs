//! Makes the calls that a program on this node makes, with its files, and judges what they show.

use std::time::{Duration, SystemTime};

use super::node::in_network_of;
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::{
    Authority, File, Index, Inputs, Invocation, Job, Program, Running, Scan, Side, TlsUse, Trigger,
    UsedFile,
};
use crate::survey::Options;
use crate::text::list_some;
use crate::tls::{Observation, Probe, ProbeFailure, Refused, side_by_side};
use crate::value::{EtcdVersion, Host, Url};
use crate::verify::Verifier;
use crate::x509::{Certificate, Identity, Role};

/// A visit makes at most six calls in turn, so it ends within ten seconds.
const TIMEOUT: Duration = Duration::from_millis(1500);

/// What one program's calls have shown.
pub(super) struct Visit {
    title: String,
    /// The process, or the file that would start it.
    source: String,
    started: Option<SystemTime>,
    version: Option<EtcdVersion>,
    calls: Vec<Call>,
    /// Whether the program has a network of its own, and so may resolve names differently.
    is_in_other_network: bool,
    lacks_quorum: bool,
}

struct Call {
    side: Side,
    /// The member that was dialled, with its id if the cluster lists it.
    member: Option<(String, Option<String>)>,
    is_own_port: bool,
    caller: Caller,
    seen: Observation,
}

/// The files with which a program dials one kind of port.
#[derive(Clone)]
struct Caller {
    side: Side,
    probe: Probe,
    certificate: Option<File>,
    trust: Option<File>,
    /// The role that the other side's certificate must be fit for.
    expects: Role,
}

impl Caller {
    fn new(uses: &[&TlsUse], side: Side, dials: Job, serves: Job) -> Self {
        let find = |job| uses.iter().find(|each| each.job == job);
        let file = |used: &Option<UsedFile>| used.as_ref()?.file.clone();
        let pair = find(dials).or(find(serves));
        let certificate = pair.and_then(|pair| file(&pair.certificate));
        let identity = || {
            let key = file(&pair?.key)?.content.keys.first()?.duplicate();
            Identity::new(certificate.as_ref()?.content.certificates.clone(), key).ok()
        };
        let probe = Probe::new().timeout(TIMEOUT);
        Self {
            side,
            probe: identity()
                .and_then(|identity| probe.clone().identity(&identity).ok())
                .unwrap_or(probe),
            trust: find(serves).and_then(|port| file(&port.trust)),
            certificate,
            // A member with a second certificate to call with is among others that have one.
            expects: if find(dials).is_some() {
                Role::Server
            } else {
                side.role()
            },
        }
    }
}

/// Also gives each running etcd the release that it says it is.
pub(super) fn make(inputs: &mut Inputs, options: &Options) -> Vec<Visit> {
    let index = Index::new(inputs);
    let scan = Scan::read(&index, &options.lookup);
    let uses = scan.uses();
    let runs = scan
        .workloads
        .iter()
        .flat_map(|workload| workload.invocations().map(|run| (&*workload.file, run)));
    let runs = runs.enumerate().filter(|(_, (_, run))| {
        run.trigger == Trigger::Start && run.program != Program::EtcdManager
    });
    let running = &inputs.running;
    let visits = side_by_side(&Vec::from_iter(runs), |&(place, (source, run))| {
        let uses = Vec::from_iter(uses.iter().filter(|each| each.run == Some(place)));
        let process = running.iter().find(|process| process.name == source);
        in_network_of(process, |is_ours| {
            Visit::make(source, process, run, &uses, is_ours, options)
        })
    });
    drop(scan);

    let logged = inputs.logs.iter().find_map(|log| log.version);
    for process in &mut inputs.running {
        let visit = visits.iter().find(|visit| visit.source == process.name);
        process.version = visit.and_then(|visit| visit.version).or(logged);
    }
    visits
}

impl Visit {
    fn make(
        source: &str,
        process: Option<&Running>,
        run: &Invocation,
        uses: &[&TlsUse],
        is_ours: bool,
        options: &Options,
    ) -> Self {
        let mut visit = Self {
            title: run
                .get("name")
                .filter(|_| run.program == Program::Etcd)
                .map_or_else(|| run.title(), str::to_owned),
            source: source.to_owned(),
            started: process.and_then(|process| process.started),
            version: None,
            calls: Vec::new(),
            is_in_other_network: !is_ours,
            lacks_quorum: false,
        };
        type Target<'a> = (Option<(String, Option<String>)>, &'a Caller, Url);
        let dial = |targets: Vec<Target<'_>>, is_own_port: bool| {
            side_by_side(&targets, |(member, caller, url)| Call {
                side: caller.side,
                member: member.clone(),
                is_own_port,
                caller: Caller::clone(caller),
                seen: caller.probe.run(url, options.now),
            })
        };
        if let Some(client) = run.as_client() {
            let caller = Caller::new(uses, Side::Client, Job::Client, Job::Client);
            let urls = client.endpoints.iter().filter_map(|text| text.parse().ok());
            visit.calls = dial(urls.map(|url| (None, &caller, url)).collect(), false);
            return visit;
        }

        let [client, peer] = [Side::Client, Side::Peer]
            .map(|side| Caller::new(uses, side, Job::DialsFrom(side), Job::Serves(side)));
        let own = [&client, &peer].into_iter().filter_map(|caller| {
            let url = listen_url(run, caller.side)?;
            Some((Some((visit.title.clone(), None)), caller, url))
        });
        let own = dial(own.collect(), true);
        let mut open = own.iter().rev().filter(|call| call.is_answered());
        let membership = open.clone().find_map(|call| {
            call.caller
                .probe
                .membership(call.seen.url(), call.side.role())
        });
        visit.version = open
            .next()
            .and_then(|call| call.caller.probe.version(call.seen.url()));

        // Once a member has data, it goes by the stored URLs and not by its flags.
        let mut targets = Vec::new();
        let own_client = own
            .iter()
            .find(|call| call.side == Side::Client && call.is_answered());
        if let Some(list) = &membership {
            for (member, (id, client_urls)) in list.members.iter().zip(&list.details) {
                let name = Some((member.name.clone(), Some(id.clone())));
                let target = |caller, url: &Url| (name.clone(), caller, url.clone());
                targets.extend(member.peer_urls.iter().map(|url| target(&peer, url)));
                if own_client.is_some() && member.name != visit.title {
                    let url = client_urls.iter().find(|url| !url.host().is_unspecified());
                    targets.extend(url.map(|url| target(&client, url)));
                }
            }
        } else {
            for (name, url) in run.initial_cluster() {
                if name != visit.title
                    && let Ok(url) = url.parse()
                {
                    targets.push((Some((name.to_owned(), None)), &peer, url));
                }
            }
        }
        let others = dial(targets, false);
        visit.lacks_quorum =
            own_client.is_some_and(|call| !call.caller.probe.is_healthy(call.seen.url()));
        visit.calls = own.into_iter().chain(others).collect();
        visit
    }

    /// `report` has the findings on this node's files. What only follows from those is left out.
    pub(super) fn judge(&self, options: &Options, report: &mut Report) {
        for call in &self.calls {
            let findings = match call.seen.failure() {
                Some(failure) => Vec::from_iter(self.failure(call, failure, report)),
                None if call.is_own_port => Vec::from_iter(self.stale_trust(call, report)),
                None => [
                    self.distrust(call, options, report),
                    Vec::from_iter(self.refusal(call, report)),
                ]
                .concat(),
            };
            let name = |finding: Finding| match &call.member {
                Some((name, _)) if finding.file() == call.seen.url().to_string() => {
                    finding.of_member(name)
                }
                _ => finding,
            };
            report.push_all(findings.into_iter().map(name));
        }
        let client = self.calls.iter().find(|call| call.member.is_none());
        let trust = client.and_then(|call| call.caller.trust.as_ref());
        if let Some(trust) = trust.filter(|trust| self.is_newer(trust)) {
            let message = format!(
                "it has changed since {} started, which reads its CAs only then",
                self.source
            );
            let (file, fix) = (&trust.name, format!("restart {}", self.title));
            report.push(Finding::warning(Code::NotCurrent, file, message, fix));
        }
        if self.lacks_quorum && report.is_ok() {
            let message = format!(
                "{} says that it is not healthy, though no fault of TLS was found",
                self.title
            );
            report.push(Finding::error(Code::Unreachable, &self.source, message, "look for an alarm or a lost quorum in its log, and examine the other members' nodes"));
        }
    }

    fn failure(&self, call: &Call, failure: &ProbeFailure, report: &Report) -> Option<Finding> {
        let (url, whom) = (call.seen.url(), call.whom());
        let file = url.to_string();
        let (severity, message, fix) = match failure {
            ProbeFailure::PlainHttp if !url.is_tls() => return None,
            // A member that cannot load its pair, or has no quorum yet, finishes no handshake.
            ProbeFailure::Tls { .. } | ProbeFailure::Timeout
                if (call.is_own_port || call.side == Side::Client) && !report.is_ok() =>
            {
                return None;
            }
            ProbeFailure::PlainHttp => return Some(self.other_scheme(call)),
            ProbeFailure::Refused if call.side == Side::Client && self.is_down(call) => {
                return None;
            }
            ProbeFailure::Refused if call.is_own_port && self.started.is_none() => (
                Severity::Error,
                format!("{} is not running", self.title),
                "mend any other finding, and start it",
            ),
            ProbeFailure::Unresolved if self.is_in_other_network => {
                let message = format!(
                    "{whom} has a name that resolves only in the container of {}",
                    self.title
                );
                let fix = "run this in that container";
                return Some(Finding::warning(Code::CannotJudge, file, message, fix));
            }
            // Clients may reach a member by ways that other members do not have.
            _ if call.side == Side::Client && call.member.is_some() && !call.is_own_port => (
                Severity::Warning,
                format!("the client port of {whom} was not reached: {failure}"),
                "examine that member on its own node",
            ),
            _ => (
                Severity::Error,
                format!("{} cannot reach {whom}: {failure}", self.title),
                "examine that member on its own node",
            ),
        };
        Some(Finding::new(
            severity,
            Code::Unreachable,
            file,
            message,
            fix,
        ))
    }

    /// Whether the same member's peer port is closed too, which has its own finding.
    fn is_down(&self, call: &Call) -> bool {
        let is_twin = |other: &&Call| other.side == Side::Peer && other.member == call.member;
        self.calls
            .iter()
            .filter(is_twin)
            .any(|other| other.seen.failure() == Some(&ProbeFailure::Refused))
    }

    fn other_scheme(&self, call: &Call) -> Finding {
        let url = call.seen.url();
        let (speaks, scheme) = if url.is_tls() {
            ("plain HTTP", "http")
        } else {
            ("TLS", "https")
        };
        let fix = match &call.member {
            Some((_, Some(id))) if call.side == Side::Peer => {
                format!(
                    "change its listen URL, or the stored one with `etcdctl member update {id} --peer-urls={scheme}://{}`",
                    url.authority()
                )
            }
            _ => "use the same scheme on both sides".to_owned(),
        };
        let (title, whom) = (&self.title, call.whom());
        let message = format!("{title} dials {whom} at {url}, where it speaks {speaks}");
        Finding::error(Code::BadSetting, url.to_string(), message, fix)
    }

    /// Whether a file was written after the process began. A rename or a copy may keep the time of
    /// its content, and not that of its inode.
    fn is_newer(&self, file: &File) -> bool {
        let changed = std::fs::metadata(&file.name).ok().and_then(|metadata| {
            #[cfg(unix)]
            let time = {
                use std::os::unix::fs::MetadataExt;
                let seconds = metadata.ctime().try_into().ok()?;
                let since = Duration::new(seconds, metadata.ctime_nsec().try_into().ok()?);
                SystemTime::UNIX_EPOCH.checked_add(since)
            };
            #[cfg(not(unix))]
            let time = metadata.modified().ok();
            time
        });
        // The kernel gives a process's start to a hundredth of a second.
        changed
            .zip(self.started)
            .is_some_and(|(changed, started)| changed > started + Duration::from_millis(20))
    }

    /// How the CAs that the member has loaded differ from its file.
    fn stale_trust(&self, call: &Call, report: &Report) -> Option<Finding> {
        let (trust, loaded) = (call.caller.trust.as_ref()?, call.seen.loaded_cas()?);
        let on_disk = Vec::from_iter(trust.content.certificates.iter().map(Certificate::subject));
        let missing = Vec::from_iter(on_disk.iter().filter(|ca| !loaded.contains(ca)));
        let dropped = Vec::from_iter(loaded.iter().filter(|ca| !on_disk.contains(ca)));
        // CAs of one name cannot be told apart from outside, but the member's own leaf is refused.
        let is_refused = matches!(
            call.seen.details.refusal,
            Some(Refused::InHandshake | Refused::UnloadedCa { .. })
        ) && call.caller.certificate.as_ref().is_some_and(|leaf| {
            !has_error(report, leaf) && signs(trust, &leaf.content.certificates)
        });
        let difference = if !missing.is_empty() {
            format!("has not loaded {}", list_some(&missing))
        } else if is_refused && self.is_newer(trust) {
            "has loaded an earlier CA of the same name".to_owned()
        } else if !dropped.is_empty() {
            format!("still trusts {}", list_some(&dropped))
        } else {
            return None;
        };
        let (severity, effect) = if is_refused {
            let effect = ", and so refuses certificates from the CA in this file";
            (Severity::Error, effect)
        } else {
            (Severity::Warning, "")
        };
        let message = format!(
            "{} {difference} on its {} port{effect}; etcd reads this file only when it starts",
            self.title, call.side
        );
        let title = &self.title;
        let fix = format!("restart {title}, and no other member at the same time");
        (!has_error(report, trust))
            .then(|| Finding::new(severity, Code::NotCurrent, &trust.name, message, fix))
    }

    /// What this program makes of the certificate that another member serves.
    fn distrust(&self, call: &Call, options: &Options, report: &Report) -> Vec<Finding> {
        let (url, chain, caller) = (call.seen.url(), call.seen.chain(), &call.caller);
        if !url.is_tls() {
            return vec![self.other_scheme(call)];
        }
        // A member's CA file for clients need not hold the CA of the servers.
        let is_clients_ca = |trust: &&File| {
            call.side == Side::Peer
                || call.member.is_none()
                || self.calls.iter().any(|own| {
                    own.is_own_port && own.side == Side::Client && signs(trust, own.seen.chain())
                })
        };
        let trust = caller.trust.as_ref().filter(is_clients_ca);
        let verifier = match trust {
            Some(trust) => Verifier::named(
                &trust.name,
                trust.content.certificates.iter().cloned().collect(),
                options.now,
            ),
            None => Verifier::without_trust(options.now),
        };
        let verifier = options
            .tune(verifier)
            .etcd_version(self.version.unwrap_or_default())
            .without_gateway();
        let verifier = verifier.hosts([url.host().clone()]);
        let answer = verifier.check_chain(&url.to_string(), chain, caller.expects);
        let checked = report.checked();
        let copies = checked.filter(|each| chain.first() == Some(&each.trace.certificate));
        let copies = Vec::from_iter(copies.map(|each| &*each.file));
        let is_known = |finding: &&Finding| {
            let is_same = |known: &Finding| {
                known.code() == finding.code()
                    && (copies.contains(&known.file()) || known.file() == finding.file())
            };
            report.findings().iter().any(is_same)
                || (finding.is_about_issuer()
                    && trust.is_some_and(|trust| has_error(report, trust)))
        };
        let (title, whom, side) = (&self.title, call.whom(), call.side);
        let reword = |finding: &Finding| match trust.filter(|_| finding.is_about_issuer()) {
            Some(trust) if self.is_alone(call, |other| !signs(trust, other.seen.chain())) => {
                let mut own = self.calls.iter().filter(|own| own.is_own_port);
                let works = if own.any(|own| own.has_loaded_issuer_of(chain)) {
                    ", so a restart would cut it off"
                } else {
                    ""
                };
                let message = format!(
                    "it lacks the CA {}, which signed what the other members serve{works}",
                    chain[chain.len() - 1].issuer()
                );
                let fix = format!(
                    "give {title} the other members' CA file, and certificates from that CA"
                );
                Finding::error(finding.code(), &trust.name, message, fix)
            }
            Some(trust) if call.member.is_some() => {
                let (role, file) = (side.role(), &trust.name);
                let message = format!("{title} refuses {whom}: {}", finding.message());
                let fix = format!("reissue the {role} certificate of {whom} from the CA in {file}");
                finding.clone().with_message(message).with_fix(fix)
            }
            _ if finding.file() != url.to_string() => finding.clone(),
            _ => {
                let message = format!("on the {side} port of {whom}, {}", finding.message());
                finding.clone().with_message(message)
            }
        };
        let new = answer.findings().iter().filter(|each| !is_known(each));
        new.map(reword).collect()
    }

    /// Why another member refuses this program.
    fn refusal(&self, call: &Call, report: &Report) -> Option<Finding> {
        let refusal = call.seen.details.refusal.as_ref()?;
        let leaf = call.caller.certificate.as_ref()?;
        let is_stale =
            self.is_itself(call) && call.caller.trust.iter().any(|file| has_error(report, file));
        if has_error(report, leaf) || is_stale || !call.seen.url().is_tls() {
            return None;
        }
        let (cause, mut fix) = refusal.cause_and_fix();
        let is_ours = !matches!(refusal, Refused::UnloadedCa { .. } | Refused::InHandshake)
            || (self.is_alone(call, |other| other.seen.accepted() == Some(false))
                && self.others(call).count() > 1);
        let has_accepted = |other: &Call| other.seen.accepted() == Some(true);
        if !is_ours && self.others(call).any(has_accepted) {
            fix = format!(
                "give {} the CA file and allowed names that the other members have, and restart it",
                call.whom()
            );
        }
        let code = if call.side == Side::Peer {
            Code::PeerRejected
        } else {
            Code::ClientRejected
        };
        let file = if is_ours {
            leaf.name.clone()
        } else {
            call.seen.url().to_string()
        };
        let message = format!(
            "{} refuses the certificate of {} on its {} port, {cause}",
            call.whom(),
            self.title,
            call.side
        );
        Some(Finding::error(code, file, message, fix))
    }

    /// The calls to other members' ports of the same kind that got as far as a certificate.
    fn others(&self, call: &Call) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |other| {
            other.side == call.side && other.seen.failure().is_none() && !self.is_itself(other)
        })
    }

    /// Whether the call went to the member that made it.
    fn is_itself(&self, call: &Call) -> bool {
        call.member.iter().any(|(name, _)| *name == self.title)
    }

    /// Whether every other member differs from this one, which is then the one to change.
    fn is_alone(&self, call: &Call, differs: impl Fn(&Call) -> bool) -> bool {
        (call.member.is_none() || self.others(call).count() > 1) && self.others(call).all(differs)
    }
}

impl Call {
    fn whom(&self) -> &str {
        self.member.as_ref().map_or("etcd", |(name, _)| name)
    }

    fn is_answered(&self) -> bool {
        let is_open = self.seen.failure().is_none() && self.seen.loaded_cas().is_none();
        self.seen.accepted() == Some(true)
            || is_open
            || (self.seen.failure() == Some(&ProbeFailure::PlainHttp) && !self.seen.url().is_tls())
    }

    fn has_loaded_issuer_of(&self, chain: &[Certificate]) -> bool {
        let trust = self.caller.trust.as_ref();
        let on_disk = trust.map_or(&[][..], |file| &file.content.certificates);
        self.seen.loaded_cas().unwrap_or_default().iter().any(|ca| {
            on_disk.iter().all(|each| each.subject() != ca)
                && chain.iter().any(|each| each.issuer() == ca)
        })
    }
}

fn signs(trust: &File, chain: &[Certificate]) -> bool {
    Authority::of_file(trust).signs(chain)
}

fn has_error(report: &Report, file: &File) -> bool {
    let mut findings = report.findings().iter();
    findings.any(|each| each.is_error() && each.file() == file.name)
}

/// Where a member's own port is dialled: its first address with TLS, or else its first.
fn listen_url(etcd: &Invocation, side: Side) -> Option<Url> {
    let mut urls = etcd.urls(&format!("listen-{side}-urls"));
    urls.sort_by_key(|url| !url.is_tls());
    let url = urls.into_iter().next()?;
    if !url.host().is_unspecified() {
        return Some(url);
    }
    // A peer port compares the caller's address with its certificate, and loopback may not be in that.
    let mut advertised = etcd.urls("initial-advertise-peer-urls").into_iter();
    let advertised = advertised
        .find(|own| side == Side::Peer && own.port() == url.port() && own.is_tls() == url.is_tls());
    let [_, loopback, _] = Host::loopback();
    let local = Url::https(loopback, url.port());
    Some(advertised.unwrap_or(if url.is_tls() {
        local
    } else {
        local.without_tls()
    }))
}
