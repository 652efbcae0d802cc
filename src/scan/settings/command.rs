//! Finds the known programs in a command line, through wrappers, shells and scripts.

use super::clients::Program;
use super::faults::{self, Fault, FaultKind, Limit};
use super::files::{Files, text_of};
use super::flags::Recognised;
use super::invocation::Invocation;
use super::shell::{Shell, Variables};
use super::value::{Environment, Origin, Word, assignment, file_name};
use super::workload::{Container, Kind, User, Workload};
use super::{config_file, dialler, docker};
use crate::scan::documents::parse_documents;
use crate::scan::entry::File;
use crate::secret::checks::ManifestError;
use crate::text;
use crate::value::EtcdVersion;

/// Programs that run the rest of their arguments as a command.
const WRAPPERS: [&str; 18] = [
    "busybox",
    "chrt",
    "command",
    "dumb-init",
    "env",
    "exec",
    "go-runner",
    "gosu",
    "ionice",
    "nice",
    "nohup",
    "numactl",
    "setsid",
    "su-exec",
    "sudo",
    "taskset",
    "timeout",
    "tini",
];

const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];
const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];

/// Programs that are given etcd's flags as mere text.
const PRINTERS: [&str; 5] = ["echo", "printf", "grep", "sed", "cat"];

/// The search of one command line.
pub(crate) struct Search<'a> {
    pub(crate) runs: Vec<Invocation>,
    /// The containers that it starts.
    pub(crate) engine_runs: Vec<EngineRun>,
    /// Whether a script loads variables from a file that is not at hand.
    pub(crate) lacks_variables: bool,
    files: Files<'a>,
    version: Option<EtcdVersion>,
    /// How many known programs and scripts it has met.
    steps: usize,
}

/// A `docker run` or the like.
pub(crate) struct EngineRun {
    /// The words after `run`.
    pub(crate) arguments: Vec<Word>,
    pub(crate) environment: Environment,
    pub(crate) is_from_shell: bool,
}

impl<'a> Search<'a> {
    pub(crate) fn new(files: Files<'a>, version: Option<EtcdVersion>) -> Self {
        Self {
            runs: Vec::new(),
            engine_runs: Vec::new(),
            lacks_variables: false,
            files,
            version,
            steps: 0,
        }
    }

    /// Follows a command. `is_from_shell` says that a shell has already expanded its variables.
    pub(crate) fn command(
        &mut self,
        words: &[Word],
        environment: &Environment,
        is_from_shell: bool,
    ) {
        let variables = Variables::inherit(environment.clone());
        self.follow(words, &variables, usize::from(is_from_shell));
    }

    /// Follows a script, and gives the variables that it leaves exported.
    pub(crate) fn script(&mut self, file: &File) -> Environment {
        self.read_script(file, Variables::default(), &[], 1)
            .exported()
    }

    /// Adds a run of a program, and reads the configuration file that it names.
    pub(crate) fn add(
        &mut self,
        program: &Recognised,
        origin: &Origin,
        arguments: &[Word],
        environment: &Environment,
    ) -> &mut Invocation {
        let mut run = program.run(origin, arguments, environment, self.version);
        self.read_config_file(&mut run);
        let at = self.runs.len();
        self.runs.push(run);
        &mut self.runs[at]
    }

    /// `depth` is the number of shells that the words have passed through.
    fn follow(&mut self, words: &[Word], variables: &Variables, depth: usize) {
        let mut assigned = Environment::new();
        let mut is_wrapped = false;
        let (mut rest, mut tried) = (words, 0);
        while let [word, arguments @ ..] = rest {
            rest = arguments;
            if let Some((name, value)) = assignment(&word.text) {
                assigned.insert(name.to_owned(), word.origin.word(value));
                continue;
            } else if word.text.starts_with('-') {
                // A wrapper's own flag, whose value may end in the name of a program.
                continue;
            }

            let name = file_name(&word.text);
            if WRAPPERS.contains(&name) {
                is_wrapped = true;
                continue;
            }
            if self.is_past_limit(&word.origin, depth) {
                return;
            } else if tried == faults::WRAPPED_WORDS {
                return self
                    .files
                    .budget()
                    .overrun(Limit::WrappedWords, &word.origin);
            }
            tried += 1;

            let environment = || {
                let mut environment = variables.exported();
                environment.extend(assigned.clone());
                environment
            };
            if self.start(word, arguments, environment, depth, is_wrapped) {
                // It took a copy of the variables.
                self.files
                    .budget()
                    .spend_on_all(variables.values(), &word.origin);
                self.steps += 1;
                return;
            } else if !is_wrapped {
                return;
            }
        }
    }

