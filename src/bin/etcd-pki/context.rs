//! What every command shares: the global flags, the clock, printing and exit codes.

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use etcd_pki::errors::KeyError;
use etcd_pki::{
    AgeIdentity, ErrorKind, Lifetime, Pkcs11, Plan, Project, ProjectError, Refusal, Remedy,
    SpecError, Vault,
};
use serde::Serialize;
use serde_json::json;
use time::OffsetDateTime;

use crate::files::{self, PASSPHRASE_VARIABLE};
use crate::progress::Meter;
use crate::remedy;
use crate::screen::Stream;
use etcd_pki::terminal::{HIDDEN_KEY, hide_secrets, variable};

/// A command's answer, or why it could not do its job (exit 2).
pub(crate) type Outcome = Result<Answer, Box<dyn Error>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// Done, or nothing wrong: exit 0.
    Yes,
    /// A finding, a pending change or a refusal: exit 1.
    No,
    /// The job could not be done for one of many clusters, and the output says why: exit 2.
    Failed,
}

impl From<bool> for Answer {
    fn from(ok: bool) -> Self {
        if ok { Self::Yes } else { Self::No }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    Text,
    /// For programs
    Json,
    /// For node_exporter's textfile collector (status, verify, doctor and probe)
    Prometheus,
    /// One page, to attach to a ticket (verify and doctor)
    Html,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Context {
    /// The spec
    #[arg(long, global = true, value_name = "FILE", default_value = remedy::DEFAULT_SPEC)]
    pub(crate) spec: PathBuf,
    /// The form of the output
    #[arg(
        long,
        global = true,
        value_enum,
        ignore_case = true,
        default_value = "text"
    )]
    pub(crate) format: Format,
    /// In text, show every certificate, file and step, where many alike are otherwise counted
    #[arg(long, global = true)]
    full: bool,
    /// Give up after waiting this long for another run to leave the store [default: wait]
    #[arg(long, global = true, value_name = "DURATION")]
    lock_timeout: Option<Lifetime>,
    /// The age identity that opens an encrypted store [default: $PKI_IDENTITY]
    #[arg(long = "identity", global = true, value_name = "FILE")]
    identity_file: Option<PathBuf>,
    /// The file is read only once, since it may be a pipe.
    #[arg(skip)]
    age_identity: OnceLock<AgeIdentity>,
}

impl Context {
    /// Writes to standard output, without wrapping.
    pub(crate) fn print(&self, text: impl Display) -> io::Result<()> {
        Stream::Output.write(&text.to_string())
    }

    /// One of the library's results as text that fits standard output.
    pub(crate) fn text(&self, value: &impl Display) -> String {
        Stream::Output.lay_out(value, self.full)
    }

    /// Prints a result as text or as JSON, whichever was asked for.
    pub(crate) fn show(&self, value: &(impl Display + Serialize)) -> io::Result<()> {
        match self.format {
            Format::Json => self.print(serde_json::to_string_pretty(value)? + "\n"),
            Format::Text | Format::Prometheus | Format::Html => self.print(self.text(value)),
        }
    }

    /// Prints a plan, and answers whether its operation did its job.
    pub(crate) fn show_plan(&self, plan: Plan) -> Outcome {
        let plan = plan.with_commands(|remedy| self.command(remedy));
        self.show(&plan)?;
        Ok(plan.is_ok().into())
    }

    /// The same, except that under `--check` the answer is no if the plan has any step.
    pub(crate) fn check_plan(&self, plan: Plan, check: bool) -> Outcome {
        let fails_check = check && !plan.steps().is_empty();
        let answer = self.show_plan(plan)?;
        Ok(if fails_check { Answer::No } else { answer })
    }

    /// The command to paste for a remedy.
    pub(crate) fn command(&self, remedy: &Remedy) -> String {
        hide_secrets(&remedy::command(remedy, &self.spec)).into_owned()
    }

    /// Opens the spec and does one job with it, under a progress bar that is gone afterwards.
    pub(crate) fn with_project<T>(
        &self,
        job: impl FnOnce(&Project) -> Result<T, ProjectError>,
    ) -> Result<T, Box<dyn Error>> {
        let project = self.open_project()?;
        let done =
            Meter::run(|meter| job(&project.on_progress(move |progress| meter.observe(progress))));
        Ok(done?)
    }

    pub(crate) fn open_project(&self) -> Result<Project, Box<dyn Error>> {
        let configure = self.settings()?;
        Ok(configure(Project::open(&self.spec)?))
    }

    /// What the flags and the environment set for every project.
    pub(crate) fn settings(&self) -> Result<impl Fn(Project) -> Project, Box<dyn Error>> {
        let identity = self.age_identity()?;
        Ok(move |project| self.configure(project, identity))
    }

