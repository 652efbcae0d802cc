use etcd_pki::Revocation;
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
    /// Show what would be revoked, but write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let revocation = Revocation::new(&self.target).dry_run(self.dry_run);
        let revocation = self
            .keyset
            .as_deref()
            .into_iter()
            .fold(revocation, Revocation::keyset);
        let now = OffsetDateTime::now_utc();
        context.show(&context.with_project(|project| project.revoke(&revocation, now))?)?;
        Ok(Answer::Yes)
    }
}
