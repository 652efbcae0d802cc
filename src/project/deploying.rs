//! Putting the Secrets in a cluster.

use time::OffsetDateTime;

use super::engine::Engine;
use super::frontend::Frontend;
use super::on_disk::Project;
use super::runner::{Run, Runner};
use crate::ops::{self, Context, DeployOptions, ProjectError, Refusal, checkout};
use crate::output::ClusterChanges;
use crate::plan::Plan;
use crate::state::{ClusterId, Lineage};
use crate::store::{Interrupted, KubernetesClient};

impl Engine {
    /// As [`Project::deploy`].
    pub fn deploy(
        &self,
        cluster: &KubernetesClient,
        options: &DeployOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        deploy(self, cluster, options, now)
    }
}

impl Project {
    /// Puts the Secrets in a cluster, by server-side apply. It needs the Cargo feature
    /// `kubernetes`.
    ///
    /// They are made from the store as it is: nothing is issued, and `out` is not touched. The store
    /// remembers the cluster. Nothing is written if the server would refuse any change, if another
    /// tool owns a Secret that differs, if one is newer than the store, or if the store deploys
    /// to other clusters only.
    ///
    /// ```no_run
    /// use etcd_pki::{DeployOptions, KubernetesClient, Project};
    ///
    /// let (project, cluster) = (Project::open("pki.yaml")?, KubernetesClient::from_env()?);
    /// let only_look = DeployOptions::default().dry_run(true);
    /// let drift = project.deploy(&cluster, &only_look, time::OffsetDateTime::now_utc())?;
    /// println!("{} Secrets differ", drift.steps().len());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn deploy(
        &self,
        cluster: &KubernetesClient,
        options: &DeployOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        deploy(self, cluster, options, now)
    }
}

fn deploy(
    frontend: &impl Frontend,
    client: &KubernetesClient,
    options: &DeployOptions,
    now: OffsetDateTime,
) -> Result<Plan, ProjectError> {
    // Only the first deployment to a cluster writes to the store, and so needs to lock it for that.
    let mut run = Run::reading(now).needing_keys();
    loop {
        let attempt = |cx: &Context<'_>| attempt(frontend.runner(), cx, run, client, options);
        match frontend.locked(run, attempt)? {
            Some(plan) => return Ok(plan),
            None => run = Run::writing(now),
        }
    }
}

/// Returns `None` if it must write to the store, and `run` only reads.
fn attempt(
    runner: &Runner,
    cx: &Context<'_>,
    run: Run,
    client: &KubernetesClient,
    options: &DeployOptions,
) -> Result<Option<Plan>, Interrupted> {
    let (mut transaction, mut state) = runner.load(cx, run, Ok)?;
    let mut plan = ops::deploy::begin(cx, &state)?;
    let lineage = checkout::lineage_mut(cx, &mut state)?.clone();
    let mut changes = ClusterChanges::find(client, cx, &state, lineage.clone(), options)?;
    changes.describe(cx, &mut plan);
    plan.is_applied = !options.dry_run;
    if plan.steps().is_empty() && changes.newer.is_empty() {
        return Ok(Some(plan));
    }

    // What seems newer than the store may come from a run that committed while we were reading.
    transaction.check_is_current()?;
    let new_cluster = new_cluster(client, &lineage, changes.holds_ours || options.new_cluster)?;
    if !changes.newer.is_empty() && !options.replace_newer {
        let (store, secrets) = (runner.store.location(""), changes.newer);
        return Err(Refusal::NewerSecrets { store, secrets }.into());
    }
    ops::deploy::check_spec(cx, &state, &plan)?;
    if !changes.owned.is_empty() && !options.take_over {
        let secrets = changes.owned;
        return Err(Refusal::Owned { secrets }.into());
    } else if options.dry_run {
        return Ok(Some(plan));
    } else if new_cluster.is_some() && cx.is_preview {
        return Ok(None);
    }

    changes.check()?;
    if let Some(cluster) = new_cluster {
        runner.replace_originals(cx, &state, &mut plan)?;
        checkout::lineage_mut(cx, &mut state)?
            .clusters
            .push(cluster);
        transaction.write_state(&mut state)?;
        changes.stamp_with(checkout::lineage_mut(cx, &mut state)?);
    }
    changes.make()?;
    // A later run may have found nothing to do just before we wrote.
    transaction.check_is_current()?;
    Ok(Some(plan))
}

/// The cluster, if the store does not know it yet. Beside others it is refused unless it `is_meant`.
fn new_cluster(
    client: &KubernetesClient,
    lineage: &Lineage,
    is_meant: bool,
) -> Result<Option<ClusterId>, ProjectError> {
    let cluster = client
        .cluster_id()
        .map_err(|source| ProjectError::Cluster {
            what: "the Secrets".to_owned(),
            source,
        })?;
    if lineage
        .clusters
        .iter()
        .any(|known| known.is_same_as(&cluster))
    {
        return Ok(None);
    } else if is_meant || lineage.clusters.is_empty() {
        return Ok(Some(cluster));
    }
    let known = lineage.clusters.iter().map(|known| known.server.clone());
    Err(Refusal::OtherCluster {
        server: cluster.server,
        known: known.collect(),
    }
    .into())
}
