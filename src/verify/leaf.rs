//! What can be wrong with one certificate: alone, and in its role.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use time::{Duration, OffsetDateTime};

use crate::report::{Code, Finding, LaterRule, Severity, count, list};
use crate::text::nearest;
use crate::value::{Host, show_time};
use crate::x509::{Certificate, Role, Usage};

const ADD_NAME: &str = "as a subject alternative name";

/// For how many missing hosts the nearest name is looked up. Each is compared with every name.
const MOST_HINTS: usize = 32;

pub(super) fn key_fault(leaf: &Sourced) -> Option<Finding> {
    let key = leaf.certificate.public_key();
    (!key.suits_tls() && leaf.certificate.defect().is_none()).then(|| {
        let message = format!("the certificate is for a key that Go's TLS cannot use ({key})");
        let fix = "make a key on RSA of 2048 bits or more, P-256, P-384 or Ed25519, and reissue";
        leaf.error(Code::KeyUnusable, message, fix)
    })
}

pub(super) fn usage_fault(leaf: &Sourced, role: Role) -> Option<Finding> {
    let required = role.rules().required.iter().copied();
    let missing = Vec::from_iter(required.filter(|usage| !leaf.certificate.allows(*usage)));
    let effect = match (role, missing.as_slice()) {
        (_, []) => return None,
        (Role::Server, _) => "clients refuse it",
        (Role::Peer, [Usage::ServerAuth]) => "members that dial this one refuse it",
        (Role::Peer, [Usage::ClientAuth]) => "members that this one dials refuse it",
        (Role::Peer, _) => "other members refuse it",
        (Role::Client | Role::ProxyClient, _) => "etcd refuses it",
    };
    let message = format!(
        "the {role} certificate lacks {}, so {effect}",
        list(missing)
    );
    Some(leaf.error(Code::UsageMissing, message, reissue_with_usages(role)))
}

/// etcd's JSON gateway dials etcd with the server certificate.
pub(super) fn gateway_fault(leaf: &Sourced, role: Role) -> Option<Finding> {
    let usage = role
        .rules()
        .advised
        .iter()
        .find(|usage| !leaf.certificate.allows(**usage))?;
    let message = format!(
        "the {role} certificate lacks {usage}; gRPC works, but etcd's JSON gateway dials etcd with \
         it and fails, as does any probe that reuses it"
    );
    Some(leaf.warning(Code::UsageMissing, message, reissue_with_usages(role)))
}

fn reissue_with_usages(role: Role) -> String {
    let rules = role.rules();
    let usages = rules.required.iter().chain(rules.advised);
    let usages = Vec::from_iter(usages.map(Usage::to_string));
    format!(
        "reissue it with {} in its extended key usages",
        usages.join(" and ")
    )
}

pub(super) fn subject_fault(leaf: &Sourced, role: Role) -> Option<Finding> {
    if role.rules().common_name {
        return None;
    }
    let name = leaf.certificate.subject().common_name()?;
    let message = format!(
        "the certificate has the common name `{name}`, and `etcd grpc-proxy` exits at start when \
         its --cert has one"
    );
    let fix = "give the proxy a client certificate of its own, with no CN in its subject";
    Some(
        leaf.error(Code::ProxyCommonName, message, fix)
            .under_rule(Some(LaterRule::NamelessProxy)),
    )
}

