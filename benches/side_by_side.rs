//! Times the binary beside a Go program, cfssl, kubeadm and OpenSSL, and prints a Markdown table.
//!
//! Run `scripts/programs`, then `cargo bench --bench side_by_side`. docs/benchmarks.md has the
//! method.

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair};
use etcd_pki::{KeyAlgorithm, Keyset, Request, Secret};
use rayon::prelude::*;
use serde_json::json;

use crate::support::{BINARY, Folder, program, run, run_with_input, system_program};

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let needed = |name| program(name).expect("run scripts/programs first");
    let bench = Bench {
        baseline: build_baseline(&needed("go")),
        cfssl: needed("cfssl"),
        cfssljson: needed("cfssljson"),
        kubeadm: needed("kubeadm"),
        openssl: system_program("openssl").expect("install OpenSSL"),
        time: system_program("time").expect("install GNU time"),
        rounds: env::var("ROUNDS").map_or(5, |n| n.parse().expect("ROUNDS is a number")),
    };

    println!("| Work | etcd-pki | Beside | Its time | Result | Target | Met |");
    println!("|---|---|---|---|---|---|---|");
    let rows: [(&str, &dyn Fn()); 11] = [
        ("apply", &|| bench.apply_beside_baseline()),
        ("verify", &|| bench.verify_beside_others()),
        ("rerun", &|| bench.nothing_to_do()),
        ("leaf", &|| bench.beside_the_primitives()),
        ("import", &|| bench.import_ten_times_as_many()),
        ("dump", &|| bench.dump_of_secrets()),
        ("growth", &|| bench.ten_times_as_many()),
        ("many", &|| bench.status_of_many_clusters()),
        ("cfssl", &|| {
            bench.beside_cfssl(P256_LEAVES, 1000, KeyAlgorithm::EcdsaP256, 25.0)
        }),
        ("rsa", &|| {
            bench.beside_cfssl("40 RSA-2048 leaves", 40, KeyAlgorithm::Rsa2048, 2.0)
        }),
        ("kubeadm", &|| bench.beside_kubeadm()),
    ];
    let chosen = env::args().skip(1).filter(|word| !word.starts_with('-'));
    let chosen: Vec<_> = chosen.collect();
    for (name, measure) in rows {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure();
        }
    }
}

const P256_LEAVES: &str = "1,000 P-256 client leaves";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Builds the Go program in `$BASELINE`, if that folder is there.
fn build_baseline(go: &Path) -> Option<PathBuf> {
    let source = env::var_os("BASELINE").map_or("../shared/baseline".into(), PathBuf::from);
    if !source.is_dir() {
        eprintln!("NOT RUN: the rows beside Go; set BASELINE to that program's folder");
        return None;
    }
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join("baseline");
    let mut build = Command::new(go);
    build.args(["build", "-buildvcs=false", "-o"]).arg(&binary);
    run(build.current_dir(source)).ok();
    Some(binary)
}

struct Bench {
    baseline: Option<PathBuf>,
    cfssl: PathBuf,
    cfssljson: PathBuf,
    kubeadm: PathBuf,
    openssl: PathBuf,
    time: PathBuf,
    rounds: usize,
}

impl Bench {
    fn apply_beside_baseline(&self) {
        let Some(baseline) = &self.baseline else {
            return;
        };
        // Deleting files slows the file system down for a while, so that waits until the end.
        let mut kept = Vec::new();
        let times = medians(self.rounds * 3, || {
            let (ours, theirs) = (project(1000), folder());
            let times = [
                seconds(|| pki(&ours, "apply")),
                seconds(|| theirs.run(baseline, "issue 1000 out").ok()),
            ];
            kept.extend([ours, theirs]);
            times
        });
        let work = format!("`apply`, {P256_LEAVES}");
        faster(&work, "`baseline issue`", times, 1.25);
    }

