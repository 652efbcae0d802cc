use std::path::PathBuf;

use time::{Duration, OffsetDateTime};

use super::accounting::{account_for_files, past_limits};
use super::catalog::Catalog;
use super::list::list;
use super::options::Options;
use super::verdicts::Verdicts;
use super::{inferred, matrix, programs, relevance, unpaired};
use crate::deployment::{Deployment, EtcdVersion, Lookup};
use crate::input::{Index, Inputs};
use crate::verify::{Code, Finding, Report};

/// Tells what etcd will make of any mix of [`Inputs`], with no more said about them.
///
/// A file that a manifest names is judged in the role, and for the hosts, that the manifest gives
/// it. Of the other files, keys are paired with certificates, CAs are found and roles are inferred.
/// Several members are also judged against each other.
///
/// ```
/// use etcd_pki::{Inputs, KeyAlgorithm, Keyset, Request, Survey};
///
/// let now = time::macros::datetime!(2027-01-31 12:00 UTC);
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let client = ca.issue(&Request::client("backup"), now)?;
///
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("ca.crt", ca.trust_bundle().to_pem())?;
/// inputs.add_bytes("backup.crt", client.chain_pem())?;
/// assert!(Survey::new(now).check(&inputs).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Survey {
    options: Options,
}

impl Survey {
    /// A survey as of `now`.
    pub fn new(now: OffsetDateTime) -> Self {
        Self {
            options: Options {
                now,
                window: None,
                lookup: Lookup::default(),
            },
        }
    }

    /// Adds a folder that stands for a node's `/`, where a manifest's host paths lie.
    ///
    /// It may also hold such a folder for each member, under the member's name. Of several roots,
    /// a manifest gets the one that it lies in or that bears its member's name, or else they go
    /// with the manifests in order. With no root, a host path is looked for among the inputs, and
    /// then on this machine, unless the manifest was given as bytes.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.lookup.roots.push(folder.into());
        self
    }

    /// How long before the end of a chain `expires-soon` is given. The default is 30 days.
    pub fn expiry_window(mut self, window: Duration) -> Self {
        self.options.window = Some(window);
        self
    }

    /// Judges as this release of etcd would.
    ///
    /// The default is the release in the tag of each container's image, and else the newest.
    pub fn etcd_version(mut self, version: EtcdVersion) -> Self {
        self.options.lookup.version = Some(version);
        self
    }

    /// Keeps the survey from opening any file or folder of this machine, even under a root or for
    /// a manifest that was given by its path.
    ///
    /// A path in a manifest or a unit can then lead only to the inputs, and a [root](Self::root)
    /// is the start of their names.
    pub fn without_local_files(mut self) -> Self {
        self.options.lookup.is_without_local_files = true;
        self
    }

    /// Judges the inputs, on all cores. If they hold nothing to check, that is an error finding.
    pub fn check(&self, inputs: &Inputs) -> Report {
        let index = Index::new(inputs);
        let catalog = Catalog::new(&self.options, &index);
        let deployment = Deployment::read(&index, &self.options.lookup);
        let mut verdicts = Verdicts::default();
        let mut clusters = programs::check(&catalog, &deployment, &mut verdicts);
        clusters.extend(inferred::check_leaves(&catalog, &mut verdicts));
        verdicts.fold(&catalog);
        unpaired::check(&catalog, &mut verdicts);
        for cluster in &clusters {
            matrix::compare(cluster, &self.options, &mut verdicts.report);
        }
        account_for_files(inputs, &deployment, &mut verdicts);
        relevance::soften_foreign(&catalog, &mut verdicts);
        verdicts.report.push_all(past_limits(&index, &deployment));

        let mut report = verdicts.report;
        if report.checked().next().is_none() && report.is_ok() {
            report.push(Finding::error(
                Code::NothingToCheck,
                list(inputs.origins()),
                "no certificate was found to check",
                "name a folder, PEM file, Secret or kOps keyset with certificates, or a manifest \
                 that runs etcd with TLS",
            ));
        }
        report
    }
}
