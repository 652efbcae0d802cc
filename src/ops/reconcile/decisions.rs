//! What has been decided and is yet to be made.

use std::collections::HashSet;

use crate::keyset::Request;
use crate::layout::{Content, KeysetRef, LeafRef};
use crate::notice::NoticeKind;
use crate::ops::context::Context;
use crate::plan::{Action, Plan, Reason, Target};
use crate::state::{Inherited, State};
use crate::value::{LeafId, Name};
use crate::x509::PublicKey;

#[derive(Debug, Default)]
pub(crate) struct Decisions {
    /// Parents come before their children.
    pub(super) new_cas: Vec<KeysetRef>,
    /// The keysets whose first CA is to be requested.
    pub(super) requests: Vec<KeysetRef>,
    pub(super) issues: Vec<Issue>,
    /// Leaves that are not reissued, but have fewer imported names that need keeping.
    pub(super) imported_names_to_update: Vec<(LeafRef, Inherited)>,
    pub(super) drop_keys: Vec<LeafRef>,
    pub(super) removals: HashSet<LeafId>,
    pub(super) crls: Vec<KeysetRef>,
    /// The parts of outputs that will differ.
    changing: HashSet<Content>,
}

#[derive(Debug)]
pub(crate) struct Issue {
    pub(crate) leaf: LeafRef,
    pub(crate) keyset: Name,
    pub(crate) request: Request,
    /// The key to certify, or `None` for a new one.
    pub(crate) key: Option<PublicKey>,
    pub(crate) inherited: Inherited,
}

impl Decisions {
    pub(crate) fn new_cas(&self) -> &[KeysetRef] {
        &self.new_cas
    }

    /// Whether `content` is unknown until these decisions are carried out.
    pub(crate) fn changes(&self, content: Content) -> bool {
        self.changing.contains(&content)
    }

    /// Has a preview treat `content` as something that it cannot know.
    pub(crate) fn mark_unknown(&mut self, content: Content) {
        self.changing.insert(content);
    }

    pub(crate) fn removes(&self, leaf: &LeafId) -> bool {
        self.removals.contains(leaf)
    }

    pub(super) fn create_ca(&mut self, keyset: KeysetRef) {
        self.new_cas.push(keyset);
        let parts = [Content::Bundle, Content::SignerFirst, Content::CaKey];
        self.changing.extend(parts.map(|part| part(keyset)));
    }

    pub(super) fn request_ca(&mut self, keyset: KeysetRef) {
        self.requests.push(keyset);
        self.changing.insert(Content::Request(keyset));
    }

    pub(crate) fn issue(&mut self, issue: Issue) {
        self.changing.insert(Content::Chain(issue.leaf));
        if issue.key.is_none() {
            self.changing.insert(Content::Key(issue.leaf));
        }
        self.issues.push(issue);
    }

    pub(crate) fn remove(&mut self, leaf: &LeafId, reasons: Vec<Reason>, plan: &mut Plan) {
        plan.step(Action::Remove, Target::Leaf(leaf.clone()), reasons);
        self.removals.insert(leaf.clone());
    }

    /// Decides to sign the keyset's CRL if it needs that. Returns false if no key is here to do it.
    pub(crate) fn update_crl(
        &mut self,
        cx: &Context<'_>,
        state: &State,
        keyset: KeysetRef,
        plan: &mut Plan,
    ) -> bool {
        let name = &cx.wanted[keyset].name;
        let ledger = state.ledger(name);
        let stored = state
            .keyset(name)
            .filter(|_| !self.new_cas.contains(&keyset));
        let primary = stored.and_then(|stored| stored.ca().ok());
        // etcd does not check who signed a CRL, so a staged CA can stand in for a lost key.
        let signer = stored
            .and_then(|stored| stored.signers().next())
            .map(|(ca, _)| ca);
        let can_sign = stored.is_none() || signer.is_some();

        let reason = match ledger.crl() {
            None => Reason::Missing,
            Some(crl) if crl.revoked != ledger.revoked_count() => Reason::Revoked,
            Some(_) if !can_sign => return true,
            Some(crl)
                if primary
                    .iter()
                    .chain(&signer)
                    .all(|ca| ca.fingerprint() != crl.signer) =>
            {
                Reason::NewPrimary
            }
            Some(crl) if crl.is_from_after(cx.now) && !state.is_clock_behind(cx.now) => {
                Reason::NotYetValid
            }
            Some(_) => return true,
        };
        if !can_sign {
            let is_overdue = ledger.revoked_count() > 0;
            let text = if is_overdue {
                format!(
                    "{name} has no CA key to sign a CRL with. Its revocations are recorded, and take effect once a new CA is staged"
                )
            } else {
                format!(
                    "{name} has no CA key to sign a CRL with, so it has none until a new CA is staged"
                )
            };
            plan.note(NoticeKind::NoCrl, text).leaves_work_undone = is_overdue;
            return false;
        }
        plan.step(Action::SignCrl, Target::Keyset(name.clone()), vec![reason]);
        self.crls.push(keyset);
        self.changing.insert(Content::Crl(keyset));
        true
    }
}
