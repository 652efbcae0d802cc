//! Compares the Secrets in a cluster with what they should hold, and makes them so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use data_encoding::BASE64;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::ownership::{COMMIT, Marks, SPEC, STORE_ID, is_mark, is_shared, our_fields};
use super::render::Renderer;
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::notice::{Advice, NoticeKind};
use crate::ops::{Action, Context, DeployOptions, Plan, Reason, Target};
use crate::secret::Secret;
use crate::spec::{Content, Shape};
use crate::state::{Lineage, State};
use crate::store::Interrupted;
use crate::store::kubernetes::{KubernetesClient, Manager, Object, Request};
use crate::text::list_some;
use crate::tls::side_by_side;

/// Where `kubectl apply` keeps a copy of the whole Secret, keys included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// No Secret has this resource version. An apply that states it can only create one.
const MUST_BE_NEW: &str = "1";

/// A namespace and a name.
type Id = (String, String);

/// The differences between a cluster and what it should hold.
pub(crate) struct ClusterChanges<'a> {
    client: &'a KubernetesClient,
    marks: Marks,
    writes: Vec<Write>,
    /// Ours, and no longer in the spec.
    stale: Vec<(Id, Object)>,
    prunes: bool,
    /// A Secret that is up to date. If a run only prunes, this one gets the commit's stamp, so that
    /// an older copy of the store cannot bring the others back.
    witness: Option<Write>,
    /// Whether the cluster has any Secret of this store's.
    pub(crate) holds_ours: bool,
    /// Ours, from a commit that the store lacks.
    pub(crate) newer: Vec<String>,
    /// Those that other tools own, each with its owner.
    pub(crate) owned: Vec<(String, String)>,
}

struct Write {
    id: Id,
    secret: Secret,
    live: Option<Object>,
    reason: Reason,
    /// Whether a trust bundle that may be loaded is replaced.
    changes_trust: bool,
    /// Whether it must be deleted first, since its type or its being immutable forbids the change.
    is_replaced: bool,
}

impl<'a> ClusterChanges<'a> {
    /// Changes nothing, and sends no key.
    pub(crate) fn find(
        client: &'a KubernetesClient,
        cx: &Context<'_>,
        state: &State,
        lineage: Lineage,
        options: &DeployOptions,
    ) -> Result<Self, ProjectError> {
        let wanted = cx.wanted;
        let marks = Marks::new(cx.spec.cluster_name(), lineage, state);
        let renderer = Renderer::new(wanted, state);
        let (mut secrets, mut waiting) = (BTreeMap::new(), BTreeSet::new());
        for output in &wanted.outputs {
            let Shape::Secret { name, .. } = &output.shape else {
                continue;
            };
            match renderer.secret(&output.shape)? {
                Some(secret) => {
                    let namespace = secret.namespace().ok_or_else(|| {
                        ErrorKind::Spec.error(format_args!("the spec does not say which namespace {name} belongs in; set `namespace`"))
                    })?;
                    secrets.insert(
                        (namespace.to_owned(), name.clone()),
                        (secret, &output.shape),
                    );
                }
                None => {
                    waiting.insert(name);
                }
            }
        }

        let namespaces = secrets.keys().map(|(namespace, _)| namespace).collect();
        let mut marked = list_marked(client, &marks, namespaces, options.prune)?;
        let unmarked = Vec::from_iter(secrets.keys().filter(|id| !marked.contains_key(*id)));
        for found in side_by_side(&unmarked, |id| client.get(&id.0, &id.1).map_err(failed(id))) {
            marked.extend(found?.map(|live| (id_of(&live), live)));
        }
        let holds_ours = marked.values().any(|live| marks.are_on(live));
        let newer = marked.iter().filter(|(_, live)| marks.is_newer(live));
        let newer = newer.map(|(id, _)| full_name(id)).collect();

        let (mut writes, mut owned, mut witness) = (Vec::new(), Vec::new(), None);
        for (id, (secret, shape)) in secrets {
            let mut write = Write {
                live: marked.remove(&id),
                id,
                secret,
                reason: Reason::Missing,
                changes_trust: false,
                is_replaced: false,
            };
            if let Some(live) = &write.live {
                let mut fields = different_entries(&write.secret, live);
                write.changes_trust = trust_entries(shape).any(|key| fields.contains(&key));
                let has_other_type =
                    live.secret_type != write.secret.secret_type() && !is_shared(live);
                write.is_replaced = has_other_type || (live.immutable && !fields.is_empty());
                fields.extend(has_other_type.then_some("type"));
                fields.extend(different_metadata(&write.secret, live));
                // The marks of an earlier release are brought up to date, but they are no drift.
                let lacks_id = live.annotation(STORE_ID).is_none() && !options.dry_run;
                if !marks.are_on(live)
                    || marks.is_newer(live)
                    || lacks_id
                    || live.label(SPEC) != Some(marks.spec())
                {
                    fields.push("owner");
                }
                if fields.is_empty() {
                    witness = witness.or(Some(write));
                    continue;
                }
                let owner = marks.other_owner(&write.secret, live);
                owned.extend(owner.map(|owner| (full_name(&write.id), owner)));
                let fields = fields.into_iter().map(str::to_owned).collect();
                write.reason = Reason::Differs { fields };
            }
            writes.push(write);
        }

        marked.retain(|(_, name), live| marks.are_on(live) && !waiting.contains(name));
        Ok(Self {
            client,
            marks,
            writes,
            stale: marked.into_iter().collect(),
            prunes: options.prune,
            witness,
            holds_ours,
            newer,
            owned,
        })
    }

