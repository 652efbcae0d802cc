//! CA keys in a real Vault's transit engine, and CAs that its PKI engine signs.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::mpsc;

use etcd_pki::{Certificate, KeyAlgorithm};
use serde_json::Value;
use time::Duration;

use crate::driven::{MEMBERS, Operator};
use crate::fixture::{Running, chain, keep_client, now, spec, with_etcd};
use crate::support::{
    BINARY, Cluster, Daemon, Folder, Outcome, eventually, free_port, program, run, snapshot,
    system_program,
};

const ROOT: &str = "dummy-root";
const SPEC: &str =
    "version: 1\nlayout: etcd\nname: demo\nmembers: [{name: a, hosts: [127.0.0.1]}]\n";
const KEYSETS: &str = "keysets:
  - {name: etcd-peers-ca, signer: 'vault://transit'}
  - {name: etcd-clients-ca, parent: 'vault://pki'}\n";

/// A Vault in memory, over TLS, with the engines `transit` and `pki`.
struct Vault {
    _daemon: Daemon,
    program: PathBuf,
    folder: Folder,
    address: String,
    /// What our binary is given.
    token: String,
}

impl Vault {
    fn start() -> Option<Self> {
        let (program, folder) = (program("vault")?, Folder::new());
        let listener = format!("127.0.0.1:{}", free_port());
        // Vault takes the port after its own for its cluster, unless it is given one.
        let cluster = format!("cluster_addr = \"https://127.0.0.1:{}\"", free_port());
        folder.write("vault.hcl", cluster);
        let mut command = folder.command(&program);
        command
            .env_clear()
            .env("HOME", folder.root())
            .args([
                "server",
                "-dev-tls",
                "-dev-no-store-token",
                "-dev-tls-cert-dir=.",
                "-config=vault.hcl",
            ])
            .arg(format!("-dev-root-token-id={ROOT}"))
            .arg(format!("-dev-listen-address={listener}"));
        let vault = Self {
            _daemon: Daemon::start(&mut command, folder.path("vault.log")),
            program,
            folder,
            address: format!("https://{listener}"),
            token: ROOT.to_owned(),
        };
        eventually("Vault", || vault.admin("secrets enable transit").result());
        vault.add_pki("pki", "175200h", "");
        Some(vault)
    }

    fn add_pki(&self, mount: &str, limit: &str, more: &str) {
        self.admin(&format!(
            "secrets enable -path={mount} -max-lease-ttl=175200h pki"
        ))
        .ok();
        self.admin(&format!("write {mount}/root/generate/internal common_name=company key_type=ec ttl=175200h {more}")).ok();
        self.admin(&format!("secrets tune -max-lease-ttl={limit} {mount}"))
            .ok();
    }

    /// Gives our binary a token that has only the policy of docs/company.md.
    fn restrict_to(&mut self, name: &str) {
        let page = include_str!("../../docs/company.md");
        let (_, rest) = page.split_once("```hcl\n").unwrap();
        let policy = rest.split("```").next().unwrap();
        self.folder.write("least.hcl", policy.replace("demo", name));
        self.admin("policy write least least.hcl").ok();
        self.token = self
            .admin("token create -policy=least -no-default-policy -field=token")
            .ok()
            .stdout;
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("VAULT_ADDR", self.address.clone()),
            (
                "VAULT_CACERT",
                self.folder.path("vault-ca.pem").display().to_string(),
            ),
            ("VAULT_TOKEN", self.token.clone()),
        ]
    }

    fn cli(&self, token: &str, arguments: &str) -> Outcome {
        let mut command = self.folder.command(&self.program);
        command.env_clear().env("HOME", self.folder.root());
        command.envs(self.variables()).env("VAULT_TOKEN", token);
        run(command.args(shlex::split(arguments).unwrap()))
    }

    fn admin(&self, arguments: &str) -> Outcome {
        self.cli(ROOT, arguments)
    }

    fn pki(&self, project: &Folder, arguments: &str) -> Outcome {
        self.pki_with(&[], project, arguments)
    }

    fn pki_with(&self, changes: &[(&str, &str)], project: &Folder, arguments: &str) -> Outcome {
        let mut command = project.command(BINARY);
        command.envs(self.variables()).envs(changes.iter().copied());
        run(command.args(shlex::split(arguments).unwrap())).never_says(&self.token)
    }

    fn keys(&self) -> Vec<String> {
        serde_json::from_str(&self.admin("list -format=json transit/keys").stdout)
            .unwrap_or_default()
    }
}

