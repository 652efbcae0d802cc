//! What each step does to one keyset.

use super::options::{Rotation, StepKind};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{CaKey, Issuer, Keyset, KeysetError, Phase, check_parent, has_twin};
use crate::ops::ca_keys::{self, ExternalKeyStore};
use crate::ops::context::Context;
use crate::ops::next_step::is_ca_due;
use crate::ops::parents;
use crate::ops::plan::Plan;
use crate::ops::step::{Action, Reason, Target};
use crate::spec::{KeysetRef, SignedBy};
use crate::state::State;
use crate::value::Name;
use crate::x509::{Certificate, KeyError, PrivateKey};

/// One keyset that is taking a step.
pub(super) struct Stepper<'a> {
    pub(super) cx: &'a Context<'a>,
    pub(super) state: &'a mut State,
    pub(super) plan: &'a mut Plan,
    pub(super) keyset: KeysetRef,
}

impl<'a> Stepper<'a> {
    /// Does nothing to a keyset that has taken the step already.
    pub(super) fn take(
        mut self,
        rotation: &Rotation,
        may_reinstate: bool,
    ) -> Result<(), ProjectError> {
        let (cx, now) = (self.cx, self.cx.now);
        if rotation.is_cross_signing() {
            let stored = self.stored()?;
            let is_repeated = match &rotation.extent.kind {
                StepKind::StageExisting(ca, _) => stored.ca() == Ok(ca),
                _ => true,
            };
            if is_repeated && stored.is_cross_signed() {
                return Ok(());
            }
            check(cx, self.keyset, stored)?;
        }

        match (&rotation.extent.kind, self.stored()?.phase()) {
            (StepKind::Stage, Phase::Staged)
            | (StepKind::Promote, Phase::Promoted)
            | (StepKind::Retire, Phase::Steady) => {}
            (StepKind::Stage, _) => self.stage()?,
            (StepKind::StageExisting(ca, key), _) => self.stage_existing(ca, key.as_ref())?,
            (StepKind::Promote, _) => self.change(|stored| stored.promote(now))?,
            (StepKind::Retire, _) => self.change(|stored| stored.retire(now))?,
            (StepKind::Renew, _) => self.renew()?,
            (StepKind::RenewWith(ca), _) => self.renew_with(ca)?,
            (&StepKind::Rollback(to), from) => self.roll_back(from, to, may_reinstate)?,
        }

        // A CA that is only requested so far is cross-signed by a later call.
        if rotation.is_cross_signing() && self.stored()?.phase() == Phase::Staged {
            // Afterwards no probe could tell who has restarted.
            let is_twin =
                |ca: &&Certificate| has_twin(cas_ever_trusted(self.state, self.name()), ca);
            if let Some(twin) = self.stored()?.newer().find(is_twin) {
                let subject = twin.subject().clone();
                return Err(self.error(KeysetError::Twin { subject }));
            }
            let cross = self.change(|stored| {
                stored.cross_sign(&ca_keys::signing_copy(cx, stored.key()?)?, now)
            })?;
            self.state.add_cross_certificate(self.name(), cross);
        }
        Ok(())
    }

    fn stage(&mut self) -> Result<(), ProjectError> {
        let (cx, keyset) = (self.cx, self.keyset);
        self.change(|stored| stored.expect(Phase::Steady))?;
        if cx.wanted[keyset].signed_by == SignedBy::Request {
            if !parents::awaits_new_ca(cx, self.state, keyset) {
                parents::check_successor(cx, self.state, keyset)?;
                parents::request_new(cx, self.state, keyset).map_err(|cause| self.error(cause))?;
                self.describe(Action::RequestCa);
            }
            return Ok(());
        }

        // A parent that cannot sign is found out before a key is made on a token.
        parents::issuer(cx, self.state, keyset)?;
        parents::check_successor(cx, self.state, keyset)?;
        self.withdraw_request()?;
        let key = ca_keys::new_key(cx, self.state, keyset).map_err(|cause| self.error(cause))?;
        let new = parents::new_ca(cx, self.state, keyset, key)?;
        self.change(|stored| stored.stage_new(new, cx.now))?;
        parents::record_issuers(cx, self.state);
        parents::note_short_life(cx, self.state, keyset, self.plan);
        // The constraints that it has kept may rule out a leaf, which must not wait for the promotion.
        let mut staged = self.stored()?.newer();
        staged.try_for_each(|ca| parents::check_leaves_under(cx, keyset, ca))
    }

