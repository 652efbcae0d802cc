use std::error::Error;
use std::path::PathBuf;

use etcd_pki::{Certificate, Lifetime, Party, Phase, ProbeReport, Rotation};
use time::OffsetDateTime;

use super::probe::Timeout;
use super::rotate_run;
use crate::context::{Context, Outcome};
use crate::files::{self, Passphrase};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Step {
    /// Drive a whole rotation: deliver each step's files, and restart the members one by one
    Run(rotate_run::Args),
    /// Add a new CA to the trust bundles
    Stage {
        #[command(flatten)]
        guarded: Guarded,
        /// Have the old CA sign the new one, and move the leaves at once; `finish` comes next
        #[arg(long)]
        cross_sign: bool,
        /// With --cross-sign, give every leaf a new key too
        #[arg(long, requires = "cross_sign")]
        rekey: bool,
        /// Stage this CA, and do not make one
        #[arg(long, value_name = "FILE")]
        cert: Option<PathBuf>,
        /// That CA's key, unless it is on the keyset's token
        #[arg(long, value_name = "FILE", requires = "cert")]
        key: Option<PathBuf>,
        #[command(flatten)]
        passphrase: Passphrase,
    },
    /// Make the staged CA sign, once every member has loaded it
    Promote {
        #[command(flatten)]
        guarded: Guarded,
        /// Give every leaf a new key too, as a leak calls for
        #[arg(long)]
        rekey: bool,
    },
    /// Distrust the old CA, once no member serves a leaf of it
    Retire(Guarded),
    /// End a cross-signed rotation: trust only the new CA, once no member serves an old leaf
    Finish(Guarded),
    /// Sign the CA again on its own key and subject; works on an expired CA, with no member running
    Renew {
        #[command(flatten)]
        scope: Scope,
        /// Take this certificate, which the CA's issuer has signed again
        #[arg(long, value_name = "FILE")]
        cert: Option<PathBuf>,
    },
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
    /// Vouch for what no probe can see: clients, etcd-manager, members, shared-ca
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    confirm: Vec<Party>,
    /// Waive the guards for this member alone, such as a dead one; may be repeated
    #[arg(long = "skip-member", value_name = "NAME", value_delimiter = ',')]
    skipped: Vec<String>,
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
            Self::Run(args) => return args.run(context),
            Self::Stage {
                guarded,
                cross_sign,
                rekey,
                cert,
                key,
                passphrase,
            } => guarded.apply(
                stage(cert, key, &passphrase)?
                    .cross_sign(cross_sign)
                    .rekey(rekey),
            )?,
            Self::Promote { guarded, rekey } => guarded.apply(Rotation::promote().rekey(rekey))?,
            Self::Renew { scope, cert } => scope.apply(match cert {
                Some(cert) => Rotation::renew_with(files::parse(&cert, Certificate::parse)?),
                None => Rotation::renew(),
            }),
            Self::Retire(guarded) => guarded.apply(Rotation::retire())?,
            Self::Finish(guarded) => guarded.apply(Rotation::finish())?,
            Self::Rollback { to, guarded } => guarded.apply(Rotation::rollback(to))?,
        };
        let now = OffsetDateTime::now_utc();
        context.show_plan(context.with_project(|project| project.rotate(&rotation, now))?)
    }
}

/// An intermediate's file often has its root too, in either order.
fn stage(
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    passphrase: &Passphrase,
) -> Result<Rotation, Box<dyn Error>> {
    Ok(match (cert, key) {
        (Some(cert), Some(key)) => {
            let (mut chain, key) = passphrase.pair(&cert, &key)?;
            let own = chain
                .iter()
                .position(|ca| ca.public_key() == key.public_key());
            Rotation::stage_existing(chain.swap_remove(own.unwrap_or(0)), key)
        }
        (Some(cert), None) => {
            let mut chain = files::parse(&cert, Certificate::parse_all)?;
            let lowest = chain
                .iter()
                .position(|ca| chain.iter().all(|other| other.issuer() != ca.subject()));
            Rotation::stage_with_signer(chain.swap_remove(lowest.unwrap_or(0)))
        }
        (None, _) => Rotation::stage(),
    })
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
        let rotation = self
            .skipped
            .iter()
            .fold(rotation, |rotation, name| rotation.skip_member(name));
        Ok(match &self.evidence {
            Some(path) => rotation.evidence(
                files::parse(path, ProbeReport::from_json)?,
                self.max_evidence_age,
            ),
            None => rotation,
        })
    }
}
