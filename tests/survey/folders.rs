//! Pairing and inference among loose files.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, Inspection, Request, Survey};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use time::Duration;

use crate::fixture::*;

#[test]
fn a_key_is_found_under_any_name_and_in_the_certificates_own_file() {
    let (folder, ca) = (Folder::new(), ca("etcd-ca"));
    let [apart, joined] = ["apart", "joined"].map(|name| issue(&ca, Request::client(name), &[]));
    folder.write("roots/trusted", ca.trust_bundle().to_pem());
    folder.write("certs/fullchain.pem", apart.chain_pem());
    write_private(&folder, "private/secret", key_pem(&apart));
    write_private(
        &folder,
        "joined.pem",
        joined.chain_pem() + &key_pem(&joined),
    );

    let report = survey(&folder, &["."]);
    assert_findings(&report, &[]);
    let checked = &json(&report)["checked"];
    assert!(
        checked[0]["key"]
            .as_str()
            .unwrap()
            .ends_with("private/secret")
    );
    assert!(
        checked[0]["ca"]
            .as_str()
            .unwrap()
            .ends_with("roots/trusted")
    );
    assert_eq!(checked[1]["key"], checked[1]["file"]);
}

#[test]
fn a_name_gives_the_role_even_where_the_usages_do_not_allow_it() {
    let ca = LaxCa::new("ca", 500);
    let (serves, _) = ca.sign("a", &["192.0.2.1"], &[ServerAuth]);
    let judge = |name| survey_bytes(&[("ca.crt", &ca.pem), (name, &serves)]);
    assert_findings(
        &judge("peer.crt"),
        &[(Error, Code::UsageMissing, "peer.crt")],
    );
    assert_findings(
        &judge("peers/me.crt"),
        &[(Error, Code::UsageMissing, "me.crt")],
    );
    assert_findings(
        &judge("server.crt"),
        &[(Warning, Code::UsageMissing, "server.crt")],
    );
    assert_findings(&judge("apiserver.crt"), &[]);

    let (calls, _) = ca.sign("a", &[], &[ClientAuth]);
    let report = survey_bytes(&[("ca.crt", &ca.pem), ("proxy-client.pem", &calls)]);
    assert_findings(
        &report,
        &[(Error, Code::ProxyCommonName, "proxy-client.pem")],
    );
}

#[test]
fn nothing_to_check_is_no_pass() {
    let folder = Folder::new();
    folder.write("notes/todo.txt", "renew");
    write_private(&folder, "notes/lone.key", LaxCa::new("ca", 1).key);
    let report = survey(&folder, &["notes"]);
    assert_findings(&report, &[(Error, Code::NothingToCheck, "notes")]);
    assert_says(&report, "todo.txt");
}

#[test]
fn leaves_whose_ca_is_absent_give_one_error() {
    let ca = ca("etcd-ca");
    let [a, b] = ["a", "b"].map(|name| issue(&ca, Request::client(name), &[]).chain_pem());
    let report = survey_bytes(&[("a.crt", &a), ("b.crt", &b)]);
    assert_findings(&report, &[(Error, Code::UnknownIssuer, "a.crt")]);
    assert_says(
        &report,
        "no CA among the inputs is CN=etcd-ca, which signed a.crt and b.crt",
    );
}

#[test]
fn one_leaf_of_an_earlier_ca_is_blamed_and_not_the_ca() {
    let (old, new) = (ca("etcd-ca"), ca("etcd-ca"));
    let report = survey_bytes(&[
        ("ca.crt", &new.trust_bundle().to_pem()),
        ("a.crt", &issue(&new, Request::client("a"), &[]).chain_pem()),
        ("b.crt", &issue(&old, Request::client("b"), &[]).chain_pem()),
    ]);
    assert_findings(&report, &[(Error, Code::IssuerKeyDiffers, "b.crt")]);
}

#[test]
fn an_expired_ca_is_an_error_only_if_it_is_needed() {
    let (old, new) = (LaxCa::new("old", -1), LaxCa::new("new", 500));
    let (leaf, _) = new.sign("a", &[], &[ClientAuth]);
    let bundle = old.pem.clone() + &new.pem;
    assert_findings(&survey_bytes(&[("ca.crt", &bundle), ("a.crt", &leaf)]), &[]);

    let beside = survey_bytes(&[
        ("old.crt", &old.pem),
        ("ca.crt", &new.pem),
        ("a.crt", &leaf),
    ]);
    assert_findings(&beside, &[(Warning, Code::Expired, "old.crt")]);
    assert_findings(
        &survey_bytes(&[("ca.crt", &old.pem)]),
        &[(Error, Code::Expired, "ca.crt")],
    );

    let [a, b] = ["a", "b"].map(|name| old.sign(name, &[], &[ClientAuth]).0);
    let relied_on = survey_bytes(&[("ca.crt", &bundle), ("a.crt", &a), ("b.crt", &b)]);
    assert_findings(&relied_on, &[(Error, Code::Expired, "ca.crt")]);
}

