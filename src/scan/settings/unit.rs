//! A systemd unit as systemd would start it, with its drop-ins and environment files.

use std::collections::BTreeMap;
use std::path::Path;

use super::clients::{self, Program};
use super::command::{self, Search};
use super::compose;
use super::faults::{ExpansionBudget, Fault, FaultKind, Missing, Overruns};
use super::files::{Files, Machine, text_of};
use super::flags::{Recognised, configure_server};
use super::invocation::Invocation;
use super::mounts::{Mount, Mounts, Source};
use super::value::{
    Environment, Origin, Setting, Site, Word, assignment, file_name, is_variable_name, unknown,
};
use super::workload::{Container, User, Workload};
use crate::scan::entry::File;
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
pub(crate) fn read(site: &Site<'_>, file: &File) -> Vec<Workload> {
    let machine = Machine::new(site, &file.name, "");
    let mut names = Vec::new();
    if let Some(prefix) = file.file_name.strip_suffix("@.service") {
        let wanted = machine.list(Path::new("/etc/systemd/system/multi-user.target.wants"));
        let own = |name: &String| name.starts_with(&format!("{prefix}@"));
        names.extend(wanted.into_iter().filter(own));
    }
    if names.is_empty() {
        names.push(unit_name(file));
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
        for part in find(machine, file, name) {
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
            let mut words = expand(words, &environment, is_complete, overruns);
            if take_prefixes(&mut words).contains(['+', '!']) {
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
                    .extend(clients::in_variables(self.stem(), &environment, ""));
            }
        }
        for run in &mut search.runs {
            if !is_complete && !run.is_opaque() {
                run.add_fault(FaultKind::Opaque, &origin);
            }
        }

        let mut workload = command::workload(self.stem(), search, files, user);
        workload.faults.append(&mut faults);
        workload.unit = Some(self.name.to_owned());
        if workload.runs(Program::Etcdctl).next().is_none()
            && let Some(run) = clients::etcdctl_by_hand(&environment)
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
                        environment.extend(compose::as_systemd(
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
        let words = split(value).into_iter();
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
        let opened = self
            .machine
            .read_settings(Path::new("/etc/hostname"))?
            .ok()?;
        Some(text_of(&opened.file).lines().next()?.trim().to_owned())
    }
}

// The syntax of systemd's unit files: systemd.syntax(7), and "Command lines" in systemd.service(5).

/// The `[Service]` section of a unit and its drop-ins.
#[derive(Default)]
pub(crate) struct ServiceSection {
    /// The values of each key, since the last empty one. Continued lines keep their line breaks.
    values: BTreeMap<String, Vec<Word>>,
    pub(crate) faults: Vec<Fault>,
}

impl ServiceSection {
    /// Adds the unit's own file, or a drop-in.
    pub(crate) fn add(&mut self, file: &str, text: &str) {
        let file = Origin::start_of(file);
        let mut lines = text.lines().zip(1..).peekable();
        let is_comment = |line: &str| line.trim_start().starts_with(['#', ';']);
        let (mut is_service, mut is_after_lost_flag) = (false, false);
        while let Some((first, number)) = lines.next() {
            if is_comment(first) {
                continue;
            }
            // A backslash continues a line only as its very last character. Comments are skipped.
            let mut line = first.to_owned();
            while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                line.pop();
                line.push('\n');
                while lines.next_if(|(next, _)| is_comment(next)).is_some() {
                    line.push('\n');
                }
                line += lines.next().map_or("", |(next, _)| next);
            }

            let (line, origin) = (line.trim(), file.at(number));
            let is_lost_flag = is_service && line.starts_with('-');
            if line.starts_with('[') {
                is_service = line == "[Service]";
            } else if is_lost_flag && !is_after_lost_flag {
                let flag = line.split(['=', ' ', '\n']).next().unwrap_or(line);
                self.faults
                    .push(FaultKind::LostFlag(flag.to_owned()).at(&origin));
            } else if let Some((key, value)) = line.split_once('=')
                && is_service
            {
                let values = self.values.entry(key.trim().to_owned()).or_default();
                match value.trim_matches([' ', '\t']) {
                    "" => values.clear(),
                    value => values.push(origin.word(value)),
                }
            }
            is_after_lost_flag = is_lost_flag;
        }
    }

    /// The values of a key that may be given several times.
    pub(crate) fn all(&self, key: &str) -> &[Word] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn last(&self, key: &str) -> Option<&Word> {
        self.all(key).last()
    }
}

/// Splits a value at spaces, and takes away quotes and escapes.
pub(crate) fn split(value: &Word) -> Vec<Word> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Word>, None);
    let mut line = value.origin.line;
    let mut chars = value.text.chars();
    while let Some(c) = chars.next() {
        line += usize::from(c == '\n');
        if quote.is_none() && c.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let text = &mut word
            .get_or_insert_with(|| value.origin.at(line).word(""))
            .text;
        match c {
            '\\' => match chars.next() {
                Some('n') => text.push('\n'),
                Some('t') => text.push('\t'),
                Some('s') => text.push(' '),
                Some(c @ ('\\' | '"' | '\'' | ';')) => text.push(c),
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            '\n' => text.push(' '),
            _ => text.push(c),
        }
    }
    words.extend(word);
    words
}

