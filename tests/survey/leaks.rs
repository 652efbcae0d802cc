//! No output holds a secret, wherever it was put by mistake.

use std::fmt::Write;

use etcd_pki::Severity::Error;
use etcd_pki::{
    Code, Derivation, Host, Inputs, Inspection, KeyEncoding, Request, Spec, Survey, ValueError,
};
use fastrand::Rng;

use crate::fixture::*;
use crate::support::{BINARY, run, run_with_input, snapshot};

/// A value as a user would give it, and the part of it that is secret.
struct Canary {
    value: String,
    secret: String,
}

impl Canary {
    /// Looks for any 12 characters in a row, so that a secret is found even if it was cut or wrapped.
    fn is_in(&self, output: &str) -> bool {
        let output = output.to_lowercase();
        let secret = self.secret.to_lowercase();
        (0..=secret.len() - 12).any(|at| output.contains(&secret[at..at + 12]))
    }
}

fn word(rng: &mut Rng) -> String {
    (0..16).map(|_| rng.alphanumeric()).collect()
}

fn new_key(encoding: KeyEncoding) -> String {
    let identity = issue(&ca("ca"), Request::client("a"), &[]);
    identity.private_key().expose_pem(encoding)
}

fn keys(rng: &mut Rng) -> Vec<Canary> {
    let body = |pem: &str| String::from_iter(pem.lines().filter(|line| !line.starts_with('-')));
    let wrap = |text: &str| {
        Vec::from_iter(text.as_bytes().chunks(76).map(String::from_utf8_lossy)).join("\n")
    };
    let (pem, pkcs8) = (
        new_key(KeyEncoding::Traditional),
        new_key(KeyEncoding::Pkcs8),
    );
    let encoded = base64(format!("Bag Attributes\n{pem}"));
    let age = format!("{}{}", word(rng), word(rng)).to_uppercase();
    let forms = [
        (pem.clone(), body(&pem)),
        (pem.replace('\n', "\\n"), body(&pem)),
        (pem.replace('\n', " "), body(&pem)),
        (pkcs8.replace('\n', ""), body(&pkcs8)),
        (pem[..150].to_owned(), body(&pem)),
        (body(&pem), body(&pem)),
        (body(&pkcs8), body(&pkcs8)),
        (base64(&pkcs8), base64(&pkcs8)),
        (wrap(&encoded), encoded),
        (format!("AGE-SECRET-KEY-1{age}"), age),
    ];
    Vec::from(forms.map(|(value, secret)| Canary { value, secret }))
}

fn canaries(seed: u64) -> Vec<Canary> {
    let mut rng = Rng::with_seed(seed);
    let mut canaries = keys(&mut rng);
    for form in [
        "https://root:SECRET@etcd:2379",
        "https://root:a/b,c@SECRET@etcd",
        "root:SECRET@etcd:2379",
        "a=https://a:2380,b=https://root:SECRET@b:2380/",
        "https://SECRET@etcd:2379",
        "https://etcd:2379/?a=b&token=SECRET",
        "etcdctl --user root:SECRET",
        "etcdctl --password SECRET",
        "ETCDCTL_PASSWORD=SECRET",
    ] {
        let secret = word(&mut rng);
        let value = form.replace("SECRET", &secret);
        canaries.push(Canary { value, secret });
    }
    canaries
}

/// etcd's flags, each with a value that is fine.
const FLAGS: [(&str, &str); 13] = [
    ("name", "a"),
    ("cert-file", "/tls/a.crt"),
    ("key-file", "/tls/a.key"),
    ("trusted-ca-file", "/tls/ca.crt"),
    ("client-crl-file", ""),
    ("client-cert-auth", "true"),
    ("peer-cert-allowed-cn", ""),
    ("cipher-suites", ""),
    ("listen-client-urls", "https://0.0.0.0:2379"),
    ("advertise-client-urls", "https://a:2379"),
    ("initial-cluster", ""),
    ("initial-cluster-state", "new"),
    ("config-file", ""),
];

