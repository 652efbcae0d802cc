//! Programs that dial etcd, each against the members that it dials.

use std::path::Path;
use std::sync::Arc;

use super::ports::{Gateway, Listener, Socket, Traffic, server_trust};
use super::process::{Place, Process};
use crate::error::Remedy;
use crate::keyset::is_same_ca;
use crate::report::{Code, Finding, Severity};
use crate::scan::{
    Api, Authority, ClientSettings, HookKind, Job, NetworkProbe, Pod, Program, Protocol, Side,
};
use crate::survey::catalog::Case;
use crate::survey::check::list;
use crate::survey::verdicts::Verdicts;
use crate::value::Url;
use crate::x509::{Certificate, Role};

/// Judges both ends of each connection that the program makes.
pub(super) fn check<'a>(
    process: &Process<'a>,
    listeners: &[Listener<'_>],
    verdicts: &mut Verdicts,
) {
    let Some(settings) = process.run.as_client() else {
        return;
    };
    let client = Client {
        process,
        title: process.title(),
        trust: process.trust(Job::Client, verdicts),
        identity: process.identity(Job::Client, &settings.identity, role(process), verdicts),
        settings,
    };

    client.check_mixed_schemes(verdicts);
    let (mut unknown, mut is_identity_judged) = (Vec::new(), false);
    let endpoints = client.settings.endpoints.iter().map(String::as_str);
    for url in process.urls(client.settings.endpoints_setting, endpoints, verdicts) {
        let targets = targets(process.place, &url, listeners);
        if targets.is_empty() && !client.dials_peer_port(&url, listeners, verdicts) {
            unknown.push(url.to_string());
        }
        for target in targets {
            if process.run.is_bare_endpoint() {
                client.check_bare_endpoint(&url, target, verdicts);
            } else if client.check_scheme(&url, target, verdicts)
                && client.check_traffic(&url, target, verdicts)
                && url.is_tls()
            {
                client.check_server(&url, target, verdicts);
                client.check_gateway(target, verdicts);
                is_identity_judged |= client.check_identity(target, verdicts);
            }
        }
    }

    if !is_identity_judged {
        client.check_alone(verdicts);
    }
    if !unknown.is_empty() {
        let (title, urls) = (&client.title, list(&unknown));
        let note = format!("{title} dials {urls}, which no manifest here serves");
        verdicts.report.note(note);
    }
}

/// The proxy refuses a certificate with a common name, except in OpenShift's build.
fn role(process: &Process<'_>) -> Role {
    let namespace = process.place.workload.namespace.as_deref();
    let is_openshift =
        process.container.image.contains("openshift") || namespace == Some("openshift-etcd");

    match process.run.program {
        Program::GrpcProxy if !is_openshift => Role::ProxyClient,
        _ => Role::Client,
    }
}

struct Client<'p, 'a> {
    process: &'p Process<'a>,
    title: String,
    settings: ClientSettings<'a>,
    trust: Option<Arc<Authority>>,
    identity: Option<Case>,
}

impl Client<'_, '_> {
    /// Its files may be set in a place that was not read, so only what no file can mend is an error.
    fn check_bare_endpoint(&self, url: &Url, target: &Listener<'_>, verdicts: &mut Verdicts) {
        let setting = self.settings.endpoints_setting;
        let has_scheme = setting.is_some_and(|setting| setting.text().contains("://"));
        if (has_scheme && !self.check_scheme(url, target, verdicts))
            || !target.sockets_for(url).any(|socket| socket.tls)
        {
            return;
        } else if target.certificate.is_none() && target.run.port(Side::Client).has_auto_tls {
            return self.check_server(url, target, verdicts);
        }
        let origin = &self.process.run.origin;
        let needs = if target.demands_certificate {
            "a CA and a client certificate"
        } else {
            "a CA"
        };
        let (title, address) = (&self.title, url.authority());
        let message = format!(
            "{title} dials {address}, where {target} takes {needs}, and no setting for that was found"
        );
        let fix = "give it those if it has none, or else judge its certificates one by one";
        let finding = origin.warning(Code::CannotJudge, message, fix);
        verdicts.report.push(finding.with_remedy(Remedy::NameHosts));
    }