    /// Has the Secrets stamped with this lineage's last commit.
    pub(crate) fn stamp_with(&mut self, lineage: &Lineage) {
        self.marks.lineage = lineage.clone();
    }

    pub(crate) fn describe(&self, cx: &Context<'_>, plan: &mut Plan) {
        let target = |(namespace, name): &Id| Target::Secret {
            namespace: namespace.clone(),
            name: name.clone(),
        };
        for write in &self.writes {
            plan.step(Action::Write, target(&write.id), vec![write.reason.clone()]);
        }
        let (pruned, left): (Vec<_>, Vec<_>) =
            (self.stale.iter()).partition(|(_, live)| self.is_pruned(live));
        for (id, _) in pruned {
            plan.step(Action::Delete, target(id), vec![Reason::NotInSpec]);
        }
        let left = list_some(&Vec::from_iter(left.iter().map(|(id, _)| full_name(id))));
        if !left.is_empty() && self.prunes {
            let text = format!(
                "no longer in the spec, but another tool has a part in them, so remove our entries yourself: {left}"
            );
            plan.note(NoticeKind::NotPruned, text);
        } else if !left.is_empty() {
            let text =
                format!("deployed earlier, no longer in the spec, and left in place: {left}");
            plan.note(NoticeKind::NotPruned, text)
                .suggest(Remedy::Prune);
        }
        for output in &cx.wanted.outputs {
            if let Shape::Patch { name, .. } = &output.shape {
                let text = format!(
                    "{name} belongs to the deployment's operator, and is not deployed. Patch it with the output {}",
                    output.path
                );
                plan.note(NoticeKind::NotPatched, text);
            }
        }

        let reloading = self.writes.iter().filter(|write| write.changes_trust);
        let reloading: Vec<_> = reloading.map(|write| full_name(&write.id)).collect();
        if !reloading.is_empty() {
            let text = format!(
                "CAs load only at a start, so restart what mounts these, one member at a time: {}",
                list_some(&reloading)
            );
            plan.next.push(Advice::new(text, None));
        }
        let frozen = self.writes.iter().filter(|write| {
            write.is_replaced && write.live.as_ref().is_some_and(|live| live.immutable)
        });
        let frozen: Vec<_> = frozen.map(|write| full_name(&write.id)).collect();
        if !frozen.is_empty() {
            let text = format!(
                "a pod never sees an immutable Secret change, so restart what mounts these, one member at a time: {}",
                list_some(&frozen)
            );
            plan.next.push(Advice::new(text, None));
        }
    }

    /// Has the server check every change, and make none.
    pub(crate) fn check(&self) -> Result<(), Interrupted> {
        self.send(true)
    }

    /// Each write holds only if the Secret is still as it was read. Otherwise the race is lost.
    pub(crate) fn make(&self) -> Result<(), Interrupted> {
        self.send(false)
    }

