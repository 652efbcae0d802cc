//! The facts about a layout that reading and checking a spec depend on.

use super::error::SpecError;
use crate::x509::{KeyAlgorithm, PublicKey};

/// A layout's name, defaults and limits.
#[derive(Debug)]
pub(crate) struct Profile {
    /// The value of `layout`, and the name of the layout's own section of the spec.
    pub(crate) name: &'static str,
    /// The key type that the deployment's own tools would use.
    pub(crate) key: KeyAlgorithm,
    pub(crate) key_limit: Option<KeyLimit>,
    pub(crate) namespace: &'static str,
    /// Whether leaves get loopback names unless the spec says otherwise.
    pub(crate) loopback: bool,
    /// The comment above `members` in a new `pki.yaml`.
    pub(crate) members_comment: &'static str,
    pub(crate) needs_members: bool,
    /// Whether a member runs several etcd clusters side by side.
    pub(crate) has_several_clusters: bool,
    /// What a new `pki.yaml` says beside each of the layout's own settings.
    pub(crate) comments: &'static [(&'static str, &'static str)],
    /// Why the store's keys must stay in the clear, if they must.
    pub(crate) why_no_encryption: Option<&'static str>,
    /// Words for the programs that run beside a member and have leaves with its names. The purposes
    /// of those leaves start with the word, and their files' names have it.
    pub(crate) neighbours: &'static [&'static str],
    /// Why the deployment cannot use a cross-certificate, if it cannot.
    pub(crate) why_no_cross_signing: Option<&'static str>,
    /// Why the deployment cannot do without the CA keys in its store, if it cannot.
    pub(crate) why_no_signer: Option<&'static str>,
}

impl Profile {
    /// What most layouts have, for use after `..` in a layout's own profile.
    pub(crate) const fn new(name: &'static str, members_comment: &'static str) -> Self {
        Self {
            name,
            key: KeyAlgorithm::Rsa2048,
            key_limit: None,
            namespace: "kube-system",
            loopback: true,
            members_comment,
            needs_members: true,
            has_several_clusters: false,
            comments: &[],
            why_no_encryption: None,
            neighbours: &[],
            why_no_cross_signing: None,
            why_no_signer: None,
        }
    }

    pub(crate) fn check_key(&self, algorithm: KeyAlgorithm) -> Result<(), SpecError> {
        match self.limit_against(algorithm.into()) {
            Some(limit) => Err(SpecError::new(format!(
                "the {} layout cannot use {algorithm}: {}",
                self.name, limit.reason
            ))),
            None => Ok(()),
        }
    }

    /// The limit that rules out keys of this family, if there is one.
    pub(crate) fn limit_against(&self, family: KeyFamily) -> Option<&KeyLimit> {
        let limit = self.key_limit.as_ref();
        limit.filter(|limit| !limit.loads.contains(&family))
    }
}

/// One of the deployment's programs loads only some kinds of key.
#[derive(Debug)]
pub(crate) struct KeyLimit {
    pub(crate) program: &'static str,
    pub(crate) loads: &'static [KeyFamily],
    /// The limit in words, with the key types to use instead.
    pub(crate) reason: &'static str,
}

/// A kind of key, whatever its size or curve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyFamily {
    Rsa,
    Ecdsa,
    Ed25519,
}

impl From<KeyAlgorithm> for KeyFamily {
    fn from(algorithm: KeyAlgorithm) -> Self {
        match algorithm {
            KeyAlgorithm::Ed25519 => Self::Ed25519,
            _ if algorithm.is_rsa() => Self::Rsa,
            _ => Self::Ecdsa,
        }
    }
}

impl From<&PublicKey> for KeyFamily {
    /// An imported key may have a size or a curve that is no [`KeyAlgorithm`].
    fn from(key: &PublicKey) -> Self {
        match key.rsa_bits() {
            Some(_) => Self::Rsa,
            None => key.algorithm().map_or(Self::Ecdsa, Self::from),
        }
    }
}
