//! The list of layouts, and what each has to say. Each has a file here, with a struct named
//! `Settings` that implements [`Rules`].

pub(crate) mod caas;
pub(crate) mod etcd;
pub(crate) mod karmada;
pub(crate) mod kops;
pub(crate) mod kubeadm;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::{DefaultKeysets, LayoutBuilder};
use super::common::Fields;
use super::error::SpecError;
use super::{Member, Service};
use crate::notice::{Advice, Notice};
use crate::text::TextError;
use crate::text::yaml::Node;
use crate::value::{Name, one_word_of};
use crate::x509::{Certificate, KeyAlgorithm};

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
#[non_exhaustive]
pub enum Section {
    /// Plain etcd.
    Etcd(etcd::Settings),
    /// kOps's etcd-manager.
    Kops(kops::Settings),
    /// The etcd of Karmada's operator.
    Karmada(karmada::Settings),
    /// Akraino's caas-etcd.
    Caas(caas::Settings),
    /// kubeadm's stacked etcd.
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

// The facts about a layout that reading and checking a spec depend on.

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
    /// Whether its hosts are made from the namespace.
    pub(crate) needs_namespace: bool,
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
    /// Why etcd's CA is Kubernetes' too, where the deployment always has it so.
    pub(crate) why_ca_is_shared: Option<&'static str>,
    /// How members get new leaves, where they issue their own from the CA's key.
    pub(crate) how_members_reissue: Option<&'static str>,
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
            needs_namespace: false,
            has_several_clusters: false,
            comments: &[],
            why_no_encryption: None,
            neighbours: &[],
            why_no_cross_signing: None,
            why_no_signer: None,
            why_ca_is_shared: None,
            how_members_reissue: None,
        }
    }

    pub(crate) fn check_key(&self, algorithm: KeyAlgorithm) -> Result<(), SpecError> {
        match self.limit_against(algorithm) {
            Some(limit) => Err(SpecError::new(format!(
                "the {} layout cannot use {algorithm}: {}",
                self.name, limit.reason
            ))),
            None => Ok(()),
        }
    }

    /// The limit that rules out keys of this type, if there is one.
    pub(crate) fn limit_against(&self, algorithm: KeyAlgorithm) -> Option<&KeyLimit> {
        let limit = self.key_limit.as_ref();
        limit.filter(|limit| !(limit.loads)(algorithm))
    }
}

/// One of the deployment's programs loads only some kinds of key.
#[derive(Debug)]
pub(crate) struct KeyLimit {
    pub(crate) program: &'static str,
    pub(crate) loads: fn(KeyAlgorithm) -> bool,
    /// The limit in words, with the key types to use instead.
    pub(crate) reason: &'static str,
}

// What a layout has to say, and what it may say.

/// Everything that is particular to one layout.
///
/// It is implemented by the struct that is the layout's section of the spec, so `self` is that
/// section. Only the first two methods are required.
pub(crate) trait Rules {
    fn profile(&self) -> &'static Profile;

    /// Adds the layout's keysets, leaves, files and ports.
    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError>;

    /// How the changes of a run reach the cluster, beyond copying files and restarting.
    fn instructions(&self, _name: &Name, _: &Fields, _: &Rollout<'_>) -> Vec<Advice> {
        Vec::new()
    }

    /// What is restarted for a member that has no `restart`.
    fn services_of(&self, _: &Member) -> Vec<Service> {
        Vec::new()
    }

    /// A warning, if the deployment's own tools would replace this CA.
    fn warning_about(&self, _ca: &Certificate) -> Option<Notice> {
        None
    }

    /// What the spec asks for that the deployment's own tools will not honour.
    fn notices_on_applying(&self, _: &Fields) -> Vec<Notice> {
        Vec::new()
    }
}

/// What a run has changed, for a layout to say how that reaches the cluster.
pub(crate) struct Rollout<'a> {
    /// The keysets whose CAs differ from those that were last handed out.
    pub(crate) keysets: &'a [ChangedKeyset],
    /// Where the output with this path was written, if it was written in this run.
    pub(crate) written: &'a dyn Fn(&str) -> Option<String>,
}

pub(crate) struct ChangedKeyset {
    pub(crate) name: Name,
    /// Where the store keeps its `keyset.yaml`.
    pub(crate) location: String,
    /// Whether an installer on the nodes must now sign with another CA than before.
    pub(crate) has_new_signer: bool,
    pub(crate) is_cross_signed: bool,
}
