//! Refuses a change that would break a connection which works.
//!
//! Files reach their holders one by one, so a caller with new files meets a port with old ones, and
//! the other way round. A connection has two halves: the port judges the caller's chain, and the
//! caller judges the port's. Most holders load one of a few trust files, so each chain is put to the
//! verifier once for each distinct trust file, and a pair of holders is looked for only on a failure.

use std::collections::{BTreeSet, HashMap, HashSet};

use rayon::prelude::*;

use super::context::{Changed, Context, OutputScope};
use super::prospect::Prospect;
use super::reconcile::Decisions;
use crate::error::{ErrorKind, ProjectError, Remedy, lines};
use crate::keyset::is_same_ca;
use crate::notice::NoticeKind;
use crate::report::Severity;
use crate::spec::{
    Content, Form, Holder, KeysetRef, LeafRef, Payload, Place, Port, PortKind, WantedOutput,
};
use crate::state::{HolderRecord, Holders, State};
use crate::text::{group_by, list_first};
use crate::verify::Verifier;
use crate::x509::{Certificate, Role};

/// How many broken connections a message names.
const NAMED: usize = 6;

const OLD: usize = 0;
const NEW: usize = 1;

/// What the caller has plainly asked for, so that it is no cause for a refusal.
#[derive(Debug, Default)]
pub(crate) struct Asked {
    /// The keysets that start over with a new CA.
    pub(super) started_over: HashSet<KeysetRef>,
    /// The keysets whose step has passed the guards, which know more than the store does.
    pub(super) guarded: HashSet<KeysetRef>,
    pub(super) drops_unlisted: bool,
}

/// What a change means for the holders.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// Whether the outputs differ from files that were imported.
    pub(super) replaces_imported: bool,
    /// The leaves whose holders get other CAs.
    pub(super) with_new_trust: HashSet<LeafRef>,
}

/// Judges the outputs of a change against those that they replace, and records them as the latest.
///
/// `hands_out_all` says that the caller gets every output, whatever the change's scope.
pub(crate) fn check(
    cx: &Context<'_>,
    changed: &mut Changed,
    hands_out_all: bool,
) -> Result<(), ProjectError> {
    let scope = match &changed.scope {
        _ if hands_out_all => None,
        OutputScope::All { .. } => None,
        OutputScope::Holding(contents) => Some(contents),
        OutputScope::None => return Ok(()),
    };
    let comparison = Comparison::new(cx, &changed.state, &changed.pending, scope)?;
    let (meant, unmeant): (Vec<_>, Vec<_>) = (comparison.breaks(&changed.asked).into_iter())
        .partition(|each| each.is_meant || cx.overrides.force);
    refuse(&unmeant)?;
    if !meant.is_empty() {
        let text = format!(
            "these connections fail until both sides have the new files and have restarted, or for good: {}",
            list_first(
                NAMED,
                BTreeSet::from_iter(meant.iter().map(|each| &each.connection))
            )
        );
        changed.plan.note(NoticeKind::CutsOff, text);
    }

    changed.effects = comparison.effects();
    let mut holders = comparison.after;
    if scope.is_none() {
        holders
            .unfound
            .clone_from(&changed.state.records().holders.unfound);
        holders
            .unfound
            .retain(|keyset| changed.state.keyset(keyset).is_none());
        changed.state.records_mut().holders = holders;
    }
    Ok(())
}

/// The same for outputs that are made from the store as it is, under a spec that may have changed.
pub(crate) fn check_unchanged(cx: &Context<'_>, state: &State) -> Result<(), ProjectError> {
    let pending = Decisions::default();
    refuse(&Comparison::new(cx, state, &pending, None)?.breaks(&Asked::default()))
}

