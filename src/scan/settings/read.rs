//! Gives each input to the reader for its form, and decides which of them are in use.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::clients::{self, Program};
use super::command::{self, Search};
use super::faults::{FaultKind, Overrun};
use super::files::{Files, Machine, text_of};
use super::flags::{Recognised, configure_server};
use super::invocation::Invocation;
use super::mounts::Mounts;
use super::uses::TlsUse;
use super::value::{Environment, Lookup, Origin, Site};
use super::workload::{Container, Kind, Pod, Server, Workload};
use super::{compose, config_file, dialler, docker, pod, shell, unit};
use crate::scan::documents::{Body, Document, Object, endpoint_in, mentions_etcd};
use crate::scan::entry::Group;
use crate::scan::index::Index;
use crate::scan::inputs::{InputError, Inputs, PassedOver, Skip};
use crate::scan::load::is_etcd_config;
use crate::scan::naming::{has_backup_mark, says_replaced, stem};
use crate::scan::recognize::Recognizer;
use crate::secret::parse::word;
use crate::text::yaml::Node;

/// What some inputs hold: the programs that run or dial etcd, and the files that no setting names.
pub(crate) struct Scan<'a> {
    pub(crate) index: &'a Index<'a>,
    pub(crate) loose: Recognizer<'a>,
    /// In the order of their files.
    pub(crate) workloads: Vec<Workload>,
    /// The documents that gave none, and that no workload loads.
    pub(crate) passed_over: Vec<PassedOver>,
    /// Where a limit kept settings that may be etcd's from being read.
    pub(crate) overruns: Vec<Overrun>,
    /// Objects that give a client of etcd its files, and do not say what it dials, each with its kind.
    pub(crate) unknown_objects: Vec<(Origin, String)>,
    pub(crate) site: Site<'a>,
}

/// The order of reading. Each stage may load files that a later one would read by themselves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Launcher,
    /// A drop-in or an override, which a launcher may have loaded.
    Addition,
    Script,
    Variables,
    Settings,
}

impl<'a> Scan<'a> {
    pub(crate) fn read(index: &'a Index<'a>, lookup: &'a Lookup) -> Self {
        let documents = index.inputs().documents();
        let mut site = Site::new(index, lookup);
        let launchers = documents
            .iter()
            .filter(|each| stage(each) == Stage::Launcher);
        site.manifests = launchers.map(|each| each.file.name.clone()).collect();

        let mut this = Self {
            index,
            loose: Recognizer::new(index),
            workloads: Vec::new(),
            passed_over: Vec::new(),
            overruns: Vec::new(),
            unknown_objects: Vec::new(),
            site,
        };
        this.site.budget.renew(0);
        this.workloads.extend(
            index
                .inputs()
                .running
                .iter()
                .map(|process| process.workload(&this.site)),
        );
        let mut in_order: Vec<_> = documents.iter().collect();
        in_order.sort_by_cached_key(|each| (stage(each), !compose::is_main_file(&each.file.name)));
        let replaced = find(&this.site, documents);
        let objects = documents.iter().flat_map(Document::objects);
        let services: Vec<_> = objects
            .filter(|o| o.kind == "service")
            .map(|o| &o.node)
            .collect();
        for document in in_order {
            let file = &document.file;
            if let Some(other) = replaced.get(&*file.name) {
                this.skip(document, Skip::Replaced(other.clone()));
            } else if !this.site.is_loaded(file) {
                this.add(document, &services);
            }
        }

        let position: HashMap<_, _> = documents
            .iter()
            .map(|each| &each.file.name)
            .zip(0..)
            .collect();
        this.workloads
            .sort_by_key(|each| position.get(&each.file).copied().unwrap_or(0));
        this.site.manifests = this
            .workloads
            .iter()
            .map(|each| each.file.clone())
            .collect();
        this.site.manifests.dedup();
        let servers = this.servers().into_iter();
        let members = servers.filter_map(|server| {
            Some((this.site.copy_around(&server.workload.file)?, server.name))
        });
        this.site.members = members.collect();
        this
    }

