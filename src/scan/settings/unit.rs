//! A systemd unit as systemd would start it, with its drop-ins and environment files.

use std::collections::BTreeMap;
use std::path::Path;

use super::clients::{self, Program};
use super::command::{self, Search};
use super::env_file;
use super::faults::{Budget, Fault, FaultKind, Missing};
use super::files::{Files, Machine, text_of};
use super::flags::{Recognised, configure_server};
use super::invocation::Invocation;
use super::mounts::{Mount, Mounts, Source};
use super::value::{
    Environment, Origin, Setting, Site, Word, assignment, is_variable_name, unknown,
};
use super::workload::{Container, User, Workload};
use crate::scan::entry::File;
use crate::text::{hide_secrets, limits};

/// The keys of `[Service]` that are read here.
const MODELLED: &str = "AmbientCapabilities BindPaths BindReadOnlyPaths CapabilityBoundingSet DynamicUser Environment \
    EnvironmentFile ExecStart Group InaccessiblePaths LoadCredential PrivateTmp ProtectHome RootDirectory \
    SupplementaryGroups TemporaryFileSystem Type UnsetEnvironment User WorkingDirectory";

/// Those that have no bearing on TLS, or whose files are known to be made at run time. A `*` stands
/// for any ending.
const HARMLESS: &str = "Allowed* BlockIO* BusName CPU* CacheDirectory* ConfigurationDirectory* Coredump* Delegate \
    Device* ExecCondition ExecReload ExecStartPost ExecStartPre ExecStop* ExitType FailureAction FinalKillSignal \
    GuessMainPID IO* IPAccounting IgnoreSIGPIPE ImportCredential KeyringMode Kill* Limit* LoadCredentialEncrypted \
    LockPersonality Log* ManagedOOM* Memory* MountFlags NUMA* Nice NoNewPrivileges NonBlocking NotifyAccess OOM* \
    PIDFile PermissionsStartOnly PrivateDevices PrivateIPC PrivateMounts ProcSubset Protect* ReadOnly* ReadWrite* \
    RemainAfterExit RemoveIPC Restart* Restrict* Runtime* SecureBits Send* SetCredential* Slice Standard* Start* \
    StateDirectory* Success* Syslog* SystemCall* TTY* Tasks* Timeout* UMask Watchdog* X-*";

