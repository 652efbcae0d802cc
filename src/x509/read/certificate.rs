use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use time::OffsetDateTime;

use super::der::{Der, INTEGER, SEQUENCE, constructed, primitive};
use super::extensions::Extensions;
use super::signature::{Scheme, Signed};
use super::{
    CertificateError, Defect, DistinguishedName, Fingerprint, Policies, PublicKey, Serial,
    SignatureFault, pem,
};
use crate::text::limits;
use crate::value::Host;
use crate::x509::Usage;

const CERT_SIGN: u16 = 0x8000 >> 5;
const CRL_SIGN: u16 = 0x8000 >> 6;

const ANY_PURPOSE: &[u8] = &[0x55, 29, 37, 0];
const SERVER_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x01";
const CLIENT_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x02";

/// An X.509 certificate. Cloning is cheap, and two are equal when their bytes are.
///
/// That a certificate can be read does not mean that etcd accepts it: ask a
/// [`Verifier`](crate::Verifier).
#[derive(Clone)]
pub struct Certificate(Arc<Fields>);

struct Fields {
    der: Vec<u8>,
    signed: Signed,
    version: i64,
    serial: Serial,
    issuer: DistinguishedName,
    not_before: OffsetDateTime,
    not_after: OffsetDateTime,
    subject: DistinguishedName,
    public_key: PublicKey,
    extensions: Extensions,
    defect: Option<Defect>,
    fingerprint: OnceLock<Fingerprint>,
    /// The key that its signature was found good for, so that asking again costs nothing.
    signer: OnceLock<PublicKey>,
}

impl Certificate {
    /// Reads one certificate in DER, even one that etcd would refuse, if its fields can be found.
    pub fn from_der(der: &[u8]) -> Result<Self, CertificateError> {
        Self::read(der).map_err(|defect| defect.of("certificate"))
    }

    /// Reads the first certificate of a file. See [`parse_all`](Self::parse_all).
    pub fn parse(bytes: &[u8]) -> Result<Self, CertificateError> {
        let first = Self::parse_all(bytes)?.into_iter().next();
        first.ok_or(CertificateError::NotFound {
            kind: "certificate",
        })
    }

    /// Reads every certificate of a file, in order, and passes over keys and other blocks.
    ///
    /// The file may be PEM however it was saved (with a byte order mark, as UTF-16, indented,
    /// with text around it), DER, or either in base64. It is an error if there is no certificate,
    /// or if any is damaged.
    pub fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, CertificateError> {
        let scan = pem::scan(bytes);
        if let Some(block) = scan.damaged.iter().find(|b| pem::is_certificate(&b.label)) {
            return Err(CertificateError::DamagedPem { line: block.line });
        }

        let mut certificates = Vec::new();
        for block in scan
            .blocks
            .iter()
            .filter(|block| block.may_be_certificate())
        {
            if certificates.len() == limits::CERTIFICATES {
                return Err(CertificateError::TooMany);
            }
            // OpenSSL puts its own trust settings after a TRUSTED CERTIFICATE.
            let first = Der(&block.der).any().map(|element| element.whole);
            let first = first.filter(|_| block.label == "TRUSTED CERTIFICATE");
            certificates.push(Self::from_der(first.unwrap_or(&block.der))?);
        }
        match certificates.is_empty() {
            true => Err(CertificateError::NotFound {
                kind: "certificate",
            }),
            false => Ok(certificates),
        }
    }

    /// Like [`from_der`](Self::from_der), with the reason as a value.
    pub(crate) fn read(der: &[u8]) -> Result<Self, Defect> {
        use Defect::Field;
        let (signed, envelope) = Signed::open(der)?;
        let mut fields = envelope.fields;
        let version = read_version(&mut fields).ok_or(Field("version"))?;
        let serial = fields.integer(INTEGER).ok_or(Field("serial number"))?;
        let serial = Serial::from_twos_complement(serial);
        let algorithm = fields.enter(SEQUENCE).ok_or(Field("signature algorithm"))?;
        let issuer = DistinguishedName::read(&mut fields).ok_or(Field("issuer"))?;
        let mut validity = fields.enter(SEQUENCE).ok_or(Field("validity"))?;
        let not_before = validity.time().ok_or(Field("start date"))?;
        let not_after = validity.time().ok_or(Field("end date"))?;
        let subject = DistinguishedName::read(&mut fields).ok_or(Field("subject"))?;
        let public_key = PublicKey::read(&mut fields).ok_or(Field("public key"))?;

        // Go reads no further than the version calls for.
        for unique_id in [1, 2].into_iter().filter(|_| version > 1) {
            fields
                .enter_optional(primitive(unique_id))
                .ok_or(Field("unique identifier"))?;
        }
        let mut extensions = Extensions::default();
        let has_extensions = version >= 3 && fields.next_is(constructed(3));
        let defects = [
            (!(1..=3).contains(&version)).then_some(Field("version")),
            serial.is_negative().then_some(Defect::NegativeSerial),
            (algorithm.0 != envelope.algorithm).then_some(Defect::AlgorithmsDiffer),
            (!issuer.is_all_text()).then_some(Field("issuer's text")),
            (!subject.is_all_text()).then_some(Field("subject's text")),
            has_extensions
                .then(|| extensions.read(&mut fields))
                .flatten(),
            envelope.has_trailing_data.then_some(Defect::TrailingData),
        ];
        Ok(Self(Arc::new(Fields {
            der: der.to_vec(),
            signed,
            version,
            serial,
            issuer,
            not_before,
            not_after,
            subject,
            public_key,
            extensions,
            defect: defects.into_iter().flatten().next(),
            fingerprint: OnceLock::new(),
            signer: OnceLock::new(),
        })))
    }

