//! The steps of a rotation on a keyset alone. What makes them safe on a running cluster is the
//! guards of [`Engine::rotate`](crate::Engine::rotate).

use std::iter;

use time::OffsetDateTime;

use super::error::KeysetError;
use super::generation::{CaKey, Generation};
use super::issue::{check_parent, check_signer, random_serial};
use super::new_ca::{CaProfile, NewCa, is_same_ca};
use super::set::{CA_BACKDATE, Keyset, trusted};
use crate::value::one_word_of;
use crate::x509::{Certificate, KeyAlgorithm, PrivateKey, write};

impl Keyset {
    /// Where the keyset stands in a rotation.
    pub fn phase(&self) -> Phase {
        if self.newer().next().is_some() {
            Phase::Staged
        } else if self.older().next().is_some() {
            Phase::Promoted
        } else {
            Phase::Steady
        }
    }

    /// Adds a new CA to the trust bundle. The keyset must be steady.
    pub fn stage(
        &mut self,
        algorithm: KeyAlgorithm,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        self.stage_with(&CaProfile::new(algorithm), now)
    }

    /// Like [`stage`](Self::stage), with a subject, name constraints or a signer of your own.
    pub fn stage_with(
        &mut self,
        profile: &CaProfile,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        self.expect(Phase::Steady)?;
        let new = profile.self_signed()?;
        if let Some(ca) = self
            .certificates()
            .find(|ca| Some(ca.public_key()) == new.key.public_key())
        {
            let subject = ca.subject().clone();
            return Err(KeysetError::KeyInUse { subject });
        }
        self.stage_new(new, now)
    }

    pub(crate) fn stage_new(
        &mut self,
        new: NewCa<'_>,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        self.expect(Phase::Steady)?;
        self.add_new(new, true, now)
    }

    /// Adds an existing CA to the trust bundle. The keyset must be steady.
    pub fn stage_existing(
        &mut self,
        certificate: Certificate,
        key: PrivateKey,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        self.stage_foreign(certificate, CaKey::InMemory(key), now)
    }

    pub(crate) fn stage_foreign(
        &mut self,
        certificate: Certificate,
        key: CaKey,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        self.expect(Phase::Steady)?;
        check_signer(&certificate, Some(&key), now)?;
        let subject = certificate.subject().clone();
        if trusted(&self.generations).any(|held| *held == certificate) {
            return Err(KeysetError::AlreadyHeld { subject });
        } else if has_twin(self.certificates(), &certificate) {
            return Err(KeysetError::Twin { subject });
        }

        // One that was distrusted moves to the end, since the order makes it the staged one.
        let held = self
            .generations
            .iter()
            .position(|g| g.certificate() == Some(&certificate));
        self.add_existing(certificate, Some(key), now)?;
        if let Some(index) = held {
            self.generations.remove(index);
            self.primary -= usize::from(index < self.primary);
        }
        Ok(())
    }

    /// Makes the staged CA the primary, without asking whether anyone trusts it yet.
    pub fn promote(&mut self, now: OffsetDateTime) -> Result<(), KeysetError> {
        self.expect(Phase::Staged)?;
        self.make_primary(self.generations.len(), now)
    }

    /// Distrusts the generations before the primary, without asking whether any leaf still relies
    /// on them. Their keys stay in the keyset.
    pub fn retire(&mut self, now: OffsetDateTime) -> Result<(), KeysetError> {
        self.expect(Phase::Promoted)?;
        let older = &mut self.generations[..self.primary];
        older.iter_mut().for_each(|old| old.distrust(now));
        Ok(())
    }

    /// Undoes `stage`.
    pub(crate) fn unstage(&mut self, now: OffsetDateTime) {
        let newer = &mut self.generations[self.primary + 1..];
        newer.iter_mut().for_each(|new| new.distrust(now));
    }

    /// Undoes `promote`.
    pub(crate) fn demote(&mut self, now: OffsetDateTime) -> Result<(), KeysetError> {
        self.expect(Phase::Promoted)?;
        self.make_primary(self.primary, now)
    }

    /// Undoes `retire` for the primary's predecessor: the older CA that was distrusted last.
    /// Returns whether there is one.
    pub(crate) fn reinstate(&mut self) -> bool {
        let older = self.generations[..self.primary].iter_mut();
        let last = older
            .filter(|g| g.certificate.is_some())
            .max_by_key(|g| g.distrusted);
        last.and_then(|generation| generation.distrusted.take())
            .is_some()
    }

    /// Hands signing to the newest trusted generation before `end` that can take it.
    fn make_primary(&mut self, end: usize, now: OffsetDateTime) -> Result<(), KeysetError> {
        let can_sign = |g: &Generation| g.is_trusted() && g.key.is_some() && g.id.number.is_some();
        let (index, generation, certificate) = (self.generations[..end].iter().enumerate())
            .filter_map(|(index, g)| Some((index, g, g.certificate()?)))
            .rfind(|(_, generation, _)| can_sign(generation))
            .filter(|(index, ..)| *index != self.primary)
            .ok_or(KeysetError::NoKey)?;
        check_signer(certificate, generation.key.as_ref(), now)?;
        self.primary = index;
        Ok(())
    }

