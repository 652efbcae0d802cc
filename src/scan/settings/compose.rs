//! The services of a Compose project, from all the files that Compose would merge for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::container::{ContainerSpec, Launcher};
use super::docker::{health_check, in_shell, volume};
use super::env_file;
use super::faults::{COMPOSE_DEPTH, Fault, FaultKind, Limit, Missing};
use super::files::{Files, Machine};
use super::invocation::Invocation;
use super::mounts::{Mount, Mounts, Source};
use super::value::{Environment, Origin, Site, Word, file_name, split_name, unknown};
use super::workload::{Kind, User, Workload};
use crate::scan::documents::{mentions_etcd, parse_documents};
use crate::secret::checks::ManifestError;
use crate::text;
use crate::text::yaml::{Entry, Node, Tag};

/// The files that Compose looks for by itself. It merges the first that it finds of each list.
const MAIN_FILES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
];
const OVERRIDE_FILES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

/// The keys of a service that are read here.
const MODELLED: &str = "cap_add cap_drop command configs container_name entrypoint env_file environment extends \
    group_add healthcheck hostname image links network_mode networks privileged secrets tmpfs user volumes \
    volumes_from working_dir";

/// The keys that have no bearing on TLS. A `*` stands for any ending.
const HARMLESS: &str = "annotations attach blkio_config build cgroup* cpu* depends_on deploy develop device* dns* \
    domainname expose extra_hosts gpus init ipc isolation label* logging mac_address mem* models oom_* pid* platform ports \
    pre_stop profiles pull_* read_only restart runtime scale security_opt shm_size stdin_open stop_* storage_opt \
    sysctls tty ulimits use_api_socket uts x-*";

/// Whether Compose reads a file of this name first, and may load others from it.
pub(crate) fn is_main_file(name: &str) -> bool {
    MAIN_FILES.contains(&file_name(name))
}

pub(crate) fn is_compose_file(name: &str, node: &Node) -> bool {
    let mut services = node.get("services").into_iter().flat_map(Node::entries);
    let keys = ["image", "build", "extends"];
    let has_service =
        services.any(|service| keys.iter().any(|key| service.value.get(key).is_some()));
    // RKE's cluster.yml has services with images too, and a list of nodes.
    (has_service && node.get("nodes").is_none())
        || (node.get("include").is_some() && name.contains("compose"))
}

/// The services that run or dial etcd.
pub(crate) fn read(site: &Site<'_>, file: &str, node: &Node) -> Vec<Workload> {
    let (machine, mounts) = (Machine::new(site, file, ""), Mounts::of_host(None));
    let reader = Reader {
        files: Files::on_host(&machine, &mounts),
        parsed: RefCell::default(),
        env_files: RefCell::default(),
        faults: RefCell::default(),
    };
    let main = Rc::new(ComposeFile::new(file, node.clone()));
    let (start, variables) = (main.origin.clone(), reader.dot_env("", &[], &Rc::default()));
    let mut services = Services::new();
    reader.add_project(&reader.layers(main, &variables), &mut services, 0);

    let mut aliases = HashMap::<_, Vec<_>>::new();
    for link in services
        .values()
        .flat_map(|service| reader.list(service, "links"))
    {
        if let Some((name, alias)) = link.text.split_once(':') {
            aliases
                .entry(name.to_owned())
                .or_default()
                .push(alias.to_owned());
        }
    }
    let mut in_order = Vec::from_iter(&services);
    in_order.sort_by_key(|(_, service)| service.place);
    let workloads = in_order
        .iter()
        .filter_map(|(name, _)| reader.workload(name, &services, &aliases));
    let mut workloads = Vec::from_iter(workloads);

    // A file that could not be read may be the one that runs etcd.
    let mut faults = reader.faults.take();
    let is_unread = |fault: &Fault| matches!(fault.kind, FaultKind::Unopened { .. });
    if workloads.is_empty() && faults.iter().any(is_unread) && site.is_named(file) {
        workloads.push(Workload::on_host(
            file,
            Kind::Compose,
            file_name(&start.file),
            Vec::new(),
        ));
    }
    if let Some(first) = workloads.first_mut() {
        first.faults.append(&mut faults);
    }
    workloads
}

