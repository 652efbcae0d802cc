use time::{Duration, OffsetDateTime};

use super::{Keyset, KeysetError, Request, check_clock};
use crate::x509::write::{Purpose, Template};
use crate::x509::{Certificate, Identity, KeyError, PrivateKey, PublicKey, Serial, random};

/// How far a member's clock may lag ours before it refuses a new leaf.
const BACKDATE: Duration = Duration::HOUR;

impl Keyset {
    /// Makes a key and has the primary sign a leaf for it.
    ///
    /// A leaf that would outlive the CA is shortened to end with it.
    pub fn issue(&self, request: &Request, now: OffsetDateTime) -> Result<Identity, KeysetError> {
        self.check(request, now)?;
        let algorithm = request.algorithm.or(self.ca()?.public_key().algorithm());
        let key = PrivateKey::generate(algorithm.unwrap_or_default())?;
        let chain = self.certify(request, key.public_key(), now)?;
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
        self.certify(request, key, now)
    }

    /// Whether etcd would take the primary's word for such a leaf.
    pub(crate) fn check(&self, request: &Request, now: OffsetDateTime) -> Result<(), KeysetError> {
        request.check()?;
        check_clock(now)?;
        check_signer(self.ca()?, self.primary().key.as_ref(), now)?;
        request.check_under(self.ca()?)
    }

    fn certify(
        &self,
        request: &Request,
        public_key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, KeysetError> {
        let ca = self.ca()?;
        let mut serial: [u8; 16] = random()?;
        // Positive, never zero, and always the same length.
        serial[0] = serial[0] & 0x3f | 0x40;
        let template = Template {
            subject: &request.subject,
            public_key,
            serial: &Serial::from_bytes(&serial),
            not_before: now - BACKDATE,
            not_after: ca.not_after().min(now + request.validity.duration()),
            purpose: Purpose::Leaf {
                issuer: ca,
                usages: &request.usages,
                hosts: &request.hosts,
            },
        };

        let mut chain = vec![template.sign(self.ca_key()?)?];
        // Our bundles trust the signer itself, but an adopted cluster's clients may trust its root.
        if !ca.is_self_issued() {
            chain.push(ca.clone());
        }
        Ok(chain)
    }
}

/// Whether `ca` can sign anything that etcd accepts at `now`.
pub(crate) fn check_signer(
    ca: &Certificate,
    key: Option<&PrivateKey>,
    now: OffsetDateTime,
) -> Result<(), KeysetError> {
    let subject = || ca.subject().clone();
    let critical = || "it has a critical extension that Go does not know".to_owned();
    let defect = ca.defect().map(ToString::to_string);
    if let Some(reason) = defect.or_else(|| ca.has_unknown_critical_extension().then(critical)) {
        return Err(KeysetError::UnusableCa {
            subject: subject(),
            reason,
        });
    } else if !ca.may_sign() {
        return Err(KeysetError::NotACa { subject: subject() });
    } else if now > ca.not_after() {
        return Err(KeysetError::Expired {
            subject: subject(),
            not_after: ca.not_after(),
        });
    } else if now < ca.not_before() {
        return Err(KeysetError::NotYetValid {
            subject: subject(),
            not_before: ca.not_before(),
        });
    }

    let key = key.ok_or(KeysetError::NoKey)?;
    if key.public_key() != ca.public_key() {
        return Err(KeyError::Mismatch.into());
    }
    key.signer()?;
    Ok(())
}
