//! Each member's node: how it is reached, where its files go, and what is restarted there.

use std::collections::HashSet;
use std::path::Path;

use super::derivation::{Manifests, member_name};
use super::inferred::path_on_node;
use crate::scan::{
    Container, Home, Job, Kind, Lookup, Pod, Program, Provenance, Server, TlsUse, Workload,
};
use crate::spec::{Process, Service, Spec};
use crate::value::{Host, Name, Url};

pub(crate) fn record(spec: &mut Spec, manifests: &Manifests<'_>) {
    for server in &manifests.servers {
        let name = member_name("", &server.name).ok();
        let Some(at) = spec
            .common
            .members
            .iter()
            .position(|member| Some(&member.name) == name.as_ref())
        else {
            continue;
        };
        let uses = Vec::from_iter(
            manifests
                .uses
                .iter()
                .filter(|used| used.member.as_ref() == Some(&server.name)),
        );
        let mut restart = services(server, &uses, manifests, spec.secret_namespace());
        if spec
            .services_of(&spec.common.members[at])
            .starts_with(&restart)
        {
            restart.clear();
        }
        let member = &mut spec.common.members[at];
        member.restart = restart;
        if !uses
            .iter()
            .any(|used| matches!(used.home(), Some(Home::Node(_))))
        {
            continue;
        }
        let served = uses.iter().find(|used| matches!(used.job, Job::Serves(_)));
        member.user = served.and_then(|used| used.user.as_ref()?.parse().ok());
        if server.workload.kind == Kind::Compose {
            member.folder =
                folder_of_relative_paths(server, &uses).and_then(|folder| folder.parse().ok());
        } else if server.workload.host_network {
            let host = member
                .hosts
                .iter()
                .find(|host| !host.is_loopback() && !host.is_wildcard());
            member.ssh = host.and_then(|host| host.to_string().parse().ok());
        }
    }
}

/// The folder below `nodes` that has the files of a program which runs beside a member.
pub(crate) fn node_of(used: &TlsUse) -> Option<Name> {
    member_name("", used.member.as_deref()?).ok()
}

/// The member's own, and then those of the API server and the proxy beside it. To restart another
/// client, such as Patroni, is a decision of its own.
fn services(
    server: &Server<'_>,
    uses: &[&TlsUse],
    manifests: &Manifests<'_>,
    namespace: &str,
) -> Vec<Service> {
    let mut services = Vec::from_iter(service(
        server.workload,
        server.pod,
        Program::Etcd,
        namespace,
    ));
    let clients = uses.iter().filter(|used| {
        matches!(used.program, Program::KubeApiserver | Program::GrpcProxy)
            && matches!(used.home(), Some(Home::Node(_)))
    });
    for used in clients {
        let mut workloads = manifests
            .workloads
            .iter()
            .filter(|workload| workload.file == used.manifest);
        let client = workloads.find_map(|workload| {
            service(workload, workload.pods.first()?, used.program, namespace)
        });
        if let Some(client) = client
            && !services.is_empty()
            && services.iter().all(|other| other.process != client.process)
        {
            services.push(client);
        }
    }
    services
}

fn service(
    workload: &Workload,
    pod: &Pod,
    program: Program,
    usual_namespace: &str,
) -> Option<Service> {
    let runs = |container: &&Container| {
        container
            .invocations
            .iter()
            .any(|run| run.program == program)
    };
    let container = pod.containers.iter().find(runs)?;
    let (process, usual_namespace) = match (workload.kind, &workload.unit) {
        (_, Some(unit)) if !unit.ends_with("@.service") => (Process::Unit(unit.parse().ok()?), ""),
        (Kind::Pod, _) if workload.host_network => (
            Process::StaticPod(container.name.parse().ok()?),
            "kube-system",
        ),
        (Kind::StatefulSet, _) => (Process::Pod(pod.name.parse().ok()?), usual_namespace),
        _ => return None,
    };
    let api_server = container
        .invocations
        .iter()
        .find(|run| run.program == Program::KubeApiserver);
    Some(Service {
        process,
        namespace: workload
            .namespace
            .as_deref()
            .filter(|namespace| *namespace != usual_namespace)
            .and_then(|namespace| namespace.parse().ok()),
        ready: api_server.and_then(|run| {
            let mut hosts = ["advertise-address", "bind-address"]
                .into_iter()
                .filter_map(|flag| run.get(flag)?.parse::<Host>().ok());
            let host = hosts.find(|host| !host.is_unspecified())?;
            Some(Url::https(
                host,
                run.get("secure-port").unwrap_or("6443").parse().ok()?,
            ))
        }),
    })
}

/// Where a Compose file lies on its node, if every path starts there and the copy's own path shows it.
fn folder_of_relative_paths(server: &Server<'_>, uses: &[&TlsUse]) -> Option<String> {
    let opened = uses
        .iter()
        .flat_map(|used| used.files())
        .filter_map(|file| file.named.as_ref()?.1.as_ref().ok());
    let are_relative = HashSet::<_>::from_iter(
        opened.map(|opened| matches!(opened.provenance, Provenance::Disk { root: None, .. })),
    );
    let path = path_on_node(Path::new(&server.workload.file), &Lookup::default());
    let (folder, _) = path.rsplit_once('/')?;
    (are_relative == [true].into()).then(|| format!("/{folder}"))
}