    fn send(&self, is_dry_run: bool) -> Result<(), Interrupted> {
        // After one failure, the requests that have not begun are left out.
        let has_failed = AtomicBool::new(false);
        let attempt = |id: &Id, request: &dyn Fn() -> io::Result<bool>| {
            if has_failed.load(Ordering::Relaxed) {
                return Ok(());
            }
            let sent = match request().map_err(failed(id)) {
                Ok(true) => return Ok(()),
                Ok(false) => Err(Interrupted::LostRace),
                Err(error) => Err(error.into()),
            };
            has_failed.store(true, Ordering::Relaxed);
            sent
        };
        let pruned = Vec::from_iter(self.stale.iter().filter(|(_, live)| self.is_pruned(live)));
        let writes = match &self.witness {
            Some(witness) if self.writes.is_empty() && !pruned.is_empty() => {
                std::slice::from_ref(witness)
            }
            _ => &self.writes,
        };
        let written = side_by_side(writes, |write| {
            attempt(&write.id, &|| self.write(write, is_dry_run))
        });
        written.into_iter().collect::<Result<(), _>>()?;
        let deleted = side_by_side(&pruned, |(id, live)| {
            attempt(id, &|| self.client.delete(live, is_dry_run))
        });
        deleted.into_iter().collect()
    }

    fn is_pruned(&self, live: &Object) -> bool {
        self.prunes && !is_shared(live)
    }

    /// Returns false if the Secret has changed since it was read.
    fn write(&self, write: &Write, is_dry_run: bool) -> io::Result<bool> {
        let (namespace, name) = &write.id;
        let send = |request: Request| self.client.write(&request.dry_run(is_dry_run));
        let mut manifest = json!(write.secret);
        let metadata = &mut manifest["metadata"];
        metadata["labels"][SPEC] = json!(self.marks.spec());
        metadata["annotations"][STORE_ID] = json!(self.marks.lineage.id);
        metadata["annotations"][COMMIT] = json!(self.marks.lineage.commit().to_string());

        let live = match &write.live {
            Some(live) if write.is_replaced => return self.replace(live, manifest, is_dry_run),
            Some(live) => live,
            None => {
                metadata["resourceVersion"] = json!(MUST_BE_NEW);
                return Ok(send(Request::apply(namespace, name, &manifest))?.is_some());
            }
        };
        let mut version = live.metadata.resource_version.clone();
        if live.annotation(LAST_APPLIED).is_some() {
            let metadata =
                json!({ "resourceVersion": version, "annotations": { LAST_APPLIED: null } });
            match send(Request::merge(
                namespace,
                name,
                &json!({ "metadata": metadata }),
            ))? {
                Some(cleaned) => version = cleaned.metadata.resource_version,
                None => return Ok(false),
            }
        }
        metadata["resourceVersion"] = json!(version);
        // Without this, the apply would bring back a Secret that a later run has pruned.
        metadata["uid"] = json!(live.metadata.uid);
        manifest["type"] = json!(live.secret_type);
        Ok(send(Request::apply(namespace, name, &manifest))?.is_some())
    }

    /// Deletes the Secret and makes it again, with what others had put on it.
    fn replace(&self, live: &Object, mut manifest: Value, is_dry_run: bool) -> io::Result<bool> {
        let (client, (namespace, name)) = (self.client, &id_of(live));
        if is_shared(live) || !live.metadata.finalizers.is_empty() {
            return Err(io::Error::other(
                "it is immutable or has another type, so it must be made anew, and another tool has a part in it or a finalizer on it; delete it yourself, or give ours another name",
            ));
        } else if is_dry_run {
            // The server makes every other check before it finds that the name is taken.
            client.write(&Request::create(namespace, &manifest).dry_run(true))?;
            return client.delete(live, true);
        }

        let theirs = |field: &str, key: &String| {
            let is_ours = |ours: &Manager| ours.keys_in(&["metadata", field]).any(|own| own == key);
            !is_mark(key)
                && key != LAST_APPLIED
                && manifest["metadata"][field].get(key).is_none()
                && !our_fields(live).is_some_and(is_ours)
        };
        let (labels, annotations) = (&live.metadata.labels, &live.metadata.annotations);
        let labels = BTreeMap::from_iter(labels.iter().filter(|(key, _)| theirs("labels", key)));
        let annotations = annotations
            .iter()
            .filter(|(key, _)| theirs("annotations", key));
        let kept = json!({
            "immutable": live.immutable.then_some(true),
            "metadata": { "labels": labels, "annotations": BTreeMap::from_iter(annotations) },
        });
        manifest["metadata"]["resourceVersion"] = json!(MUST_BE_NEW);
        Ok(client.delete(live, false)?
            && client
                .write(&Request::apply(namespace, name, &manifest))?
                .is_some()
            && client
                .write(&Request::merge(namespace, name, &kept))?
                .is_some())
    }
}

