//! What a layout has to say, and what it may say.

use super::builder::{DefaultKeysets, LayoutBuilder};
use super::common::CommonFields;
use super::error::SpecError;
use super::profile::Profile;
use crate::notice::{Advice, Notice};
use crate::scan::{
    Index, Invocation, Job, Kind, Program, Server, Side, TlsUse, UsedFile, Workload,
};
use crate::text::yaml::Node;
use crate::value::{Host, Name};
use crate::x509::Certificate;

/// Everything that is particular to one layout.
///
/// It is implemented by the record that is the layout's section of the spec, so `self` is that
/// section. Only the first two methods are required.
pub(crate) trait Rules {
    fn profile(&self) -> &'static Profile;

    /// Adds the layout's keysets, leaves, files and ports.
    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError>;

    /// How the changes of a run reach the cluster, beyond copying files and restarting.
    fn instructions(&self, _name: &Name, _: &CommonFields, _: &Rollout<'_>) -> Vec<Advice> {
        Vec::new()
    }

    /// A warning, if the deployment's own tools would replace this CA.
    fn warning_about(&self, _ca: &Certificate) -> Option<Notice> {
        None
    }

    /// What the spec asks for that the deployment's own tools will not honour.
    fn notices_on_applying(&self, _: &CommonFields) -> Vec<Notice> {
        Vec::new()
    }

    /// What the user of a spec that was just derived should know.
    fn notices_on_deriving(
        &self,
        _name: &Name,
        _: &CommonFields,
        _: &Manifests<'_>,
    ) -> Vec<Notice> {
        Vec::new()
    }

    /// Why etcd's CA is Kubernetes' too, where the deployment always has it so.
    fn why_ca_is_shared(&self) -> Option<&'static str> {
        None
    }

    /// How members get new leaves, where they issue their own from the CA's key.
    fn how_members_reissue(&self) -> Option<&'static str> {
        None
    }

    /// Derives a whole spec from files in the deployment's own formats, if there are any.
    ///
    /// If no layout does, the spec comes from the workloads that run etcd, through the methods
    /// below.
    fn derive_from_own_files(
        &mut self,
        _: &Manifests<'_>,
    ) -> Result<Option<(Name, CommonFields)>, SpecError> {
        Ok(None)
    }

    /// Whether this etcd was deployed in this layout, going by its paths and names.
    fn recognizes(&self, _: &Workload, _etcd: &Invocation) -> bool {
        false
    }

    /// The spec's name, given the first workload that runs etcd.
    fn derive_name<'a>(&self, workload: &'a Workload) -> &'a str {
        match workload.kind {
            Kind::StatefulSet | Kind::Deployment => &workload.name,
            _ => "etcd",
        }
    }

    /// Hosts that each of the workload's members needs beyond those that it advertises.
    fn derive_hosts(&self, _: &Workload) -> Vec<Host> {
        Vec::new()
    }

    /// Fills in the layout's section, and adjusts the members that were found.
    fn finish_deriving(
        &mut self,
        _name: &Name,
        _: &mut CommonFields,
        _: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        Ok(())
    }
}

/// What a spec is derived from.
pub(crate) struct Manifests<'a> {
    pub(crate) index: &'a Index<'a>,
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
    pub(crate) fn add_named_members(&self, common: &mut CommonFields) {
        for (name, hosts) in self.members {
            let member = common.member_mut(name.clone());
            member.add_hosts(hosts.iter().cloned());
        }
    }
}

/// A name that one of the manifests gives.
pub(crate) fn name_in(file: &str, text: &str) -> Result<Name, SpecError> {
    text.parse::<Name>()
        .map_err(|error| SpecError::in_file(file, error))
}

/// The same for a member or a client, whose own name may have characters that a path cannot.
pub(crate) fn member_name(file: &str, text: &str) -> Result<Name, SpecError> {
    let name = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c),
        "-",
    );
    name_in(file, name.trim_matches(['-', '_', '.'])).or_else(|_| name_in(file, text))
}

// What a run has changed, and a layout's advice on getting that to the cluster.

/// What a run has changed, for a layout to say how that reaches the cluster.
pub(crate) struct Rollout<'a> {
    /// The keysets whose CAs differ from those that were last handed out.
    pub(crate) keysets: &'a [ChangedKeyset],
    /// Where the output with this path was written, if it was written in this run.
    pub(crate) written: &'a dyn Fn(&str) -> Option<String>,
}

pub(crate) struct ChangedKeyset {
    pub(crate) name: Name,
    /// Where the store keeps its `keyset.yaml`.
    pub(crate) location: String,
    pub(crate) has_new_primary: bool,
}

// What each kind of deployment needs: keysets, leaves, files, ports and advice.
//
// Each file in `kinds` holds all that is particular to one layout, as an implementation of
// [`Rules`](rules::Rules). Nothing else names a layout.
