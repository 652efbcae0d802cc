//! Secrets in every form that kubectl gives or takes.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::errors::{InputError, ManifestError};
use etcd_pki::{Code, Inputs, Request, Survey};
use serde_json::json as object;

use crate::fixture::*;

/// `ca.crt`, `tls.crt` and `tls.key`.
fn values() -> [(&'static str, String); 3] {
    let ca = ca("etcd-ca");
    let peer = issue(&ca, Request::peer("a"), &["192.0.2.1"]);
    [
        ("ca.crt", ca.trust_bundle().to_pem()),
        ("tls.crt", peer.chain_pem()),
        ("tls.key", key_pem(&peer)),
    ]
}

fn yaml(values: &[(&str, String); 3]) -> String {
    secret(
        "a-peer",
        &values.each_ref().map(|(key, value)| (*key, value.as_str())),
    )
}

fn refusal(text: &str) -> ManifestError {
    match Inputs::new().add_bytes("secret.yaml", text) {
        Err(InputError::Manifest { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_form_gives_the_same_report() {
    let values = values();
    let clean = yaml(&values);
    let map = |encode: fn(&String) -> String| -> serde_json::Map<_, _> {
        values
            .iter()
            .map(|(key, value)| (key.to_string(), encode(value).into()))
            .collect()
    };
    let bare = object!({"metadata": {"name": "a-peer"}, "data": map(|value| base64(value))});
    let mut whole = bare.clone();
    whole["kind"] = "Secret".into();
    let mut overridden = whole.clone();
    overridden["data"]["tls.key"] = base64("old").into();
    overridden["stringData"] = map(String::clone).into();
    let mut wrapped = whole.clone();
    wrapped["data"] = map(|value| base64(value).replace("LS0t", "LS0t\n")).into();
    let block = |(key, value): &(&str, String)| {
        format!("  {key}: |\n    {}\n", value.trim().replace('\n', "\n    "))
    };
    let plain: String = values.iter().map(block).collect();

    let texts = [
        whole.to_string(),
        format!("{whole:#}").replace("  ", "\t"),
        overridden.to_string(),
        wrapped.to_string(),
        object!({"kind": "List", "items": [{"kind": "Namespace"}, whole]}).to_string(),
        object!({"kind": "SecretList", "items": [bare]}).to_string(),
        format!("kind: Secret\nmetadata: {{name: a-peer}}\nstringData:\n{plain}"),
        format!("---\nkind: Namespace\n---\n# ours\n{clean}---\n"),
        format!("\u{feff}{}", clean.replace('\n', " \r\n")),
        clean
            .replace("kind: Secret", "Kind: secret")
            .replace("\ndata:", "\nData:"),
    ];
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();

    let expected = survey_bytes(&[("stdin", &clean)]);
    assert_findings(&expected, &[]);
    assert_eq!(roles(&expected), ["tls.crt peer"]);
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let mut inputs = Inputs::new();
        let report = Survey::new(NOW).check(inputs.add_bytes("stdin", bytes).unwrap());
        assert_eq!(report.to_json(), expected.to_json());
    }
}

#[test]
fn a_value_in_base64_twice_over_is_named() {
    for index in 0..3 {
        let mut values = values();
        values[index].1 = base64(&values[index].1);
        let file = format!("secret.yaml#a-peer/{}", values[index].0);
        let report = survey_bytes(&[("secret.yaml", &yaml(&values))]);
        assert_findings(&report, &[(Error, Code::ExtraBase64, &file)]);
    }
}

#[test]
fn a_secret_is_judged_by_its_own_ca_even_with_the_right_one_beside_it() {
    let mut values = values();
    let right = std::mem::replace(&mut values[0].1, ca("other").trust_bundle().to_pem());
    let report = survey_bytes(&[("secret.yaml", &yaml(&values)), ("ca.crt", &right)]);
    assert_findings(&report, &[(Error, Code::UnknownIssuer, "a-peer/ca.crt")]);
}

#[test]
fn what_the_api_server_would_refuse_is_refused_with_its_cause() {
    let with = |value| format!("kind: Secret\nmetadata: {{name: a}}\ndata:\n  tls.key: {value}\n");
    let error = refusal(&with("-----BEGIN PRIVATE KEY-----"));
    assert!(matches!(&error, ManifestError::NotBase64 { line: 4, key } if key == "tls.key"));
    assert!(!error.to_string().contains("BEGIN"));
    assert_eq!(
        refusal(&with("ENC[AES256_GCM,data:abc]")),
        ManifestError::Sealed { line: 4 }
    );
    for template in ["{{ .Values.key | b64enc }}", "'{{ key }}'"] {
        assert_eq!(
            refusal(&with(template)),
            ManifestError::Template { line: 4 }
        );
    }
}

#[test]
fn a_broken_secret_in_a_folder_fails_the_check_and_other_yaml_does_not() {
    let folder = Folder::new();
    folder.write("good.yaml", yaml(&values()));
    folder.write("other.yaml", "a: [");
    assert_findings(&survey(&folder, &["."]), &[]);
    folder.write("broken.yaml", "kind: Secret\ndata: [");
    assert_findings(
        &survey(&folder, &["."]),
        &[(Error, Code::Unreadable, "broken.yaml")],
    );
}

#[test]
fn a_ca_key_among_the_leaves_of_a_secret_gets_a_warning() {
    let ca = LaxCa::new("ca", 500);
    let (leaf, _) = ca.sign("a", &[], &[]);
    let values = [
        ("ca.crt", &*ca.pem),
        ("ca.key", &ca.key),
        ("client.crt", &leaf),
    ];
    let judge = |values| survey_bytes(&[("pki.yaml", &secret("pki", values))]);
    assert_findings(
        &judge(&values),
        &[(Warning, Code::CaKeyExposed, "pki.yaml#ca.key")],
    );
    assert_findings(&judge(&values[..2]), &[]);
}

#[test]
fn a_mistyped_kind_or_an_empty_export_does_not_pass_in_silence() {
    let clean = yaml(&values());
    for kind in [
        "kind: Secret.",
        "kind: Secrets",
        "kind: Ｓｅｃｒｅｔ",
        "type: Opaque",
    ] {
        let error = refusal(&clean.replace("kind: Secret", kind));
        assert!(error.to_string().contains("expected a `kind`"), "{error}");
    }
    let report = survey_bytes(&[("sound.yaml", &clean), ("stdin", "\n")]);
    assert_findings(&report, &[(Error, Code::NotPem, "stdin")]);
}

#[test]
fn a_secret_that_has_lost_its_shape_is_refused() {
    let clean = yaml(&values());
    let slips = [
        (clean.replace("\ndata:", "\ndta:"), "unknown field `dta`"),
        (
            clean
                .replace("  tls.crt", "tls.crt")
                .replace("  tls.key", "tls.key"),
            "unknown field `tls.crt`",
        ),
        (clean.replace("tls.key:", "tls.key\u{a0}:"), "odd space"),
        (
            "apiVersion: v1\ndata: {ca.crt: YQ==}".to_owned(),
            "expected a `kind`",
        ),
        (clean.chars().flat_map(|c| [c, '\0']).collect(), "UTF-16"),
    ];
    for (text, cause) in slips {
        let error = refusal(&text).to_string();
        assert!(error.contains(cause), "{error}");
    }
    let keyless = clean.replace("tls.key", "other") + "type: kubernetes.io/tls\n";
    assert_findings(
        &survey_bytes(&[("a-peer.yaml", &keyless)]),
        &[(Error, Code::FileMissing, "#tls.key")],
    );
}

#[test]
fn json_values_may_follow_each_other() {
    let data: serde_json::Map<_, _> = values()
        .map(|(key, text)| (key.to_owned(), text.into()))
        .into_iter()
        .collect();
    let one = |name| {
        format!(
            "{:#}\n",
            object!({"kind": "Secret", "metadata": {"name": name}, "stringData": data})
        )
    };
    assert_eq!(
        roles(&survey_bytes(&[("stdin", &(one("a") + &one("b")))])).len(),
        2
    );
}

#[test]
fn another_programs_secret_from_a_public_ca_is_no_error() {
    let (leaf, _) = LaxCa::new("public", 500).sign("www", &["www.example"], &[]);
    let judge = |name| {
        survey_bytes(&[
            ("a.yaml", &yaml(&values())),
            ("b.yaml", &secret(name, &[("tls.crt", &leaf)])),
        ])
    };
    assert_findings(
        &judge("ingress"),
        &[(Warning, Code::CannotJudge, "ingress/tls.crt")],
    );
    assert_findings(
        &judge("etcd"),
        &[(Error, Code::UnknownIssuer, "etcd/tls.crt")],
    );
}
