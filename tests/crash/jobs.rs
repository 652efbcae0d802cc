//! The commands that write, each with the state it starts from and what it must achieve.

use std::collections::BTreeSet;
use std::path::PathBuf;

use etcd_pki::{Certificate, Phase};

use crate::invariants::{keysets, signers};
use crate::support::{Folder, copy_tree, free_port, snapshot};

pub(crate) struct Job {
    pub(crate) command: &'static str,
    pub(crate) before: Folder,
    /// The files outside the store after a run that nothing disturbed.
    pub(crate) files_after: BTreeSet<PathBuf>,
    /// Asserts that the job is done, given the project before and after.
    pub(crate) assert_done: fn(&Folder, &Folder),
}

impl Job {
    fn new(before: Folder, command: &'static str, assert_done: fn(&Folder, &Folder)) -> Self {
        let after = copy(&before);
        after.pki(command).ok();
        after.pki("apply").ok();
        assert_done(&before, &after);
        Self {
            command,
            before,
            files_after: files_outside_the_store(&after),
            assert_done,
        }
    }

    pub(crate) fn begin(&self) -> Folder {
        copy(&self.before)
    }
}

pub(crate) fn copy(project: &Folder) -> Folder {
    let copy = Folder::new();
    copy_tree(project.root(), copy.root());
    copy
}

pub(crate) fn files_outside_the_store(project: &Folder) -> BTreeSet<PathBuf> {
    let files = snapshot(project.root()).into_keys();
    files.filter(|file| !file.starts_with("store")).collect()
}

/// One member, whose ports are ours and closed, and the client `app`.
pub(crate) fn spec(more: &str) -> String {
    let [client, peer] = [free_port(), free_port()];
    format!(
        "version: 1\nlayout: etcd\nname: crash\nclients: [{{name: app}}]\n{more}\nmembers:\n\
         - {{name: a, hosts: [127.0.0.1], clientUrl: '127.0.0.1:{client}', peerUrl: '127.0.0.1:{peer}'}}\n"
    )
}

fn after(commands: &[&str]) -> Folder {
    let project = Folder::with_spec(&spec(""));
    for command in commands {
        project.pki(command).ok();
        // The guards would probe on threads, which a traced run is denied. `--force` overrides them.
        project.write("seen.json", project.pki("probe --format json").stdout);
    }
    project
}

fn certificate(project: &Folder, file: &str) -> Certificate {
    Certificate::parse(&project.bytes(file)).unwrap()
}

fn assert_rotation(project: &Folder, phase: Phase, signer: usize) {
    let keysets = keysets(project);
    assert_eq!(keysets.len(), 2);
    for keyset in keysets {
        assert_eq!((keyset.phase(), keyset.generations().len()), (phase, 2));
        assert_eq!(keyset.primary().id(), keyset.generations()[signer].id());
    }
}

pub(crate) fn large() -> Job {
    let clients: Vec<_> = (0..30).map(|n| format!("{{name: c{n}}}")).collect();
    let project = Folder::with_spec(&spec("").replace("{name: app}", &clients.join(", ")));
    Job::new(project, "apply", |_, after| {
        assert_eq!(signers(after).len(), 2)
    })
}

pub(crate) fn all() -> Vec<Job> {
    const APP: &str = "out/clients/app/tls.crt";
    const STAGE: &str = "rotate stage";
    const PROMOTE: &str = "rotate promote --force --evidence seen.json";

    let edited = after(&["apply"]);
    let spec = edited.read("pki.yaml").replace("name: app", "name: other");
    edited.write(
        "pki.yaml",
        spec.replace("[127.0.0.1]", "[127.0.0.1, a.example], key: ed25519"),
    );

    let adopting = after(&[]);
    let theirs = after(&["apply"]);
    copy_tree(
        &theirs.path("store/private"),
        &adopting.path("theirs/private"),
    );
    copy_tree(
        &theirs.path("out/members"),
        &adopting.path("theirs/members"),
    );

    vec![
        Job::new(after(&[]), "apply", |_, after| {
            assert_eq!(signers(after).len(), 2)
        }),
        Job::new(edited, "apply", |before, after| {
            assert_eq!(signers(after), signers(before));
            let hosts = certificate(after, "out/members/a/peer.crt").hosts();
            assert!(hosts.contains(&"a.example".parse().unwrap()));
            assert!(!after.path(APP).exists());
        }),
        Job::new(adopting, "import theirs", |_, after| {
            for file in ["clients-ca.crt", "peers-ca.crt", "server.crt", "peer.crt"] {
                let [ours, theirs] =
                    ["out", "theirs"].map(|top| after.read(format!("{top}/members/a/{file}")));
                assert_eq!(ours, theirs, "{file}");
            }
        }),
        Job::new(after(&["apply"]), STAGE, |_, after| {
            assert_rotation(after, Phase::Staged, 0)
        }),
        Job::new(after(&["apply", STAGE]), PROMOTE, |before, after| {
            assert_rotation(after, Phase::Promoted, 1);
            assert_ne!(
                certificate(before, APP).issuer(),
                certificate(after, APP).issuer()
            );
        }),
        Job::new(
            after(&["apply", STAGE, PROMOTE]),
            "rotate retire --force --evidence seen.json",
            |_, after| {
                assert_rotation(after, Phase::Steady, 1);
            },
        ),
        Job::new(
            after(&["apply", STAGE, PROMOTE]),
            "rotate rollback --to staged --force --evidence seen.json",
            |_, after| {
                assert_rotation(after, Phase::Staged, 0);
            },
        ),
        Job::new(after(&["apply"]), "revoke clients/app", |before, after| {
            let check = |cert: PathBuf| {
                after.pki(&format!(
                    "verify --role client --ca out/members/a/clients-ca.crt \
                     --crl out/members/a/clients-ca.crl --cert {}",
                    cert.display()
                ))
            };
            check(before.path(APP)).exits(1).says("revoked");
            check(after.path(APP)).ok();
            assert_ne!(
                certificate(before, APP).public_key(),
                certificate(after, APP).public_key()
            );
        }),
    ]
}
