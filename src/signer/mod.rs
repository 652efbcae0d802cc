//! CA keys on a PKCS#11 token or in Vault. Neither is reached until a key is made or used.

#[cfg(feature = "pkcs11")]
mod token;
mod vault;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use zeroize::Zeroizing;

use crate::text::variable;
use crate::value::SignerUri;
use crate::x509::KeyProvider;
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
#[cfg_attr(not(feature = "pkcs11"), expect(dead_code))]
pub struct Pkcs11 {
    module: Option<PathBuf>,
    pin: Option<Zeroizing<String>>,
    #[cfg(feature = "pkcs11")]
    logins: Arc<token::Logins>,
}

impl Pkcs11 {
    /// `module` is the vendor's shared library. Leave `pin` out for a reader with its own keypad.
    pub fn new(module: impl Into<PathBuf>, pin: Option<&str>) -> Self {
        Self::with(Some(module.into()), pin.map(str::to_owned))
    }

    /// Takes them from `PKI_PKCS11_MODULE` and `PKI_PKCS11_PIN`. An empty variable counts as unset.
    pub fn from_env() -> Self {
        let module = variable(MODULE_VARIABLE);
        let pin = variable(PIN_VARIABLE).and_then(|pin| pin.into_string().ok());
        Self::with(module.map(PathBuf::from), pin)
    }

    fn with(module: Option<PathBuf>, pin: Option<String>) -> Self {
        Self {
            module,
            pin: pin.map(Zeroizing::new),
            #[cfg(feature = "pkcs11")]
            logins: Arc::default(),
        }
    }

    pub(crate) fn token(&self, uri: &SignerUri) -> Arc<dyn KeyProvider> {
        let (pkcs11, uri) = (self.clone(), uri.clone());
        Arc::new(Token { pkcs11, uri })
    }
}

/// The keys on one token.
#[derive(Clone)]
struct Token {
    #[cfg_attr(not(feature = "pkcs11"), expect(dead_code))]
    pkcs11: Pkcs11,
    uri: SignerUri,
}

impl Token {
    fn error(&self, reason: impl fmt::Display) -> io::Error {
        io::Error::other(format!("{}: {reason}", self.uri))
    }
}

#[cfg(not(feature = "pkcs11"))]
mod without_feature {
    use super::{Arc, KeyProvider, Token, io};
    use crate::x509::{KeyAlgorithm, PublicKey, Signer};

    impl Token {
        fn unsupported(&self) -> io::Error {
            self.error("this build has no support for tokens; build etcd-pki with the Cargo feature `pkcs11`")
        }
    }

    impl KeyProvider for Token {
        fn generate(&self, _: &str, _: KeyAlgorithm) -> io::Result<Arc<dyn Signer>> {
            Err(self.unsupported())
        }

        fn find(&self, _: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>> {
            Err(self.unsupported())
        }
    }
}

impl fmt::Debug for Pkcs11 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pkcs11").finish_non_exhaustive()
    }
}

const MODULE_VARIABLE: &str = "PKI_PKCS11_MODULE";
const PIN_VARIABLE: &str = "PKI_PKCS11_PIN";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