    fn beside_cfssl(&self, work: &str, count: usize, key: KeyAlgorithm, target: f64) {
        let ours = || {
            let project = project_with_cas(key);
            project.write("pki.yaml", spec(count, key));
            seconds(|| pki(&project, "apply"))
        };
        let times = medians(self.rounds, || [ours(), self.cfssl(count, key)]);
        faster(
            &format!("`apply`, {work}"),
            "cfssl `gencert` and `cfssljson`",
            times,
            target,
        );
    }

    fn cfssl(&self, count: usize, key: KeyAlgorithm) -> f64 {
        let folder = folder();
        let key = match key {
            KeyAlgorithm::Rsa2048 => r#"{"algo": "rsa", "size": 2048}"#,
            _ => r#"{"algo": "ecdsa", "size": 256}"#,
        };
        let make = |name: &str, arguments: &str| {
            let mut gencert = folder.command(&self.cfssl);
            gencert.arg("gencert").args(arguments.split(' ')).arg("-");
            let made = run_with_input(&mut gencert, format!(r#"{{"CN": "{name}", "key": {key}}}"#));
            let mut save = folder.command(&self.cfssljson);
            run_with_input(save.args(["-bare", name]), made.ok().stdout).ok();
        };
        make("ca", "-initca");
        seconds(|| (0..count).for_each(|n| make(&format!("c{n}"), "-ca ca.pem -ca-key ca-key.pem")))
    }

    fn beside_kubeadm(&self) {
        let ours = || {
            let project = folder();
            let members = "members: [{name: cp-1, hosts: [192.0.2.10]}]";
            project.write(
                "pki.yaml",
                format!("version: 1\nlayout: kubeadm\nname: b\n{members}\n"),
            );
            seconds(|| pki(&project, "apply"))
        };
        let theirs = || {
            let node = folder();
            node.write("kubeadm.yaml", support::kubeadm_config(node.root()));
            let phases =
                "etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client";
            seconds(|| {
                for phase in phases.split(' ') {
                    let arguments = format!("init phase certs {phase} --config kubeadm.yaml");
                    node.run(&self.kubeadm, &arguments).ok();
                }
            })
        };
        // The time to find five RSA keys varies widely.
        let times = medians(self.rounds * 5, || [ours(), theirs()]);
        faster(
            "`apply`, `kubeadm` layout, one node",
            "kubeadm's five etcd phases",
            times,
            2.0,
        );
    }

    fn verify_beside_others(&self) {
        let (folder, now) = (folder(), time::OffsetDateTime::now_utc());
        let ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, now).unwrap();
        folder.write("ca.crt", ca.trust_bundle().to_pem());
        let issue = |n| {
            let leaf = ca.issue(&Request::client(&format!("c{n}")), now).unwrap();
            folder.write(format!("c{n}.crt"), leaf.chain_pem());
            format!(" c{n}.crt")
        };
        let files: String = (0..1000).map(issue).collect();
        let theirs = format!("verify -no-CApath -no-CAstore -CAfile ca.crt{files}");
        let work = "`verify`, 1,000 P-256 certificates";
        let beside = |other: &Path, arguments: &str| {
            medians(self.rounds * 3, || {
                [
                    seconds(|| pki(&folder, "verify .")),
                    seconds(|| folder.run(other, arguments).ok()),
                ]
            })
        };
        if let Some(baseline) = &self.baseline {
            faster(work, "`baseline verify`", beside(baseline, "verify ."), 1.5);
        }
        let times = beside(&self.openssl, &theirs);
        let version = folder.run(&self.openssl, "version").ok().stdout;
        let beside = format!(
            "`openssl verify` {}",
            version.split(' ').nth(1).unwrap_or_default()
        );
        faster(work, &beside, times, 4.0);
    }

    fn beside_the_primitives(&self) {
        let now = time::OffsetDateTime::now_utc();
        let ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, now).unwrap();
        let request = Request::client("app");
        let (signer, random) = (EcdsaKeyPair::generate(&P256).unwrap(), SystemRandom::new());
        let each = |work: &dyn Fn()| seconds(|| (0..5000).for_each(|_| work())) / 5000.0;
        let issue = || drop(black_box(ca.issue(&request, now).unwrap()));
        let primitives = || {
            black_box(EcdsaKeyPair::generate(&P256).unwrap());
            black_box(signer.sign(&random, &[0; 350]).unwrap());
        };
        let times = medians(self.rounds, || [each(&issue), each(&primitives)]);
        within(
            "Issuing one P-256 leaf in memory",
            "its key and signature alone",
            times,
            1.25,
        );
    }

