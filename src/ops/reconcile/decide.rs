//! The rules of issuing: what to make, and why.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::slice;

use time::{Duration, OffsetDateTime};

use super::decide_cas;
use crate::error::{ProjectError, Remedy};
use crate::keyset::{Keyset, KeysetError, Phase, Request, is_same_ca};
use crate::notice::NoticeKind;
use crate::ops::context::Context;
use crate::ops::plan::Plan;
use crate::ops::step::{Action, Reason, Target};
use crate::ops::{ca_keys, next_step};
use crate::spec::{Content, KeySource, KeysetRef, LeafRef, PortKind, WantedLeaf};
use crate::state::{Inherited, Leaf, State, without};
use crate::text::list_some;
use crate::value::{Host, LeafId, Name, show_date};
use crate::x509::write::Subject;
use crate::x509::{Certificate, PublicKey, TrustBundle};

/// What the caller asks for beyond the spec.
#[derive(Debug, Default)]
pub(crate) struct Choices {
    pub(crate) renew: HashSet<LeafRef>,
    /// Whether the leaves in `renew` get new keys.
    pub(crate) rekey: bool,
    pub(crate) new_cas: HashSet<KeysetRef>,
    pub(crate) drop_unlisted: bool,
    /// The keys of requests that have just come in.
    pub(crate) requests: HashMap<LeafRef, PublicKey>,
    /// The keysets that are taking a rotation step. While there are any, a leaf that a CA cannot
    /// issue waits, since the step may be what mends that.
    pub(crate) rotating: Vec<KeysetRef>,
}

/// Decides, and describes each decision in `plan`.
pub(super) fn decide(
    cx: &Context<'_>,
    state: &State,
    choices: &Choices,
    plan: &mut Plan,
) -> Result<Decisions, ProjectError> {
    let mut decisions = Decisions::default();
    let waiting = decide_cas(cx, state, &choices.new_cas, &mut decisions, plan)?;
    let mut decider = Decider {
        cx,
        state,
        choices,
        plan,
        peer_keysets: keysets_that_peers_trust(cx, state),
        once_implied: once_implied_hosts(cx, state),
        implied_names: implied_names(cx),
        limits: BTreeMap::new(),
        decisions,
    };
    for leaf in cx.wanted.leaf_refs() {
        if !waiting.contains(&cx.wanted[leaf].keyset) {
            decider.leaf(leaf)?;
        }
    }
    decider.leaves_not_in_spec();
    let (decisions, plan) = (&mut decider.decisions, &mut *decider.plan);
    for keyset in cx.wanted.keyset_refs() {
        if !waiting.contains(&keyset) {
            decisions.update_crl(cx, state, keyset, plan);
        }
    }
    Ok(decider.finish())
}

/// The keysets whose leaves get through a peer port's check of the chain.
pub(crate) fn keysets_that_peers_trust(cx: &Context<'_>, state: &State) -> HashSet<KeysetRef> {
    let ports = cx.wanted.trusting_ports().into_iter();
    let ports = ports.filter(|(port, _)| port.kind == PortKind::Peer);
    let mut keysets: HashSet<_> = ports.map(|(_, keyset)| keyset).collect();
    let name = |keyset: &KeysetRef| &cx.wanted[*keyset].name;
    let bundles = Vec::from_iter(keysets.iter().filter_map(|each| state.bundle(name(each))));
    let is_trusted = |ca: &Certificate| {
        let mut trusted = bundles.iter().flat_map(TrustBundle::certificates);
        trusted.any(|anchor| is_same_ca(anchor, ca) || ca.is_signed_by(anchor))
    };
    let gets_through = |each: &KeysetRef| state.signing_ca(name(each)).is_some_and(is_trusted);
    keysets.extend(cx.wanted.keyset_refs().filter(gets_through));
    keysets
}

