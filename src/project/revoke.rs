use std::collections::HashSet;

use time::OffsetDateTime;

use super::session::{Access, Permits};
use super::{Project, ProjectError, nearest_leaf};
use crate::plan::{Action, Choices, Issued, Plan, Reason, State};
use crate::x509::{Fingerprint, Serial};

/// What [`Project::revoke`] revokes.
#[derive(Clone, Debug)]
pub struct Revocation {
    target: String,
    keyset: Option<String>,
    dry_run: bool,
}

impl Revocation {
    /// `target` is a leaf's id or a client's name, which covers every key that it has had, or else
    /// a serial in hex, which covers that certificate's key.
    pub fn new(target: &str) -> Self {
        Self {
            target: target.to_owned(),
            keyset: None,
            dry_run: false,
        }
    }

    /// Lists the serial on this keyset's CRL even if the store did not issue it. So that a
    /// mistyped name is not taken for one, a serial of under eight digits needs `0x` before it.
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keyset = Some(name.to_owned());
        self
    }

    /// Shows what would be revoked, but writes nothing.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}

impl Project {
    /// Revokes a leaf for good, and reissues it on a new key if the spec still has it.
    ///
    /// Renewals share a key, so each unexpired certificate of a revoked key goes on the CRL.
    pub fn revoke(
        &self,
        revocation: &Revocation,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let target = revocation.target.trim();
        let keyset = revocation
            .keyset
            .as_deref()
            .map(|name| self.find_keyset(name))
            .transpose()?;
        let serial: Option<Serial> = target.parse().ok();
        let stranger = serial
            .as_ref()
            .filter(|_| target.len() >= 8 || target.starts_with("0x"));
        let access = if revocation.dry_run {
            Access::Preview
        } else {
            Access::Write
        };
        self.visit(access, |mut session| {
            session.check(&HashSet::new())?;
            let state = session.state_mut();
            let mut plan = Plan::default();
            let by_name =
                |issued: &Issued| issued.leaf.as_ref().is_some_and(|id| id.is_called(target));
            let mut keys = self.keys_of(state, by_name);
            if keys.is_empty() {
                keys = self.keys_of(state, |issued| Some(&issued.serial) == serial.as_ref());
            }

            if !keys.is_empty() {
                self.revoke_keys(state, &keys, &mut plan, now);
            } else if let (Some(serial), Some(keyset)) = (stranger, keyset) {
                let ledger = state.ledger_mut(&self.wanted[keyset].name);
                if ledger.revoke(serial, None, now) {
                    ledger.revision += 1;
                    plan.step(Action::Revoke, serial, vec![Reason::Requested]);
                }
            } else if stranger.is_some() {
                return Err(self.which_keyset(format!(
                    "the serial {target}, which this store did not issue,"
                )));
            } else {
                let issued = state.ledgers.values().flat_map(|ledger| &ledger.issued);
                let nearest =
                    nearest_leaf(issued.filter_map(|issued| issued.leaf.as_ref()), target);
                return Err(ProjectError::NeverIssued {
                    target: target.to_owned(),
                    nearest,
                });
            }
            session.commit(&Choices::default(), Permits::default(), plan, now)
        })
    }

    fn keys_of(&self, state: &State, is_meant: impl Fn(&Issued) -> bool) -> HashSet<Fingerprint> {
        let ledgers = self
            .wanted
            .keysets
            .iter()
            .filter_map(|k| state.ledgers.get(&k.name));
        let issued = ledgers.flat_map(|ledger| &ledger.issued);
        issued
            .filter(|issued| is_meant(issued))
            .map(|issued| issued.key)
            .collect()
    }

    fn revoke_keys(
        &self,
        state: &mut State,
        keys: &HashSet<Fingerprint>,
        plan: &mut Plan,
        now: OffsetDateTime,
    ) {
        for name in self.wanted.keysets.iter().map(|keyset| &keyset.name) {
            let Some(ledger) = state.ledgers.get_mut(name) else {
                continue;
            };
            let doomed = ledger
                .issued
                .iter()
                .filter(|issued| keys.contains(&issued.key));
            let doomed: Vec<Issued> = doomed.cloned().collect();
            let mut changed = false;
            for issued in doomed {
                changed |= ledger.revoked_keys.insert(issued.key);
                if issued.is_live(now) && ledger.revoke(&issued.serial, Some(issued.not_after), now)
                {
                    plan.step(Action::Revoke, &issued.serial, vec![Reason::Requested]);
                    changed = true;
                }
            }
            ledger.revision += u64::from(changed);
        }
    }
}
