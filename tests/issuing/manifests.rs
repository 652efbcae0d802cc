//! A spec from what a deployment already has.

use std::error::Error;

use etcd_pki::errors::ManifestError;
use etcd_pki::{Derivation, Inputs, Remedy, SpecError};

use crate::host;

/// The spec without its comments, after `version`.
fn derive(files: &[&str], members: &[&str]) -> Result<String, SpecError> {
    let mut inputs = Inputs::new();
    for text in files {
        inputs.add_bytes("in.yaml", text.as_bytes()).unwrap();
    }
    let derivation = members
        .iter()
        .fold(Derivation::default(), |derivation, name| {
            derivation.member(name.parse().unwrap(), [host("192.0.2.7")])
        });
    let yaml = derivation.spec_for(&inputs)?.0.to_yaml().replace('"', "");
    let lines = yaml
        .lines()
        .map(|line| line.split('#').next().unwrap().trim());
    Ok(lines
        .filter(|line| !line.is_empty())
        .skip(1)
        .collect::<Vec<_>>()
        .join(" "))
}

fn pod(containers: &[&str]) -> String {
    let containers = containers
        .iter()
        .map(|command| format!("{{name: c, command: [sh, -c, '{command}']}}"));
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: [{}]}}}}",
        containers.collect::<Vec<_>>().join(", ")
    )
}

fn tasks() -> String {
    let manager = pod(&["exec /etcd-manager --cluster-name=etcd --dns-suffix=.internal.k.example"]);
    format!(
        "Name: etcd-peers-ca-leases\ntype: ca\n---\nName: etcd-cluster-spec-main\nContents: '{{\"memberCount\": 1}}'\n---\nName: manifests-etcdmanager-main\nLocation: manifests/etcd/main.yaml\nContents: |\n  {manager}\n"
    )
}

const CLUSTER: &str = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: k.example}\nspec:\n  etcdClusters:
  - {name: main, etcdMembers: [{name: 1, instanceGroup: g}]}
  - {name: events, etcdMembers: [{name: e, instanceGroup: g}]}\n";

#[test]
fn a_cluster_spec_and_a_task_list_add_up() {
    assert_eq!(
        derive(&[&tasks(), CLUSTER], &["1"]).unwrap(),
        "layout: kops name: k.example members: - name: 1 hosts: [192.0.2.7] etcdNames: {events: e} kops: clusters: [main, events, leases] apiServerNodes: false"
    );
    assert_eq!(
        derive(&[&tasks(), &CLUSTER.replace("k.example", "other")], &[])
            .unwrap_err()
            .to_string(),
        "the files describe both k.example and other; give those of one cluster, or name one of its members"
    );
}

#[test]
fn member_names_are_asked_for_and_not_guessed() {
    assert!(
        derive(&[&tasks()], &[])
            .unwrap_err()
            .to_string()
            .starts_with("a kOps task list does not name the members")
    );
    assert_eq!(
        derive(&[&tasks()], &["a", "b"]).unwrap_err().to_string(),
        "the task list has memberCount 1, but the members named come to 2; name each member once"
    );
    assert!(
        derive(&[&tasks()], &["a"])
            .unwrap()
            .starts_with("layout: kops name: k.example members: - name: a ")
    );
}

#[test]
fn the_paths_tell_the_layout() {
    let etcd = |name: &str, cert: &str, port: u16| {
        format!(
            "etcd --name {name} --cert-file {cert} --advertise-client-urls https://192.0.2.1:{port} --initial-cluster {name}=https://192.0.2.1:{}",
            port + 1
        )
    };
    assert_eq!(
        derive(
            &[&pod(&[&etcd(
                "cp",
                "/etc/kubernetes/pki/etcd/server.crt",
                2379
            )])],
            &[]
        )
        .unwrap(),
        "layout: kubeadm name: etcd members: - name: cp hosts: [192.0.2.1] kubeadm: caKeyOnNodes: false"
    );
    let proxy = "etcd grpc-proxy start --endpoints=https://192.0.2.1:4111,https://192.0.2.2:4111";
    assert_eq!(
        derive(
            &[&pod(&[
                &etcd("etcd1", "/etc/etcd/ssl/etcd1.pem", 4111),
                proxy
            ])],
            &[]
        )
        .unwrap(),
        "layout: caas name: etcd members: - name: etcd1 hosts: [192.0.2.1] - name: etcd2 hosts: [192.0.2.2] caas: proxy: true"
    );
    assert_eq!(
        derive(&[&pod(&[&etcd("x", "/tls/x.crt", 7000)])], &[]).unwrap(),
        "layout: etcd name: etcd members: - name: x hosts: [192.0.2.1] clientUrl: https://192.0.2.1:7000 peerUrl: https://192.0.2.1:7001"
    );
}

#[test]
fn a_statefulset_of_karmada_gives_its_pods_and_domain() {
    let set = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: karmada-x-etcd, namespace: ns}, spec: {replicas: 2, serviceName: karmada-x-etcd,
  template: {spec: {containers: [{name: etcd, command: [etcd, --cert-file=/pki/etcd-server.crt, '--advertise-client-urls=https://karmada-x-etcd-client.ns.svc.corp:2379']}]}}}}";
    assert_eq!(
        derive(&[set], &[]).unwrap(),
        "layout: karmada name: karmada-x members: - name: karmada-x-etcd-0 - name: karmada-x-etcd-1 karmada: clusterDomain: corp peers: false namespace: ns"
    );
}

#[test]
fn files_without_etcd_give_no_spec() {
    assert_eq!(
        derive(&[&pod(&["nginx"])], &[]).unwrap_err().to_string(),
        "found nothing that runs etcd or describes its cluster; give such a file, or state the layout and the name"
    );
}

#[test]
fn errors_carry_their_remedy_or_their_cause() {
    let remedies = |file: &str| derive(&[file], &[]).unwrap_err().remedies();
    assert_eq!(remedies(&tasks()), [Remedy::NameMembers]);
    assert_eq!(remedies(&pod(&["nginx"])), [Remedy::NameLayout]);

    let secret = "kind: Secret\nmetadata: {name: a}\ndata: {a: '!'}";
    let error = Inputs::new()
        .add_bytes("in.yaml", secret)
        .map(drop)
        .unwrap_err();
    assert!(error.to_string().starts_with("in.yaml: line 3: "));
    assert!(error.source().unwrap().is::<ManifestError>());
}
