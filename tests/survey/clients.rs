//! Each client against the member that it dials.

use etcd_pki::Code;
use etcd_pki::Severity::{Error, Warning};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use crate::fixture::*;
use crate::node::*;

const PATRONI: &str =
    "scope: pg\netcd3: {hosts: [HOST], protocol: https, cacert: CA, cert: CRT, key: KEY}";

/// Each client's file, its text, and its name for the setting of the CA.
const CLIENTS: [(&str, &str, &str); 17] = [
    (
        "etc/systemd/system/kube-apiserver.service",
        "[Service]\nExecStart=/bin/kube-apiserver --etcd-servers=https://HOST:2379 --etcd-cafile=CA --etcd-certfile=CRT --etcd-keyfile=KEY",
        "--etcd-cafile",
    ),
    (
        "etc/systemd/system/flanneld.service",
        "[Service]\nExecStart=/bin/flanneld -etcd-endpoints=https://HOST:2379 -etcd-cafile=CA -etcd-certfile=CRT -etcd-keyfile=KEY",
        "-etcd-cafile",
    ),
    (
        "etc/profile.d/etcdctl.sh",
        "export ETCDCTL_ENDPOINTS=HOST:2379 ETCDCTL_CACERT=CA ETCDCTL_CERT=CRT ETCDCTL_KEY=KEY",
        "ETCDCTL_CACERT",
    ),
    (
        "etc/calico/calico.env",
        "ETCD_ENDPOINTS=https://HOST:2379\nETCD_CA_CERT_FILE=CA\nETCD_CERT_FILE=CRT\nETCD_KEY_FILE=KEY",
        "ETCD_CA_CERT_FILE",
    ),
    (
        "etc/calico/calicoctl.cfg",
        "kind: CalicoAPIConfig\nspec: {etcdEndpoints: 'https://HOST:2379', etcdCACertFile: CA, etcdCertFile: CRT, etcdKeyFile: KEY}",
        "spec.etcdCACertFile",
    ),
    (
        "etc/cni/net.d/10-calico.conflist",
        r#"{"plugins": [{"type": "portmap"}, {"etcd_endpoints": "https://HOST:2379", "etcd_ca_cert_file": "CA", "etcd_cert_file": "CRT", "etcd_key_file": "KEY"}]}"#,
        "plugins.1.etcd_ca_cert_file",
    ),
    (
        "etc/cilium/etcd.config",
        "endpoints: ['https://HOST:2379']\ntrusted-ca-file: CA\ncert-file: CRT\nkey-file: KEY",
        "trusted-ca-file",
    ),
    (
        "etc/kubeadm.yaml",
        "kind: ClusterConfiguration\netcd: {external: {endpoints: ['https://HOST:2379'], caFile: CA, certFile: CRT, keyFile: KEY}}",
        "etcd.external.caFile",
    ),
    (
        "opt/kube-apiserver.conf",
        "OPTS=\"--etcd-servers=https://HOST:2379 \\\n --etcd-cafile=CA --etcd-certfile=CRT --etcd-keyfile=KEY\"",
        "--etcd-cafile",
    ),
    ("etc/patroni.yml", PATRONI, "etcd3.cacert"),
    (
        "etc/vault.d/vault.hcl",
        "listener \"tcp\" {\n tls_cert_file = \"/absent.crt\"\n}\nstorage \"etcd\" {\n address = \"https://HOST:2379\"\n tls_ca_file = \"CA\"\n tls_cert_file = \"CRT\"\n tls_key_file = \"KEY\"\n}",
        "storage.etcd.tls_ca_file",
    ),
    (
        "etc/traefik.toml",
        "[tls]\ncert = \"/absent.crt\"\n[providers.etcd]\nendpoints = [\n \"HOST:2379\",\n]\n[providers.etcd.tls]\nca = \"CA\"\ncert = \"CRT\"\nkey = \"KEY\"",
        "providers.etcd.tls.ca",
    ),
    (
        "etc/systemd/system/k3s.service",
        "[Service]\nExecStart=/bin/k3s server --tls-cert=/absent.crt --datastore-endpoint=https://HOST:2379 --datastore-cafile=CA --datastore-certfile=CRT --datastore-keyfile=KEY",
        "--datastore-cafile",
    ),
    (
        "var/snap/microk8s/args/flanneld",
        "--etcd-endpoints=https://HOST:2379\n--etcd-cafile=CA\n--etcd-certfile=CRT\n--etcd-keyfile=KEY",
        "--etcd-cafile",
    ),
    (
        "etc/patroni.env",
        "PATRONI_ETCD3_URL=https://HOST:2379\nPATRONI_ETCD3_CACERT=CA\nPATRONI_ETCD3_CERT=CRT\nPATRONI_ETCD3_KEY=KEY",
        "PATRONI_ETCD3_CACERT",
    ),
    (
        "etc/apisix/config.yaml",
        "apisix: {ssl: {ssl_trusted_certificate: CA}}\ndeployment: {etcd: {host: ['https://HOST:2379'], tls: {cert: CRT, key: KEY, sni: etcd.example.test}}}",
        "apisix.ssl.ssl_trusted_certificate",
    ),
    (
        "etc/apisix/old.yaml",
        "apisix: {ssl: {ssl_trusted_certificate: CA}}\netcd: {host: 'https://HOST:2379', tls: {cert: CRT, key: KEY, sni: etcd.example.test}}",
        "apisix.ssl.ssl_trusted_certificate",
    ),
];

