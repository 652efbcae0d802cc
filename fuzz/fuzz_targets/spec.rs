#![no_main]

use etcd_pki::Spec;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = Spec::parse(bytes) {
        assert!(
            !error
                .to_string()
                .contains(|c: char| c.is_control() && c != '\n')
        );
    }
});
