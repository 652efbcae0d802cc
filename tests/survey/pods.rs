//! Probes and hooks as the kubelet runs them, and the images that have ways of their own.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, Report};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use crate::fixture::*;

const POD: &str = "kind: Pod
metadata: {name: etcd-0, namespace: db}
spec:
  securityContext: {}
  volumes: [{name: pki, secret: {secretName: pki}}]
  containers:
  - image: bitnami/etcd:3.5.16-debian-12-r2
    ports: [{name: client, containerPort: 2379}]
    volumeMounts: [{name: pki, mountPath: /pki}]
    env:
    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: PKI, value: /pki}
    - {name: ETCD_LISTEN_CLIENT_URLS, value: 'https://0.0.0.0:2379'}
    - {name: ETCD_LISTEN_METRICS_URLS, value: 'http://0.0.0.0:2381,https://0.0.0.0:2382'}
    - {name: ETCD_ADVERTISE_CLIENT_URLS, value: 'https://$(POD).etcd:2379'}
    - {name: ETCD_CERT_FILE, value: /pki/tls.crt}
    - {name: ETCD_KEY_FILE, value: /pki/tls.key}
    - {name: ETCD_TRUSTED_CA_FILE, value: /pki/ca.crt}
";

const BAD: (etcd_pki::Severity, Code, &str) = (Error, Code::BadSetting, "pod.yaml");

/// Judges a manifest with the Secret `pki`, whose certificate has only the pod's name.
fn judge(manifest: &str, usages: &[rcgen::ExtendedKeyUsagePurpose]) -> Report {
    let ca = LaxCa::new("ca", 500);
    let (certificate, key) = ca.sign("etcd", &["etcd-0.etcd"], usages);
    let values = [
        ("ca.crt", &*ca.pem),
        ("tls.crt", &certificate),
        ("tls.key", &key),
    ];
    survey_bytes(&[
        ("pod.yaml", manifest),
        ("pki.yaml", &secret("pki", &values)),
    ])
}

fn with(lines: &str) -> Report {
    judge(&format!("{POD}    {lines}"), &[])
}

fn without_ca(manifest: &str) -> String {
    manifest.replace("ETCD_TRUSTED_CA_FILE", "UNUSED")
}

#[test]
fn the_kubelet_has_no_certificate_and_must_speak_as_the_port_does() {
    let cases = [
        (
            "livenessProbe: {httpGet: {port: client, scheme: HTTPS}}",
            "demands a client certificate",
        ),
        (
            "startupProbe: {httpGet: {port: 2382, scheme: HTTPS}}",
            "kills the container",
        ),
        ("readinessProbe: {httpGet: {port: 2379}}", "never ready"),
        (
            "livenessProbe: {httpGet: {port: 2381, scheme: HTTPS}}",
            "speaks plain HTTP",
        ),
        ("livenessProbe: {grpc: {port: 2379}}", "a grpc probe cannot"),
    ];
    for (probe, cause) in cases {
        let report = with(probe);
        assert_findings(&report, &[BAD]);
        assert_says(&report, cause);
    }
    assert_findings(&with("livenessProbe: {httpGet: {port: 2381}}"), &[]);
    assert_findings(&with("livenessProbe: {tcpSocket: {port: 2379}}"), &[]);
    let open = without_ca(POD) + "    livenessProbe: {httpGet: {port: 2379, scheme: HTTPS}}";
    assert_findings(&judge(&open, &[]), &[]);
}

#[test]
fn a_probe_gets_only_literal_variables_and_a_hook_none() {
    let command = |host: &str| {
        format!(
            "{{exec: {{command: [etcdctl, '--endpoints=https://{host}.etcd:2379', '--cacert=$(PKI)/ca.crt', --cert=/pki/tls.crt, --key=/pki/tls.key, get, a]}}}}"
        )
    };
    assert_findings(&with(&format!("livenessProbe: {}", command("etcd-0"))), &[]);

    let report = with(&format!("livenessProbe: {}", command("$(POD)")));
    assert_findings(&report, &[BAD, (Warning, Code::BadSetting, "pod.yaml")]);
    assert_says(&report, "replaces $(POD) with nothing");

    let report = with(&format!("lifecycle: {{postStart: {}}}", command("etcd-0")));
    assert_findings(&report, &[BAD]);
    assert_says(&report, "nothing replaces `$(PKI)` in --cacert");
}

#[test]
fn bitnamis_health_check_dials_with_the_servers_own_pair() {
    let manifest = format!(
        "{POD}    readinessProbe: {{exec: {{command: [/opt/bitnami/scripts/etcd/healthcheck.sh]}}}}"
    );
    assert_findings(&judge(&manifest, &[ServerAuth, ClientAuth]), &[]);
    assert_findings(
        &judge(&manifest, &[ServerAuth]),
        &[(Error, Code::UsageMissing, "tls.crt")],
    );
    let report = judge(&without_ca(&manifest), &[]);
    assert_findings(&report, &[(Warning, Code::BadSetting, "pod.yaml")]);
    assert_says(&report, "Bitnami's health check has no CA");
}

