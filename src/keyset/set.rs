//! A named CA with its generations.

use std::sync::Arc;

use time::{Duration, OffsetDateTime};

use super::error::KeysetError;
use super::generation::{CaKey, CaState, Generation, Id};
use super::issue::{check_clock, check_signer};
use super::new_ca::{CaProfile, NewCa, Signing};
use crate::text::Wiped;
use crate::value::Name;
use crate::x509::write::{Purpose, Template};
use crate::x509::{
    Certificate, KeyAlgorithm, KeyError, PrivateKey, PublicKey, Signer, TrustBundle,
};

/// How long before it is made a CA becomes valid. It is kOps's figure.
pub(crate) const CA_BACKDATE: Duration = Duration::hours(48);

/// A named CA with generations. One is primary and signs; all that are not distrusted are trusted.
///
/// ```
/// use etcd_pki::{KeyAlgorithm, Keyset, Phase, Request};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let mut ca = Keyset::generate("etcd-peers-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let request = Request::peer("a").host("192.0.2.1".parse()?);
/// let old = ca.issue(&request, now)?;
///
/// // A rotation trusts a new CA first, then signs with it, and then distrusts the old one.
/// ca.stage(KeyAlgorithm::EcdsaP256, now)?;
/// assert_eq!((ca.phase(), ca.trust_bundle().certificates().len()), (Phase::Staged, 2));
///
/// ca.promote(now)?;
/// let new = ca.issue(&request, now)?;
/// assert_ne!(new.certificate().issuer(), old.certificate().issuer());
///
/// ca.retire(now)?;
/// assert_eq!((ca.phase(), ca.trust_bundle().certificates().len()), (Phase::Steady, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Keyset {
    pub(super) name: Name,
    /// In kOps's order, which is oldest first.
    pub(super) generations: Vec<Generation>,
    /// The index of a trusted generation.
    pub(super) primary: usize,
}

impl Keyset {
    /// Makes a keyset with one new CA in kOps's profile: `CN=<name>`, valid for ten years.
    pub fn generate(
        name: &str,
        algorithm: KeyAlgorithm,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        Self::generate_with(name, &CaProfile::new(algorithm), now)
    }

    /// Makes a keyset with one new CA that has a subject, name constraints or a signer of your own.
    pub fn generate_with(
        name: &str,
        profile: &CaProfile,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        let mut keyset = Self::empty(name.parse()?);
        keyset.add_new(profile.self_signed()?, false, now)?;
        Ok(keyset)
    }

    /// Makes a keyset around an existing CA, which may be an intermediate.
    ///
    /// Fails unless the key is the certificate's own and the certificate may sign at `now`.
    pub fn adopt(
        name: &str,
        certificate: Certificate,
        key: PrivateKey,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        Self::adopt_with_key(name, certificate, CaKey::InMemory(key), now)
    }

    /// Like [`adopt`](Self::adopt), for a CA whose key is behind `signer`.
    pub fn adopt_with_signer(
        name: &str,
        certificate: Certificate,
        signer: Arc<dyn Signer>,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        Self::adopt_with_key(name, certificate, CaKey::External(signer), now)
    }

    fn adopt_with_key(
        name: &str,
        certificate: Certificate,
        key: CaKey,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        let mut keyset = Self::empty(name.parse()?);
        check_signer(&certificate, Some(&key), now)?;
        keyset.add_existing(certificate, Some(key), now)?;
        Ok(keyset)
    }

    /// Builds a keyset from `cas`, oldest first, of which the one at `primary` signs.
    pub(crate) fn assemble(
        name: Name,
        cas: Vec<(Certificate, Option<PrivateKey>)>,
        primary: usize,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        let mut keyset = Self::empty(name);
        for (certificate, key) in cas {
            keyset.add_existing(certificate, key.map(CaKey::InMemory), now)?;
        }
        if primary >= keyset.generations.len() {
            return Err(KeysetError::NoPrimary);
        }
        keyset.primary = primary;
        Ok(keyset)
    }

    /// Makes a new CA the only trusted one. The generations of `previous` stay, distrusted.
    ///
    /// `numbered` gives the CA a subject of its own where earlier ones existed and were lost.
    pub(crate) fn start_over(
        name: Name,
        previous: Option<Self>,
        new: NewCa<'_>,
        numbered: bool,
        now: OffsetDateTime,
    ) -> Result<Self, KeysetError> {
        let mut keyset = previous.unwrap_or_else(|| Self::empty(name));
        let numbered = numbered || keyset.has_ca();
        for old in &mut keyset.generations {
            old.distrust(now);
        }
        keyset.add_new(new, numbered, now)?;
        keyset.primary = keyset.generations.len() - 1;
        Ok(keyset)
    }

    /// Not a valid keyset until a generation is added.
    pub(super) fn empty(name: Name) -> Self {
        Self {
            name,
            generations: Vec::new(),
            primary: 0,
        }
    }

