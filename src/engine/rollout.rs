//! A rotation that needs no script: it installs, deploys and restarts as the spec says.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, thread};

use time::OffsetDateTime;

use super::rotation::{PATIENCE, PAUSE};
use super::{Delivery, Engine, Outcome};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::notice::NoticeKind;
use crate::ops::{InstallOptions, RotationRun, RunStep};
use crate::output::{NODE_PATIENCE, Nodes};
use crate::spec::{Member, Process, Service, Shape};
use crate::text::list_some;
use crate::tls::side_by_side;

impl<D: Delivery> Engine<D> {
    /// Drives a whole rotation as [`run_rotation`](Engine::run_rotation) does, with no code of yours.
    ///
    /// It [installs](Self::install) the files, deploys the Secrets if pods or an earlier deployment
    /// show that they are in use, and restarts what each member's `restart` names. Before the first
    /// step it checks that it can.
    ///
    /// ```no_run
    /// use etcd_pki::{Nodes, Party, Project, RotationRun};
    ///
    /// let run = RotationRun::new().confirm(Party::Clients);
    /// Project::open("pki.yaml")?.run_rotation_on(&run, &Nodes::from_env(), time::OffsetDateTime::now_utc())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_rotation_on(
        &self,
        run: &RotationRun,
        nodes: &Nodes,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        self.run_rotation_with(run, nodes, None, None, now)
    }

    /// The same, with your own way to hand out the outputs, to restart a member, or both.
    #[expect(
        clippy::type_complexity,
        reason = "the two callbacks read best where they are used"
    )]
    pub fn run_rotation_with(
        &self,
        run: &RotationRun,
        nodes: &Nodes,
        mut deploy: Option<&mut dyn FnMut() -> io::Result<()>>,
        mut restart: Option<&mut dyn FnMut(&str) -> io::Result<()>>,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        let skipped = Vec::from_iter(
            self.wanted
                .ports
                .iter()
                .filter(|port| run.skips(port))
                .map(|port| &port.node),
        );
        let members = self
            .spec
            .common
            .members
            .iter()
            .filter(|member| !skipped.contains(&&member.name));
        let rollout = Rollout {
            engine: self,
            run,
            nodes,
            members: members.collect(),
            now,
        };
        let (delivers, restarts) = (deploy.is_none(), restart.is_none());
        self.drive(
            run,
            &mut |_| match &mut deploy {
                Some(deploy) => deploy()
                    .and_then(|()| self.mark_delivered(now).map(drop).map_err(io::Error::other)),
                None => rollout.deliver(false).map_err(io::Error::other),
            },
            &mut |member| match &mut restart {
                Some(restart) => restart(member),
                None => rollout.restart(member),
            },
            &|| {
                if restarts {
                    rollout.check_restarts()?;
                }
                if delivers {
                    rollout.deliver(true)?;
                }
                Ok(())
            },
            now,
        )
    }
}

struct Rollout<'a, D> {
    engine: &'a Engine<D>,
    run: &'a RotationRun,
    nodes: &'a Nodes,
    /// Without those that the run skips.
    members: Vec<&'a Member>,
    now: OffsetDateTime,
}

