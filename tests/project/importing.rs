use etcd_pki::{
    ApplyOptions, Certificate, ErrorKind, ImportOptions, Inputs, KeyAlgorithm, KeyEncoding, Plan,
    PrivateKey, ProjectError, Remedy, Revocation,
};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use time::Duration;

use crate::support::assert_error;
use crate::support::{snapshot, system_program};
use crate::{NOW, SPEC, Site, gaps, notices, refusal, steps};

const KUBEADM: &str = "version: 1\nlayout: kubeadm\nname: k\nloopback: false\nmembers: [{name: cp1, hosts: [192.0.2.1]}]\n";

type Ca = Issuer<'static, KeyPair>;

/// Writes `<path>.crt` and `<path>.key` as another tool would. A path that ends in `ca` makes
/// a CA, and a name that ends in `1000` has that serial.
fn make(site: &Site, path: &str, name: &str, hosts: &[&str], issuer: Option<&Ca>) -> Ca {
    let key = KeyPair::generate().unwrap();
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    if path.ends_with("ca") {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    } else {
        params.not_after = NOW + Duration::days(200);
        params.extended_key_usages = if hosts.is_empty() {
            vec![ClientAuth]
        } else {
            vec![ServerAuth, ClientAuth]
        };
    }
    if name.ends_with("1000") {
        params.serial_number = Some(0x1000.into());
    }
    let certificate = match issuer {
        Some(issuer) => params.signed_by(&key, issuer),
        None => params.self_signed(&key),
    };
    site.write(format!("{path}.crt"), certificate.unwrap().pem());
    site.write(format!("{path}.key"), key.serialize_pem());
    Issuer::new(params, key)
}

fn node(site: &Site, folder: &str, name: &str, hosts: &[&str], ca: &Ca) {
    make(
        site,
        &format!("{folder}/etcd/server"),
        name,
        hosts,
        Some(ca),
    );
    make(site, &format!("{folder}/etcd/peer"), name, hosts, Some(ca));
    make(
        site,
        &format!("{folder}/etcd/healthcheck-client"),
        "kube-etcd-healthcheck-client",
        &[],
        Some(ca),
    );
    make(
        site,
        &format!("{folder}/apiserver-etcd-client"),
        "kube-apiserver-etcd-client",
        &[],
        Some(ca),
    );
}

fn kubeadm() -> (Site, Ca) {
    let site = Site::new(KUBEADM);
    let ca = make(&site, "old/etcd/ca", "etcd-ca", &[], None);
    node(&site, "old", "cp1", &["cp1", "192.0.2.1"], &ca);
    let kubernetes = make(&site, "old/ca", "kubernetes", &[], None);
    make(
        &site,
        "old/apiserver",
        "kube-apiserver",
        &["cp1", "192.0.2.1", "kubernetes.default"],
        Some(&kubernetes),
    );
    (site, ca)
}

fn import(site: &Site, paths: &[&str], options: ImportOptions) -> Result<Plan, ProjectError> {
    let mut inputs = Inputs::new();
    for path in paths {
        inputs.add_path(site.path(path)).unwrap();
    }
    site.project().import(&inputs, &options, NOW)
}

fn imported(site: &Site, plan: &Plan) -> Vec<String> {
    steps(plan)
        .iter()
        .map(|step| step.replace(&format!("from {}/", site.root().display()), ""))
        .collect()
}