    /// Whether both sides speak TLS, or both do not.
    fn check_scheme(&self, url: &Url, target: &Listener<'_>, verdicts: &mut Verdicts) -> bool {
        let mut sockets = target.sockets_for(url).peekable();
        if sockets.peek().is_none() || sockets.any(|socket| socket.tls == url.is_tls()) {
            return true;
        }
        let speaks = if url.is_tls() { "plain HTTP" } else { "TLS" };
        let message = format!("{} dials {url}, where {target} speaks {speaks}", self.title);
        self.refuse(message, "use the same scheme on both sides", verdicts);
        false
    }

    /// etcd's client for Go takes TLS or none from its first endpoint, for all of them.
    fn check_mixed_schemes(&self, verdicts: &mut Verdicts) {
        let setting = self.settings.endpoints_setting;
        let count = setting.map_or(0, |setting| setting.items().count());
        let endpoints = self.settings.endpoints.iter().take(count);
        let mut urls = endpoints.filter_map(|text| text.parse::<Url>().ok());
        if self.settings.api == Api::Grpc
            && let Some(first) = urls.next()
            && let Some(other) = urls.find(|url| url.is_tls() != first.is_tls())
        {
            let how = if first.is_tls() { "with" } else { "without" };
            let message = format!(
                "{} dials {other} {how} TLS, since its first endpoint is {first}",
                self.title
            );
            self.refuse(message, "give all its endpoints one scheme", verdicts);
        }
    }

    /// Whether the port that `url` leads to serves what this client speaks.
    fn check_traffic(&self, url: &Url, target: &Listener<'_>, verdicts: &mut Verdicts) -> bool {
        let needed = match self.settings.api {
            // OpenShift runs a proxy that only passes on the metrics of the port that it dials.
            Api::Grpc if self.process.run.is_given("metrics-addr") => return true,
            Api::Grpc => Traffic::Grpc,
            Api::Gateway | Api::Version2 => Traffic::Http,
            Api::Unknown => return true,
        };
        let served = Vec::from_iter(target.sockets_for(url).map(|socket| socket.traffic));
        if served.is_empty() || served.contains(&Traffic::All) || served.contains(&needed) {
            return true;
        }
        let (title, served) = (&self.title, served[0]);
        let message =
            format!("{title} speaks {needed} to {url}, where {target} serves only {served}");
        let is_split = needed == Traffic::Http && target.run.is_given("listen-client-http-urls");
        let setting = target.run.spelling(if is_split {
            "listen-client-http-urls"
        } else {
            "listen-client-urls"
        });
        self.refuse(message, &format!("dial a port in {setting}"), verdicts);
        false
    }

    /// Whether `url` is a member's peer URL, which is reported.
    fn dials_peer_port(
        &self,
        url: &Url,
        listeners: &[Listener<'_>],
        verdicts: &mut Verdicts,
    ) -> bool {
        let is_its_peer_url = |each: &&Listener<'_>| {
            let urls = each.run.urls("initial-advertise-peer-urls");
            urls.iter().any(|own| own.has_address_of(url))
        };
        let Some(member) = listeners.iter().find(is_its_peer_url) else {
            return false;
        };
        let title = &self.title;
        let message = format!("{title} dials {url}, which is the peer port of {member}");
        self.refuse(message, "dial one of its advertised client URLs", verdicts);
        true
    }

