#![no_main]

use etcd_pki::PublicKey;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(key) = PublicKey::from_csr(bytes) {
        assert_eq!(PublicKey::from_der(key.der()), Ok(key));
    }
});
