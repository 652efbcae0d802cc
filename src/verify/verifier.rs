//! Judges one identity against the CAs that etcd trusts.

use std::sync::Arc;

use time::{Duration, OffsetDateTime};

use super::files::RawFile;
use super::leaf::{self, Place, Sourced};
use super::pair::Presented;
use super::path::{self, Chain, Paths};
use super::trust::{Revocations, Trust};
use crate::report::{CheckedCertificate, Code, Finding, Report, Severity, Trace};
use crate::value::{EtcdVersion, Host, show_date};
use crate::x509::write::length_of_life;
use crate::x509::{Certificate, Identity, Role, TrustBundle, Usage};

/// Judges certificates as etcd would, and says why and what to do.
///
/// The trusted CAs are read once. Cloning is cheap, and one verifier can serve many threads.
///
/// ```
/// use etcd_pki::{Code, RawFile, Role, Verifier, parse_time};
///
/// let ca = RawFile::new("ca.crt", b"");
/// let certificate = RawFile::new("server.crt", b"-----BEGIN CERTIFICATE-----\nMIIB");
/// let report = Verifier::from_file(ca, parse_time("2027-01-31")?)
///     .hosts(["192.0.2.1".parse()?])
///     .check_files(certificate, None, Role::Server);
///
/// let found: Vec<_> = report.findings().iter().map(|f| (f.file(), f.code())).collect();
/// assert_eq!(found, [("ca.crt", Code::NotPem), ("server.crt", Code::PemDamaged)]);
/// # Ok::<(), etcd_pki::ValueError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Verifier {
    trust: Option<Arc<Trust>>,
    /// The CAs of `trust`, which a report keeps after the rest of it is gone.
    anchors: Option<Arc<[Certificate]>>,
    revocations: Option<Arc<Revocations>>,
    hosts: Vec<Host>,
    now: OffsetDateTime,
    /// `None` for the default.
    window: Option<Duration>,
    has_gateway: bool,
    version: EtcdVersion,
}

impl Verifier {
    /// Trusts a bundle, which findings call `ca.crt`.
    pub fn new(trust: TrustBundle, now: OffsetDateTime) -> Self {
        Self::named("ca.crt", trust, now)
    }

    /// Trusts what etcd would load from a `--trusted-ca-file`, and judges that file too.
    pub fn from_file(ca: RawFile<'_>, now: OffsetDateTime) -> Self {
        Self::trusting(Some(Trust::read(ca)), now)
    }

    pub(crate) fn named(name: &str, trust: TrustBundle, now: OffsetDateTime) -> Self {
        Self::trusting(Some(Trust::of(name, trust.certificates())), now)
    }

    /// Judges all that does not depend on the CA.
    pub(crate) fn without_trust(now: OffsetDateTime) -> Self {
        Self::trusting(None, now)
    }

    fn trusting(trust: Option<Trust>, now: OffsetDateTime) -> Self {
        let anchors = trust.as_ref().map(|trust| {
            let members = trust.anchors.members().iter();
            members.map(|ca| ca.certificate.clone()).collect()
        });
        Self {
            anchors,
            trust: trust.map(Arc::new),
            revocations: None,
            hosts: Vec::new(),
            now,
            window: None,
            has_gateway: true,
            version: EtcdVersion::default(),
        }
    }

    /// Judges as of another time, with the CAs and the CRL that it has already read.
    pub fn at(self, now: OffsetDateTime) -> Self {
        Self { now, ..self }
    }

    /// Judges as this release of etcd would. The default is the newest.
    ///
    /// What only later releases refuse, such as a CRL in PEM, is then a warning.
    pub fn etcd_version(self, version: EtcdVersion) -> Self {
        Self { version, ..self }
    }

    /// Sets the hosts that a server or peer is dialled by. etcd ignores a client's names.
    pub fn hosts(self, hosts: impl IntoIterator<Item = Host>) -> Self {
        Self {
            hosts: hosts.into_iter().collect(),
            ..self
        }
    }