/// Puts paths in place of the words `CA`, `CRT` and `KEY`.
fn fill(text: &str, ca: &str, pair: &str) -> String {
    let mut text = text.replace("HOST", COVERED);
    for before in ["=", ": ", "\""] {
        text = text
            .replace(&format!("{before}CA\n"), &format!("{before}{ca}\n"))
            .replace(&format!("{before}CRT"), &format!("{before}{pair}.crt"))
            .replace(&format!("{before}KEY"), &format!("{before}{pair}.key"));
        for after in [' ', ',', '"', '}'] {
            text = text.replace(
                &format!("{before}CA{after}"),
                &format!("{before}{ca}{after}"),
            );
        }
    }
    text
}

#[test]
fn every_client_is_judged_both_ways_and_the_fix_names_the_wrong_setting() {
    let other = LaxCa::new("kubernetes", 500);
    for (path, text, trust_setting) in CLIENTS {
        let node = Node::running();
        node.write_pair(
            "pki/server",
            &node.ca,
            &[COVERED, "etcd.example.test"],
            &[ServerAuth, ClientAuth],
        );
        node.write("other/ca.crt", &other.pem);
        node.write_pair("other/client", &other, &[], &[ClientAuth]);
        let with = |ca, pair| node.write(path, fill(text, ca, pair)).survey();

        assert_findings(&with("/pki/ca.crt", "/pki/client"), &[]);
        let report = with("/other/ca.crt", "/pki/client");
        assert_findings(&report, &[(Error, Code::UnknownIssuer, "other/ca.crt")]);
        assert_says(&report, &format!("fix: point {trust_setting} ("));
        assert_says(&report, "pki/ca.crt, which has that CA");

        let report = with("/pki/ca.crt", "/other/client");
        assert_findings(&report, &[(Error, Code::UnknownIssuer, "other/client.crt")]);
        assert!(report.findings()[0].fix().contains(path), "{report}");

        let missing = |file| (Error, Code::FileMissing, file);
        assert_findings(
            &with("/pki/ca.crt", "/pki/absent"),
            &[missing("absent.crt"), missing("absent.key")],
        );
    }
}

#[test]
fn a_setting_that_names_its_neighbours_file_is_told_which() {
    let node = Node::new();
    let flags = format!("ExecStart=/bin/etcd {TLS_FLAGS} {}", url_flags(COVERED));
    let report = node
        .write_unit(&flags.replace("server.key", "client.key"))
        .survey();
    assert_findings(&report, &[(Error, Code::KeyMismatch, "client.key")]);
    assert_says(&report, "fix: point --key-file (");
    assert_says(&report, "pki/server.key, which is the key of");

    let report = node
        .write_unit(&flags.replace("/server.", "/client."))
        .survey();
    assert_says(&report, "pki/server.crt, and the key's setting at its key");
}

#[test]
fn a_client_of_the_json_gateway_needs_the_servers_certificate_to_dial_too() {
    let node = Node::running();
    node.write_pair("pki/server", &node.ca, &[COVERED], &[ServerAuth]);
    assert_findings(
        &node.survey(),
        &[(Warning, Code::UsageMissing, "server.crt")],
    );
    let report = node
        .write(
            "etc/patroni.yml",
            fill(PATRONI, "/pki/ca.crt", "/pki/client"),
        )
        .survey();
    assert_findings(&report, &[(Error, Code::UsageMissing, "server.crt")]);
    assert_says(&report, "which Patroni needs");
}

#[test]
fn patroni_speaks_plain_http_unless_it_is_told_otherwise() {
    let node = Node::running();
    let text = fill(PATRONI, "/pki/ca.crt", "/pki/client").replace("protocol: https, ", "");
    let report = node.write("etc/patroni.yml", text).survey();
    assert_findings(&report, &[(Error, Code::BadSetting, "patroni.yml")]);
    assert_says(
        &report,
        "Patroni dials http://192.0.2.1:2379, where etcd in etcd speaks TLS",
    );
}