/// The hosts that the layout gave each served leaf, and that an edit of something else would take
/// away, as when a member that was dialled by its name is given an address.
fn once_implied_hosts(cx: &Context<'_>, state: &State) -> HashMap<LeafRef, Vec<Host>> {
    let ports = state.records().holders.ports();
    let before = ports.filter(|(port, _)| !port.implied.is_empty());
    let before: HashMap<_, _> = before.map(|(port, _)| (port.id(), &port.implied)).collect();
    let mut hosts = HashMap::<_, Vec<_>>::new();
    for port in &cx.wanted.ports {
        if let Some(implied) = before.get(&port.id()) {
            let known = hosts.entry(port.leaf).or_default();
            known.extend(without(&without(implied, &port.implied_hosts), known));
        }
    }
    hosts
}

/// The member's name, for each served leaf that has it as a host only because the layout adds it.
fn implied_names<'a>(cx: &Context<'a>) -> HashMap<&'a LeafId, &'a Host> {
    let names = cx.wanted.ports.iter().filter_map(|port| {
        let name = port
            .implied_hosts
            .iter()
            .find(|host| host.dns() == Some(&port.member))?;
        Some((&cx.wanted[port.leaf].id, name))
    });
    names.collect()
}

struct Decider<'a> {
    cx: &'a Context<'a>,
    state: &'a State,
    choices: &'a Choices,
    plan: &'a mut Plan,
    peer_keysets: HashSet<KeysetRef>,
    once_implied: HashMap<LeafRef, Vec<Host>>,
    implied_names: HashMap<&'a LeafId, &'a Host>,
    limits: BTreeMap<KeysetRef, CaLimits>,
    decisions: Decisions,
}

/// The leaves that one CA cannot serve in full.
#[derive(Default)]
struct CaLimits {
    shortened: usize,
    stalled: Vec<LeafId>,
    postponed: Vec<LeafId>,
    /// Why the first of `postponed` waits.
    cause: Option<KeysetError>,
}