    pub(crate) fn servers(&self) -> Vec<Server<'_>> {
        Server::all_in(&self.workloads, &self.site)
    }

    /// Every use for which a setting names a file.
    pub(crate) fn uses(&self) -> Vec<TlsUse> {
        TlsUse::all_in(&self.workloads, &self.servers(), &self.site)
    }

    fn add(&mut self, document: &Document, services: &[&Node]) {
        let (site, file) = (&self.site, &document.file);
        // A large manifest has dropped its bytes.
        site.budget.renew(if file.bytes.is_empty() {
            16 << 20
        } else {
            file.bytes.len()
        });
        let (mut found, mut what) = match &document.body {
            Body::Unit => (unit::read(site, file), "systemd unit"),
            Body::Script => (script(site, document), "script"),
            Body::Variables => (variables(site, document), "variables"),
            Body::Arguments => (arguments(site, document), "arguments"),
            Body::Keys => (
                of_runs(&file.name, dialler::in_keys(&file.name, &text_of(file))),
                "configuration file",
            ),
            Body::Objects(_) => (Vec::new(), "manifest"),
        };
        for object in document.objects() {
            let (name, node) = (&*file.name, &object.node);
            if object.pod().is_some() {
                found.extend(pod::read(site, name, object, services));
            } else if object.is_cert_managers() {
                site.note_loaded(file, "manifest");
            } else if compose::is_compose_file(&file.file_name, node) {
                what = "Compose file";
                found.extend(compose::read(site, name, node));
            } else if let Some(container) = inspected(site, name, node) {
                what = "description of a container";
                found.push(container);
            } else if let workloads @ [_, ..] = &standalone_document(site, name, node)[..] {
                what = "configuration file";
                found.extend_from_slice(workloads);
            } else if !object.kind.is_empty()
                && dialler::has_files(node)
                && node
                    .text_at(&["metadata", "name"])
                    .is_some_and(mentions_etcd)
            {
                self.unknown_objects.push((
                    Origin::start_of(name).at(node.line),
                    node.text_at(&["kind"]).unwrap_or_default().to_owned(),
                ));
            }
        }

        let mut reason = why_unread(document);
        if stage(document) >= Stage::Script
            && !file.is_named
            && let Some(launcher) = self.drop_unused_server(&mut found)
        {
            reason = Skip::Unused(launcher);
        }
        // Other programs' manifests, and scripts that nothing runs, are no concern of etcd's.
        let mut overruns = self.site.budget.take_overruns();
        if !overruns.is_empty() {
            let may_start_etcd = stage(document) < Stage::Script && mentions_etcd(&text_of(file));
            if file.is_named || !found.is_empty() || may_start_etcd {
                self.overruns.append(&mut overruns);
            } else {
                reason = Skip::PastLimit;
            }
        }

        let has_services = document.objects().iter().any(|each| each.kind == "service");
        if !found.is_empty() {
            self.site.note_loaded(file, what);
            self.workloads.append(&mut found);
        } else if !has_services
            && !document.has_data
            && self
                .unknown_objects
                .last()
                .is_none_or(|(origin, _)| *origin.file != file.name)
        {
            self.skip(document, reason);
        }
    }

    /// Drops an etcd that a loose file configures, if the unit or manifest that starts etcd on the
    /// same node does not load that file. Gives that unit or manifest.
    fn drop_unused_server(&mut self, found: &mut Vec<Workload>) -> Option<String> {
        let is_server = |workload: &Workload| workload.runs(Program::Etcd).next().is_some();
        let at = found.iter().position(is_server)?;
        let site = &self.site;
        let file = found[at].file.clone();
        let machine = Machine::new(site, &file, "");
        let is_inside = machine
            .root
            .as_ref()
            .is_some_and(|root| Path::new(&file).starts_with(root));
        let launcher = self.workloads.iter_mut().find(|each| {
            each.kind != Kind::ConfigFile
                && is_inside
                && each
                    .runs(Program::Etcd)
                    .any(|run| !run.is_opaque() && !run.lacks_config_file())
                && machine.is_same_node(&Machine::new(site, &each.file, "")) == Some(true)
        })?;

        let has_tls = |workload: &Workload| workload.invocations().any(Invocation::has_tls_setting);
        if has_tls(&found.remove(at)) && !has_tls(launcher) {
            let origin = Origin::start_of(&launcher.file);
            launcher
                .faults
                .push(FaultKind::NotLoaded(file.clone()).at(&origin));
        }
        Some(launcher.file.clone())
    }

    fn skip(&mut self, document: &Document, reason: Skip) {
        self.passed_over
            .push(PassedOver::new(&document.file.name, reason));
    }
}

