//! What the names and serials of a revocation stand for.

use std::collections::{HashMap, HashSet};

use super::options::Revocation;
use crate::error::{ErrorKind, ProjectError, suggestion};
use crate::layout::{Content, KeysetRef, Wanted};
use crate::ops::context::{Context, nearest_leaf};
use crate::state::{Issued, State};
use crate::text::printable;
use crate::value::LeafId;
use crate::x509::{Fingerprint, Serial};

#[derive(Default)]
pub(super) struct Targets {
    /// Renewals share a key, so each certificate of a revoked key goes on the CRL.
    pub(super) keys: HashSet<Fingerprint>,
    /// Serials that this store did not issue, each with the keyset to list it.
    pub(super) unknown_serials: Vec<(KeysetRef, Serial)>,
}

impl Targets {
    pub(super) fn find(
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
