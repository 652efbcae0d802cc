//! What a probe should present, and how what it saw compares with the state. Nothing is dialled here.

use super::context::Context;
use super::evidence::ProbeReport;
use super::rotate::unlisted_members;
use crate::keyset::{Keyset, Request};
use crate::report::Severity;
use crate::report::{Code, Finding, Report};
use crate::spec::{Port, PortKind};
use crate::state::State;
use crate::text::group_by;
use crate::text::list_some;
use crate::tls::Observation;
use crate::value::Lifetime;
use crate::verify::Verifier;
use crate::x509::write::Subject;
use crate::x509::{Certificate, DistinguishedName, Identity, Role, Serial};

/// How long a certificate for one probe lasts. Its key never leaves memory.
const PROBE_VALIDITY: Lifetime = Lifetime::days(1);

/// The identities that the member at `port` may accept, the likeliest first.
pub(crate) fn identities(cx: &Context<'_>, state: &State, port: &Port) -> Vec<Identity> {
    let mut identities = temporary_identities(cx, state, port, None);
    let stored = state.leaf(cx.wanted[port.leaf].id.as_str());
    identities.extend(
        stored
            .and_then(|leaf| leaf.identity())
            .map(Identity::duplicate),
    );
    // The CA's key may be on a token, and the member's own key with the member.
    let keyset = &cx.wanted[cx.wanted[port.leaf].keyset].name;
    let clients = state
        .leaves()
        .filter(|(_, leaf)| leaf.keyset == *keyset && leaf.role == Role::Client);
    if port.role() != Role::Peer {
        identities.extend(
            clients
                .filter_map(|(_, leaf)| leaf.identity())
                .take(1)
                .map(Identity::duplicate),
        );
    }
    identities
}

/// Pairs of identities that differ only in that the second has the serial that was revoked last.
/// etcd looks at nothing but the serial, so the revoked key itself is not needed.
pub(crate) fn crl_test_pairs(
    cx: &Context<'_>,
    state: &State,
    port: &Port,
) -> Vec<(Identity, Identity)> {
    let keyset = &cx.wanted[cx.wanted[port.leaf].keyset].name;
    let Some((serial, _)) = state.crl_entries(keyset).max_by_key(|(_, at)| *at) else {
        return Vec::new();
    };
    let revoked = temporary_identities(cx, state, port, Some(serial));
    temporary_identities(cx, state, port, None)
        .into_iter()
        .zip(revoked)
        .collect()
}

/// They name no host, so a peer port does not compare the caller's address with them.
fn temporary_identities(
    cx: &Context<'_>,
    state: &State,
    port: &Port,
    serial: Option<&Serial>,
) -> Vec<Identity> {
    let leaf = &cx.wanted[port.leaf];
    // With etcd's authentication on, the gateway of a client port refuses any common name.
    let mut request = Request::new(Role::ProxyClient, "etcd-pki-probe").validity(PROBE_VALIDITY);
    if port.role() == Role::Peer {
        // A peer port may allow only the common name that its peers have.
        let stored = state
            .leaf(leaf.id.as_str())
            .map(|stored| Subject::of(stored.certificate().subject()));
        request.subject.common_name = stored
            .unwrap_or_else(|| leaf.request.subject.clone())
            .common_name;
    }
    let keyset = state.keyset(&cx.wanted[leaf.keyset].name);
    keyset
        .map(|keyset| keyset.issue_for_probe(&request, serial, cx.now))
        .unwrap_or_default()
}

