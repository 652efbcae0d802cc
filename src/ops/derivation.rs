//! A spec for a cluster that already runs.

use std::path::PathBuf;

use crate::deployment::Lookup;
use crate::input::Inputs;
use crate::layout::{Spec, derive_spec};
use crate::notice::Notice;
use crate::spec::error::SpecError;
use crate::value::{Host, Name};

/// Works out a [`Spec`] from whatever a [`Survey`](crate::Survey) takes.
///
/// The spec has each member once, the leaves and CAs that the settings show, and `outputs` that
/// replace the files and Secrets that those settings name.
///
/// ```
/// use etcd_pki::{Derivation, Inputs};
///
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("etcd.env", "ETCD_NAME=a
/// ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.1:2379
/// ETCD_CERT_FILE=/opt/tls/a.pem
/// ETCD_KEY_FILE=/opt/tls/a-key.pem")?;
///
/// let (spec, notices) = Derivation::default().spec_for(&inputs)?;
/// assert!(spec.to_yaml().contains("opt/tls/a-key.pem"));
/// assert_eq!(notices[0].code(), "one-member");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Derivation {
    roots: Vec<PathBuf>,
    members: Vec<(Name, Vec<Host>)>,
}

impl Derivation {
    /// Adds a folder that stands for a node's `/`, as [`Survey::root`](crate::Survey::root) does.
    #[must_use]
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.roots.push(folder.into());
        self
    }

    /// Adds a member, or hosts to one that is found. A kOps task list names no members, so without
    /// its Cluster spec they must be given here.
    #[must_use]
    pub fn member(mut self, name: Name, hosts: impl IntoIterator<Item = Host>) -> Self {
        self.members.push((name, hosts.into_iter().collect()));
        self
    }

    /// The spec, and what to know before using it, such as that an installer reissues the leaves.
    pub fn spec_for(&self, inputs: &Inputs) -> Result<(Spec, Vec<Notice>), SpecError> {
        let lookup = Lookup::under(&self.roots);
        derive_spec(inputs, &lookup, &self.members)
    }
}