    pub(crate) fn expect(&self, expected: Phase) -> Result<(), KeysetError> {
        match self.phase() {
            phase if phase == expected => Ok(()),
            phase => Err(KeysetError::WrongPhase { phase }),
        }
    }

    pub(super) fn older(&self) -> impl Iterator<Item = &Certificate> {
        trusted(&self.generations[..self.primary])
    }

    pub(crate) fn newer(&self) -> impl Iterator<Item = &Certificate> {
        trusted(&self.generations[self.primary + 1..])
    }
}

/// Whether one of `others` has the subject of `ca` and another key.
pub(crate) fn has_twin<'a>(
    mut others: impl Iterator<Item = &'a Certificate>,
    ca: &Certificate,
) -> bool {
    others.any(|other| other.subject() == ca.subject() && other.public_key() != ca.public_key())
}

/// Where a keyset stands in a rotation. It follows from the generations alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// Only the primary is trusted.
    Steady,
    /// A generation newer than the primary is trusted and does not sign yet.
    Staged,
    /// A generation older than the primary is still trusted.
    Promoted,
}

impl Phase {
    pub(crate) const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// What comes next in a rotation, and when.
    pub(crate) fn next_step(self) -> &'static str {
        match self {
            Self::Steady => "a rotation starts by staging a new CA",
            Self::Staged => "promote the new CA once every member and client has loaded it",
            Self::Promoted => "retire the old CA once every member and client has its new files",
        }
    }
}

one_word_of!(Phase, "phase");

// The short rotation: the old CA signs the new one, and each new leaf carries that certificate.

/// How many earlier CAs a leaf's chain reaches back to. The second is for a client that has not
/// been restarted since the rotation before.
const EARLIER_CAS: usize = 2;

impl Keyset {
    /// Has the primary sign the staged CA with `key`, and promotes that CA. Returns the
    /// cross-certificate, for [`attach_cross_certificates`](Self::attach_cross_certificates).
    pub(crate) fn cross_sign(
        &mut self,
        key: &CaKey,
        now: OffsetDateTime,
    ) -> Result<Certificate, KeysetError> {
        self.expect(Phase::Staged)?;
        let old = self.ca()?.clone();
        check_parent(&old, self.primary().key(), now)?;
        self.promote(now)?;
        let new = self.ca()?;
        if !new.is_ca() {
            let subject = new.subject().clone();
            return Err(KeysetError::NotACa { subject });
        }
        let (start, end) = (now - CA_BACKDATE, old.not_after().min(new.not_after()));
        let (key, serial) = (key.signing_key()?, random_serial()?);
        let cross = write::renewal(new, Some(&old), key, &serial, start, end)?;
        Ok(cross.signed_just_now_by(&old))
    }

    /// Gives each generation the cross-certificates among `all` that lead from it to earlier CAs.
    /// Its leaves then send them along.
    pub(crate) fn attach_cross_certificates(&mut self, all: &[Certificate]) {
        let cas = Vec::from_iter(self.certificates().cloned());
        let cross_of = |ca: &Certificate| all.iter().rfind(|cross| is_same_ca(cross, ca));
        let signer_of = |cross: &Certificate| cas.iter().rfind(|ca| ca.subject() == cross.issuer());
        for generation in &mut self.generations {
            let first = generation.certificate().and_then(cross_of);
            let links = iter::successors(first, |cross| cross_of(signer_of(cross)?));
            // The clients of an adopted cluster may trust the root above the earlier CA.
            let intermediate = first.and_then(signer_of).filter(|ca| !ca.is_self_issued());
            generation.cross_chain = links
                .take(EARLIER_CAS)
                .chain(intermediate)
                .cloned()
                .collect();
        }
    }

    /// Whether the primary began to sign through a cross-certificate, so that nobody has had to
    /// show that they trust it.
    pub(crate) fn has_cross_signed_primary(&self) -> bool {
        !self.primary().cross_chain.is_empty()
    }

    /// Whether a short rotation is under way: the CA that cross-signed the primary is still trusted.
    pub(crate) fn is_cross_signed(&self) -> bool {
        self.cross_signer().is_some()
    }

    fn cross_signer(&self) -> Option<&Generation> {
        let cross = self.primary().cross_chain.first()?;
        self.generations[..self.primary].iter().rfind(|old| {
            old.is_trusted()
                && old
                    .certificate()
                    .is_some_and(|ca| ca.subject() == cross.issuer())
        })
    }

    /// The CA that an installer on the nodes, such as kubeadm, should sign with. Its leaves carry no
    /// cross-certificate, so during a short rotation that is the old CA, which every member trusts.
    pub(crate) fn signer_for_installers(&self) -> &Generation {
        self.cross_signer().unwrap_or(self.primary())
    }
}
