//! Makes a working member's settings, and then changes them as people do.
//!
//! Every URL is on 127.0.0.1, and a member never waits for another. So there is no start with a
//! host name, with discovery alone, or that joins a cluster.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::start::{Form, Ports, Start, variable};

const HTTP2_SUITE: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
const OTHER_SUITE: &str = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";

/// `is_recent` is whether etcd has the flags that came with 3.5.
pub(super) fn generate(seed: u64, ports: Ports, is_recent: bool) -> Start {
    let mut rng = Rng::with_seed(seed);
    let form = [
        Form::Flags,
        Form::Variables,
        Form::Mixed,
        Form::ConfigFile,
        Form::ConfigFile,
    ][rng.usize(..5)];
    let start = Start {
        ports,
        form,
        settings: BTreeMap::new(),
        arguments: Vec::new(),
        variables: Vec::new(),
        yaml: BTreeMap::new(),
        is_as_meant: true,
    };
    let mut generator = Generator {
        start,
        rng,
        is_recent,
    };
    generator.working_member();
    for _ in 0..generator.rng.usize(..4) {
        generator.harmless_change();
    }
    for _ in 0..generator.pick(&[0, 0, 1, 1, 1, 2]) {
        generator.start.is_as_meant = false;
        match generator.rng.u8(..5) {
            0 => generator.change_url(),
            1 => generator.change_cluster(),
            2 => generator.change_tls(),
            3 => generator.change_flag(),
            _ => generator.change_spelling(),
        }
    }
    generator.start
}

struct Generator {
    start: Start,
    rng: Rng,
    is_recent: bool,
}

impl Generator {
    fn working_member(&mut self) {
        let Ports { client, peer, .. } = self.start.ports;
        self.set_all(&[
            ("name", "a"),
            ("data-dir", "data"),
            ("logger", "zap"),
            ("unsafe-no-fsync", "true"),
        ]);
        self.set_all(&[("heartbeat-interval", "10"), ("election-timeout", "50")]);

        let scheme = match self.rng.u8(..6) {
            0 => "http",
            1 => {
                self.start.set("auto-tls", "true");
                "https"
            }
            _ => {
                self.set_all(&[("cert-file", "server.crt"), ("key-file", "server.key")]);
                if self.rng.bool() {
                    self.set_all(&[("trusted-ca-file", "ca.crt"), ("client-cert-auth", "true")]);
                }
                "https"
            }
        };
        let url = format!("{scheme}://127.0.0.1:{client}");
        self.set_all(&[
            ("listen-client-urls", &url),
            ("advertise-client-urls", &url),
        ]);

        let scheme = match self.rng.u8(..6) {
            0 => "http",
            1 => {
                self.start.set("peer-auto-tls", "true");
                "https"
            }
            _ => {
                self.set_all(&[
                    ("peer-cert-file", "peer.crt"),
                    ("peer-key-file", "peer.key"),
                ]);
                self.set_all(&[
                    ("peer-trusted-ca-file", "ca.crt"),
                    ("peer-client-cert-auth", "true"),
                ]);
                "https"
            }
        };
        let url = format!("{scheme}://127.0.0.1:{peer}");
        self.set_all(&[
            ("listen-peer-urls", &url),
            ("initial-advertise-peer-urls", &url),
        ]);
        self.start.set("initial-cluster", format!("a={url}"));
    }

