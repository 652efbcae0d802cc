//! Times the binary beside cfssl, kubeadm and OpenSSL, and prints a Markdown table.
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
use etcd_pki::{KeyAlgorithm, Keyset, Request};

use crate::support::{BINARY, Folder, program, run, run_with_input, system_program};

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let needed = |name| program(name).expect("run scripts/programs first");
    let bench = Bench {
        cfssl: needed("cfssl"),
        cfssljson: needed("cfssljson"),
        kubeadm: needed("kubeadm"),
        openssl: system_program("openssl").expect("install OpenSSL"),
        time: system_program("time").expect("install GNU time"),
        rounds: env::var("ROUNDS").map_or(5, |n| n.parse().expect("ROUNDS is a number")),
    };

    println!("| Work | etcd-pki | Beside | Its time | Result | Target | Met |");
    println!("|---|---|---|---|---|---|---|");
    bench.beside_cfssl(
        "1,000 P-256 client leaves",
        1000,
        KeyAlgorithm::EcdsaP256,
        25.0,
    );
    bench.beside_cfssl("40 RSA-2048 leaves", 40, KeyAlgorithm::Rsa2048, 2.0);
    bench.beside_kubeadm();
    bench.beside_openssl();
    bench.beside_the_primitives();
    bench.nothing_to_do();
    bench.ten_times_as_many();
}

struct Bench {
    cfssl: PathBuf,
    cfssljson: PathBuf,
    kubeadm: PathBuf,
    openssl: PathBuf,
    time: PathBuf,
    rounds: usize,
}

impl Bench {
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

    fn beside_openssl(&self) {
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
        let times = medians(self.rounds, || {
            [
                seconds(|| pki(&folder, "verify .")),
                seconds(|| folder.run(&self.openssl, &theirs).ok()),
            ]
        });
        let version = folder.run(&self.openssl, "version").ok().stdout;
        let beside = format!(
            "`openssl verify` {}",
            version.split(' ').nth(1).unwrap_or_default()
        );
        faster("`verify`, 1,000 P-256 certificates", &beside, times, 4.0);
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
            2.0,
        );
    }

    fn nothing_to_do(&self) {
        let times = medians(self.rounds, || {
            let project = folder();
            project.write("pki.yaml", spec(1000, KeyAlgorithm::EcdsaP256));
            let first = seconds(|| pki(&project, "apply"));
            [seconds(|| pki(&project, "apply")), first]
        });
        within(
            "`apply` with nothing to do, 1,000 leaves",
            "the first `apply`",
            times,
            1.0 / 3.0,
        );
    }

    fn ten_times_as_many(&self) {
        let mut peaks = [0.0_f64; 2];
        let [apply, verify, small_apply, small_verify] = medians(self.rounds, || {
            let [large, small] = [10_000, 1000].map(|count| {
                let project = folder();
                project.write("pki.yaml", spec(count, KeyAlgorithm::EcdsaP256));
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
            let met = yes_or_no(peak < 200.0);
            println!(
                "| Peak memory of `{command}`, 10,000 leaves | {peak:.0} MB | | | | under 200 MB | {met} |"
            );
        }
    }

    /// Seconds, and the largest resident size in MB.
    fn with_memory(&self, project: &Folder, command: &str) -> (f64, f64) {
        let mut timed = project.command(&self.time);
        timed.args(["--format=%M", "--output=peak", BINARY, command]);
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
        "{ratio:.1} times faster | {target} times | {}",
        yes_or_no(ratio >= target)
    );
    row(work, beside, times, &verdict);
}

fn within(work: &str, beside: &str, times: [f64; 2], limit: f64) {
    let ratio = times[0] / times[1];
    let shown = (limit * 100.0).round() / 100.0;
    let verdict = format!(
        "{ratio:.2} times the time | at most {shown} | {}",
        yes_or_no(ratio <= limit)
    );
    row(work, beside, times, &verdict);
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
