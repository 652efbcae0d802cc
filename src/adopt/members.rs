//! The layout, and each member once with its hosts and URLs.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::derivation::{Manifests, member_name, name_in, two_clusters};
use super::layouts::{Derive, deriving};
use crate::notice::{Notice, NoticeKind};
use crate::scan::Scan;
use crate::scan::{Kind, Server, Side};
use crate::spec::layouts::Layout;
use crate::spec::{Member, PortKind, Spec, SpecError};
use crate::text::list_some;
use crate::value::{Host, Name, Url};
use crate::x509::Role;

/// The layout, name and members that the servers' settings show. If nothing runs etcd, that is a
/// plain spec with no members.
pub(crate) fn from_servers(manifests: &Manifests<'_>) -> Result<Spec, SpecError> {
    let Some(first) = manifests.servers.first() else {
        return Ok(Spec::new(Layout::Etcd, name_in("", "etcd")?));
    };
    let (layout, workload) = (layout_of(first), first.workload);
    let name = deriving(&mut layout.default_section()).derive_name(workload);
    let mut spec = Spec::new(layout, name_in(&workload.file, name)?);
    if workload.namespace.as_deref() != Some(layout.default_namespace()) {
        spec.common.namespace.clone_from(&workload.namespace);
    }
    let mut members = Members::default();
    for server in &manifests.servers {
        members.add_from(server, deriving(&mut spec.section))?;
    }
    spec.common.members = members.list;
    Ok(spec)
}

/// Drops the etcds that are not of the cluster that is meant: the one with a member that the caller
/// has named, or else the only one with TLS.
pub(crate) fn keep_one_cluster(
    scan: &mut Scan<'_>,
    named: &[(Name, Vec<Host>)],
) -> Result<Option<Notice>, SpecError> {
    let servers = scan.servers();
    let mut clusters = Vec::<Vec<&Server<'_>>>::new();
    for server in &servers {
        let belongs = |cluster: &&mut Vec<&Server<'_>>| {
            layout_of(cluster[0]) == layout_of(server)
                && cluster.iter().any(|other| !are_apart(other, server))
        };
        match clusters.iter_mut().find(belongs) {
            Some(cluster) => cluster.push(server),
            None => clusters.push(vec![server]),
        }
    }
    if clusters.len() < 2 {
        return Ok(None);
    }
    let is_named =
        |server: &&Server<'_>| named.iter().any(|(name, _)| name.as_str() == server.name);
    let rank = |cluster: &Vec<&Server<'_>>| {
        Reverse((
            cluster.iter().any(is_named),
            cluster
                .iter()
                .any(|server| server.run.has_tls_setting() || server.run.is_opaque()),
        ))
    };
    clusters.sort_by_key(rank);
    let describe =
        |server: &Server<'_>| format!("{} in {}", server.workload.name, server.workload.file);
    if rank(&clusters[0]) == rank(&clusters[1]) {
        return Err(two_clusters(
            describe(clusters[0][0]),
            describe(clusters[1][0]),
        ));
    }
    let others = clusters[1..].concat();
    let message = format!(
        "left out as another cluster: {}",
        list_some(&Vec::from_iter(
            others.iter().map(|server| describe(server))
        ))
    );
    let kept = Vec::from_iter(scan.workloads.iter().map(|workload| {
        !others
            .iter()
            .any(|server| std::ptr::eq(server.workload, workload))
    }));
    let mut kept = kept.into_iter();
    scan.workloads.retain(|_| kept.next() == Some(true));
    Ok(Some(Notice::new(NoticeKind::LeftOut, message)))
}

/// An etcd that no layout recognizes is plain etcd.
fn layout_of(server: &Server<'_>) -> Layout {
    let mut layouts = Layout::ALL.iter().copied();
    layouts
        .find(|layout| {
            deriving(&mut layout.default_section()).recognizes(server.workload, server.run)
        })
        .unwrap_or(Layout::Etcd)
}

