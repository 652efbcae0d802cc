//! Where a node keeps its units, static pods, logs and other certificates.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use time::OffsetDateTime;

use crate::report::Report;
use crate::scan::{Inputs, Log, Program, Running, UNIT_FOLDERS};
use crate::text::list_first;
use crate::value::show_date;

const POD_FOLDERS: [&str; 2] = [
    "/etc/kubernetes/manifests",
    "/var/lib/rancher/rke2/agent/pod-manifests",
];

/// k3s runs etcd within its own process.
const K3S_CONFIG: &str = "/var/lib/rancher/k3s/server/db/etcd/config";

const CERTIFICATE_FOLDERS: [&str; 5] = [
    "/etc/kubernetes",
    "/etc/kubernetes/pki",
    "/var/lib/kubelet/pki",
    "/var/lib/rancher/k3s/server/tls",
    "/var/lib/rancher/rke2/server/tls",
];

/// How much of the end of a log is read.
const RECENT_BYTES: u64 = 4 << 20;

/// The files in `folders` whose names are `wanted`, in order.
fn files(folders: &[&str], wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for folder in folders {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let found = entries.filter(|entry| entry.file_name().to_str().is_some_and(&wanted));
        let (start, found) = (paths.len(), found.map(|entry| entry.path()));
        paths.extend(found.filter(|path| path.is_file()));
        paths[start..].sort();
    }
    paths
}

fn static_pods(program: &str) -> Vec<PathBuf> {
    let endings = [".yaml", ".yml", ".manifest"];
    files(&POD_FOLDERS, |name| {
        name.starts_with(program) && endings.iter().any(|end| name.ends_with(end))
    })
}

/// The one of that name that systemd would read.
fn unit(name: &str) -> Option<PathBuf> {
    let template = name
        .split_once('@')
        .map(|(prefix, _)| format!("{prefix}@.service"));
    let is_meant = |each: &str| each == name || Some(each) == template.as_deref();
    files(&UNIT_FOLDERS, is_meant).into_iter().next()
}

/// What would start a program that is not running.
pub(super) fn launchers(program: &str) -> Vec<PathBuf> {
    let k3s = Some(PathBuf::from(K3S_CONFIG)).filter(|path| program == "etcd" && path.is_file());
    match static_pods(program) {
        pods if pods.is_empty() => {
            Vec::from_iter(k3s.or_else(|| unit(&format!("{program}.service"))))
        }
        pods => pods,
    }
}

/// What has started a process, going by its control group.
pub(super) fn launchers_of(process: &Running) -> Vec<PathBuf> {
    let groups = control_groups(process);
    if groups.contains("kubepods") {
        return static_pods(&process.program.to_string());
    }
    Vec::from_iter(unit_name(&groups).and_then(unit))
}

fn control_groups(process: &Running) -> String {
    fs::read_to_string(process.path("cgroup")).unwrap_or_default()
}

fn unit_name(groups: &str) -> Option<&str> {
    groups
        .lines()
        .filter_map(|line| line.rsplit('/').next())
        .find(|name| name.ends_with(".service"))
}

/// The recent log of each etcd that runs, and with `is_stopped` that of the one that does not.
pub(super) fn logs(processes: &[Running], is_stopped: bool) -> Vec<Log> {
    let members = processes
        .iter()
        .filter(|process| process.program == Program::Etcd);
    let mut logs = Vec::from_iter(members.filter_map(|process| {
        let groups = control_groups(process);
        let id = groups
            .split(|c: char| !c.is_ascii_hexdigit())
            .find(|word| word.len() == 64);
        let in_container = |id: &str| {
            let of_docker = PathBuf::from(format!("/var/lib/docker/containers/{id}/{id}-json.log"));
            let of_pod = files(&["/var/log/containers"], |name| name.contains(id));
            of_pod
                .iter()
                .chain([&of_docker])
                .find_map(|path| end_of(path))
        };
        let in_journal =
            || unit_name(&groups).and_then(|_| journal(&format!("_PID={}", process.pid)));
        end_of(&process.path("fd/2"))
            .or_else(|| in_container(id?))
            .or_else(in_journal)
    }));
    if is_stopped {
        let of_pods = files(&["/var/log/containers"], |name| name.starts_with("etcd-"));
        let newest = of_pods
            .iter()
            .max_by_key(|path| path.metadata().and_then(|each| each.modified()).ok());
        let of_pod = newest.and_then(|path| end_of(path));
        logs.extend(of_pod.or_else(|| journal("--unit=etcd.service")));
    }
    logs
}

