//! Where CA keys are kept: on a PKCS#11 token, or in one of Vault's engines.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::word::{ValueError, serde_as_text};

/// All that RFC 7512 allows before the query.
const ATTRIBUTES: [&str; 13] = [
    "token",
    "manufacturer",
    "model",
    "serial",
    "slot-id",
    "slot-description",
    "slot-manufacturer",
    "library-description",
    "library-manufacturer",
    "library-version",
    "object",
    "id",
    "type",
];

/// A PKCS#11 URI (RFC 7512) that names a token and perhaps a key on it, or `vault://MOUNT` for a
/// transit engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignerUri {
    text: String,
    attributes: Vec<(String, Vec<u8>)>,
    vault: Option<VaultMount>,
}

impl SignerUri {
    pub(crate) fn vault(&self) -> Option<&VaultMount> {
        self.vault.as_ref()
    }

    #[cfg(feature = "pkcs11")]
    pub(crate) fn get(&self, attribute: &str) -> Option<&[u8]> {
        let found = self.attributes.iter().find(|(name, _)| name == attribute);
        found.map(|(_, value)| &value[..])
    }
}

impl FromStr for SignerUri {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if VaultMount::is_meant(text) {
            let mount: VaultMount = text.parse()?;
            return Ok(Self {
                text: mount.to_string(),
                attributes: Vec::new(),
                vault: Some(mount),
            });
        }

        let text = text.trim();
        let is_setting = |pair: &str| {
            let name = pair.trim_start().to_ascii_lowercase();
            name.starts_with("pin") || name.starts_with("module")
        };
        // An error must not repeat a PIN, wherever a slip has put it.
        let secret = ["?", "pin-", "pin="].map(|start| text.to_ascii_lowercase().find(start));
        let shown = &text[..secret.into_iter().flatten().min().unwrap_or(text.len())];
        let fault = |reason: &str| Err(ValueError::new("PKCS#11 URI", shown, reason));
        let path = match text.split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("pkcs11") => path,
            _ => return fault("write it as pkcs11:token=LABEL, or as vault://MOUNT for Vault"),
        };
        let lower = path.to_ascii_lowercase();
        let has_pin = ["pin-value=", "pin-source=", "&pin=", ",pin=", " pin="]
            .iter()
            .any(|start| lower.contains(start));
        if has_pin || path.contains('?') || path.split(';').any(is_setting) {
            return fault(
                "a spec names neither the PIN nor the module; set PKI_PKCS11_PIN and PKI_PKCS11_MODULE",
            );
        }

        let mut attributes: Vec<(String, Vec<u8>)> = Vec::new();
        for pair in path.split(';').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = name.trim().to_ascii_lowercase();
            // The tools that print a token's URI leave its blank fields empty.
            let is_lacking =
                value.is_empty() && (!pair.contains('=') || ["object", "id"].contains(&&*name));
            if !ATTRIBUTES.contains(&name.as_str()) {
                return fault(&format!("its attributes may be {}", ATTRIBUTES.join(", ")));
            } else if is_lacking || attributes.iter().any(|(other, _)| *other == name) {
                return fault(&format!("give `{name}` one value"));
            }
            attributes.push((name, percent_decode_str(value).collect()));
        }
        if !attributes.iter().any(|(name, value)| {
            ["token", "serial", "slot-id"].contains(&&**name) && !value.is_empty()
        }) {
            return fault("name the token with token=, serial= or slot-id=");
        }
        Ok(Self {
            text: text.to_owned(),
            attributes,
            vault: None,
        })
    }
}

impl fmt::Display for SignerUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

serde_as_text!(SignerUri);

/// `vault://MOUNT`: the path at which one of Vault's secrets engines is mounted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VaultMount(String);

impl VaultMount {
    /// Whether `text` is meant as one, valid or not.
    pub(crate) fn is_meant(text: &str) -> bool {
        let (scheme, _) = text.trim().split_once(':').unwrap_or_default();
        scheme.eq_ignore_ascii_case("vault")
    }

    /// The path, with no slash at either end.
    pub fn path(&self) -> &str {
        &self.0
    }
}

impl FromStr for VaultMount {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        // The path goes into a URL, where it must not be able to lead to another endpoint.
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match text.trim().trim_end_matches('/').split_once("://") {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("vault") && path.split('/').all(is_name) => {
                Ok(Self(path.to_owned()))
            }
            // The text is not quoted, since a token may have been put into it.
            _ => Err(ValueError(
                "expected `vault://MOUNT`, where MOUNT is an engine's path alone; the server and the token come from VAULT_ADDR and VAULT_TOKEN".to_owned(),
            )),
        }
    }
}

impl fmt::Display for VaultMount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "vault://{}", self.0)
    }
}
