//! `verify` against real etcd, on seeded flags, variables and configuration files.
//!
//! `PKI_TEST_SEEDS=FIRST..END` runs other seeds.

mod changes;
mod start;

use std::ops::Range;
use std::time::{Duration, Instant};

use etcd_pki::{
    Code, Finding, Inputs, KeyAlgorithm, KeyEncoding, Keyset, Report, Request, Severity, Survey,
};
use time::OffsetDateTime;

use self::start::{Ports, Start};
use crate::support::{Daemon, Etcd, Folder, eventually, take_turn};

const NOW: OffsetDateTime = time::macros::datetime!(2027-01-31 12:00 UTC);

/// How long etcd must live after it says that it serves. Some faults end it just then.
const GRACE: Duration = Duration::from_millis(60);

/// The same, where `verify` says that it exits. Only a test that is about to fail waits this long.
const LONG_GRACE: Duration = Duration::from_secs(5);

#[test]
fn verify_tells_when_etcd_3_4_exits() {
    if let Some(etcd) = Etcd::find("3.4") {
        compare(&etcd);
    }
}

#[test]
fn verify_tells_when_etcd_3_5_exits() {
    if let Some(etcd) = Etcd::find("3.5") {
        compare(&etcd);
    }
}

fn compare(etcd: &Etcd) {
    let _turn = take_turn();
    let folder = certificates();
    let version = folder.run(&etcd.server, "--version").ok().stdout;
    let version = version.split_whitespace().nth(2).unwrap();
    let survey = Survey::new(NOW).etcd_version(version.parse().unwrap());
    let ports = Ports::claim();

    let (mut exited, mut meant, mut disagreements) = (0, 0, Vec::new());
    for seed in seeds() {
        let start = changes::generate(seed, ports, !version.starts_with("3.4."));
        let launch = start.launch(seed, &folder);
        let mut inputs = Inputs::new();
        inputs
            .add_path(folder.write("etcd.service", launch.unit()))
            .unwrap();
        let report = survey.check(&inputs);

        let says_exit = errors(&report).any(|error| error.message().contains("etcd exits"));
        let mut daemon = Daemon::start(&mut launch.command(etcd, &folder), folder.path("log"));
        let has_exited = exits(&mut daemon, if says_exit { LONG_GRACE } else { GRACE });
        exited += usize::from(has_exited);
        meant += usize::from(start.is_as_meant);
        if let Some(what) = disagreement(&start, &report, has_exited, says_exit) {
            let log = daemon.log();
            let end: Vec<_> = log.lines().rev().take(3).collect();
            let findings = report.findings().iter().map(|each| format!("{each}\n"));
            let findings: String = findings.collect();
            disagreements.push(format!(
                "seed {seed}: {what}\n{launch}{findings}{}\n",
                end.join("\n")
            ));
        }
        drop(daemon);
        // etcd may have exited before it made the folder.
        let _ = std::fs::remove_dir_all(folder.path("data"));
    }

    let count = seeds().count();
    println!("etcd {version}: {count} starts, {exited} exited, {meant} were as meant");
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    if count >= 100 {
        assert!(
            exited > count / 4 && meant > count / 8,
            "{exited} exited, {meant} as meant"
        );
    }
}

fn disagreement(
    start: &Start,
    report: &Report,
    has_exited: bool,
    says_exit: bool,
) -> Option<&'static str> {
    let has_bad_setting = errors(report).any(|error| error.code() == Code::BadSetting);
    if has_exited && report.findings().iter().all(|each| !is_error(each)) {
        Some("etcd exits, and verify has no error")
    } else if has_exited && start.is_as_meant {
        Some("etcd exits on settings that were meant to work")
    } else if !has_exited && says_exit {
        Some("verify says that etcd exits, and it runs")
    } else if start.is_as_meant && has_bad_setting {
        Some("etcd runs as meant, and verify has a bad-setting error")
    } else {
        None
    }
}

fn errors(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings().iter().filter(|each| is_error(each))
}

/// Settings without TLS give `nothing-to-check`, which says nothing of whether etcd starts.
fn is_error(finding: &Finding) -> bool {
    finding.severity() == Severity::Error && finding.code() != Code::NothingToCheck
}

/// Whether etcd ends before it serves clients, or within `grace` of that.
fn exits(daemon: &mut Daemon, grace: Duration) -> bool {
    let mut serving_since = None;
    eventually("etcd to serve or exit", || {
        if daemon.has_ended() {
            return Ok(true);
        } else if serving_since.is_none() && daemon.log().contains("serving client traffic") {
            serving_since = Some(Instant::now());
        }
        match serving_since {
            Some(since) if since.elapsed() >= grace => Ok(false),
            _ => Err(daemon.log()),
        }
    })
}

pub(crate) fn seeds() -> Range<u64> {
    let range = std::env::var("PKI_TEST_SEEDS").unwrap_or("0..120".into());
    let (first, end) = range
        .split_once("..")
        .expect("PKI_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn certificates() -> Folder {
    let folder = Folder::new();
    let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    folder.write("ca.crt", ca.trust_bundle().to_pem());
    for name in ["server", "peer", "outgoing"] {
        let request = Request::peer("a").hosts(["127.0.0.1".parse().unwrap()]);
        let identity = ca.issue(&request, NOW).unwrap();
        folder.write(format!("{name}.crt"), identity.chain_pem());
        let key = identity.private_key().expose_pem(KeyEncoding::Traditional);
        folder.write(format!("{name}.key"), key);
    }
    folder
}