    /// Sets the file that etcd has as its `--client-crl-file` or `--peer-crl-file`.
    pub fn crl(self, crl: RawFile<'_>) -> Self {
        self.revocations(Arc::new(Revocations::read(crl)))
    }

    pub(crate) fn revocations(self, revocations: Arc<Revocations>) -> Self {
        Self {
            revocations: Some(revocations),
            ..self
        }
    }

    /// Sets how long before its end a certificate gets a warning. The default is 30 days, or the
    /// last quarter of a leaf's life if that is less.
    pub fn expiry_window(self, window: Duration) -> Self {
        Self {
            window: Some(window),
            ..self
        }
    }

    /// For a server that is not etcd itself, and so never dials with its own certificate.
    pub(crate) fn without_gateway(self) -> Self {
        Self {
            has_gateway: false,
            ..self
        }
    }

    /// Judges an identity in a role. Findings call it `tls.crt`.
    pub fn check(&self, identity: &Identity, role: Role) -> Report {
        self.check_chain("tls.crt", identity.chain(), role)
    }

    /// Judges a chain as it is sent in a handshake, leaf first. Findings call it `name`.
    pub fn check_chain(&self, name: &str, chain: &[Certificate], role: Role) -> Report {
        let mut report = self.start();
        if let Some(presented) = Presented::of(name, chain, &mut report) {
            self.judge(&presented, None, role, &mut report);
        }
        self.finish(report)
    }

    /// Judges the bytes of a `--cert-file`, and of its `--key-file` if given, in a role.
    pub fn check_files(
        &self,
        certificate: RawFile<'_>,
        key: Option<RawFile<'_>>,
        role: Role,
    ) -> Report {
        let mut report = self.start();
        if let Some(presented) = Presented::read(certificate, key, &mut report) {
            self.judge(&presented, key.map(|key| key.name), role, &mut report);
        }
        self.finish(report)
    }

    /// Judges the CA file alone. No leaf is known to rely on it, so its dates give only warnings,
    /// and only those of the CA that lasts longest.
    pub(crate) fn check_trust(&self) -> Report {
        let mut report = self.start();
        let anchors = self.trust.iter().flat_map(|trust| trust.anchors.members());
        if let Some(ca) = anchors.max_by_key(|ca| ca.certificate.not_after()) {
            let dates = ca.out_of_date(Place::Ca, self.now);
            report.push_all(dates.map(|finding| finding.with_severity(Severity::Warning)));
            report.push_all(ca.warnings(Place::Ca, self.now, self.ca_window()));
            report.add_checked(CheckedCertificate {
                file: ca.file.to_string(),
                role: None,
                subject: ca.certificate.subject().to_string(),
                key: None,
                ca: None,
                expires: ca.certificate.not_after(),
                trace: self.trace(ca, &[], None),
            });
        }
        self.finish(report)
    }

    /// A report with what is wrong whichever leaf is checked.
    fn start(&self) -> Report {
        let mut report = Report::default();
        report.push_all(self.trust.iter().flat_map(|trust| trust.findings.clone()));
        report.push_all(self.revocations.iter().filter_map(|crl| crl.fault.clone()));
        report
    }

    fn finish(&self, mut report: Report) -> Report {
        report.amend(|finding| finding.for_version(self.version));
        report
    }

    fn judge(&self, presented: &Presented, key: Option<&str>, role: Role, report: &mut Report) {
        let own = &presented.leaf;
        report.push_all(own.out_of_date(Place::Leaf, self.now));
        report.push_all(leaf::key_fault(own));
        report.push_all(leaf::subject_fault(own, role));
        // Usages and names that could not be parsed are not missing as well.
        if own.certificate.has_sound_extensions() {
            report.push_all(own.unknown_extension(Place::Leaf));
            let gateway = || self.has_gateway.then(|| leaf::gateway_fault(own, role))?;
            report.push_all(leaf::usage_fault(own, role).or_else(gateway));
            if role.rules().is_dialled() {
                report.push_all(leaf::name_faults(own, &self.hosts));
            }
        }
        if let Some(crl) = &self.revocations {
            report.push_all(presented.sent().filter_map(|sourced| crl.check(sourced)));
        }

        let (chain, refusal) = match &self.trust {
            Some(trust) => self.chain_in_use(presented, trust, role, report),
            None => (vec![own], None),
        };
        report.push_all(own.warnings(Place::Leaf, self.now, self.leaf_window(own)));
        for ca in chain.iter().skip(1) {
            report.push_all(ca.warnings(Place::Ca, self.now, self.ca_window()));
        }
        report.push_all(self.outlived(own, &chain));
        report.add_checked(CheckedCertificate {
            file: own.file.to_string(),
            role: Some(role),
            subject: own.certificate.subject().to_string(),
            key: key.map(str::to_owned),
            ca: self.trust.as_ref().map(|trust| trust.name.clone()),
            expires: path::expiry(&chain).unwrap_or(own.certificate.not_after()),
            trace: self.trace(own, &chain, refusal),
        });
    }

