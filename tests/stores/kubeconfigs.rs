//! Kubeconfigs that a seed generates, given to kubectl and to us. Both must reach the same server by
//! the same way with the same credentials, or both must give up.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{Certificate, KeyAlgorithm, KeyEncoding, Keyset, Request};
use fastrand::Rng;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::fixture::Site;
use crate::proxy::{listen, read_request, response, serve};
use crate::support::{Outcome, program, run};

const EXEC: &str = "client.authentication.k8s.io/v1";

/// A plugin whose token tells what it was asked and given.
const PLUGIN: &str = r#"#!/bin/sh
case $KUBERNETES_EXEC_INFO in *'"audience":"lab"'*) told=told ;; esac
printf '{"apiVersion": "%s", "kind": "ExecCredential", "status": {"token": "%s"}}' "$1" "plugin-$WORD-$told"
"#;

/// An API server with two proxies, and a project whose store is there.
struct Lab {
    site: Site,
    /// What the server and the proxies have seen.
    seen: Arc<Mutex<Vec<String>>>,
    tls: u16,
    plain: u16,
    http_proxy: u16,
    socks_proxy: u16,
}

impl Lab {
    fn new() -> Self {
        let (site, now) = (in_a_cluster(), OffsetDateTime::now_utc());
        let write = |name: &str, content: &str| site.folder.write(format!("conf/{name}"), content);
        let [ca, other] = ["ca", "other"].map(|name| {
            let ca = Keyset::generate(name, KeyAlgorithm::EcdsaP256, now).unwrap();
            write(&format!("{name}.crt"), &ca.trust_bundle().to_pem());
            ca
        });
        let both = other.trust_bundle().to_pem() + &ca.trust_bundle().to_pem();
        write("both.crt", &both);
        let hosts = ["127.0.0.1", "localhost", "api.test"].map(|host| host.parse().unwrap());
        let server = hosts
            .into_iter()
            .fold(Request::server("api"), Request::host);
        for (name, request) in [("api", server), ("me", Request::client("me"))] {
            let leaf = ca.issue(&request, now).unwrap();
            let key = leaf.private_key().expose_pem(KeyEncoding::Traditional);
            write(&format!("{name}.crt"), &leaf.chain_pem());
            write(&format!("{name}.key"), &key);
        }
        write("token", "from-a-file\n");
        write("blank", "\n");
        let status = json!({"clientCertificateData": site.folder.read("conf/me.crt"), "clientKeyData": site.folder.read("conf/me.key"), "token": "beside-a-pair"});
        let answer = json!({"apiVersion": EXEC, "kind": "ExecCredential", "status": status});
        write("pair.json", &answer.to_string());
        site.folder
            .run(
                "chmod",
                &format!("+x {}", write("plugin", PLUGIN).display()),
            )
            .ok();

        let seen = Arc::new(Mutex::new(Vec::new()));
        let recorder = || {
            let seen = Arc::clone(&seen);
            move |event: String| seen.lock().unwrap().push(event)
        };
        let (config, record) = (server_config(&site.folder.path("conf")), recorder());
        let tls = listen(move |client| {
            let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = StreamOwned::new(connection, client);
            let (head, _) = read_request(&mut stream)?;
            let leaf = stream.conn.peer_certificates().map(|chain| &chain[0]);
            let subject =
                leaf.map(|leaf| Certificate::from_der(leaf).unwrap().subject().to_string());
            record(format!("TLS as {subject:?}: {}", summary(&head)));
            stream.write_all(&response("403 Forbidden", "{}")?)?;
            stream.conn.send_close_notify();
            stream.flush()
        });
        let record = recorder();
        let plain = serve(move |head, _| {
            record(format!("in the clear: {}", summary(head)));
            response("403 Forbidden", "{}")
        });
        let record = recorder();
        let http_proxy = listen(move |mut client| {
            let (head, _) = read_request(&mut client)?;
            record(format!("HTTP proxy: {}", summary(&head)));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            splice(client, tls)
        });
        let record = recorder();
        let socks_proxy = listen(move |mut client| {
            record(format!("SOCKS proxy: {}", socks_handshake(&mut client)?));
            splice(client, tls)
        });
        Self {
            site,
            seen,
            tls,
            plain,
            http_proxy,
            socks_proxy,
        }
    }