/// Judges `observations`, which has one for each of the spec's ports, in their order.
pub(crate) fn judge(
    cx: &Context<'_>,
    mut state: State,
    observations: Vec<Observation>,
) -> ProbeReport {
    cx.set_anchors(&mut state);
    let wanted = cx.wanted;
    let mut probed = ProbeReport::new(cx.now).cluster(cx.spec.name.as_str());
    for name in wanted.keysets.iter().map(|keyset| &keyset.name) {
        let pinned = cx.pins.get(name).map_or(0, |pin| pin.revision);
        let revision = state.ledger(name).revision().max(pinned);
        if revision > 0 {
            probed.revisions.insert(name.clone(), revision);
        }
    }

    for member in unlisted_members(cx, &observations.iter().collect::<Vec<_>>()) {
        let message = format!(
            "the cluster has the member {}, and the spec does not",
            member.name.as_str()
        );
        let fix = "add it to the spec, or remove it from the cluster with `etcdctl member remove`";
        probed.report.push(
            Finding::warning(Code::NotCurrent, cx.spec.name.as_str(), message, fix)
                .of_member(member.name.as_str()),
        );
    }
    for (port, seen) in wanted.ports.iter().zip(observations) {
        if let (PortKind::Manager, Some(failure)) = (port.kind, seen.failure()) {
            let message = format!(
                "which CAs the etcd-manager of {} has loaded is unknown: {failure}",
                port.member
            );
            let fix = "set the member's `managerUrl` to where that port can be reached";
            probed.report.push(
                Finding::warning(Code::CannotJudge, port.url.to_string(), message, fix)
                    .of_member(&port.member),
            );
            continue;
        }
        let leaf = &wanted[port.leaf];
        let keyset = &wanted[leaf.keyset].name;
        let mut verifier = match state.bundle(keyset) {
            Some(trust) => Verifier::named(keyset.as_str(), trust, cx.now),
            None => Verifier::without_trust(cx.now),
        };
        if port.kind == PortKind::Manager {
            verifier = verifier.without_gateway();
        }
        // A member that issues its own leaves does not put the spec's hosts in them.
        let has_our_names = cx.spec.how_members_reissue().is_none();
        // Any other host in the URL is a tunnel's, which nothing else dials.
        let host = leaf
            .request
            .hosts
            .iter()
            .filter(|host| *host == port.url.host() && has_our_names)
            .cloned();
        let has_old_signer = compare_leaf(cx, &state, port, &seen, &mut probed.report);
        let has_old_trust = compare_trust(cx, &state, port, &seen, &mut probed.report);
        if (has_old_signer || has_old_trust) && !probed.restart.contains(&port.member) {
            probed.restart.push(port.member.clone());
        }
        probed.add(Some(&port.member), seen, &verifier.hosts(host), port.role());
    }
    if wanted.ports.is_empty() {
        let (message, fix) = ("the spec lists no member", "list the members, or give URLs");
        probed.report.push(Finding::error(
            Code::NothingToCheck,
            cx.spec.name.as_str(),
            message,
            fix,
        ));
    }
    probed.add_facts();
    probed
}

/// Returns whether the member must restart to get its leaf.
fn compare_leaf(
    cx: &Context<'_>,
    state: &State,
    port: &Port,
    seen: &Observation,
    report: &mut Report,
) -> bool {
    let (wanted, member) = (&cx.wanted[port.leaf], &port.member);
    let Some(served) = seen.chain().first() else {
        return false;
    };

    if let Some(fix) = cx.spec.how_members_reissue() {
        // The member issues its own leaves, so only the signer can be compared.
        let primary = state
            .keyset(&cx.wanted[wanted.keyset].name)
            .and_then(|keyset| keyset.ca().ok());
        if primary.is_some_and(|primary| !served.is_signed_by(primary)) {
            let message = format!(
                "{member} serves a leaf of {}, not of the primary",
                served.issuer()
            );
            report.push(not_current(port, message, fix));
            return true;
        }
    } else if let Some(stored) = state.leaf(wanted.id.as_str())
        && stored.certificate() != served
    {
        let (theirs, ours) = (served.serial(), stored.certificate().serial());
        let message = format!(
            "{member} serves serial {theirs}, and the store holds {ours} as {}",
            wanted.id
        );
        report.push(not_current(
            port,
            message,
            "deploy the member's current files",
        ));
    }
    false
}

