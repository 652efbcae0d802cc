//! A command's flags and variables, read as Go's `flag` package and etcd read them.

use std::net::IpAddr;

use super::clients::{CLIENTS, Client, ETCDCTL, Form, GRPC_PROXY, Program};
use super::faults::FaultKind;
use super::invocation::{Invocation, Style, is_about_tls, variable_of};
use super::releases::{Flag, ValueKind};
use super::value::{Environment, Origin, Setting, Word};
use crate::text::{HIDDEN, HIDDEN_KEY, hide_secrets, nearest};
use crate::value::{EtcdVersion, go_duration};

/// The flags of etcdctl and etcd-manager that take no value after a space.
const OTHER_SWITCHES: [&str; 5] = [
    "debug",
    "etcd-insecure",
    "insecure",
    "insecure-skip-tls-verify",
    "insecure-transport",
];

/// Flags whose repetitions add up. Of any other, the last one counts.
const LISTS: [&str; 5] = [
    "listen-cipher-suites",
    "endpoints",
    "etcd-servers",
    "etcd-servers-overrides",
    "volume-tag",
];

/// Flags that only etcd's server has, by which it is recognised under any file name.
const SERVER_FLAGS: [&str; 3] = [
    "listen-client-urls",
    "listen-peer-urls",
    "advertise-client-urls",
];

/// The flags about TLS that a release of etcd has.
pub(crate) fn tls_flags(release: EtcdVersion) -> Vec<&'static str> {
    let mut flags = Program::Etcd.flags_in(release);
    flags.retain(|flag| is_about_tls(flag) && !flag.starts_with("discovery-"));
    flags
}

pub(super) fn is_about_network(flag: &str) -> bool {
    let words = [
        "advertise",
        "cipher",
        "ciphers",
        "cluster",
        "listen",
        "url",
        "urls",
    ];
    flag.split(['-', '_']).any(|word| words.contains(&word))
}

/// A command that runs a known program.
pub(crate) struct Recognised {
    pub(crate) program: Program,
    client: Option<&'static Client>,
}

impl Recognised {
    pub(crate) const ETCD: Self = Self {
        program: Program::Etcd,
        client: None,
    };

    pub(crate) const ETCDCTL: Self = Self::client(&ETCDCTL);

    /// By the program's file name. Its arguments tell etcd from its subcommands.
    pub(crate) fn by_name(name: &str, arguments: &[Word]) -> Option<Self> {
        match (name, arguments.first().map(|word| &*word.text)) {
            ("etcd", Some("grpc-proxy")) => Some(Self::client(&GRPC_PROXY)),
            ("etcd", Some("gateway" | "--version" | "-version" | "--help" | "-h")) => None,
            ("etcd", _) => Some(Self::ETCD),
            ("etcd-manager", _) => Some(Self {
                program: Program::EtcdManager,
                client: None,
            }),
            ("etcdctl", _) => dials(arguments).then_some(Self::ETCDCTL),
            _ => None,
        }
    }

    /// By a flag that no other program has.
    pub(crate) fn by_flags(arguments: &[Word]) -> Option<Self> {
        let has = |flag: &&str| arguments.iter().any(|word| flag_name(word) == Some(flag));
        if SERVER_FLAGS.iter().any(has) {
            return Some(Self::ETCD);
        }
        let mut clients = CLIENTS
            .iter()
            .filter(|each| matches!(each.form, Form::Flags));
        let client = clients.find(|client| client.endpoints.iter().any(has));
        client.map(Self::client)
    }

    const fn client(client: &'static Client) -> Self {
        Self {
            program: client.program,
            client: Some(client),
        }
    }