    pub(super) fn add_new(
        &mut self,
        new: NewCa<'_>,
        numbered: bool,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        check_clock(now)?;
        let (profile, key) = (new.profile, new.key);
        profile.check()?;
        let id = self.next_id(now)?;
        let parent = match new.signing {
            Signing::Itself => None,
            Signing::By(issuer) => Some(issuer),
            Signing::Done(certificate) => {
                check_signer(&certificate, Some(&key), now)?;
                self.generations
                    .push(Generation::new(id, certificate, Some(key)));
                return Ok(());
            }
        };
        let primary = self.generations.get(self.primary);
        let predecessor = primary.and_then(Generation::certificate);
        let constraints = profile.constraints_after(predecessor);
        if let Some(ca) = predecessor.filter(|_| parent.is_none()) {
            profile.check_may_sign_itself_after(ca)?;
        }
        let issuer = parent.as_ref().map(|parent| &parent.certificate);
        let end = now + profile.validity.duration();
        let template = Template {
            subject: &profile.subject_for(&self.name),
            issuer,
            public_key: key.signing_key()?.public_key(),
            serial: &id.to_serial(),
            not_before: now - CA_BACKDATE,
            not_after: issuer.map_or(end, |issuer| issuer.not_after().min(end)),
            purpose: Purpose::Ca {
                numbered,
                constraints: &constraints,
            },
            model: None,
        };
        let signer = parent.as_ref().map_or(&key, |parent| &parent.key);
        let mut certificate = template.sign(signer.signing_key()?)?;
        if let Some(issuer) = issuer {
            certificate = certificate.signed_just_now_by(issuer);
        }
        self.generations
            .push(Generation::new(id, certificate, Some(key)));
        Ok(())
    }

    pub(super) fn next_id(&self, now: OffsetDateTime) -> Result<Id, KeyError> {
        Id::next(self.generations.last().map(|last| &last.id), now)
    }

    /// Adds a trusted CA as the newest generation.
    pub(crate) fn add_existing(
        &mut self,
        certificate: Certificate,
        key: Option<CaKey>,
        now: OffsetDateTime,
    ) -> Result<(), KeysetError> {
        let last = self.generations.last().map(|last| &last.id);
        let id = Id::for_import(certificate.serial(), last, now)?;
        self.generations.push(Generation::new(id, certificate, key));
        Ok(())
    }

    /// The keyset's name, such as `etcd-peers-ca-main`.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Every generation, oldest first, distrusted ones included.
    pub fn generations(&self) -> &[Generation] {
        &self.generations
    }

    /// The generation that signs.
    pub fn primary(&self) -> &Generation {
        &self.generations[self.primary]
    }

    /// The certificate of every trusted generation, oldest first. Like kOps, this ignores expiry.
    pub fn trust_bundle(&self) -> TrustBundle {
        trusted(&self.generations).cloned().collect()
    }

    /// A second copy, private keys included. There is no `Clone`, so that every copy of a key is
    /// plain to see.
    pub fn duplicate(&self) -> Self {
        Self {
            name: self.name.clone(),
            generations: self.generations.iter().map(Generation::duplicate).collect(),
            primary: self.primary,
        }
    }

    /// The part that one of this keyset's generations plays.
    pub(crate) fn state_of(&self, generation: &Generation) -> CaState {
        if !generation.is_trusted() {
            CaState::Distrusted
        } else if generation.id == self.primary().id {
            CaState::Primary
        } else {
            CaState::Trusted
        }
    }

    /// Every generation's certificate, trusted or not.
    pub(crate) fn certificates(&self) -> impl Iterator<Item = &Certificate> {
        self.generations.iter().filter_map(Generation::certificate)
    }

    /// The public keys of those among the `chosen` generations that have no private key.
    pub(crate) fn keys_lacking(&self, chosen: fn(&Generation) -> bool) -> Vec<PublicKey> {
        let generations = self.generations.iter();
        let keyless = generations.filter(|each| each.key.is_none() && chosen(each));
        keyless
            .filter_map(|each| Some(each.certificate()?.public_key().clone()))
            .collect()
    }

    /// Whether any generation has a certificate. One that awaits its first has none.
    pub(crate) fn has_ca(&self) -> bool {
        self.certificates().next().is_some()
    }

    /// Gives `signer` to each generation that has its public key and no private key. Returns
    /// whether there are any.
    ///
    /// A signer is not written with the keyset, so call this after reading one back.
    pub fn attach_signer(&mut self, signer: Arc<dyn Signer>) -> bool {
        self.supply(signer.public_key(), &CaKey::External(Arc::clone(&signer)))
    }

    /// Gives `key` to the generation that it belongs to, if that has none. Returns whether it did.
    pub(crate) fn supply_key(&mut self, key: &PrivateKey) -> bool {
        self.supply(key.public_key(), &CaKey::InMemory(key.duplicate()))
    }

    fn supply(&mut self, public: &PublicKey, key: &CaKey) -> bool {
        let mut is_supplied = false;
        for generation in &mut self.generations {
            let fits = generation.certificate().map(Certificate::public_key) == Some(public);
            if fits && generation.key.is_none() {
                generation.set_key(key.duplicate());
                is_supplied = true;
            }
        }
        is_supplied
    }

