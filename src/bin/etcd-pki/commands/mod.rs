//! One file a command.

mod inspect;
mod verify;

use crate::context::{Context, Outcome};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Tell what etcd will make of certificates, Secrets or manifests
    Verify(verify::Args),
    /// Describe certificates, keys, Secrets or keysets
    Inspect(inspect::Args),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Verify(args) => args.run(context),
            Self::Inspect(args) => args.run(context),
        }
    }
}
