#![no_main]

use etcd_pki::{Inputs, Survey};
use time::OffsetDateTime;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let now = OffsetDateTime::from_unix_timestamp(1_900_000_000).unwrap();
    let mut inputs = Inputs::new();
    if inputs.add_reader("etcd.log", bytes).is_ok() {
        let shown = Survey::new(now).without_local_files().check(&inputs).to_string();
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'));
    }
});
