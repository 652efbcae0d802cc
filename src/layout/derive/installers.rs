//! The installers that have no layout of their own, and would replace the leaves that we issue.

use std::collections::HashSet;

use crate::deployment::{Home, TlsUse};
use crate::layout::rules::Manifests;
use crate::notice::{Notice, NoticeKind};
use crate::text::list_some;

/// A part of a path on a node or of `SECRET/KEY`, and what the installer that has it does.
const INSTALLERS: &[(&str, &str)] = &[
    (
        "rancher/k3s/",
        "k3s reissues its etcd leaves at a start if they are near their end or lack a name, from the CA keys on the node. It keeps its CAs in its datastore, so change a CA only with `k3s certificate rotate-ca`",
    ),
    (
        "rancher/rke2/",
        "RKE2 reissues its etcd leaves at a start if they are near their end or lack a name, from the CA keys on the node. It keeps its CAs in its datastore, so change a CA only with `rke2 certificate rotate-ca`",
    ),
    (
        "kubernetes/ssl/kube-etcd-",
        "RKE reissues its etcd leaves when the nodes change, and `rke up` can put back those in cluster.rkestate. To keep ours, give them to it as custom certificates",
    ),
    (
        "ssl/etcd/ssl/member-",
        "kubespray reissues its etcd leaves when one is missing or a refresh is forced, and copies the first member's ssl folder to the others. Deploy every member's files to that folder too",
    ),
    (
        "system/secrets/etcd/",
        "Talos reissues its etcd leaves at each boot, from the CA in the machine configuration, and its files cannot be replaced. Ours serve tools and restores",
    ),
    (
        "etcd-all-certs/",
        "OpenShift's etcd operator reissues the leaves and rolls them out, and puts its own back in place of ours. Ours serve tools and restores",
    ),
    (
        "-cert/karmada.crt",
        "Karmada's Helm chart gives etcd the certificate and the CA of the API server. Renewing that leaf is safe, and rotating the CA would cut off every kubeconfig. With `certs.mode: custom`, `helm upgrade` writes the Secret again from the chart's values, so update those too",
    ),
];

pub(super) fn notices(manifests: &Manifests<'_>) -> Vec<Notice> {
    let homes = manifests.uses.iter().filter_map(TlsUse::home);
    let places = homes.clone().map(|home| match home {
        Home::Node(path) => path.clone(),
        Home::Secret { name, key, .. } => format!("{name}/{key}"),
    });
    let places: Vec<_> = places.collect();
    let found = INSTALLERS
        .iter()
        .filter(|(mark, _)| places.iter().any(|place| place.contains(mark)));
    let mut notices: Vec<_> = found
        .map(|(_, message)| Notice::new(NoticeKind::InstallerReissues, *message))
        .collect();

    let used = homes.filter_map(|home| match home {
        Home::Secret { name, .. } => Some(name),
        Home::Node(_) => None,
    });
    let used: HashSet<_> = used.collect();
    let secrets = manifests.index.inputs().secrets().iter();
    let managed =
        secrets.filter(|secret| secret.is_from_cert_manager && used.contains(&secret.name));
    let managed: Vec<_> = managed.map(|secret| &secret.name).collect();
    if !managed.is_empty() {
        notices.push(Notice::new(NoticeKind::InstallerReissues, format!(
            "cert-manager reissues {}, and would replace ours. Delete their Certificates first, and keep the Secrets",
            list_some(&managed)
        )));
    }
    notices
}
