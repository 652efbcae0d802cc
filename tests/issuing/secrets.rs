use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{KeyAlgorithm, KeyEncoding, Keyset, Request, Secret, SecretError, TrustBundle};
use serde_json::{Value, json};

use crate::{NOW, foreign_ca};

#[test]
fn a_tls_secret_has_the_keys_of_cert_manager() {
    let keyset = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    let leaf = keyset.issue(&Request::client("a"), NOW).unwrap();
    let secret = Secret::tls("a", &leaf, &keyset.trust_bundle())
        .unwrap()
        .with_namespace("ns")
        .unwrap();
    let key = leaf.private_key().expose_pem(KeyEncoding::Traditional);
    let [ca, crt, key] =
        [keyset.trust_bundle().to_pem(), leaf.chain_pem(), key].map(|pem| STANDARD.encode(pem));

    assert_eq!(
        secret.to_yaml(),
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n  namespace: ns\ntype: kubernetes.io/tls\ndata:\n  ca.crt: {ca}\n  tls.crt: {crt}\n  tls.key: {key}\n"
        )
    );
    assert_eq!(
        serde_json::from_str::<Value>(&secret.to_json()).unwrap(),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "ns"},
               "type": "kubernetes.io/tls", "data": {"ca.crt": ca, "tls.crt": crt, "tls.key": key}})
    );
    assert!(
        !format!("{secret:?}").contains("45, 45"),
        "Debug shows the bytes of PEM"
    );
}

#[test]
fn words_that_yaml_would_misread_are_quoted() {
    for word in [
        "no",
        "on",
        "y",
        "null",
        "true",
        "123",
        "0123",
        "1e3",
        "0x1f",
        "1.5",
        "2030-01-02",
    ] {
        let secret = Secret::trust(word, &TrustBundle::default())
            .unwrap()
            .with_label(word, word)
            .unwrap();
        let yaml = secret.to_yaml().replace('\'', "\"");
        assert!(
            yaml.contains(&format!(
                "  name: \"{word}\"\n  labels:\n    \"{word}\": \"{word}\"\n"
            )),
            "{yaml}"
        );
    }
}

#[test]
fn the_rules_of_the_api_server_hold() {
    let secret = |name: &str| Secret::trust(name, &TrustBundle::default());
    secret(&"a".repeat(253)).unwrap();
    for name in ["", "A", "a_b", "-a", "a..b", "a.-b", &"a".repeat(254)] {
        assert_eq!(
            secret(name).unwrap_err(),
            SecretError::Name { name: name.into() }
        );
    }
    let expected = SecretError::Namespace {
        namespace: "a.b".into(),
    };
    assert_eq!(
        secret("a").unwrap().with_namespace("a.b").unwrap_err(),
        expected
    );
    let (key, value) = ("example.com/sha".to_owned(), "f".repeat(64));
    assert_eq!(
        secret("a").unwrap().with_label(&key, &value).unwrap_err(),
        SecretError::Label { key, value }
    );

    let padding = rcgen::CustomExtension::from_oid_content(&[1, 2, 3], vec![0; 400_000]);
    let huge: TrustBundle = (0..2)
        .map(|_| foreign_ca(|ca| ca.custom_extensions = vec![padding.clone()]).0)
        .collect();
    assert_eq!(
        Secret::trust("a", &huge).unwrap_err(),
        SecretError::TooLarge {
            bytes: huge.to_pem().len()
        }
    );
}
