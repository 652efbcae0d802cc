//! `deploy`, against what kubectl then sees.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::Certificate;
use serde_json::Value;

use crate::fixture::{Server, Site, clients, shows_a_key};
use crate::interruptions::interrupt;
use crate::proxy::Loss;
use crate::support::{ApiServer, BINARY, Folder, copy_tree, run, snapshot};

struct Tenant<'a> {
    api: &'a ApiServer,
    namespace: &'a str,
    site: Site,
}

impl<'a> Tenant<'a> {
    fn new(api: &'a ApiServer, server: &Server, namespace: &'a str) -> Self {
        api.kubectl(&format!("create namespace {namespace}"));
        let mut site = Site::in_a_folder("");
        site.variables = server.variables.clone();
        let tenant = Self {
            api,
            namespace,
            site,
        };
        tenant.apply(&clients(2));
        tenant
    }

    fn apply(&self, more: &str) {
        self.site
            .set_spec(&format!("namespace: {}\n{more}", self.namespace));
        self.site.pki("apply").ok();
    }

    fn kubectl(&self, arguments: &str) -> String {
        self.api
            .kubectl(&format!("-n {} {arguments}", self.namespace))
            .ok()
            .stdout
    }

    fn secrets(&self) -> Vec<Value> {
        let listed: Value = serde_json::from_str(&self.kubectl("get secrets -o json")).unwrap();
        listed["items"].as_array().unwrap().clone()
    }

    fn secret(&self, name: &str) -> Option<Value> {
        self.secrets()
            .into_iter()
            .find(|secret| secret["metadata"]["name"] == name)
    }

    #[track_caller]
    fn assert_deployed(&self) {
        let live = self.secrets();
        for yaml in snapshot(&self.site.folder.path("out/secrets")).values() {
            let wanted: Value = serde_saphyr::from_slice(yaml).unwrap();
            let name = &wanted["metadata"]["name"];
            let secret = live
                .iter()
                .find(|secret| secret["metadata"]["name"] == *name)
                .unwrap();
            assert!(
                secret["data"] == wanted["data"] && secret["type"] == wanted["type"],
                "{name}"
            );
            assert!(
                !shows_a_key(secret["metadata"].to_string().as_bytes()),
                "{name}"
            );
        }
        self.site.pki("deploy --check").ok();
    }
}

pub(crate) fn stories(api: &ApiServer, server: &Server) {
    drift_is_shown_and_mended(&Tenant::new(api, server, "drift"), server);
    pruning_takes_only_our_own(&Tenant::new(api, server, "prune"), server);
    other_owners_are_named(&Tenant::new(api, server, "owners"));
    every_change_is_checked_before_the_first(&Tenant::new(api, server, "checked"));
    an_immutable_secret_is_made_anew(&Tenant::new(api, server, "immutable"));
    a_slow_run_replaces_nothing_newer(&Tenant::new(api, server, "slow"), server);
    marks_of_the_last_release_are_ours(&Tenant::new(api, server, "released"));
    of_two_specs_with_the_same_secrets_one_is_deployed(&Tenant::new(api, server, "many"));
}

fn of_two_specs_with_the_same_secrets_one_is_deployed(tenant: &Tenant<'_>) {
    let (site, spec) = (&tenant.site, tenant.site.folder.read("pki.yaml"));
    site.folder.write("twin/pki.yaml", &spec);
    site.folder
        .write("other/pki.yaml", spec.replace("demo", "other"));
    site.pki("apply --all .").ok();
    site.pki("deploy --all . --check").exits(1);
    assert_eq!(tenant.secrets().len(), 0);

    site.pki("deploy --all .")
        .exits(1)
        .says("Failed for 1 of 3 clusters: ./twin/pki.yaml.")
        .says("etcd-pki deploy --take-over --spec ./twin/pki.yaml");
    tenant.assert_deployed();
    assert!(tenant.secret("other-a-peer").is_some());
}

