//! Issuing a leaf: what is asked for, and whether the CA can sign it.

use std::collections::HashSet;

use time::OffsetDateTime;

use super::error::KeysetError;
use super::generation::{CaKey, Generation};
use super::set::Keyset;
use crate::value::{Host, Lifetime};
use crate::x509::write::{BACKDATE, Purpose, Subject, SubjectPart, Template};
use crate::x509::{
    Certificate, Identity, KeyAlgorithm, KeyError, PrivateKey, PublicKey, Role, Serial, UriName,
    Usage, random,
};

/// What a leaf certificate should say.
///
/// ```
/// use etcd_pki::{Host, KeyAlgorithm, Keyset, Request};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let address: Host = "192.0.2.1".parse()?;
/// let request = Request::server("a").host(address.clone()).validity("90d".parse()?);
///
/// let server = ca.issue(&request, now)?;
/// assert_eq!(server.certificate().subject().common_name(), Some("a"));
/// assert_eq!(server.certificate().hosts(), [address]);
/// assert_eq!(server.certificate().not_after(), now + time::Duration::days(90));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub(crate) role: Role,
    pub(crate) subject: Subject,
    pub(crate) hosts: Vec<Host>,
    pub(crate) uris: Vec<UriName>,
    pub(crate) usages: Vec<Usage>,
    pub(crate) validity: Lifetime,
    pub(crate) algorithm: Option<KeyAlgorithm>,
    /// A leaf of another tool's that this one replaces. All else that it says is kept.
    pub(crate) model: Option<Certificate>,
}

impl Request {
    /// A leaf in `role`, valid for 365 days, with a key of its CA's type.
    ///
    /// `name` is the common name. For [`Role::ProxyClient`], which must have none, it is the
    /// organization.
    pub fn new(role: Role, name: &str) -> Self {
        let rules = role.rules();
        Self {
            role,
            subject: if rules.common_name {
                Subject::new(Some(name), &[])
            } else {
                Subject::new(None, &[name])
            },
            hosts: Vec::new(),
            uris: Vec::new(),
            usages: [rules.required, rules.advised].concat(),
            validity: Lifetime::days(365),
            algorithm: None,
            model: None,
        }
    }

    /// A leaf for etcd's client port. It needs a [`host`](Self::host).
    pub fn server(name: &str) -> Self {
        Self::new(Role::Server, name)
    }

    /// A leaf for etcd's peer port. It needs a [`host`](Self::host).
    pub fn peer(name: &str) -> Self {
        Self::new(Role::Peer, name)
    }

    /// A leaf for a client. With etcd's authentication on, `name` is the user, and the JSON gateway
    /// accepts only a [`Role::ProxyClient`], which has no common name.
    pub fn client(name: &str) -> Self {
        Self::new(Role::Client, name)
    }

    /// Adds a name or address that the holder is dialled at.
    #[must_use]
    pub fn host(mut self, host: Host) -> Self {
        if !self.hosts.contains(&host) {
            self.hosts.push(host);
        }
        self
    }

    /// Adds several hosts.
    #[must_use]
    pub fn hosts(mut self, hosts: impl IntoIterator<Item = Host>) -> Self {
        let mut seen = HashSet::<Host>::from_iter(self.hosts.iter().cloned());
        let added = hosts.into_iter().filter(|host| seen.insert(host.clone()));
        self.hosts.extend(added);
        self
    }

    /// Adds an organization to the subject.
    #[must_use]
    pub fn organization(mut self, organization: &str) -> Self {
        self.subject.organizations.push(organization.to_owned());
        self
    }

    /// Adds another part to the subject.
    #[must_use]
    pub fn subject_part(mut self, part: SubjectPart, value: &str) -> Self {
        self.subject.add(part, value);
        self
    }

    /// Adds a URI to the names, such as a SPIFFE id.
    #[must_use]
    pub fn uri(mut self, uri: UriName) -> Self {
        if !self.uris.contains(&uri) {
            self.uris.push(uri);
        }
        self
    }

    /// Sets how long the leaf lasts. It never outlasts its CA.
    #[must_use]
    pub fn validity(mut self, validity: Lifetime) -> Self {
        self.validity = validity;
        self
    }

    /// Sets the type of the key that [`Keyset::issue`](super::Keyset::issue) makes.
    #[must_use]
    pub fn key(mut self, algorithm: KeyAlgorithm) -> Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// Leaves out the usages that the role only advises.
    pub(crate) fn required_usages_only(mut self) -> Self {
        self.usages = self.role.rules().required.to_vec();
        self
    }

    /// Makes a client's leaf useless on a peer port that trusts its CA. etcd compares a peer's
    /// address with its names only if it has any, so it is given one that no caller has.
    pub(crate) fn keep_off_peer_port(&mut self, permits: impl Fn(&Host) -> bool) {
        if !self.role.rules().is_dialled() && self.hosts.is_empty() {
            let mut names = Host::nowhere().into_iter();
            self.hosts.extend(names.find(|name| permits(name)));
        }
    }

