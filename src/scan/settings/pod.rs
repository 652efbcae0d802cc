//! Pods, and the objects that make them, as the kubelet runs them.

use std::cell::RefCell;
use std::net::IpAddr;

use super::container::{self, ContainerSpec, Hook, Launcher};
use super::faults::{Fault, FaultKind};
use super::files::Machine;
use super::invocation::{Invocation, Trigger};
use super::mounts::{Item, Mount, Mounts, ObjectKind, Projection, Source};
use super::value::{Environment, Origin, Site, Word, unknown};
use super::workload::{Container, Kind, NetworkProbe, Pod, Protocol, User, Workload};
use crate::scan::documents::Object;
use crate::scan::entry::{Group, extension};
use crate::secret::DataObject;
use crate::secret::parse::{field, items, pairs, word};
use crate::text::yaml::{Entry, Node};
use crate::text::{HIDDEN, HIDDEN_KEY, ends_in, hide_secrets};
use crate::value::Host;

/// The pods of a StatefulSet that are worked out. No etcd cluster comes near it.
const PODS: usize = 32;

/// The fields of a pod and of a container that are read here.
const MODELLED: &str = "args command containers env envFrom hostNetwork hostname image initContainers lifecycle \
    livenessProbe name ports readinessProbe securityContext startupProbe volumeMounts volumes workingDir";

/// Those that have no bearing on TLS. A `*` stands for any ending.
const HARMLESS: &str = "activeDeadlineSeconds affinity automountServiceAccountToken dns* enableServiceLinks \
    ephemeralContainers hostAliases hostIPC hostPID imagePull* node* os overhead preemptionPolicy priority* \
    readinessGates resizePolicy resource* restartPolicy* runtimeClassName schedul* serviceAccount* \
    shareProcessNamespace stdin* subdomain termination* tolerations topologySpreadConstraints tty volumeDevices";

/// Where a container has actions besides its command, each with its path in the manifest.
const HOOKS: [(HookKind, &[&str]); 5] = [
    (HookKind::StartupProbe, &["startupProbe"]),
    (HookKind::LivenessProbe, &["livenessProbe"]),
    (HookKind::ReadinessProbe, &["readinessProbe"]),
    (HookKind::PostStart, &["lifecycle", "postStart"]),
    (HookKind::PreStop, &["lifecycle", "preStop"]),
];

/// `None` unless `object` makes pods that run or dial etcd.
pub(crate) fn read(
    site: &Site<'_>,
    file: &str,
    object: &Object,
    services: &[&Node],
) -> Option<Workload> {
    let node = &object.node;
    let name = word(node, &["metadata", "name"]).unwrap_or("unnamed");
    let number = |path: &[&str]| word(node, path)?.parse::<u32>().ok();
    let mut faults = Vec::new();
    let (kind, names) = match &*object.kind {
        "statefulset" => {
            let replicas = number(&["spec", "replicas"]).unwrap_or(1) as usize;
            if replicas > PODS {
                let fault = FaultKind::TooManyReplicas {
                    replicas,
                    limit: PODS,
                };
                faults.push(fault.at(&Origin::start_of(file).at(node.line)));
            }
            let first = u64::from(number(&["spec", "ordinals", "start"]).unwrap_or(0));
            let ordinals = (first..).take(replicas.clamp(1, PODS));
            (
                Kind::StatefulSet,
                ordinals.map(|n| format!("{name}-{n}")).collect(),
            )
        }
        "pod" => (Kind::Pod, vec![name.to_owned()]),
        _ => (Kind::Deployment, vec![name.to_owned()]),
    };
    let reader = PodReader {
        site,
        file: Origin::start_of(file),
        pod: object.pod()?,
        namespace: word(node, &["metadata", "namespace"]),
        has_fixed_names: kind != Kind::Deployment,
        is_job: object.kind.ends_with("job"),
        faults: RefCell::default(),
    };
    let pods = names.into_iter().map(|name| Pod {
        containers: reader.containers(&name),
        name,
    });
    let pods: Vec<_> = pods.take_while(|pod| !pod.containers.is_empty()).collect();
    if pods.is_empty() {
        return None;
    }

    faults.extend(reader.unmodelled(field(reader.pod, &["spec"])?));
    faults.append(&mut reader.faults.borrow_mut());

    let services = services
        .iter()
        .filter(|service| reader.is_selected_by(service));
    let names = services.filter_map(|service| word(service, &["metadata", "name"]));
    let managed_by = word(
        node,
        &["metadata", "labels", "app.kubernetes.io/managed-by"],
    );
    Some(Workload {
        file: file.to_owned(),
        kind,
        name: name.to_owned(),
        namespace: reader.namespace.map(str::to_owned),
        unit: None,
        service_name: word(node, &["spec", "serviceName"]).map(str::to_owned),
        services: names.map(str::to_owned).collect(),
        host_network: reader.has_host_network(),
        managed_by: managed_by.map(str::to_owned),
        pods,
        faults,
    })
}

