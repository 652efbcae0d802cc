//! Where etcd, Compose, systemd and the kubelet do something else than their settings suggest.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, Report, Severity, Survey};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use crate::fixture::*;
use crate::node::*;

const CLIENT: &str = "etc/systemd/system/client.service";
const PATRONI: &str = "etc/patroni.yml";

fn judge(node: &Node, release: &str) -> Report {
    let survey = release
        .parse()
        .into_iter()
        .fold(Survey::new(NOW), Survey::etcd_version);
    survey.check(&read(&node.folder, &[""]))
}

fn with_flags(flags: &str) -> Node {
    let node = Node::new();
    node.write_unit(&format!(
        "ExecStart=/bin/etcd {TLS_FLAGS} {} {flags}",
        url_flags(COVERED)
    ));
    node
}

fn with_config(lines: &str) -> Node {
    let node = Node::new();
    node.write_unit("ExecStart=/bin/etcd --config-file /etc/etcd.yml").write(
        "etc/etcd.yml",
        format!(
            "listen-client-urls: https://0.0.0.0:2379\nadvertise-client-urls: https://{COVERED}:2379\n\
             client-transport-security: {{cert-file: /pki/server.crt, key-file: /pki/server.key, trusted-ca-file: /pki/ca.crt}}\n{lines}\n"
        ),
    );
    node
}

fn add_api_server(node: &Node, servers: &str) {
    let files =
        "--etcd-cafile=/pki/ca.crt --etcd-certfile=/pki/client.crt --etcd-keyfile=/pki/client.key";
    node.write(
        CLIENT,
        format!("[Service]\nExecStart=/bin/kube-apiserver --etcd-servers={servers} {files}"),
    );
}

fn add_patroni(node: &Node, port: u16) {
    let files = "cacert: /pki/ca.crt, cert: /pki/client.crt, key: /pki/client.key";
    node.write(
        PATRONI,
        format!("scope: pg\netcd3: {{host: '{COVERED}:{port}', protocol: https, {files}}}"),
    );
}

#[track_caller]
fn assert_one(report: &Report, severity: Severity, code: Code, file: &str, words: &str) {
    assert_findings(report, &[(severity, code, file)]);
    assert_says(report, words);
}

#[test]
fn a_flag_that_a_release_lacks_is_an_error_and_one_that_a_later_lacks_a_warning() {
    let skip = "--experimental-peer-skip-client-san-verification";
    for (flags, release, severity, words) in [
        (
            "--auto-compaction-retension 1",
            "",
            Error,
            "the nearest flag is --auto-compaction-retention",
        ),
        (
            skip,
            "3.7",
            Error,
            "write --peer-skip-client-san-verification",
        ),
        ("--peer-skip-client-san-verification", "3.5", Error, skip),
        (
            "--log-format=json",
            "3.5.16",
            Error,
            "use etcd 3.6.0 or later",
        ),
        ("--proxy=off", "3.6", Error, "etcd 3.6.0 dropped it"),
        (
            "--enable-v2=false",
            "3.5.16",
            Warning,
            "from 3.6.0 on, etcd exits",
        ),
        (
            "--enable-v2=false",
            "",
            Warning,
            "from 3.6.0 on, etcd exits",
        ),
        (
            "--discovery-token=x",
            "3.7",
            Error,
            "only one of --discovery-token",
        ),
        ("--discovery-fallback=proxy", "3.7", Error, "write exit"),
        ("--snapshot-count=10k", "", Error, "a whole number"),
        ("--grpc-keepalive-interval=30", "", Error, "with a unit"),
        ("--snapshot-count", "", Error, "has no value"),
    ] {
        assert_one(
            &judge(&with_flags(flags), release),
            severity,
            Code::BadSetting,
            UNIT,
            words,
        );
    }
    assert_one(
        &judge(&with_flags("--new-flag"), "3.8"),
        Warning,
        Code::CannotJudge,
        UNIT,
        "--new-flag",
    );
}

