//! Judges whatever people have: pairs the files, finds the CAs and infers the roles.
//!
//! Every verdict on a certificate is the [`Verifier`](super::Verifier)'s. This module decides
//! what to ask it.

mod authority;
mod catalog;
mod clusters;
mod deployment;
mod loose;
mod members;
mod naming;
mod rejections;
mod remainder;
mod verdicts;

use std::path::PathBuf;
use std::sync::Arc;

use time::{Duration, OffsetDateTime};

use super::{Code, Finding, Report};
use crate::input::{Entry, Inputs};
use catalog::Catalog;
use verdicts::Verdicts;

type File = Arc<Entry>;

/// The names that a sentence lists before it counts the rest.
const LISTED: usize = 6;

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
    now: OffsetDateTime,
    window: Option<Duration>,
    roots: Vec<PathBuf>,
}

impl Survey {
    /// A survey as of `now`.
    pub fn new(now: OffsetDateTime) -> Self {
        Self {
            now,
            window: None,
            roots: Vec::new(),
        }
    }

    /// Adds a folder that stands for a node's `/`, where a manifest's host paths lie.
    ///
    /// It may also hold such a folder for each member, under the member's name. Of several roots,
    /// a manifest gets the one that it lies in or that bears its member's name, or else they go
    /// with the manifests in order. With no root, a host path is looked for among the inputs, and
    /// then on this machine.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.roots.push(folder.into());
        self
    }

    /// How long before the end of a chain `expires-soon` is given. The default is 30 days.
    pub fn expiry_window(mut self, window: Duration) -> Self {
        self.window = Some(window);
        self
    }

    /// Judges the inputs, on all cores. If they hold nothing to check, that is an error finding.
    pub fn check(&self, inputs: &Inputs) -> Report {
        let catalog = Catalog::new(self, inputs);
        let mut verdicts = Verdicts::default();
        let mut clusters = deployment::check(&catalog, &mut verdicts);
        clusters.extend(loose::check_leaves(&catalog, &mut verdicts));
        verdicts.fold(&catalog);
        remainder::check(&catalog, &mut verdicts);

        let mut report: Report = verdicts.report;
        for cluster in &clusters {
            members::compare(cluster, self, &mut report);
        }
        for error in inputs.unreadable() {
            let (file, reason): (&str, String) = error.parts();
            let fix = "mend it, run as a user who may read it, or name the other files alone";
            let message: String = format!("could not be read: {reason}");
            report.push(Finding::error(Code::Unreadable, file, message, fix));
        }

        if !inputs.passed_over().is_empty() {
            let names: String = list(inputs.passed_over());
            report.note(format!(
                "passed over, with nothing to check in them: {names}"
            ));
        }
        if report.checked().is_empty() && report.is_ok() {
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

/// `a`, `a and b`, `a, b and c`, and for many, the first few and a count.
fn list(names: &[impl AsRef<str>]) -> String {
    let mut parts: Vec<&str> = names.iter().take(LISTED).map(AsRef::as_ref).collect();
    let more: String = format!("{} more", names.len() - parts.len());
    parts.extend((names.len() > LISTED).then_some(&*more));
    match parts.split_last() {
        None => String::new(),
        Some((last, [])) => (*last).to_owned(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
    }
}

/// How many names two paths start with in common.
fn closeness(a: &[&str], b: &[&str]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