/// Patches the Secrets that belong to the deployment's operator. One that is not there is left out.
pub(crate) fn patch_secrets(
    client: &KubernetesClient,
    cx: &Context<'_>,
    state: &State,
    dry_run: bool,
) -> Result<(), ProjectError> {
    let (renderer, namespace) = (Renderer::new(cx.wanted, state), cx.spec.secret_namespace());
    for output in &cx.wanted.outputs {
        if let Shape::Patch { name, .. } = &output.shape
            && let Some(patch) = renderer.render(&output.shape)?
        {
            let sent = serde_json::from_slice(&patch)
                .map_err(io::Error::other)
                .and_then(|patch| {
                    client.write(&Request::merge(namespace, name, &patch).dry_run(dry_run))
                });
            if let Err(error) = sent
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(failed(&(namespace.to_owned(), name.clone()))(error));
            }
        }
    }
    Ok(())
}

/// The Secrets with our label. `everywhere` also looks in other namespaces, if that is allowed.
fn list_marked(
    client: &KubernetesClient,
    marks: &Marks,
    namespaces: BTreeSet<&String>,
    everywhere: bool,
) -> Result<BTreeMap<Id, Object>, ProjectError> {
    let mut marked = Vec::new();
    if everywhere {
        match client.list(None, &marks.selector()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            listed => marked = listed.map_err(cannot_deploy("the Secrets".to_owned()))?,
        }
    }
    for namespace in namespaces {
        let listed = client
            .list(Some(namespace), &marks.selector())
            .and_then(|listed| {
                if listed.is_empty() {
                    client.check_namespace(namespace)?;
                }
                Ok(listed)
            });
        marked.extend(listed.map_err(cannot_deploy(format!("the Secrets of {namespace}")))?);
    }
    Ok(marked
        .into_iter()
        .map(|live| (id_of(&live), live))
        .collect())
}

fn id_of(live: &Object) -> Id {
    (live.metadata.namespace.clone(), live.metadata.name.clone())
}

/// The keys in the map at `path` that we have set before.
fn our_keys<'a>(live: &'a Object, path: &[&str]) -> impl Iterator<Item = &'a str> + use<'a> {
    our_fields(live)
        .map(|ours| ours.keys_in(path))
        .into_iter()
        .flatten()
}

/// The entries that a write would change. What others have added is not ours.
fn different_entries<'a>(secret: &'a Secret, live: &'a Object) -> Vec<&'a str> {
    let changed = secret
        .expose_data()
        .filter(|(key, value)| live.data.get(*key) != Some(&Zeroizing::new(BASE64.encode(value))));
    let dropped = our_keys(live, &["data"]).filter(|key| secret.expose_entry(key).is_none());
    changed.map(|(key, _)| key).chain(dropped).collect()
}

/// Which of `labels` and `annotations` a write would change.
fn different_metadata(secret: &Secret, live: &Object) -> Vec<&'static str> {
    let differs = |field: &str,
                   wanted: &BTreeMap<String, String>,
                   get: for<'o> fn(&'o Object, &str) -> Option<&'o str>| {
        wanted
            .iter()
            .any(|(key, value)| !is_mark(key) && get(live, key) != Some(value))
            || our_keys(live, &["metadata", field])
                .any(|key| !is_mark(key) && !wanted.contains_key(key))
    };
    let labels = differs("labels", secret.labels(), Object::label);
    let annotations = differs("annotations", secret.annotations(), Object::annotation)
        || live.annotation(LAST_APPLIED).is_some();
    labels
        .then_some("labels")
        .into_iter()
        .chain(annotations.then_some("annotations"))
        .collect()
}

fn trust_entries(shape: &Shape) -> impl Iterator<Item = &str> {
    let is_trust = |part: &Content| matches!(part, Content::Bundle(_) | Content::SignerFirst(_));
    let entries = shape
        .payloads()
        .filter(move |(_, payload)| payload.parts.iter().any(is_trust));
    entries.filter_map(|(key, _)| key)
}

fn full_name((namespace, name): &Id) -> String {
    format!("{namespace}/{name}")
}

fn failed(id: &Id) -> impl FnOnce(io::Error) -> ProjectError + use<> {
    cannot_deploy(format!("the Secret {}", full_name(id)))
}

pub(crate) fn cannot_deploy(what: String) -> impl FnOnce(io::Error) -> ProjectError {
    move |cause| ErrorKind::Cluster.of_request(format!("cannot deploy {what}: {cause}"), cause)
}
