//! What to deploy and restart after a change, in each layout's own terms.

use std::collections::HashSet;
use std::path::Path;

use super::Project;
use crate::plan::{Action, Deployed, Plan, Reason};
use crate::spec::wanted::{KeysetRef, LeafRef};
use crate::spec::{Layout, karmada_prefix};

/// How a keyset has changed since its outputs were last made.
pub(super) struct News {
    pub(super) keyset: KeysetRef,
    pub(super) after: Deployed,
    /// Its trust bundle differs from one that may be deployed.
    pub(super) bundle: bool,
    /// Another CA signs than before.
    pub(super) primary: bool,
}

pub(super) fn add(project: &Project, news: &[News], plan: &mut Plan) {
    let Project {
        spec,
        wanted,
        out,
        store,
        ..
    } = project;
    let is_affected = |leaf: LeafRef| {
        news.iter()
            .any(|n| n.bundle && n.keyset == wanted[leaf].keyset)
    };
    let mut members: Vec<String> = Vec::new();
    for port in wanted.ports.iter().filter(|port| is_affected(port.leaf)) {
        members.extend((!members.contains(&port.member)).then(|| port.member.clone()));
    }
    let served: HashSet<LeafRef> = wanted.ports.iter().map(|port| port.leaf).collect();
    let others = wanted
        .leaf_refs()
        .filter(|leaf| is_affected(*leaf) && !served.contains(leaf));
    let others: Vec<String> = others.map(|leaf| wanted[leaf].id.to_string()).collect();

    let mut next: Vec<String> = Vec::new();
    let has = |action: Action, reason: Option<&Reason>| {
        let mut steps = plan.steps.iter().filter(|step| step.action() == action);
        steps.any(|step| reason.is_none_or(|reason| step.reasons().contains(reason)))
    };
    let is_ours = |path: &str| Path::new(path).starts_with(out);
    let replaces = plan.steps.iter().any(|s| {
        s.action() == Action::Write && s.reasons() != [Reason::Missing] && is_ours(s.target())
    });
    if has(Action::Write, Some(&Reason::Edited)) || has(Action::Delete, Some(&Reason::Edited)) {
        next.push(format!(
            "the overwritten files are kept in {}",
            store.saved().display()
        ));
    }

    match spec.layout {
        Layout::Kops if !news.is_empty() => {
            for name in news.iter().map(|n| &wanted[n.keyset].name) {
                let file = store.keyset_path(name);
                next.push(format!("copy {} to <configBase>/pki/private/{name}/keyset.yaml", file.display()));
            }
            next.push(format!("kops update cluster --name {} --yes", spec.name));
            next.push(format!("kops rolling-update cluster --name {} --yes", spec.name));
        }
        Layout::Karmada => {
            let secret = format!("{}-cert", karmada_prefix(&spec.name));
            let patch = out.join(format!("patches/{secret}.json")).display().to_string();
            if plan.steps.iter().any(|step| step.action() == Action::Write && step.target() == patch) {
                let file = shlex::try_quote(&patch).unwrap_or_default();
                next.push(format!("the operator copies {secret} over the mounted Secret, so patch that one too:"));
                next.push(format!("kubectl patch secret {secret} -n {} --type merge --patch-file {file}", wanted.namespace));
            }
        }
        Layout::Kubeadm if news.iter().any(|news| news.primary) => next.push(match spec.settings.kubeadm_ca_key {
            true => "replace etcd/ca.key on every node together with etcd/ca.crt: kubeadm needs the two to match".to_owned(),
            false => "delete /etc/kubernetes/pki/etcd/ca.key from every node that has it: it no longer matches the first CA in ca.crt".to_owned(),
        }),
        _ => {}
    }

    if !members.is_empty() || !others.is_empty() {
        next.push(format!(
            "deploy {}; CAs load only at a start",
            out.display()
        ));
    } else if replaces {
        next.push(format!(
            "deploy {}; etcd rereads leaves and CRLs at each handshake, so no member restarts",
            out.display()
        ));
    }
    if has(Action::Revoke, None)
        && wanted
            .ports
            .iter()
            .any(|port| is_reissued(plan, wanted[port.leaf].id.as_str()))
    {
        next.push(
            "give the member its new leaf before the others get the CRL, or they will refuse it"
                .to_owned(),
        );
    }
    if !members.is_empty() {
        next.push(format!(
            "restart one at a time, waiting for each to be healthy: {}",
            brief(&members)
        ));
    }
    if !others.is_empty() {
        next.push(format!("restart whatever uses: {}", brief(&others)));
    }
    plan.restart = [members, others].concat();
    plan.next.splice(..0, next);
}

fn is_reissued(plan: &Plan, leaf: &str) -> bool {
    plan.steps
        .iter()
        .any(|step| step.action() == Action::Issue && step.target() == leaf)
}

/// Names for one line of text.
pub(super) fn brief(names: &[String]) -> String {
    match names.split_at_checked(30) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
