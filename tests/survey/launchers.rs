//! `verify` against real Compose and systemd, on seeded projects and units.
//!
//! The real program says what it makes of the files, and that is written out in the plainest form.
//! `verify` must find the same in both, and an error wherever the program refuses the files, unless
//! it says that it cannot judge. `PKI_TEST_SEEDS=FIRST..END` runs other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use etcd_pki::{Code, Report, Severity};
use fastrand::Rng;
use rayon::prelude::*;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use serde_json::Value;

use crate::fixture::*;
use crate::node::*;
use crate::support::{program, run, system_program};

/// Gives our report on the files, and the report on their plain form unless the program refuses them.
type Comparison<'a> = dyn Fn(&Node, &mut Rng) -> (Report, Option<Report>) + Sync + 'a;

fn compare(name: &str, comparison: &Comparison<'_>) {
    let errors = |report: &Report| {
        let errors = report
            .findings()
            .iter()
            .filter(|each| each.severity() == Severity::Error);
        // A finding about settings names their file, which differs between the two forms.
        let file = |file: &str| {
            file.ends_with(".crt")
                .then(|| fs::canonicalize(file).ok())
                .flatten()
        };
        BTreeSet::from_iter(errors.map(|each| (each.code(), file(each.file()))))
    };
    let outcomes = crate::starts::seeds().into_par_iter().map(|seed| {
        let node = Node::new();
        // Each of these has a pair under the same names, and the first lacks the advertised host.
        for (folder, host) in [
            ("bad", UNCOVERED),
            ("sub/pki", UNCOVERED),
            ("sub/bad", COVERED),
            ("home/a-b", COVERED),
        ] {
            node.write_pair(
                &format!("{folder}/server"),
                &node.ca,
                &[host],
                &[ServerAuth, ClientAuth],
            );
            node.write(&format!("{folder}/ca.crt"), &node.ca.pem);
        }
        let (ours, plain) = comparison(&node, &mut Rng::with_seed(seed));
        match plain.as_ref().map(errors) {
            None if !errors(&ours).is_empty() => "both refuse",
            Some(theirs) if theirs == errors(&ours) && theirs.is_empty() => "both pass",
            Some(theirs) if theirs == errors(&ours) => "the same errors",
            _ if ours
                .findings()
                .iter()
                .any(|each| each.code() == Code::CannotJudge) =>
            {
                "cannot judge"
            }
            _ => {
                let files = crate::support::snapshot(node.folder.root()).into_iter();
                let files = files.filter(|(_, bytes)| !bytes.starts_with(b"-----"));
                let files = files.map(|(path, bytes)| {
                    format!(
                        "--- {}\n{}\n",
                        path.display(),
                        String::from_utf8_lossy(&bytes)
                    )
                });
                let plain = plain.map_or("it is refused".to_owned(), |plain| plain.to_string());
                panic!(
                    "seed {seed}\n{}\n{ours}\n\nand by {name}:\n{plain}",
                    files.collect::<String>()
                )
            }
        }
    });
    let (mut counts, outcomes) = (BTreeMap::<_, usize>::new(), outcomes.collect::<Vec<_>>());
    outcomes
        .iter()
        .for_each(|outcome| *counts.entry(*outcome).or_default() += 1);
    println!("{name}: {counts:?}");
    let is_common = |outcome| {
        counts
            .get(outcome)
            .is_some_and(|count| count * 20 > outcomes.len())
    };
    assert!(
        ["both refuse", "both pass", "the same errors"]
            .into_iter()
            .all(is_common),
        "{counts:?}"
    );
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Up to `most` lines for a service, each with another key.
fn service_lines(rng: &mut Rng, most: usize) -> String {
    let lines = [
        "volumes: ['./bad:/pki']",
        "volumes: ['./pki:/pki:ro']",
        "volumes: ['${DIR:-./pki}:/pki']",
        "volumes: ['./pki/${EMPTY:+absent}:/pki']",
        "volumes: [{type: bind, source: ./bad, target: /pki}]",
        "volumes: !override ['./pki:/elsewhere']",
        "volumes: !reset []",
        "environment: {ETCD_CERT_FILE: /pki/absent.crt}",
        "environment: ['ETCD_ADVERTISE_CLIENT_URLS=https://${HOST-192.0.2.1}:2379']",
        "environment: {ETCD_ADVERTISE_CLIENT_URLS: 'https://${EMPTY:-${HOST:-192.0.2.1}}:2379'}",
        "environment: {ETCD_KEY_FILE: !reset null}",
        "environment: {ETCD_KEY_FILE: }",
        "environment: !override {ETCD_NAME: default}",
        "environment: {ETCD_NAME: '${HOST:1}'}",
        "env_file: more.env",
        "env_file: [{path: absent.env, required: false}, more.env]",
        "env_file: absent.env",
        "command: etcd ${HOST:+--name=default}",
        "command: etcd --name 'default",
        "command: [etcd, --cert-file=/pki/server.crt]",
        "command: !reset null",
        "entrypoint: [etcd, --name=$$default]",
        "healthcheck: {test: [CMD, etcdctl, endpoint, health]}",
        "healthcheck: {disable: true}",
        "healthcheck: {test: [NONE]}",
        "restart: always",
        "enviroment: {}",
    ];
    let chosen = (0..rng.usize(..=most)).map(|_| pick(rng, &lines));
    let by_key = BTreeMap::from_iter(chosen.map(|line| (line.split(':').next(), line)));
    by_key
        .values()
        .map(|line| format!("    {line}\n"))
        .collect::<String>()
        + "    labels: {a: b}\n"
}

#[test]
fn verify_reads_a_project_as_compose_does() {
    let Some(compose) = program("docker-compose") else {
        return;
    };
    compare("Compose", &|node, rng| {
        let variables = (url_variables(COVERED) + TLS_VARIABLES).replace('\n', ", ");
        let variables = if rng.bool() {
            format!("[{variables}]")
        } else {
            format!("{{{}}}", variables.replace('=', ": "))
        };
        let service = |lines: &str| format!("services:\n  kv:\n{lines}");
        let base = service(&format!(
            "    image: etcd:v3.6.4\n    volumes: ['./pki:/pki']\n    environment: {variables}\n"
        ));
        let mut dot_env = pick(
            rng,
            &[
                "",
                "HOST=192.0.2.99\nEMPTY=\n",
                "export DIR='./bad' # here\n",
                "A=\"one\nHOST=192.0.2.99\"\n",
                "HOST: \"192.0.2.1\n",
            ],
        )
        .to_owned();
        for folder in ["", "sub/"] {
            let more = [
                "ETCD_CLIENT_CRL_FILE=/pki/absent.crl",
                "ETCD_KEY_FILE=/pki/absent.key",
                "A=1\nETCD_CLIENT_CERT_AUTH=\"${A:+true}\" # on",
            ];
            node.write(&format!("{folder}more.env"), pick(rng, &more));
        }
        let main = pick(rng, &["compose.yaml", "docker-compose.yml"]);
        let other = pick(rng, &["base.yaml", "sub/base.yaml"]);
        let overriding = service(&service_lines(rng, 2));
        match rng.u8(..4) {
            0 => node.write(main, &base).write(
                pick(
                    rng,
                    &["compose.override.yml", "docker-compose.override.yaml"],
                ),
                overriding,
            ),
            1 => {
                dot_env = format!("COMPOSE_FILE={main}:sub/prod.yaml\n{dot_env}");
                node.write(main, &base).write("sub/prod.yaml", overriding)
            }
            2 => node.write(other, &base).write(
                main,
                format!("{overriding}    extends: {{file: {other}, service: kv}}\n"),
            ),
            _ => node
                .write(other, &base)
                .write("sub/prod.yaml", overriding)
                .write(
                    main,
                    format!("include:\n  - path: [{other}, sub/prod.yaml]\n"),
                ),
        };
        node.write(".env", dot_env);

        let ours = survey(&node.folder, &[main]);
        let mut command = node.folder.command(&compose);
        command.env_clear().env("HOME", node.folder.root()).env(
            "DOCKER_HOST",
            format!("unix://{}/no.sock", node.folder.root().display()),
        );
        let plain = run(command.args(["--project-name=test", "config", "--format=json"]))
            .result()
            .ok()
            .map(|config| {
                let mut project = config.json();
                if let Some(Value::Object(variables)) =
                    project.pointer_mut("/services/kv/environment")
                {
                    variables.retain(|_, value| !value.is_null());
                }
                survey(
                    &node.write("plain/flat.json", project.to_string()).folder,
                    &["plain/flat.json"],
                )
            });
        (ours, plain)
    });
}

fn unit_lines(rng: &mut Rng, most: usize) -> String {
    let lines = [
        "Environment=ETCD_CERT_FILE=/bad/server.crt ETCD_KEY_FILE=/bad/server.key",
        "Environment=\"ETCD_CERT_FILE=/home/a\\x2db/server.crt\" 'ETCD_KEY_FILE=/home/a\\055b/server.key'",
        "Environment=ETCD_CLIENT_CRL_FILE=/pki/%p.crl",
        "Environment = ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.99:2379",
        "Environment=A=1 \\\n# a comment\n  ETCD_TRUSTED_CA_FILE=/absent",
        "Environment=",
        "EnvironmentFile=/etc/more.env",
        "EnvironmentFile=etc/more.env",
        "EnvironmentFile=-/etc/m?re.env",
        "EnvironmentFile=",
        "UnsetEnvironment=ETCD_KEY_FILE",
        "ProtectHome=yes",
        "ProtectHome=no",
        "ExecStart=/bin/etcd",
        "ExecStart=\nExecStart=/bin/etcd --name \"default",
        "ExecStart=\nExecStart=/bin/etcd --name de%zault",
        "ExecStart=\nExecStart=bin/etcd",
        "ExecStart=\nExecStart=/bin/etcd ; /bin/etcd",
        "ExecStart=\nExecStart=-@/bin/etcd kv --name 'de'fault",
        "ExecStart=\nExecStart=/bin/etcd \\\n  --cert-file=/pki/server.crt",
        "Restart=always",
        "Enviroment=ETCD_NAME=a",
    ];
    (0..rng.usize(..=most))
        .map(|_| format!("{}\n", pick(rng, &lines)))
        .collect()
}

#[cfg(unix)]
#[test]
fn verify_reads_a_unit_as_systemd_does() {
    let Some(analyze) = system_program("systemd-analyze") else {
        return;
    };
    compare("systemd", &|node, rng| {
        set_mode(&node.folder.write("bin/etcd", ""), 0o755);
        node.write("etc/more.env", "ETCD_CLIENT_CRL_FILE=/pki/more.crl\n");
        let variables = (url_variables(COVERED) + TLS_VARIABLES).replace('\n', " ");
        node.write_unit(&format!(
            "Environment={variables}\nExecStart=/bin/etcd\n{}",
            unit_lines(rng, 1)
        ));
        for _ in 0..rng.u8(..4) {
            let place = pick(
                rng,
                &[
                    "etc/systemd/system",
                    "etc/systemd/system.control",
                    "run/systemd/system",
                    "usr/lib/systemd/system",
                ],
            );
            let path = format!(
                "{place}/{}/{}",
                pick(rng, &["etcd.service.d", "etcd.service.d", "service.d"]),
                pick(rng, &["a.conf", "b.conf"])
            );
            let _ = fs::remove_file(node.folder.path(&path));
            let file = node
                .folder
                .write(path, format!("[Service]\n{}", unit_lines(rng, 2)));
            if rng.u8(..5) == 0 {
                fs::remove_file(&file).unwrap();
                std::os::unix::fs::symlink("/dev/null", file).unwrap();
            }
        }

        let ours = node.survey_of(UNIT);
        let mut command = node.folder.command(&analyze);
        command.env("SYSTEMD_LOG_LEVEL", "debug").args([
            "verify",
            "--recursive-errors=no",
            "--man=no",
            "--root",
        ]);
        let said = run(command.arg(node.folder.root()).arg("etcd.service")).text();
        let plain = said.contains("Unit Load State: loaded").then(|| {
            let lines = said
                .lines()
                .filter_map(|line| match line.trim().split_once(": ")? {
                    ("Command Line", words) => Some(format!(
                        "ExecStart={}\n",
                        words
                            .replace("/bin/etcd kv", "/bin/etcd")
                            .replace("kv --name", "/bin/etcd --name")
                    )),
                    (
                        key @ ("Environment" | "EnvironmentFile" | "UnsetEnvironment"
                        | "ProtectHome"),
                        value,
                    ) => Some(format!("{key}={value}\n")),
                    _ => None,
                });
            let unit = "etc/systemd/system/plain.service";
            for place in ["etc/systemd", "run", "usr"] {
                let _ = fs::rename(
                    node.folder.path(place),
                    node.folder.path(format!("was-{}", &place[..3])),
                );
            }
            node.write(unit, format!("[Service]\n{}", lines.collect::<String>()))
                .survey_of(unit)
        });
        (ours, plain)
    });
}
