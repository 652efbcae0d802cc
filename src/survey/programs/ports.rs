//! The ports on which etcd and its proxy listen.

use std::fmt;
use std::sync::Arc;

use super::process::{Place, Process};
use super::rules;
use crate::report::{Code, Finding};
use crate::scan::{Authority, Invocation, Job, Kind, Origin, Setting, Side, Workload};
use crate::survey::catalog::{Case, CrlFile};
use crate::survey::members::{Allowed, Cluster, Member};
use crate::survey::verdicts::Verdicts;
use crate::value::{Host, Url};
use crate::x509::{Certificate, Role};

/// A port that clients dial: etcd's own, or a proxy's.
pub(super) struct Listener<'a> {
    pub(super) place: &'a Place<'a>,
    pub(super) run: &'a Invocation,
    pub(super) sockets: Vec<Socket>,
    pub(super) advertised: Vec<Url>,
    pub(super) certificate: Option<Case>,
    /// The CA that signs its certificate, where that is issued at each start.
    pub(super) signer: Option<Certificate>,
    pub(super) gateway: Gateway,
    pub(super) trust: Option<Arc<Authority>>,
    pub(super) crl: Option<CrlFile>,
    pub(super) allowed: Allowed,
    pub(super) demands_certificate: bool,
}

/// etcd's JSON gateway, which passes each request on by dialling etcd itself.
pub(super) enum Gateway {
    /// Why it does not work, and the fix.
    Off(String, &'static str),
    /// It needs no certificate.
    Open,
    DialsWith(Box<Case>),
}

/// A listen address. It is never a name that a certificate needs.
pub(super) struct Socket {
    pub(super) tls: bool,
    /// `None` for every address, and for one that is known only at run time.
    pub(super) host: Option<Host>,
    pub(super) port: Option<u16>,
    pub(super) traffic: Traffic,
}

/// What a socket for clients serves.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub(super) enum Traffic {
    All,
    #[strum(to_string = "gRPC")]
    Grpc,
    #[strum(to_string = "HTTP")]
    Http,
    #[strum(to_string = "health checks and metrics")]
    Metrics,
}

impl Socket {
    /// `None` for a Unix socket. `tls` applies if there is no scheme.
    pub(super) fn parse(text: &str, tls: bool) -> Option<Self> {
        let (tls, address) = match text.split_once("://") {
            Some((scheme, address)) if scheme.eq_ignore_ascii_case("https") => (true, address),
            Some((scheme, address)) if scheme.eq_ignore_ascii_case("http") => (false, address),
            Some(_) => return None,
            None => (tls, text),
        };
        let (host, port) = address.trim_end_matches('/').rsplit_once(':')?;
        let is_specific = |host: &Host| !host.is_unspecified();
        Some(Self {
            tls,
            host: host.parse().ok().filter(is_specific),
            port: port.parse().ok(),
            traffic: Traffic::All,
        })
    }

    pub(super) fn of_setting(setting: &Setting) -> impl Iterator<Item = Self> {
        setting.items().filter_map(|text| Self::parse(text, false))
    }

    /// Where etcd listens for clients or for peers.
    pub(super) fn of_port(etcd: &Invocation, side: Side) -> Vec<Self> {
        let listen = etcd.port(side).listen;
        let mut sockets: Vec<_> = listen.into_iter().flat_map(Self::of_setting).collect();
        if side == Side::Client {
            if listen.is_none() {
                sockets.extend(Self::parse("http://localhost:2379", false));
            }
            if etcd.setting("listen-client-http-urls").is_some() {
                sockets
                    .iter_mut()
                    .for_each(|socket| socket.traffic = Traffic::Grpc);
            }
            sockets.extend(Self::only_for(etcd, Traffic::Http));
        }
        sockets
    }

    /// The sockets that a setting opens for HTTP alone, or for metrics.
    pub(super) fn only_for(etcd: &Invocation, traffic: Traffic) -> impl Iterator<Item = Self> {
        let flag = if traffic == Traffic::Http {
            "listen-client-http-urls"
        } else {
            "listen-metrics-urls"
        };
        let sockets = etcd.setting(flag).into_iter().flat_map(Self::of_setting);
        sockets.map(move |socket| Self { traffic, ..socket })
    }

    /// Whether a call to `url` may arrive here, if it arrives at this pod.
    pub(super) fn is_reached_by(&self, url: &Url) -> bool {
        self.is_at(url.port(), url.host().is_loopback())
    }

