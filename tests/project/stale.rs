//! Checkouts that have missed an edit, specs of other clusters, and stores that were left behind.

use std::fs;

use etcd_pki::{
    ApplyOptions, Engine, ErrorKind, FolderStore, MemoryStore, Plan, ProjectError, Revocation,
    Rotation, Spec,
};
use serde_json::Value;
use time::Duration;

use crate::support::assert_error;
use crate::support::{Folder, snapshot};
use crate::{NOW, SPEC, Site, listed, notices, refusal, steps};

/// A laptop whose store lies outside its folder, so that other checkouts share it.
fn laptop(shared: &Folder) -> Site {
    Site::applied(&format!(
        "{SPEC}store: {}\n",
        shared.path("store").display()
    ))
}

fn clone_of(site: &Site) -> Site {
    let clone = Site::new(&site.read("pki.yaml"));
    clone.write("pki.lock", site.read("pki.lock"));
    clone
}

fn job(site: &Site) -> Result<Plan, ProjectError> {
    site.apply_with(ApplyOptions::default().locked(true).no_outputs(true), NOW)
}

fn add_client(site: &Site, name: &str) {
    site.edit("clients:\n", &format!("clients:\n  - {{name: {name}}}\n"));
}

#[track_caller]
fn missed(result: Result<Plan, ProjectError>) -> Vec<String> {
    listed(result, ErrorKind::StaleSpec)
}

#[test]
fn a_stale_spec_undoes_no_edit() {
    for (from, to, edit) in [
        (
            "members:\n",
            "members:\n  - {name: d, hosts: [192.0.2.4]}\n",
            "members[d] was added",
        ),
        (
            "[192.0.2.1]",
            "[192.0.2.1, lb]",
            "members[a].hosts[lb] was added",
        ),
        (
            "  - {name: b, hosts: [192.0.2.2]}\n",
            "",
            "members[b] was removed",
        ),
        (
            "{name: app}",
            "{name: app, commonName: root}",
            "clients[app].commonName was added",
        ),
    ] {
        let shared = Folder::new();
        let laptop = laptop(&shared);
        let stale = clone_of(&laptop);
        laptop.edit(from, to);
        laptop.apply().unwrap();

        let before = snapshot(shared.root());
        assert_eq!(missed(job(&stale)), [edit]);
        assert_eq!(missed(stale.apply()), [edit]);
        assert_eq!(
            missed(stale.project().rotate(&Rotation::stage(), NOW)),
            [edit]
        );
        // An edit of its own makes the spec new to the store, and no less stale.
        add_client(&stale, "mine");
        assert_eq!(missed(job(&stale)), [edit]);
        assert!(snapshot(shared.root()) == before);

        stale
            .apply_with(ApplyOptions::default().use_this_spec(true), NOW)
            .unwrap();
        assert!(missed(laptop.apply()).contains(&"clients[mine] was added".to_owned()));
    }
}

#[test]
fn a_stale_spec_still_does_what_is_harmless() {
    let shared = Folder::new();
    let laptop = laptop(&shared);
    let stale = clone_of(&laptop);
    laptop.edit("members:", "labels: {team: a}\nmembers:");
    laptop.apply().unwrap();
    let later = NOW + Duration::days(300);
    let renewed = stale
        .apply_with(ApplyOptions::default().no_outputs(true), later)
        .unwrap();
    assert_eq!(
        (steps(&renewed).len(), notices(&renewed)),
        (7, vec!["stale-spec"])
    );

    // Neither that nor a revocation teaches its lock file what it has missed.
    add_client(&laptop, "new");
    laptop.apply_with(ApplyOptions::default(), later).unwrap();
    let revoked = stale
        .project()
        .revoke(&Revocation::new("app"), later)
        .unwrap();
    assert!(steps(&revoked)[0].starts_with("revoke "));
    assert_eq!(
        missed(stale.apply()),
        ["clients[new] was added", "labels.team was added"]
    );
}

