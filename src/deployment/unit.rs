//! A systemd unit as systemd would start it, with its drop-ins and environment files.

use std::path::Path;

use super::clients::Program;
use super::command::Search;
use super::fault::{Fault, FaultKind, Missing};
use super::files::{Files, text_of};
use super::flags::{Recognised, configure_server};
use super::invocation::Invocation;
use super::machine::Machine;
use super::mounts::{Mount, Mounts, Source};
use super::setting::{Environment, Origin, Setting, Word, assignment, file_name, unknown};
use super::site::Site;
use super::unit_file::{self, ServiceSection};
use super::workload::{Container, User, Workload};
use super::{client_settings, env_file, host, unit_parts};
use crate::input::File;
use crate::text::hide_secrets;

/// The specifiers that stand for a folder, with their values for a system unit.
const FOLDER_SPECIFIERS: [(char, &str); 7] = [
    ('C', "/var/cache"),
    ('E', "/etc"),
    ('h', "/root"),
    ('L', "/var/log"),
    ('S', "/var/lib"),
    ('t', "/run"),
    ('T', "/tmp"),
];

/// The workloads of a unit's file: one, or for a template one for each enabled instance.
pub(super) fn read(site: &Site<'_>, file: &File) -> Vec<Workload> {
    let machine = Machine::new(site, &file.name, "");
    let mut names = Vec::new();
    if let Some(prefix) = file.file_name.strip_suffix("@.service") {
        let wanted = machine.list(Path::new("/etc/systemd/system/multi-user.target.wants"));
        let own = |name: &String| name.starts_with(&format!("{prefix}@"));
        names.extend(wanted.into_iter().filter(own));
    }
    if names.is_empty() {
        names.push(unit_parts::unit_name(file));
    }
    let units = names.iter().map(|name| Unit::load(&machine, file, name));
    units.filter_map(Unit::start).collect()
}

struct Unit<'a> {
    machine: &'a Machine<'a>,
    /// Such as `etcd@main.service`.
    name: &'a str,
    service: ServiceSection,
}

impl<'a> Unit<'a> {
    fn load(machine: &'a Machine<'a>, file: &File, name: &'a str) -> Self {
        let mut service = ServiceSection::default();
        for part in unit_parts::find(machine, file, name) {
            service.add(&part.name, &text_of(&part));
            if part.name != file.name {
                machine.site.note_loaded(&part, "part of a systemd unit");
            }
        }
        Self {
            machine,
            name,
            service,
        }
    }

    fn start(mut self) -> Option<Workload> {
        let mounts = self.mounts();
        let files = Files::on_host(self.machine, &mounts);
        let mut faults = std::mem::take(&mut self.service.faults);
        let (environment, is_complete) = self.environment(&mut faults);
        let commands = self.service.all("ExecStart");
        let is_oneshot = self.text("Type").as_deref() == Some("oneshot");
        if let Some(second) = commands.get(1)
            && !is_oneshot
        {
            faults.push(FaultKind::SecondCommand.at(&second.origin));
        }

        let mut search = Search::new(files, self.machine.site.lookup.version);
        let mut user = self.user();
        // Of several commands in a unit that allows one, the last is the one that was meant.
        let first = if is_oneshot {
            0
        } else {
            commands.len().saturating_sub(1)
        };
        for command in &commands[first..] {
            let (words, overruns) = (self.split(command), &self.machine.site.overruns);
            let mut words = unit_file::expand(words, &environment, is_complete, overruns);
            if unit_file::take_prefixes(&mut words).contains(['+', '!']) {
                user = None;
            }
            search.command(&words, &environment, false);
        }

        let origin = Origin::start_of(self.machine.manifest);
        if search.runs.is_empty() && search.engine_runs.is_empty() && !is_oneshot {
            // A script that is out of sight, or the unit that a lone drop-in belongs to, starts it.
            if configure_server(&environment) {
                search.add(&Recognised::ETCD, &origin, &[], &environment);
            } else if self.stem() == "etcd" {
                search.runs.push(Invocation::opaque_server(&origin));
            } else {
                search
                    .runs
                    .extend(client_settings::in_variables(&environment, ""));
            }
        }
        for run in &mut search.runs {
            if !is_complete && !run.is_opaque() {
                run.add_fault(FaultKind::Opaque, &origin);
            }
        }

        let mut workload = host::workload(self.stem(), search, files, user);
        workload.faults.append(&mut faults);
        if workload.runs(Program::Etcdctl).next().is_none()
            && let Some(run) = client_settings::etcdctl_by_hand(&environment)
        {
            let by_hand = Container::on_host(vec![run], Mounts::of_host(None), None);
            workload.pods.first_mut()?.containers.push(by_hand);
        }
        let has_run = workload.invocations().next().is_some();
        has_run.then_some(workload)
    }

    /// The variables, and whether every file of them could be read.
    fn environment(&self, faults: &mut Vec<Fault>) -> (Environment, bool) {
        let origin = Origin::start_of(self.machine.manifest);
        let mut environment = Environment::new();
        environment.insert(
            "CREDENTIALS_DIRECTORY".to_owned(),
            origin.word(self.expand_specifiers("%d")),
        );
        for word in self.words("Environment") {
            if let Some((name, value)) = assignment(&word.text) {
                environment.insert(name.to_owned(), word.origin.word(value));
            }
        }

        let mut is_complete = true;
        for setting in self.service.all("EnvironmentFile") {
            let pattern = self.value_of(setting);
            let is_optional = pattern.starts_with('-');
            for path in self.matching(pattern.trim_start_matches('-')) {
                let opened = if path.contains('$') {
                    Err(Missing::Unknown)
                } else {
                    self.machine.open_settings(Path::new(&path))
                };
                match opened {
                    Ok(opened) => {
                        let file = &opened.file;
                        self.machine.site.note_loaded(file, "variables");
                        environment.extend(env_file::as_systemd(
                            &text_of(file),
                            &Origin::start_of(&file.name),
                            faults,
                        ));
                    }
                    // Away from the node, an optional file may well be there.
                    Err(Missing::OnNode { has_root, .. }) if is_optional => is_complete &= has_root,
                    Err(cause) => {
                        is_complete = false;
                        let path = setting.origin.word(path);
                        faults.push(Fault::unopened("EnvironmentFile", &path, cause));
                    }
                }
            }
        }
        for word in self.words("UnsetEnvironment") {
            environment.remove(&word.text);
        }
        (environment, is_complete)
    }