#[test]
fn a_variable_that_a_release_lacks_has_no_effect() {
    let node =
        with_flags("--name a --initial-cluster b=http://localhost:2380\nEnvironment=ETCD_PROXY=on");
    assert_findings(&judge(&node, "3.5"), &[]);
    assert_one(
        &judge(&node, "3.7"),
        Error,
        Code::BadSetting,
        UNIT,
        "no member called `a`",
    );
}

#[test]
fn the_release_holds_for_a_specs_outputs() {
    let folder = Folder::with_spec("{version: 1, layout: etcd, name: demo, members: [{name: a}]}");
    folder.pki("apply").ok();
    let crl = base64(folder.bytes("out/members/a/clients-ca.crl"));
    folder.write(
        "out/members/a/clients-ca.crl",
        format!("-----BEGIN X509 CRL-----\n{crl}\n-----END X509 CRL-----\n"),
    );
    folder.pki("verify").exits(1).says("crl-format");
    folder
        .pki("verify --etcd-version 3.5")
        .ok()
        .says("etcd 3.5 accepts this");
}

#[test]
fn a_configuration_file_has_types() {
    for (line, release, severity, words) in [
        ("force-new-cluster: 'false'", "", Error, "true or false"),
        ("snapshot-count: '10'", "", Error, "a whole number"),
        (
            "cipher-suites: ['TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256']",
            "",
            Error,
            "is no cipher suite",
        ),
        ("peer-transport-security:", "3.6", Error, "a mapping"),
        ("peer-transport-security:", "3.5", Warning, "from 3.6.0 on"),
    ] {
        assert_one(
            &judge(&with_config(line), release),
            severity,
            Code::BadSetting,
            "etcd.yml",
            words,
        );
    }
    assert_findings(
        &judge(
            &with_config("enable-v2: false\nsnapshot-count: 10_000"),
            "3.7",
        ),
        &[],
    );
}

#[test]
fn each_port_serves_its_own_traffic() {
    let node = with_flags(
        "--listen-client-http-urls=https://0.0.0.0:2378 --listen-metrics-urls=https://0.0.0.0:2381",
    );
    let dial = |api_server: u16, patroni| {
        add_api_server(&node, &format!("https://{COVERED}:{api_server}"));
        add_patroni(&node, patroni);
        node.survey()
    };
    assert_findings(&dial(2379, 2378), &[]);
    assert_one(
        &dial(2379, 2379),
        Error,
        Code::BadSetting,
        PATRONI,
        "serves only gRPC",
    );
    assert_one(
        &dial(2378, 2378),
        Error,
        Code::BadSetting,
        CLIENT,
        "serves only HTTP",
    );
    assert_one(
        &dial(2381, 2378),
        Error,
        Code::BadSetting,
        CLIENT,
        "serves only health checks and metrics",
    );
}

#[test]
fn older_releases_skip_the_crl_on_a_split_port() {
    let node =
        with_flags("--listen-client-http-urls=https://0.0.0.0:2378 --client-crl-file=/pki/ca.crl");
    node.write("pki/ca.crl", node.ca.crl(None));
    for release in ["3.5.31", "3.6.12"] {
        assert_one(
            &judge(&node, release),
            Warning,
            Code::CrlNotEnforced,
            UNIT,
            "gRPC clients",
        );
    }
    for release in ["3.5.32", "3.6.13", "3.7"] {
        assert_findings(&judge(&node, release), &[]);
    }
}

#[test]
fn a_client_for_go_has_one_scheme() {
    let node = with_flags("--listen-client-urls=https://0.0.0.0:2379,http://127.0.0.1:2377");
    add_api_server(
        &node,
        &format!("http://127.0.0.1:2377,https://{COVERED}:2379"),
    );
    assert_one(
        &node.survey(),
        Error,
        Code::BadSetting,
        CLIENT,
        "without TLS, since its first endpoint",
    );
}

