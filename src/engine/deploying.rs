//! Putting the Secrets in a cluster.

use time::OffsetDateTime;

use super::run::Run;
use super::{Delivery, Engine, Outcome};
use crate::error::{ErrorKind, ProjectError, Remedy, lines, shown};
use crate::ops::{self, Context, DeployOptions, Plan, checkout};
use crate::output::{ClusterChanges, cannot_deploy};
use crate::state::Deliveries;
use crate::state::{ClusterId, Lineage};
use crate::store::Interrupted;
use crate::store::kubernetes::KubernetesClient;
use crate::text::{list_first, printable};

impl<D: Delivery> Engine<D> {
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
        // Only the first deployment to a cluster writes to the store, and so needs to lock it for that.
        let mut run = Run {
            needs_keys: true,
            ..Run::reading(now)
        };
        loop {
            match self.locked(run, |cx| self.try_deploying(cx, run, cluster, options))? {
                Some((mut plan, news)) => {
                    self.try_recording(news, &mut plan, now);
                    return Ok(Outcome { plan, pki: None }.finished()?.plan);
                }
                None => run = Run::writing(now),
            }
        }
    }

    /// Returns the plan, and what the store has yet to record. It is `None` if it must write to the store, and `run` only reads.
    fn try_deploying(
        &self,
        cx: &Context<'_>,
        run: Run,
        client: &KubernetesClient,
        options: &DeployOptions,
    ) -> Result<Option<(Plan, Option<Deliveries>)>, Interrupted> {
        let (mut transaction, mut state) = self.load(cx, run, Ok)?;
        let mut plan = ops::deploy::begin(cx, &state)?;
        let lineage = checkout::lineage_mut(cx, &mut state)?.clone();
        let mut changes = ClusterChanges::find(client, cx, &state, lineage.clone(), options)?;
        changes.describe(cx, &mut plan);
        plan.is_applied = !options.dry_run;
        let news = Some(ops::deploy::in_secrets(cx, &state))
            .filter(|news| !options.dry_run && !state.knows_of(news));
        if plan.steps().is_empty() && changes.newer.is_empty() {
            return Ok(Some((plan, news)));
        }

        // What seems newer than the store may come from a run that committed while we were reading.
        transaction.check_is_current()?;
        let new_cluster = new_cluster(client, &lineage, changes.holds_ours || options.new_cluster)?;
        if !changes.newer.is_empty() && !options.replace_newer {
            let message = format!(
                "these Secrets hold work that {} lacks, from a later state of it or from a copy, so none was deployed:{}\n\
                 Check `store:` in the spec, or restore the current store",
                shown(&self.store.location("")),
                lines(changes.newer)
            );
            return Err(ErrorKind::NewerSecrets
                .error(message)
                .suggest([Remedy::ReplaceNewer])
                .into());
        }
        ops::deploy::check_spec(cx, &state, &plan)?;
        if !changes.owned.is_empty() && !options.take_over {
            let message = format!(
                "these Secrets have other owners, so none was deployed:{}\n\
                 Check the cluster and the names. To take them over, first stop their owners from writing our entries",
                lines(
                    changes
                        .owned
                        .iter()
                        .map(|(secret, owner)| format!("{secret}: {owner}"))
                )
            );
            return Err(ErrorKind::Owned
                .error(message)
                .suggest([Remedy::TakeOver])
                .into());
        } else if options.dry_run {
            return Ok(Some((plan, news)));
        } else if new_cluster.is_some() && cx.is_preview {
            return Ok(None);
        }

        changes.check()?;
        if let Some(cluster) = new_cluster {
            self.replace_originals(cx, &state, &mut plan)?;
            checkout::lineage_mut(cx, &mut state)?
                .clusters
                .push(cluster);
            transaction.write_state(&mut state)?;
            changes.stamp_with(checkout::lineage_mut(cx, &mut state)?);
        }
        changes.make()?;
        // A later run may have found nothing to do just before we wrote.
        transaction.check_is_current()?;
        Ok(Some((plan, news)))
    }
}

/// The cluster, if the store does not know it yet. Beside others it is refused unless it `is_meant`.
fn new_cluster(
    client: &KubernetesClient,
    lineage: &Lineage,
    is_meant: bool,
) -> Result<Option<ClusterId>, ProjectError> {
    let cluster = client
        .cluster_id()
        .map_err(cannot_deploy("the Secrets".to_owned()))?;
    if lineage
        .clusters
        .iter()
        .any(|known| known.is_same_as(&cluster))
    {
        return Ok(None);
    } else if is_meant || lineage.clusters.is_empty() {
        return Ok(Some(cluster));
    }
    let message = format!(
        "the Secrets of this store belong in {}, and {} is another cluster; check the kubeconfig's context",
        printable(&list_first(
            usize::MAX,
            lineage.clusters.iter().map(|known| &known.server)
        )),
        cluster.server
    );
    Err(ErrorKind::OtherCluster
        .error(message)
        .suggest([Remedy::NewCluster]))
}
