//! Whole nodes behind a real sshd go from `adopt` to a new CA, with no script.
//!
//! Each node is a mount namespace with its own `/etc`, so this needs root. A thread stands in for
//! systemd and the kubelet: it starts a program again whenever that ends.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::fixture::{chain, look, with_etcd};
use crate::support::{
    BINARY, Credentials, Daemon, Etcd, Folder, Outcome, copy_tree, eventually, free_port, is_root,
    openssh, program, run, system_program,
};

const HOSTS: [&str; 3] = ["127.0.0.11", "127.0.0.12", "127.0.0.13"];
const ETCD_USER: u32 = 4321;

/// `enter HOST COMMAND...` runs a command on a node.
const ENTER: &str = r#"export NODE="${0%/bin/*}/$1"; shift
exec unshare --mount sh -ec 'mount --bind "$NODE/etc" /etc; mount -t tmpfs none /run; mkdir -m 755 /run/sshd; exec "$@"' - "$@""#;

/// `stop NAME` ends a program of this node, and returns once it has been started again.
const STOP: &str = r#"pid=$(tail -n 1 "/etc/starts/$1"); kill "$pid"; waited=0
while [ "$(tail -n 1 "/etc/starts/$1")" = "$pid" ]; do
    sleep 0.1; [ $((waited += 1)) != 30 ] || kill -9 "$pid"
done"#;

const SYSTEMCTL: &str = r#"case $1 in
restart) exec stop "${3%.service}" ;;
show) sed -n 's/^User=//p' "/etc/systemd/system/$5" ;;
*) exit 1 ;;
esac"#;

const CRICTL: &str = r#"case $1 in
ps) echo "$4" | tr -d '^$' ;;
stop) exec stop "$4" ;;
*) exit 1 ;;
esac"#;

struct Machines {
    folder: Folder,
    ssh: PathBuf,
    project: Folder,
    /// Of clients and of peers.
    ports: [u16; 2],
}

impl Machines {
    fn new() -> Option<Self> {
        let (ssh, folder) = (openssh()?, Folder::new());
        is_root()?;
        let open = || fs::Permissions::from_mode(0o755);
        fs::set_permissions(folder.root(), open()).unwrap();
        for (name, body) in [
            ("enter", ENTER),
            ("stop", STOP),
            ("systemctl", SYSTEMCTL),
            ("crictl", CRICTL),
        ] {
            let script = folder.write(format!("bin/{name}"), format!("#!/bin/sh\n{body}\n"));
            fs::set_permissions(script, open()).unwrap();
        }
        for key in ["host", "user"] {
            folder
                .run(
                    ssh.join("ssh-keygen"),
                    &format!("-q -t ed25519 -N '' -f {key}"),
                )
                .ok();
        }
        for host in HOSTS {
            let users = format!(
                "root:x:0:0::/:/bin/sh\nsshd:x:900:900::/:/bin/false\netcd:x:{ETCD_USER}:{ETCD_USER}::/:/bin/false\n"
            );
            folder.write(format!("{host}/etc/passwd"), users);
            folder.write(
                format!("{host}/etc/group"),
                format!("root:x:0:\netcd:x:{ETCD_USER}:\n"),
            );
            // Debian reaches awk through here.
            folder.run("cp", &format!("-a /etc/alternatives {host}/etc"));
            fs::create_dir(folder.path(format!("{host}/etc/starts"))).unwrap();
        }
        // sshd serves one connection on its standard input, and listens nowhere.
        let (here, programs) = (folder.root().display(), ssh.display());
        let config = format!(
            "ProxyCommand {here}/bin/enter %h env LD_LIBRARY_PATH={programs} {programs}/sshd -i -f /dev/null -h {here}/host \
             -o AuthorizedKeysFile={here}/user.pub -o StrictModes=no -o SetEnv=PATH={here}/bin:/usr/bin:/bin\n\
             User root\nIdentityFile {here}/user\nIdentitiesOnly yes\nUserKnownHostsFile {here}/known\n\
             StrictHostKeyChecking accept-new\nLogLevel error\n"
        );
        folder.write("config", config);
        Some(Self {
            folder,
            ssh,
            project: Folder::new(),
            ports: [free_port(), free_port()],
        })
    }

    fn on(&self, host: &str) -> Command {
        let mut command = self.folder.command("sh");
        command.arg(self.folder.path("bin/enter")).arg(host);
        command
    }