fn project(keysets: &str) -> Folder {
    Folder::with_spec(&format!("{SPEC}keysets: [{keysets}]\n"))
}

fn cas(project: &Folder, side: &str) -> Vec<Certificate> {
    chain(&project.path(format!("out/members/a/{side}-ca.crt")))
}

#[test]
fn etcd_goes_through_both_kinds_of_rotation_under_the_least_policy() {
    with_etcd("3.5", |etcd| {
        let Some(mut vault) = Vault::start() else {
            return;
        };
        vault.restrict_to("live");
        let cluster = Cluster::new(etcd, &MEMBERS);
        let project = Folder::with_spec(&(spec(&cluster) + KEYSETS));
        project.pki("plan").ok();
        vault.pki(&project, "apply").ok();
        let mut live = Running::start(cluster, project);
        let old = keep_client(&live.project, "app", "old");

        let mut operator = Operator::new(&mut live, None);
        for flags in ["--confirm clients", "--confirm clients --cross-sign"] {
            operator.variables.clear();
            let (code, log) = operator.run(&format!("{flags} --dry-run"));
            assert_eq!(code, 0, "{log}");
            operator.variables = vault.variables();
            let (code, log) = operator.run(flags);
            assert_eq!(code, 0, "{log}");
        }
        operator.assert_done(2, 3, &old);

        let project = &live.project;
        for command in [
            "status",
            "plan --renew",
            "verify --strict",
            "rotate renew --dry-run",
        ] {
            project.pki(command).ok();
        }
        vault.pki(project, "rotate renew").ok();
        vault.pki(project, "revoke app").ok();
        assert!(
            !project
                .read("store/private/etcd-peers-ca/keyset.yaml")
                .contains("privateMaterial")
        );

        let keys = vault.keys();
        assert_eq!(keys.len(), 3);
        for setting in ["exportable", "deletion_allowed"] {
            let change = format!("write transit/keys/{}/config {setting}=true", keys[0]);
            vault.cli(&vault.token, &change).says("permission denied");
        }
    });
}

#[test]
fn each_type_of_key_signs_with_its_own_version() {
    let Some(vault) = Vault::start() else { return };
    let projects = Vec::from_iter(KeyAlgorithm::ALL.iter().map(|&key| {
        let project = project(&format!(
            "{{name: etcd-peers-ca, key: {key}, signer: 'vault://transit', parent: 'vault://pki'}}"
        ));
        vault.pki(&project, "apply").ok();
        assert_eq!(
            cas(&project, "peers")[0].public_key().algorithm(),
            Some(key)
        );
        project
    }));
    for key in vault.keys() {
        vault
            .admin(&format!("write -f transit/keys/{key}/rotate"))
            .ok();
    }
    for project in &projects {
        vault.pki(project, "apply --renew").ok();
        project.pki("verify --strict").ok();
    }
}

#[test]
fn a_stage_that_failed_takes_its_key_again_unless_that_could_have_left() {
    let Some(vault) = Vault::start() else { return };
    let keyset = |more: &str| {
        format!("{SPEC}keysets: [{{name: etcd-peers-ca, signer: 'vault://transit', {more}}}]\n")
    };
    let project = Folder::with_spec(&keyset(""));
    vault.pki(&project, "apply").ok();
    let first = vault.keys();
    let stage = |more: &str| {
        project.write("pki.yaml", keyset(more));
        vault.pki(&project, "rotate stage etcd-peers-ca")
    };
    for _ in 0..2 {
        stage("parent: 'vault://gone'")
            .exits(2)
            .says("no handler for route");
    }
    let unused = Vec::from_iter(vault.keys().into_iter().filter(|key| !first.contains(key)));
    assert_eq!(unused.len(), 1);

    vault
        .admin(&format!(
            "write transit/keys/{}/config exportable=true",
            unused[0]
        ))
        .ok();
    stage("").exits(2).says("could be known outside Vault");
    stage("key: ecdsa-p384").ok();
    assert_eq!(
        cas(&project, "peers")[1].public_key().algorithm(),
        Some(KeyAlgorithm::EcdsaP384)
    );
}

