//! Adoption as one step: the spec, the import, the outputs and their check.

use std::path::Path;

use time::OffsetDateTime;

use super::run::Run;
use super::{Project, project};
use crate::adopt::{Derivation, ImportOptions, import_into, uses_of_cluster};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::notice::{Advice, NoticeKind};
use crate::ops::{self, Plan};
use crate::output::check_adopted;
use crate::report::Severity;
use crate::scan::{Index, Inputs};
use crate::store::disk;
use crate::survey::Survey;
use crate::text::{counted, list_first};

impl Project {
    /// Takes over a cluster that already runs. It derives a spec from `inputs`, imports their CAs
    /// and leaves, and writes the store, `pki.lock`, the outputs and the spec at `path`.
    ///
    /// Nothing is issued, so the outputs hold the certificates and keys that the nodes have. If any
    /// part fails, nothing is left behind. The spec is written last, so after a crash the same call
    /// finishes the job. With `dry_run`, nothing is written.
    ///
    /// ```no_run
    /// use etcd_pki::{Derivation, Inputs, Project};
    ///
    /// let mut inputs = Inputs::new();
    /// inputs.add_path("nodes")?;
    /// let plan = Project::adopt("pki.yaml", inputs, &Derivation::default(), false, time::OffsetDateTime::now_utc())?;
    /// println!("{plan}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn adopt(
        path: impl AsRef<Path>,
        mut inputs: Inputs,
        derivation: &Derivation,
        dry_run: bool,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let path = path.as_ref();
        if path.symlink_metadata().is_ok() {
            return Err(project::spec_exists(path).suggest([Remedy::Import]));
        }
        inputs
            .follow_settings(derivation.roots.iter().cloned())
            .map_err(|cause| ErrorKind::Read.error(&cause).caused_by(cause))?;
        let (spec, mut notices) = derivation.spec_for(&inputs)?;
        // Installing gives a new key to the user that etcd runs as, and keeps the rights of any other.
        notices.retain(|notice| notice.kind != NoticeKind::RunsAs);
        let project = Self::of_spec(path, spec)?;
        let index = Index::new(&inputs);
        let uses = uses_of_cluster(&index, derivation)?;

        let adopt = |dry_run| {
            project.change(Run::new(dry_run, now), |cx, state| {
                let mut imported = import_into(cx, state, &index, &ImportOptions::default())?;
                imported.plan.next.clear();
                let mut changed = ops::without_issuing(cx, imported.state, imported.plan)?;
                check_adopted(cx, &mut changed, &uses)?;
                Ok(changed)
            })
        };
        let mut plan = adopt(true)?.plan;
        if !dry_run {
            let places = [
                project.store.location(""),
                project.delivery.lock_file.clone(),
                project.out().to_owned(),
            ];
            let new = Vec::from_iter(
                places
                    .iter()
                    .filter(|place| place.symlink_metadata().is_err()),
            );
            let adopted = adopt(false)
                .and_then(|outcome| Self::init(path, &project.spec).map(|()| outcome.plan));
            // These hold only copies of the inputs. If there is a spec, another run has made them its own.
            plan = adopted.inspect_err(|_| {
                new.iter()
                    .filter(|_| !path.exists())
                    .for_each(|place| drop(disk::discard(place)))
            })?;
        }
        plan.step(
            ops::Action::Write,
            ops::Target::File(path.to_owned()),
            vec![ops::Reason::Missing],
        );

        let report = derivation
            .roots
            .iter()
            .fold(Survey::new(now), Survey::root)
            .check(&inputs);
        let errors = Vec::from_iter(
            report
                .findings()
                .iter()
                .filter(|finding| finding.severity() == Severity::Error),
        );
        plan.notices.splice(..0, notices);
        if !errors.is_empty() {
            let first = errors
                .iter()
                .map(|error| format!("{}: {}", error.file(), error.message()));
            let text = format!(
                "the files have {} already, which verifying them explains: {}",
                counted(errors.len(), "error", "errors"),
                list_first(2, first)
            );
            plan.note(NoticeKind::AlreadyFaulty, text);
        }
        plan.restart.clear();
        plan.next = vec![Advice::new(
            "commit the spec and pki.lock, back up the store, and see what falls due",
            Some(Remedy::Status),
        )];
        Ok(plan)
    }
}