    /// The paths that fit a pattern with one `*` in its last part.
    fn matching(&self, pattern: &str) -> Vec<String> {
        let name = file_name(pattern);
        let Some((start, end)) = name.split_once('*') else {
            return vec![pattern.to_owned()];
        };
        let folder = pattern.strip_suffix(name).unwrap_or_default();
        let names = self.machine.list(Path::new(folder)).into_iter();
        let names = names.filter(|name| {
            name.strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(end))
        });
        names.map(|name| format!("{folder}{name}")).collect()
    }

    fn mounts(&self) -> Mounts {
        let folder = self.text("WorkingDirectory").map(|folder| {
            folder
                .trim_start_matches('-')
                .replace('~', &unknown("HOME"))
        });
        let mut mounts = Mounts::of_host(Some(folder.unwrap_or_else(|| "/".to_owned())));
        let root = self.text("RootDirectory");
        mounts
            .mounts
            .extend(root.map(|root| Mount::new("/", Source::Host(root))));
        for bind in self
            .words("BindPaths")
            .chain(self.words("BindReadOnlyPaths"))
        {
            let mut parts = bind.text.trim_start_matches('-').split(':');
            let source = parts.next().unwrap_or_default();
            mounts.mounts.push(Mount::new(
                parts.next().unwrap_or(source),
                Source::Host(source.to_owned()),
            ));
        }

        let credentials = self.expand_specifiers("%d");
        mounts
            .mounts
            .push(Mount::filled_at_run_time(&credentials, "of credentials"));
        for credential in self.service.all("LoadCredential") {
            if let Some((name, path)) = self.expand_specifiers(&credential.text).split_once(':') {
                let source = Source::Credential(path.to_owned());
                mounts
                    .mounts
                    .push(Mount::new(&format!("{credentials}/{name}"), source));
            }
        }
        mounts
    }

    fn user(&self) -> Option<User> {
        let dynamic = self.service.last("DynamicUser");
        let dynamic = dynamic.filter(|word| Setting::new("DynamicUser", word).is_on());
        let setting = self.service.last("User").or(dynamic)?;
        let name = self.text("User").unwrap_or_else(|| self.stem().to_owned());
        let groups = self.words("SupplementaryGroups");
        Some(User {
            group: self.text("Group"),
            other_groups: groups.map(|word| word.text).collect(),
            ..User::parse(&name, &setting.origin)
        })
    }

    fn text(&self, key: &str) -> Option<String> {
        Some(self.value_of(self.service.last(key)?))
    }

    fn value_of(&self, setting: &Word) -> String {
        self.expand_specifiers(&hide_secrets(setting.text.trim()))
    }

    /// The words in all values of a key that may be given several times.
    fn words(&self, key: &str) -> impl Iterator<Item = Word> {
        let values = self.service.all(key).iter();
        values.flat_map(|value| self.split(value))
    }

    fn split(&self, value: &Word) -> Vec<Word> {
        let words = unit_file::split(value).into_iter();
        words
            .map(|word| word.origin.word(self.expand_specifiers(&word.text)))
            .collect()
    }

    fn stem(&self) -> &'a str {
        self.name.strip_suffix(".service").unwrap_or(self.name)
    }

    /// Replaces the specifiers of systemd.unit(5).
    fn expand_specifiers(&self, text: &str) -> String {
        let (prefix, instance) = self.stem().split_once('@').unwrap_or((self.stem(), ""));
        let mut chars = text.chars();
        let mut result = String::new();
        while let Some(c) = chars.next() {
            let Some(letter) = (c == '%').then(|| chars.next()).flatten() else {
                result.push(c);
                continue;
            };
            let value = match letter {
                '%' => Some("%".to_owned()),
                'n' => Some(self.name.to_owned()),
                'N' => Some(self.stem().to_owned()),
                'p' | 'P' => Some(prefix.to_owned()),
                'j' | 'J' => prefix.rsplit('-').next().map(str::to_owned),
                'i' | 'I' if !self.stem().ends_with('@') => Some(instance.to_owned()),
                'H' => self.hostname(),
                'l' => self
                    .hostname()
                    .and_then(|name| name.split('.').next().map(str::to_owned)),
                'd' => Some(format!("/run/credentials/{}", self.name)),
                _ => FOLDER_SPECIFIERS
                    .iter()
                    .find(|(name, _)| *name == letter)
                    .map(|(_, path)| (*path).to_owned()),
            };
            result += &value.unwrap_or_else(|| unknown(&format!("%{letter}")));
        }
        result
    }

    fn hostname(&self) -> Option<String> {
        let root = self.machine.root.as_deref()?;
        let opened = self
            .machine
            .read(Some(root), Path::new("/etc/hostname"))
            .ok()?;
        Some(text_of(&opened.file).lines().next()?.trim().to_owned())
    }
}