fn end_of(path: &Path) -> Option<Log> {
    // To read from a pipe would take lines away from whoever keeps the log.
    let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(metadata.len().saturating_sub(RECENT_BYTES)))
        .ok()?;
    let name = path.read_link().unwrap_or_else(|_| path.to_owned());
    let modified = metadata.modified().ok().map(Into::into);
    let mut log = Log::read(&name.display().to_string(), file, modified).ok()?;
    log.is_excerpt = false;
    Some(log)
}

fn journal(selection: &str) -> Option<Log> {
    let arguments = [
        "--no-pager",
        "--quiet",
        "--all",
        "--boot",
        "--lines=2000",
        "--output=short-iso-precise",
        selection,
    ];
    let output = Command::new("journalctl")
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let log = Log::read(&format!("journalctl {selection}"), &output.stdout[..], None).ok()?;
    (!output.stdout.is_empty()).then_some(Log {
        is_excerpt: false,
        ..log
    })
}

/// Says when the first of the certificates that are not etcd's end. One often ends with the others.
pub(super) fn note_other_certificates(now: OffsetDateTime, report: &mut Report) {
    let mut inputs = Inputs::new();
    let endings = [".crt", ".conf", "current.pem"];
    let is_meant = |name: &str| endings.iter().any(|end| name.ends_with(end));
    for path in files(&CERTIFICATE_FOLDERS, is_meant) {
        // What cannot be read is left out, since none of this is judged.
        let _ = inputs.add_path(path);
    }
    let judged: HashSet<_> = report
        .checked()
        .map(|each| each.trace.certificate.fingerprint())
        .collect();
    let mut ends = BTreeMap::<_, Vec<_>>::new();
    for entry in inputs.entries() {
        if let Some(first) = entry.first_certificate()
            && !judged.contains(&first.fingerprint())
        {
            let file = entry.name.split('#').next().unwrap_or_default();
            ends.entry((show_date(first.not_after()), first.not_after() > now))
                .or_default()
                .push(file);
        }
    }
    for ((date, is_valid), mut names) in ends.into_iter().take(3) {
        names.dedup();
        let verb = if is_valid { "end" } else { "ended" };
        report.note(format!(
            "other certificates, which were not judged, {verb} on {date}: {}",
            list_first(4, names)
        ));
    }
}

pub(super) fn is_root() -> bool {
    #[cfg(unix)]
    return nix::unistd::geteuid().is_root();
    #[cfg(not(unix))]
    false
}

/// Does `work` in the network that a process has, if this user may enter it. It is told whether
/// that is this machine's own, where names resolve as they do for the process.
pub(super) fn in_network_of<T: Send>(
    process: Option<&Running>,
    work: impl FnOnce(bool) -> T + Send,
) -> T {
    let ours = Path::new("/proc/self/ns/net").read_link().ok();
    let is_other = |path: &PathBuf| path.read_link().is_ok_and(|theirs| Some(theirs) != ours);
    let Some(network) = process
        .map(|process| process.path("ns/net"))
        .filter(is_other)
    else {
        return work(true);
    };
    // A thread has a network of its own, which the threads that it starts inherit.
    let inside = || {
        #[cfg(target_os = "linux")]
        if let Ok(network) = File::open(network) {
            let _ =
                rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&network), None);
        }
        work(false)
    };
    std::thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
