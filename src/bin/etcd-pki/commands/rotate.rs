use std::error::Error;
use std::path::PathBuf;

use etcd_pki::{Lifetime, Party, Phase, ProbeReport, Rotation};
use time::OffsetDateTime;

use super::probe::Timeout;
use crate::context::{Answer, Context, Outcome};
use crate::files::{self, Passphrase};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Step {
    /// Add a new CA to the trust bundles
    Stage {
        #[command(flatten)]
        scope: Scope,
        /// Stage this CA, and do not make one
        #[arg(long, value_name = "FILE", requires = "key")]
        cert: Option<PathBuf>,
        /// That CA's key
        #[arg(long, value_name = "FILE", requires = "cert")]
        key: Option<PathBuf>,
        #[command(flatten)]
        passphrase: Passphrase,
    },
    /// Make the staged CA sign, once every member has loaded it
    Promote(Guarded),
    /// Distrust the old CA, once no member serves a leaf of it
    Retire(Guarded),
    /// Go back to an earlier phase, under the same guards
    Rollback {
        /// steady, staged or promoted
        #[arg(long, value_name = "PHASE")]
        to: Phase,
        #[command(flatten)]
        guarded: Guarded,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Scope {
    /// The keysets [default: all of the spec's]
    #[arg(value_name = "KEYSET")]
    keysets: Vec<String>,
    /// Run the guards and show the changes, but write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Guarded {
    #[command(flatten)]
    scope: Scope,
    /// Vouch for what no probe can see: clients, etcd-manager
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    confirm: Vec<Party>,
    /// Rest on the output of `probe --format json`, and dial nothing
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// How old the evidence may be
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    max_evidence_age: Lifetime,
    #[command(flatten)]
    timeout: Timeout,
    /// Go on though guards fail, and say which did
    #[arg(long)]
    force: bool,
}

impl Step {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let rotation = match self {
            Self::Stage {
                scope,
                cert,
                key,
                passphrase,
            } => scope.apply(match cert.zip(key) {
                Some((cert, key)) => {
                    let (mut chain, key) = (files::certificates(&cert)?, passphrase.key(&key)?);
                    // An intermediate's file often has its root too, in either order.
                    let own = chain
                        .iter()
                        .position(|ca| ca.public_key() == key.public_key());
                    Rotation::stage_existing(chain.swap_remove(own.unwrap_or(0)), key)
                }
                None => Rotation::stage(),
            }),
            Self::Promote(guarded) => guarded.apply(Rotation::promote())?,
            Self::Retire(guarded) => guarded.apply(Rotation::retire())?,
            Self::Rollback { to, guarded } => guarded.apply(Rotation::rollback(to))?,
        };
        context.show(
            &context
                .with_project(|project| project.rotate(&rotation, OffsetDateTime::now_utc()))?,
        )?;
        Ok(Answer::Yes)
    }
}

impl Scope {
    fn apply(self, rotation: Rotation) -> Rotation {
        let rotation = rotation.dry_run(self.dry_run);
        self.keysets
            .iter()
            .fold(rotation, |rotation, name| rotation.keyset(name))
    }
}

impl Guarded {
    fn apply(self, rotation: Rotation) -> Result<Rotation, Box<dyn Error>> {
        let rotation = self
            .scope
            .apply(rotation)
            .probe(self.timeout.probe())
            .force(self.force);
        let rotation = self.confirm.into_iter().fold(rotation, Rotation::confirm);
        Ok(match &self.evidence {
            Some(path) => rotation.evidence(
                files::parse(path, ProbeReport::from_json)?,
                self.max_evidence_age,
            ),
            None => rotation,
        })
    }
}