/// Whether the two are surely not of one cluster.
fn are_apart(a: &Server<'_>, b: &Server<'_>) -> bool {
    let [ours, theirs] = [a, b].map(|server| {
        let urls = server.run.initial_cluster().map(|(_, url)| url);
        urls.collect::<HashSet<_>>()
    });
    if ours.len() > 1 && theirs.len() > 1 {
        return ours.is_disjoint(&theirs);
    }
    // One file that starts two members would say that they belong together.
    let is_alone = |server: &Server<'_>, urls: &HashSet<&str>| {
        urls.len() <= 1
            && server.run.discovery().is_none()
            && !server.run.is_opaque()
            && !server
                .run
                .get("initial-cluster")
                .is_some_and(|list| list.contains('$'))
    };
    let joins = |server: &Server<'_>, other: &Server<'_>| {
        server
            .run
            .initial_cluster()
            .any(|(name, _)| name == other.name)
            || server
                .run
                .get("initial-cluster")
                .is_some_and(|list| list.contains('$'))
    };
    if a.workload.file == b.workload.file
        && !std::ptr::eq(a.workload, b.workload)
        && (is_alone(a, &ours) || is_alone(b, &theirs))
        && !joins(a, b)
        && !joins(b, a)
    {
        return true;
    }
    let id = |server: &Server<'_>| {
        (
            server.workload.name.clone(),
            server.workload.namespace.clone(),
        )
    };
    a.workload.kind == Kind::StatefulSet && id(a) != id(b)
}

/// Each member once, in the order found. Every server lists them all.
#[derive(Default)]
struct Members {
    list: Vec<Member>,
    places: HashMap<Name, usize>,
}

impl Members {
    fn named(&mut self, name: Name) -> &mut Member {
        let place = *self.places.entry(name).or_insert_with_key(|name| {
            self.list.push(Member::new(name.clone(), Vec::new()));
            self.list.len() - 1
        });
        &mut self.list[place]
    }

    fn add_from(&mut self, server: &Server<'_>, rules: &dyn Derive) -> Result<(), SpecError> {
        let (workload, etcd) = (server.workload, server.run);
        let urls = |flag| Vec::from_iter(etcd.urls(flag).into_iter().filter(can_be_dialled));
        let mut client_urls = urls("advertise-client-urls");
        client_urls.sort_by_key(|url| (!url.is_tls(), url.host().is_loopback()));
        let client_port = client_urls.first().map(Url::port);

        // Other members are known only by their peer URL. Their own files may say more.
        for (name, url) in etcd
            .initial_cluster()
            .filter(|(name, _)| !name.contains('$'))
        {
            if let Some(url) = url.parse().ok().filter(can_be_dialled) {
                let member = self.named(member_name(&workload.file, name)?);
                add_peer_url(member, url, client_port);
            }
        }

        let member = self.named(member_name(&workload.file, &server.name)?);
        for url in urls("initial-advertise-peer-urls") {
            add_peer_url(member, url, client_port);
        }
        member.add_hosts(client_urls.iter().map(|url| url.host().clone()));
        member.add_hosts(rules.derive_hosts(workload));
        // A StatefulSet's pod may advertise a Service, which leads to any member.
        if workload.kind != Kind::StatefulSet
            && let Some(url) = client_urls.first()
        {
            member.client_url.set(None, url.clone());
        }
        Ok(())
    }
}

fn can_be_dialled(url: &Url) -> bool {
    !url.host().is_unspecified()
}

/// Until the member's own file says otherwise, its client port is taken to be on the same host.
fn add_peer_url(member: &mut Member, url: Url, client_port: Option<u16>) {
    member.add_hosts([url.host().clone()]);
    if let Some(port) = client_port {
        let client_url = Url::https(url.host().clone(), port);
        member.client_url.set_if_absent(None, client_url);
    }
    member.peer_url.set_if_absent(None, url);
}

