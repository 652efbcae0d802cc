//! The list of layouts. Each has a file here, with a record named `Settings` that implements
//! [`Rules`].

mod caas;
mod etcd;
mod karmada;
mod kops;
mod kubeadm;

use std::fmt;
use std::str::FromStr;

use super::error::SpecError;
use super::field::Field;
use super::profile::Profile;
use super::record::Record;
use super::rules::Rules;
use super::written::WrittenField;
use crate::text::yaml::Node;
use crate::value::{ValueError, choose, serde_as_text};
use crate::x509::KeyAlgorithm;

/// Declares each layout's variant of [`Layout`] and its variant of [`Section`].
macro_rules! layouts {
    ($($variant:ident in $module:ident: $summary:literal,)+) => {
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
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Layout {
            $(#[doc = $summary] $variant,)+
        }

        impl Layout {
            /// Every layout.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub(crate) fn default_section(self) -> Section {
                match self {
                    $(Self::$variant => Section::$variant(Default::default()),)+
                }
            }

            pub(crate) fn has_settings(self) -> bool {
                match self {
                    $(Self::$variant => !$module::Settings::keys(self.profile()).is_empty(),)+
                }
            }

            pub(crate) fn read_section(self, node: &Node) -> Result<Section, SpecError> {
                match self {
                    $(Self::$variant => Field::read(node, self.profile()).map(Section::$variant),)+
                }
            }
        }

        /// A layout, with its own section of the spec.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) enum Section {
            $($variant($module::Settings),)+
        }

        impl Section {
            pub(crate) fn layout(&self) -> Layout {
                match self {
                    $(Self::$variant(_) => Layout::$variant,)+
                }
            }

            pub(crate) fn rules(&self) -> &dyn Rules {
                match self {
                    $(Self::$variant(settings) => settings,)+
                }
            }

            pub(crate) fn rules_mut(&mut self) -> &mut dyn Rules {
                match self {
                    $(Self::$variant(settings) => settings,)+
                }
            }

            pub(crate) fn write_fields(&self) -> Vec<WrittenField> {
                match self {
                    $(Self::$variant(settings) => settings.write_fields(),)+
                }
            }
        }
    };
}

layouts! {
    Etcd in etcd: "Plain etcd, with one CA for clients and one for peers.",
    Kops in kops: "kOps's etcd-manager.",
    Karmada in karmada: "The etcd StatefulSet of Karmada's operator.",
    Caas in caas: "Akraino's caas-etcd, with or without its gRPC proxy.",
    Kubeadm in kubeadm: "kubeadm's stacked etcd.",
}

impl Layout {
    /// The key type of a spec that states none, which is the one the deployment's own tools use.
    pub fn default_key(self) -> KeyAlgorithm {
        self.profile().key
    }

    /// The Secrets' namespace in a spec that states none.
    pub fn default_namespace(self) -> &'static str {
        self.profile().namespace
    }

    pub(crate) fn profile(self) -> &'static Profile {
        self.default_section().rules().profile()
    }

    pub(crate) fn with_profile(profile: &Profile) -> Self {
        let mut layouts = Self::ALL.iter().copied();
        layouts
            .find(|layout| layout.profile().name == profile.name)
            .expect("only layouts have profiles")
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.profile().name)
    }
}

impl FromStr for Layout {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        choose("layout", text, Self::ALL)
    }
}

serde_as_text!(Layout);
