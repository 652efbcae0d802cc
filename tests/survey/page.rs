//! A report as an HTML page.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{Inputs, RawFile, Report, Request, Role, Survey, Verifier};
use rcgen::ExtendedKeyUsagePurpose::ClientAuth;
use sha2::{Digest, Sha256};
use time::Duration;

use crate::fixture::*;

/// What lies between each `start` and the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let parts = text.split(start).skip(1);
    parts.map(|part| part.split_once(end).unwrap().0).collect()
}

/// The words that a reader sees, a space apart.
fn words(markup: &str) -> String {
    let hidden = between(markup, "<title>", "</title>").into_iter();
    let markup = hidden.fold(markup.to_owned(), |markup, title| {
        markup.replace(&format!("<title>{title}</title>"), "")
    });
    let texts = markup
        .split('<')
        .map(|part| part.split_once('>').map_or("", |(_, text)| text));
    Vec::from_iter(texts.flat_map(str::split_whitespace)).join(" ")
}

/// The words in each box of the picture that has this class.
fn boxes(page: &str, class: &str) -> Vec<String> {
    let found = between(page, &format!(r#"<g class="node {class}">"#), "</g>");
    found.into_iter().map(words).collect()
}

fn section(page: &str, id: &str) -> String {
    words(between(page, &format!(r#"<section id="{id}">"#), "</section>")[0])
}

#[test]
fn a_healthy_cluster_has_no_broken_link_and_no_key() {
    let folder = outputs(&format!(
        "layout: kops\nname: demo.example.com\n{THREE_MEMBERS}"
    ));
    let page = survey(&folder, &["out"]).to_html();
    assert!(words(&page).contains("✓ Passed"), "{page}");
    assert!(!page.contains(r#"class="link error""#) && !page.contains(r#"class="link warning""#));
    assert_eq!(boxes(&page, "ca").len(), 5);
    assert!(
        boxes(&page, "ok")
            .iter()
            .any(|each| each.starts_with("6 server leaves, in 12 files"))
    );
    assert!(section(&page, "expiry").contains("in 10 years"));

    // No key can hide in it, in PEM, base64 or hex: its only long run of such digits is the hash.
    let is_digit = |c: char| c.is_ascii_alphanumeric() || c == '+';
    let long = Vec::from_iter(page.split(|c| !is_digit(c)).filter(|run| run.len() >= 30));
    let policy = between(&page, "Content-Security-Policy\" content=\"", "\"")[0];
    assert!(long.iter().all(|run| policy.contains(run)), "{long:?}");
    assert!(!page.contains("PRIVATE KEY"));

    let digest = STANDARD.encode(Sha256::digest(between(&page, "<style>", "</style>")[0]));
    let expected = format!(
        "default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    );
    assert_eq!(policy, expected);
}

#[test]
fn a_member_with_the_wrong_ca_is_a_marked_link() {
    let folder = outputs(&format!("layout: etcd\nname: demo\n{THREE_MEMBERS}"));
    folder.write(
        "out/members/b/peer-ca.crt",
        ca("stranger").trust_bundle().to_pem(),
    );
    let page = survey(&folder, &["out/members"]).to_html();

    assert!(words(&page).contains("✕ Failed"));
    let broken = boxes(&page, "error");
    let file = "1 trust file b/peer-ca.crt ✕ this CA is missing";
    assert!(
        broken.iter().any(|each| each.starts_with(file)),
        "{broken:?}"
    );
    assert!(
        broken.contains(&"1 peer leaf b/peer.crt ✕ refused by the trust file".to_owned()),
        "{broken:?}"
    );
    assert!(boxes(&page, "ok").contains(&"2 peer leaves a/peer.crt c/peer.crt".to_owned()));
    let links = between(&page, r#"<g class="link error">"#, "</g>");
    assert_eq!(Vec::from_iter(links.into_iter().map(words)), ["✕", "✕"]);
    let members = section(&page, "members");
    assert_eq!(
        ["✕ rejected", "✓ accepted"].map(|cell| members.matches(cell).count()),
        [4, 2]
    );
    for target in between(&page, "href=\"#", "\"") {
        assert!(page.contains(&format!(r#"id="{target}""#)), "{target}");
    }
}

/// A page of `healthy` good clients, and one that has expired.
fn crowd(healthy: usize) -> String {
    let (ca, mut inputs) = (ca("etcd-ca"), Inputs::new());
    let brief = Request::client("brief").validity("2d".parse().unwrap());
    inputs
        .add_bytes("ca.crt", ca.trust_bundle().to_pem())
        .unwrap();
    for number in 0..healthy {
        let good = issue(&ca, Request::client("app"), &[]).chain_pem();
        inputs
            .add_bytes(&format!("app-{number}.crt"), good)
            .unwrap();
    }
    inputs
        .add_bytes("zz.crt", issue(&ca, brief, &[]).chain_pem())
        .unwrap();
    Survey::new(NOW + Duration::days(5))
        .check(&inputs)
        .to_html()
}

#[test]
fn healthy_leaves_are_grouped_and_a_broken_one_stands_out() {
    let page = crowd(1000);
    assert_eq!(boxes(&page, "error"), ["1 client leaf zz.crt ✕ expired"]);
    let group = "1000 client leaves app-0.crt app-1.crt and 998 more";
    assert_eq!(boxes(&page, "ok"), ["1 trust file ca.crt", group]);
    assert!(section(&page, "expiry").contains("zz.crt ✕ 3 days ago 2027-02-02"));
    assert!(section(&page, "leaves").contains("✕ error zz.crt"));
    assert!(section(&page, "leaves").contains("900 more are not listed"));
    assert!(
        page.len() < crowd(200).len() + 100 && page.len() < 40_000,
        "{}",
        page.len()
    );
}

#[test]
fn one_cause_is_told_once_and_names_every_file() {
    let ca = ca("etcd-ca");
    let verifier = Verifier::new(ca.trust_bundle(), NOW + Duration::days(400));
    let (client, mut report) = (issue(&ca, Request::client("app"), &[]), Report::default());
    let names = Vec::from_iter((0..300).map(|number| format!("app-{number}.crt")));
    for name in &names {
        report.merge(verifier.check_chain(name, client.chain(), Role::Client));
    }

    let findings = section(&report.to_html(), "findings");
    assert_eq!(findings.matches("the certificate expired at").count(), 1);
    assert_eq!(findings.matches("Fix renew it").count(), 1);
    assert!(names.iter().all(|name| findings.contains(name)));
}

#[test]
fn leaves_that_share_one_finding_are_all_drawn_broken() {
    let (absent, other) = (ca("etcd-absent"), ca("etcd-other"));
    let leaf = |name| issue(&absent, Request::client(name), &[]).chain_pem();
    let trust = other.trust_bundle().to_pem();
    let report = survey_bytes(&[
        ("ca.crt", &trust),
        ("x.crt", &leaf("x")),
        ("y.crt", &leaf("y")),
    ]);
    assert_eq!(report.findings().len(), 1);
    assert_eq!(
        boxes(&report.to_html(), "error"),
        [
            "CA CN=etcd-absent ✕ in none of the trust files",
            "1 client leaf y.crt ✕ no trust file was found",
            "1 client leaf x.crt ✕ no trust file was found ✕ unknown-issuer",
        ]
    );
}

#[test]
fn a_large_bundle_with_one_fault_is_not_drawn_whole() {
    let cas = Vec::from_iter((0..50).map(|number| LaxCa::new(&format!("etcd-{number}"), 500)));
    let bundle = String::from_iter(cas.iter().map(|ca| &*ca.pem)) + &cas[0].key;
    let (leaf, _) = cas[49].sign("app", &[], &[ClientAuth]);
    let verifier = Verifier::from_file(RawFile::new("ca.crt", bundle.as_bytes()), NOW);
    let report = verifier.check_files(RawFile::new("app.crt", leaf.as_bytes()), None, Role::Client);

    let page = report.to_html();
    let drawn = boxes(&page, "ca");
    assert!(
        drawn.len() == 13 && drawn[0].starts_with("CA CN=etcd-49 "),
        "{drawn:?}"
    );
    assert_eq!(
        boxes(&page, "error")[0],
        "1 trust file ca.crt ✕ foreign-block"
    );
    assert!(section(&page, "trust").contains("37 more CAs"));
    assert!(cas[0].key.lines().all(|line| !page.contains(line)));
}

#[test]
fn hostile_names_stay_text() {
    let hostile =
        "</title></svg><script>alert(1)</script><img src=x onerror='y'>\"&amp;\u{202e}\u{1b}\0";
    let long = "w\u{301}界".repeat(3000);
    let ca = LaxCa::new(hostile, 500);
    let mut inputs = Inputs::new();
    for (member, name) in [hostile, &long].into_iter().enumerate() {
        let folder = format!("{}{member}", name.replace('/', ""));
        let (leaf, _) = ca.sign(name, &[], &[ClientAuth]);
        inputs
            .add_bytes(&format!("{folder}/peer.crt"), leaf)
            .unwrap();
        inputs
            .add_bytes(&format!("{folder}/ca.crt"), ca.pem.clone())
            .unwrap();
    }
    let page = Survey::new(NOW).check(&inputs).cluster(hostile).to_html();

    assert!(
        page.contains(r#"<section id="members">"#) && page.contains(r#"<section id="findings">"#)
    );
    let escaped = r"&lt;script&gt;alert(1)&lt;/script&gt;&lt;img src=x onerror=&#39;y&#39;&gt;&quot;&amp;amp;\u{202e}\u{1b}\u{0}";
    assert!(page.contains(escaped), "{page}");
    assert!(!page.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'));
    assert!(!page.contains(&long) && page.contains('…'));

    let body = page.split_once("<body>").unwrap().1;
    let tags = between(body, "<", ">");
    assert_eq!(body.matches('>').count(), tags.len());
    let names = tags.iter().flat_map(|tag| tag.split('"').step_by(2));
    let names: BTreeSet<_> = names.flat_map(|part| part.split([' ', '=', '/'])).collect();
    for active in ["script", "img", "src", "onerror", "style", "link", "iframe"] {
        assert!(!names.contains(active), "{active}");
    }
    assert!(
        between(body, "href=\"", "\"")
            .iter()
            .all(|link| link.starts_with('#'))
    );
}

#[test]
fn a_report_with_nothing_checked_is_a_page_too() {
    let page = survey_bytes(&[]).to_html();
    assert!(words(&page).contains("✕ Failed"));
    assert!(section(&page, "findings").contains("nothing-to-check"));
}

#[cfg(feature = "cli")]
#[test]
fn the_command_prints_the_page_with_the_usual_exit_codes() {
    let folder = Folder::with_spec(&format!(
        "version: 1\nlayout: etcd\nname: demo\n{THREE_MEMBERS}"
    ));
    folder.pki("apply").ok();
    let page = folder
        .pki("verify --format html")
        .ok()
        .says("<title>Passed: demo</title>")
        .stdout;
    assert!(page.starts_with("<!DOCTYPE html>") && page.ends_with("</html>\n"));

    std::fs::remove_file(folder.path("out/members/a/peer.key")).unwrap();
    let failed = folder.pki("verify --format html --cluster prod").exits(1);
    failed
        .says("<title>Failed: prod</title>")
        .says("<kbd>etcd-pki apply</kbd>");
    assert_eq!(
        folder.pki("verify absent --format html").exits(2).stdout,
        ""
    );
    folder
        .pki("status --format html")
        .exits(2)
        .says("only verify and doctor have --format html");
}

#[cfg(feature = "cli")]
#[test]
fn metrics_are_labelled_with_the_spec_or_the_flag() {
    let folder = Folder::with_spec(&format!(
        "version: 1\nlayout: etcd\nname: demo\n{THREE_MEMBERS}"
    ));
    folder.pki("apply").ok();
    for (arguments, label) in [
        ("status", Some("demo")),
        ("status --cluster 'a\"b'", Some("a\\\"b")),
        ("status --cluster=", None),
        ("verify", Some("demo")),
        ("verify --cluster=", None),
        ("verify out", None),
        ("verify out --cluster prod", Some("prod")),
    ] {
        let metrics = folder
            .pki(&format!("{arguments} --format prometheus"))
            .ok()
            .stdout;
        let series = Vec::from_iter(metrics.lines().filter(|line| !line.starts_with('#')));
        assert!(series.len() > 3, "{metrics}");
        for line in series {
            let found = between(line, "cluster=\"", "\"} ").pop();
            assert_eq!(found, label, "{arguments}: {line}");
        }
    }
}