impl<'a> Decider<'a> {
    /// The keyset as it will sign, or `None` if its CA is yet to be made.
    fn signer(&self, keyset: KeysetRef) -> Option<&'a Keyset> {
        if self.choices.new_cas.contains(&keyset) {
            return None;
        }
        self.state.keyset(&self.cx.wanted[keyset].name)
    }

    fn ca(&self, keyset: KeysetRef) -> Option<&'a Certificate> {
        self.signer(keyset)?.primary().certificate()
    }

    /// Whether the name constraints of the keyset's CA, and of those above it, allow `host`.
    fn permits(&self, keyset: KeysetRef, host: &Host) -> bool {
        self.cx.wanted.lineage(keyset).all(|keyset| {
            let wanted = &self.cx.wanted[keyset];
            let stated = wanted.profile.constraints.iter();
            let refused = stated.filter_map(|each| each.first_refused(slice::from_ref(host), &[]));
            refused.count() == 0 && self.state.permits(&wanted.name, host)
        })
    }

    fn ca_end(&self, keyset: KeysetRef) -> OffsetDateTime {
        let validity = self.cx.wanted[keyset].profile.validity.duration();
        self.ca(keyset)
            .map_or(self.cx.now.saturating_add(validity), Certificate::not_after)
    }

    fn leaf(&mut self, leaf: LeafRef) -> Result<(), ProjectError> {
        let wanted = &self.cx.wanted[leaf];
        let stored = self.state.leaf(wanted.id.as_str());
        let target = || Target::Leaf(wanted.id.clone());

        let inherited = self.inherited(leaf, stored);
        let request = self.request(wanted, stored, &inherited);
        self.plan.note_unlisted(&wanted.id, &inherited);

        let ca = self.ca(wanted.keyset);
        let mut reasons = match stored {
            Some(stored) => reasons(self.cx, self.state, (wanted, &request), stored, ca),
            None => vec![Reason::Missing],
        };
        let given_key = self.choices.requests.get(&leaf);
        let is_asked_for = self.choices.renew.contains(&leaf);
        if stored.is_some() && (is_asked_for || given_key.is_some()) {
            reasons.push(Reason::Requested);
        }

        let is_rekeyed = is_asked_for && self.choices.rekey;
        let needs_new_key = reasons.iter().any(rules_out_key)
            || (is_rekeyed && !wanted.is_from_csr())
            // Starting over may follow the loss of a store that knew these keys as revoked.
            || self.choices.new_cas.contains(&wanted.keyset);
        let kept_key = match stored {
            Some(stored) if !needs_new_key => Some(stored.certificate().public_key()),
            _ => None,
        };
        let key = given_key.or(kept_key).cloned();

        if wanted.is_from_csr() {
            if key.is_none() || is_rekeyed {
                self.plan.note_awaits_csr(&wanted.id);
            }
            if key.is_none() {
                if stored.is_some() {
                    self.decisions.remove(&wanted.id, reasons, self.plan);
                }
                return Ok(());
            }
            if stored.is_some_and(|stored| stored.has_key()) {
                self.plan
                    .step(Action::DropKey, target(), vec![Reason::KeyHolderChanged]);
                self.decisions.drop_keys.push(leaf);
            }
        }

        if reasons.is_empty() || !self.can_issue(wanted, &request, &reasons)? {
            if stored.is_some_and(|stored| stored.inherited != inherited) {
                self.decisions
                    .imported_names_to_update
                    .push((leaf, inherited));
            }
            return Ok(());
        }

        let keeps_key = key.is_some() && key.as_ref() == kept_key;
        let action = if keeps_key {
            Action::Renew
        } else {
            Action::Issue
        };
        self.plan.step(action, target(), reasons);
        let keyset = self.cx.wanted[wanted.keyset].name.clone();
        self.decisions.issue(Issue {
            leaf,
            keyset,
            request,
            key,
            inherited,
        });
        Ok(())
    }

    /// What a leaf keeps although the spec does not ask for it.
    fn inherited(&self, leaf: LeafRef, stored: Option<&Leaf>) -> Inherited {
        let mut inherited = stored
            .map(|stored| stored.inherited.clone())
            .unwrap_or_default();
        if self.choices.drop_unlisted {
            return inherited.without_names().beyond(&self.cx.wanted[leaf]);
        }
        let implied = self.once_implied.get(&leaf).map_or(&[][..], Vec::as_slice);
        inherited.hosts.extend(without(implied, &inherited.hosts));
        inherited.beyond(&self.cx.wanted[leaf])
    }

    /// The spec's request, with all that the leaf keeps.
    fn request(
        &self,
        wanted: &WantedLeaf,
        stored: Option<&Leaf>,
        inherited: &Inherited,
    ) -> Request {
        let mut request = inherited.added_to(&wanted.request);
        let Some(stored) = stored else {
            if self.peer_keysets.contains(&wanted.keyset) {
                request.keep_off_peer_port(|host| self.permits(wanted.keyset, host));
            }
            return request;
        };
        let certificate = stored.certificate();
        let joins_peers = self.peer_keysets.contains(&wanted.keyset)
            && stored.keyset != self.cx.wanted[wanted.keyset].name;
        if joins_peers || Host::lead_nowhere(&certificate.hosts()) {
            request.keep_off_peer_port(|host| self.permits(wanted.keyset, host));
        }
        let algorithm = certificate.public_key().successor_algorithm();
        if wanted.key.is_none() && self.cx.spec.profile().check_key(algorithm).is_ok() {
            request.algorithm = Some(algorithm);
        }
        request.model = stored.model();
        // Nobody dials a member by a name that its imported leaf has never had.
        if let Some(name) = self.implied_names.get(&wanted.id)
            && request.model.is_some()
            && request.hosts.len() > 1
        {
            request
                .hosts
                .retain(|host| host != *name || certificate.covers(host));
        }
        request
    }

    /// Whether the CA can do the leaf any good. Keeps track of why not, or that it can do only some.
    fn can_issue(
        &mut self,
        wanted: &WantedLeaf,
        request: &Request,
        reasons: &[Reason],
    ) -> Result<bool, ProjectError> {
        let (now, end) = (self.cx.now, self.ca_end(wanted.keyset));
        if matches!(reasons, [Reason::Due { not_after }] if end <= now.max(*not_after)) {
            let limits = self.limits.entry(wanted.keyset).or_default();
            limits.stalled.push(wanted.id.clone());
            return Ok(false);
        }

        if let Some(signer) = self.signer(wanted.keyset)
            && let Err(cause) = signer
                .check(request, now)
                .and_then(|()| self.check_outgoing_signer(wanted.keyset, signer))
        {
            let is_spent = matches!(
                cause,
                KeysetError::Expired { .. } | KeysetError::NotYetValid { .. }
            );
            // A CA that cannot sign must not block the rotation that replaces it.
            let may_wait = cause == KeysetError::NoKey
                || signer.phase() == Phase::Staged
                || (is_spent && !self.choices.rotating.is_empty());
            if !may_wait {
                let keyset = &self.cx.wanted[wanted.keyset].name;
                return Err(ProjectError::issuing(keyset, &wanted.id, cause));
            }
            let limits = self.limits.entry(wanted.keyset).or_default();
            limits.postponed.push(wanted.id.clone());
            limits.cause.get_or_insert(cause);
            return Ok(false);
        }

        if end - now < request.validity.duration() - Duration::SECOND {
            self.limits.entry(wanted.keyset).or_default().shortened += 1;
        }
        Ok(true)
    }

    /// A token that has lost its key must not block the rotation that replaces it either.
    fn check_outgoing_signer(&self, keyset: KeysetRef, signer: &Keyset) -> Result<(), KeysetError> {
        if self.choices.rotating.contains(&keyset) && signer.phase() == Phase::Staged {
            return ca_keys::check_signer_answers(self.cx, signer);
        }
        Ok(())
    }

    fn leaves_not_in_spec(&mut self) {
        let wanted: HashSet<&LeafId> = self.cx.wanted.leaves.iter().map(|leaf| &leaf.id).collect();
        for (id, leaf) in self.state.leaves().filter(|(id, _)| !wanted.contains(id)) {
            self.decisions
                .remove(id, vec![Reason::NotInSpec], self.plan);
            let not_after = leaf.certificate().not_after();
            if not_after > self.cx.now && !self.state.is_revoked(leaf.certificate().public_key()) {
                let text = format!(
                    "the certificate of {id} stays valid until {}. To shut its holder out, revoke it",
                    show_date(not_after)
                );
                self.plan
                    .note(NoticeKind::StillValid, text)
                    .suggest(Remedy::Revoke { leaf: id.clone() });
            }
        }
    }

    /// Says once for each CA what it could not do, and what to do next.
    fn finish(mut self) -> Decisions {
        let now = self.cx.now;
        let is_ahead = |(_, leaf): (_, &Leaf)| now < leaf.certificate().not_before();
        if self.state.is_clock_behind(now) && self.state.leaves().any(is_ahead) {
            let text = "this clock is more than 30 days behind earlier runs, so leaves that seem to start in the future were left alone. Set the clock";
            self.plan.note(NoticeKind::ClockBehind, text);
        }

        let limits = std::mem::take(&mut self.limits);
        let needs_advice = |keyset: &KeysetRef| {
            let ledger = self.state.ledger(&self.cx.wanted[*keyset].name);
            let has_request = ledger.request().is_some();
            self.signer(*keyset).is_some()
                && (has_request
                    || limits.contains_key(keyset)
                    || self.choices.rotating.contains(keyset))
        };
        let keysets = self.cx.wanted.keyset_refs().filter(needs_advice);
        let advice = next_step::advise(self.cx, self.state, keysets);
        self.plan.next.extend(advice);

        for (keyset, limits) in limits {
            let not_after = self.ca_end(keyset);
            if limits.shortened > 0 {
                let keyset = self.cx.wanted[keyset].name.clone();
                let text = format!(
                    "{} of the leaves of {keyset} are shortened to end with their CA on {}",
                    limits.shortened,
                    show_date(not_after)
                );
                self.plan.note(NoticeKind::Shortened, text);
            }
            if !limits.stalled.is_empty() {
                let text = format!(
                    "due and not renewed: {}. The CA ends on {}, so a renewal would gain no time",
                    list_some(&limits.stalled),
                    show_date(not_after)
                );
                self.plan.note(NoticeKind::Stalled, text);
            }
            if let Some(cause) = limits.cause {
                self.plan.note_postponed(&limits.postponed, &cause);
            }
        }
        self.decisions
    }
}