#[test]
fn allowed_names_keep_their_spaces_and_may_be_empty() {
    let peer = "--peer-cert-file=/pki/server.crt --peer-key-file=/pki/server.key --peer-trusted-ca-file=/pki/ca.crt";
    let with = |names: &str| with_flags(&format!("{peer} '--peer-cert-allowed-cn={names}'"));
    assert_findings(&with("other,server").survey(), &[]);
    assert_one(
        &with("other, server").survey(),
        Error,
        Code::NameNotAllowed,
        "server.crt",
        "` server`",
    );
    assert_one(
        &with("").survey(),
        Error,
        Code::NameNotAllowed,
        "server.crt",
        "allows only ``",
    );
    assert_findings(&judge(&with(""), "3.5.14"), &[]);
}

#[test]
fn the_gateway_may_be_off_or_broken() {
    let node = with_config("");
    add_patroni(&node, 2379);
    assert_findings(&judge(&node, "3.5"), &[]);
    assert_one(
        &judge(&node, "3.4"),
        Error,
        Code::BadSetting,
        PATRONI,
        "has turned off",
    );

    let node = with_flags(&format!("--client-cert-allowed-hostname={COVERED}"));
    node.write_pair("pki/client", &node.ca, &[COVERED], &[ClientAuth]);
    add_patroni(&node, 2379);
    assert_one(
        &node.survey(),
        Error,
        Code::BadSetting,
        PATRONI,
        "breaks with --client-cert-allowed-hostname",
    );
}

#[test]
fn grpc_needs_a_cipher_suite_for_http_2() {
    let suites = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA";
    let node = with_flags(&format!(
        "--tls-max-version=TLS1.2 --cipher-suites={suites}"
    ));
    assert_one(
        &node.survey(),
        Error,
        Code::BadSetting,
        "server.crt",
        "that gRPC can use",
    );
}

#[test]
fn the_proxy_has_rules_of_its_own() {
    let node = Node::new();
    let judge_with = |flags: &str, release| {
        let serving = "--cert-file /pki/server.crt --key-file /pki/server.key";
        let flags = flags.replace("SERVING", serving);
        node.write_unit(&format!(
            "ExecStart=/bin/etcd grpc-proxy start --endpoints https://db:2379 {flags}"
        ));
        judge(&node, release)
    };
    for (flags, words) in [
        ("SERVING --cacert /pki/ca.crt", "--cacert and no --cert"),
        ("SERVING --listen-cipher-suites BOGUS", "is no cipher suite"),
        (
            "SERVING --listen-address :1",
            "the nearest flag is --listen-addr",
        ),
    ] {
        assert_one(&judge_with(flags, ""), Error, Code::BadSetting, UNIT, words);
    }
    assert_says(
        &judge_with("--trusted-ca-file /pki/ca.crt", ""),
        "--trusted-ca-file and no --cert-file",
    );
    let named = "SERVING --cacert /pki/ca.crt --cert /pki/client.crt --key /pki/client.key";
    assert_one(
        &judge_with(named, "3.3"),
        Warning,
        Code::ProxyCommonName,
        "client.crt",
        "later releases do not",
    );
}

#[test]
fn etcd_managers_variables_are_etcds_settings() {
    let folder =
        outputs("layout: kops\nname: demo.test\nmembers: [{name: a}]\nkops: {clusters: [main]}");
    folder.write(
        "out/nodes/a/etc/kubernetes/manifests/etcd.manifest",
        "{apiVersion: v1, kind: Pod, metadata: {name: manager}, spec: {
  containers: [{name: manager, command: [etcd-manager, '--client-urls=https://__name__:4001'],
    env: [{name: ETCD_LISTEN_CLIENT_HTTP_URLS, value: 'http://0.0.0.0:2385'}],
    volumeMounts: [{name: pki, mountPath: /etc/kubernetes/pki/etcd-manager}]}],
  volumes: [{name: pki, hostPath: {path: /etc/kubernetes/pki/etcd-manager-main}}]}}",
    );
    let report = survey(&folder, &["out/nodes/a"]);
    assert_one(
        &report,
        Warning,
        Code::PlaintextClients,
        "etcd.manifest",
        "ETCD_LISTEN_CLIENT_HTTP_URLS",
    );
}

