use std::io;
use std::path::{Path, PathBuf};

use etcd_pki::{InputError, Inputs, Inspection};

use crate::context::{Answer, At, Context, Outcome};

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
        let inspection = Inspection::new(&read_inputs(&self.paths)?, self.at.time());
        context.show(&inspection)?;
        Ok(Answer::from(!inspection.is_empty()))
    }
}

/// Reads the paths of a command line, among which `-` is standard input.
pub(super) fn read_inputs(paths: &[PathBuf]) -> Result<Inputs, InputError> {
    let mut inputs = Inputs::new();
    for path in paths {
        match path == Path::new("-") {
            true => inputs.add_reader("stdin", io::stdin().lock())?,
            false => inputs.add_path(path)?,
        };
    }
    Ok(inputs)
}