/// What stops those who dial `hosts`, or anyone at all, from accepting the leaf's names.
pub(super) fn name_faults(leaf: &Sourced, hosts: &[Host]) -> Vec<Finding> {
    let certificate = &leaf.certificate;
    if certificate.dns_names().is_empty() && certificate.ip_addresses().is_empty() {
        return vec![nameless(leaf, hosts).at_hosts(hosts.iter().cloned())];
    }

    let names = certificate.dns_names().iter();
    let misplaced = names.filter_map(|name| name.parse::<IpAddr>().ok().map(Host::from));
    let misplaced = Vec::from_iter(misplaced.filter(|ip| !certificate.covers(ip)));
    let mut missing = HashSet::<_>::from_iter(hosts.iter().filter(|h| !certificate.covers(h)));
    let as_dns = misplaced.iter().map(|ip| {
        let message =
            format!("{ip} is listed as a DNS name, and Go matches addresses only with IP entries");
        let fix = format!("reissue it with IP:{ip} in place of DNS:{ip}");
        let finding = leaf
            .error(Code::IpAsDnsName, message, fix)
            .at_hosts([ip.clone()]);
        if missing.contains(ip) {
            finding
        } else {
            finding.with_severity(Severity::Warning)
        }
    });
    let mut findings = Vec::from_iter(as_dns);
    for ip in &misplaced {
        missing.remove(ip);
    }
    for (position, host) in hosts.iter().filter(|h| missing.contains(h)).enumerate() {
        let mut message = format!("the certificate is not valid for {host}");
        if position < MOST_HINTS {
            message += &nearest_name(&leaf.certificate, host);
        }
        let fix = format!("reissue it with {host} {ADD_NAME}, or dial a name that it has");
        findings.push(
            leaf.error(Code::HostNotCovered, message, fix)
                .at_hosts([host.clone()]),
        );
    }
    findings
}

fn nameless(leaf: &Sourced, hosts: &[Host]) -> Finding {
    let wanted = match hosts {
        [] => "each host that it is dialled by".to_owned(),
        hosts => list(hosts),
    };
    let fix = format!("reissue it with {wanted} {ADD_NAME}");
    match leaf.certificate.subject().common_name() {
        Some(name) => {
            let message = format!(
                "the certificate has only the common name `{name}`, and Go matches hosts with \
                 subject alternative names alone"
            );
            leaf.error(Code::CommonNameOnly, message, fix)
        }
        None => {
            let message = "the certificate lists no DNS name or IP address, so no host matches it";
            leaf.error(Code::HostNotCovered, message.to_owned(), fix)
        }
    }
}

/// The end of the message for a host that is not covered: the nearest name, and why it does not match.
fn nearest_name(certificate: &Certificate, host: &Host) -> String {
    let wanted = host.to_string();
    let names = certificate.dns_names().to_vec();
    let addresses = certificate
        .ip_addresses()
        .iter()
        .map(IpAddr::to_string)
        .collect();
    let (same_kind, other_kind) = if host.ip().is_some() {
        (addresses, names)
    } else {
        (names, addresses)
    };

    // A wildcard that nearly fits says more than a name that is fewer letters away.
    let is_near_wildcard = |name: &&String| {
        let suffix = name.strip_prefix("*.").map(str::to_ascii_lowercase);
        suffix.is_some_and(|suffix| format!(".{wanted}").ends_with(&format!(".{suffix}")))
    };
    let wildcard = same_kind
        .iter()
        .filter(is_near_wildcard)
        .max_by_key(|name| name.len());
    let near = wildcard
        .or_else(|| nearest(&wanted, &same_kind))
        .or(other_kind.first());
    let near = near.map_or("", String::as_str);
    let hint = if wildcard.is_some() {
        ", and `*` stands for exactly one label"
    } else if near
        .strip_suffix('.')
        .is_some_and(|name| name.eq_ignore_ascii_case(&wanted))
    {
        ", and Go does not drop the final dot of a name in a certificate"
    } else if near.contains('*') && !near.starts_with("*.") {
        ", and `*` counts only as the whole first label"
    } else if certificate.subject().common_name() == Some(&wanted) {
        ", and Go ignores the common name"
    } else {
        ""
    };
    format!("; its nearest name is `{near}`{hint}")
}

// A certificate together with the file it came from, and what can be wrong with it alone.

#[derive(Clone, Debug)]
pub(crate) struct Sourced {
    pub(super) certificate: Certificate,
    pub(super) file: Arc<str>,
    /// Why Go does not see it in the file. This is the error if a chain needs it.
    pub(super) hidden: Option<Finding>,
}

/// Whether a certificate is the one being judged, or one that vouches for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Leaf,
    Ca,
}

impl Place {
    /// The place of the last certificate of `chain`, which starts at the leaf.
    pub(super) fn of_last(chain: &[&Sourced]) -> Self {
        if chain.len() == 1 {
            Self::Leaf
        } else {
            Self::Ca
        }
    }
}

