//! CAs from a root that OpenSSL keeps.

use std::path::PathBuf;

use etcd_pki::{ErrorKind, Party, Project, ProjectError, RotationRun};

use crate::fixture::{Running, assert_refuses, chain, keep_client, now, spec, with_etcd};
use crate::support::{Cluster, Credentials, Folder, Outcome, snapshot, system_program};

const KEYSETS: [&str; 2] = ["etcd-clients-ca", "etcd-peers-ca"];
const BY_REQUEST: &str =
    "keysets: [{name: etcd-clients-ca, parent: csr}, {name: etcd-peers-ca, parent: csr}]\n";
const OFFLINE: &str = "version: 1\nlayout: etcd\nname: demo\nmembers: [{name: a, hosts: [127.0.0.1]}]\nkeysets: [{name: etcd-peers-ca, parent: csr}]\n";
const CA: &str =
    "basicConstraints=critical,CA:TRUE,pathlen:0\nkeyUsage=critical,keyCertSign,cRLSign\n";
const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// The project's folder, with the company's `root.crt` and `root.key` in it.
struct Company<'a> {
    openssl: PathBuf,
    folder: &'a Folder,
}

impl<'a> Company<'a> {
    fn new(folder: &'a Folder) -> Option<Self> {
        let company = Self {
            openssl: system_program("openssl")?,
            folder,
        };
        if !folder.path("root.crt").exists() {
            company.root("root", "");
        }
        Some(company)
    }

    fn run(&self, arguments: &str) -> Outcome {
        self.folder.run(&self.openssl, arguments)
    }

    fn root(&self, name: &str, more: &str) {
        self.run(&format!("req -x509 {NEW_KEY} -subj /O=Company/CN={name} -days 4000 -keyout {name}.key -out {name}.crt {more}")).ok();
    }

    /// Answers the keyset's request in `<keyset>.crt`.
    fn sign(&self, keyset: &str, root: &str, extensions: &str, more: &str) {
        self.folder.write("extensions", extensions);
        self.run(&format!("x509 -req -in out/requests/{keyset}.csr -CA {root}.crt -CAkey {root}.key -days 2000 -extfile extensions -out {keyset}.crt {more}")).ok();
    }

    fn answer_all(&self) {
        KEYSETS
            .iter()
            .for_each(|keyset| self.sign(keyset, "root", CA, ""));
        self.folder
            .pki("import etcd-clients-ca.crt etcd-peers-ca.crt root.crt")
            .ok();
    }
}

#[test]
fn etcd_runs_under_the_root_through_a_rotation_and_refuses_its_other_certificates() {
    with_etcd("3.5", |etcd| {
        let cluster = Cluster::new(etcd, &["alpha", "bravo"]);
        let project = Folder::with_spec(&(spec(&cluster) + BY_REQUEST));
        project.pki("apply").ok().says("requests/etcd-peers-ca.csr");
        let Some(company) = Company::new(&project) else {
            return;
        };
        company.answer_all();
        company.run(&format!("req -x509 {NEW_KEY} -subj /CN=app -CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE -keyout other.key -out other.crt")).ok();
        company
            .run("verify -purpose sslclient -CAfile root.crt other.crt")
            .ok();

        let mut live = Running::start(cluster, project);
        let other = Credentials::new(live.project.root(), "root.crt", "other.crt", "other.key");
        let old = keep_client(&live.project, "app", "old");
        let assert_only_ours = |live: &Running, refused: &[&Credentials]| {
            live.assert_writes(&Credentials {
                ca: other.ca.clone(),
                ..live.app.clone()
            });
            let alpha = &live.cluster["alpha"];
            for who in refused {
                assert_refuses(
                    alpha,
                    &alpha.client_url,
                    who,
                    "certificate signed by unknown authority",
                );
            }
        };
        assert_only_ours(&live, &[&other]);

        let error = rotate(&mut live).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AwaitsCertificate, "{error}");
        Company::new(&live.project).unwrap().answer_all();
        rotate(&mut live).unwrap();
        let trusted = chain(&live.app.ca);
        assert_eq!(
            (trusted.len(), trusted[0].subject().common_name()),
            (1, Some("etcd-clients-ca G2"))
        );
        assert_only_ours(&live, &[&other, &old]);
        live.project.pki("probe --strict").ok();
        live.project.pki("verify --strict").ok();
        assert!(snapshot(&live.project.path("out/requests")).is_empty());
    });
}

fn rotate(live: &mut Running) -> Result<(), ProjectError> {
    let project = Project::open(live.project.path("pki.yaml"))?;
    let live = std::cell::RefCell::new(live);
    let deploy = |out: &std::path::Path| {
        live.borrow().cluster.deploy(&out.join("members"));
        live.borrow().deploy_app();
        Ok(())
    };
    let restart = |member: &str| {
        live.borrow_mut().cluster.launch(member);
        Ok(())
    };
    project
        .run_rotation(
            &RotationRun::new().confirm(Party::Clients),
            deploy,
            restart,
            now(),
        )
        .map(drop)
}

