//! etcd's client port and peer port.

use std::sync::Arc;

use super::listener::{Listener, Socket};
use super::process::Process;
use crate::kube::read::{Invocation, Kind, Workload};
use crate::value::{Host, Url};
use crate::verify::survey::authority::{Authority, Case};
use crate::verify::survey::members::{Allowed, Cluster, Member};
use crate::verify::survey::verdicts::Verdicts;
use crate::verify::survey::{File, list};
use crate::verify::{Code, Finding};
use crate::x509::Role;

/// A member, with what tells which cluster it is in.
pub(super) struct Peer<'a> {
    member: Member,
    workload: &'a Workload,
    own: Vec<Url>,
    /// The peer URLs of `--initial-cluster`.
    listed: Vec<Url>,
}

pub(super) fn check_client_port<'a>(etcd: &Process<'a>, verdicts: &mut Verdicts) -> Listener<'a> {
    let run: &Invocation = &etcd.run;
    let flag = "advertise-client-urls";
    let advertised: Vec<Url> = etcd.urls(flag, run.list(flag), verdicts);
    let mut sockets: Vec<Socket> = sockets(run, "listen-client-urls");
    if sockets.is_empty() {
        sockets.extend(Socket::parse("http://localhost:2379", false));
    }
    check_has_certificate(etcd, "", &sockets, verdicts);
    if sockets
        .iter()
        .any(|socket| !socket.tls && !socket.is_loopback())
    {
        verdicts.report.push(Finding::warning(
            Code::PlaintextClients,
            etcd.manifest(),
            "etcd serves clients over plain HTTP beyond loopback, where no TLS flag applies",
            "use https in --listen-client-urls and --advertise-client-urls",
        ));
    }

    let trust: Option<Arc<Authority>> = etcd.trust("trusted-ca-file", verdicts);
    let crl: Option<File> = etcd.open("client-crl-file", verdicts);
    let allowed: Allowed = allowed(etcd, "client", verdicts);
    let server: Option<Case> = etcd.identity(["cert-file", "key-file"], Role::Server, verdicts);
    let caller = etcd.identity(
        ["client-cert-file", "client-key-file"],
        Role::Client,
        verdicts,
    );
    let demands_certificate: bool =
        run.get("trusted-ca-file").is_some() || run.switch("client-cert-auth") == Some(true);

    if let Some(mut case) = server.clone() {
        let has_gateway: bool =
            demands_certificate && run.switch("enable-grpc-gateway") != Some(false);
        case.gateway = has_gateway && caller.is_none();
        case.hosts = tls_hosts(&advertised);
        case.trust = server_trust(etcd, &case, trust.as_ref(), verdicts);
        etcd.judge(&case, "as etcd's --cert-file", verdicts);
        if let Some(refusal) = allowed.refusal(&case.leaf).filter(|_| case.gateway) {
            let message: String = format!(
                "the JSON gateway dials etcd with it, and {}",
                refusal.message()
            );
            verdicts.report.push(Finding::warning(
                refusal.code(),
                refusal.file(),
                message,
                refusal.fix(),
            ));
        }
    }
    if let Some(mut case) = caller {
        case.trust.clone_from(&trust);
        etcd.judge(&case, "as etcd's --client-cert-file", verdicts);
    }

    Listener {
        place: etcd.place.clone(),
        title: format!("etcd in {}", etcd.place.workload.name),
        sockets,
        advertised,
        certificate: server.map(|case| case.leaf),
        trust,
        crl,
        allowed,
        demands_certificate,
    }
}