impl Sourced {
    pub(super) fn all(certificates: &[Certificate], file: &str) -> Vec<Self> {
        let file: Arc<str> = file.into();
        let hold = |certificate: &Certificate| Self {
            certificate: certificate.clone(),
            file: file.clone(),
            hidden: None,
        };
        certificates.iter().map(hold).collect()
    }

    pub(super) fn error(&self, code: Code, message: String, fix: impl AsRef<str>) -> Finding {
        Finding::error(code, &self.file, message, fix).about(&self.certificate)
    }

    pub(super) fn warning(&self, code: Code, message: String, fix: impl AsRef<str>) -> Finding {
        Finding::warning(code, &self.file, message, fix).about(&self.certificate)
    }

    /// How a message names it. A CA's findings never name a leaf, so that repeats fold into one.
    pub(super) fn name(&self, place: Place) -> String {
        match place {
            Place::Leaf => "the certificate".to_owned(),
            Place::Ca => format!("the CA {}", self.certificate.subject()),
        }
    }

    pub(super) fn out_of_date(&self, place: Place, now: OffsetDateTime) -> Option<Finding> {
        let (start, end) = (self.certificate.not_before(), self.certificate.not_after());
        if now > end {
            let (name, ago) = (self.name(place), span(now - end));
            let message = format!("{name} expired at {}, {ago} ago", show_time(end));
            return Some(self.error(Code::Expired, message, renewal(place)));
        }
        (now < start).then(|| {
            let (name, wait) = (self.name(place), span(start - now));
            let message = format!("{name} is not valid until {}, in {wait}", show_time(start));
            let fix = "check the clocks of this machine and of the one that issued it, or wait";
            self.error(Code::NotYetValid, message, fix)
        })
    }

    pub(super) fn unknown_extension(&self, place: Place) -> Option<Finding> {
        let oid = self.certificate.unknown_critical_extension()?;
        let what = match oid {
            "2.5.29.17" => {
                "a critical subjectAltName with no DNS name, address, mailbox or URI".into()
            }
            "2.5.29.30" => "critical name constraints of a kind that Go cannot enforce".into(),
            _ => format!("the critical extension {oid}, which Go does not know"),
        };
        let message = format!("{} has {what}", self.name(place));
        let fix = "reissue it without that extension, or with the extension not critical";
        Some(self.error(Code::CriticalExtension, message, fix))
    }

    /// What works today and will hurt.
    pub(super) fn warnings(
        &self,
        place: Place,
        now: OffsetDateTime,
        window: Duration,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        let (end, key) = (self.certificate.not_after(), self.certificate.public_key());
        if (Duration::ZERO..=window).contains(&(end - now)) {
            let (name, left) = (self.name(place), span(end - now));
            let message = format!("{name} expires at {}, in {left}", show_time(end));
            findings.push(self.warning(Code::ExpiresSoon, message, renewal(place)));
        }
        // A key that TLS cannot use at all is an error elsewhere.
        if key.is_weak() && key.suits_tls() {
            let message = format!("{} has a weak key, {key}", self.name(place));
            let fix = "replace it with one on RSA of 2048 bits or more, or on ECDSA P-256";
            findings.push(self.warning(Code::WeakKey, message, fix));
        }
        if self.certificate.version() == 1 {
            let message = format!(
                "{} is X.509 version 1, which has no extensions; etcd takes it, but rustls and \
                 other clients may not",
                self.name(place),
            );
            let fix = "reissue it as version 3; `openssl x509 -req` needs -extfile for that";
            findings.push(self.warning(Code::Version1, message, fix));
        }
        findings
    }
}

fn renewal(place: Place) -> &'static str {
    match place {
        Place::Leaf => "renew it; etcd reads the new file without a restart",
        Place::Ca => {
            "rotate to a new CA, or sign this one again on the same key and subject; etcd loads \
             its trusted CAs only at a restart"
        }
    }
}

/// A length of time in the largest unit that it has two of.
fn span(time: Duration) -> String {
    let seconds = time.whole_seconds().unsigned_abs();
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let unit = units.into_iter().find(|(size, _)| seconds >= 2 * size);
    let (size, name) = unit.unwrap_or((1, "second"));
    count(seconds / size, name)
}
