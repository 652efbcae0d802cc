//! Which CAs a keyset has, and which of them sign and are trusted.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::keyset::{Generation, Keyset};
use crate::value::{ValueError, choose, serde_as_text};
use crate::x509::Fingerprint;

/// A keyset's CAs, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct Standing(pub(super) Vec<Ca>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Ca {
    pub(super) sha256: Fingerprint,
    pub(super) state: CaState,
}

impl Standing {
    pub(super) fn of(keyset: &Keyset) -> Self {
        let cas = keyset.generations().iter().filter_map(|generation| {
            Some(Ca {
                sha256: generation.certificate()?.fingerprint(),
                state: CaState::of(generation, keyset),
            })
        });
        Self(cas.collect())
    }

    pub(super) fn digest(&self) -> Fingerprint {
        let lines = self
            .0
            .iter()
            .map(|ca| format!("{} {}\n", ca.sha256, ca.state));
        Fingerprint::of(lines.collect::<String>().as_bytes())
    }

    pub(super) fn primary(&self) -> Option<Fingerprint> {
        self.in_state(CaState::Primary).next()
    }

    pub(super) fn in_state(&self, state: CaState) -> impl Iterator<Item = Fingerprint> {
        self.0
            .iter()
            .filter(move |ca| ca.state == state)
            .map(|ca| ca.sha256)
    }

    pub(super) fn trusted(&self) -> impl Iterator<Item = Fingerprint> {
        self.in_state(CaState::Primary)
            .chain(self.in_state(CaState::Trusted))
    }

    pub(super) fn trusts(&self, ca: Fingerprint) -> bool {
        self.trusted().any(|trusted| trusted == ca)
    }

    pub(super) fn position(&self, ca: Fingerprint) -> Option<usize> {
        self.0.iter().position(|held| held.sha256 == ca)
    }

    /// How this falls short of `earlier`, if no forward step of a rotation leads from there to here.
    pub(super) fn setback_from(&self, earlier: &Self) -> Option<&'static str> {
        let place = |standing: &Self| self.position(standing.primary()?);
        let mut distrusted = earlier.in_state(CaState::Distrusted);
        if place(self) < place(earlier) {
            Some("an older CA is primary")
        } else if distrusted.any(|ca| self.trusts(ca) && !earlier.trusts(ca)) {
            Some("a CA that was distrusted is trusted")
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CaState {
    Primary,
    Trusted,
    Distrusted,
}

impl CaState {
    pub(super) fn of(generation: &Generation, keyset: &Keyset) -> Self {
        match generation.is_trusted() {
            true if generation.id() == keyset.primary().id() => Self::Primary,
            true => Self::Trusted,
            false => Self::Distrusted,
        }
    }
}

impl fmt::Display for CaState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Primary => "primary",
            Self::Trusted => "trusted",
            Self::Distrusted => "distrusted",
        })
    }
}

impl FromStr for CaState {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        choose(
            "state",
            text,
            &[Self::Primary, Self::Trusted, Self::Distrusted],
        )
    }
}

serde_as_text!(CaState);