    pub(crate) fn run(
        &self,
        origin: &Origin,
        arguments: &[Word],
        environment: &Environment,
        version: Option<EtcdVersion>,
    ) -> Invocation {
        let mut run = Invocation::new(self.program, origin, version);
        run.client = self.client;
        run.title = self
            .client
            .and_then(|client| client.title)
            .map(str::to_owned);
        let config_file = environment.get("ETCD_CONFIG_FILE");
        let has_config_file = config_file.is_some_and(|path| !path.text.is_empty())
            || arguments
                .iter()
                .any(|word| flag_name(word) == Some("config-file"));
        let mut reader = FlagReader {
            run: &mut run,
            has_config_file,
        };
        reader.read_flags(&without_secrets(arguments));
        match self.program {
            Program::Etcd => {
                reader.read_variables("ETCD_", environment);
                if !has_config_file && !run.is_opaque() {
                    run.apply_auto_tls();
                }
            }
            Program::Etcdctl => reader.read_variables("ETCDCTL_", environment),
            // It hands these to the etcd that it starts.
            Program::EtcdManager => reader.read_variables("ETCD_", environment),
            _ => {}
        }
        run
    }
}

/// Whether the variables are those of an etcd server.
pub(crate) fn configure_server(environment: &Environment) -> bool {
    let mut flags = SERVER_FLAGS.into_iter().chain([
        "initial-advertise-peer-urls",
        "initial-cluster",
        "peer-cert-file",
        "trusted-ca-file",
        "config-file",
    ]);
    flags.any(|flag| environment.contains_key(&variable_of("ETCD_", flag)))
}

/// Hides the secrets in arguments. Without quotes, the lines of a key have become many of them.
fn without_secrets(mut arguments: &[Word]) -> Vec<Word> {
    let mut words = Vec::new();
    while let Some(first) = arguments.first() {
        let is_flag = |word: &Word| word.text.starts_with('-') && !word.text.starts_with("---");
        let mut length = 1;
        if first.text.ends_with("-----BEGIN") || hide_secrets(&first.text).ends_with(HIDDEN_KEY) {
            length += arguments[1..]
                .iter()
                .take_while(|word| !is_flag(word))
                .count();
        }
        let (parts, rest) = arguments.split_at(length);
        let text = Vec::from_iter(parts.iter().map(|word| &*word.text)).join(" ");
        words.push(first.origin.word(hide_secrets(&text)));
        arguments = rest;
    }
    words
}

fn flag_name(word: &Word) -> Option<&str> {
    let flag = word.text.strip_prefix('-')?;
    flag.strip_prefix('-').unwrap_or(flag).split('=').next()
}

struct FlagReader<'a> {
    run: &'a mut Invocation,
    /// With one, etcd parses its flags and then discards them, and never looks at its variables.
    has_config_file: bool,
}

