//! What is particular to a store in Secrets.

use serde_json::json;

use crate::fixture::{Server, Site};
use crate::kubeconfigs::{in_a_cluster, kubeconfig};
use crate::proxy::{Loss, response, serve};
use crate::support::{ApiServer, free_port};

pub(crate) fn failures_are_never_an_empty_store(api: &ApiServer, server: &Server) {
    let with = |config| server.project("").with("KUBECONFIG", config);
    let at = |name, port: u16| api.write_kubeconfig(name, &format!("http://127.0.0.1:{port}"), "");
    api.quietly("create serviceaccount nobody -n stores");
    let token = format!(
        "token: {}",
        api.quietly("create token nobody -n stores").stdout.trim()
    );
    let broken = api
        .folder
        .write("broken", "users: [{user: {token: hunter2}");
    for (site, cause) in [
        (
            server.project_at("kubernetes://nowhere/demo", ""),
            "has no namespace nowhere",
        ),
        (
            with(api.write_kubeconfig("nobody", &api.url, &token)),
            "403 Forbidden (secrets is forbidden",
        ),
        (
            with(api.write_kubeconfig("wrong", &api.url, "token: hunter2")),
            "401 Unauthorized",
        ),
        (with(at("down", free_port())), "Connection refused"),
        (
            with(at("other", serve(|_, _| response("200 OK", "{}")))),
            "is not that of Kubernetes",
        ),
        (
            with(at("empty", serve(|_, _| response("404 Not Found", "")))),
            "404 Not Found",
        ),
        (with(broken), "is not a kubeconfig"),
        (with("missing".into()), "there is no such file"),
        (with("".into()), "no cluster is configured"),
    ] {
        site.pki("apply").exits(2).says(cause).never_says("hunter2");
        assert!(!site.folder.path("out").exists() && !site.folder.path("pki.lock").exists());
    }
}

pub(crate) fn parts_are_checked_and_cleared_away(api: &ApiServer, server: &Server) {
    let site = server.project("");
    let selector = format!(
        "-n stores -l etcd-pki/store={}",
        site.url.rsplit('/').next().unwrap()
    );
    let secrets = || {
        let listed = api
            .quietly(&format!("get secrets -o name {selector}"))
            .stdout;
        Vec::from_iter(listed.lines().map(str::to_owned))
    };
    let (store, name) = (&site.store, "etcd-pki/saved/A file, oddly named.");
    let content = || fastrand::u64(..).to_be_bytes().repeat((1 << 20) / 8);

    let first = store.write(name, &content(), None).unwrap();
    let kept = content();
    let second = store.write(name, &kept, first.as_ref()).unwrap();
    assert_eq!(store.write(name, &content(), first.as_ref()).unwrap(), None);
    assert_eq!(
        (secrets().len(), store.list().unwrap()),
        (2, vec![name.to_owned()])
    );
    assert!(store.read(name).unwrap().unwrap().expose_bytes() == kept);

    // A writer that dies among its parts leaves the blob whole, and the next write clears up.
    let mut folder = Site::in_a_folder("");
    folder.variables = site.variables.clone();
    folder.pki("apply").ok();
    folder.folder.write("store/etcd-pki/saved/large", content());
    let migrate = format!("migrate --to {}", site.url);
    assert!(!crate::interruptions::interrupt(
        server,
        &folder,
        &migrate,
        (Loss::Answer, true),
        2
    ));
    assert!(server.proxy.has_lost() && store.read("etcd-pki/saved/large").unwrap().is_none());
    assert_eq!(secrets().len(), 2 + 2 + 1);
    folder.pki(&migrate).ok();
    assert_eq!(secrets().len(), 2 + 2 + 4);

    let part = secrets()
        .into_iter()
        .find(|each| each.contains("oddly") && each.ends_with(".1"));
    api.quietly(&format!("delete -n stores {}", part.unwrap()));
    assert!(
        store
            .read(name)
            .unwrap_err()
            .to_string()
            .contains(".1 is missing; restore it")
    );
    store.write(name, b"", second.as_ref()).unwrap().unwrap();
    assert_eq!(secrets().len(), 1 + 2 + 4);

    api.quietly(&format!("label secrets {selector} etcd-pki/store-"));
    site.pki("apply")
        .exits(2)
        .says("has lost its labels; put back etcd-pki/store=");
}

