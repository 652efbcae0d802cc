//! The commands that write or dial. They read the clock, so times are masked.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use etcd_pki::rustls_0_23::server_config;
use etcd_pki::{Certificate, Identity, PrivateKey};
use rcgen::{CertificateParams, KeyPair};
use rustls::{ServerConnection, StreamOwned};

use crate::support::{Folder, free_port};
use crate::transcript::{NOW, SPEC, pin};

const ONE_MEMBER: &str = "init --layout etcd --name demo --member a=192.0.2.1 --client app";

#[test]
fn from_init_to_migrate() {
    pin("issuing", |transcript| {
        transcript.mask_times();
        let folder = Folder::new();
        for arguments in [
            ONE_MEMBER,
            ONE_MEMBER,
            "apply",
            "apply",
            "revoke ap",
            "revoke app",
        ] {
            transcript.run(&folder, arguments);
        }

        let request = CertificateParams::default().serialize_request(&KeyPair::generate().unwrap());
        folder.write("laptop.csr", request.unwrap().pem().unwrap());
        transcript.run(
            &folder,
            "sign laptop.csr --name laptop --role client --keyset etcd-clients-ca --validity 7d",
        );
        transcript.run(&folder, "sign laptop.csr --leaf clients/app");
        transcript.run(&folder, "status");

        transcript.run(&folder, "migrate --to copy");
        folder.write("taken/etcd-pki/state.json", "{}");
        transcript.run(&folder, "migrate --to taken");
        folder.write("out/clients/app/ca.crt", "mine");
        transcript.run(&folder, "apply");
        std::fs::remove_dir_all(folder.path("store")).unwrap();
        transcript.run(&folder, "apply");
    });
}

#[test]
fn import() {
    let theirs = Folder::with_spec(SPEC);
    theirs.pki("apply").ok();
    pin("import", |transcript| {
        transcript.mask_times();
        let folder = Folder::with_spec(&format!("{SPEC}  - {{name: backup}}\n"));
        crate::support::copy_tree(&theirs.path("out/members"), &folder.path("nodes"));
        for arguments in ["import nodes/a/peer.key", "import nodes", "apply", "status"] {
            transcript.run(&folder, arguments);
        }
    });
}

#[cfg(feature = "kubernetes")]
#[test]
fn deploy() {
    let folder = Folder::with_spec(SPEC);
    folder.pki("apply").ok();
    pin("deploy", |transcript| {
        transcript.run(&folder, "deploy --check")
    });
}

/// Serves member `a`'s files as they are now, for the rest of the test run.
fn serve(listener: TcpListener, folder: &Folder, leaf: &str, trust: &str) {
    let read = |name: String| folder.bytes(format!("out/members/a/{name}"));
    let chain = Certificate::parse_all(&read(format!("{leaf}.crt"))).unwrap();
    let key = PrivateKey::parse(&read(format!("{leaf}.key"))).unwrap();
    let trust = Certificate::parse_all(&read(format!("{trust}.crt"))).unwrap();
    let identity = Identity::new(chain, key).unwrap();
    let config = Arc::new(server_config(&identity, &trust.into_iter().collect()).unwrap());
    std::thread::spawn(move || {
        for tcp in listener.incoming().flatten() {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
            if stream.read(&mut [0; 4096]).is_ok() {
                let _ = stream.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n");
                stream.conn.send_close_notify();
                let _ = stream.flush();
            }
        }
    });
}

#[test]
fn probe_and_rotate_with_a_member_down() {
    pin("rotation", |transcript| {
        transcript.mask_times();
        let [client, peer] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let port = |listener: &TcpListener| listener.local_addr().unwrap().port();
        let ports = [[port(&client), port(&peer)], [free_port(), free_port()]];
        let mut spec =
            "version: 1\nlayout: etcd\nname: demo\nclients: [{name: app}]\nmembers:\n".to_owned();
        for (name, [client, peer]) in ["a", "b"].into_iter().zip(ports) {
            transcript.mask_port(client);
            transcript.mask_port(peer);
            spec += &format!(
                "  - {{name: {name}, hosts: [127.0.0.1], clientUrl: '127.0.0.1:{client}', peerUrl: '127.0.0.1:{peer}'}}\n"
            );
        }
        let folder = Folder::with_spec(&spec);
        folder.pki("apply").ok();
        serve(client, &folder, "server", "clients-ca");
        serve(peer, &folder, "peer", "peers-ca");

        for arguments in [
            &format!("probe 127.0.0.1:{}", ports[0][0]),
            "rotate promote",
            "rotate run --dry-run",
            "rotate stage",
            "status",
            "probe",
            "rotate promote",
            "rotate retire",
            "rotate run --deploy true --restart true --confirm clients",
            "rotate rollback --to steady --force --dry-run",
        ] {
            transcript.run(&folder, arguments);
        }
    });
}

#[test]
fn the_commands_of_kops_stand_alone() {
    let folder = Folder::new();
    folder
        .pki("init --layout kops --name shop.example.com --member a")
        .ok();
    folder.pki("apply").ok();
    pin("rotation-kops", |transcript| {
        transcript.mask_times();
        transcript.run(&folder, "rotate renew etcd-peers-ca-main --dry-run");
    });
}

#[test]
fn many_clusters() {
    pin("all", |transcript| {
        let tenants = Folder::new();
        for (tenant, more) in [("blue", ""), ("green", ""), ("red", "validity: 24h")] {
            let spec = tenants.write(format!("{tenant}/pki.yaml"), format!("{SPEC}{more}"));
            let project = etcd_pki::Project::open(spec).unwrap();
            project.apply(&Default::default(), NOW).unwrap();
            if tenant == "blue" {
                project.rotate(&etcd_pki::Rotation::stage(), NOW).unwrap();
            }
        }
        transcript.run(&tenants, "status --all . --at 2027-02-01");
        tenants.write("grey/pki.yaml", format!("{SPEC}membres: []"));
        transcript.run(&tenants, "plan --all . --at 2027-02-01T06:00:00Z");
    });
}