struct ComposeFile {
    origin: Origin,
    top: Node,
    /// The place of each service among [`Self::services`].
    places: HashMap<String, usize>,
}

impl ComposeFile {
    fn new(name: &str, top: Node) -> Self {
        let mut this = Self {
            origin: Origin::start_of(name),
            top,
            places: HashMap::new(),
        };
        this.places = this
            .services()
            .iter()
            .map(|each| each.key.clone())
            .zip(0..)
            .collect();
        this
    }

    fn services(&self) -> &[Entry] {
        self.top.get("services").map_or(&[], Node::entries)
    }
}

/// A file, as one project uses it.
#[derive(Clone)]
struct Layer {
    file: Rc<ComposeFile>,
    /// Where its relative paths start, from the main file's folder.
    folder: Rc<str>,
    /// Those of the project's `.env`.
    variables: Rc<Environment>,
}

impl Layer {
    fn path(&self, path: &str) -> String {
        within(&self.folder, path)
    }

    fn at(&self, node: &Node) -> Origin {
        self.file.origin.at(node.line)
    }
}

/// What one file gives for one key of a service.
struct Part {
    layer: Layer,
    service: usize,
    entry: usize,
}

impl Part {
    fn node(&self) -> &Node {
        &self.layer.file.services()[self.service].value.entries()[self.entry].value
    }
}

type Services = HashMap<String, Service>;

struct Service {
    origin: Origin,
    /// How many services were defined before it.
    place: usize,
    /// The files of its project, which define its named volumes, secrets and configs.
    project: Rc<[Layer]>,
    /// What each file gives for a key, in the order that they apply in.
    parts: BTreeMap<String, Vec<Part>>,
    faults: Vec<Fault>,
}

impl Service {
    fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = (&Layer, &Node)> {
        let parts = self.parts.get(key).into_iter().flatten();
        parts.map(|part| (&part.layer, part.node()))
    }

    /// The items of all its lists for a key. A lone value counts as a list of one.
    fn items(&self, key: &str) -> impl Iterator<Item = (&Layer, &Node)> {
        self.all(key)
            .flat_map(|(layer, node)| items(node).iter().map(move |item| (layer, item)))
    }

    /// The value that counts for a key inside a mapping.
    fn inner(&self, key: &str, inner: &str) -> Option<(&Layer, &Node)> {
        let mut parts = self.all(key).rev();
        let found = parts.find_map(|(layer, node)| {
            Some((
                layer,
                &node.entries().iter().find(|each| each.key == inner)?.value,
            ))
        });
        found.filter(|(_, node)| node.tag != Some(Tag::Reset))
    }
}

struct Reader<'a> {
    files: Files<'a>,
    /// Each file is parsed once, however many services use it.
    parsed: RefCell<HashMap<String, Result<Rc<ComposeFile>, Missing>>>,
    /// By path and by the project's variables.
    env_files: RefCell<HashMap<(String, *const Environment), Rc<Environment>>>,
    /// Those for which Compose refuses the whole project.
    faults: RefCell<Vec<Fault>>,
}

