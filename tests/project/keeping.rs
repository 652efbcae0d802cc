//! The rules of keeping.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use etcd_pki::{
    ApplyOptions, ErrorKind, KeyAlgorithm, Keyset, Phase, Progress, Project, Reason, Rotation,
};

use crate::support::assert_error;
use crate::support::snapshot;
use crate::{NOW, SPEC, Site, gaps, listed, notices, refusal, steps};

const PEERS: &str = "store/private/etcd-peers-ca/keyset.yaml";

#[test]
fn keys_are_private_and_kept_from_git() {
    let site = Site::applied(SPEC);
    let mode = |path: &str| site.path(path).metadata().unwrap().permissions().mode() & 0o777;
    for path in [
        PEERS,
        "store/etcd-pki/state.json",
        "out/members/a/peer.key",
        "out/secrets/demo-a-peer.yaml",
    ] {
        assert_eq!(mode(path), 0o600, "{path}");
    }
    for folder in ["store", "out"] {
        assert!(site.read(format!("{folder}/.gitignore")).ends_with("\n*\n"));
    }

    fs::set_permissions(
        site.path("out/members/a/peer.key"),
        fs::Permissions::from_mode(0o644),
    )
    .unwrap();
    assert_eq!(
        site.apply().unwrap().steps()[0].reasons(),
        [Reason::Exposed]
    );
    assert_eq!(mode("out/members/a/peer.key"), 0o600);
}

#[test]
fn an_edited_output_stops_everything_until_it_is_saved() {
    let site = Site::applied(SPEC);
    let original = site.bytes("out/members/a/peer.crt");
    let path = site.write("out/members/a/peer.crt", "my work");
    site.edit("[192.0.2.2]", "[192.0.2.9]");
    assert_eq!(
        listed(site.apply(), ErrorKind::Edited),
        [path.display().to_string()]
    );

    site.apply_with(ApplyOptions::default().overwrite(true), NOW)
        .unwrap();
    assert_eq!(site.bytes("out/members/a/peer.crt"), original);
    let saved = snapshot(&site.path("store/etcd-pki/saved"))
        .pop_first()
        .unwrap();
    assert!(saved.0.ends_with("members/a/peer.crt") && saved.1 == b"my work");
}

#[test]
fn an_edited_output_is_not_removed_either() {
    let site = Site::applied(SPEC);
    let path = site.write("out/clients/app/tls.key", "my work");
    site.edit("  - {name: app}\n", "");
    assert_eq!(
        listed(site.apply(), ErrorKind::Edited),
        [path.display().to_string()]
    );
}

#[test]
fn an_old_copy_of_the_outputs_is_ours_to_replace() {
    let site = Site::applied(SPEC);
    site.copy("out", "old");
    site.apply_with(ApplyOptions::default().renew_all(true).rekey(true), NOW)
        .unwrap();
    let current = snapshot(&site.path("out"));
    site.copy("old", "out");
    site.apply().unwrap();
    assert!(snapshot(&site.path("out")) == current);
}

#[test]
fn a_lost_store_is_refused_and_none_is_made() {
    let site = Site::applied(SPEC);
    site.delete("store");
    assert_eq!(
        gaps(site.apply())[1],
        format!("etcd-peers-ca: {} is missing", site.path(PEERS).display())
    );
    assert_eq!(gaps(site.project().status(NOW)).len(), 2);
    fs::remove_file(site.path("pki.lock")).unwrap();
    assert_eq!(refusal(site.apply()).kind(), ErrorKind::Edited);
    assert!(!site.path("store").exists());
}

#[test]
fn a_lost_keyset_is_missed_even_without_the_lock() {
    let site = Site::applied(SPEC);
    site.delete("store/private/etcd-peers-ca");
    fs::remove_file(site.path("pki.lock")).unwrap();
    assert_eq!(gaps(site.apply()).len(), 1);
}

