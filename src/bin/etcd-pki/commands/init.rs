use std::path::PathBuf;

use etcd_pki::{Derivation, Host, KeyAlgorithm, Layout, Name, Project, Remedy, Spec, ValueError};
use serde_json::json;

use crate::context::{Answer, Context, Format, Outcome};
use crate::files::{self, Passphrase};
use crate::screen::Stream;
use etcd_pki::terminal::printable;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[arg(long, help = layouts(), required_unless_present = "from", conflicts_with = "from")]
    layout: Option<Layout>,
    /// The cluster's name; for kops its DNS name, for karmada the instance's
    #[arg(long, required_unless_present = "from")]
    name: Option<Name>,
    /// Whatever `verify` takes, such as a node's folder, manifests, units and Secrets, or a kOps
    /// Cluster spec or task list
    #[arg(long, value_name = "PATH", num_args = 1..)]
    from: Vec<PathBuf>,
    /// The folder that stands for a node's `/`, where a manifest's host paths lie; repeat it for
    /// several nodes
    #[arg(long, value_name = "DIR", requires = "from", value_parser = files::folder)]
    root: Vec<PathBuf>,
    #[command(flatten)]
    passphrase: Passphrase,
    /// A member and its hosts; may be repeated
    #[arg(long = "member", value_name = "NAME[=HOST,...]", value_parser = member)]
    members: Vec<(Name, Vec<Host>)>,
    /// A client; may be repeated
    #[arg(long = "client", value_name = "NAME")]
    clients: Vec<Name>,
    /// The key type, such as ecdsa-p256 or rsa-2048 [default: the layout's]
    #[arg(long, value_name = "TYPE")]
    key: Option<KeyAlgorithm>,
    /// The Secrets' namespace [default: the layout's]
    #[arg(long)]
    namespace: Option<String>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let members = self.members.into_iter();
        let (mut spec, notices) = match self.layout.zip(self.name.clone()) {
            Some((layout, name)) => {
                let spec = Spec::new(layout, name);
                (
                    members.fold(spec, |spec, (name, hosts)| spec.member(name, hosts)),
                    Vec::new(),
                )
            }
            None => {
                let inputs = files::inputs(&self.from, self.passphrase.read()?.as_ref())?;
                let derivation = self
                    .root
                    .iter()
                    .fold(Derivation::default(), Derivation::root);
                let derivation = members.fold(derivation, |derivation, (name, hosts)| {
                    derivation.member(name, hosts)
                });
                derivation.spec_for(&inputs)?
            }
        };
        if let Some(name) = self.name {
            spec = spec.name(name);
        }
        for client in self.clients {
            if self.from.is_empty() || spec.fields().clients.iter().all(|own| own.name != client) {
                spec = spec.client(client);
            }
        }
        if let Some(key) = self.key {
            spec = spec.key(key);
        }
        if let Some(namespace) = &self.namespace {
            spec = spec.namespace(namespace);
        }
        Project::init(&context.spec, &spec)?;

        let path = context.spec.to_string_lossy();
        let next = [
            (
                "if the cluster already runs, adopt its CAs first (for kOps, you may copy its pki/ folder to the store instead)",
                context.command(&Remedy::Import),
            ),
            (
                "check the spec, then apply it",
                context.command(&Remedy::Apply),
            ),
        ];
        if context.format == Format::Json {
            let next = next.map(|(text, command)| format!("{text}: `{command}`"));
            let result =
                json!({ "version": 1, "ok": true, "spec": path, "notices": notices, "next": next });
            context.print(format_args!("{result:#}\n"))?;
        } else {
            for notice in notices {
                Stream::Output.say(format_args!("note: {notice}"))?;
            }
            for (text, command) in next {
                Stream::Output.advise(format_args!("next: {text}"), Some(&command))?;
            }
            Stream::Output.say(format_args!("\nWrote {}.", printable(&path)))?;
        }
        Ok(Answer::Yes)
    }
}

fn layouts() -> String {
    let names: Vec<_> = Layout::ALL.iter().map(Layout::to_string).collect();
    format!("One of {}", names.join(", "))
}

pub(super) fn member(text: &str) -> Result<(Name, Vec<Host>), ValueError> {
    match text.split_once('=') {
        Some((name, hosts)) => Ok((
            name.parse()?,
            hosts.split(',').map(str::parse).collect::<Result<_, _>>()?,
        )),
        None => Ok((text.parse()?, Vec::new())),
    }
}
