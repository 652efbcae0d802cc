//! `outputs`: files and Secrets under the user's own names.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use zeroize::Zeroizing;

use super::common::TrustedCas;
use super::error::SpecError;
use crate::text::hide_secrets;
use crate::text::yaml::{Line, Verbatim, is_default};
use crate::value::{FileMode, FileOwner, Name, one_word_of};

/// Stands for each member's name in a path, a Secret's name or key, or a leaf's id.
pub(crate) const MEMBER: &str = "<member>";

/// Files and Secrets under names of your own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Outputs {
    /// Whether the layout's own files and Secrets are written too.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub defaults: bool,
    /// Files below `out`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<FileOutput>,
    /// Kubernetes Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretOutput>,
}

fn yes() -> bool {
    true
}

impl Default for Outputs {
    fn default() -> Self {
        Self {
            defaults: true,
            files: Vec::new(),
            secrets: Vec::new(),
        }
    }
}

/// One file, or one for each member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FileOutput {
    /// Its path below `out`, which may have `<member>`.
    pub path: OutputPath,
    /// What it holds.
    #[serde(rename = "$rest")]
    pub contents: Contents,
    /// The members that `<member>` stands for, if not all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: Vec<Name>,
    /// `USER`, `USER:GROUP` or `:GROUP`, of the file in `out`.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<FileOwner>,
    /// The mode of the file in `out`, in octal.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<FileMode>,
}

impl FileOutput {
    /// A file with no options.
    pub fn new(path: OutputPath, contents: impl Into<Contents>) -> Self {
        Self {
            path,
            contents: contents.into(),
            members: Vec::new(),
            owner: None,
            mode: None,
        }
    }
}

/// One Secret, or one for each member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SecretOutput {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    /// Its name, which may have `<member>`.
    pub name: String,
    /// Its namespace, if not the spec's.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Its type, if that is not to follow from its keys.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub secret_type: Option<String>,
    /// Its own labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, Verbatim>,
    /// The members that `<member>` stands for, if not all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: Vec<Name>,
    /// `USER`, `USER:GROUP` or `:GROUP`, of the file in `out`.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<FileOwner>,
    /// The mode of the file in `out`, in octal.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<FileMode>,
    /// What each key holds.
    pub data: BTreeMap<String, Contents>,
}

/// Whatever is not stated stays as the file has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileAccess {
    pub(crate) owner: Option<FileOwner>,
    pub(crate) mode: Option<FileMode>,
}

/// A file's path that stays below `out` on every system, with `/` between its parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct OutputPath(String);

impl TryFrom<String> for OutputPath {
    type Error = SpecError;

    fn try_from(path: String) -> Result<Self, SpecError> {
        Self::new(&path)
    }
}

pub(crate) fn unfit_path(path: &str, reason: &str) -> SpecError {
    SpecError::new(format!(
        "`{:.200}` cannot be the path of an output: {reason}",
        hide_secrets(path)
    ))
}

impl OutputPath {
    /// Checks the path.
    pub fn new(path: &str) -> Result<Self, SpecError> {
        let parts = path.split('/').filter(|part| !["", "."].contains(part));
        let parts: Vec<_> = parts.collect();
        let has_drive = parts.first().is_some_and(|first| first.ends_with(':'));
        let reason = if path.starts_with(['/', '~']) || has_drive {
            "it must be relative to `out`; for a file on a node, write nodes/<member>/ before its path there"
        } else if parts.contains(&"..") {
            "`..` could lead out of `out`"
        } else if parts.is_empty() || path.ends_with('/') {
            "it must end with a file's name"
        } else if path.contains(|c: char| c == '\\' || c.is_control()) {
            "write `/` between its parts, and no backslash or control character"
        } else if path.replace(MEMBER, "").contains(['<', '>', '{', '}', '$']) {
            "the only placeholder is <member>"
        } else if parts
            .iter()
            .any(|part| part.to_ascii_lowercase().starts_with(".git"))
        {
            "names that start with .git could undo the rule that keeps `out` from being committed"
        } else {
            return Ok(Self(parts.join("/")));
        };
        Err(unfit_path(path, reason))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// What one file, or one key of a Secret, holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Contents {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    /// Where it comes from.
    #[serde(rename = "$rest")]
    pub source: Source,
    /// Its encoding, if not the usual one.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// Whether a bundle also has the CAs above its intermediates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roots: bool,
    /// The CAs that this one bundle has beyond those of its keysets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub also_trust: Vec<TrustedCas>,
    /// The passphrase of a PKCS#12 file.
    #[serde(skip_serializing_if = "is_default")]
    pub passphrase: Option<Passphrase>,
}

impl Contents {
    /// Refuses an option that means nothing for the source.
    pub(crate) fn check(&self) -> Result<(), SpecError> {
        let is_pkcs12 = matches!(
            self.source,
            Source::Leaf(LeafPart::Pkcs12, _) | Source::Truststore(_)
        );
        let has_cas = matches!(self.source, Source::Bundle(_) | Source::Truststore(_));
        let fits_format = match self.format {
            None => true,
            Some(Format::Pkcs8) => matches!(
                self.source,
                Source::Leaf(LeafPart::Key | LeafPart::Pair, _) | Source::CaKey(_)
            ),
            Some(Format::Der) => matches!(
                self.source,
                Source::Leaf(LeafPart::Certificate, _) | Source::Crl(_)
            ),
            Some(Format::Pem) => !is_pkcs12,
        };

        let message = if !fits_format {
            "`format: pkcs8` is for `key`, `pair` and `caKey`, `der` for `certificate` and `crl`, and `pkcs12` and `truststore` take no format"
        } else if self.roots && !matches!(self.source, Source::Bundle(_)) {
            "`roots` is only for `bundle`; drop it"
        } else if !self.also_trust.is_empty() && !has_cas {
            "`alsoTrust` is only for `bundle` and `truststore`; drop it"
        } else if self.also_trust.iter().any(|each| each.inline().is_empty()) {
            "the `alsoTrust` of an output takes certificates in PEM; paste them, or name the file under the keyset"
        } else if self.passphrase.is_some() && !is_pkcs12 {
            "`passphrase` is only for `pkcs12` and `truststore`; drop it"
        } else {
            return Ok(());
        };
        Err(SpecError::new(message))
    }
}

impl From<Source> for Contents {
    fn from(source: Source) -> Self {
        Self {
            line: Line::default(),
            source,
            format: None,
            roots: false,
            also_trust: Vec::new(),
            passphrase: None,
        }
    }
}

/// The part of the PKI that an output holds.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "SourceFields")]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(with = "SourceFields")
)]
#[non_exhaustive]
pub enum Source {
    /// A part of the leaf with this id, or of the client with this name.
    Leaf(LeafPart, String),
    /// The trust bundles of one or more keysets.
    Bundle(Vec<Name>),
    /// The same as a PKCS#12 file, for Java.
    Truststore(Vec<Name>),
    /// A keyset's CRL.
    Crl(Name),
    /// The key of a keyset's primary.
    CaKey(Name),
}

