//! The services of a Compose file, with `.env`, `extends` and the override file beside it.

use super::container::{ContainerSpec, Launcher};
use super::docker::{bind_or_volume, health_check, in_shell, volume};
use super::faults::{COMPOSE_DEPTH, ExpansionBudget, Fault, FaultKind, Limit, Missing};
use super::files::{Files, Machine, text_of};
use super::invocation::Invocation;
use super::mounts::{Mount, Mounts, Source};
use super::value::{
    Environment, Origin, Site, Word, assignment, file_name, is_variable_name, split_name, unknown,
};
use super::workload::{Kind, User, Workload};
use crate::scan::documents::{mentions_etcd, parse_documents};
use crate::secret::checks::ManifestError;
use crate::text;
use crate::text::yaml::Node;

pub(crate) fn is_compose_file(node: &Node) -> bool {
    let services = node.get("services").into_iter().flat_map(Node::entries);
    let keys = ["image", "build", "extends"];
    // RKE's cluster.yml has services with images too, and a list of nodes.
    node.get("nodes").is_none()
        && services
            .into_iter()
            .any(|service| keys.iter().any(|key| service.value.get(key).is_some()))
}

/// The services that run or dial etcd.
pub(crate) fn read(site: &Site<'_>, file: &str, node: &Node) -> Vec<Workload> {
    let (machine, mounts) = (Machine::new(site, file, ""), Mounts::of_host(None));
    let mut project = Project {
        files: Files::on_host(&machine, &mounts),
        variables: Environment::new(),
        budget: ExpansionBudget::new(&site.overruns),
    };
    project.variables = project.variables_in(".env").unwrap_or_default();

    let mut layers = vec![(Origin::start_of(file), node.clone())];
    let mut unread_override = None;
    if let Some((stem, ending)) = file_name(file).rsplit_once('.') {
        let path = Origin::start_of(file).word(format!("{stem}.override.{ending}"));
        match project.compose_file(&path.text) {
            Ok(layer) => layers.extend(layer),
            Err(cause @ Missing::Unreadable { .. }) => {
                unread_override = Some(Fault::unopened("the override file", &path, cause));
            }
            Err(_) => {}
        }
    }
    let services = node.get("services").into_iter().flat_map(Node::entries);
    let mut workloads: Vec<_> = services
        .filter_map(|service| project.service(&layers, &service.key, service.line))
        .collect();
    if let Some(first) = workloads.first_mut() {
        first.faults.extend(unread_override);
    }
    workloads
}

struct Project<'a> {
    files: Files<'a>,
    /// Those of `.env`.
    variables: Environment,
    budget: ExpansionBudget<'a>,
}

/// A service as far as its definitions have been applied.
struct ServiceBuilder {
    spec: ContainerSpec,
    /// `environment` wins over `env_file`, in whichever file each is.
    own_variables: Environment,
    names: Vec<String>,
    host_network: bool,
    faults: Vec<Fault>,
}

