//! What is started together, and the etcd members among it.

use std::collections::HashSet;
use std::path::Path;

use super::clients::Program;
use super::faults::Fault;
use super::files::{Files, Machine};
use super::invocation::{Invocation, Trigger};
use super::mounts::Mounts;
use super::pod::HookKind;
use super::value::{Origin, Setting, Site};
use crate::value::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Pod,
    StatefulSet,
    /// Also a DaemonSet, ReplicaSet, Job or CronJob: pods whose names are made up at run time.
    Deployment,
    /// A service of a Compose file.
    Compose,
    /// A systemd unit, a script or a container that Docker describes.
    Service,
    /// A process that runs on this machine.
    Process,
    /// A file of settings, with nothing that says how its program is started.
    ConfigFile,
}

/// Something that runs or dials etcd.
#[derive(Clone, Debug)]
pub(crate) struct Workload {
    /// The name of the file that defines it.
    pub(crate) file: String,
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    /// The name of its systemd unit.
    pub(crate) unit: Option<String>,
    /// A StatefulSet's headless Service.
    pub(crate) service_name: Option<String>,
    /// The names of the Services that select its pods, or its names on a Compose network.
    pub(crate) services: Vec<String>,
    pub(crate) host_network: bool,
    /// The program that would undo an edit to it, such as Helm or an operator.
    pub(crate) managed_by: Option<String>,
    /// One for each replica of a StatefulSet, and otherwise one.
    pub(crate) pods: Vec<Pod>,
    /// What is wrong with the way in which it starts its programs.
    pub(crate) faults: Vec<Fault>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub(crate) name: String,
    /// Those that run a known program.
    pub(crate) containers: Vec<Container>,
}

/// Programs that see the same files: those of one container, or of one unit.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    /// Empty outside a pod.
    pub(crate) name: String,
    pub(crate) invocations: Vec<Invocation>,
    /// Empty outside a container.
    pub(crate) image: String,
    /// `None` for root, and where it is not known.
    pub(crate) user: Option<User>,
    pub(crate) probes: Vec<NetworkProbe>,
    pub(crate) mounts: Mounts,
}

/// Whom a program runs as. Each is a number, or a name in the node's `/etc/passwd` or `/etc/group`.
#[derive(Clone, Debug)]
pub(crate) struct User {
    pub(crate) name: String,
    /// `None` for the user's own group.
    pub(crate) group: Option<String>,
    pub(crate) other_groups: Vec<String>,
    /// Whether it has a capability with which no mode keeps it out, as root does by default.
    pub(crate) reads_all: bool,
    /// Whether the kubelet gives the pod's Secrets to one of those groups.
    pub(crate) has_fs_group: bool,
    pub(crate) origin: Origin,
}

/// A probe or hook with which the kubelet itself dials the pod.
#[derive(Clone, Debug)]
pub(crate) struct NetworkProbe {
    pub(crate) hook: HookKind,
    pub(crate) port: u16,
    pub(crate) protocol: Protocol,
    /// Whether it dials loopback, and not the pod's address.
    pub(crate) is_loopback: bool,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http,
    Https,
    /// The kubelet speaks it without TLS.
    Grpc,
    Tcp,
}

impl Workload {
    /// One that runs once, on a node's own network.
    pub(crate) fn on_host(file: &str, kind: Kind, name: &str, containers: Vec<Container>) -> Self {
        let name = name.to_owned();
        Self {
            file: file.to_owned(),
            kind,
            name: name.clone(),
            namespace: None,
            unit: None,
            service_name: None,
            services: Vec::new(),
            host_network: true,
            managed_by: None,
            pods: vec![Pod { name, containers }],
            faults: Vec::new(),
        }
    }

    /// The node of one of its pods, ready to open the files that the pod's programs name.
    pub(crate) fn machine<'a>(&'a self, pod: &'a Pod, site: &'a Site<'a>) -> Machine<'a> {
        let files = pod.invocations().flat_map(Invocation::files);
        Machine::new(site, &self.file, pod.member()).expecting(files.map(Setting::text))
    }

    /// What its pods run, pod by pod.
    pub(crate) fn invocations(&self) -> impl Iterator<Item = &Invocation> {
        self.pods.iter().flat_map(Pod::invocations)
    }

    /// The runs of one program, pod by pod.
    pub(crate) fn runs(&self, program: Program) -> impl Iterator<Item = &Invocation> {
        self.invocations().filter(move |run| run.program == program)
    }

    /// Whether both are services of one Compose project with one loopback. The first of a service's
    /// names is that of the service whose network it has.
    pub(crate) fn shares_network_with(&self, other: &Self) -> bool {
        self.kind == Kind::Compose
            && self.file == other.file
            && self.services.first() == other.services.first()
    }

    /// Whether a short name such as `etcd-0.etcd` means another host to `other` than to this one.
    pub(crate) fn has_other_names_than(&self, other: &Self) -> bool {
        match (self.kind, &self.namespace, &other.namespace) {
            (Kind::Compose, ..) => {
                other.kind == Kind::Compose && self.file != other.file && !self.host_network
            }
            (_, Some(ours), Some(theirs)) => ours != theirs && !self.host_network,
            _ => false,
        }
    }
}

impl Pod {
    pub(crate) fn invocations(&self) -> impl Iterator<Item = &Invocation> {
        self.containers.iter().flat_map(|each| &each.invocations)
    }

    /// The name of the etcd member in it, or else its own.
    pub(crate) fn member(&self) -> &str {
        let servers = self
            .invocations()
            .filter(|run| run.program == Program::Etcd);
        let mut names = servers.filter_map(|run| run.get("name"));
        names.find(|name| !name.contains('$')).unwrap_or(&self.name)
    }
}

