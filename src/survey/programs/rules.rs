//! etcd's own rules for its settings: the combinations on which it exits, or which do not do what
//! they seem to.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use super::faults;
use super::ports::Socket;
use super::process::Process;
use crate::report::{Code, Finding, Severity};
use crate::scan::{
    Address, BadValue, EtcdUrl, File, Invocation, LISTEN_FLAGS, PortSettings, Setting, Side,
};
use crate::survey::verdicts::Verdicts;
use crate::value::Url;

/// The addresses that etcd listens on at one port. Comparing them takes their square.
const MOST_ADDRESSES: usize = 64;

/// Applies the rules that need no certificate.
pub(super) fn check(etcd: &Process<'_>, verdicts: &mut Verdicts) {
    let findings = [
        lacks_advertised_urls(etcd),
        has_two_ways_to_bootstrap(etcd),
        check_bootstrap(etcd),
        binds_twice(etcd),
        has_conflicting_versions(etcd),
        lacks_http2_cipher(etcd),
        has_half_of_discovery(etcd),
        skips_crl(etcd),
    ];
    verdicts.report.push_all(findings.into_iter().flatten());

    for side in [Side::Client, Side::Peer] {
        let (port, sockets) = (etcd.run.port(side), Socket::of_port(etcd.run, side));
        let findings = [
            lacks_certificate(etcd, side, &port),
            has_both_allow_lists(etcd, side, &port),
            ignores_auth_switch(&port, &sockets),
        ];
        verdicts.report.push_all(findings.into_iter().flatten());
        if port.listen.is_some() {
            let findings = other_schemes(etcd, side, &sockets);
            verdicts.report.push_all(findings);
        }
    }
}

/// The same for the gRPC proxy.
pub(super) fn check_proxy(proxy: &Process<'_>, verdicts: &mut Verdicts) {
    let run = proxy.run;
    verdicts.report.push_all(has_conflicting_versions(proxy));
    for (ca, [certificate, key], since) in [
        ("cacert", ["cert", "key"], 4),
        ("trusted-ca-file", ["cert-file", "key-file"], 0),
    ] {
        if let Some(ca) = run.setting(ca)
            && run.setting(certificate).or(run.setting(key)).is_none()
            && !run.release().is_before(since, 0)
            && proxy.shows_all_settings()
        {
            let cause = format!("it has {} and no --{certificate}", ca.name);
            let fix = format!("give --{certificate} and --{key}");
            verdicts.report.push(exits(proxy, ca, &cause, &fix));
        }
    }
}

fn has_half_of_discovery(etcd: &Process<'_>) -> Option<Finding> {
    let [token, endpoints] =
        ["discovery-token", "discovery-endpoints"].map(|flag| etcd.run.setting(flag));
    let given = token.xor(endpoints)?;
    let cause = "it has only one of --discovery-token and --discovery-endpoints";
    let is_whole = etcd.shows_all_settings() && !etcd.run.is_from_config_file();
    is_whole.then(|| exits(etcd, given, cause, "give both, or neither"))
}

fn skips_crl(etcd: &Process<'_>) -> Option<Finding> {
    let (run, release) = (etcd.run, etcd.run.release());
    let split = run.setting("listen-client-http-urls")?;
    let crl = run.setting("client-crl-file")?;
    let is_mended =
        !release.is_before(6, 13) || (release.is_before(6, 0) && !release.is_before(5, 32));
    let message = format!(
        "with {}, etcd {release} does not look gRPC clients up in {}",
        split.name, crl.name
    );
    let fix = "upgrade to 3.5.32, 3.6.13 or later, or serve HTTP and gRPC on one port";
    (!is_mended).then(|| split.origin.warning(Code::CrlNotEnforced, message, fix))
}

fn exits(etcd: &Process<'_>, setting: &Setting, cause: &str, fix: &str) -> Finding {
    let message = format!("{} exits, since {cause}", etcd.run.program);
    setting.origin.error(Code::BadSetting, message, fix)
}

/// The well-formed URLs of a setting.
fn urls<'a>(etcd: &Process<'a>, flag: &str) -> impl Iterator<Item = EtcdUrl> + use<'a> {
    let (setting, release) = (etcd.run.setting(flag), etcd.run.release());
    let items = setting.into_iter().flat_map(Setting::items);
    items.filter_map(move |text| EtcdUrl::parse(text, release).ok())
}

