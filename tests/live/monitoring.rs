//! The metrics of a running cluster, and the example alert rules, as the real promtool sees them.

use std::collections::BTreeSet;
use std::path::Path;

use etcd_pki::{ApplyOptions, Project};
use serde_json::{Value, json};
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};

use crate::fixture::{Running, now, spec, with_etcd};
use crate::support::{Cluster, Etcd, Folder, command, program, run, run_with_input};

const RULES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/prometheus/alerts.yaml"
);

/// Longer than any rule waits before it fires.
const HOURS: usize = 8 * 24;

/// What the three commands print at one time.
struct Scrape {
    time: OffsetDateTime,
    outputs: [String; 3],
    /// For how many hours a case goes on.
    hours: usize,
}

impl Scrape {
    /// `codes` are the exit codes of status, verify and probe.
    fn take(promtool: &Path, project: &Folder, ahead: Duration, codes: [i32; 3]) -> Self {
        let time = now() + ahead;
        let at = time.format(&Rfc3339).unwrap();
        let outputs = [
            ("status", codes[0]),
            ("verify", codes[1]),
            ("probe", codes[2]),
        ];
        let outputs = outputs.map(|(name, code)| {
            let arguments = format!("{name} --format prometheus --at {at}");
            let output = project.pki(&arguments).exits(code).stdout;
            run_with_input(command(promtool).args(["check", "metrics"]), &output).ok();
            output
        });
        Self {
            time,
            outputs,
            hours: HOURS,
        }
    }