/// Returns whether the member must restart to load its CAs.
fn compare_trust(
    cx: &Context<'_>,
    state: &State,
    port: &Port,
    seen: &Observation,
    report: &mut Report,
) -> bool {
    let member = &port.member;
    if seen.enforces_crl() == Some(false) {
        let flag = if port.role() == Role::Peer {
            "--peer-crl-file"
        } else {
            "--client-crl-file"
        };
        let message = format!("{member} accepts a certificate whose serial is revoked");
        let fix = format!("deploy the current CRL, and start etcd with {flag}");
        report.push(Finding::warning(
            Code::CrlNotEnforced,
            port.url.to_string(),
            message,
            fix,
        ));
    }

    let keyset = &cx.wanted[cx.wanted[port.leaf].keyset].name;
    if seen.details.serves_grpc == Some(false) {
        let message = format!(
            "{member} serves no gRPC here, so whether its gRPC port enforces the CRL is unknown. Before 3.5.32 and 3.6.13, --listen-client-http-urls turns that off"
        );
        let fix = "make one of its --listen-client-urls the member's `clientUrl`";
        report.push(Finding::warning(
            Code::CannotJudge,
            port.url.to_string(),
            message,
            fix,
        ));
    }
    let (Some(bundle), Some(stored)) = (state.bundle(keyset), state.keyset(keyset)) else {
        return false;
    };
    // The spec's `outputs` may give the port more CAs than its keyset has.
    let holders = &state.records().holders;
    let is_given = |subject: &DistinguishedName| {
        let own = holders
            .ports()
            .filter(|(record, _)| record.id() == port.id());
        let mut cas = own.flat_map(|(_, holder)| holders.trust(holder.trust));
        cas.any(|ca| ca.subject() == subject && stored.certificates().all(|own| own != ca))
    };
    let mut stale = compare_loaded(seen, bundle.certificates());
    stale.retain(|ca| !ca.is_cross_signed_in(stored) && (ca.is_missing() || !is_given(ca.subject)));
    for ca in &stale {
        let fix = "deploy the trust bundle and restart the member";
        let finding = not_current(port, format!("{member} {ca}"), fix);
        let known = stored
            .certificates()
            .filter(|own| own.subject() == ca.subject)
            .last();
        report.push(known.into_iter().fold(finding, Finding::about));
    }
    !stale.is_empty()
}

/// A CA's subject that a member has loaded more or less often than it should have. etcd lists a
/// subject once for each certificate, so a CA that was signed again has two.
pub(super) struct LoadedCa<'a> {
    pub(super) subject: &'a DistinguishedName,
    found: usize,
    expected: usize,
}

impl LoadedCa<'_> {
    pub(super) fn is_missing(&self) -> bool {
        self.found < self.expected
    }

    /// No member needs a cross-signed CA until the rotation is finished.
    pub(super) fn is_cross_signed_in(&self, keyset: &Keyset) -> bool {
        keyset.is_cross_signed() && keyset.ca().is_ok_and(|ca| ca.subject() == self.subject)
    }
}

impl std::fmt::Display for LoadedCa<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let subject = self.subject;
        match (self.found, self.expected) {
            (0, _) => write!(f, "has not loaded {subject}"),
            (_, 0) => write!(f, "still trusts {subject}, which the store does not"),
            _ if self.is_missing() => {
                write!(f, "has not loaded the renewed certificate of {subject}")
            }
            _ => write!(f, "still has an earlier certificate of {subject} loaded"),
        }
    }
}

/// How the CAs that a port has loaded differ from `trusted`. A port that lists none has no difference.
pub(super) fn compare_loaded<'a>(
    seen: &'a Observation,
    trusted: impl IntoIterator<Item = &'a Certificate>,
) -> Vec<LoadedCa<'a>> {
    let Some(loaded) = seen.loaded_cas() else {
        return Vec::new();
    };
    let trusted = trusted.into_iter().map(|ca| (ca.subject(), false));
    let all = trusted.chain(loaded.iter().map(|subject| (subject, true)));
    let cas = group_by(all, |(subject, _)| subject.der())
        .into_iter()
        .map(|copies| {
            let found = copies.iter().filter(|(_, is_loaded)| *is_loaded).count();
            LoadedCa {
                subject: copies[0].0,
                found,
                expected: copies.len() - found,
            }
        });
    cas.filter(|ca| ca.found != ca.expected).collect()
}

fn not_current(port: &Port, message: String, fix: &str) -> Finding {
    Finding::warning(Code::NotCurrent, port.url.to_string(), message, fix)
}

/// The finding for a port that has not loaded all the CAs that it is expected to have. It is an error
/// if the port has none of them.
pub(crate) fn unloaded_cas(seen: &Observation, expected: &[Certificate]) -> Option<Finding> {
    let loaded = seen.loaded_cas()?;
    let missing = Vec::from_iter(
        expected
            .iter()
            .map(Certificate::subject)
            .filter(|ca| !loaded.contains(ca)),
    );
    let severity = if missing.len() == expected.len() {
        Severity::Error
    } else {
        Severity::Warning
    };
    let message = format!(
        "the member has not loaded {}, so it refuses callers with a certificate from there",
        list_some(&missing)
    );
    let fix = "if this port is meant to trust that CA, put it in the member's CA file and restart the member";
    (!missing.is_empty()).then(|| {
        Finding::new(
            severity,
            Code::NotCurrent,
            seen.url().to_string(),
            message,
            fix,
        )
    })
}