    fn pki(&self, arguments: &str) -> Outcome {
        let ssh = format!(
            "{}/ssh -F {}",
            self.ssh.display(),
            self.folder.path("config").display()
        );
        let mut command = self.project.command(BINARY);
        run(command.env("PKI_SSH", ssh).args(arguments.split(' ')))
    }

    fn url(&self, host: &str, port: usize) -> String {
        format!("https://{host}:{}", self.ports[port])
    }

    /// etcd's flags that say where the members are.
    fn addresses(&self, host: &str) -> [(&str, String); 5] {
        let peers = HOSTS.map(|host| format!("{}={}", name(host), self.url(host, 1)));
        [
            ("listen-client-urls", self.url(host, 0)),
            ("advertise-client-urls", self.url(host, 0)),
            ("listen-peer-urls", self.url(host, 1)),
            ("initial-advertise-peer-urls", self.url(host, 1)),
            ("initial-cluster", peers.join(",")),
        ]
    }

    /// Runs `test` while these programs are kept running: each is a host, a name and a command line.
    fn keep_running(&self, programs: &[(&str, &str, Vec<String>)], test: impl FnOnce()) {
        let start = |(host, name, words): &(&str, &str, Vec<String>)| {
            let log = self.folder.path(format!("{host}/{name}.log"));
            let daemon = Daemon::start(self.on(host).args(words), log);
            let starts = self.folder.path(format!("{host}/etc/starts/{name}"));
            let earlier = fs::read_to_string(&starts).unwrap_or_default();
            fs::write(
                starts.with_extension("new"),
                format!("{earlier}{}\n", daemon.pid()),
            )
            .unwrap();
            fs::rename(starts.with_extension("new"), starts).unwrap();
            daemon
        };
        let mut daemons = Vec::from_iter(programs.iter().map(start));
        let restart = || {
            for (daemon, program) in daemons.iter_mut().zip(programs) {
                if daemon.has_ended() {
                    *daemon = start(program);
                }
            }
        };
        meanwhile(restart, test);
    }

    fn starts(&self, name: &str) -> [usize; 3] {
        HOSTS.map(|host| {
            self.folder
                .read(format!("{host}/etc/starts/{name}"))
                .lines()
                .count()
        })
    }

    /// Adopts copies of these folders of the nodes, and then renews, goes back and rotates.
    fn take_to_a_new_ca(&self, folders: &[&str]) {
        let served = || {
            let urls = HOSTS
                .iter()
                .flat_map(|host| [self.url(host, 0), self.url(host, 1)]);
            Vec::from_iter(urls.map(|url| look(&url, None).chain()[0].clone()))
        };
        for (host, folder) in HOSTS
            .iter()
            .flat_map(|host| folders.iter().map(move |folder| (host, folder)))
        {
            let copy = self.project.path(format!("nodes/{}/{folder}", name(host)));
            copy_tree(&self.folder.path(format!("{host}/{folder}")), &copy);
        }
        let original = served();
        self.pki("adopt nodes").ok();
        let spec = self.project.read("pki.yaml");
        assert!(
            spec.split("://")
                .skip(1)
                .all(|url| url.starts_with("127.0.0.")),
            "{spec}"
        );
        self.pki("install --check").ok();

        self.pki("apply --renew --rekey").ok();
        self.pki("status --check").exits(1).says("etcd-pki install");
        self.pki("install").ok();
        self.pki("status --check").ok();
        assert!(
            served()
                .iter()
                .zip(&original)
                .all(|(new, old)| new.public_key() != old.public_key())
        );
        self.pki("install --undo").ok();
        assert_eq!(served(), original);

        self.pki("rotate run --confirm clients").ok();
        assert!(
            served()
                .iter()
                .all(|new| new.issuer() != original[0].issuer())
        );
        self.pki("probe --strict").ok();
        self.pki("install --check").ok();
        assert_eq!(self.starts("etcd"), [3; 3]);
    }
}

fn name(host: &str) -> String {
    host.replace("127.0.0.1", "cp-")
}

/// Calls `chore` again and again until `work` ends.
fn meanwhile(mut chore: impl FnMut() + Send, work: impl FnOnce()) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                chore();
                thread::sleep(Duration::from_millis(100));
            }
        });
        let _done = Done(&is_done);
        work();
    });
}

