//! CA keys that SoftHSM holds.

use std::path::PathBuf;

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::mechanism::Mechanism;
use cryptoki::object::{Attribute, ObjectClass};
use cryptoki::session::{Session, UserType};
use etcd_pki::{KeyAlgorithm, KeyEncoding, PrivateKey};

use crate::fixture::{Running, assert_refuses, chain, keep_client, spec, with_etcd};
use crate::support::{BINARY, Cluster, Folder, Outcome, run, snapshot, softhsm, system_program};

const PIN: &str = "pin-4711";
const OFFLINE: &str =
    "version: 1\nlayout: etcd\nname: demo\nmembers: [{name: a, hosts: [127.0.0.1]}]\n";

struct Token {
    tool: PathBuf,
    module: PathBuf,
    folder: Folder,
}

impl Token {
    fn new() -> Option<Self> {
        let ((tool, module), folder) = (softhsm()?, Folder::new());
        std::fs::create_dir(folder.path("tokens")).unwrap();
        folder.write(
            "softhsm2.conf",
            format!(
                "directories.tokendir = {}\n",
                folder.path("tokens").display()
            ),
        );
        let token = Self {
            tool,
            module,
            folder,
        };
        token.tool("--init-token --free --label 'prod ca' --so-pin 12345678");
        Some(token)
    }

    fn tool(&self, arguments: &str) {
        let mut command = self.folder.command(&self.tool);
        command.env("SOFTHSM2_CONF", self.folder.path("softhsm2.conf"));
        command
            .arg("--module")
            .arg(&self.module)
            .args(["--pin", PIN]);
        run(command.args(shlex::split(arguments).unwrap())).ok();
    }

    fn pki(&self, project: &Folder, arguments: &str) -> Outcome {
        self.pki_with(PIN, project, arguments)
    }

    fn pki_with(&self, pin: &str, project: &Folder, arguments: &str) -> Outcome {
        let mut command = project.command(BINARY);
        command.env("SOFTHSM2_CONF", self.folder.path("softhsm2.conf"));
        command
            .env("PKI_PKCS11_MODULE", &self.module)
            .env("PKI_PKCS11_PIN", pin);
        run(command.args(shlex::split(arguments).unwrap())).never_says(PIN)
    }

    /// SoftHSM keeps each half of a key pair in a file.
    fn key_pairs(&self) -> usize {
        let files = snapshot(&self.folder.path("tokens"));
        let is_key = |path: &&PathBuf| {
            path.extension() == Some("object".as_ref()) && !path.ends_with("token.object")
        };
        files.keys().filter(is_key).count() / 2
    }

    /// Runs one of the ignored tests below, in a process with this token's configuration.
    fn run_inside(&self, test: &str) -> Outcome {
        let mut command = self.folder.command(std::env::current_exe().unwrap());
        command.env("SOFTHSM2_CONF", self.folder.path("softhsm2.conf"));
        run(command.args(["--ignored", "--nocapture", test])).ok()
    }
}

/// `None` unless [`Token::run_inside`] has started this process.
fn session() -> Option<Session> {
    std::env::var_os("SOFTHSM2_CONF")?;
    let library = Pkcs11::new(softhsm()?.1).unwrap();
    library
        .initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))
        .unwrap();
    let slot = library.get_slots_with_initialized_token().unwrap()[0];
    let session = library.open_rw_session(slot).unwrap();
    session.login(UserType::User, Some(&PIN.into())).unwrap();
    Some(session)
}

#[test]
#[ignore = "another test runs it, since SoftHSM reads its configuration from the environment"]
fn make_keys_that_need_a_login_for_each_signature() {
    let Some(session) = session() else { return };
    let p256 = vec![6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7];
    for (label, mechanism, size) in [
        (
            "rsa",
            Mechanism::RsaPkcsKeyPairGen,
            Attribute::ModulusBits(2048.into()),
        ),
        ("ecdsa", Mechanism::EccKeyPairGen, Attribute::EcParams(p256)),
    ] {
        let both = [Attribute::Token(true), Attribute::Label(label.into())];
        let rules = [
            Attribute::Private(true),
            Attribute::Sign(true),
            Attribute::AlwaysAuthenticate(true),
        ];
        let (public, private) = ([&both[..], &[size]].concat(), [&both[..], &rules].concat());
        session
            .generate_key_pair(&mechanism, &public, &private)
            .unwrap();
    }
}

