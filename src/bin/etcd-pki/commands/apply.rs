use etcd_pki::ApplyOptions;
use time::OffsetDateTime;

use crate::context::{At, Context, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Reissue these leaves, or all if none is named, though they are not due
    #[arg(long, value_name = "LEAF", num_args = 0..)]
    renew: Option<Vec<String>>,
    /// Give those leaves new keys; without --renew, every leaf
    #[arg(long)]
    rekey: bool,
    /// Drop the names and the trusted CAs that are kept although the spec lacks them
    #[arg(long)]
    drop_unlisted: bool,
    /// Replace outputs that were edited, after saving them in the store
    #[arg(long)]
    overwrite: bool,
    /// Create no CA and leave pki.lock as it is; for pipelines
    #[arg(long, conflicts_with = "new_ca")]
    locked: bool,
    /// Neither read nor write the outputs; for runners that keep no files
    #[arg(long, conflicts_with = "overwrite")]
    no_outputs: bool,
    /// Put an encrypted store's keys in the clear, once the spec has no `encryption`
    #[arg(long)]
    decrypt: bool,
    /// Encrypt even though no identity at hand would open the store afterwards
    #[arg(long)]
    hand_over: bool,
    /// Follow the spec even though it seems out of date, or has another name than the store's
    #[arg(long)]
    use_this_spec: bool,
    /// Go on with a store that was migrated away from, or a copy whose original has moved on
    #[arg(long)]
    use_this_store: bool,
    /// Go on though connections that work would fail, and say which
    #[arg(long)]
    force: bool,
    /// Start these keysets over, cutting off whatever runs on their CAs
    #[arg(long, value_name = "KEYSET", num_args = 1..)]
    new_ca: Vec<String>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let plan = context
            .with_project(|project| project.apply(&self.options(), OffsetDateTime::now_utc()))?;
        context.show_plan(plan)
    }

    fn options(&self) -> ApplyOptions {
        let options = ApplyOptions::default()
            .renew_all(self.renew.as_ref().map_or(self.rekey, Vec::is_empty))
            .rekey(self.rekey)
            .drop_unlisted(self.drop_unlisted)
            .overwrite(self.overwrite)
            .no_outputs(self.no_outputs)
            .decrypt(self.decrypt)
            .hand_over(self.hand_over)
            .use_this_spec(self.use_this_spec)
            .use_this_store(self.use_this_store)
            .force(self.force)
            .locked(self.locked);
        let options = self
            .renew
            .iter()
            .flatten()
            .fold(options, |options, leaf| options.renew(leaf));
        self.new_ca
            .iter()
            .fold(options, |options, keyset| options.new_ca(keyset))
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct PlanArgs {
    /// Exit with 1 if there is anything to change
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    apply: Args,
}

impl PlanArgs {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let plan =
            context.with_project(|project| project.plan(&self.apply.options(), self.at.time()))?;
        context.check_plan(plan, self.check)
    }
}