    /// Whether the search must stop before the command at `origin`, which is then recorded.
    fn is_past_limit(&self, origin: &Origin, depth: usize) -> bool {
        let limit = if depth > faults::SCRIPT_DEPTH {
            Limit::ScriptDepth
        } else if self.steps >= faults::PROGRAMS {
            Limit::Programs
        } else {
            return !self.files.budget().spend(0, origin);
        };
        self.files.budget().overrun(limit, origin);
        true
    }

    /// Follows the program `word`. False unless it is a known one, a shell, a script or Docker.
    fn start(
        &mut self,
        word: &Word,
        arguments: &[Word],
        environment: impl Fn() -> Environment,
        depth: usize,
        is_wrapped: bool,
    ) -> bool {
        let name = file_name(&word.text);
        let inherited = || Variables::inherit(environment());
        if SHELLS.contains(&name) {
            self.shell(arguments, inherited(), depth + 1);
        } else if ENGINES.contains(&name) {
            let started = after_run_verb(arguments);
            self.engine_runs.extend(started.map(|arguments| EngineRun {
                arguments: arguments.to_vec(),
                environment: environment(),
                is_from_shell: depth > 0,
            }));
        } else if let Some(script) = self.files.script(&word.text) {
            // kubespray's /usr/local/bin/etcd is a script that starts a container.
            self.run_script(&script, inherited(), arguments, depth + 1);
        } else {
            // etcd may be installed as `etcd-v3.5`, or be named by a variable.
            let may_be_etcd = name.contains("etcd") || name.contains('$');
            let by_flags = Recognised::by_flags(arguments).filter(|found| match found.program {
                Program::Etcd => may_be_etcd,
                // After a wrapper, a word may be the wrapper's own argument.
                _ => {
                    !PRINTERS.contains(&name) && (!is_wrapped || name.contains(char::is_alphabetic))
                }
            });
            let Some(program) = Recognised::by_name(name, arguments).or(by_flags) else {
                let is_program = !PRINTERS.contains(&name)
                    && name != "etcd"
                    && name != "etcdctl"
                    && name.starts_with(char::is_alphabetic);
                let clients = if is_program {
                    dialler::in_arguments(name, arguments)
                } else {
                    Vec::new()
                };
                let is_client = !clients.is_empty();
                self.runs.extend(clients);
                return is_client;
            };
            let run = self.add(&program, &word.origin, arguments, &environment());
            if depth == 0 {
                run.refuse_unexpanded();
            }
        }
        true
    }

    fn shell(&mut self, arguments: &[Word], variables: Variables, depth: usize) {
        let is_option = |word: &Word| word.text.starts_with('-') || word.text == "pipefail";
        let (options, rest) =
            arguments.split_at(arguments.iter().take_while(|w| is_option(w)).count());
        let is_c = |word: &Word| !word.text.starts_with("--") && word.text.contains('c');
        let Some((first, rest)) = rest.split_first() else {
            return;
        };
        if options.iter().any(is_c) {
            let arguments = rest.get(1..).unwrap_or_default();
            self.read_text(&first.text, &first.origin, variables, arguments, depth);
        } else if let Some(script) = self.files.script(&first.text) {
            self.run_script(&script, variables, rest, depth);
        }
    }

