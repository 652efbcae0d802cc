//! A controller for `EtcdPki` resources, on kube-rs. `controller crd` prints their definition.
//!
//! It keeps each resource's Secrets up to date, and rotates the CAs when `rotation` is raised. Each
//! member is a StatefulSet of the member's name. The CAs are in Secrets that the resource does not
//! own, so deleting it by mistake loses none.
//!
//! Run one at a time, under leader election or in a Deployment with the strategy `Recreate`. The store
//! is safe with two, but the slower one could write old Secrets over new ones.

use std::sync::Arc;
use std::time::Duration;

use etcd_pki::{Checkpoint, Engine, KubernetesStore, NextAction, Outcome, Party};
use etcd_pki::{ProjectError, RotationRun, Spec};
use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::task::spawn_blocking;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, CustomResource, JsonSchema, Serialize, Deserialize)]
#[kube(
    group = "etcd-pki.example",
    version = "v1",
    kind = "EtcdPki",
    namespaced,
    status = "Status"
)]
struct EtcdPkiSpec {
    /// As in pki.yaml. It is converted later, so that one that is not valid stops no other resource.
    #[schemars(with = "Spec")]
    pki: Value,
    /// Raise this to rotate the CAs.
    #[serde(default)]
    rotation: u64,
    /// Those whom no probe can see, and who load new CAs from their Secrets by themselves.
    #[serde(default)]
    confirm: Vec<Party>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    checkpoint: Checkpoint,
    conditions: Vec<Condition>,
}

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().nth(1).is_some_and(|word| word == "crd") {
        println!("{}", json!(EtcdPki::crd()));
        return Ok(());
    }
    let client = Client::try_default().await?;
    Controller::new(Api::all(client.clone()), Default::default())
        .owns(Api::<Secret>::all(client.clone()), Default::default())
        .run(
            reconcile,
            |_, _, _| Action::requeue(RETRY),
            Arc::new(client),
        )
        .for_each(async |result| eprintln!("{result:?}"))
        .await;
    Ok(())
}

async fn reconcile(resource: Arc<EtcdPki>, client: Arc<Client>) -> kube::Result<Action> {
    let namespace = resource.namespace().unwrap_or_default();
    let client = Client::clone(&client);
    let job = Job {
        resource,
        namespace,
        client,
    };
    let (reason, message, after) = job.converge().await.unwrap_or_else(|error| {
        let kind = error.downcast_ref().map(ProjectError::kind);
        let reason = kind.map_or("Failed".into(), |kind| format!("{kind:?}"));
        (reason, error.to_string(), RETRY)
    });

    let status = String::from(if reason == "Ready" { "True" } else { "False" });
    let mut before = job.resource.status.iter().flat_map(|old| &old.conditions);
    let since = before.find(|old| old.status == status);
    let since = since.map(|old| old.last_transition_time.clone());
    let ready = Condition {
        type_: "Ready".into(),
        status,
        reason,
        message,
        observed_generation: job.resource.metadata.generation,
        last_transition_time: since.unwrap_or(Time(Timestamp::now())),
    };
    job.set_status(json!({"conditions": [ready]})).await?;
    Ok(Action::requeue(after))
}

struct Job {
    resource: Arc<EtcdPki>,
    namespace: String,
    client: Client,
}

impl Job {
    /// Returns the reason and the message of the condition, and when to come back.
    async fn converge(&self) -> Result<(String, String, Duration)> {
        let (wanted, now) = (&self.resource.spec, OffsetDateTime::now_utc);
        let spec = Spec::deserialize(&wanted.pki)?.namespace(&self.namespace);
        let url = format!(
            "kubernetes://{}/{}",
            self.namespace,
            self.resource.name_any()
        );
        let store = KubernetesStore::new(self.client.clone().into(), &url)?;
        let seen = self.resource.status.clone().unwrap_or_default().checkpoint;
        let engine = Arc::new(Engine::new(&spec, store)?.with_checkpoint(seen));

        let shared = engine.clone();
        let applied = spawn_blocking(move || shared.apply(&Default::default(), now())).await?;
        // An apply that could not finish has still done what it could, and a rotation may mend the rest.
        let Some(outcome) = applied.as_ref().map_or_else(ProjectError::outcome, Some) else {
            return Err(applied.expect_err("a success has an outcome").into());
        };
        self.deliver(&engine, outcome).await?;
        let mut stamp = outcome.stamp();

        let (reason, message, after) = loop {
            let parties = wanted.confirm.iter().copied();
            let run = parties.fold(RotationRun::new(), RotationRun::confirm);
            let (shared, number, sent) = (engine.clone(), wanted.rotation, stamp.clone());
            let turn = move || shared.advance_rotation(&run, number, sent.as_ref(), now());
            match spawn_blocking(turn).await?? {
                NextAction::Deliver(next) => {
                    self.deliver(&engine, &next).await?;
                    stamp = next.stamp();
                }
                NextAction::Restart { member, token, .. } => {
                    self.restart(member.as_str(), &token).await?;
                    break ("Rotating", format!("restarting {member}"), RETRY / 5);
                }
                NextAction::Confirm { objections, .. } => {
                    break ("Unconfirmed", objections[0].to_string(), RETRY);
                }
                NextAction::Wait(wait) => break ("Rotating", wait.reason, wait.after),
                NextAction::Done => {
                    let due = applied?.plan().next_due().ok_or("nothing falls due")?;
                    let left = (due - now()).try_into().unwrap_or_default();
                    break ("Ready", format!("next due on {}", due.date()), left);
                }
            }
        };
        Ok((reason.into(), message, after))
    }

    /// The checkpoint comes first, so that no Secret is ever newer than it.
    async fn deliver(&self, engine: &Engine, outcome: &Outcome) -> Result<()> {
        let checkpoint = engine.checkpoint();
        self.set_status(json!({"checkpoint": checkpoint})).await?;
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let params = PatchParams::apply("etcd-pki.example");
        for mut secret in outcome.secrets().iter().map(Secret::from) {
            let (name, owner) = (secret.name_any(), self.resource.controller_owner_ref(&()));
            secret.owner_references_mut().extend(owner);
            secrets.patch(&name, &params, &Patch::Apply(secret)).await?;
        }
        Ok(())
    }

    /// The pod restarts only when the token changes, so doing this twice does no harm.
    async fn restart(&self, member: &str, token: &str) -> kube::Result<StatefulSet> {
        let template = json!({"metadata": {"annotations": {"etcd-pki.example/cas": token}}});
        let patch = Patch::Merge(json!({"spec": {"template": template}}));
        let members = Api::namespaced(self.client.clone(), &self.namespace);
        members.patch(member, &Default::default(), &patch).await
    }

    async fn set_status(&self, status: Value) -> kube::Result<EtcdPki> {
        let (name, patch) = (self.resource.name_any(), json!({"status": status}));
        let resources = Api::namespaced(self.client.clone(), &self.namespace);
        resources
            .patch_status(&name, &Default::default(), &Patch::Merge(patch))
            .await
    }
}