#[test]
fn only_what_etcd_uses_is_taken_and_sound_leaves_are_kept() {
    let (site, _) = kubeadm();
    import(&site, &["old"], ImportOptions::default().dry_run(true)).unwrap();
    assert!(!site.path("store").exists());

    let plan = import(&site, &["old"], ImportOptions::default()).unwrap();
    assert_eq!(
        imported(&site, &plan),
        [
            "import etcd-ca: old/etcd/ca.crt",
            "import cp1/server: old/etcd/server.crt",
            "import cp1/peer: old/etcd/peer.crt",
            "import cp1/healthcheck-client: old/etcd/healthcheck-client.crt",
            "import cp1/apiserver-etcd-client: old/apiserver-etcd-client.crt",
        ]
    );
    assert_eq!(notices(&plan), ["not-imported"; 2]);
    assert_eq!(
        import(&site, &["old"], ImportOptions::default())
            .unwrap()
            .steps(),
        []
    );
    assert_eq!(steps(&site.apply().unwrap()), ["sign-crl etcd-ca: missing"]);
    assert_eq!(
        site.certificate("out/nodes/cp1/etc/kubernetes/pki/etcd/peer.crt"),
        site.certificate("old/etcd/peer.crt")
    );
}

#[test]
fn each_node_keeps_its_own_leaves_and_none_is_copied_to_another() {
    let (site, ca) = kubeadm();
    node(&site, "second", "cp2", &["cp2"], &ca);
    site.edit("}]", "}, {name: cp2}, {name: cp3}]");
    let taken = imported(
        &site,
        &import(&site, &["second", "old"], ImportOptions::default()).unwrap(),
    );
    assert_eq!(taken.len(), 9);
    assert!(
        taken[1..]
            .iter()
            .all(|step| step.contains("cp1/") == step.contains(": old/") && !step.contains("cp3")),
        "{taken:#?}"
    );
}

#[test]
fn a_name_that_the_spec_lacks_is_reported_and_kept_until_it_is_dropped() {
    let (site, ca) = kubeadm();
    make(
        &site,
        "old/etcd/server",
        "legacy",
        &["cp1", "192.0.2.1", "lb.example"],
        Some(&ca),
    );
    let plan = import(&site, &["old"], ImportOptions::default()).unwrap();
    assert!(
        plan.notices()[0]
            .to_string()
            .starts_with("cp1/server has lb.example, the subject CN=legacy, which the spec lacks")
    );

    let later = NOW + Duration::days(150);
    assert_eq!(
        notices(&site.apply_with(ApplyOptions::default(), later).unwrap()),
        ["unlisted"]
    );
    let renewed = site.certificate("out/nodes/cp1/etc/kubernetes/pki/etcd/server.crt");
    assert_eq!(
        (renewed.not_after(), renewed.subject().common_name()),
        (later + Duration::days(365), Some("legacy"))
    );
    assert!(renewed.hosts().contains(&"lb.example".parse().unwrap()));

    let plan = site
        .apply_with(ApplyOptions::default().drop_unlisted(true), later)
        .unwrap();
    assert_eq!(
        steps(&plan),
        ["renew cp1/server: hosts changed: -lb.example; subject changed: CN=legacy to CN=cp1"]
    );
    assert_eq!(
        notices(&site.apply_with(ApplyOptions::default(), later).unwrap()),
        [""; 0]
    );
}

#[test]
fn a_ca_key_that_is_wrong_is_named() {
    let (site, _) = kubeadm();
    let key = site.write("old/etcd/ca.key", site.bytes("old/ca.key"));
    let error = || {
        import(&site, &["old"], ImportOptions::default())
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error(),
        format!(
            "{}: the private key does not belong to the certificate",
            key.display()
        )
    );
    assert!(!site.path("store").exists());
}

#[test]
fn a_leaf_whose_key_does_not_fit_gets_a_new_one() {
    let (site, _) = kubeadm();
    site.write(
        "old/etcd/peer.key",
        PrivateKey::generate(KeyAlgorithm::EcdsaP256)
            .unwrap()
            .expose_pem(KeyEncoding::Pkcs8),
    );
    let plan = import(&site, &["old"], ImportOptions::default()).unwrap();
    assert!(plan.notices()[0].to_string().ends_with(
        "peer.key): the private key does not belong to the certificate. Applying the spec makes a new one"
    ));
    assert_eq!(
        steps(&site.apply().unwrap())[0],
        "issue cp1/peer: who holds its key changed"
    );
}