    fn check_server(&self, url: &Url, target: &Listener<'_>, verdicts: &mut Verdicts) {
        if !self.settings.verifies_server {
            return;
        }
        let (title, trust_name) = (&self.title, &self.settings.trust_name);
        let port = target.run.port(Side::Client);
        if port.has_auto_tls && port.serving.certificate.is_none() {
            let message = format!(
                "{title} verifies its server, and with auto-tls {target} signs a certificate for itself"
            );
            let fix = "give etcd a certificate from the CA that its clients trust";
            return self.refuse(message, fix, verdicts);
        }
        let Some(server) = &target.certificate else {
            return verdicts.report.push_all(self.distrusts_signer(target));
        };

        let expected = self.settings.server_name;
        let expected = expected.and_then(|name| name.text().parse().ok());
        let mut case = Case::new(&server.leaf, Role::Server, self.trust.as_ref());
        case.hosts = vec![expected.unwrap_or_else(|| url.host().clone())];
        case.leaf_setting.clone_from(&server.leaf_setting);
        case.version = server.version;
        self.process
            .judge(&case, &format!("as {title} dials {url}"), verdicts);
        let oddities = self.process.run.client;
        let names_address = |leaf: &Certificate| leaf.dns_names().contains(&url.host().to_string());
        if oddities.is_some_and(|client| client.matches_only_names)
            && case.hosts[0].ip().is_some()
            && !case.chain().first().is_some_and(names_address)
        {
            let message = format!(
                "{title} dials {url}, and compares even an address with the DNS names of etcd's certificate"
            );
            let sni = self.process.run.spelling("tls.sni");
            let fix = format!("set {sni} to one of those names, or dial one");
            self.refuse(message, &fix, verdicts);
        }
        if oddities.is_some_and(|client| client.trusts_only_with_pair)
            && self.settings.trust.is_some()
            && self.identity.is_none()
        {
            let [certificate, key] = &self.settings.identity.names;
            let message =
                format!("{title} ignores {trust_name} unless it has a certificate and a key too");
            self.refuse(message, &format!("give {certificate} and {key}"), verdicts);
        }
        if self.settings.trust.is_none() {
            let file = &self.process.run.origin.file;
            let message = format!("with no {trust_name}, {title} trusts only the system's CAs");
            let fix = format!("give etcd's CA with {trust_name}");
            verdicts.warn(Code::CannotJudge, file, &message, &fix);
        }
    }

    /// The finding for a trust file without the CA that is going to sign `target`'s certificate.
    fn distrusts_signer(&self, target: &Listener<'_>) -> Option<Finding> {
        let (signer, trust) = (target.signer.as_ref()?, self.trust.as_ref()?);
        let bundle = &target.trust.as_ref()?.name;
        let is_signer = |ca: &Certificate| is_same_ca(ca, signer);
        let is_trusted =
            trust.certificates.iter().any(is_signer) || trust.signs(std::slice::from_ref(signer));
        (!is_trusted).then(|| {
            let message = format!(
                "{} verifies etcd with it, and it lacks the CA {} that signs etcd's certificate",
                self.title,
                signer.subject()
            );
            let fix = format!("put the certificates of {bundle} in it");
            Finding::error(Code::UnknownIssuer, &trust.name, message, fix)
        })
    }

    /// A gateway that cannot dial etcd is only a warning for etcd, but an error for a client that
    /// needs it.
    fn check_gateway(&self, target: &Listener<'_>, verdicts: &mut Verdicts) {
        let title = &self.title;
        match &target.gateway {
            _ if self.settings.api != Api::Gateway => {}
            Gateway::Open => {}
            Gateway::Off(cause, fix) => {
                let message = format!("{title} needs the JSON gateway, which {target} {cause}");
                self.refuse(message, fix, verdicts);
            }
            Gateway::DialsWith(own) => {
                let mut case = Case::new(&own.leaf, Role::Client, target.trust.as_ref());
                case.version = own.version;
                let user =
                    format!("as etcd's JSON gateway, which {title} needs, dials etcd with it");
                self.process.judge(&case, &user, verdicts);
            }
        }
    }