impl FlagReader<'_> {
    fn read_flags(&mut self, arguments: &[Word]) {
        let program = self.run.program;
        let mut arguments = arguments.iter().peekable();
        while let Some(argument) = arguments.next() {
            let origin = &argument.origin;
            let Some(flag) = flag_name(argument).filter(|flag| !flag.is_empty()) else {
                // The others have subcommands, and an unknown variable may hold flags or nothing.
                if program == Program::Etcd && argument.text.contains('$') {
                    self.run.add_fault(FaultKind::Opaque, origin);
                } else if program == Program::Etcd
                    && (argument.text != "--" || arguments.peek().is_some())
                {
                    self.run
                        .add_fault(FaultKind::Stray(argument.text.clone()), origin);
                }
                continue;
            };
            let (known, name) = (program.flag(flag), format!("--{flag}"));
            let value = match (argument.text.split_once('='), known.map(|known| known.kind)) {
                (Some((_, value)), _) => value,
                (_, Some(ValueKind::Switch)) => "true",
                // Go takes the next word, even if that looks like a flag.
                (_, Some(_)) => match arguments.next() {
                    Some(next) => &next.text,
                    None => return self.run.add_fault(FaultKind::NoValue(name), origin),
                },
                (_, None) => arguments
                    .next_if(|next| !next.text.starts_with('-') && !OTHER_SWITCHES.contains(&flag))
                    .map_or("true", |next| &next.text),
            };
            let is_listed = self.run.serves() && !flag.contains('$');
            let is_taken = known.is_some_and(|known| self.has(known));
            if !is_taken && (is_listed || flag.contains(' ')) {
                self.refuse_flag(flag, origin);
                continue;
            }
            if let Some(end) = known.and_then(Flag::end) {
                let fix = self.fix_for(flag, end);
                let kind = FaultKind::UnknownFlag {
                    flag: name.clone(),
                    fix,
                };
                self.run
                    .add_fault(FaultKind::Later(end, Box::new(kind)), origin);
            }
            self.set(flag, Setting::new(name, &origin.word(value)));
        }
    }

    /// If the release is not known, it may be any from 3.4 on.
    fn has(&self, flag: &Flag) -> bool {
        match self.run.version {
            Some(release) => flag.is_in(release),
            None => flag.end() != Some(EtcdVersion::first_of(4)),
        }
    }

    fn refuse_flag(&mut self, flag: &str, origin: &Origin) {
        let (release, name) = (self.run.release(), format!("--{flag}"));
        if release.is_before(8, 0) {
            let fix = self.fix_for(flag, release);
            self.run
                .add_fault(FaultKind::UnknownFlag { flag: name, fix }, origin);
        } else {
            self.run.add_fault(
                FaultKind::Unmodelled(format!("{name} in etcd {release}")),
                origin,
            );
        }
    }

    /// What to do about a flag that a release lacks.
    fn fix_for(&self, flag: &str, release: EtcdVersion) -> String {
        let (program, flags) = (self.run.program, self.run.program.flags_in(release));
        let other_form = flag
            .strip_prefix("experimental-")
            .map_or(format!("experimental-{flag}"), str::to_owned);
        let known = program.flag(flag);
        if flag.contains(' ') {
            "write it as --flag=value".to_owned()
        } else if flags.contains(&&*other_form) {
            format!("write --{other_form}, as etcd {release} has it")
        } else if let Some(start) = known.and_then(|known| known.start_after(release)) {
            format!("remove it, or use etcd {start} or later")
        } else if let Some(end) = known
            .and_then(Flag::end)
            .filter(|_| !flag.ends_with("ca-file"))
        {
            format!("remove it, since etcd {end} dropped it")
        } else {
            let meant = flag
                .strip_suffix("ca-file")
                .map(|port| format!("{port}trusted-ca-file"));
            let meant = nearest(meant.as_deref().unwrap_or(flag), flags).unwrap_or_default();
            format!("correct its name; the nearest flag is --{meant}")
        }
    }

    fn read_variables(&mut self, prefix: &'static str, environment: &Environment) {
        let has_tls_flag = self.run.has_tls_setting();
        let is_manager = self.run.program == Program::EtcdManager;
        for (name, value) in environment {
            let Some(suffix) = name.strip_prefix(prefix) else {
                continue;
            };
            let flag = suffix.to_ascii_lowercase().replace('_', "-");
            let is_taken = self.run.program == Program::Etcdctl
                || Program::Etcd
                    .flag(&flag)
                    .is_some_and(|known| self.has(known));
            if *name != variable_of(prefix, &flag) {
                continue;
            } else if self.run.is_given(&flag) {
                // Even an empty variable counts here.
                if !self.has_config_file && !is_manager {
                    self.run.add_fault_since(
                        EtcdVersion::first_of(4),
                        FaultKind::Shadowed(name.clone()),
                        &value.origin,
                    );
                }
            } else if value.text.is_empty() {
                continue;
            } else if is_taken {
                // These replace what etcd-manager itself gives etcd, which is all that is judged.
                if is_manager
                    && is_about_tls(&flag)
                    && !flag.starts_with("tls-")
                    && flag != "client-cert-allowed-hostname"
                {
                    self.run
                        .add_fault(FaultKind::Unmodelled(name.clone()), &value.origin);
                }
                let setting = Setting::new(name, value);
                if self.has_config_file {
                    self.run.settings.insert(flag, setting);
                } else {
                    self.set(&flag, setting);
                }
                if !has_tls_flag && !is_manager {
                    self.run.style = Style::FlagVariables(prefix);
                }
            } else if let Some(meant) = self.flag_meant_by(&flag) {
                // Scripts have variables of their own beside etcd's.
                let is_set = self.run.is_given(&meant);
                let (name, meant) = (name.clone(), variable_of(prefix, &meant));
                if !environment.contains_key(&meant) && !has_tls_flag && !is_set && !is_manager {
                    let kind = FaultKind::UnknownVariable { name, meant };
                    self.run.add_fault(kind, &value.origin);
                }
            }
        }
    }

    /// What the writer of a variable about TLS, URLs or the cluster may have meant.
    fn flag_meant_by(&self, flag: &str) -> Option<String> {
        let release = self.run.release();
        if let Some(port) = flag.strip_suffix("ca-file") {
            Some(format!("{port}trusted-ca-file"))
        } else if is_about_tls(flag) && (flag.ends_with("-file") || flag.ends_with("-auth")) {
            nearest(flag, tls_flags(release)).map(str::to_owned)
        } else if flag.ends_with("peer-skip-client-san-verification") {
            nearest(flag, Program::Etcd.flags_in(release)).map(str::to_owned)
        } else if tls_flags(release).contains(&&*format!("{flag}-file")) {
            Some(format!("{flag}-file"))
        } else {
            let known = nearest(flag, Program::Etcd.flags_in(release))?;
            let bears_on_tls = is_about_tls(known) || is_about_network(flag);
            (bears_on_tls && strsim::osa_distance(known, flag) <= 2).then(|| known.to_owned())
        }
    }

    fn set(&mut self, flag: &str, setting: Setting) {
        if let Some(kind) = self.fault_in(flag, &setting) {
            self.run.add_fault(kind, &setting.origin);
        }
        match self.run.settings.get_mut(flag) {
            Some(list) if LISTS.contains(&flag) => list.value.extend([",", &setting.value]),
            _ => drop(self.run.settings.insert(flag.to_owned(), setting)),
        }
    }

    fn fault_in(&self, flag: &str, Setting { name, value, .. }: &Setting) -> Option<FaultKind> {
        let is_etcds = self.run.program == Program::EtcdManager && name.starts_with("ETCD_");
        let kind = if is_etcds {
            Program::Etcd
        } else {
            self.run.program
        }
        .flag(flag)
        .map(|known| known.kind);
        let is_switch = kind.map_or(OTHER_SWITCHES.contains(&flag), |kind| {
            kind == ValueKind::Switch
        });
        let booleans = "1 t T true True TRUE 0 f F false False FALSE";
        if is_switch && !booleans.split(' ').any(|word| word == value) && !value.contains('$') {
            return Some(FaultKind::NotBoolean(name.clone()));
        }
        let is_padded = is_about_tls(flag) && value.contains('/') && value != value.trim();
        if is_padded && !self.has_config_file {
            return Some(FaultKind::Padded(name.clone()));
        }
        // Older releases take this, so it counts only where the release is known.
        if flag == "discovery-fallback" && self.run.version.is_none() {
            return None;
        }
        let value = check_kind(kind?, value).or_else(|| check(flag, value, self.run.release()))?;
        let setting = name.clone();
        (!self.has_config_file || value.reason.is_syntax(flag))
            .then_some(FaultKind::BadValue { setting, value })
    }
}

