use std::sync::Arc;

use super::error::KeysetError;
use super::key::CaKey;
use super::request::check_subject;
use crate::value::{Lifetime, Name};
use crate::x509::write::{Constraints, NameConstraint, Subject, SubjectPart, SubjectParts};
use crate::x509::{Certificate, KeyAlgorithm, PrivateKey, Signer};

/// How long a CA lasts unless the spec says otherwise. It is kOps's figure.
const CA_VALIDITY: Lifetime = Lifetime::days(3650);

/// What a new CA should say, for [`Keyset::generate_with`](crate::Keyset::generate_with) and
/// [`Keyset::stage_with`](crate::Keyset::stage_with).
///
/// ```
/// use etcd_pki::{CaProfile, KeyAlgorithm, Keyset, Request, SubjectPart};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let profile = CaProfile::new(KeyAlgorithm::EcdsaP256)
///     .organization("Example")
///     .subject_part(SubjectPart::Country, "NL")
///     .permit("etcd.example.com".parse()?);
/// let keyset = Keyset::generate_with("etcd-ca", &profile, now)?;
///
/// assert!(keyset.issue(&Request::server("a").host("a.etcd.example.com".parse()?), now).is_ok());
/// assert!(keyset.issue(&Request::server("a").host("www.example.com".parse()?), now).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct CaProfile {
    pub(crate) algorithm: KeyAlgorithm,
    pub(crate) validity: Lifetime,
    pub(crate) subject: Subject,
    pub(crate) parts: SubjectParts,
    pub(crate) constraints: Constraints,
    signer: Option<Arc<dyn Signer>>,
}

impl CaProfile {
    /// kOps's profile: the keyset's name as the common name, valid for ten years, on a new key.
    pub fn new(algorithm: KeyAlgorithm) -> Self {
        Self {
            algorithm,
            validity: CA_VALIDITY,
            subject: Subject::default(),
            parts: SubjectParts::default(),
            constraints: Constraints::default(),
            signer: None,
        }
    }

    /// The same, on the key of `signer`.
    pub fn with_signer(signer: Arc<dyn Signer>) -> Self {
        Self {
            signer: Some(signer),
            ..Self::new(KeyAlgorithm::default())
        }
    }

    /// Sets how long the CA lasts.
    #[must_use]
    pub fn validity(mut self, validity: Lifetime) -> Self {
        self.validity = validity;
        self
    }

    /// Sets the common name. Each later generation also gets a `serialNumber` in its subject.
    #[must_use]
    pub fn common_name(mut self, name: &str) -> Self {
        self.subject.common_name = Some(name.to_owned());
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

    /// Limits the CA to the names that are permitted. A kind of name that none mentions stays free.
    #[must_use]
    pub fn permit(mut self, names: NameConstraint) -> Self {
        self.constraints.permitted.push(names);
        self
    }

    /// Keeps the CA from vouching for these names.
    #[must_use]
    pub fn exclude(mut self, names: NameConstraint) -> Self {
        self.constraints.excluded.push(names);
        self
    }

    pub(crate) fn check(&self) -> Result<(), KeysetError> {
        if self.validity.duration().is_zero() {
            return Err(KeysetError::ZeroValidity);
        }
        check_subject(&self.subject, &self.parts)
    }

    pub(crate) fn subject_for(&self, keyset: &Name) -> Subject {
        let mut subject = self.subject.clone();
        subject
            .common_name
            .get_or_insert_with(|| keyset.to_string());
        subject
    }

    pub(super) fn self_signed(&self) -> Result<NewCa<'_>, KeysetError> {
        let key = match &self.signer {
            Some(signer) => CaKey::External(Arc::clone(signer)),
            None => CaKey::InMemory(PrivateKey::generate(self.algorithm)?),
        };
        Ok(NewCa {
            profile: self,
            key,
            parent: None,
        })
    }
}

/// A CA that has its key and is yet to be signed.
pub(crate) struct NewCa<'a> {
    pub(crate) profile: &'a CaProfile,
    pub(crate) key: CaKey,
    /// `None` if it signs itself.
    pub(crate) parent: Option<Issuer>,
}

/// A CA that signs another, or itself again.
pub(crate) struct Issuer {
    pub(crate) certificate: Certificate,
    pub(crate) key: CaKey,
}