/// Replaces `${NAME}` anywhere, and `$NAME` as a word of its own, which may become several.
///
/// A name that is not set is empty, if the environment `is_complete`.
pub(crate) fn expand(
    words: Vec<Word>,
    environment: &Environment,
    is_complete: bool,
    overruns: &Overruns,
) -> Vec<Word> {
    let budget = ExpansionBudget::new(overruns);
    let value = |name: &str, origin: &Origin| match environment.get(name) {
        Some(value) if budget.spend(value) => value.substituted(name),
        None if is_complete => origin.word(""),
        _ => origin.word(unknown(name)),
    };

    let mut expanded = Vec::new();
    for word in words {
        if let Some(name) = word
            .text
            .strip_prefix('$')
            .filter(|name| is_variable_name(name))
        {
            expanded.extend(split(&value(name, &word.origin)));
            continue;
        }
        let (mut text, mut rest) = (String::new(), &*word.text);
        while let Some((before, after)) = rest.split_once('$') {
            text += before;
            let braced = after.strip_prefix('{').and_then(|inner| {
                let (name, rest) = inner.split_at(inner.find(['}', '$'])?);
                is_variable_name(name).then_some((name, rest.strip_prefix('}')?))
            });
            match braced {
                Some((name, after)) => {
                    text += &value(name, &word.origin).text;
                    rest = after;
                }
                None => {
                    text.push('$');
                    rest = after.strip_prefix('$').unwrap_or(after);
                }
            }
        }
        expanded.push(word.origin.word(text + rest));
    }
    expanded
}

/// Takes signs such as `-` and `+` off the start of a command, and gives them.
pub(crate) fn take_prefixes(words: &mut Vec<Word>) -> String {
    let Some(program) = words.first_mut() else {
        return String::new();
    };
    let length = program.text.find(|c| !"-@:+!".contains(c)).unwrap_or(0);
    let prefixes: String = program.text.drain(..length).collect();
    // With `@`, the second word is the name that the program sees for itself.
    if prefixes.contains('@') && words.len() > 1 {
        words.remove(1);
    }
    prefixes
}

// The files that make up a systemd unit: its own, and its drop-ins.

/// Where units and their drop-ins lie. A file hides those of its name in later folders.
pub(crate) const FOLDERS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// The unit that a drop-in belongs to, or the file's own name.
pub(crate) fn unit_name(file: &File) -> String {
    let folder = file.group.path().pop().unwrap_or_default();
    folder
        .strip_suffix(".d")
        .filter(|unit| unit.ends_with(".service"))
        .unwrap_or(&file.file_name)
        .to_owned()
}

pub(crate) fn is_drop_in(file: &File) -> bool {
    unit_name(file) != file.file_name
}

/// The files of the unit `name` in the order that they apply in. `file` is one of them.
pub(crate) fn find(machine: &Machine<'_>, file: &File, name: &str) -> Vec<File> {
    let open = |is_on_node: bool, path: &Path| {
        let opened = if is_on_node {
            machine.read_settings(path)?
        } else {
            machine.read(None, path)
        };
        Some(opened.ok()?.file)
    };
    let folders = drop_in_folders(name);
    let mut drop_ins = BTreeMap::new();
    let mut add = |is_on_node, folder: &Path, names: Vec<String>| {
        for name in names.into_iter().filter(|name| name.ends_with(".conf")) {
            if let Some(drop_in) = open(is_on_node, &folder.join(&name)) {
                drop_ins.entry(name).or_insert(drop_in);
            }
        }
    };
    for place in FOLDERS {
        for folder in folders.iter().map(|folder| Path::new(place).join(folder)) {
            add(true, &folder, machine.list(&folder));
        }
    }
    // Away from systemd's folders, the drop-ins lie beside the unit.
    let mut above = Path::new(&file.name).ancestors();
    let beside = above
        .nth(1 + usize::from(is_drop_in(file)))
        .unwrap_or(Path::new(""));
    for folder in folders.iter().map(|folder| beside.join(folder)) {
        add(false, &folder, machine.storage.list(&folder));
    }

    let mut own = Some(file.clone());
    if is_drop_in(file) {
        drop_ins
            .entry(file.file_name.clone())
            .or_insert_with(|| file.clone());
        own = FOLDERS
            .iter()
            .find_map(|place| open(true, &Path::new(place).join(name)));
    }
    own.into_iter().chain(drop_ins.into_values()).collect()
}

/// `a-b@c.service` also takes the drop-ins of `a-b@.service`, `a-.service` and `service`.
fn drop_in_folders(name: &str) -> Vec<String> {
    let prefixes = name
        .rmatch_indices(['@', '-'])
        .map(|(at, _)| format!("{}.service.d", &name[..=at]));
    let own = [format!("{name}.d")].into_iter();
    own.chain(prefixes)
        .chain(["service.d".to_owned()])
        .collect()
}