fn refuse(breaks: &[Break]) -> Result<(), ProjectError> {
    if breaks.is_empty() {
        return Ok(());
    }
    let distinct = group_by(breaks, |each| &each.connection);
    let named = distinct.iter().take(NAMED);
    let named = named.map(|alike| format!("{}: {}", alike[0].connection, alike[0].cause));
    let more = (distinct.len() > NAMED).then(|| format!("and {} more", distinct.len() - NAMED));
    let ways = BTreeSet::from_iter(breaks.iter().map(|each| each.safe_way));
    let message = format!(
        "this would break connections that work:{}\n{}",
        lines(named.chain(more)),
        Vec::from_iter(ways.into_iter().map(SafeWay::words)).join("\n")
    );
    Err(ErrorKind::BreaksConnection
        .error(message)
        .suggest([Remedy::Force]))
}

/// A connection that works, and would fail.
struct Break {
    connection: String,
    cause: String,
    safe_way: SafeWay,
    is_meant: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SafeWay {
    SendChain,
    TrustFirst,
    TrustUntilMoved,
    KeepUnlistedCa,
    KeepFile,
}

impl SafeWay {
    fn words(self) -> &'static str {
        match self {
            Self::SendChain => {
                "Write `chain` in place of `certificate` under `outputs`, so that the leaf is sent with the CAs above it. The long rotation needs no such chain"
            }
            Self::TrustFirst => {
                "Undo the edit, and first add the new CA to the `alsoTrust` of the keysets in use, deploy that, and restart. To have a new keyset made, list it under `keysets` and give it to one new client. Then move the leaves, with the old CAs in the `alsoTrust` of the new keyset"
            }
            Self::TrustUntilMoved => {
                "Keep the old CA trusted, through `alsoTrust`, until every holder has a leaf of the new one"
            }
            Self::KeepUnlistedCa => {
                "List that CA under the `alsoTrust` of the keyset or of that one output, or drop what is unlisted"
            }
            Self::KeepFile => {
                "Check what `outputs` puts at each path. A holder needs a leaf with its own hosts, and the key of that leaf"
            }
        }
    }
}

/// One holder, with its old files and its new ones.
struct Change<'a> {
    before: &'a HolderRecord,
    leaf: LeafRef,
    port: Option<&'a Port>,
    chains: [Vec<Certificate>; 2],
    /// Numbers in [`Comparison::trust`].
    trust: [usize; 2],
    /// Whether its new file leaves out certificates that the store has for the leaf.
    lacks_chain: bool,
    /// Why its new files are of no use, whoever judges them.
    fault: Option<String>,
}

impl Change<'_> {
    fn name(&self) -> String {
        match self.port {
            Some(port) => format!("the {} port of {}", port.kind, port.member),
            None => self.before.leaf.to_string(),
        }
    }
}

struct Comparison<'a> {
    cx: &'a Context<'a>,
    state: &'a State,
    changes: Vec<Change<'a>>,
    /// The old trust files and the new.
    trust: Holders,
    after: Holders,
}

impl<'a> Comparison<'a> {
    /// With a `scope`, only the outputs that hold one of those contents are written.
    fn new(
        cx: &'a Context<'a>,
        state: &'a State,
        pending: &'a Decisions,
        scope: Option<&HashSet<Content>>,
    ) -> Result<Self, ProjectError> {
        let before = &state.records().holders;
        let mut this = Self {
            cx,
            state,
            changes: Vec::new(),
            trust: Holders::default(),
            after: Holders::default(),
        };
        if cx.is_preview && before.list.is_empty() {
            return Ok(this);
        }
        let prospect = Prospect::new(cx, state, pending)?;
        let holders;
        (holders, this.after) = prospect.holders();
        let has_new_leaves = state.has_replaced_leaves() || !pending.issues().is_empty();
        if before.list.is_empty() || (*before == this.after && !has_new_leaves) {
            return Ok(this);
        }

        let successors = Successors::new(cx, &holders, scope);
        for record in &before.list {
            for (holder, position) in successors.of(record) {
                let change = this.change(&prospect, &successors, record, holder, position);
                this.changes.extend(change);
            }
        }
        Ok(this)
    }