/// Go reads a number as its own source would, and a duration as numbers with units.
fn check_kind(kind: ValueKind, value: &str) -> Option<BadValue> {
    let digits = value.trim_start_matches(['+', '-']);
    let is_number =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '_');
    let expected = match kind {
        _ if value.contains('$') || value.contains(HIDDEN) => return None,
        ValueKind::Number if !is_number(digits) && !digits.starts_with("0x") => "a whole number",
        ValueKind::Duration if go_duration(digits).is_none() => "a number with a unit, such as 5s",
        _ => return None,
    };
    Some(BadValue {
        text: value.to_owned(),
        reason: Reason::WrongKind(expected),
    })
}

/// Whether etcdctl connects to anything with these arguments.
fn dials(arguments: &[Word]) -> bool {
    let has = |word: &str| {
        let mut names = arguments.iter().map(|each| each.text.split('=').next());
        names.any(|name| name == Some(word))
    };
    let is_local = has("--data-dir") || (has("snapshot") && (has("restore") || has("status")));
    let is_about_itself =
        |word: &Word| ["version", "help", "--version", "--help", "-h"].contains(&&*word.text);
    !is_local && !arguments.first().is_none_or(is_about_itself)
}

// The values that etcd refuses by themselves, whatever its other settings are.

/// The settings that list addresses to listen on.
pub(crate) const LISTEN_FLAGS: [&str; 4] = [
    "listen-peer-urls",
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-metrics-urls",
];

