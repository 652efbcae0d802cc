use etcd_pki::ApplyOptions;
use time::OffsetDateTime;

use crate::all::All;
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
    #[arg(long, conflicts_with = "all")]
    drop_unlisted: bool,
    /// Replace outputs that were edited, after saving them in the store
    #[arg(long, conflicts_with = "all")]
    overwrite: bool,
    /// Create no CA and leave pki.lock as it is; for pipelines
    #[arg(long, conflicts_with = "new_ca")]
    locked: bool,
    /// Neither read nor write the outputs; for runners that keep no files
    #[arg(long, conflicts_with = "overwrite")]
    no_outputs: bool,
    /// Put an encrypted store's keys in the clear, once the spec has no `encryption`
    #[arg(long, conflicts_with = "all")]
    decrypt: bool,
    /// Encrypt even though no identity at hand would open the store afterwards
    #[arg(long, conflicts_with = "all")]
    hand_over: bool,
    /// Follow the spec even though it seems out of date, or has another name than the store's
    #[arg(long, conflicts_with = "all")]
    use_this_spec: bool,
    /// Go on with a store that was migrated away from, or a copy whose original has moved on
    #[arg(long, conflicts_with = "all")]
    use_this_store: bool,
    /// Go on though connections that work would fail, and say which
    #[arg(long, conflicts_with = "all")]
    force: bool,
    /// Start these keysets over, cutting off whatever runs on their CAs
    #[arg(long, value_name = "KEYSET", num_args = 1.., conflicts_with = "all")]
    new_ca: Vec<String>,
    #[command(flatten)]
    all: All,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (options, now) = (self.options()?, OffsetDateTime::now_utc());
        if let Some(outcome) = self
            .all
            .run(context, false, |fleet| fleet.apply(&options, now))
        {
            return outcome;
        }
        let plan = context.with_project(|project| project.apply(&options, now))?;
        context.show_plan(plan)
    }

    fn options(&self) -> Result<ApplyOptions, &'static str> {
        if self.all.is_given() && self.renew.as_ref().is_some_and(|leaves| !leaves.is_empty()) {
            return Err(
                "--renew takes no leaf with --all, since a leaf belongs to one cluster; name its spec with --spec",
            );
        }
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
        Ok(self
            .new_ca
            .iter()
            .fold(options, |options, keyset| options.new_ca(keyset)))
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
        let (options, now) = (self.apply.options()?, self.at.time());
        let all = &self.apply.all;
        if let Some(outcome) = all.run(context, self.check, |fleet| fleet.plan(&options, now)) {
            return outcome;
        }
        let plan = context.with_project(|project| project.plan(&options, now))?;
        context.check_plan(plan, self.check)
    }
}
