//! Every way of giving etcd its settings.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::errors::{InputError, ManifestError};
use etcd_pki::{Code, Inputs, Report, Request, Survey};

use crate::fixture::*;

const FLAGS: &str =
    "--cert-file=/pki/server.crt, --key-file=/pki/server.key, --trusted-ca-file=/pki/ca.crt";

const CONFIG: &str = "advertise-client-urls: https://wanted.example:2379
client-transport-security:
  cert-file: /pki/server.crt
  key-file: /pki/server.key
  trusted-ca-file: /pki/ca.crt
";

/// A pod called `wanted` with this container. Each `FLAGS` stands for the three files' flags.
fn pod(container: &str) -> String {
    let container = container
        .replace("SH_FLAGS", &FLAGS.replace(',', ""))
        .replace("FLAGS", FLAGS);
    format!(
        "kind: Pod\nmetadata: {{name: wanted, namespace: example}}\nspec:
  volumes: [{{name: pki, hostPath: {{path: /pki}}}}, {{name: conf, configMap: {{name: conf}}}}]
  containers:
  - volumeMounts: [{{name: pki, mountPath: /pki/}}, {{name: conf, mountPath: /conf/etcd.yml, subPath: main}}]
    {}
---\nkind: ConfigMap\nmetadata: {{name: conf}}\ndata: {{main: {CONFIG:?}}}
---\nkind: ConfigMap\nmetadata: {{name: env}}\ndata: {{ADVERTISE_CLIENT_URLS: 'https://wanted.example:2379'}}\n",
        container.replace('\n', "\n    ")
    )
}

/// Judges a manifest on a node whose server certificate lacks `wanted.example`.
fn judge(manifest: impl AsRef<[u8]>) -> Report {
    let (folder, ca) = (Folder::new(), ca("etcd-ca"));
    folder.write("pki/ca.crt", ca.trust_bundle().to_pem());
    folder.write("pki/etcd.yml", CONFIG);
    write_pair(
        &folder,
        "pki/server",
        &issue(&ca, Request::server("a"), &["other.example"]),
    );
    let mut inputs = Inputs::new();
    inputs.add_bytes("manifest", manifest.as_ref()).unwrap();
    Survey::new(NOW).root(folder.root()).check(&inputs)
}

#[track_caller]
fn assert_understood(manifest: impl AsRef<[u8]>) {
    let report = judge(manifest);
    assert_findings(&report, &[(Error, Code::HostNotCovered, "pki/server.crt")]);
    assert_says(&report, "wanted.example");
    assert!(json(&report)["checked"][0]["key"].is_string(), "{report}");
}

#[test]
fn flags_variables_and_scripts() {
    let containers = [
 r#"command: [sh, -c, "kubectl get -o go-template='{{.a}}'; etcdctl snapshot restore a; etcdctl version; etcd SH_FLAGS --advertise-client-urls=https://wanted.example:2379"]"#,
        "command: [etcd, '--advertise-client-urls=https://wanted.example:2379', FLAGS]",
        "command: [/bin/etcd]\nargs: [--client-cert-auth, -advertise-client-urls, 'https://wanted.example:2379', FLAGS]",
        "image: registry.example:5000/etcd@sha256:0\nargs: ['--advertise-client-urls=https://wanted.example:2379', FLAGS]",
        "command: [etcd, FLAGS]\nenv: [{name: ETCD_ADVERTISE_CLIENT_URLS, value: 'https://wanted.example:2379'}]",
        "command: [etcd, FLAGS]\nenvFrom: [{prefix: ETCD_, configMapRef: {name: env}}]",
        "command: [etcd, --advertise-client-urls=$(U), FLAGS]
env: [{name: U, valueFrom: {configMapKeyRef: {name: env, key: ADVERTISE_CLIENT_URLS}}}]",
        "command: [tini, --, etcd, '--advertise-client-urls=https://$(HOST):2379', FLAGS]
env:
- {name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: HOST, value: wanted.$(NS)}",
        r#"command: [/bin/bash, -euo, pipefail, -c]
args:
- |
  # etcd --cert-file=/commented/out
  ZONE="${ZONE:-example}"; OPTIONS='SH_FLAGS'
  cp /bin/etcd /tmp && (tee /var/log/etcd < /tmp/pipe &)
  if true; then exec etcd $OPTIONS \
    --advertise-client-urls "https://$(hostname).${ZONE}:2379" > /tmp/pipe 2>&1; fi"#,
        "command: [sh, -ec, 'export ETCD_ADVERTISE_CLIENT_URLS=https://$HOSTNAME.example:2379; etcd SH_FLAGS']",
        "command: [etcd, --config-file=/conf/etcd.yml, --cert-file=/overridden]",
        "command: [etcd]\nenv: [{name: ETCD_CONFIG_FILE, value: /pki/etcd.yml}]",
        "workingDir: /pki\ncommand: [etcd, '--advertise-client-urls=https://wanted.example:2379', --cert-file=server.crt,
  --key-file=../pki/server.key, --trusted-ca-file=./ca.crt]",
    ];
    for container in containers {
        assert_understood(pod(container));
    }
}

