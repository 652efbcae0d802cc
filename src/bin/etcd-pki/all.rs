//! `--all`: one command for every cluster below a folder.

use std::path::PathBuf;

use clap::ArgMatches;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use etcd_pki::terminal::hide_secrets;
use etcd_pki::{Fleet, Overview, Progress};

use crate::context::{Answer, Context, Format, Outcome};
use crate::progress::Meter;
use crate::screen::Stream;
use crate::{files, remedy};

#[derive(Debug, clap::Args)]
pub(crate) struct All {
    /// Do this for every pki.yaml below the folder, and exit with the worst code
    #[arg(long, value_name = "DIR", value_parser = files::folder)]
    all: Option<PathBuf>,
}

impl All {
    pub(crate) fn is_given(&self) -> bool {
        self.all.is_some()
    }

    /// Does the job and prints its overview, if the flag was given.
    pub(crate) fn run(
        &self,
        context: &Context,
        is_strict: bool,
        job: impl FnOnce(Fleet) -> Overview,
    ) -> Option<Outcome> {
        let run = |folder| {
            let configure = context.settings()?;
            let overview = Meter::run(|meter| {
                let fleet = Fleet::find(folder)?.configure(|spec, project| {
                    let (meter, spec) = (meter.clone(), spec.to_owned());
                    // Counts from several clusters at once would make the bar jump about.
                    configure(project).on_progress(move |progress| {
                        if progress == Progress::Waiting {
                            meter.say(format_args!(
                                "waiting for another etcd-pki to release the store of {spec:?}"
                            ));
                        }
                    })
                });
                Ok::<_, etcd_pki::ProjectError>(job(fleet))
            })?;
            show(
                if is_strict {
                    overview.strict()
                } else {
                    overview
                },
                context,
            )
        };
        self.all.as_ref().map(run)
    }
}

fn show(overview: Overview, context: &Context) -> Outcome {
    let overview = overview.with_commands(remedy::condition, |remedy, spec| {
        hide_secrets(&remedy::command(remedy, spec)).into_owned()
    });
    match context.format {
        Format::Prometheus => context.print(overview.to_prometheus())?,
        Format::Text | Format::Json | Format::Html => context.show(&overview)?,
    }
    // What a program reads goes to a file or a pipe, where no person would see the causes.
    if context.format != Format::Text {
        for (spec, error) in overview.errors() {
            let spec = spec.to_string_lossy();
            let _ = Stream::Errors.advise(format_args!("error for {spec}:"), None);
            let _ = Stream::Errors.say(format_args!("  {error}"));
        }
    }
    Ok(if overview.has_failed() {
        Answer::Failed
    } else {
        overview.is_ok().into()
    })
}

/// Refuses the flags that name one cluster. clap cannot, since `--spec` may come before the
/// command, and the others also belong to commands that have no `--all`.
pub(crate) fn refuse_conflicts(matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_given = |id: &str| {
        matches.subcommand().is_some_and(|(_, command)| {
            command.ids().any(|known| known == id)
                && command.value_source(id) == Some(ValueSource::CommandLine)
        })
    };
    match ["spec", "cluster", "passphrase_file"]
        .into_iter()
        .find(|id| is_given(id))
    {
        Some(id) if is_given("all") => {
            let flag = id.replace('_', "-");
            let message = format!("the argument '--{flag}' cannot be used with '--all <DIR>'");
            Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
        }
        _ => Ok(()),
    }
}