    /// `holder` is at `position` in the new record. A path goes before it: whatever the spec now
    /// writes to a file is what the old holder will read.
    fn change(
        &mut self,
        prospect: &Prospect<'_>,
        successors: &Successors<'a>,
        before: &'a HolderRecord,
        holder: Holder<'a>,
        position: usize,
    ) -> Option<Change<'a>> {
        let (keyset, old_chain) = self.state.leaf_before(&before.leaf)?;
        let mut chains = [
            self.state.sendable(keyset, old_chain),
            prospect.chain(holder.leaf)?,
        ];
        let after = &self.after.list[position];
        let lacks_chain = after.leaf_alone && chains[NEW].len() > 1;
        for (chain, is_alone) in chains.iter_mut().zip([before.leaf_alone, after.leaf_alone]) {
            chain.truncate(if is_alone { 1 } else { usize::MAX });
        }

        let old_trust = self
            .trust
            .add_trust(self.state.records().holders.trust(before.trust));
        let new_trust = match successors.payload_at(before.files.trust.as_deref()) {
            // A leaf that has signed itself may be its own trust file.
            Some(payload) if payload.parts.first() == Some(&Content::Chain(holder.leaf)) => {
                self.trust.add_trust(&chains[NEW])
            }
            Some(payload) => self.trust.add_trust(&prospect.cas_in(payload)),
            None => self.trust.add_trust(self.after.trust(after.trust)),
        };
        let at =
            |path: &Option<String>| Some((path.clone()?, successors.payload_at(path.as_deref())?));
        let wrong_key = at(&before.files.key)
            .filter(|(_, payload)| !payload.parts.contains(&Content::Key(holder.leaf)));
        let unreadable = at(&before.files.certificate).filter(|(_, payload)| {
            payload.parts.first() != Some(&Content::Chain(holder.leaf))
                || (payload.form == Form::LeafInDer && !before.leaf_alone)
        });
        let fault = match (wrong_key, unreadable) {
            (_, Some((path, _))) => Some(format!(
                "{path} would no longer hold its certificate in PEM"
            )),
            (Some((path, _)), _) => {
                Some(format!("{path} would not hold the key of its certificate"))
            }
            (None, None) => None,
        };
        Some(Change {
            before,
            leaf: holder.leaf,
            port: successors.port_of(before),
            chains,
            trust: [old_trust, new_trust],
            lacks_chain,
            fault,
        })
    }

    fn breaks(&self, asked: &Asked) -> Vec<Break> {
        let numbers = BTreeSet::from_iter(self.changes.iter().flat_map(|change| change.trust));
        let verifiers = numbers.into_iter().map(|number| {
            let cas = self.trust.trust(number).iter().cloned().collect();
            (
                number,
                Verifier::named("the trust file", cas, self.cx.now).without_gateway(),
            )
        });
        let judge = Judge {
            comparison: self,
            asked,
            verifiers: verifiers.collect(),
        };

        let mut breaks = Vec::new();
        for kind in [PortKind::Client, PortKind::Peer, PortKind::Manager] {
            let serves = |change: &&Change<'_>| change.port.is_some_and(|port| port.kind == kind);
            // A client is not meant to reach a peer port, even where one CA lets it.
            let calls = |change: &&Change<'_>| match change.port {
                Some(port) => port.kind == kind,
                // It goes on calling the same ports, whichever leaf its files come to hold.
                None => {
                    let before = self.cx.wanted.find_leaf(change.before.leaf.as_str());
                    let role = self.cx.wanted[before.unwrap_or(change.leaf)].request.role;
                    (role == Role::Peer) == (kind == PortKind::Peer)
                }
            };
            let ports = Vec::from_iter(self.changes.iter().filter(serves));
            let mut callers = Vec::from_iter(self.changes.iter().filter(calls));
            // A message names the first that fails, and a client is the likelier caller.
            callers.sort_by_key(|caller| caller.port.is_some());
            breaks.extend(judge.half(&ports, Role::Server, &callers));
            breaks.extend(judge.half(&callers, Role::Client, &ports));
        }
        breaks.extend(
            self.changes
                .iter()
                .filter_map(|change| self.own_break(change, asked)),
        );
        breaks
    }

    /// What fails whoever is at the other end, be it a caller that the spec does not list.
    fn own_break(&self, change: &Change<'_>, asked: &Asked) -> Option<Break> {
        let is_meant = asked
            .started_over
            .contains(&self.cx.wanted[change.leaf].keyset);
        let broken = |connection: String, cause: String, safe_way| {
            Some(Break {
                connection,
                cause,
                safe_way,
                is_meant,
            })
        };
        if let Some(fault) = &change.fault {
            return broken(
                format!("all of {}", change.name()),
                fault.clone(),
                SafeWay::KeepFile,
            );
        }

        // The spec's own leaf for a port has every host that the spec has not given up.
        let port = change.port?;
        let [old, new] = change.chains.each_ref().map(|chain| &chain[0]);
        let mut hosts = self.cx.wanted[port.leaf].request.hosts.iter();
        if change.leaf != port.leaf
            && let Some(host) = hosts.find(|host| old.covers(host) && !new.covers(host))
        {
            let cause = format!("{} does not have that name", self.cx.wanted[change.leaf].id);
            return broken(
                format!("any caller to {}, at {host}", change.name()),
                cause,
                SafeWay::KeepFile,
            );
        }

        let keyset = &self.cx.wanted[self.cx.wanted[change.leaf].keyset].name;
        let is_unlisted = |ca: &&Certificate| {
            let mut own = self
                .state
                .keyset(keyset)
                .into_iter()
                .flat_map(|each| each.certificates());
            ca.not_after() > self.cx.now && !own.any(|own| own == *ca)
        };
        let lost = self.lost(change.trust).find(is_unlisted)?;
        let connection = format!(
            "a caller with a leaf of {} to {}",
            lost.subject(),
            change.name()
        );
        Some(Break {
            connection,
            cause: "the imported trust file has that CA, and the new one would not".to_owned(),
            safe_way: SafeWay::KeepUnlistedCa,
            // Nobody can have taken a CA out of the spec that was never in it.
            is_meant: !change.before.imported || asked.drops_unlisted || is_meant,
        })
    }

    /// The CAs of the first trust file that the second lacks.
    fn lost(&self, [from, to]: [usize; 2]) -> impl Iterator<Item = &Certificate> {
        let (from, to) = (self.trust.trust(from), self.trust.trust(to));
        from.iter()
            .filter(|ca| !to.iter().any(|kept| is_same_ca(kept, ca)))
    }

    fn effects(&self) -> Effects {
        let mut effects = Effects::default();
        for change in &self.changes {
            let [old, new] = change.trust;
            // An intermediate below a CA that is loaded is trusted already.
            let is_news = |ca: &Certificate| {
                !self
                    .trust
                    .trust(old)
                    .iter()
                    .any(|root| ca.is_signed_by(root))
            };
            let has_new_trust = old != new
                && (self.lost([old, new]).next().is_some() || self.lost([new, old]).any(is_news));
            if has_new_trust {
                effects.with_new_trust.insert(change.leaf);
            }
            effects.replaces_imported |=
                change.before.imported && change.chains[OLD] != change.chains[NEW];
        }
        effects
    }
}