#[test]
fn the_folders_of_etcd_managers_earlier_tokens_are_not_in_use() {
    let node = Node::new();
    for (token, ca) in [("new", &node.ca), ("old", &LaxCa::new("gone", 500))] {
        node.write_pair(
            &format!("mnt/vol/pki/{token}/peers/me"),
            ca,
            &[COVERED],
            &[ServerAuth, ClientAuth],
        );
        node.write(&format!("mnt/vol/pki/{token}/peers/ca.crt"), &node.ca.pem);
    }
    node.write("mnt/vol/data/new/member/db", "");
    let report = survey(&node.folder, &["mnt"]);
    assert_findings(&report, &[]);
    assert_says(&report, "new/peers/me.crt takes its place");
}

#[test]
fn systemd_refuses_or_ignores_these() {
    let start = format!("/bin/etcd {TLS_FLAGS}");
    for (service, severity, code, words) in [
        (
            format!("ExecStart={start} --name \"a"),
            Error,
            Code::BadSetting,
            "is not closed",
        ),
        (
            format!("ExecStart={start} --name a%z"),
            Error,
            Code::BadSetting,
            "starts no specifier",
        ),
        (
            format!("ExecStart=bin/etcd {TLS_FLAGS}"),
            Error,
            Code::BadSetting,
            "is not absolute",
        ),
        (
            format!("Environment=C=/pki/ca.crl\nExecStart=:{start} --client-crl-file ${{C}}"),
            Error,
            Code::BadSetting,
            "nothing replaces",
        ),
        (
            format!("EnvironmentFile=etc/etcd.env\nExecStart={start}"),
            Warning,
            Code::BadSetting,
            "its path is not absolute",
        ),
        (
            format!("InaccessiblePaths=/pki/server.key\nExecStart={start}"),
            Error,
            Code::FileMissing,
            "InaccessiblePaths hides",
        ),
        (
            format!("RootImage=/etcd.raw\nExecStart={start}"),
            Warning,
            Code::CannotJudge,
            "`RootImage` could bear on TLS",
        ),
    ] {
        assert_one(
            &Node::new().write_unit(&service).survey(),
            severity,
            code,
            UNIT,
            words,
        );
    }
    for (first, words) in [
        ("\u{feff}", "byte order mark"),
        ("# old \\\n", "ends in a backslash"),
    ] {
        let node = Node::new();
        node.write_unit(&format!("EnvironmentFile=/etc/kv.env\nExecStart={start}"));
        node.write("etc/kv.env", format!("{first}ETCD_NAME=default\n"));
        assert_one(&node.survey(), Warning, Code::BadSetting, "kv.env", words);
    }
}

#[cfg(unix)]
#[test]
fn a_masked_drop_in_is_not_applied() {
    let node = with_flags("");
    node.write(
        "usr/lib/systemd/system/etcd.service.d/crl.conf",
        "[Service]\nEnvironment=ETCD_CLIENT_CRL_FILE=/pki/absent",
    );
    assert_findings(&node.survey(), &[(Error, Code::FileMissing, "pki/absent")]);
    let folder = node.folder.path("etc/systemd/system/etcd.service.d");
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink("/dev/null", folder.join("crl.conf")).unwrap();
    assert_findings(&node.survey(), &[]);
}