fn stage(document: &Document) -> Stage {
    let file = &document.file;
    let launches = |object: &Object| {
        object.pod().is_some()
            || object.node.get("HostConfig").is_some()
            || compose::is_compose_file(&file.file_name, &object.node)
    };
    match &document.body {
        Body::Unit if unit::is_drop_in(file) => Stage::Addition,
        Body::Unit => Stage::Launcher,
        Body::Script => Stage::Script,
        Body::Variables | Body::Arguments => Stage::Variables,
        Body::Keys => Stage::Settings,
        Body::Objects(objects) if !objects.iter().any(launches) => Stage::Settings,
        Body::Objects(_) if file.file_name.contains(".override.") => Stage::Addition,
        Body::Objects(_) => Stage::Launcher,
    }
}

/// Why a document that gave no workload is passed over.
fn why_unread(document: &Document) -> Skip {
    let is_named = document.file.is_named;
    if !document.mentions_tls || (matches!(document.body, Body::Script) && !is_named) {
        let text = document.text();
        let is_spec = document
            .objects()
            .iter()
            .any(|object| object.node.get("layout").is_some());
        return endpoint_in(&text)
            .filter(|_| !is_spec)
            .map_or(Skip::Irrelevant, |endpoint| {
                Skip::NamesEndpoint(endpoint.to_owned())
            });
    }
    // An object such as a ServiceMonitor has a known form, and only its meaning is out of reach.
    let is_object = document
        .objects()
        .iter()
        .any(|object| !object.kind.is_empty());
    Skip::NotUnderstood {
        is_named: is_named && !is_object,
    }
}

// Adding the files that settings name to some inputs.

impl Inputs {
    /// Adds the certificates, keys and CRLs that the manifests, units and configuration files among
    /// the inputs name, and the key that lies beside each CA file. An import needs them.
    ///
    /// `roots` are folders that stand for nodes' `/`, as in [`Survey::root`](crate::Survey::root).
    pub fn follow_settings(
        &mut self,
        roots: impl IntoIterator<Item = PathBuf>,
    ) -> Result<&mut Self, InputError> {
        self.set_roots(roots.into_iter().collect());
        if !self.documents().is_empty() {
            for path in self.missing_files() {
                self.add_path(path)?;
            }
        }
        Ok(self)
    }

    fn missing_files(&self) -> BTreeSet<PathBuf> {
        let (index, lookup) = (Index::new(self), Lookup::of(self));
        let scan = Scan::read(&index, &lookup);
        let (uses, site) = (scan.uses(), &scan.site);

        let mut paths = BTreeSet::new();
        for file in uses
            .iter()
            .filter(|each| site.storage_for(&each.manifest).is_local)
            .flat_map(TlsUse::files)
            .filter_map(|used| used.file.as_ref())
        {
            if !matches!(*file.group, Group::Folder(_))
                || index.find(&file.group, &file.file_name).is_some()
            {
                continue;
            }
            let path = Path::new(&file.name);
            let mut names = site
                .storage_for(&file.name)
                .list(path.parent().unwrap_or(path));
            names.retain(|name| stem(name) == stem(&file.file_name));
            paths.extend(names.iter().map(|name| path.with_file_name(name)));
        }
        paths.retain(|path| path.is_file());
        paths
    }
}

// Documents that another hides, or that are old copies of another.

/// What several documents may each claim to define.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Unit {
        node: PathBuf,
        name: String,
    },
    StaticPod {
        node: PathBuf,
        name: String,
    },
    /// A path, without any word such as `old`.
    File(String),
}

