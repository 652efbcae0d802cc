//! The rows that need etcd, sshd, kube-apiserver or MinIO, all on loopback.

use std::cell::RefCell;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use etcd_pki::{Party, Project, RotationRun};
use time::OffsetDateTime;

use crate::support::{
    ApiServer, BINARY, Cluster, Credentials, Daemon, Etcd, Folder, Minio, copy_tree, eventually,
    free_port, openssh, run,
};
use crate::{folder, installed, medians, project, row, seconds, shown, with_memory};

/// Three members that run on a project's outputs, and their client.
fn running() -> (Folder, Cluster, Credentials) {
    let (project, mut cluster) = (
        folder(),
        Cluster::new(&Etcd::find("3.5").unwrap(), &["a", "b", "c"]),
    );
    let members = cluster.members.iter().map(|each| {
        format!(
            "{{name: {}, hosts: [127.0.0.1], clientUrl: '{}', peerUrl: '{}'}}",
            each.name, each.client_url, each.peer_url
        )
    });
    let members = Vec::from_iter(members).join(", ");
    project.write(
        "pki.yaml",
        format!(
            "{{version: 1, layout: etcd, name: b, clients: [{{name: app}}], members: [{members}]}}"
        ),
    );
    project.pki("apply").ok();
    cluster.deploy(&project.path("out/members"));
    let app = Credentials::client(&project.path("out/clients/app"));
    cluster.start(&app);
    (project, cluster, app)
}

pub(crate) fn probe() {
    let (project, cluster, app) = running();
    let doctor = format!("doctor --pid {}", cluster["a"].daemon().pid());
    let [probe, doctor, theirs] = medians(15, || {
        [
            seconds(|| project.pki("probe").ok()),
            seconds(|| project.pki(&doctor).ok()),
            seconds(|| {
                cluster
                    .etcd
                    .ctl(&cluster.endpoints(), &app, "endpoint health")
                    .ok()
            }),
        ]
    });
    row(
        "`probe`, three members",
        "`etcdctl endpoint health`",
        [probe, theirs],
    );
    row(
        "`doctor`, one of three members",
        "`etcdctl endpoint health`",
        [doctor, theirs],
    );
}

