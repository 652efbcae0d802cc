//! Whose a Secret in a cluster is.

use std::collections::HashSet;

use crate::secret::{Secret, checks};
use crate::state::{Commit, Lineage, State};
use crate::store::kubernetes::{Manager, Object, Request};
use crate::value::Name;
use crate::x509::Fingerprint;

/// A label: the spec's name.
pub(super) const SPEC: &str = "etcd-pki/spec";

/// Annotations: the store's id, and the commit from which the Secret was last written.
pub(super) const STORE_ID: &str = "etcd-pki/store-id";
pub(super) const COMMIT: &str = "etcd-pki/commit";

/// What stood in their place while stores had no id: a digest of each keyset's first CA's key.
const CAS: &str = "etcd-pki/cas";

/// Whether etcd-pki sets this label or annotation itself.
pub(super) fn is_mark(key: &str) -> bool {
    [SPEC, STORE_ID, COMMIT, CAS].contains(&key)
}

/// The marks on the Secrets that one store deploys.
pub(super) struct Marks {
    pub(super) lineage: Lineage,
    /// The label's value for the spec, and then for each name that it has had.
    names: Vec<String>,
    known_cas: HashSet<String>,
    /// How many keysets have left the spec, so that their CAs are not known.
    unread_keysets: usize,
}

impl Marks {
    pub(super) fn new(name: &Name, lineage: Lineage, state: &State) -> Self {
        let label = |name: &Name| match checks::check_label(SPEC, name.as_str()) {
            Ok(()) => name.to_string(),
            Err(_) => format!("{:.32}", Fingerprint::of(name.as_str().as_bytes())),
        };
        let names = [name, &lineage.name]
            .into_iter()
            .chain(&lineage.former_names);
        let cas = state
            .keysets()
            .flat_map(|(_, keyset)| keyset.certificates());
        let ledgers = state.records().ledgers.keys();
        Self {
            names: names.map(label).collect(),
            known_cas: HashSet::from_iter(
                cas.map(|ca| format!("{:.16}", ca.public_key().fingerprint())),
            ),
            unread_keysets: ledgers.filter(|name| state.keyset(name).is_none()).count(),
            lineage,
        }
    }

    pub(super) fn spec(&self) -> &str {
        &self.names[0]
    }

    pub(super) fn selector(&self) -> String {
        format!("{SPEC} in ({})", self.names.join(","))
    }

    /// A copy that another program has made of our Secret has the marks, and is not ours.
    pub(super) fn are_on(&self, live: &Object) -> bool {
        self.is_from_this_store(live) && our_fields(live).is_some()
    }

    /// Whether it is ours, and comes from a commit that this store does not have.
    pub(super) fn is_newer(&self, live: &Object) -> bool {
        let commit = live.annotation(COMMIT).and_then(Commit::parse);
        self.are_on(live) && commit.is_some_and(|commit| !self.lineage.includes(commit))
    }

    fn is_from_this_store(&self, live: &Object) -> bool {
        if let Some(id) = live.annotation(STORE_ID) {
            return id == self.lineage.id;
        }
        // Tenants may share a root, so one CA in common is not enough.
        let cas = Vec::from_iter(live.annotation(CAS).unwrap_or_default().split(','));
        let unknown = cas
            .iter()
            .filter(|ca| !self.known_cas.contains(**ca))
            .count();
        unknown < cas.len()
            && unknown <= self.unread_keysets
            && live
                .label(SPEC)
                .is_none_or(|name| self.names.iter().any(|own| own == name))
    }

    /// Who would lose something if `secret` were written over `live`, if anyone would.
    pub(super) fn other_owner(&self, secret: &Secret, live: &Object) -> Option<String> {
        let managers = || {
            live.metadata
                .managed_fields
                .iter()
                .filter(|each| !is_us(each))
        };
        match live.label(SPEC) {
            Some(spec) if !self.is_from_this_store(live) => Some(format!(
                "etcd-pki, from another store, for the spec `{spec}`"
            )),
            // An edit by hand is drift. A tool that has set our entries would set them again.
            Some(_) => {
                let is_tool = |manager: &Manager| {
                    !manager.name.starts_with("kubectl")
                        && (manager.operation == "Apply"
                            || manager.name == "helm"
                            || declared_owner(live).is_some())
                };
                let has_our_entry = |manager: &Manager| {
                    manager
                        .keys_in(&["data"])
                        .any(|key| secret.expose_entry(key).is_some())
                };
                let tool = managers().find(|manager| is_tool(manager) && has_our_entry(manager))?;
                Some(declared_owner(live).unwrap_or(tool.name.clone()))
            }
            None => declared_owner(live).or_else(|| {
                let mut writers =
                    managers().filter(|each| each.keys_in(&["data"]).next().is_some());
                match (writers.next(), our_fields(live)) {
                    (Some(writer), _) => Some(writer.name.clone()),
                    // Someone has only taken our label off.
                    (None, Some(_)) if self.is_from_this_store(live) => None,
                    (None, _) => Some(
                        managers()
                            .next()
                            .map_or("an unknown tool", |each| &each.name)
                            .to_owned(),
                    ),
                }
            }),
        }
    }
}

fn is_us(manager: &Manager) -> bool {
    manager.name == Request::MANAGER
}

pub(super) fn our_fields(live: &Object) -> Option<&Manager> {
    let mut managers = live.metadata.managed_fields.iter();
    managers.find(|manager| is_us(manager) && manager.operation == "Apply")
}

/// Whether another tool needs the Secret, so that we must never delete it.
pub(super) fn is_shared(live: &Object) -> bool {
    let is_theirs = |key: &String| {
        let has_key = |manager: &Manager| manager.keys_in(&["data"]).any(|own| own == key);
        let mut managers = live.metadata.managed_fields.iter();
        !our_fields(live).is_some_and(has_key) && managers.any(has_key)
    };
    declared_owner(live).is_some() || live.data.keys().any(is_theirs)
}

/// The owner that the Secret's own metadata names.
fn declared_owner(live: &Object) -> Option<String> {
    if let Some(owner) = live.metadata.owner_references.first() {
        return Some(format!("the {} {}", owner.kind, owner.name));
    } else if let Some(release) = live.annotation("meta.helm.sh/release-name") {
        return Some(format!("Helm, in the release {release}"));
    } else if let Some(certificate) = live.annotation("cert-manager.io/certificate-name") {
        return Some(format!("cert-manager, for the Certificate {certificate}"));
    }
    // The spec's own `labels` may have this one.
    const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    let is_own = |ours: &Manager| {
        ours.keys_in(&["metadata", "labels"])
            .any(|key| key == MANAGED_BY)
    };
    if our_fields(live).is_some_and(is_own) {
        return None;
    }
    live.label(MANAGED_BY).map(str::to_owned)
}
