#![no_main]

use etcd_pki::{KeyEncoding, PrivateKey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(key) = PrivateKey::parse(bytes) else {
        return;
    };
    for encoding in [KeyEncoding::Traditional, KeyEncoding::Pkcs8] {
        let again = PrivateKey::parse(key.expose_pem(encoding).as_bytes()).unwrap();
        assert_eq!(again.public_key(), key.public_key());
    }
});
