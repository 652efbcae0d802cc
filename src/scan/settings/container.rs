//! What runs in a container, whether the kubelet, Compose or Docker starts it.

use super::clients::{self, Program};
use super::command::Search;
use super::config_file;
use super::dialler;
use super::faults::FaultKind;
use super::files::{Files, Machine, text_of};
use super::flags::{Recognised, configure_server};
use super::invocation::{Invocation, Trigger};
use super::mounts::Mounts;
use super::pod::HookKind;
use super::value::{Environment, Origin, Setting, Word, file_name};
use super::workload::{Container, User};
use crate::scan::documents::may_name_etcd;
use crate::scan::documents::parse_documents;
use crate::text::yaml::{Entry, Node, Value};
use crate::value::EtcdVersion;

/// A container as its manifest describes it.
pub(crate) struct ContainerSpec {
    pub(crate) origin: Origin,
    pub(crate) image: String,
    /// Empty for the image's own.
    pub(crate) entrypoint: Vec<Word>,
    pub(crate) arguments: Vec<Word>,
    pub(crate) environment: Environment,
    pub(crate) mounts: Mounts,
    pub(crate) user: Option<User>,
    /// The commands of its probes and hooks.
    pub(crate) hooks: Vec<Hook>,
    pub(crate) launcher: Launcher,
    /// Whether it gets no variables but those of `environment` and of its image.
    pub(crate) has_all_variables: bool,
}

pub(crate) struct Hook {
    pub(crate) kind: HookKind,
    pub(crate) words: Vec<Word>,
    /// Variables that the command refers to, and that the kubelet has replaced with nothing.
    pub(crate) emptied: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Launcher {
    Kubelet,
    /// The kubelet runs it to its end before the pod's other containers.
    KubeletInit,
    Docker,
    /// A shell has expanded its command line, as far as can be told without running it.
    DockerFromShell,
}

impl ContainerSpec {
    pub(crate) fn new(origin: &Origin, launcher: Launcher) -> Self {
        Self {
            origin: origin.clone(),
            image: String::new(),
            entrypoint: Vec::new(),
            arguments: Vec::new(),
            environment: Environment::new(),
            mounts: Mounts {
                mounts: Vec::new(),
                working_dir: Some("/".to_owned()),
            },
            user: None,
            hooks: Vec::new(),
            launcher,
            has_all_variables: false,
        }
    }

    /// The image's name, without its registry and its tag.
    pub(crate) fn image_name(&self) -> &str {
        let image = file_name(&self.image);
        image.split([':', '@']).next().unwrap_or(image)
    }

    /// Whether it has etcd's image, and no command that is plainly something else.
    pub(crate) fn may_run_etcd(&self) -> bool {
        let first = self.entrypoint.iter().chain(&self.arguments).next();
        let is_other = |word: &Word| {
            ["cat", "etcdutl", "sleep", "tail", "true"].contains(&file_name(&word.text))
        };
        self.image_name() == "etcd" && !first.is_some_and(is_other) && !self.is_gateway()
    }

    /// `etcd gateway` passes connections on unopened, and so has no part in TLS.
    fn is_gateway(&self) -> bool {
        let mut words = self.entrypoint.iter().chain(&self.arguments);
        self.image_name() == "etcd"
            && words
                .find(|word| file_name(&word.text) != "etcd")
                .is_some_and(|word| word.text == "gateway")
    }

    pub(crate) fn start(mut self, machine: &Machine<'_>, namespace: Option<&str>) -> Container {
        let version = machine.site.lookup.version;
        let version = version.or_else(|| EtcdVersion::of_image(&self.image));
        let mounts = self.mounts.clone();
        let files = Files {
            machine,
            namespace,
            mounts: &mounts,
        };
        let is_bitnami = is_image(&self.image);
        if is_bitnami {
            self.user.get_or_insert_with(|| user(&self.origin));
        }

        let mut runs = self.main_runs(files, version, is_bitnami);
        for hook in &self.hooks {
            let mut search = Search::new(files, version);
            search.command(&hook.words, &self.environment, false);
            search
                .runs
                .extend(health_check(&hook.words, &self.environment));
            for mut run in search.runs {
                run.trigger = Trigger::Hook(hook.kind);
                let origin = run.origin.clone();
                for name in &hook.emptied {
                    run.add_fault(FaultKind::EmptyInProbe(name.clone()), &origin);
                }
                runs.push(run);
            }
        }
        if self.launcher != Launcher::KubeletInit {
            let clients = self.clients(files, &runs);
            runs.extend(clients);
        }
        Container {
            name: String::new(),
            invocations: runs,
            image: self.image,
            user: self.user,
            probes: Vec::new(),
            mounts: self.mounts,
        }
    }