/// What the clients of a server leaf trust. That is mostly the CA that it trusts for them.
pub(super) fn server_trust(
    process: &Process<'_>,
    case: &Case,
    trust: Option<&Arc<Authority>>,
    verdicts: &mut Verdicts,
) -> Option<Arc<Authority>> {
    let catalog = process.place.catalog;
    let Some(trust) = trust else {
        let found: Option<Arc<Authority>> = catalog.trust_for(&case.leaf, case.role);
        if found.is_none() {
            let name: &str = &case.leaf.name;
            verdicts.report.note(format!(
                "no CA was found for {name}, so its issuer was not judged"
            ));
        }
        return found;
    };

    let mut beside = catalog
        .beside(&case.leaf)
        .iter()
        .filter(|_| !trust.is_named_by(case.chain()));
    let Some(own) = beside.find(|authority| authority.signs(case.chain())) else {
        return Some(trust.clone());
    };
    if case.gateway {
        verdicts.report.push(Finding::warning(
            Code::UnknownIssuer,
            &case.leaf.name,
            format!(
                "its CA is in {} and not in {}, so the JSON gateway cannot dial etcd with it",
                own.name, trust.name
            ),
            "add its CA to --trusted-ca-file, or give the gateway a --client-cert-file",
        ));
    }
    Some(own.clone())
}

pub(super) fn check_peer_port<'a>(etcd: &Process<'a>, verdicts: &mut Verdicts) -> Option<Peer<'a>> {
    let run: &Invocation = &etcd.run;
    let flag = "initial-advertise-peer-urls";
    let mut own: Vec<Url> = etcd.urls(flag, run.list(flag), verdicts);
    let entries = run
        .initial_cluster()
        .filter(|(name, _)| Some(*name) == run.get("name"));
    let entries = entries
        .map(|(_, url)| url)
        .filter(|url| !run.list(flag).any(|own| own == *url));
    own.extend(etcd.urls("initial-cluster", entries, verdicts));

    let sockets: Vec<Socket> = sockets(run, "listen-peer-urls");
    check_has_certificate(etcd, "peer-", &sockets, verdicts);
    if sockets.iter().any(|socket| !socket.tls) || own.iter().any(|url| !url.is_tls()) {
        verdicts.report.push(plaintext_peers(etcd));
    }

    let trust: Option<Arc<Authority>> = etcd.trust("peer-trusted-ca-file", verdicts);
    let crl: Option<File> = etcd.open("peer-crl-file", verdicts);
    let allowed: Allowed = allowed(etcd, "peer", verdicts);
    let caller = etcd.identity(
        ["peer-client-cert-file", "peer-client-key-file"],
        Role::Client,
        verdicts,
    );
    let role: Role = if caller.is_some() {
        Role::Server
    } else {
        Role::Peer
    };
    let mut serving: Case = etcd.identity(["peer-cert-file", "peer-key-file"], role, verdicts)?;
    serving.hosts = tls_hosts(&own);
    if run.get("peer-trusted-ca-file").is_none() {
        verdicts.report.push(Finding::warning(
            Code::CannotJudge,
            etcd.manifest(),
            "with no --peer-trusted-ca-file, members trust the system's CAs for each other",
            "give --peer-trusted-ca-file and --peer-client-cert-auth",
        ));
    }

    let cases = [
        (Some(&serving), "peer-cert-file"),
        (caller.as_ref(), "peer-client-cert-file"),
    ];
    for (mut case, flag) in cases
        .into_iter()
        .filter_map(|(case, flag)| Some((case?.clone(), flag)))
    {
        case.trust.clone_from(&trust);
        case.crl.clone_from(&crl);
        etcd.judge(&case, &format!("as etcd's --{flag}"), verdicts);
        // The members of a cluster are set up alike, so its own list is what the others have.
        if let Some(refusal) = allowed.refusal(&case.leaf) {
            verdicts.report.push(refusal);
        }
    }

    let skips = ["", "experimental-"]
        .map(|prefix| run.switch(&format!("{prefix}peer-skip-client-san-verification")));
    let member = Member {
        name: etcd.place.member.to_owned(),
        serving: serving.leaf,
        dialling: caller.map(|case| case.leaf),
        trust,
        crl,
        hosts: serving.hosts,
        allowed,
        checks_source: !skips.contains(&Some(true)),
    };
    sockets.iter().any(|socket| socket.tls).then(|| Peer {
        member,
        workload: etcd.place.workload,
        own,
        listed: run
            .initial_cluster()
            .filter_map(|(_, url)| url.parse().ok())
            .collect(),
    })
}

