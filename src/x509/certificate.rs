//! A certificate, parsed once.

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use time::{Duration, OffsetDateTime};
use x509_parser::asn1_rs::FromDer;
use x509_parser::extensions::{
    AuthorityKeyIdentifier, ExtendedKeyUsage, KeyIdentifier, KeyUsage, PolicyMappings,
    X509Extension,
};
use x509_parser::nom::Parser;
use x509_parser::num_bigint::BigInt;
use x509_parser::prelude::{ASN1Time, X509CertificateParser};

use super::container::{self, Unlocker};
use super::der::{BOOLEAN, Element, INTEGER, primitive};
use super::error::CertificateError;
use super::go::constraints::NameConstraints;
use super::go::extensions::{self, AltNames};
use super::go::signatures::Scheme;
use super::go::structure::{self, Defect, SignatureFault};
use super::identity::Usage;
use super::key::{PublicKey, Signature};
use super::name::{DistinguishedName, UriName};
use super::number::{Fingerprint, Serial};
use super::pem;
use crate::text::limits;
use crate::value::{Host, Lifetime};

const CERT_SIGN: u16 = 1 << 5;
const CRL_SIGN: u16 = 1 << 6;

/// An X.509 certificate. Cloning is cheap, and two are equal when their bytes are.
///
/// That a certificate can be read does not mean that etcd accepts it: ask a
/// [`Verifier`](crate::Verifier).
///
/// It is safe in a set or as the key of a map. Clippy's `mutable_key_type` warns about the caches
/// inside it, but equality and hashing depend only on its bytes.
#[derive(Clone)]
pub struct Certificate(Arc<Fields>);