#[test]
fn bitnamis_variables_for_the_configuration_file_replace_the_others() {
    let report = with(
        "- {name: ETCD_CFG_ADVERTISE_CLIENT_URLS, value: 'https://other:2379'}
    - {name: ETCD_CFG_CERT_FILE, value: /pki/tls.crt}
    - {name: ETCD_CFG_KEY_FILE, value: /pki/tls.key}",
    );
    assert_findings(&report, &[(Error, Code::HostNotCovered, "tls.crt")]);
    assert_says(&report, "not valid for other");
}

#[test]
fn a_secret_must_be_readable_by_the_pods_user() {
    let cases = [
        ("{}", "0400", false),
        ("{runAsUser: 7}", "256", false),
        ("{runAsUser: 7, runAsGroup: 7}", "0440", false),
        ("{runAsUser: 7}", "0440", true),
        ("{runAsUser: 7, fsGroup: 7}", "0400", true),
        ("{runAsUser: 0}", "0400", true),
        ("{runAsUser: 7, runAsGroup: 7}", "420", true),
    ];
    for (context, mode, is_readable) in cases {
        let manifest = POD
            .replace(
                "securityContext: {}",
                &format!("securityContext: {context}"),
            )
            .replace(
                "secretName: pki",
                &format!("secretName: pki, defaultMode: {mode}"),
            );
        let expected = (!is_readable).then_some((Error, Code::PermissionDenied, "pod.yaml"));
        assert_findings(&judge(&manifest, &[]), expected.as_slice());
    }
}

#[test]
fn only_openshifts_proxy_takes_a_common_name() {
    let pod = |image: &str| {
        format!(
            "kind: Pod\nspec:
  volumes: [{{name: pki, secret: {{secretName: pki}}}}]
  containers:
  - image: {image}
    volumeMounts: [{{name: pki, mountPath: /p}}]
    command: [sh, -c, 'exec nice -n -18 etcd grpc-proxy start --endpoints https://a:9978 --advertise-client-url \"\"
      --cert /p/tls.crt --key /p/tls.key --cacert /p/ca.crt --cert-file /p/tls.crt --key-file /p/tls.key']"
        )
    };
    assert_findings(
        &judge(&pod("quay.io/openshift-release-dev/ocp@sha256:0"), &[]),
        &[],
    );
    assert_findings(
        &judge(&pod("etcd:v3.3.13"), &[]),
        &[(Warning, Code::ProxyCommonName, "tls.crt")],
    );
    assert_findings(
        &judge(&pod("etcd:v3.4.0"), &[]),
        &[(Error, Code::ProxyCommonName, "tls.crt")],
    );
}

#[test]
fn a_script_in_a_config_map_is_followed() {
    let manifest = POD
        .replace("volumes: [", "volumes: [{name: s, configMap: {name: s}}, ")
        .replace(
            "volumeMounts: [",
            "command: [/s/setup.sh]\n    volumeMounts: [{name: s, mountPath: /s}, ",
        )
        + "---\nkind: ConfigMap\nmetadata: {name: s}\ndata:\n  setup.sh: |\n    \
           export ETCD_ADVERTISE_CLIENT_URLS=https://$POD.other:2379\n    exec etcd";
    let report = judge(&manifest, &[]);
    assert_findings(&report, &[(Error, Code::HostNotCovered, "tls.crt")]);
    assert_says(&report, "etcd-0.other");
}

#[test]
fn the_advice_on_a_ca_key_leaves_it_for_the_components_that_share_the_secret() {
    let ca = LaxCa::new("ca", 500);
    let (certificate, key) = ca.sign("system:admin", &["etcd-0.etcd"], &[]);
    let values = [
        ("ca.crt", &*ca.pem),
        ("ca.key", &ca.key),
        ("tls.crt", &certificate),
        ("tls.key", &key),
    ];
    let report = survey_bytes(&[("pod.yaml", POD), ("pki.yaml", &secret("pki", &values))]);
    assert_findings(&report, &[(Warning, Code::CaKeyExposed, "ca.key")]);
    assert_says(
        &report,
        "under its volume's `items`; leave the key in the Secret",
    );
}

#[test]
fn bitnamis_upgrade_job_is_no_member() {
    let job = "---\nkind: Job\nspec:\n  template:\n    spec:\n      containers:
      - image: bitnami/etcd:3.5.16
        command: [/opt/bitnami/scripts/etcd/entrypoint.sh]
        args: [/opt/bitnami/scripts/etcd/preupgrade.sh]";
    assert_findings(&judge(&format!("{POD}{job}"), &[]), &[]);
}