/// The first of `flags` that has a URL for TLS, even with an address that is not known here.
fn tls_listener<'a>(etcd: &Process<'a>, flags: &[&str]) -> Option<&'a Setting> {
    let is_tls = |url: &str| {
        let scheme = url.split(':').next().unwrap_or(url);
        scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("unixs")
    };
    let mut settings = flags.iter().filter_map(|flag| etcd.run.setting(flag));
    settings.find(|setting| setting.items().any(is_tls))
}

/// The listen settings that a side's certificate serves. Metrics have the client port's.
fn listen_flags(side: Side) -> &'static [&'static str] {
    match side {
        Side::Peer => &LISTEN_FLAGS[..1],
        Side::Client => &LISTEN_FLAGS[1..],
    }
}

/// etcd exits if it is told where to listen for clients and not what to advertise. With a
/// configuration file it advertises its default instead.
fn lacks_advertised_urls(etcd: &Process<'_>) -> Option<Finding> {
    let run = etcd.run;
    let listen = run.setting("listen-client-urls")?;
    let may_be_proxy = run.is_proxy() || run.setting("discovery").is_some();
    if run.is_given("advertise-client-urls")
        || run.is_from_config_file()
        || may_be_proxy
        || !etcd.shows_all_settings()
    {
        return None;
    }
    let advertise = run.spelling("advertise-client-urls");
    let cause = format!("it has {} and no {advertise}", listen.name);
    let fix = format!("give the URLs that clients dial in {advertise}");
    Some(exits(etcd, listen, &cause, &fix))
}

fn has_two_ways_to_bootstrap(etcd: &Process<'_>) -> Option<Finding> {
    let flags = [
        "initial-cluster",
        "discovery",
        "discovery-srv",
        "discovery-endpoints",
    ];
    let mut ways = flags.into_iter().filter_map(|flag| etcd.run.setting(flag));
    let is_default = |way: &&Setting| {
        etcd.run.is_from_config_file() && way.text() == "default=http://localhost:2380"
    };
    let first = ways.find(|way| !is_default(way))?;
    let second = ways.next()?;
    let cause = format!("it has both {} and {}", first.name, second.name);
    Some(exits(etcd, second, &cause, "keep one of them"))
}

/// Two listeners on one port conflict if their addresses are the same, or either is on every address.
fn binds_twice<'a>(etcd: &Process<'a>) -> Option<Finding> {
    let run = etcd.run;
    let shares_ports = run.switch("socket-reuse-port") == Some(true);
    let mut bound = HashMap::<u16, Vec<(&str, IpAddr, EtcdUrl)>>::new();
    for flag in LISTEN_FLAGS {
        for url in urls(etcd, flag) {
            let (ip, port) = match (&url.address, url.port) {
                (Address::Ip(ip), Some(port @ 1..)) => (*ip, port),
                (Address::Localhost, Some(port @ 1..)) => (Ipv4Addr::LOCALHOST.into(), port),
                _ => continue,
            };
            let conflicts = |(earlier, earlier_ip, earlier_url): &&(&str, IpAddr, EtcdUrl)| {
                let is_same = earlier_url.address == url.address;
                let is_for_clients = |flag: &str| flag.starts_with("listen-client");
                if is_same && is_for_clients(earlier) && is_for_clients(flag) {
                    // One socket serves both schemes, but only for one of the two settings.
                    return *earlier != flag;
                }
                let is_repetition =
                    *earlier == flag && *earlier_url == url && run.drops_repeated_urls();
                let overlaps =
                    *earlier_ip == ip || earlier_ip.is_unspecified() || ip.is_unspecified();
                overlaps && !is_repetition && !shares_ports
            };
            let on_port = bound.entry(port).or_default();
            if let Some((earlier, ..)) = on_port.iter().find(conflicts) {
                let setting = run.setting(flag)?;
                let cause = if *earlier == flag {
                    format!("{} has addresses that overlap on port {port}", setting.name)
                } else {
                    let earlier = run.spelling(earlier);
                    format!("{earlier} and {} both bind port {port}", setting.name)
                };
                let fix = "give each listener its own port; 0.0.0.0 covers every other address";
                return Some(exits(etcd, setting, &cause, fix));
            }
            if on_port.len() == MOST_ADDRESSES {
                return Some(too_many_addresses(run.setting(flag)?, port));
            }
            on_port.push((flag, ip, url));
        }
    }
    None
}

