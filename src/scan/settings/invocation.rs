//! One run of a program, and its settings by what they are for.

use std::collections::BTreeMap;

use super::clients::{Api, Client, Program};
use super::faults::{Fault, FaultKind};
use super::pod::HookKind;
use super::value::{Origin, Setting, Side, unexpanded};
use crate::value::{EtcdVersion, Url};

const DISCOVERY_FLAGS: [&str; 3] = ["discovery", "discovery-srv", "discovery-endpoints"];

/// One run of a program, with its settings.
///
/// etcd's settings are under the names of its flags, without dashes, however they were given. A
/// client's are under the names in its row of the table of clients.
#[derive(Clone, Debug)]
pub(crate) struct Invocation {
    pub(crate) program: Program,
    /// What to call it, if its program's name says too little.
    pub(crate) title: Option<String>,
    pub(crate) trigger: Trigger,
    /// Where its command, or its file of settings, starts.
    pub(crate) origin: Origin,
    /// The caller's choice, or else the tag of its image.
    pub(crate) version: Option<EtcdVersion>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) client: Option<&'static Client>,
    pub(crate) style: Style,
    pub(crate) settings: BTreeMap<String, Setting>,
}

/// When a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// With its container or unit.
    Start,
    Hook(HookKind),
    /// When someone types it, with the variables that are set for it.
    ByHand,
}

/// How most of a run's settings are written, and so how a missing one should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Flags,
    /// Variables or keys, each of which starts with this.
    Prefixed(String),
    /// Flags as variables, each of which starts with this.
    FlagVariables(&'static str),
    ConfigFile,
}

impl Invocation {
    pub(crate) fn new(program: Program, origin: &Origin, version: Option<EtcdVersion>) -> Self {
        Self {
            program,
            title: None,
            trigger: Trigger::Start,
            origin: origin.clone(),
            version,
            faults: Vec::new(),
            client: None,
            style: Style::Flags,
            settings: BTreeMap::new(),
        }
    }

    /// Stands for an etcd whose command cannot be followed.
    pub(crate) fn opaque_server(origin: &Origin) -> Self {
        let mut run = Self::new(Program::Etcd, origin, None);
        run.add_fault(FaultKind::Opaque, origin);
        run
    }

    pub(crate) fn title(&self) -> String {
        self.title
            .clone()
            .unwrap_or_else(|| self.program.to_string())
    }

    /// Whether only an endpoint of it is known, so that the rest of its settings may be elsewhere.
    pub(crate) fn is_bare_endpoint(&self) -> bool {
        self.client.is_some_and(|client| client.is_general) && self.settings.len() == 1
    }

    /// The release whose rules apply.
    pub(crate) fn release(&self) -> EtcdVersion {
        self.version.unwrap_or_default()
    }

    /// A setting, unless it is empty.
    pub(crate) fn setting(&self, flag: &str) -> Option<&Setting> {
        self.settings
            .get(flag)
            .filter(|each| !each.text().is_empty())
    }

    /// A setting's value, without spaces around it, unless it is empty.
    pub(crate) fn get(&self, flag: &str) -> Option<&str> {
        self.setting(flag).map(Setting::text)
    }

    /// Whether a setting is there, even with an empty value.
    pub(crate) fn is_given(&self, flag: &str) -> bool {
        self.settings.contains_key(flag)
    }

    pub(crate) fn is_from_config_file(&self) -> bool {
        self.style == Style::ConfigFile
    }

    /// Whether a URL that is listed twice counts once.
    pub(crate) fn drops_repeated_urls(&self) -> bool {
        !self.is_from_config_file() && self.release().has_backport(28, 10)
    }

    /// The setting by which etcd finds its first members, in place of `--initial-cluster`.
    pub(crate) fn discovery(&self) -> Option<&Setting> {
        DISCOVERY_FLAGS.iter().find_map(|flag| self.setting(flag))
    }