#[test]
fn a_ca_whose_key_is_in_the_engine_is_found_by_an_import() {
    let Some(vault) = Vault::start() else { return };
    let keyset = "{name: etcd-peers-ca, signer: 'vault://transit'}";
    let (first, second) = (project(keyset), project(keyset));
    vault.admin("write -f transit/keys/a-symmetric-key").ok();
    vault.pki(&first, "apply").ok();
    second.write("pki.yaml", second.read("pki.yaml").replace("demo", "other"));
    second.write("ca.crt", cas(&first, "peers")[0].to_pem());
    vault
        .pki(&second, "import ca.crt --keyset etcd-peers-ca")
        .ok();
    vault.pki(&second, "apply --new-ca etcd-clients-ca").ok();
    assert_eq!(
        (cas(&second, "peers"), vault.keys().len()),
        (cas(&first, "peers"), 2)
    );
}

#[test]
fn the_pki_engine_gives_the_ca_that_the_spec_describes_or_none() {
    let (Some(vault), Some(openssl)) = (Vault::start(), system_program("openssl")) else {
        return;
    };
    let under = |mount: &str, more: &str| {
        project(&format!(
            "{{name: etcd-clients-ca, parent: 'vault://{mount}', {more}}}"
        ))
    };
    let project = under(
        "pki",
        "organizations: [Example], countries: [NL], validity: 900d, nameConstraints: {excluded: [example.com]}",
    );
    vault
        .pki(&project, "apply")
        .ok()
        .never_says("signs only up to");
    for command in [
        "rotate renew etcd-clients-ca",
        "apply --new-ca etcd-clients-ca",
    ] {
        vault.pki(&project, command).ok();
        let ca = cas(&project, "clients").pop().unwrap();
        assert_eq!((ca.not_after() - now() + Duration::HOUR).whole_days(), 900);
        project.write("ca.crt", ca.to_pem());
        project
            .run(&openssl, "x509 -in ca.crt -noout -text")
            .says("O = Example")
            .says("Excluded:");
    }
    project.write(
        "root.crt",
        vault.admin("read -field=certificate pki/cert/ca").stdout,
    );
    project
        .run(
            &openssl,
            "verify -CAfile root.crt -untrusted out/members/a/server.crt out/members/a/server.crt",
        )
        .ok();

    vault.add_pki("teams/short", "768h", "");
    vault
        .pki(&under("teams/short", ""), "apply")
        .ok()
        .says("vault://teams/short signs only up to");
    vault.add_pki("leaves", "175200h", "max_path_length=0");
    vault.add_pki("narrow", "175200h", "permitted_dns_domains=example.org");
    let (mut params, key) = (
        rcgen::CertificateParams::default(),
        rcgen::KeyPair::generate().unwrap(),
    );
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
    params.key_usages = vec![
        rcgen::KeyUsagePurpose::KeyCertSign,
        rcgen::KeyUsagePurpose::CrlSign,
    ];
    let bundle = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    vault.folder.write("clients.pem", bundle);
    vault.admin("secrets enable -path=clients pki").ok();
    vault
        .admin("write clients/config/ca pem_bundle=@clients.pem")
        .ok();
    for (project, cause) in [
        (
            under("teams/short", "validity: 900d"),
            "sooner than `validity` says",
        ),
        (under("leaves", ""), "path length"),
        (under("narrow", ""), "`parent: csr`"),
        (under("clients", ""), "rules out a server leaf"),
        (under("transit", ""), "`vault secrets list` shows"),
    ] {
        vault.pki(&project, "apply").exits(2).says(cause);
        assert!(!project.path("out").exists() && !project.path("store/private").exists());
    }
}

