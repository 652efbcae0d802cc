//! The order in which a spec is derived.

use super::{inferred, installers, leaves, members, outputs};
use crate::deployment::{Deployment, Job, Lookup, Overrun, Server, TlsUse};
use crate::input::{Body, Index, InputError, Inputs, parse_documents};
use crate::layout::kinds::Layout;
use crate::layout::rules::Manifests;
use crate::layout::spec::Spec;
use crate::notice::{Notice, NoticeKind};
use crate::spec::error::{Fault, SpecError};
use crate::text::{self, list_some};
use crate::value::{Host, Name};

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
    notices.extend(installers::notices(&manifests));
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
