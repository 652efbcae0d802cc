//! The URI of a PKCS#11 token.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::word::{ValueError, serde_as_text};

const ATTRIBUTES: [&str; 8] = [
    "token",
    "manufacturer",
    "model",
    "serial",
    "slot-id",
    "object",
    "id",
    "type",
];

/// A PKCS#11 URI (RFC 7512) that names a token, and perhaps a key on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenUri {
    text: String,
    attributes: Vec<(String, Vec<u8>)>,
}

impl TokenUri {
    #[cfg(feature = "pkcs11")]
    pub(crate) fn get(&self, attribute: &str) -> Option<&[u8]> {
        let found = self.attributes.iter().find(|(name, _)| name == attribute);
        found.map(|(_, value)| &value[..])
    }
}

impl FromStr for TokenUri {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        // An error must not repeat a PIN.
        let lower = text.to_ascii_lowercase();
        let secret = ["?", "pin-", "pin="]
            .iter()
            .filter_map(|start| lower.find(start))
            .min();
        let shown = &text[..secret.unwrap_or(text.len())];
        let fault = |reason: &str| Err(ValueError::new("PKCS#11 URI", shown, reason));
        if !lower.starts_with("pkcs11:") {
            return fault("write it as pkcs11:token=LABEL");
        } else if ["pin-value=", "pin-source=", "pin=", "?", "module-"]
            .iter()
            .any(|part| lower.contains(part))
        {
            return fault(
                "a spec names neither the PIN nor the module; set PKI_PKCS11_PIN and PKI_PKCS11_MODULE",
            );
        }

        let mut attributes: Vec<(String, Vec<u8>)> = Vec::new();
        for pair in text["pkcs11:".len()..]
            .split(';')
            .filter(|pair| !pair.is_empty())
        {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = name.trim().to_ascii_lowercase();
            if !ATTRIBUTES.contains(&name.as_str()) {
                return fault(&format!("its attributes may be {}", ATTRIBUTES.join(", ")));
            } else if value.is_empty() || attributes.iter().any(|(other, _)| *other == name) {
                return fault(&format!("give `{name}` one value"));
            }
            attributes.push((name, percent_decode_str(value).collect()));
        }
        if !attributes
            .iter()
            .any(|(name, _)| ["token", "serial", "slot-id"].contains(&name.as_str()))
        {
            return fault("name the token with token=, serial= or slot-id=");
        }
        Ok(Self {
            text: text.to_owned(),
            attributes,
        })
    }
}

impl fmt::Display for TokenUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

serde_as_text!(TokenUri);
