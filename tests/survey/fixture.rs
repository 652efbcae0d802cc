use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{
    Code, Finding, Identity, Inputs, KeyAlgorithm, KeyEncoding, Keyset, Pki, Report, Request,
    Severity, Spec, Survey,
};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use time::{Duration, OffsetDateTime};

pub(crate) use crate::support::Folder;

pub(crate) const NOW: OffsetDateTime = time::macros::datetime!(2027-01-31 12:00 UTC);

pub(crate) const THREE_MEMBERS: &str = "members:
  - {name: a, hosts: [192.0.2.1]}
  - {name: b, hosts: [192.0.2.2]}
  - {name: c, hosts: [192.0.2.3]}
";

pub(crate) fn ca(name: &str) -> Keyset {
    Keyset::generate(name, KeyAlgorithm::EcdsaP256, NOW).unwrap()
}

pub(crate) fn issue(ca: &Keyset, request: Request, hosts: &[&str]) -> Identity {
    let hosts = hosts.iter().map(|host| host.parse().unwrap());
    ca.issue(&request.hosts(hosts), NOW).unwrap()
}

pub(crate) fn key_pem(identity: &Identity) -> String {
    identity.private_key().expose_pem(KeyEncoding::Traditional)
}

/// A CA that signs what ours would refuse to.
pub(crate) struct LaxCa {
    pub(crate) pem: String,
    pub(crate) key: String,
    issuer: Issuer<'static, KeyPair>,
}

impl LaxCa {
    /// It ends `days` from now.
    pub(crate) fn new(name: &str, days: i64) -> Self {
        let (mut params, key) = (params(name, &[], days), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        Self {
            pem: params.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
            issuer: Issuer::new(params, key),
        }
    }

    /// A CRL in DER that lists this certificate, if any.
    pub(crate) fn crl(&self, revoked: Option<&str>) -> Vec<u8> {
        let entry = |pem: &str| {
            let hex = etcd_pki::Certificate::parse(pem.as_bytes())
                .unwrap()
                .serial()
                .to_string();
            let hex = format!("{hex:0>40}");
            let bytes = (0..20).map(|i| u8::from_str_radix(&hex[2 * i..2 * i + 2], 16).unwrap());
            rcgen::RevokedCertParams {
                serial_number: bytes.collect::<Vec<_>>().into(),
                revocation_time: NOW,
                reason_code: None,
                invalidity_date: None,
            }
        };
        let params = rcgen::CertificateRevocationListParams {
            this_update: NOW,
            next_update: NOW + Duration::days(1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: Vec::from_iter(revoked.map(entry)),
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        params.signed_by(&self.issuer).unwrap().der().to_vec()
    }

    /// A certificate and its key, for 100 days.
    pub(crate) fn sign(
        &self,
        name: &str,
        hosts: &[&str],
        usages: &[ExtendedKeyUsagePurpose],
    ) -> (String, String) {
        let (mut params, key) = (params(name, hosts, 100), KeyPair::generate().unwrap());
        params.extended_key_usages = usages.to_vec();
        (
            params.signed_by(&key, &self.issuer).unwrap().pem(),
            key.serialize_pem(),
        )
    }
}

pub(crate) fn params(name: &str, hosts: &[&str], days: i64) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = NOW - Duration::days(1000);
    params.not_after = NOW + Duration::days(days);
    params
}

/// Writes a file that only its owner can read.
pub(crate) fn write_private(folder: &Folder, path: &str, content: impl AsRef<[u8]>) {
    set_mode(&folder.write(path, content), 0o600);
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

/// Writes `<stem>.crt` and `<stem>.key`.
pub(crate) fn write_pair(folder: &Folder, stem: &str, identity: &Identity) {
    folder.write(format!("{stem}.crt"), identity.chain_pem());
    write_private(folder, &format!("{stem}.key"), key_pem(identity));
}

/// A folder with a spec's outputs under `out`.
pub(crate) fn outputs(spec: &str) -> Folder {
    let spec = Spec::parse(format!("version: 1\n{spec}")).unwrap();
    let folder = Folder::new();
    for output in Pki::issue(&spec, [], NOW).unwrap().outputs() {
        let path = folder.write(format!("out/{}", output.path()), output.expose_contents());
        set_mode(&path, if output.is_private() { 0o600 } else { 0o644 });
    }
    folder
}

pub(crate) fn secret(name: &str, values: &[(&str, &str)]) -> String {
    let values = values
        .iter()
        .map(|(key, value)| format!("  {key}: {}\n", base64(value)));
    let data: String = values.collect();
    format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\ndata:\n{data}")
}

pub(crate) fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub(crate) fn read(folder: &Folder, paths: &[&str]) -> Inputs {
    let mut inputs = Inputs::new();
    for path in paths {
        inputs.add_path(folder.path(path)).unwrap();
    }
    inputs
}

pub(crate) fn survey(folder: &Folder, paths: &[&str]) -> Report {
    Survey::new(NOW).check(&read(folder, paths))
}

pub(crate) fn survey_bytes(files: &[(&str, &str)]) -> Report {
    let mut inputs = Inputs::new();
    for (name, text) in files {
        inputs.add_bytes(name, *text).unwrap();
    }
    Survey::new(NOW).check(&inputs)
}

/// Asserts every finding: its severity, its code, and how its file's name ends.
#[track_caller]
pub(crate) fn assert_findings(report: &Report, expected: &[(Severity, Code, &str)]) {
    let is = |finding: &Finding, (severity, code, file): &(Severity, Code, &str)| {
        (finding.severity(), finding.code()) == (*severity, *code) && finding.file().ends_with(file)
    };
    let findings = report.findings();
    let matches = findings.len() == expected.len()
        && expected
            .iter()
            .all(|each| findings.iter().any(|finding| is(finding, each)))
        && findings
            .iter()
            .all(|finding| expected.iter().any(|each| is(finding, each)));
    assert!(matches, "expected {expected:?}:\n{report}");
}

#[track_caller]
pub(crate) fn assert_says(report: &Report, text: &str) {
    assert!(
        report.to_string().contains(text),
        "expected {text:?}:\n{report}"
    );
}

pub(crate) fn json(report: &Report) -> serde_json::Value {
    serde_json::to_value(report).unwrap()
}

/// The file name and the role of each leaf that was judged, sorted.
pub(crate) fn roles(report: &Report) -> Vec<String> {
    let json = json(report);
    let checked = json["checked"].as_array().unwrap().iter();
    let leaves = checked.filter_map(|each| {
        let file = each["file"].as_str()?.rsplit('/').next()?;
        Some(format!("{file} {}", each["role"].as_str()?))
    });
    let mut roles: Vec<_> = leaves.collect();
    roles.sort();
    roles
}