#[test]
#[ignore = "another test runs it, since SoftHSM reads its configuration from the environment"]
fn count_the_keys_that_cannot_leave() {
    let Some(session) = session() else { return };
    let keys = session.find_objects(&[
        Attribute::Class(ObjectClass::PRIVATE_KEY),
        Attribute::Local(true),
        Attribute::AlwaysSensitive(true),
        Attribute::NeverExtractable(true),
    ]);
    println!("unextractable: {}", keys.unwrap().len());
}

fn keys_in_store(project: &Folder) -> usize {
    let keysets = snapshot(&project.path("store/private")).into_values();
    keysets
        .map(|yaml| {
            String::from_utf8(yaml)
                .unwrap()
                .matches("privateMaterial")
                .count()
        })
        .sum()
}

#[test]
fn etcd_runs_on_cas_that_softhsm_holds_through_a_whole_rotation() {
    with_etcd("3.5", |etcd| {
        let Some(token) = Token::new() else { return };
        let cluster = Cluster::new(etcd, &["alpha", "bravo"]);
        let keysets = "keysets:
          - {name: etcd-clients-ca, signer: 'pkcs11:token=prod%20ca', key: rsa-2048}
          - {name: etcd-peers-ca, signer: 'pkcs11:token=prod%20ca', key: ecdsa-p384}\n";
        let project = Folder::with_spec(&(spec(&cluster) + keysets));
        token.pki(&project, "apply").ok();
        let mut live = Running::start(cluster, project);
        let old = keep_client(&live.project, "app", "old");

        for step in [
            "stage",
            "promote --confirm clients --rekey",
            "retire --confirm clients",
        ] {
            let pairs = token.key_pairs();
            token
                .pki(&live.project, &format!("rotate {step} --dry-run"))
                .ok();
            assert_eq!(token.key_pairs(), pairs);
            token.pki(&live.project, &format!("rotate {step}")).ok();
            live.deploy_app();
            for member in ["alpha", "bravo"] {
                live.deploy(member);
                if !step.starts_with("promote") {
                    live.restart(member);
                }
            }
            live.assert_writes(&live.app);
            // None of these is told where the token is.
            for command in [
                "status",
                "plan --renew",
                "verify --strict",
                "probe --strict",
            ] {
                live.project.pki(command).ok();
            }
        }
        let alpha = &live.cluster["alpha"];
        assert_refuses(
            alpha,
            &alpha.client_url,
            &old,
            "certificate signed by unknown authority",
        );
        assert_eq!((keys_in_store(&live.project), token.key_pairs()), (0, 4));
        token
            .run_inside("count_the_keys_that_cannot_leave")
            .says("unextractable: 4\n");
    });
}

