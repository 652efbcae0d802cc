//! What real kubeadm and cfssl generate.

use etcd_pki::Severity::Error;
use etcd_pki::{Code, Report, Survey};
use time::OffsetDateTime;

use crate::fixture::*;
use crate::support::{kubeadm_config, program};

/// These tools read the clock.
fn survey_now(folder: &Folder, paths: &[&str]) -> Report {
    Survey::new(OffsetDateTime::now_utc()).check(&read(folder, paths))
}

#[test]
fn kubeadm() {
    let Some(kubeadm) = program("kubeadm") else {
        return;
    };
    let folder = Folder::new();
    let config = kubeadm_config(folder.root()) + "encryptionAlgorithm: ECDSA-P256\n";
    folder.write("kubeadm.yaml", config);
    let generate = |phase| {
        folder
            .run(
                &kubeadm,
                &format!("init phase certs {phase} --config kubeadm.yaml"),
            )
            .ok()
    };
    generate("all");

    let report = survey_now(&folder, &["pki"]);
    assert_findings(&report, &[]);
    let expected = [
        "apiserver-etcd-client.crt client",
        "apiserver-kubelet-client.crt client",
        "apiserver.crt server",
        "front-proxy-client.crt client",
        "healthcheck-client.crt client",
        "peer.crt peer",
        "server.crt server",
    ];
    assert_eq!(roles(&report), expected);

    let key = folder.read("pki/etcd/peer.key");
    folder.write("pki/etcd/peer.key", folder.read("pki/etcd/server.key"));
    assert_findings(
        &survey_now(&folder, &["pki"]),
        &[(Error, Code::KeyMismatch, "etcd/peer.key")],
    );
    folder.write("pki/etcd/peer.key", key);

    let old_key = folder.read("pki/etcd/ca.key");
    for file in ["pki/etcd/ca.crt", "pki/etcd/ca.key"] {
        std::fs::remove_file(folder.path(file)).unwrap();
    }
    generate("etcd-ca");
    let remade = [(Error, Code::IssuerKeyDiffers, "pki/etcd/ca.crt")];
    assert_findings(&survey_now(&folder, &["pki"]), &remade);
    folder.write("pki/etcd/ca.key", old_key);
    assert_findings(&survey_now(&folder, &["pki"]), &remade);
}

#[test]
fn cfssl() {
    let (Some(cfssl), Some(cfssljson)) = (program("cfssl"), program("cfssljson")) else {
        return;
    };
    let folder = Folder::new();
    let generate = |name: &str, hosts: &str, flags: &str| {
        let request = format!(
            r#"{{"CN": "{name}", "hosts": [{hosts}], "key": {{"algo": "ecdsa", "size": 256}}}}"#
        );
        folder.write(format!("{name}-csr.json"), request);
        let made = folder
            .run(&cfssl, &format!("gencert {flags} {name}-csr.json"))
            .ok();
        folder.write(format!("{name}.json"), made.stdout);
        folder
            .run(&cfssljson, &format!("-f {name}.json -bare {name}"))
            .ok();
    };
    generate("ca", "", "-initca");
    let signed = "-ca ca.pem -ca-key ca-key.pem";
    generate("server", r#""192.0.2.1""#, signed);
    generate("member1", r#""192.0.2.1""#, signed);
    generate("admin", "", signed);

    let report = survey_now(&folder, &["."]);
    assert_findings(&report, &[]);
    assert_eq!(
        roles(&report),
        ["admin.pem client", "member1.pem peer", "server.pem server"]
    );

    let key = folder.read("admin-key.pem");
    folder.write("admin-key.pem", folder.read("server-key.pem"));
    assert_findings(
        &survey_now(&folder, &["."]),
        &[(Error, Code::KeyMismatch, "admin-key.pem")],
    );
    folder.write("admin-key.pem", key);

    generate("ca", "", "-initca");
    assert_findings(
        &survey_now(&folder, &["."]),
        &[(Error, Code::IssuerKeyDiffers, "ca.pem")],
    );
}
