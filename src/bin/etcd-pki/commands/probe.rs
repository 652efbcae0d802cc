use std::path::PathBuf;

use etcd_pki::{Identity, Lifetime, Probe, ProbeReport, TrustBundle, Url};

use crate::all::All;
use crate::context::{At, Cluster, Context, Format, Outcome};
use crate::files::{self, Passphrase};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Client or peer URLs [default: both ports of the spec's members]
    #[arg(value_name = "URL", value_delimiter = ',', conflicts_with = "all")]
    urls: Vec<Url>,
    /// Also judge who signed what these URLs serve, against this trust file
    #[arg(long, value_name = "FILE", requires = "urls", conflicts_with = "all")]
    ca: Option<PathBuf>,
    /// Also ask whether the members accept this client certificate
    #[arg(long, value_name = "FILE", requires = "key", conflicts_with = "all")]
    cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "cert", conflicts_with = "all")]
    key: Option<PathBuf>,
    #[command(flatten)]
    passphrase: Passphrase,
    #[command(flatten)]
    timeout: Timeout,
    /// Exit with 1 on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    all: All,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (mut probe, now) = (self.timeout.probe(), self.at.time());
        if let Some(outcome) = self
            .all
            .run(context, self.strict, |fleet| fleet.probe(&probe, now))
        {
            return outcome;
        }
        if let Some((cert, key)) = self.cert.zip(self.key) {
            let (chain, key) = self.passphrase.pair(&cert, &key)?;
            let identity =
                Identity::new(chain, key).map_err(|error| format!("--cert and --key: {error}"))?;
            probe = probe.identity(&identity)?;
        }
        let trust = self.ca.as_deref().map(files::certificates).transpose()?;
        let mut probed = if self.urls.is_empty() {
            context.with_project(|project| project.probe(&probe, now))?
        } else {
            ProbeReport::of_urls(&self.urls, &probe, trust.map(TrustBundle::from_iter), now)
        };
        if self.strict {
            probed = probed.strict();
        }

        let probed = self.cluster.name(probed, ProbeReport::cluster);
        let probed = probed.with_commands(|remedy| context.command(remedy));
        match context.format {
            Format::Prometheus => context.print(probed.to_prometheus())?,
            Format::Text | Format::Json | Format::Html => context.show(&probed)?,
        }
        Ok(probed.report().is_ok().into())
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Timeout {
    /// How long to wait for each member
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    timeout: Lifetime,
}

impl Timeout {
    pub(super) fn probe(&self) -> Probe {
        Probe::new().timeout(self.timeout.duration().unsigned_abs())
    }
}
