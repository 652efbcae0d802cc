//! Findings about issuers and dates.

use etcd_pki::{RawFile, Role};
use time::Duration;

use crate::bundle::{Bundle, summary};
use crate::forge::der::{self, int, name, null, oid, pem, seq, tlv};
use crate::forge::key::{RSA_768, RSA_1024, RSA_2048};
use crate::forge::*;

#[test]
fn a_sound_bundle_passes_in_each_role() {
    for role in [Role::Server, Role::Peer, Role::Client] {
        Bundle::leaf(Draft::leaf()).role(role).passes();
    }
    Bundle::through(&Draft::leaf(), &Draft::ca("middle"), &Draft::ca("root")).passes();
}

#[test]
fn an_expiry_is_charged_to_the_file_that_holds_it() {
    Bundle::leaf(Draft::leaf().days(-9, -3)).gives(
        "error expired tls.crt",
        "the certificate expired at 2030-05-29T12:00:00Z, 3 days ago",
    );
    Bundle::root(Draft::ca("ca").days(-99, -3))
        .gives("error expired ca.crt", "the CA CN=ca expired");
    Bundle::through(
        &Draft::leaf(),
        &Draft::ca("middle").days(-99, -3),
        &Draft::ca("root"),
    )
    .gives("error expired tls.crt", "the CA CN=middle expired");
}

#[test]
fn both_ends_of_the_validity_count_as_valid() {
    Bundle::leaf(Draft::leaf().days(0, 0)).gives("warning expires-soon tls.crt", "in 0 seconds");
}

#[test]
fn a_clock_that_is_behind_is_one_cause() {
    Bundle::of(&Draft::leaf().days(2, 99), &Draft::ca("ca").days(1, 999)).gives(
        "error not-yet-valid tls.crt",
        "not valid until 2030-06-03T12:00:00Z, in 2 days",
    );
    Bundle::root(Draft::ca("ca").days(1, 999)).gives("error not-yet-valid ca.crt", "clocks");
}

#[test]
fn the_expiry_window_is_thirty_days_unless_set() {
    Bundle::leaf(Draft::leaf().days(-99, 30)).gives("warning expires-soon tls.crt", "in 30 days");
    let bundle = Bundle::leaf(Draft::leaf().days(-99, 31));
    bundle.passes();

    let verifier = bundle.verifier().expiry_window(Duration::days(60));
    let report = verifier.check_files(RawFile::new("tls.crt", &bundle.cert), None, Role::Peer);
    assert_eq!(summary(&report), ["warning expires-soon tls.crt"]);
}

#[test]
fn the_expiry_that_matters_is_the_earliest_along_the_chain() {
    let report =
        Bundle::root(Draft::ca("ca").days(-99, 90)).finds(&["warning outlives-issuer tls.crt"]);
    assert_eq!(report.expires(), Some(NOW + Duration::days(90)));
    Bundle::root(Draft::ca("ca").days(-99, 9)).gives("warning expires-soon ca.crt", "CN=ca");
}

#[test]
fn a_superseded_ca_is_no_finding() {
    let (leaf, ca) = (Draft::leaf(), Draft::ca("ca"));
    let expired = Draft::ca("old").days(-99, -1).self_signed();
    let earlier = ca.clone().days(-99, 5).self_signed();
    let report = Bundle::of(&leaf, &ca)
        .ca(expired + &earlier + &ca.self_signed())
        .finds(&[]);
    assert_eq!(report.expires(), Some(NOW + Duration::days(365)));
}

#[test]
fn an_unknown_issuer_is_told_from_a_remade_one() {
    let bundle = || Bundle::leaf(Draft::leaf());
    bundle().ca(Draft::ca("other").self_signed()).gives(
        "error unknown-issuer tls.crt",
        "signed by `CN=ca`, but ca.crt holds `CN=other`",
    );
    bundle().ca(Draft::ca("ca").self_signed()).gives(
        "error issuer-key-differs tls.crt",
        "the CA of that name in ca.crt has another key",
    );

    let leaf = Draft::leaf();
    bundle()
        .cert(leaf.self_signed())
        .key(leaf.key.pem())
        .gives("error unknown-issuer tls.crt", "self-signed");
}

#[test]
fn a_remade_ca_is_found_behind_the_root_that_is_sent() {
    let (leaf, ca) = (Draft::leaf(), Draft::ca("ca"));
    Bundle::through(&leaf, &ca, &ca)
        .ca(Draft::ca("ca").self_signed())
        .gives("error issuer-key-differs tls.crt", "remade");
}