    /// Whether etcd runs as the proxy for its version 2 API, and is no member.
    pub(crate) fn is_proxy(&self) -> bool {
        self.get("proxy").is_some_and(|mode| mode != "off")
    }

    /// The items of a setting that takes a list with commas.
    pub(crate) fn list(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.setting(flag).into_iter().flat_map(Setting::items)
    }

    /// The items of a [`Self::list`] that are URLs.
    pub(crate) fn urls(&self, flag: &str) -> Vec<Url> {
        self.list(flag).filter_map(|url| url.parse().ok()).collect()
    }

    /// The members in `--initial-cluster`, each with one peer URL as it is written.
    pub(crate) fn initial_cluster(&self) -> impl Iterator<Item = (&str, &str)> {
        let members = self.list("initial-cluster");
        members.filter_map(|member| member.split_once('='))
    }

    /// Its own URLs in `--initial-cluster`, but those that it advertises as well.
    pub(crate) fn own_cluster_urls(&self) -> impl Iterator<Item = &str> {
        let own = self
            .initial_cluster()
            .filter(|(name, _)| Some(*name) == self.get("name"));
        let is_advertised = |url: &str| {
            self.list("initial-advertise-peer-urls")
                .any(|each| each == url)
        };
        own.map(|(_, url)| url)
            .filter(move |url| !is_advertised(url))
    }

    /// The value of a boolean setting, if it is set.
    pub(crate) fn switch(&self, flag: &str) -> Option<bool> {
        self.setting(flag).map(Setting::is_on)
    }

    /// What a setting is called where it is written, or would be.
    pub(crate) fn spelling(&self, flag: &str) -> String {
        match (self.settings.get(flag), &self.style) {
            (Some(setting), _) => setting.name.clone(),
            (None, _) if self.client.is_some_and(|client| client.is_general) => match flag {
                "cacert" => "setting for a CA file",
                "cert" => "a client certificate",
                _ => "its key",
            }
            .to_owned(),
            (None, Style::Flags) => format!("--{flag}"),
            (None, Style::Prefixed(prefix)) => match flag.strip_prefix('/') {
                Some(from_top) => from_top.to_owned(),
                None => format!("{prefix}{flag}"),
            },
            (None, Style::FlagVariables(prefix)) => variable_of(prefix, flag),
            (None, Style::ConfigFile) => config_key(flag),
        }
    }

