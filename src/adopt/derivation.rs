//! A spec for a cluster that already runs.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;

use super::layouts::deriving;
use super::nodes;
use super::{inferred, leaves, members, outputs};
use crate::error::Remedy;
use crate::notice::{Notice, NoticeKind};
use crate::scan::{
    Body, Home, Index, Inputs, Invocation, Job, Lookup, Overrun, Program, Recognizer, Scan, Server,
    Side, TlsUse, UsedFile, Workload, parse_documents,
};
use crate::spec::layouts::Layout;
use crate::spec::{Fields, Spec, SpecError};
use crate::text::list_some;
use crate::text::yaml::Node;
use crate::value::{Host, Lifetime, Name};
use crate::x509::Certificate;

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
    pub(crate) roots: Vec<PathBuf>,
    name: Option<Name>,
    members: Vec<(Name, Vec<Host>)>,
}

impl Derivation {
    /// Adds a folder that stands for a node's `/`, as [`Survey::root`](crate::Survey::root) does.
    #[must_use]
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.roots.push(folder.into());
        self
    }

    /// Sets the spec's name, in place of the one that the files suggest.
    #[must_use]
    pub fn name(mut self, name: Name) -> Self {
        self.name = Some(name);
        self
    }

    /// Adds a member, or hosts to one that is found. If the files describe several clusters, it
    /// chooses the one that has this member. A kOps task list names no members, so without
    /// its Cluster spec they must be given here.
    #[must_use]
    pub fn member(mut self, name: Name, hosts: impl IntoIterator<Item = Host>) -> Self {
        self.members.push((name, hosts.into_iter().collect()));
        self
    }

    /// The spec, and what to know before using it, such as that an installer reissues the leaves.
    pub fn spec_for(&self, inputs: &Inputs) -> Result<(Spec, Vec<Notice>), SpecError> {
        let lookup = Lookup::under(&self.roots);
        let (spec, notices) = derive_spec(inputs, &lookup, &self.members)?;
        Ok((self.name.iter().cloned().fold(spec, Spec::name), notices))
    }
}

/// What a spec is derived from.
pub(crate) struct Manifests<'a> {
    pub(crate) index: &'a Index<'a>,
    pub(crate) loose: &'a Recognizer<'a>,
    /// Each file's name and YAML documents.
    pub(crate) files: Vec<(&'a str, Vec<Node>)>,
    pub(crate) workloads: &'a [Workload],
    pub(crate) servers: Vec<Server<'a>>,
    pub(crate) uses: Vec<TlsUse>,
    /// The members that the caller named.
    pub(crate) members: &'a [(Name, Vec<Host>)],
}

impl Manifests<'_> {
    /// Every command line that starts `program`, with its workload.
    pub(crate) fn runs(&self, program: Program) -> impl Iterator<Item = (&Workload, &Invocation)> {
        let workloads = self.workloads.iter();
        workloads.flat_map(move |workload| workload.runs(program).map(move |run| (workload, run)))
    }

    /// The uses in which a member serves a certificate on one of its ports.
    pub(crate) fn serving(&self, side: Side) -> impl Iterator<Item = &TlsUse> + Clone {
        let uses = self.uses.iter();
        uses.filter(move |each| each.job == Job::Serves(side) && each.certificate.is_some())
    }

    /// Whether the cluster's certificates were seen, so that it runs or has run.
    fn has_certificates(&self) -> bool {
        if self.uses.is_empty() {
            return !self.index.certificates().is_empty();
        }
        let mut files = self.uses.iter().flat_map(TlsUse::files);
        files.any(|file| !file.certificates().is_empty())
    }

    pub(crate) fn lifetime_of(&self, leaf: &Certificate) -> Option<Lifetime> {
        leaf.lifetime(self.index.signer_of(leaf).map(|found| found.certificate))
    }

    /// The file beside a port's trust file that has the key of the CA which signed its leaf.
    pub(crate) fn ca_key_beside(&self, used: &TlsUse) -> Option<UsedFile> {
        let trust = used.trust.as_ref()?;
        let (file, leaf) = (trust.file.as_ref()?, used.leaf()?);
        let ca = trust
            .certificates()
            .iter()
            .find(|ca| leaf.is_signed_by(ca))?;
        let mut entries = self.index.inputs().entries().iter();
        let key = entries.find(|entry| {
            entry.group == file.group
                && entry.content.certificates.is_empty()
                && entry
                    .content
                    .keys
                    .iter()
                    .any(|key| key.public_key() == ca.public_key())
        })?;
        Some(UsedFile::found(
            key,
            trust.home.as_ref()?.with_file_name(&key.file_name),
        ))
    }

    /// Whether a trust file has a CA of `chain`. `None` unless both are at hand.
    pub(crate) fn trusts(&self, trust: &UsedFile, chain: &[Certificate]) -> Option<bool> {
        let cas = trust.certificates();
        let has_issuer = |below: &Certificate| {
            cas.iter()
                .any(|ca| ca.subject() == below.issuer() && below.is_signed_by(ca))
        };
        let signer = self
            .index
            .signer_of(chain.first()?)
            .map(|found| found.certificate);
        (!cas.is_empty()).then(|| chain.iter().chain(signer).any(has_issuer))
    }

    /// Adds the members that the caller named, or adds their hosts to members already there.
    pub(crate) fn add_named_members(&self, common: &mut Fields) {
        for (name, hosts) in self.members {
            let member = common.member_mut(name.clone());
            member.add_hosts(hosts.iter().cloned());
        }
    }
}