struct Fields {
    der: Vec<u8>,
    signature: Signature,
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
        Self::read(der).map_err(|defect| CertificateError::malformed("certificate", &defect))
    }

    /// Reads the first certificate of a file. See [`parse_all`](Self::parse_all).
    pub fn parse(bytes: &[u8]) -> Result<Self, CertificateError> {
        // `parse_all` never gives an empty list.
        Ok(Self::parse_all(bytes)?.swap_remove(0))
    }

    /// Reads every certificate of a file, in order, and passes over keys and other blocks.
    ///
    /// The file may be PEM however it was saved (with a byte order mark, as UTF-16, indented,
    /// with text around it), DER, or either in base64. A PKCS#7 chain gives its certificates.
    /// It is an error if there is no certificate, or if any is damaged.
    pub fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, CertificateError> {
        Self::read_all(bytes, &Unlocker::new(None))
    }

    /// Like [`parse_all`](Self::parse_all), and opens a PKCS#12 file.
    pub fn parse_all_with_passphrase(
        bytes: &[u8],
        passphrase: &[u8],
    ) -> Result<Vec<Self>, CertificateError> {
        Self::read_all(bytes, &Unlocker::new(Some(passphrase)))
    }

    fn read_all(bytes: &[u8], unlocker: &Unlocker<'_>) -> Result<Vec<Self>, CertificateError> {
        let scan = pem::scan(bytes);
        if let Some(block) = scan.damaged.iter().find(|b| pem::is_certificate(&b.label)) {
            return Err(CertificateError::DamagedPem { line: block.line });
        }

        let mut certificates = Vec::new();
        let mut add = |der: &[u8]| {
            if certificates.len() == limits::CERTIFICATES {
                return Err(CertificateError::TooMany);
            }
            Self::from_der(der).map(|certificate| certificates.push(certificate))
        };
        for block in &scan.blocks {
            if let Some(format) = block.container() {
                let opened = container::open(format, &block.der, unlocker)?;
                opened.certificates.iter().try_for_each(|der| add(der))?;
            } else if block.may_be_certificate() {
                add(block.certificate_der())?;
            }
        }
        if certificates.is_empty() {
            let kind = "certificate";
            return Err(CertificateError::NotFound { kind });
        }
        Ok(certificates)
    }

    /// Like [`from_der`](Self::from_der), with the reason as a value.
    pub(crate) fn read(der: &[u8]) -> Result<Self, Defect> {
        let found = structure::certificate(der)?;
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, parsed) = parser
            .parse(&found.trimmed)
            .or(Err(Defect::Field("body")))?;
        let body = &parsed.tbs_certificate;
        let issuer = DistinguishedName::new(found.issuer, &body.issuer);
        let subject = DistinguishedName::new(found.subject, &body.subject);
        let (mut extensions, extension_defect) = Extensions::read(body.extensions());
        extensions.is_incomplete |= found.defect.is_some() && body.extensions().is_empty();
        let in_utc = |time: ASN1Time, zone: Duration| time.to_datetime().saturating_sub(zone);
        Ok(Self(Arc::new(Fields {
            der: der.to_vec(),
            signature: Signature::new(&parsed.signature_algorithm, &parsed.signature_value),
            version: found.version,
            serial: Serial::from_twos_complement(body.raw_serial()),
            not_before: in_utc(body.validity.not_before, found.zones[0]),
            not_after: in_utc(body.validity.not_after, found.zones[1]),
            public_key: PublicKey::new(found.public_key, &body.subject_pki),
            defect: Defect::first([
                found.defect,
                (!issuer.is_all_text()).then_some(Defect::Field("issuer's text")),
                (!subject.is_all_text()).then_some(Defect::Field("subject's text")),
                extension_defect,
            ]),
            issuer,
            subject,
            extensions,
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
        let fingerprint = &self.0.fingerprint;
        *fingerprint.get_or_init(|| Fingerprint::of(self.der()))
    }

    /// The DNS names, then the IP addresses, that it is valid for.
    ///
    /// Entries that match no host are left out, such as an address listed as a DNS name.
    pub fn hosts(&self) -> Vec<Host> {
        self.0.extensions.names.hosts()
    }

    /// The URIs among its names, such as a SPIFFE id.
    pub fn uris(&self) -> impl Iterator<Item = &str> {
        let uris = self.0.extensions.names.uris.iter();
        uris.map(|(uri, _)| uri.as_str())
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
        let own = self.0.defect.as_ref();
        own.or_else(|| self.public_key().defect())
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

    /// Those of its URIs that a spec could state.
    pub(crate) fn uri_names(&self) -> Vec<UriName> {
        self.uris().flat_map(str::parse).collect()
    }

    /// The value of the subjectAltName extension.
    pub(crate) fn alt_names_der(&self) -> Option<&[u8]> {
        self.0.extensions.names.der.as_deref()
    }

    /// Whether a client that dials `host` accepts its names. A wildcard stands for one label.
    pub(crate) fn covers(&self, host: &Host) -> bool {
        self.0.extensions.names.covers(host)
    }

    /// The subject key identifier.
    pub(crate) fn key_id(&self) -> Option<&[u8]> {
        self.0.extensions.key_id.as_deref()
    }

    pub(crate) fn authority_key_id(&self) -> Option<&[u8]> {
        self.0.extensions.authority_key_id.as_deref()
    }

    /// Whether it has a list of extended key usages.
    pub(crate) fn limits_usage(&self) -> bool {
        self.0.extensions.usages.is_some()
    }

    /// Whether its own extended key usages leave room for `usage`.
    pub(crate) fn allows(&self, usage: Usage) -> bool {
        let usages = self.0.extensions.usages.as_ref();
        usages.is_none_or(|usages| usages.contains(&usage))
    }

    /// Whether it may sign as a trust anchor. An intermediate must also pass [`Self::is_ca`].
    pub(crate) fn may_sign(&self) -> bool {
        let key_usage = self.0.extensions.key_usage;
        let is_ca = self.0.extensions.is_ca.unwrap_or(self.version() < 3);
        is_ca && (key_usage == 0 || key_usage & CERT_SIGN != 0)
    }

    /// Whether it was made to be a CA: it says so, or is a version 1 root, which cannot.
    pub(crate) fn is_meant_as_ca(&self) -> bool {
        self.is_ca() || (self.is_self_issued() && self.may_sign())
    }

    /// Whether it is a leaf that has signed itself, and can sign no other.
    pub(crate) fn is_own_ca(&self) -> bool {
        !self.may_sign() && self.is_signed_by(self)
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

    /// Whether its name constraints let a certificate below it name `host`.
    pub(crate) fn permits(&self, host: &Host) -> bool {
        let mut constraints = self.0.extensions.constraints.iter();
        constraints.all(|constraints| constraints.allows_host(host))
    }

    pub(crate) fn permits_uri(&self, uri: &UriName) -> bool {
        let mut constraints = self.0.extensions.constraints.iter();
        constraints.all(|constraints| constraints.allows_uri(&uri.authority()))
    }

    /// The names that its constraints permit, and those that they exclude.
    pub(crate) fn name_constraints(&self) -> [&[String]; 2] {
        let constraints = self.0.extensions.constraints.as_ref();
        constraints.map_or([&[]; 2], |constraints| constraints.listed())
    }

    /// The names of `below` that its name constraints refuse.
    pub(crate) fn refused_names(&self, below: &Self) -> Vec<String> {
        let constraints = self.0.extensions.constraints.as_ref();
        constraints.map_or_else(Vec::new, |c| c.refused(&below.0.extensions.names))
    }

    /// Whether two CAs are named as generations of one: alike, or but for a mark such as ` G2`.
    pub(crate) fn is_generation_of(&self, other: &Self) -> bool {
        let family = |ca: &Self| {
            let name = ca.subject().common_name()?;
            let marked = name
                .rsplit_once(" G")
                .filter(|(_, number)| number.parse::<u8>().is_ok());
            Some(marked.map_or(name, |(family, _)| family).to_owned())
        };
        family(self).is_some_and(|own| family(other) == Some(own))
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
            self.0.signature.check(self.der(), key)?;
            self.0.signer.get_or_init(|| key.clone());
        }
        Ok(())
    }

    /// Records who has just signed it, so that judging it costs no cryptography. In a preview, a
    /// throwaway key stands in for that CA's.
    pub(crate) fn signed_just_now_by(self, ca: &Self) -> Self {
        self.0.signer.get_or_init(|| ca.public_key().clone());
        self
    }

    /// How long it was made to last, without the minutes by which tools backdate a certificate.
    ///
    /// `None` if it starts when its CA does and was issued later, as client-go's helpers have it.
    pub(crate) fn lifetime(&self, ca: Option<&Self>) -> Option<Lifetime> {
        let span = self.not_after() - self.not_before();
        let about = Lifetime::about(span);
        let is_round = (span - about.duration()).abs() <= Duration::minutes(10);
        (is_round || ca.is_none_or(|ca| ca.not_before() < self.not_before())).then_some(about)
    }

    /// The name of its signature algorithm, if Go refuses that.
    pub(crate) fn refused_algorithm(&self) -> Option<&'static str> {
        match self.0.signature.scheme {
            Scheme::Refused(name) => Some(name),
            _ => None,
        }
    }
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

// The values of a certificate's extensions, as far as Go sees them.

#[derive(Default)]
pub(super) struct Extensions {
    /// The nine bits of keyUsage, from the lowest up. Go takes none as no limit.
    pub(super) key_usage: u16,
    /// What basicConstraints says, if it is there.
    pub(super) is_ca: Option<bool>,
    pub(super) path_length: Option<u64>,
    pub(super) names: AltNames,
    /// What extendedKeyUsage allows, unless it is absent or empty.
    pub(super) usages: Option<Vec<Usage>>,
    pub(super) key_id: Option<Vec<u8>>,
    pub(super) authority_key_id: Option<Vec<u8>>,
    pub(super) constraints: Option<Box<NameConstraints>>,
    pub(super) policies: Policies,
    /// The first critical extension that Go does not act on, in dotted form.
    pub(super) unknown_critical: Option<String>,
    pub(super) is_incomplete: bool,
}

/// What a certificate says about policies (RFC 5280, 4.2.1.4, 5, 11 and 14).
#[derive(Default)]
pub(crate) struct Policies {
    pub(crate) asserted: Vec<Vec<u8>>,
    /// From the issuer's policy to the subject's.
    pub(crate) mappings: Vec<(Vec<u8>, Vec<u8>)>,
    pub(crate) require_explicit: Option<u64>,
    pub(crate) inhibit_mapping: Option<u64>,
    pub(crate) inhibit_any: Option<u64>,
}

impl Extensions {
    /// All that can be read of `list`, and its first defect.
    pub(super) fn read(list: &[X509Extension<'_>]) -> (Self, Option<Defect>) {
        let (mut all, mut defect) = (Self::default(), None);
        let mut seen = HashSet::with_capacity(list.len());
        for extension in list {
            let outcome = if seen.insert(extension.oid.as_bytes()) {
                all.add(extension)
            } else {
                Err(Defect::RepeatedExtension(extension.oid.to_id_string()))
            };
            all.is_incomplete |= matches!(outcome, Err(Defect::Extension(_)));
            defect = defect.or(outcome.err());
        }
        (all, defect)
    }

    fn add(&mut self, extension: &X509Extension<'_>) -> Result<(), Defect> {
        let is_understood = match extensions::check(extensions::CERTIFICATE, extension)? {
            Some((name, value)) => self
                .keep(extension, &value)
                .ok_or(Defect::Extension(name))?,
            None => false,
        };
        if extension.critical && !is_understood && self.unknown_critical.is_none() {
            self.unknown_critical = Some(extension.oid.to_id_string());
        }
        Ok(())
    }

    /// Reads a trimmed value, and says whether Go acts on all of it. `None` if Go refuses it.
    fn keep(&mut self, extension: &X509Extension<'_>, value: &[u8]) -> Option<bool> {
        let element = Element::of(value);
        let non_empty = |id: KeyIdentifier<'_>| (!id.0.is_empty()).then(|| id.0.to_vec());
        match extension.oid.as_bytes() {
            extensions::KEY_ID => self.key_id = non_empty(KeyIdentifier::from_der(value).ok()?.1),
            extensions::AUTHORITY_KEY_ID => {
                let (_, fields) = AuthorityKeyIdentifier::from_der(value).ok()?;
                self.authority_key_id = fields.key_identifier.and_then(non_empty);
            }
            extensions::KEY_USAGE => {
                self.key_usage = KeyUsage::from_der(value).ok()?.1.flags & 0x1ff
            }
            extensions::EXTENDED_KEY_USAGE if !element.content.is_empty() => {
                let (_, list) = ExtendedKeyUsage::from_der(value).ok()?;
                let server = (list.any || list.server_auth).then_some(Usage::ServerAuth);
                let client = (list.any || list.client_auth).then_some(Usage::ClientAuth);
                self.usages = Some(server.into_iter().chain(client).collect());
            }
            extensions::BASIC_CONSTRAINTS => {
                let is_ca = element.child(BOOLEAN).content == [0xff];
                self.is_ca = Some(is_ca);
                self.path_length = is_ca.then(|| count(element.child(INTEGER))).flatten();
            }
            extensions::ALT_NAMES => {
                self.names = AltNames::read(Element::of(extension.value))?;
                return Some(!self.names.is_empty());
            }
            extensions::NAME_CONSTRAINTS => {
                let constraints = NameConstraints::read(extension.value)?;
                let is_understood = !constraints.has_unknown_kind();
                self.constraints = Some(Box::new(constraints));
                return Some(is_understood);
            }
            extensions::POLICIES => {
                let ids = element.children().map(|policy| policy.first().content);
                let ids = Vec::from_iter(ids.map(Vec::from));
                if HashSet::<_>::from_iter(&ids).len() < ids.len() {
                    return None;
                }
                self.policies.asserted = ids;
            }
            extensions::POLICY_MAPPINGS => {
                for mapping in PolicyMappings::from_der(value).ok()?.1.mappings {
                    let from = mapping.issuer_domain_policy.as_bytes().to_vec();
                    let to = mapping.subject_domain_policy.as_bytes().to_vec();
                    self.policies.mappings.push((from, to));
                }
            }
            extensions::POLICY_CONSTRAINTS => {
                self.policies.require_explicit = count(element.child(primitive(0)));
                self.policies.inhibit_mapping = count(element.child(primitive(1)));
            }
            extensions::INHIBIT_ANY_POLICY => self.policies.inhibit_any = count(element),
            _ => {}
        }
        Some(true)
    }
}

/// A number of certificates. Go takes 64 bits, and a negative number as no limit. x509-parser's
/// types for these extensions refuse both.
fn count(integer: Element<'_>) -> Option<u64> {
    let number = BigInt::from_signed_bytes_be(integer.content);
    integer.is_present().then_some(number)?.try_into().ok()
}