fn too_many_addresses(setting: &Setting, port: u16) -> Finding {
    let message = format!(
        "line {}: {} goes past the limit of {MOST_ADDRESSES} addresses on port {port}, and the rest \
         were not compared with each other",
        setting.origin.line, setting.name
    );
    let fix = "listen on fewer addresses; 0.0.0.0 covers them all";
    Finding::error(Code::CannotJudge, &setting.origin.file, message, fix)
}

pub(super) fn has_conflicting_versions(etcd: &Process<'_>) -> Option<Finding> {
    let run = etcd.run;
    let with_value = |flag, value| run.setting(flag).filter(|each| each.text() == value);
    let lowest = with_value("tls-min-version", "TLS1.3")?;
    let highest = with_value("tls-max-version", "TLS1.2");
    let other = highest
        .or(run.setting("cipher-suites"))
        .or(run.setting("listen-cipher-suites"))?;
    let cause = format!(
        "{} allows only TLS 1.3, and {} is for TLS 1.2",
        lowest.name, other.name
    );
    Some(exits(etcd, other, &cause, "keep one of them"))
}

/// Go's server for HTTP/2 refuses a list of cipher suites without one that the protocol requires.
fn lacks_http2_cipher(etcd: &Process<'_>) -> Option<Finding> {
    let run = etcd.run;
    let suites = run.setting("cipher-suites")?;
    let mut flags = ["listen-client-http-urls", "listen-client-urls"].into_iter();
    tls_listener(etcd, &[flags.find(|flag| run.setting(flag).is_some())?])?;

    let required = ["RSA", "ECDSA"].map(|key| format!("TLS_ECDHE_{key}_WITH_AES_128_GCM_SHA256"));
    let will_do = |suite: &str| required.iter().any(|each| each == suite) || suite.contains('$');
    if suites.items().any(will_do) || run.get("tls-min-version") == Some("TLS1.3") {
        return None;
    }
    let cause = format!("{} has no suite that HTTP/2 requires", suites.name);
    let [rsa, ecdsa] = required;
    let fix = format!("add {rsa} or {ecdsa}");
    Some(exits(etcd, suites, &cause, &fix))
}

fn lacks_certificate(etcd: &Process<'_>, side: Side, port: &PortSettings<'_>) -> Option<Finding> {
    let run = etcd.run;
    if port.serving.certificate.or(port.serving.key).is_some() {
        return None;
    } else if port.has_auto_tls {
        // A configuration file takes 0 for the default.
        let years = run.setting("self-signed-cert-validity")?;
        let cause = format!("{} is 0", years.name);
        return (years.text() == "0" && !run.is_from_config_file())
            .then(|| exits(etcd, years, &cause, "give a number of years"));
    }

    let listen = tls_listener(etcd, listen_flags(side))?;
    let [certificate, key] = &port.serving.names;
    let cause = format!("it listens on https with no {certificate}");
    let fix = format!("give {certificate} and {key}");
    Some(exits(etcd, listen, &cause, &fix))
}

fn has_both_allow_lists(
    etcd: &Process<'_>,
    side: Side,
    port: &PortSettings<'_>,
) -> Option<Finding> {
    let (names, hosts) = port.allowed_common_names.zip(port.allowed_hosts)?;
    // etcd reads them with the pair. It loads the peers' in any case, to dial with.
    port.serving.certificate?;
    if side == Side::Client {
        tls_listener(etcd, listen_flags(side))?;
    }
    let cause = format!("it has both {} and {}", names.name, hosts.name);
    Some(exits(etcd, hosts, &cause, "keep one of them"))
}

/// A trusted CA file makes etcd demand a certificate, whatever `client-cert-auth` says.
fn ignores_auth_switch(port: &PortSettings<'_>, sockets: &[Socket]) -> Option<Finding> {
    let (switch, trust) = port.client_cert_auth.zip(port.trust)?;
    if !switch.is_off() || !sockets.iter().any(|socket| socket.tls) {
        return None;
    }
    let message = format!(
        "{} is false, but etcd demands a certificate of every caller because {} is set",
        switch.name, trust.name
    );
    let fix = format!(
        "set {} to true, or remove {} if callers are meant to need no certificate",
        switch.name, trust.name
    );
    Some(switch.origin.warning(Code::BadSetting, message, &fix))
}