#[test]
fn new_ca_starts_over_and_deletes_no_key() {
    let site = Site::applied(SPEC);
    let old = site.certificate("out/members/a/peers-ca.crt");
    let plan = site
        .apply_with(ApplyOptions::default().new_ca("etcd-peers-ca"), NOW)
        .unwrap();
    assert_eq!(
        steps(&plan)[..2],
        [
            "create-ca etcd-peers-ca: asked for",
            "issue a/peer: there is a new primary CA"
        ]
    );
    assert_eq!(plan.restart(), ["a", "b", "c"]);
    let keyset = site.keyset("etcd-peers-ca");
    assert_eq!(
        (keyset.phase(), keyset.generations()[0].has_private_key()),
        (Phase::Steady, true)
    );

    site.delete("store");
    site.delete("out");
    site.apply_with(
        ApplyOptions::default()
            .new_ca("etcd-peers-ca")
            .new_ca("etcd-clients-ca"),
        NOW,
    )
    .unwrap();
    assert_ne!(
        site.certificate("out/members/a/peers-ca.crt").subject(),
        old.subject()
    );
    assert_eq!(site.apply().unwrap().steps(), []);
}

#[test]
fn locked_makes_no_ca_and_leaves_the_lock() {
    let locked = || ApplyOptions::default().locked(true);
    let site = Site::new(SPEC);
    assert_error(
        site.apply_with(locked(), NOW),
        ErrorKind::NoCa,
        "etcd-clients-ca",
    );

    site.apply().unwrap();
    let lock = site.bytes("pki.lock");
    site.project().rotate(&Rotation::stage(), NOW).unwrap();
    site.write("pki.lock", &lock);
    assert_eq!(
        notices(&site.apply_with(locked(), NOW).unwrap()),
        ["lock-left"]
    );
    assert_eq!(site.bytes("pki.lock"), lock);
    site.apply().unwrap();
    assert_ne!(site.bytes("pki.lock"), lock);
}

#[test]
fn a_store_of_kops_is_used_as_it_is_and_may_move_ahead() {
    let site = Site::new(SPEC);
    let mut keyset = Keyset::generate("etcd-peers-ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    let save = |keyset: &Keyset| {
        site.write(
            PEERS,
            keyset
                .to_kops_yaml()
                .replace("metadata:\n", "metadata:\n  creationTimestamp: null\n"),
        )
    };
    save(&keyset);
    site.write("store/private/kubernetes-ca/keyset.yaml", "not: [even yaml");
    let theirs = snapshot(&site.path("store"));
    site.apply().unwrap();
    assert!(
        theirs
            .iter()
            .all(|(path, bytes)| site.bytes(site.path("store").join(path)) == *bytes)
    );
    assert_eq!(
        site.read("out/members/a/peers-ca.crt"),
        keyset.trust_bundle().to_pem()
    );

    keyset.stage(KeyAlgorithm::EcdsaP256, NOW).unwrap();
    let staged = site.bytes(save(&keyset));
    assert_eq!(site.apply().unwrap().restart(), ["a", "b", "c"]);
    assert_eq!(
        site.project().status(NOW).unwrap().phase("etcd-peers-ca"),
        Some(Phase::Staged)
    );
    keyset.promote(NOW).unwrap();
    save(&keyset);
    assert_eq!(
        steps(&site.apply().unwrap())[0],
        "renew a/peer: there is a new primary CA"
    );

    site.write(PEERS, staged);
    assert!(gaps(site.apply())[0].starts_with("etcd-peers-ca: an older CA is primary"));
}