    /// What can be wrong whichever CA signs.
    pub(crate) fn check(&self) -> Result<(), KeysetError> {
        // What a model already has was signed once, however odd it is.
        let is_kept = |model: &Certificate| Subject::of(model.subject()) == self.subject;
        if !self.model.as_ref().is_some_and(is_kept) {
            check_subject(&self.subject)?;
        }
        if self.hosts.is_empty() && self.role.rules().is_dialled() {
            Err(KeysetError::NoHosts { role: self.role })
        } else if self.validity.duration().is_zero() {
            Err(KeysetError::ZeroValidity)
        } else {
            Ok(())
        }
    }

    /// Whether the usages and name constraints of `ca` allow this leaf.
    pub(crate) fn check_under(&self, ca: &Certificate) -> Result<(), KeysetError> {
        if !self.usages.iter().all(|usage| ca.allows(*usage)) {
            return Err(KeysetError::UsageNotAllowed {
                subject: ca.subject().clone(),
                role: self.role,
            });
        }
        if let Some(uri) = self.uris.iter().find(|uri| !ca.permits_uri(uri)) {
            return Err(KeysetError::UriNotAllowed {
                subject: ca.subject().clone(),
                uri: uri.clone(),
            });
        }
        match self.hosts.iter().find(|host| !ca.permits(host)) {
            Some(host) => Err(KeysetError::HostNotAllowed {
                subject: ca.subject().clone(),
                host: host.clone(),
            }),
            None => Ok(()),
        }
    }
}

pub(super) fn check_subject(subject: &Subject) -> Result<(), KeysetError> {
    let names = subject.common_name.iter().chain(&subject.organizations);
    let parts = &subject.parts;
    let mut texts = names.chain(parts.iter().map(|(_, text)| text));
    if let Some(text) = texts.find(|text| text.is_empty() || text.contains(char::is_control)) {
        return Err(KeysetError::Subject { text: text.into() });
    }
    let is_code =
        |text: &str| text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_uppercase());
    match parts
        .iter()
        .find(|(part, text)| *part == SubjectPart::Country && !is_code(text))
    {
        Some((_, text)) => Err(KeysetError::Country { text: text.into() }),
        None => Ok(()),
    }
}

impl Keyset {
    /// Makes a key and has the primary sign a leaf for it.
    ///
    /// A leaf that would outlive the CA is shortened to end with it.
    pub fn issue(&self, request: &Request, now: OffsetDateTime) -> Result<Identity, KeysetError> {
        self.check(request, now)?;
        let algorithm = request.algorithm.or(self.ca()?.public_key().algorithm());
        let key = PrivateKey::generate(algorithm.unwrap_or_default())?;
        let primary = self.primary();
        let chain = primary.certify(self.key()?, request, key.public_key(), None, now)?;
        Ok(Identity::new(chain, key)?)
    }