// Finds the files of a project, and merges them.
impl Reader<'_> {
    fn layers(&self, main: Rc<ComposeFile>, variables: &Rc<Environment>) -> Vec<Layer> {
        let name = file_name(&main.origin.file);
        if let Some(list) = variables.get("COMPOSE_FILE") {
            let separator = variables
                .get("COMPOSE_PATH_SEPARATOR")
                .map_or(":", |word| &word.text);
            let paths = Vec::from_iter(
                list.text
                    .split(separator)
                    .map(|path| list.origin.word(path)),
            );
            // A file that the list lacks is used only if someone names it.
            if paths.iter().any(|path| file_name(&path.text) == name) {
                return self.open_all("COMPOSE_FILE", &paths, folder_of(&paths[0].text), variables);
            }
        }
        let (stem, ending) = name.rsplit_once('.').unwrap_or_default();
        let own = format!("{stem}.override.{ending}");
        let candidates = if is_main_file(name) {
            &OVERRIDE_FILES[..]
        } else {
            &[&*own]
        };
        let is_there =
            |path: &&&str| matches!(self.open(path), Ok(_) | Err(Missing::Unreadable { .. }));
        let path = Vec::from_iter(
            candidates
                .iter()
                .find(is_there)
                .map(|path| main.origin.word(*path)),
        );
        let mut layers = self.open_all("the override file", &path, "", variables);
        layers.insert(
            0,
            Layer {
                file: main,
                folder: "".into(),
                variables: variables.clone(),
            },
        );
        layers
    }

    fn open_all(
        &self,
        setting: &str,
        paths: &[Word],
        folder: &str,
        variables: &Rc<Environment>,
    ) -> Vec<Layer> {
        let layer = |path: &Word| {
            let file = self
                .open(&path.text)
                .map_err(|cause| self.refuse(Fault::unopened(setting, path, cause)));
            Some(Layer {
                file: file.ok()?,
                folder: folder.into(),
                variables: variables.clone(),
            })
        };
        paths.iter().filter_map(layer).collect()
    }

    fn open(&self, path: &str) -> Result<Rc<ComposeFile>, Missing> {
        let parse = || {
            let file = self.files.open_settings(path)?;
            let text = text::decode(&file.bytes).map_err(ManifestError::from);
            let documents = text.and_then(|text| parse_documents(&text));
            let mut documents = documents.map_err(|error| Missing::Unreadable {
                file: file.name.clone(),
                reason: error.to_string(),
            })?;
            self.files.note_loaded(&file, "Compose file");
            let top = documents
                .pop()
                .unwrap_or(Node::new(1, text::yaml::Value::Null));
            Ok(Rc::new(ComposeFile::new(&file.name, top)))
        };
        self.parsed
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(parse)
            .clone()
    }

    fn add_project(&self, layers: &[Layer], services: &mut Services, depth: usize) {
        let project: Rc<[Layer]> = layers.into();
        for layer in layers {
            for item in layer.file.top.get("include").map_or(&[][..], Node::items) {
                if self.may_follow(depth + 1, &layer.at(item)) {
                    self.add_project(&self.included(layer, item), services, depth + 1);
                }
            }
            for (place, Entry { key, line, value }) in layer.file.services().iter().enumerate() {
                if value.tag.is_some() {
                    services.remove(key);
                }
                if value.tag != Some(Tag::Reset) && self.may_follow(depth, &layer.at(value)) {
                    let count = services.len();
                    let service = services.entry(key.clone()).or_insert_with(|| Service {
                        origin: layer.file.origin.at(*line),
                        place: count,
                        project: project.clone(),
                        parts: BTreeMap::new(),
                        faults: Vec::new(),
                    });
                    self.merge(service, layer, place, 0);
                }
            }
        }
    }

    /// The files of one item of `include`, which are a project with its own folder and `.env`.
    fn included(&self, layer: &Layer, item: &Node) -> Vec<Layer> {
        let paths = |node: Option<&Node>| {
            let words = node
                .into_iter()
                .flat_map(items)
                .filter_map(|each| self.word(layer, each));
            Vec::from_iter(words.map(|path| path.origin.word(layer.path(&path.text))))
        };
        let (files, stated) = (
            paths(item.get("path").or(Some(item))),
            paths(item.get("project_directory")),
        );
        let folder = stated
            .first()
            .map(|path| &*path.text)
            .or(files.first().map(|path| folder_of(&path.text)));
        let folder = folder.unwrap_or_default();
        let variables = self.dot_env(folder, &paths(item.get("env_file")), &layer.variables);
        self.open_all("include", &files, folder, &variables)
    }

    fn merge(&self, service: &mut Service, layer: &Layer, place: usize, depth: usize) {
        let node = &layer.file.services()[place].value;
        if let Some(extends) = node.get("extends")
            && self.may_follow(depth + 1, &layer.at(extends))
        {
            match self.base(layer, extends) {
                Ok((base, place)) => self.merge(service, &base, place, depth + 1),
                Err(fault) => service.faults.push(*fault),
            }
        }
        for (entry, Entry { key, value, .. }) in node.entries().iter().enumerate() {
            let parts = service.parts.entry(key.clone()).or_default();
            // Of other keys, a null leaves the earlier value.
            if value.tag.is_some() || ["command", "entrypoint"].contains(&&**key) {
                parts.clear();
            }
            if value.tag != Some(Tag::Reset)
                && !value.is_null()
                && self.files.budget().spend(0, &layer.at(value))
            {
                parts.push(Part {
                    layer: layer.clone(),
                    service: place,
                    entry,
                });
            }
        }
    }

    /// The service that `extends` names, which is in the same file unless it names another.
    fn base(&self, layer: &Layer, extends: &Node) -> Result<(Layer, usize), Box<Fault>> {
        let mut base = layer.clone();
        if let Some(path) = extends.get("file").and_then(|node| self.word(layer, node)) {
            let here = layer.path(&path.text);
            base.file = self
                .open(&here)
                .map_err(|cause| Fault::unopened("extends", &path, cause))?;
            base.folder = folder_of(&here).into();
        }
        let name = self.word(layer, extends.get("service").unwrap_or(extends));
        let Some(&place) = name.and_then(|name| base.file.places.get(&name.text)) else {
            let kind = FaultKind::refused(
                "Compose",
                "there is no such service to extend",
                "correct its name",
            );
            return Err(kind.at(&layer.at(extends)).into());
        };
        Ok((base, place))
    }

    fn may_follow(&self, depth: usize, origin: &Origin) -> bool {
        if depth > COMPOSE_DEPTH {
            self.files.budget().overrun(Limit::Extends, origin);
        }
        depth <= COMPOSE_DEPTH && self.files.budget().spend(0, origin)
    }

    fn refuse(&self, fault: Fault) {
        let mut faults = self.faults.borrow_mut();
        // One is enough to mend first, and a base may be used a thousand times.
        if faults.len() < COMPOSE_DEPTH && !faults.contains(&fault) {
            faults.push(fault);
        }
    }
}

