//! Files, Secrets and patches: the layout's, and those that the spec states.

use std::collections::{HashMap, HashSet};

use super::LayoutBuilder;
use crate::secret::Secret;
use crate::secret::checks::{self, SecretError};
use crate::spec::common::TrustedCas;
use crate::spec::error::SpecError;
use crate::spec::outputs::{
    Contents, FileAccess, FileOutput, Format, LeafPart, MEMBER, SecretOutput, Source, unfit_path,
};
use crate::spec::wanted::{
    Content, Entries, Form, LeafRef, Payload, Port, SecretMetadata, Shape, StatedOutput,
    WantedOutput,
};
use crate::value::{FileMode, FileOwner, Name};

/// Joins names into a Secret's name, which takes neither capitals nor `_`.
pub(crate) fn secret_name(parts: &[&str]) -> String {
    parts.join("-").to_ascii_lowercase().replace('_', "-")
}

impl LayoutBuilder<'_> {
    /// cert-manager's three keys for a leaf.
    pub(crate) fn tls_entries(&self, leaf: LeafRef) -> Entries {
        vec![
            ("ca.crt", Content::Bundle(self.wanted[leaf].keyset)),
            ("tls.crt", Content::Chain(leaf)),
            ("tls.key", Content::Key(leaf)),
        ]
    }

    /// Adds files in one folder. The key of a leaf that comes from a CSR is left out.
    pub(crate) fn files(
        &mut self,
        folder: &str,
        files: &[(&str, Content)],
    ) -> Result<(), SpecError> {
        for &(name, content) in files {
            if self.is_available(content) {
                self.output(format!("{folder}/{name}"), Shape::File(content.into()))?;
            }
        }
        Ok(())
    }

    /// Adds the folder that plain etcd runs from. A port that has no leaf gets no files.
    pub(crate) fn member_folder(
        &mut self,
        name: &str,
        server: Option<LeafRef>,
        peer: Option<LeafRef>,
    ) -> Result<(), SpecError> {
        for (leaf, pair, ca) in [(server, "server", "clients-ca"), (peer, "peer", "peers-ca")] {
            let Some(leaf) = leaf else {
                continue;
            };
            let keyset = self.wanted[leaf].keyset;
            let files = [
                (&*format!("{pair}.crt"), Content::Chain(leaf)),
                (&*format!("{pair}.key"), Content::Key(leaf)),
                (&*format!("{ca}.crt"), Content::Bundle(keyset)),
                (&*format!("{ca}.crl"), Content::Crl(keyset)),
            ];
            self.files(&format!("members/{name}"), &files)?;
        }
        Ok(())
    }

    /// Adds a Secret, named after the parts of `name`.
    pub(crate) fn secret(&mut self, name: &[&str], entries: Entries) -> Result<(), SpecError> {
        let name = secret_name(name);
        checks::check_name(&name).map_err(|error| self.error(error))?;
        let path = format!("secrets/{name}.yaml");
        let (metadata, entries) = (Box::default(), self.available(entries));
        let shape = Shape::Secret {
            name,
            metadata,
            entries,
        };
        self.output(path, shape)
    }

    /// Adds a merge patch that gives someone else's Secret `entries` and deletes `removed`.
    pub(crate) fn patch(
        &mut self,
        name: String,
        entries: Entries,
        removed: &'static [&'static str],
    ) -> Result<(), SpecError> {
        let (path, entries) = (format!("patches/{name}.json"), self.available(entries));
        let shape = Shape::Patch {
            name,
            entries,
            removed,
        };
        self.output(path, shape)
    }

    fn available(&self, mut entries: Entries) -> Vec<(String, Payload)> {
        entries.retain(|(_, content)| self.is_available(*content));
        let entries = entries.into_iter();
        entries
            .map(|(key, content)| (key.to_owned(), content.into()))
            .collect()
    }

    /// We never have the key of a leaf that comes from a CSR.
    pub(crate) fn is_available(&self, content: Content) -> bool {
        !matches!(content, Content::Key(leaf) if self.wanted[leaf].is_from_csr())
    }

    pub(crate) fn output(&mut self, path: String, shape: Shape) -> Result<(), SpecError> {
        let stated = None;
        self.add_output(WantedOutput {
            path,
            shape,
            stated,
        })
    }

    pub(crate) fn add_output(&mut self, output: WantedOutput) -> Result<(), SpecError> {
        if let Some(part) = output.path.split('/').find(|part| part.len() > 255) {
            return self.refuse(format!(
                "`{part}` is too long for a file name; shorten the names it is made of"
            ));
        }
        if !self.paths.insert(output.path.to_ascii_lowercase()) {
            return self.collision(&output.path);
        }
        self.wanted.outputs.push(output);
        Ok(())
    }
}

// The files and Secrets that the spec's `outputs` state.

/// Each name under which `outputs` can refer to a leaf.
type LeafNames = HashMap<String, LeafRef>;