/// A finding for each advertised URL whose port is listened on with the other scheme alone.
fn other_schemes(etcd: &Process<'_>, side: Side, sockets: &[Socket]) -> Vec<Finding> {
    let run = etcd.run;
    let advertise = run.port(side).advertise;
    let advertised = advertise.into_iter().flat_map(Setting::items);
    let advertised = advertised.map(|url| (advertise, url));
    let mut listed = Vec::new();
    if side == Side::Peer {
        let setting = run.setting("initial-cluster");
        listed.extend(run.own_cluster_urls().map(|url| (setting, url)));
    }
    let finding = |(setting, url): (_, &str)| {
        let url: Url = url.parse().ok()?;
        let mut on_port = sockets.iter().filter(|each| each.is_reached_by(&url));
        if on_port.clone().next().is_none() || on_port.any(|socket| socket.tls == url.is_tls()) {
            return None;
        }
        let (advertised, listened) = if url.is_tls() {
            ("https", "http")
        } else {
            ("http", "https")
        };
        let message = format!(
            "etcd gives {advertised} for its port {}, and listens there with {listened}",
            url.port()
        );
        let fix = "use the same scheme in its listen, advertise and initial cluster URLs";
        Some(etcd.refusal(setting, message, fix))
    };
    advertised.chain(listed).filter_map(finding).collect()
}

/// Up to TLS 1.2, each cipher suite works with RSA keys or with the others, and not with both. gRPC
/// also needs one that HTTP/2 allows.
pub(super) fn check_ciphers(etcd: &Process<'_>, file: &File, side: Side) -> Option<Finding> {
    let key = file.first_certificate()?.public_key();
    let suites = etcd.run.setting("cipher-suites")?;
    let wanted = if key.rsa_bits().is_some() {
        "_RSA_"
    } else {
        "_ECDSA_"
    };
    let is_for_http2 = |suite: &str| {
        suite.contains("ECDHE") && (suite.contains("GCM") || suite.contains("CHACHA"))
    };
    let will_do =
        |suite: &str| suite.contains(wanted) && (side == Side::Peer || is_for_http2(suite));
    if suites
        .items()
        .any(|suite| will_do(suite) || suite.contains('$'))
    {
        return None;
    }
    let release = etcd.run.release();
    let is_capped = !release.is_before(5, 0) && release.is_before(5, 8);
    let (severity, effect) = if is_capped || etcd.run.get("tls-max-version") == Some("TLS1.2") {
        (Severity::Error, "every handshake fails")
    } else {
        (Severity::Warning, "only TLS 1.3 works")
    };
    let is_for_key = suites.items().any(|suite| suite.contains(wanted));
    let message = format!(
        "{} has none for its {key} key{}, so {effect}",
        suites.name,
        if is_for_key { " that gRPC can use" } else { "" }
    );
    let fix = format!("add TLS_ECDHE{wanted}WITH_AES_128_GCM_SHA256 to {suites}");
    let finding = Finding::new(severity, Code::BadSetting, &file.name, message, fix);
    Some(finding)
}

// What etcd demands of its cluster settings when it starts with an empty data directory.

/// Why etcd would exit, and what to do about it.
type Refusal = (String, String);

/// The first fault that etcd would meet. A member that has data ignores these settings.
pub(super) fn check_bootstrap(etcd: &Process<'_>) -> Option<Finding> {
    let run = etcd.run;
    let mut settings = ["name", "initial-cluster"]
        .into_iter()
        .filter_map(|flag| run.get(flag));
    if settings.any(|value| value.contains('$')) || run.discovery().is_some() || run.is_proxy() {
        return None;
    }

    let (cause, fix) = refusal(run, etcd.shows_all_settings())?;
    let setting = run
        .setting("initial-cluster")
        .or(run.setting("initial-advertise-peer-urls"));
    if etcd.has_data() {
        let message =
            format!("etcd runs on the data that it has, and would exit without it, since {cause}");
        let origin = etcd.origin(setting);
        return Some(origin.warning(Code::BadSetting, message, &fix));
    }
    let message = format!("with an empty data directory etcd exits, since {cause}");
    Some(etcd.refusal(setting, message, &fix))
}