/// For each replaced document, the name of the one in its place. One that the user named stays.
pub(crate) fn find<'a>(site: &Site<'_>, documents: &'a [Document]) -> HashMap<&'a str, String> {
    let mut replaced = HashMap::new();
    let mut rivals = HashMap::<_, Vec<_>>::new();
    for document in documents {
        let claims = [
            as_unit(site, document),
            as_static_pod(site, document),
            Some(as_file(document)),
        ];
        for (subject, rank) in claims.into_iter().flatten() {
            rivals
                .entry(subject)
                .or_default()
                .push((rank, &document.file));
        }
        replaced.extend(alias_target(site, document).map(|unit| (&*document.file.name, unit)));
    }
    for rivals in rivals.values() {
        if let Some((best, winner)) = rivals.iter().min_by_key(|(rank, _)| *rank) {
            let losers = rivals
                .iter()
                .filter(|(rank, file)| rank > best && !file.is_named);
            replaced.extend(losers.map(|(_, loser)| (&*loser.name, winner.name.clone())));
        }
    }
    replaced
}

/// A unit in `/etc` hides the package's, and systemd reads none from other folders.
fn as_unit(site: &Site<'_>, Document { file, body, .. }: &Document) -> Option<(Subject, usize)> {
    if !matches!(body, Body::Unit) || unit::is_drop_in(file) {
        return None;
    }
    let (node, name) = (site.copy_around(&file.name)?, file.file_name.clone());
    let folder = Path::new(&file.name).parent()?;
    let rank = unit::FOLDERS
        .iter()
        .position(|each| folder.ends_with(each.trim_start_matches('/')));
    Some((Subject::Unit { node, name }, rank.unwrap_or(usize::MAX)))
}

/// The kubelet runs the pods in `manifests`, and not their earlier revisions elsewhere.
fn as_static_pod(site: &Site<'_>, document: &Document) -> Option<(Subject, usize)> {
    let pod = document
        .objects()
        .iter()
        .find(|object| object.kind == "pod")?;
    let name = word(&pod.node, &["metadata", "name"])?.to_owned();
    let node = site.copy_around(&document.file.name)?;
    let is_run = document.file.group.path().last()?.ends_with("manifests");
    Some((Subject::StaticPod { node, name }, usize::from(!is_run)))
}

/// `etcd-old.yaml` and `backup/etcd.yaml` give way to `etcd.yaml`.
fn as_file(Document { file, .. }: &Document) -> (Subject, usize) {
    let mut folders = file.group.path();
    let is_aside = folders.pop_if(|folder| has_backup_mark(folder)).is_some();
    let is_mark = |part: &&str| says_replaced(part);
    let parts = file.file_name.split(['.', '-', '_', ' ']);
    let (marks, plain): (Vec<_>, Vec<_>) = parts.partition(is_mark);
    let path = format!("{}/{}", folders.join("/"), plain.join("."));
    (
        Subject::File(path),
        usize::from(is_aside || !marks.is_empty()),
    )
}

/// The unit that a link such as Debian's `etcd2.service` is another name for.
fn alias_target(site: &Site<'_>, Document { file, body, .. }: &Document) -> Option<String> {
    if !matches!(body, Body::Unit) || file.is_named {
        return None;
    }
    let target = site.storage_for(&file.name).link(Path::new(&file.name))?;
    let is_alias = !target.ends_with(&file.file_name) && target.extension()? == "service";
    is_alias.then(|| target.display().to_string())
}

// Scripts and files of settings that no unit, pod or Compose file loads.

/// What a script starts, and the clients that the variables which it exports configure.
pub(crate) fn script(site: &Site<'_>, document: &Document) -> Vec<Workload> {
    let file = &document.file;
    let (machine, mounts) = (Machine::new(site, &file.name, ""), Mounts::of_host(None));
    let files = Files::on_host(&machine, &mounts);
    let mut search = Search::new(files, site.lookup.version);
    let environment = search.script(file);
    let is_profile = search.runs.is_empty() && search.engine_runs.is_empty();
    let mut started = command::workload(&file.file_name, search, files, None);

    // A script that the user did not name may be an old one for backups or repairs, so only a server
    // with TLS counts in it. One script may start a whole cluster, so each run is its own workload.
    let counts = |run: &Invocation| file.is_named || (run.serves() && run.has_tls_setting());
    let mut workloads = Vec::new();
    for pod in std::mem::take(&mut started.pods) {
        for mut container in pod.containers {
            for run in std::mem::take(&mut container.invocations)
                .into_iter()
                .filter(counts)
            {
                let containers = vec![Container {
                    invocations: vec![run],
                    ..container.clone()
                }];
                let pods = vec![Pod {
                    name: pod.name.clone(),
                    containers,
                }];
                workloads.push(Workload {
                    pods,
                    ..started.clone()
                });
            }
        }
    }
    if is_profile {
        workloads.extend(clients(&file.name, &environment));
    }
    workloads
}