    /// What arrives first when `command` runs with these variables. It is empty if no request does.
    fn observe(
        &self,
        mut command: std::process::Command,
        variables: &[(&str, String)],
    ) -> (Vec<String>, Outcome) {
        let outcome = run(command.envs(variables.iter().cloned()));
        let mut seen = std::mem::take(&mut *self.seen.lock().unwrap());
        let request = seen.iter().position(|event| !event.contains(" proxy: "));
        seen.truncate(request.map_or(0, |at| at + 1));
        (seen, outcome)
    }

    fn data(&self, file: &str) -> String {
        STANDARD.encode(self.site.folder.bytes(format!("conf/{file}")))
    }

    fn proxy(&self, rng: &mut Rng) -> String {
        let (http, socks) = (self.http_proxy, self.socks_proxy);
        pick(
            rng,
            [
                format!("http://127.0.0.1:{http}"),
                format!("http://me:p%40ss@127.0.0.1:{http}/"),
                format!("socks5://127.0.0.1:{socks}"),
                format!("socks5://me:p%40ss@127.0.0.1:{socks}"),
            ],
        )
    }

    /// Go never takes the environment's proxy for `localhost`, but does for it in capitals.
    fn cluster(&self, rng: &mut Rng) -> Value {
        let host = pick(rng, ["127.0.0.1", "localhost", "LOCALHOST", "LOCALHOST"]);
        let path = pick(rng, ["", "", "/", "/k8s/clusters/c-1", "/k8s/?x=1"]);
        let mut cluster = json!({"server": format!("https://{host}:{}{path}", self.tls)});
        if rng.u8(..12) == 0 {
            return json!({"server": format!("{}127.0.0.1:{}", pick(rng, ["http://", ""]), self.plain)});
        }
        let wrapped = self.data("both.crt").replacen("LS0t", "LS0t\n", 1);
        merge(
            &mut cluster,
            pick(
                rng,
                [
                    json!({"certificate-authority": "ca.crt"}),
                    json!({"certificate-authority": self.site.folder.path("conf/both.crt"), "certificate-authority-data": ""}),
                    json!({"certificate-authority-data": self.data("ca.crt"), "certificate-authority": ""}),
                    json!({"certificate-authority-data": wrapped, "insecure-skip-tls-verify": false}),
                    json!({"certificate-authority": "../conf/api.crt"}),
                    json!({"insecure-skip-tls-verify": true, "certificate-authority": null}),
                ],
            ),
        );
        if rng.u8(..4) == 0 {
            cluster["proxy-url"] = json!(self.proxy(rng));
        }
        if rng.u8(..3) == 0 {
            merge(
                &mut cluster,
                pick(
                    rng,
                    [
                        json!({"tls-server-name": "api.test"}),
                        json!({"tls-server-name": "", "proxy-url": ""}),
                        json!({"disable-compression": true, "later-field": [1]}),
                        json!({"tls-server-name": "other.test"}),
                        json!({"certificate-authority": "other.crt"}),
                        json!({"certificate-authority": "missing.crt"}),
                        json!({"insecure-skip-tls-verify": true}),
                        json!({"proxy-url": "ftp://127.0.0.1"}),
                    ],
                ),
            );
        }
        cluster["extensions"] = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}]);
        cluster
    }

    fn user(&self, rng: &mut Rng) -> Value {
        let beta = format!("{EXEC}beta1");
        let variables = json!([{"name": "WORD", "value": "set"}]);
        let ways = [
            json!({"token": "inline"}),
            json!({"tokenFile": "token"}),
            json!({"tokenFile": "token", "token": ""}),
            json!({"tokenFile": "token", "token": "inline"}),
            json!({"tokenFile": "missing", "token": "inline"}),
            json!({"tokenFile": "blank"}),
            json!({"username": "me", "password": "secret"}),
            json!({"client-certificate": "me.crt", "client-key": "me.key"}),
            json!({"client-certificate-data": self.data("me.crt"), "client-key-data": self.data("me.key")}),
            json!({"client-certificate-data": self.data("me.crt"), "client-key": "me.key"}),
            json!({"client-certificate": "me.crt", "client-key": "api.key"}),
            json!({"client-key": "me.key", "token": "inline"}),
            json!({"exec": {"apiVersion": beta, "command": "./plugin", "args": [beta], "env": null}}),
            json!({"exec": {"apiVersion": EXEC, "command": "./plugin", "args": [EXEC], "env": variables, "interactiveMode": "IfAvailable", "provideClusterInfo": true}}),
            json!({"exec": {"apiVersion": EXEC, "command": "cat", "args": ["conf/pair.json"], "interactiveMode": "Never"}}),
            json!({"exec": {"apiVersion": EXEC, "command": "./plugin", "args": [beta], "interactiveMode": "Never"}}),
        ];
        let mut user = json!({});
        for _ in 0..pick(rng, [1, 1, 2]) {
            merge(&mut user, pick(rng, ways.clone()));
        }
        if rng.u8(..4) == 0 {
            merge(
                &mut user,
                pick(
                    rng,
                    [
                        json!({"as": "you"}),
                        json!({"as": "", "as-groups": null}),
                        json!({"as": "you", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/scope": ["x"]}}),
                        json!({"as-groups": ["a"]}),
                    ],
                ),
            );
        }
        user
    }

    /// Writes one to three files, and returns the variables that go with them.
    fn generate(&self, rng: &mut Rng) -> Vec<(&'static str, String)> {
        let count = rng.usize(1..=3);
        let mut files =
            vec![json!({"current-context": pick(rng, [json!(""), json!(null)])}); count];
        let context =
            json!({"cluster": "lab", "user": "lab", "namespace": pick(rng, ["", "team"])});
        // A later file may define each name again, and must lose.
        for round in 0..2 {
            for (list, field, value) in [
                ("clusters", "cluster", self.cluster(rng)),
                ("users", "user", self.user(rng)),
                ("contexts", "context", context.clone()),
            ] {
                if round == 0 || rng.bool() {
                    files[rng.usize(..count)][list] =
                        json!([{"name": "unused", field: null}, {"name": "lab", field: value}]);
                }
            }
        }
        files[rng.usize(..count)]["current-context"] = json!("lab");
        if rng.u8(..10) == 0 {
            files[rng.usize(..count)]["current-context"] = json!("gone");
        }

        let mut paths = vec![pick(rng, ["", "conf/missing", "conf/blank"]).to_owned()];
        for (index, mut file) in files.into_iter().enumerate() {
            if rng.bool() {
                merge(
                    &mut file,
                    json!({"apiVersion": "v1", "kind": "Config", "preferences": {}}),
                );
            }
            let fields = file.as_object().unwrap().iter();
            let yaml = String::from_iter(fields.map(|(name, value)| format!("{name}: {value}\n")));
            let text = pick(
                rng,
                [
                    file.to_string(),
                    format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
                    format!("current-context: repeated\n{yaml}")
                        .replace("current-context: null", "current-context:"),
                    format!("---\n{yaml}---\ncurrent-context: second\n"),
                    yaml,
                ],
            );
            paths.push(format!("conf/config-{index}"));
            self.site.folder.write(&paths[index + 1], text);
        }

        let mut variables = vec![
            ("KUBECONFIG", paths.join(":")),
            ("PATH", "/usr/bin:/bin".to_owned()),
        ];
        if rng.bool() {
            let bare = format!("127.0.0.1:{}", self.http_proxy);
            let proxy = if rng.u8(..4) == 0 {
                bare
            } else {
                self.proxy(rng)
            };
            variables.push((
                pick(
                    rng,
                    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "ALL_PROXY"],
                ),
                proxy,
            ));
            let with_port = format!("localhost:{}", self.tls);
            let exempt = pick(
                rng,
                [
                    "",
                    "",
                    "*",
                    "a.test, localhost",
                    ".localhost",
                    "localhost:1",
                    "127.0.0.0/8",
                    &with_port,
                ],
            );
            variables.push((pick(rng, ["NO_PROXY", "no_proxy"]), exempt.to_owned()));
        }
        variables
    }
}