#[test]
fn each_way_of_missing_the_token_is_named_and_changes_nothing() {
    let Some(token) = Token::new() else { return };
    let spec = |uri: &str| {
        format!(
            "{OFFLINE}keysets: [{{name: etcd-peers-ca, signer: '{uri}'}}, {{name: etcd-clients-ca, signer: '{uri}'}}]\n"
        )
    };
    let project = Folder::with_spec(&spec("pkcs11:token=prod"));
    token
        .pki(&project, "apply")
        .exits(2)
        .says("no token matches; the module has `prod ca`");
    project.write("pki.yaml", spec("pkcs11:token=prod%20ca"));
    token.pki(&project, "apply").ok();

    let before = snapshot(project.root());
    project
        .pki("apply --renew")
        .exits(2)
        .says("set PKI_PKCS11_MODULE");
    token
        .pki_with("", &project, "apply --renew")
        .exits(2)
        .says("set PKI_PKCS11_PIN");
    for command in [
        "apply --renew",
        "rotate stage",
        "rotate renew",
        "revoke a/peer",
    ] {
        token
            .pki_with("0000", &project, command)
            .exits(2)
            .says("refused the PIN, which was tried once");
    }
    let empty = Token::new().unwrap();
    empty
        .pki(&project, "apply --renew")
        .exits(2)
        .says("does not have the CA's key");
    assert!(before == snapshot(project.root()));

    for command in [
        "revoke a/peer",
        "rotate stage --cross-sign",
        "rotate renew",
        "verify --strict",
    ] {
        token.pki(&project, command).ok();
    }
    assert_eq!((keys_in_store(&project), token.key_pairs()), (0, 4));
}

#[test]
fn a_key_that_is_on_the_token_is_adopted() {
    let (Some(token), Some(openssl)) = (Token::new(), system_program("openssl")) else {
        return;
    };
    let keys = [
        ("01", KeyAlgorithm::EcdsaP256),
        ("02", KeyAlgorithm::Rsa2048),
        ("03", KeyAlgorithm::EcdsaP384),
    ]
    .map(|(id, algorithm)| {
        let key = PrivateKey::generate(algorithm).unwrap();
        token
            .folder
            .write(format!("{id}.key"), key.expose_pem(KeyEncoding::Pkcs8));
        token.tool(&format!(
            "--import {id}.key --token 'prod ca' --label key-{id} --id {id}"
        ));
        token
            .folder
            .run(
                &openssl,
                &format!("req -x509 -key {id}.key -subj /CN=ca-{id} -days 900 -out {id}.crt"),
            )
            .ok();
        key
    });
    let project = Folder::with_spec(&format!(
        "{OFFLINE}keysets:
          - {{name: etcd-peers-ca, signer: 'pkcs11:token=prod%20ca;object=key-01'}}
          - {{name: etcd-clients-ca, signer: 'pkcs11:token=prod%20ca'}}\n"
    ));
    let certificate = |id: &str| token.folder.path(format!("{id}.crt")).display().to_string();
    token
        .pki(
            &project,
            &format!("import {} --keyset etcd-clients-ca", certificate("02")),
        )
        .ok()
        .never_says("was not found");
    token.pki(&project, "apply").ok();
    token.pki(&project, "rotate stage etcd-peers-ca").ok();
    token
        .pki(
            &project,
            &format!("rotate stage etcd-clients-ca --cert {}", certificate("03")),
        )
        .ok();

    let [peers, clients] = ["peers", "clients"]
        .map(|side| chain(&project.path(format!("out/members/a/{side}-ca.crt"))));
    assert_eq!(
        [&peers[0], &clients[0], &clients[1]].map(|ca| ca.public_key()),
        keys.each_ref().map(PrivateKey::public_key)
    );
    assert_eq!((keys_in_store(&project), token.key_pairs()), (0, 4));
    project.pki("verify --strict").ok();
}

#[test]
fn a_requested_ca_can_have_its_key_on_the_token() {
    let (Some(token), Some(openssl)) = (Token::new(), system_program("openssl")) else {
        return;
    };
    let project = Folder::with_spec(&format!(
        "{OFFLINE}keysets: [{{name: etcd-peers-ca, parent: csr, signer: 'pkcs11:token=prod%20ca'}}]\n"
    ));
    token.pki(&project, "apply").ok();
    for arguments in [
        "req -x509 -newkey ed25519 -nodes -subj /CN=root -days 900 -keyout root.key -out root.crt",
        "x509 -req -in out/requests/etcd-peers-ca.csr -CA root.crt -CAkey root.key -days 800 -copy_extensions copyall -out signed.crt",
    ] {
        project.run(&openssl, arguments).ok();
    }
    project.pki("import signed.crt root.crt").ok();
    token.pki(&project, "apply").ok();
    project.pki("verify --strict").ok();
    assert_eq!((keys_in_store(&project), token.key_pairs()), (1, 1));
}

