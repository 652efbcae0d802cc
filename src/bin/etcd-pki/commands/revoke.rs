use time::OffsetDateTime;

use crate::context::{Answer, Context, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A leaf's id such as clients/backup, a client's name, or a serial in hex
    #[arg(value_name = "LEAF|SERIAL")]
    target: String,
    /// The keyset whose CRL takes a serial that this store did not issue
    #[arg(long)]
    keyset: Option<String>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let now = OffsetDateTime::now_utc();
        context.show(
            &context.with_project(|project| {
                project.revoke(&self.target, self.keyset.as_deref(), now)
            })?,
        )?;
        Ok(Answer::Yes)
    }
}
