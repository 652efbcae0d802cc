//! One thing that etcd will refuse, or that deserves a look.

use std::fmt;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::serde::rfc3339;

use crate::error::Remedy;
use crate::text::{hide_secrets, printable};
use crate::value::{EtcdVersion, Host, one_word_of};
use crate::x509::{Certificate, Fingerprint, Serial};

/// One thing that etcd will refuse, or that will hurt later: where, why, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    severity: Severity,
    code: Code,
    file: String,
    message: String,
    fix: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remedy: Option<Remedy>,
    #[serde(flatten)]
    pub(crate) facts: Box<Facts>,
    /// The fix as it was before the caller's words for the remedy were added, and those words.
    #[serde(skip)]
    worded: Option<(String, String)>,
    /// Set only until the verifier has applied the release of etcd.
    #[serde(skip)]
    rule: Option<LaterRule>,
}

/// What a finding is about, as values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Facts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<Host>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more_hosts: Vec<Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) certificate: Option<CertificateFacts>,
}

/// The certificate that a [`Finding`] is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CertificateFacts {
    /// Its subject, such as `CN=a`.
    pub subject: String,
    /// The subject of its issuer.
    pub issuer: String,
    /// Its serial.
    pub serial: Serial,
    /// Its fingerprint.
    pub sha256: Fingerprint,
    /// When it starts.
    #[serde(with = "rfc3339")]
    pub not_before: OffsetDateTime,
    /// When it ends.
    #[serde(with = "rfc3339")]
    pub not_after: OffsetDateTime,
}

/// A rule that earlier releases of etcd, or the Go that built them, did not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LaterRule {
    /// A CRL must be DER, and of version 2.
    StrictCrl,
    /// From Go 1.23.
    PositiveSerial,
    /// From Go 1.18.
    NoSha1,
    /// The gRPC proxy's certificate must have no common name.
    NamelessProxy,
}

impl LaterRule {
    fn holds_in(self, version: EtcdVersion) -> bool {
        match self {
            Self::StrictCrl => !version.is_before(6, 0),
            Self::PositiveSerial => version.has_backport(36, 19),
            Self::NoSha1 => version.has_backport(25, 8),
            Self::NamelessProxy => !version.is_before(4, 0),
        }
    }
}

impl Finding {
    pub(crate) fn new(
        severity: Severity,
        code: Code,
        file: impl AsRef<str>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self {
            severity,
            code,
            file: hide_secrets(file.as_ref()).into_owned(),
            message: printable(message.as_ref()).into_owned(),
            fix: printable(fix.as_ref()).into_owned(),
            remedy: None,
            facts: Box::default(),
            worded: None,
            rule: None,
        }
    }

    pub(crate) fn error(
        code: Code,
        file: impl AsRef<str>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self::new(Severity::Error, code, file, message, fix)
    }

    pub(crate) fn warning(
        code: Code,
        file: impl AsRef<str>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self::new(Severity::Warning, code, file, message, fix)
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Whether it says that no trusted CA has signed the certificate.
    pub(crate) fn is_about_issuer(&self) -> bool {
        matches!(self.code, Code::UnknownIssuer | Code::IssuerKeyDiffers)
    }

    pub(crate) fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub(crate) fn with_fix(self, fix: impl AsRef<str>) -> Self {
        let fix = printable(fix.as_ref()).into_owned();
        Self { fix, ..self }
    }

    pub(crate) fn with_message(self, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref()).into_owned();
        Self { message, ..self }
    }

    pub(crate) fn about(mut self, certificate: &Certificate) -> Self {
        self.facts.certificate = Some(CertificateFacts {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: certificate.serial().clone(),
            sha256: certificate.fingerprint(),
            not_before: certificate.not_before(),
            not_after: certificate.not_after(),
        });
        self
    }

    pub(crate) fn of_member(mut self, member: &str) -> Self {
        self.facts.member = Some(member.to_owned());
        self
    }

    pub(crate) fn at_hosts(mut self, hosts: impl IntoIterator<Item = Host>) -> Self {
        let mut hosts = hosts.into_iter();
        (self.facts.host, self.facts.more_hosts) = (hosts.next(), hosts.collect());
        self
    }

    /// For a finding that tells of `other` in its own words.
    pub(crate) fn with_facts_of(self, other: &Self) -> Self {
        Self {
            facts: other.facts.clone(),
            ..self
        }
    }

    pub(crate) fn under_rule(self, rule: Option<LaterRule>) -> Self {
        Self { rule, ..self }
    }

    /// Makes it a warning if `version` does not have the rule that it rests on.
    pub(crate) fn for_version(mut self, version: EtcdVersion) -> Self {
        if self.rule.take().is_some_and(|rule| !rule.holds_in(version)) {
            self.severity = Severity::Warning;
            self.message = format!(
                "etcd {version} accepts this, and later releases do not: {}",
                self.message
            );
        }
        self
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        let remedy = Some(remedy);
        Self { remedy, ..self }
    }

    /// Adds the caller's words for the remedy to the fix.
    pub(crate) fn add_command(&mut self, word: impl Fn(&Remedy) -> String) {
        if let Some(remedy) = &self.remedy {
            let fix = self.fix_and_command().0.to_owned();
            let command = printable(&word(remedy)).into_owned();
            self.fix = format!("{fix}: `{command}`");
            self.worded = Some((fix, command));
        }
    }

    /// The fix, and apart from it the caller's words for the remedy.
    pub(crate) fn fix_and_command(&self) -> (&str, Option<&str>) {
        match &self.worded {
            Some((fix, command)) => (fix, Some(command)),
            None => (&self.fix, None),
        }
    }