#[test]
fn a_primary_is_never_replaced() {
    let (site, _) = kubeadm();
    site.edit("name: k", "name: k\nkey: ecdsa-p256");
    site.apply().unwrap();
    let before = site.files();
    let refused = refusal(import(&site, &["old"], ImportOptions::default()));
    assert_eq!(refused.kind(), ErrorKind::PrimaryExists);
    assert!(
        matches!(&refused.remedies()[..], [Remedy::StageExisting { keyset, .. }] if keyset.as_str() == "etcd-ca")
    );
    assert!(site.files() == before);
}

#[test]
fn a_ca_that_also_signs_for_kubernetes_is_warned_of() {
    let (site, ca) = kubeadm();
    make(&site, "old/kubelet", "system:node:cp1", &[], Some(&ca));
    assert_eq!(
        notices(&import(&site, &["old"], ImportOptions::default()).unwrap())[0],
        "shared-ca"
    );
}

#[test]
fn an_encrypted_intermediate_signs_and_its_root_is_not_trusted() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let site = Site::new(SPEC);
    let root = make(&site, "root-ca", "root", &[], None);
    make(&site, "sub-ca", "sub", &[], Some(&root));
    site.run(
        openssl,
        "pkcs8 -topk8 -in sub-ca.key -passout pass:open -out sub.key",
    )
    .ok();
    site.write(
        "sub.crt",
        [site.bytes("sub-ca.crt"), site.bytes("root-ca.crt")].concat(),
    );
    let files = ["sub.crt", "sub.key"];
    let peers = || ImportOptions::default().keyset("etcd-peers-ca");

    let with = |passphrase: &[u8], options| {
        let mut inputs = Inputs::new();
        inputs.passphrase(passphrase);
        for file in files {
            inputs.add_path(site.path(file)).unwrap();
        }
        site.project().import(&inputs, &options, NOW)
    };

    let unclear = with(b"open", ImportOptions::default());
    assert_error(unclear, ErrorKind::Argument, "keyset");
    assert!(
        import(&site, &files, peers())
            .unwrap_err()
            .to_string()
            .contains("sub.key: the private key is encrypted")
    );
    assert!(
        with(b"shut", peers())
            .unwrap_err()
            .to_string()
            .contains("sub.key: the passphrase does not open")
    );
    assert_eq!(
        notices(&with(b"open", peers()).unwrap()),
        ["not-imported", "no-ca-yet"]
    );

    site.apply().unwrap();
    let all = |path| Certificate::parse_all(&site.bytes(path)).unwrap();
    assert_eq!(
        all("out/members/a/peers-ca.crt"),
        [site.certificate("sub.crt")]
    );
    assert_eq!(
        all("out/members/a/peer.crt")[1..],
        [site.certificate("sub.crt")]
    );
}

#[test]
fn a_leaf_is_not_taken_for_a_ca() {
    let (site, _) = kubeadm();
    let error = import(
        &site,
        &[
            "old/etcd/healthcheck-client.crt",
            "old/etcd/healthcheck-client.key",
        ],
        ImportOptions::default().keyset("etcd-ca"),
    );
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("CN=kube-etcd-healthcheck-client may not sign")
    );
}