/// Finds who takes the place of an old holder.
struct Successors<'a> {
    /// Each new holder with its position in the record.
    by_sign: HashMap<Sign, Vec<(Holder<'a>, usize)>>,
    ports: HashMap<Sign, &'a Port>,
    payloads: HashMap<String, &'a Payload>,
}

/// Something that an old holder and a new one have in common. The first that matches counts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Sign {
    File(String),
    Port(String, PortKind),
    /// A member may be renamed and stay where it is.
    Url(String),
    Client(String),
}

impl<'a> Successors<'a> {
    fn new(cx: &Context<'a>, holders: &[Holder<'a>], scope: Option<&HashSet<Content>>) -> Self {
        let wanted = cx.wanted;
        let signs_of = |port: &Port| {
            [
                Sign::Port(port.member.clone(), port.kind),
                Sign::Url(port.url.to_string()),
            ]
        };
        let is_written = |output: &&WantedOutput| {
            scope.is_none_or(|scope| {
                output
                    .shape
                    .contents()
                    .iter()
                    .any(|each| scope.contains(each))
            })
        };
        let leaves: Option<HashSet<_>> = scope.map(|_| {
            let written = wanted.outputs.iter().filter(is_written);
            written.flat_map(|output| output.shape.contents()).collect()
        });

        let mut by_sign = HashMap::<_, Vec<_>>::new();
        for (position, &holder) in holders.iter().enumerate() {
            if leaves
                .as_ref()
                .is_some_and(|written| !written.contains(&Content::Chain(holder.leaf)))
            {
                continue;
            }
            let file = holder
                .certificate
                .map(|place| Sign::File(place.to_string()));
            let owner = match holder.port {
                Some(port) => signs_of(port).to_vec(),
                None => vec![Sign::Client(wanted[holder.leaf].id.to_string())],
            };
            for sign in file.into_iter().chain(owner) {
                by_sign.entry(sign).or_default().push((holder, position));
            }
        }
        let ports = wanted
            .ports
            .iter()
            .flat_map(|port| signs_of(port).map(|sign| (sign, port)));
        let stated = wanted
            .outputs_known_by_path()
            .filter(is_written)
            .flat_map(Place::all_in);
        Self {
            by_sign,
            ports: ports.collect(),
            payloads: stated
                .map(|place| (place.to_string(), place.payload))
                .collect(),
        }
    }

    fn owner_signs(record: &HolderRecord) -> Vec<Sign> {
        match &record.port {
            Some(port) => vec![
                Sign::Port(port.member.clone(), port.kind),
                Sign::Url(port.url.to_string()),
            ],
            None => vec![Sign::Client(record.leaf.to_string())],
        }
    }

    /// There is none for a member, a port or a client that was taken out of the spec.
    fn of(&self, record: &HolderRecord) -> Vec<(Holder<'a>, usize)> {
        if record.port.is_some() && self.port_of(record).is_none() {
            return Vec::new();
        }
        let file = record.files.certificate.clone().map(Sign::File);
        if let Some(&first) = file.and_then(|file| self.by_sign.get(&file)?.first()) {
            return vec![first];
        }
        let mut signs = Self::owner_signs(record).into_iter();
        let all = signs
            .find_map(|sign| self.by_sign.get(&sign))
            .map_or(&[][..], Vec::as_slice);
        // One that ran on the layout's own files goes on with those, and any other with the spec's.
        let wants_stated = record.imported || record.files.certificate.is_some();
        let alike = all
            .iter()
            .filter(|(holder, _)| holder.certificate.is_some() == wants_stated);
        let alike = Vec::from_iter(alike.copied());
        if alike.is_empty() {
            all.to_vec()
        } else {
            alike
        }
    }

    fn port_of(&self, record: &HolderRecord) -> Option<&'a Port> {
        let mut signs = Self::owner_signs(record).into_iter();
        signs.find_map(|sign| self.ports.get(&sign)).copied()
    }

    fn payload_at(&self, path: Option<&str>) -> Option<&'a Payload> {
        self.payloads.get(path?).copied()
    }
}

