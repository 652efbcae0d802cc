//! Version 1 of the store and of `pki.lock`, written out here without the crate's own writer.
//!
//! A later release must open what this builds. Do not change it to follow the code.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{KeyAlgorithm, KeyEncoding, Keyset, PrivateKey, Request, Revocation};
use serde_json::{Value, json};

use crate::support::snapshot;
use crate::{NOW, Site, notices, steps};

const SPEC: &str = "version: 1\nlayout: caas\nname: v\nkey: ecdsa-p256\nmembers: [{name: a, hosts: [192.0.2.1]}]\nclients: [{name: c, key: csr}]\n";

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    digest(&SHA256, bytes.as_ref())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn pkcs8(key: &PrivateKey) -> String {
    key.expose_pem(KeyEncoding::Pkcs8)
        .lines()
        .filter(|line| !line.starts_with('-'))
        .collect()
}

#[test]
fn a_version_1_store_opens_whole_and_only_gains_an_id() {
    let site = Site::new(SPEC);
    let mut keyset = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    keyset.stage(KeyAlgorithm::EcdsaP256, NOW).unwrap();
    keyset.promote(NOW).unwrap();
    keyset.retire(NOW).unwrap();
    site.write("store/private/etcd-ca/keyset.yaml", keyset.to_kops_yaml());
    let [old, ca] =
        [0, 1].map(|index| sha256(keyset.generations()[index].certificate().unwrap().der()));
    let lock = format!(
        "version: 1\nspec:\n  file: pki.yaml\n  name: v\nkeysets:\n  etcd-ca:\n    revision: 5\n    revoked: 1\n    cas:\n    - sha256: {old}\n      state: distrusted\n    - sha256: {ca}\n      state: primary\n"
    );
    site.write("pki.lock", &lock);

    let server = keyset
        .issue(
            &Request::peer("legacy").hosts(["192.0.2.1", "lb"].map(|host| host.parse().unwrap())),
            NOW,
        )
        .unwrap();
    let client = keyset.issue(&Request::client("c"), NOW).unwrap();
    let end = "2031-06-01T12:00:00Z";
    let state = json!({
        "keysets": {"etcd-ca": {
            "revision": 5,
            "standing": sha256(format!("{old} distrusted\n{ca} primary\n")),
            "steppedAt": "2030-06-01T11:00:00.5Z",
            "deployed": {"primary": ca, "trusted": [ca]},
            "retired": [old],
            "issued": [
                {"serial": "4abc", "leaf": "clients/gone", "key": sha256("a key"), "notAfter": end},
                {"serial": "4def", "leaf": null, "subject": "CN=ops", "key": sha256("a key"), "notAfter": end},
            ],
            "revoked": {"07": {"at": "2030-06-01T11:30:00Z", "notAfter": null}},
            "revokedKeys": [sha256("a lost key")],
            "crl": {"number": 4, "signer": ca, "revoked": 1, "der": STANDARD.encode("the stored CRL")},
        }},
        "leaves": {
            "a/server": {
                "keyset": "etcd-ca", "signer": ca, "role": "peer",
                "chain": [STANDARD.encode(server.certificate().der())],
                "key": pkcs8(server.private_key()),
                "inherited": {"subject": {"commonName": "legacy", "organizations": []}, "hosts": ["lb"]},
            },
            "clients/c": {
                "keyset": "etcd-ca", "signer": ca, "role": "client",
                "chain": [STANDARD.encode(client.certificate().der())],
                "key": null,
            },
        },
        "outputs": {"current": ["clients/c/tls.crt"], "former": ["clients/gone/tls.crt"], "digests": [sha256("ours")]},
    });
    let text = state.to_string();
    site.write(
        "store/etcd-pki/state.json",
        format!(
            r#"{{"version":1,"state":{text},"sha256":"{}"}}"#,
            sha256(&text)
        ),
    );
    site.write("out/clients/gone/tls.crt", "ours");

    let plan = site.apply().unwrap();
    assert_eq!(
        (steps(&plan), notices(&plan), plan.restart()),
        (vec![], vec!["unlisted"], &[][..])
    );
    assert_eq!(
        site.read("out/nodes/a/etc/etcd/ssl/etcd1-key.pem"),
        server.private_key().expose_pem(KeyEncoding::Traditional)
    );
    assert_eq!(site.read("out/clients/c/tls.crt"), client.chain_pem());
    assert_eq!(site.read("out/crl/etcd-ca.crl"), "the stored CRL");
    assert!(!site.path("out/clients/gone").exists());

    let written: Value = serde_json::from_str(&site.read("store/etcd-pki/state.json")).unwrap();
    let store = &written["state"]["store"];
    assert_eq!((&store["name"], &store["commit"]), (&json!("v"), &json!(1)));
    let seen = format!(
        "store:\n  id: {}\n  editions: 1\n",
        store["id"].as_str().unwrap()
    );
    let lock = lock.replace("keysets:", &(seen + "keysets:")) + "    serials:\n    - 07\n";
    let lock_file = || {
        site.read("pki.lock")
            .split_once('\n')
            .unwrap()
            .1
            .replace('"', "")
    };
    assert_eq!(lock_file(), lock);
    assert_eq!(
        (
            &written["version"],
            &written["state"]["keysets"],
            &written["state"]["leaves"]
        ),
        (&json!(3), &state["keysets"], &state["leaves"])
    );
    let files: Vec<_> = snapshot(&site.path("store"))
        .into_keys()
        .map(|path| path.display().to_string())
        .collect();
    assert_eq!(
        files,
        [
            ".gitignore",
            "etcd-pki/lock",
            "etcd-pki/state.json",
            "private/etcd-ca/keyset.yaml"
        ]
    );

    let plan = site
        .project()
        .revoke(&Revocation::new("gone"), NOW)
        .unwrap();
    assert_eq!(
        steps(&plan),
        [
            "revoke 4abc: asked for",
            "revoke 4def: asked for",
            "sign-crl etcd-ca: revocation"
        ]
    );
    let raised = lock
        .replace("revision: 5", "revision: 6")
        .replace("revoked: 1", "revoked: 3")
        + "    - 4abc\n    - 4def\n";
    assert_eq!(lock_file(), raised);
}
