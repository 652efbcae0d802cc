//! Containers that `docker run` starts, or that `docker inspect` describes. Podman and nerdctl
//! take the same arguments.

use super::command::EngineRun;
use super::container::{ContainerSpec, Hook, Launcher};
use super::env_file;
use super::faults::{Fault, FaultKind};
use super::files::Files;
use super::mounts::{Mount, Source};
use super::pod::HookKind;
use super::value::{Origin, Word, unknown};
use super::workload::User;
use crate::text::yaml::Node;

/// The long options of `docker run` that take no value after a space.
const SWITCHES: [&str; 16] = [
    "detach",
    "disable-content-trust",
    "env-host",
    "http-proxy",
    "init",
    "interactive",
    "no-healthcheck",
    "oom-kill-disable",
    "privileged",
    "publish-all",
    "quiet",
    "read-only",
    "replace",
    "rm",
    "sig-proxy",
    "tty",
];

/// Options that could bear on TLS, and whose effect is not worked out.
const UNMODELLED: [&str; 8] = [
    "add-host",
    "env-host",
    "pod",
    "secret",
    "tmpfs",
    "uidmap",
    "userns",
    "volumes-from",
];

/// Its short options that take none.
const SHORT_SWITCHES: [char; 5] = ['d', 'i', 't', 'P', 'q'];

/// A container, and whether it shares its node's network.
pub(crate) struct DockerContainer {
    pub(crate) spec: ContainerSpec,
    pub(crate) host_network: bool,
}

/// `host` has the files of whoever runs the command.
pub(crate) fn from_run(
    run: &EngineRun,
    host: Files<'_>,
    faults: &mut Vec<Fault>,
) -> Option<DockerContainer> {
    let launcher = if run.is_from_shell {
        Launcher::DockerFromShell
    } else {
        Launcher::Docker
    };
    let mut spec = ContainerSpec::new(&run.arguments.first()?.origin, launcher);
    let (mut host_network, mut assignments, mut groups) = (false, Vec::new(), Vec::new());
    let (mut dropped, mut added) = (Vec::new(), Vec::new());
    let mut words = run.arguments.iter();
    let image = loop {
        let word = words.next()?;
        let Some((option, inline)) = option(&word.text) else {
            // An unknown variable may hold more options. It is taken for the image only if it is
            // called that, or has a registry or a tag beside it.
            if word.text.starts_with('$')
                && !word.text.contains(['/', ':'])
                && !word.text.to_lowercase().contains("image")
            {
                continue;
            }
            break word;
        };
        if UNMODELLED.contains(&option) {
            faults.push(FaultKind::Unmodelled(format!("--{option}")).at(&word.origin));
        } else if option == "privileged" {
            added.push("ALL".to_owned());
        }
        if option.is_empty() || SWITCHES.contains(&option) {
            continue;
        }
        let value = match inline {
            Some(text) => word.origin.word(text),
            None => words.next()?.clone(),
        };
        match option {
            "v" | "volume" => spec.mounts.mounts.extend(volume(&value.text)),
            "mount" => spec.mounts.mounts.extend(long_mount(&value.text)),
            "e" | "env" => assignments.push(value),
            "env-file" => match host.open_settings(&value.text) {
                Ok(file) => {
                    host.note_loaded(&file, "variables");
                    spec.environment.extend(env_file::as_docker(&file));
                }
                Err(cause) => faults.push(Fault::unopened("--env-file", &value, cause)),
            },
            "u" | "user" => spec.user = Some(User::parse(&value.text, &value.origin)),
            "cap-drop" => dropped.push(value.text),
            "cap-add" => added.push(value.text),
            "group-add" => groups.push(value.text),
            "w" | "workdir" => spec.mounts.working_dir = Some(value.text),
            "entrypoint" if !value.text.is_empty() => spec.entrypoint = vec![value],
            "net" | "network" => host_network = value.text == "host",
            "health-cmd" => spec.hooks.push(health_check(in_shell(value))),
            _ => {}
        }
    };

    // `--env` wins over `--env-file`, and with a name alone it passes on the caller's value.
    for word in assignments {
        let (name, value) = match word.text.split_once('=') {
            Some((name, value)) => (name, Some(word.origin.word(value))),
            None if run.is_from_shell && !run.environment.contains_key(&word.text) => {
                (&*word.text, Some(word.origin.word(unknown(&word.text))))
            }
            None => (&*word.text, run.environment.get(&word.text).cloned()),
        };
        spec.environment
            .extend(value.map(|value| (name.to_owned(), value)));
    }
    if let Some(user) = &mut spec.user {
        user.other_groups = groups;
    }
    spec.user = User::with_capabilities(spec.user, &dropped, &added, &spec.origin);
    spec.image.clone_from(&image.text);
    spec.arguments = words.cloned().collect();
    Some(DockerContainer { spec, host_network })
}