/// A name that one of the manifests gives.
pub(crate) fn name_in(file: &str, text: &str) -> Result<Name, SpecError> {
    text.parse::<Name>()
        .map_err(|error| SpecError::within(file, error))
}

/// The same for a member or a client, whose own name may have characters that a path cannot.
pub(crate) fn member_name(file: &str, text: &str) -> Result<Name, SpecError> {
    let name = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c),
        "-",
    );
    name_in(file, name.trim_matches(['-', '_', '.'])).or_else(|_| name_in(file, text))
}

pub(crate) fn two_clusters(a: impl fmt::Display, b: impl fmt::Display) -> SpecError {
    SpecError::new(format!(
        "the files describe both {a} and {b}; give those of one cluster, or name one of its members"
    ))
}

/// The spec for what `inputs` describe, and what its user should know.
pub(crate) fn derive_spec(
    inputs: &Inputs,
    lookup: &Lookup,
    members: &[(Name, Vec<Host>)],
) -> Result<(Spec, Vec<Notice>), SpecError> {
    let index = Index::new(inputs);
    let mut scan = Scan::read(&index, lookup);
    let left_out = members::keep_one_cluster(&mut scan, members)?;
    let documents = inputs.documents().iter();
    let documents = documents.filter(|document| matches!(document.body, Body::Objects(_)));
    let files = documents.map(|document| {
        let nodes = parse_documents(&document.text()).unwrap_or_default();
        (&*document.file.name, nodes)
    });
    let mut manifests = Manifests {
        index: &index,
        loose: &scan.loose,
        files: files.collect(),
        workloads: &scan.workloads,
        uses: scan.uses(),
        servers: scan.servers(),
        members,
    };

    let mut notices = unread(inputs, &scan.overruns);
    notices.extend(left_out);
    let mut spec = match from_own_files(&manifests)? {
        Some(spec) => spec,
        None => from_settings(&mut manifests, lookup, &mut notices)?,
    };
    members::mark_plain_ports(&mut spec, &manifests)?;
    if manifests.has_certificates() {
        for keyset in spec.wanted()?.keysets {
            spec.common.keyset_mut(&keyset.name).adopted = true;
        }
    }
    let rules = deriving(&mut spec.section);
    notices.extend(rules.notices_on_deriving(&spec.name, &spec.common, &manifests));
    notices.extend(installer_notices(&manifests));
    notices.extend(members::notice(&spec, &manifests));
    Ok((spec.checked()?, notices))
}

/// The uses of the one cluster that a spec is derived for.
pub(crate) fn uses_of_cluster(
    index: &Index<'_>,
    derivation: &Derivation,
) -> Result<Vec<TlsUse>, SpecError> {
    let lookup = Lookup::under(&derivation.roots);
    let mut scan = Scan::read(index, &lookup);
    members::keep_one_cluster(&mut scan, &derivation.members)?;
    Ok(scan.uses())
}

fn from_own_files(manifests: &Manifests<'_>) -> Result<Option<Spec>, SpecError> {
    for layout in Layout::ALL {
        let mut section = layout.default_section();
        if let Some((name, common)) = deriving(&mut section).derive_from_own_files(manifests)? {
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
        let found = inferred::uses(manifests.loose, lookup, &mut spec.common)?;
        if !found.is_empty() {
            let message = "no settings of etcd name a certificate, so the members and their files were inferred from the certificates' names. Check `members` and the paths under `outputs`";
            notices.push(Notice::new(NoticeKind::Inferred, message));
        }
        manifests.uses.splice(..0, found);
    }
    let clients = inferred::clients_beside(manifests.loose, &manifests.uses);
    manifests.uses.extend(clients);
    if spec.common.members.is_empty() {
        return Err(SpecError::new("found nothing that runs etcd or describes its cluster; give such a file, or state the layout and the name").suggest(Remedy::NameLayout));
    }

    let rules = deriving(&mut spec.section);
    rules.finish_deriving(&spec.name, &mut spec.common, manifests)?;
    members::keep_common_hosts(&mut spec, manifests)?;
    members::drop_needless_urls(&mut spec)?;
    manifests.add_named_members(&mut spec.common);

    leaves::record_habits(&mut spec, manifests)?;
    let matches = leaves::assign(&mut spec, manifests, notices)?;
    outputs::add(&mut spec, manifests, &matches, notices)?;
    nodes::record(&mut spec, manifests);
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

/// Whether the installer that keeps its files there signs with a CA key on the node.
pub(crate) fn installer_signs_at(home: &Home) -> bool {
    let marks = ["rancher/k3s/", "rancher/rke2/", "ssl/etcd/ssl/"];
    matches!(home, Home::Node(path) if marks.iter().any(|mark| path.contains(mark)))
}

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