#[test]
fn a_compose_service_may_have_anothers_network_and_volumes() {
    let node = Node::new();
    let compose = |more: &str| {
        let etcd = format!(
            "image: etcd, volumes_from: [certs], command: 'etcd {TLS_FLAGS} {}'",
            url_flags(COVERED)
        );
        let services = format!(
            "certs: {{image: busybox, volumes: ['./pki:/pki']}}\n  kv: {{{etcd}}}\n  {more}"
        );
        node.write("compose.yaml", format!("services:\n  {services}"))
            .survey()
    };
    assert_findings(&compose(""), &[]);
    let backup = |more: &str, host: &str| {
        let files = "--cacert=/pki/ca.crt --cert=/pki/client.crt --key=/pki/client.key";
        compose(&format!(
            "backup: {{image: etcd, volumes_from: [certs], {more}, command: 'etcdctl --endpoints=https://{host}:2379 {files} get a'}}"
        ))
    };
    assert_one(
        &backup("network_mode: 'service:kv'", "localhost"),
        Error,
        Code::HostNotCovered,
        "server.crt",
        "localhost",
    );
    assert_one(
        &backup("links: ['kv:db']", "db"),
        Error,
        Code::HostNotCovered,
        "server.crt",
        "https://db:2379",
    );
    assert_one(
        &backup("userns_mode: host", COVERED),
        Warning,
        Code::CannotJudge,
        "compose.yaml",
        "`userns_mode`",
    );
}

/// A pod with a Secret `server` and a Secret `client`, each with `tls.crt`, `tls.key` and `ca.crt`.
fn pod(container: &str, volume: &str) -> Report {
    let node = Node::new();
    let secrets = ["server", "client"].map(|name| {
        let [certificate, key] =
            ["crt", "key"].map(|end| node.folder.read(format!("pki/{name}.{end}")));
        secret(
            name,
            &[
                ("tls.crt", &certificate),
                ("tls.key", &key),
                ("ca.crt", &node.ca.pem),
            ],
        )
    });
    let flags = format!(
        "{} --listen-metrics-urls=http://127.0.0.1:2381 --cert-file=/tls/tls.crt --key-file=/tls/tls.key --trusted-ca-file=/tls/ca.crt",
        url_flags(COVERED)
    );
    let pod = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: etcd}}, spec: {{volumes: [{{name: tls, {volume}}}],
  containers: [{{name: etcd, image: etcd, args: {:?}, volumeMounts: [{{name: tls, mountPath: /tls}}], {container}}}]}}}}",
        Vec::from_iter(flags.split(' '))
    );
    survey_bytes(&[("pod.yaml", &pod), ("secrets.yaml", &secrets.join("---\n"))])
}

#[test]
fn the_kubelet_has_rules_for_volumes_and_probes() {
    let whole = "secret: {secretName: server}";
    let projected = |[first, last]: [&str; 2]| {
        format!(
            "projected: {{sources: [{{secret: {{name: {first}}}}}, {{secret: {{name: {last}}}}}]}}"
        )
    };
    assert_findings(&pod("", &projected(["client", "server"])), &[]);
    assert_says(
        &pod("", &projected(["server", "client"])),
        "error usage-missing: secrets.yaml#client/tls.crt",
    );

    let items = "items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}, {key: crl, path: crl}]";
    let lacking = pod("", &format!("secret: {{secretName: server, {items}}}"));
    assert_one(
        &lacking,
        Error,
        Code::FileMissing,
        "server/crl",
        "the kubelet does not start etcd",
    );
    assert_findings(
        &pod(
            "",
            &format!("secret: {{secretName: server, optional: true, {items}}}"),
        ),
        &[],
    );
    let variable = "env: [{name: A, valueFrom: {secretKeyRef: {name: server, key: absent}}}]";
    assert_findings(
        &pod(variable, whole),
        &[(Error, Code::FileMissing, "server/absent")],
    );

    for (probe, words) in [
        ("httpGet: {port: 2381}", "open only on loopback"),
        ("tcpSocket: {port: 2381}", "open only on loopback"),
        (
            "httpGet: {port: 2381, host: 127.0.0.1}",
            "the node's loopback",
        ),
    ] {
        assert_one(
            &pod(&format!("livenessProbe: {{{probe}}}"), whole),
            Error,
            Code::BadSetting,
            "pod.yaml",
            words,
        );
    }
    assert_one(
        &pod("volumeMount: []", whole),
        Warning,
        Code::CannotJudge,
        "pod.yaml",
        "`volumeMount`",
    );
}

