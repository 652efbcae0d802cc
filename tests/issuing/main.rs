//! The library in memory: keys, keysets, Secrets, specs and layouts.

#[path = "../support/mod.rs"]
mod support;

mod keys;
mod keysets;
mod kops_format;
mod layouts;
mod manifests;
mod schema;
mod secrets;
mod specs;
mod values;

use etcd_pki::{Certificate, Host, PrivateKey};
use time::OffsetDateTime;
use time::macros::datetime;

const NOW: OffsetDateTime = datetime!(2030-06-01 12:00 UTC);

fn host(text: &str) -> Host {
    text.parse().unwrap()
}

fn hosts(certificate: &Certificate) -> String {
    let hosts: Vec<_> = certificate.hosts().iter().map(Host::to_string).collect();
    hosts.join(" ")
}

/// A self-signed CA from another tool.
fn foreign_ca(adjust: impl FnOnce(&mut rcgen::CertificateParams)) -> (Certificate, PrivateKey) {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut params = rcgen::CertificateParams::default();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "corp");
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    adjust(&mut params);
    (
        Certificate::from_der(params.self_signed(&key).unwrap().der()).unwrap(),
        PrivateKey::parse(&key.serialize_der()).unwrap(),
    )
}