    /// The certificate exactly as it was encoded.
    pub fn der(&self) -> &[u8] {
        &self.0.der
    }

    /// The certificate as one PEM block.
    pub fn to_pem(&self) -> String {
        pem::encode("CERTIFICATE", self.der())
    }

    /// Whose certificate it is.
    pub fn subject(&self) -> &DistinguishedName {
        &self.0.subject
    }

    /// The subject of the CA that signed it.
    pub fn issuer(&self) -> &DistinguishedName {
        &self.0.issuer
    }

    /// The number that a CRL would list.
    pub fn serial(&self) -> &Serial {
        &self.0.serial
    }

    /// The first moment at which it is valid, in UTC.
    pub fn not_before(&self) -> OffsetDateTime {
        self.0.not_before
    }

    /// The last moment at which it is valid, in UTC.
    pub fn not_after(&self) -> OffsetDateTime {
        self.0.not_after
    }

    /// The subject's key.
    pub fn public_key(&self) -> &PublicKey {
        &self.0.public_key
    }

    /// The hash of the DER, as `openssl x509 -fingerprint -sha256` gives it.
    pub fn fingerprint(&self) -> Fingerprint {
        *self
            .0
            .fingerprint
            .get_or_init(|| Fingerprint::of(self.der()))
    }

    /// The DNS names, then the IP addresses, that it is valid for.
    ///
    /// Entries that match no host are left out, such as an address listed as a DNS name.
    pub fn hosts(&self) -> Vec<Host> {
        let as_written = |name: &String| {
            let host: Host = name.parse().ok()?;
            host.dns()?.eq_ignore_ascii_case(name).then_some(host)
        };
        let names = self.dns_names().iter().filter_map(as_written);
        names
            .chain(self.ip_addresses().iter().map(|ip| Host::from(*ip)))
            .collect()
    }

    /// Whether its basic constraints mark it as a CA.
    pub fn is_ca(&self) -> bool {
        self.0.extensions.is_ca == Some(true)
    }
}

/// What Go makes of the certificate.
impl Certificate {
    /// Why Go would not parse it.
    pub(crate) fn defect(&self) -> Option<&Defect> {
        self.0
            .defect
            .as_ref()
            .or_else(|| self.public_key().defect())
    }

    /// Whether all its extensions could be read, even if something else is wrong with it.
    pub(crate) fn has_sound_extensions(&self) -> bool {
        !self.0.extensions.is_incomplete
    }

    pub(crate) fn version(&self) -> i64 {
        self.0.version
    }

    pub(crate) fn dns_names(&self) -> &[String] {
        &self.0.extensions.names.dns
    }

    /// An IPv4-mapped address is given as IPv4.
    pub(crate) fn ip_addresses(&self) -> &[IpAddr] {
        &self.0.extensions.names.ips
    }

    /// The value of the subjectAltName extension.
    pub(crate) fn alt_names_der(&self) -> Option<&[u8]> {
        self.0.extensions.names.der.as_deref()
    }