// Works out what one service runs.
impl Reader<'_> {
    fn workload(
        &self,
        name: &str,
        services: &Services,
        aliases: &HashMap<String, Vec<String>>,
    ) -> Option<Workload> {
        let service = &services[name];
        let mut faults = service.faults.clone();
        let text = |key: &str| Some(self.last(service, key)?.text);
        let texts = |key: &str| Vec::from_iter(self.list(service, key).map(|word| word.text));

        let mut spec = ContainerSpec::new(&service.origin, Launcher::Docker);
        spec.image = text("image").unwrap_or_default();
        spec.entrypoint = self.command(service, "entrypoint");
        spec.arguments = self.command(service, "command");
        let user = self.last(service, "user").map(|user| User {
            other_groups: texts("group_add"),
            ..User::parse(&user.text, &user.origin)
        });
        let dropped = if text("privileged").as_deref() == Some("true") {
            Vec::new()
        } else {
            texts("cap_drop")
        };
        spec.user = User::with_capabilities(user, &dropped, &texts("cap_add"), &service.origin);
        spec.mounts.working_dir = text("working_dir").or(spec.mounts.working_dir);
        spec.mounts.mounts = self.mounts(service, services, 0, &mut faults);
        spec.hooks
            .extend(self.health_test(service).map(health_check));
        spec.environment.extend(
            self.last(service, "hostname")
                .map(|name| ("HOSTNAME".to_owned(), name)),
        );
        let from_caller = self.add_variables(service, &mut spec.environment, &mut faults);

        // Its image may be named in a file that it extends, and that could not be read.
        let is_incomplete = spec.image.is_empty() && !service.faults.is_empty();
        let is_etcd = spec.may_run_etcd() || (is_incomplete && mentions_etcd(name));
        let mut container = spec.start(self.files.machine, None);
        if container.invocations.is_empty() {
            container
                .invocations
                .push(is_etcd.then(|| Invocation::opaque_server(&service.origin))?);
        }
        for run in &mut container.invocations {
            run.faults.retain(|fault| !matches!(&fault.kind, FaultKind::Shadowed(name) if from_caller.contains(name)));
        }
        for (key, parts) in &service.parts {
            let origin = parts.last().map(|part| part.layer.at(part.node()));
            faults.extend(
                origin.and_then(|origin| Fault::unless_listed(key, [MODELLED, HARMLESS], &origin)),
            );
        }

        // With `network_mode: service:NAME`, it has that service's loopback and names.
        let mode = self.last(service, "network_mode");
        let owner = mode
            .as_ref()
            .and_then(|mode| services.get_key_value(mode.text.strip_prefix("service:")?));
        let (owner_name, owner) = owner.map_or((name, service), |(name, owner)| (&**name, owner));
        let mode = self.last(owner, "network_mode");
        if let Some(mode) = mode.as_ref().filter(|mode| mode.text.contains(':')) {
            faults.push(
                FaultKind::Unmodelled(format!("network_mode: {}", mode.text)).at(&mode.origin),
            );
        }
        let mut names = self.names(owner);
        names.extend(aliases.get(owner_name).into_iter().flatten().cloned());
        names.insert(0, owner_name.to_owned());
        Some(Workload {
            services: names,
            host_network: mode.is_some_and(|mode| mode.text == "host"),
            faults,
            ..Workload::on_host(
                self.files.machine.manifest,
                Kind::Compose,
                name,
                vec![container],
            )
        })
    }

    /// What others can dial it by, besides the service's own name.
    fn names(&self, service: &Service) -> Vec<String> {
        let networks = service.all("networks").flat_map(|(layer, node)| {
            let keys = ["aliases", "ipv4_address", "ipv6_address"];
            let values = node
                .entries()
                .iter()
                .flat_map(move |network| keys.map(|key| network.value.get(key)));
            values
                .flatten()
                .flat_map(items)
                .filter_map(move |name| self.word(layer, name))
        });
        let own = ["container_name", "hostname"].map(|key| self.last(service, key));
        networks
            .chain(own.into_iter().flatten())
            .map(|name| name.text)
            .collect()
    }

    /// `environment` wins over `env_file`, in whichever file each is. It gives the names that have
    /// no value, and so take the caller's if there is one.
    fn add_variables(
        &self,
        service: &Service,
        environment: &mut Environment,
        faults: &mut Vec<Fault>,
    ) -> HashSet<String> {
        for (layer, item) in service.items("env_file") {
            let Some(path) = self.word(layer, item.get("path").unwrap_or(item)) else {
                continue;
            };
            let is_raw = item.text_at(&["format"]) == Some("raw");
            match self.env_file(&layer.path(&path.text), is_raw, &layer.variables) {
                Ok(variables)
                    if self
                        .files
                        .budget()
                        .spend_on_all(variables.values(), &path.origin) =>
                {
                    environment.extend(Environment::clone(&variables));
                }
                Err(cause) if item.text_at(&["required"]) != Some("false") => {
                    faults.push(Fault::unopened("env_file", &path, cause));
                }
                _ => {}
            }
        }
        let (mut own, mut is_mapping) = (BTreeMap::new(), true);
        for ((layer, node), place) in service.all("environment").zip(0..) {
            for Entry { key, value, .. } in node.entries() {
                if value.tag == Some(Tag::Reset) && is_mapping && place < 2 {
                    own.remove(key);
                } else if value.tag == Some(Tag::Reset) {
                    // Compose resets nothing in a list, and some of its releases merge into one.
                    faults
                        .push(FaultKind::Unmodelled(format!("{key}: !reset")).at(&layer.at(value)));
                } else {
                    own.insert(key.clone(), (self.word(layer, value), layer, value));
                }
            }
            is_mapping &= node.items().is_empty();
            for (word, item) in node
                .items()
                .iter()
                .filter_map(|item| Some((self.word(layer, item)?, item)))
            {
                let (name, value) = word.text.split_once('=').unzip();
                let value = value.map(|value| word.origin.word(value));
                own.insert(name.unwrap_or(&word.text).to_owned(), (value, layer, item));
            }
        }
        let mut from_caller = HashSet::new();
        for (name, (value, layer, node)) in own {
            let value = value
                .or_else(|| layer.variables.get(&name).cloned())
                .unwrap_or_else(|| {
                    from_caller.insert(name.clone());
                    layer.at(node).word(unknown(&name))
                });
            environment.insert(name, value);
        }
        from_caller
    }

    fn mounts(
        &self,
        service: &Service,
        services: &Services,
        depth: usize,
        faults: &mut Vec<Fault>,
    ) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for from in self.list(service, "volumes_from") {
            match from
                .text
                .split(':')
                .next()
                .and_then(|name| services.get(name))
            {
                Some(other) if self.may_follow(depth + 1, &from.origin) => {
                    mounts.extend(self.mounts(other, services, depth + 1, faults));
                }
                Some(_) => {}
                None => faults.push(
                    FaultKind::Unmodelled(format!("volumes_from: {}", from.text)).at(&from.origin),
                ),
            }
        }
        for folder in self.list(service, "tmpfs") {
            let folder = folder.text.split(':').next().unwrap_or_default();
            mounts.push(Mount::filled_at_run_time(folder, "tmpfs"));
        }

        let text = |layer: &Layer, node: &Node, path: &[&str]| {
            Some(self.word(layer, node.at(path)?)?.text)
        };
        // A path that the project's last file to define something gives for it.
        let defined = |path: &[&str]| {
            let mut layers = service.project.iter().rev();
            layers.find_map(|layer| Some(layer.path(&text(layer, &layer.file.top, path)?)))
        };
        mounts.extend(service.items("volumes").filter_map(|(layer, item)| {
            let source = text(layer, item, &["source"]).unwrap_or_default();
            let mut mount = match (text(layer, item, &[]), text(layer, item, &["target"])) {
                (Some(short), _) => volume(&short)?,
                (_, target) if item.text_at(&["type"]) == Some("bind") => {
                    Mount::new(&target?, Source::Host(source))
                }
                (_, target) => Mount::filled_at_run_time(&target?, &source),
            };
            mount.sub_path = text(layer, item, &["volume", "subpath"]).unwrap_or_default();
            if let [Source::Host(path)] = &mut mount.sources[..] {
                *path = layer.path(path);
            } else {
                // A named volume may be a folder of the node.
                let device = defined(&["volumes", &mount.name, "driver_opts", "device"]);
                mount
                    .sources
                    .extend(device.filter(|path| !path.contains(':')).map(Source::Host));
            }
            Some(mount)
        }));
        for (key, folder) in [("secrets", "/run/secrets"), ("configs", "/")] {
            for (layer, item) in service.items(key) {
                let name = text(layer, item, &[])
                    .or_else(|| text(layer, item, &["source"]))
                    .unwrap_or_default();
                let target = within(
                    folder,
                    &text(layer, item, &["target"]).unwrap_or(name.clone()),
                );
                mounts.push(match defined(&[key, &name, "file"]) {
                    Some(source) => Mount::new(&target, Source::Host(source)),
                    None => Mount::filled_at_run_time(&target, &name),
                });
            }
        }
        mounts
    }

    /// A list of words, or one string that is split as a shell would, with nothing expanded.
    fn command(&self, service: &Service, key: &str) -> Vec<Word> {
        let Some(line) = self.last(service, key) else {
            return self.list(service, key).collect();
        };
        let words = shlex::split(&line.text).unwrap_or_else(|| {
            self.refuse(
                FaultKind::refused("Compose", "a quote is not closed", "close it").at(&line.origin),
            );
            Vec::new()
        });
        words
            .into_iter()
            .map(|text| line.origin.word(text))
            .collect()
    }

    fn health_test(&self, service: &Service) -> Option<Vec<Word>> {
        let disable = service
            .inner("healthcheck", "disable")
            .and_then(|(layer, node)| self.word(layer, node));
        if disable.is_some_and(|word| word.text == "true") {
            return None;
        }
        let (layer, test) = service.inner("healthcheck", "test")?;
        let words = Vec::from_iter(
            test.items()
                .iter()
                .filter_map(|item| self.word(layer, item)),
        );
        Some(match &*words {
            [kind, script] if kind.text == "CMD-SHELL" => in_shell(script.clone()),
            [_, command @ ..] => command.to_vec(),
            [] => in_shell(self.word(layer, test)?),
        })
    }

    fn last(&self, service: &Service, key: &str) -> Option<Word> {
        let (layer, node) = service.all(key).next_back()?;
        self.word(layer, node)
    }

    fn list(&self, service: &Service, key: &str) -> impl Iterator<Item = Word> {
        service
            .items(key)
            .filter_map(|(layer, item)| self.word(layer, item))
    }
}

