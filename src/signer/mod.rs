//! CA keys on a PKCS#11 token or in Vault. Neither is reached until a key is made or used.

#[cfg(feature = "pkcs11")]
mod token;
mod vault;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use zeroize::Zeroizing;

use crate::text::variable;
use crate::value::SignerUri;
use crate::x509::KeyProvider;
#[cfg(feature = "pkcs11")]
use token::{Module, Token};
pub use vault::Vault;

/// The PKCS#11 module and the PIN for the tokens that a spec names under `keysets[].signer`.
///
/// The module is loaded when a key is first made or used, which takes the Cargo feature `pkcs11`.
/// Once a token has refused the PIN, neither this value nor a clone of it tries that PIN again.
///
/// ```no_run
/// use etcd_pki::{ApplyOptions, Pkcs11, Project};
///
/// let pin = std::env::var("TOKEN_PIN")?;
/// let token = Pkcs11::new("/usr/lib/softhsm/libsofthsm2.so", Some(&pin));
/// let project = Project::open("pki.yaml")?.pkcs11(token);
/// project.apply(&ApplyOptions::default(), time::OffsetDateTime::now_utc())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Pkcs11 {
    #[cfg(feature = "pkcs11")]
    module: Arc<Module>,
}

impl Pkcs11 {
    /// `module` is the vendor's shared library. Leave `pin` out for a reader with its own keypad.
    pub fn new(module: impl Into<PathBuf>, pin: Option<&str>) -> Self {
        Self::with(Settings {
            module: Some(module.into()),
            pin: pin.map(|pin| Zeroizing::new(pin.to_owned())),
        })
    }

    /// Takes them from `PKI_PKCS11_MODULE` and `PKI_PKCS11_PIN`. An empty variable counts as unset.
    pub fn from_env() -> Self {
        let module = variable(MODULE_VARIABLE);
        let pin = variable(PIN_VARIABLE).and_then(|pin| pin.into_string().ok());
        Self::with(Settings {
            module: module.map(PathBuf::from),
            pin: pin.map(Zeroizing::new),
        })
    }
}

#[cfg(feature = "pkcs11")]
impl Pkcs11 {
    fn with(settings: Settings) -> Self {
        Self {
            module: Arc::new(Module::new(settings)),
        }
    }

    pub(crate) fn token(&self, uri: &SignerUri) -> Arc<dyn KeyProvider> {
        Arc::new(Token::new(Arc::clone(&self.module), uri.clone()))
    }
}

#[cfg(not(feature = "pkcs11"))]
mod without_feature {
    use std::io;

    use super::{Arc, KeyProvider, Pkcs11, Settings, SignerUri};
    use crate::x509::{KeyAlgorithm, PublicKey, Signer};

    impl Pkcs11 {
        pub(crate) fn with(_: Settings) -> Self {
            Self {}
        }

        pub(crate) fn token(&self, uri: &SignerUri) -> Arc<dyn KeyProvider> {
            Arc::new(Unsupported(uri.clone()))
        }
    }

    struct Unsupported(SignerUri);

    impl Unsupported {
        fn error(&self) -> io::Error {
            io::Error::other(format!(
                "{}: this build has no support for tokens; build etcd-pki with the Cargo feature `pkcs11`",
                self.0
            ))
        }
    }

    impl KeyProvider for Unsupported {
        fn generate(&self, _: &str, _: KeyAlgorithm) -> io::Result<Arc<dyn Signer>> {
            Err(self.error())
        }

        fn find(&self, _: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>> {
            Err(self.error())
        }
    }
}

impl fmt::Debug for Pkcs11 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pkcs11").finish_non_exhaustive()
    }
}

pub(crate) const MODULE_VARIABLE: &str = "PKI_PKCS11_MODULE";
pub(crate) const PIN_VARIABLE: &str = "PKI_PKCS11_PIN";

/// What it takes to reach a token.
#[derive(Default)]
#[cfg_attr(not(feature = "pkcs11"), expect(dead_code))]
pub(crate) struct Settings {
    pub(crate) module: Option<PathBuf>,
    pub(crate) pin: Option<Zeroizing<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
