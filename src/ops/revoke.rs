//! Revocation. It is asked for in an emergency, so it depends on nothing but the keysets that list
//! the serials, and carries out no other change of the spec.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::context::{Changed, Context, OutputScope, nearest_leaf};
use super::next_step;
use super::plan::Plan;
use super::reconcile::{Decisions, Issue, execute};
use super::step::{Action, Reason, Target};
use crate::error::{ErrorKind, ProjectError, suggestion};
use crate::keyset::{Keyset, Request};
use crate::notice::NoticeKind;
use crate::spec::{Content, KeysetRef, LeafRef, Wanted, WantedLeaf};
use crate::state::{Issued, Leaf, State};
use crate::text::{list_some, printable};
use crate::value::LeafId;
use crate::x509::write::Subject;
use crate::x509::{Fingerprint, Serial};

/// What [`Engine::revoke`](crate::Engine::revoke) revokes.
///
/// ```
/// use etcd_pki::Revocation;
///
/// let two_clients = Revocation::new("backup").also("clients/app");
/// let a_stolen_node = Revocation::member("a");
/// ```
#[derive(Clone, Debug)]
pub struct Revocation {
    pub(crate) targets: Vec<String>,
    pub(crate) members: Vec<String>,
    pub(crate) keyset: Option<String>,
    pub(crate) dry_run: bool,
}

impl Revocation {
    /// `target` is a leaf's id or a client's name, which covers every key that it has had, or else
    /// a serial in hex, which covers that certificate's key.
    pub fn new(target: &str) -> Self {
        Self::nothing().also(target)
    }

    /// Every leaf of this member, which need not be in the spec any more.
    pub fn member(name: &str) -> Self {
        Self::nothing().also_member(name)
    }

    fn nothing() -> Self {
        Self {
            targets: Vec::new(),
            members: Vec::new(),
            keyset: None,
            dry_run: false,
        }
    }

    /// Revokes another leaf or serial in the same CRL.
    #[must_use]
    pub fn also(mut self, target: &str) -> Self {
        self.targets.push(target.trim().to_owned());
        self
    }

    /// Revokes another member's leaves in the same CRL.
    #[must_use]
    pub fn also_member(mut self, name: &str) -> Self {
        self.members.push(name.trim().to_owned());
        self
    }

