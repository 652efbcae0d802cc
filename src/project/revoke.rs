use std::collections::HashSet;

use time::OffsetDateTime;

use super::session::{Access, Permits};
use super::{Project, ProjectError, nearest_leaf};
use crate::plan::{Action, Choices, Issued, Plan, Reason, State};
use crate::x509::{Fingerprint, Serial};

impl Project {
    /// Revokes a leaf, and reissues it on a new key if the spec still has it.
    ///
    /// `target` is a leaf's id, a client's name or a serial in hex. For a leaf, every key that it
    /// has had is revoked; for a serial, that certificate's key. Renewals share a key, so each
    /// unexpired certificate of a revoked key goes on the CRL.
    ///
    /// With `keyset`, `target` may also be a serial that this store did not issue.
    pub fn revoke(
        &self,
        target: &str,
        keyset: Option<&str>,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let keyset = keyset.map(|name| self.find_keyset(name)).transpose()?;
        let serial: Option<Serial> = target.parse().ok();
        self.visit(Access::Write, |mut session| {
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
            } else if let (Some(serial), Some(keyset)) = (&serial, keyset) {
                let ledger = state.ledger_mut(&self.wanted[keyset].name);
                if ledger.revoke(serial, None, now) {
                    ledger.revision += 1;
                    plan.step(Action::Revoke, serial, vec![Reason::Requested]);
                }
            } else if serial.is_some() && target.contains(|c: char| c.is_ascii_digit()) {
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