#[test]
fn a_missing_intermediate_is_named() {
    let (leaf, middle) = (Draft::leaf(), Draft::ca("middle"));
    Bundle::of(&leaf, &Draft::ca("root"))
        .cert(leaf.by(&middle))
        .gives("error unknown-issuer tls.crt", "signed by `CN=middle`");
}

#[test]
fn a_certificate_changed_after_signing_is_not_blamed_on_the_ca() {
    let (leaf, ca) = (Draft::leaf(), Draft::ca("ca"));
    let mut der = leaf.der(&ca);
    let at = der.windows(4).position(|word| word == b"leaf").unwrap();
    der[at] = b'd';
    Bundle::of(&leaf, &ca)
        .cert(pem("CERTIFICATE", &der))
        .gives("error bad-signature tls.crt", "changed");
}

#[test]
fn an_issuer_is_matched_by_its_bytes() {
    let ca = Draft::ca("ca");
    for subject in [name("2.5.4.3", 0x13, "ca"), der::common_name("CA ")] {
        Bundle::root(ca.clone())
            .ca(ca.clone().subject(subject).self_signed())
            .gives(
                "error issuer-name-encoding tls.crt",
                "Go compares the bytes",
            );
    }
}

#[test]
fn a_signer_must_be_allowed_to_sign() {
    let ca = || Draft::ca("ca");
    Bundle::root(ca().with(BASIC, seq(&[]))).gives("error not-a-ca ca.crt", "CA:TRUE");
    Bundle::root(ca().without(BASIC)).gives("error not-a-ca ca.crt", "CA:TRUE");
    Bundle::root(ca().with(KEY_USAGE, tlv(3, [7, 0x80])))
        .gives("error not-a-ca ca.crt", "lacks keyCertSign");
    Bundle::root(ca().without(KEY_USAGE)).passes();
}

#[test]
fn version_1_may_sign_only_from_the_ca_file() {
    let old = Draft::ca("old").version_1();
    Bundle::root(old.clone()).gives("warning version-1 ca.crt", "version 1");
    let chain = Bundle::through(&Draft::leaf(), &old, &Draft::ca("root"));
    drop(chain.finds(&["error not-a-ca tls.crt", "warning version-1 tls.crt"]));
}

#[test]
fn path_length_counts_intermediates() {
    let through = |length| {
        Bundle::through(
            &Draft::leaf(),
            &Draft::ca("a"),
            &Draft::ca("b").path_length(length),
        )
    };
    through(0).gives(
        "error path-too-long ca.crt",
        "allows 0 intermediates below it, and the chain has 1",
    );
    through(1).passes();
}

#[test]
fn name_constraints_hold_for_every_name() {
    let ca = Draft::ca("ca").constraints(&[dns("etcd.example")], &[ip("10.0.0.0/8")]);
    let with = |name| Bundle::of(&Draft::leaf().names(&[dns(HOST), name]), &ca);
    with(dns("*.etcd.example")).passes();
    with(dns("localhost")).gives("error name-constraint tls.crt", "names `localhost`, which");
    with(ip("10.1.2.3")).gives("error name-constraint tls.crt", "names `10.1.2.3`, which");
}

#[test]
fn under_any_name_constraint_a_uri_needs_a_host_name() {
    let ca = Draft::ca("ca").constraints(&[dns("etcd.example")], &[]);
    let with = |text| Bundle::of(&Draft::leaf().names(&[dns(HOST), uri(text)]), &ca);
    for text in ["spiffe://a/b", "spiffe://a:1", "spiffe://a]"] {
        with(text).passes();
    }
    for text in [
        "urn:a",
        "spiffe://[::1]",
        "spiffe://192.0.2.1:1",
        "spiffe://a]:1",
    ] {
        with(text).gives("error name-constraint tls.crt", text);
    }
}

#[test]
fn a_cas_usages_limit_its_leaves() {
    let with = |usages: &[&str]| Bundle::root(Draft::ca("ca").usages(usages));
    with(&[CLIENT]).gives("error issuer-usage ca.crt", "without serverAuth");
    with(&["1.2.3"]).gives(
        "error issuer-usage ca.crt",
        "without serverAuth, clientAuth",
    );
    with(&[SERVER])
        .role(Role::Server)
        .gives("warning issuer-usage ca.crt", "without clientAuth");
    with(&[CLIENT]).role(Role::Client).passes();
    with(&[ANY_USAGE]).passes();
}