    fn read_script(
        &mut self,
        file: &File,
        variables: Variables,
        arguments: &[Word],
        depth: usize,
    ) -> Variables {
        let origin = Origin::start_of(&file.name);
        self.read_text(&text_of(file), &origin, variables, arguments, depth)
    }

    /// Follows a script that a command runs.
    fn run_script(&mut self, file: &File, variables: Variables, arguments: &[Word], depth: usize) {
        let found = |search: &Self| search.runs.len() + search.engine_runs.len();
        let before = found(self);
        self.read_script(file, variables, arguments, depth);
        if found(self) > before {
            self.files.note_loaded(file, "script");
        }
    }

    fn read_text(
        &mut self,
        script: &str,
        origin: &Origin,
        variables: Variables,
        arguments: &[Word],
        depth: usize,
    ) -> Variables {
        self.steps += 1;
        let mut shell = Shell::new(script, origin, variables, arguments, self.files.budget());
        while let Some(words) = shell.next_command() {
            if words
                .first()
                .is_some_and(|word| self.is_past_limit(&word.origin, depth))
            {
                break;
            }
            match &*words {
                [command, path, ..] if [".", "source"].contains(&&*command.text) => {
                    if let Ok(file) = self.files.open_settings(&path.text) {
                        self.files.note_loaded(&file, "variables");
                        let variables = std::mem::take(&mut shell.variables);
                        shell.variables = self.read_script(&file, variables, arguments, depth + 1);
                    } else {
                        self.lacks_variables = true;
                    }
                }
                _ => self.follow(&words, &shell.variables, depth),
            }
        }
        shell.variables
    }

    fn read_config_file(&self, run: &mut Invocation) {
        let (Program::Etcd, Some(setting)) = (run.program, run.setting("config-file").cloned())
        else {
            return;
        };
        let fault = match self.files.open_settings(setting.text()) {
            Ok(file) => {
                self.files.note_loaded(&file, "etcd's configuration");
                let text = text::decode(&file.bytes).map_err(ManifestError::from);
                match text.and_then(|text| parse_documents(&text)) {
                    Ok(documents) => return config_file::apply(run, &file.name, documents.first()),
                    Err(error) => FaultKind::BadConfigFile(error.to_string())
                        .at(&Origin::start_of(&file.name)),
                }
            }
            Err(cause) => {
                Fault::unopened(&setting.name, &setting.origin.word(setting.text()), cause)
            }
        };
        run.settings.clear();
        run.faults.push(fault);
    }
}

/// The words after `run` or `create`, if Docker is told to make a container. Its own options may
/// come first, as in `docker --host unix:///run/docker.sock container run`.
fn after_run_verb(arguments: &[Word]) -> Option<&[Word]> {
    let mut may_be_value = false;
    for (at, Word { text, .. }) in arguments.iter().enumerate() {
        let is_option = text.starts_with('-');
        if ["run", "create"].contains(&&**text) {
            return Some(&arguments[at + 1..]);
        } else if !(is_option || may_be_value || text == "container" || text.contains('$')) {
            return None;
        }
        may_be_value = is_option && !text.contains('=');
    }
    None
}

// What a unit or a script runs on a node, and in the containers that it starts there.

/// The workload for what `search` has found. `files` are those of the unit or script itself.
pub(crate) fn workload(
    name: &str,
    search: Search<'_>,
    files: Files<'_>,
    user: Option<User>,
) -> Workload {
    let (mut containers, mut faults, mut host_network) = (Vec::new(), Vec::new(), true);
    for run in &search.engine_runs {
        let mut own_faults = Vec::new();
        let Some(started) = docker::from_run(run, files, &mut own_faults) else {
            continue;
        };
        let container = started.spec.start(files.machine, None);
        if !container.invocations.is_empty() {
            host_network &= started.host_network;
            faults.append(&mut own_faults);
            containers.push(container);
        }
    }
    if !search.runs.is_empty() {
        containers.push(Container::on_host(search.runs, files.mounts.clone(), user));
    }
    Workload {
        host_network,
        faults,
        ..Workload::on_host(files.machine.manifest, Kind::Service, name, containers)
    }
}
