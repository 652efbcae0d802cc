//! What must hold after a command has been cut short.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use etcd_pki::{Certificate, Keyset};

use crate::jobs::{Job, copy, files_outside_the_store};
use crate::support::{Folder, snapshot};

pub(crate) fn check(job: &Job, project: &Folder) {
    let held = signers(project);
    assert_kept(&signers(&job.before), &held);
    assert_keys_are_private(project);
    assert_outputs_come_from_the_store(job, project);

    // Running the same command again finishes the job. An import leaves the outputs to `apply`.
    project.pki(job.command).ok();
    if job.command.starts_with("import") {
        project.pki("apply").ok();
    }
    project.pki("plan --check").ok();
    project.pki("verify out").ok();
    assert_kept(&held, &signers(project));
    (job.assert_done)(&job.before, project);
    assert_eq!(files_outside_the_store(project), job.files_after);
}

pub(crate) fn keysets(project: &Folder) -> Vec<Keyset> {
    let files = snapshot(&project.path("store/private")).into_iter();
    files
        .filter(|(path, _)| path.ends_with("keyset.yaml"))
        .map(|(_, bytes)| Keyset::from_kops_yaml(&bytes).unwrap())
        .collect()
}

/// Every CA whose key the store holds, with its keyset's name.
pub(crate) fn signers(project: &Folder) -> Vec<(String, Certificate)> {
    let mut signers = Vec::new();
    for keyset in keysets(project) {
        for generation in keyset.generations().iter().filter(|g| g.has_private_key()) {
            let certificate = generation.certificate().unwrap().clone();
            signers.push((keyset.name().to_string(), certificate));
        }
    }
    signers
}

fn assert_kept(earlier: &[(String, Certificate)], later: &[(String, Certificate)]) {
    for signer in earlier {
        assert!(later.contains(signer), "lost the key of {signer:?}");
    }
}

/// Half-written files count too.
fn assert_keys_are_private(project: &Folder) {
    for (file, bytes) in snapshot(project.root()) {
        let text = String::from_utf8_lossy(&bytes);
        if ["PRIVATE KEY", "privateMaterial", "tls.key:"]
            .iter()
            .any(|mark| text.contains(mark))
        {
            let mode = fs::metadata(project.path(&file))
                .unwrap()
                .permissions()
                .mode();
            assert_eq!(mode & 0o077, 0, "{}", file.display());
        }
    }
}

/// Each output is as it was, or is what the store alone gives. Whatever the store lacked would be
/// made anew, at random, and so would differ.
fn assert_outputs_come_from_the_store(job: &Job, project: &Folder) {
    let untouched = snapshot(&job.before.path("out"));
    let mut written = snapshot(&project.path("out"));
    written.retain(|file, bytes| {
        let is_output = job
            .files_after
            .contains(&std::path::Path::new("out").join(file));
        is_output && untouched.get(file) != Some(bytes)
    });
    if written.is_empty() {
        return;
    }

    let remade = copy(project);
    fs::remove_dir_all(remade.path("out")).unwrap();
    remade.pki("apply").ok();
    for (file, bytes) in written {
        let from_store = remade.bytes(remade.path("out").join(&file));
        assert!(
            bytes == from_store,
            "{} is not from the store",
            file.display()
        );
    }
}