fn rules_out_key(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::Revoked | Reason::KeyChanged { .. } | Reason::KeyHolderChanged
    )
}

// What has been decided and is yet to be made.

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
    pub(crate) fn issues(&self) -> &[Issue] {
        &self.issues
    }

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

        let mut cas = primary.into_iter().chain(signer);
        let reason = match ledger.crl() {
            None => Reason::Missing,
            Some(crl) if crl.revoked != ledger.revoked_count() => Reason::Revoked,
            Some(_) if !can_sign => return true,
            Some(crl) if cas.all(|ca| ca.fingerprint() != crl.signer) => Reason::NewPrimary,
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

// Every reason for which a stored leaf will not do.

/// `request` is the spec's, with what the leaf inherits. `signer` is the CA that will sign, unless
/// that is yet to be made.
pub(super) fn reasons(
    cx: &Context<'_>,
    state: &State,
    (wanted, request): (&WantedLeaf, &Request),
    stored: &Leaf,
    signer: Option<&Certificate>,
) -> Vec<Reason> {
    let certificate = stored.certificate();
    let mut reasons = Vec::new();

    if state.is_revoked(certificate.public_key()) {
        reasons.push(Reason::Revoked);
    }
    if signer.map(Certificate::fingerprint) != Some(stored.signer)
        || stored.keyset != cx.wanted[wanted.keyset].name
    {
        reasons.push(Reason::NewPrimary);
    }

    let not_after = certificate.not_after();
    if cx.now >= stored.renew_after(wanted, state) {
        reasons.push(Reason::Due { not_after });
    }
    if cx.now < certificate.not_before() && !state.is_clock_behind(cx.now) {
        reasons.push(Reason::NotYetValid);
    }

    let hosts = certificate.hosts();
    let added = without(&request.hosts, &hosts);
    let removed = without(&hosts, &request.hosts);
    if !added.is_empty() || !removed.is_empty() {
        reasons.push(Reason::HostsChanged { added, removed });
    }
    let subject = Subject::of(certificate.subject());
    if subject != request.subject {
        let (from, to) = (subject.to_string(), request.subject.to_string());
        reasons.push(Reason::SubjectChanged { from, to });
    }
    let uris = certificate.uri_names();
    if !without(&request.uris, &uris).is_empty() || !without(&uris, &request.uris).is_empty() {
        reasons.push(Reason::UrisChanged);
    }
    if stored.role != request.role || !request.usages.iter().all(|&each| certificate.allows(each)) {
        reasons.push(Reason::RoleChanged);
    }

    if let Some(KeySource::Generated(algorithm)) = wanted.key
        && certificate.public_key().algorithm() != Some(algorithm)
    {
        reasons.push(Reason::KeyChanged { algorithm });
    }
    if !stored.has_key() && !wanted.is_from_csr() {
        reasons.push(Reason::KeyHolderChanged);
    }
    reasons
}