/// Takes a host from a member if only one of its two leaves has it, as where peers have a network of
/// their own. That leaf gets the host under `overrides`, and its port gets it in a URL.
pub(crate) fn keep_common_hosts(
    spec: &mut Spec,
    manifests: &Manifests<'_>,
) -> Result<(), SpecError> {
    let leaves_on = |side| -> HashMap<_, _> {
        let served = manifests.serving(side);
        served
            .filter_map(|used| used.member.as_deref().zip(used.leaf()))
            .collect()
    };
    let (servers, peers) = (leaves_on(Side::Client), leaves_on(Side::Peer));
    let ports = spec.wanted()?.ports;
    let urls: HashMap<_, _> = ports.iter().map(|port| (port.id(), &port.url)).collect();
    for member in &mut spec.common.members {
        let name = member.name.as_str();
        let (Some(&server), Some(&peer)) = (servers.get(name), peers.get(name)) else {
            continue;
        };
        let is_common = |host: &Host| server.covers(host) == peer.covers(host);
        if member.hosts.iter().all(is_common) {
            continue;
        }
        let sides = [
            (PortKind::Client, server, &mut member.client_url),
            (PortKind::Peer, peer, &mut member.peer_url),
        ];
        let mut dialled = Vec::new();
        for (kind, leaf, stated) in sides {
            let Some(&url) = urls.get(&(name, kind)) else {
                continue;
            };
            let own = leaf
                .hosts()
                .into_iter()
                .find(|host| !host.is_loopback() && !host.is_wildcard());
            let own = own.filter(|_| !leaf.covers(url.host()));
            stated.set_if_absent(
                None,
                own.map_or(url.clone(), |host| Url::https(host, url.port())),
            );
            dialled.extend(stated.get(None).map(|url| (leaf, url.host().clone())));
        }
        // A leaf that lacks the host at which its own port is dialled is to be mended.
        let is_mended = |host: &Host| {
            dialled
                .iter()
                .any(|(leaf, own)| own == host && !leaf.covers(host))
        };
        member
            .hosts
            .retain(|host| is_common(host) || is_mended(host));
    }
    Ok(())
}

/// Drops the URLs that the layout would give a member anyway, those of ports that have no leaf,
/// and those that members share.
pub(crate) fn drop_needless_urls(spec: &mut Spec) -> Result<(), SpecError> {
    let mut without_urls = spec.clone();
    let mut uses = HashMap::new();
    for member in &mut without_urls.common.members {
        for urls in [&mut member.client_url, &mut member.peer_url] {
            for url in std::mem::take(urls).into_values() {
                *uses.entry(url).or_insert(0) += 1;
            }
        }
    }

    let ports = without_urls.wanted()?.ports;
    let defaults: HashMap<_, _> = ports
        .iter()
        .map(|p| ((p.member.as_str(), p.role()), &p.url))
        .collect();
    for member in &mut spec.common.members {
        for (role, urls) in [
            (Role::Server, &mut member.client_url),
            (Role::Peer, &mut member.peer_url),
        ] {
            let default = defaults.get(&(member.name.as_str(), role));
            urls.retain(|url| {
                uses.get(url) == Some(&1) && default.is_some_and(|default| *default != url)
            });
        }
    }
    Ok(())
}

/// Gives an `http` URL to each port that the layout has, and that runs without TLS.
pub(crate) fn mark_plain_ports(
    spec: &mut Spec,
    manifests: &Manifests<'_>,
) -> Result<(), SpecError> {
    let plain = deriving(&mut spec.section).plain_ports(manifests);
    if plain.is_empty() {
        return Ok(());
    }
    for port in spec.wanted()?.ports {
        if plain.contains(&(port.cluster, port.kind)) {
            let member = spec.common.member_mut(port.node);
            let urls = match port.kind {
                PortKind::Peer => &mut member.peer_url,
                _ => &mut member.client_url,
            };
            urls.set(port.cluster, port.url.without_tls());
        }
    }
    Ok(())
}

/// Says so if the cluster may have more members than the spec.
pub(crate) fn notice(spec: &Spec, manifests: &Manifests<'_>) -> Option<Notice> {
    if spec.common.members.len() == 1 {
        let message = "these files show only one member. If the cluster has more, give every node's files or add the others to the spec; `etcdctl member list` names them";
        return Some(Notice::new(NoticeKind::OneMember, message));
    }

    let servers = manifests.servers.iter();
    let seen: HashSet<_> = servers
        .flat_map(|server| member_name("", &server.name))
        .collect();
    let unseen = spec
        .common
        .members
        .iter()
        .filter(|member| !seen.contains(&member.name));
    let unseen: Vec<_> = unseen.map(|member| &member.name).collect();
    (!manifests.servers.is_empty() && !unseen.is_empty()).then(|| {
        let message = format!(
            "the settings of {} are not among these files, so their hosts and paths are modelled on another member's. A member that joined later may be missing too. Give every node's files, or compare the spec with `etcdctl member list`",
            list_some(&unseen)
        );
        Notice::new(NoticeKind::UnseenMembers, message)
    })
}
