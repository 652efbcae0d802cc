use std::path::PathBuf;

use etcd_pki::{InstallOptions, Nodes};
use time::OffsetDateTime;

use crate::context::{Context, Outcome};
use crate::files;

#[derive(Debug, clap::Args)]
#[command(after_help = "PKI_SSH is the ssh command with its options [default: ssh].")]
pub(crate) struct Args {
    /// The members [default: all]
    #[arg(value_name = "MEMBER")]
    members: Vec<String>,
    /// Write under this folder and not over ssh; it is a node's `/`, or holds one for each node
    #[arg(long, value_name = "DIR", value_parser = files::folder)]
    root: Option<PathBuf>,
    /// Change nothing, and exit with 1 if a node differs
    #[arg(long)]
    check: bool,
    /// Put back what the last installation replaced
    #[arg(long)]
    undo: bool,
    /// Replace files that someone else has changed
    #[arg(long, conflicts_with = "undo")]
    overwrite: bool,
    /// Replace files that another store has installed
    #[arg(long)]
    take_over: bool,
    /// Replace files that a later state of the store wrote, as after restoring a backup
    #[arg(long)]
    replace_newer: bool,
    /// Go on though members would refuse each other, or a node seems to be another's
    #[arg(long)]
    force: bool,
    /// Only record that you have handed out all the outputs yourself
    #[arg(long, conflicts_with_all = ["members", "root", "check", "undo", "overwrite", "take_over", "replace_newer", "force"])]
    by_hand: bool,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let options = InstallOptions::default()
            .dry_run(self.check)
            .undo(self.undo)
            .overwrite(self.overwrite)
            .take_over(self.take_over)
            .replace_newer(self.replace_newer)
            .force(self.force);
        let options = self
            .members
            .iter()
            .fold(options, |options, name| options.member(name));
        let (nodes, now) = (
            self.root.map_or_else(Nodes::from_env, Nodes::under),
            OffsetDateTime::now_utc(),
        );
        let plan = context.with_project(|project| {
            if self.by_hand {
                project.mark_delivered(now)
            } else {
                project.install(&nodes, &options, now)
            }
        })?;
        context.check_plan(plan, self.check)
    }
}
