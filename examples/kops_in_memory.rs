//! Makes a kOps cluster's five keysets and every leaf with no disk, and prints the Secrets.

use etcd_pki::{Keyset, Layout, Pki, Spec};
use time::OffsetDateTime;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let now = OffsetDateTime::now_utc();
    let spec = Spec::new(Layout::Kops, "demo.example.com".parse()?)
        .member("a".parse()?, ["192.0.2.1".parse()?])
        .client("backup".parse()?);

    let pki = Pki::issue(&spec, [], now)?;
    for secret in pki.secrets() {
        print!("---\n{}", secret.to_yaml());
    }

    // The keysets are all there is to keep. Given them back, the library reuses their CAs.
    let mut kept: Vec<Keyset> = Vec::new();
    for keyset in pki.keysets() {
        kept.push(Keyset::from_kops_yaml(keyset.to_kops_yaml().as_bytes())?);
    }
    let again = Pki::issue(&spec, kept, now)?;
    for (before, after) in pki.keysets().zip(again.keysets()) {
        assert_eq!(before.trust_bundle(), after.trust_bundle());
        eprintln!("{} is reused", after.name());
    }
    Ok(())
}
