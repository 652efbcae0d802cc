//! etcd runs on our files as Karmada's operator and Akraino's caas-etcd set it up.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::fixture::{accepts, look, shell_blocks};
use crate::support::{Credentials, Daemon, Etcd, Folder, eventually, free_port};

/// Writes a Secret's entries as files, as the kubelet does.
fn mount(project: &Folder, secret: &str, folder: &str) {
    let yaml = project.bytes(format!("out/secrets/{secret}.yaml"));
    let secret: Value = serde_saphyr::from_slice(&yaml).unwrap();
    for (key, value) in secret["data"].as_object().unwrap() {
        let content = STANDARD.decode(value.as_str().unwrap()).unwrap();
        project.write(format!("{folder}/{key}"), content);
    }
}

/// Three replicas on one Secret, each with the operator's flags and `more`.
fn run_karmada(etcd: &Etcd, project: &Folder, peer_scheme: &str, more: &[&str]) {
    project.pki("apply").ok();
    mount(project, "karmada-demo-etcd-cert", "pki");
    mount(project, "karmada-demo-external-etcd-cert", "external");
    assert!(!project.path("pki/etcd-ca.key").exists());

    let replicas = [0, 1, 2].map(|index| {
        let client = format!("https://127.0.0.1:{}", free_port());
        let peer = format!("{peer_scheme}://127.0.0.1:{}", free_port());
        (format!("karmada-demo-etcd-{index}"), client, peer)
    });
    let peers = replicas
        .each_ref()
        .map(|(name, _, peer)| format!("{name}={peer}"));
    let _running = replicas.each_ref().map(|(name, client, peer)| {
        let mut command = project.command(&etcd.server);
        command
            .args([format!("--name={name}"), format!("--data-dir={name}")])
            // The space is the operator's.
            .arg(format!("--listen-client-urls= {client}"))
            .arg(format!("--advertise-client-urls={client}"))
            .arg(format!("--listen-peer-urls={peer}"))
            // The operator leaves this to a default that holds only on port 2380.
            .arg(format!("--initial-advertise-peer-urls={peer}"))
            .arg(format!("--initial-cluster={}", peers.join(",")))
            .args(["--initial-cluster-state=new", "--client-cert-auth=true"])
            .arg("--trusted-ca-file=pki/etcd-ca.crt")
            .args([
                "--cert-file=pki/etcd-server.crt",
                "--key-file=pki/etcd-server.key",
            ])
            .args(["--snapshot-count=10000", "--log-level=debug"])
            .args(more);
        Daemon::start(&mut command, project.path(format!("{name}.log")))
    });

    let pki = project.path("pki");
    let liveness = Credentials::new(&pki, "etcd-ca.crt", "etcd-server.crt", "etcd-server.key");
    let api_server = Credentials::new(&pki, "etcd-ca.crt", "etcd-client.crt", "etcd-client.key");
    for (_, client, _) in &replicas {
        etcd.ctl_ok(client, &liveness, "get /registry --prefix --keys-only");
        etcd.assert_writes(client, &api_server);
    }
    etcd.assert_writes(
        &replicas[0].1,
        &Credentials::client(&project.path("external")),
    );
}

const KARMADA: &str = "version: 1\nlayout: karmada\nname: karmada-demo\n";

on_each_etcd!(karmadas_stateful_set_runs_and_its_probe_passes);
fn karmadas_stateful_set_runs_and_its_probe_passes(etcd: &Etcd) {
    run_karmada(etcd, &Folder::with_spec(KARMADA), "http", &[]);
}

on_each_etcd!(karmadas_peers_can_leave_plain_http_behind);
fn karmadas_peers_can_leave_plain_http_behind(etcd: &Etcd) {
    let spec = format!("{KARMADA}key: ecdsa-p256\nkarmada: {{peers: true}}\n");
    let flags = [
        "--peer-client-cert-auth=true",
        "--peer-trusted-ca-file=pki/etcd-ca.crt",
        "--peer-cert-file=pki/etcd-peer.crt",
        "--peer-key-file=pki/etcd-peer.key",
    ];
    run_karmada(etcd, &Folder::with_spec(&spec), "https", &flags);
}

