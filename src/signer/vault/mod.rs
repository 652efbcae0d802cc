//! Vault and OpenBao: CA keys in the transit engine, and CAs that the PKI engine signs.

#[cfg(feature = "vault")]
mod connection;
mod transit;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use http::Method;
use serde_json::{Value, json};
use time::Duration;
use zeroize::Zeroizing;

use crate::keyset::CA_BACKDATE;
use crate::text::variable;
use crate::value::VaultMount;
use crate::x509::{Certificate, CertificateRequest, KeyProvider};
#[cfg(feature = "vault")]
use connection::Connection;
use transit::Transit;

/// How long before now a CA should start, for members whose clocks are behind. Vault refuses a
/// start before its issuer's, so a new issuer gets the later ones. The last is Vault's default.
const BACKDATES: [Duration; 3] = [CA_BACKDATE, Duration::minutes(10), Duration::seconds(30)];

/// The Vault or OpenBao server for the `vault://` mounts that a spec names under `signer` and
/// `parent`. A spec never names the server, so it cannot send the token elsewhere.
///
/// Nothing is dialled until a key is made or a signature is needed, which takes the Cargo feature
/// `vault`. Calls block, for 20 seconds a request at most.
///
/// ```no_run
/// use etcd_pki::{ApplyOptions, Project, Vault};
///
/// let token = std::fs::read_to_string("/run/vault/token")?;
/// let vault = Vault::new("https://vault.example.com:8200", &token).ca_file("vault-ca.crt");
/// let project = Project::open("pki.yaml")?.vault(vault);
/// project.apply(&ApplyOptions::default(), time::OffsetDateTime::now_utc())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "vault"), expect(dead_code))]
pub struct Vault {
    address: String,
    token: Zeroizing<String>,
    ca_file: Option<PathBuf>,
    namespace: String,
}

impl Vault {
    /// `address` is a URL such as `https://vault.example.com:8200`.
    pub fn new(address: &str, token: &str) -> Self {
        Self {
            address: address.trim().to_owned(),
            token: Zeroizing::new(token.trim().to_owned()),
            ..Self::default()
        }
    }

    /// Reads `VAULT_ADDR`, `VAULT_TOKEN`, `VAULT_CACERT` and `VAULT_NAMESPACE`. An empty variable
    /// counts as unset.
    pub fn from_env() -> Self {
        let text = |name| Zeroizing::new(std::env::var(name).unwrap_or_default());
        let vault = Self {
            ca_file: variable("VAULT_CACERT").map(PathBuf::from),
            ..Self::new(&text("VAULT_ADDR"), &text("VAULT_TOKEN"))
        };
        vault.namespace(&text("VAULT_NAMESPACE"))
    }

    /// Trusts the CAs in this file for the server, in place of the operating system's.
    #[must_use]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Sets the namespace that the mounts are in.
    #[must_use]
    pub fn namespace(mut self, namespace: &str) -> Self {
        namespace.trim().clone_into(&mut self.namespace);
        self
    }

    /// The transit engine at `mount`. It looks first among the keys whose names start with `prefix`.
    pub(crate) fn transit(&self, mount: &VaultMount, prefix: &str) -> Arc<dyn KeyProvider> {
        Arc::new(Transit {
            vault: self.clone(),
            mount: mount.clone(),
            prefix: prefix.to_owned(),
        })
    }

    /// Has the PKI engine at `mount` sign a CA. Returns that, and the CAs above it.
    ///
    /// Vault may give it a shorter life than `validity`.
    pub(crate) fn sign_intermediate(
        &self,
        mount: &VaultMount,
        request: &CertificateRequest,
        validity: Duration,
        path_length: Option<u8>,
    ) -> io::Result<(Certificate, Vec<Certificate>)> {
        let mut body = json!({
            "csr": request.to_pem(),
            // Without this, Vault keeps only the common name, and drops the name constraints.
            "use_csr_values": true,
            "ttl": validity.whole_seconds(),
        });
        if let Some(length) = path_length {
            body["max_path_length"] = length.into();
        }
        let engine = self.connect(mount)?;
        let mut answer = Ok(None);
        for backdate in BACKDATES {
            body["not_before_duration"] = backdate.whole_seconds().into();
            answer = engine.send(Method::POST, "root/sign-intermediate", &body);
            if !answer
                .as_ref()
                .is_err_and(|error| error.to_string().contains("notBefore"))
            {
                break;
            }
        }
        let answer = answer?.unwrap_or_default();
        let read = |pem: &Value| Certificate::parse(pem.as_str()?.as_bytes()).ok();
        let ca = read(&answer["certificate"]).ok_or_else(|| wrong_engine(mount, "PKI"))?;
        let chain = answer["ca_chain"].as_array().into_iter().flatten();
        let above = chain.chain([&answer["issuing_ca"]]).filter_map(read);
        Ok((ca, above.collect()))
    }
}

impl fmt::Debug for Vault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vault").finish_non_exhaustive()
    }
}

fn wrong_engine(mount: &VaultMount, kind: &str) -> io::Error {
    io::Error::other(format!(
        "{mount}: the answer is not that of a {kind} engine; `vault secrets list` shows what is mounted there"
    ))
}

/// Without the feature, every request fails.
#[cfg(not(feature = "vault"))]
#[derive(Clone)]
struct Connection;

#[cfg(not(feature = "vault"))]
impl Connection {
    fn send(&self, _: Method, _: &str, _: &Value) -> io::Result<Option<Value>> {
        Err(io::Error::other(crate::error::ProjectError::no_feature(
            "vault",
        )))
    }
}

#[cfg(not(feature = "vault"))]
impl Vault {
    fn connect(&self, _: &VaultMount) -> io::Result<Connection> {
        Ok(Connection)
    }
}
