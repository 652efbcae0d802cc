//! The job in docs/pipelines.md keeps its store sealed with real age from one run to the next.

use std::path::{Path, PathBuf};

use crate::fixture::{chain, shell_blocks};
use crate::support::{BINARY, Folder, Outcome, copy_tree, program, run, snapshot};

const SPEC: &str = "version: 1\nlayout: etcd\nname: live\nmembers: [{name: a}]\n";
const SEALED: &str = "store.tar.age";

struct Pipeline {
    path: std::ffi::OsString,
    job: String,
    age_key: String,
    /// What the page says to commit.
    repository: Folder,
}

impl Pipeline {
    /// Runs the page's one-time setup, and returns its folder too.
    fn set_up(age: &Path) -> (Self, Folder) {
        let ours = [age, Path::new(BINARY)].map(|file| PathBuf::from(file.parent().unwrap()));
        let system = std::env::var_os("PATH").unwrap();
        let folders = ours.into_iter().chain(std::env::split_paths(&system));
        let [once, job] = shell_blocks("pipelines.md").try_into().unwrap();
        let mut pipeline = Self {
            path: std::env::join_paths(folders).unwrap(),
            job,
            age_key: String::new(),
            repository: Folder::new(),
        };

        let laptop = Folder::with_spec(SPEC);
        pipeline.bash(&laptop, &once).ok();
        pipeline.age_key = laptop.read("age.key");
        pipeline.commit(&laptop);
        (pipeline, laptop)
    }

    fn bash(&self, folder: &Folder, script: &str) -> Outcome {
        let mut bash = folder.command("bash");
        bash.env("PATH", &self.path).env("AGE_KEY", &self.age_key);
        run(bash.args(["-euo", "pipefail", "-c", script]))
    }

    fn commit(&self, from: &Folder) {
        for file in ["pki.yaml", "pki.lock", SEALED] {
            self.repository.write(file, from.bytes(file));
        }
    }

    /// Runs the job in a fresh checkout.
    fn run(&self) -> (Outcome, Folder) {
        let checkout = Folder::new();
        copy_tree(self.repository.root(), checkout.root());
        (self.bash(&checkout, &self.job), checkout)
    }
}

#[test]
fn the_job_keeps_its_store_between_runs() {
    let Some(age) = program("age") else { return };
    let (pipeline, laptop) = Pipeline::set_up(&age);
    let outputs = |folder: &Folder| snapshot(&folder.path("out"));

    let (outcome, idle) = pipeline.run();
    outcome.ok();
    assert!(outputs(&idle) == outputs(&laptop));
    assert!(idle.bytes(SEALED) == laptop.bytes(SEALED));

    pipeline
        .repository
        .write("pki.yaml", format!("{SPEC}clients: [{{name: app}}]\n"));
    let (outcome, issuing) = pipeline.run();
    outcome.ok();
    assert_eq!(issuing.read("pki.lock"), laptop.read("pki.lock"));
    assert_eq!(
        chain(&issuing.path("out/clients/app/ca.crt")),
        chain(&laptop.path("out/members/a/clients-ca.crt"))
    );

    pipeline.commit(&issuing);
    let (outcome, next) = pipeline.run();
    outcome.ok();
    assert!(outputs(&next) == outputs(&issuing));
}

#[test]
fn the_job_deploys_nothing_from_a_stale_store_or_without_its_key() {
    let Some(age) = program("age") else { return };
    let (mut pipeline, laptop) = Pipeline::set_up(&age);

    // Someone commits the lock and forgets to seal the store.
    laptop.pki("revoke a/peer").ok();
    pipeline.commit(&laptop);
    let (outcome, checkout) = pipeline.run();
    outcome.exits(1).says("pki.lock");
    assert!(!checkout.path("out").exists());

    pipeline.age_key = Pipeline::set_up(&age).0.age_key;
    let (outcome, checkout) = pipeline.run();
    assert!(!outcome.says("no identity matched").succeeded());
    assert!(!checkout.path("store").exists() && !checkout.path("out").exists());
}