    pub(super) fn is_at(&self, port: u16, is_loopback: bool) -> bool {
        self.port == Some(port) && (self.host.is_none() || self.is_loopback() == is_loopback)
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host.as_ref().is_some_and(Host::is_loopback)
    }
}

/// Such as `etcd in cp-1`.
impl fmt::Display for Listener<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.run.program, self.place.workload.name)
    }
}

impl Listener<'_> {
    /// Whether it is known by `host` to its peers, or has that address in its certificate.
    pub(super) fn has_address(&self, host: &Host) -> bool {
        let for_peers = self.run.urls("initial-advertise-peer-urls");
        let leaf = self.certificate.iter().flat_map(Case::chain).next();
        for_peers.iter().any(|url| url.host() == host)
            || (host.ip().is_some() && leaf.is_some_and(|leaf| leaf.covers(host)))
    }

    /// The sockets that a call to `url` may arrive at, if it arrives at this listener's pod.
    pub(super) fn sockets_for(&self, url: &Url) -> impl Iterator<Item = &Socket> {
        self.sockets
            .iter()
            .filter(|socket| socket.is_reached_by(url))
    }

    /// Whether `url` is one of its own addresses, or the name of its pod or of one of its Services.
    pub(super) fn is_named_by(&self, url: &Url, caller: &Place<'_>) -> bool {
        if is_short(url) && self.place.workload.has_other_names_than(caller.workload) {
            let own = self.place.workload.namespace.as_deref();
            let last = url.host().dns().and_then(|name| name.split_once('.'));
            if own.is_none() || last.map(|(_, last)| last) != own {
                return false;
            }
        }

        let is_same = |other: &Url| other.has_address_of(url);
        let is_bound = |socket: &Socket| socket.host.as_ref() == Some(url.host());
        if self.advertised.iter().any(is_same) || self.sockets_for(url).any(is_bound) {
            return true;
        }

        let workload = self.place.workload;
        if workload.services.contains(&url.host().to_string()) && url.host().ip().is_some() {
            return self.sockets_for(url).next().is_some();
        }
        let labels = Vec::from_iter(url.host().dns().unwrap_or_default().split('.'));
        let rest = match &*labels {
            [pod, service, rest @ ..]
                if *pod == self.place.pod.name
                    && workload.service_name.as_deref() == Some(service) =>
            {
                rest
            }
            [service, rest @ ..]
                if workload.service_name.as_deref() == Some(service)
                    || workload.services.iter().any(|each| each == service) =>
            {
                rest
            }
            _ => return false,
        };
        let namespaces = rest.first().zip(workload.namespace.as_deref());
        namespaces.is_none_or(|(dialled, own)| *dialled == own)
            && self.sockets_for(url).next().is_some()
    }
}

/// Whether its host is a name such as `etcd-0.etcd`, which holds only in one namespace or network.
pub(super) fn is_short(url: &Url) -> bool {
    url.host()
        .dns()
        .is_some_and(|name| name.split('.').count() < 3)
}

/// The hosts that a certificate must cover to be dialled at `urls`.
pub(super) fn tls_hosts(urls: &[Url]) -> Vec<Host> {
    let hosts = urls
        .iter()
        .filter(|url| url.is_tls())
        .map(|url| url.host().clone());
    // `0.0.0.0` is a listen address, even where it is advertised.
    hosts.filter(|host| !host.is_unspecified()).collect()
}

// etcd's client port.