    /// The settings that name a certificate, a key or a CRL.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Setting> {
        let names_file = |flag: &str| match self.client {
            Some(client) if client.files().any(|name| name == flag) => true,
            _ => is_about_tls(flag) && flag.ends_with("-file") && self.serves(),
        };
        let settings = self.settings.iter();
        let files =
            settings.filter(move |(flag, each)| names_file(flag) && !each.text().is_empty());
        files.map(|(_, setting)| setting)
    }

    /// Whether it is etcd or its proxy, as opposed to a client.
    pub(crate) fn serves(&self) -> bool {
        matches!(self.program, Program::Etcd | Program::GrpcProxy)
    }

    pub(crate) fn has_tls_setting(&self) -> bool {
        self.files().next().is_some() || self.settings.keys().any(|flag| flag.ends_with("auto-tls"))
    }

    /// Whether some of its settings come from a script, file or variable that cannot be read here.
    pub(crate) fn is_opaque(&self) -> bool {
        let mut kinds = self.faults.iter().map(|fault| &fault.kind);
        kinds.any(|kind| *kind == FaultKind::Opaque)
    }

    /// Whether it is given a configuration file that could not be read.
    pub(crate) fn lacks_config_file(&self) -> bool {
        let mut kinds = self.faults.iter().map(|fault| &fault.kind);
        kinds.any(|kind| {
            matches!(
                kind,
                FaultKind::Unopened { .. } | FaultKind::BadConfigFile(_)
            )
        })
    }

    /// Where each of its settings is written.
    pub(crate) fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.settings.values().map(|setting| &setting.origin)
    }

    /// Whether a fault says that the setting of that name has a variable left in it.
    pub(crate) fn has_unexpanded(&self, name: &str) -> bool {
        let mut kinds = self.faults.iter().map(|fault| &fault.kind);
        kinds.any(|kind| matches!(kind, FaultKind::Unexpanded { setting, .. } | FaultKind::Unset { setting, .. } if setting == name))
    }

    pub(crate) fn add_fault(&mut self, kind: FaultKind, origin: &Origin) {
        self.faults.push(kind.at(origin));
    }

    /// Adds a fault on which etcd exits from the release `since` on. If its own release is not
    /// known, it may be as old as 3.4.
    pub(crate) fn add_fault_since(&mut self, since: EtcdVersion, kind: FaultKind, origin: &Origin) {
        if self
            .version
            .unwrap_or(EtcdVersion::first_of(4))
            .includes(since)
        {
            self.add_fault(kind, origin);
        } else {
            self.add_fault(FaultKind::Later(since, Box::new(kind)), origin);
        }
    }

    /// With `auto-tls` and no pair, etcd replaces all of that port's TLS settings with its own.
    pub(crate) fn apply_auto_tls(&mut self) {
        for side in [Side::Client, Side::Peer] {
            let [switch, certificate, key] =
                ["auto-tls", "cert-file", "key-file"].map(|flag| self.setting(&side.flag(flag)));
            let Some(switch) = switch.filter(|switch| switch.is_on()) else {
                continue;
            };
            if certificate.or(key).is_some() {
                continue;
            }

            let by = switch.name.clone();
            let own = [
                "trusted-ca-file",
                "client-cert-auth",
                "client-cert-file",
                "client-key-file",
            ];
            let checks = ["crl-file", "cert-allowed-cn", "cert-allowed-hostname"];
            let flags = own.map(|flag| side.flag(flag)).into_iter();
            for flag in flags.chain(checks.map(|flag| format!("{side}-{flag}"))) {
                let discarded = self.settings.remove(&flag);
                if let Some(setting) = discarded.filter(|it| !it.text().is_empty() && !it.is_off())
                {
                    let kind = FaultKind::DiscardedByAutoTls {
                        setting: setting.name,
                        by: by.clone(),
                    };
                    self.add_fault(kind, &setting.origin);
                }
            }
        }
    }

    /// For a script whose every variable is known: notes each file that one of etcd's would have named.
    pub(crate) fn refuse_unset(&mut self) {
        let faults = Vec::from_iter(self.files().filter_map(|setting| {
            let reference = unexpanded(&setting.value)?;
            let name = reference.trim_matches(['$', '{', '}']).to_owned();
            name.starts_with("ETCD").then(|| FaultKind::Unset {
                setting: setting.name.clone(),
                name,
            })
        }));
        let origin = self.origin.clone();
        self.faults
            .extend(faults.into_iter().map(|kind| kind.at(&origin)));
    }

    /// For a program that no shell starts: notes each path or URL with a variable left in it.
    pub(crate) fn refuse_unexpanded(&mut self) {
        let endpoints = self
            .client
            .map(|client| client.endpoints)
            .unwrap_or_default();
        let lists = self.settings.iter().filter(|(flag, _)| {
            flag.ends_with("-urls") || *flag == "initial-cluster" || endpoints.contains(&&***flag)
        });
        let settings = self.files().chain(lists.map(|(_, setting)| setting));
        let faults = settings.filter_map(|setting| {
            let kind = FaultKind::Unexpanded {
                setting: setting.name.clone(),
                reference: unexpanded(&setting.value)?.to_owned(),
            };
            Some(kind.at(&setting.origin))
        });
        let faults: Vec<_> = faults.collect();
        self.faults.extend(faults);
    }
}

pub(crate) fn is_about_tls(flag: &str) -> bool {
    let words = ["ca", "cacert", "cert", "crl", "key", "tls"];
    flag.split('-').any(|word| words.contains(&word))
}

