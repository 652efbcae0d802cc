//! Subjects, name constraints, URIs, and a keyset under another.

use etcd_pki::parts::UriName;
use etcd_pki::{
    ApplyOptions, CaProfile, Certificate, KeyAlgorithm, Keyset, KeysetError, NameConstraint,
    ProbeReport, Request, Role, Rotation, Spec, SubjectPart, Verifier,
};
use time::Duration;

use crate::{NOW, SPEC, Site, notices, steps};

const UNDER_ROOT: &str = "keysets:
  - {name: etcd-peers-ca, parent: root, validity: 9000d}
  - {name: root}
";

fn chain(site: &Site, path: &str) -> Vec<Certificate> {
    Certificate::parse_all(&site.bytes(path)).unwrap()
}

fn primary(site: &Site, keyset: &str) -> Certificate {
    site.keyset(keyset).primary().certificate().unwrap().clone()
}

fn is_under(site: &Site, ca: &Certificate, now: time::OffsetDateTime) -> bool {
    let verifier = Verifier::new([ca.clone()].into_iter().collect(), now);
    verifier
        .check_chain("a", &chain(site, "out/members/a/peer.crt"), Role::Peer)
        .is_ok()
}

#[test]
fn a_leaf_follows_the_parts_and_uris_of_the_spec() {
    let options = "app, organizations: Acme, organizationalUnits: [b, a], countries: NL, localities: Zürich, uris: 'spiffe://example.org/app'";
    let spec = SPEC.replace("app}", &format!("{options}}}"));
    let parsed = Spec::parse(&spec).unwrap();
    assert_eq!(Spec::parse(parsed.to_yaml()).unwrap(), parsed);
    let site = Site::applied(&spec);
    let leaf = site.certificate("out/clients/app/tls.crt");
    assert_eq!(
        leaf.subject().to_string(),
        "C=NL,L=Zürich,O=Acme,OU=b,OU=a,CN=app"
    );
    assert_eq!(Vec::from_iter(leaf.uris()), ["spiffe://example.org/app"]);
    assert!(site.apply().unwrap().steps().is_empty());

    site.edit(", uris: 'spiffe://example.org/app'", "");
    assert_eq!(
        steps(&site.apply().unwrap()),
        ["renew clients/app: its URIs changed"]
    );
    site.edit(
        ", organizationalUnits: [b, a], countries: NL, localities: Zürich",
        "",
    );
    assert_eq!(
        steps(&site.apply().unwrap()),
        [
            "renew clients/app: subject changed: CN=app,O=Acme,C=NL,L=Zürich,OU=b,OU=a to CN=app,O=Acme"
        ]
    );
}

#[test]
fn a_ca_takes_its_subject_and_constraints_when_it_is_made() {
    let site = Site::applied(SPEC);
    let first = primary(&site, "etcd-peers-ca");
    let keysets = "keysets:\n  - {name: etcd-peers-ca, commonName: Peers, organizations: Acme, countries: NL,\n     nameConstraints: {excluded: [example.com, 10.0.0.0/8, 'URI:example.com']}}\n";
    site.write("pki.yaml", format!("{SPEC}{keysets}"));
    assert!(site.apply().unwrap().steps().is_empty());

    site.project()
        .rotate(&Rotation::stage().cross_sign(true), NOW)
        .unwrap();
    let subject = primary(&site, "etcd-peers-ca").subject().to_string();
    assert!(
        subject.starts_with("C=NL,O=Acme,CN=Peers,serialNumber="),
        "{subject}"
    );
    assert!(is_under(&site, &first, NOW));
    let issue = |request: Request| site.keyset("etcd-peers-ca").issue(&request, NOW);
    for host in ["a.example.com", "10.1.2.3"] {
        let refused = issue(Request::peer("x").host(host.parse().unwrap()));
        assert!(matches!(refused, Err(KeysetError::HostNotAllowed { .. })));
    }
    let refused = issue(Request::client("x").uri("spiffe://example.com/x".parse().unwrap()));
    assert!(matches!(refused, Err(KeysetError::UriNotAllowed { .. })));
    issue(Request::client("x").uri("spiffe://example.org/x".parse().unwrap())).unwrap();
}

#[test]
fn the_library_checks_subject_parts() {
    let profile = CaProfile::new(KeyAlgorithm::EcdsaP256);
    let bad = profile.clone().subject_part(SubjectPart::Country, "Norway");
    assert!(matches!(
        Keyset::generate_with("ca", &bad, NOW),
        Err(KeysetError::Country { .. })
    ));
    let keyset = Keyset::generate_with("ca", &profile, NOW).unwrap();
    let request = Request::client("app").subject_part(SubjectPart::OrganizationalUnit, "a\nb");
    assert!(matches!(
        keyset.issue(&request, NOW),
        Err(KeysetError::Subject { .. })
    ));
}

#[test]
fn constraints_and_uris_are_read_as_people_write_them() {
    for (text, read) in [
        ("DNS:Example.COM", "example.com"),
        (".example.com", ".example.com"),
        ("IP:10.0.0.0/8", "10.0.0.0/8"),
        ("0.0.0.0/0", "0.0.0.0/0"),
        ("::1", "::1/128"),
        ("uri:example.org", "URI:example.org"),
    ] {
        assert_eq!(text.parse::<NameConstraint>().unwrap().to_string(), read);
    }
    for text in [
        "",
        "*.example.com",
        "10.0.0.1/8",
        "10.0.0.0/33",
        "URI:spiffe://a",
        "URI:10.0.0.1",
    ] {
        assert!(text.parse::<NameConstraint>().is_err(), "{text}");
    }
    for text in [
        "",
        "example.org/a",
        "spiffe:///a",
        "spiffe://a b",
        "spiffe://é",
        "https://a/%zz",
    ] {
        assert!(text.parse::<UriName>().is_err(), "{text}");
    }
}

