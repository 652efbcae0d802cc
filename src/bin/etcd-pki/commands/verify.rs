use crate::context::{At, Context, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    at: At,
}

impl Args {
    pub(crate) fn run(self, _context: &Context) -> Outcome {
        Err("verify is not built yet".into())
    }
}