    fn nothing_to_do(&self) {
        let mut kept = Vec::new();
        let times = medians(self.rounds * 3, || {
            let project = project(1000);
            let first = seconds(|| pki(&project, "apply"));
            let again = seconds(|| pki(&project, "apply"));
            kept.push(project);
            [again, first]
        });
        let work = "`apply` with nothing to do, 1,000 leaves";
        faster(work, "the first `apply`", times, 6.0);
    }

    fn import_ten_times_as_many(&self) {
        let sources = [10_000, 1000].map(|count| {
            let source = project(count);
            pki(&source, "apply");
            (count, source)
        });
        let times = medians(self.rounds, || {
            sources.each_ref().map(|(count, source)| {
                let project = project(*count);
                let mut import = project.command(BINARY);
                let paths = ["out", "store/private"].map(|path| source.path(path));
                seconds(|| run(import.arg("import").args(paths)).ok())
            })
        });
        within("`import`, 10,000 leaves", "1,000 leaves", times, 12.0);
    }

    fn dump_of_secrets(&self) {
        let (folder, now) = (folder(), time::OffsetDateTime::now_utc());
        let ca = Keyset::generate("etcd-ca", KeyAlgorithm::Rsa2048, now).unwrap();
        let trust = ca.trust_bundle();
        // Finding 10,000 RSA keys would take minutes. Each certificate and key file still differs.
        let issue = |_| ca.issue(&Request::client("app"), now).unwrap();
        let keys: Vec<_> = (0..20).into_par_iter().map(issue).collect();
        let item = |n: usize| {
            let (name, key) = (format!("c{n}"), keys[n % keys.len()].private_key());
            let chain = ca.sign(&Request::client(&name), key.public_key(), now);
            let key = key.expose_pem(etcd_pki::KeyEncoding::Traditional) + &format!("# {n}\n");
            let secret = Secret::trust(&name, &trust)
                .and_then(|secret| secret.with_entry("tls.crt", chain.unwrap()[0].to_pem()))
                .and_then(|secret| secret.with_entry("tls.key", key))
                .unwrap();
            let applied = json!(secret).to_string();
            let secret = secret.with_annotation(LAST_APPLIED, &applied).unwrap();
            format!("- {}\n", secret.to_yaml().trim_end().replace('\n', "\n  "))
        };
        let items: String = (0..10_000).into_par_iter().map(item).collect();
        let dump = format!("apiVersion: v1\nitems:\n{items}kind: List\n");
        folder.write("dump.yaml", &dump);

        let peaks = (0..self.rounds).map(|_| self.with_memory(&folder, "verify dump.yaml").1);
        let size = dump.len() / 1_000_000;
        let work = format!("`verify`, a dump of 10,000 RSA Secrets ({size} MB)");
        memory(&work, peaks.fold(0.0, f64::max), 150.0);
    }

    fn ten_times_as_many(&self) {
        let mut peaks = [0.0_f64; 2];
        let [apply, verify, small_apply, small_verify] = medians(self.rounds, || {
            let [large, small] = [10_000, 1000].map(|count| {
                let project = project(count);
                ["apply", "verify"].map(|command| self.with_memory(&project, command))
            });
            peaks = [0, 1].map(|command| peaks[command].max(large[command].1));
            [large[0].0, large[1].0, small[0].0, small[1].0]
        });
        within(
            "`apply`, 10,000 leaves",
            "1,000 leaves",
            [apply, small_apply],
            12.0,
        );
        within(
            "`verify`, 10,000 leaves",
            "1,000 leaves",
            [verify, small_verify],
            12.0,
        );
        for (command, peak) in ["apply", "verify"].into_iter().zip(peaks) {
            memory(&format!("`{command}`, 10,000 leaves"), peak, 200.0);
        }
    }