    fn configure(&self, project: Project, identity: Option<&AgeIdentity>) -> Project {
        let mut project = project.pkcs11(Pkcs11::from_env()).vault(Vault::from_env());
        if let Some(timeout) = self.lock_timeout {
            project = project.lock_timeout(timeout.duration().unsigned_abs());
        }
        if let Some(Ok(passphrase)) = variable(PASSPHRASE_VARIABLE).map(OsString::into_string) {
            project = project.output_passphrase(&passphrase);
        }
        if let Some(identity) = identity {
            project = project.age_identity(identity.duplicate());
        }
        project
    }

    fn age_identity(&self) -> Result<Option<&AgeIdentity>, Box<dyn Error>> {
        let from_variable = variable("PKI_IDENTITY").map(PathBuf::from);
        let Some(path) = self.identity_file.clone().or(from_variable) else {
            return Ok(None);
        };
        if hide_secrets(&path.to_string_lossy()).contains(HIDDEN_KEY) {
            return Err(
                "--identity and PKI_IDENTITY take the path of a file, not the key itself".into(),
            );
        }
        if self.age_identity.get().is_none() {
            let identity = files::parse(&path, AgeIdentity::parse)?;
            self.age_identity.get_or_init(|| identity);
        }
        Ok(self.age_identity.get())
    }

    /// Reports an error, for programs too if they asked for JSON, and picks the exit code.
    pub(crate) fn finish(&self, outcome: Outcome) -> ExitCode {
        // The plan of an unfinished job says what was done, and what is left.
        let outcome =
            outcome.or_else(
                |error| match error.downcast_ref().and_then(ProjectError::outcome) {
                    Some(done) => self.show_plan(done.plan().clone()),
                    None => Err(error),
                },
            );
        let error = match outcome {
            Ok(Answer::Yes) => return ExitCode::SUCCESS,
            Ok(Answer::No) => return ExitCode::from(1),
            Ok(Answer::Failed) => return ExitCode::from(2),
            Err(error) => error,
        };
        let known: Option<&ProjectError> = error.downcast_ref();
        let refusal = match known {
            Some(ProjectError::Refused(refusal)) => Some(refusal),
            _ => None,
        };

        let (label, code) = refusal.map_or(("error", 2), |_| ("refused", 1));
        let message = match refusal {
            Some(guards @ Refusal::Guards { .. }) => Stream::Errors.lay_out(guards, self.full),
            _ => error.to_string(),
        };
        let _ = Stream::Errors.say(format_args!("{label}: {message}"));
        let remedies = remedies(&*error);
        for each in &remedies {
            let _ = Stream::Errors.advise(remedy::condition(each), Some(&self.command(each)));
        }
        if self.format == Format::Json {
            let kind = known.map(ProjectError::kind);
            let mut details = json!({
                "code": refusal.and(kind).map_or("failed", Into::into),
                "kind": kind.map(|kind| kind.to_string()),
                "passing": kind.is_some_and(ErrorKind::is_passing),
                "message": hide_secrets(&error.to_string()),
                "next": remedies.iter().map(|each| self.command(each)).collect::<Vec<_>>(),
            });
            if let Some(Refusal::Guards { objections }) = refusal {
                details["objections"] = json!(objections);
            }
            let _ = self.print(format_args!(
                "{:#}\n",
                json!({ "version": 1, "ok": false, "error": details })
            ));
        }
        ExitCode::from(code)
    }
}

/// Those of the first error along the chain of causes that can have any.
fn remedies(error: &(dyn Error + 'static)) -> Vec<Remedy> {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let found = causes.find_map(|error| {
        (error.downcast_ref().map(ProjectError::remedies))
            .or_else(|| error.downcast_ref().map(SpecError::remedies))
            .or_else(|| error.downcast_ref().map(KeyError::remedies))
    });
    found.unwrap_or_default()
}

/// `--cluster`, for commands that print metrics.
#[derive(Debug, clap::Args)]
pub(crate) struct Cluster {
    /// The cluster's name in metrics and HTML; an empty one is left out [default: the spec's name]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl Cluster {
    /// Gives `result` the name, if the flag was used.
    pub(crate) fn name<T>(&self, result: T, set: fn(T, &str) -> T) -> T {
        match &self.cluster {
            Some(name) => set(result, name),
            None => result,
        }
    }
}

/// `--at`, for commands that only read.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct At {
    /// Answer as of this time (RFC 3339, or a date) and not now
    #[arg(long, value_name = "TIME", value_parser = etcd_pki::parse_time)]
    at: Option<OffsetDateTime>,
}

impl At {
    pub(crate) fn time(self) -> OffsetDateTime {
        self.at.unwrap_or_else(OffsetDateTime::now_utc)
    }
}
