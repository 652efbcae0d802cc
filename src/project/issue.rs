//! A whole PKI in one call, for a caller that keeps nothing but keysets.

use time::OffsetDateTime;

use crate::error::{ErrorKind, ProjectError};
use crate::keyset::Keyset;
use crate::layout::Spec;
use crate::notice::NoticeKind;
use crate::ops::{Choices, Context, reconcile, require_anchors};
use crate::output::Pki;
use crate::plan::Plan;
use crate::state::{Pins, State};
use crate::store::MemoryStore;
use crate::text::list_some;

impl Pki {
    /// Makes the keysets that `keysets` lacks, and every leaf but those with `key: csr`.
    ///
    /// Every leaf gets a new key, and every CRL is empty. For each keyset that was given, a
    /// [notice](Self::notices) says that. To keep leaves until they are due, and to revoke them,
    /// use an [`Engine`](crate::Engine).
    pub fn issue(
        spec: &Spec,
        keysets: impl IntoIterator<Item = Keyset>,
        now: OffsetDateTime,
    ) -> Result<Self, ProjectError> {
        let wanted = spec.wanted()?;
        require_anchors(&wanted)?;

        let mut state = State::default();
        for keyset in keysets {
            let name = keyset.name().clone();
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
                "the CRLs of {} are empty, because a keyset does not record revocations. Deploying them lets back in whoever was revoked. To keep revocations, use an Engine with a store",
                list_some(&given)
            );
            plan.note(NoticeKind::CrlForgets, text);
        }

        let cx = Context {
            spec,
            wanted: &wanted,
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
        Self::new(&wanted, &wanted.outputs, state, &plan)
    }
}