#[test]
fn we_read_a_kubeconfig_as_kubectl_does() {
    let Some(kubectl) = program("kubectl") else {
        return;
    };
    let count = std::env::var("PKI_TEST_KUBECONFIGS").map_or(150, |count| count.parse().unwrap());
    let (lab, mut tally, mut differences) = (Lab::new(), BTreeMap::new(), Vec::new());
    for seed in 0..count {
        let variables = lab.generate(&mut Rng::with_seed(seed));
        let mut theirs = lab.site.command(kubectl.to_str().unwrap());
        theirs.args(["version", "--request-timeout=10s"]);
        let (expected, their_outcome) = lab.observe(theirs, &variables);
        let (seen, outcome) = lab.observe(lab.site.pki_command("status"), &variables);
        let outcome = outcome.exits(2).never_says("panicked");
        let verdict = match expected.len() {
            _ if seen != expected => {
                differences.push(format!(
                    "seed {seed}: {expected:?} {their_outcome:?}\nbut {seen:?} {}",
                    outcome.text()
                ));
                "differ"
            }
            0 => "both give up",
            1 => "same request",
            _ => "same request through the same proxy",
        };
        *tally.entry(verdict).or_insert(0) += 1;
    }
    println!("{count} kubeconfigs: {tally:?}");
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert_eq!(tally.len(), 3, "{tally:?}");
}