    fn harmless_change(&mut self) {
        let Ports { spare, metrics, .. } = self.start.ports;
        let is_file = self.start.form == Form::ConfigFile;
        let scheme = self.client_scheme();
        match self.rng.u8(..15) {
            0 => self.remove("initial-cluster"),
            1 => self.start.set("initial-cluster-state", "new"),
            2 => self.edit("initial-cluster", |list| format!("{list},")),
            3 => self.edit("listen-client-urls", |url| format!(" {url}")),
            4 => self.edit("listen-client-urls", |url| format!("{url}, {url}")),
            5 => self.edit("advertise-client-urls", |url| url.replace("http", "HTTP")),
            6 => self.start.set(
                "listen-metrics-urls",
                format!("{scheme}://127.0.0.1:{metrics}"),
            ),
            7 => self.start.set(
                "cipher-suites",
                format!("{OTHER_SUITE},{HTTP2_SUITE},TLS_AES_128_GCM_SHA256"),
            ),
            8 if self.is_recent => self.start.set("tls-min-version", "TLS1.2"),
            9 if self.is_recent => {
                self.start.set(
                    "listen-client-http-urls",
                    format!("{scheme}://127.0.0.1:{spare}"),
                );
            }
            10 if self.is_recent => self.start.set("peer-cert-allowed-cn", "a"),
            // A configuration file takes the place of even a flag with its variable.
            11 if is_file => {
                self.start.arguments.push("--name=b".to_owned());
                self.start
                    .variables
                    .push((variable("name"), "c".to_owned()));
                self.start
                    .variables
                    .push((variable("auto-tls"), "maybe".to_owned()));
            }
            12 if is_file => {
                let word = self.pick(&["yes", "True", "on", "y"]);
                self.start
                    .yaml
                    .insert("peer-client-cert-auth", word.to_owned());
            }
            13 if !is_file && self.start.settings.contains_key("client-cert-auth") => {
                let word = self.pick(&["1", "t", "True", "TRUE"]);
                self.start.set("client-cert-auth", word);
            }
            _ => self
                .start
                .variables
                .push((variable("cluster-domain"), "any".to_owned())),
        }
    }

    fn change_url(&mut self) {
        let Ports {
            client,
            peer,
            spare,
            ..
        } = self.start.ports;
        let flag = self.pick(&[
            "listen-client-urls",
            "listen-peer-urls",
            "advertise-client-urls",
            "initial-advertise-peer-urls",
        ]);
        let (scheme, port) = (
            self.pick(&["http", "https"]),
            self.pick(&[client, peer, spare]),
        );
        let other = format!("{scheme}://127.0.0.1:{port}");
        match self.rng.u8(..14) {
            0 => self.edit(flag, |url| format!("{url}/")),
            1 => self.edit(flag, |url| format!("{url},")),
            2 => self.edit(flag, |url| format!("'{url}'")),
            3 => self.edit(flag, |url| format!("{url} {url}")),
            4 => self.edit(flag, |url| format!("{url},{url}")),
            5 => self.edit(flag, |url| format!("{url},{other}")),
            6 => {
                let malformed = self.pick(&["", "tcp://", "https:/", "https//"]);
                self.start.set(flag, format!("{malformed}127.0.0.1:{port}"));
            }
            7 => self.start.set(flag, format!("{scheme}://127.0.0.1")),
            8 => self.start.set(flag, format!("{other}0000")),
            9 => self
                .start
                .set("advertise-client-urls", format!("{scheme}://:{client}")),
            10 => self.remove("advertise-client-urls"),
            11 => self.start.set("listen-metrics-urls", other),
            12 => self.start.set("listen-client-http-urls", other),
            _ => self.start.set(flag, other),
        }
    }

