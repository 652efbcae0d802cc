//! A whole PKI in one call, for a caller that keeps nothing but keysets.

use time::OffsetDateTime;

use crate::keyset::Keyset;
use crate::layout::Spec;
use crate::ops::{Choices, Context, PkiError, reconcile, require_anchors};
use crate::output::{Pki, Rendered};
use crate::plan::{Note, Plan};
use crate::state::{Pins, State};
use crate::store::MemoryStore;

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
    ) -> Result<Self, PkiError> {
        let wanted = spec.wanted()?;
        require_anchors(&wanted)?;

        let mut state = State::default();
        for keyset in keysets {
            let name = keyset.name().clone();
            if state.keyset(&name).is_some() {
                return Err(PkiError::DuplicateKeyset { keyset: name });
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
            plan.note(Note::CrlForgets { keysets: given });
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
        let rendered = Rendered::new(&wanted, &state)?;
        Ok(Self::new(state, rendered, &plan))
    }
}