pub(super) fn check_client_port<'a>(etcd: &Process<'a>, verdicts: &mut Verdicts) -> Listener<'a> {
    let (run, port) = (etcd.run, etcd.run.port(Side::Client));
    let advertised = etcd.urls_of(port.advertise, verdicts);
    let mut sockets = Socket::of_port(run, Side::Client);
    check_plaintext_clients(run, verdicts);
    // The metrics port has the client port's certificate and CAs.
    sockets.extend(Socket::only_for(run, Traffic::Metrics));

    let (serves, dials) = (Job::Serves(Side::Client), Job::DialsFrom(Side::Client));
    let trust = etcd.trust(serves, verdicts);
    let crl = etcd.crl(serves, verdicts);
    let allowed = Allowed::of_port(&port, run.release());
    let mut server = etcd.identity(serves, &port.serving, Role::Server, verdicts);
    let mut caller = etcd.identity(dials, &port.outgoing, Role::Client, verdicts);
    let demands_certificate = port.demands_certificate();
    if demands_certificate && port.trust.is_none() {
        let (name, file) = (&port.trust_name, &etcd.origin(port.client_cert_auth).file);
        let message = format!(
            "etcd demands certificates and has no {name}, so it trusts the system's CAs for clients"
        );
        let fix = format!("give the clients' CA with {name}");
        verdicts.warn(Code::CannotJudge, file, &message, &fix);
    }

    let gateway_fault = gateway_fault(run);
    let has_gateway = gateway_fault.is_none();
    if let Some(case) = &mut server {
        let ciphers = rules::check_ciphers(etcd, &case.leaf, Side::Client);
        verdicts.report.push_all(ciphers);
        case.gateway = has_gateway && demands_certificate && caller.is_none();
        case.hosts = tls_hosts(&advertised);
        let is_unusable = |url: &&Url| {
            let is_named = |leaf: &Certificate| leaf.covers(url.host());
            url.is_tls()
                && url.host().is_unspecified()
                && !case.chain().first().is_some_and(is_named)
        };
        if let Some(url) = advertised.iter().find(is_unusable) {
            let message = format!(
                "etcd advertises {url}, which its certificate does not name, so a client that dials what the member list gives fails"
            );
            let fix = "advertise a host that the certificate names";
            let origin = etcd.origin(port.advertise);
            verdicts
                .report
                .push(origin.warning(Code::BadSetting, message, fix));
        }
        case.trust = server_trust(etcd, case, trust.as_ref(), verdicts);
        let user = format!("as etcd's {}", port.serving.names[0]);
        etcd.judge(case, &user, verdicts);
    }
    if let Some(case) = &mut caller {
        case.trust.clone_from(&trust);
        let user = format!("as etcd's {}", port.outgoing.names[0]);
        etcd.judge(case, &user, verdicts);
    }

    Listener {
        place: etcd.place,
        run,
        sockets,
        advertised,
        signer: None,
        gateway: gateway_fault.unwrap_or(match caller.or_else(|| server.clone()) {
            Some(case) if trust.is_some() => Gateway::DialsWith(Box::new(case)),
            _ => Gateway::Open,
        }),
        certificate: server,
        trust,
        crl,
        allowed,
        demands_certificate,
    }
}

pub(super) fn check_plaintext_clients(run: &Invocation, verdicts: &mut Verdicts) {
    let settings = ["listen-client-urls", "listen-client-http-urls"].map(|flag| run.setting(flag));
    for setting in settings.into_iter().flatten() {
        if Socket::of_setting(setting).any(|socket| !socket.tls && !socket.is_loopback()) {
            let (name, file) = (&setting.name, &setting.origin.file);
            let message = format!(
                "with {name}, etcd serves clients over plain HTTP beyond loopback, where no TLS setting applies"
            );
            let fix = "use https in it and in the advertised URLs, once the clients have etcd's CA";
            verdicts.warn(Code::PlaintextClients, file, &message, fix);
        }
    }
}

fn gateway_fault(run: &Invocation) -> Option<Gateway> {
    let port = run.port(Side::Client);
    // Before 3.5, the default that the flag has does not reach a configuration file.
    let is_default = !run.is_from_config_file() || !run.release().is_before(5, 0);
    if !run.switch("enable-grpc-gateway").unwrap_or(is_default) {
        let fix = "set enable-grpc-gateway to true for etcd";
        return Some(Gateway::Off("has turned off".to_owned(), fix));
    }
    // The gateway applies the list to etcd's own certificate, with no verified chain to look in.
    port.serving.certificate?;
    let allowed = port.allowed_hosts.or(port.allowed_common_names)?;
    let fix = "remove that setting, or use a client that speaks gRPC";
    Some(Gateway::Off(format!("breaks with {}", allowed.name), fix))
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
        let found = catalog.loose.trust_for(&case.leaf, case.role);
        if found.is_none() {
            let name = &case.leaf.name;
            let note = format!("no CA was found for {name}, so its issuer was not judged");
            verdicts.report.note(note);
        }
        return found;
    };

    let mut beside = catalog.loose.beside(&case.leaf).iter();
    if trust.is_named_by(case.chain()) {
        return Some(trust.clone());
    }
    let Some(own) = beside.find(|each| each.signs(case.chain())) else {
        return Some(trust.clone());
    };
    if case.gateway {
        let setting = trust.setting.as_ref().unwrap_or(&trust.name);
        let (own, trust) = (&own.name, &trust.name);
        let message = format!(
            "its CA is in {own} and not in {trust}, so the JSON gateway cannot dial etcd with it"
        );
        let fix = format!(
            "if the clients are from that CA too, point {setting} at {own}; else give the gateway a --client-cert-file"
        );
        verdicts.warn(Code::UnknownIssuer, &case.leaf.name, &message, &fix);
    }
    Some(own.clone())
}

