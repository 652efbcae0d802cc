//! Files, Secrets and patches.

use super::Draft;
use crate::kube::names;
use crate::spec::layout::secret_name;
use crate::spec::wanted::{Content, Entries, LeafRef, Shape, WantedOutput};
use crate::spec::{Fault, SpecError};

impl Draft<'_> {
    /// cert-manager's three keys for a leaf.
    pub(in crate::spec::layout) fn tls_entries(&self, leaf: LeafRef) -> Entries {
        vec![
            ("ca.crt", Content::Bundle(self.wanted[leaf].keyset)),
            ("tls.crt", Content::Chain(leaf)),
            ("tls.key", Content::Key(leaf)),
        ]
    }

    /// Adds files in one folder. The key of a leaf that comes from a CSR is left out.
    pub(in crate::spec::layout) fn files(
        &mut self,
        folder: &str,
        files: &[(&str, Content)],
    ) -> Result<(), SpecError> {
        for &(name, content) in files {
            if self.is_held(content) {
                self.output(format!("{folder}/{name}"), Shape::File(content))?;
            }
        }
        Ok(())
    }

    /// Adds the folder that plain etcd runs from.
    pub(in crate::spec::layout) fn member_folder(
        &mut self,
        name: &str,
        server: LeafRef,
        peer: LeafRef,
    ) -> Result<(), SpecError> {
        let (clients, peers) = (self.wanted[server].keyset, self.wanted[peer].keyset);
        let files = [
            ("server.crt", Content::Chain(server)),
            ("server.key", Content::Key(server)),
            ("peer.crt", Content::Chain(peer)),
            ("peer.key", Content::Key(peer)),
            ("clients-ca.crt", Content::Bundle(clients)),
            ("peers-ca.crt", Content::Bundle(peers)),
            ("clients-ca.crl", Content::Crl(clients)),
            ("peers-ca.crl", Content::Crl(peers)),
        ];
        self.files(&format!("members/{name}"), &files)
    }

    pub(in crate::spec::layout) fn secret(
        &mut self,
        name: &[&str],
        mut entries: Entries,
    ) -> Result<(), SpecError> {
        let name = secret_name(name);
        names::check_name(&name).map_err(|error| self.fault(error))?;
        entries.retain(|(_, content)| self.is_held(*content));
        self.output(
            format!("secrets/{name}.yaml"),
            Shape::Secret { name, entries },
        )
    }

    pub(in crate::spec::layout) fn patch(
        &mut self,
        name: String,
        mut entries: Entries,
        removed: &'static str,
    ) -> Result<(), SpecError> {
        entries.retain(|(_, content)| self.is_held(*content));
        self.output(
            format!("patches/{name}.json"),
            Shape::Patch {
                name,
                entries,
                removed,
            },
        )
    }

    fn is_held(&self, content: Content) -> bool {
        !matches!(content, Content::Key(leaf) if self.wanted[leaf].is_from_csr())
    }

    pub(super) fn output(&mut self, path: String, shape: Shape) -> Result<(), SpecError> {
        if let Some(part) = path.split('/').find(|part| part.len() > 255) {
            return Err(self.fault(Fault::LongFileName(part.to_owned())));
        }
        self.claim(&path, "")?;
        self.wanted.outputs.push(WantedOutput { path, shape });
        Ok(())
    }
}