impl Project<'_> {
    fn service(&self, layers: &[(Origin, Node)], name: &str, line: usize) -> Option<Workload> {
        let (file, _) = layers.first()?;
        let mut builder = ServiceBuilder {
            spec: ContainerSpec::new(&file.at(line), Launcher::Docker),
            own_variables: Environment::new(),
            names: vec![name.to_owned()],
            host_network: false,
            faults: Vec::new(),
        };
        for (file, top) in layers {
            self.apply(&mut builder, file, top, name, 0);
        }
        builder.spec.environment.append(&mut builder.own_variables);

        // Its image may be named in a file that it extends, and that could not be read.
        let is_incomplete = builder.spec.image.is_empty() && !builder.faults.is_empty();
        let is_etcd = builder.spec.image_name() == "etcd" || (is_incomplete && mentions_etcd(name));
        let mut container = builder.spec.start(self.files.machine, None);
        if container.invocations.is_empty() {
            if !is_etcd {
                return None;
            }
            container
                .invocations
                .push(Invocation::opaque_server(&file.at(line)));
        }
        Some(Workload {
            services: builder.names,
            host_network: builder.host_network,
            faults: builder.faults,
            ..Workload::on_host(&file.file, Kind::Compose, name, vec![container])
        })
    }

    fn apply(
        &self,
        builder: &mut ServiceBuilder,
        file: &Origin,
        top: &Node,
        name: &str,
        depth: usize,
    ) {
        let Some(service) = top.at(&["services", name]) else {
            return;
        };
        if let Some(extends) = service.get("extends") {
            self.apply_base(builder, file, top, extends, depth + 1);
        }

        let word = |key: &str| self.word(file, service.get(key)?);
        let spec = &mut builder.spec;
        if let Some(image) = word("image") {
            spec.image = image.text;
        }
        if let Some(node) = service.get("entrypoint") {
            spec.entrypoint = self.command(file, node);
        }
        if let Some(node) = service.get("command") {
            spec.arguments = self.command(file, node);
        }
        if let Some(user) = word("user") {
            spec.user = Some(User::parse(&user.text, &user.origin));
        }
        if let Some(user) = &mut spec.user {
            user.other_groups
                .extend(self.words(file, service.get("group_add")).map(|w| w.text));
        }
        if let Some(folder) = word("working_dir") {
            spec.mounts.working_dir = Some(folder.text);
        }
        if let Some(test) = service.at(&["healthcheck", "test"]) {
            spec.hooks = vec![health_check(self.health_test(file, test))];
        }
        spec.mounts.mounts.extend(self.mounts(file, top, service));

        if let Some(mode) = word("network_mode") {
            builder.host_network = mode.text == "host";
        }
        let networks = service.get("networks").into_iter().flat_map(Node::entries);
        let aliases = networks.flat_map(|network| self.words(file, network.value.get("aliases")));
        let names = aliases
            .chain(word("container_name"))
            .chain(word("hostname"));
        builder.names.extend(names.map(|name| name.text));
        self.add_variables(builder, file, service);
    }

    /// Applies the service that `extends` names, which is in the same file unless it names another.
    fn apply_base(
        &self,
        builder: &mut ServiceBuilder,
        file: &Origin,
        top: &Node,
        extends: &Node,
        depth: usize,
    ) {
        if depth > COMPOSE_DEPTH {
            return self
                .files
                .overruns()
                .add(Limit::Extends, &file.at(extends.line));
        }
        let base = extends.text().or(extends.text_at(&["service"]));
        let base = base.unwrap_or_default();
        let Some(path) = extends.get("file").and_then(|node| self.word(file, node)) else {
            return self.apply(builder, file, top, base, depth);
        };
        match self.compose_file(&path.text) {
            Ok(Some((file, top))) => self.apply(builder, &file, &top, base, depth),
            Ok(None) => {}
            Err(cause) => builder
                .faults
                .push(Fault::unopened("extends", &path, cause)),
        }
    }

    fn add_variables(&self, builder: &mut ServiceBuilder, file: &Origin, service: &Node) {
        let files = service.get("env_file").into_iter();
        for item in files.flat_map(|node| node.items().iter().chain([node])) {
            let Some(path) = self.word(file, item.get("path").unwrap_or(item)) else {
                continue;
            };
            match self.variables_in(&path.text) {
                Ok(variables) => builder.spec.environment.extend(variables),
                Err(_) if item.text_at(&["required"]) == Some("false") => {}
                Err(cause) => builder
                    .faults
                    .push(Fault::unopened("env_file", &path, cause)),
            }
        }

        // A name with no value takes the caller's.
        let environment = service.get("environment");
        for entry in environment.into_iter().flat_map(Node::entries) {
            let value = self.word(file, &entry.value);
            let value = value.or_else(|| self.variables.get(&entry.key).cloned());
            builder
                .own_variables
                .extend(value.map(|value| (entry.key.clone(), value)));
        }
        for word in self.words(file, environment) {
            let (name, value) = match word.text.split_once('=') {
                Some((name, value)) => (name, Some(word.origin.word(value))),
                None => (&*word.text, self.variables.get(&word.text).cloned()),
            };
            builder
                .own_variables
                .extend(value.map(|value| (name.to_owned(), value)));
        }
    }

    fn mounts(&self, file: &Origin, top: &Node, service: &Node) -> Vec<Mount> {
        let text = |node: &Node, path: &[&str]| Some(self.word(file, node.at(path)?)?.text);
        let items = |key: &str| service.get(key).into_iter().flat_map(Node::items);
        let volumes = items("volumes").filter_map(|item| {
            let mut mount = match text(item, &[]) {
                Some(short) => volume(&short)?,
                None => {
                    let (source, target) = (
                        text(item, &["source"]).unwrap_or_default(),
                        text(item, &["target"])?,
                    );
                    match item.text_at(&["type"]) {
                        Some("bind") => Mount::new(&target, Source::Host(source)),
                        _ => bind_or_volume(&source, &target),
                    }
                }
            };
            // A named volume may be a folder of the node.
            let device = text(top, &["volumes", &mount.name, "driver_opts", "device"]);
            mount.sources.extend(
                device
                    .filter(|path| !path.starts_with(':'))
                    .map(Source::Host),
            );
            Some(mount)
        });

        let mut mounts: Vec<_> = volumes.collect();
        for (key, folder) in [("secrets", "/run/secrets/"), ("configs", "/")] {
            for item in items(key) {
                let name = item
                    .text()
                    .or(item.text_at(&["source"]))
                    .unwrap_or_default();
                let target = match item.text_at(&["target"]).unwrap_or(name) {
                    absolute if absolute.starts_with('/') => absolute.to_owned(),
                    relative => format!("{folder}{relative}"),
                };
                mounts.push(match text(top, &[key, name, "file"]) {
                    Some(source) => Mount::new(&target, Source::Host(source)),
                    None => Mount::filled_at_run_time(&target, name),
                });
            }
        }
        mounts
    }

    /// A list of words, or one string that is split as a shell would, with nothing expanded.
    fn command(&self, file: &Origin, node: &Node) -> Vec<Word> {
        let Some(line) = self.word(file, node) else {
            return self.words(file, Some(node)).collect();
        };
        let words = shlex::split(&line.text).unwrap_or_default().into_iter();
        words.map(|text| line.origin.word(text)).collect()
    }

    fn health_test(&self, file: &Origin, node: &Node) -> Vec<Word> {
        let words: Vec<_> = self.words(file, Some(node)).collect();
        match &*words {
            [kind, script] if kind.text == "CMD-SHELL" => in_shell(script.clone()),
            [_, command @ ..] => command.to_vec(),
            [] => self.word(file, node).map(in_shell).unwrap_or_default(),
        }
    }

    fn words(&self, file: &Origin, list: Option<&Node>) -> impl Iterator<Item = Word> {
        let items = list.into_iter().flat_map(Node::items);
        items.filter_map(|item| self.word(file, item))
    }

    fn word(&self, file: &Origin, node: &Node) -> Option<Word> {
        let origin = file.at(node.line);
        Some(origin.word(self.interpolate(node.text()?, &origin, &Environment::new(), 0)))
    }

    /// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`. The caller's shell may set any name that
    /// has no value here.
    fn interpolate(
        &self,
        mut text: &str,
        origin: &Origin,
        local: &Environment,
        depth: usize,
    ) -> String {
        let mut result = String::new();
        while let Some((before, after)) = text.split_once('$') {
            result += before;
            let (inner, rest) = reference(after);
            let (name, operator) = split_name(inner);
            if name.is_empty() {
                result.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
                continue;
            }

            let value = local.get(name).or(self.variables.get(name));
            let value = value.filter(|value| !(value.text.is_empty() && operator.starts_with(':')));
            let default = operator.trim_start_matches(':').strip_prefix('-');
            match (value, default) {
                (Some(value), _) if self.budget.spend(value) => {
                    result += &value.substituted(name).text
                }
                (None, Some(default)) if depth < COMPOSE_DEPTH => {
                    result += &self.interpolate(default, origin, local, depth + 1)
                }
                (None, Some(_)) => {
                    self.files.overruns().add(Limit::Defaults, origin);
                    result += &unknown(name);
                }
                _ if name == "PWD" => result.push('.'),
                _ => result += &unknown(name),
            }
            text = rest;
        }
        result + text
    }

    fn variables_in(&self, path: &str) -> Result<Environment, Missing> {
        let file = self.files.open_settings(path)?;
        self.files.note_loaded(&file, "variables");
        let interpolate = |value: &str, origin: &Origin, local: &Environment| {
            self.interpolate(value, origin, local, 0)
        };
        let origin = Origin::start_of(&file.name);
        Ok(as_compose(&text_of(&file), &origin, interpolate))
    }

    /// Another Compose file's content. `None` if it is empty.
    fn compose_file(&self, path: &str) -> Result<Option<(Origin, Node)>, Missing> {
        let file = self.files.open_settings(path)?;
        let text = text::decode(&file.bytes).map_err(ManifestError::from);
        let documents = text.and_then(|text| parse_documents(&text));
        let mut documents = documents.map_err(|error| Missing::Unreadable {
            file: file.name.clone(),
            reason: error.to_string(),
        })?;
        self.files.note_loaded(&file, "Compose file");
        Ok(documents
            .pop()
            .map(|top| (Origin::start_of(&file.name), top)))
    }
}