struct PodReader<'a> {
    site: &'a Site<'a>,
    file: Origin,
    /// The Pod, or the template of the pods.
    pod: &'a Node,
    namespace: Option<&'a str>,
    has_fixed_names: bool,
    /// A job in etcd's image takes a snapshot or the like, and is no member.
    is_job: bool,
    /// Those of the first replica, since the others have the same.
    faults: RefCell<Vec<Fault>>,
}

impl PodReader<'_> {
    /// The containers that run a known program.
    fn containers(&self, name: &str) -> Vec<Container> {
        let machine = Machine::new(self.site, &self.file.file, name);
        let (mut containers, mut of_etcd, mut faults) = (Vec::new(), None, Vec::new());
        let lists = [
            ("containers", Launcher::Kubelet),
            ("initContainers", Launcher::KubeletInit),
        ];
        for (list, launcher) in lists {
            for node in items(self.pod, &["spec", list]) {
                let spec = self.spec(node, name, launcher, &mut faults);
                if spec.may_run_etcd() && launcher == Launcher::Kubelet && !self.is_job {
                    of_etcd.get_or_insert((containers.len(), spec.origin.clone()));
                }
                let mut container = spec.start(&machine, self.namespace);
                word(node, &["name"])
                    .unwrap_or_default()
                    .clone_into(&mut container.name);
                container.probes = HOOKS
                    .iter()
                    .filter_map(|hook| self.probe(node, hook))
                    .collect();
                if !container.invocations.is_empty() {
                    faults.extend(self.unmodelled(node));
                }
                // An item that a program opens is reported with that setting.
                let opened =
                    Vec::from_iter(container.invocations.iter().flat_map(Invocation::files));
                for (item, name) in container.files(&machine, self.namespace).lacking_items() {
                    if opened.iter().all(|file| !file.text().ends_with(&item.path)) {
                        faults.push(FaultKind::LacksKey(name).at(&self.file.at(node.line)));
                    }
                }
                containers.push(container);
            }
        }
        if self.faults.borrow().is_empty() {
            self.faults.replace(faults);
        }

        // etcd's image with a command that we cannot follow may well run etcd.
        let mut runs = containers.iter().flat_map(|each| &each.invocations);
        if let Some((at, origin)) = of_etcd
            && runs.all(|run| run.trigger != Trigger::Start)
        {
            containers[at]
                .invocations
                .push(Invocation::opaque_server(&origin));
        }
        containers.retain(|container| !container.invocations.is_empty());
        containers
    }

    fn unmodelled(&self, node: &Node) -> Vec<Fault> {
        let is_default = |entry: &&Entry| {
            let default = if entry.key == "hostUsers" {
                "true"
            } else {
                "false"
            };
            entry.value.is_null() || entry.value.text() == Some(default)
        };
        let entries = node.entries().iter().filter(|entry| !is_default(entry));
        let faults = entries.filter_map(|entry| {
            Fault::unless_listed(&entry.key, [MODELLED, HARMLESS], &self.file.at(entry.line))
        });
        faults.collect()
    }

    fn spec(
        &self,
        node: &Node,
        name: &str,
        launcher: Launcher,
        faults: &mut Vec<Fault>,
    ) -> ContainerSpec {
        let name = self.has_fixed_names.then_some(name);
        let mut variables =
            PodVariables::new(self.site, &self.file, self.pod, name, self.namespace);
        let mut spec = ContainerSpec::new(&self.file.at(node.line), launcher);
        let environment = variables.environment(node, faults);
        word(node, &["image"])
            .unwrap_or_default()
            .clone_into(&mut spec.image);
        spec.entrypoint = variables.words(items(node, &["command"]), &environment);
        spec.arguments = variables.words(items(node, &["args"]), &environment);
        spec.mounts = mounts(self.pod, node, |text| variables.expand(text, &environment));
        let [mut dropped, added] = ["drop", "add"].map(|list| {
            let names = items(node, &["securityContext", "capabilities", list]).iter();
            Vec::from_iter(names.filter_map(Node::text).map(str::to_owned))
        });
        if word(node, &["securityContext", "privileged"]) == Some("true") {
            dropped.clear();
        }
        spec.user = User::with_capabilities(self.user(node), &dropped, &added, &spec.origin);
        spec.has_all_variables = !variables.has_unknown_source;
        for (kind, path) in HOOKS {
            let command = items(node, &[path, &["exec", "command"]].concat());
            // The kubelet expands nothing in the command of a lifecycle hook.
            let (words, emptied) = if kind.is_probe() {
                variables.probe_command(node, command)
            } else {
                let words = command.iter().filter_map(|each| self.file.word_of(each));
                (words.collect(), Vec::new())
            };
            if !words.is_empty() {
                spec.hooks.push(Hook {
                    kind,
                    words,
                    emptied,
                });
            }
        }

        // The container's runtime sets this one, so a shell knows it and `$(HOSTNAME)` does not.
        spec.environment = environment;
        if let Some(name) = word(self.pod, &["spec", "hostname"]).or(name)
            && !self.has_host_network()
        {
            let hostname = spec.environment.entry("HOSTNAME".to_owned());
            hostname.or_insert_with(|| self.file.word(name));
        }
        spec
    }

    fn user(&self, container: &Node) -> Option<User> {
        let of_pod = |key| field(self.pod, &["spec", "securityContext", key]);
        let setting = |key| field(container, &["securityContext", key]).or_else(|| of_pod(key));
        let text = |node: &Node| Some(node.text()?.trim().to_owned());
        let (name, fs_group) = (setting("runAsUser"), of_pod("fsGroup"));
        let image = word(container, &["image"]).unwrap_or_default();
        let of_image =
            || container::is_image(image).then(|| container::user(&self.file.at(container.line)));
        let given = name.and_then(|name| Some(User::parse(&text(name)?, &self.file.at(name.line))));
        let others = of_pod("supplementalGroups")
            .into_iter()
            .flat_map(Node::items);
        Some(User {
            group: setting("runAsGroup").and_then(text),
            other_groups: others.chain(fs_group).filter_map(text).collect(),
            has_fs_group: fs_group.is_some(),
            ..given.or_else(of_image)?
        })
    }

    fn probe(&self, container: &Node, (hook, path): &(HookKind, &[&str])) -> Option<NetworkProbe> {
        let action = field(container, path)?;
        let (node, protocol) = match field(action, &["httpGet"]) {
            Some(get) => match word(get, &["scheme"]) {
                Some(scheme) if scheme.eq_ignore_ascii_case("https") => (get, Protocol::Https),
                _ => (get, Protocol::Http),
            },
            None => match field(action, &["grpc"]) {
                Some(grpc) => (grpc, Protocol::Grpc),
                None => (field(action, &["tcpSocket"])?, Protocol::Tcp),
            },
        };
        let port = word(node, &["port"])?;
        let mut ports = items(container, &["ports"]).iter();
        let named = ports.find(|each| word(each, &["name"]) == Some(port));
        let port = named.map_or(Some(port), |named| word(named, &["containerPort"]))?;
        let host = word(node, &["host"]).and_then(|host| host.parse().ok());
        Some(NetworkProbe {
            hook: *hook,
            port: port.parse().ok()?,
            protocol,
            is_loopback: host.is_some_and(|host: Host| host.is_loopback()),
            origin: self.file.at(node.line),
        })
    }

    fn is_selected_by(&self, service: &Node) -> bool {
        let namespaces = word(service, &["metadata", "namespace"]).zip(self.namespace);
        let selector = pairs(service, &["spec", "selector"]);
        let labels = pairs(self.pod, &["metadata", "labels"]);
        namespaces.is_none_or(|(ours, theirs)| ours == theirs)
            && !selector.is_empty()
            && selector.iter().all(|label| labels.contains(label))
    }

    fn has_host_network(&self) -> bool {
        let setting = field(self.pod, &["spec", "hostNetwork"]);
        setting.is_some_and(|node| node.boolean() == Ok(true))
    }
}