#[test]
fn an_odd_kubeconfig_works_or_names_its_fault() {
    let lab = Lab::new();
    let url = format!("https://127.0.0.1:{}", lab.tls);
    let exec = |mode: &str| json!({"exec": {"apiVersion": EXEC, "command": "./gone", "installHint": "Get it from IT.", "interactiveMode": mode}});
    for (server, user, expected) in [
        (&*url, json!({"token": "hunter2\n"}), "403 Forbidden"),
        (
            &url,
            json!({"auth-provider": {"name": "oidc", "config": {"id-token": "hunter2"}}}),
            "403 Forbidden",
        ),
        (
            &url,
            json!({"token": "hunter2\nhunter2"}),
            "the kubeconfig's token has a line break",
        ),
        (&url, json!({"token": ["hunter2"]}), "is not a kubeconfig"),
        (&url, json!({"as": "a\nb"}), "`as` fields cannot be sent"),
        (
            &url,
            json!({"client-certificate-data": "hunter2!"}),
            "`client-certificate-data` is not base64",
        ),
        (
            &url,
            json!({"auth-provider": {"name": "gcp"}}),
            "use an `exec` plugin",
        ),
        (&url, exec("Never"), "Get it from IT"),
        (&url, exec("Always"), "needs a terminal"),
        ("", json!({}), "`server` is not a URL"),
        ("/api", json!({}), "`server` is not a URL"),
        (
            "https://me:hunter2@127.0.0.1:port",
            json!({}),
            "`server` is not a URL",
        ),
    ] {
        let config = kubeconfig(
            json!({"server": server, "certificate-authority": "ca.crt"}),
            user,
        );
        let file = lab.site.folder.write("conf/odd", config.to_string());
        run(lab
            .site
            .pki_command("status --full")
            .env("KUBECONFIG", file)
            .env("COLUMNS", "999"))
        .exits(2)
        .says(expected)
        .never_says("hunter2");
    }
}