/// What a `$` refers to, without braces, and the text after it.
fn reference(text: &str) -> (&str, &str) {
    let Some(braced) = text.strip_prefix('{') else {
        return split_name(text);
    };
    let mut depth: usize = 1;
    let end = |c: char| {
        depth = depth + usize::from(c == '{') - usize::from(c == '}');
        depth == 0
    };
    braced.split_once(end).unwrap_or((braced, ""))
}

// Files of `NAME=value` lines. systemd, Docker and Compose each read them in their own way.

/// An `EnvironmentFile=`. Nothing is expanded, and a `#` after a value is part of it.
pub(crate) fn as_systemd(text: &str, file: &Origin, faults: &mut Vec<Fault>) -> Environment {
    let mut environment = Environment::new();
    let (mut rest, mut line) = (text, 1);
    while !rest.is_empty() {
        let (first, after_first) = rest.split_once('\n').unwrap_or((rest, ""));
        let is_comment = first.trim_start().starts_with(['#', ';']);
        let after = match first.split_once('=') {
            Some((name, _)) if !is_comment => {
                let (value, after) = systemd_value(&rest[name.len() + 1..]);
                let (name, origin) = (name.trim(), file.at(line));
                if is_variable_name(name) {
                    environment.insert(name.to_owned(), origin.word(value));
                } else if let Some(name) = name.strip_prefix("export ETCD_") {
                    faults.push(FaultKind::Exported(format!("ETCD_{name}")).at(&origin));
                }
                after
            }
            _ => after_first,
        };
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    environment
}

/// A value, and the text after its last line.
fn systemd_value(text: &str) -> (String, &str) {
    let mut chars = text.chars();
    let (mut value, mut kept, mut is_bare) = (String::new(), 0, false);
    while let Some(c) = chars.next() {
        match c {
            '\n' => break,
            ' ' | '\t' | '\r' => {
                value.extend(is_bare.then_some(c));
                continue;
            }
            '\'' if !is_bare => value.extend(chars.by_ref().take_while(|c| *c != '\'')),
            '"' if !is_bare => {
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    match (c == '\\').then(|| chars.next()).flatten() {
                        Some('\n') => {}
                        Some(escaped @ ('"' | '\\' | '`' | '$')) => value.push(escaped),
                        other => value.extend([c].into_iter().chain(other)),
                    }
                }
            }
            '\\' => {
                is_bare = true;
                value.extend(chars.next().filter(|c| *c != '\n'));
            }
            c => {
                is_bare = true;
                value.push(c);
            }
        }
        kept = value.len();
    }
    value.truncate(kept);
    (value, chars.as_str())
}

