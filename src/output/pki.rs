//! A whole PKI as values.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;
use time::OffsetDateTime;

use super::render::Renderer;
use crate::error::{ErrorKind, ProjectError};
use crate::keyset::Keyset;
use crate::notice::{Notice, NoticeKind};
use crate::ops::{Action, Choices, Context, Plan, Target, find_keyset, reconcile, require_anchors};
use crate::secret::Secret;
use crate::spec::{Shape, Spec, Wanted, WantedOutput};
use crate::state::{Pins, Stamp, State};
use crate::store::MemoryStore;
use crate::text::{Wiped, list_some};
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
    pub(super) spec: Arc<Spec>,
    pub(crate) state: State,
    secrets: Vec<Secret>,
    outputs: Vec<Output>,
    created: Vec<Name>,
    notices: Vec<Notice>,
}

impl Pki {
    /// Makes `wanted_outputs` from the state.
    pub(crate) fn new(
        spec: &Arc<Spec>,
        wanted: &Wanted,
        wanted_outputs: &[WantedOutput],
        state: State,
        plan: &Plan,
    ) -> Result<Self, ProjectError> {
        let renderer = Renderer::new(wanted, &state);
        let rendered = wanted_outputs.par_iter().map(|output| {
            let secret = match output.shape {
                Shape::Secret { .. } => renderer.secret(&output.shape)?,
                _ => None,
            };
            let contents = match &secret {
                Some(secret) => Some(Wiped::new(secret.to_yaml().into_bytes())),
                None => renderer.render(&output.shape)?,
            };
            let output = contents.map(|contents| Output {
                path: output.path.clone(),
                private: output.shape.is_secret(),
                contents,
            });
            Ok((secret, output))
        });
        let (secrets, outputs): (Vec<_>, Vec<_>) = rendered.collect::<Result<_, ProjectError>>()?;
        let created =
            plan.steps()
                .iter()
                .filter_map(|step| match (step.action(), step.acts_on()) {
                    (Action::CreateCa, Target::Keyset(name)) => Some(name.clone()),
                    _ => None,
                });
        Ok(Self {
            spec: spec.clone(),
            state,
            secrets: secrets.into_iter().flatten().collect(),
            outputs: outputs.into_iter().flatten().collect(),
            created: created.collect(),
            notices: plan.notices().to_vec(),
        })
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
        &self.secrets
    }

    /// The files that a [`Project`](crate::Project) would write below `out`.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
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

// A whole PKI in one call, for a caller that keeps nothing but keysets.

impl Pki {
    /// Makes the keysets that `keysets` lacks, and every leaf but those with `key: csr`.
    ///
    /// A keyset that the spec lacks is an error. Every leaf gets a new key. A keyset that was given gets no CRL, since nothing says what it
    /// has revoked. To keep leaves until they are due, and to revoke them,
    /// use an [`Engine`](crate::Engine).
    pub fn issue(
        spec: &Spec,
        keysets: impl IntoIterator<Item = Keyset>,
        now: OffsetDateTime,
    ) -> Result<Self, ProjectError> {
        Self::issue_wanted(spec, &spec.wanted()?, keysets, now)
    }

    /// Makes the spec's keysets alone, with no leaf and no output. The spec needs no member.
    ///
    /// ```
    /// use etcd_pki::{Layout, Pki, Spec};
    ///
    /// let spec = Spec::new(Layout::Kops, "demo.example.com".parse()?);
    /// let pki = Pki::issue_keysets(&spec, etcd_pki::parse_time("2027-01-31")?)?;
    /// assert_eq!((pki.keysets().count(), pki.identities().count()), (5, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn issue_keysets(spec: &Spec, now: OffsetDateTime) -> Result<Self, ProjectError> {
        let wanted = Wanted {
            keysets: spec.lay_out()?.keysets,
            ..Wanted::default()
        };
        Self::issue_wanted(spec, &wanted, [], now)
    }

    fn issue_wanted(
        spec: &Spec,
        wanted: &Wanted,
        keysets: impl IntoIterator<Item = Keyset>,
        now: OffsetDateTime,
    ) -> Result<Self, ProjectError> {
        require_anchors(wanted)?;

        let mut state = State::default();
        for keyset in keysets {
            let name = keyset.name().clone();
            find_keyset(wanted, name.as_str())?;
            if state.keyset(&name).is_some() {
                return Err(ErrorKind::Argument.error(format_args!(
                    "two keysets named {name} were given; pass one"
                )));
            }
            state.load_keyset(name, keyset);
        }
        let mut plan = Plan::default();
        let names = wanted.keysets.iter().map(|keyset| &keyset.name);
        let given: Vec<_> = names
            .filter(|name| state.keyset(name).is_some())
            .cloned()
            .collect();
        if !given.is_empty() {
            let text = format!(
                "there is no CRL for {}. A keyset does not record revocations, and an empty CRL would let back in whoever was revoked. For CRLs, use an Engine with a store",
                list_some(&given)
            );
            plan.note(NoticeKind::CrlUnknown, text);
        }

        let cx = Context {
            spec,
            wanted,
            pins: &Pins::new(),
            checkout: None,
            is_locked: false,
            overrides: Default::default(),
            now,
            is_preview: false,
            observer: &|_| {},
            locations: &MemoryStore::new(),
        };
        reconcile(&cx, &mut state, &Choices::default(), &mut plan)?;
        given
            .iter()
            .for_each(|name| state.ledger_mut(name).discard_crl());
        if let Some(notice) = plan
            .notices()
            .iter()
            .find(|notice| notice.leaves_work_undone)
        {
            return Err(ErrorKind::Issuing.error(notice));
        }
        Self::new(
            &Arc::new(spec.clone()),
            wanted,
            &wanted.outputs,
            state,
            &plan,
        )
    }
}
