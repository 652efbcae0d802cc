//! The ways in which a generation gets its certificate: self-signed, renewed or requested.

use std::sync::Arc;

use time::OffsetDateTime;

use super::error::KeysetError;
use super::generation::{CaKey, Generation};
use super::issue::{check_clock, check_signer, check_subject};
use super::rotation::Phase;
use super::set::{CA_BACKDATE, Keyset};
use crate::value::{Lifetime, Name};
use crate::x509::write::{self, Constraints, NameConstraint, Subject, SubjectPart};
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
    /// `None` keeps those of the CA before it.
    pub(crate) constraints: Option<Constraints>,
    pub(crate) may_leave_root: bool,
    signer: Option<Arc<dyn Signer>>,
}

impl CaProfile {
    /// kOps's profile: the keyset's name as the common name, valid for ten years, on a new key.
    pub fn new(algorithm: KeyAlgorithm) -> Self {
        Self {
            algorithm,
            validity: CA_VALIDITY,
            subject: Subject::default(),
            constraints: None,
            may_leave_root: false,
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
        self.subject.add(part, value);
        self
    }

    /// Limits the CA to the names that are permitted. A kind of name that none mentions stays free.
    #[must_use]
    pub fn permit(mut self, names: NameConstraint) -> Self {
        self.constraints
            .get_or_insert_default()
            .permitted
            .push(names);
        self
    }

    /// Keeps the CA from vouching for these names.
    #[must_use]
    pub fn exclude(mut self, names: NameConstraint) -> Self {
        self.constraints
            .get_or_insert_default()
            .excluded
            .push(names);
        self
    }

    /// Frees the CA from the constraints of the one that it replaces, which it otherwise keeps
    /// unless it is given its own.
    #[must_use]
    pub fn unconstrained(mut self) -> Self {
        self.constraints = Some(Constraints::default());
        self
    }

    /// Lets the CA sign itself although it replaces an intermediate. Whoever trusts only the root
    /// above that one will refuse its leaves.
    #[must_use]
    pub fn leave_root(mut self) -> Self {
        self.may_leave_root = true;
        self
    }

    pub(crate) fn constraints_after(&self, predecessor: Option<&Certificate>) -> Constraints {
        let kept = predecessor.map(Constraints::of).unwrap_or_default();
        match self.constraints.clone() {
            None => kept,
            Some(none) if none == Constraints::default() => none,
            Some(mut stated) => {
                stated.path_length = kept.path_length;
                stated
            }
        }
    }

    pub(crate) fn check_may_sign_itself_after(&self, ca: &Certificate) -> Result<(), KeysetError> {
        if ca.is_self_issued() || self.may_leave_root {
            return Ok(());
        }
        let issuer = ca.issuer().clone();
        Err(KeysetError::WouldLeaveRoot { issuer })
    }

    pub(crate) fn check(&self) -> Result<(), KeysetError> {
        if self.validity.duration().is_zero() {
            return Err(KeysetError::ZeroValidity);
        }
        check_subject(&self.subject)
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
            signing: Signing::Itself,
        })
    }
}

/// A CA that has its key and is yet to join a keyset.
pub(crate) struct NewCa<'a> {
    pub(crate) profile: &'a CaProfile,
    pub(crate) key: CaKey,
    pub(crate) signing: Signing,
}

/// How a new CA gets its certificate.
pub(crate) enum Signing {
    Itself,
    By(Issuer),
    /// Someone else has signed this for its key.
    Done(Certificate),
}

/// A CA that signs another, or itself again.
pub(crate) struct Issuer {
    pub(crate) certificate: Certificate,
    pub(crate) key: CaKey,
}

// A CA signed again on its own key and subject, so that every leaf of it stays valid.

impl Keyset {
    /// Signs the primary again, and makes that certificate the primary. The old one stays trusted:
    /// a member that has loaded both lists the subject twice, which is all that a probe can see.
    pub(crate) fn renew(
        &mut self,
        validity: Lifetime,
        issuer: &Issuer,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        check_clock(now)?;
        let ca = self.ca()?;
        let parent = (issuer.certificate != *ca).then_some(&issuer.certificate);
        if parent.is_none() && !ca.is_self_issued() {
            let subject = ca.subject().clone();
            return Err(KeysetError::NotSelfSigned { subject });
        }

        let serial = self.next_id(now)?.to_serial();
        let (start, end) = (now - CA_BACKDATE, now + validity.duration());
        let end = parent.map_or(end, |parent| parent.not_after().min(end));
        let renewed = write::renewal(ca, parent, issuer.key.signing_key()?, &serial, start, end)?;
        let renewed = renewed.signed_just_now_by(&issuer.certificate);
        self.renew_with(renewed, now)
    }