impl Serialize for Source {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (field, keysets) = match self {
            Self::Leaf(part, id) => return serializer.collect_map([(part, id)]),
            Self::Bundle(keysets) => ("bundle", &keysets[..]),
            Self::Truststore(keysets) => ("truststore", &keysets[..]),
            Self::Crl(keyset) => ("crl", std::slice::from_ref(keyset)),
            Self::CaKey(keyset) => ("caKey", std::slice::from_ref(keyset)),
        };
        match keysets {
            [only] => serializer.collect_map([(field, only)]),
            _ => serializer.collect_map([(field, keysets)]),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
struct SourceFields {
    /// The certificate alone, of the leaf with this id.
    certificate: Option<String>,
    /// The certificate and the intermediates of this leaf.
    chain: Option<String>,
    /// The key of this leaf.
    key: Option<String>,
    /// The chain and then the key of this leaf.
    pair: Option<String>,
    /// The chain and the key of this leaf as a keystore.
    pkcs12: Option<String>,
    /// The CAs that these keysets trust.
    bundle: Option<Vec<Name>>,
    /// The CAs that these keysets trust, as a truststore for Java.
    truststore: Option<Vec<Name>>,
    /// The CRL of this keyset.
    crl: Option<Name>,
    /// The key of this keyset's primary.
    ca_key: Option<Name>,
}

impl TryFrom<SourceFields> for Source {
    type Error = &'static str;

    fn try_from(fields: SourceFields) -> Result<Self, Self::Error> {
        let leaf = |part, id: Option<String>| id.map(|id| Self::Leaf(part, id));
        let all = [
            leaf(LeafPart::Certificate, fields.certificate),
            leaf(LeafPart::Chain, fields.chain),
            leaf(LeafPart::Key, fields.key),
            leaf(LeafPart::Pair, fields.pair),
            leaf(LeafPart::Pkcs12, fields.pkcs12),
            fields.bundle.map(Self::Bundle),
            fields.truststore.map(Self::Truststore),
            fields.crl.map(Self::Crl),
            fields.ca_key.map(Self::CaKey),
        ];
        let mut given = all.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(Self::Bundle(keysets) | Self::Truststore(keysets)), None)
                if keysets.is_empty() =>
            {
                Err("expected at least one keyset")
            }
            (Some(source), None) => Ok(source),
            _ => Err(
                "expected exactly one of `certificate`, `chain`, `key`, `pair`, `pkcs12`, `bundle`, `truststore`, `crl` and `caKey`",
            ),
        }
    }
}

/// The part of a leaf that an output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum LeafPart {
    /// Its certificate alone.
    Certificate,
    /// Its certificate and the intermediates.
    Chain,
    /// Its key.
    Key,
    /// The chain and then the key.
    Pair,
    /// The chain and the key as a keystore.
    Pkcs12,
}

/// The encoding of an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// PEM, for a CRL.
    Pem,
    /// DER, for a certificate.
    Der,
    /// PKCS#8, for a key.
    Pkcs8,
}

one_word_of!(Format, "format");

/// The passphrase of a PKCS#12 file. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Verbatim")]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(with = "String")
)]
pub struct Passphrase(pub(crate) Zeroizing<String>);

impl From<Verbatim> for Passphrase {
    fn from(text: Verbatim) -> Self {
        Self(text.0.into())
    }
}

impl Serialize for Passphrase {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl From<&str> for Passphrase {
    fn from(text: &str) -> Self {
        Self(text.to_owned().into())
    }
}

impl fmt::Debug for Passphrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passphrase").finish_non_exhaustive()
    }
}
