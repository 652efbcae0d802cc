//! A Java client on our keystore and truststore, against etcd with authentication on.

use std::path::PathBuf;

use crate::fixture::{Running, spec, with_etcd};
use crate::support::{Cluster, Folder, Outcome, command, copy_tree, program, run};

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/Gateway.java");

const MORE_SPEC: &str = "  - {name: java, commonName: ''}
outputs:
  files:
    - {path: java/key.p12, pkcs12: java, passphrase: changeit}
    - {path: java/named.p12, pkcs12: app, passphrase: changeit}
    - {path: java/trust.p12, truststore: etcd-clients-ca, passphrase: changeit}
";

/// A program of the system's JDK, or else of the one that was fetched.
fn from_jdk(name: &str) -> Option<PathBuf> {
    if command("javac").arg("-version").output().is_ok() {
        return Some(name.into());
    }
    program(name)
}

#[test]
fn java_connects_in_each_phase_of_both_kinds_of_rotation() {
    let Some((java, keytool)) = from_jdk("java").zip(from_jdk("keytool")) else {
        return;
    };
    with_etcd("3.5", |etcd| {
        let cluster = Cluster::new(etcd, &["a"]);
        let project = Folder::with_spec(&(spec(&cluster) + MORE_SPEC));
        let mut live = Running::start(cluster, project);
        let url = live.cluster["a"].client_url.clone();
        for step in [
            "user add root:dummy",
            "user add app:dummy",
            "user grant-role root root",
            "user grant-role app root",
            "auth enable",
        ] {
            etcd.ctl_ok(&url, &live.app, step);
        }

        let write = |files: &Folder, keystore: &str| -> Outcome {
            let mut client = files.command(&java);
            for (store, file) in [("keyStore", keystore), ("trustStore", "trust.p12")] {
                client.arg(format!("-Djavax.net.ssl.{store}={file}"));
                client.arg(format!("-Djavax.net.ssl.{store}Password=changeit"));
            }
            run(client.args([CLIENT, &url]))
        };
        let (first, current) = (Folder::new(), Folder::new());
        copy_tree(&live.project.path("out/java"), first.root());
        write(&first, "key.p12").ok().says("revision");
        write(&first, "named.p12")
            .exits(1)
            .says("CommonName of client");

        for (step, trusted) in [
            ("stage", 2),
            ("promote --confirm clients", 2),
            ("retire --confirm clients", 1),
            ("stage --cross-sign", 2),
            ("finish --confirm clients", 1),
        ] {
            live.project.pki(&format!("rotate {step}")).ok();
            copy_tree(&live.project.path("out/java"), current.root());
            let list = "-J-Duser.language=en -list -keystore trust.p12 -storepass changeit";
            let entries = current.run(&keytool, list).ok().stdout;
            assert_eq!(
                entries.matches("trustedCertEntry").count(),
                trusted,
                "{step}"
            );

            // The client may get its files before the member does, or after it.
            write(&current, "key.p12").ok();
            live.deploy_app();
            live.deploy("a");
            live.restart("a");
            write(&current, "key.p12").ok();
        }
        write(&first, "key.p12")
            .exits(1)
            .says("SSLHandshakeException");
    });
}