#[test]
fn a_stale_spec_does_not_renew_for_a_validity_that_was_replaced() {
    let shared = Folder::new();
    let laptop = laptop(&shared);
    let stale = clone_of(&laptop);
    laptop.edit("members:", "validity: 30d\nmembers:");
    laptop.apply().unwrap();
    let renew = ApplyOptions::default().renew("app");
    assert_eq!(missed(stale.apply_with(renew, NOW)), ["validity was added"]);
}

#[test]
fn a_job_applies_each_edit_with_a_lock_that_nobody_refreshes() {
    let shared = Folder::new();
    let git = clone_of(&laptop(&shared));
    let lock = git.read("pki.lock");
    add_client(&git, "one");
    assert_eq!(steps(&job(&git).unwrap()), ["issue clients/one: missing"]);
    let earlier = clone_of(&git);
    git.edit("{name: app}", "{name: two}");
    assert_eq!(steps(&job(&git).unwrap()).len(), 2);
    git.edit("  - {name: one}\n", "");
    assert_eq!(
        steps(&job(&git).unwrap()),
        ["remove clients/one: no longer in the spec"]
    );
    let idle = git
        .project()
        .plan(&ApplyOptions::default().no_outputs(true), NOW)
        .unwrap();
    assert_eq!((idle.steps(), git.read("pki.lock")), (&[][..], lock));

    // An old pipeline that is run again is not such an edit.
    assert_eq!(missed(job(&earlier)).len(), 3);
}

#[test]
fn a_late_job_for_a_commit_that_was_skipped_undoes_nothing() {
    let shared = Folder::new();
    let git = clone_of(&laptop(&shared));
    add_client(&git, "one");
    let skipped = clone_of(&git);
    add_client(&git, "two");
    job(&git).unwrap();
    assert_eq!(missed(job(&skipped)), ["clients[two] was added"]);
    add_client(&skipped, "mine");
    assert_eq!(missed(job(&skipped)), ["clients[two] was added"]);
}

#[test]
fn a_checkout_goes_back_on_an_edit_that_it_has_seen() {
    let site = Site::applied(SPEC);
    add_client(&site, "brief");
    site.apply().unwrap();
    site.write("pki.yaml", SPEC);
    assert_eq!(
        steps(&site.apply().unwrap()),
        ["remove clients/brief: no longer in the spec"]
    );
}

#[test]
fn a_program_is_the_authority_on_its_spec_and_a_checkout_is_not() {
    let shared = Folder::new();
    let laptop = laptop(&shared);
    for spec in [
        SPEC.replace("app", "other"),
        SPEC.to_owned(),
        SPEC.replace("app", "other"),
    ] {
        let engine = Engine::new(
            &Spec::parse(spec).unwrap(),
            FolderStore::new(shared.path("store")),
        );
        let outcome = engine
            .unwrap()
            .apply(&ApplyOptions::default(), NOW)
            .unwrap();
        assert_eq!(steps(outcome.plan()).len(), 2);
    }
    assert_eq!(
        missed(laptop.apply()),
        ["clients[other] was added", "clients[app] was removed"]
    );
}

#[test]
fn another_clusters_spec_gets_nothing_from_the_store() {
    let shared = Folder::new();
    let prod = laptop(&shared);
    let before = snapshot(shared.root());
    let copied = clone_of(&prod);
    copied.edit("name: demo", "name: staging");
    copied.edit("192.0.2.1", "192.0.2.9");
    let fresh = Site::new(&prod.read("pki.yaml").replace("demo", "staging"));
    for site in [&copied, &fresh] {
        let revoked = site.project().revoke(&Revocation::new("app"), NOW);
        for result in [site.apply(), revoked] {
            assert_error(result, ErrorKind::ForeignSpec, "belongs to the spec `demo`");
        }
    }
    let spec = Spec::parse(fresh.read("pki.yaml")).unwrap();
    let engine = Engine::new(&spec, FolderStore::new(shared.path("store"))).unwrap();
    assert_eq!(
        refusal(engine.apply(&ApplyOptions::default(), NOW)).kind(),
        ErrorKind::ForeignSpec
    );

    // With the same name and no lock file, it is still not the store's spec.
    let namesake = Site::new(&prod.read("pki.yaml").replace("name: b", "name: x"));
    assert_eq!(missed(namesake.apply()), ["members[b] was added"]);
    assert!(snapshot(shared.root()) == before);
}

