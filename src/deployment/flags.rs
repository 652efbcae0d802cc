//! A command's flags and variables, read as Go's `flag` package and etcd read them.

use super::clients::{CLIENTS, Client, ETCDCTL, Form, GRPC_PROXY, Program};
use super::fault::FaultKind;
use super::invocation::{Invocation, Style, is_about_tls, variable_of};
use super::setting::{Environment, Origin, Setting, Word};
use super::values;
use super::version::EtcdVersion;
use crate::text::{HIDDEN_KEY, hide_secrets, nearest};

/// Flags that take no value after a space, with or without `experimental-` before them.
const SWITCHES: [&str; 24] = [
    "auto-tls",
    "client-cert-auth",
    "debug",
    "enable-grpc-gateway",
    "enable-log-rotation",
    "enable-pprof",
    "enable-v2",
    "etcd-insecure",
    "force-new-cluster",
    "initial-corrupt-check",
    "initial-election-tick-advance",
    "insecure",
    "insecure-skip-tls-verify",
    "insecure-transport",
    "memory-mlock",
    "next-cluster-version-compatible",
    "peer-auto-tls",
    "peer-client-cert-auth",
    "peer-skip-client-san-verification",
    "pre-vote",
    "socket-reuse-address",
    "socket-reuse-port",
    "strict-reconfig-check",
    "unsafe-no-fsync",
];

/// Flags whose repetitions add up. Of any other, the last one counts.
const LISTS: [&str; 4] = [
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
pub(super) fn tls_flags(version: EtcdVersion) -> Vec<&'static str> {
    let mut flags = vec![
        "cert-file",
        "key-file",
        "trusted-ca-file",
        "client-cert-auth",
        "client-crl-file",
        "auto-tls",
        "peer-cert-file",
        "peer-key-file",
        "peer-trusted-ca-file",
        "peer-client-cert-auth",
        "peer-crl-file",
        "peer-auto-tls",
        "peer-cert-allowed-cn",
    ];
    if version.is_before(4, 0) {
        flags.extend(["ca-file", "peer-ca-file"]);
    } else {
        flags.extend(["client-cert-allowed-hostname", "peer-cert-allowed-hostname"]);
    }
    if !version.is_before(5, 0) {
        flags.extend(["client-cert-file", "client-key-file"]);
        flags.extend(["peer-client-cert-file", "peer-client-key-file"]);
        flags.push("self-signed-cert-validity");
    }
    if version.has_backport(25, 8) {
        flags.extend(["tls-min-version", "tls-max-version"]);
    }
    flags
}

/// The flags about URLs, the cluster and cipher suites that a release of etcd has.
fn network_flags(version: EtcdVersion) -> Vec<&'static str> {
    let mut flags = vec![
        "advertise-client-urls",
        "cipher-suites",
        "force-new-cluster",
        "initial-advertise-peer-urls",
        "initial-cluster",
        "initial-cluster-state",
        "initial-cluster-token",
        "listen-client-urls",
        "listen-metrics-urls",
        "listen-peer-urls",
        "next-cluster-version-compatible",
        // Still taken, and ignored.
        "cluster-active-size",
        "cluster-remove-delay",
        "cluster-sync-interval",
    ];
    if version.has_backport(25, 8) {
        flags.push("listen-client-http-urls");
    }
    flags
}

