use std::path::PathBuf;

use etcd_pki::{Derivation, Host, Name, Project};
use time::OffsetDateTime;

use crate::context::{Context, Outcome};
use crate::files::{self, Passphrase};
use crate::progress::Meter;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Copies of the nodes, or manifests and Secrets, and the CAs' keys
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The folder that stands for a node's `/`, where a manifest's host paths lie; repeat it for
    /// several nodes
    #[arg(long, value_name = "DIR", value_parser = files::folder)]
    root: Vec<PathBuf>,
    /// The cluster's name [default: what the files suggest]
    #[arg(long)]
    name: Option<Name>,
    /// A member and its hosts, which also chooses among several clusters; may be repeated
    #[arg(long = "member", value_name = "NAME[=HOST,...]", value_parser = super::init::member)]
    members: Vec<(Name, Vec<Host>)>,
    #[command(flatten)]
    passphrase: Passphrase,
    /// Show what would be taken, but write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let inputs = files::inputs(&self.paths, self.passphrase.read()?.as_ref())?;
        let derivation = self
            .root
            .into_iter()
            .fold(Derivation::default(), Derivation::root);
        let derivation = self.name.into_iter().fold(derivation, Derivation::name);
        let derivation = self
            .members
            .into_iter()
            .fold(derivation, |derivation, (name, hosts)| {
                derivation.member(name, hosts)
            });
        context.show_plan(Meter::run(|_| {
            Project::adopt(
                &context.spec,
                inputs,
                &derivation,
                self.dry_run,
                OffsetDateTime::now_utc(),
            )
        })?)
    }
}