fn signed_on(uri: &str, more: &str) -> Folder {
    Folder::with_spec(&format!(
        "{OFFLINE}keysets: [{{name: etcd-peers-ca, signer: '{uri}', {more}}}]\n"
    ))
}

#[test]
fn a_token_may_have_any_label_and_only_raw_rsa() {
    let Some(token) = Token::new() else { return };
    token.tool("--init-token --free --label 'spin=module-1;a?' --so-pin 12345678");
    let settings = token.folder.read("softhsm2.conf")
        + "slots.mechanisms = CKM_RSA_PKCS_KEY_PAIR_GEN,CKM_RSA_PKCS\n";
    token.folder.write("softhsm2.conf", settings);
    let uri = "pkcs11:token=spin=module-1%3Ba%3F;library-manufacturer=";
    token
        .pki(&signed_on(&format!("{uri}Other"), ""), "apply")
        .exits(2)
        .says("no token matches");
    let project = signed_on(&format!("{uri}SoftHSM"), "key: rsa-2048");
    token.pki(&project, "apply").ok();
    project.pki("verify --strict").ok();
    assert_eq!(token.key_pairs(), 1);
}

#[test]
fn a_key_may_need_a_login_for_each_signature() {
    let Some(token) = Token::new() else { return };
    token.run_inside("make_keys_that_need_a_login_for_each_signature");
    let project = signed_on("pkcs11:token=prod%20ca;object=rsa", "");
    token.pki(&project, "apply").ok();
    project.pki("verify --strict").ok();

    // SoftHSM 2.6 has no ECDSA in parts.
    let project = signed_on("pkcs11:token=prod%20ca;object=ecdsa", "");
    token
        .pki(&project, "apply")
        .exits(2)
        .says("CKA_ALWAYS_AUTHENTICATE");
}

/// SoftHSM behind a module that refuses a public key whose `CKA_PRIVATE` is, or is not, stated.
const PICKY_MODULE: &str = r#"
#include <dlfcn.h>
typedef unsigned long Number;
typedef struct { Number type; void *value; Number size; } Attribute;
typedef Number Generate(Number, void *, Attribute *, Number, Attribute *, Number, Number *, Number *);
static struct { void *before[60]; Generate *generate; void *after[8]; } ours, *theirs;

static Number generate(Number session, void *mechanism, Attribute *public, Number count,
                       Attribute *private, Number private_count, Number *first, Number *second) {
    int is_stated = 0;
    for (Number i = 0; i < count; i++) is_stated |= public[i].type == 2;
    if (is_stated == REFUSED) return 0xd1; /* CKR_TEMPLATE_INCONSISTENT */
    return theirs->generate(session, mechanism, public, count, private, private_count, first, second);
}

Number C_GetFunctionList(void **list) {
    Number (*get)(void *) = dlsym(dlopen(MODULE, RTLD_NOW), "C_GetFunctionList");
    get(&theirs);
    ours = *theirs;
    ours.generate = generate;
    *list = &ours;
    return 0;
}
"#;

#[test]
fn a_token_may_have_its_own_rule_on_public_keys() {
    for refused in [0, 1] {
        let (Some(mut token), Some(cc)) = (Token::new(), system_program("cc")) else {
            return;
        };
        token.folder.write("picky.c", PICKY_MODULE);
        let macros = format!("-DREFUSED={refused} '-DMODULE={:?}'", token.module);
        token
            .folder
            .run(cc, &format!("-shared -fPIC {macros} -o picky.so picky.c"))
            .ok();
        token.module = token.folder.path("picky.so");
        let project = signed_on("pkcs11:token=prod%20ca", "");
        token.pki(&project, "apply").ok();
        token.pki(&project, "apply --renew").ok();
        assert_eq!(token.key_pairs(), 1);
    }
}
