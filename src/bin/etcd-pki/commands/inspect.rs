use std::path::PathBuf;

use etcd_pki::Inspection;

use crate::context::{Answer, At, Context, Outcome};
use crate::files;
use crate::progress::Meter;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Folders, PEM or DER files, Secrets, kOps keysets or manifests; `-` is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    at: At,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let inspection = Meter::run(|_| {
            files::inputs(&self.paths).map(|inputs| Inspection::new(&inputs, self.at.time()))
        })?;
        context.show(&inspection)?;
        Ok(Answer::from(!inspection.is_empty()))
    }
}
