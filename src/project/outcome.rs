use crate::kube::Secret;
use crate::output::{Output, Pki};
use crate::plan::Plan;
use crate::state::Stamp;

/// What an [`Engine`](crate::Engine) did, and the PKI as it now stands.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// let outcome = engine.apply(&ApplyOptions::default(), now)?;
///
/// assert!(outcome.plan().is_applied());
/// assert!(outcome.secrets().iter().any(|secret| secret.name() == "demo-a-peer"));
/// let key = outcome.outputs().iter().find(|file| file.path() == "members/a/peer.key");
/// assert!(key.is_some_and(|file| file.is_private()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Outcome {
    pub(super) plan: Plan,
    pub(super) pki: Option<Pki>,
}

impl Outcome {
    /// The changes, their reasons, and what to do next.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Every keyset, identity and output. `None` after a dry run, which makes nothing.
    pub fn pki(&self) -> Option<&Pki> {
        self.pki.as_ref()
    }

    /// The store and the commit that the Secrets and files come from. Keep it with whatever you
    /// deliver, so that older content never replaces newer. `None` after a dry run.
    pub fn stamp(&self) -> Option<Stamp> {
        self.pki()?.stamp()
    }

    /// Every Secret, whether it changed or not. There are none after a dry run.
    pub fn secrets(&self) -> &[Secret] {
        self.pki().map_or(&[], Pki::secrets)
    }

    /// Every file, whether it changed or not. There are none after a dry run.
    pub fn outputs(&self) -> &[Output] {
        self.pki().map_or(&[], Pki::outputs)
    }
}

impl From<Outcome> for Plan {
    fn from(outcome: Outcome) -> Self {
        outcome.plan
    }
}
