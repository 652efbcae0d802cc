//! Every cluster below a folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, Mutex};

use etcd_pki::{
    Access, ApplyOptions, ErrorKind, Fleet, FolderStore, Overview, Progress, Project, Rotation,
    Store,
};
use serde_json::json;
use time::Duration;

use crate::support::{Folder, free_port, snapshot};
use crate::{NOW, SPEC};

/// Each tenant has a spec of the same name, with these further lines.
fn tenants(specs: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    for (tenant, more) in specs {
        folder.write(format!("{tenant}/pki.yaml"), format!("{SPEC}{more}\n"));
    }
    folder
}

fn fleet(folder: &Folder) -> Fleet {
    Fleet::find(folder.root()).unwrap()
}

fn apply(folder: &Folder) -> Overview {
    fleet(folder).apply(&ApplyOptions::default(), NOW)
}

/// The folder of a spec, below `folder`.
fn tenant(folder: &Folder, spec: &Path) -> String {
    let own = spec.parent().unwrap().strip_prefix(folder.root()).unwrap();
    own.display().to_string()
}

fn order(folder: &Folder, overview: &Overview) -> Vec<String> {
    overview
        .results()
        .map(|(spec, _)| tenant(folder, spec))
        .collect()
}

fn errors(folder: &Folder, overview: &Overview) -> Vec<String> {
    let line = |(spec, error): (_, &etcd_pki::ProjectError)| {
        format!("{}: {}", tenant(folder, spec), error.kind())
    };
    overview.errors().map(line).collect()
}

#[test]
fn one_failure_stops_no_other_and_the_worst_gives_the_exit_code() {
    let folder = tenants(&[("a", ""), ("b", "membres: []"), ("c/deep", "")]);
    let result = folder
        .pki("apply --all . --format json")
        .exits(2)
        .says("error for ./b/pki.yaml")
        .json();
    let clusters = result["clusters"].as_array().unwrap();
    let verdicts = Vec::from_iter(
        clusters
            .iter()
            .map(|each| json!([each["spec"], each["ok"]])),
    );
    assert_eq!(
        verdicts,
        [
            json!(["./b/pki.yaml", false]),
            json!(["./a/pki.yaml", true]),
            json!(["./c/deep/pki.yaml", true])
        ]
    );
    assert_eq!(clusters[0]["error"]["kind"], "spec");
    assert_eq!(clusters[1]["result"]["applied"], true);

    folder.write("a/out/members/a/peer.crt", "someone's work");
    folder.pki("apply --all .").exits(2);
    std::fs::remove_dir_all(folder.path("b")).unwrap();
    folder
        .pki("apply --all .")
        .exits(1)
        .says("etcd-pki apply --overwrite --spec ./a/pki.yaml");
    folder.pki("apply --overwrite --spec ./a/pki.yaml").ok();

    for command in ["status", "plan"] {
        folder.pki(&format!("{command} --all . --check")).ok();
    }
    folder.write("new/pki.yaml", SPEC);
    for command in ["status", "plan"] {
        folder.pki(&format!("{command} --all .")).ok();
        folder.pki(&format!("{command} --all . --check")).exits(1);
    }
}

#[test]
fn what_falls_due_first_comes_first_with_who_must_restart() {
    let folder = tenants(&[("a", ""), ("b", "validity: 30d"), ("c", "validity: 24h")]);
    assert!(apply(&folder).is_ok());
    let staged = Project::open(folder.path("a/pki.yaml")).unwrap();
    staged
        .rotate(&Rotation::stage().keyset("etcd-peers-ca"), NOW)
        .unwrap();

    let status = fleet(&folder).status(NOW + Duration::DAY * 21);
    assert_eq!(order(&folder, &status), ["c", "b", "a"]);
    let json = json!(status);
    assert_eq!(json["clusters"][0]["due"], "2030-06-02T04:00:00Z");
    assert_eq!(json["clusters"][0]["restart"], json!([]));
    assert_eq!(json["clusters"][2]["restart"], json!(["a", "b", "c"]));
    assert!(status.is_ok() && !status.strict().is_ok());
}

#[test]
fn the_search_takes_each_cluster_once_and_nothing_else() {
    let folder = tenants(&[
        ("t/a", "out: files"),
        ("t/a/nested", ""),
        ("t/.hidden", ""),
        ("linked", ""),
        ("beside", ""),
    ]);
    for stray in ["a/files", "a/store/old", ".git/x", "a/..2030_06_01"] {
        folder.write(format!("t/{stray}/pki.yaml"), "not a spec");
    }
    for (link, target) in [
        ("t/0", "a"),
        ("t/a/up", "../.."),
        ("t/loop", "loop"),
        ("t/z", "../linked"),
    ] {
        symlink(target, folder.path(link)).unwrap();
    }
    let status = Fleet::find(folder.path("t")).unwrap().status(NOW);
    assert_eq!(
        order(&folder, &status),
        ["t/.hidden", "t/a/nested", "t/a", "t/z"]
    );

    std::fs::create_dir(folder.path("t/b")).unwrap();
    let error = Fleet::find(folder.path("t/b")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Argument);
    assert_eq!(
        error.to_string(),
        format!(
            "there is no pki.yaml below {}; name the folder that holds the clusters' folders",
            folder.path("t/b").display()
        )
    );
    symlink("gone.yaml", folder.path("t/b/pki.yaml")).unwrap();
    let status = Fleet::find(folder.path("t")).unwrap().status(NOW);
    assert_eq!(errors(&folder, &status), ["t/b: spec"]);
}