/// [`FLAGS`] in the form of each reader, with `value` for one of them.
fn servers(flag: &str, value: &str) -> Vec<(&'static str, String)> {
    let settings = FLAGS.map(|(name, fine)| (name, if name == flag { value } else { fine }));
    let each = |form: &dyn Fn(&str, &str, &str) -> String| {
        let given = settings.iter().filter(|(_, value)| !value.is_empty());
        let variable = |flag: &str| format!("ETCD_{}", flag.to_uppercase().replace('-', "_"));
        String::from_iter(given.map(|(flag, value)| form(flag, &variable(flag), value)))
    };
    let arguments = each(&|flag, _, value| format!("{:?}, ", format!("--{flag}={value}")));
    let variables = each(&|_, name, value| format!("{name}: {value:?}, "));
    let quoted = each(&|flag, _, value| format!(" --{flag} '{value}'"));
    let assigned = each(&|_, name, value| format!("{name}='{value}'\n"));
    let references = each(&|flag, name, _| format!(" --{flag}=${name}"));
    let in_secret = each(&|_, name, value| format!("{name}: {}, ", base64(value)));
    let keys = each(&|flag, _, value| match flag.ends_with("-file") {
        true => format!("{flag}: {value:?}, "),
        false => String::new(),
    });
    let top = each(&|flag, _, value| format!("{flag}: {value:?}\n"));
    vec![
        ("pod.yaml", pod(&format!("command: [etcd, {arguments}]"))),
        (
            "compose.yaml",
            compose(&format!("environment: {{{variables}}}")),
        ),
        (
            "etcd.service",
            format!(
                "[Service]\nExecStart=/bin/etcd{}",
                quoted.replace('\n', "\\n")
            ),
        ),
        ("etcd.env", assigned.clone()),
        (
            "etcd.yaml",
            format!("{top}client-transport-security: {{{keys}}}"),
        ),
        (
            "pod.yaml",
            format!(
                "{}---\n{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, data: {{{in_secret}}}}}",
                pod("command: [etcd], envFrom: [{secretRef: {name: s}}]")
            ),
        ),
        ("start.sh", format!("#!/bin/sh\n{assigned}etcd{references}")),
    ]
}

fn pod(container: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: etcd}}, spec: {{
  volumes: [{{name: all, hostPath: {{path: /node}}}}],
  containers: [{{name: etcd, image: 'etcd:v3.5.16', volumeMounts: [{{name: all, mountPath: /}}], {container}}}]}}}}\n"
    )
}

fn compose(service: &str) -> String {
    format!("services: {{etcd: {{image: 'etcd:v3.5.16', {service}}}}}\n")
}

const TLS: &str = "--listen-client-urls=https://0.0.0.0:2379 --advertise-client-urls=https://a:2379 --cert-file=/tls/a.crt";

/// The other places where a reader takes a value.
fn other_places(value: &str) -> Vec<(&'static str, String)> {
    let (quoted, one_line) = (format!("{value:?}"), value.replace('\n', " "));
    let unit = |lines: String| ("etcd.service", format!("[Service]\n{lines}\n"));
    let service = |rest: String| {
        (
            "compose.yaml",
            compose(&format!(
                "command: 'etcd {TLS} --key-file=/tls/a.key', {rest}"
            )),
        )
    };
    let mut files = vec![
        unit(format!("ExecStart=/bin/etcd {TLS} --key-file={one_line}")),
        unit(format!(
            "ExecStart=/bin/etcd {TLS}\nEnvironmentFile={one_line}"
        )),
        unit(format!(
            "ExecStart=/bin/etcd {TLS} --key-file=a.key\nUser={one_line}\nWorkingDirectory={one_line}"
        )),
        ("pod.yaml", pod(&format!("command: [etcd, {quoted}]"))),
        (
            "etcd.yaml",
            format!("listen-client-urls: https://0.0.0.0:2379\n{quoted}: a"),
        ),
        (
            "secret.yaml",
            format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, {quoted}: a}}"),
        ),
        service(format!("env_file: [{quoted}]")),
        service(format!(
            "volumes: [{{type: bind, source: {quoted}, target: /tls}}]"
        )),
    ];
    for name in ["endpoints", "cacert", "key"] {
        let test = format!("[CMD, etcdctl, --cert=/a.crt, --{name}, {quoted}, endpoint, health]");
        let variable = format!("ETCDCTL_{}", name.to_uppercase());
        files.push(service(format!("healthcheck: {{test: {test}}}")));
        files.push((
            "client.env",
            format!("ETCDCTL_CERT=/a.crt\n{variable}='{value}'\n"),
        ));
    }
    for name in ["url", "hosts", "protocol", "key"] {
        let settings = format!("{{host: 'a:2379', cert: /a.crt, {name}: {quoted}}}");
        files.push(("patroni.yml", format!("scope: a\netcd3: {settings}\n")));
    }
    files
}

/// All that the library can say about a file.
fn everything_about(name: &str, text: &str) -> String {
    let mut inputs = Inputs::new();
    if let Err(error) = inputs.add_bytes(name, text) {
        return error.to_string();
    }
    let (report, inspection) = (
        Survey::new(NOW).check(&inputs),
        Inspection::new(&inputs, NOW),
    );
    let mut all = format!("{report:#}{inspection:#}{}", serde_json::json!(inspection));
    all.extend([report.to_json(), report.to_prometheus()]);
    all += report.to_html().split("</style>").last().unwrap();
    match Derivation::default().spec_for(&inputs) {
        Ok((spec, notices)) => write!(all, "{}{}", spec.to_yaml(), serde_json::json!(notices)),
        Err(error) => write!(all, "{error}"),
    }
    .unwrap();
    all
}