#[cfg(unix)]
#[test]
fn root_without_its_capabilities_cannot_read_anothers_key() {
    if crate::support::is_root().is_none() {
        return;
    }
    let start = format!("ExecStart=/bin/etcd {TLS_FLAGS}");
    let node = Node::new();
    std::os::unix::fs::chown(node.folder.path("pki/server.key"), Some(999), None).unwrap();
    for (lines, is_denied) in [
        ("CapabilityBoundingSet=CAP_NET_BIND_SERVICE", true),
        ("CapabilityBoundingSet=~CAP_SYS_ADMIN", false),
        ("User=1000\nAmbientCapabilities=CAP_DAC_READ_SEARCH", false),
    ] {
        let denied = [(Error, Code::PermissionDenied, "server.key")];
        assert_findings(
            &node.write_unit(&format!("{lines}\n{start}")).survey(),
            &denied[..usize::from(is_denied)],
        );
    }
    node.write_unit(&format!(
        "ExecStart=/bin/docker run --cap-drop ALL -v /pki:/pki etcd {TLS_FLAGS}"
    ));
    assert_one(
        &node.survey(),
        Error,
        Code::PermissionDenied,
        "server.key",
        "without the capability",
    );
}

#[test]
fn arguments_and_replicas_are_charged_to_the_budget() {
    let node = Node::new();
    let many = "\"$@\" ".repeat(100);
    node.write(
        "run.sh",
        format!(
            "#!/bin/sh\n./b.sh {}\nexec etcd {TLS_FLAGS}",
            "x ".repeat(100)
        ),
    );
    for (name, next) in [("b.sh", "./c.sh"), ("c.sh", "./d.sh"), ("d.sh", "echo")] {
        node.write(name, format!("#!/bin/sh\n{next} {many}"));
    }
    assert_says(
        &node.survey_of("run.sh"),
        "variables and arguments expand past the limit",
    );

    let doubling = (1..17).map(|n| format!("{{name: V{n}, value: '$(V{0})$(V{0})'}}", n - 1));
    let container = format!(
        "{{name: etcd, image: etcd, env: [{{name: V0, value: 'a.a.'}}, {}]}}",
        Vec::from_iter(doubling).join(", ")
    );
    let set = |replicas: u8| {
        let set = format!(
            "{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: etcd}}, spec: {{replicas: {replicas}, template: {{spec: {{containers: [{container}]}}}}}}}}"
        );
        survey_bytes(&[("set.yaml", &set)])
            .to_string()
            .contains("past the limit")
    };
    assert_eq!([set(1), set(32)], [false, true]);
}

#[test]
fn a_misspelt_variable_about_tls_is_named() {
    for (variable, meant) in [
        ("ETCD_PEER_TRUSTED_CAFILE", "ETCD_PEER_TRUSTED_CA_FILE"),
        ("ETCD_CLIENT_CRL", "ETCD_CLIENT_CRL_FILE"),
    ] {
        let node = Node::new();
        node.write_unit(&format!(
            "Environment=ETCD_CERT_FILE=/pki/server.crt ETCD_KEY_FILE=/pki/server.key ETCD_TRUSTED_CA_FILE=/pki/ca.crt {variable}=/pki/ca.crt\nExecStart=/bin/etcd {}",
            url_flags(COVERED)
        ));
        assert_one(
            &judge(&node, ""),
            Warning,
            Code::BadSetting,
            UNIT,
            &format!("rename it to {meant}"),
        );
    }
}

#[test]
fn a_number_or_boolean_where_the_configuration_file_takes_text_is_an_error() {
    for line in ["auto-compaction-retention: 1", "name: no"] {
        assert_one(
            &judge(&with_config(line), ""),
            Error,
            Code::BadSetting,
            "etc/etcd.yml",
            "text in quotes",
        );
    }
    assert_findings(
        &judge(&with_config("auto-compaction-retention: '1'"), ""),
        &[],
    );
}