#[test]
fn an_answer_that_cannot_vouch_for_the_leaves_changes_nothing() {
    let project = Folder::with_spec(OFFLINE);
    let Some(company) = Company::new(&project) else {
        return;
    };
    company.root("stranger", "");
    company.root(
        "shallow",
        "-addext basicConstraints=critical,CA:TRUE,pathlen:0",
    );
    company.root(
        "narrow",
        "-addext nameConstraints=critical,permitted;DNS:example.com",
    );
    project.pki("apply").ok();
    project.pki("apply").ok().says("Nothing to change");
    project
        .pki("status")
        .ok()
        .says("requested")
        .says("import SIGNED.crt ROOT.crt");

    let before = snapshot(&project.path("store"));
    for (root, extensions, more, given, cause) in [
        (
            "root",
            "basicConstraints=CA:FALSE",
            "",
            "root",
            "is not a CA's certificate",
        ),
        (
            "root",
            "basicConstraints=CA:TRUE\nkeyUsage=digitalSignature",
            "",
            "root",
            "may not sign",
        ),
        (
            "root",
            &format!("{CA}extendedKeyUsage=serverAuth"),
            "",
            "root",
            "rules out a peer leaf",
        ),
        (
            "root",
            &format!("{CA}nameConstraints=permitted;IP:10.0.0.0/255.0.0.0"),
            "",
            "root",
            "rule out 127.0.0.1",
        ),
        ("root", CA, "-sha1", "root", "have it signed with SHA-256"),
        ("root", CA, "", "stranger", "is not signed by"),
        ("shallow", CA, "", "shallow", "has pathlen:0"),
        ("narrow", CA, "", "narrow", "CN=narrow rule out"),
    ] {
        company.sign("etcd-peers-ca", root, extensions, more);
        let refused = project
            .pki(&format!("import etcd-peers-ca.crt {given}.crt"))
            .says(cause);
        assert!(
            !refused.succeeded() && before == snapshot(&project.path("store")),
            "{refused:?}"
        );
    }
    for files in [
        "stranger.crt root.crt",
        "root.crt root.key --keyset etcd-peers-ca",
    ] {
        project
            .pki(&format!("import {files}"))
            .exits(1)
            .says("no new certificate among these files is for its key");
    }

    company.sign("etcd-peers-ca", "root", CA, "");
    project
        .pki("import etcd-peers-ca.crt")
        .ok()
        .says("was not among the files");
    project
        .pki("import etcd-peers-ca.crt root.crt")
        .ok()
        .says("the chain of");
    project
        .pki("import etcd-peers-ca.crt root.crt")
        .ok()
        .says("Nothing to change");
    project.pki("apply").ok();
    company.run("verify -x509_strict -partial_chain -CAfile out/members/a/peers-ca.crt out/members/a/peer.crt").ok();
    company
        .run("verify -CAfile root.crt -untrusted out/members/a/peer.crt out/members/a/peer.crt")
        .ok();
}

#[test]
fn a_request_keeps_its_key_until_it_is_answered_or_withdrawn() {
    let project = Folder::with_spec(OFFLINE);
    let Some(company) = Company::new(&project) else {
        return;
    };
    let request = "out/requests/etcd-peers-ca.csr";
    let answer = |extensions: &str, more: &str| {
        company.sign("etcd-peers-ca", "root", extensions, more);
        project.pki("import root.crt etcd-peers-ca.crt")
    };
    project.pki("apply").ok();
    answer(
        "basicConstraints=critical,CA:TRUE",
        "-subj /CN=etcd-peers-ca",
    )
    .ok();
    project.pki("apply").ok();
    let first = chain(&project.path("out/members/a/peers-ca.crt")).remove(0);

    project
        .pki("rotate renew etcd-peers-ca")
        .ok()
        .says("request-ca");
    answer("basicConstraints=critical,CA:TRUE", "-days 3000").ok();
    project.pki("apply").ok();
    let renewed = chain(&project.path("out/members/a/peers-ca.crt")).remove(1);
    assert!(renewed.public_key() == first.public_key() && renewed.not_after() > first.not_after());
    project
        .pki("rotate retire etcd-peers-ca --skip-member a")
        .ok();

    project
        .pki("rotate stage etcd-peers-ca")
        .ok()
        .never_says("restart");
    let withdrawn = project.read(request);
    project.pki("rotate stage etcd-peers-ca").ok();
    assert_eq!(project.read(request), withdrawn);
    project
        .pki("rotate renew etcd-peers-ca")
        .exits(1)
        .says("awaits its certificate");
    project
        .pki("rotate rollback --to steady")
        .ok()
        .says("withdraw-request");
    assert!(!project.path(request).exists());

    project.pki("rotate stage etcd-peers-ca --cross-sign").ok();
    assert_ne!(project.read(request), withdrawn);
    answer(CA, "-subj /CN=etcd-peers-ca")
        .exits(2)
        .says("no probe could tell the two apart");
    answer(CA, "").ok();
    project.write("old.crt", renewed.to_pem());
    // A run goes on in the way that the rotation was begun.
    project
        .pki("rotate run etcd-peers-ca --deploy false --restart false")
        .exits(2)
        .says("==> cross-sign etcd-peers-ca")
        .says("stopped at `deploy");
    project.pki("verify --strict").ok();
    project
        .pki("verify --role peer --ca old.crt --cert out/members/a/peer.crt")
        .ok();
    let keyset = project.read("store/private/etcd-peers-ca/keyset.yaml");
    assert_eq!(keyset.matches("privateMaterial").count(), 4);
}
