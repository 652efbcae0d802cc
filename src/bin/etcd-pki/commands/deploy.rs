use crate::all::All;
use crate::context::{Context, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Change nothing, and exit with 1 if the cluster differs
    #[arg(long)]
    check: bool,
    /// Delete the Secrets that this spec deployed and no longer has
    #[arg(long)]
    prune: bool,
    /// Write our entries to Secrets that another tool owns
    #[arg(long, conflicts_with = "all")]
    take_over: bool,
    /// Deploy to a cluster that this store has not deployed to before, and remember it
    #[arg(long, conflicts_with = "all")]
    new_cluster: bool,
    /// Replace Secrets that a later state of the store wrote, as after restoring a backup
    #[arg(long, conflicts_with = "all")]
    replace_newer: bool,
    #[command(flatten)]
    all: All,
}

impl Args {
    #[cfg(feature = "kubernetes")]
    pub(crate) fn run(self, context: &Context) -> Outcome {
        use etcd_pki::{DeployOptions, Fleet, KubernetesClient};

        let options = DeployOptions::default()
            .dry_run(self.check)
            .prune(self.prune)
            .take_over(self.take_over)
            .new_cluster(self.new_cluster)
            .replace_newer(self.replace_newer);
        let client = KubernetesClient::from_env()
            .map_err(|error| format!("cannot deploy the Secrets: {error}"));
        let (client, now) = (client?, time::OffsetDateTime::now_utc());
        let deploy_all = |fleet: Fleet| fleet.deploy(&client, &options, now);
        if let Some(outcome) = self.all.run(context, self.check, deploy_all) {
            return outcome;
        }
        let plan = context.with_project(|project| project.deploy(&client, &options, now))?;
        context.check_plan(plan, self.check)
    }

    #[cfg(not(feature = "kubernetes"))]
    pub(crate) fn run(self, _: &Context) -> Outcome {
        Err(etcd_pki::ProjectError::no_feature("kubernetes").into())
    }
}
