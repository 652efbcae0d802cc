use etcd_pki::KeyAlgorithm::{self, EcdsaP256};
use etcd_pki::errors::KeyError;
use etcd_pki::{
    Certificate, Identity, Keyset, KeysetError, Lifetime, Phase, PrivateKey, Request, Role,
    Verifier,
};
use time::Duration;
use time::macros::datetime;

use crate::support::{Folder, system_program};
use crate::{NOW, foreign_ca, host, hosts};

fn keyset() -> Keyset {
    Keyset::generate("etcd-ca", EcdsaP256, NOW).unwrap()
}

fn ca(keyset: &Keyset) -> &Certificate {
    keyset.primary().certificate().unwrap()
}

#[test]
fn a_ca_has_the_profile_of_kops() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let keyset = keyset();
    assert_eq!(ca(&keyset).subject().to_string(), "CN=etcd-ca");
    assert_eq!(ca(&keyset).not_before(), NOW - Duration::hours(48));
    assert_eq!(ca(&keyset).not_after(), NOW + Duration::days(3650));
    let id: i128 = keyset.primary().id().parse().unwrap();
    assert_eq!(id >> 32, NOW.unix_timestamp_nanos());
    assert_eq!(
        i128::from_str_radix(&ca(&keyset).serial().to_string(), 16).unwrap(),
        id
    );

    let folder = Folder::new();
    folder.write("ca.crt", ca(&keyset).to_pem());
    let shown = folder.run(openssl, "x509 -in ca.crt -noout -ext keyUsage,basicConstraints,extendedKeyUsage,subjectAltName,authorityKeyIdentifier").ok();
    let mut lines: Vec<_> = shown.stdout.lines().map(str::trim).collect();
    lines.sort();
    assert_eq!(
        lines,
        [
            "CA:TRUE",
            "Certificate Sign, CRL Sign",
            "X509v3 Basic Constraints: critical",
            "X509v3 Key Usage: critical"
        ]
    );
}

#[test]
fn every_role_verifies_under_every_key_type() {
    for &algorithm in KeyAlgorithm::ALL {
        let keyset = Keyset::generate("ca", algorithm, NOW).unwrap();
        for role in [Role::Server, Role::Peer, Role::Client, Role::ProxyClient] {
            let request = Request::new(role, "a")
                .host(host("a.example"))
                .key(EcdsaP256);
            let leaf = keyset.issue(&request, NOW).unwrap();
            let report = Verifier::new(keyset.trust_bundle(), NOW)
                .hosts([host("a.example")])
                .check(&leaf, role);
            assert_eq!(report.findings(), [], "{algorithm} {role}");
        }
    }
}

#[test]
fn a_leaf_says_what_was_asked() {
    let keyset = Keyset::generate("ca", KeyAlgorithm::Ed25519, NOW).unwrap();
    let request = Request::peer("ünï")
        .organization("x")
        .organization("y")
        .validity(Lifetime::days(7));
    let leaf = keyset
        .issue(&request.hosts(["a", "::1", "A"].map(host)), NOW)
        .unwrap();
    let certificate = leaf.certificate();
    assert_eq!(certificate.subject().common_name(), Some("ünï"));
    assert_eq!(certificate.subject().organizations(), ["x", "y"]);
    assert_eq!(hosts(certificate), "a ::1");
    assert_eq!(certificate.not_before(), NOW - Duration::HOUR);
    assert_eq!(certificate.not_after(), NOW + Duration::days(7));
    assert_eq!(
        certificate.public_key().algorithm(),
        Some(KeyAlgorithm::Ed25519)
    );

    let proxy = keyset
        .issue(&Request::new(Role::ProxyClient, "proxy"), NOW)
        .unwrap();
    assert_eq!(proxy.certificate().subject().to_string(), "O=proxy");
}

#[test]
fn a_renewal_keeps_the_key_and_gets_its_own_serial() {
    let (keyset, request) = (keyset(), Request::client("a"));
    let first = keyset.issue(&request, NOW).unwrap();
    let chain = keyset
        .sign(&request, first.certificate().public_key(), NOW)
        .unwrap();
    assert_ne!(chain[0].serial(), first.certificate().serial());
    Identity::new(chain, first.into_private_key()).unwrap();
}

#[test]
fn a_leaf_ends_with_its_ca() {
    let keyset = keyset();
    let leaf = keyset
        .issue(&Request::client("a"), NOW + Duration::days(3600))
        .unwrap();
    assert_eq!(leaf.certificate().not_after(), ca(&keyset).not_after());
}

#[test]
fn the_turn_of_2050_is_handled_in_any_zone() {
    let now = datetime!(2049-12-31 23:30 -2);
    let keyset = Keyset::generate("ca", EcdsaP256, now).unwrap();
    let leaf = keyset.issue(&Request::client("a"), now).unwrap();
    assert_eq!(
        leaf.certificate().not_before(),
        datetime!(2050-01-01 0:30 UTC)
    );

    let now = datetime!(9999-01-01 0:00 UTC);
    assert_eq!(
        Keyset::generate("ca", EcdsaP256, now).unwrap_err(),
        KeysetError::Clock { now }
    );
}