    /// Lists a serial on this keyset's CRL even if the store did not issue it. So that a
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

// Lists the serials, and replaces the leaves whose keys are revoked.

pub(crate) fn revoke(
    cx: &Context<'_>,
    mut state: State,
    revocation: &Revocation,
) -> Result<Changed, ProjectError> {
    let mut plan = Plan::default();
    let targets = Targets::find(cx, &state, revocation)?;
    let (keys, unknown_serials) = (targets.keys, targets.unknown_serials);
    let is_named = |keyset: &KeysetRef| {
        let mut issued = state.ledger(&cx.wanted[*keyset].name).issued().iter();
        issued.any(|issued| keys.contains(&issued.key))
            || unknown_serials.iter().any(|(named, _)| named == keyset)
    };
    let (named, others): (Vec<_>, Vec<_>) = cx.wanted.keyset_refs().partition(is_named);

    for &keyset in &named {
        let ledger = state.ledger_mut(&cx.wanted[keyset].name);
        let mut serials = ledger.revoke_keys(&keys, cx.now);
        let unknown = unknown_serials.iter().filter(|(named, _)| *named == keyset);
        serials.extend(ledger.revoke_serials(unknown.map(|(_, serial)| serial), cx.now));
        for serial in serials {
            let target = Target::Serial(serial);
            plan.step(Action::Revoke, target, vec![Reason::Requested]);
        }
    }
    // Checked only now, since revoking the serials that a store has missed is how it catches up.
    cx.check_keysets(&state, named.iter().copied())?;
    for name in others.iter().map(|&keyset| &cx.wanted[keyset].name) {
        if cx.lock_mismatch(&state, name).is_some() {
            state.take_keyset(name);
        }
    }

    let is_stored = |keyset: &KeysetRef| state.keyset(&cx.wanted[*keyset].name).is_some();
    let keysets: Vec<KeysetRef> = cx.wanted.keyset_refs().filter(is_stored).collect();
    for keyset in keysets.iter().map(|&keyset| &cx.wanted[keyset]) {
        state
            .ledger_mut(&keyset.name)
            .recover_anchors(&keyset.anchors);
    }
    state.share_revocations();

    let mut decisions = Decisions::default();
    let mut contents = contents_of_affected_leaves(cx, &state);
    let mut waiting = BTreeSet::new();
    for leaf in cx.wanted.leaf_refs() {
        if let Some(stored) = state.leaf(cx.wanted[leaf].id.as_str())
            && state.is_revoked(stored.certificate().public_key())
            && !replace(cx, &state, (leaf, stored), &mut decisions, &mut plan)
        {
            waiting.insert(cx.wanted[leaf].keyset);
        }
    }
    for keyset in keysets {
        if state.ledger(&cx.wanted[keyset].name).revoked_count() == 0 {
            continue;
        }
        contents.insert(Content::Crl(keyset));
        if !decisions.update_crl(cx, &state, keyset, &mut plan) {
            plan.has_failed = true;
            waiting.insert(keyset);
        }
    }

    for &keyset in &named {
        let members = Vec::from_iter(members_without_crl(cx, &state, keyset));
        if !members.is_empty() {
            let name = &cx.wanted[keyset].name;
            let text = format!(
                "the revocation shuts nobody out, since no output brings the CRL of {name} to {}. Add `crl: {name}` under `outputs` for each member, and apply the spec",
                list_some(&members)
            );
            plan.note(NoticeKind::CrlUndelivered, text);
            plan.has_failed = true;
        }
    }
    let text = "a revocation does nothing unless etcd runs with --client-crl-file and --peer-crl-file. It ends no connection that is already open; restarting the members does";
    plan.note(NoticeKind::RevocationLimits, text);
    plan.next = next_step::advise(cx, &state, waiting.into_iter());
    let pending = execute(cx, &mut state, decisions)?;
    let scope = OutputScope::Holding(contents);
    Ok(Changed::new(cx, state, plan, scope, pending))
}

/// The chain and key of each leaf that a revocation affects. Earlier revocations count too, so that
/// a run which was cut short gets finished. So does a leaf whose intermediate's serial is on the CRL.
fn contents_of_affected_leaves(cx: &Context<'_>, state: &State) -> HashSet<Content> {
    let mut revoked = HashSet::new();
    for keyset in &cx.wanted.keysets {
        let ledger = state.ledger(&keyset.name);
        let issued = ledger.issued().iter();
        let listed = issued.filter(|each| ledger.has_revoked(&each.serial));
        revoked.extend(listed.filter_map(|each| each.leaf.as_ref()));
    }
    let is_affected = |leaf: &LeafRef| {
        let id = &cx.wanted[*leaf].id;
        revoked.contains(id)
            || state.leaf(id.as_str()).is_some_and(|stored| {
                state.is_revoked(stored.certificate().public_key())
                    || state.sendable(&stored.keyset, stored.chain()) != stored.chain()
            })
    };
    let leaves = cx.wanted.leaf_refs().filter(is_affected);
    leaves
        .flat_map(|leaf| [Content::Chain(leaf), Content::Key(leaf)])
        .collect()
}

/// Decides to give a revoked leaf a new key. Returns false if its CA cannot do that.
fn replace(
    cx: &Context<'_>,
    state: &State,
    (leaf, stored): (LeafRef, &Leaf),
    decisions: &mut Decisions,
    plan: &mut Plan,
) -> bool {
    let wanted = &cx.wanted[leaf];
    if wanted.is_from_csr() {
        decisions.remove(&wanted.id, vec![Reason::Revoked], plan);
        plan.note_awaits_csr(&wanted.id);
        return true;
    }
    let Some(keyset) = state.keyset(&stored.keyset) else {
        return false;
    };

    let request = request_like(stored, wanted);
    if let Err(cause) = keyset.check(&request, cx.now) {
        plan.note_postponed(std::slice::from_ref(&wanted.id), &cause);
        return false;
    }
    let target = Target::Leaf(wanted.id.clone());
    plan.step(Action::Issue, target, vec![Reason::Revoked]);
    decisions.issue(Issue {
        leaf,
        keyset: stored.keyset.clone(),
        request,
        key: None,
        inherited: stored.inherited.clone(),
    });
    true
}

/// A request for the names that `stored` has now, so that no edit of the spec takes effect with it.
fn request_like(stored: &Leaf, wanted: &WantedLeaf) -> Request {
    let certificate = stored.certificate();
    let mut request = if stored.role == wanted.request.role {
        stored.inherited.added_to(&wanted.request)
    } else {
        Request::new(stored.role, "")
    };
    request.subject = Subject::of(certificate.subject());
    request.hosts = certificate.hosts();
    request.uris = certificate.uri_names();
    request.algorithm = Some(certificate.public_key().successor_algorithm());
    request.model = stored.model();
    request
}

/// The members that accept leaves of `keyset`, and to which no output brings a CRL with its serials.
fn members_without_crl<'a>(
    cx: &Context<'a>,
    state: &State,
    keyset: KeysetRef,
) -> BTreeSet<&'a str> {
    let wanted = cx.wanted;
    let own = state.keyset(&wanted[keyset].name).map(Keyset::trust_bundle);
    let own = own.unwrap_or_default();
    let accepting = wanted.keyset_refs().filter(|&other| {
        let bundle = state.bundle(&wanted[other].name).unwrap_or_default();
        own.certificates()
            .iter()
            .any(|ca| bundle.certificates().contains(ca))
    });
    // These keysets share its revocations.
    let accepting: HashSet<_> = accepting.collect();
    let carriers = wanted.outputs.iter().filter(|output| {
        let mut contents = output.shape.contents().into_iter();
        contents.any(|content| matches!(content, Content::Crl(of) if accepting.contains(&of)))
    });
    let (mut has_default, mut nodes) = (false, HashSet::new());
    for output in carriers {
        if output.stated.is_some() || output.member().is_some() {
            nodes.insert(output.member());
        }
        has_default |= output.stated.is_none();
    }

    // A member whose leaf the spec puts elsewhere does not run on the layout's own files.
    let stated = wanted.stated_holders().into_iter();
    let stated: HashSet<_> = stated
        .filter_map(|holder| Some(holder.port?.id()))
        .collect();
    let ports = wanted.trusting_ports().into_iter();
    let ports = ports.filter(|(port, trusted)| {
        let is_reached = nodes.contains(&None)
            || nodes.contains(&Some(port.node.as_str()))
            || (has_default && !stated.contains(&port.id()));
        accepting.contains(trusted) && !is_reached
    });
    ports.map(|(port, _)| port.member.as_str()).collect()
}

