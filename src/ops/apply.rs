//! Brings the state into line with the spec.

use super::context::{Changed, Context, OutputScope, Overrides, no_ca};
use super::next_step;
use super::plan::Plan;
use super::reconcile::{Choices, awaiting_import, reconcile};
use super::step::{Action, Reason, Target};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::notice::NoticeKind;
use crate::spec::KeysetRef;
use crate::state::State;

/// What [`Engine::apply`](crate::Engine::apply) does beyond following the spec. The default is
/// nothing.
///
/// ```
/// use etcd_pki::{Action, ApplyOptions, Engine, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// engine.apply(&ApplyOptions::default(), now)?;
///
/// // Replace one leaf and its key, although it is not due.
/// let outcome = engine.apply(&ApplyOptions::default().renew("a/peer").rekey(true), now)?;
/// let step = &outcome.plan().steps()[0];
/// assert_eq!((step.action(), step.target()), (Action::Issue, "a/peer"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ApplyOptions {
    renew: Vec<String>,
    renew_all: bool,
    rekey: bool,
    new_cas: Vec<String>,
    drop_unlisted: bool,
    overwrite: bool,
    pub(crate) locked: bool,
    pub(crate) no_outputs: bool,
    pub(crate) overrides: Overrides,
}

impl ApplyOptions {
    /// Reissues this leaf, due or not. A client may be named without `clients/`.
    #[must_use]
    pub fn renew(mut self, leaf: &str) -> Self {
        self.renew.push(leaf.to_owned());
        self
    }

    /// Reissues every leaf.
    #[must_use]
    pub fn renew_all(mut self, yes: bool) -> Self {
        self.renew_all = yes;
        self
    }

    /// Gives the leaves named for renewal new keys. With none named, that is an error.
    #[must_use]
    pub fn rekey(mut self, yes: bool) -> Self {
        self.rekey = yes;
        self
    }

    /// Starts a keyset over with a CA that nothing trusts yet. This is no rotation: whatever runs
    /// on the old CA is cut off. The old CAs stay in the store, distrusted.
    #[must_use]
    pub fn new_ca(mut self, keyset: &str) -> Self {
        self.new_cas.push(keyset.to_owned());
        self
    }

    /// Drops the hosts, URIs, subjects and trusted CAs that are kept although the spec lacks them.
    #[must_use]
    pub fn drop_unlisted(mut self, yes: bool) -> Self {
        self.drop_unlisted = yes;
        self
    }

    /// Replaces outputs that hold someone else's work, after saving them in the store.
    #[must_use]
    pub fn overwrite(mut self, yes: bool) -> Self {
        self.overwrite = yes;
        self
    }

    /// Makes no CA and leaves `pki.lock` as it is, as a pipeline should.
    #[must_use]
    pub fn locked(mut self, yes: bool) -> Self {
        self.locked = yes;
        self
    }

    /// Has a [`Project`](crate::Project) neither read nor write `out`, for a runner that keeps no
    /// files. An [`Engine`](crate::Engine) then makes no Secret or file.
    #[must_use]
    pub fn no_outputs(mut self, yes: bool) -> Self {
        self.no_outputs = yes;
        self
    }

    /// Goes on though connections that work would fail. The plan's notices say which.
    #[must_use]
    pub fn force(mut self, yes: bool) -> Self {
        self.overrides.force = yes;
        self
    }

    /// Puts the keys of an encrypted store back in the clear, if the spec has no `encryption`.
    /// Otherwise such a spec is refused, since it may only be out of date.
    #[must_use]
    pub fn decrypt(mut self, yes: bool) -> Self {
        self.overrides.decrypt = yes;
        self
    }

    /// Encrypts the store to the spec's recipients even though no identity at hand would open it.
    #[must_use]
    pub fn hand_over(mut self, yes: bool) -> Self {
        self.overrides.hand_over = yes;
        self
    }

    /// Follows the spec even though it undoes an edit that `pki.lock` has not seen, or has another
    /// name than the store's.
    #[must_use]
    pub fn use_this_spec(mut self, yes: bool) -> Self {
        self.overrides.this_spec = yes;
        self
    }