impl Container {
    /// Programs that run on the node itself.
    pub(crate) fn on_host(
        invocations: Vec<Invocation>,
        mounts: Mounts,
        user: Option<User>,
    ) -> Self {
        Self {
            name: String::new(),
            invocations,
            image: String::new(),
            user,
            probes: Vec::new(),
            mounts,
        }
    }

    /// The files that its programs can see, on `machine` and in `namespace`.
    pub(crate) fn files<'a>(
        &'a self,
        machine: &'a Machine<'a>,
        namespace: Option<&'a str>,
    ) -> Files<'a> {
        Files {
            machine,
            namespace,
            mounts: &self.mounts,
        }
    }
}

impl User {
    pub(crate) fn is_root(&self) -> bool {
        ["root", "0"].contains(&&*self.name)
    }

    /// A container's user, once these capabilities are dropped and then those added. With no user
    /// it runs as root, as etcd's own image does.
    pub(crate) fn with_capabilities(
        user: Option<Self>,
        dropped: &[String],
        added: &[String],
        origin: &Origin,
    ) -> Option<Self> {
        // A container does not start with the other capability that would do.
        let overrides = |name: &String| {
            ["ALL", "DAC_OVERRIDE"].contains(&name.to_uppercase().trim_start_matches("CAP_"))
        };
        let is_kept = !dropped.iter().any(overrides)
            || added
                .iter()
                .any(|name| name == "ALL" || Self::lets_read_all(name));
        if is_kept {
            return user;
        }
        Some(Self {
            reads_all: false,
            ..user.unwrap_or_else(|| Self::parse("0", origin))
        })
    }

    pub(crate) fn lets_read_all(capability: &str) -> bool {
        ["DAC_OVERRIDE", "DAC_READ_SEARCH"]
            .contains(&capability.to_uppercase().trim_start_matches("CAP_"))
    }

    /// From `NAME` or `NAME:GROUP`.
    pub(crate) fn parse(text: &str, origin: &Origin) -> Self {
        let (name, group) = text.split_once(':').unzip();
        Self {
            name: name.unwrap_or(text).to_owned(),
            group: group.map(str::to_owned),
            other_groups: Vec::new(),
            reads_all: ["root", "0"].contains(&name.unwrap_or(text)),
            has_fs_group: false,
            origin: origin.clone(),
        }
    }
}

// The etcd members that a deployment runs, each under its name in the cluster.

/// One run of etcd.
pub(crate) struct Server<'a> {
    pub(crate) name: String,
    pub(crate) workload: &'a Workload,
    pub(crate) pod: &'a Pod,
    pub(crate) run: &'a Invocation,
}

impl<'a> Server<'a> {
    pub(crate) fn all_in(workloads: &'a [Workload], site: &Site<'_>) -> Vec<Self> {
        let mut servers = Vec::new();
        let mut names = HashSet::new();
        for workload in workloads {
            for pod in &workload.pods {
                for run in pod.invocations() {
                    if run.program != Program::Etcd || run.trigger != Trigger::Start {
                        continue;
                    }
                    let root = Machine::new(site, &workload.file, pod.member()).root;
                    let name = name_of(run, pod, root.as_deref(), &names);
                    names.insert(name.clone());
                    servers.push(Self {
                        name,
                        workload,
                        pod,
                        run,
                    });
                }
            }
        }
        servers
    }

    /// The one that runs in `pod`, or else on the same node.
    pub(crate) fn beside<'s>(
        servers: &[(&'s Self, Machine<'_>)],
        pod: &Pod,
        machine: &Machine<'_>,
    ) -> Option<&'s Self> {
        let folder = Path::new(machine.manifest).parent();
        let is_same_node = |other: &Machine<'_>| {
            let is_likely = || servers.len() == 1 || Path::new(other.manifest).parent() == folder;
            machine.is_same_node(other).unwrap_or_else(is_likely)
        };
        let own = servers
            .iter()
            .find(|(server, _)| std::ptr::eq(server.pod, pod));
        Some(
            own.or_else(|| servers.iter().find(|(_, other)| is_same_node(other)))?
                .0,
        )
    }
}

/// `--name`, unless the member list has it under another or only the running system knows it.
fn name_of(run: &Invocation, pod: &Pod, root: Option<&Path>, taken: &HashSet<String>) -> String {
    let stated = run.get("name").filter(|name| !name.contains('$'));
    let listed = || {
        run.initial_cluster()
            .filter(|(name, _)| !name.contains('$'))
    };
    let if_listed = |name: &str| listed().find(|(other, _)| *other == name);
    let advertised = run.urls("initial-advertise-peer-urls");
    let by_url =
        || listed().find(|(_, url)| url.parse().is_ok_and(|url| advertised.contains(&url)));
    let entry = stated.and_then(if_listed).or_else(by_url);
    if let Some(name) = entry.map(|(name, _)| name).or(stated) {
        return name.to_owned();
    }

    let folder = root.and_then(|root| root.file_name()?.to_str());
    let mut likely = [Some(&*pod.name), folder].into_iter().flatten();
    let entry = likely.find_map(if_listed);
    if let Some((name, _)) = entry.or_else(|| listed().find(|(name, _)| !taken.contains(*name))) {
        return name.to_owned();
    }

    // The units of several nodes have one name, so their addresses must tell them apart.
    let name = pod.name.trim_end_matches(".service");
    let urls = [advertised, run.urls("advertise-client-urls")].concat();
    match urls.iter().map(Url::host).find(|host| !host.is_loopback()) {
        Some(host) if taken.contains(name) => host.to_string(),
        _ => name.to_owned(),
    }
}
