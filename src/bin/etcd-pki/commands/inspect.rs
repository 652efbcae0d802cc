use std::path::PathBuf;

use etcd_pki::Inspection;

use crate::context::{Answer, At, Context, Outcome};
use crate::files;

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
        let inspection = Inspection::new(&files::inputs(&self.paths)?, self.at.time());
        context.show(&inspection)?;
        Ok(Answer::from(!inspection.is_empty()))
    }
}