    fn status_of_many_clusters(&self) {
        let tenants = folder();
        let members = "members: [{name: a}, {name: b}, {name: c}]\nclients: [{name: app}]";
        for n in 0..200 {
            let spec = format!("version: 1\nlayout: etcd\nname: t{n}\n{members}\n");
            tenants.write(format!("t{n}/pki.yaml"), spec);
        }
        pki(&tenants, "apply --all .");
        let [time] = medians(self.rounds, || {
            [seconds(|| pki(&tenants, "status --all ."))]
        });
        let (work, met) = (
            "`status --all`, 200 clusters of three members",
            yes_or_no(time < 1.0),
        );
        println!(
            "| {work} | {:.0} ms | | | | under 1 s | {met} |",
            time * 1e3
        );
    }

    /// Seconds, and the largest resident size in MB.
    fn with_memory(&self, project: &Folder, arguments: &str) -> (f64, f64) {
        let mut timed = project.command(&self.time);
        timed.args(["--format=%M", "--output=peak", BINARY]);
        timed.args(arguments.split(' '));
        let seconds = seconds(|| run(timed.stdout(Stdio::null())).ok());
        let kibibytes: f64 = project.read("peak").trim().parse().unwrap();
        (seconds, kibibytes * 1024.0 / 1e6)
    }
}

/// On the disk that holds `target/`, since the system's temporary folder may be in memory.
fn folder() -> Folder {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(parent).unwrap();
    Folder::inside(parent)
}

fn spec(clients: usize, key: KeyAlgorithm) -> String {
    let clients: Vec<_> = (0..clients).map(|n| format!("\n  - name: c{n}")).collect();
    let clients = clients.concat();
    format!(
        "version: 1\nlayout: etcd\nname: b\nkey: {key}\nmembers: [{{name: a}}]\nclients:{clients}\n"
    )
}

/// A folder with nothing but a spec of this many P-256 clients.
fn project(clients: usize) -> Folder {
    let project = folder();
    project.write("pki.yaml", spec(clients, KeyAlgorithm::EcdsaP256));
    project
}

/// The CAs and the one member that a spec must have are made before the clock starts.
fn project_with_cas(key: KeyAlgorithm) -> Folder {
    let project = folder();
    project.write("pki.yaml", spec(0, key));
    pki(&project, "apply");
    project
}

fn pki(project: &Folder, arguments: &str) {
    project.pki(arguments).ok();
}

/// The wall time of `work`. Earlier writes are flushed first, so that it does not pay for them.
fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    run(&mut Command::new("sync")).ok();
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Each round measures all sides in turn, so that a change in the machine's speed hits them alike.
fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds.max(1)).map(|_| round()).collect();
    std::array::from_fn(|side| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[side]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

fn faster(work: &str, beside: &str, times: [f64; 2], target: f64) {
    let ratio = times[1] / times[0];
    let verdict = format!(
        "{ratio:.2} times faster | {target} times | {}",
        yes_or_no(ratio >= target)
    );
    row(work, beside, times, &verdict);
}

fn within(work: &str, beside: &str, times: [f64; 2], limit: f64) {
    let ratio = times[0] / times[1];
    let verdict = format!(
        "{ratio:.2} times the time | at most {limit} | {}",
        yes_or_no(ratio <= limit)
    );
    row(work, beside, times, &verdict);
}

fn memory(work: &str, peak: f64, limit: f64) {
    let met = yes_or_no(peak < limit);
    println!("| Peak memory of {work} | {peak:.0} MB | | | | under {limit} MB | {met} |");
}

fn row(work: &str, beside: &str, times: [f64; 2], verdict: &str) {
    let [ours, theirs] = times.map(|seconds| match seconds {
        1.0.. => format!("{seconds:.2} s"),
        0.001.. => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{:.0} µs", seconds * 1e6),
    });
    println!("| {work} | {ours} | {beside} | {theirs} | {verdict} |");
}

fn yes_or_no(met: bool) -> &'static str {
    if met { "yes" } else { "**no**" }
}