struct Judge<'a> {
    comparison: &'a Comparison<'a>,
    asked: &'a Asked,
    verifiers: HashMap<usize, Verifier>,
}

impl Judge<'_> {
    /// The breaks where one of `senders` shows its chain in `role`, and one of `receivers` judges it.
    fn half(&self, senders: &[&Change<'_>], role: Role, receivers: &[&Change<'_>]) -> Vec<Break> {
        let classes = group_by(receivers.iter().copied(), |receiver| receiver.trust);
        let breaks = senders.par_iter().flat_map_iter(|sender| {
            classes
                .iter()
                .filter_map(move |class| self.break_between(sender, role, class))
        });
        breaks.collect()
    }

    /// All of `class` have the same old trust file, and the same new one.
    fn break_between(
        &self,
        sender: &Change<'_>,
        role: Role,
        class: &[&Change<'_>],
    ) -> Option<Break> {
        let (comparison, trust) = (self.comparison, class[0].trust);
        let has_new_chain = sender.chains[OLD] != sender.chains[NEW];
        let has_same_cas = trust[OLD] == trust[NEW] || {
            let kept = comparison.trust.trust(trust[NEW]);
            comparison
                .trust
                .trust(trust[OLD])
                .iter()
                .all(|ca| kept.contains(ca))
        };
        let stages = [
            (NEW, OLD, has_new_chain),
            (NEW, NEW, has_new_chain && !has_same_cas),
            (OLD, NEW, !has_same_cas),
        ];
        let (chain, cas, cause) = stages
            .into_iter()
            .filter(|(.., can_fail)| *can_fail)
            .find_map(|(chain, cas, _)| {
                Some((
                    chain,
                    cas,
                    self.refusal(&sender.chains[chain], role, trust[cas])?,
                ))
            })?;

        let other_role = if role == Role::Server {
            Role::Client
        } else {
            Role::Server
        };
        let worked = |from: &Change<'_>, role, to: &Change<'_>| {
            !comparison
                .state
                .is_revoked(from.chains[OLD][0].public_key())
                && self
                    .refusal(&from.chains[OLD], role, to.trust[OLD])
                    .is_none()
        };
        if !worked(sender, role, class[0]) || self.has_passed_guards(sender, trust) {
            return None;
        }
        // A port stands for the callers that were given what it was, and that the spec does not list.
        let is_itself = |receiver: &Change<'_>| std::ptr::eq(receiver.before, sender.before);
        let others = class.iter().filter(|receiver| !is_itself(receiver));
        let mut others = others.filter(|receiver| worked(receiver, other_role, sender));
        let receiver = others
            .next()
            .or(class.iter().find(|receiver| is_itself(receiver)))?;

        let (caller, port) = if role == Role::Server {
            (*receiver, sender)
        } else {
            (sender, *receiver)
        };
        let caller_name = match caller.port {
            Some(_) if is_itself(receiver) => "a caller".to_owned(),
            Some(port) => port.member.clone(),
            None => caller.name(),
        };
        let [whose_leaf, whose_cas] = if role == Role::Server {
            ["port", "caller"]
        } else {
            ["caller", "port"]
        };
        let age = ["old", "new"];
        Some(Break {
            connection: format!("{caller_name} to {}", port.name()),
            cause: format!(
                "with the {whose_leaf}'s {} leaf and the {whose_cas}'s {} CAs, {cause}",
                age[chain], age[cas]
            ),
            safe_way: match cas {
                _ if sender.lacks_chain && chain == NEW => SafeWay::SendChain,
                OLD => SafeWay::TrustFirst,
                _ => SafeWay::TrustUntilMoved,
            },
            is_meant: self
                .asked
                .started_over
                .contains(&comparison.cx.wanted[sender.leaf].keyset),
        })
    }

    /// Whether the receiver follows the sender's keyset, and running members were seen to be ready
    /// for that keyset's step.
    fn has_passed_guards(&self, sender: &Change<'_>, trust: [usize; 2]) -> bool {
        let Comparison { cx, state, .. } = self.comparison;
        let keyset = cx.wanted[sender.leaf].keyset;
        let name = &cx.wanted[keyset].name;
        let [old, new] = trust.map(|number| self.comparison.trust.trust(number));
        // kOps takes steps in the same keyset, and rolls its nodes itself.
        (self.asked.guarded.contains(&keyset) || state.has_foreign_step(name))
            && state
                .leaf_before(&sender.before.leaf)
                .is_some_and(|(before, _)| before == name)
            && state.keyset(name).is_some_and(|stored| {
                stored.certificates().any(|ca| old.contains(ca))
                    && stored
                        .trust_bundle()
                        .certificates()
                        .iter()
                        .all(|ca| new.contains(ca))
            })
    }

    /// Why etcd would not take `chain` in `role`.
    fn refusal(&self, chain: &[Certificate], role: Role, trust: usize) -> Option<String> {
        let report = self.verifiers[&trust].check_chain("the leaf", chain, role);
        let mut findings = report.findings().iter();
        let error = findings.find(|finding| finding.severity() == Severity::Error)?;
        Some(error.message().to_owned())
    }
}
