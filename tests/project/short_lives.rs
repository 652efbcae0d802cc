//! Leaves that last a day or less.

use etcd_pki::Code;
use time::Duration;

use crate::{NOW, SPEC, Site};

fn lasting(validity: &str) -> Site {
    Site::applied(&format!("{SPEC}validity: {validity}\n"))
}

#[test]
fn a_leaf_gets_a_warning_only_in_the_last_quarter_of_its_life() {
    for (validity, silent) in [
        ("12m", Duration::minutes(9)),
        ("24h", Duration::hours(18)),
        ("365d", Duration::days(335)),
    ] {
        let site = lasting(validity);
        let report = |age| site.project().verify(NOW + age, None).unwrap();
        for age in [Duration::ZERO, silent - Duration::SECOND] {
            assert_eq!(report(age).findings(), [], "{validity}");
            assert!(!report(age).to_html().contains(r#"<tr class="warning""#));
        }
        assert_eq!(report(silent).findings()[0].code(), Code::ExpiresSoon);
        assert!(report(silent).to_html().contains(r#"<tr class="warning""#));
    }
}

#[test]
fn a_window_that_is_given_holds_for_any_leaf() {
    let site = lasting("24h");
    for paths in ["", "out/members/a"] {
        let verify = format!("verify {paths} --strict --at 2030-06-01T12:00:00Z");
        site.pki(&verify).ok();
        site.pki(&format!("{verify} --expiry-window 30d"))
            .exits(1)
            .says("expires-soon");
    }
}

#[test]
fn the_status_gives_times_for_what_is_near() {
    let text = lasting("24h").project().status(NOW).unwrap().to_string();
    assert!(
        text.contains("2030-06-02T12:00:00Z  2030-06-02T04:00:00Z\n"),
        "{text}"
    );
    assert!(text.contains(" 2040-05-29 "), "{text}");
    assert!(
        text.ends_with("until 2030-06-02T04:00:00Z, when 7 leaves are due.\n"),
        "{text}"
    );
}
