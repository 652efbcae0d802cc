use std::collections::HashSet;

use time::OffsetDateTime;

use super::error::KeysetError;
use crate::value::{Host, Lifetime};
use crate::x509::write::{Subject, SubjectPart, SubjectParts};
use crate::x509::{Certificate, KeyAlgorithm, Role, UriName, Usage};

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
    pub(crate) parts: SubjectParts,
    pub(crate) hosts: Vec<Host>,
    pub(crate) uris: Vec<UriName>,
    pub(crate) usages: Vec<Usage>,
    pub(crate) validity: Lifetime,
    pub(crate) algorithm: Option<KeyAlgorithm>,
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
                Subject::named(name)
            } else {
                Subject {
                    common_name: None,
                    organizations: vec![name.to_owned()],
                }
            },
            parts: SubjectParts::default(),
            hosts: Vec::new(),
            uris: Vec::new(),
            usages: [rules.required, rules.advised].concat(),
            validity: Lifetime::days(365),
            algorithm: None,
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

    /// A leaf for a client. With etcd's authentication on, `name` is the user.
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
        self.parts.add(part, value);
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

    /// When a certificate that ends at `not_after` falls due: with a third of the validity left.
    pub(crate) fn renew_after(&self, not_after: OffsetDateTime) -> OffsetDateTime {
        not_after.saturating_sub(self.validity.duration() / 3)
    }

    /// What can be wrong whichever CA signs.
    pub(crate) fn check(&self) -> Result<(), KeysetError> {
        check_subject(&self.subject, &self.parts)?;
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

pub(super) fn check_subject(subject: &Subject, parts: &SubjectParts) -> Result<(), KeysetError> {
    let names = subject.common_name.iter().chain(&subject.organizations);
    let mut texts = names
        .map(String::as_str)
        .chain(parts.iter().map(|(_, text)| text));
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