#[track_caller]
fn assert_no_leaks(leaks: &[String]) {
    assert!(
        leaks.is_empty(),
        "{} leaks:\n{}",
        leaks.len(),
        leaks.join("\n\n")
    );
}

/// The input and the lines that give the canary away, if any do.
fn leak(canary: &Canary, input: &str, output: &str) -> Option<String> {
    let lines = output.lines().filter(|line| canary.is_in(line));
    (canary.is_in(output))
        .then(|| format!("{input}\n=> {:.600}", Vec::from_iter(lines).join("\n=> ")))
}

#[test]
fn no_reader_repeats_a_secret() {
    let (mut rng, mut leaks) = (Rng::with_seed(1), Vec::new());
    for canary in canaries(1) {
        // Each flag gets about a third of the canaries, through every reader.
        let flags = FLAGS
            .iter()
            .filter(|_| rng.u8(..3) == 0)
            .flat_map(|(flag, _)| servers(flag, &canary.value));
        for (name, text) in flags.chain(other_places(&canary.value)) {
            leaks.extend(leak(&canary, &text, &everything_about(name, &text)));
        }
    }
    assert_no_leaks(&leaks);
}

#[test]
fn a_password_is_known_by_where_it_comes_from() {
    let secret = word(&mut Rng::with_seed(2));
    let canary = Canary {
        value: secret.clone(),
        secret,
    };
    let from_secret = |name: &str, argument: &str| {
        let env =
            format!("env: [{{name: {name}, valueFrom: {{secretKeyRef: {{name: s, key: k}}}}}}]");
        let command = format!("command: [etcd, {}, '{argument}']", TLS.replace(' ', ", "));
        let secret = crate::fixture::secret("s", &[("k", &canary.value)]);
        (
            "pod.yaml",
            format!("{}---\n{secret}", pod(&format!("{command}, {env}"))),
        )
    };
    let assignment = format!("DB_PASSWORD={}", canary.value);
    let command = format!("/bin/etcd {TLS} --key-file=/${{DB_PASSWORD}}.key $DB_PASSWORD");
    let files = [
        from_secret("ETCD_KEY_FILE", "--debug"),
        from_secret("ETCD_LISTEN_PEER_URLS", "--debug"),
        from_secret("OTHER", "--key-file=/tls/$(OTHER)"),
        from_secret("OTHER", "$(OTHER)"),
        (
            "etcd.service",
            format!("[Service]\nEnvironment={assignment}\nExecStart={command}"),
        ),
        ("start.sh", format!("#!/bin/sh\n{assignment}\n{command}")),
    ];
    let leaks = files.map(|(name, text)| leak(&canary, &text, &everything_about(name, &text)));
    assert_no_leaks(&Vec::from_iter(leaks.into_iter().flatten()));
}

#[test]
fn ordinary_settings_from_a_secret_are_judged() {
    let (name, text) = &servers("", "")[5];
    let report = survey_bytes(&[(name, text)]);
    let missing = ["a.crt", "a.key", "ca.crt"].map(|file| (Error, Code::FileMissing, file));
    assert_findings(&report, &missing);
}

#[test]
fn no_spec_error_repeats_a_secret() {
    let mut leaks = Vec::new();
    for canary in canaries(3) {
        for field in [
            "key: X",
            "validity: X",
            "loopback: X",
            "namespace: X",
            "labels: {a: X}",
            "store: X",
            "X: a",
            "encryption: {recipients: [X]}",
            "clients: [{name: X}]",
            "clients: [{name: b, hosts: [X]}]",
            "clients: [{name: b, keyset: X}]",
            "clients: [{name: b, uris: [X]}]",
            "overrides: {X: {}}",
            "keysets: [{name: etcd-peers-ca, signer: X}]",
            "keysets: [{name: etcd-peers-ca, parent: X}]",
            "outputs: {files: [{path: a, key: X}]}",
            "outputs: {files: [{path: X, key: a/peer, mode: X}]}",
            "outputs: {secrets: [{name: X, data: {X: {key: a/peer}}}]}",
        ] {
            let field = field.replace('X', &format!("{:?}", canary.value));
            let text = format!("version: 1\nlayout: etcd\nname: demo\n{THREE_MEMBERS}{field}");
            if let Err(error) = Spec::parse(&text) {
                leaks.extend(leak(&canary, &field, &error.to_string()));
            }
        }
    }
    assert_no_leaks(&leaks);
}

