//! Deriving a spec from settings, and importing by settings, by signers and by names.

use etcd_pki::{
    Action, ApplyOptions, Certificate, Derivation, ErrorKind, ImportOptions, Inputs, Phase, Plan,
    Project, ProjectError, Spec,
};

use crate::installers::{Ca, NOW, Pair, Profile, Usages};
use crate::support::{Folder, snapshot, system_program};
use crate::{SPEC, Site, notices, refusal, steps};

const HOSTS: &str = "192.0.2.1 192.0.2.2 127.0.0.1";

pub(crate) fn write_pair(site: &Site, stem: &str, pair: &Pair) {
    site.write(format!("{stem}.pem"), &pair.certificate);
    site.write(format!("{stem}-key.pem"), &pair.key);
}

fn leaf(site: &Site, stem: &str, ca: &Ca, subject: &str, hosts: &str) {
    write_pair(
        site,
        stem,
        &ca.issue(Profile::new(subject, Usages::Both, hosts)),
    );
}

/// The settings of member `etcd<number>` of two, with each port's pair and CA in /opt/tls.
fn settings(number: u8, [server, server_ca]: [&str; 2], [peer, peer_ca]: [&str; 2]) -> String {
    format!(
        "ETCD_NAME=etcd{number}
ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379
ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.{number}:2379
ETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://192.0.2.{number}:2380
ETCD_INITIAL_CLUSTER=etcd1=https://192.0.2.1:2380,etcd2=https://192.0.2.2:2380
ETCD_CERT_FILE=/opt/tls/{server}.pem
ETCD_KEY_FILE=/opt/tls/{server}-key.pem
ETCD_TRUSTED_CA_FILE=/opt/tls/{server_ca}.pem
ETCD_PEER_CERT_FILE=/opt/tls/{peer}.pem
ETCD_PEER_KEY_FILE=/opt/tls/{peer}-key.pem
ETCD_PEER_TRUSTED_CA_FILE=/opt/tls/{peer_ca}.pem
"
    )
}

pub(crate) fn inputs(site: &Site, paths: &[&str]) -> Inputs {
    let mut inputs = Inputs::new();
    for path in paths {
        inputs.add_path(site.path(path)).unwrap();
    }
    inputs
}

/// Writes the derived spec, and gives it with the codes of its notices.
pub(crate) fn init(site: &Site, paths: &[&str]) -> (Spec, Vec<&'static str>) {
    let (spec, notices) = Derivation::default()
        .spec_for(&inputs(site, paths))
        .unwrap();
    Project::init(site.path("pki.yaml"), &spec).unwrap();
    (spec, notices.iter().map(|notice| notice.code()).collect())
}

pub(crate) fn import(site: &Site, paths: &[&str]) -> Result<Plan, ProjectError> {
    let mut inputs = inputs(site, paths);
    inputs.follow_settings([]).unwrap();
    site.project()
        .import(&inputs, &ImportOptions::default(), NOW)
}