    /// Whether its certificate could be judged against what `target` trusts.
    fn check_identity(&self, target: &Listener<'_>, verdicts: &mut Verdicts) -> bool {
        let pair = &self.settings.identity;
        if target.demands_certificate && pair.certificate.or(pair.key).is_none() {
            let title = &self.title;
            let message = format!("{title} shows no certificate, and {target} demands one");
            let [certificate, key] = &pair.names;
            self.refuse(message, &format!("give {certificate} and {key}"), verdicts);
        }
        let (Some(mut case), Some(_)) = (self.identity.clone(), &target.trust) else {
            return false;
        };
        case.trust.clone_from(&target.trust);
        case.crl.clone_from(&target.crl);
        // Whether the proxy takes its own certificate depends on its own release.
        let own = self.process.run;
        let is_old_proxy = case.role == Role::ProxyClient && own.release().is_before(4, 0);
        let judge = if is_old_proxy { own } else { target.run };
        case.version = Some(judge.release());
        self.judge_identity(&case, verdicts);
        verdicts.report.push_all(target.allowed.refusal(&case.leaf));
        true
    }

    /// Judges its certificate when no server that it dials is among the inputs. etcd is then assumed
    /// to trust the CA that the client trusts, if that CA issued the certificate.
    fn check_alone(&self, verdicts: &mut Verdicts) {
        let Some(mut case) = self.identity.clone() else {
            if let (Some(trust), None) = (&self.trust, self.settings.identity.certificate) {
                let answer = trust.check_alone(&self.process.options, true);
                verdicts.report.merge(answer);
            }
            return;
        };
        case.trust = server_trust(self.process, &case, self.trust.as_ref(), verdicts);
        let chain = &case.leaf.content.certificates;
        if self.trust.is_some() && case.trust.take_if(|ca| !ca.is_named_by(chain)).is_some() {
            let name = &self.settings.trust_name;
            let message =
                format!("its CA is not in {name}, and whether etcd trusts it is not known here");
            let fix = "give etcd's manifest and files as well";
            verdicts.warn(Code::CannotJudge, &case.leaf.name, &message, fix);
        }
        self.judge_identity(&case, verdicts);
    }

    fn judge_identity(&self, case: &Case, verdicts: &mut Verdicts) {
        let user = format!("as {} shows it to etcd", self.title);
        self.process.judge(case, &user, verdicts);
    }

    fn refuse(&self, message: String, fix: &str, verdicts: &mut Verdicts) {
        let setting = self.settings.endpoints_setting;
        let finding = self.process.refusal(setting, message, fix);
        verdicts.report.push(finding);
    }
}

/// The listeners that a call to `url` from `caller` may arrive at.
fn targets<'l, 'a>(
    caller: &Place<'_>,
    url: &Url,
    listeners: &'l [Listener<'a>],
) -> Vec<&'l Listener<'a>> {
    let has_port = |each: &&Listener<'_>| each.sockets_for(url).next().is_some();
    let on_port = || listeners.iter().filter(has_port);
    if !url.host().is_loopback() {
        let named = listeners
            .iter()
            .filter(|each| each.is_named_by(url, caller));
        let mut named = Vec::from_iter(named);
        if named.is_empty() {
            named.extend(on_port().find(|each| each.has_address(url.host())));
        }
        return named;
    }

    let is_beside = |place: &Place<'_>| {
        std::ptr::eq(place.pod, caller.pod) || place.workload.shares_network_with(caller.workload)
    };
    if let Some(own) = on_port().find(|each| is_beside(each.place)) {
        return vec![own];
    }
    // What runs on one node's own network shares its loopback.
    let is_same_node = |each: &Listener<'_>| each.place.machine.is_same_node(&caller.machine);
    let mut on_host: Vec<_> = on_port()
        .filter(|each| each.place.workload.host_network && caller.workload.host_network)
        .filter(|each| is_same_node(each) != Some(false))
        .collect();
    if on_host.len() > 1 {
        let folder =
            |place: &Place<'_>| Path::new(&place.workload.file).parent().map(Path::to_owned);
        on_host.retain(|each| {
            is_same_node(each) == Some(true) || folder(each.place) == folder(caller)
        });
    }
    on_host
}