pub(crate) fn variable_of(prefix: &str, flag: &str) -> String {
    format!("{prefix}{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// The key of etcd's configuration file that does what a flag does.
pub(crate) fn config_key(flag: &str) -> String {
    let (side, key) = match flag.strip_prefix("peer-") {
        Some(key) => (Side::Peer, key),
        None => (Side::Client, flag),
    };
    match key {
        "client-crl-file" => "ClientTLSInfo.CRLFile".to_owned(),
        "crl-file" => "PeerTLSInfo.CRLFile".to_owned(),
        _ if key.starts_with("tls-") || !is_about_tls(key) => flag.to_owned(),
        _ => {
            let allowed = key.find("allowed-").unwrap_or(0);
            format!("{side}-transport-security.{}", &key[allowed..])
        }
    }
}

// A run's settings by what they are for, whichever way they were given.

/// The settings for a certificate and its key.
#[derive(Debug)]
pub(crate) struct Pair<'a> {
    pub(crate) certificate: Option<&'a Setting>,
    pub(crate) key: Option<&'a Setting>,
    /// What the two are called, whether or not they are set.
    pub(crate) names: [String; 2],
}

/// The settings of one port of etcd, or of the port of its gRPC proxy.
#[derive(Debug)]
pub(crate) struct PortSettings<'a> {
    pub(crate) listen: Option<&'a Setting>,
    pub(crate) advertise: Option<&'a Setting>,
    pub(crate) serving: Pair<'a>,
    /// What it dials with, if that is not the serving pair.
    pub(crate) outgoing: Pair<'a>,
    pub(crate) trust: Option<&'a Setting>,
    /// What the setting for the trusted CAs is called, whether or not it is set.
    pub(crate) trust_name: String,
    pub(crate) crl: Option<&'a Setting>,
    pub(crate) client_cert_auth: Option<&'a Setting>,
    pub(crate) has_auto_tls: bool,
    pub(crate) allowed_common_names: Option<&'a Setting>,
    pub(crate) allowed_hosts: Option<&'a Setting>,
}

/// The settings with which a program dials etcd.
#[derive(Debug)]
pub(crate) struct ClientSettings<'a> {
    /// The setting that lists them, if there is one.
    pub(crate) endpoints_setting: Option<&'a Setting>,
    /// Each with its scheme and port, as the program completes them.
    pub(crate) endpoints: Vec<String>,
    pub(crate) identity: Pair<'a>,
    pub(crate) trust: Option<&'a Setting>,
    /// What the setting for the trusted CAs is called, whether or not it is set.
    pub(crate) trust_name: String,
    /// The name that it expects in etcd's certificate, in place of the endpoint's host.
    pub(crate) server_name: Option<&'a Setting>,
    pub(crate) verifies_server: bool,
    pub(crate) api: Api,
}

impl PortSettings<'_> {
    /// A trusted CA file is enough for that, whatever `client-cert-auth` says.
    pub(crate) fn demands_certificate(&self) -> bool {
        self.trust.is_some() || self.client_cert_auth.is_some_and(Setting::is_on)
    }
}