    /// Goes on with a store whose copy has taken its place, or with a copy whose original has moved
    /// on. What was done on the other one is lost to this one.
    #[must_use]
    pub fn use_this_store(mut self, yes: bool) -> Self {
        self.overrides.this_store = yes;
        self
    }

    /// Refuses an option that would have no effect.
    pub(crate) fn check(&self, has_folder: bool, has_recipients: bool) -> Result<(), ProjectError> {
        let fault = if self.rekey && !self.renew_all && self.renew.is_empty() {
            "new keys go only to leaves that are renewed; name those, or renew all"
        } else if self.overwrite && (self.no_outputs || !has_folder) {
            "nothing can be overwritten, since this call writes no outputs; leave that option out"
        } else if self.overrides.decrypt && has_recipients {
            "the spec still has `encryption`; take that out to decrypt the store"
        } else if self.overrides.hand_over && !has_recipients {
            "there is nobody to hand the store over to; list the recipients under `encryption`"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Argument.error(fault))
    }
}

pub(crate) fn apply(
    cx: &Context<'_>,
    mut state: State,
    options: &ApplyOptions,
) -> Result<Changed, ProjectError> {
    let mut choices = Choices {
        renew: options
            .renew
            .iter()
            .map(|id| cx.find_leaf(id))
            .collect::<Result<_, _>>()?,
        new_cas: options
            .new_cas
            .iter()
            .map(|name| cx.find_keyset(name))
            .collect::<Result<_, _>>()?,
        rekey: options.rekey,
        drop_unlisted: options.drop_unlisted,
        ..Choices::default()
    };
    if options.renew_all {
        choices.renew.extend(cx.wanted.leaf_refs());
    }

    let kept = cx
        .wanted
        .keyset_refs()
        .filter(|keyset| !choices.new_cas.contains(keyset));
    cx.check_keysets(&state, kept)?;
    if options.locked {
        check_leaves_are_kept(cx, &state)?;
        cx.require_cas(&state)?;
        if let Some(&keyset) = choices.new_cas.iter().min() {
            return Err(no_ca(&cx.wanted[keyset].name));
        }
    }

    let awaited = awaiting_import(cx, &state, &choices.new_cas);
    if cx.is_preview && !awaited.is_empty() {
        return Ok(Changed::without_outputs(
            cx,
            state,
            plan_of_import(cx, &awaited),
        ));
    }

    let mut plan = Plan::default();
    let pending = reconcile(cx, &mut state, &choices, &mut plan)?;
    plan.notices.extend(cx.spec.notices_on_applying());
    next_step::note_due_cas(cx, &state, &pending, &mut plan);
    plan.has_failed = !plan.is_complete();
    let scope = OutputScope::All {
        overwrite: options.overwrite,
    };
    let mut changed = Changed::new(cx, state, plan, scope, pending);
    changed.asked.started_over = choices.new_cas;
    changed.asked.drops_unlisted = choices.drop_unlisted;
    Ok(changed)
}

/// What an import must bring before the spec can be applied, so that a derived spec can be reviewed.
fn plan_of_import(cx: &Context<'_>, awaited: &[KeysetRef]) -> Plan {
    let mut plan = Plan::default();
    let keysets = awaited
        .iter()
        .map(|&keyset| Target::Keyset(cx.wanted[keyset].name.clone()));
    let leaves = cx
        .wanted
        .leaves
        .iter()
        .filter(|leaf| awaited.contains(&leaf.keyset));
    for target in keysets.chain(leaves.map(|leaf| Target::Leaf(leaf.id.clone()))) {
        plan.step(Action::Import, target, vec![Reason::Missing]);
    }
    let text = "the cluster already runs, so the spec cannot be applied until its CAs are imported";
    plan.note(NoticeKind::NoCaYet, text).suggest(Remedy::Import);
    plan
}

/// Refuses keysets that `pki.lock` knows but whose leaves and ledgers are gone.
fn check_leaves_are_kept(cx: &Context<'_>, state: &State) -> Result<(), ProjectError> {
    let gap = "etcd-pki/state.json, with its leaves, is missing; an apply that is not locked issues them anew";
    let lost = state
        .keysets()
        .filter(|(name, _)| cx.pins.contains_key(*name) && !state.has_ledger(name));
    cx.refuse_gaps(
        lost.map(|(name, _)| (name.clone(), gap.to_owned()))
            .collect(),
    )
}