/// Each target and the name of the file that it came from.
fn taken(site: &Site, paths: &[&str]) -> String {
    let steps = steps(&import(site, paths).unwrap());
    let parts = steps.iter().map(|step| {
        let (target, file) = step["import ".len()..].split_once(": ").unwrap();
        format!("{target}={}", file.rsplit('/').next().unwrap())
    });
    parts.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_nothing_new(site: &Site) {
    let plan = site
        .apply_with(ApplyOptions::default().renew_all(true), NOW)
        .unwrap();
    let is_new = |action| [Action::CreateCa, Action::Issue].contains(&action);
    assert!(
        !plan.steps().iter().any(|step| is_new(step.action())),
        "{plan}"
    );
}

#[test]
fn a_unit_and_its_environment_file_are_one_member_and_lead_to_its_files() {
    let (site, ca) = (Site(Folder::new()), Ca::new("CN=ca"));
    write_pair(&site, "n1/opt/tls/ca", &ca.pair);
    leaf(&site, "n1/opt/tls/server", &ca, "CN=etcd", HOSTS);
    site.write(
        "n1/opt/etcd.conf",
        settings(1, ["server", "ca"], ["server", "ca"]),
    );
    let unit = "n1/etc/systemd/system/etcd.service";
    site.write(
        unit,
        "[Service]\nEnvironmentFile=/opt/etcd.conf\nExecStart=/usr/bin/etcd\n",
    );

    let (spec, notices) = init(&site, &[unit, "n1/opt/etcd.conf"]);
    let members: Vec<_> = spec.members().map(|(name, _)| name.as_str()).collect();
    assert_eq!(
        (members, notices),
        (vec!["etcd1", "etcd2"], vec!["unseen-members"])
    );
    assert_eq!(
        taken(&site, &[unit]),
        "etcd-ca=ca.pem etcd1/peer=server.pem etcd2/peer=server.pem"
    );
    assert_nothing_new(&site);
    let written: Vec<_> = snapshot(&site.path("out/nodes/etcd2"))
        .into_keys()
        .collect();
    assert_eq!(
        written,
        ["ca.pem", "server-key.pem", "server.pem"]
            .map(|name| std::path::Path::new("opt/tls").join(name))
    );
}

#[test]
fn settings_outweigh_names_that_mislead() {
    // The second spec is written by hand, so only the settings among the inputs can tell.
    for is_derived in [true, false] {
        let site = Site(Folder::new());
        let (first, second) = (Ca::new("CN=first"), Ca::new("CN=second"));
        write_pair(&site, "n/opt/tls/peer-ca", &first.pair);
        write_pair(&site, "n/opt/tls/server-ca", &second.pair);
        leaf(&site, "n/opt/tls/peer", &first, "CN=x", "192.0.2.1");
        leaf(&site, "n/opt/tls/server", &second, "CN=x", "192.0.2.1");
        site.write(
            "n/etc/default/etcd",
            settings(1, ["peer", "peer-ca"], ["server", "server-ca"]),
        );
        let (member, given) = if is_derived {
            init(&site, &["n"]);
            ("etcd1", "n/opt/tls")
        } else {
            site.write("pki.yaml", SPEC);
            ("a", "n")
        };
        assert_eq!(
            taken(&site, &[given]),
            format!(
                "etcd-clients-ca=peer-ca.pem etcd-peers-ca=server-ca.pem {member}/server=peer.pem {member}/peer=server.pem"
            )
        );
    }
}

#[test]
fn a_member_never_takes_a_clients_leaf_that_has_the_same_hosts() {
    for is_derived in [true, false] {
        let (site, ca) = (Site(Folder::new()), Ca::new("CN=ca"));
        write_pair(&site, "n/opt/tls/ca", &ca.pair);
        for name in [
            "admin-node1",
            "admin-node2",
            "member-node1",
            "member-node2",
            "node-node1",
            "node-node2",
        ] {
            leaf(
                &site,
                &format!("n/opt/tls/{name}"),
                &ca,
                &format!("CN=etcd-{name}"),
                HOSTS,
            );
        }
        let pair = ["member-node1", "ca"];
        site.write("n/etc/default/etcd", settings(1, pair, pair));
        if is_derived {
            init(&site, &["n"]);
        } else {
            let members = "[{name: etcd1, hosts: 192.0.2.1}, {name: etcd2, hosts: 192.0.2.2}]";
            site.write("pki.yaml", format!("{{version: 1, layout: etcd, name: x, etcd: {{server: peer}}, members: {members}}}"));
        }
        assert_eq!(
            taken(&site, &["n/opt/tls"]),
            "etcd-ca=ca.pem etcd1/peer=member-node1.pem etcd2/peer=member-node2.pem"
        );
    }
}

#[test]
fn without_settings_the_ca_of_the_clients_shows_which_leaf_serves_them() {
    let site = Site::new(SPEC);
    let (x, y) = (Ca::new("CN=x"), Ca::new("CN=y"));
    write_pair(&site, "old/x", &x.pair);
    write_pair(&site, "old/y", &y.pair);
    leaf(&site, "old/one", &x, "CN=a", "192.0.2.1");
    leaf(&site, "old/two", &y, "CN=a", "192.0.2.1");

    let refused = refusal(import(&site, &["old"]));
    let message = refused
        .to_string()
        .replace(&format!("{}/", site.root().display()), "");
    assert_eq!(refused.kind(), ErrorKind::TwoReadings);
    assert!(
        message.contains("a/server: old/one.pem (CN=a) or old/two.pem (CN=a)"),
        "{message}"
    );
    assert!(!site.path("pki.lock").exists());

    write_pair(&site, "old/app", &y.issue(Profile::client("CN=app")));
    assert_eq!(
        taken(&site, &["old"]),
        "etcd-clients-ca=y.pem etcd-peers-ca=x.pem a/server=two.pem a/peer=one.pem clients/app=app.pem"
    );
}

#[test]
fn members_that_have_one_certificate_go_on_sharing_it() {
    let (site, ca) = (Site(Folder::new()), Ca::new("CN=ca"));
    let shared = ca.issue(Profile::new("CN=etcd", Usages::Both, HOSTS));
    for number in [1, 2] {
        write_pair(&site, &format!("n{number}/opt/tls/ca"), &ca.pair);
        write_pair(&site, &format!("n{number}/opt/tls/all"), &shared);
        leaf(
            &site,
            &format!("n{number}/opt/tls/own"),
            &ca,
            "CN=etcd",
            HOSTS,
        );
        site.write(
            format!("n{number}/etc/default/etcd"),
            settings(number, ["all", "ca"], ["own", "ca"]),
        );
    }
    assert_eq!(init(&site, &["n1", "n2"]).1, [""; 0]);
    // The peer leaves differ only in their keys, so their folders must tell whose they are.
    assert_eq!(
        taken(&site, &["n1", "n2"]),
        "etcd-ca=ca.pem etcd/server=all.pem etcd1/peer=own.pem etcd2/peer=own.pem"
    );
    assert_nothing_new(&site);
    for (node, member) in [("n1", "etcd1"), ("n2", "etcd2")] {
        let [old, new] = [node.to_owned(), format!("out/nodes/{member}")]
            .map(|root| site.certificate(&format!("{root}/opt/tls/own.pem")));
        assert_eq!(old.public_key(), new.public_key());
    }
}

#[test]
fn a_manifest_alone_gets_the_secrets_that_its_pods_mount() {
    let bitnami = crate::installers::bitnami();
    let folder = Folder::new();
    folder.write(
        "manifests/etcd.yaml",
        bitnami.folder.bytes("db/workload.yaml"),
    );
    folder.pki("init --from manifests").ok();
    folder.pki("apply").ok();
    folder
        .pki("verify manifests out/secrets")
        .ok()
        .says("etcd-peer-certs.yaml");
    folder
        .pki("init --from manifests --root nowhere")
        .exits(2)
        .says("it is not a folder");
}

#[test]
fn a_ca_that_was_staged_elsewhere_is_taken_up_from_a_keyset_or_a_trust_file() {
    let site = Site::applied(SPEC);
    let copy = |name: &str| ["store", "out"].map(|part| site.copy(part, &format!("{name}/{part}")));
    copy("before");
    let (spec, lock) = (site.read("pki.yaml"), site.read("pki.lock"));
    site.project()
        .rotate(&etcd_pki::Rotation::stage(), crate::NOW)
        .unwrap();
    copy("after");

    for (given, has_key) in [("after/store/private", true), ("after/out/members", false)] {
        let other = Site::new(&spec);
        other.write("pki.lock", &lock);
        crate::support::copy_tree(&site.path("before/store"), &other.path("store"));
        let inputs = inputs(&site, &[given]);
        let import = || {
            other
                .project()
                .import(&inputs, &ImportOptions::default(), crate::NOW)
                .unwrap()
        };
        import();
        assert_eq!(import().steps(), []);
        other.apply().unwrap();
        let keyset = other.keyset("etcd-peers-ca");
        assert_eq!(
            (keyset.phase(), keyset.generations()[1].has_private_key()),
            (Phase::Staged, has_key)
        );
        assert_eq!(
            other.read("out/members/a/peers-ca.crt"),
            site.read("out/members/a/peers-ca.crt")
        );
    }
}

#[test]
fn a_renewed_leaf_has_its_whole_chain_and_openssl_takes_a_bundle_with_roots() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let outputs = "outputs: {files: [{path: roots.pem, bundle: etcd-clients-ca, roots: true}]}";
    let site = Site::new(&format!("{SPEC}{outputs}"));
    let mut signer = String::new();
    for name in ["root", "policy", "region", "issuing"] {
        let new = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 9999 -subj /CN={name}"
        );
        site.run(
            &openssl,
            &format!("{new} -keyout {name}.key -out {name}.crt {signer}"),
        )
        .ok();
        signer = format!("-CA {name}.crt -CAkey {name}.key");
    }
    site.pki(
        "import issuing.crt issuing.key region.crt policy.crt root.crt --keyset etcd-clients-ca",
    )
    .ok();
    site.pki("apply").ok();

    let chain = Certificate::parse_all(&site.bytes("out/members/a/server.crt")).unwrap();
    let names: Vec<_> = chain
        .iter()
        .map(|each| each.subject().common_name().unwrap())
        .collect();
    assert_eq!(names, ["a", "issuing", "region", "policy"]);
    let verify = |trust| {
        site.run(
            &openssl,
            &format!("verify -CAfile {trust} out/members/a/server.crt"),
        )
    };
    verify("out/roots.pem").ok();
    assert!(!verify("out/members/a/clients-ca.crt").succeeded());
}