/// The names that Go has for cipher suites, secure or not, less `TLS_`, and two older spellings.
const CIPHER_SUITES: &str = "\
    AES_128_GCM_SHA256 AES_256_GCM_SHA384 CHACHA20_POLY1305_SHA256 \
    ECDHE_ECDSA_WITH_AES_128_CBC_SHA ECDHE_ECDSA_WITH_AES_128_CBC_SHA256 \
    ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 ECDHE_ECDSA_WITH_AES_256_CBC_SHA \
    ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 ECDHE_ECDSA_WITH_CHACHA20_POLY1305 \
    ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 ECDHE_ECDSA_WITH_RC4_128_SHA \
    ECDHE_RSA_WITH_3DES_EDE_CBC_SHA ECDHE_RSA_WITH_AES_128_CBC_SHA \
    ECDHE_RSA_WITH_AES_128_CBC_SHA256 ECDHE_RSA_WITH_AES_128_GCM_SHA256 \
    ECDHE_RSA_WITH_AES_256_CBC_SHA ECDHE_RSA_WITH_AES_256_GCM_SHA384 \
    ECDHE_RSA_WITH_CHACHA20_POLY1305 ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 \
    ECDHE_RSA_WITH_RC4_128_SHA RSA_WITH_3DES_EDE_CBC_SHA RSA_WITH_AES_128_CBC_SHA \
    RSA_WITH_AES_128_CBC_SHA256 RSA_WITH_AES_128_GCM_SHA256 RSA_WITH_AES_256_CBC_SHA \
    RSA_WITH_AES_256_GCM_SHA384 RSA_WITH_RC4_128_SHA";

/// A value that makes etcd exit, or one item of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BadValue {
    pub(crate) text: String,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// There is nothing between two commas, or after the last.
    EmptyItem,
    Scheme,
    HostAndPort,
    Path,
    /// A listen address is a name other than `localhost`.
    NotAnAddress,
    CipherSuite,
    NotOneOf(&'static str),
    /// It is not this kind of value.
    WrongKind(&'static str),
}

impl Reason {
    /// Whether etcd meets it while it parses its flags, and so even beside a configuration file.
    pub(crate) fn is_syntax(self, flag: &str) -> bool {
        matches!(self, Self::WrongKind(_))
            || self != Self::NotAnAddress
                && (flag.ends_with("-urls") || flag == "initial-cluster-state")
    }
}

/// A URL as etcd reads it, which allows more than a [`Url`](crate::value::Url) does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EtcdUrl {
    pub(crate) is_tls: bool,
    pub(crate) address: Address,
    /// `None` for a Unix socket, and if it is empty or too large.
    pub(crate) port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Ip(IpAddr),
    /// etcd compares this name as it is, without resolving it.
    Localhost,
    Name(String),
    Socket(String),
}

