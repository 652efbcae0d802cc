//! A spec for a cluster that already runs.

use std::collections::HashSet;
use std::path::PathBuf;

use super::{inferred, leaves, members, outputs};
use crate::notice::{Notice, NoticeKind};
use crate::scan::{
    Body, Deployment, Home, Index, InputError, Inputs, Job, Lookup, Overrun, Server, TlsUse,
    parse_documents,
};
use crate::spec::error::{Fault, SpecError};
use crate::spec::{Layout, Manifests, Spec};
use crate::text::{self, list_some};
use crate::value::{Host, Name};

/// Works out a [`Spec`] from whatever a [`Survey`](crate::Survey) takes.
///
/// The spec has each member once, the leaves and CAs that the settings show, and `outputs` that
/// replace the files and Secrets that those settings name.
///
/// ```
/// use etcd_pki::{Derivation, Inputs};
///
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("etcd.env", "ETCD_NAME=a
/// ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.1:2379
/// ETCD_CERT_FILE=/opt/tls/a.pem
/// ETCD_KEY_FILE=/opt/tls/a-key.pem")?;
///
/// let (spec, notices) = Derivation::default().spec_for(&inputs)?;
/// assert!(spec.to_yaml().contains("opt/tls/a-key.pem"));
/// assert_eq!(notices[0].code(), "one-member");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Derivation {
    roots: Vec<PathBuf>,
    members: Vec<(Name, Vec<Host>)>,
}

impl Derivation {
    /// Adds a folder that stands for a node's `/`, as [`Survey::root`](crate::Survey::root) does.
    #[must_use]
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.roots.push(folder.into());
        self
    }

    /// Adds a member, or hosts to one that is found. A kOps task list names no members, so without
    /// its Cluster spec they must be given here.
    #[must_use]
    pub fn member(mut self, name: Name, hosts: impl IntoIterator<Item = Host>) -> Self {
        self.members.push((name, hosts.into_iter().collect()));
        self
    }

    /// The spec, and what to know before using it, such as that an installer reissues the leaves.
    pub fn spec_for(&self, inputs: &Inputs) -> Result<(Spec, Vec<Notice>), SpecError> {
        let lookup = Lookup::under(&self.roots);
        derive_spec(inputs, &lookup, &self.members)
    }
}

// The order in which a spec is derived.

impl Spec {
    /// Works a spec out from a kOps Cluster spec or task list, or from manifests or configuration
    /// files that run etcd, each given as its name and its bytes. The layout is the one whose
    /// paths they use.
    ///
    /// `members` adds members, or hosts to those found. A kOps task list names none, so without
    /// its Cluster spec they must be given here.
    ///
    /// A [`Derivation`](crate::Derivation) also takes folders, and says what to look out for.
    pub fn from_manifests(
        files: &[(&str, &[u8])],
        members: impl IntoIterator<Item = (Name, Vec<Host>)>,
    ) -> Result<Self, SpecError> {
        let mut inputs = Inputs::new();
        for &(file, bytes) in files {
            text::decode(bytes).map_err(|error| SpecError::in_file(file, error))?;
            // Bytes that are in memory cannot fail in any other way.
            if let Err(InputError::Manifest { cause, .. }) = inputs.add_bytes(file, bytes) {
                return Err(SpecError::in_file(file, cause));
            }
        }
        let members = Vec::from_iter(members);
        Ok(derive_spec(&inputs, &Lookup::default(), &members)?.0)
    }
}

/// The spec for what `inputs` describe, and what its user should know.
pub(crate) fn derive_spec(
    inputs: &Inputs,
    lookup: &Lookup,
    members: &[(Name, Vec<Host>)],
) -> Result<(Spec, Vec<Notice>), SpecError> {
    let index = Index::new(inputs);
    let Deployment {
        workloads,
        overruns,
        site,
        ..
    } = Deployment::read(&index, lookup);
    let servers = Server::all_in(&workloads, &site);
    let documents = inputs.documents().iter();
    let documents = documents.filter(|document| matches!(document.body, Body::Objects(_)));
    let files = documents.map(|document| {
        let nodes = parse_documents(&document.text()).unwrap_or_default();
        (&*document.file.name, nodes)
    });
    let mut manifests = Manifests {
        index: &index,
        files: files.collect(),
        workloads: &workloads,
        uses: TlsUse::all_in(&workloads, &servers, &site),
        servers,
        members,
    };

    let mut notices = unread(inputs, &overruns);
    let spec = match from_own_files(&manifests)? {
        Some(spec) => spec,
        None => from_settings(&mut manifests, lookup, &mut notices)?,
    };
    let rules = spec.section.rules();
    notices.extend(rules.notices_on_deriving(&spec.name, &spec.common, &manifests));
    notices.extend(installer_notices(&manifests));
    notices.extend(members::notice(&spec, &manifests));
    Ok((spec.checked()?, notices))
}

fn from_own_files(manifests: &Manifests<'_>) -> Result<Option<Spec>, SpecError> {
    for layout in Layout::ALL {
        let mut section = layout.default_section();
        if let Some((name, common)) = section.rules_mut().derive_from_own_files(manifests)? {
            let mut spec = Spec::new(*layout, name);
            (spec.common, spec.section) = (common, section);
            return Ok(Some(spec));
        }
    }
    Ok(None)
}

fn from_settings(
    manifests: &mut Manifests<'_>,
    lookup: &Lookup,
    notices: &mut Vec<Notice>,
) -> Result<Spec, SpecError> {
    let mut spec = members::from_servers(manifests)?;
    let mut uses = manifests.uses.iter();
    if !uses.any(|each| matches!(each.job, Job::Serves(_))) {
        let found = inferred::uses(manifests.index, lookup, &mut spec.common)?;
        if !found.is_empty() {
            let message = "no settings of etcd name a certificate, so the members and their files were inferred from the certificates' names. Check `members` and the paths under `outputs`";
            notices.push(Notice::new(NoticeKind::Inferred, message));
        }
        manifests.uses.splice(..0, found);
    }
    let clients = inferred::clients_beside(manifests.index, &manifests.uses);
    manifests.uses.extend(clients);
    if spec.common.members.is_empty() {
        return Err(Fault::NoEtcd.into());
    }

    let rules = spec.section.rules_mut();
    rules.finish_deriving(&spec.name, &mut spec.common, manifests)?;
    members::drop_needless_urls(&mut spec)?;
    manifests.add_named_members(&mut spec.common);

    let holders = leaves::assign(&mut spec, manifests, notices)?;
    outputs::add(&mut spec, manifests, &holders, notices)?;
    Ok(spec)
}

fn unread(inputs: &Inputs, overruns: &[Overrun]) -> Vec<Notice> {
    let mut errors: Vec<_> = inputs
        .unreadable()
        .iter()
        .map(ToString::to_string)
        .collect();
    for Overrun { limit, origin } in overruns {
        errors.push(format!(
            "{} from line {} on, where {limit}",
            origin.file, origin.line
        ));
    }
    if errors.is_empty() {
        return Vec::new();
    }
    let message = format!(
        "the spec has nothing from the files that could not be read: {}",
        list_some(&errors)
    );
    vec![Notice::new(NoticeKind::Unreadable, message)]
}

// The installers that have no layout of their own, and would replace the leaves that we issue.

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

pub(crate) fn installer_notices(manifests: &Manifests<'_>) -> Vec<Notice> {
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
