use std::error::Error;
use std::path::PathBuf;

use etcd_pki::{EtcdVersion, Host, Lifetime, Report, Role, Survey, Verifier};

use crate::context::{Answer, At, Cluster, Context, Format, Outcome};
use crate::files::{self, Named, Passphrase};
use crate::progress::Meter;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Folders, PEM, DER, PKCS#7 or PKCS#12 files, Secrets, kOps keysets, manifests, units,
    /// configuration files or logs; `-` is standard input.
    /// With none, the spec's outputs
    #[arg(value_name = "PATH", conflicts_with = "identity")]
    paths: Vec<PathBuf>,
    /// The folder that stands for a node's `/`, where a manifest's host paths lie; repeat it for
    /// several nodes
    #[arg(long, value_name = "DIR", requires = "paths", value_parser = files::folder)]
    root: Vec<PathBuf>,
    /// Judge as this release of etcd would, such as 3.5.16 [default: the tag of its image, or else
    /// the newest]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<EtcdVersion>,
    #[command(flatten)]
    verdict: Verdict,
    #[command(flatten)]
    passphrase: Passphrase,
    #[command(flatten)]
    at: At,

    #[command(flatten)]
    identity: Option<IdentityArgs>,
}

#[derive(Debug, clap::Args)]
#[group(id = "identity", requires_all = ["role", "ca", "cert"])]
#[command(next_help_heading = "To judge one identity")]
struct IdentityArgs {
    /// server, peer, client or proxy-client
    #[arg(long, required = false)]
    role: Role,
    /// The file of trusted CAs
    #[arg(long, value_name = "FILE", required = false)]
    ca: PathBuf,
    /// The certificate, with any intermediates after it
    #[arg(long, value_name = "FILE", required = false)]
    cert: PathBuf,
    /// The private key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A name or address that it is dialled by; repeat it for each
    #[arg(long, value_delimiter = ',')]
    host: Vec<Host>,
    /// The revocation list
    #[arg(long, value_name = "FILE")]
    crl: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (now, window) = (self.at.time(), self.verdict.expiry_window());
        let report: Report = if let Some(identity) = &self.identity {
            let ca = Named::read(&identity.ca)?;
            let verifier = Verifier::from_file(ca.raw(), now);
            let verifier = window.into_iter().fold(verifier, Verifier::expiry_window);
            identity.check(verifier.etcd_version(self.etcd_version.unwrap_or_default()))?
        } else if self.paths.is_empty() {
            context.with_project(|project| {
                project.verify_as(self.etcd_version.unwrap_or_default(), now, window)
            })?
        } else {
            let mut survey = window
                .into_iter()
                .fold(Survey::new(now), Survey::expiry_window);
            if let Some(version) = self.etcd_version {
                survey = survey.etcd_version(version);
            }
            let survey = self.root.iter().fold(survey, Survey::root);
            let passphrase = self.passphrase.read()?;
            Meter::run(|_| {
                files::inputs(&self.paths, passphrase.as_ref()).map(|inputs| survey.check(&inputs))
            })?
        };

        self.verdict.print(report, context)
    }
}

/// The flags of a command that ends in a report.
#[derive(Debug, clap::Args)]
pub(super) struct Verdict {
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Warn this long before a chain expires [default: 30d, or a quarter of a leaf's life if that
    /// is less]
    #[arg(long, value_name = "DURATION")]
    expiry_window: Option<Lifetime>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Verdict {
    pub(super) fn expiry_window(&self) -> Option<time::Duration> {
        self.expiry_window.map(Lifetime::duration)
    }

    pub(super) fn print(&self, report: Report, context: &Context) -> Outcome {
        let report = if self.strict { report.strict() } else { report };
        let report = self.cluster.name(report, Report::cluster);
        let report = report.with_commands(|remedy| context.command(remedy));
        context.print(match context.format {
            Format::Text => context.text(&report),
            Format::Json => report.to_json(),
            Format::Prometheus => report.to_prometheus(),
            Format::Html => report.to_html(),
        })?;
        Ok(Answer::from(report.is_ok()))
    }
}

impl IdentityArgs {
    fn check(&self, verifier: Verifier) -> Result<Report, Box<dyn Error>> {
        let certificate = Named::read(&self.cert)?;
        let key = self.key.as_deref().map(Named::read).transpose()?;
        let verifier = match &self.crl {
            Some(crl) => verifier.crl(Named::read(crl)?.raw()),
            None => verifier,
        };
        let verifier = verifier.hosts(self.host.iter().cloned());
        Ok(verifier.check_files(certificate.raw(), key.as_ref().map(Named::raw), self.role))
    }
}