impl EtcdUrl {
    pub(crate) fn parse(text: &str, release: EtcdVersion) -> Result<Self, Reason> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Reason::EmptyItem);
        }
        let (scheme, rest) = text.split_once(':').ok_or(Reason::Scheme)?;
        let (is_tls, is_socket) = match &*scheme.to_ascii_lowercase() {
            "http" => (false, false),
            "https" => (true, false),
            "unix" => (false, true),
            "unixs" => (true, true),
            _ => return Err(Reason::Scheme),
        };
        if is_socket {
            // Older releases want even a socket's name to look like a host and a port.
            if release.is_before(5, 13) {
                host_and_port(rest)?;
            }
            return Ok(Self {
                is_tls,
                address: Address::Socket(rest.to_owned()),
                port: None,
            });
        }

        let (host, port) = host_and_port(rest)?;
        let address = match host.parse() {
            Ok(ip) => Address::Ip(ip),
            Err(_) if host == "localhost" => Address::Localhost,
            Err(_) => Address::Name(host.to_owned()),
        };
        Ok(Self {
            is_tls,
            address,
            port: port.parse().ok(),
        })
    }
}

/// Splits what follows a URL's `scheme:`.
fn host_and_port(rest: &str) -> Result<(&str, &str), Reason> {
    let rest = rest.strip_prefix("//").ok_or(Reason::HostAndPort)?;
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let address = authority.rsplit('@').next().unwrap_or(authority);
    let (host, port) = address.rsplit_once(':').ok_or(Reason::HostAndPort)?;
    let bracketed = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'));
    let is_malformed = bracketed.is_none() && host.contains([':', '[', ']', ' ', '{', '}', '\\']);
    if is_malformed || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        Err(Reason::HostAndPort)
    } else if !path.is_empty() {
        Err(Reason::Path)
    } else {
        Ok((bracketed.unwrap_or(host), port))
    }
}

/// The first part of a setting's value that etcd refuses. A part with a variable in it passes.
pub(crate) fn check(flag: &str, value: &str, release: EtcdVersion) -> Option<BadValue> {
    let flag = if flag == "listen-cipher-suites" {
        "cipher-suites"
    } else {
        flag
    };
    let is_list = flag.ends_with("-urls") || flag == "cipher-suites";
    let items = value.split(|c| c == ',' && is_list);
    items.filter(|item| !item.contains('$')).find_map(|item| {
        let reason = match flag {
            "initial-cluster-state" if !["new", "existing"].contains(&item) => {
                Reason::NotOneOf("new or existing")
            }
            "tls-min-version" | "tls-max-version" if !["", "TLS1.2", "TLS1.3"].contains(&item) => {
                Reason::NotOneOf("TLS1.2 or TLS1.3")
            }
            "discovery-fallback" if item == "proxy" && !release.is_before(6, 0) => {
                Reason::NotOneOf("exit")
            }
            "cipher-suites" if item.is_empty() => Reason::EmptyItem,
            "cipher-suites" if !is_cipher_suite(item) => Reason::CipherSuite,
            _ if flag.ends_with("-urls") && !value.is_empty() => {
                url_fault(item, LISTEN_FLAGS.contains(&flag), release)?
            }
            _ => return None,
        };
        let text = item.to_owned();
        Some(BadValue { text, reason })
    })
}

fn url_fault(text: &str, is_listened_on: bool, release: EtcdVersion) -> Option<Reason> {
    let url = match EtcdUrl::parse(text, release) {
        Ok(url) => url,
        Err(reason) => return Some(reason),
    };
    let has_bad_port = url.port.is_none() && !text.trim().ends_with(':');
    match url.address {
        Address::Socket(_) => None,
        Address::Name(_) if is_listened_on => Some(Reason::NotAnAddress),
        Address::Name(name) if name.is_empty() => Some(Reason::HostAndPort),
        _ => (is_listened_on && has_bad_port).then_some(Reason::HostAndPort),
    }
}

fn is_cipher_suite(name: &str) -> bool {
    let suite = name.strip_prefix("TLS_");
    CIPHER_SUITES.split(' ').any(|known| suite == Some(known))
}
