//! What a layout has to say, and what it may say.

use super::builder::{DefaultKeysets, LayoutBuilder};
use super::common::CommonFields;
use super::error::SpecError;
use super::profile::Profile;
use crate::notice::{Advice, Notice};
use crate::value::Name;
use crate::x509::Certificate;

/// Everything that is particular to one layout.
///
/// It is implemented by the record that is the layout's section of the spec, so `self` is that
/// section. Only the first two methods are required.
pub(crate) trait Rules {
    fn profile(&self) -> &'static Profile;

    /// Adds the layout's keysets, leaves, files and ports.
    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError>;

    /// How the changes of a run reach the cluster, beyond copying files and restarting.
    fn instructions(&self, _name: &Name, _: &CommonFields, _: &Rollout<'_>) -> Vec<Advice> {
        Vec::new()
    }

    /// A warning, if the deployment's own tools would replace this CA.
    fn warning_about(&self, _ca: &Certificate) -> Option<Notice> {
        None
    }

    /// What the spec asks for that the deployment's own tools will not honour.
    fn notices_on_applying(&self, _: &CommonFields) -> Vec<Notice> {
        Vec::new()
    }

    /// Why etcd's CA is Kubernetes' too, where the deployment always has it so.
    fn why_ca_is_shared(&self) -> Option<&'static str> {
        None
    }

    /// How members get new leaves, where they issue their own from the CA's key.
    fn how_members_reissue(&self) -> Option<&'static str> {
        None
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
    pub(crate) has_new_primary: bool,
}