#[test]
fn a_hierarchy_that_cannot_work_is_refused_in_the_spec() {
    for (keysets, cause) in [
        (
            "{name: etcd-peers-ca, parent: etcd-peers-ca}",
            "among its own parents",
        ),
        (
            "{name: x, parent: y}, {name: y, parent: x}",
            "among its own parents",
        ),
        (
            "{name: etcd-peers-ca, parent: etcd-client-ca}",
            "the nearest is `etcd-clients-ca`",
        ),
        (
            "{name: etcd-peers-ca, countries: [Norway]}",
            "its code of two capitals",
        ),
        (
            "{name: etcd-peers-ca, nameConstraints: {permitted: 192.0.2.0/24}}",
            "set `loopback: false`",
        ),
        (
            "{name: etcd-peers-ca, parent: root}, {name: root, nameConstraints: {excluded: 192.0.2.2}}",
            "of root rule out 192.0.2.2, which b/peer has",
        ),
    ] {
        let site = Site::new(&format!("{SPEC}keysets: [{keysets}]\n"));
        site.pki("plan").exits(2).says("line 10").says(cause);
    }
}

#[test]
fn a_keyset_under_another_is_its_own_anchor_through_renewal_and_rotation() {
    let site = Site::applied(&format!("{SPEC}{UNDER_ROOT}"));
    let (root, peers) = (primary(&site, "root"), primary(&site, "etcd-peers-ca"));
    assert_eq!(
        (peers.issuer(), peers.not_after()),
        (root.subject(), root.not_after())
    );
    assert_eq!(
        chain(&site, "out/members/a/peers-ca.crt"),
        std::slice::from_ref(&peers)
    );
    assert!(is_under(&site, &root, NOW));
    assert!(site.apply().unwrap().steps().is_empty());

    let take = |step: Rotation, now| {
        let evidence = ProbeReport::from_observations([], now);
        site.project()
            .rotate(
                &step.force(true).evidence(evidence, "1m".parse().unwrap()),
                now,
            )
            .unwrap()
    };
    let late = NOW + Duration::days(4000);
    take(Rotation::renew(), late);
    take(Rotation::retire(), late);
    let renewed = primary(&site, "root");
    assert_eq!(
        primary(&site, "etcd-peers-ca").public_key(),
        peers.public_key()
    );
    assert!(is_under(&site, &renewed, late));

    assert_eq!(notices(&take(Rotation::stage(), late)), [""; 0]);
    take(Rotation::promote(), late);
    take(Rotation::retire(), late);
    assert!(is_under(&site, &primary(&site, "root"), late));
    assert!(!is_under(&site, &renewed, late));
    assert!(
        site.apply_with(ApplyOptions::default(), late)
            .unwrap()
            .steps()
            .is_empty()
    );
}

#[test]
fn a_self_signed_successor_to_an_intermediate_needs_the_spec_to_say_so() {
    let site = Site::applied(&format!("{SPEC}{UNDER_ROOT}"));
    site.write("pki.yaml", SPEC);
    let before = site.files();
    let words =
        "give the keyset `parent: csr` to stay under the root, or `parent: self` to leave it";
    let forced = site.project().rotate(&Rotation::stage().force(true), NOW);
    crate::support::assert_error(forced, etcd_pki::ErrorKind::Rotation, words);
    let started_over = site.apply_with(ApplyOptions::default().new_ca("etcd-peers-ca"), NOW);
    crate::support::assert_error(started_over, etcd_pki::ErrorKind::Rotation, words);
    assert!(site.files() == before);

    site.write(
        "pki.yaml",
        format!("{SPEC}keysets: [{{name: etcd-peers-ca, parent: self}}]"),
    );
    site.project().rotate(&Rotation::stage(), NOW).unwrap();
    let bundle = site.keyset("etcd-peers-ca").trust_bundle();
    assert_eq!(
        bundle.certificates()[1].issuer(),
        bundle.certificates()[1].subject()
    );
}

#[test]
fn a_keysets_next_ca_keeps_its_constraints_and_its_root_unless_the_profile_says_otherwise() {
    let profile = || CaProfile::new(KeyAlgorithm::EcdsaP256);
    let outsider = Request::server("a").host("a.example.org".parse().unwrap());
    for (next, may_issue) in [(profile(), false), (profile().unconstrained(), true)] {
        let first = profile().permit("example.com".parse().unwrap());
        let mut keyset = Keyset::generate_with("ca", &first, NOW).unwrap();
        keyset.stage_with(&next, NOW).unwrap();
        keyset.promote(NOW).unwrap();
        match keyset.issue(&outsider, NOW) {
            Ok(_) => assert!(may_issue),
            Err(error) => {
                assert!(!may_issue && matches!(error, KeysetError::HostNotAllowed { .. }))
            }
        }
    }

    let mut keyset = Site::applied(&format!("{SPEC}{UNDER_ROOT}")).keyset("etcd-peers-ca");
    assert!(matches!(
        keyset.stage_with(&profile(), NOW),
        Err(KeysetError::WouldLeaveRoot { .. })
    ));
    keyset.stage_with(&profile().leave_root(), NOW).unwrap();
}