    /// However short its life, replacing a CA takes restarts, so it always gets the whole window.
    fn ca_window(&self) -> Duration {
        self.window.unwrap_or(Duration::days(30))
    }

    /// Leaves are renewed with a third of their life left, so one in its last quarter was missed.
    fn leaf_window(&self, leaf: &Sourced) -> Duration {
        let quarter: Duration = length_of_life(&leaf.certificate) / 4;
        self.window.unwrap_or(quarter.min(self.ca_window()))
    }

    fn trace(&self, own: &Sourced, chain: &[&Sourced], refusal: Option<Code>) -> Trace {
        let issuers = chain.iter().skip(1);
        Trace {
            certificate: own.certificate.clone(),
            issuers: issuers.map(|ca| ca.certificate.clone()).collect(),
            anchors: self.anchors.clone(),
            refusal,
            now: self.now,
            ca_window: self.ca_window(),
            leaf_window: self.leaf_window(own),
        }
    }

    /// The chain that ends first of those that the role needs, or else the one that was meant,
    /// with the first reason why Go refuses it.
    fn chain_in_use<'a>(
        &self,
        presented: &'a Presented,
        trust: &'a Trust,
        role: Role,
        report: &mut Report,
    ) -> (Chain<'a>, Option<Code>) {
        let paths = Paths::find(presented, trust, self.now);
        let rules = role.rules();
        let lacking = |usages: &[Usage]| -> Vec<Usage> {
            let is_lacking = |usage: &Usage| paths.accepted(*usage).is_none();
            usages.iter().copied().filter(is_lacking).collect()
        };

        let required = rules.required.iter();
        let chains = required.filter_map(|usage| paths.accepted(*usage));
        let shortest = chains.min_by_key(|chain| path::expiry(chain));
        match (lacking(rules.required).as_slice(), shortest) {
            ([], Some(chain)) => {
                let advised = if self.has_gateway {
                    lacking(rules.advised)
                } else {
                    Vec::new()
                };
                let faults = path::usage_faults(chain, &advised).into_iter();
                report.push_all(faults.map(|fault| fault.with_severity(Severity::Warning)));
                (chain.clone(), None)
            }
            (usages, _) => {
                let (chain, faults) = paths.diagnose(usages);
                let refusal = faults.first().map(Finding::code);
                report.push_all(faults);
                (chain, refusal)
            }
        }
    }

    /// A CA that ends within the window has a finding of its own, which says enough.
    fn outlived(&self, own: &Sourced, chain: &[&Sourced]) -> Option<Finding> {
        let ca = chain
            .iter()
            .min_by_key(|sourced| sourced.certificate.not_after())?;
        let (own_end, ca_end) = (own.certificate.not_after(), ca.certificate.not_after());
        // An installer that gives both one lifetime makes the leaf a moment later.
        (own_end - ca_end > Duration::DAY && ca_end - self.now > self.ca_window()).then(|| {
            let message = format!(
                "the certificate runs until {}, but stops working when {} expires on {}",
                show_date(own_end),
                ca.name(Place::Ca),
                show_date(ca_end),
            );
            let fix = "rotate or renew the CA before that date";
            own.warning(Code::OutlivesIssuer, message, fix)
        })
    }
}