    /// What its command runs. Where that is up to the image, the image's name tells.
    fn main_runs(
        &self,
        files: Files<'_>,
        version: Option<EtcdVersion>,
        is_bitnami: bool,
    ) -> Vec<Invocation> {
        let (origin, environment) = (&self.origin, &self.environment);
        let mut search = Search::new(files, version);
        let words = [&*self.entrypoint, &self.arguments].concat();
        let is_from_shell = self.launcher == Launcher::DockerFromShell;
        if is_bitnami && let Some(arguments) = server_arguments(&words) {
            let environment = bitnami_environment(environment, files, origin);
            let run = search.add(&Recognised::ETCD, origin, arguments, &environment);
            finish(run, &environment);
            return search.runs;
        }

        // With flags alone, the image's entry point is the program.
        let program = Recognised::by_name(self.image_name(), &self.arguments);
        let program = program.or_else(|| Recognised::by_flags(&self.arguments));
        let first = self.arguments.first().map(|word| &*word.text);
        let has_flags_alone =
            first.is_none_or(|word| word.starts_with('-') || word == "grpc-proxy");
        if let Some(program) = program
            && self.entrypoint.is_empty()
            && has_flags_alone
        {
            let run = search.add(&program, origin, &self.arguments, environment);
            if !is_from_shell {
                run.refuse_unexpanded();
            }
            return search.runs;
        }

        search.command(&words, environment, is_from_shell);
        if self.has_all_variables && !search.lacks_variables {
            search.runs.iter_mut().for_each(Invocation::refuse_unset);
        }
        if search.runs.is_empty() && self.entrypoint.is_empty() && !self.is_gateway() {
            search.runs = dialler::in_arguments(self.image_name(), &self.arguments);
        }
        if search.runs.is_empty()
            && self.launcher != Launcher::KubeletInit
            && environment.contains_key("ETCD_LISTEN_CLIENT_URLS")
        {
            // An entry script that we cannot see starts etcd with these variables.
            search.add(&Recognised::ETCD, origin, &[], environment);
        }
        search.runs
    }

