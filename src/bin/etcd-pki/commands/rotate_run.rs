use clap::builder::NonEmptyStringValueParser;
use etcd_pki::{Lifetime, Nodes, Party, Plan, Progress, RotationRun, RunStep};
use serde_json::json;
use time::OffsetDateTime;

use super::probe::Timeout;
use crate::context::{Answer, Context, Format, Outcome};
use crate::remedy;
use crate::screen::Stream;
use crate::shell::Shell;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The keysets [default: all of the spec's]
    #[arg(value_name = "KEYSET")]
    keysets: Vec<String>,
    /// Hands out the outputs, which are in $PKI_OUT; runs under `sh -c` [default: install and deploy]
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new())]
    deploy: Option<String>,
    /// Restarts the member $PKI_MEMBER; runs under `sh -c` [default: as the spec's `restart` says]
    #[arg(long, value_name = "CMD",  value_parser = NonEmptyStringValueParser::new())]
    restart: Option<String>,
    /// Take the short rotation, with one restart for each member
    #[arg(long)]
    cross_sign: bool,
    /// Vouch for what no probe can see: clients, etcd-manager, members, shared-ca
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    confirm: Vec<Party>,
    /// Neither check nor restart this member; may be repeated
    #[arg(long = "skip-member", value_name = "NAME", value_delimiter = ',')]
    skipped: Vec<String>,
    /// Give every leaf a new key too, as a leak calls for
    #[arg(long)]
    rekey: bool,
    /// How long a member may take to come back, or to serve a new leaf
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    wait: Lifetime,
    #[command(flatten)]
    timeout: Timeout,
    /// Print the steps, and take none
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        // Standard output is kept for the result when a program is to read it.
        let is_json = context.format == Format::Json;
        let stream = if is_json {
            Stream::Errors
        } else {
            Stream::Output
        };
        let spec = context.spec.clone();
        let show_notices = move |plan: &Plan| {
            for notice in plan.notices() {
                let command = notice
                    .advice
                    .remedy
                    .as_ref()
                    .map(|each| remedy::command(each, &spec));
                let _ = stream.advise(format_args!("note: {notice}"), command.as_deref());
            }
        };

        let run = RotationRun::new()
            .cross_sign(self.cross_sign)
            .rekey(self.rekey)
            .wait(self.wait.duration().unsigned_abs())
            .probe(self.timeout.probe())
            .dry_run(self.dry_run)
            .on_step(move |step| drop(stream.advise(format_args!("==> {step}"), None)))
            .on_plan(show_notices);
        let run = self.confirm.iter().copied().fold(run, RotationRun::confirm);
        let run = self.keysets.iter().fold(run, |run, name| run.keyset(name));
        let run = self
            .skipped
            .iter()
            .fold(run, |run, name| run.skip_member(name));

        let project = context.open_project()?.on_progress(|progress| {
            if progress == Progress::WatchingLease {
                let _ = Stream::Errors
                    .say("waiting to see whether the last rotation run is still at work");
            }
        });
        let shell = Shell::new(std::path::absolute(project.out())?, is_json)?;
        let mut deploy = self
            .deploy
            .as_deref()
            .map(|script| || shell.run(script, None));
        let mut restart = self
            .restart
            .as_deref()
            .map(|script| |member: &str| shell.run(script, Some(member)));
        let steps = project.run_rotation_with(
            &run.stop_on(shell.stop.clone()),
            &Nodes::from_env(),
            deploy.as_mut().map(|each| each as _),
            restart.as_mut().map(|each| each as _),
            OffsetDateTime::now_utc(),
        )?;
        let restarts = steps
            .iter()
            .filter(|step| matches!(step, RunStep::Restart(_)))
            .count();
        if is_json {
            let result = json!({ "version": 1, "ok": true, "applied": !self.dry_run, "restarts": restarts, "steps": steps });
            context.print(format_args!("{result:#}\n"))?;
        } else {
            let restarts = format!("{restarts} restart{}", if restarts == 1 { "" } else { "s" });
            let _ = stream.say(if self.dry_run {
                format!("\nNothing was changed yet: these steps have {restarts}.")
            } else {
                format!("\nDone: the rotation is complete, after {restarts} in this run.")
            });
        }
        Ok(Answer::Yes)
    }
}