    /// Whether a client that dials `host` accepts its names. A wildcard stands for one label.
    pub(crate) fn covers(&self, host: &Host) -> bool {
        let Some(wanted) = host.dns() else {
            return self.ip_addresses().iter().any(|ip| Some(*ip) == host.ip());
        };
        let parent = wanted.split_once('.').map(|(_, parent)| parent);
        self.dns_names()
            .iter()
            .any(|name| match name.strip_prefix("*.") {
                Some(suffix) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(suffix)),
                None => name.eq_ignore_ascii_case(wanted),
            })
    }

    /// The subject key identifier.
    pub(crate) fn key_id(&self) -> Option<&[u8]> {
        Some(self.0.extensions.key_id.as_slice()).filter(|id| !id.is_empty())
    }

    pub(crate) fn authority_key_id(&self) -> Option<&[u8]> {
        Some(self.0.extensions.authority_key_id.as_slice()).filter(|id| !id.is_empty())
    }

    /// Whether it has a list of extended key usages.
    pub(crate) fn limits_usage(&self) -> bool {
        !self.0.extensions.purposes.is_empty()
    }

    /// Whether its own extended key usages leave room for `usage`.
    pub(crate) fn allows(&self, usage: Usage) -> bool {
        let wanted = match usage {
            Usage::ServerAuth => SERVER_AUTH,
            Usage::ClientAuth => CLIENT_AUTH,
        };
        let mut purposes = self.0.extensions.purposes.iter();
        !self.limits_usage() || purposes.any(|oid| oid == wanted || oid == ANY_PURPOSE)
    }

    /// Whether it may sign as a trust anchor. An intermediate must also pass [`Self::is_ca`].
    pub(crate) fn may_sign(&self) -> bool {
        let Extensions {
            key_usage, is_ca, ..
        } = self.0.extensions;
        is_ca.unwrap_or(self.version() < 3) && (key_usage == 0 || key_usage & CERT_SIGN != 0)
    }

    /// Whether it was made to be a CA: it says so, or is a version 1 root, which cannot.
    pub(crate) fn is_meant_as_ca(&self) -> bool {
        self.is_ca() || (self.is_self_issued() && self.may_sign())
    }

    /// Whether it is a CA for certificates and CRLs and nothing else, as kOps makes them.
    pub(crate) fn has_kops_ca_usages(&self) -> bool {
        self.is_ca() && self.0.extensions.key_usage == CERT_SIGN | CRL_SIGN && !self.limits_usage()
    }

    /// How many intermediates may stand below it.
    pub(crate) fn path_length(&self) -> Option<u64> {
        self.0.extensions.path_length
    }

    pub(crate) fn policies(&self) -> &Policies {
        &self.0.extensions.policies
    }

    /// The identifier of a critical extension that Go does not act on.
    pub(crate) fn unknown_critical_extension(&self) -> Option<&str> {
        self.0.extensions.unknown_critical.as_deref()
    }

    pub(crate) fn has_unknown_critical_extension(&self) -> bool {
        self.unknown_critical_extension().is_some()
    }

    /// Whether its name constraints let a certificate below it name `host`.
    pub(crate) fn permits(&self, host: &Host) -> bool {
        self.0
            .extensions
            .constraints
            .as_ref()
            .is_none_or(|constraints| {
                host.ip().is_none_or(|ip| constraints.allows_ip(ip))
                    && host.dns().is_none_or(|name| constraints.allows_dns(name))
            })
    }

    /// The names of `below` that its name constraints refuse.
    pub(crate) fn refused_names(&self, below: &Self) -> Vec<String> {
        let constraints = self.0.extensions.constraints.as_ref();
        constraints.map_or_else(Vec::new, |c| c.refused(&below.0.extensions.names))
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.subject() == self.issuer()
    }

    /// Whether it names `issuer` and bears a signature of its key that Go accepts.
    pub(crate) fn is_signed_by(&self, issuer: &Self) -> bool {
        self.issuer() == issuer.subject() && self.check_signature(issuer.public_key()).is_ok()
    }

    pub(crate) fn check_signature(&self, key: &PublicKey) -> Result<(), SignatureFault> {
        if self.0.signer.get() != Some(key) {
            self.0.signed.check(self.der(), key)?;
            self.0.signer.get_or_init(|| key.clone());
        }
        Ok(())
    }

    /// The name of its signature algorithm, if Go refuses that.
    pub(crate) fn refused_algorithm(&self) -> Option<&'static str> {
        match self.0.signed.scheme {
            Scheme::Refused(name) => Some(name),
            _ => None,
        }
    }
}

fn read_version(fields: &mut Der<'_>) -> Option<i64> {
    if !fields.next_is(constructed(0)) {
        return Some(1);
    }
    let mut field = fields.enter(constructed(0))?;
    let number = field.small_integer(INTEGER).filter(|_| field.is_empty())?;
    number.checked_add(1)
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({}, {})", self.subject(), self.fingerprint())
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.der() == other.der()
    }
}

impl Eq for Certificate {}

impl Hash for Certificate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}