/// The arguments that docs/layouts.md gives the proxy, with its addresses and folder replaced.
fn documented_proxy(endpoints: &str, address: &str, folder: &str) -> Vec<String> {
    let blocks = shell_blocks("layouts.md").concat();
    let mut lines = blocks.lines();
    let line = lines.find(|line| line.starts_with("etcd grpc-proxy start"));
    let words = shlex::split(line.expect("the proxy's command")).unwrap();
    let moved = words[1..].iter().map(|word| match word.split_once('=') {
        Some((flag @ "--endpoints", _)) => format!("{flag}={endpoints}"),
        Some((flag @ ("--listen-addr" | "--advertise-client-url"), _)) => {
            format!("{flag}={address}")
        }
        _ => word.replace("/etc/etcd/ssl", folder),
    });
    let moved: Vec<_> = moved.collect();
    // Neither the page's addresses nor etcd's default ones may be used.
    for flag in ["--endpoints=", "--listen-addr=", "--advertise-client-url="] {
        assert!(moved.iter().any(|word| word.starts_with(flag)), "{flag}");
    }
    moved
}

on_each_etcd!(caas_runs_with_a_proxy_that_has_tls_on_both_sides);
fn caas_runs_with_a_proxy_that_has_tls_on_both_sides(etcd: &Etcd) {
    let project = Folder::with_spec(
        "version: 1\nlayout: caas\nname: caas\ncaas: {proxy: true}\nclients: [{name: app}]\nmembers:\n\
         - {name: etcd1, hosts: [127.0.0.1]}\n\
         - {name: etcd2, hosts: [127.0.0.1]}\n\
         - {name: etcd3, hosts: [127.0.0.1]}\n",
    );
    project.pki("apply").ok();
    let ssl = |name: &str| format!("out/nodes/{name}/etc/etcd/ssl");
    let url = || format!("https://127.0.0.1:{}", free_port());
    let masters = ["etcd1", "etcd2", "etcd3"].map(|name| (name, url(), url()));
    let peers = masters
        .each_ref()
        .map(|(name, _, peer)| format!("{name}={peer}"));
    let _running = masters.each_ref().map(|(name, client, peer)| {
        let mut command = project.command(&etcd.server);
        command
            .envs([("ETCD_NAME", name), ("ETCD_DATA_DIR", name)])
            .envs([
                ("ETCD_LISTEN_CLIENT_URLS", client),
                ("ETCD_ADVERTISE_CLIENT_URLS", client),
            ])
            .envs([
                ("ETCD_LISTEN_PEER_URLS", peer),
                ("ETCD_INITIAL_ADVERTISE_PEER_URLS", peer),
            ])
            .env("ETCD_INITIAL_CLUSTER", peers.join(","))
            .env("ETCD_MAX_WALS", "1");
        for side in ["ETCD", "ETCD_PEER"] {
            let ssl = ssl(name);
            command
                .env(format!("{side}_CLIENT_CERT_AUTH"), "true")
                .env(format!("{side}_TRUSTED_CA_FILE"), format!("{ssl}/ca.pem"))
                .env(format!("{side}_CERT_FILE"), format!("{ssl}/{name}.pem"))
                .env(format!("{side}_KEY_FILE"), format!("{ssl}/{name}-key.pem"));
        }
        Daemon::start(&mut command, project.path(format!("{name}.log")))
    });
    let folder = project.path(ssl("etcd1"));
    let node = Credentials::new(&folder, "ca.pem", "etcd1.pem", "etcd1-key.pem");
    for (_, client, _) in &masters {
        etcd.assert_writes(client, &node);
    }

    let endpoints = masters
        .each_ref()
        .map(|(_, client, _)| client.as_str())
        .join(",");
    let address = format!("127.0.0.1:{}", free_port());
    let arguments = documented_proxy(&endpoints, &address, &ssl("etcd1"));
    let start = |arguments: &[String]| {
        Daemon::start(
            project.command(&etcd.server).args(arguments),
            project.path("proxy.log"),
        )
    };

    // Upstream hands the proxy the node's pair.
    let upstream: Vec<_> = arguments
        .iter()
        .map(|a| a.replace("proxy-client", "etcd1"))
        .collect();
    start(&upstream).logs("cert has non empty Common Name");

    let mut proxy = start(&arguments);
    let through = format!("https://{address}");
    let app = Credentials::client(&project.path("out/clients/app"));
    eventually("the proxy", || {
        proxy.assert_running();
        etcd.ctl(&through, &app, "put proxied yes").result()
    });
    assert_eq!(
        etcd.ctl_ok(&masters[2].1, &node, "get proxied"),
        "proxied\nyes\n"
    );
    assert_eq!(look(&through, None).loaded_cas().map(<[_]>::len), Some(1));
    assert!(accepts(&through, &app));
}