    fn change_cluster(&mut self) {
        let Ports { peer, spare, .. } = self.start.ports;
        let (scheme, port) = (self.pick(&["http", "https"]), self.pick(&[peer, spare]));
        let other = format!("{scheme}://127.0.0.1:{port}");
        match self.rng.u8(..13) {
            0 => self.start.set("name", "b"),
            1 => self.remove("name"),
            2 => {
                self.remove("name");
                self.remove("initial-cluster");
            }
            3 => self.start.set("initial-cluster", format!("a={other}")),
            4 => self.start.set("initial-cluster", other),
            5 => self.start.set("initial-cluster", ""),
            6 => self.edit("initial-cluster", |list| format!(" {list}")),
            7 => self.edit("initial-cluster", |list| format!("{list}/")),
            8 => self.edit("initial-cluster", |list| format!("{list},a={other}")),
            9 => {
                let members = format!("a={other},b={other}");
                self.start.set("initial-cluster", members);
            }
            10 => {
                let state = self.pick(&["New", "exists", "new ", ""]);
                self.start.set("initial-cluster-state", state);
            }
            11 => self.remove("initial-advertise-peer-urls"),
            _ => {
                self.start.set("initial-cluster", format!("a={other}"));
                self.start
                    .set("discovery", format!("http://127.0.0.1:{spare}"));
            }
        }
        // With discovery alone, etcd would wait for the service.
        let settings = &self.start.settings;
        if settings.get("initial-cluster").is_none_or(String::is_empty) {
            self.remove("discovery");
        }
    }

    fn change_tls(&mut self) {
        let file = self.pick(&[
            "cert-file",
            "key-file",
            "trusted-ca-file",
            "peer-cert-file",
            "peer-key-file",
            "peer-trusted-ca-file",
        ]);
        match self.rng.u8(..13) {
            0 => self.remove(file),
            1 => {
                let path = self.pick(&[
                    "absent",
                    "outgoing.key",
                    "outgoing.crt",
                    ".",
                    "",
                    "./ca.crt ",
                ]);
                self.start.set(file, path);
            }
            2 => {
                for flag in self.pick(&[
                    ["cert-file", "key-file"],
                    ["peer-cert-file", "peer-key-file"],
                ]) {
                    self.remove(flag);
                }
            }
            3 => self.set_all(&[
                ("peer-cert-allowed-cn", "a"),
                ("peer-cert-allowed-hostname", "127.0.0.1"),
            ]),
            4 | 5 => {
                let spaced = format!("{HTTP2_SUITE}, {OTHER_SUITE}");
                let ended = format!("{HTTP2_SUITE},");
                let openssl = "ECDHE-ECDSA-AES128-GCM-SHA256";
                let suites = self.pick(&[
                    OTHER_SUITE,
                    OTHER_SUITE,
                    "TLS_AES_128_GCM_SHA256",
                    openssl,
                    &spaced,
                    &ended,
                    "",
                ]);
                self.start.set("cipher-suites", suites);
            }
            6 => {
                let flag = self.pick(&["tls-min-version", "tls-max-version"]);
                let version = self.pick(&["TLS1.1", "TLS1.2", "TLS1.3", "TLS13", "tls1.2"]);
                self.start.set(flag, version);
            }
            7 => self.set_all(&[("tls-min-version", "TLS1.3"), ("tls-max-version", "TLS1.2")]),
            8 => self.set_all(&[
                ("tls-min-version", "TLS1.3"),
                ("cipher-suites", HTTP2_SUITE),
            ]),
            9 => {
                let (certificate, key) = self.pick(&[
                    ("client-cert-file", "client-key-file"),
                    ("peer-client-cert-file", "peer-client-key-file"),
                ]);
                let path = self.pick(&["outgoing.key", "peer.key", ""]);
                self.set_all(&[(certificate, "outgoing.crt"), (key, path)]);
            }
            10 => {
                let flag = self.pick(&["auto-tls", "peer-auto-tls"]);
                let value = self.pick(&["true", "false"]);
                self.start.set(flag, value);
            }
            11 => self.set_all(&[("auto-tls", "true"), ("self-signed-cert-validity", "0")]),
            _ => self.start.set("ca-file", "ca.crt"),
        }
    }