#[test]
fn a_lost_store_is_rebuilt_from_a_node_with_its_revocations() {
    let site = Site::applied(&format!(
        "{KUBEADM}key: ecdsa-p256\nkubeadm: {{caKeyOnNodes: true}}"
    ));
    site.project()
        .revoke(&Revocation::new("cp1/healthcheck-client"), NOW)
        .unwrap();
    site.copy("out/nodes/cp1", "node");
    site.delete("store");
    site.delete("out");
    let etcd = "node/etc/kubernetes/pki/etcd";
    // The first release wrote only how many serials were revoked, so its lock needs the CRL.
    let lock = site.read("pki.lock");
    site.write("pki.lock", &lock[..lock.find("    serials:").unwrap()]);
    let without_crl = import(
        &site,
        &[&format!("{etcd}/ca.crt"), &format!("{etcd}/ca.key")],
        ImportOptions::default(),
    );
    assert!(
        gaps(without_crl)[0].starts_with(
            "etcd-ca: the store knows 0 of 1 revoked serials (import a deployed CRL too"
        )
    );

    import(&site, &["node"], ImportOptions::default()).unwrap();
    assert_eq!(steps(&site.apply().unwrap()), ["sign-crl etcd-ca: missing"]);
    let without_crl = |folder| {
        snapshot(&site.path(folder))
            .into_iter()
            .filter(|(path, _)| !path.ends_with("ca.crl"))
    };
    assert!(without_crl("out/nodes/cp1").eq(without_crl("node")));
}

#[test]
fn of_a_shared_secret_only_the_entries_of_etcd_are_stored() {
    use base64::Engine;
    let site = Site::new("version: 1\nlayout: karmada\nname: karmada\nloopback: false");
    let etcd = make(&site, "etcd-ca", "karmada-etcd-ca", &[], None);
    let names = [
        "karmada-etcd-client.karmada-system.svc.cluster.local",
        "*.karmada-etcd.karmada-system.svc.cluster.local",
    ];
    make(
        &site,
        "etcd-server",
        "karmada-etcd-server",
        &names,
        Some(&etcd),
    );
    make(
        &site,
        "etcd-client",
        "karmada-etcd-client",
        &[],
        Some(&etcd),
    );
    let other = make(&site, "ca", "karmada", &[], None);
    make(
        &site,
        "apiserver",
        "karmada-apiserver",
        &["*.karmada-system.svc.cluster.local"],
        Some(&other),
    );
    let mut secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: karmada-cert}\ndata:\n".to_owned();
    for file in ["etcd-ca", "etcd-server", "etcd-client", "ca", "apiserver"]
        .iter()
        .flat_map(|name| [format!("{name}.crt"), format!("{name}.key")])
    {
        secret += &format!(
            "  {file}: {}\n",
            base64::engine::general_purpose::STANDARD.encode(site.bytes(&file))
        );
    }
    site.write("secret.yaml", secret);

    let plan = import(&site, &["secret.yaml"], ImportOptions::default()).unwrap();
    assert_eq!(
        imported(&site, &plan),
        [
            "import etcd-ca: secret.yaml#karmada-cert/etcd-ca.crt",
            "import etcd/server: secret.yaml#karmada-cert/etcd-server.crt",
            "import clients/karmada-etcd-client: secret.yaml#karmada-cert/etcd-client.crt",
        ]
    );
    assert_eq!(site.keyset("etcd-ca").generations().len(), 1);
    assert_eq!(steps(&site.apply().unwrap()), ["sign-crl etcd-ca: missing"]);
}

#[test]
fn the_outputs_and_keysets_of_another_project_come_over_whole() {
    let source = Site::applied(SPEC);
    for folders in [["store/private", "out/secrets"], ["store/private", "out"]] {
        let site = Site::new(SPEC);
        let paths = folders.map(|folder| source.path(folder).display().to_string());
        import(&site, &[&paths[0], &paths[1]], ImportOptions::default()).unwrap();
        site.apply().unwrap();
        // Only the CRLs are made anew.
        let secrets = |site: &Site| {
            let texts = snapshot(&site.path("out/secrets"))
                .into_values()
                .map(|bytes| String::from_utf8(bytes).unwrap());
            Vec::from_iter(texts.flat_map(|text| {
                Vec::from_iter(
                    text.lines()
                        .filter(|line| !line.contains("ca.crl:"))
                        .map(str::to_owned),
                )
            }))
        };
        assert!(secrets(&site) == secrets(&source), "{folders:?}");
    }
}