    /// Whether etcd fails now.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The kind of fault.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The file, Secret entry or URL at fault, exactly as it was named but for any secret in it.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The member whose file or port is at fault, where that is known and is one member alone.
    pub fn member(&self) -> Option<&str> {
        self.facts.member.as_deref()
    }

    /// The hosts that a certificate lacks, or the one that was dialled.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.facts.host.iter().chain(&self.facts.more_hosts)
    }

    /// The certificate at fault, with its dates. For a fault of a CA in the chain, it is that CA.
    pub fn certificate(&self) -> Option<&CertificateFacts> {
        self.facts.certificate.as_ref()
    }

    /// The cause, for people. Control characters are escaped.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it. Control characters are escaped.
    pub fn fix(&self) -> &str {
        &self.fix
    }

    /// The fix as a value, if it is something that this library can do.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.remedy.as_ref()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!("{}: {}; {}", self.file, self.message, self.fix);
        write!(f, "{} {}: {}", self.severity, self.code, printable(&line))
    }
}

/// How much a finding matters.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It works today, and will hurt.
    Warning,
    /// Something will not start, or will not connect.
    Error,
}

/// The first few items with commas between, and how many more there are.
pub(crate) fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    crate::text::list_first(4, items)
}

/// `1 error`, `2 errors`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The kind of a [`Finding`]. Its name, such as `key-mismatch`, is stable.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    /// A certificate in the chain is past its end date.
    Expired,
    /// A certificate in the chain is before its start date.
    NotYetValid,
    /// A certificate in the chain ends within the expiry window.
    ExpiresSoon,
    /// A leaf ends after a CA that it relies on.
    OutlivesIssuer,
    /// No trusted CA has the name of the certificate's issuer.
    UnknownIssuer,
    /// The CA with the issuer's name has another key than the one that signed.
    IssuerKeyDiffers,
    /// The issuer's name and the CA's read alike but differ in their bytes.
    IssuerNameEncoding,
    /// The certificate was changed after it was signed.
    BadSignature,
    /// The signer may not sign certificates.
    NotACa,
    /// A CA allows fewer intermediates than stand below it.
    PathTooLong,
    /// A CA may not vouch for a name below it.
    NameConstraint,
    /// A CA's extended key usages exclude the leaf's role.
    IssuerUsage,
    /// The chain requires a certificate policy that it does not carry.
    PolicyConstraint,
    /// The leaf is not the first certificate in its file.
    ChainOrder,
    /// Go gives up its search before it finds a chain.
    TooManyIssuers,
    /// The leaf lacks serverAuth or clientAuth.
    UsageMissing,
    /// The gRPC proxy's client certificate has a common name.
    ProxyCommonName,
    /// The leaf does not name a host that is dialled.
    HostNotCovered,
    /// An IP address is listed as a DNS name.
    IpAsDnsName,
    /// The leaf has a common name and no alternative names.
    CommonNameOnly,
    /// The leaf's name is not among those that a member allows.
    NameNotAllowed,
    /// The private key is not the certificate's.
    KeyMismatch,
    /// Go cannot load the key, or cannot use it in TLS.
    KeyUnusable,
    /// Other users can read a private key.
    KeyReadable,
    /// A key is smaller than is safe.
    WeakKey,
    /// Go refuses the signature's algorithm.
    WeakSignature,
    /// Go cannot parse a certificate.
    CertUnparsable,
    /// A certificate has a critical extension that Go does not know.
    CriticalExtension,
    /// A certificate is of X.509 version 1.
    #[strum(serialize = "version-1")]
    Version1,
    /// A byte order mark hides PEM from Go.
    PemBom,
    /// Two PEM blocks share a line.
    PemJoined,
    /// A PEM block does not start its line.
    PemIndented,
    /// A PEM block is cut short or malformed.
    PemDamaged,
    /// The file holds no PEM.
    NotPem,
    /// The file is PEM inside another layer of base64.
    ExtraBase64,
    /// The file holds the wrong kind of PEM block.
    ForeignBlock,
    /// The certificates do not fit in a TLS handshake.
    TooLarge,
    /// A file that a manifest or spec names is not there.
    FileMissing,
    /// A file could not be read.
    Unreadable,
    /// The input holds no certificate.
    NothingToCheck,
    /// The CRL lists the certificate.
    Revoked,
    /// etcd cannot read the CRL.
    CrlFormat,
    /// Members talk to each other without TLS.
    PlaintextPeers,
    /// A member serves clients without TLS.
    PlaintextClients,
    /// The gRPC proxy listens without TLS.
    PlaintextProxy,
    /// A CA's key is where nothing needs it.
    CaKeyExposed,
    /// Several members have the same peer certificate.
    SharedCertificate,
    /// One member would refuse another.
    PeerRejected,
    /// A manifest's settings stop etcd, or a connection to it.
    BadSetting,
    /// A member could not be probed.
    Unreachable,
    /// A probed member refuses the client certificate.
    ClientRejected,
    /// A member serves another certificate than the store holds.
    NotCurrent,
    /// The verdict depends on something that cannot be checked here.
    CannotJudge,
    /// A member accepts a certificate whose serial the store has revoked.
    CrlNotEnforced,
    /// The user that a program runs as cannot read one of its files.
    PermissionDenied,
    /// Another program renews a CA that etcd loads only when it starts.
    CaNotReloaded,
}

impl Code {
    /// Every code.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

one_word_of!(Code, "finding code");