    /// The clients that its variables and its mounted files configure.
    fn clients(&self, files: Files<'_>, runs: &[Invocation]) -> Vec<Invocation> {
        let mut clients = Vec::new();
        if runs.iter().all(|run| run.program != Program::Etcdctl) {
            clients.extend(clients::etcdctl_by_hand(&self.environment));
        }
        if runs.is_empty() && !configure_server(&self.environment) {
            let mut found =
                clients::in_variables(self.image_name(), &self.environment, &self.image);
            // The variables of etcdctl already say how this container dials.
            found.retain(|run| clients.is_empty() || !run.is_bare_endpoint());
            clients.append(&mut found);
            for file in files.mounted_settings(self.launcher != Launcher::Kubelet) {
                let text = text_of(&file);
                if !may_name_etcd(&text) && !text.contains("endpoints") {
                    continue;
                }
                let documents = parse_documents(&text).unwrap_or_default();
                let read = |node| clients::in_document(&file.name, node, &self.image);
                let mut found = Vec::from_iter(documents.iter().flat_map(read));
                if documents.iter().all(|node| node.entries().is_empty()) {
                    found = dialler::in_keys(&file.name, &text);
                }
                if !found.is_empty() {
                    files.note_loaded(&file, "a client's configuration");
                    clients.append(&mut found);
                }
            }
        }
        // A pod's containers often share variables and settings that only one of them uses.
        clients.retain(|run| {
            let is_its_image = run
                .client
                .is_some_and(|client| client.is_in_image(&self.image));
            let is_beside_etcd = runs.iter().any(|run| run.program == Program::Etcd);
            is_its_image
                || is_beside_etcd
                || run.is_bare_endpoint()
                || run.files().any(|file| files.is_mounted(file.text()))
        });
        clients
    }
}

// What the scripts in Bitnami's image of etcd do with its variables.

const CONFIG_FILE: &str = "/opt/bitnami/etcd/conf/etcd.yaml";

/// Variables that start with this are written to the configuration file.
const CONFIG_PREFIX: &str = "ETCD_CFG_";

pub(crate) fn is_image(image: &str) -> bool {
    image.contains("bitnami") && file_name(image).starts_with("etcd")
}

/// The image's own user.
pub(crate) fn user(origin: &Origin) -> User {
    User::parse("1001", origin)
}

/// etcd's arguments, if the command is the image's own script.
pub(crate) fn server_arguments(command: &[Word]) -> Option<&[Word]> {
    let is_script = |word: &Word, name: &str| file_name(&word.text) == name;
    match command {
        [] => Some(command),
        [first, rest @ ..] if is_script(first, "run.sh") => Some(rest),
        [first, second, rest @ ..]
            if is_script(first, "entrypoint.sh") && is_script(second, "run.sh") =>
        {
            Some(rest)
        }
        _ => None,
    }
}

/// The variables that the scripts start etcd with.
pub(crate) fn bitnami_environment(
    given: &Environment,
    files: Files<'_>,
    origin: &Origin,
) -> Environment {
    let mut environment = given.clone();
    let mut defaults = vec![
        ("ETCD_LISTEN_CLIENT_URLS", "http://0.0.0.0:2379"),
        ("ETCD_ADVERTISE_CLIENT_URLS", "http://127.0.0.1:2379"),
    ];
    if files.open_settings(CONFIG_FILE).is_ok() {
        defaults.push(("ETCD_CONFIG_FILE", CONFIG_FILE));
    }
    for (name, value) in defaults {
        environment
            .entry(name.to_owned())
            .or_insert_with(|| origin.word(value));
    }
    environment
}

/// Applies the `ETCD_CFG_` variables, with which etcd ignores all the others.
pub(crate) fn finish(run: &mut Invocation, environment: &Environment) {
    // The scripts have variables of their own, such as `ETCD_CA_FILE`.
    run.faults
        .retain(|fault| !matches!(fault.kind, FaultKind::UnknownVariable { .. }));

    let (mut top, mut client, mut peer) = (Vec::new(), Vec::new(), Vec::new());
    for (name, value) in environment {
        let Some(key) = name.strip_prefix(CONFIG_PREFIX) else {
            continue;
        };
        let key = key.to_ascii_lowercase().replace('_', "-");
        let for_clients = [
            "cert-file",
            "key-file",
            "client-cert-auth",
            "trusted-ca-file",
            "auto-tls",
        ];
        let (section, key) = match (key.strip_prefix("client-"), key.strip_prefix("peer-")) {
            _ if for_clients.contains(&&*key) => (&mut client, &*key),
            (Some(key), _) => (&mut client, key),
            (_, Some(key)) => (&mut peer, key),
            _ => (&mut top, &*key),
        };
        section.push(entry(
            key,
            value.origin.line,
            Value::Text(value.text.clone()),
        ));
    }
    let has_variables = top.len() + client.len() + peer.len() > 0;
    if has_variables && !environment.contains_key("ETCD_CONFIG_FILE") {
        top.push(entry("client-transport-security", 1, Value::Map(client)));
        top.push(entry("peer-transport-security", 1, Value::Map(peer)));
        let (file, value) = (run.origin.file.clone(), Value::Map(top));
        config_file::apply(run, &file, Some(&Node::new(1, value)));
    }
}

/// The etcdctl that the image's `healthcheck.sh` runs, if that is the command.
///
/// It dials the first advertised URL with the server's own pair.
pub(crate) fn health_check(command: &[Word], environment: &Environment) -> Option<Invocation> {
    let is_script = |word: &&Word| word.text.trim().ends_with("/scripts/etcd/healthcheck.sh");
    let origin = &command.iter().find(is_script)?.origin;
    let variable = |name: &str| environment.get(name).filter(|value| !value.text.is_empty());
    if variable("ETCD_AUTO_TLS").is_some_and(|value| value.text == "true") {
        return None;
    }

    let advertised = variable("ETCD_ADVERTISE_CLIENT_URLS").map_or("127.0.0.1:2379", |v| &v.text);
    let first = advertised.split([',', ';']).next()?;
    let address = first
        .split_once("://")
        .map_or(first, |(_, address)| address);
    let mut arguments = vec![origin.word(format!("--endpoints={address}"))];
    let lacks_ca =
        variable("ETCD_CERT_FILE").is_some() && variable("ETCD_TRUSTED_CA_FILE").is_none();
    if lacks_ca {
        arguments.push(origin.word("--insecure-skip-tls-verify"));
    }
    let mut run = Recognised::ETCDCTL.run(origin, &arguments, &Environment::new(), None);
    for (flag, name) in [
        ("cert", "ETCD_CERT_FILE"),
        ("key", "ETCD_KEY_FILE"),
        ("cacert", "ETCD_TRUSTED_CA_FILE"),
    ] {
        let setting = variable(name).map(|value| Setting::new(name, value));
        run.settings
            .extend(setting.map(|setting| (flag.to_owned(), setting)));
    }
    if lacks_ca {
        run.add_fault(FaultKind::HealthCheckWithoutCa, origin);
    }
    Some(run)
}

fn entry(key: &str, line: usize, value: Value) -> Entry {
    Entry {
        key: key.to_owned(),
        line,
        value: Node::new(line, value),
    }
}