    /// Signs a leaf for a key that exists: a renewal, or a key from [`PublicKey::from_csr`].
    ///
    /// Returns the leaf, followed by the CA if that is an intermediate.
    pub fn sign(
        &self,
        request: &Request,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, KeysetError> {
        self.check(request, now)?;
        if !key.suits_tls() {
            let key = key.to_string();
            return Err(KeysetError::UnusableLeafKey { key });
        }
        self.primary().certify(self.key()?, request, key, None, now)
    }

    /// Checks that the primary CA may sign this leaf.
    pub(crate) fn check(&self, request: &Request, now: OffsetDateTime) -> Result<(), KeysetError> {
        request.check()?;
        check_clock(now)?;
        check_signer(self.ca()?, self.primary().key.as_ref(), now)?;
        request.check_under(self.ca()?)
    }

    /// A short-lived identity from each trusted CA whose key is in memory, for a probe to present.
    /// `serial` replaces the random one.
    pub(crate) fn issue_for_probe(
        &self,
        request: &Request,
        serial: Option<&Serial>,
        now: OffsetDateTime,
    ) -> Vec<Identity> {
        let issue = |generation: &Generation| -> Result<Identity, KeysetError> {
            check_clock(now)?;
            let ca = generation.certificate().ok_or(KeysetError::NoPrimary)?;
            check_signer(ca, generation.key(), now)?;
            let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
            let ca_key = generation.key().ok_or(KeysetError::NoKey)?;
            let chain = generation.certify(ca_key, request, key.public_key(), serial, now)?;
            Ok(Identity::new(chain, key)?)
        };
        let in_memory = self
            .trusted_generations()
            .filter(|g| g.private_key().is_some());
        in_memory.flat_map(issue).collect()
    }

    /// The chain that [`sign`](Self::sign) would give, for a preview to judge. `stand_in` signs in
    /// place of the primary's key, and is the leaf's key too if that is yet to be made.
    pub(crate) fn draft(
        &self,
        request: &Request,
        key: Option<&PublicKey>,
        stand_in: &PrivateKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, KeysetError> {
        let signer = CaKey::InMemory(stand_in.duplicate());
        let key = key.unwrap_or(stand_in.public_key());
        self.primary().certify(&signer, request, key, None, now)
    }
}

pub(super) fn random_serial() -> Result<Serial, KeysetError> {
    let mut serial: [u8; 16] = random()?;
    // Positive, never zero, and always the same length.
    serial[0] = serial[0] & 0x3f | 0x40;
    Ok(Serial::from_bytes(&serial))
}

impl Generation {
    /// The leaf and what is sent with it. Without a `serial` it gets a random one.
    fn certify(
        &self,
        ca_key: &CaKey,
        request: &Request,
        public_key: &PublicKey,
        serial: Option<&Serial>,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, KeysetError> {
        let ca = self.certificate().ok_or(KeysetError::NoPrimary)?;
        let template = Template {
            subject: &request.subject,
            issuer: Some(ca),
            public_key,
            serial: &serial.cloned().map_or_else(random_serial, Ok)?,
            not_before: now - BACKDATE,
            not_after: ca.not_after().min(now + request.validity.duration()),
            purpose: Purpose::Leaf {
                usages: &request.usages,
                hosts: &request.hosts,
                uris: &request.uris,
            },
            model: request.model.as_ref(),
        };

        let mut chain = vec![template.sign(ca_key.signing_key()?)?.signed_just_now_by(ca)];
        // Our bundles trust the signer itself, but an adopted cluster's clients may trust its root.
        if !ca.is_self_issued() {
            chain.push(ca.clone());
        }
        let is_valid = |cross: &&Certificate| now <= cross.not_after();
        chain.extend(self.cross_chain.iter().take_while(is_valid).cloned());
        Ok(chain)
    }
}

// Whether a CA can sign anything that etcd would accept.

/// Checks the CA's certificate, its dates and its key.
pub(crate) fn check_signer(
    ca: &Certificate,
    key: Option<&CaKey>,
    now: OffsetDateTime,
) -> Result<(), KeysetError> {
    check_valid_ca(ca, now)?;
    let key = key.ok_or(KeysetError::NoKey)?;
    if key.public_key().is_some_and(|key| key != ca.public_key()) {
        return Err(KeyError::Mismatch.into());
    }
    if let Ok(key) = key.signing_key() {
        key.check()?;
    }
    Ok(())
}

/// Checks the CA's certificate and its dates.
pub(crate) fn check_valid_ca(ca: &Certificate, now: OffsetDateTime) -> Result<(), KeysetError> {
    check_certificate(ca)?;
    if now > ca.not_after() {
        return Err(KeysetError::Expired {
            subject: ca.subject().clone(),
            not_after: ca.not_after(),
        });
    }
    if now < ca.not_before() {
        return Err(KeysetError::NotYetValid {
            subject: ca.subject().clone(),
            not_before: ca.not_before(),
        });
    }
    Ok(())
}

/// Like [`check_signer`], for a CA that is to sign another CA.
pub(crate) fn check_parent(
    ca: &Certificate,
    key: Option<&CaKey>,
    now: OffsetDateTime,
) -> Result<(), KeysetError> {
    check_signer(ca, key, now)?;
    check_path_length(ca, 1)
}

/// Checks that `ca` allows this many CAs below it.
pub(crate) fn check_path_length(ca: &Certificate, below: usize) -> Result<(), KeysetError> {
    match ca.path_length() {
        Some(length) if length < below as u64 => Err(KeysetError::PathLength {
            subject: ca.subject().clone(),
            length,
        }),
        _ => Ok(()),
    }
}

/// Checks what is right or wrong with a CA's certificate at any time.
pub(crate) fn check_certificate(ca: &Certificate) -> Result<(), KeysetError> {
    let subject = || ca.subject().clone();
    let critical = ca.unknown_critical_extension();
    let critical = critical.map(|_| "it has a critical extension that Go does not know".to_owned());
    if let Some(reason) = ca.defect().map(ToString::to_string).or(critical) {
        Err(KeysetError::UnusableCa {
            subject: subject(),
            reason,
        })
    } else if !ca.may_sign() {
        Err(KeysetError::NotACa { subject: subject() })
    } else {
        Ok(())
    }
}

/// Within these years, any lifetime can be added to `now` and written in a certificate.
pub(super) fn check_clock(now: OffsetDateTime) -> Result<(), KeysetError> {
    if !(1971..9800).contains(&now.year()) {
        return Err(KeysetError::Clock { now });
    }
    Ok(())
}