    /// The first trusted generation whose key is damaged or belongs to another certificate.
    pub(crate) fn generation_with_bad_key(&self) -> Option<&Generation> {
        self.generations.iter().find(|generation| {
            let pair = generation.certificate().zip(generation.private_key());
            generation.is_trusted()
                && pair.is_some_and(|(ca, key)| {
                    ca.public_key() != key.public_key() || key.check_numbers().is_err()
                })
        })
    }

    /// The primary first, and then the newest.
    pub(super) fn trusted_generations(&self) -> impl Iterator<Item = &Generation> {
        let others = self.generations.iter().rev();
        let others = others.filter(|generation| self.state_of(generation) == CaState::Trusted);
        std::iter::once(self.primary()).chain(others)
    }

    /// The trusted CAs that have keys: the primary first, and then the newest.
    pub(crate) fn signers(&self) -> impl Iterator<Item = (&Certificate, &CaKey)> {
        self.trusted_generations()
            .filter_map(|generation| generation.certificate().zip(generation.key.as_ref()))
    }

    pub(crate) fn renamed(self, name: Name) -> Self {
        Self { name, ..self }
    }

    /// The primary's certificate.
    pub(crate) fn ca(&self) -> Result<&Certificate, KeysetError> {
        self.primary().certificate().ok_or(KeysetError::NoPrimary)
    }

    /// The primary's key.
    pub(crate) fn key(&self) -> Result<&CaKey, KeysetError> {
        self.primary().key().ok_or(KeysetError::NoKey)
    }
}

pub(super) fn trusted(generations: &[Generation]) -> impl DoubleEndedIterator<Item = &Certificate> {
    let trusted = generations.iter().filter(|g| g.is_trusted());
    trusted.filter_map(Generation::certificate)
}

// Adding the generations that a keyset has gained elsewhere. The primary stays.

impl Keyset {
    /// Adds each CA of `other` that this keyset lacks, under the same id if that is free.
    /// Returns those CAs.
    pub(crate) fn take_up(
        &mut self,
        other: &Self,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, KeysetError> {
        let mut added = Vec::new();
        for generation in &other.generations {
            let Some(ca) = generation.certificate() else {
                continue;
            };
            if self.certificates().any(|own| own == ca) {
                continue;
            }

            let mut generation = generation.duplicate();
            if self.generations.iter().any(|own| own.id == generation.id) {
                generation.id = self.next_id(now)?;
            }
            let position = self
                .generations
                .partition_point(|own| own.id < generation.id);
            self.generations.insert(position, generation);
            self.primary += usize::from(position <= self.primary);
            added.push(ca.clone());
        }
        Ok(added)
    }
}

// Swaps a keyset's keys for their encrypted form, and back. The store does the cryptography.

/// A key, and the PEM that it was read from.
pub(crate) type Decrypted = (PrivateKey, Wiped);

impl Keyset {
    pub(crate) fn has_encrypted_key(&self) -> bool {
        self.generations.iter().any(Generation::is_encrypted)
    }

    pub(crate) fn has_clear_key(&self) -> bool {
        let mut generations = self.generations.iter();
        generations.any(|generation| generation.private_key().is_some())
    }

    /// A key for which `decrypt` gives `None` stays encrypted.
    pub(crate) fn decrypt_keys<E>(
        &mut self,
        decrypt: impl Fn(&[u8]) -> Result<Option<Decrypted>, E>,
    ) -> Result<(), E> {
        for generation in self.generations.iter_mut().filter(|g| g.is_encrypted()) {
            if let Some(stored) = &generation.key_pem
                && let Some((key, pem)) = decrypt(stored)?
            {
                (generation.key, generation.key_pem) = (Some(CaKey::InMemory(key)), Some(pem));
            }
        }
        Ok(())
    }

    /// Replaces the PEM of each key that is in memory.
    pub(crate) fn encrypt_keys<E>(
        &mut self,
        encrypt: impl Fn(&[u8]) -> Result<String, E>,
    ) -> Result<(), E> {
        for generation in &mut self.generations {
            if let (Some(CaKey::InMemory(_)), Some(pem)) = (&generation.key, &generation.key_pem) {
                generation.key_pem = Some(Wiped::new(encrypt(pem)?.into_bytes()));
                generation.key = Some(CaKey::Encrypted);
            }
        }
        Ok(())
    }

    /// Uses `key` in place of the encrypted one that it is a copy of. What is stored stays.
    pub(crate) fn use_copy_of_key(&mut self, key: &PrivateKey) {
        for generation in self.generations.iter_mut().filter(|g| g.is_encrypted()) {
            if generation.certificate().map(Certificate::public_key) == Some(key.public_key()) {
                generation.key = Some(CaKey::InMemory(key.duplicate()));
            }
        }
    }
}

impl Generation {
    pub(crate) fn is_encrypted(&self) -> bool {
        matches!(self.key, Some(CaKey::Encrypted))
    }
}
