//! The commands. Each turns its flags into one call of the library.

mod adopt;
mod apply;
mod deploy;
mod doctor;
mod import;
mod init;
mod inspect;
mod install;
mod migrate;
mod probe;
mod revoke;
mod rotate;
mod rotate_run;
mod sign;
mod verify;

use etcd_pki::Status;

use crate::all::All;
use crate::context::{Answer, At, Cluster, Context, Format, Outcome};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Write a commented pki.yaml
    Init(init::Args),
    /// Take over a cluster that already runs: write its spec, store and outputs
    Adopt(adopt::Args),
    /// Show what apply would change, and why
    Plan(apply::PlanArgs),
    /// Issue what is missing or due, and write the outputs
    Apply(apply::Args),
    /// Describe the store: phases, next steps and expiry
    Status {
        /// Exit with 1 if any leaf or CA is missing, due or not yet delivered
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        at: At,
        #[command(flatten)]
        cluster: Cluster,
        #[command(flatten)]
        all: All,
    },
    /// Put each member's files on its node
    Install(install::Args),
    /// Put the Secrets in a Kubernetes cluster
    Deploy(deploy::Args),
    /// Copy the store to another place
    Migrate(migrate::Args),
    /// Tell what etcd will make of certificates, Secrets or manifests
    Verify(verify::Args),
    /// Find what is wrong with the etcd that runs on this machine
    Doctor(doctor::Args),
    /// Describe certificates, keys, Secrets or keysets
    Inspect(inspect::Args),
    /// Ask running members what they serve and which CAs they have loaded
    Probe(probe::Args),
    /// Take existing CAs and leaves into the store
    Import(import::Args),
    /// Take one step of a CA rotation
    #[command(subcommand)]
    Rotate(rotate::Step),
    /// Sign a certificate request
    Sign(sign::Args),
    /// Revoke leaves, and reissue them on new keys
    Revoke(revoke::Args),
    /// Print the spec's JSON Schema, for an editor
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// `cli` describes the whole command line, for the completions.
    pub(crate) fn run(self, context: &Context, cli: fn() -> clap::Command) -> Outcome {
        match (context.format, &self) {
            (Format::Text | Format::Json, _)
            | (_, Self::Verify(_) | Self::Doctor(_))
            | (Format::Prometheus, Self::Status { .. } | Self::Probe(_)) => {}
            (Format::Prometheus, _) => {
                return Err(
                    "only status, verify, doctor and probe have --format prometheus; use text or json"
                        .into(),
                );
            }
            (Format::Html, _) => {
                return Err("only verify and doctor have --format html; use text or json".into());
            }
        }
        match self {
            Self::Init(args) => args.run(context),
            Self::Adopt(args) => args.run(context),
            Self::Install(args) => args.run(context),
            Self::Plan(args) => args.run(context),
            Self::Apply(args) => args.run(context),
            Self::Status {
                check,
                at,
                cluster,
                all,
            } => status(check, at, &cluster, &all, context),
            Self::Deploy(args) => args.run(context),
            Self::Migrate(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Doctor(args) => args.run(context),
            Self::Inspect(args) => args.run(context),
            Self::Probe(args) => args.run(context),
            Self::Import(args) => args.run(context),
            Self::Rotate(step) => step.run(context),
            Self::Sign(args) => args.run(context),
            Self::Revoke(args) => args.run(context),
            Self::Schema => {
                context.print(format_args!("{:#}\n", etcd_pki::Spec::editor_schema()))?;
                Ok(Answer::Yes)
            }
            Self::Completions { shell } => completions(shell, cli(), context),
        }
    }
}

fn status(check: bool, at: At, cluster: &Cluster, all: &All, context: &Context) -> Outcome {
    let now = at.time();
    if let Some(outcome) = all.run(context, check, |fleet| fleet.status(now)) {
        return outcome;
    }
    let status = context.with_project(|project| project.status(now))?;
    let status = cluster.name(status, Status::cluster);
    let status = status.with_commands(|remedy| context.command(remedy));
    match context.format {
        Format::Prometheus => context.print(status.to_prometheus())?,
        Format::Text | Format::Json | Format::Html => context.show(&status)?,
    }
    Ok((!(check && status.is_anything_due(now))).into())
}

fn completions(shell: clap_complete::Shell, mut cli: clap::Command, context: &Context) -> Outcome {
    // clap_complete panics if it cannot write, so it gets a buffer.
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(shell, &mut cli, "etcd-pki", &mut script);
    context.print(String::from_utf8(script)?)?;
    Ok(Answer::Yes)
}
