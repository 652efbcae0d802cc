//! Programs as they run on this machine, from Linux's `/proc`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::clients::Program;
use super::command::Search;
use super::faults::FaultKind;
use super::files::{Files, Machine};
use super::flags::Recognised;
use super::mounts::Mounts;
use super::value::{Environment, Origin, Site, Word, file_name};
use super::workload::{Container, Kind, User, Workload};
use crate::value::EtcdVersion;

/// One process of etcd, etcd-manager, the gRPC proxy or the API server.
pub(crate) struct Running {
    pub(crate) pid: u32,
    /// How reports name it.
    pub(crate) name: String,
    pub(crate) program: Program,
    /// Where its `/` is seen from here. `None` if this user may not look into the process.
    pub(crate) root: Option<PathBuf>,
    pub(crate) started: Option<SystemTime>,
    pub(crate) version: Option<EtcdVersion>,
    arguments: Vec<Word>,
    environment: Environment,
    working_dir: Option<String>,
    user: Option<User>,
}

impl Running {
    pub(crate) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut pids =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        pids.sort_unstable();
        pids.into_iter().filter_map(Self::read).collect()
    }

    /// `None` if there is no such process, or it is another program.
    pub(crate) fn read(pid: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let text = |file: &str| {
            Some(String::from_utf8_lossy(&fs::read(folder.join(file)).ok()?).into_owned())
        };
        let command = text("cmdline")?;
        let mut words = command.split_terminator('\0');
        let program_name = file_name(words.next()?);
        if !program_name.starts_with("etcd") && program_name != "kube-apiserver" {
            return None;
        }
        let name = format!("{program_name} (process {pid})");
        let origin = Origin::start_of(&name).at(0);
        let arguments = Vec::from_iter(words.map(|word| origin.word(word)));
        let program = recognise(program_name, &arguments)?.program;
        if matches!(program, Program::Etcdctl | Program::Client) {
            return None;
        }

        let variables = text("environ").unwrap_or_default();
        let variables = variables
            .split_terminator('\0')
            .filter_map(|each| each.split_once('='));
        let namespace = |process: &Path| process.join("ns/mnt").read_link().ok();
        let root = folder.join("root");
        let is_ours = namespace(&folder) == namespace(Path::new("/proc/self"));
        Some(Self {
            pid,
            program,
            root: root
                .read_link()
                .ok()
                .map(|seen| if is_ours { seen } else { root }),
            started: text("stat").and_then(|stat| start_time(&stat)),
            version: None,
            arguments,
            environment: variables
                .map(|(name, value)| (name.to_owned(), origin.word(value)))
                .collect(),
            working_dir: folder
                .join("cwd")
                .read_link()
                .ok()
                .map(|path| path.display().to_string()),
            user: text("status").and_then(|status| user(&status, &origin)),
            name,
        })
    }

    /// One of its files in `/proc`.
    pub(crate) fn path(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.pid).into()
    }

    pub(super) fn workload(&self, site: &Site<'_>) -> Workload {
        let (machine, mounts) = (
            Machine::new(site, &self.name, ""),
            Mounts::of_host(self.working_dir.clone()),
        );
        let mut search = Search::new(
            Files::on_host(&machine, &mounts),
            site.lookup.version.or(self.version),
        );
        let origin = Origin::start_of(&self.name).at(0);
        let program = recognise(
            self.name.split(' ').next().unwrap_or_default(),
            &self.arguments,
        );
        let run = search.add(
            &program.unwrap_or(Recognised::ETCD),
            &origin,
            &self.arguments,
            &self.environment,
        );
        // It has started, so its release takes these flags. A configuration file may have changed since.
        run.faults.retain(|fault| {
            fault.origin != origin
                || !matches!(
                    fault.kind,
                    FaultKind::UnknownFlag { .. } | FaultKind::Shadowed(_) | FaultKind::Stray(_)
                )
        });
        if self.root.is_none() {
            run.add_fault(FaultKind::Opaque, &origin);
        }
        let name = run.get("name").unwrap_or(&self.name).to_owned();
        let container = Container::on_host(search.runs, mounts.clone(), self.user.clone());
        Workload::on_host(&self.name, Kind::Process, &name, vec![container])
    }
}

fn recognise(name: &str, arguments: &[Word]) -> Option<Recognised> {
    Recognised::by_name(name, arguments).or_else(|| Recognised::by_flags(arguments))
}

/// The ids that the kernel checks files against.
fn user(status: &str, origin: &Origin) -> Option<User> {
    let ids = |label: &str| {
        Some(
            status
                .lines()
                .find_map(|line| line.strip_prefix(label))?
                .split_whitespace(),
        )
    };
    Some(User {
        group: ids("Gid:")?.last().map(str::to_owned),
        other_groups: ids("Groups:")?.map(str::to_owned).collect(),
        ..User::parse(ids("Uid:")?.last()?, origin)
    })
}

/// The kernel gives it in hundredths of a second since the machine started.
fn start_time(stat: &str) -> Option<SystemTime> {
    let ticks: u64 = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    let uptime = Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?;
    SystemTime::now().checked_sub(uptime.saturating_sub(Duration::from_millis(ticks * 10)))
}