    /// Each series with its value. promtool's clock starts at 0, so times count from the scrape.
    fn samples(&self) -> impl Iterator<Item = (&str, i64)> {
        let lines = self.outputs.iter().flat_map(|output| output.lines());
        lines.filter(|line| !line.starts_with('#')).map(|line| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let is_time = series.contains("_timestamp_seconds{");
            let start = if is_time {
                self.time.unix_timestamp()
            } else {
                0
            };
            (series, value.parse::<i64>().unwrap() - start)
        })
    }

    /// A case for promtool: this goes on for its hours, and then exactly `firing` fire.
    /// `change` may give a series other values.
    fn case(&self, name: &str, change: fn(&str) -> Option<&str>, firing: &[&str]) -> Value {
        let series = self.samples().map(|(series, value)| {
            let step = if series.starts_with("etcd_pki_probe_timestamp") {
                3600
            } else {
                0
            };
            let values = format!("{value}+{step}x{HOURS}");
            json!({"series": series, "values": change(series).unwrap_or(&values)})
        });
        let alerts = firing.iter().map(|alert| {
            json!({"labels": format!(r#"{{alertname="EtcdPki{alert}", cluster="live"}}"#), "value": 1})
        });
        json!({
            "name": name,
            "interval": "1h",
            "input_series": Vec::from_iter(series),
            "promql_expr_test": [{
                "expr": r#"group by (alertname, cluster) (ALERTS{alertstate="firing"})"#,
                "eval_time": format!("{}h", self.hours),
                "exp_samples": Vec::from_iter(alerts),
            }],
        })
    }
}

fn leaves_that_last_a_day(promtool: &Path, etcd: &Etcd) -> Vec<Value> {
    let cluster = Cluster::new(etcd, &["a"]);
    let project = Folder::with_spec(&(spec(&cluster) + "validity: 24h\n"));
    let running = Running::start(cluster, project);
    let project = &running.project;
    project.pki("probe --strict").ok();
    std::fs::create_dir(project.path("nodes")).unwrap();
    project.pki("install --root nodes").ok();
    let case = |name: &str, age: i64, firing: &[&str]| {
        let scrape = Scrape::take(promtool, project, Duration::hours(age - 1), [0; 3]);
        Scrape { hours: 1, ..scrape }.case(name, |_| None, firing)
    };

    let all = ["RenewalOverdue", "FilesExpireSoon", "MemberExpiresSoon"];
    let mut cases = vec![
        case("a day's leaves are fresh", 1, &[]),
        case("they have just fallen due", 17, &[]),
        case("they are overdue", 19, &all[..1]),
        case("they are about to end", 22, &all),
    ];
    let renewed = Project::open(project.path("pki.yaml")).unwrap();
    renewed
        .apply(&ApplyOptions::default(), now() + Duration::hours(17))
        .unwrap();
    cases.extend([
        case("they have just been renewed", 18, &[]),
        case(
            "and were never delivered",
            22,
            &["LeafUndelivered", "MemberExpiresSoon"],
        ),
    ]);
    cases
}

fn one_of_many_fails(promtool: &Path) -> Value {
    let tenants = Folder::new();
    for tenant in ["a", "b \"\\\n"] {
        let spec = "{version: 1, layout: etcd, name: same, members: [{name: a}]}";
        tenants.write(format!("{tenant}/pki.yaml"), spec);
    }
    tenants.pki("apply --all .").ok();
    tenants.write("c/pki.yaml", "version: 1");
    let output = tenants
        .pki("status --all . --format prometheus")
        .exits(2)
        .stdout;
    run_with_input(command(promtool).args(["check", "metrics"]), &output).ok();

    let outputs = [output, String::new(), String::new()];
    let scrape = Scrape {
        time: now(),
        outputs,
        hours: HOURS,
    };
    let mut case = scrape.case("one of many specs is invalid", |_| None, &[]);
    let alert = json!({"labels": r#"{alertname="EtcdPkiSpecFailed"}"#, "value": 1});
    case["promql_expr_test"][0]["exp_samples"] = json!([alert]);
    case
}

#[test]
fn each_example_alert_fires_and_none_on_a_healthy_cluster() {
    let Some(promtool) = program("promtool") else {
        return;
    };
    run(command(&promtool).args(["check", "rules", "--lint-fatal", RULES])).ok();
    with_etcd("3.5", |etcd| {
        let mut running = Running::new(etcd, &["a"]);
        let project = &running.project;
        let take = |days, codes| Scrape::take(&promtool, project, Duration::days(days), codes);
        let healthy = take(0, [0, 0, 0]);
        let (due, ending, ca_ending) = (
            take(300, [0, 0, 0]),
            take(360, [0, 0, 0]),
            take(3600, [0, 1, 1]),
        );
        project.pki("rotate stage").ok();
        let staged = take(0, [0, 0, 0]);
        running.cluster["a"].stop();
        let down = Scrape::take(&promtool, &running.project, Duration::ZERO, [0, 0, 1]);

        let url = &running.cluster["a"].peer_url;
        let up = format!(r#"etcd_pki_probe_up{{member="a",url="{url}",cluster="live"}}"#);
        assert!(healthy.samples().any(|sample| sample == (&up, 1)));
        assert!(down.samples().any(|sample| sample == (&up, 0)));

        let same: fn(&str) -> Option<&str> = |_| None;
        let renewal = ["RenewalOverdue", "FilesExpireSoon", "MemberExpiresSoon"];
        let lapse = [
            &renewal[..],
            &["CaExpiresSoon", "FilesBroken", "MemberBroken"],
        ]
        .concat();
        let mut cases = vec![
            healthy.case("healthy", same, &[]),
            due.case("leaves are due", same, &["RenewalOverdue"]),
            ending.case("leaves are about to end", same, &renewal),
            ca_ending.case("leaves have ended, and the CAs soon will", same, &lapse),
            staged.case(
                "a rotation was staged and forgotten",
                same,
                &["RotationUnfinished", "MemberOutdated"],
            ),
            down.case(
                "and then the member stopped",
                same,
                &["RotationUnfinished", "MemberUnreachable"],
            ),
            healthy.case(
                "the probe no longer runs",
                |series| series.contains("probe_timestamp").then_some("0x200"),
                &["ProbeStale"],
            ),
            healthy.case(
                "status fails",
                |series| series.contains("pki_keyset").then_some("0x100"),
                &["MetricsMissing"],
            ),
            healthy.case(
                "verify fails",
                |series| series.contains("verify_ok").then_some("1x100"),
                &["MetricsMissing"],
            ),
            healthy.case(
                "probe fails",
                |series| series.contains("probe_ok").then_some("1x100"),
                &["MetricsMissing"],
            ),
        ];
        cases.extend(leaves_that_last_a_day(&promtool, etcd));
        cases.push(one_of_many_fails(&promtool));
        let tests =
            json!({"rule_files": [RULES], "evaluation_interval": "1h", "tests": cases}).to_string();
        let file = running.project.write("alerts-test.yaml", &tests);
        run(command(&promtool).args(["test", "rules"]).arg(file)).ok();

        let rules = std::fs::read_to_string(RULES).unwrap();
        let names = rules
            .lines()
            .filter_map(|line| line.trim().strip_prefix("- alert: "));
        let untested: BTreeSet<_> = names.filter(|name| !tests.contains(name)).collect();
        assert_eq!(untested, BTreeSet::new());
    });
}