impl<D: Delivery> Rollout<'_, D> {
    /// With `dry_run`, it only makes sure that nothing would be refused.
    fn deliver(&self, dry_run: bool) -> Result<(), ProjectError> {
        let Engine { spec, wanted, .. } = self.engine;
        let in_the_way = |remedy: Remedy| {
            move |error: ProjectError| match error {
                _ if !dry_run => error,
                ProjectError::Failed(_) => error,
                _ => ErrorKind::NotReady
                    .error(format_args!(
                        "the rotation could not deliver its files, and so takes no step: {error}"
                    ))
                    .suggest([remedy]),
            }
        };
        let nodes = spec.nodes(wanted);
        let names = nodes.iter().map(|node| node.name).filter(|name| {
            self.members
                .iter()
                .any(|member| member.name.as_str() == *name)
        });
        let options = names.fold(
            InstallOptions::default().dry_run(dry_run),
            InstallOptions::member,
        );
        if !options.members.is_empty() {
            let installed = self
                .engine
                .try_installing(self.nodes, &options, self.now)
                .and_then(|mut plan| {
                    // The run itself issues the leaves that are missing, before it delivers.
                    plan.notices
                        .retain(|notice| notice.kind == NoticeKind::NodeFailed);
                    plan.has_failed = !plan.notices.is_empty();
                    Outcome { plan, pki: None }.finished()
                });
            installed.map_err(in_the_way(Remedy::Install))?;
        }
        let has_deployed = self.engine.read(self.now, |_, state| {
            Ok(state
                .lineage()
                .is_some_and(|lineage| !lineage.clusters.is_empty()))
        })?;
        let has_secrets = wanted
            .outputs
            .iter()
            .any(|output| matches!(output.shape, Shape::Secret { .. }));
        if has_secrets
            && (has_deployed
                || options.members.is_empty()
                || self.members.iter().any(|member| spec.runs_as_pod(member)))
        {
            self.deploy(dry_run).map_err(in_the_way(Remedy::Deploy))?;
        }
        Ok(())
    }

    fn check_restarts(&self) -> Result<(), ProjectError> {
        let spec = &self.engine.spec;
        let unknown = self
            .members
            .iter()
            .filter(|member| spec.services_of(member).is_empty());
        let unknown = Vec::from_iter(unknown.map(|member| &member.name));
        if !unknown.is_empty() {
            return Err(ErrorKind::Spec.error(format_args!("the spec does not say how to restart {}; give each a `restart` such as `[{{unit: etcd}}]`, or give the run a command to restart with", list_some(&unknown))));
        }
        let (nodes, members) = (self.nodes, &self.members);
        let checked = side_by_side(members, |member| {
            let programs =
                Vec::from_iter(spec.services_of(member).into_iter().filter_map(|service| {
                    match service.process {
                        Process::Unit(_) => Some("systemctl"),
                        Process::StaticPod(_) => Some("crictl"),
                        Process::Pod(_) => None,
                    }
                }));
            if programs.is_empty() {
                return Ok(());
            }
            let mut shell = nodes.connect(&member.ssh_target())?;
            programs
                .iter()
                .try_for_each(|program| shell.call(&["need", program], NODE_PATIENCE).map(drop))
        });
        for (member, checked) in members.iter().zip(checked) {
            checked.map_err(|error| {
                let message = format!("the rotation could not restart {} ({}), and so takes no step: {error}. Check its `ssh` and `restart`", member.name, member.ssh_target());
                ErrorKind::NotReady.error(message)
            })?;
        }
        Ok(())
    }

    /// A probe shows whether the member has restarted, and nothing shows that of its clients. So
    /// they go first, and a run that is cut short restarts them again.
    fn restart(&self, name: &str) -> io::Result<()> {
        let Some(member) = self
            .members
            .iter()
            .find(|member| member.name.as_str() == name)
        else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let mut services = self.engine.spec.services_of(member);
        let mut ports = self
            .engine
            .wanted
            .ports
            .iter()
            .filter(|port| port.node == member.name);
        // A client does not become ready while its member is down.
        if !services.is_empty()
            && ports.all(|port| self.run.probe.run(&port.url, self.now).address().is_some())
        {
            services.rotate_left(1);
        }
        for service in &services {
            let failed = |error: io::Error| {
                io::Error::other(format!("cannot restart {}: {error}", service.process))
            };
            let namespace = service.namespace.as_ref().map(|name| name.as_str());
            let on_node = |words: &[&str]| {
                self.nodes
                    .connect(&member.ssh_target())?
                    .call(words, self.patience())
                    .map(drop)
            };
            match &service.process {
                Process::Unit(unit) => on_node(&["restart_unit", &unit.to_string()]),
                Process::StaticPod(pod) => on_node(&[
                    "restart_static_pod",
                    pod.as_str(),
                    namespace.unwrap_or("kube-system"),
                ]),
                Process::Pod(pod) => self.replace_pod(
                    namespace.unwrap_or(self.engine.spec.secret_namespace()),
                    pod.as_str(),
                ),
            }
            .map_err(failed)?;
            self.wait_until_ready(service)?;
        }
        // The next member's clients go down only once these have found their member again.
        services
            .iter()
            .try_for_each(|service| self.wait_until_ready(service))
    }

    fn wait_until_ready(&self, service: &Service) -> io::Result<()> {
        let Some(url) = &service.ready else {
            return Ok(());
        };
        let fault = format!(
            "{} does not say at {url} that it is ready; if that is not its address, correct `ready` in the spec",
            service.process
        );
        self.wait_until(&fault, || Ok(self.run.probe.is_ready(url)))
    }

    fn wait_until(&self, fault: &str, is_so: impl Fn() -> io::Result<bool>) -> io::Result<()> {
        let start = Instant::now();
        while !is_so()? {
            if self
                .run
                .extent
                .stop
                .as_ref()
                .is_some_and(|flag| flag.load(Ordering::Relaxed))
            {
                return Err(io::Error::other("it was told to stop"));
            } else if start.elapsed() >= self.patience() {
                return Err(io::Error::other(fault));
            }
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        self.run.extent.patience.unwrap_or(PATIENCE)
    }
}