// A container's variables, and `$(NAME)`, as the kubelet works them out.

pub(crate) struct PodVariables<'a> {
    site: &'a Site<'a>,
    file: &'a Origin,
    /// The Pod, or the template of the pods.
    pod: &'a Node,
    /// `None` if it is made up at run time.
    name: Option<&'a str>,
    namespace: Option<&'a str>,
    /// Whether an `envFrom` names an object that is not among the inputs, and may set anything.
    has_unknown_source: bool,
}

impl<'a> PodVariables<'a> {
    pub(crate) fn new(
        site: &'a Site<'a>,
        file: &'a Origin,
        pod: &'a Node,
        name: Option<&'a str>,
        namespace: Option<&'a str>,
    ) -> Self {
        Self {
            site,
            file,
            pod,
            name,
            namespace,
            has_unknown_source: false,
        }
    }

    fn environment(&mut self, container: &Node, faults: &mut Vec<Fault>) -> Environment {
        let mut environment = Environment::new();
        for source in items(container, &["envFrom"]) {
            let prefix = word(source, &["prefix"]).unwrap_or_default();
            let object = self.object(source, "secretRef", "configMapRef");
            self.has_unknown_source |= object.is_none();
            let Some((object, _)) = object else { continue };
            for (key, bytes) in &object.values {
                if !self.site.budget.spend(bytes.len(), self.file) {
                    break;
                }
                let name = format!("{prefix}{key}");
                let value = value_of(&name, object, key, bytes);
                environment.insert(name, value);
            }
        }

        for variable in items(container, &["env"]) {
            let Some(name) = word(variable, &["name"]) else {
                continue;
            };
            let origin = self.file.at(variable.line);
            let value = match field(variable, &["valueFrom"]) {
                Some(source) => self.value_from(name, source, &origin, faults),
                None => {
                    let text = word(variable, &["value"]).unwrap_or_default();
                    Some(origin.word(self.expand(text, &environment)))
                }
            };
            let value = value.unwrap_or_else(|| origin.word(unknown(name)));
            environment.insert(name.to_owned(), value);
        }
        environment
    }

