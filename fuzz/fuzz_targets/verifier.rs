#![no_main]

use etcd_pki::{RawFile, Role, Verifier};
use time::OffsetDateTime;

/// Parts the CA file, the certificate, the key and the CRL.
const BOUNDARY: &[u8] = b"\n=====\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    let [ca, cert, key, crl] = ["ca", "cert", "key", "crl"].map(|name| {
        let end = rest
            .windows(BOUNDARY.len())
            .position(|w| w == BOUNDARY)
            .unwrap_or(rest.len());
        let file = RawFile::new(name, &rest[..end]);
        rest = rest.get(end + BOUNDARY.len()..).unwrap_or_default();
        file
    });
    let now = OffsetDateTime::from_unix_timestamp(1_900_000_000).unwrap();
    let verifier = Verifier::from_file(ca, now)
        .crl(crl)
        .hosts(["a.example".parse().unwrap()]);
    for key in [Some(key), None] {
        let report = verifier.check_files(cert, key, Role::Peer);
        assert!(!report.is_ok() || report.expires().is_some());
        let shown = report.to_string() + &report.to_prometheus();
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'));
    }
});