// What the names and serials of a revocation stand for.

#[derive(Default)]
pub(crate) struct Targets {
    /// Renewals share a key, so each certificate of a revoked key goes on the CRL.
    pub(crate) keys: HashSet<Fingerprint>,
    /// Serials that this store did not issue, each with the keyset to list it.
    pub(crate) unknown_serials: Vec<(KeysetRef, Serial)>,
}

impl Targets {
    pub(crate) fn find(
        cx: &Context<'_>,
        state: &State,
        revocation: &Revocation,
    ) -> Result<Self, ProjectError> {
        let keyset = revocation.keyset.as_deref();
        let keyset = keyset.map(|name| cx.find_keyset(name)).transpose()?;
        let keysets = cx.wanted.keysets.iter();
        let issued = keysets.flat_map(|keyset| state.ledger(&keyset.name).issued());
        let never_issued = |target: &str| match cx.check_store(state) {
            // A lost store has issued nothing, and the user should hear that it is lost.
            Err(refusal) => refusal,
            Ok(()) => {
                let nearest = nearest_leaf(issued.clone().flat_map(|each| &each.leaf), target);
                ErrorKind::Argument.error(format_args!(
                    "this store has issued nothing to `{}`; {}",
                    printable(target),
                    suggestion("the nearest leaf is", target, &nearest)
                ))
            }
        };
        let index = IssuedKeys::new(issued.clone());
        let mut targets = Self::default();

        let held = leaves_by_member(cx.wanted);
        for member in &revocation.members {
            let held = held.get(member.as_str()).into_iter().flatten();
            let found = held.map(|id| index.by_leaf.get(id.as_str()));
            if !targets.add(found.chain([index.by_member.get(member.as_str())])) {
                return Err(never_issued(member));
            }
        }

        for target in &revocation.targets {
            let ids = [target.clone(), format!("clients/{target}")];
            let serial = target.parse::<Serial>().ok();
            if targets.add(ids.map(|id| index.by_leaf.get(id.as_str())))
                || targets.add(serial.iter().map(|serial| index.by_serial.get(serial)))
            {
                continue;
            }
            let is_surely_serial = target.len() >= 8 || target.starts_with("0x");
            match (serial, keyset) {
                (Some(serial), Some(keyset)) if is_surely_serial => {
                    cx.stored_keyset(state, keyset)?;
                    targets.unknown_serials.push((keyset, serial));
                }
                (Some(_), None) if is_surely_serial => {
                    return Err(cx.which_keyset(format!(
                        "the serial {target}, which this store did not issue,"
                    )));
                }
                _ => return Err(never_issued(target)),
            }
        }
        Ok(targets)
    }