/// One item of the output of `docker inspect`.
pub(crate) fn from_inspection(file: &Origin, node: &Node) -> Option<DockerContainer> {
    let (config, host) = (node.get("Config")?, node.get("HostConfig")?);
    let words = |parent: &Node, key: &str| -> Vec<Word> {
        let items = parent.get(key).into_iter().flat_map(Node::items);
        items.filter_map(|item| file.word_of(item)).collect()
    };
    let text = |key: &str| config.text_at(&[key]).filter(|text| !text.is_empty());

    let mut spec = ContainerSpec::new(&file.at(node.line), Launcher::Docker);
    text("Image")?.clone_into(&mut spec.image);
    (spec.entrypoint, spec.arguments) = (words(config, "Entrypoint"), words(config, "Cmd"));
    for word in words(config, "Env") {
        let (name, value) = word.text.split_once('=').unwrap_or((&word.text, ""));
        spec.environment
            .insert(name.to_owned(), word.origin.word(value));
    }
    let binds = words(host, "Binds");
    spec.mounts
        .mounts
        .extend(binds.iter().filter_map(|bind| volume(&bind.text)));
    for mount in node.get("Mounts").into_iter().flat_map(Node::items) {
        if let (Some(source), Some(target)) =
            (mount.text_at(&["Source"]), mount.text_at(&["Destination"]))
        {
            spec.mounts.mounts.push(bind_or_volume(source, target));
        }
    }
    spec.mounts.working_dir = Some(text("WorkingDir").unwrap_or("/").to_owned());
    spec.user = text("User").map(|user| User::parse(user, &file.at(config.line)));
    let host_network = host.text_at(&["NetworkMode"]) == Some("host");
    Some(DockerContainer { spec, host_network })
}

/// `SOURCE:TARGET[:OPTIONS]`, or a target alone.
pub(crate) fn volume(text: &str) -> Option<Mount> {
    let mut parts = text.split(':');
    let source = parts.next()?;
    Some(match parts.next() {
        Some(target) => bind_or_volume(source, target),
        None => Mount::filled_at_run_time(source, source),
    })
}

/// A source is a path if it looks like one, and else the name of a volume.
fn bind_or_volume(source: &str, target: &str) -> Mount {
    if source.starts_with(['/', '.', '~', '$']) {
        Mount::new(target, Source::Host(source.to_owned()))
    } else {
        Mount::filled_at_run_time(target, source)
    }
}

pub(crate) fn health_check(words: Vec<Word>) -> Hook {
    Hook {
        kind: HookKind::HealthCheck,
        words,
        emptied: Vec::new(),
    }
}

pub(crate) fn in_shell(script: Word) -> Vec<Word> {
    vec![script.origin.word("sh"), script.origin.word("-c"), script]
}

/// `type=bind,source=SOURCE,target=TARGET`.
fn long_mount(text: &str) -> Option<Mount> {
    let field = |keys: &[&str]| {
        let mut fields = text.split(',').filter_map(|field| field.split_once('='));
        fields.find_map(|(key, value)| keys.contains(&key).then_some(value))
    };
    let target = field(&["target", "destination", "dst"])?;
    Some(bind_or_volume(
        field(&["source", "src"]).unwrap_or("tmpfs"),
        target,
    ))
}

/// An option's name and any value that is joined to it. The name of a run of switches is empty.
fn option(word: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long.split_once('=').unzip();
        return Some((name.unwrap_or(long), value));
    }
    let short = word.strip_prefix('-')?.trim_start_matches(SHORT_SWITCHES);
    let (name, value) = short.split_at_checked(1).unwrap_or_default();
    let value = value.strip_prefix('=').unwrap_or(value);
    Some((name, (!value.is_empty()).then_some(value)))
}