#[test]
fn three_nodes_from_kubeadm_get_a_new_ca_while_the_api_answers() {
    let found = || {
        Some((
            Machines::new()?,
            program("kubeadm")?,
            program("kube-apiserver")?,
            system_program("curl")?,
        ))
    };
    let Some((machines, kubeadm, api_server, curl)) = found() else {
        return;
    };
    let (folder, api_port) = (&machines.folder, free_port());
    let kubeadm = |host: &str, arguments: &str| {
        let mut command = machines.on(host);
        run(command
            .arg(&kubeadm)
            .args(arguments.split(' '))
            .args(["--config", "/etc/kubeadm.yaml"]))
        .ok()
    };
    with_etcd("3.5", |etcd| {
        let mut programs = Vec::new();
        for host in HOSTS {
            let mut flags = machines.addresses(host).to_vec();
            flags.push((
                "listen-metrics-urls",
                format!("http://{host}:{}", free_port()),
            ));
            flags.push(("unsafe-no-fsync", "true".into()));
            let flags = Vec::from_iter(
                flags
                    .iter()
                    .map(|(name, value)| format!("{{name: {name}, value: '{value}'}}")),
            );
            // kubeadm refuses loopback as a node's address, so that is mended in its manifests.
            let address = host.replace("127.0.0.", "192.0.2.");
            let config = format!(
                "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
                 localAPIEndpoint: {{advertiseAddress: {address}, bindPort: {api_port}}}\n\
                 nodeRegistration: {{name: {name}, criSocket: 'unix:///run/no.sock'}}\n---\n\
                 apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.0\n\
                 encryptionAlgorithm: ECDSA-P256\n\
                 etcd: {{local: {{imageTag: 3.5.16-0, dataDir: {data}, serverCertSANs: [{host}], peerCertSANs: [{host}], extraArgs: [{flags}]}}}}\n\
                 apiServer: {{certSANs: [{host}], extraArgs: [{{name: bind-address, value: {host}}}, \
                 {{name: endpoint-reconciler-type, value: none}}, {{name: etcd-servers, value: '{url}'}}]}}\n",
                name = name(host),
                data = folder.path(format!("{host}/data")).display(),
                flags = flags.join(", "),
                url = machines.url(host, 0),
            );
            folder.write(format!("{host}/etc/kubeadm.yaml"), config);
            // What `kubeadm join` would fetch from the first node.
            for file in "ca.crt ca.key sa.key sa.pub front-proxy-ca.crt front-proxy-ca.key etcd/ca.crt etcd/ca.key".split(' ') {
                if let Ok(bytes) = fs::read(folder.path(format!("{}/etc/kubernetes/pki/{file}", HOSTS[0]))) {
                    folder.write(format!("{host}/etc/kubernetes/pki/{file}"), bytes);
                }
            }
            for phase in [
                "certs all",
                "kubeconfig super-admin",
                "etcd local",
                "control-plane apiserver",
            ] {
                kubeadm(host, &format!("init phase {phase}"));
            }
            for (pod, path) in [("etcd", &etcd.server), ("kube-apiserver", &api_server)] {
                let file = format!("{host}/etc/kubernetes/manifests/{pod}.yaml");
                folder.write(&file, folder.read(&file).replace(&address, host));
                let manifest: serde_json::Value =
                    serde_saphyr::from_str(&folder.read(file)).unwrap();
                let command = manifest["spec"]["containers"][0]["command"].clone();
                let mut words: Vec<String> = serde_json::from_value(command).unwrap();
                words[0] = path.display().to_string();
                programs.push((host, pod, words));
            }
        }

        // An API server is ready only while it can read from etcd.
        let ask = |host: &str| {
            let ca = format!("{host}/etc/kubernetes/pki/ca.crt");
            folder
                .run(
                    &curl,
                    &format!("-q -fsS -m 10 --cacert {ca} https://{host}:{api_port}/readyz"),
                )
                .result()
        };
        machines.keep_running(&programs, || {
            HOSTS
                .iter()
                .for_each(|host| drop(eventually(host, || ask(host))));
            let mut answers = Vec::new();
            meanwhile(
                || answers.push(HOSTS.iter().any(|host| ask(host).is_ok())),
                || machines.take_to_a_new_ca(&["etc/kubernetes"]),
            );
            assert!(
                answers.len() > 20 && !answers.contains(&false),
                "{answers:?}"
            );
            assert_eq!(machines.starts("kube-apiserver"), [3; 3]);

            for host in HOSTS {
                let pki = folder.path(format!("{host}/etc/kubernetes/pki"));
                let ours = chain(&pki.join("etcd/peer.crt"));
                kubeadm(host, "certs renew all");
                assert_ne!(chain(&pki.join("etcd/peer.crt")), ours);
                let client = Credentials::new(
                    &pki,
                    "etcd/ca.crt",
                    "apiserver-etcd-client.crt",
                    "apiserver-etcd-client.key",
                );
                etcd.assert_writes(&machines.url(host, 0), &client);
                eventually(host, || ask(host));
            }
        });
    });
}