/// A `docker run --env-file`. Each value is taken as it stands, quotes included.
pub(crate) fn as_docker(text: &str, file: &Origin) -> Environment {
    let lines = text.lines().zip(1..).filter_map(|(line, number)| {
        let (name, value) = assignment(line.trim_start())?;
        Some((name.to_owned(), file.at(number).word(value)))
    });
    lines.collect()
}

/// Compose's `.env` or `env_file`. `interpolate` is given each value that is not in single
/// quotes, with its place and the variables so far.
pub(crate) fn as_compose(
    text: &str,
    file: &Origin,
    mut interpolate: impl FnMut(&str, &Origin, &Environment) -> String,
) -> Environment {
    let mut environment = Environment::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        let line = line.strip_prefix("export ").unwrap_or(line);
        let Some((name, value)) = line.split_once(['=', ':']) else {
            continue;
        };
        let (name, value) = (name.trim(), value.trim());
        let quoted = |quote: char| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
        let bare = value
            .split_once(" #")
            .map_or(value, |(value, _)| value.trim_end());
        let origin = file.at(number);
        let value = match quoted('\'') {
            Some(literal) => literal.to_owned(),
            None => interpolate(quoted('"').unwrap_or(bare), &origin, &environment),
        };
        if is_variable_name(name) {
            environment.insert(name.to_owned(), origin.word(value));
        }
    }
    environment
}