    fn stage_existing(
        &mut self,
        ca: &Certificate,
        key: Option<&PrivateKey>,
    ) -> Result<(), ProjectError> {
        let cx = self.cx;
        if has_twin(cas_ever_trusted(self.state, self.name()), ca) {
            let subject = ca.subject().clone();
            return Err(self.error(KeysetError::Twin { subject }));
        } else if self.stored()?.newer().any(|staged| staged == ca) {
            return Ok(());
        }
        let key = match key {
            Some(key) => CaKey::InMemory(key.duplicate()),
            None => self
                .find_key(ca)
                .map_err(|cause| ProjectError::keyset(self.name(), cause))?,
        };
        self.change(|stored| stored.expect(Phase::Steady))?;
        self.withdraw_request()?;
        ca_keys::record(cx, self.state, self.keyset, &key);
        self.change(|stored| stored.stage_foreign(ca.clone(), key, cx.now))
    }

    fn find_key(&self, ca: &Certificate) -> Result<CaKey, KeysetError> {
        let key_store =
            ExternalKeyStore::of(self.cx.wanted, self.keyset).ok_or(KeysetError::NoKey)?;
        let found = key_store.provider.find(ca.public_key());
        let signer = found.map_err(KeyError::signer)?;
        signer.map(CaKey::External).ok_or(KeysetError::NoKey)
    }

    fn renew(&mut self) -> Result<(), ProjectError> {
        let (cx, keyset, stored) = (self.cx, self.keyset, self.stored()?);
        if is_freshly_renewed(cx, keyset, stored) {
            return Ok(());
        }
        // A CA from before the keyset had a parent signs itself again.
        let ca = stored.ca().map_err(|cause| self.error(cause))?.clone();
        let parent = match &cx.wanted[keyset].signed_by {
            _ if ca.is_self_issued() => None,
            SignedBy::Request => return self.request_renewal(),
            SignedBy::Vault(mount) if !cx.is_preview => {
                let key = stored.key().map_err(|cause| self.error(cause))?.duplicate();
                let subject = ca.subject().der();
                let renewed = parents::sign_in_vault(cx, self.state, keyset, mount, &key, subject)?;
                self.renew_with(&renewed)?;
                parents::note_short_life(cx, self.state, keyset, self.plan);
                return Ok(());
            }
            _ => parents::issuer(cx, self.state, keyset)?,
        };
        self.change(|stored| {
            let issuer = match parent {
                Some(parent) => parent,
                None => Issuer {
                    certificate: ca,
                    key: ca_keys::signing_copy(cx, stored.key()?)?,
                },
            };
            stored.renew(cx.wanted[keyset].profile.validity, &issuer, cx.now)
        })
    }

    fn request_renewal(&mut self) -> Result<(), ProjectError> {
        if parents::awaits_new_ca(self.cx, self.state, self.keyset) {
            return Err(self.error(KeysetError::RequestPending));
        }
        if self.state.ledger(self.name()).request().is_none() {
            parents::request_renewal(self.cx, self.state, self.keyset)
                .map_err(|cause| self.error(cause))?;
            self.describe(Action::RequestCa);
        }
        Ok(())
    }

    fn renew_with(&mut self, ca: &Certificate) -> Result<(), ProjectError> {
        let now = self.cx.now;
        if self.stored()?.ca() != Ok(ca) {
            self.change(|stored| stored.renew_with(ca.clone(), now))?;
            if !parents::awaits_new_ca(self.cx, self.state, self.keyset) {
                self.state.ledger_mut(self.name()).set_request(None);
            }
        }
        Ok(())
    }

