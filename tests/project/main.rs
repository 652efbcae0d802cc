//! A project on disk, through the library at fixed times and through the command.

#[path = "../support/mod.rs"]
mod support;

#[path = "../installers/mod.rs"]
mod installers;

mod adopting;
mod applying;
mod bad_day;
mod cluster;
mod command;
mod connections;
mod cross_signing;
#[cfg(unix)]
mod fleet;
mod format;
mod growth;
mod guards;
mod hierarchy;
mod importing;
mod installations;
#[cfg(unix)]
mod installing;
mod keeping;
mod outputs;
mod revoking;
mod short_lives;
mod signers;
mod stale;
mod staying_true;
mod successors;
mod topologies;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::SystemTime;

use etcd_pki::{Action, ApplyOptions, Certificate, ErrorKind, Keyset, Plan, Project, ProjectError};
use support::{Folder, snapshot};
use time::OffsetDateTime;
use time::macros::datetime;

const NOW: OffsetDateTime = datetime!(2030-06-01 12:00 UTC);

const SPEC: &str = "version: 1
layout: etcd
name: demo
members:
  - {name: a, hosts: [192.0.2.1]}
  - {name: b, hosts: [192.0.2.2]}
  - {name: c, hosts: [192.0.2.3]}
clients:
  - {name: app}
";

struct Site(Folder);

impl Site {
    fn new(spec: &str) -> Self {
        Self(Folder::with_spec(spec))
    }

    fn applied(spec: &str) -> Self {
        let site = Self::new(spec);
        site.apply().unwrap();
        site
    }

    fn project(&self) -> Project {
        Project::open(self.path("pki.yaml")).unwrap()
    }

    fn apply(&self) -> Result<Plan, ProjectError> {
        self.apply_with(ApplyOptions::default(), NOW)
    }

    /// Also checks that the plan foretold it. One that is unfinished gives its plan, which is not ok.
    fn apply_with(&self, options: ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        let before = self.files();
        let or_work =
            |error: ProjectError| error.outcome().map(|done| done.plan().clone()).ok_or(error);
        let planned = self.project().plan(&options, now).or_else(or_work);
        assert!(before == self.files(), "plan wrote something");
        let applied = self.project().apply(&options, now).or_else(or_work);
        match (&planned, &applied) {
            (Ok(planned), Ok(applied)) => assert_eq!(planned.steps(), applied.steps()),
            (Err(planned), Err(applied)) => {
                assert_eq!(planned.to_string(), applied.to_string());
                assert!(before == self.files(), "a failed apply wrote something");
            }
            _ => panic!("planned {planned:?}, applied {applied:?}"),
        }
        applied
    }

    fn edit(&self, from: &str, to: &str) {
        let spec = self.read("pki.yaml");
        assert!(spec.contains(from));
        self.write("pki.yaml", spec.replace(from, to));
    }

    fn certificate(&self, path: &str) -> Certificate {
        Certificate::parse(&self.bytes(path)).unwrap()
    }

    fn keyset(&self, name: &str) -> Keyset {
        Keyset::from_kops_yaml(&self.bytes(format!("store/private/{name}/keyset.yaml"))).unwrap()
    }

    fn files(&self) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
        let modified = |path: &PathBuf| self.path(path).metadata().unwrap().modified().unwrap();
        snapshot(self.root())
            .into_iter()
            .map(|(path, bytes)| (path.clone(), (bytes, modified(&path))))
            .collect()
    }

    fn delete(&self, folder: &str) {
        std::fs::remove_dir_all(self.path(folder)).unwrap();
    }

    /// Makes `to` a copy of the folder `from`.
    fn copy(&self, from: &str, to: &str) {
        let _ = std::fs::remove_dir_all(self.path(to));
        support::copy_tree(&self.path(from), &self.path(to));
    }
}

impl Deref for Site {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

/// The steps that are not about files, each as a line.
fn steps(plan: &Plan) -> Vec<String> {
    let steps = plan
        .steps()
        .iter()
        .filter(|step| !matches!(step.action(), Action::Write | Action::Delete));
    let line = |step: &etcd_pki::Step| {
        let reasons: Vec<_> = step.reasons().iter().map(ToString::to_string).collect();
        format!(
            "{} {}: {}",
            step.action(),
            step.target(),
            reasons.join("; ")
        )
    };
    steps.map(line).collect()
}

fn notices(plan: &Plan) -> Vec<&'static str> {
    plan.notices().iter().map(|notice| notice.code()).collect()
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, ProjectError>) -> ProjectError {
    match result {
        Err(refusal @ ProjectError::Refused(_)) => refusal,
        other => panic!("not a refusal: {other:?}"),
    }
}

/// What a refusal of this kind lists.
#[track_caller]
fn listed<T: std::fmt::Debug>(result: Result<T, ProjectError>, kind: ErrorKind) -> Vec<String> {
    let refusal = refusal(result);
    assert_eq!(refusal.kind(), kind, "{refusal}");
    let text = refusal.to_string();
    text.lines()
        .filter_map(|line| line.strip_prefix("  "))
        .map(str::to_owned)
        .collect()
}

/// What the store lacks, for each keyset that is behind.
#[track_caller]
fn gaps<T: std::fmt::Debug>(result: Result<T, ProjectError>) -> Vec<String> {
    listed(result, ErrorKind::StoreBehind)
}