    /// The command of an exec probe, and the variables that it loses.
    ///
    /// Here the kubelet knows only each `value` as it is written, so one from `valueFrom` is empty.
    pub(crate) fn probe_command(
        &mut self,
        container: &Node,
        words: &[Node],
    ) -> (Vec<Word>, Vec<String>) {
        let (mut literal, mut emptied) = (Environment::new(), Vec::new());
        for variable in items(container, &["env"]) {
            let name = word(variable, &["name"]).unwrap_or_default();
            let value = word(variable, &["value"]).unwrap_or_default();
            literal.insert(name.to_owned(), self.file.word(value));

            // An emptied password is not reported, since it has nothing to do with TLS.
            let reference = format!("$({name})");
            let texts = words.iter().filter_map(Node::text);
            let mut parts = texts.flat_map(str::split_whitespace);
            let is_used = parts.any(|part| {
                part.contains(&reference) && !part.contains("user") && !part.contains("root:")
            });
            if is_used && field(variable, &["valueFrom"]).is_some() {
                emptied.push(name.to_owned());
            }
        }
        let has_unknown_source = std::mem::take(&mut self.has_unknown_source);
        let words = self.words(words, &literal);
        self.has_unknown_source = has_unknown_source;
        (words, emptied)
    }

    pub(crate) fn words(&self, nodes: &[Node], environment: &Environment) -> Vec<Word> {
        let words = nodes.iter().filter_map(|node| self.file.word_of(node));
        let expanded = words.map(|word| word.origin.word(self.expand(&word.text, environment)));
        expanded.collect()
    }

