//! Files, Secrets and patches.

use super::base::LayoutBuilder;
use crate::kube::names;
use crate::layout::wanted::{Content, Entries, LeafRef, Payload, Shape, WantedOutput};
use crate::spec::error::{Fault, SpecError};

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
        names::check_name(&name).map_err(|error| self.error(error))?;
        let path = format!("secrets/{name}.yaml");
        let (metadata, entries) = (Box::default(), self.available(entries));
        self.output(
            path,
            Shape::Secret {
                name,
                metadata,
                entries,
            },
        )
    }

    /// Adds a merge patch that gives someone else's Secret `entries` and deletes `removed`.
    pub(crate) fn patch(
        &mut self,
        name: String,
        entries: Entries,
        removed: &'static [&'static str],
    ) -> Result<(), SpecError> {
        let (path, entries) = (format!("patches/{name}.json"), self.available(entries));
        self.output(
            path,
            Shape::Patch {
                name,
                entries,
                removed,
            },
        )
    }

    fn available(&self, mut entries: Entries) -> Vec<(String, Payload)> {
        entries.retain(|(_, content)| self.is_available(*content));
        let entries = entries.into_iter();
        entries
            .map(|(key, content)| (key.to_owned(), content.into()))
            .collect()
    }

    /// We never have the key of a leaf that comes from a CSR.
    pub(super) fn is_available(&self, content: Content) -> bool {
        !matches!(content, Content::Key(leaf) if self.wanted[leaf].is_from_csr())
    }

    pub(super) fn output(&mut self, path: String, shape: Shape) -> Result<(), SpecError> {
        let stated = None;
        self.add_output(WantedOutput {
            path,
            shape,
            stated,
        })
    }

    pub(super) fn add_output(&mut self, output: WantedOutput) -> Result<(), SpecError> {
        if let Some(part) = output.path.split('/').find(|part| part.len() > 255) {
            return Err(self.error(Fault::LongFileName(part.to_owned())));
        }
        if !self.paths.insert(output.path.to_ascii_lowercase()) {
            return Err(self.error(Fault::Collision(output.path)));
        }
        self.wanted.outputs.push(output);
        Ok(())
    }
}