impl<'a> LayoutBuilder<'a> {
    /// Adds them after the layout's own outputs, each in place of any with the same path.
    pub(crate) fn add_stated_outputs(&mut self) -> Result<(), SpecError> {
        let outputs = &self.spec.outputs;
        if !outputs.defaults {
            self.wanted.outputs.clear();
        }
        if outputs.files.is_empty() && outputs.secrets.is_empty() {
            return Ok(());
        }

        let defaults = std::mem::take(&mut self.wanted.outputs);
        self.paths.clear();
        let leaves = self.leaf_names();
        for file in &outputs.files {
            self.stated_file(file, &leaves)?;
        }
        for secret in &outputs.secrets {
            self.stated_secret(secret, &leaves)?;
        }
        self.put_signers_first();

        let is_kept = |output: &WantedOutput| self.paths.insert(output.path.to_ascii_lowercase());
        let (kept, displaced): (Vec<_>, _) = defaults.into_iter().partition(is_kept);
        self.wanted.displaced = displaced;
        self.wanted.outputs.splice(..0, kept);
        self.check_no_file_is_a_folder()
    }

    /// Whatever finds a CA's key beside a bundle takes it for the key of the first certificate.
    fn put_signers_first(&mut self) {
        let folder = |output: &WantedOutput| {
            let (folder, _) = output.path.rsplit_once('/')?;
            matches!(output.shape, Shape::File(_)).then(|| folder.to_owned())
        };
        let outputs = self.wanted.outputs.iter();
        let keys = outputs.filter_map(|output| match output.shape.contents()[..] {
            [Content::CaKey(keyset)] => Some((folder(output)?, keyset)),
            _ => None,
        });
        let keys: HashSet<_> = keys.collect();
        for output in &mut self.wanted.outputs {
            if let (Some(folder), Shape::File(payload)) = (folder(output), &mut output.shape)
                && let Some(&Content::Bundle(keyset)) = payload.parts.first()
                && keys.contains(&(folder, keyset))
            {
                payload.parts[0] = Content::SignerFirst(keyset);
            }
        }
    }

    fn leaf_names(&self) -> LeafNames {
        let wanted = &self.wanted;
        let served = |port: &Port| (port.leaf_alias(), port.leaf);
        let ids = wanted.leaves.iter().map(|leaf| leaf.id.to_string());
        let ids = ids.zip(wanted.leaf_refs());
        wanted.ports.iter().map(served).chain(ids).collect()
    }

    fn stated_file(&mut self, file: &'a FileOutput, leaves: &LeafNames) -> Result<(), SpecError> {
        self.line = file.contents.line;
        let path = file.path.as_str();
        if !path.contains(MEMBER) && !file.members.is_empty() {
            return self.refuse("`members` needs <member> in the path");
        }
        for member in self.members_in(path, &file.members)? {
            if let Some(payload) = self.payload(&file.contents, member, leaves)? {
                let access = (&file.owner, file.mode);
                self.stated(fill(path, member), Shape::File(payload), access, member)?;
            }
        }
        Ok(())
    }

    fn stated_secret(
        &mut self,
        secret: &'a SecretOutput,
        leaves: &LeafNames,
    ) -> Result<(), SpecError> {
        self.line = secret.line;
        for member in self.members_in(&secret.name, &secret.members)? {
            let mut entries = Vec::new();
            for (key, contents) in &secret.data {
                self.line = contents.line;
                let holders = match member {
                    Some(_) => vec![member],
                    None => self.members_in(key, &secret.members)?,
                };
                for holder in holders {
                    let key = fill(key, holder);
                    checks::check_key(&key).map_err(|error| self.error(error))?;
                    let payload = self.payload(contents, holder, leaves)?;
                    entries.extend(payload.map(|payload| (key, payload)));
                }
            }

            self.line = secret.line;
            let mut keys = HashSet::new();
            if let Some((key, _)) = entries.iter().find(|(key, _)| !keys.insert(key)) {
                return self.collision(key);
            }
            let in_name = member.map(|name| secret_name(&[name]));
            let name = fill(&secret.name, in_name.as_deref());
            check_secret(&name, secret, keys).map_err(|error| self.error(error))?;

            let path = match &secret.namespace {
                Some(other) if Some(other) != self.wanted.namespace.as_ref() => {
                    format!("secrets/{name}.{other}.yaml")
                }
                _ => format!("secrets/{name}.yaml"),
            };
            let metadata = Box::new(SecretMetadata {
                namespace: secret.namespace.clone(),
                secret_type: secret.secret_type.clone(),
                labels: secret.labels.clone(),
                annotations: secret
                    .annotations
                    .iter()
                    .map(|(key, text)| (key.clone(), text.0.clone()))
                    .collect(),
            });
            let shape = Shape::Secret {
                name,
                metadata,
                entries,
            };
            self.stated(path, shape, (&secret.owner, secret.mode), member)?;
        }
        Ok(())
    }

    fn stated(
        &mut self,
        path: String,
        shape: Shape,
        (owner, mode): (&Option<FileOwner>, Option<FileMode>),
        member: Option<&str>,
    ) -> Result<(), SpecError> {
        let stated = Some(StatedOutput {
            access: FileAccess {
                owner: owner.clone(),
                mode,
            },
            member: member.map(str::to_owned),
        });
        self.add_output(WantedOutput {
            path,
            shape,
            stated,
        })
    }