#[test]
fn a_ca_key_must_fit() {
    let (ca, other) = (LaxCa::new("ca", 500), LaxCa::new("ca", 500));
    assert_findings(
        &survey_bytes(&[("ca.crt", &ca.pem), ("ca.key", &ca.key)]),
        &[],
    );
    let report = survey_bytes(&[("ca.crt", &ca.pem), ("ca.key", &other.key)]);
    assert_findings(&report, &[(Error, Code::KeyMismatch, "ca.key")]);
}

#[test]
fn a_stray_key_beside_a_leaf_without_one_is_suspect() {
    let ca = LaxCa::new("ca", 500);
    let [(leaf, _), (_, key)] = ["a", "b"].map(|name| ca.sign(name, &[], &[ClientAuth]));
    let report = survey_bytes(&[("ca.crt", &ca.pem), ("a.crt", &leaf), ("b.key", &key)]);
    assert_findings(&report, &[(Warning, Code::KeyMismatch, "b.key")]);
}

#[test]
fn an_empty_file_is_judged_as_what_its_name_says() {
    let ca = LaxCa::new("ca", 500);
    let (leaf, key) = ca.sign("a", &[], &[ClientAuth]);
    for empty in ["ca.crt", "tls.crt", "tls.key"] {
        let files = [("ca.crt", &*ca.pem), ("tls.crt", &leaf), ("tls.key", &key)];
        let files = files.map(|(name, text)| (name, if name == empty { "" } else { text }));
        assert_findings(&survey_bytes(&files), &[(Error, Code::NotPem, empty)]);
    }
}

#[test]
fn a_pem_file_is_recognised_however_it_was_saved_and_then_judged_as_etcd_would() {
    let ca = ca("etcd-ca");
    let leaf = issue(&ca, Request::client("a"), &[]);
    let pem = leaf.chain_pem();
    let utf16: Vec<u8> = format!("\u{feff}{pem}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms = [
        (pem.replace('\n', "\r\n").into_bytes(), None),
        (format!("kind: a note\n{pem}").into_bytes(), None),
        (format!("\u{feff}{pem}").into_bytes(), Some(Code::PemBom)),
        (
            pem.lines()
                .flat_map(|line| ["  ", line, "\n"])
                .collect::<String>()
                .into_bytes(),
            Some(Code::PemIndented),
        ),
        (leaf.certificate().der().to_vec(), Some(Code::NotPem)),
        (utf16, Some(Code::PemBom)),
    ];
    for (bytes, code) in forms {
        let folder = Folder::new();
        folder.write("ca.crt", ca.trust_bundle().to_pem());
        folder.write("A.CRT", bytes);
        let expected = Vec::from_iter(code.map(|code| (Error, code, "A.CRT")));
        assert_findings(&survey(&folder, &["."]), &expected);
        assert!(
            Inspection::new(&read(&folder, &["A.CRT"]), NOW)
                .to_string()
                .contains("CN=a")
        );
    }
}

#[test]
fn a_keyset_serves_as_the_ca_and_its_primary_must_be_valid() {
    let (folder, ca) = (Folder::new(), ca("etcd-ca"));
    write_private(
        &folder,
        "store/private/etcd-ca/keyset.yaml",
        ca.to_kops_yaml(),
    );
    folder.write("store/etcd-pki/state.json", "{}");
    folder.write("store/etcd-pki/saved/server.crt", "someone's edit");
    write_pair(
        &folder,
        "backup",
        &issue(&ca, Request::client("backup"), &[]),
    );
    let report = survey(&folder, &["."]);
    assert_findings(&report, &[]);
    assert_eq!(roles(&report), ["backup.crt client"]);

    let later = Survey::new(NOW + Duration::days(4000)).check(&read(&folder, &["store"]));
    assert_findings(&later, &[(Error, Code::Expired, "keyset.yaml")]);
    folder.write("store/private/etcd-ca/keyset.yaml", "kind: Keyset\n");
    assert_findings(
        &survey(&folder, &["store"]),
        &[(Error, Code::Unreadable, "keyset.yaml")],
    );
}

#[cfg(unix)]
#[test]
fn a_key_that_others_can_read_gets_a_warning() {
    let (folder, ca) = (Folder::new(), ca("etcd-ca"));
    folder.write("ca.crt", ca.trust_bundle().to_pem());
    write_pair(&folder, "tls", &issue(&ca, Request::client("a"), &[]));
    set_mode(&folder.path("tls.key"), 0o644);
    let report = survey(&folder, &["."]);
    assert_findings(&report, &[(Warning, Code::KeyReadable, "tls.key")]);
    assert_says(&report, "mode 0644");
}