#[test]
fn kops_says_what_cannot_be_derived_or_delivered() {
    let site = Site(Folder::new());
    let members = "etcdMembers: [{name: a, instanceGroup: g}]";
    site.write("cluster.yaml", format!(
        "{{apiVersion: kops.k8s.io/v1alpha2, kind: Cluster, metadata: {{name: k.example}}, spec: {{cloudProvider: hetzner, etcdClusters: [{{name: main, {members}}}]}}}}"
    ));
    assert_eq!(
        init(&site, &["cluster.yaml"]).1,
        [
            "installer-reissues",
            "member-names-unknown",
            "no-address",
            "one-member"
        ]
    );

    site.write("corp.crt", Ca::new("CN=corp").pair.certificate);
    site.edit(
        "- name: a",
        "- {name: a, hosts: [127.0.0.1]}\nkeysets: [{name: etcd-clients-ca, alsoTrust: corp.crt}]",
    );
    let plan = site.project().plan(&ApplyOptions::default(), NOW).unwrap();
    assert!(notices(&plan).contains(&"also-trust-unused"), "{plan}");
}

#[test]
fn a_manifest_in_a_task_dump_of_nodeup_is_read() {
    let folder = Folder::new();
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: m}, spec: {containers: [{name: m, command: [/etcd-manager, --cluster-name=etcd, --dns-suffix=.internal.k.example]}]}}";
    folder.write(
        "tasks.yaml",
        format!(
            "contents: |\n  {pod}\npath: /etc/kubernetes/manifests/etcd.manifest\ntype: file\n"
        ),
    );
    folder
        .pki("init --from tasks.yaml --member a=192.0.2.1")
        .ok();
    assert_eq!(
        Spec::parse(folder.bytes("pki.yaml"))
            .unwrap()
            .cluster_name()
            .as_str(),
        "k.example"
    );
}