#[test]
fn a_cluster_is_renamed_by_its_own_checkout() {
    let shared = Folder::new();
    let laptop = laptop(&shared);
    let stale = clone_of(&laptop);
    laptop.edit("name: demo", "name: prod");
    // Its store is shared, so this could be a copy of the spec that is meant for another cluster.
    assert_eq!(refusal(laptop.apply()).kind(), ErrorKind::ForeignSpec);
    let meant = ApplyOptions::default().use_this_spec(true);
    assert_eq!(steps(&laptop.apply_with(meant, NOW).unwrap()), [""; 0]);
    let alone = Site::applied(SPEC);
    alone.edit("name: demo", "name: prod");
    let renamed = alone.apply().unwrap();
    assert_eq!(steps(&renamed), [""; 0]);
    assert_eq!(notices(&renamed), ["renamed"]);
    assert_eq!(
        laptop
            .project()
            .status(NOW)
            .unwrap()
            .stamp()
            .unwrap()
            .name
            .as_str(),
        "prod"
    );
    assert_eq!(refusal(job(&stale)).kind(), ErrorKind::ForeignSpec);
}

/// Takes out of the store and the lock file what formats 1 and 2 lack.
fn as_released(site: &Site, shared: &Folder) {
    let path = "store/etcd-pki/state.json";
    let mut state = serde_json::from_str::<Value>(&shared.read(path)).unwrap()["state"].take();
    state
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "store" && key != "specs");
    let checksum = crate::format::sha256(state.to_string());
    shared.write(
        path,
        format!(r#"{{"version":1,"state":{state},"sha256":"{checksum}"}}"#),
    );
    let lock = site.read("pki.lock");
    let (start, end) = (lock.find("store:").unwrap(), lock.find("keysets:").unwrap());
    site.write("pki.lock", [&lock[..start], &lock[end..]].concat());
}

#[test]
fn a_store_of_an_earlier_release_is_protected_from_its_first_write() {
    let shared = Folder::new();
    let laptop = laptop(&shared);
    as_released(&laptop, &shared);
    let stale = clone_of(&laptop);
    let stranger = Site::new(&laptop.read("pki.yaml").replace("app", "intern"));
    assert_eq!(missed(stranger.apply()), ["clients/app was added"]);
    add_client(&laptop, "new");
    laptop.apply().unwrap();
    assert!(missed(job(&stale)).contains(&"clients[new] was added".to_owned()));

    // That write protects what was added before it too.
    as_released(&laptop, &shared);
    laptop.apply().unwrap();
    assert!(missed(job(&stale)).contains(&"clients[new] was added".to_owned()));

    // If a job makes it, nobody has a newer lock file, so the old one will do.
    as_released(&laptop, &shared);
    let git = clone_of(&laptop);
    job(&git).unwrap();
    git.edit("  - {name: new}\n", "");
    assert_eq!(
        steps(&job(&git).unwrap()),
        ["remove clients/new: no longer in the spec"]
    );
}

/// Migrates, and returns a checkout whose spec has the copy as its store.
fn on_a_copy(site: &Site, shared: &Folder, name: &str) -> Site {
    let copy = shared.path(name).display().to_string();
    site.project().migrate(&copy, NOW).unwrap();
    let moved = clone_of(site);
    let spec = site.read("pki.yaml");
    moved.write(
        "pki.yaml",
        format!("{}store: {copy}\n", &spec[..spec.find("store:").unwrap()]),
    );
    moved
}