#[test]
fn a_damaged_file_is_named_and_never_taken_for_absent() {
    let site = Site::applied(SPEC);
    for file in [PEERS, "store/etcd-pki/state.json", "pki.lock"] {
        let whole = site.read(file);
        let altered = whole
            .replace("\"revision\":1", "\"revision\":2")
            .replace("primary", "primery");
        for damaged in ["", &whole[..whole.len() / 2], &altered] {
            site.write(file, damaged);
            let words = format!("{} is damaged", site.path(file).display());
            assert_error(site.apply(), ErrorKind::Damaged, &words);
        }
        site.write(file, whole);
    }

    fs::remove_file(site.path(PEERS)).unwrap();
    std::os::unix::fs::symlink("nowhere", site.path(PEERS)).unwrap();
    assert_error(
        site.apply(),
        ErrorKind::Read,
        &format!("cannot read {}:", site.path(PEERS).display()),
    );
}

#[test]
fn a_newer_format_is_refused() {
    for (file, text) in [
        (
            "store/etcd-pki/state.json",
            r#"{"version": 4, "sha256": 5}"#,
        ),
        ("pki.lock", "version: 4"),
    ] {
        let site = Site::applied(SPEC);
        let path = site.write(file, text);
        assert_eq!(
            site.apply().unwrap_err().to_string(),
            format!(
                "{} has format version 4, which is newer than this release; upgrade etcd-pki",
                path.display()
            )
        );
    }
}

#[test]
fn store_and_out_keep_apart() {
    for folders in ["out: .", "store: ..", "store: out/s", "out: ./store"] {
        let site = Site::new(&format!("{SPEC}{folders}\n"));
        let error = Project::open(site.path("pki.yaml"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("pki.yaml: line 10: `store` and `out` must be separate folders"),
            "{error}"
        );
    }
}

#[test]
fn a_run_waits_for_the_lock_and_says_so() {
    let site = Site::applied(SPEC);
    let held = fs::File::open(site.path("store/etcd-pki/lock")).unwrap();
    held.lock().unwrap();
    let (sender, events) = mpsc::channel();
    let project = site
        .project()
        .on_progress(move |event| sender.send(event).unwrap());
    let run = std::thread::spawn(move || project.apply(&ApplyOptions::default().renew("app"), NOW));
    assert_eq!(events.recv().unwrap(), Progress::Waiting);
    assert!(!run.is_finished());
    held.unlock().unwrap();
    assert_eq!(
        events.recv().unwrap(),
        Progress::Issuing { done: 1, total: 1 }
    );
    run.join().unwrap().unwrap();
}

#[test]
fn a_second_cluster_needs_its_own_folder() {
    let site = Site::applied(SPEC);
    let prod = site.write("prod.yaml", SPEC.replace("demo", "prod"));
    let apply = || {
        Project::open(&prod)
            .unwrap()
            .apply(&ApplyOptions::default(), NOW)
    };
    assert_error(
        apply(),
        ErrorKind::Spec,
        site.path("pki.yaml").to_str().unwrap(),
    );
    fs::remove_file(site.path("pki.yaml")).unwrap();
    assert_eq!(steps(&apply().unwrap()), [""; 0]);
}

#[test]
fn a_pipeline_that_lost_its_leaves_does_not_issue_them_anew() {
    let site = Site::applied(SPEC);
    fs::remove_file(site.path("store/etcd-pki/state.json")).unwrap();
    site.delete("out");
    assert_eq!(
        gaps(site.apply_with(ApplyOptions::default().locked(true), NOW)).len(),
        2
    );
}

#[test]
fn the_run_that_finishes_a_job_says_who_must_restart() {
    let site = Site::applied(SPEC);
    let project = site.project().on_progress({
        let folder = site.path("out/members/c");
        move |event| {
            if let Progress::Writing { .. } = event {
                let _ = fs::remove_dir_all(&folder);
            }
        }
    });
    assert_error(
        project.rotate(&Rotation::stage(), NOW),
        ErrorKind::Write,
        "cannot write",
    );
    assert_eq!(
        site.project()
            .rotate(&Rotation::stage(), NOW)
            .unwrap()
            .restart(),
        ["a", "b", "c", "clients/app"]
    );
    assert_eq!(site.apply().unwrap().restart(), [""; 0]);
}