    /// Replaces `$(NAME)`. An unknown name stays as it is, and `$$` is one `$`.
    pub(crate) fn expand(&self, mut text: &str, environment: &Environment) -> String {
        let mut expanded = String::with_capacity(text.len());
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let reference = after.strip_prefix('(').and_then(|rest| {
                let (name, rest) = rest.split_at(rest.find([')', '$'])?);
                Some((self.value(name, environment)?, rest.strip_prefix(')')?))
            });
            match reference {
                Some((value, rest)) => {
                    expanded.push_str(&value);
                    text = rest;
                }
                None => {
                    expanded.push('$');
                    text = after.strip_prefix('$').unwrap_or(after);
                }
            }
        }
        expanded + text
    }

    fn value(&self, name: &str, environment: &Environment) -> Option<String> {
        // The kubelet adds variables for the Services in the namespace.
        let is_upper_case = !name.contains(|c: char| c.is_lowercase() || c == ' ');
        let may_be_set = is_upper_case && (self.has_unknown_source || name.contains("_SERVICE_"));
        match environment.get(name) {
            Some(value) if self.site.budget.spend_on(value) => Some(value.substituted(name).text),
            None if !may_be_set => None,
            _ => Some(unknown(name)),
        }
    }

    fn value_from(
        &self,
        name: &str,
        source: &Node,
        origin: &Origin,
        faults: &mut Vec<Fault>,
    ) -> Option<Word> {
        if let Some((object, reference)) = self.object(source, "secretKeyRef", "configMapKeyRef") {
            let key = word(reference, &["key"])?;
            let bytes = object.get(key);
            if bytes.is_none() && word(reference, &["optional"]) != Some("true") {
                faults.push(FaultKind::LacksKey(Group::of_object(object).name_of(key)).at(origin));
            }
            let bytes = bytes.filter(|bytes| self.site.budget.spend(bytes.len(), origin))?;
            return Some(value_of(name, object, key, bytes));
        }
        let text = match word(source, &["fieldRef", "fieldPath"])? {
            "metadata.name" => self.name,
            "metadata.namespace" => self.namespace,
            "metadata.labels['statefulset.kubernetes.io/pod-name']" => self.name,
            "metadata.labels['apps.kubernetes.io/pod-index']" => self.name?.rsplit('-').next(),
            path if path.ends_with("']") => {
                let (map, key) = path
                    .strip_prefix("metadata.")?
                    .trim_end_matches("']")
                    .split_once("['")?;
                word(self.pod, &["metadata", map, key])
            }
            // A Pod that was read back from a cluster has such fields as `status.podIP`.
            path => word(self.pod, &path.split('.').collect::<Vec<_>>()),
        };
        Some(origin.word(text?))
    }

    /// The Secret or ConfigMap that one of two keys refers to, with the reference.
    fn object<'n>(
        &self,
        source: &'n Node,
        secret: &str,
        config_map: &str,
    ) -> Option<(&'a DataObject, &'n Node)> {
        if let Some(reference) = field(source, &[secret]) {
            let object = self
                .site
                .secret(self.namespace, word(reference, &["name"])?)?;
            return Some((object, reference));
        }
        let reference = field(source, &[config_map])?;
        let object = self
            .site
            .config_map(self.namespace, word(reference, &["name"])?)?;
        Some((object, reference))
    }
}

/// The variable `name`, from one key of a Secret or a ConfigMap.
///
/// A Secret may hold ordinary settings, which must be judged. Any other value of one is left out.
fn value_of(name: &str, object: &DataObject, key: &str, bytes: &[u8]) -> Word {
    let origin = Origin::start_of(&Group::of_object(object).name_of(key));
    let text = String::from_utf8_lossy(bytes);
    if hide_secrets(&text).contains(HIDDEN_KEY) {
        origin.word(HIDDEN_KEY)
    } else if !object.is_secret || is_ordinary(name, text.trim()) {
        origin.word(text)
    } else if ends_in(
        name,
        &["cacert", "cert", "file", "key", "endpoints", "urls"],
    ) {
        // It is no path and no URL, so the program will fail on it.
        origin.word(HIDDEN)
    } else {
        origin.word(unknown(name))
    }
}

/// Whether a variable holds a name, a switch, flags, a path or addresses.
fn is_ordinary(name: &str, value: &str) -> bool {
    let names = [
        "cn",
        "dir",
        "domain",
        "host",
        "hostname",
        "hosts",
        "name",
        "namespace",
        "protocol",
        "proxy",
        "scheme",
        "srv",
        "state",
        "suites",
        "version",
    ];
    let switches = ["", "t", "f", "true", "false", "yes", "no", "on", "off"];
    let extensions = ["conf", "crl", "crt", "key", "pem", "yaml", "yml"];
    let is_path = extensions.contains(&&*extension(value))
        || (value.starts_with(['/', '.'])
            && value[1..].contains('/')
            && !value.contains(['+', '=']));
    let port = value.rsplit(':').next().unwrap_or(value);
    let is_address =
        value.contains("://") || port.parse::<u16>().is_ok() || value.parse::<IpAddr>().is_ok();
    let is_one_line = !value.contains(['\n', char::REPLACEMENT_CHARACTER]);
    value.starts_with("--")
        || switches.contains(&&*value.to_ascii_lowercase())
        || (is_one_line && (is_path || is_address || ends_in(name, &names)))
}

