//! `doctor` on one member of a real cluster that is broken in many ways, and each log line alone.

use std::collections::HashSet;
use std::time::Instant;

use etcd_pki::{
    Code, Doctor, Inputs, KeyAlgorithm, KeyEncoding, Keyset, Report, Request, Severity, Survey,
};
use time::{Duration, OffsetDateTime};

use crate::fixture::now;
use crate::support::{Cluster, Credentials, Daemon, Etcd, Folder, eventually, free_port};

/// What is done to one member's files or flags.
#[derive(Clone, Copy, Debug)]
enum Damage {
    /// Its leaf of this name has this fault.
    Leaf(&'static str, Flaw),
    /// Its trust file for peers has this CA alone.
    PeersCa(&'static str),
    OtherKey,
    Flag(&'static str),
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    Expired,
    Early,
    From(&'static str),
    OtherHost,
    ClientOnly,
}

struct Site {
    cluster: Cluster,
    /// The real one, one of the same name with another key, and one of another name.
    cas: [(&'static str, Keyset); 3],
    client: Folder,
    app: Credentials,
}

impl Site {
    fn new(etcd: &Etcd) -> Self {
        let ca = |name| {
            Keyset::generate(name, KeyAlgorithm::EcdsaP256, now() - Duration::days(900)).unwrap()
        };
        // Keysets of one name have one subject.
        let cas = [
            ("real", ca("etcd-ca")),
            ("remade", ca("etcd-ca")),
            ("stray", ca("stray-ca")),
        ];
        let client = Folder::new();
        let mut site = Self {
            cluster: Cluster::new(etcd, &["a", "b", "c"]),
            app: Credentials::client(client.root()),
            cas,
            client,
        };
        ["a", "b", "c"].iter().for_each(|member| site.mend(member));
        site.write_client(Flaw::None);
        site.cluster.start(&site.app);
        site
    }

    fn ca(&self, name: &str) -> &Keyset {
        &self.cas.iter().find(|(each, _)| *each == name).unwrap().1
    }

    fn write_pair(&self, folder: &Folder, stem: &str, flaw: Flaw) {
        let host = if flaw == Flaw::OtherHost {
            "192.0.2.7"
        } else {
            "127.0.0.1"
        };
        let request = if flaw == Flaw::ClientOnly {
            Request::client(stem)
        } else {
            Request::peer(stem)
        };
        let (ca, time): (_, OffsetDateTime) = match flaw {
            Flaw::Expired => ("real", now() - Duration::days(800)),
            Flaw::Early => ("real", now() + Duration::days(30)),
            Flaw::From(ca) => (ca, now()),
            _ => ("real", now()),
        };
        let leaf = self
            .ca(ca)
            .issue(&request.host(host.parse().unwrap()), time)
            .unwrap();
        folder.write(format!("{stem}.crt"), leaf.chain_pem());
        folder.write(
            format!("{stem}.key"),
            leaf.private_key().expose_pem(KeyEncoding::Pkcs8),
        );
    }

    fn write_client(&self, flaw: Flaw) {
        self.write_pair(&self.client, "tls", flaw);
        self.client
            .write("ca.crt", self.ca("real").trust_bundle().to_pem());
    }

    fn mend(&self, member: &str) {
        let folder = &self.cluster[member].folder;
        for (leaf, trust) in [("server", "clients-ca.crt"), ("peer", "peers-ca.crt")] {
            self.write_pair(folder, leaf, Flaw::None);
            folder.write(trust, self.ca("real").trust_bundle().to_pem());
        }
    }

    fn doctor(&self, more: &[u32]) -> Report {
        let doctor = Doctor::new(now()).pid(self.cluster["a"].daemon().pid());
        let start = Instant::now();
        let doctor = more.iter().copied().fold(doctor, Doctor::pid);
        // A process that has just started has no arguments yet.
        let report = eventually("the processes", || doctor.check());
        println!("doctor took {:?}", start.elapsed());
        report
    }

    /// Waits for an error with this code, that has each of `words` in its file, message or fix.
    #[track_caller]
    fn assert_finds(&self, more: &[u32], code: Code, words: &[&str]) {
        eventually(&format!("{code} with {words:?}"), || {
            let report = self.doctor(more);
            let mut errors = report
                .findings()
                .iter()
                .filter(|each| each.severity() == Severity::Error);
            let is_found = errors.any(|each| {
                each.code() == code && words.iter().all(|word| each.to_string().contains(word))
            });
            is_found.then_some(()).ok_or(report.to_string())
        });
    }

    #[track_caller]
    fn assert_passes(&self, more: &[u32]) {
        eventually("a pass", || {
            let report = self.doctor(more);
            report.is_ok().then_some(()).ok_or(report.to_string())
        });
    }

    fn logs(&self) -> String {
        let folders = self.cluster.members.iter().map(|member| &member.folder);
        folders.map(|folder| folder.read("etcd.log")).collect()
    }
}

/// Asserts that the last line with `text` leads to `code`, or to a list that holds it.
#[track_caller]
fn assert_line_means(log: impl Fn() -> String, text: &str, code: Code) {
    let line = eventually(text, || {
        log()
            .lines()
            .rfind(|line| line.contains(text) && !line.contains("probe.etcd-pki.invalid"))
            .map(str::to_owned)
            .ok_or("no line")
    });
    let mut inputs = Inputs::new();
    inputs.add_reader("stdin", line.as_bytes()).unwrap();
    let report = Survey::new(now()).check(&inputs);
    let [finding] = report.findings() else {
        panic!("{line}\n{report}")
    };
    assert!(
        finding.code() == code || finding.message().contains(&code.to_string()),
        "{line}\n{report}"
    );
}

on_each_etcd!(it_names_each_cause_and_passes_once_that_is_mended);
fn it_names_each_cause_and_passes_once_that_is_mended(etcd: &Etcd) {
    use Damage::*;
    let mut site = Site::new(etcd);
    site.assert_passes(&[]);

    // The member, the damage, what `doctor` on `a` must say, and what the logs then have.
    let unknown = Some(("unknown authority", Code::UnknownIssuer));
    let remade = Some(("possibly because of", Code::IssuerKeyDiffers));
    let expired = Some(("is after", Code::Expired));
    let faults: [(_, _, _, &[&str], _); 17] = [
        (
            "a",
            Leaf("peer", Flaw::Expired),
            Code::Expired,
            &["peer.crt", "renew"],
            expired,
        ),
        (
            "a",
            Leaf("peer", Flaw::Early),
            Code::NotYetValid,
            &["peer.crt", "clocks"],
            Some(("is before", Code::NotYetValid)),
        ),
        (
            "a",
            Leaf("peer", Flaw::From("stray")),
            Code::UnknownIssuer,
            &["peer.crt"],
            unknown,
        ),
        (
            "a",
            Leaf("peer", Flaw::From("remade")),
            Code::IssuerKeyDiffers,
            &["peer.crt"],
            remade,
        ),
        (
            "a",
            Leaf("peer", Flaw::OtherHost),
            Code::HostNotCovered,
            &["peer.crt", "127.0.0.1"],
            Some(("rejected connection", Code::PeerRejected)),
        ),
        (
            "a",
            Leaf("server", Flaw::Expired),
            Code::Expired,
            &["server.crt"],
            None,
        ),
        (
            "a",
            Leaf("server", Flaw::ClientOnly),
            Code::UsageMissing,
            &["server.crt", "serverAuth"],
            None,
        ),
        (
            "a",
            PeersCa("stray"),
            Code::UnknownIssuer,
            &["peers-ca.crt"],
            unknown,
        ),
        (
            "c",
            Leaf("peer", Flaw::Expired),
            Code::Expired,
            &["peer port of c", "renew"],
            expired,
        ),
        (
            "c",
            Leaf("peer", Flaw::From("stray")),
            Code::UnknownIssuer,
            &["reissue the peer certificate of c"],
            unknown,
        ),
        (
            "c",
            Leaf("peer", Flaw::From("remade")),
            Code::IssuerKeyDiffers,
            &["reissue the peer certificate of c"],
            remade,
        ),
        (
            "c",
            Leaf("peer", Flaw::OtherHost),
            Code::HostNotCovered,
            &["peer port of c", "127.0.0.1"],
            None,
        ),
        (
            "c",
            Leaf("peer", Flaw::ClientOnly),
            Code::UsageMissing,
            &["peer port of c"],
            Some(("incompatible key usage", Code::UsageMissing)),
        ),
        (
            "c",
            Leaf("server", Flaw::Expired),
            Code::Expired,
            &["client port of c"],
            None,
        ),
        (
            "c",
            PeersCa("stray"),
            Code::PeerRejected,
            &["c refuses", "has not loaded the CA", "give c the CA file"],
            unknown,
        ),
        (
            "c",
            Flag("--peer-cert-allowed-cn=nobody"),
            Code::PeerRejected,
            &["c refuses", "allowed names"],
            Some(("authentication failed", Code::NameNotAllowed)),
        ),
        ("c", Stopped, Code::Unreachable, &["a cannot reach c"], None),
    ];
    let while_running = [(
        "a",
        OtherKey,
        Code::KeyMismatch,
        &["peer.key"][..],
        Some(("does not match public key", Code::KeyMismatch)),
    )];
    for (member, damage, code, words, line) in faults.into_iter().chain(while_running) {
        println!("{member}: {damage:?}");
        let earlier = site.logs();
        let earlier: HashSet<_> = earlier.lines().collect();
        let folder = &site.cluster[member].folder;
        match damage {
            Leaf(stem, flaw) => site.write_pair(folder, stem, flaw),
            PeersCa(ca) => drop(folder.write("peers-ca.crt", site.ca(ca).trust_bundle().to_pem())),
            OtherKey => drop(folder.write("peer.key", folder.bytes("server.key"))),
            Flag(flag) => site.cluster[member].flags.push(flag.to_owned()),
            Stopped => site.cluster[member].stop(),
        }
        // Members keep their connections, so a fault shows in a log only after a restart.
        let needs_restart = line.is_some() && !matches!(damage, OtherKey);
        if needs_restart {
            site.cluster.launch(member);
        }
        site.assert_finds(&[], code, words);
        if matches!(damage, OtherKey) {
            site.cluster.launch("c");
        }
        if let Some((text, code)) = line {
            let text = if code == Code::PeerRejected {
                "192.0.2.7\"]"
            } else {
                text
            };
            let new_lines = || {
                let logs = site.logs();
                Vec::from_iter(logs.lines().filter(|line| !earlier.contains(line))).join("\n")
            };
            assert_line_means(new_lines, text, code);
        }

        site.mend(member);
        site.cluster[member].flags.clear();
        if matches!(damage, PeersCa(_) | Flag(_) | Stopped) {
            site.cluster.restart(member, &site.app);
        }
        site.assert_passes(&[]);
    }
    etcd.assert_writes(&site.cluster.endpoints(), &site.app);

    // New files that agree with each other, and that the member has not loaded.
    for ca in ["remade", "stray"] {
        let folder = &site.cluster["a"].folder;
        site.write_pair(folder, "server", Flaw::From(ca));
        folder.write("clients-ca.crt", site.ca(ca).trust_bundle().to_pem());
        site.assert_finds(&[], Code::NotCurrent, &["clients-ca.crt", "restart a"]);
    }
    site.mend("a");
    site.assert_passes(&[]);

    // The proxy is a client that runs on the node. A stranger is only in the log.
    let mut proxy = site.client.command(&etcd.server);
    proxy.args([
        "grpc-proxy",
        "start",
        "--cacert=ca.crt",
        "--cert=proxy.crt",
        "--key=proxy.key",
    ]);
    proxy.args([
        format!("--endpoints={}", site.cluster["b"].client_url),
        format!("--listen-addr=127.0.0.1:{}", free_port()),
    ]);
    let write_proxy = |ca: &str| {
        let leaf = site
            .ca(ca)
            .issue(&Request::new(etcd_pki::Role::ProxyClient, "proxy"), now())
            .unwrap();
        site.client.write("proxy.crt", leaf.chain_pem());
        site.client.write(
            "proxy.key",
            leaf.private_key().expose_pem(KeyEncoding::Pkcs8),
        );
    };
    write_proxy("stray");
    let proxy = Daemon::start(&mut proxy, site.client.path("proxy.log"));
    site.assert_finds(
        &[proxy.pid()],
        Code::ClientRejected,
        &["has not loaded the CA CN=stray-ca"],
    );
    write_proxy("real");
    site.assert_passes(&[proxy.pid()]);

    site.write_client(Flaw::Expired);
    assert!(
        !etcd
            .ctl(
                &site.cluster["a"].client_url,
                &site.app,
                "get key --command-timeout=1s"
            )
            .succeeded()
    );
    let report = site.doctor(&[]);
    assert!(
        report.is_ok()
            && report
                .findings()
                .iter()
                .any(|each| each.code() == Code::Expired),
        "{report}"
    );
}

#[test]
fn a_process_that_is_not_etcd_is_an_error() {
    let own = std::process::id();
    Folder::new()
        .pki(&format!("doctor --pid {own}"))
        .exits(2)
        .says(&format!("process {own} is not etcd"));
}