#[test]
fn a_required_policy_must_reach_the_leaf() {
    let policy = |id| seq(&[seq(&[oid(id)])]);
    let middle = Draft::ca("middle").with(POLICIES, policy("1.2.3"));
    let middle = middle.critical(POLICY_CONSTRAINTS, seq(&[tlv(0x80, [0])]));
    let with = |id| {
        Bundle::through(
            &Draft::leaf().with(POLICIES, policy(id)),
            &middle,
            &Draft::ca("root"),
        )
    };
    with("1.2.3").passes();
    with("1.2.4").gives("error policy-constraint tls.crt", "policy");
}

#[test]
fn a_cross_signed_ca_serves_under_either_root() {
    let (leaf, old, new) = (Draft::leaf(), Draft::ca("old"), Draft::ca("new"));
    Bundle::through(&leaf, &new, &old).passes();
    Bundle::through(&leaf, &new, &old)
        .ca(new.self_signed())
        .passes();
}

#[test]
fn a_leaf_in_the_ca_file_needs_no_issuer() {
    let bundle = Bundle::leaf(Draft::leaf());
    bundle.clone().ca(bundle.cert).passes();
}

#[test]
fn go_tries_a_hundred_issuers() {
    let ca = Draft::ca("ca");
    let decoy = Draft {
        key: Key::p256(),
        ..ca.clone()
    };
    let decoys =
        |count| String::from_iter((0..count).map(|n| decoy.clone().serial(int(n)).self_signed()));
    let after = |count| Bundle::root(ca.clone()).ca(decoys(count) + &ca.self_signed());
    after(99).passes();
    after(100).gives("error too-many-issuers tls.crt", "at most 100");
}

#[test]
fn sha1_is_refused_except_on_a_root() {
    Bundle::leaf(Draft::leaf().scheme(Scheme::Sha1))
        .gives("error weak-signature tls.crt", "signed with SHA-1");
    Bundle::root(Draft::ca("ca").scheme(Scheme::Sha1)).passes();
}

#[test]
fn every_signature_that_go_takes_is_checked() {
    let schemes = [256, 384, 512]
        .map(|size| [Scheme::Plain(size), Scheme::Pss(size)])
        .concat();
    for key in [
        RSA_2048.clone(),
        RSA_1024.clone(),
        Key::ecdsa(384, true),
        Key::ecdsa(521, true),
        Key::ed25519(),
    ] {
        let ca = Draft::ca("ca").key(&key);
        // PSS with SHA-512 does not fit in 1024 bits.
        for scheme in &schemes[..if key.spki == RSA_1024.spki { 5 } else { 6 }] {
            let leaf = Draft::leaf().scheme(*scheme);
            let (bundle, mut der) = (Bundle::of(&leaf, &ca), leaf.der(&ca));
            assert!(bundle.report().is_ok(), "{scheme:?}\n{}", bundle.report());

            *der.last_mut().unwrap() ^= 1;
            let forged = bundle.cert(pem("CERTIFICATE", &der)).report();
            assert_eq!(
                summary(&forged),
                ["error bad-signature tls.crt"],
                "{scheme:?}"
            );
        }
    }
}

#[test]
fn a_cas_key_is_judged_by_its_size() {
    let with = |key: &Key| Bundle::root(Draft::ca("ca").key(key));
    with(&RSA_1024).gives("warning weak-key ca.crt", "rsa-1024");
    with(&RSA_768).gives("error key-unusable ca.crt", "rsa-768");
    with(&Key::p224()).gives("error cannot-judge ca.crt", "ecdsa-p224");
}

#[test]
fn an_unknown_critical_extension_stops_leaf_and_ca_alike() {
    Bundle::leaf(Draft::leaf().critical("1.2.3.4", null()))
        .gives("error critical-extension tls.crt", "1.2.3.4");
    Bundle::root(Draft::ca("ca").critical("1.2.3.4", null()))
        .gives("error critical-extension ca.crt", "1.2.3.4");
    Bundle::leaf(Draft::leaf().with("1.2.3.4", null())).passes();
}

#[test]
fn independent_causes_are_all_reported() {
    let leaf = Draft::leaf().days(-9, -1).usages(&[SERVER]);
    let bundle = Bundle::of(&leaf, &Draft::ca("ca").without(BASIC)).host("b.etcd.example");
    drop(bundle.key(Key::p256().pem()).finds(&[
        "error key-mismatch tls.key",
        "error expired tls.crt",
        "error usage-missing tls.crt",
        "error host-not-covered tls.crt",
        "error not-a-ca ca.crt",
    ]));
}
