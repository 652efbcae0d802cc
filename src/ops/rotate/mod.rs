//! One step of a CA rotation, in two halves. The first takes the step in memory and says which
//! ports must be seen. The second judges the evidence and reissues the leaves.

mod guards;
mod options;
mod position;
mod step;

use std::collections::HashSet;

use super::context::{Changed, Context, OutputScope};
use super::next_step::{NextStep, why_ca_is_shared};
use super::parents;
use super::plan::Plan;
use super::reconcile::{Choices, reconcile};
use super::step::{Action, Reason, Target};
use crate::error::{ErrorKind, Objection, ObjectionKind, ProjectError, Refusal, Remedy};
use crate::keyset::{KeysetError, Phase};
use crate::notice::NoticeKind;
use crate::spec::{KeysetRef, LeafRef, Port};
use crate::state::{CaStates, State};
use crate::tls::Observation;
use guards::{Guards, Need, check_skipped_names};
use options::StepKind;
use step::Stepper;

pub(crate) use guards::unlisted_members;
pub use options::{OneStep, Rotation, RotationRun, WholeRun};
pub(crate) use options::{end_run, is_done};
pub(crate) use position::{Position, Sighting};
pub(crate) use step::{cas_ever_trusted, check_foreign_ca};

/// A step that is taken in memory, and has yet to pass its guards.
pub(crate) struct Pending<'a> {
    cx: &'a Context<'a>,
    rotation: &'a Rotation,
    state: State,
    plan: Plan,
    keysets: Vec<KeysetRef>,
    needs: Vec<Need>,
    /// The keysets whose CA was not valid before the step, and could be renewed.
    expired: Vec<KeysetRef>,
    /// For each keyset that moves away from a CA which is not etcd's alone, what shows that.
    shared: Vec<String>,
}

/// Takes the step in memory.
pub(crate) fn begin<'a>(
    cx: &'a Context<'a>,
    mut state: State,
    rotation: &'a Rotation,
) -> Result<Pending<'a>, ProjectError> {
    let mut keysets = cx.find_keysets(&rotation.keysets)?;
    parents::parents_first(cx, &mut keysets);

    let mut plan = Plan::default();
    if let StepKind::StageExisting(certificate, _) | StepKind::RenewWith(certificate) =
        &rotation.extent.kind
    {
        let [keyset] = keysets[..] else {
            return Err(cx.which_keyset(certificate.subject()));
        };
        check_foreign_ca(cx, keyset, certificate, &mut plan)?;
    }
    cx.check_store(&state)?;
    cx.require_cas(&state)?;
    cx.set_anchors(&mut state);

    let needs_renewal = |keyset: &KeysetRef| NextStep::of(cx, &state, *keyset) == NextStep::Renew;
    let expired = keysets.iter().copied().filter(needs_renewal).collect();
    let mut pending = Pending {
        cx,
        rotation,
        state,
        plan,
        keysets,
        needs: Vec::new(),
        expired,
        shared: Vec::new(),
    };
    pending.advance()?;
    Ok(pending)
}