#[test]
fn files_outside_kubernetes() {
    assert_understood(CONFIG);
    assert_understood(format!(
        "[Unit]\nDescription=etcd\n[Service]\nEnvironment=\"HOST=wanted.example\"\nExecStart=/bin/etcd \\\n  {} \\\n  --advertise-client-urls https://${{HOST}}:2379\n",
        FLAGS.replace(',', "")
    ));
    assert_understood(
        "# [security]\nETCD_CERT_FILE=\"/pki/server.crt\"\r\nexport ETCD_KEY_FILE=/pki/server.key\n\
         ETCD_TRUSTED_CA_FILE='/pki/ca.crt'\nETCD_ADVERTISE_CLIENT_URLS=https://wanted.example:2379\n",
    );
}

#[test]
fn a_manifest_as_windows_saves_it() {
    let clean = pod(
        "command:\n- sh\n- -c\n- |\n  etcd SH_FLAGS \\\n  --advertise-client-urls=HTTPS://Wanted.Example:2379",
    );
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_understood(&saved);
    assert_understood(
        saved
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
}

#[test]
fn settings_that_etcd_exits_on() {
    let cases = [
        (
            "command: [etcd, FLAGS, --trusted-ca=/pki/ca.crt]",
            "no flag `--trusted-ca`",
        ),
        (
            "command: [etcd, FLAGS, '--data-dir /data']",
            "no flag `--data-dir /data`",
        ),
        (
            "command: [etcd, FLAGS, '--cert-file= /pki/server.crt']",
            "has a space around it",
        ),
        (
            "command: [etcd, FLAGS, --client-cert-auth=yes]",
            "not a boolean",
        ),
        (
            "command: [etcd, FLAGS, '--listen-client-urls=https://[::]:1', '--advertise-client-urls=http://a:1']",
            "listens there with https",
        ),
        (
            "command: [etcd, FLAGS, --listen-client-urls=, 'https://0.0.0.0:2379']",
            "belongs to no flag",
        ),
        (
            "command: [etcd, FLAGS, --client-cert-auth, 'true']",
            "`true` belongs to no flag",
        ),
        (
            "command: [etcd, FLAGS]\nenv: [{name: ETCD_KEY_FILE, value: /a}]",
            "ETCD_KEY_FILE is set as well",
        ),
        (
            "command: [etcd, FLAGS, '--listen-peer-urls=https://0.0.0.0:2380']",
            "no --peer-cert-file",
        ),
        (
            "command: [etcd, --cert-file=/pki/server.crt]",
            "only one of --cert-file and --key-file",
        ),
        (
            "command: [etcd, FLAGS, --peer-cert-allowed-cn=a, --peer-cert-allowed-hostname=a,
  --peer-cert-file=/pki/server.crt, --peer-key-file=/pki/server.key, --peer-trusted-ca-file=/pki/ca.crt]",
            "has both",
        ),
        (
            "command: [etcd, FLAGS, '--advertise-client-urls=https://a']",
            "is not a host and a port",
        ),
    ];
    for (container, cause) in cases {
        let report = judge(pod(container));
        assert_findings(&report, &[(Error, Code::BadSetting, "manifest")]);
        assert_says(&report, cause);
    }
}