#[test]
fn two_specs_never_share_a_store() {
    let folder = tenants(&[("a", "store: ../b/store"), ("b", ""), ("c", "")]);
    assert_eq!(errors(&folder, &apply(&folder)), ["a: spec", "b: spec"]);
    assert!(!folder.path("b/store").exists());

    folder.write("a/pki.yaml", format!("{SPEC}store: ../c/store"));
    assert_eq!(errors(&folder, &apply(&folder)), ["a: spec"]);
    assert!(!folder.path("a/out").exists());
}

#[test]
fn of_two_specs_with_the_same_outputs_the_first_is_applied() {
    let folder = tenants(&[("a", "out: ../out"), ("b", "out: ../out")]);
    assert_eq!(errors(&folder, &apply(&folder)), ["b: edited"]);
    folder.pki("verify --spec a/pki.yaml --at 2030-06-02").ok();
}

#[test]
fn a_cluster_that_waits_holds_up_no_other() {
    let folder = tenants(&[("a", ""), ("b", "")]);
    let store = FolderStore::new(folder.path("a/store"));
    let lock = Arc::new(Mutex::new(Some(store.try_lock(Access::Write).unwrap())));
    // The first cluster gets its store only once the second is at work.
    let fleet = fleet(&folder).configure(|_, project| {
        let (lock, patience) = (lock.clone(), std::time::Duration::from_secs(60));
        project.lock_timeout(patience).on_progress(move |progress| {
            if progress != Progress::Waiting {
                lock.lock().unwrap().take();
            }
        })
    });
    assert_eq!(
        errors(&folder, &fleet.apply(&ApplyOptions::default(), NOW)),
        [""; 0]
    );
}

#[test]
fn clusters_of_one_name_in_odd_folders_stay_apart() {
    let names: [&[u8]; 6] = [
        b"plain",
        b"a\nb",
        b"a\\nb",
        b"\x1b[31m\"}",
        b"\xfe",
        b"\xff",
    ];
    let folder = Folder::new();
    for name in names {
        folder.write(Path::new(OsStr::from_bytes(name)).join("pki.yaml"), SPEC);
    }
    assert!(apply(&folder).is_ok());
    let status = fleet(&folder).status(NOW);
    assert!(!format!("{status}{status:#}").contains('\x1b'));

    let metrics = status.to_prometheus();
    assert_eq!(
        metrics.lines().count(),
        BTreeSet::from_iter(metrics.lines()).len()
    );
    let peers = metrics
        .lines()
        .filter(|line| line.starts_with(r#"etcd_pki_leaf_expiry_timestamp_seconds{leaf="a/peer""#));
    assert_eq!(peers.count(), names.len());
    let mut families = Vec::from_iter(
        metrics
            .lines()
            .filter_map(|line| Some(line.split_once('{')?.0)),
    );
    families.dedup();
    assert_eq!(families.len(), BTreeSet::from_iter(&families).len());
}

#[test]
fn each_cluster_is_probed() {
    let folder = Folder::new();
    for name in ["a", "b"] {
        let [client, peer] = [(); 2].map(|()| format!("'https://127.0.0.1:{}'", free_port()));
        let member = format!("{{name: a, clientUrl: {client}, peerUrl: {peer}}}");
        let spec = format!("{{version: 1, layout: etcd, name: demo, members: [{member}]}}");
        folder.write(format!("{name}/pki.yaml"), spec);
    }
    folder.pki("probe --all .").exits(1).says("2 unreachable");
    folder
        .pki("probe --all . --format prometheus")
        .exits(1)
        .says(r#"etcd_pki_probe_ok{cluster="demo",spec="./a/pki.yaml"} 0"#)
        .says(r#"etcd_pki_spec_failed{command="probe",spec="./b/pki.yaml"} 0"#);
}

#[test]
fn flags_for_one_cluster_are_refused() {
    let folder = Folder::new();
    folder.write(
        "a/pki.yaml",
        "{version: 1, layout: etcd, name: demo, members: [{name: a, hosts: [127.0.0.1]}]}",
    );
    let before = snapshot(folder.root());
    for (arguments, flag) in [
        ("--spec a/pki.yaml apply", "--spec"),
        ("apply --spec pki.yaml", "--spec"),
        ("apply --new-ca etcd-peers-ca", "--new-ca"),
        ("apply --force", "--force"),
        ("plan --renew a/peer", "--renew"),
        ("status --cluster prod", "--cluster"),
        ("deploy --take-over", "--take-over"),
        ("probe https://127.0.0.1:1", "URL"),
    ] {
        folder
            .pki(&format!("{arguments} --all ."))
            .exits(2)
            .says(flag)
            .says("--all");
    }
    assert!(snapshot(folder.root()) == before);
}