pub(super) fn plaintext_peers(process: &Process<'_>) -> Finding {
    Finding::warning(
        Code::PlaintextPeers,
        process.manifest(),
        format!(
            "the members of {} talk over plain HTTP: whoever reaches the peer port can read the \
             data and pose as a member",
            process.place.workload.name
        ),
        "issue peer leaves, set --peer-cert-file, --peer-key-file and --peer-trusted-ca-file, and \
         move the peer URLs to https",
    )
}

fn sockets(run: &Invocation, flag: &str) -> Vec<Socket> {
    run.list(flag)
        .filter_map(|text| Socket::parse(text, false))
        .collect()
}

fn tls_hosts(urls: &[Url]) -> Vec<Host> {
    let hosts = urls
        .iter()
        .filter(|url| url.is_tls())
        .map(|url| url.host().clone());
    // `0.0.0.0` is a listen address, even where it is advertised.
    hosts
        .filter(|host| !host.ip().is_some_and(|ip| ip.is_unspecified()))
        .collect()
}

/// `prefix` is that of the port's flags.
fn check_has_certificate(
    etcd: &Process<'_>,
    prefix: &str,
    sockets: &[Socket],
    verdicts: &mut Verdicts,
) {
    let has = |flag: &str| etcd.run.get(&format!("{prefix}{flag}")).is_some();
    let is_automatic: bool = etcd.run.switch(&format!("{prefix}auto-tls")) == Some(true);
    if sockets.iter().any(|socket| socket.tls)
        && !has("cert-file")
        && !has("key-file")
        && !is_automatic
    {
        let message: String =
            format!("etcd exits, since it listens on https with no --{prefix}cert-file");
        etcd.refuse(
            message,
            &format!("give --{prefix}cert-file and --{prefix}key-file"),
            verdicts,
        );
    }
}

/// `port` is `client` or `peer`.
fn allowed(etcd: &Process<'_>, port: &str, verdicts: &mut Verdicts) -> Allowed {
    let flags: [String; 2] = ["cn", "hostname"].map(|kind| format!("{port}-cert-allowed-{kind}"));
    let [common_names, hosts]: [Vec<String>; 2] = flags
        .each_ref()
        .map(|flag| etcd.run.list(flag).map(str::to_owned).collect());
    if !common_names.is_empty() && !hosts.is_empty() {
        let message: String = format!(
            "etcd exits, since it has both {}",
            list(&flags.map(|f| format!("--{f}")))
        );
        etcd.refuse(message, "keep one of them", verdicts);
        return Allowed::default();
    }
    let [by_common_name, by_host] = flags;
    Allowed {
        flag: if hosts.is_empty() {
            by_common_name
        } else {
            by_host
        },
        common_names,
        hosts,
    }
}

impl Peer<'_> {
    fn is_with(&self, other: &Self) -> bool {
        let lists = |a: &Self, b: &Self| a.listed.iter().any(|url| b.own.contains(url));
        // The first member of a cluster lists only itself, and so may one that joins by a script.
        let is_silent =
            |peer: &Self| peer.workload.kind != Kind::StatefulSet && peer.listed.len() < 2;
        let port = |peer: &Self| peer.own.first().map(Url::port);
        std::ptr::eq(self.workload, other.workload)
            || lists(self, other)
            || lists(other, self)
            || (is_silent(self) && is_silent(other) && port(self) == port(other))
    }
}

/// Sorts the members into the clusters that their settings tie them into.
pub(super) fn clusters(peers: Vec<Peer<'_>>) -> Vec<Cluster> {
    let mut clusters: Vec<Vec<Peer<'_>>> = Vec::new();
    for peer in peers {
        let tied = clusters.extract_if(.., |cluster| {
            cluster.iter().any(|other| other.is_with(&peer))
        });
        let mut cluster: Vec<Peer<'_>> = tied.flatten().collect();
        // Two versions of one member's manifest are not two members.
        if !cluster
            .iter()
            .any(|other| other.member.name == peer.member.name && other.own == peer.own)
        {
            cluster.push(peer);
        }
        clusters.push(cluster);
    }
    let members = |cluster: Vec<Peer<'_>>| cluster.into_iter().map(|peer| peer.member).collect();
    clusters.into_iter().map(members).collect()
}
