use std::path::PathBuf;

use etcd_pki::{Certificate, Host, Lifetime, PublicKey, Request, Role};
use serde_json::json;
use time::OffsetDateTime;

use crate::context::{Answer, Context, Format, Outcome};
use crate::files;
use crate::screen::Stream;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The request; only its public key is used
    csr: PathBuf,
    /// Issue this leaf of the spec, which has `key: csr`, into the outputs
    #[arg(long, conflicts_with = "outside", required_unless_present = "role")]
    leaf: Option<String>,
    #[command(flatten)]
    outside: Outside,
}

#[derive(Debug, clap::Args)]
#[group(id = "outside")]
#[command(next_help_heading = "For a certificate outside the spec, printed as PEM")]
struct Outside {
    /// server, peer, client or proxy-client
    #[arg(long, requires = "keyset", requires = "name")]
    role: Option<Role>,
    /// The keyset that signs
    #[arg(long)]
    keyset: Option<String>,
    /// The common name, which is the etcd user
    #[arg(long)]
    name: Option<String>,
    /// An organization; may be repeated
    #[arg(long = "organization", value_name = "NAME")]
    organizations: Vec<String>,
    /// A name or address that the holder is dialled at; may be repeated
    #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<Host>,
    /// How long it lasts
    #[arg(long, value_name = "DURATION", default_value = "365d")]
    validity: Lifetime,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (key, now) = (
            files::parse(&self.csr, PublicKey::from_csr)?,
            OffsetDateTime::now_utc(),
        );
        let Outside {
            role,
            keyset,
            name,
            organizations,
            hosts,
            validity,
        } = self.outside;
        let (Some(role), Some(keyset), Some(name)) = (role, keyset, name) else {
            let leaf = self.leaf.unwrap_or_default();
            return context
                .show_plan(context.with_project(|project| project.sign_leaf(&leaf, &key, now))?);
        };

        let request = Request::new(role, &name).hosts(hosts).validity(validity);
        let request = organizations
            .iter()
            .fold(request, |request, name| request.organization(name));
        let chain = context.with_project(|project| project.sign(&keyset, &request, &key, now))?;

        let pem: String = chain.iter().map(Certificate::to_pem).collect();
        let leaf = chain.first().ok_or("no certificate was signed")?;
        let (subject, serial) = (leaf.subject().to_string(), leaf.serial());
        if context.format == Format::Json {
            let result = json!({ "version": 1, "ok": true, "subject": subject, "serial": serial, "certificate": pem, "notices": [] });
            context.print(format_args!("{result:#}\n"))?;
        } else {
            context.print(pem)?;
            let _ = Stream::Errors.say(format_args!(
                "serial: {serial}\nsigned {subject} as a {role} until {}",
                leaf.not_after().date()
            ));
        }
        Ok(Answer::Yes)
    }
}