    fn roll_back(
        &mut self,
        from: Phase,
        to: Phase,
        may_reinstate: bool,
    ) -> Result<(), ProjectError> {
        let now = self.cx.now;
        let primary = self.stored()?.ca().ok().cloned();
        let is_possible = self.change(|stored| {
            match (from, to) {
                _ if from == to => {}
                (Phase::Staged, Phase::Steady) => stored.unstage(now),
                (Phase::Promoted, Phase::Staged) => stored.demote(now)?,
                (Phase::Promoted, _) => stored.demote(now).map(|()| stored.unstage(now))?,
                (Phase::Steady, Phase::Promoted) if may_reinstate && stored.reinstate() => {}
                (Phase::Steady, Phase::Staged) if may_reinstate && stored.reinstate() => {
                    stored.demote(now)?
                }
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if !is_possible {
            let message = format!(
                "{} has no earlier {to} phase to go back to; the status shows where it stands",
                self.name()
            );
            return Err(ErrorKind::NoWayBack
                .error(message)
                .suggest([Remedy::Status]));
        }

        let signing = self.stored()?.ca().ok().map(Certificate::public_key);
        if let Some(demoted) = primary.filter(|ca| Some(ca.public_key()) != signing) {
            self.state.remove_cross_certificate(self.name(), &demoted);
        }
        if to == Phase::Steady {
            self.withdraw_request()?;
        }
        Ok(())
    }

    fn withdraw_request(&mut self) -> Result<(), ProjectError> {
        let now = self.cx.now;
        if self.state.ledger(self.name()).request().is_some() {
            self.change(|stored| {
                stored.withdraw_requested(now);
                Ok(())
            })?;
            self.state.ledger_mut(self.name()).set_request(None);
            self.describe(Action::WithdrawRequest);
        }
        Ok(())
    }

    fn describe(&mut self, action: Action) {
        let target = Target::Keyset(self.name().clone());
        self.plan.step(action, target, vec![Reason::Requested]);
    }

    fn name(&self) -> &'a Name {
        &self.cx.wanted[self.keyset].name
    }

    fn stored(&self) -> Result<&Keyset, ProjectError> {
        self.cx.stored_keyset(self.state, self.keyset)
    }

    fn change<T>(
        &mut self,
        change: impl FnOnce(&mut Keyset) -> Result<T, KeysetError>,
    ) -> Result<T, ProjectError> {
        let stored = self.state.keyset_mut(self.name());
        let changed = stored.ok_or(KeysetError::NoPrimary).and_then(change);
        changed.map_err(|cause| self.error(cause))
    }

    /// A signer that fails is an error. Any other cause is a refusal of the step.
    fn error(&self, cause: KeysetError) -> ProjectError {
        match cause {
            KeysetError::Key(
                KeyError::Signer(_) | KeyError::SignerUnavailable(_) | KeyError::BadSignature,
            ) => ProjectError::keyset(self.name(), cause),
            cause => ProjectError::rotating(self.name(), cause),
        }
    }
}

fn is_freshly_renewed(cx: &Context<'_>, keyset: KeysetRef, stored: &Keyset) -> bool {
    stored.is_renewing()
        && stored.ca().is_ok_and(|ca| ca.not_before() <= cx.now)
        && !is_ca_due(cx, keyset, stored)
}

/// Every CA that a member which trusts the keyset may still have in memory.
pub(crate) fn cas_ever_trusted<'a>(
    state: &'a State,
    keyset: &Name,
) -> impl Iterator<Item = &'a Certificate> + use<'a> {
    let own = state.held_cas(keyset);
    own.chain(state.ledger(keyset).anchors_ever())
}

/// Checks that a CA from elsewhere could serve as the keyset's primary.
pub(crate) fn check_foreign_ca(
    cx: &Context<'_>,
    keyset: KeysetRef,
    ca: &Certificate,
    plan: &mut Plan,
) -> Result<(), ProjectError> {
    let algorithm = ca.public_key().successor_algorithm();
    if let Some(limit) = cx.spec.profile().limit_against(algorithm) {
        let consumer = limit.program;
        return Err(ErrorKind::Import.error(format_args!(
            "{} has a {} key, which {consumer} cannot load; use an RSA CA",
            ca.subject(),
            ca.public_key()
        )));
    }
    plan.notices
        .extend(cx.spec.section.rules().warning_about(ca));
    parents::check_leaves_under(cx, keyset, ca)
}

// Where the short rotation cannot work.

/// Checks that the primary can vouch for a new CA and its leaves.
pub(super) fn check(
    cx: &Context<'_>,
    keyset: KeysetRef,
    stored: &Keyset,
) -> Result<(), ProjectError> {
    let name = &cx.wanted[keyset].name;
    let refuse = |reason: String| {
        let message = format!("{name} cannot be cross-signed: {reason}. Take the long rotation");
        let keysets = vec![name.clone()];
        ErrorKind::NoCrossSigning
            .error(message)
            .suggest([Remedy::Stage { keysets }])
    };
    if let Some(reason) = cx.spec.profile().why_no_cross_signing {
        return Err(refuse(reason.to_owned()));
    }
    let old = stored.ca().map_err(|cause| refuse(cause.to_string()))?;
    check_parent(old, stored.primary().key(), cx.now).map_err(|cause| match cause {
        KeysetError::NoKey => refuse(format!("the key of {} is lost", old.subject())),
        KeysetError::PathLength { .. } => refuse(cause.to_string()),
        cause => ProjectError::rotating(name, cause),
    })?;
    parents::check_leaves_under(cx, keyset, old).map_err(|cause| refuse(cause.to_string()))
}
