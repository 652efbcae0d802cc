#![no_main]

use etcd_pki::Certificate;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for certificate in Certificate::parse_all(bytes).unwrap_or_default() {
        let (issuer, key) = (certificate.issuer(), certificate.public_key());
        let shown = format!("{certificate:?} {issuer} {key} {:?}", certificate.hosts());
        assert!(!shown.contains(char::is_control));
        assert_eq!(
            Certificate::parse(certificate.to_pem().as_bytes()),
            Ok(certificate)
        );
    }
});