// etcd's peer port, and which members are one cluster.

/// A member, with what tells which cluster it is in.
pub(super) struct Peer<'a> {
    member: Member,
    workload: &'a Workload,
    own: Vec<Url>,
    initial_cluster: Option<&'a Setting>,
    /// The peer URLs of `--initial-cluster`.
    listed: Vec<Url>,
}

pub(super) fn check_peer_port<'a>(etcd: &Process<'a>, verdicts: &mut Verdicts) -> Option<Peer<'a>> {
    let (run, port) = (etcd.run, etcd.run.port(Side::Peer));
    let initial_cluster = run.setting("initial-cluster");
    let mut own = etcd.urls_of(port.advertise, verdicts);
    own.extend(etcd.urls(initial_cluster, run.own_cluster_urls(), verdicts));
    let sockets = Socket::of_port(run, Side::Peer);
    let is_remote = |url: &Url| !url.is_tls() && !url.host().is_loopback();
    if sockets.iter().any(|each| !each.tls && !each.is_loopback()) || own.iter().any(is_remote) {
        let origin = etcd.origin(port.listen.or(port.advertise));
        let finding = plaintext_peers(etcd.place.workload, origin);
        verdicts.report.push(finding);
    }

    let (serves, dials) = (Job::Serves(Side::Peer), Job::DialsFrom(Side::Peer));
    let trust = etcd.trust(serves, verdicts);
    let crl = etcd.crl(serves, verdicts);
    let allowed = Allowed::of_port(&port, run.release());
    let mut caller = etcd.identity(dials, &port.outgoing, Role::Client, verdicts);
    let role = if caller.is_some() {
        Role::Server
    } else {
        Role::Peer
    };
    let mut serving = etcd.identity(serves, &port.serving, role, verdicts)?;
    serving.hosts = tls_hosts(&own);
    let ciphers = rules::check_ciphers(etcd, &serving.leaf, Side::Peer);
    verdicts.report.push_all(ciphers);
    if port.trust.is_none() {
        let (name, origin) = (&port.trust_name, etcd.origin(port.serving.certificate));
        let message = format!("with no {name}, members trust only the system's CAs for each other");
        let fix = format!("give the peers' CA with {name}");
        verdicts.warn(Code::CannotJudge, &origin.file, &message, &fix);
    }

    for (case, pair) in [
        (Some(&mut serving), &port.serving),
        (caller.as_mut(), &port.outgoing),
    ] {
        let Some(case) = case else { continue };
        case.trust.clone_from(&trust);
        case.crl.clone_from(&crl);
        etcd.judge(case, &format!("as etcd's {}", pair.names[0]), verdicts);
        // The members of a cluster are set up alike, so its own list is what the others have.
        verdicts.report.push_all(allowed.refusal(&case.leaf));
    }

    let skips = ["", "experimental-"]
        .map(|prefix| run.switch(&format!("{prefix}peer-skip-client-san-verification")));
    let member = Member {
        lacks_file: serving.key.is_none() || (trust.is_none() && port.trust.is_some()),
        name: etcd.place.pod.member().to_owned(),
        version: serving.version,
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
        initial_cluster,
        listed: run
            .initial_cluster()
            .filter_map(|(_, url)| url.parse().ok())
            .collect(),
    })
}

pub(super) fn plaintext_peers(workload: &Workload, origin: &Origin) -> Finding {
    let message = format!(
        "the members of {} talk over plain HTTP: whoever reaches the peer port can read the data \
         and pose as a member",
        workload.name
    );
    let mut fix =
        "issue peer leaves, set --peer-cert-file, --peer-key-file and --peer-trusted-ca-file, \
                   and move each member to an https peer URL with `etcdctl member update`"
            .to_owned();
    if let Some(manager) = &workload.managed_by {
        fix += &format!("; do it through {manager}, which overwrites edits to this manifest");
    }
    Finding::warning(Code::PlaintextPeers, &origin.file, message, fix)
}