    /// Like [`renew`](Self::renew), with a certificate that was signed elsewhere.
    pub(crate) fn renew_with(
        &mut self,
        renewed: Certificate,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        let ca = self.ca()?;
        if !is_same_ca(ca, &renewed) {
            let subject = ca.subject().clone();
            return Err(KeysetError::NotARenewal { subject });
        }
        check_signer(&renewed, self.primary().key(), now)?;
        let previous = self.primary().duplicate();

        // The order of the ids decides the phase, so a staged CA moves to the end to stay staged.
        let (staged, others): (Vec<_>, Vec<_>) = self
            .generations
            .split_off(self.primary + 1)
            .into_iter()
            .partition(Generation::is_trusted);
        self.generations.extend(others);
        // A probe can only count the certificates of one subject. With every earlier one trusted
        // again, a member that has loaded this bundle lists more than with any bundle before it.
        for generation in &mut self.generations {
            if generation
                .certificate()
                .is_some_and(|ca| is_same_ca(ca, &renewed))
            {
                generation.distrusted = None;
            }
        }
        self.add_existing(renewed, previous.key, now)?;
        self.primary = self.generations.len() - 1;
        self.generations[self.primary].key_pem = previous.key_pem;
        self.generations[self.primary].cross_chain = previous.cross_chain;
        for mut generation in staged {
            generation.id = self.next_id(now)?;
            self.generations.push(generation);
        }
        Ok(())
    }

    /// Whether the primary is a renewal that has not yet replaced the certificate before it.
    pub(crate) fn is_renewing(&self) -> bool {
        self.ca()
            .is_ok_and(|ca| self.older().any(|old| is_same_ca(old, ca)))
    }
}

pub(crate) fn is_same_ca(a: &Certificate, b: &Certificate) -> bool {
    a.subject() == b.subject() && a.public_key() == b.public_key()
}

// A generation that has its key, and awaits a certificate from someone else.
//
// It is an entry without `publicMaterial`, which kOps's format allows. So its key is kept and
// protected like any other CA's.

impl Keyset {
    /// Adds a generation that awaits its certificate to `previous`, or makes a keyset that has no other.
    pub(crate) fn with_requested(
        name: Name,
        previous: Option<Self>,
        key: CaKey,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        check_clock(now)?;
        let mut keyset = previous.unwrap_or_else(|| Self::empty(name));
        let mut generation = Generation::blank(keyset.next_id(now)?);
        generation.set_key(key);
        keyset.withdraw_requested(now);
        if !keyset.has_ca() {
            keyset.primary = keyset.generations.len();
        }
        keyset.generations.push(generation);
        Ok(keyset)
    }

    pub(crate) fn requested(&self) -> Option<&Generation> {
        self.generations.last().filter(|last| is_requested(last))
    }

    fn requested_mut(&mut self) -> Option<&mut Generation> {
        self.generations
            .last_mut()
            .filter(|last| is_requested(last))
    }

    /// Gives up waiting. The key stays in the keyset, as every CA's does.
    pub(crate) fn withdraw_requested(&mut self, now: OffsetDateTime) {
        if let Some(generation) = self.requested_mut() {
            generation.distrust(now);
        }
    }

    /// Gives the requested generation the key that is kept for it elsewhere.
    pub(crate) fn attach_requested_key(&mut self, key: CaKey) {
        if let Some(generation) = self.requested_mut() {
            generation.key.get_or_insert(key);
        }
    }

    /// Gives the requested generation its certificate. It is then the first primary, or staged.
    pub(crate) fn answer(
        &mut self,
        ca: Certificate,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        self.expect(Phase::Steady)?;
        let generation = self.requested_mut().ok_or(KeysetError::NoKey)?;
        check_signer(&ca, generation.key(), now)?;
        generation.set_certificate(ca);
        Ok(())
    }
}

fn is_requested(generation: &Generation) -> bool {
    generation.is_trusted() && generation.certificate.is_none()
}