    /// The members that `text` is filled in for, or a single `None` if it has no placeholder.
    fn members_in(
        &self,
        text: &str,
        listed: &'a [Name],
    ) -> Result<Vec<Option<&'a str>>, SpecError> {
        if !text.contains(MEMBER) {
            return Ok(vec![None]);
        }
        let all = self.spec.members.iter().map(|member| member.name.as_str());
        if listed.is_empty() {
            if self.spec.members.is_empty() {
                return self.refuse("<member> needs `members` at the top of the spec");
            }
            return Ok(all.map(Some).collect());
        }
        let listed = listed.iter().map(Name::as_str);
        let is_stray = |name: &&str| !self.member_names.contains(name);
        match listed.clone().find(is_stray) {
            Some(stray) => Err(self.unknown("member", stray, all)),
            None => Ok(listed.map(Some).collect()),
        }
    }

    /// `None` for the key of a leaf that comes from a request.
    fn payload(
        &self,
        contents: &Contents,
        member: Option<&str>,
        leaves: &LeafNames,
    ) -> Result<Option<Payload>, SpecError> {
        contents.check().map_err(|fault| self.error(fault))?;
        let keyset = |name: &Name| self.existing_keyset("keyset", name.as_str());
        let parts = match &contents.source {
            Source::Leaf(part, id) => {
                let leaf = self.named_leaf(&fill(id, member), leaves)?;
                match part {
                    LeafPart::Certificate | LeafPart::Chain => vec![Content::Chain(leaf)],
                    LeafPart::Key => vec![Content::Key(leaf)],
                    LeafPart::Pair | LeafPart::Pkcs12 => {
                        vec![Content::Chain(leaf), Content::Key(leaf)]
                    }
                }
            }
            Source::Bundle(names) | Source::Truststore(names) => {
                let bundles = names.iter().map(|name| keyset(name).map(Content::Bundle));
                bundles.collect::<Result<_, _>>()?
            }
            Source::Crl(name) => vec![Content::Crl(keyset(name)?)],
            Source::CaKey(name) => vec![Content::CaKey(keyset(name)?)],
        };

        let form = match (&contents.source, contents.format) {
            (Source::Leaf(LeafPart::Pkcs12, _), _) => Form::Pkcs12(contents.passphrase.clone()),
            (Source::Truststore(_), _) => Form::Truststore(contents.passphrase.clone()),
            (Source::Leaf(LeafPart::Certificate, _), Some(Format::Der)) => Form::LeafInDer,
            (Source::Leaf(LeafPart::Certificate, _), _) => Form::LeafAlone,
            (Source::Crl(_), Some(Format::Pem)) => Form::CrlInPem,
            (_, Some(Format::Pkcs8)) => Form::Pkcs8,
            _ if contents.roots => Form::WithRoots,
            _ => Form::Usual,
        };
        let is_available = parts.iter().all(|part| self.is_available(*part));
        let also_trust = contents.also_trust.iter().flat_map(TrustedCas::inline);
        let also_trust = also_trust.cloned().collect();
        Ok(is_available.then_some(Payload {
            parts,
            form,
            also_trust,
        }))
    }

    fn named_leaf(&self, id: &str, leaves: &LeafNames) -> Result<LeafRef, SpecError> {
        if id.contains(MEMBER) {
            let message = "<member> in a leaf's id needs <member> in the path, or in the Secret's name or key";
            return self.refuse(message);
        }
        let found = leaves
            .get(id)
            .or_else(|| leaves.get(&format!("clients/{id}")));
        found.copied().ok_or_else(|| {
            let known = self.wanted.leaves.iter().map(|leaf| leaf.id.as_str());
            self.unknown("leaf", id, known)
        })
    }

    fn check_no_file_is_a_folder(&self) -> Result<(), SpecError> {
        for output in &self.wanted.outputs {
            let path = output.path.to_ascii_lowercase();
            let mut ends = path.match_indices('/').map(|(end, _)| end);
            if let Some(end) = ends.find(|&end| self.paths.contains(&path[..end])) {
                return Err(unfit_path(
                    &output.path[..end],
                    "another output needs it as a folder",
                ));
            }
        }
        Ok(())
    }
}

fn fill(text: &str, member: Option<&str>) -> String {
    text.replace(MEMBER, member.unwrap_or(MEMBER))
}

/// Makes the API server's checks of everything but the values.
fn check_secret(
    name: &str,
    stated: &SecretOutput,
    keys: HashSet<&String>,
) -> Result<(), SecretError> {
    if let Some(namespace) = &stated.namespace {
        checks::check_namespace(namespace)?;
    }
    let mut keys = keys.into_iter();
    let secret = keys.try_fold(Secret::opaque(name)?, |secret, key| {
        secret.with_entry(key, "")
    })?;
    secret.with_type(stated.secret_type.as_deref().unwrap_or_default())?;
    Ok(())
}
