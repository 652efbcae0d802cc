//! The library's main operations, in memory and on one core.

use std::hint::black_box;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair};
use criterion::Criterion;
use etcd_pki::{Certificate, KeyAlgorithm, Keyset, RawFile, Request, Role, Secret, Spec, Verifier};
use time::OffsetDateTime;
use time::macros::datetime;

const NOW: OffsetDateTime = datetime!(2030-01-01 0:00 UTC);

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for algorithm in [KeyAlgorithm::EcdsaP256, KeyAlgorithm::Rsa2048] {
        leaves(&mut criterion, algorithm);
    }
    primitives(&mut criterion);
    specs(&mut criterion);
    criterion.final_summary();
}

fn leaves(criterion: &mut Criterion, algorithm: KeyAlgorithm) {
    let ca = Keyset::generate("ca", algorithm, NOW).unwrap();
    let request = Request::peer("a").host("192.0.2.1".parse().unwrap());
    let leaf = ca.issue(&request, NOW).unwrap();
    let (pem, trust, kops) = (leaf.chain_pem(), ca.trust_bundle(), ca.to_kops_yaml());
    let verifier = Verifier::new(trust.clone(), NOW);

    let mut group = criterion.benchmark_group(algorithm.to_string());
    group.bench_function("issue", |b| b.iter(|| ca.issue(&request, NOW).unwrap()));
    group.bench_function("renew", |b| {
        b.iter(|| {
            ca.sign(&request, leaf.certificate().public_key(), NOW)
                .unwrap()
        });
    });
    group.bench_function("parse", |b| {
        b.iter(|| Certificate::parse(black_box(pem.as_bytes())).unwrap());
    });
    // From the file each time, since a parsed certificate remembers that its signature is good.
    group.bench_function("parse and verify", |b| {
        let file = RawFile::new("peer.crt", pem.as_bytes());
        b.iter(|| {
            assert!(
                verifier
                    .check_files(black_box(file), None, Role::Peer)
                    .is_ok()
            )
        });
    });
    group.bench_function("write a Secret", |b| {
        b.iter(|| Secret::tls("a-peer", &leaf, &trust).unwrap().to_yaml());
    });
    group.bench_function("read a kOps keyset", |b| {
        b.iter(|| Keyset::from_kops_yaml(black_box(kops.as_bytes())).unwrap());
    });
}

/// The least that issuing a P-256 leaf could cost.
fn primitives(criterion: &mut Criterion) {
    let (signer, random) = (EcdsaKeyPair::generate(&P256).unwrap(), SystemRandom::new());
    criterion.bench_function("ecdsa-p256/key and signature alone", |b| {
        b.iter(|| {
            let key = EcdsaKeyPair::generate(&P256).unwrap();
            (key, signer.sign(&random, &[0; 350]).unwrap())
        });
    });
}

fn specs(criterion: &mut Criterion) {
    let clients: String = (0..1000).map(|n| format!("  - name: c{n}\n")).collect();
    let spec =
        format!("version: 1\nlayout: etcd\nname: b\nmembers: [{{name: a}}]\nclients:\n{clients}");
    criterion.bench_function("parse a spec of 1,000 clients", |b| {
        b.iter(|| Spec::parse(black_box(&spec)).unwrap());
    });
}