/// The server and the clients that a file of variables configures.
pub(crate) fn variables(site: &Site<'_>, document: &Document) -> Vec<Workload> {
    let name = &document.file.name;
    let origin = Origin::start_of(name);
    let environment = shell::variables_in(&text_of(&document.file), &origin, &site.budget);
    let (machine, mounts) = (Machine::new(site, name, ""), Mounts::of_host(None));
    let files = Files::on_host(&machine, &mounts);
    let mut search = Search::new(files, site.lookup.version);
    if configure_server(&environment) {
        search.add(&Recognised::ETCD, &origin, &[], &environment);
    }
    // A variable such as `KUBE_APISERVER_OPTS` holds the flags for a unit that is not here.
    for value in environment
        .values()
        .filter(|value| value.text.trim_start().starts_with("--"))
    {
        let arguments = unit::split(value);
        if let Some(program) = Recognised::by_flags(&arguments)
            && search.runs.iter().all(|run| run.program != program.program)
        {
            search.add(&program, &value.origin, &arguments, &Environment::new());
        }
    }
    let mut workloads = [of_runs(name, search.runs), clients(name, &environment)].concat();
    if workloads.is_empty() && environment.is_empty() {
        // A shell takes no spaces around the sign, and other syntaxes do.
        workloads = of_runs(name, dialler::in_keys(name, &text_of(&document.file)));
    }
    workloads
}

/// The program that a file of flags is for.
fn arguments(site: &Site<'_>, Document { file, .. }: &Document) -> Vec<Workload> {
    let (machine, mounts) = (Machine::new(site, &file.name, ""), Mounts::of_host(None));
    let mut search = Search::new(Files::on_host(&machine, &mounts), site.lookup.version);
    let (origin, text) = (Origin::start_of(&file.name), text_of(file));
    let lines = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(|(line, number)| unit::split(&origin.at(number).word(line)));
    search.command(
        &Vec::from_iter([origin.word(&file.file_name)].into_iter().chain(words)),
        &Environment::new(),
        true,
    );
    of_runs(&file.name, search.runs)
}

/// What a YAML or JSON document configures or describes, if it is no Kubernetes object.
pub(crate) fn standalone_document(site: &Site<'_>, file: &str, node: &Node) -> Vec<Workload> {
    let origin = Origin::start_of(file);
    if is_etcd_config(node) {
        let mut run = Invocation::new(Program::Etcd, &origin, site.lookup.version);
        config_file::apply(&mut run, file, Some(node));
        return of_runs(file, vec![run]);
    }
    of_runs(file, clients::in_document(file, node, ""))
}

/// A container that `docker inspect` describes.
pub(crate) fn inspected(site: &Site<'_>, file: &str, node: &Node) -> Option<Workload> {
    let described = docker::from_inspection(&Origin::start_of(file), node)?;
    let container = described.spec.start(&Machine::new(site, file, ""), None);
    let name = node
        .text_at(&["Name"])
        .unwrap_or("container")
        .trim_start_matches('/');
    (!container.invocations.is_empty()).then(|| Workload {
        host_network: described.host_network,
        ..Workload::on_host(file, Kind::Service, name, vec![container])
    })
}

fn clients(file: &str, environment: &Environment) -> Vec<Workload> {
    let mut runs = Vec::from_iter(clients::etcdctl_by_hand(environment));
    if !configure_server(environment) {
        runs.extend(clients::in_variables(
            &dialler::title_of(file),
            environment,
            "",
        ));
    }
    of_runs(file, runs)
}

fn of_runs(file: &str, runs: Vec<Invocation>) -> Vec<Workload> {
    runs.into_iter().map(|run| of_run(file, run)).collect()
}

fn of_run(file: &str, run: Invocation) -> Workload {
    let name = match run.program {
        Program::Etcd => run.get("name").unwrap_or("default").to_owned(),
        _ => run.title(),
    };
    let container = Container::on_host(vec![run], Mounts::of_host(None), None);
    Workload::on_host(file, Kind::ConfigFile, &name, vec![container])
}