impl Invocation {
    pub(crate) fn port(&self, side: Side) -> PortSettings<'_> {
        let advertise = match side {
            Side::Client => "advertise-client-urls",
            Side::Peer => "initial-advertise-peer-urls",
        };
        let flag = |name| side.flag(name);
        // Since these became lists, an empty flag allows only the empty name.
        let allowed = |kind: &str| {
            let setting = self.settings.get(&format!("{side}-cert-allowed-{kind}"))?;
            let is_list = !self.release().is_before(5, 15) && !setting.names().is_empty();
            (is_list || !setting.exact().is_empty()).then_some(setting)
        };
        let pair = |certificate, key| self.pair(&[&flag(certificate)], &[&flag(key)]);
        PortSettings {
            listen: self.setting(&format!("listen-{side}-urls")),
            advertise: self.setting(advertise),
            serving: pair("cert-file", "key-file"),
            outgoing: pair("client-cert-file", "client-key-file"),
            trust: self.setting(&flag("trusted-ca-file")),
            trust_name: self.spelling(&flag("trusted-ca-file")),
            crl: self.setting(&format!("{side}-crl-file")),
            client_cert_auth: self.setting(&flag("client-cert-auth")),
            has_auto_tls: self.switch(&flag("auto-tls")) == Some(true),
            allowed_common_names: allowed("cn"),
            allowed_hosts: allowed("hostname"),
        }
    }

    /// `None` for etcd and etcd-manager.
    pub(crate) fn as_client(&self) -> Option<ClientSettings<'_>> {
        let client = self.client?;
        let mut identity = self.pair(client.certificate, client.key);
        if client.is_lenient {
            identity.key = identity.key.or(identity.certificate);
        }
        let verifies_server = client
            .unverified
            .is_none_or(|(name, value)| self.switch(name) != Some(value));
        // APISIX also takes the word `system`, and lists of files.
        let trust = self.first(client.trust);
        let trust = trust.filter(|trust| trust.text() != "system" && !trust.text().contains(','));

        let has_tls = trust.or(identity.certificate).is_some()
            || !verifies_server
            || self.switch("insecure-transport") == Some(false);
        let scheme = match self.first(client.scheme) {
            Some(scheme) => scheme.text(),
            None if has_tls && (client.scheme.is_empty() || client.is_general) => "https",
            None => "http",
        };
        let endpoints_setting = self.first(client.endpoints);
        let mut texts: Vec<_> = endpoints_setting
            .into_iter()
            .flat_map(Setting::items)
            .collect();
        if texts.is_empty() && self.get("discovery-srv").is_none() {
            texts.push("127.0.0.1:2379");
        }
        // Each of kube-apiserver's overrides is `group/resource#url;url`.
        let overrides = self.list("etcd-servers-overrides");
        let overrides = overrides.filter_map(|each| each.split_once('#'));
        texts.extend(overrides.flat_map(|(_, urls)| urls.split(';')));

        let endpoints = texts.into_iter();
        let endpoints = endpoints.map(|text| complete(text, scheme, client.is_lenient));
        Some(ClientSettings {
            endpoints_setting,
            endpoints: endpoints.collect(),
            identity,
            trust,
            trust_name: self.name_of(client.trust),
            server_name: self.first(client.server_name),
            verifies_server,
            api: if self.get("api") == Some("2") {
                Api::Version2
            } else {
                client.api
            },
        })
    }

    fn pair(&self, certificate: &[&str], key: &[&str]) -> Pair<'_> {
        Pair {
            certificate: self.first(certificate),
            key: self.first(key),
            names: [self.name_of(certificate), self.name_of(key)],
        }
    }

    fn first(&self, names: &[&str]) -> Option<&Setting> {
        names.iter().find_map(|name| self.setting(name))
    }

    fn name_of(&self, names: &[&str]) -> String {
        match self.first(names) {
            Some(setting) => setting.name.clone(),
            None => self.spelling(names.first().copied().unwrap_or_default()),
        }
    }
}

/// An endpoint with the scheme, host and port that its program would fill in.
fn complete(endpoint: &str, scheme: &str, has_default_port: bool) -> String {
    // Patroni's variables quote each item of a list.
    let endpoint = endpoint.trim_matches(['\'', '"']).trim_end_matches('/');
    if endpoint.starts_with("unix") {
        return endpoint.to_owned();
    }
    let (scheme, address) = endpoint.split_once("://").unwrap_or((scheme, endpoint));
    let has_port = address.contains(':') && !address.ends_with(']');
    // Go dials this machine when the host is left out.
    let host = if address.starts_with(':') {
        "localhost"
    } else {
        ""
    };
    let port = if has_default_port && !has_port {
        ":2379"
    } else {
        ""
    };
    format!("{scheme}://{host}{address}{port}")
}