impl Peer<'_> {
    fn is_in_cluster_with(&self, other: &Self) -> bool {
        let lists = |a: &Self, b: &Self| {
            let mut listed = a.listed.iter();
            listed.any(|url| b.own.iter().any(|own| own.has_address_of(url)))
        };
        // The first member of a cluster lists only itself, and so may one that joins by a script.
        let lists_no_other = |peer: &Self| {
            !matches!(peer.workload.kind, Kind::StatefulSet | Kind::Compose)
                && peer.listed.len() < 2
        };
        let port = |peer: &Self| peer.own.first().map(Url::port);
        let (ours, theirs) = (self.workload, other.workload);
        if ours.has_other_names_than(theirs) && self.own.iter().any(is_short) {
            return false;
        }
        std::ptr::eq(ours, theirs)
            || lists(self, other)
            || lists(other, self)
            || (lists_no_other(self) && lists_no_other(other) && port(self) == port(other))
    }
}

/// Sorts the members into the clusters that their settings tie them into.
pub(super) fn clusters(peers: Vec<Peer<'_>>, verdicts: &mut Verdicts) -> Vec<Cluster> {
    let mut clusters: Vec<Vec<Peer<'_>>> = Vec::new();
    for peer in peers {
        let tied = clusters.extract_if(.., |cluster| {
            cluster.iter().any(|other| other.is_in_cluster_with(&peer))
        });
        let mut cluster = Vec::from_iter(tied.flatten());
        // Two versions of one member's manifest are not two members.
        let is_same =
            |other: &Peer<'_>| other.member.name == peer.member.name && other.own == peer.own;
        if !cluster.iter().any(is_same) {
            cluster.push(peer);
        }
        clusters.push(cluster);
    }
    for cluster in &clusters {
        for peer in cluster {
            verdicts.report.push_all(other_scheme(peer, cluster));
        }
    }
    let members = |cluster: Vec<Peer<'_>>| cluster.into_iter().map(|peer| peer.member).collect();
    clusters.into_iter().map(members).collect()
}

/// The finding for a member that `peer` lists with another scheme than that member advertises.
fn other_scheme(peer: &Peer<'_>, cluster: &[Peer<'_>]) -> Option<Finding> {
    let setting = peer.initial_cluster?;
    let advertised = || cluster.iter().flat_map(|each| &each.own);
    let listed = peer.listed.iter();
    let mut unadvertised = listed.filter(|url| !advertised().any(|own| own == *url));
    unadvertised.find_map(|url| {
        let own = advertised().find(|own| own.has_address_of(url))?;
        let (name, file) = (&setting.name, &setting.origin.file);
        let message = format!("{name} has {url}, and that member advertises {own}");
        let fix = "use the same scheme in both";
        Some(Finding::error(Code::BadSetting, file, message, fix))
    })
}

// The side of the gRPC proxy that its own clients dial.

pub(super) fn check_proxy<'a>(proxy: &Process<'a>, verdicts: &mut Verdicts) -> Listener<'a> {
    let (run, port) = (proxy.run, proxy.run.port(Side::Client));
    rules::check_proxy(proxy, verdicts);
    let tls = port.serving.certificate.is_some() || port.has_auto_tls;
    let address = run.get("listen-addr").unwrap_or("127.0.0.1:23790");
    let mut advertised = Vec::new();
    if tls {
        advertised = proxy.urls_of(run.setting("advertise-client-url"), verdicts);
    } else {
        let message = format!(
            "grpc-proxy listens on {address} in plaintext: whoever reaches it has the proxy's access to etcd"
        );
        let fix = "give the proxy --cert-file, --key-file and --trusted-ca-file";
        verdicts.warn(Code::PlaintextProxy, &run.origin.file, &message, fix);
    }

    let trust = proxy.trust(Job::ServesProxy, verdicts);
    let mut server = proxy.identity(Job::ServesProxy, &port.serving, Role::Server, verdicts);
    if let Some(case) = &mut server {
        case.hosts = advertised.iter().map(|url| url.host().clone()).collect();
        case.trust = server_trust(proxy, case, trust.as_ref(), verdicts);
        proxy.judge(case, "as grpc-proxy's --cert-file", verdicts);
    }
    Listener {
        place: proxy.place,
        run,
        sockets: Socket::parse(address, tls).into_iter().collect(),
        advertised,
        certificate: server,
        signer: None,
        gateway: Gateway::Open,
        demands_certificate: tls && port.trust.is_some(),
        trust,
        crl: proxy.crl(Job::ServesProxy, verdicts),
        allowed: Allowed::default(),
    }
}
