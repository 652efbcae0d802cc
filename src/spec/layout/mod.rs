//! One file for each deployment: a pure function from a spec to what is wanted.

mod caas;
mod draft;
mod etcd;
mod karmada;
mod kops;
mod kubeadm;

use std::fmt;
use std::str::FromStr;

use self::draft::Draft;
pub(crate) use self::karmada::prefix as karmada_prefix;
pub(crate) use self::kops::EtcdCluster;
use super::wanted::Wanted;
use super::{Fault, Spec, SpecError};
use crate::value::{ValueError, choose};
use crate::x509::KeyAlgorithm;

/// The kind of deployment, which decides the keysets, leaves and file names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Plain etcd, with one CA for clients and one for peers.
    Etcd,
    /// kOps's etcd-manager.
    Kops,
    /// The etcd StatefulSet of Karmada's operator.
    Karmada,
    /// Akraino's caas-etcd, with or without its gRPC proxy.
    Caas,
    /// kubeadm's stacked etcd.
    Kubeadm,
}

impl Layout {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Kops => "kops",
            Self::Karmada => "karmada",
            Self::Caas => "caas",
            Self::Kubeadm => "kubeadm",
        }
    }

    /// The upstream's key type.
    pub(super) fn key(self) -> KeyAlgorithm {
        match self {
            Self::Etcd => KeyAlgorithm::EcdsaP256,
            Self::Karmada => KeyAlgorithm::Rsa3072,
            Self::Kops | Self::Caas | Self::Kubeadm => KeyAlgorithm::Rsa2048,
        }
    }

    pub(super) fn namespace(self) -> &'static str {
        match self {
            Self::Karmada => "karmada-system",
            _ => "kube-system",
        }
    }

    /// Whether the upstream adds loopback names.
    pub(super) fn loopback(self) -> bool {
        self != Self::Caas
    }

    pub(crate) fn check_key(self, algorithm: KeyAlgorithm) -> Result<(), Fault> {
        let reason = match self {
            Self::Kops if !algorithm.is_rsa() => {
                "etcd-manager loads only RSA keys; use rsa-2048, rsa-3072 or rsa-4096"
            }
            Self::Kubeadm if algorithm == KeyAlgorithm::Ed25519 => {
                "kubeadm loads only RSA and ECDSA keys; use rsa-2048 or ecdsa-p256"
            }
            _ => return Ok(()),
        };
        Err(Fault::KeyNotAllowed {
            layout: self,
            algorithm,
            reason,
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Layout {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let all = [
            Self::Etcd,
            Self::Kops,
            Self::Karmada,
            Self::Caas,
            Self::Kubeadm,
        ];
        choose("layout", text, &all)
    }
}

pub(super) fn lay_out(spec: &Spec) -> Result<Wanted, SpecError> {
    let mut draft = Draft::new(spec)?;
    let defaults = match spec.layout {
        Layout::Etcd => etcd::lay_out(&mut draft),
        Layout::Kops => kops::lay_out(&mut draft),
        Layout::Karmada => karmada::lay_out(&mut draft),
        Layout::Caas => caas::lay_out(&mut draft),
        Layout::Kubeadm => kubeadm::lay_out(&mut draft),
    }?;
    draft.finish(defaults)
}

/// Joins names into a Secret's name, which takes neither capitals nor `_`.
pub(super) fn secret_name(parts: &[&str]) -> String {
    parts.join("-").to_ascii_lowercase().replace('_', "-")
}