fn every_change_is_checked_before_the_first(tenant: &Tenant<'_>) {
    let typed = |kind: &str| {
        clients(2)
            + &format!(
                "outputs: {{secrets: [{{name: own, type: {kind}, data: {{key: {{key: c0}}}}}}]}}\n"
            )
    };
    tenant.apply(&typed("Opaque"));
    tenant.site.pki("deploy").ok();
    let before = tenant.secrets();
    tenant.apply(&typed("kubernetes.io/ssh-auth"));
    tenant.site.pki("apply --renew").ok();
    tenant
        .site
        .pki("deploy")
        .exits(2)
        .says("checked/own")
        .says("ssh-privatekey");
    assert!(tenant.secrets() == before);

    tenant.apply(&typed("example.com/key"));
    tenant.kubectl(r#"patch secret own -p '{"metadata": {"finalizers": ["example.com/keep"]}}'"#);
    let before = tenant.secrets();
    tenant.site.pki("deploy").exits(2).says("a finalizer on it");
    assert!(tenant.secrets() == before);
}

fn an_immutable_secret_is_made_anew(tenant: &Tenant<'_>) {
    tenant.site.pki("deploy").ok();
    tenant.kubectl(r#"patch secret demo-c0-client -p '{"immutable": true, "metadata": {"labels": {"backup": "yes"}}}'"#);
    for _ in 0..2 {
        tenant.site.pki("apply --renew c0").ok();
        tenant
            .site
            .pki("deploy")
            .ok()
            .says("a pod never sees an immutable Secret change");
        tenant.assert_deployed();
        let secret = tenant.secret("demo-c0-client").unwrap();
        assert!(secret["immutable"] == true && secret["metadata"]["labels"]["backup"] == "yes");
    }
}

/// Its checks have passed, and another checkout revokes and deploys before its one write arrives.
fn a_slow_run_replaces_nothing_newer(tenant: &Tenant<'_>, server: &Server) {
    let site = &tenant.site;
    site.pki("deploy").ok();
    tenant.kubectl("delete secret demo-c0-client");
    let newer = Folder::new();
    copy_tree(site.folder.root(), newer.root());
    newer.pki("revoke c0").ok();
    let mut deploy = newer.command(BINARY);
    deploy
        .arg("deploy")
        .env("KUBECONFIG", tenant.api.kubeconfig());
    server
        .proxy
        .lose(Loss::Request, 1, move || drop(run(&mut deploy).ok()));
    site.pki("deploy")
        .exits(1)
        .says("hold work that store lacks")
        .says("--replace-newer");
    assert!(server.proxy.has_lost());
    let live = tenant.secret("demo-c0-client").unwrap();
    assert_eq!(
        live["data"]["tls.crt"],
        STANDARD.encode(newer.read("out/clients/c0/tls.crt"))
    );

    site.pki("deploy --replace-newer").ok();
    tenant.assert_deployed();

    // A run that only prunes leaves its mark too.
    let newer = Folder::new();
    copy_tree(site.folder.root(), newer.root());
    newer.write(
        "pki.yaml",
        newer.read("pki.yaml").replace("{name: c0}", "{name: gone}"),
    );
    newer.pki("apply").ok();
    let deploy = |folder: &Folder, args: &[&str]| {
        let mut command = folder.command(BINARY);
        run(command
            .arg("deploy")
            .args(args)
            .env("KUBECONFIG", tenant.api.kubeconfig()))
    };
    deploy(&newer, &[]).ok();
    let older = Folder::new();
    copy_tree(newer.root(), older.root());
    newer.write(
        "pki.yaml",
        newer
            .read("pki.yaml")
            .replace("{name: gone}, ", "")
            .replace("{name: gone}", ""),
    );
    newer.pki("apply").ok();
    deploy(&newer, &["--prune"]).ok();
    deploy(&older, &[])
        .exits(1)
        .says("hold work that store lacks");
    assert!(tenant.secret("demo-gone-client").is_none());
}

fn marks_of_the_last_release_are_ours(tenant: &Tenant<'_>) {
    let site = &tenant.site;
    let digests = ["clients", "peers"].map(|keyset| {
        let ca = Certificate::parse(&site.folder.bytes(format!("out/members/a/{keyset}-ca.crt")));
        format!("{:.16}", ca.unwrap().public_key().fingerprint())
    });
    let release = |mut secret: Value, cas: &str| {
        secret["metadata"]["labels"]["etcd-pki/spec"] = "demo".into();
        secret["metadata"]["annotations"]["etcd-pki/cas"] = cas.into();
        let file = site.folder.write("released.json", secret.to_string());
        tenant.kubectl(&format!(
            "apply --server-side --field-manager=etcd-pki -f {}",
            file.display()
        ));
    };
    for yaml in snapshot(&site.folder.path("out/secrets")).values() {
        release(serde_saphyr::from_slice(yaml).unwrap(), &digests.join(","));
    }
    site.pki("deploy --check").ok();

    // Another tenant has one CA in common with us.
    let theirs =
        serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "theirs"}});
    release(theirs, &format!("{},0123456789abcdef", digests[0]));
    tenant.apply(&clients(1));
    site.pki("deploy --prune").ok();
    assert!(tenant.secret("theirs").is_some() && tenant.secret("demo-c1-client").is_none());
    let marks = &tenant.secret("demo-a-peer").unwrap()["metadata"]["annotations"];
    assert_eq!(marks["etcd-pki/store-id"], site.status()["store"]["id"]);

    // Under a new name they are still ours.
    site.folder.write(
        "pki.yaml",
        site.folder.read("pki.yaml").replace("demo", "renamed"),
    );
    site.pki("apply").ok();
    site.pki("deploy --prune").ok();
    assert!(tenant.secret("demo-a-peer").is_none() && tenant.secret("renamed-a-peer").is_some());
}