// Variables, and their place in the values of a file.
impl Reader<'_> {
    /// A project's variables, from these files or else its `.env`. Those that it `inherits` win.
    fn dot_env(&self, folder: &str, paths: &[Word], inherits: &Rc<Environment>) -> Rc<Environment> {
        let mut variables = Environment::new();
        let usual = paths.is_empty().then(|| within(folder, ".env"));
        for path in paths.iter().map(|path| &path.text).chain(&usual) {
            variables.extend(Environment::clone(
                &self.env_file(path, false, inherits).unwrap_or_default(),
            ));
        }
        variables.extend(Environment::clone(inherits));
        self.files.budget().spend_on_all(
            variables.values(),
            &Origin::start_of(self.files.machine.manifest),
        );
        Rc::new(variables)
    }

    fn env_file(
        &self,
        path: &str,
        is_raw: bool,
        project: &Rc<Environment>,
    ) -> Result<Rc<Environment>, Missing> {
        let key = (format!("{is_raw} {path}"), Rc::as_ptr(project));
        if let Some(known) = self.env_files.borrow().get(&key) {
            return Ok(known.clone());
        }
        let file = self.files.open_settings(path)?;
        self.files.note_loaded(&file, "variables");
        let interpolate = |value: &str, origin: &Origin, own: &Environment| {
            self.interpolate(value, origin, [project, own], 0)
        };
        let variables = if is_raw {
            Ok(env_file::as_docker(&file))
        } else {
            env_file::as_compose(&file, interpolate)
        };
        let variables = Rc::new(
            variables
                .map_err(|fault| self.refuse(*fault))
                .unwrap_or_default(),
        );
        self.env_files.borrow_mut().insert(key, variables.clone());
        Ok(variables)
    }

    fn word(&self, layer: &Layer, node: &Node) -> Option<Word> {
        let (text, origin) = (node.text()?, layer.at(node));
        let is_paid = self.files.budget().spend(text.len(), &origin);
        is_paid.then(|| origin.word(self.interpolate(text, &origin, [&*layer.variables; 2], 0)))
    }

    /// Replaces `$NAME` and the forms of `${NAME}`, from the first of `sources` that has the name.
    /// The caller's shell may set any other, unless the text says what holds if it does not.
    fn interpolate(
        &self,
        mut text: &str,
        origin: &Origin,
        sources: [&Environment; 2],
        depth: usize,
    ) -> String {
        let (mut result, budget) = (String::new(), self.files.budget());
        while let Some((before, after)) = text.split_once('$') {
            result += before;
            let (inner, rest) = reference(after).unwrap_or(("", after));
            let (name, operator) = split_name(inner);
            let (sign, argument) = operator
                .strip_prefix(':')
                .unwrap_or(operator)
                .split_at_checked(1)
                .unwrap_or_default();
            if name.is_empty()
                || name.starts_with(char::is_numeric)
                || !(operator.is_empty() || ["-", "+", "?"].contains(&sign))
            {
                if after.starts_with('{') {
                    let fix = "write ${NAME} or ${NAME:-default}, and $$ for a dollar sign that a shell is to see";
                    self.refuse(
                        FaultKind::refused("Compose", "it cannot read the `${` in this value", fix)
                            .at(origin),
                    );
                }
                result.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
            let value = sources.iter().find_map(|source| source.get(name));
            match (
                value.filter(|value| !(value.text.is_empty() && operator.starts_with(':'))),
                sign,
            ) {
                (None, "+") => {}
                (Some(_), "+") | (None, "-") if depth < COMPOSE_DEPTH => {
                    result += &self.interpolate(argument, origin, sources, depth + 1);
                }
                (Some(_), "+") | (None, "-") => {
                    budget.overrun(Limit::Defaults, origin);
                    result += &unknown(name);
                }
                (Some(value), _) if budget.spend_on(value) => {
                    result += &value.substituted(name).text
                }
                _ if name == "PWD" => result.push('.'),
                _ => result += &unknown(name),
            }
            text = rest;
        }
        result + text
    }
}

/// What a `$` refers to, without braces, and the text after it. `None` if a brace is not closed.
fn reference(text: &str) -> Option<(&str, &str)> {
    let Some(braced) = text.strip_prefix('{') else {
        return Some(split_name(text));
    };
    let mut depth: usize = 1;
    braced.split_once(|c: char| {
        depth = depth + usize::from(c == '{') - usize::from(c == '}');
        depth == 0
    })
}

fn items(node: &Node) -> &[Node] {
    match node.text() {
        Some(_) => std::slice::from_ref(node),
        None => node.items(),
    }
}

fn within(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.starts_with(['/', '~', '$']) {
        path.to_owned()
    } else {
        format!("{folder}/{path}")
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