/// `shows_all` says that an absent setting has its default, and is not given in a file that we lack.
fn refusal(run: &Invocation, shows_all: bool) -> Option<Refusal> {
    let [cluster, name_setting, advertise] =
        ["initial-cluster", "name", "initial-advertise-peer-urls"].map(|flag| run.spelling(flag));
    let name = run.setting("name").map(Setting::exact);
    let name = name.or(shows_all.then_some("default"));
    let is_listed = run.is_given("initial-cluster");
    let list = match run.setting("initial-cluster") {
        Some(setting) => setting.exact(),
        None if is_listed => "",
        // A member with a name of its own lists itself.
        None if shows_all && name == Some("default") => "default=http://localhost:2380",
        None => return None,
    };

    let (mut own, mut seen) = (Vec::new(), HashSet::new());
    for entry in list.split(',').filter(|entry| !entry.is_empty()) {
        let Some((member, text)) = entry.split_once('=') else {
            let cause = format!("`{entry}` in {cluster} is not a name and a URL");
            let fix = "write each member as NAME=https://HOST:PORT";
            return Some((cause, fix.to_owned()));
        };
        let url = match EtcdUrl::parse(text, run.release()) {
            Ok(url) => url,
            Err(reason) => {
                let text = text.to_owned();
                return Some(faults::bad_value(&cluster, &BadValue { text, reason }));
            }
        };
        if !seen.insert(text.trim()) {
            let cause = format!("{cluster} has {} twice", text.trim());
            return Some((cause, "give each member a peer URL of its own".to_owned()));
        }
        if Some(member) == name {
            own.push(url);
        }
    }

    let name = name?;
    if own.is_empty() {
        let cause = format!("{cluster} has no member called `{name}`");
        let fix =
            format!("make {name_setting} one of the names in it, and put no space after a comma");
        return Some((cause, fix));
    }
    let is_new = run
        .get("initial-cluster-state")
        .map_or(shows_all, |state| state == "new");
    if !is_new || may_match(&own, &advertised(run, shows_all)?) {
        return None;
    }
    let cause = if is_listed {
        format!("the URLs of `{name}` in {cluster} are not those of {advertise}")
    } else {
        format!("it has {advertise}, and neither {name_setting} nor {cluster}")
    };
    let fix = format!("give `{name}` the same peer URLs in {cluster} and {advertise}");
    Some((cause, fix))
}

/// `None` if any of them is unknown or malformed.
fn advertised(run: &Invocation, shows_all: bool) -> Option<Vec<EtcdUrl>> {
    let parse = |text: &str| EtcdUrl::parse(text, run.release()).ok();
    if let Some(setting) = run.setting("initial-advertise-peer-urls") {
        if setting.text().contains('$') {
            return None;
        }
        let mut urls: Vec<_> = setting.items().collect();
        if run.drops_repeated_urls() {
            urls.sort_unstable();
            urls.dedup();
        }
        return urls.into_iter().map(parse).collect();
    }

    // In place of the default, a member that listens on every address advertises the machine's own.
    let is_open = |url: &str| url.contains("//0.0.0.0:") || url.contains('$');
    if !shows_all || run.list("listen-peer-urls").any(is_open) {
        return None;
    }
    Some(vec![parse("http://localhost:2380")?])
}

/// etcd compares the two lists after it resolves their names, so a name may equal any address.
fn may_match(listed: &[EtcdUrl], advertised: &[EtcdUrl]) -> bool {
    listed.len() == advertised.len() && covers(listed, advertised) && covers(advertised, listed)
}

/// Whether each of `urls` may equal one of `others`.
fn covers(urls: &[EtcdUrl], others: &[EtcdUrl]) -> bool {
    let (mut exact, mut with_name, mut with_ip) = (HashSet::new(), HashSet::new(), HashSet::new());
    for other in others {
        let port = (other.is_tls, other.port);
        exact.insert((port, &other.address));
        match other.address {
            Address::Name(_) => with_name.insert(port),
            Address::Ip(_) => with_ip.insert(port),
            Address::Localhost | Address::Socket(_) => continue,
        };
    }
    urls.iter().all(|url| {
        let port = (url.is_tls, url.port);
        match &url.address {
            Address::Name(_) => with_name.contains(&port) || with_ip.contains(&port),
            Address::Ip(_) if with_name.contains(&port) => true,
            address => exact.contains(&(port, address)),
        }
    })
}