#[test]
fn no_command_repeats_a_secret_among_its_arguments() {
    let folder = Folder::with_spec(&format!(
        "version: 1\nlayout: etcd\nname: demo\n{THREE_MEMBERS}"
    ));
    let (mut rng, mut leaks) = (Rng::with_seed(4), Vec::new());
    for canary in canaries(4) {
        let (_, unit) = &other_places(&canary.value)[0];
        folder.write("etcd.service", unit);
        for line in [
            "X",
            "verify X",
            "verify -- X",
            "verify --at=X",
            "verify . --root=X",
            "verify --format=X",
            "verify . --passphrase-file=X",
            "verify --role=peer --cert=X --ca=X",
            "inspect -- X",
            "verify --role=peer --cert=a --ca=a --host=X",
            "import -- X",
            "import etcd.service",
            "import --keyset=X etcd.service",
            "init --spec=new.yaml --from=X",
            "status --spec=X",
            "init --spec=new.yaml --layout=etcd --name=X",
            "status --identity=X",
            "revoke -- X",
        ] {
            let arguments = line.split(' ').map(|word| word.replace('X', &canary.value));
            let mut command = folder.command(BINARY);
            command.args(["--format", "json"]).args(arguments);
            command.env("COLUMNS", rng.choice(["", "60"]).unwrap());
            leaks.extend(leak(&canary, line, &run(&mut command).text()));
        }
    }
    assert_no_leaks(&leaks);
}

#[test]
fn a_key_in_place_of_a_path_is_called_that() {
    let is_about_it =
        |finding: &&etcd_pki::Finding| finding.message().contains("holds a private key");
    for key in keys(&mut Rng::with_seed(5)) {
        for (name, text) in servers("key-file", &key.value) {
            let report = survey_bytes(&[(name, &text)]);
            let found = report.findings().iter().filter(is_about_it);
            let found = Vec::from_iter(found.map(|each| (each.severity(), each.code())));
            assert_eq!(found, [(Error, Code::BadSetting)], "{text}\n{report}");
        }
        let error = Inputs::new().add_path(&key.value).unwrap_err();
        assert!(error.to_string().ends_with("not the key itself"), "{error}");
    }
}

#[test]
fn ordinary_values_are_quoted_as_they_are() {
    let certificate = ca("ca").trust_bundle().to_pem();
    for value in [
        "/var/lib/kubelet/pods/0F1E2D3C-4B5A-6978-8796-A5B4C3D2E1F0/volumes/EtcdPeerTLS/tls.key",
        "/srv/password=old/etcd@main.service",
        "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p=",
        "SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=",
        "docker://registry:5000/etcd:3.5@sha256:0123456789abcdef",
        "ssh://admin@db1.example.com:22 CN=system:admin@cluster",
        "https://a:2379/users/me@example.com",
        "https://root:${PASSWORD}@a:2379",
        "pkcs11:token=etcd;object=ca",
        "docker run --user 1000:1000 --initial-cluster-token=prod --passphrase-file a",
        certificate.lines().nth(1).unwrap(),
    ] {
        let error: ValueError = format!("{value}!").parse::<Host>().unwrap_err();
        assert!(
            error.to_string().contains(&format!("{value:.80}")),
            "{error}"
        );
        let error = Inputs::new().add_path(value).unwrap_err();
        assert!(error.to_string().contains(value), "{error}");
    }
}

#[test]
fn standard_input_opens_local_files_only_under_a_root() {
    let folder = Folder::with_spec(&format!(
        "version: 1\nlayout: etcd\nname: demo\n{THREE_MEMBERS}"
    ));
    let local = folder.write(
        "private/etcd.env",
        "ETCD_NAME=canary\nETCD_KEY_FILE=/canary.key\n",
    );
    folder.write("ca.crt", ca("ca").trust_bundle().to_pem());
    let unit = format!(
        "[Service]\nEnvironmentFile={}\nExecStart=/bin/etcd {TLS}\n",
        local.display()
    );
    let given = |line: &str| run_with_input(folder.command(BINARY).args(line.split(' ')), &unit);

    given("verify - --root /").says("canary");
    for line in [
        "verify -",
        "verify - ca.crt",
        "inspect - ca.crt",
        "import - ca.crt",
        "verify /dev/stdin",
    ] {
        given(line).never_says("canary");
    }
    given("init --spec new.yaml --from - ca.crt").ok();
    assert!(!folder.read("new.yaml").contains("canary"));
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let outputs = "outputs: {files: [{path: a.p12, pkcs12: a/peer}]}";
    let folder = Folder::with_spec(&format!(
        "version: 1\nlayout: etcd\nname: demo\n{THREE_MEMBERS}{outputs}"
    ));
    let apply = |passphrase| {
        let variables = [("PKI_PASSPHRASE", passphrase), ("PKI_IDENTITY", "")];
        run(folder.command(BINARY).arg("apply").envs(variables))
    };
    apply("right").ok();
    let before = snapshot(&folder.path("out"));
    apply("").exits(2).says("passphrase");
    assert!(snapshot(&folder.path("out")) == before);
}