#[test]
fn a_plugin_is_asked_again_when_its_token_has_expired() {
    let lab = Lab::new();
    for (expiry, runs) in [("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 3)] {
        let answer = json!({"apiVersion": EXEC, "kind": "ExecCredential", "status": {"token": "t", "expirationTimestamp": expiry}});
        let log = lab.site.folder.write("runs", "");
        let script = format!("echo >>{}; echo '{answer}'", log.display());
        let user = json!({"exec": {"apiVersion": EXEC, "command": "/bin/sh", "args": ["-c", script], "interactiveMode": "Never"}});
        let cluster = json!({"server": format!("https://127.0.0.1:{}", lab.tls), "certificate-authority": "ca.crt", "proxy-url": format!("http://127.0.0.1:{}", lab.http_proxy)});
        let file = lab
            .site
            .folder
            .write("conf/expiring", kubeconfig(cluster, user).to_string());
        let client = etcd_pki::KubernetesClient::from_kubeconfig(file).unwrap();
        let store = etcd_pki::KubernetesStore::new(client, "kubernetes://pki/demo").unwrap();
        for _ in 0..2 {
            let error = etcd_pki::Store::list(&store).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::PermissionDenied, "{error}");
        }
        assert_eq!(lab.site.folder.read("runs").len(), runs);
    }
}

#[test]
fn a_server_that_sheds_load_is_asked_again_when_it_says() {
    for (seconds, expected, least) in [(4, "403 Forbidden", 4), (60, "429 Too Many Requests", 0)] {
        let start = Instant::now();
        let port = serve(move |_, _| match start.elapsed().as_secs() < seconds {
            true => response(
                &format!("429 Too Many Requests\r\nretry-after: {seconds}"),
                "",
            ),
            false => response("403 Forbidden", ""),
        });
        let site = in_a_cluster();
        let config = kubeconfig(
            json!({"server": format!("http://127.0.0.1:{port}")}),
            json!({}),
        );
        let file = site.folder.write("config", config.to_string());
        site.with("KUBECONFIG", file)
            .pki("status")
            .exits(2)
            .says(expected);
        assert!((Duration::from_secs(least)..Duration::from_secs(19)).contains(&start.elapsed()));
    }
}

pub(crate) fn in_a_cluster() -> Site {
    let mut site = Site::in_a_folder("");
    site.url = "kubernetes://pki/demo".to_owned();
    site.set_spec("");
    site
}

pub(crate) fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": user}],
    })
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

fn merge(target: &mut Value, more: Value) {
    let fields = more.as_object().unwrap().clone();
    target.as_object_mut().unwrap().extend(fields);
}

/// Of a request, the path before the API's own and the headers that say who is asking.
fn summary(head: &str) -> String {
    let target = head.split(' ').nth(1).unwrap_or_default();
    let prefix = target
        .split("/api/")
        .next()
        .unwrap()
        .split("/version")
        .next()
        .unwrap();
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value));
    let mut headers =
        Vec::from_iter(headers.filter(|(name, _)| {
            name.ends_with("authorization") || name.starts_with("impersonate-")
        }));
    headers.sort();
    format!("{prefix} {headers:?}")
}

fn server_config(folder: &Path) -> Arc<ServerConfig> {
    let read = |name: &str| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
    roots.add(read("ca.crt")).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let key = PrivateKeyDer::from_pem_file(folder.join("api.key")).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap())
        .with_single_cert(vec![read("api.crt")], key);
    Arc::new(config.unwrap())
}

/// Answers a client as RFC 1928 and RFC 1929 say. Returns its login, and where it wants to go.
fn socks_handshake(client: &mut TcpStream) -> io::Result<String> {
    fn take(client: &mut TcpStream, count: u8) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.into()];
        client.read_exact(&mut bytes).map(|()| bytes)
    }
    fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let count = take(client, 1)?[0];
        take(client, count)
    }

    take(client, 1)?;
    let method = counted(client)?.into_iter().max().unwrap();
    client.write_all(&[5, method])?;
    let mut login = Vec::new();
    if method == 2 {
        take(client, 1)?;
        login = [counted(client)?, counted(client)?].join(&b':');
        client.write_all(&[1, 0])?;
    }
    let host = match take(client, 4)?[3] {
        1 => take(client, 4)?,
        _ => counted(client)?,
    };
    let port = take(client, 2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!(
        "{} to {} {port:?}",
        login.escape_ascii(),
        host.escape_ascii()
    ))
}

/// Joins a client to a port on loopback, wherever it asked to go.
fn splice(client: TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        io::copy(&mut from, &mut to)?;
        to.shutdown(std::net::Shutdown::Write)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(&client, &server));
        pass(&server, &client)
    })
}