#[test]
fn the_original_stops_once_its_copy_is_in_use() {
    let shared = Folder::new();
    let old = laptop(&shared);
    let backup = on_a_copy(&old, &shared, "backup");
    backup.project().status(NOW).unwrap();
    backup
        .project()
        .plan(&ApplyOptions::default(), NOW)
        .unwrap();
    old.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert_eq!(refusal(backup.apply()).kind(), ErrorKind::CopyBehind);

    // A copy of a copy that was never used stops both.
    let between = on_a_copy(&old, &shared, "between");
    let new = on_a_copy(&between, &shared, "new");
    new.apply().unwrap();
    let copy = shared.path("new").display().to_string();
    for site in [&old, &between] {
        for result in [
            job(site),
            site.project().revoke(&Revocation::new("app"), NOW),
        ] {
            assert_error(
                result,
                ErrorKind::StoreMoved,
                &format!("was copied to {copy},"),
            );
        }
    }

    old.apply_with(ApplyOptions::default().use_this_store(true), NOW)
        .unwrap();
    job(&old).unwrap();
}

#[test]
fn a_backup_takes_the_place_of_a_store_that_is_lost() {
    let shared = Folder::new();
    let site = laptop(&shared);
    let backup = on_a_copy(&site, &shared, "backup");
    fs::remove_dir_all(shared.path("store")).unwrap();
    crate::support::copy_tree(&shared.path("backup"), &shared.path("store"));
    for _ in 0..2 {
        assert_eq!(notices(&job(&site).unwrap()), [""; 0]);
    }
    fs::remove_dir_all(shared.path("store")).unwrap();
    assert_eq!(notices(&job(&backup).unwrap()), [""; 0]);
    assert!(!shared.path("store").exists());
}

#[test]
fn an_engine_stops_the_original_that_it_is_given() {
    let (old, new, spec) = (
        MemoryStore::new(),
        MemoryStore::new(),
        Spec::parse(SPEC).unwrap(),
    );
    let engine = Engine::new(&spec, old.clone()).unwrap();
    engine.apply(&ApplyOptions::default(), NOW).unwrap();
    let error = engine.migrate(&old, NOW).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot copy the store there: it is the present store"
    );

    engine.migrate(&new, NOW).unwrap();
    let moved = Engine::new(&spec, new).unwrap().migrated_from(old);
    moved.apply(&ApplyOptions::default(), NOW).unwrap();
    assert_eq!(refusal(engine.status(NOW)).kind(), ErrorKind::StoreMoved);
}

#[test]
fn a_copy_goes_to_no_mistyped_address_and_not_into_the_store() {
    let site = Site::applied(SPEC);
    let before = site.files();
    for to in [
        "gs://b/x",
        "gs:/b",
        "gs:b",
        "k8s:pki/demo",
        "kubernetes//pki/demo",
        "root@host:/srv",
        "db-1.example:/srv",
    ] {
        site.pki(&format!("migrate --to {to}"))
            .exits(2)
            .says("a store is a folder, `s3://");
    }
    let engine = Engine::new(
        &Spec::parse(SPEC).unwrap(),
        FolderStore::new(site.path("store")),
    )
    .unwrap();
    let key = format!("AGE-SECRET-KEY-1{}", "Q".repeat(58));
    let pasted = site
        .project()
        .migrate(site.path(&key).to_str().unwrap(), NOW);
    assert_error(
        pasted,
        ErrorKind::Argument,
        "looks like a key or a password",
    );
    for to in ["store", "out/../store", "store/etcd-pki/backup", "."] {
        let result = engine.migrate(&FolderStore::new(site.path(to)), NOW);
        assert_error(result, ErrorKind::Argument, "cannot copy the store there");
    }
    assert!(site.files() == before);
    site.pki("migrate --to backup-2030-06-01T12:00").ok();
}

#[test]
fn a_lock_file_may_have_fields_of_a_later_release() {
    let site = Site::applied(SPEC);
    let lock = site
        .read("pki.lock")
        .replace("    revoked:", "    later: 1\n    revoked:");
    assert!(lock.contains("later"));
    site.write("pki.lock", lock + "note: x\n");
    assert_eq!(site.apply().unwrap().steps(), []);
}