#[test]
fn a_ca_that_could_not_vouch_issues_nothing() {
    let peer = Request::peer("a").hosts(["a.corp.example", "localhost"].map(host));
    let issue =
        |(certificate, key), at| Keyset::adopt("ca", certificate, key, NOW)?.issue(&peer, at);
    let subject = foreign_ca(|_| {}).0.subject().clone();

    let ending = foreign_ca(|ca| ca.not_after = NOW);
    let expected = KeysetError::Expired {
        subject: subject.clone(),
        not_after: NOW,
    };
    assert_eq!(issue(ending, NOW + Duration::SECOND).unwrap_err(), expected);

    let expected = KeysetError::NotACa {
        subject: subject.clone(),
    };
    assert_eq!(
        issue(foreign_ca(|ca| ca.is_ca = rcgen::IsCa::ExplicitNoCa), NOW).unwrap_err(),
        expected
    );
    let unsigning = foreign_ca(|ca| ca.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature]);
    assert_eq!(issue(unsigning, NOW).unwrap_err(), expected);

    let servers_only =
        foreign_ca(|ca| ca.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth]);
    let expected = KeysetError::UsageNotAllowed {
        subject,
        role: Role::Peer,
    };
    assert_eq!(issue(servers_only, NOW).unwrap_err(), expected);

    let constrained = foreign_ca(|ca| {
        ca.name_constraints = Some(rcgen::NameConstraints {
            permitted_subtrees: vec![rcgen::GeneralSubtree::DnsName("corp.example".into())],
            excluded_subtrees: vec![],
        });
    });
    assert_eq!(
        issue(constrained, NOW).unwrap_err().to_string(),
        "the name constraints of CN=corp rule out localhost; drop that host with `loopback: false`, or give the keyset other `nameConstraints` and rotate"
    );

    let mismatched = (
        foreign_ca(|_| {}).0,
        PrivateKey::generate(EcdsaP256).unwrap(),
    );
    assert_eq!(
        issue(mismatched, NOW).unwrap_err(),
        KeysetError::Key(KeyError::Mismatch)
    );
}

#[test]
fn a_request_that_etcd_could_not_use_is_refused() {
    let keyset = keyset();
    assert_eq!(
        keyset.issue(&Request::server("a"), NOW).unwrap_err(),
        KeysetError::NoHosts { role: Role::Server }
    );
    assert_eq!(
        keyset.issue(&Request::client("a\n"), NOW).unwrap_err(),
        KeysetError::Subject { text: "a\n".into() }
    );
    let instant = Request::client("a").validity(Lifetime::days(0));
    assert_eq!(
        keyset.issue(&instant, NOW).unwrap_err(),
        KeysetError::ZeroValidity
    );
}

#[test]
fn a_rotation_spreads_trust_before_it_moves_the_signer() {
    let mut keyset = keyset();
    let old = ca(&keyset).clone();
    let signer = |keyset: &Keyset| {
        keyset
            .issue(&Request::client("a"), NOW)
            .unwrap()
            .certificate()
            .issuer()
            .clone()
    };
    assert_eq!(
        keyset.promote(NOW).unwrap_err(),
        KeysetError::WrongPhase {
            phase: Phase::Steady
        }
    );

    // A clock that has gone back must not make the new CA look like the older one.
    keyset.stage(EcdsaP256, NOW - Duration::HOUR).unwrap();
    let new = keyset.generations()[1].certificate().unwrap().clone();
    assert_ne!(new.subject(), old.subject());
    assert_eq!(
        (keyset.phase(), signer(&keyset)),
        (Phase::Staged, old.subject().clone())
    );
    assert_eq!(
        Keyset::from_kops_yaml(keyset.to_kops_yaml().as_bytes())
            .unwrap()
            .phase(),
        Phase::Staged
    );
    assert_eq!(
        keyset.retire(NOW).unwrap_err(),
        KeysetError::WrongPhase {
            phase: Phase::Staged
        }
    );

    keyset.promote(NOW).unwrap();
    assert_eq!(
        (keyset.phase(), signer(&keyset)),
        (Phase::Promoted, new.subject().clone())
    );
    assert_eq!(keyset.trust_bundle().certificates(), [old, new.clone()]);

    keyset.retire(NOW).unwrap();
    assert_eq!(keyset.phase(), Phase::Steady);
    assert_eq!(keyset.trust_bundle().certificates(), [new]);
    assert_eq!(keyset.generations()[0].distrusted_at(), Some(NOW));
    assert!(keyset.generations()[0].has_private_key());
}

#[test]
fn a_twin_cannot_be_staged() {
    let (certificate, key) = foreign_ca(|_| {});
    let mut keyset = Keyset::adopt("ca", certificate, key, NOW).unwrap();
    let (twin, key) = foreign_ca(|_| {});
    let subject = twin.subject().clone();
    assert_eq!(
        keyset.stage_existing(twin, key, NOW).unwrap_err(),
        KeysetError::Twin { subject }
    );
}