// The volumes that a pod's container mounts.

const DEFAULT_MODE: u32 = 0o644;

/// `expand` gives the value of a `subPathExpr`.
pub(crate) fn mounts(
    pod: &Node,
    container: &Node,
    mut expand: impl FnMut(&str) -> String,
) -> Mounts {
    let volumes = items(pod, &["spec", "volumes"]);
    let mounts = items(container, &["volumeMounts"])
        .iter()
        .filter_map(|node| {
            let name = word(node, &["name"])?;
            let volume = volumes
                .iter()
                .find(|each| word(each, &["name"]) == Some(name));
            Some(Mount {
                path: word(node, &["mountPath"])?.to_owned(),
                sub_path: match word(node, &["subPathExpr"]) {
                    Some(expression) => expand(expression),
                    None => word(node, &["subPath"]).unwrap_or_default().to_owned(),
                },
                name: name.to_owned(),
                sources: volume.map(sources).unwrap_or_default(),
            })
        });
    Mounts {
        mounts: mounts.collect(),
        working_dir: Some(word(container, &["workingDir"]).unwrap_or("/").to_owned()),
    }
}

fn sources(volume: &Node) -> Vec<Source> {
    let default_mode = mode(volume, &["projected", "defaultMode"]).unwrap_or(DEFAULT_MODE);
    let projected = items(volume, &["projected", "sources"]).iter();
    let sources = std::iter::once(volume)
        .chain(projected)
        .filter_map(|source| {
            let object = |key, kind| projection(field(source, &[key])?, kind, default_mode);
            word(source, &["hostPath", "path"])
                .map(|path| Source::Host(path.to_owned()))
                .or_else(|| object("secret", ObjectKind::Secret))
                .or_else(|| object("configMap", ObjectKind::ConfigMap))
        });
    let is_made = |source: &Node| {
        ["clusterTrustBundle", "podCertificate"]
            .iter()
            .any(|key| source.get(key).is_some())
    };
    let made = items(volume, &["projected", "sources"]).iter().any(is_made);
    let made =
        made.then(|| Source::RunTime(word(volume, &["name"]).unwrap_or_default().to_owned()));
    made.into_iter().chain(sources).collect()
}

fn projection(node: &Node, kind: ObjectKind, default_mode: u32) -> Option<Source> {
    let name = word(node, &["secretName"]).or_else(|| word(node, &["name"]))?;
    let item = |item: &Node| {
        Some(Item {
            key: word(item, &["key"])?.to_owned(),
            path: word(item, &["path"])?.to_owned(),
            mode: mode(item, &["mode"]),
        })
    };
    Some(Source::Object(Projection {
        kind,
        name: name.to_owned(),
        mode: mode(node, &["defaultMode"]).unwrap_or(default_mode),
        is_optional: word(node, &["optional"]) == Some("true"),
        items: items(node, &["items"]).iter().filter_map(item).collect(),
    }))
}

/// A mode is decimal unless it starts with `0` or `0o`, as in YAML 1.1.
fn mode(node: &Node, path: &[&str]) -> Option<u32> {
    let text = word(node, path)?;
    match text.strip_prefix("0o").or_else(|| text.strip_prefix('0')) {
        Some(octal) if !octal.is_empty() => u32::from_str_radix(octal, 8).ok(),
        _ => text.parse().ok(),
    }
}

/// A probe or hook: something that is run in a container, or dials it, beside its own command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum HookKind {
    #[strum(to_string = "startupProbe")]
    StartupProbe,
    #[strum(to_string = "livenessProbe")]
    LivenessProbe,
    #[strum(to_string = "readinessProbe")]
    ReadinessProbe,
    #[strum(to_string = "postStart hook")]
    PostStart,
    #[strum(to_string = "preStop hook")]
    PreStop,
    /// Docker's.
    #[strum(to_string = "healthcheck")]
    HealthCheck,
}

impl HookKind {
    /// Whether it is one of the kubelet's probes.
    pub(crate) fn is_probe(self) -> bool {
        matches!(
            self,
            Self::StartupProbe | Self::LivenessProbe | Self::ReadinessProbe
        )
    }
}
