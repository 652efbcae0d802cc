use std::fmt;

/// How [`Engine::import`](crate::Engine::import) reads its inputs.
///
/// ```
/// use etcd_pki::{Engine, ImportOptions, Inputs, KeyAlgorithm, Keyset, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let existing = Keyset::generate("old-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("ca.crt", existing.trust_bundle().to_pem())?;
///
/// // No leaf among the inputs shows what the CA is for, so name its keyset.
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// engine.import(&inputs, &ImportOptions::default().keyset("etcd-peers-ca"), now)?;
///
/// let status = engine.status(now)?;
/// let peers = status.keysets().iter().find(|keyset| keyset.name().as_str() == "etcd-peers-ca");
/// assert_eq!(peers.map(|keyset| keyset.cas()[0].subject()), Some("CN=old-ca"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct ImportOptions {
    pub(super) keyset: Option<String>,
    pub(crate) dry_run: bool,
}

impl ImportOptions {
    /// Imports into this keyset alone. It is needed where no leaf shows what a CA is for.
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keyset = Some(name.to_owned());
        self
    }

    /// Shows what would be taken, but writes nothing.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}

impl fmt::Debug for ImportOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImportOptions")
            .field("keyset", &self.keyset)
            .finish_non_exhaustive()
    }
}