fn drift_is_shown_and_mended(tenant: &Tenant<'_>, server: &Server) {
    let site = &tenant.site;
    site.pki("deploy --check")
        .exits(1)
        .says("drift/demo-a-peer");
    assert_eq!(tenant.secrets().len(), 0);
    // The server first checks each of the six Secrets.
    assert!(!interrupt(
        server,
        site,
        "deploy",
        (Loss::Answer, true),
        6 + 1
    ));
    site.pki("apply --renew").ok();
    assert!(interrupt(
        server,
        site,
        "deploy",
        (Loss::Answer, false),
        6 + 1
    ));
    assert!(
        interrupt(server, site, "deploy", (Loss::Request, false), 0) && !server.proxy.has_lost()
    );
    tenant.assert_deployed();
    server.proxy.take_requests();
    site.pki("deploy").ok().says("Nothing to change");
    assert_eq!(server.proxy.take_requests().len(), 1);

    tenant.kubectl(r#"patch secret demo-a-peer -p '{"stringData": {"tls.crt": "edited"}}'"#);
    tenant.kubectl("delete secret demo-c0-client");
    tenant.kubectl(&format!(
        "apply -f {}",
        site.folder
            .path("out/secrets/demo-c1-client.yaml")
            .display()
    ));
    let drift = site.pki("deploy --check").exits(1);
    drift
        .says("differs in tls.crt")
        .says("missing")
        .says("differs in annotations");
    site.pki("deploy").ok().never_says("restart");
    tenant.assert_deployed();

    site.pki("rotate stage etcd-peers-ca").ok();
    site.pki("deploy").ok().says("restart what mounts these");
    for labels in ["labels: {team: a}\n", ""] {
        tenant.apply(&(clients(2) + labels));
        site.pki("deploy").ok().says("differs in labels");
    }
    tenant.apply("clients: [{name: c0, key: csr}, {name: c1}]\n");
    site.pki("deploy").ok().says("type");
    tenant.assert_deployed();

    site.set_spec(&format!("namespace: drift\n{}", clients(3)));
    site.pki("deploy")
        .exits(1)
        .says("not issued yet, and so not delivered: clients/c2");
    site.set_spec("namespace: nowhere\n");
    site.pki("deploy").exits(2).says("has no namespace nowhere");
}

fn pruning_takes_only_our_own(tenant: &Tenant<'_>, server: &Server) {
    let site = &tenant.site;
    site.pki("deploy").ok();
    tenant.kubectl("create secret generic bystander");
    let mut copy = tenant.secret("demo-c1-client").unwrap();
    copy["metadata"] = serde_json::json!({
        "name": "copy", "labels": copy["metadata"]["labels"], "annotations": copy["metadata"]["annotations"],
    });
    tenant.kubectl(&format!(
        "create -f {}",
        site.folder.write("copy.json", copy.to_string()).display()
    ));

    // Another store, whose spec has the same name.
    let namesake = Tenant::new(tenant.api, server, tenant.namespace);
    namesake
        .site
        .pki("deploy --prune")
        .exits(1)
        .says("etcd-pki, from another store");

    tenant.apply(&clients(1));
    site.pki("deploy")
        .ok()
        .says("left in place: prune/demo-c1-client")
        .says("--prune");
    site.pki("deploy --check --prune").exits(1).says("delete");
    assert_eq!(tenant.secrets().len(), 8);
    site.pki("deploy --prune").ok();
    assert_eq!(
        (tenant.secrets().len(), tenant.secret("demo-c1-client")),
        (7, None)
    );

    tenant.api.quietly("create namespace moved");
    site.set_spec("namespace: moved\n");
    site.pki("deploy --prune").ok();
    assert_eq!(tenant.secrets().len(), 2);
}

fn other_owners_are_named(tenant: &Tenant<'_>) {
    let site = &tenant.site;
    tenant.kubectl(
        "create secret generic demo-c0-client --from-literal=theirs=x --field-manager=helm",
    );
    tenant.kubectl("annotate secret demo-c0-client meta.helm.sh/release-name=shop");
    tenant.kubectl(&format!(
        "apply -f {}",
        site.folder.path("out/secrets/demo-a-peer.yaml").display()
    ));
    let before = tenant.secrets();
    let refused = site.pki("deploy --format json").exits(1);
    assert_eq!(refused.json()["error"]["code"], "owned");
    refused
        .says("owners/demo-c0-client: Helm, in the release shop")
        .says("owners/demo-a-peer: kubectl-client-side-apply");
    assert!(tenant.secrets() == before);

    site.pki("deploy --take-over").ok();
    let shared = tenant.secret("demo-c0-client").unwrap();
    assert!(shared["data"]["theirs"] == "eA==" && shared["data"]["tls.key"].is_string());
    site.pki("apply --rekey").ok();
    site.pki("deploy").ok();
    tenant.apply("");
    site.pki("deploy --prune")
        .ok()
        .says("another tool has a part in them");
    assert!(tenant.secret("demo-c0-client").is_some() && tenant.secret("demo-c1-client").is_none());
    tenant.assert_deployed();

    let theirs =
        "{apiVersion: v1, kind: Secret, metadata: {name: demo-a-server}, data: {tls.crt: eA==}}";
    let file = site.folder.write("theirs.yaml", format!("---\n{theirs}"));
    tenant.kubectl(&format!(
        "apply --server-side --force-conflicts --field-manager=operator -f {}",
        file.display()
    ));
    site.pki("deploy")
        .exits(1)
        .says("owners/demo-a-server: operator");
}