// Probes and hooks with which the kubelet dials etcd. It never has a client certificate.

/// `listeners` are those in the pod.
pub(super) fn check_probes(pod: &Pod, listeners: &[Listener<'_>], verdicts: &mut Verdicts) {
    for probe in pod.containers.iter().flat_map(|each| &each.probes) {
        for listener in listeners {
            let peer_sockets = Socket::of_port(listener.run, Side::Peer);
            let peers_need_certificate = listener.run.port(Side::Peer).demands_certificate();
            let is_on_node = listener.place.workload.host_network;
            let cause = missed(probe, &listener.sockets, is_on_node)
                .or_else(|| refusal(probe, &listener.sockets, listener.demands_certificate))
                .or_else(|| refusal(probe, &peer_sockets, peers_need_certificate));
            if let Some(cause) = cause {
                verdicts.report.push(finding(probe, cause));
            }
        }
    }
}

/// Why the probe arrives at none of `sockets`, though one has its port.
fn missed(probe: &NetworkProbe, sockets: &[Socket], is_on_node: bool) -> Option<&'static str> {
    let is_reached = |socket: &Socket| socket.is_at(probe.port, probe.is_loopback);
    if sockets.iter().all(|socket| socket.port != Some(probe.port)) {
        None
    } else if probe.is_loopback && !is_on_node {
        Some("it looks for on the node's loopback, and not on the pod's")
    } else if sockets.iter().any(is_reached) {
        None
    } else if probe.is_loopback {
        Some("is not open on loopback")
    } else {
        Some("is open only on loopback, while the kubelet dials the pod's address")
    }
}

/// Why the probe fails, if it arrives at one of `sockets`.
fn refusal(
    probe: &NetworkProbe,
    sockets: &[Socket],
    demands_certificate: bool,
) -> Option<&'static str> {
    let is_reached = |socket: &&Socket| socket.is_at(probe.port, probe.is_loopback);
    let reached = || sockets.iter().filter(is_reached);
    let [has_tls, has_plain] = [true, false].map(|tls| reached().any(|each| each.tls == tls));
    let serves_only = |kinds: &[Traffic]| {
        (has_tls || has_plain) && reached().all(|each| kinds.contains(&each.traffic))
    };
    match probe.protocol {
        Protocol::Http | Protocol::Https if serves_only(&[Traffic::Grpc]) => {
            Some("serves only gRPC")
        }
        Protocol::Grpc if serves_only(&[Traffic::Http, Traffic::Metrics]) => Some("serves no gRPC"),
        Protocol::Https if has_tls && demands_certificate => {
            Some("demands a client certificate, which the kubelet does not have")
        }
        // The kubelet tries a hook again without TLS.
        Protocol::Https if has_plain && !has_tls && probe.hook.is_probe() => {
            Some("speaks plain HTTP, and the probe has `scheme: HTTPS`")
        }
        Protocol::Http if has_tls && !has_plain => {
            Some("speaks TLS, and the kubelet speaks plain HTTP to it")
        }
        Protocol::Grpc if has_tls && !has_plain => Some("speaks TLS, and a grpc probe cannot"),
        _ => None,
    }
}

fn finding(probe: &NetworkProbe, cause: &str) -> Finding {
    let (severity, effect) = match probe.hook {
        HookKind::ReadinessProbe => (Severity::Error, "the pod is never ready"),
        HookKind::PreStop => (Severity::Warning, "the hook fails"),
        _ => (Severity::Error, "the kubelet kills the container"),
    };
    let (hook, port, line) = (probe.hook, probe.port, probe.origin.line);
    let message = format!("line {line}: the {hook} dials port {port}, which {cause}, so {effect}");
    let fix =
        "probe /health over HTTP on a port in --listen-metrics-urls, such as http://0.0.0.0:2381";
    Finding::new(severity, Code::BadSetting, &probe.origin.file, message, fix)
}
