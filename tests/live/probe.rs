//! The library's probe against real etcd, on certificates that OpenSSL makes.

use std::path::PathBuf;
use std::time::Duration;

use etcd_pki::errors::TlsError;
use etcd_pki::{Identity, Probe, ProbeFailure};

use crate::fixture::{chain, identity, look, now, with_etcd};
use crate::support::{Cluster, Credentials, Etcd, Folder, Member, eventually, system_program};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const USUAL: &str = "subjectAltName=IP:127.0.0.1\nextendedKeyUsage=serverAuth,clientAuth";

struct OpenSsl {
    program: PathBuf,
    folder: Folder,
}

impl OpenSsl {
    /// With the CA `ca`, and its leaf `usual`.
    fn find() -> Option<Self> {
        let openssl = Self {
            program: system_program("openssl")?,
            folder: Folder::new(),
        };
        openssl.ca("ca", P256);
        openssl.leaf("usual", "ca", P256, USUAL, "");
        Some(openssl)
    }

    fn run(&self, arguments: &str) {
        self.folder.run(&self.program, arguments).ok();
    }

    fn ca(&self, name: &str, key: &str) {
        self.run(&format!(
            "req -x509 -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt"
        ));
    }

    fn leaf(&self, name: &str, ca: &str, key: &str, extensions: &str, more: &str) -> Identity {
        self.run(&format!(
            "req -new -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ));
        self.folder.write("extensions", extensions);
        let extensions = if extensions.is_empty() {
            ""
        } else {
            "-extfile extensions"
        };
        self.run(&format!(
            "x509 -req -in {name}.csr -CA {ca}.crt -CAkey {ca}.key -out {name}.crt {extensions} {more}"
        ));
        self.identity(name)
    }

    fn identity(&self, name: &str) -> Identity {
        let file = |extension| self.folder.path(name).with_extension(extension);
        identity(&file("crt"), &file("key"))
    }

    fn revoke(&self, name: &str) -> Vec<u8> {
        self.folder.write("index", "");
        let config = "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ndefault_md=sha256\n";
        self.folder.write("ca.cnf", config);
        let ca = "ca -config ca.cnf -cert ca.crt -keyfile ca.key";
        self.run(&format!("{ca} -revoke {name}.crt"));
        self.run(&format!("{ca} -gencrl -crldays 1 -out crl"));
        self.folder.bytes("crl")
    }

    fn serve(&self, member: &Member, leaf: &str) {
        for file in ["server.crt", "server.key", "peer.crt", "peer.key"] {
            let extension = file.rsplit('.').next().unwrap();
            let content = self.folder.bytes(format!("{leaf}.{extension}"));
            member.folder.write(file, content);
        }
    }

    fn trust(&self, member: &Member, file: &str, cas: &[&str]) {
        let bundle = cas.iter().map(|ca| self.folder.read(format!("{ca}.crt")));
        member.folder.write(file, bundle.collect::<String>());
    }

    fn usual(&self) -> Credentials {
        Credentials::new(self.folder.root(), "ca.crt", "usual.crt", "usual.key")
    }

    /// One member, `a`, that serves `usual` and trusts `cas` on both ports.
    fn start(&self, etcd: &Etcd, cas: &[&str], flags: &[&str]) -> Cluster {
        let mut cluster = Cluster::new(etcd, &["a"]);
        self.serve(&cluster["a"], "usual");
        self.trust(&cluster["a"], "clients-ca.crt", cas);
        self.trust(&cluster["a"], "peers-ca.crt", cas);
        cluster["a"].flags = flags.iter().map(|flag| flag.to_string()).collect();
        cluster.start(&self.usual());
        cluster
    }
}

fn ports(member: &Member) -> [&str; 2] {
    [&member.client_url, &member.peer_url]
}

fn loaded(url: &str) -> Vec<String> {
    let seen = look(url, None);
    assert_eq!(seen.accepted(), None);
    let subjects = seen.loaded_cas().unwrap().iter();
    subjects.map(|subject| subject.to_string()).collect()
}

/// Runs `test` on TLS 1.3 with each release, and on TLS 1.2 with the one that can be held to it.
fn on_each_tls_version(test: fn(&OpenSsl, &Etcd, &[&str])) {
    let Some(openssl) = OpenSsl::find() else {
        return;
    };
    with_etcd("3.4", |etcd| test(&openssl, etcd, &[]));
    with_etcd("3.5", |etcd| {
        test(&openssl, etcd, &["--tls-min-version=TLS1.3"])
    });
    with_etcd("3.5", |etcd| {
        test(&openssl, etcd, &["--tls-max-version=TLS1.2"])
    });
}

#[test]
fn a_new_ca_shows_only_after_a_restart() {
    on_each_tls_version(|openssl, etcd, flags| {
        let mut cluster = openssl.start(etcd, &["ca"], flags);
        openssl.ca("clients", P256);
        openssl.ca("peers", P256);
        openssl.trust(&cluster["a"], "clients-ca.crt", &["ca", "clients"]);
        openssl.trust(&cluster["a"], "peers-ca.crt", &["peers", "ca"]);
        assert_eq!(ports(&cluster["a"]).map(loaded), [["CN=ca"], ["CN=ca"]]);

        cluster.restart("a", &openssl.usual());
        assert_eq!(
            ports(&cluster["a"]).map(loaded),
            [["CN=ca", "CN=clients"], ["CN=peers", "CN=ca"]]
        );
    });
}

#[test]
fn acceptance_is_etcds_own_even_where_it_decides_after_the_handshake() {
    on_each_tls_version(|openssl, etcd, flags| {
        let usual = openssl.identity("usual");
        openssl.ca("other", P256);
        let stranger = openssl.leaf("stranger", "other", P256, USUAL, "");
        let revoked = openssl.leaf("revoked", "ca", P256, USUAL, "");
        let elsewhere = openssl.leaf("elsewhere", "ca", P256, "subjectAltName=IP:127.0.0.2", "");
        let crl = openssl.folder.write("etcd.crl", openssl.revoke("revoked"));
        let crls = ["client", "peer"].map(|port| format!("--{port}-crl-file={}", crl.display()));
        let cluster = openssl.start(etcd, &["ca"], &[flags, &[&crls[0], &crls[1]]].concat());

        let member = &cluster["a"];
        let accepted = |who| ports(member).map(|url| look(url, Some(who)).accepted().unwrap());
        // A wrong answer could be a race, so once is not enough.
        for _ in 0..10 {
            assert_eq!(accepted(&usual), [true, true]);
            assert_eq!(accepted(&stranger), [false, false]);
            assert_eq!(accepted(&revoked), [false, false]);
            assert_eq!(accepted(&elsewhere), [true, false]);
        }
        member.daemon().logs("signed by unknown authority");
        member.daemon().logs(" revoked");
        member.daemon().logs("valid for 127.0.0.2, not 127.0.0.1");
    });
}

#[test]
fn odd_certificates_work_on_either_side() {
    on_each_tls_version(|openssl, etcd, flags| {
        openssl.ca("short", "rsa:1024");
        let cluster = openssl.start(etcd, &["ca", "short"], flags);
        let member = &cluster["a"];
        let served = |name: &str| {
            openssl.serve(member, name);
            for url in ports(member) {
                let file = openssl.folder.path(format!("{name}.crt"));
                assert_eq!(look(url, None).chain(), chain(&file), "{name}");
            }
        };

        let policy = "certificatePolicies=critical,1.2.3.4";
        for (name, ca, key, extensions, more) in [
            ("version-1", "ca", P256, "", ""),
            (
                "ca-as-leaf",
                "ca",
                P256,
                "basicConstraints=critical,CA:TRUE",
                "",
            ),
            (
                "any-usage",
                "ca",
                P256,
                "extendedKeyUsage=anyExtendedKeyUsage",
                "",
            ),
            ("critical-policy", "ca", P256, policy, ""),
            ("serial-0", "ca", P256, USUAL, "-set_serial 0"),
            ("short-issuer", "short", P256, USUAL, ""),
            (
                "p-521",
                "ca",
                "ec -pkeyopt ec_paramgen_curve:P-521",
                USUAL,
                "",
            ),
            ("ed25519", "ca", "ed25519", USUAL, ""),
            ("rsa", "ca", "rsa:2048", USUAL, ""),
        ] {
            let odd = openssl.leaf(name, ca, key, extensions, more);
            served(name);
            for url in ports(member) {
                assert_eq!(look(url, Some(&odd)).accepted(), Some(true), "{name}");
            }
        }

        let short = openssl.leaf("short-key", "ca", "rsa:1024", USUAL, "");
        served("short-key");
        let error = Probe::new().identity(&short).unwrap_err();
        assert!(matches!(error, TlsError::UnsupportedKey { .. }), "{error}");
    });
}

on_each_etcd!(a_member_that_asks_for_no_certificate_names_no_cas);
fn a_member_that_asks_for_no_certificate_names_no_cas(etcd: &Etcd) {
    let Some(openssl) = OpenSsl::find() else {
        return;
    };
    let open = ["--client-cert-auth=false", "--trusted-ca-file="];
    let cluster = openssl.start(etcd, &["ca"], &open);
    let seen = look(&cluster["a"].client_url, Some(&openssl.identity("usual")));
    assert_eq!((seen.loaded_cas(), seen.accepted()), (None, Some(true)));
}

fn failure(url: &str) -> Option<ProbeFailure> {
    let probe = Probe::new().timeout(Duration::from_secs(30));
    probe.run(&url.parse().unwrap(), now()).failure().cloned()
}

on_each_etcd!(a_key_that_does_not_fit_is_a_tls_fault);
fn a_key_that_does_not_fit_is_a_tls_fault(etcd: &Etcd) {
    let Some(openssl) = OpenSsl::find() else {
        return;
    };
    let cluster = openssl.start(etcd, &["ca"], &[]);
    let member = &cluster["a"];
    member
        .folder
        .write("server.key", openssl.folder.bytes("ca.key"));
    assert_eq!(
        failure(&member.client_url).unwrap().to_string(),
        "TLS failed: received fatal alert: InternalError; see the member's log"
    );
}

on_each_etcd!(plaintext_ports_are_told_apart);
fn plaintext_ports_are_told_apart(etcd: &Etcd) {
    let folder = Folder::new();
    let (_etcd, [client, peer]) = etcd.start_without_tls(&folder);
    eventually("etcd", || {
        let read = format!("--endpoints {client} get any");
        folder.run(&etcd.client, &read).result()
    });

    for url in [&client, &peer, &client.replace("http", "https")] {
        assert_eq!(failure(url), Some(ProbeFailure::PlainHttp), "{url}");
    }
}

/// etcd's peer port may stay open for seconds after its answer.
#[test]
fn a_probe_hangs_up_once_it_has_the_members() {
    use std::io::{Read, Write};

    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", port.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        for mut caller in port.incoming().flatten() {
            let mut request = [0; 1024];
            if caller.read(&mut request).is_ok() && request.starts_with(b"GET /members") {
                caller
                    .write_all(b"HTTP/1.0 200 OK\r\n\r\n[{\"id\": 1, \"name\": \"seen\"}]")
                    .unwrap();
                caller
                    .set_read_timeout(Some(Duration::from_secs(60)))
                    .unwrap();
                return caller.read(&mut request).ok();
            }
        }
        None
    });
    let closed = format!("https://127.0.0.1:{}", crate::support::free_port());
    let project = Folder::with_spec(&format!(
        "{{version: 1, layout: etcd, name: d, members: [{{name: a, peerUrl: '{url}', clientUrl: '{closed}'}}]}}"
    ));
    project
        .pki("probe --timeout 1h --format json")
        .says("\"seen\"");
    assert_eq!(server.join().unwrap(), Some(0));
}
