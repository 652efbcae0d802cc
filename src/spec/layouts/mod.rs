//! The list of layouts. Each has a file here, with a record named `Settings` that implements
//! [`Rules`].

pub(crate) mod caas;
pub(crate) mod etcd;
pub(crate) mod karmada;
pub(crate) mod kops;
pub(crate) mod kubeadm;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::profile::Profile;
use super::rules::Rules;
use crate::text::TextError;
use crate::text::yaml::Node;
use crate::value::one_word_of;
use crate::x509::KeyAlgorithm;

/// The kind of deployment, which decides the keysets, leaves and file names.
///
/// Its text and its serde form are the value of `layout` in a spec.
///
/// ```
/// use etcd_pki::{KeyAlgorithm, Layout};
///
/// let layout: Layout = serde_json::from_str(r#""karmada""#)?;
/// assert_eq!(layout.default_key(), KeyAlgorithm::Rsa3072);
/// assert_eq!(layout.default_namespace(), "karmada-system");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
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
    /// Every layout.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The key type of a spec that states none, which is the one the deployment's own tools use.
    pub fn default_key(self) -> KeyAlgorithm {
        self.profile().key
    }

    /// The Secrets' namespace in a spec that states none.
    pub fn default_namespace(self) -> &'static str {
        self.profile().namespace
    }

    pub(crate) fn default_section(self) -> Section {
        self.section(None).expect("defaults need no reading")
    }

    /// Reads the mapping under the layout's name, if the spec has one.
    pub(crate) fn section(self, node: Option<&Node>) -> Result<Section, TextError> {
        fn read<T: DeserializeOwned + Default>(node: Option<&Node>) -> Result<T, TextError> {
            node.map_or_else(|| Ok(T::default()), Node::read)
        }
        match self {
            Self::Etcd => read(node).map(Section::Etcd),
            Self::Kops => read(node).map(Section::Kops),
            Self::Karmada => read(node).map(Section::Karmada),
            Self::Caas => read(node).map(Section::Caas),
            Self::Kubeadm => read(node).map(Section::Kubeadm),
        }
    }

    pub(crate) fn profile(self) -> &'static Profile {
        self.default_section().rules().profile()
    }
}

one_word_of!(Layout, "layout");

/// A layout, with its own section of the spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Section {
    Etcd(etcd::Settings),
    Kops(kops::Settings),
    Karmada(karmada::Settings),
    Caas(caas::Settings),
    Kubeadm(kubeadm::Settings),
}

impl Section {
    pub(crate) fn layout(&self) -> Layout {
        match self {
            Self::Etcd(_) => Layout::Etcd,
            Self::Kops(_) => Layout::Kops,
            Self::Karmada(_) => Layout::Karmada,
            Self::Caas(_) => Layout::Caas,
            Self::Kubeadm(_) => Layout::Kubeadm,
        }
    }

    pub(crate) fn rules(&self) -> &dyn Rules {
        match self {
            Self::Etcd(settings) => settings,
            Self::Kops(settings) => settings,
            Self::Karmada(settings) => settings,
            Self::Caas(settings) => settings,
            Self::Kubeadm(settings) => settings,
        }
    }
}
