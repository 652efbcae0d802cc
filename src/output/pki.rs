use std::fmt;

use super::render::Renderer;
use crate::keyset::Keyset;
use crate::kube::Secret;
use crate::layout::{Shape, Wanted};
use crate::ops::PkiError;
use crate::plan::{Action, Notice, Plan, Target};
use crate::state::{Stamp, State};
use crate::text::Wiped;
use crate::value::Name;
use crate::x509::{Identity, TrustBundle};

/// The whole PKI of a [`Spec`](crate::Spec), in memory.
///
/// An [`Engine`](crate::Engine) hands one back after each change. [`issue`](Self::issue) makes one
/// with no store at all.
///
/// ```
/// use etcd_pki::{Pki, Spec};
///
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let pki = Pki::issue(&spec, [], etcd_pki::parse_time("2027-01-31")?)?;
///
/// assert!(pki.identity("a/peer").is_some());
/// assert_eq!(pki.notices()[0].code(), "new-ca");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Pki {
    state: State,
    rendered: Rendered,
    created: Vec<Name>,
    notices: Vec<Notice>,
}

#[derive(Debug, Default)]
pub(crate) struct Rendered {
    secrets: Vec<Secret>,
    outputs: Vec<Output>,
}

impl Rendered {
    pub(crate) fn new(wanted: &Wanted, state: &State) -> Result<Self, PkiError> {
        let (renderer, mut this) = (Renderer::new(wanted, state), Self::default());
        for output in &wanted.outputs {
            let contents = if let Shape::Secret { .. } = output.shape {
                let secret = renderer.secret(&output.shape)?;
                let yaml = secret
                    .as_ref()
                    .map(|secret| Wiped::new(secret.to_yaml().into_bytes()));
                this.secrets.extend(secret);
                yaml
            } else {
                renderer.render(&output.shape)?
            };
            this.outputs.extend(contents.map(|contents| Output {
                path: output.path.clone(),
                private: output.shape.is_secret(),
                contents,
            }));
        }
        Ok(this)
    }
}

impl Pki {
    pub(crate) fn new(state: State, rendered: Rendered, plan: &Plan) -> Self {
        let created =
            plan.steps()
                .iter()
                .filter_map(|step| match (step.action(), step.acts_on()) {
                    (Action::CreateCa, Target::Keyset(name)) => Some(name.clone()),
                    _ => None,
                });
        Self {
            state,
            rendered,
            created: created.collect(),
            notices: plan.notices().to_vec(),
        }
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.state.stamp()
    }

    /// The keysets, by name.
    pub fn keysets(&self) -> impl Iterator<Item = &Keyset> {
        self.state.keysets().map(|(_, keyset)| keyset)
    }

    /// The keysets with new CAs, which no running cluster trusts.
    pub fn created(&self) -> &[Name] {
        &self.created
    }

    /// The keyset of this name.
    pub fn keyset(&self, name: &str) -> Option<&Keyset> {
        self.state.keyset(name)
    }

    /// The CAs that a keyset's members and clients trust, its `alsoTrust` CAs included.
    pub fn trust_bundle(&self, keyset: &str) -> Option<TrustBundle> {
        self.state.bundle(&keyset.parse().ok()?)
    }

    /// A keyset's CRL, in DER.
    pub fn crl(&self, keyset: &str) -> Option<&[u8]> {
        Some(&self.state.ledger(&keyset.parse().ok()?).crl()?.der)
    }

    /// What the caller should know, such as that a leaf was cut short by its CA's end.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// Gives up the keysets, to be kept for the next [`issue`](Self::issue).
    pub fn into_keysets(self) -> Vec<Keyset> {
        self.state.into_keysets()
    }

    /// Every leaf with its id, such as `a/peer` or `clients/backup`.
    pub fn identities(&self) -> impl Iterator<Item = (&str, &Identity)> {
        let leaves = self.state.leaves();
        leaves.filter_map(|(id, leaf)| Some((id.as_str(), leaf.identity()?)))
    }

    /// The leaf of this id.
    pub fn identity(&self, id: &str) -> Option<&Identity> {
        self.state.leaf(id)?.identity()
    }

    /// A Secret for each leaf, a trust-only Secret for each keyset, and the layout's own.
    pub fn secrets(&self) -> &[Secret] {
        &self.rendered.secrets
    }

    /// The files that a [`Project`](crate::Project) would write below `out`.
    pub fn outputs(&self) -> &[Output] {
        &self.rendered.outputs
    }
}

/// One file of a layout. `Debug` does not show its contents.
pub struct Output {
    path: String,
    private: bool,
    contents: Wiped,
}

impl Output {
    /// Its relative path, with `/` between the parts, such as `members/a/peer.crt`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether it holds a private key, so that only its owner should read it.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// Its bytes.
    pub fn expose_contents(&self) -> &[u8] {
        &self.contents
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