#[test]
fn calico_and_cilium_take_their_settings_from_a_config_map() {
    let calico = "kind: DaemonSet\nspec:\n  template:\n    spec:
      volumes: [{name: s, secret: {secretName: client}}]
      initContainers: [{image: calico/cni, envFrom: [{configMapRef: {name: c}}]}]
      containers: [{image: calico/node, envFrom: [{configMapRef: {name: c}}], volumeMounts: [{name: s, mountPath: /s}]}]
---\nkind: ConfigMap\nmetadata: {name: c}
data: {ETCD_ENDPOINTS: 'https://HOST:2379', ETCD_CA_CERT_FILE: /s/ca, ETCD_CERT_FILE: /s/cert, ETCD_KEY_FILE: /s/key}";
    let cilium = "kind: DaemonSet\nspec:\n  template:\n    spec:
      volumes:
      - {name: s, secret: {secretName: client}}
      - {name: c, configMap: {name: c, items: [{key: etcd-config, path: etcd.config}]}}
      containers:
      - {image: cilium/cilium, volumeMounts: [{name: s, mountPath: /s}, {name: c, mountPath: /c}]}
      - {image: reloader, volumeMounts: [{name: c, mountPath: /c}]}
---\nkind: ConfigMap\nmetadata: {name: c}
data:\n  etcd-config: |\n    endpoints: ['https://HOST:2379']\n    ca-file: /s/ca\n    cert-file: /s/cert\n    key-file: /s/key";
    for manifest in [calico, cilium] {
        let node = Node::running();
        let from = |signer: &LaxCa| {
            let (certificate, key) = signer.sign("cni", &[], &[ClientAuth]);
            let values = [("ca", &*node.ca.pem), ("cert", &certificate), ("key", &key)];
            node.write("client.yaml", secret("client", &values));
            node.write("cni.yaml", manifest.replace("HOST", COVERED))
                .survey()
        };
        assert_findings(&from(&node.ca), &[]);
        assert_findings(
            &from(&LaxCa::new("other", 500)),
            &[(Error, Code::UnknownIssuer, "client.yaml#cert")],
        );
    }
}

#[test]
fn a_client_cannot_use_the_peer_port_or_verify_a_self_made_certificate() {
    let node = Node::new();
    let urls = format!(
        "{} --name=a --initial-advertise-peer-urls=https://{COVERED}:2380",
        url_flags(COVERED)
    );
    let cases = [
        (TLS_FLAGS, "2380", "which is the peer port"),
        ("--auto-tls", "2379", "signs a certificate for itself"),
    ];
    for (flags, port, cause) in cases {
        node.write("start.sh", format!("etcd {urls} {flags}\netcdctl --endpoints={COVERED}:{port} --cacert=/pki/ca.crt get a"));
        let report = node.survey_of("start.sh");
        assert_findings(&report, &[(Error, Code::BadSetting, "start.sh")]);
        assert_says(&report, cause);
    }
}

#[test]
fn a_client_whose_files_are_missed_or_unknown_does_not_pass_in_silence() {
    let unit = |command: &str| format!("[Service]\nExecStart=/bin/{command}\n");
    let cases = [
        ("etc/systemd/system/wait.service", unit("curl -sf --cacert /pki/ca.crt https://HOST:2379/health"), Error, Code::BadSetting, "shows no certificate"),
        ("etc/systemd/system/vtgate.service", unit("vtgate --topo_global_server_address HOST:2379 --topo_etcd_tls_ca /pki/ca.crt"), Error, Code::BadSetting, "ignores --topo_etcd_tls_ca"),
        ("etc/app.env", "APP_ETCD_URL=http://HOST:2379".to_owned(), Error, Code::BadSetting, "speaks TLS"),
        ("etc/store.yaml", "kind: DataStore\nspec: {endpoints: ['HOST:2379']}".to_owned(), Warning, Code::CannotJudge, "no setting for that was found"),
        ("etc/app.xml", "<etcd url='https://HOST:2379'/>".to_owned(), Warning, Code::CannotJudge, "in a form that is not known"),
        ("etc/monitor.yaml", "kind: ServiceMonitor\nmetadata: {name: etcd}\nspec: {endpoints: [{tlsConfig: {caFile: /a/ca.crt}}]}".to_owned(), Warning, Code::CannotJudge, "this ServiceMonitor"),
        ("etc/apisix/config.yaml", "apisix: {ssl: {ssl_trusted_certificate: /pki/ca.crt}}\netcd: {host: 'https://HOST:2379', tls: {cert: /pki/client.crt, key: /pki/client.key}}".to_owned(), Error, Code::BadSetting, "tls.sni"),
    ];
    for (path, text, severity, code, words) in cases {
        let report = Node::running()
            .write(path, text.replace("HOST", COVERED))
            .survey();
        assert!(
            report
                .findings()
                .iter()
                .all(|each| (each.severity(), each.code()) == (severity, code)
                    && each.file().ends_with(path)),
            "{report}"
        );
        assert_says(&report, words);
    }
}