#[test]
fn each_way_of_missing_vault_is_named_and_changes_nothing() {
    let Some(vault) = Vault::start() else { return };
    let project = Folder::with_spec(&format!("{SPEC}{KEYSETS}"));
    vault.pki(&project, "apply").ok();
    let before = snapshot(project.root());
    let fails = |changes: &[(&str, &str)], cause: &str, is_passing: bool| {
        for command in ["apply --renew", "rotate stage etcd-clients-ca"] {
            let outcome = vault.pki_with(changes, &project, &format!("{command} --format json"));
            let outcome = outcome.exits(2).says(cause).never_says("hunter2");
            assert_eq!(outcome.json()["error"]["passing"], is_passing, "{cause}");
        }
    };

    let nobody = vault
        .admin("token create -policy=default -field=token")
        .stdout;
    let down = format!("http://127.0.0.1:{}", free_port());
    fails(&[("VAULT_ADDR", "")], "set VAULT_ADDR", false);
    fails(&[("VAULT_ADDR", &down)], "Connection refused", true);
    fails(&[("VAULT_TOKEN", "")], "set VAULT_TOKEN", false);
    fails(&[("VAULT_TOKEN", "hunter2")], "invalid token", false);
    fails(
        &[("VAULT_TOKEN", "hunter2\nhunter2")],
        "has a line break",
        false,
    );
    fails(&[("VAULT_TOKEN", &nobody)], "that its policy allows", false);
    fails(&[("VAULT_CACERT", "missing.crt")], "VAULT_CACERT, ", false);
    fails(
        &[("VAULT_CACERT", "out/members/a/peers-ca.crt")],
        "UnknownIssuer; check",
        false,
    );

    vault.admin("secrets disable transit").ok();
    vault
        .pki(&project, "apply --renew")
        .exits(2)
        .says("no handler for route");
    vault.admin("secrets enable transit").ok();
    vault
        .pki(&project, "apply --renew")
        .exits(2)
        .says("vault://transit does not have the CA's key");
    vault.admin("operator seal").ok();
    fails(&[], "(Vault is sealed); unseal it", true);
    project.pki("apply").ok();
    assert!(before == snapshot(project.root()));
}

#[test]
fn a_thousand_leaves_take_few_requests() {
    let Some(vault) = Vault::start() else { return };
    let clients = String::from_iter((0..1000).map(|number| format!("  - name: c{number}\n")));
    let project = Folder::with_spec(&format!(
        "{SPEC}keysets: [{{name: etcd-clients-ca, signer: 'vault://transit'}}]\nclients:\n{clients}"
    ));
    vault
        .admin(&format!(
            "audit enable file file_path={}",
            vault.folder.path("audit.log").display()
        ))
        .ok();
    vault.pki(&project, "apply").ok();
    let entries = vault.folder.read("audit.log");
    let entries = entries
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let requests = entries
        .filter(|entry| entry["type"] == "request" && entry["request"]["mount_type"] == "transit")
        .count();
    println!("{requests} requests");
    assert!((8..250).contains(&requests), "{requests}");
    project.pki("verify --strict").ok();
}

/// A standby sends the client to the active node. Only Vault's paid edition has namespaces.
#[test]
fn a_redirect_is_followed_with_the_token_and_the_namespace() {
    let (sender, heads) = mpsc::channel();
    let serve = |answer: String| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, sender) = (listener.local_addr().unwrap(), sender.clone());
        std::thread::spawn(move || {
            let (mut client, mut request, mut byte) =
                (listener.accept().unwrap().0, Vec::new(), [0]);
            while !request.ends_with(b"}") {
                client.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            sender.send(String::from_utf8(request).unwrap()).unwrap();
            write!(client, "HTTP/1.1 {answer}").unwrap();
        });
        format!("http://{address}")
    };
    let active = serve("403 Forbidden\r\n\r\n{\"errors\": [\"from the active node\"]}".to_owned());
    let standby = serve(format!(
        "307 Temporary Redirect\r\nlocation: {active}/v1/pki\r\n\r\n"
    ));

    let project = project("{name: etcd-peers-ca, parent: 'vault://pki'}");
    let variables = [
        ("VAULT_ADDR", &*standby),
        ("VAULT_TOKEN", "dummy\n"),
        ("VAULT_NAMESPACE", "team/db"),
    ];
    run(project.command(BINARY).envs(variables).arg("apply"))
        .exits(2)
        .says("from the active node");
    let is_whole = |head: &String| {
        head.contains("x-vault-token: dummy\r\n") && head.contains("x-vault-namespace: team/db\r\n")
    };
    assert_eq!(heads.try_iter().filter(is_whole).count(), 2);
}