/// Both sides stop a member as systemd does, so that a leader hands over first.
pub(crate) fn rotate() {
    let (folder, cluster, app) = running();
    let (project, cluster) = (
        Project::open(folder.path("pki.yaml")).unwrap(),
        RefCell::new(cluster),
    );
    let stop = |cluster: &Cluster, name: &str| {
        let daemon = cluster[name].daemon();
        folder
            .run("sh", &format!("-c 'kill {}'", daemon.pid()))
            .ok();
        let start = Instant::now();
        while !daemon.log().contains("closed etcd server")
            && start.elapsed() < Duration::from_secs(20)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    let rotate = || {
        let deploy = |out: &std::path::Path| {
            cluster.borrow().deploy(&out.join("members"));
            Ok(())
        };
        let restart = |name: &str| {
            stop(&cluster.borrow(), name);
            cluster.borrow_mut().launch(name);
            Ok(())
        };
        let run = RotationRun::new().confirm(Party::Clients);
        project
            .run_rotation(&run, deploy, restart, OffsetDateTime::now_utc())
            .unwrap()
    };
    let restarts = || {
        for name in ["a", "b", "c"].repeat(2) {
            stop(&cluster.borrow(), name);
            let mut cluster = cluster.borrow_mut();
            cluster.launch(name);
            // etcdctl would wait a second after a refused connection.
            let url = &cluster[name].client_url;
            eventually("its port", || {
                TcpStream::connect(url.trim_start_matches("https://"))
            });
            eventually("a read", || cluster.etcd.ctl(url, &app, "get any").result());
        }
    };
    row(
        "`rotate run`, three members",
        "its six restarts alone",
        medians(5, || [seconds(rotate), seconds(restarts)]),
    );
}

/// One sshd stands for all the nodes. It needs root, for a mount namespace with the user `sshd`.
pub(crate) fn install() {
    let (programs, project, port) = (openssh().unwrap(), folder(), free_port());
    let (here, bin) = (project.root().display(), programs.display());
    for key in ["host", "user"] {
        project
            .run(
                programs.join("ssh-keygen"),
                &format!("-q -t ed25519 -N '' -f {key}"),
            )
            .ok();
    }
    project.write(
        "passwd",
        "root:x:0:0::/:/bin/sh\nsshd:x:900:900::/:/bin/false\n",
    );
    let script = format!(
        "mount --bind passwd /etc/passwd; mount -t tmpfs none /run; mkdir -m 755 /run/sshd\n\
         LD_LIBRARY_PATH={bin} exec {bin}/sshd -De -f /dev/null -h {here}/host -o ListenAddress=127.0.0.1:{port} \
         -o AuthorizedKeysFile={here}/user.pub -o StrictModes=no -o PidFile=none -o MaxStartups=100"
    );
    let _sshd = Daemon::start(
        project
            .command("unshare")
            .args(["--mount", "sh", "-ec", &script]),
        project.path("sshd.log"),
    );
    let config = format!(
        "HostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {here}/user\nIdentitiesOnly yes\n\
         UserKnownHostsFile {here}/known\nStrictHostKeyChecking accept-new\nLogLevel error\n"
    );
    let ssh = format!("{bin}/ssh -F {}", project.write("config", config).display());
    eventually("sshd", || {
        project.run("sh", &format!("-c '{ssh} node true'")).result()
    });

    let members =
        Vec::from_iter((0..30).map(|n| format!("{{name: m{n}, folder: {here}/ours/m{n}}}")))
            .join(", ");
    project.write(
        "pki.yaml",
        format!("{{version: 1, layout: etcd, name: b, members: [{members}]}}"),
    );
    std::fs::create_dir(project.path("theirs")).unwrap();
    let rsync = installed("rsync");
    let times = medians(3, || {
        project.pki("apply --renew").ok();
        let copy = |n| {
            drop(
                project
                    .run(
                        &rsync,
                        &format!("-ac -e '{ssh}' out/members/m{n}/ node:{here}/theirs/m{n}"),
                    )
                    .ok(),
            )
        };
        [
            seconds(|| run(project.command(BINARY).env("PKI_SSH", &ssh).arg("install")).ok()),
            seconds(|| (0..30).for_each(copy)),
        ]
    });
    row("`install`, 30 nodes", "`rsync` to one after another", times);
}

pub(crate) fn deploy() {
    let (api, mut namespaces) = (ApiServer::start().unwrap(), 0..);
    let mut applied = || {
        let (project, namespace) = (project(1000), format!("n{}", namespaces.next().unwrap()));
        project.write(
            "pki.yaml",
            format!("{}namespace: {namespace}\n", project.read("pki.yaml")),
        );
        project.pki("apply").ok();
        api.kubectl(&format!("create namespace {namespace}")).ok();
        project
    };
    let times = medians(3, || {
        let (ours, theirs) = (applied(), applied());
        [
            seconds(|| {
                run(ours
                    .command(BINARY)
                    .env("KUBECONFIG", api.kubeconfig())
                    .arg("deploy"))
                .ok()
            }),
            seconds(|| {
                api.kubectl(&format!(
                    "apply --server-side -f {}",
                    theirs.path("out/secrets").display()
                ))
                .ok()
            }),
        ]
    });
    row(
        "`deploy`, 1,000 new Secrets",
        "`kubectl apply --server-side`",
        times,
    );
}

/// Each command that needs no running member, at three sizes and on each kind of store.
pub(crate) fn commands() {
    const COMMANDS: [&str; 14] = [
        "apply",
        "apply",
        "plan",
        "status",
        "verify",
        "verify out",
        "inspect out",
        "install --root nodes",
        "revoke clients/c0",
        "sign other.csr --role client --keyset etcd-clients-ca --name other",
        "apply --renew",
        "rotate stage",
        "migrate --to copy",
        "import --spec again/pki.yaml out copy/private",
    ];
    let (minio, api) = (Minio::start().unwrap(), ApiServer::start().unwrap());
    let mut variables = Minio::variables(minio.port);
    variables.push(("KUBECONFIG", api.kubeconfig().display().to_string()));
    let mut number = 0;
    let kinds = [
        (10, "store"),
        (1000, "store"),
        (10_000, "store"),
        (1000, "s3://team-pki/b"),
        (100, "kubernetes://default/b"),
    ];
    let columns = kinds.map(|(count, store)| {
        let mut peaks = [0.0; COMMANDS.len()];
        let times = medians::<{ COMMANDS.len() }>(if count > 1000 { 1 } else { 3 }, || {
            let project = project(count);
            number += 1;
            project.write("again/pki.yaml", project.read("pki.yaml"));
            project.write("pki.yaml", format!("{}store: {store}{number}\n", project.read("pki.yaml")));
            copy_tree(&project.path("again"), &project.path("nodes/a"));
            let request = "req -new -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout other.key -out other.csr";
            project.run(installed("openssl"), request).ok();
            std::array::from_fn(|at| {
                let time;
                (time, peaks[at]) = with_memory(&project, &variables, COMMANDS[at]);
                time
            })
        });
        (times, peaks)
    });
    println!(
        "\n| Command | 10 leaves | 1,000 | 10,000 | Its peak memory | 1,000 on S3 | 100 on Kubernetes |\n|---|---|---|---|---|---|---|"
    );
    for (at, command) in COMMANDS.iter().enumerate() {
        let [small, usual, large, s3, kubernetes] = columns.map(|(times, _)| shown(times[at]));
        let name = Vec::from_iter(
            command.split(' ').take(
                if ["apply", "verify", "rotate"]
                    .iter()
                    .any(|start| command.starts_with(start))
                {
                    2
                } else {
                    1
                },
            ),
        )
        .join(" ");
        let idle = if at == 1 { ", with nothing to do" } else { "" };
        println!(
            "| `{name}`{idle} | {small} | {usual} | {large} | {:.0} MB | {s3} | {kubernetes} |",
            columns[2].1[at]
        );
    }
}