#[test]
fn separate_cas_are_not_merged_unless_a_trust_file_holds_them_together() {
    let site = Site::new(SPEC);
    let (servers, clients) = (
        make(&site, "old/server-ca", "s", &[], None),
        make(&site, "old/client-ca", "c", &[], None),
    );
    make(&site, "old/server", "a", &["192.0.2.1"], Some(&servers));
    make(&site, "old/app", "app", &[], Some(&clients));
    assert_error(
        import(&site, &["old"], ImportOptions::default()),
        ErrorKind::Import,
        "no trust file holds those together",
    );

    site.write(
        "old/trust.crt",
        [
            site.bytes("old/server-ca.crt"),
            site.bytes("old/client-ca.crt"),
        ]
        .concat(),
    );
    assert_eq!(
        notices(&import(&site, &["old"], ImportOptions::default()).unwrap())[0],
        "mid-rotation"
    );
    assert_eq!(
        site.keyset("etcd-clients-ca").phase(),
        etcd_pki::Phase::Staged
    );
}

#[test]
fn a_certificate_that_all_members_share_gives_each_its_names_and_one_its_key() {
    let site = Site::new(SPEC);
    let ca = make(&site, "old/ca", "ca", &[], None);
    make(
        &site,
        "old/etcd",
        "etcd",
        &["192.0.2.1", "192.0.2.2", "192.0.2.3", "lb"],
        Some(&ca),
    );
    import(&site, &["old"], ImportOptions::default()).unwrap();
    site.apply().unwrap();
    let old = site.certificate("old/etcd.crt");
    for member in ["a", "b", "c"] {
        let new = site.certificate(&format!("out/members/{member}/peer.crt"));
        assert!(
            new.subject().common_name() == Some("etcd")
                && old.hosts().iter().all(|host| new.hosts().contains(host))
        );
        assert_eq!(new.public_key() == old.public_key(), member == "a");
    }
}

#[test]
fn stating_organizations_leaves_an_imported_user_name_alone() {
    let site = Site::new(&SPEC.replace("{name: app}", "{name: app, organizations: [ops]}"));
    let ca = make(&site, "old/ca", "ca", &[], None);
    make(&site, "old/app", "root", &[], Some(&ca));
    import(&site, &["old"], ImportOptions::default()).unwrap();
    site.apply().unwrap();
    let subject = site
        .certificate("out/clients/app/tls.crt")
        .subject()
        .clone();
    assert_eq!(
        (subject.common_name(), subject.organizations()),
        (Some("root"), vec!["ops"])
    );
}

#[test]
fn revoking_a_leaf_with_the_serial_of_its_intermediate_locks_nobody_else_out() {
    let site = Site::new(SPEC);
    let root = make(&site, "root-ca", "root", &[], None);
    let intermediate = make(&site, "old/ca", "sub-1000", &[], Some(&root));
    make(&site, "old/app", "app-1000", &[], Some(&intermediate));
    import(&site, &["old"], ImportOptions::default()).unwrap();
    site.apply().unwrap();
    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert_eq!(
        site.project()
            .verify(NOW, Duration::DAY)
            .unwrap()
            .findings(),
        []
    );
}

#[test]
fn an_imported_crl_revokes_the_key_of_a_stored_leaf() {
    let site = Site::applied(SPEC);
    let revoked = site.certificate("out/clients/app/tls.crt");
    site.copy("store", "old");
    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    site.copy("old", "store");
    site.delete("out/clients");
    site.delete("out/secrets");
    import(&site, &["out", "old/private"], ImportOptions::default()).unwrap();
    site.delete("out");
    assert_eq!(
        steps(&site.apply().unwrap())[0],
        "issue clients/app: revocation"
    );
    assert_ne!(
        site.certificate("out/clients/app/tls.crt").public_key(),
        revoked.public_key()
    );
}