pub(crate) fn what_others_put_on_the_store_stays(api: &ApiServer, server: &Server) {
    let site = server.project("");
    site.pki("apply").ok();
    let selector = format!(
        "-n stores -l etcd-pki/store={}",
        site.url.rsplit('/').next().unwrap()
    );
    let theirs = r#"{"metadata": {"finalizers": ["example.com/keep"], "labels": {"backup": "yes"}, "annotations": {"note": "kept"}}}"#;
    for name in api
        .quietly(&format!("get secrets -o name {selector}"))
        .stdout
        .lines()
    {
        api.quietly(&format!(
            "patch -n stores {name} --type merge -p '{theirs}'"
        ));
    }
    site.pki("rotate stage").ok();
    let listed = api
        .quietly(&format!("get secrets -o json {selector}"))
        .json();
    let kept = listed["items"].as_array().unwrap().iter().filter(|secret| {
        let metadata = &secret["metadata"];
        metadata["finalizers"][0] == "example.com/keep"
            && metadata["labels"]["backup"] == "yes"
            && metadata["annotations"]["note"] == "kept"
    });
    assert_eq!(kept.count(), 3);
}

#[test]
fn a_credential_plugin_gets_none_of_our_secrets_and_shows_none_of_its_own() {
    for (script, cause) in [
        (
            "echo hunter2; echo hunter2 >&2; exit 3",
            "its plugin failed (exit status: 3)",
        ),
        (
            "echo {status: [hunter2",
            "its plugin's answer cannot be used",
        ),
    ] {
        let site = in_a_cluster();
        let server = format!("https://127.0.0.1:{}", free_port());
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "interactiveMode": "IfAvailable",
            "command": "/bin/sh",
            "args": ["-c", format!("export -p >seen; {script}")],
            "env": [{"name": "THEIRS", "value": "hunter2"}],
        });
        let config = kubeconfig(json!({"server": server}), json!({"exec": plugin}));
        let config = site.folder.write("kubeconfig", config.to_string());
        let site = site
            .with("KUBECONFIG", config)
            .with("PKI_PASSPHRASE", "ours")
            .with("PKI_PKCS11_PIN", "ours");
        site.pki("status --format json")
            .exits(2)
            .says(cause)
            .never_says("hunter2");
        let seen = site.folder.read("seen");
        assert!(seen.contains("THEIRS") && !seen.contains("PKI_"), "{seen}");
    }
}

pub(crate) fn each_way_to_show_a_certificate_and_to_trust_the_server_works(api: &ApiServer) {
    use base64::Engine;

    let [certificate, key] = ["admin.crt", "admin.key"].map(|file| api.folder.read(file));
    let answer = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
        "status": {"clientCertificateData": certificate, "clientKeyData": key}});
    let answer = api.folder.write("answer.json", answer.to_string());
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "/bin/cat", "args": [answer]}});
    let [certificate, key] =
        [certificate, key].map(|pem| base64::engine::general_purpose::STANDARD.encode(pem));
    let inline = json!({"client-certificate-data": certificate, "client-key-data": key});
    let openssl = crate::support::system_program("openssl").unwrap_or_default();
    for arguments in [
        "req -new -key admin.key -subj /O=system:masters/CN=old -out old.csr",
        "x509 -req -in old.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out old.crt",
    ] {
        api.folder.run(&openssl, arguments).ok();
    }
    let version_1 = json!({"client-certificate": "old.crt", "client-key": "admin.key"});

    for (user, mut cluster, works) in [
        (&plugin, json!({"certificate-authority": "ca.crt"}), true),
        (&version_1, json!({"certificate-authority": "ca.crt"}), true),
        (&inline, json!({"insecure-skip-tls-verify": true}), true),
        (
            &inline,
            json!({"certificate-authority": "ca.crt", "tls-server-name": "other.example"}),
            false,
        ),
        (
            &inline,
            json!({"certificate-authority": "admin.crt"}),
            false,
        ),
    ] {
        cluster["server"] = json!(api.url);
        let config = kubeconfig(cluster.clone(), user.clone());
        let client = etcd_pki::KubernetesClient::from_kubeconfig(
            api.folder.write("ways.json", config.to_string()),
        );
        let store =
            etcd_pki::KubernetesStore::new(client.unwrap(), "kubernetes://stores/ways").unwrap();
        let listed = etcd_pki::Store::list(&store).map_err(|error| error.to_string());
        assert_eq!(listed.is_ok(), works, "{cluster}: {listed:?}");
        assert!(works || listed.unwrap_err().contains("invalid peer certificate"));
    }
}
