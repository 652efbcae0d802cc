//! `keyset.yaml`, as kOps keeps it in its state store.

use std::collections::HashSet;
use std::fmt::Write;

use data_encoding::BASE64;
use zeroize::Zeroizing;

use super::error::KeysetError;
use super::generation::{CaKey, ENCRYPTED, Generation, Id};
use super::set::Keyset;
use crate::text::yaml::{self, Node};
use crate::text::{TextError, Wiped};
use crate::value::{parse_time, show_time};
use crate::x509::{Certificate, PrivateKey};

const API_VERSIONS: [&str; 3] = [
    "kops.k8s.io/v1alpha2",
    "kops/v1alpha2",
    "kops.k8s.io/v1alpha3",
];

impl Keyset {
    /// Reads a kOps `keyset.yaml`.
    ///
    /// As in kOps, the primary is the entry that `primaryId` names or, if there is no such
    /// trusted entry, the trusted one with the highest id.
    pub fn from_kops_yaml(bytes: &[u8]) -> Result<Self, KeysetError> {
        Ok(Self::read_kops_yaml(bytes)?.0)
    }

    /// Also says whether the primary had to be guessed: files from before kOps 1.22 name none, so
    /// the newest trusted entry is taken.
    pub(crate) fn read_kops_yaml(bytes: &[u8]) -> Result<(Self, bool), KeysetError> {
        let root = &yaml::document(bytes, "one kOps Keyset")?;
        let (kind, version) = (root.require("kind")?, root.require("apiVersion")?);
        if kind.word()? != "Keyset" {
            return Err(kind.expected("`kind: Keyset`").into());
        } else if !API_VERSIONS.contains(&version.word()?) {
            return Err(version.expected("kops.k8s.io/v1alpha2 or v1alpha3").into());
        }

        // kOps passes over a field that it does not know. A misspelt one would change which CA
        // signs or is trusted, and a rewrite would lose it.
        let spec = root.require("spec")?;
        let is_v1alpha3 = version.word()?.ends_with('3');
        let primary_field = if is_v1alpha3 {
            "primaryID"
        } else {
            "primaryId"
        };
        spec.only_fields(&["keys", primary_field, "type"])?;
        let (mut generations, mut ids) = (Vec::new(), HashSet::new());
        for entry in spec.require("keys")?.list()? {
            let generation = read_entry(entry)?;
            if !ids.insert(generation.id().to_owned()) {
                return Err(entry.expected("an id that no other entry has").into());
            }
            generations.push(generation);
        }
        generations.sort_by(|a, b| a.id.cmp(&b.id));

        let named = spec.get(primary_field).map(Node::word).transpose()?;
        let eligible = |g: &Generation| g.is_trusted() && g.id.number.is_some();
        let primary = (generations.iter())
            .position(|g| eligible(g) && Some(g.id()) == named)
            .or_else(|| generations.iter().rposition(eligible))
            .ok_or(KeysetError::NoPrimary)?;
        let has_choice = generations.iter().filter(|g| eligible(g)).count() > 1;
        let is_guessed = has_choice && Some(generations[primary].id()) != named;
        // kOps writes `type` last, so a file with neither has lost its end.
        if is_guessed && named.is_none() && spec.get("type").is_none() {
            return Err(spec
                .expected("`primaryId` and `type` after the keys; the file seems to be cut short")
                .into());
        }
        let name = root.require("metadata")?.require("name")?.word()?.parse()?;
        let keyset = Self {
            name,
            generations,
            primary,
        };
        Ok((keyset, is_guessed))
    }

    /// Writes the keyset as kOps does, private keys included. A key behind a signer is left out.
    pub fn to_kops_yaml(&self) -> String {
        let name = yaml::scalar(self.name.as_str());
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let mut out = format!(
            "apiVersion: {}\nkind: Keyset\nmetadata:\n  name: {name}\nspec:\n  keys:\n",
            API_VERSIONS[0]
        );
        for generation in &self.generations {
            let distrusted = generation.distrusted.map(|at| quoted(&show_time(at)));
            let key = generation.key_pem.as_ref().map(|pem| BASE64.encode(pem));
            let certificate = generation.certificate_pem.as_ref();
            let fields = [
                ("distrustTimestamp", distrusted),
                ("id", Some(quoted(generation.id()))),
                ("privateMaterial", key),
                ("publicMaterial", certificate.map(|pem| BASE64.encode(pem))),
            ];
            let mut lead = "  -";
            for (field, value) in fields {
                if let Some(value) = value.map(Zeroizing::new) {
                    let _ = writeln!(out, "{lead} {field}: {}", *value);
                    lead = "   ";
                }
            }
        }
        let primary = quoted(self.primary().id());
        let _ = write!(out, "  primaryId: {primary}\n  type: Keypair\n");
        out
    }
}

fn read_entry(entry: &Node) -> Result<Generation, KeysetError> {
    entry.only_fields(&[
        "distrustTimestamp",
        "id",
        "privateMaterial",
        "publicMaterial",
    ])?;
    let id = entry.require("id")?;
    if id.word()?.len() > 128 {
        return Err(id.expected("an id of at most 128 characters").into());
    }

    let mut generation = Generation::blank(Id::parse(id.word()?));
    if let Some(node) = entry.get("distrustTimestamp") {
        let expected = |_| node.expected("a time such as 2027-01-31T12:00:00Z");
        generation.distrusted = Some(parse_time(node.word()?).map_err(expected)?);
    }
    if let Some((line, pem)) = material(entry, "publicMaterial")? {
        let fault = |cause| KeysetError::PublicMaterial { line, cause };
        generation.certificate = Some(Certificate::parse(&pem).map_err(fault)?);
        generation.certificate_pem = Some(pem);
    }
    if let Some((line, pem)) = material(entry, "privateMaterial")? {
        let pem = Wiped::new(pem);
        let fault = |cause| KeysetError::PrivateMaterial { line, cause };
        generation.key = Some(if pem.starts_with(ENCRYPTED) {
            CaKey::Encrypted
        } else {
            CaKey::InMemory(PrivateKey::parse(&pem).map_err(fault)?)
        });
        generation.key_pem = Some(pem);
    }
    Ok(generation)
}

fn material(entry: &Node, field: &str) -> Result<Option<(usize, Vec<u8>)>, TextError> {
    let Some(node) = entry.get(field) else {
        return Ok(None);
    };
    let compact: Zeroizing<String> = Zeroizing::new(node.word()?.split_whitespace().collect());
    match BASE64.decode(compact.as_bytes()) {
        Ok(bytes) => Ok((!bytes.is_empty()).then_some((node.line, bytes))),
        Err(_) => Err(node.expected("PEM in base64")),
    }
}
