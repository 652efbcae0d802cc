#![no_main]

use etcd_pki::Keyset;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(keyset) = Keyset::from_kops_yaml(bytes) {
        let again = Keyset::from_kops_yaml(keyset.to_kops_yaml().as_bytes()).unwrap();
        assert_eq!(again.name(), keyset.name());
        assert_eq!(again.trust_bundle(), keyset.trust_bundle());
    }
});