impl<'a> Pending<'a> {
    fn advance(&mut self) -> Result<(), ProjectError> {
        let (cx, rotation) = (self.cx, self.rotation);
        let stepped_at =
            |state: &State, keyset: KeysetRef| state.ledger(&cx.wanted[keyset].name).stepped_at();
        let keysets = self.keysets.iter();
        let last_step = keysets
            .map(|&each| stepped_at(&self.state, each))
            .max()
            .flatten();
        let is_named = !rotation.keysets.is_empty();

        let mut passed_over = Vec::new();
        for &keyset in &self.keysets {
            let name = &cx.wanted[keyset].name;
            let stored = cx.stored_keyset(&self.state, keyset)?;
            let (before, was_steady) = (CaStates::of(stored), stored.phase() == Phase::Steady);
            // A CA retired in some earlier rotation is trusted again only by name.
            let may_reinstate = is_named || stepped_at(&self.state, keyset) == last_step;
            let (old, was_cross_signed) =
                (stored.ca().ok().cloned(), stored.has_cross_signed_primary());
            let steps = self.plan.steps().len();
            let why_shared = why_ca_is_shared(cx, &self.state, keyset);
            let stepper = Stepper {
                cx,
                state: &mut self.state,
                plan: &mut self.plan,
                keyset,
            };
            match stepper.take(rotation, may_reinstate) {
                Ok(()) => {}
                // With no keyset named, those outside the rotation are passed over.
                Err(refusal) if was_steady && !is_named && is_out_of_turn(&refusal) => {
                    passed_over.push(refusal)
                }
                Err(error) => return Err(error),
            }

            let is_waiting = parents::awaits_new_ca(cx, &self.state, keyset)
                || cx.stored_keyset(&self.state, keyset)?.phase() == Phase::Staged;
            let ledger = self.state.ledger_mut(name);
            ledger.must_cross_sign = is_waiting && rotation.cross_sign;
            match rotation.extent.kind {
                StepKind::Stage | StepKind::StageExisting(..) => {
                    ledger.must_rekey |= rotation.rekey;
                    if was_steady {
                        ledger.rotation_begun = rotation.extent.number;
                    }
                }
                StepKind::Rollback(Phase::Steady) => {
                    ledger.must_rekey = false;
                    ledger.end_numbered_rotation();
                }
                _ => {}
            }
            let stored = cx.stored_keyset(&self.state, keyset)?;
            let phase = stored.phase();
            if before == CaStates::of(stored) {
                if self.plan.steps().len() == steps {
                    self.plan
                        .note(NoticeKind::Unmoved, format!("{name} stays {phase}"));
                }
                continue;
            }
            if !rotation.extent.kind.is_renewal()
                && !matches!(rotation.extent.kind, StepKind::Rollback(_))
            {
                self.shared.extend(why_shared);
            }
            let reason = Reason::Rotation { phase };
            let (action, reasons, need) = if rotation.is_cross_signing() {
                let need = old
                    .filter(|_| was_cross_signed)
                    .map(|old| Need::of_cross_signer(keyset, old));
                (Action::Rotate, vec![reason, Reason::CrossSigned], need)
            } else if rotation.extent.kind.is_renewal() {
                // The key and the subject stay, so nobody can be cut off.
                (Action::RenewCa, vec![Reason::Requested], None)
            } else {
                let need = Need::of(cx, &self.state, keyset, &before);
                (Action::Rotate, vec![reason], need)
            };
            self.plan
                .step(action, Target::Keyset(name.clone()), reasons);
            self.needs.extend(need);
            // Once the old CA is retired, only this mark shows that a run has yet to restart members.
            // Without it, running again would start a new rotation.
            let is_run_ending = rotation.extent.is_driven && phase == Phase::Steady;
            let primary = stored.ca().ok().cloned();
            self.state
                .ledger_mut(name)
                .set_unfinished_run(if is_run_ending {
                    primary.as_ref()
                } else {
                    None
                });
        }
        if passed_over.len() == self.keysets.len() {
            return passed_over.into_iter().next().map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// The state as the step leaves it.
    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// The ports to probe before [`finish`](Self::finish). There are none if the rotation has
    /// evidence of its own. A member's other ports are among them, since any may tell the membership.
    pub(crate) fn ports_to_probe(&self) -> Vec<&'a Port> {
        if self.rotation.extent.evidence.is_some() {
            return Vec::new();
        }
        let guards = self.guards(&[]);
        let needed = guards.ports();
        let members: HashSet<_> = needed.iter().map(|(port, _)| &port.member).collect();
        let ports = self.cx.wanted.ports.iter();
        ports
            .filter(|port| members.contains(&port.member))
            .collect()
    }

    fn guards<'s>(&'s self, observations: &'s [&'s Observation]) -> Guards<'s> {
        Guards {
            cx: self.cx,
            state: &self.state,
            rotation: self.rotation,
            needs: &self.needs,
            shared: &self.shared,
            observations,
        }
    }

    /// Runs the guards on the rotation's evidence, or else on `probed`, and reissues the leaves.
    pub(crate) fn finish(mut self, probed: &[Observation]) -> Result<Changed, ProjectError> {
        let (cx, rotation) = (self.cx, self.rotation);
        let observations: Vec<_> = match &rotation.extent.evidence {
            Some((report, _)) => report.observations().collect(),
            None => probed.iter().collect(),
        };
        if !self.needs.is_empty() {
            check_skipped_names(cx, &rotation.skipped, &unlisted_members(cx, &observations))?;
        }

        let mut objections = self.guards(&observations).objections();
        if !objections.is_empty() && !rotation.extent.force {
            let is_down =
                |each: &Objection| matches!(each.remedy, Some(Remedy::SkipMembers { .. }));
            if objections.iter().any(is_down) {
                objections.extend(self.expired.iter().map(|&keyset| {
                    let name = &cx.wanted[keyset].name;
                    let problem = "has a CA that is not valid at this time, so its members cannot work together; renew the CA first";
                    let keysets = vec![name.clone()];
                    ObjectionKind::NoEvidence.because(problem).about(name).suggest(Remedy::RenewCa { keysets })
                }));
            }
            return Err(Refusal::Guards { objections }.into());
        }
        for objection in objections {
            let text = format!("a guard was overridden: {objection}");
            self.plan.note(NoticeKind::Forced, text);
        }
        if !self.needs.is_empty() {
            for member in &rotation.skipped {
                let text = format!(
                    "{member} was not checked. Before it starts again it needs all of its current files, leaves and trust bundles alike, or the other members may refuse it"
                );
                self.plan.note(NoticeKind::SkippedMember, text);
            }
        }

        let mut choices = Choices {
            rotating: self.keysets.clone(),
            ..Choices::default()
        };
        self.rekey(&mut choices);
        let pending = reconcile(cx, &mut self.state, &choices, &mut self.plan)?;
        let scope = OutputScope::All { overwrite: false };
        let mut changed = Changed::new(cx, self.state, self.plan, scope, pending);
        let needs = self.needs.iter().filter(|need| need.concerns_parties);
        changed.asked.guarded = needs.map(|need| need.keyset).collect();
        Ok(changed)
    }

    /// Asks for new keys under each promoted CA that has not had them yet, if this step or the
    /// stage before it asked for that. Repeating it changes nothing.
    fn rekey(&mut self, choices: &mut Choices) {
        let wanted = self.cx.wanted;
        choices.rekey = true;
        for &keyset in &self.keysets {
            let name = &wanted[keyset].name;
            let stored = self.state.keyset(name);
            let promoted = stored.filter(|stored| stored.phase() == Phase::Promoted);
            let Some(primary) = promoted.and_then(|stored| stored.ca().ok()).cloned() else {
                continue;
            };
            let was_begun_so = std::mem::take(&mut self.state.ledger_mut(name).must_rekey);
            if !self.rotation.rekey && !was_begun_so {
                continue;
            }
            let is_promoted_now = self.plan.steps().iter().any(|step| {
                step.action() == Action::Rotate && *step.acts_on() == Target::Keyset(name.clone())
            });
            if self.state.ledger_mut(name).start_rekeying(&primary) || is_promoted_now {
                let is_below = |leaf: &LeafRef| wanted[*leaf].keyset == keyset;
                choices.renew.extend(wanted.leaf_refs().filter(is_below));
            }
        }
    }
}

fn is_out_of_turn(refusal: &ProjectError) -> bool {
    refusal.kind() == ErrorKind::NoWayBack
        || matches!(refusal.cause_as(), Some(KeysetError::WrongPhase { .. }))
}