#[test]
fn settings_that_only_deserve_a_warning() {
    let unknown = "command: [etcd, FLAGS, '--advertise-client-urls=https://$(IP):2379']
env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]";
    assert_findings(
        &judge(pod(unknown)),
        &[(Warning, Code::CannotJudge, "manifest")],
    );

    let open = "command: [etcd, FLAGS, '--listen-client-urls=http://0.0.0.0:2379', '--advertise-client-urls=http://a:2379']";
    assert_findings(
        &judge(pod(open)),
        &[(Warning, Code::PlaintextClients, "manifest")],
    );

    let misplaced = CONFIG.replace("wanted", "other") + "peer-cert-file: /pki/server.crt\n";
    assert_findings(
        &judge(misplaced),
        &[(Warning, Code::BadSetting, "manifest")],
    );
}

#[test]
fn a_listen_address_is_no_name_that_the_certificate_needs() {
    let report = judge(pod(
        "command: [etcd, FLAGS, '--listen-client-urls=https://192.0.2.7:2379', '--advertise-client-urls=https://other.example:2379']",
    ));
    assert_findings(&report, &[]);
}

#[test]
fn a_template_is_called_a_template() {
    let templates = [
        ("kind: Pod\nmetadata:\n  name: {{ .Name }}\n".to_owned(), 3),
        (
            "kind: Pod\n{% if proxy %}\nspec: {}\n{% endif %}\n".to_owned(),
            2,
        ),
        (pod("command: [etcd, '--name={{ node }}']"), 7),
    ];
    for (text, line) in templates {
        match Inputs::new().add_bytes("etcd.yaml", text) {
            Err(InputError::Manifest { cause, .. }) => {
                assert_eq!(cause, ManifestError::Template { line })
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(
        Inputs::new()
            .add_bytes("alerts.yaml", pod("command: [alert, '{{ $labels.job }}']"))
            .is_ok()
    );
}

#[test]
fn settings_that_cannot_be_read_are_said_to_be_unread() {
    for container in [
        "image: etcd:3.6\ncommand: [/start.sh]",
        r#"command: [bash, -c, 'etcd "${ARGS[@]}"']"#,
    ] {
        let findings = [
            (Warning, Code::CannotJudge, "manifest"),
            (Error, Code::NothingToCheck, "manifest"),
        ];
        assert_findings(&judge(pod(container)), &findings);
    }
    let untrusting = "command: [etcd, --cert-file=/pki/server.crt, --key-file=/pki/server.key, --client-cert-auth]";
    assert_findings(
        &judge(pod(untrusting)),
        &[(Warning, Code::CannotJudge, "manifest")],
    );
}

#[test]
fn every_file_that_etcd_loads_is_judged() {
    let report = judge(pod("command: [etcd, FLAGS, --client-crl-file=/pki/ca.crt]"));
    assert_findings(&report, &[(Error, Code::CrlFormat, "ca.crt")]);
    let report = judge(pod(
        "command: [etcd, FLAGS, --peer-trusted-ca-file=/pki/etcd.yml]",
    ));
    assert_findings(&report, &[(Error, Code::NotPem, "etcd.yml")]);
}

#[test]
fn cipher_suites_must_suit_the_key() {
    let with = |flags| {
        judge(pod(&format!(
            "command: [etcd, FLAGS, --cipher-suites=TLS_ECDHE_{flags}]"
        )))
    };
    assert_findings(&with("ECDSA_WITH_AES_128_GCM_SHA256"), &[]);
    assert_findings(
        &with("RSA_WITH_AES_128_GCM_SHA256"),
        &[(Warning, Code::BadSetting, "server.crt")],
    );
    assert_findings(
        &with("RSA_WITH_AES_128_GCM_SHA256, --tls-max-version=TLS1.2"),
        &[(Error, Code::BadSetting, "server.crt")],
    );
}