    /// Adds the keys that some look-ups found. Returns false if they found none.
    fn add<'a>(&mut self, found: impl IntoIterator<Item = Option<&'a Vec<Fingerprint>>>) -> bool {
        let mut keys = found.into_iter().flatten().flatten().peekable();
        let has_keys = keys.peek().is_some();
        self.keys.extend(keys);
        has_keys
    }
}

/// The keys of the certificates that the store has issued, under each name that a user may give.
#[derive(Default)]
struct IssuedKeys<'a> {
    by_leaf: HashMap<&'a str, Vec<Fingerprint>>,
    by_member: HashMap<&'a str, Vec<Fingerprint>>,
    by_serial: HashMap<&'a Serial, Vec<Fingerprint>>,
}

impl<'a> IssuedKeys<'a> {
    fn new(issued: impl Iterator<Item = &'a Issued>) -> Self {
        let mut index = Self::default();
        for each in issued {
            index
                .by_serial
                .entry(&each.serial)
                .or_default()
                .push(each.key);
            if let Some(id) = &each.leaf {
                index.by_leaf.entry(id.as_str()).or_default().push(each.key);
                if let Some(member) = id.member() {
                    index.by_member.entry(member).or_default().push(each.key);
                }
            }
        }
        index
    }
}

/// The leaves whose keys each member of the spec holds, even if it shares them with others. A member
/// is there under both etcd's name for it and the spec's.
fn leaves_by_member(wanted: &Wanted) -> HashMap<&str, HashSet<&LeafId>> {
    let mut own = HashMap::<_, Vec<_>>::new();
    for leaf in &wanted.leaves {
        own.entry(leaf.id.member()).or_default().push(&leaf.id);
    }

    let mut held = HashMap::<_, HashSet<_>>::new();
    for port in &wanted.ports {
        for name in port.member_names() {
            let held = held.entry(name).or_default();
            held.insert(&wanted[port.leaf].id);
            held.extend(own.get(&Some(port.member.as_str())).into_iter().flatten());
        }
    }
    for output in &wanted.outputs {
        let Some(member) = output.member() else {
            continue;
        };
        for content in output.shape.contents() {
            if let Content::Key(leaf) = content {
                held.entry(member).or_default().insert(&wanted[leaf].id);
            }
        }
    }
    held
}