#[cfg(feature = "kubernetes")]
impl<D: Delivery> Rollout<'_, D> {
    fn cluster(&self) -> io::Result<crate::store::KubernetesClient> {
        self.nodes
            .cluster
            .clone()
            .map_or_else(crate::store::KubernetesClient::from_env, Ok)
    }

    fn deploy(&self, dry_run: bool) -> Result<(), ProjectError> {
        use crate::output::{cannot_deploy, patch_secrets};

        let cluster = self
            .cluster()
            .map_err(cannot_deploy("the Secrets".to_owned()))?;
        let deploy = |dry_run| match self.engine.deploy(
            &cluster,
            &crate::ops::DeployOptions::default().dry_run(dry_run),
            self.now,
        ) {
            Err(ProjectError::Unfinished(_)) if dry_run => Ok(()),
            deployed => deployed.map(drop),
        };
        // An operator copies its own Secret over ours, so that is patched first, once the cluster is known to be right.
        if dry_run
            || self
                .engine
                .wanted
                .outputs
                .iter()
                .any(|output| matches!(output.shape, Shape::Patch { .. }))
        {
            deploy(true)?;
            let run = super::run::Run {
                needs_keys: true,
                ..super::run::Run::reading(self.now)
            };
            self.engine.locked(run, |cx| {
                Ok(patch_secrets(
                    &cluster,
                    cx,
                    &self.engine.load(cx, run, Ok)?.1,
                    dry_run,
                )?)
            })?;
        }
        if dry_run { Ok(()) } else { deploy(false) }
    }

    /// Returns once the pod has ended. Its StatefulSet makes it again.
    fn replace_pod(&self, namespace: &str, name: &str) -> io::Result<()> {
        let cluster = self.cluster()?;
        let Some(pod) = cluster.pod(namespace, name)? else {
            return Err(io::Error::other(format!(
                "the namespace {namespace} has no such pod; check the member's `restart`"
            )));
        };
        if pod.metadata.owner_references.is_empty() {
            return Err(io::Error::other(
                "nothing would make it again if it were deleted; give the run a command to restart with",
            ));
        }
        cluster.delete_pod(&pod)?;
        self.wait_until("it has not ended", || {
            Ok(cluster
                .pod(namespace, name)?
                .is_none_or(|now| now.metadata.uid != pod.metadata.uid))
        })
    }
}

#[cfg(not(feature = "kubernetes"))]
impl<D: Delivery> Rollout<'_, D> {
    fn deploy(&self, _: bool) -> Result<(), ProjectError> {
        Err(ProjectError::no_feature("kubernetes"))
    }

    fn replace_pod(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::Error::other(ProjectError::no_feature("kubernetes")))
    }
}