/// The letters that may follow a `%`.
const SPECIFIERS: &str = "aAbBcCdDEfgGhHiIjJlLmMnNopPqrRsStTuUvVwWyY";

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
    let own = |name: &String| Path::new("/etc/systemd/system").join(name);
    if !file.is_named && names.iter().all(|name| machine.is_masked(&own(name))) {
        site.note_loaded(file, "systemd unit that is masked");
        return Vec::new();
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
        let mut faults = std::mem::take(&mut self.service.faults);
        let prefixes = self
            .service
            .last("ExecStart")
            .map(|command| take_prefixes(&mut split(command)));
        let mounts = self.mounts(!prefixes.unwrap_or_default().contains('+'));
        let files = Files::on_host(self.machine, &mounts);
        for (key, values) in &self.service.values {
            let last = values
                .last()
                .filter(|value| !Setting::new(key, value).is_off());
            faults.extend(
                last.and_then(|value| {
                    Fault::unless_listed(key, [MODELLED, HARMLESS], &value.origin)
                }),
            );
        }
        let (environment, is_complete) = self.environment(&mut faults);
        let commands = self.service.all("ExecStart");
        let is_oneshot = self.text("Type").as_deref() == Some("oneshot");
        if let Some(second) = commands.get(1)
            && !is_oneshot
        {
            let fix = "put an empty ExecStart= before this line, which discards the first";
            faults.push(
                FaultKind::refused("systemd", "it has a second ExecStart=", fix).at(&second.origin),
            );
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
            let mut words = self.split(command);
            let prefixes = take_prefixes(&mut words);
            faults.extend(refusal(command, &words, is_oneshot));
            if !prefixes.contains(':') {
                words = expand(words, &environment, is_complete, files.budget());
            }
            if prefixes.contains(['+', '!']) {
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
            let (is_optional, pattern) =
                (pattern.starts_with('-'), pattern.trim_start_matches('-'));
            if !pattern.starts_with(['/', '$']) {
                let (cause, fix) = ("since its path is not absolute", "start the path with a /");
                faults.push(
                    FaultKind::IgnoredBySystemd {
                        what: "this EnvironmentFile".to_owned(),
                        cause,
                        fix,
                    }
                    .at(&setting.origin),
                );
                continue;
            }
            for path in self.matching(pattern) {
                let opened = if path.contains('$') {
                    Err(Missing::Unknown)
                } else {
                    self.machine.open_settings(Path::new(&path))
                };
                match opened {
                    Ok(opened) => {
                        let file = &opened.file;
                        self.machine.site.note_loaded(file, "variables");
                        if self
                            .machine
                            .site
                            .budget
                            .spend(file.bytes.len(), &setting.origin)
                        {
                            environment.extend(env_file::as_systemd(file, faults));
                        }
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
            let (name, value) = word.text.split_once('=').unzip();
            let name = name.unwrap_or(&word.text);
            if value.is_none() || value == environment.get(name).map(|set| &*set.text) {
                environment.remove(name);
            }
        }
        (environment, is_complete)
    }

    /// The paths that fit a pattern, or the pattern itself if none does.
    fn matching(&self, pattern: &str) -> Vec<String> {
        let mut paths = vec![String::new()];
        for part in pattern.split('/').skip(1) {
            let glob = glob::Pattern::new(part)
                .ok()
                .filter(|_| part.contains(['*', '?', '[']) && !part.contains('$'));
            let below = |folder: &String| {
                let mut names = vec![part.to_owned()];
                if let Some(glob) = &glob {
                    names = self.machine.list(Path::new(&format!("{folder}/")));
                    names.retain(|name| {
                        glob.matches(name) && name.starts_with('.') == part.starts_with('.')
                    });
                }
                Vec::from_iter(names.iter().map(|name| format!("{folder}/{name}")))
            };
            paths = paths
                .iter()
                .flat_map(below)
                .take(limits::MEMBERS * limits::MEMBERS)
                .collect();
        }
        if paths.is_empty() || !pattern.starts_with('/') {
            vec![pattern.to_owned()]
        } else {
            paths
        }
    }

    fn mounts(&self, is_sandboxed: bool) -> Mounts {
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
        let hidden = if is_sandboxed {
            self.hidden_folders()
        } else {
            Vec::new()
        };
        let hide = |(folder, by, _): &(String, &str, bool)| {
            Mount::new(folder, Source::Hidden((*by).to_owned()))
        };
        mounts.mounts.extend(hidden.iter().map(hide));
        for bind in self
            .words("BindPaths")
            .chain(self.words("BindReadOnlyPaths"))
        {
            let mut parts = bind.text.trim_start_matches('-').split(':');
            let source = parts.next().unwrap_or_default();
            let target = parts.next().unwrap_or(source);
            if !hidden
                .iter()
                .any(|(folder, _, is_closed)| *is_closed && Path::new(target).starts_with(folder))
            {
                mounts
                    .mounts
                    .push(Mount::new(target, Source::Host(source.to_owned())));
            }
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

    /// Each folder whose content the program does not see, the setting that hides it, and whether
    /// nothing can be mounted below it either.
    fn hidden_folders(&self) -> Vec<(String, &'static str, bool)> {
        let mut hidden = Vec::new();
        let mut hide = |folders: &str, by, is_closed| {
            hidden.extend(
                folders
                    .split(' ')
                    .map(|folder| (folder.to_owned(), by, is_closed)),
            );
        };
        if self.is_on("ProtectHome") || self.text("ProtectHome").as_deref() == Some("tmpfs") {
            hide(
                "/home /root /run/user",
                "ProtectHome",
                self.is_on("ProtectHome"),
            );
        }
        if let Some(by) = ["PrivateTmp", "DynamicUser"]
            .into_iter()
            .find(|key| self.is_on(key))
        {
            hide("/tmp /var/tmp", by, false);
        }
        for by in ["InaccessiblePaths", "TemporaryFileSystem"] {
            for word in self.words(by) {
                let folder = word.text.trim_start_matches(['-', '+']).split(':').next();
                hidden.push((
                    folder.unwrap_or_default().to_owned(),
                    by,
                    by == "InaccessiblePaths",
                ));
            }
        }
        hidden
    }

    fn user(&self) -> Option<User> {
        let dynamic = self
            .service
            .last("DynamicUser")
            .filter(|_| self.is_on("DynamicUser"));
        let bounds = self.service.last("CapabilityBoundingSet");
        let setting = self.service.last("User").or(dynamic).or(bounds)?;
        let usual = if dynamic.is_some() {
            self.stem()
        } else {
            "root"
        };
        let user = User::parse(
            &self.text("User").unwrap_or(usual.to_owned()),
            &setting.origin,
        );
        let reads_all = if user.is_root() {
            bounds.is_none() || self.lets_read_all("CapabilityBoundingSet")
        } else {
            self.lets_read_all("AmbientCapabilities")
        };
        Some(User {
            group: self.text("Group"),
            other_groups: self
                .words("SupplementaryGroups")
                .map(|word| word.text)
                .collect(),
            reads_all,
            ..user
        })
    }

    /// Whether a set of capabilities has one that opens every file. A line that starts with `~` takes
    /// capabilities away, from all of them if it comes first.
    fn lets_read_all(&self, key: &str) -> bool {
        let lines = self.service.all(key);
        ["CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH"]
            .iter()
            .any(|capability| {
                let last = lines
                    .iter()
                    .rfind(|line| line.text.to_uppercase().contains(capability));
                match last {
                    Some(line) => !line.text.starts_with('~'),
                    None => lines.first().is_some_and(|line| line.text.starts_with('~')),
                }
            })
    }

    fn is_on(&self, key: &str) -> bool {
        self.service
            .last(key)
            .is_some_and(|value| Setting::new(key, value).is_on())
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
            let written = format!("%{letter}");
            result += &value.unwrap_or_else(|| {
                if letter.is_ascii_alphanumeric() {
                    unknown(&written)
                } else {
                    written
                }
            });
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

/// Why systemd does not load a unit with this `ExecStart=`, which has these words.
fn refusal(command: &Word, words: &[Word], is_oneshot: bool) -> Option<Fault> {
    let mut specifiers = command
        .text
        .split("%%")
        .flat_map(|part| part.split('%').skip(1));
    let is_unknown = |after: &str| {
        after.starts_with(|c: char| c.is_ascii_alphanumeric() && !SPECIFIERS.contains(c))
    };
    let program = &words.first()?.text;
    let (cause, fix) = if split_with_quote(command).1.is_some() {
        ("a quote in ExecStart= is not closed", "close it")
    } else if specifiers.any(is_unknown) {
        (
            "ExecStart= has a % that starts no specifier",
            "write %% for a percent sign",
        )
    } else if program.contains('/') && !program.starts_with('/') && !program.starts_with("${?") {
        (
            "the program's path is not absolute",
            "write the whole path, with no variable",
        )
    } else if !is_oneshot
        && words.iter().rev().skip(1).any(|word| word.text == ";")
        && !command.text.contains("\\;")
    {
        (
            "a ; in ExecStart= starts a second command",
            "move the first to ExecStartPre=",
        )
    } else {
        return None;
    };
    Some(FaultKind::refused("systemd", cause, fix).at(&command.origin))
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
    split_with_quote(value).0
}

/// The same, with any quote that is still open at the end.
fn split_with_quote(value: &Word) -> (Vec<Word>, Option<char>) {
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
            '\\' => match unescaped(chars.as_str()) {
                Some((c, rest)) => {
                    text.push(c);
                    chars = rest.chars();
                }
                None => text.extend(['\\'].into_iter().chain(chars.next())),
            },
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            '\n' => text.push(' '),
            _ => text.push(c),
        }
    }
    words.extend(word);
    (words, quote)
}

/// The character that follows a backslash as in C, and the text after it.
fn unescaped(text: &str) -> Option<(char, &str)> {
    let (first, rest) = text.split_at_checked(1)?;
    let (digits, rest, radix) = match first {
        "x" => (rest.get(..2)?, &rest[2..], 16),
        "u" => (rest.get(..4)?, &rest[4..], 16),
        "0" | "1" => (text.get(..3)?, &text[3..], 8),
        _ => {
            let at = r#"ntrs\"';"#.find(first)?;
            return Some(("\n\t\r \\\"';".chars().nth(at)?, rest));
        }
    };
    Some((
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)?,
        rest,
    ))
}

/// Replaces `${NAME}` anywhere, and `$NAME` as a word of its own, which may become several.
///
/// A name that is not set is empty, if the environment `is_complete`.
pub(crate) fn expand(
    words: Vec<Word>,
    environment: &Environment,
    is_complete: bool,
    budget: &Budget,
) -> Vec<Word> {
    let value = |name: &str, origin: &Origin| match environment.get(name) {
        Some(value) if budget.spend_on(value) => value.substituted(name),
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
pub(crate) const FOLDERS: [&str; 11] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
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
            let path = folder.join(&name);
            let is_masked = is_on_node && machine.is_masked(&path);
            let drop_in = if is_masked {
                None
            } else {
                open(is_on_node, &path)
            };
            // One that is hidden must not be read by itself either.
            if let Some(other) = drop_in.as_ref().filter(|other| other.name != file.name) {
                machine.site.note_loaded(other, "part of a systemd unit");
            }
            if is_masked || drop_in.is_some() {
                drop_ins.entry(name).or_insert(drop_in);
            }
        }
    };
    // The drop-ins for every service come last, wherever they lie.
    let (own, of_all) = folders.split_at(folders.len() - 1);
    for folders in [own, of_all] {
        for place in FOLDERS {
            for folder in folders.iter().map(|folder| Path::new(place).join(folder)) {
                add(true, &folder, machine.list(&folder));
            }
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
            .or_insert_with(|| Some(file.clone()));
        own = FOLDERS
            .iter()
            .find_map(|place| open(true, &Path::new(place).join(name)));
    }
    own.into_iter()
        .chain(drop_ins.into_values().flatten())
        .collect()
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
