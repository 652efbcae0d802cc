//! Finds the real programs that `scripts/programs` fetches.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// A fetched program: `go`, `cfssl`, `cfssljson`, `kubeadm`, `kubectl`, `kube-apiserver`, `age`,
/// `age-keygen` or `strace`. Use it as `let Some(go) = program("go") else { return };`.
///
/// `PATH` is not searched, since the version matters.
pub fn program(name: &str) -> Option<PathBuf> {
    fetched("bin", name)
}

/// SoftHSM's tool and its PKCS#11 module.
pub fn softhsm() -> Option<(PathBuf, PathBuf)> {
    Some((
        fetched("softhsm", "softhsm2-util")?,
        fetched("softhsm", "libsofthsm2.so")?,
    ))
}

/// The folder with `ssh`, `sshd` and `ssh-keygen`, and the library that sshd needs.
pub fn openssh() -> Option<PathBuf> {
    Some(fetched("ssh", "sshd")?.parent()?.to_owned())
}

/// For a test that needs root, which is missed as a program is.
pub fn is_root() -> Option<()> {
    let id = super::run(super::command("id").arg("-u")).stdout;
    if id.trim() != "0" {
        missing("it needs root")?;
    }
    Some(())
}

/// A program that the system is expected to have, such as `openssl`.
pub fn system_program(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .or_else(|| missing(&format!("{name} is not on PATH; install it")))
}

/// kubeadm's configuration for the node `cp-1`, with its certificates in `<folder>/pki`.
///
/// Without a version and an address, kubeadm would ask the network. It refuses loopback as the
/// address, which goes into certificates and is never dialled.
pub fn kubeadm_config(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {{advertiseAddress: 192.0.2.10}}\n\
         nodeRegistration: {{name: cp-1, criSocket: 'unix://{folder}/no.sock'}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.0\ncertificatesDir: {folder}/pki\n"
    )
}

pub(super) fn fetched(folder: &str, name: &str) -> Option<PathBuf> {
    let chosen = env::var_os("PKI_TEST_PROGRAMS").unwrap_or("target/programs".into());
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(chosen);
    let path = root.join(folder).join(name);
    match path.is_file() {
        true => Some(path),
        false => missing(&format!("{folder}/{name} is missing; run scripts/programs")),
    }
}

/// Fails the test under CI. Elsewhere it reports that the test was not run.
fn missing(why: &str) -> Option<PathBuf> {
    assert!(env::var_os("CI").is_none(), "{why}");
    let thread = std::thread::current();
    let line = format!("NOT RUN: {}: {why}\n", thread.name().unwrap_or("a test"));
    let written = match env::var_os("PKI_TEST_NOT_RUN") {
        // `scripts/test` collects the lines in this file, and prints them last.
        Some(list) => {
            let mut list = File::options().append(true).open(list).unwrap();
            list.write_all(line.as_bytes())
        }
        // The test harness captures `eprintln!`, but not writes to the handle.
        None => std::io::stderr().write_all(line.as_bytes()),
    };
    written.unwrap();
    None
}

/// Builds one of this package's examples, unless `cargo test` has.
pub fn example(name: &str) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--all-features",
        "--message-format=json",
        "--example",
        name,
    ]);
    let built = super::run(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))
        .ok()
        .stdout;
    let messages = built
        .lines()
        .flat_map(serde_json::from_str::<serde_json::Value>);
    let mut programs =
        messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    programs.find(|path| path.ends_with(name)).unwrap()
}