    /// A flag of some release with any kind of value, which may be misspelt or in the wrong place.
    fn change_flag(&mut self) {
        let mut flag = self
            .pick(&[
                "--auto-compaction-retention=1",
                "--snapshot-count=1000",
                "--snapshot-count=10k",
                "--snapshot-count",
                "--grpc-keepalive-interval=1h30m",
                "--grpc-keepalive-interval=30",
                "--grpc-keepalive-timeout=1d",
                "--pre-vote",
                "--enable-v2=false",
                "--debug",
                "--log-format=json",
                "--feature-gates=",
                "--experimental-compaction-batch-limit=100",
                "--compaction-batch-limit=100",
                "--backend-bbolt-freelist-type=map",
                "--experimental-backend-bbolt-freelist-type=map",
                "--peer-skip-client-san-verification",
                "--experimental-peer-skip-client-san-verification",
                "--raft-read-timeout=5s",
                "--socket-reuse-address",
                "--max-learners=1",
                "--cacert=ca.crt",
                "--",
            ])
            .to_owned();
        let name_end = flag.find('=').unwrap_or(flag.len());
        match self.rng.u8(..6) {
            0 if name_end > 4 => drop(flag.remove(self.rng.usize(3..name_end))),
            1 => flag = flag.replace('=', " "),
            2 if name_end > 2 => flag = flag[2..].to_owned(),
            3 => {
                return self
                    .start
                    .arguments
                    .extend(flag.split('=').map(str::to_owned));
            }
            _ => {}
        }
        self.start.arguments.push(flag);
    }

    /// Mistakes in how a setting is written.
    fn change_spelling(&mut self) {
        let switch = self.pick(&["client-cert-auth", "peer-client-cert-auth", "auto-tls"]);
        match self.rng.u8(..7) {
            0 => {
                let word = self.pick(&["yes", "tRue", "enabled", "0", ""]);
                self.start.set(switch, word);
            }
            1 => self
                .start
                .arguments
                .extend([format!("--{switch}"), "true".to_owned()]),
            2 => {
                let argument = self.pick(&[
                    "--listen-client-url=",
                    "--initial-clusters=",
                    "--peer-cert=peer.crt",
                    "--cert_file=server.crt",
                    "--initial-cluster-state=old",
                    "--advertise-client-urls=127.0.0.1",
                    "--name a",
                    "",
                ]);
                self.start.arguments.push(argument.to_owned());
            }
            3 => {
                let value = self.pick(&["t", ""]);
                self.start
                    .arguments
                    .push("--initial-cluster-token=t".to_owned());
                self.start
                    .variables
                    .push((variable("initial-cluster-token"), value.to_owned()));
            }
            4 => {
                self.start.form = Form::ConfigFile;
                self.start.set(switch, "true");
                let word = self.pick(&["'true'", "\"false\"", "1", "[true]", "{}", "~"]);
                self.start.yaml.insert(switch, word.to_owned());
            }
            5 => {
                self.start.form = Form::ConfigFile;
                let flag =
                    self.pick(&["listen-client-urls", "initial-cluster", "cert-file", "name"]);
                let value = self.start.settings.get(flag).cloned().unwrap_or_default();
                let yaml = self.pick(&["[VALUE]", "{key: VALUE}"]);
                self.start
                    .yaml
                    .insert(flag, yaml.replace("VALUE", &format!("{value:?}")));
            }
            _ => {
                self.start.form = Form::ConfigFile;
                let flag = self.pick(&["cipher-suites", "peer-cert-allowed-cn"]);
                self.start.set(flag, HTTP2_SUITE);
                self.start.yaml.insert(flag, HTTP2_SUITE.to_owned());
            }
        }
    }

    fn client_scheme(&self) -> &'static str {
        if self.start.settings["listen-client-urls"].contains("https") {
            "https"
        } else {
            "http"
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn set_all(&mut self, settings: &[(&'static str, &str)]) {
        for (flag, value) in settings {
            self.start.set(flag, *value);
        }
    }

    fn edit(&mut self, flag: &str, change: impl FnOnce(&str) -> String) {
        if let Some(value) = self.start.settings.get_mut(flag) {
            *value = change(value);
        }
    }

    fn remove(&mut self, flag: &str) {
        self.start.settings.remove(flag);
    }
}
