//! Copies of a store, modes, owners, links and sizes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use etcd_pki::{ApplyOptions, ErrorKind, Phase, Project, Reason, Revocation, Rotation};

use crate::guards::staged;
use crate::support::assert_error;
use crate::{NOW, SPEC, Site, gaps};

fn mode(site: &Site, path: &str) -> u32 {
    site.path(path).metadata().unwrap().mode() & 0o777
}

fn set_mode(site: &Site, path: &str, mode: u32) {
    fs::set_permissions(site.path(path), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn copies_that_revoked_different_leaves_are_told_apart_and_can_catch_up() {
    let site = Site::applied(SPEC);
    let serial = site
        .certificate("out/clients/app/tls.crt")
        .serial()
        .to_string();
    let revoke = |revocation: Revocation| site.project().revoke(&revocation, NOW).unwrap();
    site.copy("store", "copy");
    let first_lock = site.bytes("pki.lock");
    revoke(Revocation::new("app"));
    let their_lock = site.bytes("pki.lock");

    site.copy("copy", "store");
    site.delete("out");
    site.write("pki.lock", first_lock);
    revoke(Revocation::new("a/server"));
    revoke(Revocation::new("b/server"));
    site.write("pki.lock", their_lock);
    assert!(gaps(site.apply())[0].starts_with(&format!(
        "etcd-clients-ca: the store has not revoked {serial},"
    )));

    revoke(Revocation::new(&serial).keyset("etcd-clients-ca"));
    site.apply().unwrap();
}

#[test]
fn copies_that_were_rotated_apart_are_told_apart() {
    let mut cluster = staged();
    cluster.site.copy("store", "copy");
    let first_lock = cluster.site.bytes("pki.lock");
    cluster
        .step(Rotation::promote().keyset("etcd-peers-ca"))
        .unwrap();
    let their_lock = cluster.site.bytes("pki.lock");

    // This copy goes back, and then on to a higher revision than the lock has.
    cluster.site.copy("copy", "store");
    cluster.site.delete("out");
    cluster.site.write("pki.lock", first_lock);
    cluster
        .step(Rotation::rollback(Phase::Steady).keyset("etcd-peers-ca"))
        .unwrap();
    cluster
        .site
        .project()
        .revoke(&Revocation::new("a/peer"), NOW)
        .unwrap();
    cluster.site.write("pki.lock", their_lock);
    assert!(gaps(cluster.site.apply())[0].ends_with("two copies of it were rotated apart"));
}

#[test]
fn the_files_of_the_store_get_their_mode_back() {
    let site = Site::applied(SPEC);
    let saved = "store/etcd-pki/saved/0/tls.key";
    site.write(saved, "a key");
    let files = [
        "store/private/etcd-peers-ca/keyset.yaml",
        "store/etcd-pki/state.json",
        saved,
    ];
    files.iter().for_each(|file| set_mode(&site, file, 0o644));
    let plan = site.apply().unwrap();
    assert_eq!(
        plan.steps()
            .iter()
            .map(|step| step.reasons())
            .collect::<Vec<_>>(),
        [[Reason::Exposed], [Reason::Exposed]]
    );
    assert_eq!(files.map(|file| mode(&site, file)), [0o600; 3]);
}

#[test]
fn a_replaced_output_keeps_its_owner_group_and_mode() {
    let site = Site::applied(SPEC);
    let (key, certificate) = ("out/members/a/peer.key", "out/members/a/peer.crt");
    set_mode(&site, key, 0o440);
    set_mode(&site, certificate, 0o600);
    // Only root can give a file away. For anyone else it stays their own.
    let _ = chown(site.path(key), Some(54321), Some(54322));
    let describe = |path| {
        let metadata = site.path(path).metadata().unwrap();
        (metadata.uid(), metadata.gid(), metadata.mode())
    };
    let before = ([key, certificate].map(describe), site.bytes(key));
    site.apply_with(ApplyOptions::default().renew("a/peer").rekey(true), NOW)
        .unwrap();
    assert_eq!([key, certificate].map(describe), before.0);
    assert_ne!(site.bytes(key), before.1);
}

#[test]
fn a_link_may_not_join_the_spec_the_store_and_the_outputs() {
    for (link, target) in [
        ("out", "store"),
        ("out", "store/private"),
        ("out", "."),
        ("store", "out/keys"),
        ("store", ".."),
        ("out/members", "../store"),
        ("store/private", "../out/private"),
        ("pki.lock", "store/lock"),
    ] {
        let site = Site::new(SPEC);
        fs::create_dir_all(site.path(link).parent().unwrap()).unwrap();
        symlink(target, site.path(link)).unwrap();
        let opened = Project::open(site.path("pki.yaml"));
        assert_error(opened, ErrorKind::Spec, site.path(link).to_str().unwrap());
    }
}

#[test]
fn links_to_other_places_are_followed_and_kept() {
    let (site, elsewhere) = (Site::new(SPEC), Site::new(SPEC));
    for name in ["store", "out"] {
        fs::create_dir(elsewhere.path(name)).unwrap();
        symlink(elsewhere.path(name), site.path(name)).unwrap();
    }
    site.apply().unwrap();
    fs::rename(site.path("pki.lock"), elsewhere.path("pki.lock")).unwrap();
    symlink(elsewhere.path("pki.lock"), site.path("pki.lock")).unwrap();
    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert!(
        site.path("pki.lock").is_symlink() && elsewhere.read("pki.lock").contains("revoked: 1")
    );
}

#[test]
fn a_gitignore_that_is_there_stays_and_hides_the_keys() {
    for (theirs, is_enough) in [
        ("*.log", false),
        ("*\n!*.key\n", false),
        ("", false),
        ("*\n!.gitignore\n", true),
    ] {
        let site = Site::new(SPEC);
        site.write("out/.gitignore", theirs);
        site.apply().unwrap();
        site.apply().unwrap();
        let rules = site.read("out/.gitignore");
        let ours = rules.strip_prefix(theirs).unwrap().trim_start();
        assert_eq!(
            ours,
            if is_enough {
                ""
            } else {
                "# This folder holds private keys.\n*\n"
            }
        );
    }
}

#[test]
fn a_file_past_the_size_limit_is_refused_unread() {
    for file in [
        "store/etcd-pki/state.json",
        "store/private/etcd-peers-ca/keyset.yaml",
        "out/members/a/peer.crt",
        "pki.lock",
    ] {
        let site = Site::applied(SPEC);
        File::create(site.path(file))
            .unwrap()
            .set_len(1 << 40)
            .unwrap();
        let error = site
            .project()
            .apply(&ApplyOptions::default(), NOW)
            .unwrap_err();
        let cause = std::error::Error::source(&error)
            .unwrap()
            .downcast_ref::<std::io::Error>();
        assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::FileTooLarge);
        assert_error(
            Err::<(), _>(error),
            ErrorKind::Read,
            &format!("cannot read {}:", site.path(file).display()),
        );
    }
}
