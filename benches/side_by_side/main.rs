//! Times each command beside the best thing that could be run instead, and prints Markdown tables.
//!
//! Run `scripts/programs`, then `cargo bench --all-features --bench side_by_side`.
//! docs/benchmarks.md has the method.

#[path = "../../tests/support/mod.rs"]
mod support;

mod local;
mod servers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use etcd_pki::KeyAlgorithm;

use crate::support::{BINARY, Folder, program, run, system_program};

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let rows: [(&str, fn()); 16] = [
        ("probe", servers::probe),
        ("rotate", servers::rotate),
        ("install", servers::install),
        ("deploy", servers::deploy),
        ("tree", local::tree),
        ("encrypted", local::encrypted),
        ("issue", local::issue),
        ("apply", local::apply),
        ("verify", local::verify),
        ("leaf", local::leaf),
        ("many", local::many),
        ("dump", local::dump),
        ("cfssl", local::cfssl),
        ("kubeadm", local::kubeadm),
        ("commands", servers::commands),
        ("library", local::library),
    ];
    println!("| Work | etcd-pki | Beside | Its time | Ratio |\n|---|---|---|---|---|");
    let chosen = Vec::from_iter(env::args().skip(1).filter(|word| !word.starts_with('-')));
    for (name, measure) in rows {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure();
        }
    }
}

fn needed(name: &str) -> PathBuf {
    program(name).expect("run scripts/programs first")
}

fn installed(name: &str) -> PathBuf {
    system_program(name).expect("a program on PATH")
}

/// Builds the Go program in `$BASELINE`, if that folder is there.
fn baseline() -> Option<PathBuf> {
    let source = env::var_os("BASELINE").map_or("../shared/baseline".into(), PathBuf::from);
    if !source.is_dir() {
        eprintln!("NOT RUN: a row beside Go; set BASELINE to that program's folder");
        return None;
    }
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join("baseline");
    let mut build = Command::new(needed("go"));
    build.args(["build", "-buildvcs=false", "-o"]).arg(&binary);
    run(build.current_dir(source)).ok();
    Some(binary)
}

/// On the disk that holds `target/`, since the system's temporary folder may be in memory.
fn folder() -> Folder {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(parent).unwrap();
    Folder::inside(parent)
}

fn spec(clients: usize, key: KeyAlgorithm) -> String {
    let clients = Vec::from_iter((0..clients).map(|n| format!("{{name: c{n}}}"))).join(",\n  ");
    format!(
        "version: 1\nlayout: etcd\nname: b\nkey: {key}\nmembers: [{{name: a}}]\nclients: [{clients}]\n"
    )
}

/// A folder with nothing but a spec of this many P-256 clients.
fn project(clients: usize) -> Folder {
    let project = folder();
    project.write("pki.yaml", spec(clients, KeyAlgorithm::EcdsaP256));
    project
}

/// The wall time of `work`. Earlier writes are flushed first, so that it does not pay for them.
fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    run(&mut Command::new("sync")).ok();
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Runs the binary with these variables. Gives seconds, and its largest resident size in MB.
fn with_memory(project: &Folder, variables: &[(&str, String)], arguments: &str) -> (f64, f64) {
    let mut timed = project.command(installed("time"));
    timed
        .args(["--format=%M", "--output=.peak", BINARY])
        .args(arguments.split(' '));
    timed
        .envs(variables.iter().cloned())
        .stdout(std::process::Stdio::null());
    let seconds = seconds(|| run(&mut timed).ok());
    let kibibytes: f64 = project.read(".peak").trim().parse().unwrap();
    (seconds, kibibytes * 1024.0 / 1e6)
}

/// Each round measures all sides in turn, so that a change in the machine's speed hits them alike.
/// `$ROUNDS` replaces the number of rounds.
fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds = env::var("ROUNDS").map_or(rounds, |n| n.parse().expect("ROUNDS is a number"));
    let rounds = Vec::from_iter((0..rounds.max(1)).map(|_| round()));
    std::array::from_fn(|side| {
        let mut times = Vec::from_iter(rounds.iter().map(|round| round[side]));
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

fn row(work: &str, beside: &str, [ours, theirs]: [f64; 2]) {
    let ratio = if ours <= theirs {
        format!("{:.2} times faster", theirs / ours)
    } else {
        format!("{:.2} times its time", ours / theirs)
    };
    println!(
        "| {work} | {} | {beside} | {} | {ratio} |",
        shown(ours),
        shown(theirs)
    );
}

fn shown(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        0.001.. => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{:.0} µs", seconds * 1e6),
    }
}
