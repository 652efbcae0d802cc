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

/// `ca.crt`, and the pairs `server` and `peer`.
fn member(ca: &etcd_pki::Keyset) -> Folder {
    let folder = Folder::new();
    folder.write("ca.crt", ca.trust_bundle().to_pem());
    for stem in ["server", "peer"] {
        write_pair(
            &folder,
            stem,
            &issue(ca, Request::peer("a"), &["192.0.2.1"]),
        );
    }
    folder
}

#[test]
fn half_a_pair_does_not_pass() {
    let key = rcgen::KeyPair::generate().unwrap();
    let request = rcgen::CertificateParams::default()
        .serialize_request(&key)
        .unwrap()
        .pem()
        .unwrap();
    let cases = [
        ("server.crt", None, (Error, Code::FileMissing, "server.key")),
        (
            "server.key",
            None,
            (Warning, Code::FileMissing, "server.crt"),
        ),
        (
            "server.crt",
            Some(request),
            (Error, Code::ForeignBlock, "server.crt"),
        ),
        (
            "server.key",
            Some(key.public_key_pem()),
            (Error, Code::KeyUnusable, "server.key"),
        ),
    ];
    for (file, content, finding) in cases {
        let folder = member(&ca("etcd-ca"));
        match content {
            Some(content) => drop(folder.write(file, content)),
            None => std::fs::remove_file(folder.path(file)).unwrap(),
        }
        assert_findings(&survey(&folder, &["."]), &[finding]);
    }

    let folder = member(&ca("etcd-ca"));
    let swapped = [
        ("ca.crt", "ca.crt"),
        ("tls.crt", "peer.key"),
        ("tls.key", "peer.crt"),
    ];
    let swapped = swapped.map(|(name, source)| (name, folder.read(source)));
    let report = survey_bytes(
        &swapped
            .each_ref()
            .map(|(name, text)| (*name, text.as_str())),
    );
    assert_findings(&report, &[(Error, Code::ForeignBlock, "tls.crt")]);
}

#[test]
fn copies_kept_aside_neither_hide_a_fault_nor_are_one() {
    for backup in ["ca.crt.bak", "ca.crt.20270131", "ca.crt~", "ca-old.crt"] {
        let folder = member(&ca("etcd-ca"));
        folder.write("server.crt.old", "damaged");
        folder.write(backup, folder.read("ca.crt"));
        assert_findings(&survey(&folder, &["."]), &[]);
        folder.write("ca.crt", ca("etcd-ca").trust_bundle().to_pem());
        assert_findings(
            &survey(&folder, &["."]),
            &[(Error, Code::IssuerKeyDiffers, "/ca.crt")],
        );
    }

    let folder = member(&ca("etcd-ca"));
    write_private(&folder, "server-key.pem", folder.read("server.key"));
    folder.write("server.key", folder.read("peer.key"));
    assert_findings(
        &survey(&folder, &["."]),
        &[(Error, Code::KeyMismatch, "server.key")],
    );
}

#[test]
fn a_leaf_is_not_taken_for_a_ca_by_its_name_or_its_flag() {
    let ca = LaxCa::new("ca", 500);
    let (leaf, _) = ca.sign("a", &["192.0.2.1"], &[]);
    assert_eq!(
        roles(&survey_bytes(&[
            ("ca.pem", &ca.pem),
            ("etcd-us-ca-1.pem", &leaf)
        ])),
        ["etcd-us-ca-1.pem server"]
    );

    let mut params = params("etcd", &["192.0.2.1"], -1);
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let own = params
        .self_signed(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
        .pem();
    let report = survey_bytes(&[("other/ca.pem", &ca.pem), ("etcd.crt", &own)]);
    assert_findings(&report, &[(Error, Code::Expired, "etcd.crt")]);
}

#[test]
fn a_server_may_have_a_ca_of_its_own_and_the_api_server_must_use_etcds() {
    let [servers, clients] = ["servers", "clients"].map(|name| LaxCa::new(name, 500));
    let (server, _) = servers.sign("a", &["192.0.2.1"], &[]);
    let split = [
        ("server-ca.crt", &*servers.pem),
        ("clients-ca.crt", &clients.pem),
        ("server.crt", &server),
    ];
    assert_findings(&survey_bytes(&split), &[]);

    let (client, _) = clients.sign("api", &[], &[ClientAuth]);
    let report = survey_bytes(&[
        ("pki/ca.crt", &clients.pem),
        ("pki/apiserver-etcd-client.crt", &client),
        ("pki/etcd/ca.crt", &servers.pem),
        ("pki/etcd/server.crt", &server),
    ]);
    assert_findings(
        &report,
        &[(Error, Code::UnknownIssuer, "apiserver-etcd-client.crt")],
    );
}

#[test]
fn every_crl_counts() {
    let ca = LaxCa::new("ca", 500);
    let (leaf, _) = ca.sign("a", &[], &[ClientAuth]);
    let folder = Folder::new();
    folder.write("ca.crt", &ca.pem);
    folder.write("a.crt", &leaf);
    folder.write("first.crl", ca.crl(None));
    assert_findings(&survey(&folder, &["."]), &[]);
    folder.write("second.crl", ca.crl(Some(&leaf)));
    folder.write("crl.pem", "");
    assert_findings(
        &survey(&folder, &["."]),
        &[
            (Error, Code::Revoked, "a.crt"),
            (Error, Code::CrlFormat, "crl.pem"),
        ],
    );
}