fn is_about_network(flag: &str) -> bool {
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
pub(super) struct Recognised {
    pub(super) program: Program,
    client: Option<&'static Client>,
}

impl Recognised {
    pub(super) const ETCD: Self = Self {
        program: Program::Etcd,
        client: None,
    };

    pub(super) const ETCDCTL: Self = Self::client(&ETCDCTL);

    /// By the program's file name. Its arguments tell etcd from its subcommands.
    pub(super) fn by_name(name: &str, arguments: &[Word]) -> Option<Self> {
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
    pub(super) fn by_flags(arguments: &[Word]) -> Option<Self> {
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

    pub(super) fn run(
        &self,
        origin: &Origin,
        arguments: &[Word],
        environment: &Environment,
        version: Option<EtcdVersion>,
    ) -> Invocation {
        let mut run = Invocation::new(self.program, origin, version);
        run.client = self.client;
        let config_file = environment.get("ETCD_CONFIG_FILE");
        let has_config_file = config_file.is_some_and(|path| !path.text.is_empty())
            || arguments
                .iter()
                .any(|word| flag_name(word) == Some("config-file"));
        let mut reader = Reader {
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
            _ => {}
        }
        run
    }
}

/// Whether the variables are those of an etcd server.
pub(super) fn configure_server(environment: &Environment) -> bool {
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

struct Reader<'a> {
    run: &'a mut Invocation,
    /// With one, etcd parses its flags and then discards them, and never looks at its variables.
    has_config_file: bool,
}

impl Reader<'_> {
    fn read_flags(&mut self, arguments: &[Word]) {
        let is_etcd = self.run.program == Program::Etcd;
        let mut arguments = arguments.iter().peekable();
        while let Some(argument) = arguments.next() {
            let origin = &argument.origin;
            let Some(flag) = flag_name(argument) else {
                // The others have subcommands, and an unknown variable may hold flags or nothing.
                if is_etcd && argument.text.contains('$') {
                    self.run.add_fault(FaultKind::Opaque, origin);
                } else if is_etcd {
                    self.run
                        .add_fault(FaultKind::Stray(argument.text.clone()), origin);
                }
                continue;
            };

            let value = match argument.text.split_once('=') {
                Some((_, value)) => value,
                None => arguments
                    .next_if(|next| !next.text.starts_with('-') && !is_switch(flag))
                    .map_or("true", |next| &next.text),
            };
            let setting = Setting::new(format!("--{flag}"), &origin.word(value));
            if (flag.contains(' ') || self.lacks_flag(flag)) && !flag.contains('$') {
                self.run
                    .add_fault(FaultKind::UnknownFlag(setting.name), origin);
            } else {
                self.set(flag, setting);
            }
        }
    }

    fn read_variables(&mut self, prefix: &'static str, environment: &Environment) {
        let has_tls_flag = self.run.has_tls_setting();
        let refuses_both = !self.has_config_file && !self.run.release().is_before(4, 0);
        for (name, value) in environment {
            let Some(suffix) = name.strip_prefix(prefix) else {
                continue;
            };
            let flag = suffix.to_ascii_lowercase().replace('_', "-");
            if *name != variable_of(prefix, &flag) {
                continue;
            } else if self.run.is_given(&flag) {
                // Even an empty variable counts here.
                if refuses_both {
                    self.run
                        .add_fault(FaultKind::Shadowed(name.clone()), &value.origin);
                }
            } else if value.text.is_empty() {
                continue;
            } else if !self.lacks_flag(&flag) {
                let setting = Setting::new(name, value);
                if self.has_config_file {
                    self.run.settings.insert(flag, setting);
                } else {
                    self.set(&flag, setting);
                }
                if !has_tls_flag {
                    self.run.style = Style::FlagVariables(prefix);
                }
            } else if let Some(meant) = self.flag_meant_by(&flag) {
                // Scripts have variables of their own beside etcd's.
                let is_set = self.run.is_given(&meant);
                let (name, meant) = (name.clone(), variable_of(prefix, &meant));
                if !environment.contains_key(&meant) && !has_tls_flag && !is_set {
                    let kind = FaultKind::UnknownVariable { name, meant };
                    self.run.add_fault(kind, &value.origin);
                }
            }
        }
    }

    /// Only etcd's flags are listed, and only those about TLS, URLs and the cluster.
    fn lacks_flag(&self, flag: &str) -> bool {
        let release = self.run.release();
        self.run.program == Program::Etcd
            && (is_about_tls(flag) || is_about_network(flag))
            && !flag.starts_with("discovery-")
            && !tls_flags(release).contains(&flag)
            && !network_flags(release).contains(&flag)
    }

    /// What the writer of a variable that etcd does not have may have meant.
    fn flag_meant_by(&self, flag: &str) -> Option<String> {
        let release = self.run.release();
        if let Some(port) = flag.strip_suffix("ca-file") {
            Some(format!("{port}trusted-ca-file"))
        } else if is_about_tls(flag) && (flag.ends_with("-file") || flag.ends_with("-auth")) {
            nearest(flag, tls_flags(release)).map(str::to_owned)
        } else {
            let known = nearest(flag, network_flags(release))?;
            (strsim::osa_distance(known, flag) <= 2).then(|| known.to_owned())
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
        let booleans = "1 t T true True TRUE 0 f F false False FALSE";
        if is_switch(flag) && !booleans.split(' ').any(|word| word == value) && !value.contains('$')
        {
            return Some(FaultKind::NotBoolean(name.clone()));
        }
        let is_padded = is_about_tls(flag) && value.contains('/') && value != value.trim();
        if is_padded && !self.has_config_file {
            return Some(FaultKind::Padded(name.clone()));
        }
        if self.run.program != Program::Etcd {
            return None;
        }
        let value = values::check(flag, value, self.run.release())?;
        let setting = name.clone();
        (!self.has_config_file || value.reason.is_syntax(flag))
            .then_some(FaultKind::BadValue { setting, value })
    }
}

fn is_switch(flag: &str) -> bool {
    SWITCHES.contains(&flag.strip_prefix("experimental-").unwrap_or(flag))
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