#[test]
fn an_etcd_that_runs_as_an_ordinary_user_can_still_read_its_keys() {
    let found = || {
        Some((
            Machines::new()?,
            system_program("openssl")?,
            system_program("setpriv")?,
        ))
    };
    let Some((machines, openssl, setpriv)) = found() else {
        return;
    };
    let folder = &machines.folder;
    let new = "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let ca = "-subj /CN=homemade -days 900 -addext basicConstraints=critical,CA:TRUE -keyout ca.key -out ca.pem";
    folder.run(&openssl, &format!("{new} {ca}")).ok();
    machines
        .project
        .write("nodes/ca.key", folder.bytes("ca.key"));

    with_etcd("3.5", |etcd: &Etcd| {
        // The user may have no way into the folder that holds the real one.
        let server = folder.path("bin/etcd");
        folder
            .run("cp", &format!("{} bin/etcd", etcd.server.display()))
            .ok();
        let mut programs = Vec::new();
        for host in HOSTS {
            let tls = format!("{host}/etc/etcd");
            folder.write(format!("{tls}/ca.pem"), folder.bytes("ca.pem"));
            let leaf = format!(
                "-CA ca.pem -CAkey ca.key -days 300 -subj /CN={} -addext subjectAltName=IP:{host},IP:127.0.0.1 \
                 -addext extendedKeyUsage=serverAuth,clientAuth -keyout {tls}/etcd.key -out {tls}/etcd.pem",
                name(host)
            );
            folder.run(&openssl, &format!("{new} {leaf}")).ok();
            folder.run("sh", &format!("-ec 'mkdir {host}/data; chmod 700 {host}/data {tls}; chown -R {ETCD_USER}:{ETCD_USER} {host}/data {tls}'")).ok();

            let data = folder.path(format!("{host}/data"));
            let mut line = format!(
                "{} --name={} --data-dir={} --unsafe-no-fsync",
                server.display(),
                name(host),
                data.display()
            );
            line.extend(
                machines
                    .addresses(host)
                    .map(|(flag, value)| format!(" --{flag}={value}")),
            );
            for port in ["", "peer-"] {
                line += &format!(
                    " --{port}cert-file=/etc/etcd/etcd.pem --{port}key-file=/etc/etcd/etcd.key --{port}trusted-ca-file=/etc/etcd/ca.pem"
                );
            }
            folder.write(
                format!("{host}/etc/systemd/system/etcd.service"),
                format!("[Service]\nUser=etcd\nExecStart={line}\n"),
            );
            let line = format!(
                "{} --reuid=etcd --regid=etcd --clear-groups {line}",
                setpriv.display()
            );
            programs.push((
                host,
                "etcd",
                Vec::from_iter(line.split(' ').map(str::to_owned)),
            ));
        }

        machines.keep_running(&programs, || {
            machines.take_to_a_new_ca(&["etc/etcd", "etc/systemd"]);
            // A key that is new to the node goes to the unit's user.
            let tls = folder.path(format!("{}/etc/etcd", HOSTS[0]));
            fs::remove_file(tls.join("etcd.key")).unwrap();
            machines.pki("install").ok();
            let key = tls.join("etcd.key").metadata().unwrap();
            assert_eq!((key.uid(), key.mode() & 0o777), (ETCD_USER, 0o600));
            etcd.assert_writes(
                &machines.url(HOSTS[0], 0),
                &Credentials::new(&tls, "ca.pem", "etcd.pem", "etcd.key"),
            );
        });
    });
}
